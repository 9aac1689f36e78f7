"""Doubly robust pseudo-outcomes, with their importance weights shrunk as far as the data allow.

Every action of a row gets the outcome model's prediction, and the logged one also its residual
times a weight. At the weight 1/g, any least-squares fit to them has ISWERM's target, whatever the
outcome model. Smaller weights cut the variance, and let the model's errors through. Their mix is
the one with the least estimated error in a linear fit (Stein's unbiased risk estimate), so errors
that show above the noise are corrected, and all of them are in the end.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target
from iswerm.results.base import Floats
from iswerm.rewards.design import Design, learn_design
from iswerm.rewards.examples import Examples, Source, require_weight, spread_runs
from iswerm.rewards.gram import gram_of, rows_by_action, times
from iswerm.rewards.linear import Linear
from iswerm.rewards.outcome import Outcome, most_rows
from iswerm.rewards.ridge import pseudo_inverse
from iswerm.rewards.weights import events, time_weights

OFFSETS = np.array([0.0, 0.0, 0.03, 0.3])
"""Candidate weights are 1 / (g + offset): the first as it is, the rest times the time weights."""
MOST_PER_ROW = 32
PROBE_BUDGET = 2e8
"""Actions times columns cubed."""
CAUTION = 1.5
"""Noise counts this many times. Up to 2, shrinkage of James and Stein's kind never loses."""
LARGEST_OFFSET = 10.0
"""Over the root of the rows: the most shrinkage for a class whose bias a linear fit may miss."""


@dataclass(frozen=True)
class Shrinkage:
    """The weight of a row's residual: a mix of the candidates."""

    mix: Floats
    mean_floor: float
    """0 where there are no time weights."""
    largest_offset: float = np.inf

    def candidates(self, block: Log) -> Floats:
        weights = 1 / (block.propensity[:, None] + OFFSETS)
        if self.mean_floor:
            weights[:, 1:] *= time_weights(block)[:, None] / self.mean_floor
        return weights

    def of(self, block: Log) -> Floats:
        least = 1 / (block.propensity + self.largest_offset)
        return np.maximum(self.candidates(block) @ self.mix, least)


def pseudo_outcomes(
    log: AnyLog, outcome: Outcome, target: Target | None, is_linear: bool, seed: int
) -> Source:
    """`outcome` is cross-fitted on `log`. `is_linear` speaks of the class that is to be fitted."""
    shrinkage, _ = _choose([log], outcome, target, seed)
    if not is_linear:
        shrinkage = replace(shrinkage, largest_offset=LARGEST_OFFSET / np.sqrt(len(log)))

    def on(block: Log, most: int) -> Examples:
        means, logged = outcome.held_out(block), (np.arange(len(block)), block.action)
        means[logged] += shrinkage.of(block) * (block.reward - means[logged])
        wanted = _wanted(block, target, min(most, MOST_PER_ROW), seed)
        return replace(wanted, y=means[wanted.row, wanted.action])

    return Source(on, min(log.n_actions, MOST_PER_ROW))


def corrected(log: AnyLog, outcome: Outcome, target: Target | None, seed: int) -> Outcome:
    """The cross-fitted `outcome`, plus the linear part of the bias that the logger left in it."""
    _, correction = _choose(spread_runs(log, 4 * most_rows(log)), outcome, target, seed)
    return replace(outcome, correction=correction)


def _wanted(block: Log, target: Target | None, most: int, seed: int) -> Examples:
    """The actions that the target cares for in each row: a fair sample if over `most` are."""
    if target is not None:
        shares = target.on(block).dense()
    else:
        offered = block.offered()
        shares = (
            np.ones((len(block), block.n_actions)) if offered is None else offered.astype(float)
        )
    if block.n_actions > most:
        chance = np.minimum(1, most * shares / np.maximum(shares.sum(axis=1), 1e-300)[:, None])
        chance[np.arange(len(block)), block.action] = 1
        kept = np.random.default_rng([seed, block.first_row]).random(shares.shape) < chance
        shares = np.divide(shares, chance, out=np.zeros_like(chance), where=kept)
    row, action = np.nonzero(shares)
    weight = shares[row, action] * events(block)[row]
    return Examples(row, action.astype(np.int32), np.zeros(len(row)), weight)


