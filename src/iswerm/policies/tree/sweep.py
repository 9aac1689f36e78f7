"""The best tree of depth 2 over every threshold of features that have many values.

Rows are held in histograms over coarse bins. No cost is above 0, so leaving rows out bounds a
tree's value from above. Leaving out one coarse bin bounds every threshold in it, and only the bins
that might win are read row by row. Leaving out the rows between two root thresholds bounds every
root between them, so the sweep over roots strides where the bound is low.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import i64, kernel
from iswerm.log.schema import Matrix
from iswerm.policies.tree.axes import SHARED_ROWS, Axis, NumberAxis
from iswerm.policies.tree.lanes import add_lanes, copy_lanes, subtract_lanes
from iswerm.policies.tree.layout import Bins, Cuts, Ints, Layout
from iswerm.policies.tree.shapes import Branch, Found
from iswerm.policies.tree.splits import Split, column
from iswerm.policies.tree.stopping import Stop
from iswerm.results.base import Codes, Floats, Mask
from iswerm.threads import map_threads


class Sorted(NamedTuple):
    order: Codes
    """(groups, rows): the rows by bin, and within a wide group's bins by value."""
    edge: Codes
    """Beside `order`: the first fine edge that has the row on its left. 0 outside wide groups."""
    spans: Ints
    """(bins, 2): where each bin starts and ends in `order`."""
    wide: Mask
    bins: Codes
    """(rows, groups): each row's bins, counted across all groups."""


def coarsened(axes: Sequence[Axis], bins: int) -> list[Axis]:
    return [
        replace(axis.thinned(bins), wide=True)
        if isinstance(axis, NumberAxis) and len(axis.below) >= bins
        else axis
        for axis in axes
    ]


