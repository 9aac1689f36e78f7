"""The accuracy of `fit`'s defaults against ISWERM, and the speed of `fit` against scikit-learn.

uv run python -m benchmarks.reward_models accuracy --cc18 FOLDER --results runs.jsonl
uv run python -m benchmarks.reward_models speed
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import iswerm
from benchmarks.harness import geometric_mean, measure, print_table
from benchmarks.tasks import HALVES, NOISE, Task, make, smooth, tasks
from iswerm.progress import track
from iswerm.rewards.design import learn_design

TEST_ROWS = 50_000
LARGEST_RATIO = 100
"""A task that the default learns by heart would else make a geometric mean endless."""
PENALTIES = 10 ** np.arange(0, 5.1, 0.5)


def replicate(task: Task, reward: str, rounds: int, seed: int, unseen: bool) -> dict[str, float]:
    """Squared errors against the true means, over all actions."""
    log, X, means = make(task, rounds, reward, seed, unseen, TEST_ROWS)

    def error(model: Any) -> float:
        return float(np.mean((model.mean.predict(X) - means) ** 2))

    Z = learn_design(log).dense(X)
    best_linear = float(np.mean((Z @ np.linalg.lstsq(Z, means, rcond=1e-9)[0] - means) ** 2))
    default = iswerm.fit(log)
    return {
        "best_linear": best_linear,
        "default": error(default),
        "ridge_auto": error(iswerm.fit(log, "ridge", outcome=default)),
        "ridge": error(iswerm.fit(log, "ridge", "iswerm")),
        "ridge_oracle": min(
            error(iswerm.fit(log, "ridge", "iswerm", penalty=p)) for p in PENALTIES
        ),
        "lasso": error(iswerm.fit(log, "lasso", "iswerm")),
        "tree": error(iswerm.fit(log, "tree", "iswerm", min_leaf=1)),
    }


def accuracy(options: argparse.Namespace) -> None:
    """Each run is appended to the results file, and is not repeated if it is there."""
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    done, runs = [json.loads(line) for line in lines], []
    plan = [
        (task, reward, seed)
        for seed in range(options.seeds)
        for task in tasks(options.cc18, options.half)
        for reward in NOISE
    ]
    for task, reward, seed in track(plan, "Fitting"):
        key = {"task": task.name, "suite": task.suite, "reward": reward, "seed": seed}
        key |= {"rounds": options.rounds, "unseen": options.unseen}
        run = next((run for run in done if key.items() <= run.items()), None)
        if run is None:
            run = key | replicate(task, reward, options.rounds, seed, options.unseen)
            with options.results.open("a") as results:
                print(json.dumps(run), file=results)
        runs.append(run)
    summarise(pl.DataFrame(runs))


def summarise(runs: pl.DataFrame) -> None:
    def excess(name: str) -> pl.Expr:
        return (pl.col(name) - pl.col("best_linear")).mean()

    rivals = pl.min_horizontal(pl.col(name).mean() for name in ("ridge", "lasso", "tree"))
    ratios = {
        "excess vs CV ridge": excess("ridge") / excess("ridge_auto"),
        "excess vs oracle ridge": excess("ridge_oracle") / excess("ridge_auto"),
        "error vs best of three": rivals / pl.col("default").mean(),
    }
    by_task = runs.group_by("suite", "reward", "task", maintain_order=True).agg(
        **{name: ratio.clip(upper_bound=LARGEST_RATIO) for name, ratio in ratios.items()}
    )
    print_table(by_task.iter_rows(named=True), "How many times lower than ISWERM's.")
    groups = [*by_task.group_by("suite", "reward", maintain_order=True)]
    groups += [
        (("both", *key), part) for key, part in by_task.group_by("reward", maintain_order=True)
    ]
    for caption, average in (("Geometric means.", geometric_mean), ("Worst task.", min)):
        rows = (
            {"suite": suite, "reward": reward} | {name: average(part[name]) for name in ratios}
            for (suite, reward), part in groups
        )
        print_table(rows, caption)


def speed(options: argparse.Namespace) -> None:
    """At 20 features and 10 actions. scikit-learn's time leaves out building its design."""
    from sklearn.linear_model import LassoCV, RidgeCV

    log = make(
        Task("speed", "synthetic", "report", smooth(20, 10, 0.5)), options.rounds, "binary", 0
    ).log
    Z, weight = learn_design(log).dense(log.X), iswerm.importance_weights(log)
    own = (np.eye(10)[log.action][:, :, None] * Z[:, None, :]).reshape(len(log), -1)
    design, rows = np.hstack([Z[:, 1:], own]), []
    for name, peer in (("ridge", RidgeCV(cv=4)), ("lasso", LassoCV(cv=4))):
        ours = measure(lambda name=name: iswerm.fit(log, name, "iswerm"), 5)
        theirs = measure(lambda peer=peer: peer.fit(design, log.reward, weight / weight.mean()), 2)
        times = {"seconds": ours.wall, "CPU seconds": ours.cpu, "scikit-learn seconds": theirs.wall}
        rows.append(
            {"model": name, "weighting": "iswerm", **times, "ratio": theirs.wall / ours.wall}
        )
    for name in ("auto", "ridge"):
        ours = measure(lambda name=name: iswerm.fit(log, name), 2)
        rows.append(
            {"model": name, "weighting": "auto", "seconds": ours.wall, "CPU seconds": ours.cpu}
        )
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("accuracy", "speed"))
    parser.add_argument("--cc18", type=Path, help="a folder of ID_NAME.parquet tables")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--rounds", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--unseen", action="store_true", help="test on contexts not in the log")
    parser.add_argument("--results", type=Path, default=Path("reward_models.jsonl"))
    arguments = parser.parse_args()
    {"accuracy": accuracy, "speed": speed}[arguments.what](arguments)
