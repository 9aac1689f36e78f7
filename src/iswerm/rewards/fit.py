"""`fit`: a reward model from a log, free of the logger's bias."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import suggest
from iswerm.log.training import record_training
from iswerm.results.base import Floats, Note, Training
from iswerm.results.estimate import listed
from iswerm.rewards.design import learn_design
from iswerm.rewards.examples import Source, gather, observed, require_weight
from iswerm.rewards.family import fit_family
from iswerm.rewards.model import LINEAR_FAMILY, RewardModel
from iswerm.rewards.outcome import FEWEST_FULL_ROWS, Outcome, fit_outcome
from iswerm.rewards.robust import corrected, pseudo_outcomes
from iswerm.rewards.weights import Weigher, resolve_target, weigher

MODELS = ("auto", *LINEAR_FAMILY, "tree", "boosted")
_LINEAR_CLASSES = (*LINEAR_FAMILY, "LinearRegression", "Ridge", "Lasso", "ElasticNet")
FOLDS = 4
MOST_FULL_ROWS = 4_000_000
"""Past this, pseudo-outcomes come from the quick outcome model: each row needs predictions."""
MOST_EXAMPLES = 1_000_000
MOST_TREE_CELLS = 1 << 25
MOST_TREE_COLUMNS = 1001


def fit(
    log: AnyLog,
    model: Any = "auto",
    weighting: str = "auto",
    target: Any = None,
    *,
    penalty: float | None = None,
    min_leaf: int | None = None,
    outcome: RewardModel | None = None,
    seed: int = 0,
) -> RewardModel:
    """Fit the mean reward of every action by importance-weighted risk minimisation.

    Parameters
    ----------
    model : str or scikit-learn estimator
        "auto" is the most accurate: a stack of linear, neural and boosted models. The others are
        "linear" (least squares per action), "ridge", "lasso", "logistic", "tree" and "boosted".
        An estimator, Pipeline or search object is copied for each action.
    weighting : str
        "iswerm" weighs a row by g*/g. "auto" has the same target with less variance. The paper's
        other six are as in `importance_weights`.
    target : policy, optional
        g*: the actions on which the model should be right. None is all of them alike.
    penalty, min_leaf : optional
        For ridge, lasso and logistic; for the tree. By default cross-validation chooses them.
    outcome : RewardModel, optional
        `fit(log)` of this same log. The weighting "auto" then need not fit it again.
    """
    _check(log, model, penalty, min_leaf)
    goal = resolve_target(target, log)
    weigh = weigher(log, weighting, goal)
    needs_features = goal is not None and goal.needs_features
    mass = _mass(log, weigh, needs_features)
    require_weight(mass.sum())
    is_robust = weighting == "auto" and len(log) >= FEWEST_FULL_ROWS
    name = model if isinstance(model, str) else type(model).__name__
    source, training = observed(weigh), record_training(log)
    if is_robust and _takes_pseudo_outcomes(model):
        flexible = _outcome_model(log, outcome, training, seed)
        source = pseudo_outcomes(log, flexible, goal, name in _LINEAR_CLASSES, seed)

    chosen, uncertainty, borrowed = {}, None, np.flatnonzero(mass == 0).tolist()
    mean: Any
    if not isinstance(model, str):
        from iswerm.rewards.estimators import fit_estimators

        most = max(MOST_EXAMPLES, len(log) if isinstance(log, Log) else 0)
        rows, examples = gather(source, log, most)
        mean, used = fit_estimators(model, rows, examples), len(rows)
        borrowed = sorted({*borrowed, *mean.borrowed})
    elif model in LINEAR_FAMILY or (not log.features and not is_robust):
        kind = model if model in LINEAR_FAMILY else "linear"
        found = fit_family(kind, log, source, penalty, model == "linear" and weighting != "auto")
        mean = Outcome(found.design, (found.model,))
        used, uncertainty = found.rows, found.uncertainty
        chosen = {} if found.penalty is None else {"penalty": found.penalty}
    elif model == "tree":
        mean, chosen["min_leaf"] = _fit_tree(log, source, min_leaf, seed)
        used = mean.rows
    else:
        effort = "full" if model == "auto" else "boosted"
        mean = fit_outcome(
            log,
            effort,
            folds=FOLDS if len(log) >= FEWEST_FULL_ROWS else 1,
            seed=seed,
            weigh=None if is_robust else weigh,
        )
        mean = corrected(log, mean, goal, seed) if is_robust else mean
        used = mean.rows
    notes = (
        *log.notes,
        *_notes(log, borrowed, used, 0 if mean.design is None else mean.design.left_out),
    )
    return RewardModel(
        name,
        weighting,
        log.actions,
        log.schema,
        log.is_cost,
        training,
        mean,
        chosen,
        notes,
        uncertainty,
        tuple(borrowed),
    )


def _check(log: Any, model: Any, penalty: Any, min_leaf: Any) -> None:
    if not isinstance(log, AnyLog):
        raise LogError(
            f"`fit` takes a log, not a {type(log).__name__}: "
            "make one with `read_log`, `Log.from_frame` or `Log.from_arrays`."
        )
    if not len(log):
        raise LogError("The log has no rows to fit to.")
    if isinstance(model, str):
        if model not in MODELS:
            raise LogError(f"Unknown model {model!r}. {suggest(model, MODELS)}")
    elif isinstance(model, type) or not all(
        hasattr(type(model), m) for m in ("fit", "predict", "get_params")
    ):
        raise LogError(
            f"`model` must be one of {', '.join(MODELS)}, or an instance of a scikit-learn "
            f"estimator with `predict`; it is {model!r}."
        )
    else:
        from iswerm.rewards.routing import require_weights

        require_weights(model)
    if model == "logistic" and log.bounds not in ((0, 1), (-1, 0) if log.is_cost else ()):
        raise LogError("The model 'logistic' needs outcomes of 0 or 1. Use 'ridge' or 'auto'.")
    if penalty is not None:
        if model not in LINEAR_FAMILY[1:]:
            raise LogError("`penalty` is for the models ridge, lasso and logistic.")
        if not isinstance(penalty, Real) or not 0 <= float(penalty) < np.inf:
            raise LogError(f"`penalty` must be a number of at least 0; it is {penalty!r}.")
    if min_leaf is not None:
        if model != "tree":
            raise LogError("`min_leaf` is for the model 'tree'.")
        if not isinstance(min_leaf, Integral) or int(min_leaf) < 1:
            raise LogError(f"`min_leaf` must be a whole number above 0; it is {min_leaf!r}.")


def _takes_pseudo_outcomes(model: Any) -> bool:
    """The flexible models need none, and a loss such as a quantile's would go astray on them."""
    if isinstance(model, str):
        return model not in ("auto", "boosted")
    from iswerm.rewards.routing import fits_means

    return fits_means(model)


