"""Prints the CPU seconds of pystreed's search, and the mean score of its tree."""

import json
import sys
import time

import numpy as np
from pystreed import STreeDPrescriptivePolicyGenerator

arrays, options = np.load(sys.argv[1]), json.loads(sys.argv[2])
X, scores = arrays["X"], arrays["scores"]
rows = np.arange(len(X))
# Under the direct method, the logged action, reward and propensity are only placeholders.
labels = np.column_stack([rows % scores.shape[1], 0 * rows, np.ones(len(X)), scores])
start = time.process_time()
flags = np.hstack([level < X for level in range(int(X.max()))]).astype(np.intc)
tree = STreeDPrescriptivePolicyGenerator(max_depth=options["depth"], teacher_method="DM")
tree.fit(flags, labels)
seconds = time.process_time() - start
print(json.dumps({"cpu": seconds, "value": scores[rows, tree.predict(flags, labels)].mean()}))
