"""One regression tree on the features and the action, its leaf size chosen on held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.log.core import Log
from iswerm.results.base import Codes, Floats
from iswerm.rewards import cart
from iswerm.rewards.cells import deal, row_keys
from iswerm.rewards.examples import Examples
from iswerm.rewards.saved import indices, numbers


@dataclass(frozen=True, eq=False)
class ActionTree:
    tree: cart.Tree
    n_actions: int

    def predict(self, Z: Floats) -> Floats:
        return cart.predict(self.tree, Z, self.n_actions)

    def predict_chosen(self, Z: Floats, codes: Codes) -> Floats:
        return self.predict(Z)[np.arange(len(Z)), codes]

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "tree"} | {k: array.tolist() for k, array in self.tree._asdict().items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "ActionTree":
        value = numbers(saved["value"], None)
        size = len(value)
        feature = indices(saved["feature"], size, -1, width + n_actions).astype(np.int32)
        left, right = (
            indices(saved[k], size, -1, size).astype(np.int32) for k in ("left", "right")
        )
        splits = np.flatnonzero(feature >= 0)
        children = np.concatenate([left[splits], right[splits]])
        if not size or (children <= np.tile(splits, 2)).any() or len(set(children)) < len(children):
            raise ValueError("a tree's nodes are out of order")
        tree = cart.Tree(feature, numbers(saved["threshold"], size), left, right, value)
        return cls(tree, n_actions)


def fit_tree(
    Z: Floats, rows: Log, examples: Examples, min_leaf: int | None, seed: int
) -> tuple[ActionTree, int]:
    """The tree, and the least number of examples in its leaves."""
    grower, examples = cart.Grower(Z, rows.n_actions, seed), examples.take(examples.weight > 0)

    def grow(part: Examples, size: int) -> ActionTree:
        tree = grower.grow_merged(part.row, part.action, part.y, part.weight, min_leaf=size)
        return ActionTree(tree, rows.n_actions)

    if min_leaf is None:
        is_held = deal(row_keys(rows), 4)[examples.row] == 0
        held, rest = examples.take(is_held), examples.take(~is_held)
        sizes = [4**power for power in range(12) if 2 * 4**power <= len(rest)][::-1]
        min_leaf, least = 1, np.inf
        for size in sizes if len(held) else ():
            miss = held.y - grow(rest, size).predict_chosen(Z[held.row], held.action)
            if (error := float(held.weight @ miss**2)) <= least:
                min_leaf, least = size, error
            elif size < min_leaf / 16:
                break
    return grow(examples, min_leaf), min_leaf
