"""Fit one peer's policy learner to each of several logs; print its actions and CPU seconds."""

import json
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

Array = Any


def obp(X: Array, action: Array, reward: Array, propensity: Array, test: Array) -> tuple:
    from obp.policy import IPWLearner

    # It refuses negative rewards. Cutting them off serves it far better than shifting them.
    reward = np.maximum(reward, 0)
    start = time.process_time()
    learner = IPWLearner(int(action.max()) + 1)
    learner.fit(X, action, reward, propensity)
    return time.process_time() - start, learner.predict(test)[:, :, 0].argmax(axis=1)


def econml(X: Array, action: Array, reward: Array, propensity: Array, test: Array) -> tuple:
    from econml.policy import DRPolicyTree
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression

    start = time.process_time()
    tree = DRPolicyTree(  # It takes no logged propensities.
        max_depth=3,
        model_regression=HistGradientBoostingRegressor(random_state=0),
        model_propensity=LogisticRegression(),
        random_state=0,
    ).fit(reward, action, X=X)
    return time.process_time() - start, tree.predict(test)


def vowpalwabbit(X: Array, action: Array, reward: Array, propensity: Array, test: Array) -> tuple:
    """One pass of `--cb_adf -q sa` over a text file, parsing included and writing not."""
    from vowpalwabbit import Workspace

    shared = "shared |s " + " ".join(f"f{j}:%.4g" for j in range(X.shape[1]))
    arms = [f"|a a{code}" for code in range(action.max() + 1)]

    def event(row: Array, code: int = -1, label: str = "") -> str:
        lines = [label + arm if number == code else arm for number, arm in enumerate(arms)]
        return "\n".join([shared % tuple(row.tolist()), *lines, "\n"])

    with tempfile.TemporaryDirectory() as folder:
        train, rows, model, picks = (Path(folder) / name for name in ("log", "rows", "vw", "out"))
        labels = (f"0:{-r:.6g}:{p:.6g} " for r, p in zip(reward, propensity, strict=True))
        train.write_text("".join(map(event, X, action, labels)))
        rows.write_text("".join(map(event, test)))
        start = time.process_time()
        Workspace(f"--cb_adf -q sa --quiet -d {train} -f {model}").finish()
        seconds = time.process_time() - start
        Workspace(f"--quiet -t -i {model} -d {rows} -p {picks}").finish()
        ranked = picks.read_text().split()
    return seconds, np.array([int(line.partition(":")[0]) for line in ranked])


warnings.simplefilter("ignore")
arrays, options = np.load(sys.argv[1]), json.loads(sys.argv[2])
learner = {"obp": obp, "econml": econml, "vowpalwabbit": vowpalwabbit}[options["learner"]]
results = []
for number in range(options["logs"]):
    given = [arrays[f"{name}{number}"] for name in ("X", "action", "reward", "propensity", "test")]
    seconds, picks = min((learner(*given) for _ in range(options["repeats"])), key=lambda r: r[0])
    results.append({"cpu": seconds, "picks": picks.tolist()})
print(json.dumps({"results": results}))
