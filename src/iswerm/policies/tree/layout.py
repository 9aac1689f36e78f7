"""Axes as the arrays that kernels read, and rows as bins and costs.

Axes with few bins are bundled into one group, whose bins are all their combinations, so that one
addition to a histogram serves many features. Group 0 has one bin and one cut, which sends every
row left: it stands for "no split".
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import kernel
from iswerm.errors import LogError
from iswerm.log.schema import Matrix, is_sparse
from iswerm.policies.tree.axes import Axis, LevelCuts, NumberAxis, NumberCuts
from iswerm.policies.tree.lanes import lanes_for
from iswerm.policies.tree.splits import Split
from iswerm.results.base import Floats, Mask
from iswerm.threads import map_threads

Ints = NDArray[np.int64]
Bins = NDArray[np.uint16]

BUNDLE_BINS = 16
CHUNK_ROWS = 1 << 16


class Cuts(NamedTuple):
    """Every cut as the one before it (or nothing, if `fresh`) plus a few `added` bins.

    Thresholds, missing values and sets of categories then all take one running sum.
    """

    first_bin: Ints
    """Per group, and one more at the end. So is `first_cut`."""
    first_cut: Ints
    fresh: Mask
    first_added: Ints
    """Per cut, and one more at the end."""
    added: Ints
    """Bins count from 0 in each group."""


class Layout:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self.groups = _bundled(axes)
        shapes = [tuple(axis.cuts for axis in group) for group in self.groups]
        bins, fresh, counts, added = zip(*map(_steps, shapes), strict=True)
        self.bins = np.array(bins)
        self.largest = max(bins), max(map(len, fresh))
        """The most bins, and the most cuts, of any group."""
        self.cuts = Cuts(
            _starts(bins),
            _starts(list(map(len, fresh))),
            np.concatenate(fresh),
            _starts(np.concatenate(counts)),
            np.concatenate(added),
        )

    def __len__(self) -> int:
        return len(self.groups)

    def group_of(self, cut: int) -> int:
        return int(self.cuts.first_cut.searchsorted(cut, "right")) - 1

    def chains(self) -> Ints:
        """(group, first cut, end) of each run of cuts that send ever more rows left."""
        first = np.flatnonzero(self.cuts.fresh)
        groups = self.cuts.first_cut.searchsorted(first, "right") - 1
        return np.column_stack([groups, first, np.append(first[1:], len(self.cuts.fresh))])[1:]

    def added(self, cut: int) -> Ints:
        return self.cuts.added[self.cuts.first_added[cut] : self.cuts.first_added[cut + 1]]

    def members(self, cut: int) -> Mask:
        """Which of its group's bins a cut sends left."""
        first = np.flatnonzero(self.cuts.fresh[: cut + 1])[-1]
        added = self.cuts.added[self.cuts.first_added[first] : self.cuts.first_added[cut + 1]]
        return np.isin(np.arange(self.bins[self.group_of(cut)]), added)

    def axis_of(self, cut: int) -> tuple[Axis, int]:
        """The axis that a cut belongs to, and its number there."""
        group = self.group_of(cut)
        cut -= int(self.cuts.first_cut[group])
        for axis in self.groups[group]:
            if cut < len(axis.cuts):
                break
            cut -= len(axis.cuts)
        return axis, cut

    def split(self, cut: int) -> Split:
        axis, cut = self.axis_of(int(cut))
        return axis.split(cut)

    def encode(self, X: Matrix) -> Bins:
        """(rows, groups): the bin of each row in each group."""
        axes = [axis for group in self.groups for axis in group]
        features = [axis.feature for axis in axes]
        tables: list[Any] = [
            axis.below if isinstance(axis, NumberAxis) else axis.bin_of for axis in axes
        ]
        table, starts = np.concatenate([np.empty(0), *tables]), _starts(list(map(len, tables)))
        plan: list[tuple[int, ...]] = []
        for number, group in enumerate(self.groups):
            stride = 1
            for axis in group:
                source = len(plan) if is_sparse(X) else axis.feature
                plan.append((source, number, stride, axis.missing_bin, type(axis) is NumberAxis))
                stride *= axis.cuts.bins
        steps = np.array(plan, np.int64).reshape(-1, 5)
        codes = np.zeros((X.shape[0], len(self)), np.uint16)
        size = max(1, min(CHUNK_ROWS, (1 << 22) // max(len(axes), 1)))

        def encode_chunk(first: int) -> None:
            rows = X[first : first + size]
            dense = rows[:, features].toarray() if is_sparse(rows) else rows
            _encode(read_only(dense), steps, table, starts, first, codes)

        list(map_threads(encode_chunk, range(0, X.shape[0], size)))
        return codes


def to_costs(scores: Floats) -> Floats:
    """Scores less each row's best, so never above 0, then a lane that counts rows.

    A score of -inf becomes a loss greater than all others together.
    """
    costs = np.zeros((len(scores), lanes_for(scores.shape[1])))
    spread, forbidden, bad_row = _to_costs(read_only(scores), costs)
    if bad_row >= 0:
        raise LogError(
            f"Row {bad_row + 1} of the scores holds NaN or inf, or has no available action. "
            "Scores must be numbers, or -inf for an action that the row did not offer."
        )
    if not math.isfinite(spread * 4 * costs.size):
        raise LogError("The scores are too large to add up. Divide them all by a constant.")
    return np.maximum(costs, -2 * spread or -1.0, out=costs) if forbidden else costs


def read_only(values: Any) -> Floats:
    """Numba compiles apart for writable arrays, and those of a log are not."""
    view = np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


def _bundled(axes: Sequence[Axis]) -> list[list[Axis]]:
    groups: list[list[Axis]] = [[]]
    bundle, bundle_bins = groups[0], BUNDLE_BINS
    for axis in axes:
        cuts = axis.cuts
        if cuts.wide or 2 * cuts.bins > BUNDLE_BINS:
            groups.append([axis])
            continue
        if bundle_bins * cuts.bins > BUNDLE_BINS:
            bundle, bundle_bins = [], 1
            groups.append(bundle)
        bundle.append(axis)
        bundle_bins *= cuts.bins
    return groups


@lru_cache(maxsize=256)
def _steps(shapes: tuple[NumberCuts | LevelCuts, ...]) -> tuple[int, Mask, Ints, Ints]:
    """A group's number of bins; whether each cut is fresh, how many bins it adds, and which."""
    bins, stride = math.prod(shape.bins for shape in shapes), 1
    parts = [] if shapes else [np.ones((1, 1), bool)]
    for shape in shapes:
        parts.append(shape.members()[:, np.arange(bins) // stride % shape.bins])
        stride *= shape.bins
    members = np.vstack(parts)
    fresh = np.append(True, (members[:-1] > members[1:]).any(axis=1))
    members[1:] &= ~(members[:-1] & ~fresh[1:, None])
    # Highest bin first: the missing then come before the ordered bin that ends a cut.
    return bins, fresh, members.sum(axis=1), bins - 1 - np.nonzero(members[:, ::-1])[1]


def _starts(sizes: Any) -> Ints:
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


@kernel
def _encode(X: Floats, steps: Ints, table: Floats, starts: Ints, first: int, codes: Bins) -> None:
    values, found = np.empty(256), np.empty(256, np.int64)
    for tile in range(0, len(X), 256):
        count = min(256, len(X) - tile)
        for axis in range(len(steps)):
            source, group, stride = steps[axis, 0], steps[axis, 1], steps[axis, 2]
            own, missing_bin = table[starts[axis] : starts[axis + 1]], steps[axis, 3]
            for i in range(count):
                values[i], found[i] = X[tile + i, source], 0
            if steps[axis, 4]:
                # A binary search, a step at a time for all rows, so that no branch is mispredicted.
                left = len(own)
                while left > 0:
                    half = (left + 1) >> 1
                    for i in range(count):
                        found[i] += half * (own[np.uint64(found[i] + half - 1)] < values[i])
                    left -= half
            else:
                for i in range(count):
                    found[i] = own[int(values[i])] if 0 <= values[i] < len(own) else missing_bin
            target = codes[first + tile :]
            for i in range(count):
                target[i, group] += stride * (found[i] if values[i] == values[i] else missing_bin)


@kernel
def _to_costs(scores: Floats, costs: Floats) -> tuple[float, bool, int]:
    spread, forbidden = 0.0, False
    for row in range(len(scores)):
        best, worst, bad = -np.inf, np.inf, False
        for action in range(scores.shape[1]):
            score = scores[row, action]
            bad |= not score < np.inf
            best = score if score > best else best
            forbidden |= score == -np.inf
            worst = score if (score < worst) & (score > -np.inf) else worst
        if bad or best == -np.inf:
            return spread, forbidden, row
        spread += best - worst
        for action in range(scores.shape[1]):
            costs[row, action] = scores[row, action] - best
        costs[row, scores.shape[1]] = 1.0
    return spread, forbidden, -1
