"""A peer's 95% interval for each target on each log."""

import json
import sys
from typing import Any

import numpy as np


def bootstrap(action: Any, reward: Any, propensity: Any, shares: Any) -> list[float]:
    from obp.ope import InverseProbabilityWeighting

    found = InverseProbabilityWeighting().estimate_interval(
        reward=reward,
        action=action.astype(int),
        action_dist=shares[:, :, None],
        pscore=propensity,
        n_bootstrap_samples=100,
        random_state=0,
    )
    return [found["95.0% CI (lower)"], found["95.0% CI (upper)"]]


def sequence(action: Any, reward: Any, propensity: Any, shares: Any) -> list[float]:
    from estimators.bandits.cs import Interval

    interval = Interval(*options["bounds"])
    taken = shares[np.arange(len(action)), action]
    for row in zip(propensity.tolist(), reward.tolist(), taken.tolist(), strict=True):
        interval.add_example(*row)
    return list(interval.get(0.05))


arrays, options = dict(np.load(sys.argv[1])), json.loads(sys.argv[2])
method = bootstrap if options["peer"] == "obp" else sequence
logs = list(zip(*(arrays[k] for k in ("action", "reward", "propensity", "context")), strict=True))
intervals = [[method(*log[:3], target[log[3]]) for log in logs] for target in arrays["targets"]]
print(json.dumps({"intervals": intervals}))
