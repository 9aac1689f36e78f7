"""The peers' policy learners, as the regret and learning benchmarks run them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.harness import run_peer
from benchmarks.tasks import Case
from iswerm.results.base import Floats
from iswerm.rewards.design import learn_design

PEERS = ("obp", "vowpalwabbit", "econml")


def regret(means: Floats, picks: Any) -> float:
    """Mean reward lost against the best action in each context."""
    return float(np.mean(means.max(axis=1) - means[np.arange(len(means)), picks]))


def run_learner(peer: str, cases: Sequence[Case], repeats: int = 1) -> list[dict[str, float]]:
    """Regret and CPU seconds on each case, given one-hot, standardised features.

    Empty if the peer is not installed.
    """
    arrays = {}
    for number, (log, X, _) in enumerate(cases):
        design = learn_design(log)
        arrays |= {
            f"X{number}": design.dense(log.X)[:, 1:],
            f"action{number}": log.action.astype(np.int64),
            f"reward{number}": log.reward,
            f"propensity{number}": log.propensity,
            f"test{number}": design.dense(X)[:, 1:],
        }
    done = run_peer(peer, "policy_learners", arrays, learner=peer, logs=len(cases), repeats=repeats)
    if done is None:
        return []
    return [
        {"regret": regret(case.means, result["picks"]), "cpu": result["cpu"]}
        for case, result in zip(cases, done["results"], strict=True)
    ]
