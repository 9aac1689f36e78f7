"""Sums of regression trees as plain arrays, predicted without the library that grew them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import i64, kernel
from iswerm.results.base import Codes, Floats
from iswerm.rewards.gram import rows_by_action
from iswerm.rewards.saved import indices, numbers

Indices = NDArray[np.uint32]
LANES = 128


@dataclass(frozen=True, eq=False)
class Trees:
    """A row goes to `child[node]`, or one past it if its feature exceeds `threshold[node]`.

    A tree's nodes follow its root. A leaf is its own child, with a `value` and no finite threshold.
    """

    roots: Indices
    child: Indices
    feature: Indices
    threshold: Floats
    value: Floats

    @classmethod
    def from_lists(cls, roots: Any, child: Any, feature: Any, number: Any) -> "Trees":
        """`number` is a leaf's value or a split's threshold."""
        roots, child, feature = (np.array(part, np.uint32) for part in (roots, child, feature))
        is_leaf, number = child == np.arange(len(child)), np.array(number, dtype=float)
        return cls(roots, child, feature, np.where(is_leaf, np.inf, number), number * is_leaf)

    def predict(self, Z: Floats) -> Floats:
        total = np.zeros(len(Z))
        if len(self.roots):
            Z, (columns, place, ends) = np.require(Z, float, ["C", "W"]), self._layout
            tile, below = (
                np.zeros((len(columns), LANES)),
                np.empty(((ends - self.roots).max(), LANES)),
            )
            nodes = (self.child, place, self.threshold, self.value)
            _add_trees(Z, columns, ends, *nodes, tile, below, total)
        return total

    @cached_property
    def _layout(self) -> tuple[Indices, Indices, Indices]:
        """The columns that are read, each node's place among them, and where each tree ends."""
        columns, place = np.unique(self.feature, return_inverse=True)
        ends = np.append(self.roots[1:], len(self.child))
        return columns, place.astype(np.uint32), ends.astype(np.uint32)

    def to_dict(self) -> dict[str, Any]:
        number = np.where(np.isinf(self.threshold), self.value, self.threshold)
        arrays = {
            "roots": self.roots,
            "child": self.child,
            "feature": self.feature,
            "number": number,
        }
        return {name: array.tolist() for name, array in arrays.items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int) -> "Trees":
        number = numbers(saved["number"], None)
        size = len(number)
        child = indices(saved["child"], size, 0, size)
        roots, own = indices(saved["roots"], None, 0, size), np.arange(size)
        edges = np.append(roots, size)
        if edges[0] or (np.diff(edges) <= 0).any():
            raise ValueError("the trees are out of order")
        if ((child < own) | (child + (child > own) >= edges[1:].repeat(np.diff(edges)))).any():
            raise ValueError("a tree's nodes are out of order")
        return cls.from_lists(roots, child, indices(saved["feature"], size, 0, width), number)


NO_TREES = Trees.from_lists([], [], [], [])


@dataclass(frozen=True, eq=False)
class Forest:
    """One sum of trees per action, or a single one that each action takes `loading` times."""

    trees: Sequence[Trees]
    loading: Floats | None = None

    def predict(self, Z: Floats) -> Floats:
        if self.loading is not None:
            return np.outer(self.trees[0].predict(Z), self.loading)
        means = np.zeros((len(Z), len(self.trees)))
        for code, trees in enumerate(self.trees):
            if len(trees.roots):
                means[:, code] = trees.predict(Z)
        return means

    def predict_chosen(self, Z: Floats, codes: Codes) -> Floats:
        if self.loading is not None:
            return self.trees[0].predict(Z) * self.loading[codes]
        means = np.zeros(len(Z))
        for code, rows in rows_by_action(codes, len(self.trees)):
            means[rows] = self.trees[code].predict(Z[rows])
        return means

    def to_dict(self) -> dict[str, Any]:
        loading = None if self.loading is None else self.loading.tolist()
        return {"kind": "forest", "trees": [t.to_dict() for t in self.trees], "loading": loading}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Forest":
        loading = None if saved["loading"] is None else numbers(saved["loading"], n_actions)
        if len(saved["trees"]) != (n_actions if loading is None else 1):
            raise ValueError("the trees do not match the actions")
        return cls([Trees.from_dict(trees, width) for trees in saved["trees"]], loading)


@kernel
def _add_trees(
    Z: Floats,
    columns: Indices,
    ends: Indices,
    child: Indices,
    place: Indices,
    threshold: Floats,
    value: Floats,
    tile: Floats,
    below: Floats,
    total: Floats,
) -> None:
    # Small trees are quickest from the leaves up: each split picks, for a whole tile of rows with
    # vector instructions, between what its two children came to.
    for start in range(0, len(Z), LANES):
        count = min(LANES, len(Z) - start)
        for i in range(count):
            for j in range(len(columns)):
                tile[j, i] = Z[start + i, columns[j]]
        sums, root = total[start : start + count], 0
        for end in ends:
            for node in range(i64(end) - 1, root - 1, -1):
                own, first = below[node - root], i64(child[node])
                if first == node:
                    own[:] = value[node]
                    continue
                x, cut = tile[place[node]], threshold[node]
                left, right = below[first - root], below[first + 1 - root]
                for i in range(LANES):
                    low, high = left[i], right[i]
                    own[i] = high if x[i] > cut else low
            for i in range(count):
                sums[i] += below[0, i]
            root = i64(end)
