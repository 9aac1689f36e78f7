"""Logistic regression by Newton's method: each step is a ridge fit to one set of Gram matrices."""

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.gram import Gram, rows_by_action
from iswerm.rewards.linear import sigmoid
from iswerm.rewards.pooled import Prior, action_traits, as_counts, posterior

POOLED_STEPS = 6
LONGEST_STEP = 2.0
"""In root mean square logits; longer Newton steps overshoot on rare outcomes."""


class Likelihood:
    """The weighted cross-entropy of some rows, which are gathered by action once."""

    def __init__(
        self,
        Z: Floats,
        action: Codes,
        y: Floats,
        weight: Floats,
        n_actions: int,
        row: NDArray[np.int64] | None = None,
    ) -> None:
        self.shape = (n_actions, Z.shape[1])
        self.parts = [
            (code, Z.take(rows if row is None else row[rows], axis=0), y[rows], weight[rows])
            for code, rows in rows_by_action(action, n_actions)
        ]

    def quadratic(self, coef: Floats) -> Gram:
        """The least-squares problem that matches twice the loss around `coef`."""
        xx, xy = np.zeros((*self.shape, self.shape[1])), np.zeros(self.shape)
        for code, Z, y, weight in self.parts:
            chance = sigmoid(Z @ coef[code])
            xx[code] = (Z.T * (weight * np.maximum(chance * (1 - chance), 1e-9))) @ Z
            xy[code] = xx[code] @ coef[code] + (weight * (y - chance)) @ Z
        return Gram(xx, xy, np.zeros(len(xx)))

    def start(self) -> Floats:
        """The overall rate, for every action."""
        hits = sum(weight @ y for _, _, y, weight in self.parts)
        mass = sum(weight.sum() for _, _, _, weight in self.parts)
        rate = np.clip((hits + 0.5) / (mass + 1), 1e-9, 1 - 1e-9)
        coef = np.zeros(self.shape)
        coef[:, 0] = np.log(rate / (1 - rate))
        return coef


def newton_step(coef: Floats, goal: Floats, gram: Gram) -> tuple[Floats, float]:
    """A step from `coef` toward `goal`, and how far apart their logits are."""
    step = goal - coef
    squares = np.einsum("ki,kij,kj->k", step, gram.xx, step)
    length = float(np.sqrt(max(squares.sum(), 0) / max(gram.mass.sum(), 1e-300)))
    return coef + step / max(1.0, length / LONGEST_STEP), length


def fit_logistic(
    Z: Floats,
    action: Codes,
    y: Floats,
    weight: Floats,
    n_actions: int,
    action_features: Matrix | None = None,
) -> Floats:
    """As `pooled.fit_pooled`, for outcomes from 0 to 1: the coefficients of the logits."""
    # An outcome that is the mean of several draws varies less than one draw, and counts for more.
    draws = (y.mean() * (1 - y.mean()) + 1e-12) / (y.var() + 1e-12)
    likelihood = Likelihood(Z, action, y, as_counts(weight, action, n_actions) * draws, n_actions)
    traits = action_traits(action_features, n_actions, Z.shape[1])
    prior = Prior.vague(traits.shape[1], Z.shape[1])
    coef = likelihood.start()
    for _ in range(POOLED_STEPS):
        gram = likelihood.quadratic(coef)
        prior = posterior(gram, traits, prior).next_prior(1.0)
        coef, length = newton_step(coef, posterior(gram, traits, prior).coef, gram)
        if length < 0.02:
            break
    return coef
