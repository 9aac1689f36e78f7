"""The best trees of depth 1 to 3 over bins, from histograms of every pair of groups.

A pair's histogram gives the four quadrants of any two of its cuts, which is all that depth 2
needs. Depth 3 moves the rows of one root bin at a time from the right histograms to the left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from iswerm.compiled import kernel
from iswerm.policies.tree.lanes import add_lanes, best_leaves, copy_lanes, lanes_for, subtract_lanes
from iswerm.policies.tree.layout import CHUNK_ROWS, Bins, Cuts, Ints, Layout
from iswerm.policies.tree.shapes import Branch, Found, Shape
from iswerm.policies.tree.stopping import Stop
from iswerm.results.base import Floats
from iswerm.threads import map_threads

NO_SPLIT = 0


@dataclass(frozen=True, eq=False)
class Stumps:
    """For each cut and side, the best tree of depth 1 there: its value and its cut."""

    value: Floats
    cut: Ints

    @classmethod
    def none(cls, layout: Layout) -> "Stumps":
        value = np.full((len(layout.cuts.fresh), 2), -np.inf)
        value[NO_SPLIT, 1] = 0.0
        return cls(value, np.zeros(value.shape, np.int64))

    def merge(self, other: "Stumps", slack: float) -> None:
        better = other.value > self.value + slack
        self.value[better], self.cut[better] = other.value[better], other.cut[better]

    def best(self, depth: int, slack: float) -> tuple[float, int]:
        """The value and the first cut of the best tree."""
        if depth == 1:
            return float(self.value[NO_SPLIT, 0]), NO_SPLIT
        totals = self.value[:, 0] + self.value[:, 1]
        root = int((totals >= totals.max() - slack).argmax())
        return float(totals[root]), root

    def shape(self, root: int, layout: Layout) -> Shape:
        left, right = (Branch(layout.split(cut)) if cut else None for cut in self.cut[root])
        return Branch(layout.split(root), left, right) if root else left


@dataclass(frozen=True, eq=False)
class Pairs:
    """Some pairs of groups, whose histograms lie end to end in one flat array."""

    layout: Layout
    n_actions: int
    groups: Ints
    starts: Ints

    @classmethod
    def of(cls, layout: Layout, n_actions: int, depth: int) -> "Pairs":
        """All that a tree of this depth needs. Pairs with group 0 hold the trees of depth 1."""
        numbers = np.arange(len(layout) if depth else 1)
        first, second = np.nonzero(numbers[: None if depth > 1 else 1, None] <= numbers)
        sizes = layout.bins[first] * layout.bins[second] * lanes_for(n_actions)
        return cls(
            layout, n_actions, np.column_stack([first, second]), np.append(0, sizes.cumsum())
        )

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def batches(self, size: int) -> list["Pairs"]:
        if self.size <= size:
            return [self]
        edges = np.unique(self.starts.searchsorted([*range(0, self.size, size), self.size]))
        return [
            Pairs(self.layout, self.n_actions, self.groups[i:j], self.starts[i : j + 1] - start)
            for (i, j), start in zip(pairwise(edges), self.starts[edges], strict=False)
        ]

    def zeros(self) -> Floats:
        """Empty histograms, placed so that no four lanes straddle two lines of the cache."""
        room = np.zeros(self.size + 7)
        return room[-room.ctypes.data % 64 // 8 :][: self.size]

    def add(self, sums: Floats, codes: Bins, costs: Floats, rows: Ints) -> Floats:
        _add_rows(sums, self.groups, self.starts, self.layout.bins, codes, costs, rows)
        return sums

    def sums(self, codes: Bins, costs: Floats, rows: Ints, stop: Stop) -> Floats:
        def of_chunk(first: int) -> Floats:
            stop.check()
            return self.add(self.zeros(), codes, costs, rows[first : first + CHUNK_ROWS])

        chunks = map_threads(of_chunk, range(0, max(len(rows), 1), CHUNK_ROWS))
        total = next(chunks)
        for chunk in chunks:
            total += chunk
        return total

    def stumps(self, sums: Floats, min_leaf: int, slack: float) -> Stumps:
        best, cuts = Stumps.none(self.layout), self.layout.cuts
        actions, lanes = self.n_actions, lanes_for(self.n_actions)
        _fold(
            sums,
            self.groups,
            self.starts,
            cuts,
            actions,
            lanes,
            *self.layout.largest,
            min_leaf,
            slack,
            best.value,
            best.cut,
        )
        return best

    def best(self, sums: Floats, depth: int, min_leaf: int, slack: float) -> Found:
        stumps = self.stumps(sums, min_leaf, slack)
        value, root = stumps.best(depth, slack)
        return Found(value, stumps.shape(root, self.layout))

    def quadrant(self, sums: Floats, *sides: tuple[int, int]) -> Floats:
        """The sums of the rows on two (cut, side), where side 0 is the left."""
        cuts = sorted(sides)
        groups = [self.layout.group_of(cut) for cut, _ in cuts]
        pair = int((self.groups == groups).all(axis=1).argmax())
        cells = sums[self.starts[pair] : self.starts[pair + 1]].reshape(
            *self.layout.bins[groups], -1
        )
        inside = [self.layout.members(cut) != side for cut, side in cuts]
        return cells[np.ix_(*inside)].sum(axis=(0, 1))

    def best_of_chain(
        self,
        chain: Ints,
        total: Floats,
        add_bins: Callable[[Floats, Ints], object],
        min_leaf: int,
        slack: float,
    ) -> Found:
        """The best tree of depth 3 that starts with a cut of `chain`.

        `add_bins(sums, bins)` adds the rows of those bins to the histograms.
        """
        _, first, end = chain.tolist()
        left, right = self.zeros(), self.zeros()
        count, best, tried = self.n_actions, Found(-np.inf, None), 0.0
        for cut in range(first, end):
            add_bins(left, self.layout.added(cut))
            if left[count] == tried or not min_leaf <= left[count] <= total[count] - min_leaf:
                continue
            tried = left[count]
            np.subtract(total, left, out=right)
            sides = [self.stumps(sums, min_leaf, slack) for sums in (left, right)]
            values, roots = zip(*(side.best(2, slack) for side in sides), strict=True)
            if sum(values) > best.value + slack:
                children = map(Stumps.shape, sides, roots, [self.layout] * 2)
                best = Found(sum(values), Branch(self.layout.split(cut), *children))
        return best

    def improve(
        self, sums_of: Callable[["Pairs"], Floats], depth: int, min_leaf: int, slack: float
    ) -> Iterator[Found]:
        """Ever better trees of depth 1 or 2, with only a few megabytes of histograms at a time."""
        best = Stumps.none(self.layout)
        batches = self.batches(1 << 19)
        for stumps in map_threads(lambda b: b.stumps(sums_of(b), min_leaf, slack), batches):
            best.merge(stumps, slack)
            value, root = best.best(depth, slack)
            yield Found(value, best.shape(root, self.layout))


def total(costs: Floats, rows: Ints) -> Floats:
    """`costs[rows].sum(axis=0)`, several times faster: the histogram of group 0 with itself."""
    sums, codes = np.zeros(costs.shape[1]), np.zeros((len(costs), 1), np.uint16)
    pair, start, bins = np.zeros((1, 2), np.int64), np.zeros(1, np.int64), np.ones(1, np.int64)
    _add_rows(sums, pair, start, bins, codes, costs, rows)
    return sums


@kernel
def _add_rows(
    sums: Floats, groups: Ints, starts: Ints, bins: Ints, codes: Bins, costs: Floats, rows: Ints
) -> None:
    # A tile of rows and one pair's histogram stay in the processor's nearest caches.
    lanes = costs.shape[1]
    size = min(len(rows), 32 + 16384 // lanes) + 1
    tile_costs = np.empty((size, lanes))
    tile_codes = np.empty((len(bins), size), np.uint16)
    cells = np.empty(size, np.int32)
    filled_for = np.zeros(len(bins), np.int64)
    for first in range(0, len(rows), size):
        tile_rows = rows[first : first + size]
        count = len(tile_rows)
        for i in range(count):
            copy_lanes(tile_costs, i * lanes, costs, tile_rows[i] * lanes, lanes)
        for pair in range(len(groups)):
            for side in range(2):
                group = groups[pair, side]
                if filled_for[group] != first + 1:
                    filled_for[group] = first + 1
                    for i in range(count):
                        tile_codes[group, i] = codes[np.uint64(tile_rows[i]), group]
            one, other = groups[pair, 0], groups[pair, 1]
            start, width = starts[pair], bins[other]
            for i in range(count):
                cells[i] = (tile_codes[one, i] * width + tile_codes[other, i]) * lanes + start
            if lanes == 4:
                for i in range(count):
                    add_lanes(sums, cells[i], tile_costs, 4 * i, 4)
            else:
                for i in range(count):
                    add_lanes(sums, cells[i], tile_costs, lanes * i, lanes)


@kernel
def _fold(
    sums: Floats,
    groups: Ints,
    starts: Ints,
    cuts: Cuts,
    actions: int,
    lanes: int,
    most_bins: int,
    most_cuts: int,
    min_leaf: int,
    slack: float,
    value: Floats,
    choice: Ints,
) -> None:
    """Offer every pair of cuts, either one first, to the tables `value` and `choice`."""
    first_bin, first_cut, fresh, first_added, added = cuts
    longest = (most_cuts + 1) * lanes
    # Each row holds the sums left of every cut of the second group, then the sum over all its bins.
    # There is one for each bin of the first group, for all its bins, and for each side of its cut.
    by_bin, zeros = np.empty(most_bins * longest), np.zeros(longest)
    of_all, left, right = np.empty(longest), np.empty(longest), np.empty(longest)
    for pair in range(len(groups)):
        one, other = groups[pair, 0], groups[pair, 1]
        height, width = first_bin[one + 1] - first_bin[one], first_bin[other + 1] - first_bin[other]
        first, end = first_cut[other], first_cut[other + 1]
        whole = (end - first) * lanes
        span, start, pitch = whole + lanes, starts[pair], width * lanes
        for row in range(height):
            copy_lanes(by_bin, row * span, zeros, 0, span)
        for b in range(first, end):
            at = (b - first) * lanes
            for row in range(0 if fresh[b] else height):
                copy_lanes(by_bin, row * span + at, by_bin, row * span + at - lanes, lanes)
            for step in range(first_added[b], first_added[b + 1]):
                source = start + added[step] * lanes
                for row in range(height):
                    add_lanes(by_bin, row * span + at, sums, source + row * pitch, lanes)
        for source in range(start, start + pitch, lanes):
            for row in range(height):
                add_lanes(by_bin, row * span + whole, sums, source + row * pitch, lanes)
        copy_lanes(of_all, 0, zeros, 0, span)
        for row in range(height):
            add_lanes(of_all, 0, by_bin, row * span, span)
        for a in range(first_cut[one], first_cut[one + 1]):
            if fresh[a]:
                copy_lanes(left, 0, zeros, 0, span)
                copy_lanes(right, 0, of_all, 0, span)
            for step in range(first_added[a], first_added[a + 1]):
                add_lanes(left, 0, by_bin, added[step] * span, span)
                subtract_lanes(right, 0, by_bin, added[step] * span, span)
            left_most = left[whole + actions] - min_leaf
            right_most = right[whole + actions] - min_leaf
            for b in range(first, end):
                at, cut = (b - first) * lanes, np.uint64(b)
                # Quadrants by the side of a, then of b.
                ll, lr = best_leaves(left, at, whole, actions)
                rl, rr = best_leaves(right, at, whole, actions)
                in_left, in_right = left[np.uint64(at + actions)], right[np.uint64(at + actions)]
                if a == NO_SPLIT:
                    rl, rr = 0.0, 0.0
                ll_fits, lr_fits = in_left >= min_leaf, in_left <= left_most
                rl_fits = in_right >= min_leaf or a == NO_SPLIT
                rr_fits = in_right <= right_most or a == NO_SPLIT
                if ll + lr - slack > value[a, 0] and ll_fits and lr_fits:
                    value[a, 0], choice[a, 0] = ll + lr, b
                if rl + rr - slack > value[a, 1] and rl_fits and rr_fits:
                    value[a, 1], choice[a, 1] = rl + rr, b
                if ll + rl - slack > value[cut, 0] and ll_fits and rl_fits:
                    value[cut, 0], choice[cut, 0] = ll + rl, a
                if lr + rr - slack > value[cut, 1] and lr_fits and rr_fits:
                    value[cut, 1], choice[cut, 1] = lr + rr, a
