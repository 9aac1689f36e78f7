"""Coefficients in the user's units, and sandwich standard errors for least squares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.schema import is_sparse
from iswerm.results.base import Floats, plain
from iswerm.rewards.design import Design
from iswerm.rewards.gram import Gram, gram_of, row_dots
from iswerm.rewards.ridge import pseudo_inverse
from iswerm.rewards.saved import numbers
from iswerm.rewards.weights import Weigher


@dataclass(frozen=True, eq=False)
class Uncertainty:
    errors: Floats
    """(actions, columns) standard errors; infinite where the rows do not settle a coefficient."""
    freedom: Floats
    """Per action: its effective rows, less its coefficients."""

    def half_widths(self, level: float) -> Floats:
        from scipy.special import stdtrit

        quantile = stdtrit(np.maximum(self.freedom, 1), (1 + level) / 2)
        return self.errors * quantile[:, None]

    def to_dict(self) -> dict[str, Any]:
        return {"errors": plain(self.errors), "freedom": self.freedom.tolist()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Uncertainty":
        rows = [[-1 if error is None else error for error in row] for row in saved["errors"]]
        errors = numbers(rows, n_actions, width)
        return cls(np.where(errors < 0, np.inf, errors), numbers(saved["freedom"], n_actions))


def unscaled(coef: Floats, design: Design) -> Floats:
    """Coefficients, along the last axis, of the columns before they were centred and scaled."""
    slopes = coef[..., 1:] / design.scale
    return np.concatenate([coef[..., :1] - (slopes @ design.centre)[..., None], slopes], axis=-1)


def sandwich(log: AnyLog, design: Design, weigh: Weigher, gram: Gram, coef: Floats) -> Uncertainty:
    """HC0 errors of the fit `coef` to `gram`, whose weights are as `weigh` gives them.

    A user's rows, where the log names users, count as one draw.
    """
    n_actions, width = coef.shape

    def summarise(block: Log) -> tuple[Floats, Floats, Any, Floats]:
        Z, weight = design.matrix(block.X), weigh(block)
        pull = weight * (block.reward - row_dots(Z, coef, block.action))
        sizes = np.array(
            [np.bincount(block.action, w, n_actions) for w in (weight > 0, weight**2)], float
        )
        if block.cluster is None:
            return sizes, gram_of(Z, block.action, pull, pull**2, n_actions).xx, None, pull[:0]
        scores = (Z.toarray() if is_sparse(Z) else Z) * pull[:, None]
        return sizes, np.zeros(()), *_sum_by(np.column_stack([block.action, block.cluster]), scores)

    sizes, meat, by_user = np.zeros((2, n_actions)), np.zeros_like(gram.xx), []
    blocks = map_blocks(summarise, log, "Standard errors", width=max(width // 8, 1))
    for size, product, users, scores in blocks:
        sizes, meat = sizes + size, meat + product
        by_user += [] if users is None else [(users, scores)]
    draws, effective = sizes[0], gram.mass**2 / np.where(sizes[1] > 0, sizes[1], 1.0)
    if by_user:
        users, scores = _sum_by(*map(np.concatenate, zip(*by_user, strict=True)))
        ones = np.ones(len(users))
        meat = gram_of(scores, users[:, 0], ones, ones, n_actions).xx
        draws = np.bincount(users[:, 0], minlength=n_actions)
        effective = np.minimum(effective, draws)

    inverse = pseudo_inverse(gram.xx)
    spanned = inverse @ gram.xx
    rank = np.einsum("kii->k", spanned).round()
    contrasts = unscaled(np.eye(width), design)
    influence = inverse @ contrasts
    errors = np.sqrt(np.einsum("kij,kij->kj", meat @ influence, influence).clip(0))
    outside = np.linalg.norm(spanned @ contrasts - contrasts, axis=1)
    settled = (outside < 1e-3 * np.linalg.norm(contrasts, axis=0)) & (draws > rank)[:, None]
    return Uncertainty(np.where(settled, errors, np.inf), effective - rank)


def _sum_by(keys: Any, values: Floats) -> tuple[Any, Floats]:
    distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
    sums = np.zeros((len(distinct), values.shape[1]))
    np.add.at(sums, inverse.ravel(), values)
    return distinct, sums
