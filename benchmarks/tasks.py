"""Bandit problems with known mean rewards, split once into those to tune on and those to report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
import polars as pl

from iswerm.log.core import Log
from iswerm.results.base import Floats
from iswerm.rewards.linear import sigmoid
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import run_bandit

HALVES = ("tune", "report")
NOISE = {"binary": 0.0, "noisy": 1.0}
TEST_ROWS = 5000
UNSEEN_SHARE = 0.3

World = Callable[[np.random.Generator, int], tuple[Floats, Floats]]
"""Draws a problem, then that many contexts with their (rows, actions) mean rewards."""


@dataclass(frozen=True)
class Task:
    name: str
    suite: str
    half: str
    source: Path | World


class Case(NamedTuple):
    log: Log
    X: Floats
    """Test contexts, encoded as `log.X` is; `log.schema.decode` gives the user's form."""
    means: Floats


def smooth(features: int, actions: int, bend: float) -> World:
    """Logistic in the features, with waves of height `bend`."""

    def draw(rng: np.random.Generator, rows: int) -> tuple[Floats, Floats]:
        slopes, waves = rng.normal(size=(2, features, actions)) / np.sqrt(features)
        levels = rng.normal(-0.5, 0.3, actions)
        waves[4:] = 0
        X = rng.normal(size=(rows, features))
        return X, sigmoid(levels + 1.5 * X @ slopes + bend * np.sin(np.sqrt(features) * X @ waves))

    return draw


def segments(features: int, actions: int, lift: float) -> World:
    """A large common effect; each action adds `lift` in one segment of two features."""

    def draw(rng: np.random.Generator, rows: int) -> tuple[Floats, Floats]:
        slopes = rng.normal(size=features) / np.sqrt(features)
        pairs = np.array([rng.choice(features, 2, replace=False) for _ in range(actions)])
        cuts, sides = rng.uniform(-0.5, 0.5, pairs.shape), rng.choice([-1, 1], pairs.shape)
        X = rng.normal(size=(rows, features))
        common = sigmoid(2 * X @ slopes + X[:, 0] * X[:, 1] + np.abs(X[:, 2]) - 0.8)
        inside = ((X[:, pairs] - cuts) * sides > 0).all(axis=2)
        return X, 0.05 + 0.75 * common[:, None] + lift * inside

    return draw


def skewed(features: int, actions: int, skew: float) -> World:
    """Log-normal features on wildly different scales, which act through their logarithms."""

    def draw(rng: np.random.Generator, rows: int) -> tuple[Floats, Floats]:
        scales = 10 ** rng.uniform(-2, 4, features)
        latent, means = smooth(features, actions, 0.5)(rng, rows)
        return scales * np.exp(skew * latent), means

    return draw


SYNTHETIC = {
    "tune": {
        "smooth-10x5": smooth(10, 5, 0.0),
        "wavy-8x3": smooth(8, 3, 1.0),
        "segments-10x4": segments(10, 4, 0.1),
        "segments-6x2": segments(6, 2, 0.05),
        "skewed-8x4": skewed(8, 4, 1.0),
        "skewed-12x2": skewed(12, 2, 1.5),
    },
    "report": {
        "smooth-20x10": smooth(20, 10, 0.0),
        "wavy-12x4": smooth(12, 4, 1.5),
        "segments-15x5": segments(15, 5, 0.08),
        "segments-8x3": segments(8, 3, 0.15),
        "skewed-10x6": skewed(10, 6, 1.2),
        "skewed-6x3": skewed(6, 3, 2.0),
    },
}


def tasks(cc18: Path | None = None, half: str | None = None) -> list[Task]:
    """The tables `ID_NAME.parquet` of `cc18`, halved alternately by id; the synthetic tasks."""
    paths = [] if cc18 is None else Path(cc18).glob("*.parquet")
    by_id = sorted(paths, key=lambda path: int(path.stem.partition("_")[0]))
    found = [
        Task(path.stem.partition("_")[2], "cc18", HALVES[number % 2], path)
        for number, path in enumerate(by_id)
    ]
    for side, worlds in SYNTHETIC.items():
        found += [Task(name, "synthetic", side, world) for name, world in worlds.items()]
    return [task for task in found if half in (None, task.half)]


def make(
    task: Task, rounds: int, reward: str, seed: int, unseen: bool = True, test_rows: int = TEST_ROWS
) -> Case:
    """A log of the paper's epsilon-greedy logger, and contexts to test on.

    Synthetic contexts never recur. A table's do: with `unseen`, 30% of its distinct contexts are
    kept from the logger for the test; without, the test is the whole table, as in the paper.
    """
    rng = np.random.default_rng([crc32(task.name.encode()), seed])
    if not isinstance(task.source, Path):
        X, means = task.source(rng, rounds + test_rows)
        world = Environment.from_means(X[:rounds], means[:rounds])
        run = run_bandit(world, rounds, noise=NOISE[reward], redraw=False, seed=seed)
        return Case(run.log, X[rounds:], means[rounds:])
    table = Environment.from_labels(pl.read_parquet(task.source), "class")
    shown = tested = np.ones(len(table), dtype=bool)
    if unseen:
        contexts, context = table.distinct
        tested = (rng.random(len(contexts)) < UNSEEN_SHARE)[context]
        shown = ~tested
    world = replace(table, X=table.X[shown], kind=table.kind[shown])
    run = run_bandit(world, rounds, noise=NOISE[reward], seed=seed)
    return Case(run.log, table.X[tested], table.means[table.kind[tested]])
