"""The splits that a search considers. An axis bins one feature; a cut is a set of its bins."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix, Schema
from iswerm.policies.tree.splits import Split, Subset, Threshold, column
from iswerm.results.base import Floats, Mask
from iswerm.threads import map_threads

SUBSET_LEVELS = 8
"""Up to this many levels, counting "missing" as one, every grouping of a category is tried."""
LEVELS_PER_AXIS = 63
SHARED_ROWS = 20_000
"""Fewer rows are not worth sharing among threads."""


@dataclass(frozen=True)
class NumberCuts:
    """Thresholds between `values` ordered bins, each with the missing on either side."""

    values: int
    missing: bool
    wide: bool
    """Bins hide further thresholds, so every bin, even the last, ends some cut."""

    @property
    def bins(self) -> int:
        return self.values + self.missing

    @property
    def missing_right(self) -> int:
        """How many cuts send the missing right. They come first."""
        return self.values - 1 + (self.missing or self.wide)

    def __len__(self) -> int:
        return self.missing_right + self.missing * (self.values - 1 + self.wide)

    def members(self) -> Mask:
        """(cuts, bins): which bins each cut sends left."""
        members = np.tri(self.values, self.bins, dtype=bool)
        missing_left = members[: len(self) - self.missing_right] | (
            np.arange(self.bins) == self.values
        )
        return np.vstack([members[: self.missing_right], missing_left])


@dataclass(frozen=True)
class LevelCuts:
    """Sets of `levels` bins, or single ones. One more bin holds the rest and never goes left."""

    levels: int
    subsets: bool
    wide = False

    @property
    def bins(self) -> int:
        return self.levels + 1

    def __len__(self) -> int:
        return 2**self.levels - 1 if self.subsets else self.levels

    @lru_cache(maxsize=128)  # noqa: B019
    def members(self) -> Mask:
        if not self.subsets:
            return np.eye(self.levels, self.bins, dtype=bool)
        sets = np.array(sorted(range(1, 2**self.levels), key=int.bit_count))
        return (sets[:, None] >> np.arange(self.bins)) & 1 == 1


@dataclass(frozen=True, eq=False)
class NumberAxis:
    feature: int
    below: Floats
    """The greatest value of each bin but the last."""
    above: Floats
    """The least value of each bin but the first."""
    rows_below: NDArray[np.int64]
    present: int
    missing: bool
    complete: bool
    """No threshold is left out."""
    wide: bool = False

    @property
    def cuts(self) -> NumberCuts:
        return NumberCuts(len(self.below) + 1, self.missing, self.wide)

    @property
    def missing_bin(self) -> int:
        """Where no value was missing, one that is goes with the median."""
        if self.missing:
            return len(self.below) + 1
        return int(self.rows_below.searchsorted(self.present / 2))

    def split(self, cut: int, edge: int = -1, fine: "NumberAxis | None" = None) -> Split:
        """The split of a cut, or that of an `edge` of `fine` which lies in the cut's last bin."""
        missing_left = cut >= self.cuts.missing_right
        if fine is None or edge < 0:
            fine, edge = self, cut - missing_left * self.cuts.missing_right
        if edge == len(fine.below):
            return Threshold(self.feature, math.inf, False, True)
        if not self.missing:
            missing_left = edge >= fine.missing_bin
        value = _between(float(fine.below[edge]), float(fine.above[edge]))
        return Threshold(self.feature, value, missing_left, self.missing)

    def thinned(self, bins: int) -> "NumberAxis":
        """At most `bins` bins of about equal size. A frequent value counts as one bin's worth."""
        if len(self.below) < bins:
            return self
        sizes = np.diff(self.rows_below, prepend=0, append=self.present).astype(float)
        while sizes.max() > 1.01 * (fair := sizes.sum() / bins) and sizes.max() > sizes.min():
            np.minimum(sizes, max(fair, sizes.min()), out=sizes)
        targets = np.arange(1, bins) * fair
        kept = np.unique((sizes.cumsum() - sizes / 2)[1:-1].searchsorted(targets))
        below, above, rows_below = self.below[kept], self.above[kept], self.rows_below[kept]
        return replace(self, below=below, above=above, rows_below=rows_below, complete=False)

    def settled(self) -> "NumberAxis":
        """With edges at the very thresholds, for binning rows that this axis was not made from."""
        edges = np.array(list(map(_between, self.below.tolist(), self.above.tolist())))
        return replace(self, below=edges, above=edges)


@dataclass(frozen=True, eq=False)
class LevelAxis:
    feature: int
    bin_of: NDArray[np.int64]
    """The bin of each of the feature's codes."""
    cuts: LevelCuts
    complete: bool

    @property
    def missing_bin(self) -> int:
        return self.cuts.levels

    def split(self, cut: int) -> Split:
        codes = np.flatnonzero(self.cuts.members()[cut][self.bin_of])
        return Subset(self.feature, tuple(codes.tolist()))


Axis = NumberAxis | LevelAxis


def make_axes(X: Matrix, schema: Schema, features: Any, max_bins: int | None) -> list[Axis]:
    def axes_of(feature: int) -> list[Axis]:
        values, levels = column(X, feature), schema.features[feature].levels
        if levels is not None:
            return _level_axes(feature, values, len(levels), max_bins)
        axis = _number_axis(feature, values)
        return [axis if max_bins is None else axis.thinned(max_bins)]

    mapping: Any = map_threads if X.shape[0] >= SHARED_ROWS else map
    return [
        axis for axes in mapping(axes_of, map(int, features)) for axis in axes if len(axis.cuts)
    ]


def _number_axis(feature: int, values: Floats) -> NumberAxis:
    ordered = np.sort(values)
    present = int(ordered.searchsorted(np.nan))
    ordered = ordered[:present]
    last = (ordered[:-1] != ordered[1:]).nonzero()[0]
    missing = 0 < present < len(values)
    return NumberAxis(feature, ordered[last], ordered[last + 1], last + 1, present, missing, True)


def _level_axes(feature: int, values: Floats, levels: int, max_bins: int | None) -> list[Axis]:
    counts = np.bincount(values[values >= 0].astype(np.int64), minlength=levels)
    missing = bool(counts.sum() < len(values))
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]

    def axis(codes: NDArray[Any], subsets: bool, complete: bool) -> LevelAxis:
        bin_of = np.full(levels, len(codes))
        bin_of[codes] = np.arange(len(codes))
        return LevelAxis(feature, bin_of, LevelCuts(len(codes), subsets), complete)

    # Without missing values, the commonest level stands in for them and for unseen levels.
    listed = seen if missing else seen[1:]
    if len(listed) < SUBSET_LEVELS and (max_bins is None or 2 ** len(listed) <= max_bins):
        return [axis(listed, True, True)]
    seen = seen[:max_bins]
    starts = range(0, len(seen), LEVELS_PER_AXIS)
    axes: list[Axis] = [axis(seen[i : i + LEVELS_PER_AXIS], False, False) for i in starts]
    if missing:
        axes.append(LevelAxis(feature, np.zeros(levels, np.int64), LevelCuts(1, False), False))
    return axes


def _between(low: float, high: float) -> float:
    """A finite number of few digits, at least `low` and below `high`, well clear of both."""
    if low == high:
        return low
    if low == -math.inf:
        return 0.0 if high > 0 else max(2 * high - 1, float(np.finfo(float).min))
    if high == math.inf:
        return low
    middle, room = low / 2 + high / 2, high / 4 - low / 4
    for digits in range(16):
        rounded = float(f"{middle:.{digits}e}")
        if abs(rounded - middle) <= room and low <= rounded < high:
            return rounded
    return low
