"""Mistakes that off-policy tools make, on logs small enough to check by hand."""

import numpy as np
import pytest

from iswerm import Log, learn

POLICIES = ["auto", "constant", "linear", "tree", "boosted"]
EVERY_WAY = pytest.mark.parametrize("policy", POLICIES)


def log_of(rows, **parts):
    action, reward, propensity = map(list, zip(*rows, strict=True))
    return Log.from_arrays(None, action, reward, propensity, **parts)


@EVERY_WAY
@pytest.mark.parametrize("X", [None, np.ones((10, 1))])
def test_logged_propensities_are_used_as_they_are(policy, X):
    rows = [("A", 4, 0.8)] * 4 + [("B", 5, 0.2), ("A", 0, 0.2)] + [("B", 1, 0.8)] * 4
    log = Log.from_arrays(X, *map(list, zip(*rows, strict=True)))
    learned = learn(log, policy, holdout=0).policy
    assert learned.predict(np.ones((1, 1))).tolist() == ["B"]
    assert learned.predict_rewards(np.ones((1, 1)))[0] == pytest.approx([2, 3])


@EVERY_WAY
def test_costs_are_minimised(policy):
    log = Log.from_arrays(None, [1, 1, 2, 2], cost=[3, 5, 1, 2], propensity=[0.5] * 4)
    result = learn(log, policy, holdout=0)
    assert result.policy.predict(3).tolist() == [2, 2, 2]
    assert result.policy.predict_rewards().tolist() == [[4, 1.5]]
    assert result.to_dict()["scale"] == "cost"
    assert "cost" in repr(result)


@pytest.mark.parametrize(
    "names", [(10, 2, 700), (1, 2, 3), (0, 1, 2), ("tea", "coffee", "water")], ids=str
)
def test_actions_are_labels_and_not_positions(names):
    rows = [(0, 1, 0.5), (1, 0, 0.25), (2, 1, 0.25), (0, 0, 0.5), (1, 0, 0.25), (2, 1, 0.25)]
    result = learn(log_of([(names[a], r, p) for a, r, p in rows]), holdout=0)
    assert result.policy.predict().tolist() == [names[2]]
    assert result.policy.predict_proba().shape == (1, 3)
    assert (result.value, result.gain, result.verdict) == (None, None, None)


@pytest.mark.parametrize("scores", ["auto", "ipw", "dr"])
def test_an_action_that_was_never_logged_does_not_win(scores):
    rows = [("A", -2, 0.5), ("C", -1, 0.5), ("A", -4, 0.5), ("C", -1, 0.5)]
    result = learn(log_of(rows, actions=["A", "B", "C"]), holdout=0, scores=scores)
    assert result.policy.predict().tolist() == ["C"]
    assert result.policy.predict(available=[["A", "B"], ["B"]]).tolist() == ["A", "B"]
    assert np.isnan(result.policy.predict_rewards()[0, 1])
    assert any("'B'" in note.message for note in result.notes)


def test_only_available_actions_are_picked():
    offers = [["A", "B"], ["A", "B", "C", "D"], ["C"], ["A", "B", "C"]]
    rows = [("A", 1, 0.5), ("D", 2, 0.125), ("C", 3, 1), ("B", 0, 0.5)]
    log = log_of(rows, available=offers)
    policy = learn(log, holdout=0).policy
    assert policy.predict(4, offers).tolist() == ["A", "C", "C", "C"]
    assert policy.predict(log).tolist() == ["A", "C", "C", "C"]
