"""A weighted regression tree on [features, one-hot(action)], split as scikit-learn's would be."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import kernel
from iswerm.results.base import Codes, Floats
from iswerm.rewards.cart_search import (
    COUNT,
    JITTERS,
    LEVEL,
    MAX_STACK,
    SUM,
    WEIGHT,
    Nodes,
    Rows,
    Space,
    grow,
)

LARGEST = np.finfo(float).max


class Tree(NamedTuple):
    """Rows with x[feature] <= threshold go left, and missing values go right.

    Feature -1 marks a leaf, and only leaves have a value. With p features, feature p + a is the
    indicator of action a. Children come after their parent.
    """

    feature: Codes
    threshold: Floats
    left: Codes
    right: Codes
    value: Floats


@dataclass(frozen=True, eq=False)
class Pairs:
    """The distinct (context, action) pairs of some rows.

    Under squared error, a pair's rows act exactly as one row with their mean and summed weight.
    """

    context: NDArray[np.int64]
    action: Codes
    of_row: NDArray[np.int64]

    @classmethod
    def of(cls, context: NDArray[Any], action: Codes, n_actions: int) -> "Pairs":
        keys, of_row = np.unique(context.astype(np.int64) * n_actions + action, return_inverse=True)
        return cls(keys // n_actions, (keys % n_actions).astype(np.int32), of_row)

    def merge(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Each pair's weighted mean of `y`, and its weight."""
        total = np.bincount(self.of_row, weight).astype(float, copy=False)
        sums = np.bincount(self.of_row, weight * y)
        return np.divide(sums, total, out=np.zeros(len(total)), where=total > 0), total


