"""Coverage and width of the 95% intervals on bandits with known means.

uv run python -m benchmarks.coverage table [--runs 1000] [--cache FOLDER]
uv run python -m benchmarks.coverage power    # false and true discoveries, rare clicks
uv run python -m benchmarks.coverage hadad    # the test of Hadad and others (2021)
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from joblib import Memory, Parallel, delayed

import iswerm
from benchmarks.bandits import SCENARIOS, Run, Scenario, baselines, hadad_log, play
from benchmarks.harness import geometric_mean, print_table, run_peer

SLOW_RUNS = 100
"""How many of the runs also get betting intervals and Open Bandit Pipeline's bootstrap."""
SEQUENCE_RUNS = 10
NEEDED = 0.935

Found = dict[tuple[str, str], list[tuple[float, float, float]]]
"""(lower, upper, truth) of every run, by target and method."""


def measure_scenario(scenario: Scenario, runs: int, seed: int, peers: bool = False) -> Found:
    found: Found = defaultdict(list)
    targets, kept = scenario.targets(), []
    truths = {name: scenario.truth(target) for name, target in targets.items()}
    for number in range(runs):
        run = play(scenario, [seed, number])
        policies = {name: run.policy(target) for name, target in targets.items()}
        ways: dict[str, dict[str, Any]] = {"value": {}, "gain": {"baseline": "logger"}}
        if number < SLOW_RUNS and peers:
            kept.append(run)
            if scenario.bounds:
                ways |= {"betting": {"estimator": "betting"}, "anytime": {"anytime": True}}
        for method, options in ways.items():
            for name, policy in policies.items():
                e = iswerm.evaluate(run.log, policy, **options)
                truth = truths[name] - run.logger_value * (method == "gain")
                found[name, method].append((e.lower, e.upper, truth))
                if method == "value" and e.effective_sample_size >= 100:
                    found[name, "100 effective rows"].append((e.lower, e.upper, truth))
        for method, intervals in baselines(run, list(targets.values())).items():
            for name, interval in zip(targets, intervals, strict=True):
                found[name, method].append((*interval, truths[name]))
        for method, interval in _learned(scenario, run).items():
            found["learned", method].append(interval)
    for peer, some in (("obp", kept), ("estimators", kept[:SEQUENCE_RUNS])):
        if some and (peer == "obp" or scenario.bounds):
            for name, intervals in _peer(peer, scenario, some).items():
                found[name, peer] = [(*interval, truths[name]) for interval in intervals]
    return dict(found)


def _learned(scenario: Scenario, run: Run) -> dict[str, tuple[float, float, float]]:
    """Without contexts this is the default: one action, chosen and judged on the same rows."""
    result = iswerm.learn(run.log, "linear" if run.log.features else "auto")
    visitors = {"visitor": [str(context) for context in range(len(scenario.means))]}
    truth = scenario.truth(result.policy.predict_proba(visitors))
    earned = np.repeat(
        (run.policies * scenario.values).sum(axis=2).mean(axis=1), np.diff(run.edges)
    )
    gain = truth - earned[-result.holdout_rows :].mean()
    return {
        "value": (result.value.lower, result.value.upper, truth),
        "gain": (result.gain.lower, result.gain.upper, gain),
    }


def _peer(peer: str, scenario: Scenario, runs: list[Run]) -> dict[str, Any]:
    targets = scenario.targets()
    arrays = {
        "action": [run.log.action for run in runs],
        "reward": [run.log.reward for run in runs],
        "propensity": [run.log.propensity for run in runs],
        "context": [run.context for run in runs],
        "targets": list(targets.values()),
    }
    done = run_peer(peer, "interval_peers", arrays, peer=peer, bounds=scenario.bounds)
    return {} if done is None else dict(zip(targets, done["intervals"], strict=True))


def coverage(intervals: Any) -> float:
    lower, upper, truth = np.array(intervals).T
    return float(np.mean((lower <= truth + 1e-12) & (truth - 1e-12 <= upper)))


def width(intervals: Any) -> float:
    """The median, since a few intervals on unbounded rewards are infinite."""
    lower, upper, _ = np.array(intervals).T
    return float(np.median(np.nan_to_num(upper - lower, nan=np.inf, posinf=np.inf)))


