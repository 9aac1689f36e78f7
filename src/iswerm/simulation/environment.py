"""The world that a simulated bandit acts in: a table of contexts, and their mean rewards."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.frames import as_polars, as_series, is_frame
from iswerm.log.labels import suggest
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.results.base import Floats, Label

MAX_ACTIONS = 10_000
MAX_CELLS = 250_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Environment:
    """Row i of `X` earns `means[kind[i]]` on average, so that rows of a class share one entry."""

    schema: Schema
    X: Matrix
    actions: tuple[Label, ...]
    kind: NDArray[np.int64]
    means: Floats

    @classmethod
    def from_labels(cls, X: Any, labels: Any) -> "Environment":
        """One action per class, with a mean reward of 1 for the row's own class and 0 otherwise."""
        if isinstance(labels, str):
            X, labels = _take_column(X, labels)
        actions, kind = _classes(labels)
        return cls(*_contexts(X, len(kind)), actions, kind, np.eye(len(actions)))

    @classmethod
    def from_means(cls, X: Any, means: Any) -> "Environment":
        """Actions 0, 1, ... with the given (rows, actions) mean rewards."""
        means = np.array(means, dtype=float, order="C")
        if means.ndim != 2 or not len(means) or means.shape[1] < 2 or not np.isfinite(means).all():
            raise LogError("`means` must be finite, with a column for each of two or more actions.")
        rows, n_actions = means.shape
        return cls(*_contexts(X, rows), tuple(range(n_actions)), np.arange(rows), means)

    def __len__(self) -> int:
        return len(self.kind)

    @cached_property
    def numbers(self) -> Floats:
        """The features as the paper's learners see them: integer codes, and means for gaps."""
        if self.X.shape[0] * self.X.shape[1] > MAX_CELLS:
            raise LogError(
                f"The table has over {MAX_CELLS:,} cells, which is more than a simulated logger "
                "holds. Give fewer rows or features."
            )
        X = self.X.toarray() if is_sparse(self.X) else self.X
        known = np.isfinite(X)
        shares = np.where(known, X, 0.0) / np.maximum(known.sum(axis=0), 1)
        # Rounding must not turn a constant with gaps into a feature with two values.
        lowest = X.min(axis=0, where=known, initial=np.inf)
        highest = X.max(axis=0, where=known, initial=-np.inf)
        means = np.where(lowest == highest, lowest, shares.sum(axis=0))
        return np.ascontiguousarray(np.where(known, X, means))

    @cached_property
    def distinct(self) -> tuple[Floats, NDArray[np.int64]]:
        """The distinct rows of `numbers`, and which of them each row is."""
        contexts, inverse = np.unique(self.numbers, axis=0, return_inverse=True)
        return np.ascontiguousarray(contexts), inverse.ravel()

    @cached_property
    def standardised(self) -> Floats:
        """The features that vary, with mean 0 and variance 1."""
        X = self.numbers[:, self.numbers.max(axis=0) > self.numbers.min(axis=0)]
        X = X / np.abs(X).max(axis=0)  # Or the squares of huge values would overflow.
        X -= X.mean(axis=0)
        return np.ascontiguousarray(X / X.std(axis=0))


def _take_column(table: Any, name: str) -> tuple[Any, Any]:
    if not is_frame(table):
        raise LogError(f"The labels are given as the column {name!r}, but X is not a data frame.")
    frame = as_polars(table)
    if name not in frame.columns:
        raise LogError(f"The table has no label column {name!r}. {suggest(name, frame.columns)}")
    return (frame.drop(name) if frame.width > 1 else None), frame[name]


def _classes(labels: Any) -> tuple[tuple[Label, ...], NDArray[np.int64]]:
    if hasattr(labels, "to_frame"):
        labels = as_polars(labels.to_frame()).to_series()
    elif np.ndim(labels) != 1:
        raise LogError(f"Give one label per row, not an array of shape {np.shape(labels)}.")
    column = as_series("label", labels)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if len(missing := column.is_null().arg_true()):
        raise LogError(f"The label of row {missing[0] + 1} is missing. Fill it in or drop the row.")
    if column.dtype.is_float() and column.abs().lt(2**53).all() and (column % 1 == 0).all():
        column = column.cast(int)
    elif column.dtype.to_python() not in (int, float, bool):
        column = column.cast(str)
    classes = column.unique().sort()
    if not 2 <= len(classes) <= MAX_ACTIONS:
        raise LogError(
            f"The labels name {len(classes):,} classes, and each becomes an action. "
            f"Give a label with 2 to {MAX_ACTIONS:,} classes."
        )
    return tuple(classes.to_list()), column.rank("dense").to_numpy().astype(np.int64) - 1


def _contexts(X: Any, rows: int) -> tuple[Schema, Matrix]:
    schema, encoded = Schema.infer(np.empty((rows, 0)) if X is None else X)
    if encoded.shape[0] != rows:
        raise LogError(f"X has {encoded.shape[0]:,} rows, but there are labels for {rows:,}.")
    return schema, encoded.copy()
