"""Policy trees from a log: its scores, handed to the tree search whole or block by block."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.blocks import block_rows, map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.policies.settings import Settings
from iswerm.policies.tree.model import Tree
from iswerm.progress import track
from iswerm.results.base import Floats, Mask
from iswerm.rewards.examples import spread_runs
from iswerm.rewards.scores import Scoring

MOST_CELLS = 1 << 24
"""Features and scores that are searched in memory. The choice never depends on where a log lies."""
BLOCK_CELLS = 1 << 22
BINS = 32
SECONDS_PER_ROW = 1e-6
"""The budget grows with the log, or a long one would be searched on fewer features."""
SAMPLE_ROWS = 1 << 16


def learn_tree(log: AnyLog, scoring: Scoring, tried: Mask, settings: Settings) -> Tree:
    from iswerm.policies.tree.blocks import search_blocks
    from iswerm.policies.tree.search import search_tree

    scores_of = partial(tree_scores, scoring, tried)
    bins, budget = search_effort(settings, len(log))
    options: dict[str, Any] = {
        "depth": settings.depth,
        "min_leaf": settings.min_leaf,
        "budget": budget,
    }
    width = log.n_actions + (0 if log.schema.sparse else len(log.schema))
    is_exact = settings.max_bins is None
    if len(log) * width <= MOST_CELLS or (is_exact and isinstance(log, Log)):
        rows = log.load()
        scores = np.concatenate(list(map_blocks(scores_of, rows, "Scoring actions")))
        limit = settings.time_limit
        return search_tree(rows.X, scores, log.schema, max_bins=bins, time_limit=limit, **options)
    if is_exact:
        raise LogError(
            "An exact tree needs these rows in memory. Give `max_bins`, or load the log."
        )

    def reduce(summarise: Callable[..., Any]) -> Iterator[Any]:
        # Each block returns megabytes of histograms, so blocks are larger here than elsewhere.
        size = BLOCK_CELLS // width + 1
        slices = [slice(start, start + size) for start in range(0, len(log), size)]
        parts = log.map_slices(lambda block: summarise(block.X, scores_of(block)), slices, True)
        return iter(track(parts, "Growing a tree", len(slices)))

    sample = [run.load() for run in spread_runs(log, min(SAMPLE_ROWS, 4 * block_rows(width)))]
    scores = np.concatenate([scores_of(run) for run in sample])
    X = Log.concatenate(sample).X
    return search_blocks(
        reduce, X, scores, log.schema, n_rows=len(log), max_bins=bins or BINS, **options
    )


def tree_scores(scoring: Scoring, tried: Mask, block: Log, means: Floats | None = None) -> Floats:
    """Weighted scores in which an untried action always loses.

    An action that is not on offer scores as the average one that is, which then takes its place.
    """
    scores = scoring.scores(block, means)
    if (offered := block.offered()) is not None:
        scores = np.where(offered, scores, scores.mean(axis=1, where=offered, keepdims=True))
    if not tried.all():
        scores[:, ~tried] = scores[:, tried].min(axis=1, keepdims=True) - scoring.spread
    scores *= scoring.weights(block)[:, None]
    return scores


def search_effort(settings: Settings, rows: int) -> tuple[int | None, float | None]:
    """The most bins, and the seconds by the search's cost model within which it may take fewer."""
    if not isinstance(settings.max_bins, str):
        return settings.max_bins, None
    return None, max(0.3 if settings.policy == "auto" else 0.5, SECONDS_PER_ROW * rows)
