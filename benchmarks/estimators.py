"""Estimators with intervals beside Open Bandit Pipeline and vw-estimators, on one thread.

uv run python -m benchmarks.estimators [--rows 1000000]
"""

import argparse
import os
import tracemalloc
from typing import Any

import numpy as np

import iswerm
from benchmarks.harness import measure, print_table, run_peer, run_process
from benchmarks.learning import workload

MANY_ACTIONS = (
    "import numpy as np, iswerm; a = np.arange(10**6) % 1000;"
    "log = iswerm.Log.from_arrays(None, a, a < 10, np.full(10**6, 0.001));"
    "print([iswerm.evaluate(log, p).value for p in ('uniform', 'always:3', 'always:500')])"
)


def inputs(rows: int, features: int = 20, actions: int = 10) -> dict[str, Any]:
    """A log without its features, predictions, and a policy that is 0.1-greedy on those."""
    log = workload(1, rows, features, actions).log
    predictions = np.random.default_rng(1).random((rows, actions))
    policy = np.full((rows, actions), 0.1 / actions)
    policy[np.arange(rows), predictions.argmax(axis=1)] += 0.9
    logged = {name: getattr(log, name) for name in ("action", "reward", "propensity")}
    return logged | {"policy": policy, "predictions": predictions}


def main(rows: int) -> None:
    arrays = inputs(rows)

    def make() -> iswerm.Log:
        return iswerm.Log.from_arrays(
            None, *(arrays[k] for k in ("action", "reward", "propensity"))
        )

    log, policy = make(), arrays["policy"]

    def three() -> list[float]:
        given = {"reward_predictions": arrays["predictions"]}
        return [iswerm.evaluate(log, policy, e, **given).value for e in ("ipw", "snipw", "aipw")]

    def sequence() -> list[float]:
        found = iswerm.evaluate(log, policy, "betting", anytime=True)
        return [found.lower, found.upper]

    table = []
    for name, job, peer in (
        ("ipw, snipw and aipw", three, "obp"),
        ("betting sequence", sequence, "estimators"),
        ("making and checking the log", make, None),
    ):
        ours = measure(job, 5)
        tracemalloc.start()
        job()
        row = {"job": name, "ms": 1000 * ours.cpu, "MB": tracemalloc.get_traced_memory()[1] / 1e6}
        tracemalloc.stop()
        if peer and (theirs := run_peer(peer, "estimator_peers", arrays, peer=peer)):
            row |= {"peer": peer, "its ms": 1000 * theirs["cpu"], "ratio": theirs["cpu"] / ours.cpu}
            print(f"{name}: {np.round(ours.value, 6)}; {peer}: {np.round(theirs['found'], 6)}")
        table.append(row)
    print_table(table, f"CPU time on {rows:,} rows and 10 actions; memory added to the inputs.")
    seconds, peak, printed = run_process(["-c", MANY_ACTIONS])
    print(
        f"\n1,000,000 rows, 1,000 actions: {printed} in {seconds:.2f} s and {peak:.0f} MB in all."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    os.environ["ISWERM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    main(parser.parse_args().rows)
