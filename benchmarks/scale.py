"""Logs larger than memory: time and peak memory at a size and at a tenth of it.

    uv run python -m benchmarks.scale FOLDER [--rows 100000000]

FOLDER gets Parquet parts of 10 features and 5 actions, about 5 GB for 100,000,000 rows.
"""

import argparse
import json
import pickle
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import polars as pl

import iswerm
from benchmarks.harness import measure, print_table, run_process
from iswerm.log import scan

PART_ROWS = 1_000_000
COMMANDS = {
    "evaluate, ipw": "evaluate {} --policy uniform --estimator ipw",
    "evaluate, default": "evaluate {} --policy always:1",
    "diagnose": "diagnose {}",
    "fit, linear": "fit {} --model linear --weighting iswerm",
    "learn, depth 2": "learn {} --policy tree --depth 2",
}


def write_parts(folder: Path, count: int) -> None:
    """Every tenth of the parts has its own folder, so that the first is a log by itself."""
    for number in range(count):
        file = folder / f"tenth-{10 * number // count}" / f"part-{number}.parquet"
        if file.exists():
            continue
        rng = np.random.default_rng(number)
        X = rng.standard_normal((10, PART_ROWS), np.float32)
        epsilon = np.float64(0.2) + 0.6 * rng.random(PART_ROWS, np.float32)
        favourite, explores = (X[2] > 0) * 4, rng.random(PART_ROWS) < epsilon
        action = np.where(explores, rng.integers(5, size=PART_ROWS), favourite)
        chance = 0.1 + 0.05 * (action == 2 * (X[0] > 0) + (X[1] > 0.5))
        columns = {f"x{j}": values for j, values in enumerate(X)} | {
            "action": action,
            "reward": (rng.random(PART_ROWS) < chance).astype(float),
            "propensity": epsilon / 5 + (1 - epsilon) * (action == favourite),
        }
        file.parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame(columns).write_parquet(file)


def commands(folder: Path) -> None:
    rows = []
    for name, line in COMMANDS.items():
        runs = [
            run_process(["-m", "iswerm", *(part.format(log) for part in line.split()), "--json"])
            for log in (folder / "tenth-0", folder)
        ]
        (tenth, _, _), (seconds, peak, printed) = runs
        row = {"command": name, "rows": f"{json.loads(printed)['rows']:,}", "seconds": seconds}
        rows.append(row | {"peak MB": peak, "a tenth, s": tenth, "ratio": seconds / tenth})
    print_table(rows, "From the shell, opening and checking the log included.")


def beside_polars(folder: Path) -> None:
    columns = pl.scan_parquet(folder / "*/*.parquet").select("action", "reward", "propensity")
    reading = measure(lambda: columns.collect().height).wall
    opening = measure(lambda: iswerm.scan_log(folder), 2)
    scoring = measure(lambda: iswerm.evaluate(opening.value, "uniform", "ipw"), 2).wall
    times = {"polars reads 3 columns": reading, "evaluate, ipw": scoring, "scan_log": opening.wall}
    print_table({"step": step, "seconds": s, "ratio": s / reading} for step, s in times.items())


def traffic(folder: Path) -> None:
    """What would cross the network, by pickling each task and result as Dask would."""
    sent = {"function": 0, "tasks": 0, "results": 0}

    def counted(function: Any, items: Any) -> Any:
        sent["function"] += len(cloudpickle.dumps(function))
        for item in items:
            sent["tasks"] += len(pickle.dumps(item))
            sent["results"] += len(pickle.dumps(result := function(item)))
            yield result

    log, rows = iswerm.scan_log(folder / "tenth-0"), []
    scan.map_anywhere = counted
    for name, job in {
        "evaluate": lambda: iswerm.evaluate(log, "always:1"),
        "fit, linear": lambda: iswerm.fit(log, "linear", "iswerm"),
        "learn, depth 2": lambda: iswerm.learn(log, "tree"),
    }.items():
        sent.update(dict.fromkeys(sent, 0))
        job()
        per_part = {f"{k}, kB": sent[k] / 1e3 / len(log) * PART_ROWS for k in ("tasks", "results")}
        rows.append({"job": name, "once per worker, kB": sent["function"] / 1e3} | per_part)
    print_table(rows, f"Tasks and results per part of {PART_ROWS:,} rows.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000_000)
    given = parser.parse_args()
    write_parts(given.folder, max(given.rows // PART_ROWS, 10))
    for part in (commands, beside_polars, traffic):
        part(given.folder)
