"""One replicate of the paper's experiment: a log, 3 models under 7 weightings, and their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from iswerm.log.schema import Schema
from iswerm.results.base import Floats
from iswerm.rewards import cart
from iswerm.rewards.gram import Gram, gram_of, total
from iswerm.rewards.lasso import lasso_cv
from iswerm.rewards.ridge import solve_ridge
from iswerm.rewards.weights import PAPER_WEIGHTINGS, importance_weights
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import Simulation, run_bandit

MODELS = ("ridge", "lasso", "tree")
RIDGE_PENALTIES = (0.1, 1.0, 10.0)
FOLDS = 4
TEST_CONTEXTS = 1_000

Errors = dict[str, dict[str, float]]
"""Mean squared error by weighting, then by model."""


@dataclass(frozen=True)
class Protocol:
    logger: str = "linear"
    rounds: int = 100_000
    refit_every: int = 100

    @property
    def identity(self) -> str:
        return f"{self.logger} {self.rounds} {self.refit_every}"


def run_replicate(environment: Environment, protocol: Protocol, seed: int) -> Errors:
    return score_weightings(*draw_replicate(environment, protocol, seed), seed)


def run_auto(environment: Environment, protocol: Protocol, seed: int) -> Errors:
    """The errors of `fit(log, model)` with its defaults, on the log that `run_replicate` draws."""
    from iswerm.rewards.fit import fit

    sim, test_rows = draw_replicate(environment, protocol, seed)
    schema, X = Schema.infer(environment.numbers)
    log = replace(sim.outcomes, schema=schema, X=X[sim.rows])
    outcome, truth = fit(log, seed=seed % 2**31), environment.means[environment.kind[test_rows]]
    fits = {model: fit(log, model, outcome=outcome, seed=seed % 2**31) for model in MODELS}
    return {"auto": {m: float(np.mean((fits[m].predict(X[test_rows]) - truth) ** 2)) for m in fits}}


def draw_replicate(
    environment: Environment, protocol: Protocol, seed: int
) -> tuple[Simulation, np.ndarray]:
    """A log, and the table's rows on which its models are tested."""
    sim = run_bandit(
        environment, protocol.rounds, protocol.logger, refit_every=protocol.refit_every, seed=seed
    )
    return sim, np.random.default_rng([seed, 1]).integers(len(environment), size=TEST_CONTEXTS)


def score_weightings(sim: Simulation, test_rows: np.ndarray, seed: int = 0) -> Errors:
    """Each fit's squared error against the noise-free means, over all actions of `test_rows`."""
    world, log = sim.environment, sim.outcomes
    contexts, context_of_row = world.distinct
    context, n_actions = context_of_row[sim.rows], log.n_actions
    test_X, truth = world.numbers[test_rows], world.means[world.kind[test_rows]]

    grower = cart.Grower(contexts, n_actions, seed)
    pairs = cart.Pairs.of(context, log.action, n_actions)
    folds = np.array_split(np.arange(len(log)), FOLDS)
    fold_pairs = [cart.Pairs.of(context[rows], log.action[rows], n_actions) for rows in folds]
    designs = [_with_ones(contexts[own.context]) for own in fold_pairs]

    errors = {}
    for weighting in PAPER_WEIGHTINGS:
        weight = importance_weights(log, weighting)
        weight /= weight.mean()
        grams = [
            gram_of(design, own.action, *own.merge(log.reward[rows], weight[rows]), n_actions)
            for rows, own, design in zip(folds, fold_pairs, designs, strict=True)
        ]
        spreads = [len(rows) * np.var(np.sqrt(weight[rows]) * log.reward[rows]) for rows in folds]
        lasso, _ = lasso_cv(grams, free_intercept=False, sizes=[len(rows) for rows in folds])
        tree = grower.grow(pairs.context, pairs.action, *pairs.merge(log.reward, weight))
        predictions = {
            "ridge": _with_ones(test_X) @ _ridge_by_r2(grams, spreads).T,
            "lasso": _with_ones(test_X) @ lasso.T,
            "tree": cart.predict(tree, test_X, n_actions),
        }
        errors[weighting] = {m: float(np.mean((predictions[m] - truth) ** 2)) for m in MODELS}
    return errors


def _with_ones(X: Floats) -> Floats:
    return np.column_stack([np.ones(len(X)), X])


def _ridge_by_r2(grams: list[Gram], spreads: Sequence[float]) -> Floats:
    """`RidgeCV(cv=4)` picks the best mean R^2, so each fold's loss counts against its spread."""

    def solve(gram: Gram, penalty: float) -> Floats:
        # Rounding would swallow the penalty of a huge column, and leave its copies singular.
        felt = np.maximum(penalty, 1e-15 * np.einsum("kii->i", gram.xx))
        return solve_ridge(gram, felt, felt)

    def held_out_loss(penalty: float) -> float:
        rests = (total(grams[:fold] + grams[fold + 1 :]) for fold in range(FOLDS))
        return sum(
            held.loss(solve(rest, penalty)) / spread
            for held, rest, spread in zip(grams, rests, spreads, strict=True)
        )

    return solve(total(grams), min(RIDGE_PENALTIES, key=held_out_loss))
