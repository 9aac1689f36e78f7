"""`learn` on three set problems.

uv run python -m benchmarks.learning speed       # time and value beside the peers
uv run python -m benchmarks.learning zhan        # depth-2 regret under each kind of score
uv run python -m benchmarks.learning pendigits --cc18 FOLDER
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import iswerm
from benchmarks.harness import measure, print_table
from benchmarks.learners import PEERS, regret, run_learner
from benchmarks.tasks import Case
from iswerm.results.base import Floats
from iswerm.rewards.linear import sigmoid
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import run_bandit

OURS: dict[str, dict[str, Any]] = {
    "linear, holdout=0": {"policy": "linear", "holdout": 0},
    "linear, certified": {"policy": "linear"},
    "tree of depth 3, certified": {"policy": "tree", "depth": 3},
    "default, certified": {},
}
SCORES: dict[str, dict[str, Any]] = {
    "default": {},
    "ipw": {"scores": "ipw"},
    "ipw, time weights": {"scores": "ipw", "time_weights": True},
    "ipw, pessimism 1": {"scores": "ipw", "pessimism": 1},
    "dr": {"scores": "dr"},
    "dr, time weights": {"scores": "dr", "time_weights": True},
    "dr, pessimism 1": {"scores": "dr", "pessimism": 1},
}


def workload(seed: int, rows: int = 100_000, features: int = 20, actions: int = 10) -> Case:
    """Normal features, 0/1 rewards with logistic means, and a softmax logger with 10% uniform."""
    rng = np.random.default_rng(seed)
    truth, belief = rng.normal(size=(2, features, actions)) / np.sqrt(features)
    X, fresh = rng.normal(size=(rows, features)), rng.normal(size=(20_000, features))
    odds = np.exp(X @ belief)
    chances = 0.9 * odds / odds.sum(axis=1, keepdims=True) + 0.1 / actions
    action = (chances.cumsum(axis=1)[:, :-1] < rng.random((rows, 1))).sum(axis=1)
    logged = (np.arange(rows), action)
    reward = (rng.random(rows) < sigmoid(X @ truth)[logged]).astype(float)
    log = iswerm.Log.from_arrays(X, action, reward, chances[logged])
    return Case(log, fresh, sigmoid(fresh @ truth))


def speed(seed: int) -> None:
    case = workload(seed)
    best, rows = case.means.max(axis=1).mean(), []
    iswerm.learn(case.log[:3000], depth=3)  # Imports and compiles.
    for name, options in OURS.items():
        repeats = 5 if options.get("policy") == "linear" else 1
        timing = measure(partial(iswerm.learn, case.log, **options), repeats)
        policy = timing.value.policy
        value = best - regret(case.means, policy.predict(case.X))
        rows.append({"learner": name, "kind": policy.kind, "CPU s": timing.cpu, "value": value})
    for peer in PEERS:
        for result in run_learner(peer, [case], repeats=5 if peer == "obp" else 1):
            rows.append({"learner": peer, "CPU s": result["cpu"], "value": best - result["regret"]})
    print_table(rows, f"True mean reward on 20,000 fresh rows; the best possible is {best:.4f}.")


def zhan(runs: int, rounds: int = 20_000) -> None:
    """The test of Zhan, Ren, Athey and Zhou (2021): linear Thompson sampling on a parabola."""

    def means_of(X: Floats) -> Floats:
        return np.column_stack([X[:, 0] ** 2, 2 - X[:, 0] ** 2])

    regrets: dict[str, list[float]] = {name: [] for name in SCORES}
    for seed in range(runs):
        X, fresh = np.random.default_rng([seed, 7]).uniform(-2, 2, (2, rounds, 3))
        world = Environment.from_means(X, means_of(X))
        log = run_bandit(
            world, rounds, "thompson", refit_every=100, decay=0.5, redraw=False, seed=seed
        ).log
        for name, options in SCORES.items():
            policy = iswerm.learn(log, "tree", holdout=0, **options).policy
            regrets[name].append(regret(means_of(fresh), policy.predict(fresh)))
    print_table(
        {"scores": name, "regret": np.mean(found), "error": np.std(found, ddof=1) / runs**0.5}
        for name, found in regrets.items()
    )


def pendigits(cc18: Path, seed: int) -> None:
    table = pl.read_parquet(cc18 / "32_pendigits.parquet")
    simulation = iswerm.simulate(table, "class", rounds=100_000, seed=seed)
    timing = measure(partial(iswerm.learn, simulation.log), 1)
    result = timing.value
    with tempfile.TemporaryDirectory() as folder:
        result.policy.save(path := Path(folder) / "policy.json")
        same = (iswerm.load(path).predict(table) == result.policy.predict(table)).all()
    print(result, end="\n\n")
    print(f"True value {simulation.true_value(result.policy):.4f}; {timing.cpu:.1f} CPU seconds.")
    print(f"The saved policy picks {'the same' if same else 'OTHER'} actions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=("speed", "zhan", "pendigits"))
    parser.add_argument("--cc18", type=Path, help="folder of labelled Parquet tables")
    parser.add_argument("--runs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if given.problem == "speed":
        speed(given.seed)
    elif given.problem == "zhan":
        zhan(given.runs)
    elif given.cc18 is None:
        parser.error("pendigits needs --cc18")
    else:
        pendigits(given.cc18, given.seed)


if __name__ == "__main__":
    main()
