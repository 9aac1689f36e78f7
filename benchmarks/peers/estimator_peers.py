"""Prints the CPU seconds that a peer takes for its estimates with intervals."""

import json
import sys
import time

import numpy as np

arrays, options = dict(np.load(sys.argv[1])), json.loads(sys.argv[2])
action, reward, propensity = arrays["action"].astype(int), arrays["reward"], arrays["propensity"]
if options["peer"] == "obp":
    from obp import ope

    feedback = {"action": action, "reward": reward, "pscore": propensity, "position": None}
    feedback["context"] = None
    kinds = (
        ope.InverseProbabilityWeighting,
        ope.SelfNormalizedInverseProbabilityWeighting,
        ope.DoublyRobust,
    )
    given = {
        "action_dist": arrays["policy"][:, :, None],
        "estimated_rewards_by_reg_model": arrays["predictions"][:, :, None],
    }
    evaluation = ope.OffPolicyEvaluation(feedback, [kind() for kind in kinds])
    start = time.process_time()
    evaluation.estimate_intervals(**given, n_bootstrap_samples=100, random_state=0)
    seconds = time.process_time() - start
    found = list(evaluation.estimate_policy_values(**given).values())
else:
    from estimators.bandits.cs import Interval

    taken = arrays["policy"][np.arange(len(action)), action]
    rows = list(zip(propensity.tolist(), reward.tolist(), taken.tolist(), strict=True))
    start, interval = time.process_time(), Interval()
    for row in rows:
        interval.add_example(*row)
    found = list(interval.get(0.05))
    seconds = time.process_time() - start
print(json.dumps({"cpu": seconds, "found": found}))
