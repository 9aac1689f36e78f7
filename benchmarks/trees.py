"""Exact policy trees beside fastpolicytree, pystreed and policytree, on one thread.

    uv run python -m benchmarks.trees peers [--limit 60]
    uv run python -m benchmarks.trees reach

The R peers run where `Rscript` has them. A peer is stopped at twice the time of the fastest so far.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import PEER_SCRIPTS, geometric_mean, measure, print_table, run_peer
from iswerm import PolicyTree

LEVELS = {"continuous": (10, None), "32 levels": (10, 32), "16 levels": (10, 16), "binary": (30, 2)}
WORKLOADS = [
    *(("continuous", rows, 2) for rows in (2000, 10_000, 100_000)),
    *((kind, rows, 2) for kind in ("32 levels", "binary") for rows in (2000, 10_000, 100_000)),
    *((kind, rows, 3) for kind in ("32 levels", "binary") for rows in (2000, 10_000, 100_000)),
    ("16 levels", 100_000, 2),
    ("16 levels", 2000, 3),
    ("16 levels", 10_000, 3),
]
REACH = [
    ("continuous", 100_000, 2, None),
    ("continuous", 1_000_000, 3, 32),
    ("continuous", 2000, 3, None),
]
STARTING_SECONDS = 3


def workload(kind: str, rows: int, seed: int = 0, actions: int = 3, signal: float = 1) -> Any:
    rng, (features, levels) = np.random.default_rng(seed), LEVELS[kind]
    U, scores = rng.random((rows, features)), np.zeros((rows, actions))
    scores[:, 1] = signal * (U[:, 0] - U[:, 1])
    scores[:, 2] = signal * ((U[:, 2] > 0.5) * (U[:, 3] > 0.5) - 0.25)
    logged = rng.integers(actions, size=rows)
    scores[np.arange(rows), logged] += 3 * rng.standard_normal(rows)
    return U if levels is None else np.floor(levels * U), scores


@cache
def has_r_package(name: str) -> bool:
    check = ["Rscript", "-e", f"library({name})"]
    found = (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )
    if not found:
        print(f"The R package {name} is not installed, and is left out.")
    return found


def run_r(name: str, X: Any, scores: Any, depth: int, limit: float) -> dict[str, float] | None:
    if not has_r_package(name):
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.hstack([X, scores]).tofile(data := Path(folder) / "rows")
        arguments = [PEER_SCRIPTS / "tree_peers.R", name, data, *X.shape, scores.shape[1], depth]
        try:
            printed = subprocess.check_output(["Rscript", *map(str, arguments)], timeout=limit)
        except subprocess.TimeoutExpired:
            return None
    return dict(zip(("cpu", "value"), map(float, printed.split()[-2:]), strict=True))


def fastest_peer(kind: str, X: Any, scores: Any, depth: int, limit: float) -> dict[str, Any]:
    best: dict[str, Any] = {}
    names = ["fastpolicytree", "policytree"]
    if kind != "continuous":  # There pystreed searches a grid, which is another problem.
        names.insert(depth < 3, "pystreed")
    for name in names:
        patience = STARTING_SECONDS + min(limit, 2 * best.get("cpu", limit))
        if name == "pystreed":
            arrays = {"X": X, "scores": scores}
            found = run_peer(name, "streed_tree", arrays, patience + STARTING_SECONDS, depth=depth)
        else:
            found = run_r(name, X, scores, depth, patience)
        if found and found["cpu"] < best.get("cpu", np.inf):
            best = {"peer": name, **found}
    return best


def peers(limit: float) -> None:
    rows = []
    for kind, size, depth in WORKLOADS:
        X, scores = workload(kind, size)
        ours = measure(partial(PolicyTree(depth).fit, X, scores), 5 if size < 100_000 else 2)
        row = {"features": kind, "rows": size, "depth": depth, "ms": 1000 * ours.cpu}
        row["optimum"] = f"{ours.value.value_:.6f}"
        if best := fastest_peer(kind, X, scores, depth, limit):
            row |= {"fastest peer": best["peer"], "its value": f"{best['value']:.6f}"}
            row |= {"its ms": 1000 * best["cpu"], "ratio": best["cpu"] / ours.cpu}
        rows.append(row)
    print_table(rows, f"CPU time. Where there is no peer, none finished in {limit:g} s.")
    if ratios := [row["ratio"] for row in rows if "ratio" in row]:
        print(f"Geometric mean {geometric_mean(ratios):.1f}; least {min(ratios):.1f}.")


def reach() -> None:
    rows = []
    for kind, size, depth, bins in REACH:
        for scores, options in (
            ("signal", {}),
            ("noise", {"signal": 0}),
            ("20 actions", {"actions": 20}),
        ):
            fit = partial(PolicyTree(depth, max_bins=bins).fit, *workload(kind, size, 1, **options))
            row = {"rows": size, "depth": depth, "bins": bins, "scores": scores}
            row["seconds"] = measure(fit, 1).wall
            if not options:
                os.environ["ISWERM_THREADS"] = "2"
                row["speed-up on 2 threads"] = row["seconds"] / measure(fit, 1).wall
                os.environ["ISWERM_THREADS"] = "1"
            rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("peers", "reach"))
    parser.add_argument("--limit", type=float, default=60, help="seconds for a peer")
    given = parser.parse_args()
    os.environ["ISWERM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    PolicyTree(2).fit(*workload("continuous", 500))  # Compiles.
    peers(given.limit) if given.what == "peers" else reach()
