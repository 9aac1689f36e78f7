"""Linear policies, from Gram matrices that add up over any number of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.schema import Matrix
from iswerm.policies.rules import Greedy
from iswerm.results.base import Floats
from iswerm.rewards.design import Design, learn_design
from iswerm.rewards.examples import observed
from iswerm.rewards.family import fit_family
from iswerm.rewards.gram import Gram, gram_of, times
from iswerm.rewards.linear import Linear
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.pooled import action_traits, screen, solve_pooled
from iswerm.rewards.scores import Scoring
from iswerm.rewards.weights import events

SCREENED_ROWS = 1 << 15
SOLVE_BUDGET = 1e8
"""Actions times columns cubed."""


@dataclass(frozen=True)
class _Sums:
    grams: tuple[Gram, ...]
    squared_weights: Floats
    """(grams, actions)"""
    low: float
    high: float

    def __add__(self, other: "_Sums") -> "_Sums":
        grams = tuple(a + b for a, b in zip(self.grams, other.grams, strict=True))
        squares = self.squared_weights + other.squared_weights
        return _Sums(grams, squares, min(self.low, other.low), max(self.high, other.high))

    def counted(self) -> list[Gram]:
        """Rescaled so that each action's mass is its effective number of rows."""
        pairs = zip(self.grams, self.squared_weights, strict=True)
        return [gram.scaled(gram.mass / np.where(sums > 0, sums, 1.0)) for gram, sums in pairs]


def learn_linear(log: AnyLog, scoring: Scoring | None = None) -> Greedy:
    """The best action under a pooled ridge regression of the rewards, or else of the scores."""
    design = learn_design(log)
    is_wide = design.sparse or log.n_actions * design.width**3 > SOLVE_BUDGET
    if is_wide and scoring is None:
        wide = fit_family("ridge", log, observed(_steady_weights), None, with_errors=False)
        return Greedy(Outcome(wide.design, (wide.model,), rows=wide.rows))
    if is_wide:
        design = _screened(design, log[-SCREENED_ROWS:].load())
    level = float(log[-1000:].load(features=False).reward.mean())
    summarise: Callable[[Log], _Sums] = partial(_reward_sums, design, level)
    if scoring is not None:
        summarise = partial(_score_sums, design, level, scoring)
    width = design.width if scoring is None else max(design.width, log.n_actions)
    sums = reduce(_Sums.__add__, map_blocks(summarise, log, "Fitting a linear policy", width=width))
    traits = action_traits(log.action_features, log.n_actions, design.width)
    grams = sums.counted()
    fits = [solve_pooled(gram, traits) for gram in grams]
    coef = fits[0] if scoring is not None else _unbias(fits[0], fits[1], grams[0], grams[1])
    coef[:, 0] += level
    return Greedy(Outcome(design, (Linear(coef),), sums.low, sums.high, rows=len(log)))


def _steady_weights(block: Log) -> Floats:
    return events(block) / (block.propensity + 0.1 / block.n_actions)


def _screened(design: Design, rows: Log) -> Design:
    """A dense design with as many columns as there is time to solve for."""
    Z, weight = design.matrix(rows.X), _steady_weights(rows)
    return design.keep(screen(Z, rows.action, rows.reward, weight, rows.n_actions)[1:] - 1)


def _unbias(soft: Floats, full: Floats, soft_gram: Gram, full_gram: Gram) -> Floats:
    """Move from the fit under weights 1/sqrt(g) toward that under 1/g, as far as they disagree.

    The first is steadier, but only the second is free of the logger when rewards are not linear.
    The step is James and Stein's: the share of their distance that noise does not explain.
    """
    tried = full_gram.mass > 0
    step = full - soft
    distance = (step * times(full_gram.xx, step)).sum()
    noise = max(full_gram.loss(full), 0) / full_gram.mass.sum()
    chance = noise * soft.shape[1] * (1 - full_gram.mass[tried] / soft_gram.mass[tried]).sum()
    chance = max(chance, 0.0)  # Under equal weights it is rounding error, of either sign.
    return soft + step * (1 - chance / distance) if distance > chance else soft


def _reward_sums(design: Design, level: float, block: Log) -> _Sums:
    Z, y = design.matrix(block.X), block.reward - level
    weights = (events(block) / np.sqrt(block.propensity), events(block) / block.propensity)
    grams = tuple(gram_of(Z, block.action, y, weight, block.n_actions) for weight in weights)
    squares = np.array([np.bincount(block.action, w * w, block.n_actions) for w in weights], float)
    return _Sums(grams, squares, float(block.reward.min()), float(block.reward.max()))


def _score_sums(design: Design, level: float, scoring: Scoring, block: Log) -> _Sums:
    Z, scores = design.matrix(block.X), scoring.scores(block) - level
    weight, offered = scoring.weights(block)[:, None], block.offered()
    if offered is not None:
        weight = weight * offered
    xx = np.array([_square(Z, column) for column in weight.T])
    every = np.ones(block.n_actions)
    gram = Gram(
        xx * every[:, None, None], (weight * scores).T @ Z, (weight * scores**2).sum(axis=0)
    )
    squares = (weight**2).sum(axis=0) * every
    return _Sums((gram,), squares[None], float(block.reward.min()), float(block.reward.max()))


def _square(Z: Matrix, weight: Floats) -> Floats:
    rows = np.flatnonzero(weight)
    return (Z[rows].T * weight[rows]) @ Z[rows]
