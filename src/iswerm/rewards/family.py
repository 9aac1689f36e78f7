"""Least squares, ridge, lasso and logistic regression, from sums over blocks of any log."""

from dataclasses import dataclass

import numpy as np

from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.results.base import Floats
from iswerm.rewards.cells import deal, row_keys
from iswerm.rewards.design import Design, learn_design
from iswerm.rewards.examples import Examples, Source, gather, require_weight
from iswerm.rewards.gram import Gram, gram_of, total
from iswerm.rewards.linear import Linear
from iswerm.rewards.logistic import Likelihood, newton_step
from iswerm.rewards.ridge import least_squares, ridge_cv
from iswerm.rewards.sandwich import Uncertainty, sandwich

FOLDS = 4
MOST_GRAM_CELLS = 12_000_000
MOST_SPARSE_GRAM_COLUMNS = 300
MOST_COEFFICIENTS = 5_000_000
MOST_CELLS_IN_MEMORY = 1 << 25
LEAST_PENALTY = 1e-9
NEWTON_STEPS = 50
TUNING_STEPS = range(2, 6)


@dataclass(frozen=True, eq=False)
class LinearFit:
    design: Design
    model: Linear
    penalty: float | None
    rows: int
    uncertainty: Uncertainty | None = None


def fit_family(
    name: str, log: AnyLog, source: Source, penalty: float | None, with_errors: bool
) -> LinearFit:
    """The model of an action is a shared part plus its own; intercepts bear no penalty."""
    most = max(MOST_COEFFICIENTS // log.n_actions, 2)
    design = learn_design(log, drop_first=name == "linear", max_columns=most)
    is_wide = design.sparse and name != "linear" and design.width > MOST_SPARSE_GRAM_COLUMNS
    if is_wide or log.n_actions * design.width**2 > MOST_GRAM_CELLS:
        from iswerm.rewards.wide import fit_wide

        rows, examples = gather(source, log, _most_examples(log))
        coef, penalty = fit_wide(name, design.matrix(rows.X), examples, log, penalty)
        return LinearFit(
            design, Linear(coef, name == "logistic", -float(log.is_cost)), penalty, len(rows)
        )
    if name == "logistic":
        return _fit_logistic(log, design, source, penalty)

    # Sums of squares lose the fit to rounding if rewards lie far from 0.
    level = float(log[:1000].load(features=False).reward.mean())
    tuned = name != "linear" and (penalty is None or name == "lasso")
    folds = _fold_grams(log, design, source, level, FOLDS if tuned else 1)
    whole = total(folds)
    require_weight(whole.mass.sum())
    folds = [fold.scaled(len(log) / whole.mass.sum()) for fold in folds if fold.mass.any()]
    if name == "linear" or penalty == 0:
        coef = _least_squares(whole)
    elif name == "ridge":
        coef, penalty = ridge_cv(folds, _penalties(whole, len(log), penalty))
    else:
        from iswerm.rewards.lasso import lasso_cv, lasso_path

        if penalty is None:
            coef, penalty = lasso_cv(folds)
        else:
            coef = lasso_path(total(folds), penalty * np.geomspace(100, 1, 10))[-1]
    coef[:, 0] += level
    uncertainty = None
    if with_errors and name == "linear":
        uncertainty = sandwich(log, design, lambda b: source.on(b, 1).weight, whole, coef)
    return LinearFit(design, Linear(coef), penalty, len(log), uncertainty)


def _fold_grams(
    log: AnyLog, design: Design, source: Source, level: float, folds: int
) -> list[Gram]:
    """Folds are stretches of time, unless that would part a user's rows or follow a sorting."""
    origin, cuts = log.first_row, [len(log) * fold // folds for fold in range(1, folds)]
    scattered = folds > 1 and (log.order_fault or log[:1].load(False).cluster is not None)

    def summarise(block: Log) -> dict[int, Gram]:
        Z, found = design.matrix(block.X), source.on(block, source.per_row)
        if scattered:
            fold_of = deal(row_keys(block), folds)[found.row]
            parts = {fold: found.take(fold_of == fold) for fold in range(folds)}
        else:
            parts = {int(np.searchsorted(cuts, block.first_row - origin, "right")): found}
        return {
            fold: gram_of(Z, part.action, part.y - level, part.weight, block.n_actions, part.row)
            for fold, part in parts.items()
        }

    width = max(
        1 if design.sparse else min(design.width, 128), log.n_actions * (source.per_row > 1)
    )
    sums: dict[int, Gram] = {}
    for grams in map_blocks(summarise, log, "Fitting", width=width, cuts=cuts):
        sums |= {fold: sums[fold] + gram if fold in sums else gram for fold, gram in grams.items()}
    return list(sums.values())


def _least_squares(gram: Gram) -> Floats:
    """An action without rows gets the fit to all rows together."""
    coef = least_squares(gram)
    if not gram.mass.all():
        together = Gram(*(part.sum(axis=0, keepdims=True) for part in (gram.xx, gram.xy, gram.yy)))
        coef[gram.mass == 0] = least_squares(together)
    return coef


def _penalties(gram: Gram, rows: int, given: float | None) -> Floats:
    """From next to none up to one that leaves only intercepts; fewer where each solve is slow."""
    if given is not None:
        return np.array([max(given, LEAST_PENALTY)])
    step = 0.5 if gram.xx.size * gram.xx.shape[1] < 1e8 else 1.0
    return 10 ** np.arange(np.log10(rows) // 1 + 1, -2.1, -step)


def _fit_logistic(log: AnyLog, design: Design, source: Source, penalty: float | None) -> LinearFit:
    rows, examples = gather(source, log, _most_examples(log))
    Z, fold_of = design.dense(rows.X), deal(row_keys(rows), FOLDS)[examples.row]
    parts: list[Examples] = [examples.take(fold_of == fold) for fold in range(FOLDS)]
    shift = -float(log.is_cost)
    folds = [
        Likelihood(Z, part.action, part.y - shift, part.weight, log.n_actions, part.row)
        for part in parts
        if part.weight.any()
    ]
    coef, chosen = np.mean([fold.start() for fold in folds], axis=0), penalty
    for step in range(NEWTON_STEPS):
        grams = [fold.quadratic(coef) for fold in folds]
        # The penalty is cross-validated on the quadratic that matches the loss near the fit.
        fixed = (
            None if penalty is None and step in TUNING_STEPS else 1.0 if chosen is None else chosen
        )
        goal, chosen = ridge_cv(grams, _penalties(grams[0], len(rows), fixed))
        coef, length = newton_step(coef, goal, total(grams))
        if length < 1e-7 and (penalty is not None or step >= TUNING_STEPS[0]):
            break
    return LinearFit(design, Linear(coef, True, shift), chosen, len(rows))


def _most_examples(log: AnyLog) -> int:
    return MOST_CELLS_IN_MEMORY // (64 if log.schema.sparse else max(len(log.schema), 15) + 1)
