"""Policies that follow the flexible outcome models: boosted trees, or the blend of all."""

from dataclasses import replace

import numpy as np

from iswerm.log.blocks import block_rows, weighted_sample
from iswerm.log.core import AnyLog, Log
from iswerm.rewards.scores import Scoring

MOST_PAIRS = 1 << 18
UNLOGGED_PER_ROW = 3


def log_of_scores(log: AnyLog, scoring: Scoring, seed: int) -> tuple[Log, int]:
    """A log whose rewards are scores, so that any outcome model can be fitted to them.

    Each row appears with its logged action, whose score holds the news, and with a few of the
    others on offer, which are weighted to stand for the rest. Also returns how many rows were used.
    """
    rows, _ = weighted_sample(log, MOST_PAIRS // min(1 + UNLOGGED_PER_ROW, log.n_actions), seed)
    size, rng, parts = block_rows(log.n_actions), np.random.default_rng(seed), []
    chance = min(1.0, UNLOGGED_PER_ROW / max(log.n_actions - 1, 1))
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        logged = block.action[:, None] == np.arange(log.n_actions)
        drawn = rng.random(logged.shape) < chance
        offered = block.offered()
        row, action = np.nonzero(logged | (drawn if offered is None else drawn & offered))
        pairs = replace(
            block.take(row),
            action=action.astype(np.int32),
            reward=scoring.scores(block)[row, action],
            propensity=np.ones(len(row)),
            row_weight=scoring.weights(block)[row] / np.where(logged[row, action], 1.0, chance),
            probabilities=None,
        )
        parts.append(pairs)
    return replace(Log.concatenate(parts), bounds=None, is_binary=False), len(rows)