class Sweep:
    def __init__(self, X: Matrix, axes: Sequence[Axis], layout: Layout, codes: Bins) -> None:
        self.layout = layout
        self.fine = {axis.feature: axis for axis in axes if isinstance(axis, NumberAxis)}
        order, edge = np.empty(codes.T.shape, np.int32), np.zeros(codes.T.shape, np.int32)
        wide = np.array([any(axis.cuts.wide for axis in group) for group in layout.groups])

        def sort(group: int) -> Ints:
            if wide[group]:
                fine = self.fine[layout.groups[group][0].feature]
                values = np.ascontiguousarray(column(X, fine.feature))
                order[group] = np.argsort(values)
                edge[group] = fine.below.searchsorted(values[order[group]])
            else:
                order[group] = np.argsort(codes[:, group], kind="stable")
            sizes = np.bincount(codes[:, group], minlength=layout.bins[group])
            return np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])

        spans = np.vstack(list(map_threads(sort, range(len(layout)))))
        bins = np.add(codes, layout.cuts.first_bin[:-1], dtype=np.int32)
        self.sorted = Sorted(order, edge, spans, wide, bins)
        self.chains = layout.chains()

    def split(self, cut: int, edge: int) -> Split:
        axis, cut = self.layout.axis_of(int(cut))
        if isinstance(axis, NumberAxis):
            return axis.split(cut, int(edge), self.fine[axis.feature])
        return axis.split(cut)

    def chain(self, chain: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """`rows` as a chain's cuts send them left, and (rows left, cut, edge) at each threshold."""
        place = np.full(len(self.sorted.bins), -1, np.int32)
        place[rows] = 0
        moved, stops = np.empty(len(rows), np.int64), np.empty((len(rows), 3), np.int64)
        count = _line_up(self.layout.cuts, self.sorted, chain, place, moved, stops)
        return moved[: stops[count - 1, 0] if count else 0], stops[:count]

    def improve(
        self,
        costs: Floats,
        actions: int,
        rows: Ints,
        depth: int,
        min_leaf: int,
        floor: float,
        slack: float,
        stop: Stop,
    ) -> Iterator[Found]:
        """The best tree of `depth` 1 or 2, if its value is above `floor`, among some others."""

        def best_of(chains: Ints) -> Found:
            picks = np.zeros((3, 2), np.int64)
            data = self.layout.cuts, self.sorted, costs, actions
            value = _sweep(*data, rows, chains, min_leaf, floor, slack, stop.flag, picks)
            root, left, right = (Branch(self.split(*pick)) if pick[0] else None for pick in picks)
            return Found(value, root and Branch(root.split, left, right))

        chains = self.chains[: None if depth > 1 else 0]
        tasks = [chains] if len(rows) < SHARED_ROWS or depth == 1 else list(chains[:, None])
        for found in map_threads(best_of, tasks):
            if found.value > floor:
                yield found
            stop.check()


@kernel
def _line_up(cuts: Cuts, data: Sorted, chain: Ints, place: Codes, moved: Ints, stops: Ints) -> int:
    """Fill `moved` and `stops` for the rows whose `place` is not negative; count the stops."""
    group, rows, count = chain[0], 0, 0
    order, edges = data.order[group], data.edge[group]
    for cut in range(chain[1], chain[2]):
        for step in range(cuts.first_added[cut], cuts.first_added[cut + 1]):
            span = cuts.first_bin[group] + cuts.added[step]
            is_last, edge = step + 1 == cuts.first_added[cut + 1], -1
            for i in range(data.spans[span, 0], data.spans[span, 1]):
                if place[order[i]] >= 0:
                    if is_last and 0 <= edge < edges[i]:
                        stops[count, 0], stops[count, 1], stops[count, 2] = rows, cut, edge
                        count += 1
                    moved[rows], edge = order[i], edges[i]
                    rows += 1
        if rows > (stops[count - 1, 0] if count else 0):
            stops[count, 0], stops[count, 1], stops[count, 2] = rows, cut, -1
            count += 1
    return count


@kernel
def _move(sums: Floats, bins: Codes, costs: Floats, rows: Ints, start: int, end: int) -> None:
    """Add `rows[start:end]` to a histogram or, going backwards, take `rows[end:start]` out."""
    lanes = costs.shape[1]
    for i in range(start, end):
        row = rows[i]
        for group in range(bins.shape[1]):
            add_lanes(sums, bins[row, group] * lanes, costs, row * lanes, lanes)
    for i in range(end, start):
        row = rows[i]
        for group in range(bins.shape[1]):
            subtract_lanes(sums, bins[row, group] * lanes, costs, row * lanes, lanes)


@kernel(inline="always")
def _two_leaves(left: Floats, right: Floats, actions: int) -> float:
    """The best value with two different actions. One action for both is no split."""
    best, best_left, best_right = -np.inf, left[0], right[0]
    for k in range(1, actions):
        best = max(best, max(left[k] + best_right, right[k] + best_left))
        best_left, best_right = max(best_left, left[k]), max(best_right, right[k])
    return best


@kernel
def _stump(
    cuts: Cuts,
    data: Sorted,
    costs: Floats,
    actions: int,
    sums: Floats,
    place: Codes,
    low: int,
    high: int,
    min_leaf: int,
    floor: float,
    slack: float,
    left: Floats,
    right: Floats,
) -> tuple[float, int, int]:
    """The best tree of depth 1 on the rows in `sums`, whose `place` is from `low` up to `high`.

    Returns its value, cut and edge if it beats `floor`, and else an upper bound on its value.
    """
    first_bin, first_cut, fresh, first_added, added = cuts
    lanes = costs.shape[1]
    if sums[actions] < min_leaf:
        return -np.inf, 0, 0
    best, best_cut, best_edge, unread = -np.inf, 0, 0, -np.inf
    for k in range(actions):
        best = max(best, sums[k])
    for group in range(1, len(data.wide)):
        wide = data.wide[group]
        for cut in range(first_cut[group], first_cut[group + 1]):
            if fresh[cut]:
                subtract_lanes(left, 0, left, 0, lanes)
                copy_lanes(right, 0, sums, 0, lanes)
            span, last = 0, first_added[cut + 1] - 1
            for step in range(first_added[cut], last + 1):
                span = first_bin[group] + added[step]
                subtract_lanes(right, 0, sums, span * lanes, lanes)
                if step < last or not wide:
                    add_lanes(left, 0, sums, span * lanes, lanes)
            inside = sums[span * lanes + actions] if wide else 0.0
            bound = _two_leaves(left, right, actions)
            if bound > best + slack and min(left[actions], right[actions]) + inside >= min_leaf:
                if not wide:
                    best, best_cut, best_edge = bound, cut, -1
                elif bound <= floor:
                    unread = max(unread, bound)
                else:
                    add_lanes(right, 0, sums, span * lanes, lanes)
                    end, changed = data.spans[span, 1], False
                    for i in range(data.spans[span, 0], end):
                        row = data.order[group, i]
                        if low <= place[row] < high:
                            add_lanes(left, 0, costs, row * lanes, lanes)
                            subtract_lanes(right, 0, costs, row * lanes, lanes)
                            changed = True
                        edge = data.edge[group, i]
                        if i + 1 == end or (changed and edge < data.edge[group, i + 1]):
                            value, changed = _two_leaves(left, right, actions), False
                            if (
                                value > best + slack
                                and min(left[actions], right[actions]) >= min_leaf
                            ):
                                best, best_cut, best_edge = value, cut, edge if i + 1 < end else -1
                    continue
            if wide:
                add_lanes(left, 0, sums, span * lanes, lanes)
    return max(best, unread), best_cut, best_edge


@kernel
def _sweep(
    cuts: Cuts,
    data: Sorted,
    costs: Floats,
    actions: int,
    rows: Ints,
    chains: Ints,
    min_leaf: int,
    best: float,
    slack: float,
    stopped: NDArray[np.uint8],
    picks: Ints,
) -> float:
    """Improve on `best` with roots from `chains`, or with none by a tree of depth 1.

    `picks` gets (cut, edge) of the root and of each child.
    """
    n, zero, lanes = len(rows), i64(0), costs.shape[1]
    size = cuts.first_bin[-1] * lanes
    total, left, right = np.zeros(size), np.empty(size), np.empty(size)
    one, other = np.zeros(lanes), np.zeros(lanes)
    place = np.empty(len(costs), np.int32)
    moved, stops = np.empty(n, np.int64), np.empty((n, 3), np.int64)
    _move(total, data.bins, costs, rows, zero, n)
    for row in range(len(place)):
        place[row] = -1
    for row in rows:
        place[row] = n

    def stump(
        sums: Floats, low: int, high: int, least: int, floor: float
    ) -> tuple[float, int, int]:
        return _stump(
            cuts, data, costs, actions, sums, place, low, high, least, floor, slack, one, other
        )

    if len(chains) == 0:
        value, picks[0, 0], picks[0, 1] = stump(total, zero, n + 1, min_leaf, best)
        return value
    for chain in chains:
        count = _line_up(cuts, data, chain, place, moved, stops)
        lined_up = stops[count - 1, 0] if count else 0
        for i in range(lined_up):
            place[moved[i]] = i
        first = 0
        while first < count and stops[first, 0] < min_leaf:
            first += 1
        while count > first and stops[count - 1, 0] > n - min_leaf:
            count -= 1
        for i in range(size):
            left[i], right[i] = 0.0, total[i]
        left_end, right_start, stride = zero, zero, count // 32
        while first < count and not stopped[0]:
            last = min(first + stride, count - 1)
            _move(left, data.bins, costs, moved, left_end, stops[first, 0])
            _move(right, data.bins, costs, moved, stops[last, 0], right_start)
            left_end, right_start = stops[first, 0], stops[last, 0]
            # The rows left out may yet join any leaf.
            between = right_start - left_end
            least, goal = min_leaf - between, best + slack
            a = stump(left, zero, left_end, least, np.inf)
            b = stump(right, right_start, n + 1, least, np.inf)
            if a[0] + b[0] > goal and (
                between == 0 or between * cuts.first_bin[-1] < n * len(data.wide)
            ):
                a = stump(left, zero, left_end, least, goal - b[0])
                if a[0] + b[0] > goal:
                    b = stump(right, right_start, n + 1, least, goal - a[0])
            margin = goal - (a[0] + b[0])
            if margin >= 0:
                # Each row left out raises the bound by about the mean cost of a row.
                room = 0.7 * margin * count / (slack - best)
                stride = last - first + int(room if room < stride + 8 else stride + 8)
                first = last + 1
            elif last > first:
                stride = (last - first) // 2
            else:
                best = a[0] + b[0]
                picks[0, 0], picks[0, 1] = stops[first, 1], stops[first, 2]
                picks[1, 0], picks[1, 1], picks[2, 0], picks[2, 1] = a[1], a[2], b[1], b[2]
                first += 1
        for i in range(lined_up):
            place[moved[i]] = n
    return best