def _choose(
    runs: list[AnyLog], outcome: Outcome, target: Target | None, seed: int
) -> tuple[Shrinkage, Outcome | None]:
    """The best mix, and the linear fit to the residuals under it."""
    log, n_actions = runs[0], runs[0].n_actions
    design = learn_design(log, max_columns=max(2, int((PROBE_BUDGET / n_actions) ** (1 / 3))))
    width = max(n_actions, design.width * 2)

    def over_runs(function: partial, what: str) -> list:
        sums: list = []
        for run in runs:
            for part in map_blocks(function, run, what, width=width):
                sums = [a + b for a, b in zip(sums, part, strict=True)] if sums else list(part)
        return sums

    xx, floors, rows, gaps = over_runs(partial(_spread, design, target, seed), "Weighting")
    require_weight(xx[:, 0, 0].sum())
    inverse = np.broadcast_to(pseudo_inverse(xx), (n_actions, *xx.shape[1:]))
    shrinkage = Shrinkage(np.zeros(len(OFFSETS)), 0.0 if gaps else floors / rows)
    probe = partial(_probe, design, inverse, outcome, target, shrinkage)
    moments, noise = over_runs(probe, "Choosing weights")
    fits = times(inverse, moments)
    mix = _least_risk(np.einsum("jkd,lkd->jl", fits, moments), noise)
    if not mix.any():
        return shrinkage, None
    correction = Outcome(design, (Linear(np.tensordot(mix, fits, 1)),))
    return replace(shrinkage, mix=mix), correction


def _spread(design: Design, target: Target | None, seed: int, block: Log) -> tuple:
    """The Gram matrices of the contexts under the target, and what time weights need."""
    Z, floors, weight = design.dense(block.X), time_weights(block), events(block)
    if target is None and block.available is None:
        xx = ((Z.T * weight) @ Z)[None]
    else:
        wanted = _wanted(block, target, MOST_PER_ROW, seed)
        xx = gram_of(Z, wanted.action, wanted.y, wanted.weight, block.n_actions, wanted.row).xx
    return xx, floors @ weight, weight.sum(), np.count_nonzero(floors <= 0)


def _probe(
    design: Design,
    inverse: Floats,
    outcome: Outcome,
    target: Target | None,
    shrinkage: Shrinkage,
    block: Log,
) -> tuple[Floats, Floats]:
    """Each candidate's Z'Wr per action, and the noise in the products of their fits."""
    Z = design.dense(block.X)
    residual = block.reward - outcome.held_out(block)[np.arange(len(block)), block.action]
    residual *= events(block) * (1.0 if target is None else target.on(block).of_logged())
    terms = shrinkage.candidates(block) * residual[:, None]
    moments, leverage = np.zeros((len(OFFSETS), *inverse.shape[:2])), np.empty(len(block))
    for code, rows in rows_by_action(block.action, block.n_actions):
        moments[:, code] = terms[rows].T @ Z[rows]
        leverage[rows] = np.einsum("ij,ij->i", Z[rows] @ inverse[code], Z[rows])
    return moments, (terms.T * leverage) @ terms


def _least_risk(products: Floats, noise: Floats) -> Floats:
    """The first candidate is unbiased, so its product with a fit, less noise, is the truth's."""
    from scipy.optimize import nnls

    if not products[0, 0] > 1e-200:
        return np.zeros(len(products))
    gain = products[0] - CAUTION * noise[0]
    scale = np.sqrt(products.diagonal().clip(1e-30 * products[0, 0]))
    root = np.linalg.cholesky(products / np.outer(scale, scale) + 1e-9 * np.eye(len(scale)))
    mix = nnls(root.T, np.linalg.solve(root, gain / scale))[0] / scale
    # No row's weight may pass 1/g, or a fit would overshoot where the logger dwelt.
    return mix / max(1.0, mix @ (1 / (1 + OFFSETS)))
