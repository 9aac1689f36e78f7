"""Weights over time that steady an estimate's variance, each known before its round's draw."""

import numpy as np

from iswerm.evaluation.scoring import Indices
from iswerm.evaluation.tally import ONE, WEIGHT, Sums
from iswerm.log.blocks import map_blocks
from iswerm.log.choices import Uniform
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target
from iswerm.results.base import Floats, Mask

ALLOCATIONS = ("auto", "constant", "two_point", "trailing")
WINDOW_MATCHES = 8
WINDOW_SHARE = 0.1
DECAY = 0.7
"""The fastest fall of the floor, t^-DECAY, that two-point allocation plans for."""


def forecast(sums: Sums, n_actions: int, frequency_only: bool = False) -> Floats:
    """E[w^2] in each stretch, judged from the stretches before it.

    Each of three signs can miss a starved action, so the largest counts: how seldom the policy
    was matched, what the probabilities show, and the weights that were drawn.
    """
    before = sums.apply(running)
    now = np.arange(len(sums.rows))[:, None]
    recent = _window_start(before.rows, WINDOW_SHARE * before.rows)
    wide = np.minimum(recent, _window_start(before.matches, np.array(WINDOW_MATCHES)))

    def since(start: Indices, totals: Floats) -> Floats:
        return totals - np.take_along_axis(totals, start, axis=0)

    rows, matches = since(wide, before.rows), since(wide, before.matches)
    # Until it is matched, a policy is taken to be one action of a uniform logger.
    rarity = np.where(matches >= 1, rows / matches.clip(1), rows + n_actions)
    if frequency_only:
        return rarity
    foreseen = since(recent, before.foreseen) / since(recent, before.rows).clip(1)
    squares = (since(wide, before.second[term, term]) for term in (WEIGHT, ONE))
    drawn = next(squares) / next(squares).clip(1e-300)
    return np.where(now > 0, np.maximum(rarity, np.maximum(foreseen, drawn)), n_actions)


def time_weights(sums: Sums, n_actions: int, allocation: str) -> Floats:
    """(stretches, groups) weights h, with the sum of h^2 E[w^2] nearly fixed in advance."""
    variance = forecast(sums, n_actions, frequency_only=allocation == "trailing")
    if allocation == "two_point":
        return np.sqrt(_two_point(sums.rows, 1 / variance) / variance)
    return variance**-0.5


def weights_by_round(log: AnyLog, target: Target, allocation: str) -> Floats | None:
    """The weights of Hadad et al. (2021), from each round's own probabilities, where they apply.

    They would tilt the mix of contexts, even of ones that the log leaves out. So they are used
    only for an allocation that was asked for by name, on a log without features.
    """
    is_constant = target.on is Uniform or target.name.startswith("always:")
    if allocation not in ("constant", "two_point") or log.features or not is_constant:
        return None
    row = log[:1].load(features=False)
    if row.probabilities is None or row.available is not None:
        return None

    def precision(block: Log) -> Floats:
        assert block.probabilities is not None
        return 1 / (target.on(block).dense() ** 2 / block.probabilities.clip(1e-300)).sum(axis=1)

    chance = np.concatenate(list(map_blocks(precision, log, "Weighting", features=False)))[:, None]
    share = _two_point(np.ones_like(chance), chance) * len(log) if allocation == "two_point" else 1
    return np.sqrt(share * chance)[:, 0]


def is_steady(weights: Floats, rows: Floats) -> Mask:
    """Whether a group's weights vary too little to matter, as under a logger that never changed."""
    total = rows.sum(axis=0)
    return (rows * weights**2).sum(axis=0) * total <= 1.01 * (rows * weights).sum(axis=0) ** 2


def _two_point(rows: Floats, chance: Floats) -> Floats:
    """Each row's share of the variance, planning for a chance that either stays or decays.

    This is the stick-breaking of Hadad et al. (2021), a stretch at a time.
    """
    done, horizon = running(rows), rows.sum(axis=0).clip(1)
    power = 1 - DECAY
    now = power * rows * (done + (rows + 1) / 2) ** -DECAY
    if_decaying = now / (now + horizon**power - (done + rows) ** power).clip(1e-300)
    spent = chance * rows / (horizon - done).clip(1) + (1 - chance) * if_decaying
    left = np.cumprod(np.vstack([np.ones_like(spent[:1]), 1 - spent[:-1].clip(0, 1)]), axis=0)
    return left * spent / rows.clip(1)


def running(sums: Floats) -> Floats:
    """The sum over all stretches before each."""
    totals = np.zeros_like(sums)
    np.cumsum(sums[..., :-1, :], axis=-2, out=totals[..., 1:, :])
    return totals


def _window_start(running: Floats, needed: Floats) -> Indices:
    """The latest stretch since which `running` has grown by `needed`, or else the first."""
    enough = running[None] <= (running - needed)[:, None]
    return (enough.sum(axis=1) - 1).clip(0, np.arange(len(running))[:, None])
