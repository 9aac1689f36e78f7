"""The best single action."""

import numpy as np

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.policies.rules import Ranking
from iswerm.results.base import Floats, Mask
from iswerm.rewards.scores import Scoring
from iswerm.rewards.weights import events


def tried_actions(log: AnyLog) -> Mask:
    def counts(block: Log) -> Floats:
        return np.bincount(block.action, block.row_weight, block.n_actions).astype(float)

    return sum(map_blocks(counts, log, "Counting actions", features=False, width=1)) > np.zeros(1)


def learn_constant(log: AnyLog, scoring: Scoring | None = None) -> Ranking:
    """Rank actions by importance-weighted mean, drawn toward the rest where rows are few.

    Without that, one lucky row with a large weight would decide among many actions. Given a
    `scoring`, they are ranked by their mean scores as these stand.
    """
    if scoring is not None:
        return _by_scores(log, scoring)
    origin = float(log[:1].load(features=False).reward[0])  # Keeps the squares well conditioned.

    def moments(block: Log) -> Floats:
        weight = events(block) / block.propensity
        y = block.reward - origin
        terms = (weight, weight * y, weight * y * y, weight * weight)
        return np.array([np.bincount(block.action, term, block.n_actions) for term in terms])

    sums = np.sum(list(map_blocks(moments, log, "Ranking actions", features=False, width=1)), 0)
    tried = sums[0] > 0
    mass, first, second, squared_weights = sums[:, tried]
    mean, effective = first / mass, mass**2 / squared_weights
    level = np.average(mean, weights=effective)
    noise = max(np.average(second / mass - mean**2, weights=effective), 0.0) / effective
    means = np.full(log.n_actions, mean.min())
    means[tried] = mean
    if len(mean) > 2 and noise.min() > 0:
        # Never below the best-known action's noise: the ranking must survive a chance tie.
        spread = max(np.average((mean - level) ** 2 - noise, weights=effective), noise.min())
        means[tried] = level + spread / (spread + noise) * (mean - level)
    return Ranking(means + origin)


def _by_scores(log: AnyLog, scoring: Scoring) -> Ranking:
    def totals(block: Log) -> Floats:
        offered = block.offered()
        weight = scoring.weights(block)[:, None] * (1.0 if offered is None else offered)
        scores = scoring.scores(block)
        return np.array([(weight * scores).sum(0), np.broadcast_to(weight, scores.shape).sum(0)])

    total, mass = np.sum(list(map_blocks(totals, log, "Ranking actions")), axis=0)
    return Ranking(total / np.where(mass > 0, mass, 1.0))
