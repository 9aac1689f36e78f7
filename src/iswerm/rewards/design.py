"""Features as the columns of a regression: one-hot, imputed and scaled, after a column of ones."""

from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.results.base import Floats
from iswerm.rewards.saved import indices, numbers

Indices = NDArray[np.int64]

VALUE, MISSING = -1, -2
"""What a column holds, where it is not the indicator of a level."""
MOST_DENSE_INDICATORS = 256
INDICATOR_SCALE = 0.5  # That of a fair coin: scaling rare levels up would magnify their noise.


@dataclass(frozen=True, eq=False)
class Design:
    """Column j + 1 is (a number, flag or indicator of feature `source[j]` - centre) / scale."""

    source: Indices
    level: Indices
    """A category's code, VALUE or MISSING."""
    centre: Floats
    scale: Floats
    fill: Floats
    """What stands in where the feature is missing or a category is new."""
    sparse: bool = False
    left_out: int = 0
    """How many of the rarest columns did not fit. Not saved."""

    @property
    def width(self) -> int:
        return len(self.source) + 1

    def matrix(self, X: Matrix) -> Matrix:
        return self._sparse(X) if self.sparse else self.dense(X)

    def dense(self, X: Matrix) -> Floats:
        if is_sparse(X):
            values = X[:, self.source].toarray()
        else:
            values = X if self._is_plain(X) else X.take(self.source, axis=1)
        Z = np.empty((X.shape[0], self.width))
        Z[:, 0] = 1.0
        known = np.isfinite(values)
        if (self.level != VALUE).any():
            values = np.where(self.level == VALUE, values, values == self.level)
        if not known.all():
            values = np.where(known, values, self.fill)
        values = values - self.centre
        values /= self.scale
        Z[:, 1:] = values
        return Z

    def keep(self, columns: Indices) -> "Design":
        """A dense design of some columns, counted without the ones."""
        centre, scale, fill = (part[columns] for part in (self.centre, self.scale, self.fill))
        return Design(self.source[columns], self.level[columns], centre, scale, fill)

    def names(self, schema: Schema) -> list[str]:
        names = ["intercept"]
        for source, level in zip(self.source.tolist(), self.level.tolist(), strict=True):
            feature = schema.features[source]
            if level >= 0 and feature.levels is not None:
                names.append(f"{feature.name} = {feature.levels[level]}")
            else:
                names.append(feature.name if level == VALUE else f"{feature.name} is missing")
        return names

    def to_dict(self) -> dict[str, Any]:
        arrays = ("source", "level", "centre", "scale", "fill")
        return {name: getattr(self, name).tolist() for name in arrays} | {"sparse": self.sparse}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_features: int) -> "Design":
        source = indices(saved["source"], None, 0, n_features)
        level = indices(saved["level"], len(source), MISSING, 2**31)
        centre, scale, fill = (numbers(saved[k], len(source)) for k in ("centre", "scale", "fill"))
        if (scale <= 0).any():
            raise ValueError("a column's scale is not positive")
        if not isinstance(saved["sparse"], bool):
            raise TypeError("a design is neither sparse nor dense")
        return cls(source, level, centre, scale, fill, saved["sparse"])

    def _is_plain(self, X: Floats) -> bool:
        return np.array_equal(self.source, np.arange(X.shape[1]))

    @cached_property
    def _indicators(self) -> tuple[Indices, Indices]:
        """The sorted keys (feature, level) of the indicator columns, and those columns."""
        columns = np.flatnonzero(self.level >= 0)
        keys = (self.source[columns] << 32) + self.level[columns]
        order = keys.argsort()
        return keys[order], columns[order]

    def _sparse(self, X: Matrix) -> Matrix:
        from scipy.sparse import csr_array, hstack

        n = X.shape[0]
        if is_sparse(X):
            Z = csr_array(X[:, self.source])
            Z.data = np.nan_to_num(Z.data, posinf=0, neginf=0) / self.scale[Z.indices]
            return hstack([csr_array(np.ones((n, 1))), Z], format="csr")
        others = np.flatnonzero(self.level < 0)
        full = self.keep(others).dense(X)
        keys, indicators = self._indicators
        categories = np.unique(self.source[indicators])
        codes = np.nan_to_num(X[:, categories], nan=-1).astype(np.int64)
        wanted = (categories << 32) + codes
        found = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        marks = (keys[found] == wanted) / self.scale[indicators[found]]
        columns = np.hstack(
            [np.broadcast_to([0, *(others + 1)], full.shape), indicators[found] + 1]
        )
        starts = np.arange(n + 1) * columns.shape[1]
        values = np.hstack([full, marks]).ravel()
        Z = csr_array((values, columns.ravel(), starts), shape=(n, self.width))
        Z.eliminate_zeros()
        return Z