def _outcome_model(log: AnyLog, given: Any, training: Training, seed: int) -> Outcome:
    if given is None:
        effort = "full" if len(log) <= MOST_FULL_ROWS else "quick"
        return fit_outcome(log, effort, folds=FOLDS, seed=seed)
    if isinstance(given, RewardModel) and isinstance(given.mean, Outcome):
        same = (given.training.digest, given.schema, given.actions)
        if same == (training.digest, log.schema, log.actions) and len(given.mean.folds) > 1:
            return given.mean
    raise LogError("`outcome` must be the result of fit(log), on this same log.")


def _mass(log: AnyLog, weigh: Weigher, features: bool) -> Floats:
    def per_action(block: Log) -> Floats:
        return np.bincount(block.action, weigh(block), block.n_actions).astype(float)

    return sum(map_blocks(per_action, log, "Weighting", features=features), np.zeros(()))


def _fit_tree(log: AnyLog, source: Source, min_leaf: int | None, seed: int) -> tuple[Outcome, int]:
    from iswerm.rewards.tree import fit_tree

    design = replace(learn_design(log, raw=True, max_columns=MOST_TREE_COLUMNS), sparse=False)
    rows, examples = gather(source, log, min(MOST_EXAMPLES, MOST_TREE_CELLS // design.width))
    tree, min_leaf = fit_tree(design.dense(rows.X), rows, examples, min_leaf, seed)
    return Outcome(design, (tree,), rows=len(rows)), min_leaf


def _notes(log: AnyLog, borrowed: list[int], used: int, left_out: int) -> list[Note]:
    notes = []
    if borrowed:
        names = listed(repr(log.actions[code]) for code in borrowed)
        message = (
            f"The log holds too little on {names}, under the target, to fit them: "
            "their predictions are borrowed from the other actions."
        )
        notes.append(Note("untried_actions", message))
    if used < len(log):
        message = f"The model was fitted to a weighted sample of {used:,} of the {len(log):,} rows."
        notes.append(Note("sampled", message))
    if left_out:
        message = f"The model leaves out the {left_out:,} rarest features and levels, for its size."
        notes.append(Note("columns_left_out", message))
    return notes
