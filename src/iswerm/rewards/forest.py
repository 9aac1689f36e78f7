"""Sums of regression trees as plain arrays, predicted without the library that grew them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import kernel
from iswerm.results.base import Codes, Floats
from iswerm.rewards.gram import rows_by_action
from iswerm.rewards.saved import indices, numbers

Indices = NDArray[np.uint32]
LANES = 64


@dataclass(frozen=True, eq=False)
class Trees:
    """A row goes to `child[node]`, or one past it if its feature exceeds `threshold[node]`.

    A leaf is its own child, has an infinite threshold, and holds a `value`.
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
            Z = np.require(Z, float, ["C", "W"])
            nodes = np.empty(LANES, np.uint32)
            _descend(
                Z, self.roots, self.child, self.feature, self.threshold, self.value, nodes, total
            )
        return total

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
        own = np.arange(size)
        if ((child < own) | ((child > own) & (child + 1 == size))).any():
            raise ValueError("a tree's nodes are out of order")
        roots = indices(saved["roots"], None, 0, size)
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
def _descend(
    Z: Floats,
    roots: Indices,
    child: Indices,
    feature: Indices,
    threshold: Floats,
    value: Floats,
    nodes: Indices,
    total: Floats,
) -> None:
    # Many rows step down together without branching, so that their memory reads overlap.
    for start in range(0, len(Z), LANES):
        rows = Z[start : start + LANES]
        for root in roots:
            for i in range(len(rows)):
                nodes[i] = root
            moved = True
            while moved:
                moved = False
                for i in range(len(rows)):
                    node = nodes[i]
                    below = child[node] + np.uint32(rows[i, feature[node]] > threshold[node])
                    moved |= below != node
                    nodes[i] = below
            for i in range(len(rows)):
                total[start + i] += value[nodes[i]]
