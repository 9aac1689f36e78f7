"""The best trees of depth 1 to 3 over bins, from histograms of every pair of groups.

A pair's histogram gives the four quadrants of any two of its cuts, which is all that depth 2
needs. Depth 3 moves the rows of one root bin at a time from the right histograms to the left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from iswerm.compiled import kernel
from iswerm.policies.tree.lanes import add_lanes, copy_lanes, lanes_for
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

    def add(self, sums: Floats, codes: Bins, costs: Floats, rows: Ints) -> Floats:
        _add_rows(sums, self.groups, self.starts, self.layout.bins, codes, costs, rows)
        return sums

    def sums(self, codes: Bins, costs: Floats, rows: Ints, stop: Stop) -> Floats:
        def of_chunk(first: int) -> Floats:
            stop.check()
            return self.add(np.zeros(self.size), codes, costs, rows[first : first + CHUNK_ROWS])

        chunks = map_threads(of_chunk, range(0, max(len(rows), 1), CHUNK_ROWS))
        total = next(chunks)
        for chunk in chunks:
            total += chunk
        return total

    def stumps(self, sums: Floats, min_leaf: int, slack: float) -> Stumps:
        best, cuts = Stumps.none(self.layout), self.layout.cuts
        actions, lanes = self.n_actions, lanes_for(self.n_actions)
        bins = int(self.layout.bins.max())
        _fold(
            sums,
            self.groups,
            self.starts,
            cuts,
            actions,
            lanes,
            bins,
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
        left, right = np.zeros(self.size), np.empty(self.size)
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
    sums, codes = np.zeros(costs.shape[1]), np.zeros((1, len(costs)), np.uint16)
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
    filled_for = np.zeros(len(bins), np.int64)
    for first in range(0, len(rows), size):
        count = min(size, len(rows) - first)
        for i in range(count):
            copy_lanes(tile_costs, i * lanes, costs, rows[first + i] * lanes, lanes)
        for pair in range(len(groups)):
            for side in range(2):
                group = groups[pair, side]
                if filled_for[group] != first + 1:
                    filled_for[group] = first + 1
                    for i in range(count):
                        tile_codes[group, i] = codes[group, np.uint64(rows[np.uint64(first + i)])]
            one, other = groups[pair, 0], groups[pair, 1]
            start, width = starts[pair], bins[other]
            if lanes == 4:
                for i in range(count):
                    cell = tile_codes[one, i] * width + tile_codes[other, i]
                    add_lanes(sums, start + 4 * cell, tile_costs, 4 * i, 4)
            else:
                for i in range(count):
                    cell = tile_codes[one, i] * width + tile_codes[other, i]
                    add_lanes(sums, start + lanes * cell, tile_costs, lanes * i, lanes)


@kernel
def _fold(
    sums: Floats,
    groups: Ints,
    starts: Ints,
    cuts: Cuts,
    actions: int,
    lanes: int,
    most_bins: int,
    min_leaf: int,
    slack: float,
    value: Floats,
    choice: Ints,
) -> None:
    """Offer every pair of cuts, either one first, to the tables `value` and `choice`."""
    first_bin, first_cut, fresh, first_added, added = cuts
    # Sums by the second group's bins: of all rows, and of those left of the first cut.
    of_all, of_left = np.empty(most_bins * lanes), np.empty(most_bins * lanes)
    zeros = np.zeros(most_bins * lanes)
    total, left, second, both = np.empty(lanes), np.empty(lanes), np.empty(lanes), np.empty(lanes)
    for pair in range(len(groups)):
        one, other = groups[pair, 0], groups[pair, 1]
        height, width = first_bin[one + 1] - first_bin[one], first_bin[other + 1] - first_bin[other]
        span = width * lanes
        copy_lanes(of_all, 0, zeros, 0, span)
        for row in range(height):
            add_lanes(of_all, 0, sums, starts[pair] + row * span, span)
        copy_lanes(total, 0, zeros, 0, lanes)
        for place in range(width):
            add_lanes(total, 0, of_all, place * lanes, lanes)
        for a in range(first_cut[one], first_cut[one + 1]):
            if fresh[a]:
                copy_lanes(of_left, 0, zeros, 0, span)
            for step in range(first_added[a], first_added[a + 1]):
                add_lanes(of_left, 0, sums, starts[pair] + added[step] * span, span)
            copy_lanes(left, 0, zeros, 0, lanes)
            for place in range(width):
                add_lanes(left, 0, of_left, place * lanes, lanes)
            for b in range(first_cut[other], first_cut[other + 1]):
                if fresh[b]:
                    copy_lanes(both, 0, zeros, 0, lanes)
                    copy_lanes(second, 0, zeros, 0, lanes)
                for step in range(first_added[b], first_added[b + 1]):
                    add_lanes(both, 0, of_left, added[step] * lanes, lanes)
                    add_lanes(second, 0, of_all, added[step] * lanes, lanes)
                # Quadrants by the side of a, then of b.
                ll = lr = rl = rr = -np.inf
                for k in range(actions):
                    b_only = second[k] - both[k]
                    ll = max(both[k], ll)
                    lr = max(left[k] - both[k], lr)
                    rl = max(b_only, rl)
                    rr = max(total[k] - left[k] - b_only, rr)
                b_only = second[actions] - both[actions]
                ll = ll if both[actions] >= min_leaf else -np.inf
                lr = lr if left[actions] - both[actions] >= min_leaf else -np.inf
                rl = rl if b_only >= min_leaf else -np.inf
                rr = rr if total[actions] - left[actions] - b_only >= min_leaf else -np.inf
                if a == NO_SPLIT:
                    rl = rr = 0.0
                if ll + lr > value[a, 0] + slack:
                    value[a, 0], choice[a, 0] = ll + lr, b
                if rl + rr > value[a, 1] + slack:
                    value[a, 1], choice[a, 1] = rl + rr, b
                if ll + rl > value[b, 0] + slack:
                    value[b, 0], choice[b, 0] = ll + rl, a
                if lr + rr > value[b, 1] + slack:
                    value[b, 1], choice[b, 1] = lr + rr, a