class Grower:
    """Grows trees on rows of one table, whose columns it sorts once. Not for sharing by threads."""

    def __init__(self, X: Floats, n_actions: int = 0, seed: int = 0) -> None:
        """With `n_actions`, trees may also split on the action."""
        self._numeric, self._n_actions = X.shape[1], n_actions
        self.cells = np.zeros((len(X), self._numeric + bool(n_actions)), np.uint32)
        levels, starts = [], [0]
        for index, column in enumerate(X.T):
            values, ranks = np.unique(np.nan_to_num(column, nan=LARGEST), return_inverse=True)
            self.cells[:, index] = starts[-1] + ranks
            levels.append(values)
            starts.append(starts[-1] + len(values))
        if n_actions:
            levels.append(np.arange(n_actions))
            starts.append(starts[-1] + n_actions)
        self._levels, self._starts = np.concatenate([[], *levels]), starts
        self._space = Space(
            slots=np.empty((4, 0)),
            starts=np.empty((MAX_STACK, len(starts)), np.int64),
            moved=np.empty(starts[-1], np.uint32),
            jitter=1 + 1e-9 * np.random.default_rng(seed).random(JITTERS),
        )

    def grow(
        self,
        context: NDArray[Any],
        action: Codes | None,
        y: Floats,
        weight: Floats,
        *,
        count: NDArray[Any] | None = None,
        min_leaf: int = 1,
        max_depth: int | None = None,
        only_for: Floats | None = None,
    ) -> Tree:
        """A tree on the table's rows `context`, whose weights are above 0.

        `count` says how many rows each stands for, towards `min_leaf`. A tree without actions may
        be grown `only_for` some contexts: along their paths, which is all that they need of it.
        """
        cells = self.cells.take(context, axis=0)
        if action is not None:
            cells[:, -1] = self._starts[-2] + action
        y, share, amounts = np.array(y, float), weight / weight.sum(), np.empty((len(y), 4))
        amounts[:, COUNT] = 1 if count is None else count
        salt = _set_amounts(y, share, amounts)
        rows = Rows(cells, amounts, np.arange(len(y), dtype=np.uint32))
        most = 2 * len(y)
        nodes = Nodes(
            np.full(most, -1, np.int32),
            np.zeros(most),
            np.full(most, -1, np.int32),
            np.empty((most, 2), np.int64),
        )
        queries = np.empty((0, 0)) if only_for is None else np.array(only_for, float, order="C")
        deepest = 0 if not cells.shape[1] else most if max_depth is None else max_depth
        space = self._prepared_space(cells.size)
        made = grow(rows, space, nodes, self._numeric, queries, min_leaf, deepest, salt)

        feature, left = nodes.feature[:made].copy(), nodes.left[:made].copy()
        value = np.zeros(made)
        _leaf_means(feature, nodes.span, rows.order, y, share, value)
        return Tree(feature, nodes.threshold[:made].copy(), left, left + (left >= 0), value)

    def grow_merged(
        self, row: NDArray[Any], action: Codes, y: Floats, weight: Floats, **limits: Any
    ) -> Tree:
        """`grow`, once rows that repeat a context and an action are merged. It only saves time."""
        pairs = Pairs.of(self._first_alike[row], action, self._n_actions)
        count = np.bincount(pairs.of_row)
        return self.grow(
            pairs.context, pairs.action, *pairs.merge(y, weight), count=count, **limits
        )

    @cached_property
    def _first_alike(self) -> NDArray[np.intp]:
        whole_rows = self.cells.view(f"V{self.cells.strides[0]}").ravel()
        _, first, context = np.unique(whole_rows, return_index=True, return_inverse=True)
        return first[context]

    def _prepared_space(self, cells: int) -> Space:
        # Rows halve from one histogram to the next, and a packed one has under 2 slots per cell.
        size = len(self._levels)
        whole = (2 * cells // max(size, 1)).bit_length()  # So many may keep the full size.
        needed = (whole + 4) * size
        if self._space.slots.shape[1] < needed:
            self._space = self._space._replace(slots=np.empty((4, needed)))
        self._space.slots[LEVEL, :size] = self._levels
        self._space.starts[0] = self._starts
        return self._space


def predict(tree: Tree, X: Floats, n_actions: int) -> Floats:
    """(rows, actions) predictions."""
    predictions = np.empty((len(X), n_actions))
    _predict(tree, np.require(X, float, ["C", "W"]), predictions)
    return predictions


@kernel
def _set_amounts(y: Floats, share: Floats, amounts: Floats) -> int:
    """Weights and weighted rewards as whole numbers, whose sums float64 holds exactly.

    Returns a salt for the tie-breaks, so that other rewards get other ones.
    """
    low = high = y[0]
    for reward in y:
        low, high = min(low, reward), max(high, reward)
    middle, radius = low / 2 + high / 2, high / 2 - low / 2
    total = 0.0
    for row in range(len(y)):
        amounts[row, WEIGHT] = units = np.ceil(share[row] * 2.0**51)
        amounts[row, SUM] = np.rint(units * ((y[row] - middle) / radius)) if radius else 0.0
        amounts[row, LEVEL] = y[row]
        total += amounts[row, SUM]
    return int(total) % JITTERS


@kernel
def _leaf_means(
    feature: Codes,
    span: NDArray[np.int64],
    order: NDArray[np.uint32],
    y: Floats,
    weight: Floats,
    value: Floats,
) -> None:
    for node in range(len(feature)):
        if feature[node] < 0:
            total = excess = 0.0
            first = y[order[span[node, 0]]]
            for row in order[span[node, 0] : span[node, 1]]:
                total += weight[row]
                excess += weight[row] * (y[row] - first)
            value[node] = first + excess / total


@kernel
def _predict(tree: Tree, X: Floats, predictions: Floats) -> None:
    numeric = X.shape[1]
    for row in range(len(X)):
        common = 0  # All actions share the path as far as the first split on an action.
        for action in range(predictions.shape[1]):
            node = common
            while tree.feature[node] >= 0:
                feature = tree.feature[node]
                x = X[row, feature] if feature < numeric else 1.0 * (feature - numeric == action)
                child = tree.left[node] if x <= tree.threshold[node] else tree.right[node]
                if node == common and feature < numeric:
                    common = child
                node = child
            predictions[row, action] = tree.value[node]
