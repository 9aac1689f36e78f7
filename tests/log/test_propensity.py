import numpy as np
import pytest

from iswerm import Log, LogError


def logged(rng, appeal):
    chances = appeal / appeal.sum(axis=1, keepdims=True)
    action = (chances.cumsum(axis=1) < rng.random((len(appeal), 1))).sum(axis=1)
    return action, chances[np.arange(len(appeal)), action]


@pytest.mark.parametrize("logger", ["features", "time", "offers"])
def test_estimates_come_close_to_the_true_propensities(logger):
    rng, rows = np.random.default_rng(0), 3000
    X, time = rng.normal(size=(rows, 3)), np.arange(rows) / rows
    offered = np.c_[np.ones((rows, 2)), time > 0.5] == 1
    appeal = {
        "features": np.exp(X),
        "time": np.c_[0.1 + time, 1.1 - time, np.full(rows, 0.3)],
        "offers": offered * [1, 2, 5],
    }[logger]
    action, truth = logged(rng, appeal)
    log = Log.from_arrays(
        X if logger == "features" else None, action, rng.random(rows), "estimate",
        available=offered if logger == "offers" else None,
    )  # fmt: skip
    assert np.log(truth / log.propensity).mean() < 0.012
    assert log.notes[0].code == "estimated_propensities"


def test_a_feature_that_determines_the_action_is_refused():
    action = np.random.default_rng(0).integers(2, size=1000)
    with pytest.raises(LogError, match="determine the action"):
        Log.from_arrays(action, action, np.arange(1000) % 3, "estimate")


@pytest.mark.parametrize("action", [[0], [0, 1], [0, 0, 0, 1], [0] * 59 + [1]])
def test_tiny_logs_get_sound_propensities(action):
    p = Log.from_arrays(np.sin(np.arange(len(action))), action, action, "estimate").propensity
    assert ((p > 0) & (p <= 1)).all()
