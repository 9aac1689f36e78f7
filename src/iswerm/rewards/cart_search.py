"""Growing an exact regression tree from histograms with one slot per distinct value.

Splits of noisy rewards mostly shave a few rows off a node. So only the smaller child's histogram is
built, and the larger child keeps its parent's, less that one. Weights and weighted rewards are
whole numbers below 2^53, which makes the subtraction exact. Taking the smaller child first keeps at
most log2(rows) histograms alive, one after the other in `Space.slots`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import i64, kernel
from iswerm.results.base import Codes, Floats

WEIGHT, SUM, LEVEL, COUNT = range(4)
JITTERS = 4096
MAX_STACK = 64
REORDER = {"reassoc", "contract"}
Indices = NDArray[np.uint32]


class Rows(NamedTuple):
    cells: Indices
    """(rows, columns) slots in the histogram that each row is now part of. Growing rewrites it."""
    amounts: Floats
    """(rows, 4) what each row adds to a histogram; the LEVEL column holds its reward."""
    order: Indices
    """Row numbers, rearranged so that every node's are consecutive."""


class Space(NamedTuple):
    slots: Floats
    """(4, slots) histograms. LEVEL is the feature's value; COUNT is kept only for `min_leaf`."""
    starts: NDArray[np.int64]
    """(MAX_STACK, columns + 1) where each column begins within each histogram."""
    moved: Indices
    jitter: Floats
    """Factors a hair above 1, which settle ties between features at random."""


class Nodes(NamedTuple):
    feature: Codes
    threshold: Floats
    left: Codes
    """The right child follows the left one."""
    span: NDArray[np.int64]
    """(nodes, 2) each node's part of `Rows.order`."""


@kernel
def grow(
    rows: Rows,
    space: Space,
    nodes: Nodes,
    numeric: int,
    queries: Floats,
    min_leaf: int,
    max_depth: int,
    salt: int,
) -> int:
    """Fill `nodes` and return their number. The first histogram's levels and starts are given.

    A column after the `numeric` ones is split as one level against the rest. If there are
    `queries`, which get reordered, nodes that none of them reaches are left as leaves.
    """
    slots, starts = space.slots, space.starts
    columns, counted = rows.cells.shape[1], min_leaf > 1
    _fill(rows, 0, len(rows.order), slots, 0, starts[0, columns], counted)
    nodes.span[0, 0], nodes.span[0, 1] = 0, len(rows.order)
    # Node, depth, its first and last query, where its histogram lies, its rows when last packed.
    stack = [(0, 0, 0, len(queries), 0, 1 << 60)]
    made = 1
    while stack:
        node, depth, first, last, base, packed = stack.pop()
        top, low, high = len(stack), nodes.span[node, 0], nodes.span[node, 1]
        unasked = len(queries) > 0 and first == last
        if unasked or depth >= max_depth or _is_pure(rows, low, high):
            continue
        if high - low < 0.6 * packed and 4 * starts[top, columns] > (high - low) * columns:
            _pack(rows, low, high, space, top, base, counted)
            packed = high - low
        column, slot = _best_cut(space, top, base, numeric, min_leaf, salt + 67 * low + 1009 * high)
        if column < 0:
            continue
        threshold, level = 0.5, slots[LEVEL, base + slot]
        if column < numeric:
            above = base + slot + 1
            while not slots[WEIGHT, above]:
                above += 1
            threshold = level / 2 + slots[LEVEL, above] / 2
            threshold = threshold if threshold < slots[LEVEL, above] else level
        middle = _partition(rows, low, high, column, slot, column >= numeric)
        between = first
        for query in range(first, last):
            if queries[query, column] <= threshold:
                for j in range(numeric):
                    queries[query, j], queries[between, j] = queries[between, j], queries[query, j]
                between += 1
        nodes.feature[node] = column if column < numeric else numeric + int(level)
        nodes.threshold[node], nodes.left[node] = threshold, made
        nodes.span[made, 0], nodes.span[made, 1] = low, middle
        nodes.span[made + 1, 0], nodes.span[made + 1, 1] = middle, high
        small, large = (made, first, between), (made + 1, between, last)
        if middle - low > high - middle:
            small, large = large, small
        made += 2

        stack.append((large[0], depth + 1, large[1], large[2], base, packed))
        low, high, size = nodes.span[small[0], 0], nodes.span[small[0], 1], starts[top, columns]
        if high - low == 1 or (len(queries) > 0 and small[1] == small[2]):
            _add(rows, low, high, slots, base, -1.0, counted)
            continue
        _fill(rows, low, high, slots, base + size, size, counted)
        _hand_down(space, top, base, counted)
        stack.append((small[0], depth + 1, small[1], small[2], base + size, packed))
    return made


@kernel
def _is_pure(rows: Rows, low: int, high: int) -> bool:
    reward = rows.amounts[rows.order[low], LEVEL]
    while low < high and rows.amounts[rows.order[low], LEVEL] == reward:
        low += 1
    return low == high


@kernel
def _add(
    rows: Rows, low: int, high: int, slots: Floats, base: int, sign: float, counted: bool
) -> None:
    cells, amounts = rows.cells, rows.amounts
    weights, sums, counts = slots[WEIGHT, base:], slots[SUM, base:], slots[COUNT, base:]
    for row in rows.order[low:high]:
        weight, amount = sign * amounts[row, WEIGHT], sign * amounts[row, SUM]
        for column in range(cells.shape[1]):
            slot = cells[row, column]
            weights[slot] += weight
            sums[slot] += amount
        if counted:
            for column in range(cells.shape[1]):
                counts[cells[row, column]] += sign * amounts[row, COUNT]


