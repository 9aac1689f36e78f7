"""Least squares and ridge regression from Gram matrices."""

from collections.abc import Sequence

import numpy as np

from iswerm.results.base import Floats
from iswerm.rewards.gram import Gram, times, total

# Next to nothing, yet it hands an action without rows the shared intercept.
FREE = 1e-8
RANK_TOLERANCE = 1e-13
COSTLY = 1e9
"""Actions times columns cubed. Past it, one fold is tried until its loss turns upward."""


def pseudo_inverse(xx: Floats) -> Floats:
    """Of each action's Gram matrix. Directions that its rows do not span are left at zero."""
    values, vectors = np.linalg.eigh(xx)
    spanned = values > RANK_TOLERANCE * values[..., -1:]
    inverse = spanned / np.where(spanned, values, 1.0)
    return (vectors * inverse[..., None, :]) @ vectors.swapaxes(-1, -2)


def least_squares(gram: Gram) -> Floats:
    """Weighted least squares per action, with the least slopes where the rows leave a choice."""
    mass = np.where(gram.mass > 0, gram.mass, 1.0)
    mean_z, mean_y = gram.xx[:, 0, 1:] / mass[:, None], gram.xy[:, 0] / mass
    xx = gram.xx[:, 1:, 1:] - mass[:, None, None] * mean_z[:, :, None] * mean_z[:, None, :]
    xy = gram.xy[:, 1:] - mean_z * gram.xy[:, :1]
    # What centring leaves of a column that is constant within an action is rounding error.
    varies = np.einsum("kii->ki", xx) > 1e-12 * np.einsum("kii->ki", gram.xx)[:, 1:]
    slopes = times(pseudo_inverse(xx * varies[:, :, None] * varies[:, None, :]), xy * varies)
    return np.column_stack([mean_y - (mean_z * slopes).sum(axis=1), slopes])


def solve_ridge(gram: Gram, shared: float | Floats, own: float | Floats) -> Floats:
    """Coefficients b + c[action] with the least loss + sum(shared b^2) + sum(own c^2).

    Each c is eliminated in turn, so the cost is linear in the number of actions.
    """
    width = gram.xy.shape[1]
    shared, own = np.full(width, shared, dtype=float), np.full(width, own, dtype=float)
    right = np.concatenate([gram.xx, gram.xy[:, :, None]], axis=2)
    solved = np.linalg.solve(gram.xx + np.diag(own), right)
    absorbed, alone = solved[:, :, :-1], solved[:, :, -1]
    system = own[:, None] * absorbed.sum(axis=0) + np.diag(shared)
    common = np.linalg.solve(system, own * alone.sum(axis=0))
    return common + alone - absorbed @ common


def ridge_cv(
    folds: Sequence[Gram], penalties: Sequence[float] | Floats, free_intercept: bool = True
) -> tuple[Floats, float]:
    """Ridge on all the folds, at the penalty with the least held-out loss; and that penalty."""

    def solve(gram: Gram, penalty: float) -> Floats:
        shared = np.full(gram.xy.shape[1], penalty, dtype=float)
        own = shared.copy()
        if free_intercept:
            shared[0], own[0] = FREE**2, FREE
        return solve_ridge(gram, shared, own)

    losses = np.zeros(len(penalties))
    if len(penalties) > 1 and len(folds) > 1:
        is_costly = folds[0].xx.size * folds[0].xx.shape[1] > COSTLY
        for held in folds[-1:] if is_costly else folds:
            rest = total(fold for fold in folds if fold is not held)
            for place, penalty in enumerate(penalties):
                losses[place] += held.loss(solve(rest, penalty))
                if is_costly and losses[place] > losses[: place + 1].min() and place > 1:
                    losses[place:] = np.inf
                    break
    best = float(penalties[int(losses.argmin())])
    return solve(total(folds), best), best
