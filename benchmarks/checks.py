"""How often the checks refuse a true log, and how often they catch a false one.

uv run python -m benchmarks.checks [--runs 200]
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.harness import print_table
from iswerm import Log, LogError

Parts = dict[str, Any]


def draw(rng: Generator, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    action = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))).sum(axis=1)
    return action, chances[np.arange(len(chances)), action]


def greedy(
    rng: Generator, rows: int, actions: int = 2, epsilon: Any = 0.1, lean: float = 0.0
) -> Parts:
    """Epsilon-greedy on the first feature, which thus honestly predicts the action."""
    X = rng.normal(size=(rows, 3))
    X[:, 0] = np.clip((rng.random(rows) + lean) * actions, 0, actions - 1).astype(int)
    epsilon = np.reshape(epsilon, (-1, 1))
    action, p = draw(rng, epsilon / actions + (1 - epsilon) * (X[:, :1] == np.arange(actions)))
    reward = rng.random(rows) < 0.3 + 0.2 * (action == X[:, 0])
    return {"X": X, "action": action, "reward": reward.astype(float), "propensity": p}


def thompson(rng: Generator, rows: int) -> Parts:
    """Two tied arms, no floor, and updates every 20 rounds: the logger wanders."""
    wins, pulls, batches = np.ones(2), np.full(2, 2.0), []
    for _ in range(rows // 20):
        mean = wins / pulls
        z = (mean[1] - mean[0]) / np.sqrt((mean * (1 - mean) / pulls).sum())
        second = 1 / (1 + np.exp(-1.7 * z))
        action, p = draw(rng, np.tile([1 - second, second], (20, 1)))
        reward = rng.random(20) < 0.5
        wins, pulls = wins + np.bincount(action, reward, 2), pulls + np.bincount(action, None, 2)
        batches.append((action, reward, p))
    action, reward, p = map(np.concatenate, zip(*batches, strict=True))
    X = np.c_[np.arange(len(p)), rng.normal(size=len(p))]
    return {"X": X, "action": action, "reward": reward, "propensity": p}


def changed(edit: Callable[[Generator, Parts], Parts], **logger: Any) -> Callable[..., Parts]:
    def make(rng: Generator, rows: int) -> Parts:
        parts = greedy(rng, rows, **logger)
        return parts | edit(rng, parts)

    return make


def with_feature(feature: Callable[..., Any], gaussian: bool = False, **logger: Any) -> Any:
    """A log with one more feature, made from the noise, the action and the reward."""

    def edit(rng: Generator, parts: Parts) -> Parts:
        noise, blur = rng.normal(size=(2, len(parts["X"])))
        reward = parts["reward"] + gaussian * blur
        return {"X": np.c_[parts["X"], feature(noise, parts["action"], reward)], "reward": reward}

    return changed(edit, **logger)


def of_action_1(_: Generator, parts: Parts) -> Parts:
    return {"propensity": np.where(parts["action"], parts["propensity"], 1 - parts["propensity"])}


def foreseeable(rng: Generator, parts: Parts) -> Parts:
    return {"reward": 1000 * parts["X"][:, 1] + parts["action"] + rng.normal(size=len(parts["X"]))}


TRUE_LOGS: dict[str, Callable[[Generator, int], Parts]] = {
    "uniform, 10 actions": partial(greedy, actions=10, epsilon=1),
    "thirds written as 0.33": changed(lambda *_: {"propensity": 0.33}, actions=3, epsilon=1),
    "epsilon 0.1": greedy,
    "epsilon 0.001": partial(greedy, actions=3, epsilon=0.001),
    "epsilon t^(-1/3)": lambda rng, rows: greedy(rng, rows, 5, np.arange(1, rows + 1) ** (-1 / 3)),
    "Thompson, tied arms": thompson,
    "a feature explains 99.9999% of the reward": changed(foreseeable),
    "a feature decides the reward with the action": changed(
        lambda _, parts: {"reward": parts["X"][:, 0] * (parts["action"] == 1)}, epsilon=0.01
    ),
    "a feature is right on 95% of clicks": with_feature(lambda z, a, r: (z > 1.645) != r),
}

FAULTS: dict[str, tuple[Callable[[Generator, int], Parts], str]] = {
    "P(action = 1) for both": (changed(of_action_1), "cannot be true"),
    "the same, action 0 always greedy": (changed(of_action_1, lean=-1), "cannot be true"),
    "the same, action 1 always greedy": (changed(of_action_1, lean=1), "cannot be true"),
    "propensities halved": (changed(lambda _, p: {"propensity": p["propensity"] / 2}), "true"),
    "feature = action": (with_feature(lambda z, a, r: a), "'x3' copies the action"),
    "the same, epsilon 0.02": (with_feature(lambda z, a, r: a, epsilon=0.02), "'x3'.*action"),
    "the same, 200 actions": (with_feature(lambda z, a, r: a * 7 % 200, actions=200), "'x3'"),
    "feature = action + noise": (with_feature(lambda z, a, r: a + z / 2, epsilon=0.4), "'x3'"),
    "feature missing for one action": (
        with_feature(lambda z, a, r: np.where(a == 1, np.nan, z), actions=3, epsilon=0.3),
        "'x3'.*action",
    ),
    "feature = click": (with_feature(lambda z, a, r: 5 - 3 * r), "'x3' copies the reward"),
    "feature = click + noise": (with_feature(lambda z, a, r: r + z / 20), "'x3' copies the reward"),
    "feature = revenue if clicked": (with_feature(lambda z, a, r: r * np.exp(z)), "'x3'.*reward"),
    "feature = exp(reward)": (with_feature(lambda z, a, r: np.exp(r), True), "'x3'.*reward"),
    "feature = reward, rounded": (with_feature(lambda z, a, r: r.round(2), True), "'x3'.*reward"),
}


def complaint(parts: Parts) -> str:
    try:
        return Log.from_arrays(**parts).order_fault or ""
    except LogError as error:
        return str(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="of each false log")
    parser.add_argument("--true-runs", type=int, default=2000, help="of each true log and size")
    options = parser.parse_args()
    rng = np.random.default_rng(1)
    refusals = [
        {"true log": name, "runs": options.true_runs}
        | {
            f"refused at {rows:,} rows": sum(
                bool(complaint(make(rng, rows))) for _ in range(options.true_runs)
            )
            for rows in (300, 5000)
        }
        for name, make in TRUE_LOGS.items()
    ]
    print_table(refusals)
    catches = []
    for name, (make, cause) in FAULTS.items():
        found = [re.search(cause, complaint(make(rng, 5000))) for _ in range(options.runs)]
        catches.append({"false log": name, "runs": options.runs, "caught": sum(map(bool, found))})
    print_table(catches, "5,000 rows")


if __name__ == "__main__":
    main()
