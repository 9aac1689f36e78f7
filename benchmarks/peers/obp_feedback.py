"""Open Bandit Pipeline's own sample as `bandit_feedback`, a policy, and its estimates of it."""

import json
import sys

import numpy as np
from obp.dataset import OpenBanditDataset
from obp.ope import InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting

feedback = OpenBanditDataset("bts", "men").obtain_batch_bandit_feedback()
shape = feedback["n_rounds"], feedback["position"].max() + 1
action_dist = np.random.default_rng(0).dirichlet(np.ones(feedback["n_actions"]), shape)
action_dist = action_dist.transpose(0, 2, 1)
arrays = {name: np.asarray(values) for name, values in feedback.items()}
arrays["action_context"] = arrays["action_context"].astype(float)
np.savez(json.loads(sys.argv[2])["out"], action_dist=action_dist, **arrays)
estimators = InverseProbabilityWeighting(), SelfNormalizedInverseProbabilityWeighting()
print(
    json.dumps(
        {
            estimator.estimator_name: estimator.estimate_policy_value(
                action_dist=action_dist, **feedback
            )
            for estimator in estimators
        }
    )
)
