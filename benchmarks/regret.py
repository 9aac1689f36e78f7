"""Regret of `learn` on contexts that the log never showed, beside the peers' learners.

    uv run python -m benchmarks.regret --cc18 FOLDER --cache regret.jsonl

Every learner trains on the whole log. Results are kept in the cache, so a run can be resumed;
delete a learner's lines to run it again. Ours are `auto` or any policy, with options after it, as
in `tree,depth=3,scores=ipw`.
"""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import iswerm
from benchmarks.harness import geometric_mean, print_table
from benchmarks.learners import PEERS, regret, run_learner
from benchmarks.tasks import HALVES, NOISE, Case, Task, make, tasks

FLOOR = 0.001
"""Smaller mean regrets count as this, or one task without a mistake would decide the mean."""
PEER_BATCH = 48


class Run(NamedTuple):
    task: str
    rounds: int
    reward: str
    seed: int


Results = dict[tuple[str, Run], dict[str, float]]


def run_ours(learner: str, case: Case) -> dict[str, float]:
    policy, *settings = learner.split(",")
    pairs = (setting.split("=") for setting in settings)
    options = {name: text if name == "scores" else json.loads(text) for name, text in pairs}
    start = time.process_time()
    learned = iswerm.learn(case.log, policy, holdout=0, **options).policy
    seconds = time.process_time() - start
    picks = learned.predict_proba(case.log.schema.decode(case.X)).argmax(axis=1)
    return {"regret": regret(case.means, picks), "cpu": seconds}


def measure_missing(
    learner: str, runs: Sequence[Run], by_name: dict[str, Task]
) -> Iterator[tuple[Run, dict[str, float]]]:
    size = PEER_BATCH if learner in PEERS else 1
    for start in range(0, len(runs), size):
        batch = runs[start : start + size]
        cases = [make(by_name[run.task], run.rounds, run.reward, run.seed) for run in batch]
        found = run_learner(learner, cases) if learner in PEERS else [run_ours(learner, *cases)]
        if not found:
            return
        yield from zip(batch, found, strict=True)


def collect(learners: list[str], runs: list[Run], chosen: list[Task], cache: Path) -> Results:
    results: Results = {}
    for line in cache.read_text().splitlines() if cache.exists() else ():
        learner, run, result = json.loads(line)
        results[learner, Run(*run)] = result
    for learner in learners:
        missing = [run for run in runs if (learner, run) not in results]
        for run, result in measure_missing(learner, missing, {t.name: t for t in chosen}):
            results[learner, run] = result
            with cache.open("a") as file:
                file.write(json.dumps([learner, run, result]) + "\n")
    return results


def summarise(results: Results, learners: list[str], runs: list[Run], chosen: list[Task]) -> None:
    learners = [name for name in learners if all((name, run) in results for run in runs)]
    seeds = sorted({run.seed for run in runs})
    cells = {
        run[:3]: {
            name: np.array([results[name, run._replace(seed=s)]["regret"] for s in seeds])
            for name in learners
        }
        for run in runs
    }
    print_table(
        {"task": task, "rounds": rounds, "reward": reward} | {n: r.mean() for n, r in cell.items()}
        for (task, rounds, reward), cell in cells.items()
    )
    suite_of = {task.name: task.suite for task in chosen}
    groups: dict[tuple[Any, ...], list[Any]] = {}
    for (task, rounds, reward), cell in cells.items():
        for kind in (reward, "both"):
            groups.setdefault((rounds, suite_of[task], kind), []).append(cell)
    print()
    print_table(
        (
            {"rounds": rounds, "suite": suite, "reward": kind}
            | {n: geometric_mean(max(c[n].mean(), FLOOR) for c in group) for n in learners}
            for (rounds, suite, kind), group in sorted(groups.items())
        ),
        "Geometric mean over the tasks of the mean regret over the seeds.",
    )
    seconds = {n: np.mean([results[n, run]["cpu"] for run in runs]) for n in learners}
    print("\nMean CPU seconds:", ", ".join(f"{n} {s:.2f}" for n, s in seconds.items()), "\n")
    if peers := [name for name in learners[1:] if name in PEERS]:
        losses = [_loss(key, cell, learners[0], peers) for key, cell in cells.items()]
        caption = f"Where {learners[0]} is over 10% above the best peer."
        print_table((loss for loss in losses if loss["ratio"] > 1.1), caption)


def _loss(
    key: tuple[Any, ...], cell: dict[str, Any], ours: str, peers: list[str]
) -> dict[str, Any]:
    best = min(peers, key=lambda name: cell[name].mean())
    excess = cell[ours] - 1.1 * cell[best]
    error = excess.std(ddof=1) / np.sqrt(len(excess)) if len(excess) > 1 else np.inf
    return dict(zip(Run._fields, key, strict=False)) | {
        "peer": best,
        "ratio": max(cell[ours].mean(), FLOOR) / max(cell[best].mean(), FLOOR),
        "beyond two standard errors": "yes" if excess.mean() > 2 * error else "no",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cc18", type=Path, help="folder of labelled Parquet tables")
    parser.add_argument("--half", choices=HALVES, default="report")
    parser.add_argument("--learners", nargs="+", default=["auto", *PEERS])
    parser.add_argument("--rounds", nargs="+", type=int, default=[2000, 20000])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, required=True)
    given = parser.parse_args()
    chosen = tasks(given.cc18, given.half)
    names = [task.name for task in chosen]
    runs = [Run(*run) for run in product(names, given.rounds, NOISE, range(given.seeds))]
    summarise(collect(given.learners, runs, chosen, given.cache), given.learners, runs, chosen)


if __name__ == "__main__":
    main()
