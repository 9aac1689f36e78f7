"""The paper's protocol in plain scikit-learn, beside `iswerm reproduce`.

    uv run python -m benchmarks.paper [--data DIR] [--only a,b,c] [--logger linear] [--replicates 4]

It prints three things: the CPU time of a replicate, whether the two versions' mean errors agree
within Monte Carlo error, and how far their models' errors differ on one and the same log.
"""

import argparse
import time
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.harness import geometric_mean, print_table
from iswerm.results.base import Floats
from iswerm.simulation.environment import Environment
from iswerm.study.datasets import from_folder, from_openml
from iswerm.study.replicate import (
    MODELS,
    Errors,
    Protocol,
    draw_replicate,
    run_replicate,
    score_weightings,
)

OUR_REPLICATES = 32


def plain_log(X: Floats, labels: np.ndarray, protocol: Protocol, seed: int) -> tuple[Floats, ...]:
    """Rows, actions, rewards, propensities and floors."""
    random, n_actions = np.random.default_rng(seed), labels.max() + 1
    learner = LinearRegression if protocol.logger == "linear" else DecisionTreeRegressor
    rows = random.integers(len(X), size=protocol.rounds)
    contexts, action = X[rows], np.zeros(len(rows), int)
    reward, propensity, floor = np.zeros((3, len(rows)))
    for start in range(0, len(rows), protocol.refit_every):
        batch = slice(start, start + protocol.refit_every)
        size = len(rows[batch])
        pulls = [np.flatnonzero(action[:start] == arm) for arm in range(n_actions)]
        epsilon, greedy = 1.0, np.zeros(size, int)
        if all(map(len, pulls)):
            fits = [learner().fit(contexts[past], reward[past]) for past in pulls]
            greedy = np.argmax([fit.predict(contexts[batch]) for fit in fits], axis=0)
            epsilon = (start + 1) ** (-1 / 3)
        explores = random.random(size) < epsilon
        action[batch] = np.where(explores, random.integers(n_actions, size=size), greedy)
        reward[batch] = random.normal(1.0 * (action[batch] == labels[rows[batch]]))
        floor[batch] = epsilon / n_actions
        propensity[batch] = floor[batch] + (1 - epsilon) * (action[batch] == greedy)
    return rows, action, reward, propensity, floor


def plain_errors(
    X: Floats,
    labels: np.ndarray,
    log: tuple[Floats, ...],
    test_rows: np.ndarray,
    **lasso_options: float,
) -> Errors:
    rows, action, reward, g, floor = log
    n_actions = labels.max() + 1

    def designs(rows: np.ndarray, action: np.ndarray) -> tuple[Floats, Floats]:
        z, one_hot = np.column_stack([np.ones(len(rows)), X[rows]]), np.eye(n_actions)[action]
        crossed = (one_hot[:, :, None] * z[:, None]).reshape(len(z), -1)
        return np.hstack([z, crossed]), np.hstack([X[rows], one_hot])

    linear, flat = designs(rows, action)
    asked, arms = np.repeat(test_rows, n_actions), np.tile(np.arange(n_actions), len(test_rows))
    test_linear, test_flat = designs(asked, arms)
    truth = labels[asked] == arms
    weights = {
        "unweighted": np.ones(len(g)),
        "iswerm": 1 / g,
        "is_floor": 1 / floor,
        "sqrt_is": g**-0.5,
        "sqrt_is_floor": floor**-0.5,
        "mrdr": (1 - g) / g**2,
        "mrdr_floor": (1 - floor) / floor**2,
    }
    errors = {}
    for name, weight in weights.items():
        root = np.sqrt(weight / weight.mean())
        scaled = (linear * root[:, None], reward * root)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            lasso = LassoCV(cv=4, fit_intercept=False, **lasso_options).fit(*scaled)
        predictions = {
            "ridge": RidgeCV(cv=4, fit_intercept=False).fit(*scaled).predict(test_linear),
            "lasso": lasso.predict(test_linear),
            "tree": DecisionTreeRegressor(random_state=0)
            .fit(flat, reward, root**2)
            .predict(test_flat),
        }
        errors[name] = {m: float(np.mean((predictions[m] - truth) ** 2)) for m in MODELS}
    return errors


def as_array(errors: Errors) -> Floats:
    """(models, weightings)"""
    return np.array([[errors[name][model] for name in sorted(errors)] for model in MODELS])


def side_by_side(world: Environment, protocol: Protocol, replicates: int) -> dict[str, float]:
    X, labels = world.numbers, world.kind
    start, plain = time.process_time(), []
    for seed in range(replicates):
        test_rows = np.random.default_rng([seed, 2]).integers(len(X), size=1_000)
        plain.append(
            as_array(plain_errors(X, labels, plain_log(X, labels, protocol, seed), test_rows))
        )
    plain_seconds = (time.process_time() - start) / replicates

    start = time.process_time()
    ours = np.array([as_array(run_replicate(world, protocol, s)) for s in range(OUR_REPLICATES)])
    our_seconds = (time.process_time() - start) / OUR_REPLICATES
    # If the versions agree they share one variance, which our many replicates estimate best.
    error = ours.std(axis=0, ddof=1) * np.sqrt(1 / replicates + 1 / OUR_REPLICATES)
    z = np.abs(np.mean(plain, axis=0) - ours.mean(axis=0)) / error
    return {
        "plain_s": plain_seconds,
        "iswerm_s": our_seconds,
        "speedup": plain_seconds / our_seconds,
        "within_2_se": int((z < 2).sum()),
        "of": z.size,
        "largest_z": float(z.max()),
    }


def on_one_log(world: Environment, protocol: Protocol) -> dict[str, float]:
    """Each model's largest relative difference in error, over the weightings."""
    sim, test_rows = draw_replicate(world, protocol, 0)
    log = sim.outcomes
    columns = (sim.rows, log.action, log.reward, log.propensity, log.floor)
    plain = as_array(plain_errors(world.numbers, world.kind, columns, test_rows))
    ours = as_array(score_weightings(sim, test_rows))
    return dict(zip(MODELS, np.abs(ours / plain - 1).max(axis=1).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of labelled tables (default: OpenML)")
    parser.add_argument("--only", default="balance-scale,banknote-authentication,cmc")
    parser.add_argument("--logger", choices=["linear", "tree"], default="linear")
    parser.add_argument("--rounds", type=int, default=100_000)
    parser.add_argument("--replicates", type=int, default=4, help="of the plain version")
    options = parser.parse_args()
    only, protocol = options.only.split(","), Protocol(options.logger, options.rounds)
    datasets = from_folder(options.data, only=only) if options.data else from_openml(only)
    run_replicate(datasets[0].environment, Protocol(options.logger, 1_000), 0)  # Compiles.
    with threadpool_limits(1):
        same = [{"dataset": d.name, **on_one_log(d.environment, protocol)} for d in datasets]
        print_table(same, "Largest relative difference in error on one log")
        rows = [
            {"dataset": d.name, **side_by_side(d.environment, protocol, options.replicates)}
            for d in datasets
        ]
    speedup = geometric_mean(row["speedup"] for row in rows)
    print_table(rows, f"CPU seconds a replicate; speed-up {speedup:.0f}x in geometric mean")


if __name__ == "__main__":
    main()
