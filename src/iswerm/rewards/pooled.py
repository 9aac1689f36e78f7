"""Ridge regression that learns how much the actions have in common.

An action's coefficients are a shared part plus its own. Each column's two parts have normal priors
whose variances come from the marginal likelihood (MacKay's updates), so there are no folds, a
common effect is learned once, and a rarely tried action stays near the rest.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix, is_sparse
from iswerm.results.base import Codes, Floats
from iswerm.rewards.gram import Gram, gram_of, times

UPDATES = 8
SOLVE_BUDGET = 2e7
"""Actions times columns cubed."""
RARE_COLUMN = 10.0
MOST_SHARED_TERMS = 256
# A column's variance is drawn toward that of all columns, as if by this many coefficients.
PRIOR_COUNT = 1.0


@dataclass(frozen=True)
class Prior:
    """Penalties: the noise variance over each coefficient's prior variance."""

    shared: Floats
    """(traits, columns)"""
    own: Floats
    """(columns,)"""

    @classmethod
    def vague(cls, n_traits: int, width: int) -> "Prior":
        shared, own = np.full((n_traits, width), 2.0 * width), np.full(width, 4.0 * width)
        shared[0, 0], own[0] = 1e-6, 2.0
        return cls(shared, own)


def fit_pooled(
    Z: Matrix,
    action: Codes,
    y: Floats,
    weight: Floats,
    n_actions: int,
    action_features: Matrix | None = None,
) -> Floats:
    """(actions, columns) coefficients."""
    level = np.average(y, weights=weight)
    gram = gram_of(Z, action, y - level, as_counts(weight, action, n_actions), n_actions)
    coef = solve_pooled(gram, action_traits(action_features, n_actions, Z.shape[1]))
    coef[:, 0] += level
    return coef