def table(runs: int, seed: int, cache: Path | None, peers: bool) -> None:
    job = delayed(Memory(cache, verbose=0).cache(measure_scenario))
    results = Parallel(-1)(job(scenario, runs, seed, peers) for scenario in SCENARIOS)
    cells, ratios, infinite = [], defaultdict(list), 0
    for scenario, found in zip(SCENARIOS, results, strict=True):
        for target in (*scenario.targets(), "learned"):
            own = {method: found[name, method] for name, method in found if name == target}
            covered = ("value", "gain", "aipw", "stablevar", "cadr", "obp", "betting", "anytime")
            cell = {"scenario": scenario.name, "target": target}
            cell |= {method: round(coverage(own[method]), 3) for method in covered if method in own}
            cells.append(cell | {"width": width(own["value"])})
            infinite += sum(math.isinf(b - a) for a, b, _ in own.get("100 effective rows", ()))
            if cell.get("stablevar", 0) >= NEEDED:
                ratio = cells[-1]["width / StableVar's"] = width(own["value"]) / width(
                    own["stablevar"]
                )
                ratios["default / StableVar, where that covers"].append(ratio)
            for method in ("value", "betting", "anytime") if "estimators" in own else ():
                ratio = width(own[method][:SEQUENCE_RUNS]) / width(own["estimators"])
                ratios[f"{method.replace('value', 'default')} / vw-estimators"].append(ratio)
    print_table(cells, f"Coverage in {runs:,} runs; {SLOW_RUNS} for obp, betting and anytime.")
    print_table(
        {"widths": name, "cells": len(r), "geometric mean": geometric_mean(r), "largest": max(r)}
        for name, r in ratios.items()
    )
    ours = [cell[method] for cell in cells for method in ("value", "gain")]
    error = math.sqrt(NEEDED * (1 - NEEDED) / runs)
    chance = NEEDED + error * NormalDist().inv_cdf(0.05 / len(ours))
    print(
        f"\nOf {len(ours)} coverages the least is {min(ours):.3f}; {sum(c < NEEDED for c in ours)} "
        f"are under {NEEDED}, and {sum(c < chance for c in ours)} under {chance:.3f}, which chance "
        f"would not explain. Infinite with 100 effective rows: {infinite}."
    )


def power(runs: int, seed: int) -> None:
    def logs(scenario: Scenario) -> Any:
        return (play(scenario, [seed, number]).log for number in range(runs))

    tied = [[0.3] * 3] * 3
    rows = []
    for scenario in (
        Scenario("tied, no contexts", "thompson", tied[:1], "binary", 2000, 1, 0.5),
        Scenario("tied, contexts", "thompson", tied, "binary", 2000, 1, 0.5),
        Scenario("tied, contexts, Gaussian", "greedy", tied, "gaussian", 2000, 1, 1 / 3),
    ):
        share = np.mean([iswerm.learn(log, "linear").verdict == "better" for log in logs(scenario)])
        rows.append({"measure": f"learn says better: {scenario.name}", "found": share})
    apart = Scenario("", "thompson", [[0.3, 0.3, 0.4]], "binary", 2000, 0.15)
    gains = (iswerm.evaluate(log, "always:2", baseline="always:0") for log in logs(apart))
    share = np.mean([gain.lower > 0 for gain in gains])
    rows.append({"measure": "0.4 shown better than 0.3, Thompson, T = 2,000", "found": share})
    rare = Scenario("", "fixed", [[0.005, 0.005]], "binary", 10_000, declares_floor=False)
    upper = np.mean([iswerm.evaluate(log, "always:0").upper for log in logs(rare)])
    print_table([*rows, {"measure": "mean upper end at a rate of 0.005", "found": upper}])


def hadad(runs: int, seed: int) -> None:
    ways: dict[str, dict[str, str]] = {
        "unweighted (published: 0.137)": {"estimator": "aipw"},
        "constant allocation (0.101)": {"estimator": "stabilized", "allocation": "constant"},
        "two-point allocation (0.077)": {"estimator": "stabilized", "allocation": "two_point"},
        "default": {},
    }
    found = defaultdict(list)
    for number in range(runs):
        log = hadad_log([seed, number])
        for name, options in ways.items():
            found[name].append(iswerm.evaluate(log, "always:0", **options))
    print_table(
        {
            "estimator": name,
            "root mean squared error": np.sqrt(np.mean([(e.value - 0.9) ** 2 for e in estimates])),
            "coverage": coverage([(e.lower, e.upper, 0.9) for e in estimates]),
        }
        for name, estimates in found.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("table", "power", "hadad"))
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=3, help="0 to 2 served for tuning")
    parser.add_argument("--cache", type=Path, help="a folder from which a stopped run goes on")
    parser.add_argument("--no-peers", action="store_true")
    given = parser.parse_args()
    if given.what == "table":
        table(given.runs, given.seed, given.cache, not given.no_peers)
    else:
        {"power": power, "hadad": hadad}[given.what](given.runs, given.seed)