@kernel
def _fill(
    rows: Rows, low: int, high: int, slots: Floats, base: int, size: int, counted: bool
) -> None:
    for part in (WEIGHT, SUM, COUNT):
        if counted or part != COUNT:
            slots[part, base : base + size] = 0.0
    _add(rows, low, high, slots, base, 1.0, counted)


@kernel
def _hand_down(space: Space, top: int, base: int, counted: bool) -> None:
    """Give the histogram after this one its layout, and take its contents out of this one."""
    size = space.starts[top, -1]
    for column in range(space.starts.shape[1]):
        space.starts[top + 1, column] = space.starts[top, column]
    for part in range(COUNT + counted):
        parent, child = space.slots[part, base:], space.slots[part, base + size :]
        if part == LEVEL:
            for slot in range(size):
                child[slot] = parent[slot]
        else:
            for slot in range(size):
                parent[slot] -= child[slot]


@kernel
def _pack(
    rows: Rows, low: int, high: int, space: Space, top: int, base: int, counted: bool
) -> None:
    """Drop a histogram's empty slots."""
    slots, starts, moved, cells = space.slots, space.starts[top], space.moved, rows.cells
    weights, sums = slots[WEIGHT, base:], slots[SUM, base:]
    levels, counts = slots[LEVEL, base:], slots[COUNT, base:]
    kept = begin = np.uint64(0)
    for column in range(cells.shape[1]):
        end = np.uint64(starts[column + 1])
        for slot in range(begin, end):
            weight, moved[slot] = weights[slot], kept
            weights[kept], sums[kept], levels[kept] = weight, sums[slot], levels[slot]
            if counted:
                counts[kept] = counts[slot]
            kept += np.uint64(weight > 0)
        begin, starts[column + 1] = end, kept
    for row in rows.order[low:high]:
        for column in range(cells.shape[1]):
            cells[row, column] = moved[cells[row, column]]


@kernel
def _partition(rows: Rows, low: int, high: int, column: int, slot: int, alone: bool) -> int:
    """Move the left child's rows to the front, without branching, and return where they end."""
    order, cells = rows.order[low:high], rows.cells[:, column]
    middle = np.uint64(0)
    for place in range(len(order)):
        row = order[place]
        order[place], order[middle] = order[middle], row
        middle += np.uint64(cells[row] != slot if alone else cells[row] <= slot)
    return low + i64(middle)


@kernel(fastmath=REORDER)
def _best_cut(
    space: Space, top: int, base: int, numeric: int, min_leaf: int, salt: int
) -> tuple[int, int]:
    """The column and slot whose cut most lowers the weighted squared error, or column -1."""
    starts, jitter = space.starts[top], space.jitter
    weights, sums = space.slots[WEIGHT, base:], space.slots[SUM, base:]
    counts, counted = space.slots[COUNT, base:], min_leaf > 1
    weight = amount = count = 0.0
    for slot in range(np.uint64(starts[1])):
        weight += weights[slot]
        amount += sums[slot]
        count += counts[slot] if counted else 0.0
    mean = amount / weight
    best, best_column, best_slot = -1.0, -1, 0
    for column in range(len(starts) - 1):
        begin, end = np.uint64(starts[column]), np.uint64(starts[column + 1])
        # The weight, residual and rows to the left of the cut.
        left = residual = rows = 0.0
        size = end - begin
        stride = np.uint64(32 if size < 3000 else 64)
        while begin < end:
            stop = min(begin + stride, end)
            if size > 150 and column < numeric:
                gained = shift = swing = 0.0
                for slot in range(begin, stop):
                    error = sums[slot] - mean * weights[slot]
                    gained += weights[slot]
                    shift += error
                    swing += abs(error)
                # No cut within this run of slots can have a larger residual than `reach`.
                reach = abs(residual + shift / 2) + swing / 2
                balance = min(left * (weight - left), (left + gained) * (weight - left - gained))
                if reach * reach < 0.999 * best * balance:
                    for slot in range(begin, stop if counted else begin):
                        rows += counts[slot]
                    left, residual, begin = left + gained, residual + shift, stop
                    continue
            if column < numeric:
                # Most runs hold no contender, which a loop without branches finds out quickest.
                ahead, error, excess, near = left, residual, -1.0, best * (1 - 1e-8)
                for slot in range(begin, stop):
                    ahead += weights[slot]
                    error += sums[slot] - mean * weights[slot]
                    balance = ahead * (weight - ahead)
                    margin = error * error - near * balance - (1e300 if balance <= 0 else 0.0)
                    excess = margin if margin > excess else excess
                if excess < 0:
                    for slot in range(begin, stop if counted else begin):
                        rows += counts[slot]
                    left, residual, begin = ahead, error, stop
                    continue
            near = best * (1 - 1e-8)
            for slot in range(begin, stop):
                if column >= numeric:
                    left = residual = rows = 0.0
                left += weights[slot]
                residual += sums[slot] - mean * weights[slot]
                rows += counts[slot] if counted else 0.0
                balance = left * (weight - left)
                if residual * residual > near * balance and balance > 0 and weights[slot] > 0:
                    rival = column if column < numeric else column + np.int64(slot) - starts[column]
                    gain = residual * residual / balance * jitter[(salt + rival) % JITTERS]
                    if gain > best and (not counted or min(rows, count - rows) >= min_leaf):
                        best, best_column, best_slot = gain, column, i64(slot)
                        near = best * (1 - 1e-8)
            begin = stop
    return best_column, best_slot