def screen(
    Z: Matrix, action: Codes, y: Floats, weight: Floats, n_actions: int, most: int | None = None
) -> NDArray[np.int64]:
    """The ones and the columns most tied to the reward, if there are too many for a pooled fit."""
    rows, width = Z.shape
    most = most or max(2, min(int((SOLVE_BUDGET / n_actions) ** (1 / 3)), 16 + rows // 8))
    if width <= most:
        return np.arange(width)
    from scipy.sparse import csr_array

    mass, moment = (np.bincount(action, w, n_actions) for w in (weight, weight * y))
    residual = weight * (y - (moment / np.where(mass > 0, mass, 1.0))[action])
    by_action = csr_array((residual, (action, np.arange(rows))), shape=(n_actions, rows))
    covariance = by_action @ Z
    variance = residual**2 @ (Z * Z) + RARE_COLUMN * np.mean(residual**2) + 1e-300
    common = covariance.sum(axis=0) ** 2 / variance
    own = (covariance * covariance).sum(axis=0) * n_actions / variance
    surprise = np.maximum(_surprise(common, 1), _surprise(own, n_actions))[1:]
    # The best of many useless columns would pass for a real effect in the fit that follows.
    best = np.argsort(-surprise, kind="stable")[: most - 1]
    return np.r_[0, 1 + np.sort(best[surprise[best] > np.log(width) - 2])]


def _surprise(chi_square: Floats, freedom: int) -> Floats:
    """Minus the log of Chernoff's bound on the chance of a statistic this large."""
    ratio = np.maximum(chi_square / freedom, 1.0)
    return freedom / 2 * (ratio - 1 - np.log(ratio))


def as_counts(weight: Floats, action: Codes, n_actions: int) -> Floats:
    """Weights rescaled so that each action's sum is its effective number of rows."""
    first, second = (np.bincount(action, w, n_actions) for w in (weight, weight**2))
    return weight * (first / np.where(second > 0, second, 1.0))[action]


def solve_pooled(gram: Gram, traits: Floats) -> Floats:
    """`gram` is of centred rewards, with weights that count rows."""
    rows, scatter = gram.mass.sum(), gram.yy.sum()
    coef = np.zeros(gram.xy.shape)
    if scatter <= 0:
        return coef
    prior = Prior.vague(traits.shape[1], gram.xy.shape[1])
    for _ in range(UPDATES):
        fit = posterior(gram, traits, prior)
        # One made-up row as far off as the average keeps an exact fit from claiming no noise.
        noise = (max(gram.loss(fit.coef), 0) + scatter / rows) / max(rows - fit.freedom + 1, 1)
        prior, coef = fit.next_prior(noise), fit.coef
    return coef


def action_traits(action_features: Matrix | None, n_actions: int, width: int) -> Floats:
    """Ones, then the leading principal components of the actions' features."""
    ones = np.ones((n_actions, 1))
    most = min(n_actions - 1, max(MOST_SHARED_TERMS // width - 1, 2))
    if action_features is None or most < 1 or not action_features.shape[1]:
        return ones
    features = action_features
    if is_sparse(features):
        commonest = np.argsort(-np.bincount(features.indices), kind="stable")[:MOST_SHARED_TERMS]
        features = features[:, commonest].toarray()
    features = np.nan_to_num(features, posinf=0, neginf=0)
    features = features[:, np.ptp(features, axis=0) > 0]
    if not features.size:
        return ones
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    left, values, _ = np.linalg.svd(standard, full_matrices=False)
    rank = min(most, int((values > 1e-8 * values[0]).sum()))
    return np.hstack([ones, left[:, :rank] * values[:rank] / values[0] * np.sqrt(n_actions)])


@dataclass(frozen=True)
class Posterior:
    coef: Floats
    shared: Floats
    own: Floats
    shared_freedom: Floats
    """How far the data, and not the prior, settle each shared coefficient: 0 to 1."""
    own_freedom: Floats
    """The same for each column's own parts, summed over the actions."""

    @property
    def freedom(self) -> float:
        return float(self.shared_freedom.sum() + self.own_freedom.sum())

    def next_prior(self, noise: float) -> Prior:
        own = _penalties((self.own**2).sum(axis=0) / noise, self.own_freedom)
        pairs = zip(self.shared**2 / noise, self.shared_freedom, strict=True)
        shared = np.array([_penalties(squares, freedom) for squares, freedom in pairs])
        shared[0, 0] = 1e-6
        return Prior(shared, own)


def posterior(gram: Gram, traits: Floats, prior: Prior) -> Posterior:
    n_traits, width = prior.shared.shape
    inverse: Any = np.linalg.inv(gram.xx + np.diag(prior.own))
    absorbed, alone = inverse @ gram.xx, times(inverse, gram.xy)
    pairs = traits[:, :, None] * traits[:, None, :]
    system = np.tensordot(pairs, prior.own[:, None] * absorbed, (0, 0)).transpose(0, 2, 1, 3)
    size = n_traits * width
    covariance = np.linalg.inv(system.reshape(size, size) + np.diag(prior.shared.ravel()))
    shared = (covariance @ (traits.T @ (prior.own * alone)).ravel()).reshape(n_traits, width)
    common = traits @ shared
    own = alone - times(absorbed, common)

    blocks = covariance.reshape(n_traits, width, n_traits, width)
    common_covariance = np.tensordot(pairs, blocks, ((1, 2), (0, 2)))
    inherited = np.einsum("kij,kij->i", absorbed @ common_covariance, absorbed)
    own_freedom = np.einsum("kii->i", absorbed) - prior.own * inherited
    shared_freedom = 1 - prior.shared * covariance.diagonal().reshape(n_traits, width)
    return Posterior(common + own, shared, own, shared_freedom.clip(0), own_freedom.clip(0))


def _penalties(squares: Floats, freedom: Floats) -> Floats:
    """Variance is summed squares over freedom: for the intercept alone, for slopes in company."""
    tiny = 1e-12
    usual = (squares[1:].sum() + tiny**2) / (freedom[1:].sum() + tiny)
    variance = (squares + PRIOR_COUNT * usual) / (freedom + PRIOR_COUNT)
    variance[0] = (squares[0] + tiny**2) / (freedom[0] + tiny)
    return (1 / variance).clip(1e-4, 1e9)
