"""Trees while they are sought: splits alone, without actions."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.policies.tree.model import Fork, Leaf, Node
from iswerm.policies.tree.splits import Split, column
from iswerm.results.base import Floats

EXACT_DEPTH = 3

Path = tuple[tuple[Split, bool], ...]
"""The way to a node: each split above it, and whether the way goes left."""


class Branch(NamedTuple):
    split: Split
    left: "Shape" = None
    right: "Shape" = None


Shape = Branch | None


class Found(NamedTuple):
    value: float
    """The total of the costs of `layout.to_costs`: at most 0, and higher is better."""
    shape: Shape


def tolerance(totals: Floats, n_actions: int) -> float:
    """Totals nearer than this differ only by rounding, and the earlier, simpler tree stays."""
    return -1e-13 * float(totals[:n_actions].min())


def last(improving: Iterable[Found]) -> Found:
    return deque(improving, maxlen=1)[0]


def improvements(candidates: Iterable[Found], slack: float) -> Iterator[Found]:
    """The first candidate, and each later one that beats all before it by more than `slack`."""
    best = None
    for candidate in candidates:
        if best is None or candidate.value > best + slack:
            best = candidate.value
            yield candidate


def rows_at(path: Path, X: Matrix) -> Any:
    inside = np.ones(X.shape[0], bool)
    for split, left in path:
        inside &= split.goes_left(column(X, split.feature)) == left
    return np.flatnonzero(inside)


def leaf_rows(shape: Shape, X: Matrix, rows: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if shape is None:
        yield path, rows
    else:
        left = shape.split.goes_left(column(X, shape.split.feature)[rows])
        yield from leaf_rows(shape.left, X, rows.compress(left), (*path, (shape.split, True)))
        yield from leaf_rows(shape.right, X, rows.compress(~left), (*path, (shape.split, False)))


def grow(improve: Callable[[Path, int], Iterable[Found]], depth: int) -> Iterator[Shape]:
    """Ever better trees. `improve(path, depth)` yields those of one node, and last the best.

    Past `EXACT_DEPTH`, a node keeps the first split of its best tree of that depth, and its
    children are searched again to that depth, level by level.
    """
    shape: Shape = None
    for found in improve((), min(depth, EXACT_DEPTH)):
        yield (shape := found.shape)
    for level in range(1, depth - EXACT_DEPTH + 1):
        for path in list(_paths(shape, level)):
            yield (shape := _grafted(shape, path, last(improve(path, EXACT_DEPTH)).shape))


def finish(shape: Shape, leaf_sums: Mapping[Path, Floats], n_actions: int) -> Node:
    """Rank the actions of each leaf, and undo the splits that gain nothing."""
    slack = tolerance(np.sum(list(leaf_sums.values()), axis=0), n_actions)

    def finished(shape: Shape, path: Path) -> tuple[Node, Floats, float]:
        if shape is None:
            sums = leaf_sums[path]
        else:
            left, left_sums, left_value = finished(shape.left, (*path, (shape.split, True)))
            right, right_sums, right_value = finished(shape.right, (*path, (shape.split, False)))
            sums, value = left_sums + right_sums, left_value + right_value
            if value > sums[:n_actions].max() + slack:
                return Fork(shape.split, left, right), sums, value
        ranking = np.argsort(-sums[:n_actions], kind="stable").tolist()
        return Leaf(round(sums[n_actions]), tuple(ranking)), sums, sums[ranking[0]]

    return finished(shape, ())[0]


def _paths(shape: Shape, level: int, path: Path = ()) -> Iterator[Path]:
    if level == 0:
        yield path
    elif shape is not None:
        yield from _paths(shape.left, level - 1, (*path, (shape.split, True)))
        yield from _paths(shape.right, level - 1, (*path, (shape.split, False)))


def _grafted(shape: Shape, path: Path, subtree: Shape) -> Shape:
    if not path or shape is None:
        return subtree
    if path[0][1]:
        return shape._replace(left=_grafted(shape.left, path[1:], subtree))
    return shape._replace(right=_grafted(shape.right, path[1:], subtree))
