"""Time and peak memory of every public function and every command, on logs of several shapes.

    uv run python -m benchmarks.speed [--shapes 1k 100k] [--jobs learn fit] [--seed 0]

Each figure comes from a process of its own. "python" is the call alone, once imports and compiled
code are loaded; "shell" is the whole command on a CSV file. The peers' timings are in the
benchmarks `estimators`, `learning`, `readers`, `reward_models` and `trees`, which `--peers` runs.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import iswerm
from benchmarks.harness import measure, print_table, run_process


class Shape(NamedTuple):
    rows: int
    features: int = 12
    actions: int = 6
    levels: int = 0
    """Of each of two more columns, of text."""


SHAPES = {
    "1k": Shape(1000),
    "100k": Shape(100_000),
    "1M": Shape(1_000_000),
    "1,000 actions": Shape(100_000, actions=1000),
    "1,000 features": Shape(20_000, features=1000),
    "5,000 levels": Shape(100_000, levels=5000),
}
WITH_PEERS = ("estimators", "learning speed", "readers", "reward_models speed", "trees peers")


def table_of(shape: Shape, seed: int) -> pl.DataFrame:
    """An epsilon-greedy logger that follows one feature, and clicks that follow two others."""
    rng, (rows, features, actions, levels) = np.random.default_rng(seed), shape
    X = rng.normal(size=(features, rows)).round(4)
    favourite = np.floor(X[0] * actions).astype(int) % actions
    action = np.where(rng.random(rows) < 0.3, rng.integers(actions, size=rows), favourite)
    chance = 0.3 + 0.1 * np.tanh(X[1] * np.cos(action) + X[2] * X[3])
    columns: dict[str, Any] = {f"x{j}": values for j, values in enumerate(X)}
    for name in ("shop", "town") if levels else ():
        level = (levels * rng.random(rows) ** 2).astype(int)
        columns[name], chance = name + pl.Series(level).cast(str), chance + 0.05 * (level % 2)
    columns["action"], columns["reward"] = action, (rng.random(rows) < chance).astype(int)
    return pl.DataFrame(columns | {"propensity": 0.3 / actions + 0.7 * (action == favourite)})


class Inputs:
    def __init__(self, folder: Path, rows: int | None = None) -> None:
        self.folder = folder
        self.table = pl.read_parquet(folder / "log.parquet", n_rows=rows)

    @cached_property
    def log(self) -> iswerm.Log:
        return iswerm.Log.from_frame(self.table)

    @cached_property
    def policy(self) -> Any:
        return iswerm.load(self.folder / "policy.json")

    def arrays(self) -> list[Any]:
        return [self.log.X.copy(), self.log.action, self.log.reward, self.log.propensity]

    def feedback(self) -> dict[str, Any]:
        return dict(zip(("context", "action", "reward", "pscore"), self.arrays(), strict=True))

    def scores(self) -> Any:
        return (self.log.action[:, None] % 6 == np.arange(6)) * self.log.reward[:, None]


# A job is the call to time, given its inputs, and the command that does the same.
JOBS: dict[str, tuple[Callable[[Inputs], Callable[[], Any]], str | None]] = {
    "read_log": (lambda i: partial(iswerm.read_log, i.folder / "log.csv"), None),
    "scan_log": (lambda i: partial(iswerm.scan_log, i.folder / "log.parquet"), None),
    "from_frame": (lambda i: partial(iswerm.Log.from_frame, i.table), None),
    "from_arrays": (lambda i: partial(iswerm.Log.from_arrays, *i.arrays()), None),
    "from_obp": (lambda i: partial(iswerm.Log.from_obp, i.feedback()), None),
    "importance_weights": (lambda i: partial(iswerm.importance_weights, i.log), None),
    "evaluate": (
        lambda i: partial(iswerm.evaluate, i.log, "uniform"),
        "evaluate {}/log.csv --policy uniform",
    ),
    "compare each": (
        lambda i: partial(iswerm.compare, i.log, "each"),
        "evaluate {}/log.csv --policy each",
    ),
    "diagnose": (lambda i: partial(iswerm.diagnose, i.log), "diagnose {}/log.csv"),
    "fit": (lambda i: partial(iswerm.fit, i.log), "fit {0}/log.csv --out {0}/model.json"),
    "fit ridge, iswerm": (lambda i: partial(iswerm.fit, i.log, "ridge", "iswerm"), None),
    "learn": (lambda i: partial(iswerm.learn, i.log), "learn {0}/log.csv --out {0}/out"),
    "learn linear": (lambda i: partial(iswerm.learn, i.log, "linear"), None),
    "learn tree": (lambda i: partial(iswerm.learn, i.log, "tree"), None),
    "PolicyTree": (
        lambda i: partial(iswerm.PolicyTree(max_bins=32).fit, i.log.X[:, :12], i.scores()),
        None,
    ),
    "load": (lambda i: partial(iswerm.load, i.folder / "policy.json"), None),
    "predict": (
        lambda i: partial(i.policy.predict, i.table),
        "predict {0}/policy.json {0}/log.csv --out {0}/actions.csv",
    ),
    "simulate": (
        lambda i: partial(iswerm.simulate, i.log.X[:5000], i.log.action[:5000], len(i.table)),
        "simulate {0}/labelled.csv --label action --rounds {1} --out {0}/simulated.parquet",
    ),
}


def time_call(job: str, folder: Path) -> None:
    """In a fresh process. A first call on a few rows loads what the job imports."""
    if job not in ("read_log", "scan_log"):
        JOBS[job][0](Inputs(folder, 300))()
    call = JOBS[job][0](Inputs(folder))
    first = measure(call, 1).wall
    print(first if first > 1 else min(first, measure(call, 2).wall))


def prepare(shape: Shape, folder: Path, seed: int) -> None:
    table = table_of(shape, seed)
    table.write_parquet(folder / "log.parquet")
    table.write_csv(folder / "log.csv")
    table[:5000].drop("reward", "propensity").write_csv(folder / "labelled.csv")
    iswerm.learn(iswerm.Log.from_frame(table[:20_000]), "linear").save(folder / "policy.json")


def main(shapes: list[str], jobs: list[str], seed: int) -> None:
    python, shell = ({job: {"job": job} for job in jobs} for _ in range(2))
    for name in shapes:
        with tempfile.TemporaryDirectory() as folder:
            prepare(SHAPES[name], Path(folder), seed)
            for job in jobs:
                _, peak, printed = run_process(["-m", __spec__.name, "--call", job, folder])
                python[job][name] = f"{float(printed):.3g} ({peak:.0f})"
                if line := JOBS[job][1]:
                    words = [word.format(folder, SHAPES[name].rows) for word in line.split()]
                    seconds, peak, _ = run_process(["-m", "iswerm", *words])
                    shell[job][name] = f"{seconds:.3g} ({peak:.0f})"
                print(name, job, python[job][name], shell[job].get(name, ""), file=sys.stderr)
    for row in python.values() if {"100k", "1M"} <= set(shapes) else ():
        row["1M / 100k"] = round(float(row["1M"].split()[0]) / float(row["100k"].split()[0]), 1)
    print_table(python.values(), "Python: seconds (peak MB of the process).\n")
    print_table((row for row in shell.values() if len(row) > 1), "Shell: seconds (peak MB).\n")
    with tempfile.TemporaryDirectory() as folder:
        lines = ["--help", f"demo --out {folder}", f"reproduce rates --replicates 4 --out {folder}"]
        runs = {line.split()[0]: run_process(["-m", "iswerm", *line.split()]) for line in lines}
    print_table({"command": name, "seconds": s, "peak MB": mb} for name, (s, mb, _) in runs.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        time_call(given.call[0], Path(given.call[1]))
    else:
        main(given.shapes, given.jobs, given.seed)
        for name in WITH_PEERS if given.peers else ():
            subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()], check=True)