NO_FEATURES = Design(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0), np.empty(0))


@dataclass(frozen=True)
class _Census:
    """Per feature: known values, their mean and summed squared deviation; rows per level."""

    count: Floats
    mean: Floats
    squares: Floats
    levels: dict[int, Indices]

    def __add__(self, other: "_Census") -> "_Census":
        count = self.count + other.count
        share, step = other.count / np.maximum(count, 1), other.mean - self.mean
        squares = self.squares + other.squares + step**2 * self.count * share
        levels = {j: rows + other.levels[j] for j, rows in self.levels.items()}
        return _Census(count, self.mean + share * step, squares, levels)


def learn_design(
    log: AnyLog, *, raw: bool = False, drop_first: bool = False, max_columns: int | None = None
) -> Design:
    """The design for these rows, in one pass. Constant features get no column.

    `raw` leaves out centring and scaling, `drop_first` leaves out each category's first level, and
    past `max_columns` the rarest columns go.
    """
    rows, schema = len(log), log.schema
    if not schema.features or not rows:
        return NO_FEATURES
    sizes = {j: len(f.levels) for j, f in enumerate(schema.features) if f.levels is not None}
    width = 1 if schema.sparse else 8 * len(schema)
    blocks = map_blocks(partial(_count, sizes), log, "Scaling features", width=width)
    census = reduce(_Census.__add__, blocks)
    if schema.sparse:
        source = np.flatnonzero(census.squares > 0)
        support, zeros = census.count[source], np.zeros(len(source))
        scale = np.sqrt(census.squares[source] / support)
        design = Design(source, np.full(len(source), VALUE), zeros, scale, zeros, True)
    else:
        design, support = _columns(census, rows, drop_first)
    if max_columns is not None and design.width > max_columns:
        commonest = np.sort(np.argsort(-support, kind="stable")[: max_columns - 1])
        design = replace(design.keep(commonest), left_out=design.width - max_columns)
    indicator = design.level >= 0
    sparse = schema.sparse or bool(indicator.sum() > MOST_DENSE_INDICATORS)
    if sparse:
        centre, fill = (np.where(indicator, 0.0, part) for part in (design.centre, design.fill))
        design = replace(design, centre=centre, fill=fill, sparse=True)
    if raw:
        design = replace(design, centre=np.zeros(design.width - 1), scale=np.ones(design.width - 1))
    return design


def _count(sizes: dict[int, int], block: Log) -> _Census:
    X = block.X
    if is_sparse(X):
        known = np.isfinite(X.data)
        columns, squares = X.indices[known], X.data[known] ** 2
        count, total = (np.bincount(columns, w, X.shape[1]) for w in (squares > 0, squares))
        return _Census(count.astype(float), np.zeros(X.shape[1]), total.astype(float), {})
    known = np.isfinite(X)
    complete = known.all()
    present = np.full(X.shape[1], float(len(X))) if complete else known.sum(axis=0, dtype=float)
    mean = np.einsum("ij->j", X if complete else np.where(known, X, 0.0)) / np.maximum(present, 1)
    deviation = X - mean if complete else np.where(known, X - mean, 0.0)
    levels = {j: np.bincount(X[known[:, j], j].astype(int), None, n) for j, n in sizes.items()}
    return _Census(present, mean, np.einsum("ij,ij->j", deviation, deviation), levels)


def _columns(census: _Census, rows: int, drop_first: bool) -> tuple[Design, Floats]:
    """The dense design, and how many rows each of its columns speaks for."""
    spread = np.sqrt(census.squares / np.maximum(census.count, 1))
    table = [np.empty((0, 6))]  # source, level, centre, scale, fill, support
    for j, (known, mean) in enumerate(zip(census.count, census.mean, strict=True)):
        if j in census.levels:
            seen = np.flatnonzero(census.levels[j])
            seen = seen[1:] if drop_first or len(seen) <= 2 else seen
            count = census.levels[j][seen]
            share = count / max(known, 1)
            parts = np.broadcast_arrays(j, seen, share, INDICATOR_SCALE, share, count)
            table.append(np.column_stack(parts))
        elif 1e-12 * abs(mean) < spread[j] < np.inf:
            table.append(np.array([[j, VALUE, mean, spread[j], mean, known]]))
        if 0 < known < rows:
            absent = rows - known
            table.append(np.array([[j, MISSING, absent / rows, INDICATOR_SCALE, 1.0, absent]]))
    source, level, centre, scale, fill, support = np.concatenate(table).T.copy()
    return Design(source.astype(np.int64), level.astype(np.int64), centre, scale, fill), support
