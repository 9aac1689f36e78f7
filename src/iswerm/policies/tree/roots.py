"""Depth 3 by branch and bound over the root, on top of any solver for depth 2.

No cost is above 0, so the best left child of one root threshold, plus the best right child of a
later one, bounds every root between them. The run of roots with the highest bound is halved first.
"""

import heapq
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from iswerm.policies.tree.layout import Ints
from iswerm.policies.tree.shapes import Branch, Found
from iswerm.policies.tree.sweep import Sweep
from iswerm.threads import map_threads

ROUND = 16
"""Runs that are halved at once. It is fixed, so that the tree does not depend on the threads."""


class Run(NamedTuple):
    """The thresholds of a chain from `first` up to `end`, and a bound on each child."""

    priority: float
    chain: int
    first: int
    end: int
    left: float
    right: float


def improve_roots(
    sweep: Sweep,
    solve: Callable[[Ints, int], Found],
    rows: Ints,
    min_leaf: int,
    best: float,
    slack: float,
) -> Iterator[Found]:
    """Ever better trees than `best`. `solve(rows, min_leaf)` gives the best of depth 2."""
    lines = []
    for chain in sweep.chains:
        moved, stops = sweep.chain(chain, rows)
        allowed = (stops[:, 0] >= min_leaf) & (stops[:, 0] <= len(rows) - min_leaf)
        lines.append((moved.astype(np.int32), stops[allowed].astype(np.int32)))

    def halve(run: Run) -> tuple[Found | None, list[Run]]:
        moved, stops = lines[run.chain]
        middle = (run.first + run.end) // 2
        size, cut, edge = stops[middle].tolist()
        goes_left = np.zeros(rows[-1] + 1, bool)
        goes_left[moved[:size]] = True
        goes_left = goes_left[rows]
        sides = rows.compress(goes_left), rows.compress(~goes_left)
        # To bound its neighbours too, a child must allow for the rows that they would add to it.
        gains = int(stops[run.end - 1, 0]) - size, size - int(stops[run.first, 0])
        least = [max(1, min_leaf - gain) for gain in gains]
        left, right = map(solve, sides, least)
        halves = [
            Run(-run.left - right.value, run.chain, run.first, middle, run.left, right.value),
            Run(-left.value - run.right, run.chain, middle + 1, run.end, left.value, run.right),
        ]
        if left.value + right.value <= best + slack:
            return None, halves
        if min(least) < min_leaf:
            left, right = (solve(side, min_leaf) for side in sides)
        shape = Branch(sweep.split(cut, edge), left.shape, right.shape)
        return Found(left.value + right.value, shape), halves

    runs = [Run(0.0, chain, 0, len(s), 0.0, 0.0) for chain, (_, s) in enumerate(lines) if len(s)]
    while runs:
        popped = (heapq.heappop(runs) for _ in range(min(ROUND, len(runs))))
        hopeful = [run for run in popped if -run.priority > best + slack]
        if not hopeful:
            return
        for found, halves in list(map_threads(halve, hopeful)):
            if found is not None and found.value > best + slack:
                best = found.value
                yield found
            for half in halves:
                if half.first < half.end:
                    heapq.heappush(runs, half)
