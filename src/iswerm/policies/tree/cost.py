"""How long a search will take, and what to give up so that it fits a budget.

Times come from counts of operations and never from a clock, so the same input gives the same tree.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iswerm.errors import LogError
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.policies.tree.axes import Axis, NumberAxis, make_axes
from iswerm.policies.tree.lanes import lanes_for
from iswerm.policies.tree.layout import BUNDLE_BINS, Layout
from iswerm.policies.tree.pairs import Pairs
from iswerm.policies.tree.shapes import EXACT_DEPTH
from iswerm.results.base import Floats

WHOLE_SIZE = 1 << 23
"""Depth 3 holds the histograms of all pairs at once while they have at most this many numbers."""
PLAIN_BINS = 64
"""Up to this many bins, histograms alone are always used."""
FEWEST_BINS = 16
SCREENED_ROWS = 20_000
MOST_FEATURES = 5_000
MOST_CELLS = 500_000_000


@dataclass(frozen=True)
class Plan:
    axes: list[Axis]
    max_bins: int | None
    features: int | None
    """How many features were kept, where some were left out."""


def coarse_bins(axes: Sequence[Axis], n_rows: int, n_actions: int, depth: int) -> int:
    """The bins of a histogram. Features with more values are swept within them."""
    root = round(math.sqrt(n_rows))
    fitting = math.isqrt((1 << 22) // lanes_for(n_actions))
    most = max((len(axis.below) + 1 for axis in axes if isinstance(axis, NumberAxis)), default=2)
    if most <= max(PLAIN_BINS, min(root // 2, fitting, 256)):
        return most
    return max(2, min(root // (2 if depth > 2 else 1), fitting, most // 2))


def seconds(axes: Sequence[Axis], n_rows: int, n_actions: int, depth: int) -> float:
    """Rough seconds of one core, for scores that are mostly noise."""
    if depth == 0 or not axes:
        return 0.0
    most, vectors = coarse_bins(axes, n_rows, n_actions, depth), lanes_for(n_actions) / 4
    shapes = [axis.cuts for axis in axes]
    widths = [min(1.0, math.log(shape.bins, BUNDLE_BINS)) for shape in shapes]
    groups, thresholds = 1 + sum(widths), sum(map(len, shapes))
    cuts = wide = 0.0
    for axis, shape, width in zip(axes, shapes, widths, strict=True):
        if isinstance(axis, NumberAxis) and len(axis.below) >= most:
            wide += 1 + axis.missing
            cuts += most * (1 + axis.missing)
        else:
            cuts += max(len(shape), BUNDLE_BINS * width)
    pairs = groups * (groups + 1) / 2 if depth > 1 else groups
    adding = n_rows * pairs * (0.3 + 0.5 * vectors)
    folding = cuts * (cuts / 2 if depth > 1 else 1) * (2.5 + 1.0 * n_actions)
    total = 25.0 * n_rows * len(axes) + adding + folding
    roots = min(thresholds, wide * math.sqrt(n_rows) + cuts)
    sweeping = roots * cuts * (20 + 5 * n_actions) + 4 * n_rows * groups**2 * vectors if wide else 0
    if depth > 1:
        total += sweeping
    if depth > 2:
        whole = cuts**2 * vectors * 2 <= WHOLE_SIZE
        chains = sum(1 if isinstance(a, NumberAxis) else max(1, len(a.cuts) / 8) for a in axes)
        fixed = whole * 2 * cuts * folding
        by_rows = whole * chains * adding
        if wide or not whole:
            by_rows += roots * (adding + 2 * folding + sweeping)
        levels = depth - EXACT_DEPTH + 1
        total += by_rows * levels + fixed * (2**levels - 1)
    return total * 1e-9


def plan(
    X: Matrix,
    costs: Floats,
    n_actions: int,
    schema: Schema,
    *,
    n_rows: int,
    depth: int,
    max_bins: int | None,
    budget: float | None,
) -> Plan:
    """The finest axes that fit `budget`, on `n_rows` rows of which `X` is a sample."""
    if depth == 0:
        return Plan([], max_bins, None)
    features = np.unique(X.indices) if is_sparse(X) else np.arange(X.shape[1])
    if budget is None:
        if len(features) > MOST_FEATURES or (is_sparse(X) and len(features) * n_rows > MOST_CELLS):
            raise LogError(
                f"{len(features):,} features on {n_rows:,} rows are too many to search in full. "
                "Give a `budget` in seconds, to search the most promising of them."
            )
        return Plan(make_axes(_by_column(X), schema, features, max_bins), max_bins, None)

    def fits(axes: Sequence[Axis]) -> bool:
        return seconds(axes, n_rows, n_actions, depth) <= budget

    picked = np.unique(np.linspace(0, len(costs) - 1, SCREENED_ROWS).astype(int))
    sample, all_features = _by_column(X[picked]), len(features)
    if len(features) > MOST_FEATURES // 5 and is_sparse(X):
        features = _most_telling_presence(sample, costs[picked], n_actions, MOST_FEATURES // 5)
    bins: int | None = min(FEWEST_BINS, max_bins or FEWEST_BINS)
    if not fits(rough := make_axes(sample, schema, features, bins)):
        ranked = _by_relevance(rough, sample, costs[picked], n_actions)
        count = len(ranked)
        while count > max(depth, 2) and not fits(ranked[:count]):
            count -= 1 + count // 16
        features = np.unique([axis.feature for axis in ranked[:count]])
    kept = len(features) if len(features) < all_features else None
    X, bins = _by_column(X), max_bins
    axes = make_axes(X, schema, features, bins)
    while (bins is None or bins > FEWEST_BINS) and not fits(axes):
        bins = 256 if bins is None or bins > 256 else max(bins // 2, FEWEST_BINS)
        axes = make_axes(X, schema, features, bins)
    return Plan(axes, bins, kept)


def _by_column(X: Matrix) -> Matrix:
    return X.tocsc() if is_sparse(X) else X


def _by_relevance(axes: list[Axis], X: Matrix, costs: Floats, n_actions: int) -> list[Axis]:
    """Axes by how far the actions' advantages differ among their bins, beyond chance."""
    centred, rows = _advantages(costs, n_actions), np.arange(len(costs))
    noise = max(np.square(centred[:, :n_actions]).sum() / len(costs), np.finfo(float).tiny)

    def relevance(axis: Axis) -> float:
        layout = Layout([axis])
        pairs = Pairs.of(layout, n_actions, 1)
        sums = pairs.add(pairs.zeros(), layout.encode(X), centred, rows)
        sums = sums.reshape(-1, costs.shape[1])[1:]
        sums = sums[sums[:, n_actions] > 0]
        spread = (np.square(sums[:, :n_actions]).sum(axis=1) / sums[:, n_actions]).sum() / noise
        return float((spread - len(sums) + 1) / math.sqrt(len(sums)))

    return sorted(axes, key=relevance, reverse=True)


def _most_telling_presence(X: Matrix, costs: Floats, n_actions: int, count: int) -> np.ndarray:
    """The sparse features whose presence most changes the actions' advantages."""
    present, centred = (X != 0).astype(float).T.tocsr(), _advantages(costs, n_actions)
    rows = present @ centred[:, n_actions]
    spread = sum(np.square(present @ centred[:, action]) for action in range(n_actions))
    # Without the prior rows, a feature seen once would win by that row's noise.
    relevance = spread / (rows * (1 - rows / len(costs)) + 20)
    return np.sort(np.argsort(-relevance, kind="stable")[:count])


def _advantages(costs: Floats, n_actions: int) -> Floats:
    centred = costs.copy()
    actions = centred[:, :n_actions]
    actions /= max(-actions.min(), np.finfo(float).tiny)
    actions -= actions.mean(axis=1, keepdims=True)
    actions -= actions.mean(axis=0)
    return centred
