"""From rows to the full outcome model: folds, the stack, rare columns and recurring contexts."""

from dataclasses import replace

import numpy as np

from iswerm.log.core import Log
from iswerm.log.schema import is_sparse
from iswerm.results.base import Floats
from iswerm.rewards.cells import Cells, Keys, context_keys, deal, merge_rows
from iswerm.rewards.design import Indices
from iswerm.rewards.linear import Linear
from iswerm.rewards.memory import Memory, choose_prior, tally
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.pooled import screen
from iswerm.rewards.predictors import Narrowed, Predictor, Sum
from iswerm.rewards.stack import fit_stack

FEWEST_CONTEXTS = 100
MOST_NETWORK_ACTIONS = 2000
MOST_STACK_COLUMNS = 200
COMMON_COLUMNS = 64
RARE_PENALTIES = (3.0, 30.0, 300.0)
TRIAL_CELLS = 1 << 17


def fit_full(
    blank: Outcome,
    rows: Log,
    keys: Keys,
    weight: Floats | None,
    folds: int,
    networks: bool,
    recalls: bool,
    patience: float,
    seed: int,
) -> Outcome | None:
    """`blank` with its models fitted; None if the rows, by their `keys`, leave a fold empty."""
    contexts = context_keys(rows.X)
    sizes = np.unique(contexts, return_counts=True)[1]
    # Held-out contexts keep the models from learning rows by heart, which `Memory` does better.
    by_context = bool(
        rows.cluster is None and len(sizes) >= FEWEST_CONTEXTS and sizes.max() < len(rows) / 3
    )
    fold = deal(contexts if by_context else keys, folds)
    cells, noise = merge_rows(rows, blank.design, contexts, fold, folds, weight, by_context)
    shares = np.bincount(cells.fold, minlength=folds)[:folds] / len(cells)
    if not 0 < shares.min() <= shares.max() < 1:
        return None

    level, scale = rows.reward.mean(), rows.reward.std()
    links = ["logistic" if rows.is_binary else "identity"]
    if rows.is_binary:
        level, scale = blank.low, blank.high - blank.low
    unit = (level, scale) if rows.is_binary else (0.0, 1.0)
    if _may_sum_to_one(rows, (rows.reward - unit[0]) / unit[1]):
        links, (level, scale) = [*links, "softmax"], unit
    if not networks or rows.n_actions > MOST_NETWORK_ACTIONS:
        links = []
    cells = replace(cells, y=(cells.y - level) / scale, noise=cells.noise / scale**2)

    columns = _stack_columns(cells)
    narrow = replace(cells, Z=Narrowed.pick(cells.Z, columns))
    stacks = fit_stack(narrow, links, rows.is_binary, rows.action_features, patience, seed)
    models: list[Predictor] = [stack.rescaled(level, scale) for stack in stacks]
    if len(columns) < cells.Z.shape[1] or is_sparse(cells.Z):
        models = [Narrowed(columns, model) for model in models]
    if is_sparse(cells.Z):
        models = _with_rare_columns(models, replace(cells, y=cells.y * scale + level))
    outcome = replace(blank, folds=tuple(models), by_context=by_context)
    if not (by_context and recalls):
        return outcome
    return replace(outcome, memory=_remember(outcome, rows, contexts, fold < folds, noise, seed))


def _may_sum_to_one(rows: Log, reward: Floats) -> bool:
    """Whether the actions' means might add up to 1, as where exactly one action is right."""
    terms = reward / rows.propensity
    total = np.average(terms, weights=rows.row_weight)
    fits = abs(total - 1) <= 4 * terms.std() / np.sqrt(len(terms))
    return bool(fits and 0.02 < reward.mean() < 1.1 and reward.std() < 5 and rows.available is None)


def _stack_columns(cells: Cells) -> Indices:
    """All columns if they are few; else those tied to the reward, and common sparse ones."""
    if cells.Z.shape[1] <= MOST_STACK_COLUMNS:
        return np.arange(cells.Z.shape[1])
    rows = (cells.action, cells.y, cells.weight, cells.n_actions)
    telling = screen(cells.Z, *rows, most=MOST_STACK_COLUMNS - COMMON_COLUMNS)
    if not is_sparse(cells.Z):
        return telling
    support = (cells.Z != 0).sum(axis=0)
    commonest = np.argsort(-support, kind="stable")[:COMMON_COLUMNS]
    return np.union1d(telling, commonest[support[commonest] > len(cells) / 100])


def _with_rare_columns(models: list[Predictor], cells: Cells) -> list[Predictor]:
    """Add a ridge fit of what the stack missed, on all the sparse columns."""
    from iswerm.rewards.wide import Interacted

    design = Interacted(cells.Z, cells.action, cells.n_actions)
    missed = [cells.y - model.predict_chosen(cells.Z, cells.action) for model in models]

    def solve(fold: int, shared: float, own: float) -> Floats:
        weight = cells.weight * (cells.fold != fold)
        return design.solve(missed[fold], weight, design.penalties(shared, own), 1e-3)

    def error(fitted: Floats | float) -> float:
        return float((cells.weight * (cells.fold == 0)) @ (missed[0] - fitted) ** 2)

    pairs = [(shared, shared * more) for shared in RARE_PENALTIES for more in (1, 30)]
    errors = [error(design.matrix @ solve(0, *pair)) for pair in pairs]
    if min(errors) >= error(0.0):
        return models
    best, ones = pairs[int(np.argmin(errors))], np.ones(2)
    extras = (Linear(design.coefficients(solve(fold, *best))) for fold in range(len(models)))
    return [Sum(parts, ones, ones) for parts in zip(models, extras, strict=True)]


def _remember(
    outcome: Outcome, rows: Log, contexts: Keys, checked: np.ndarray, noise: float, seed: int
) -> Memory | None:
    memory = tally(contexts, rows.action, rows.reward, rows.n_actions)
    if memory is None:
        return None
    known, places = memory.find(contexts)
    known, places = known[checked[known]], places[checked[known]]
    # The prior is tried on a sample that favours rarely chosen actions, where it matters most.
    luck = np.random.default_rng(seed).random(len(known)) * np.sqrt(rows.propensity[known])
    picked = np.sort(np.argsort(luck)[: max(TRIAL_CELLS // rows.n_actions, 500)])
    trial = rows.take(known[picked])
    means = outcome.held_out(trial)
    return choose_prior(memory, means, places[picked], trial.action, trial.reward, noise)
