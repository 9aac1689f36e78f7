import numpy as np
import pytest
from policy_logs import contexts, draw, planes

from iswerm import Log
from iswerm.rewards.outcome import constant_outcome
from iswerm.rewards.scores import Scoring

LOG = Log.from_arrays(None, [0, 1], [2.0, 3.0], [0.5, 0.1], floor=[0.5, 0.05])
ONES = constant_outcome(1.0, 2)


def test_scores_by_hand():
    assert Scoring().scores(LOG).tolist() == [[4, 0], [0, 30]]
    assert Scoring(ONES).scores(LOG).tolist() == [[3, 1], [1, 21]]
    assert Scoring(ONES, soften=0.5).scores(LOG) == pytest.approx(np.array([[2, 1], [1, 13 / 3]]))
    smoothed = np.diag(np.log1p([0.4, 3.0]) / 0.1)
    assert Scoring(smoothing=0.1).scores(LOG) == pytest.approx(smoothed)


def test_time_weights_are_the_floor_and_not_the_propensity():
    assert Scoring().weights(LOG).tolist() == [1, 1]
    assert Scoring(time_weights=True).weights(LOG).tolist() == [0.5, 0.05]


@pytest.mark.parametrize("model", [None, constant_outcome(-1.0, 3)], ids=["ipw", "dr"])
def test_scores_are_unbiased_and_pessimism_lowers_the_rare_action_most(model):
    X = contexts(200_000)
    chances = np.where(X[:, :1] > 0, [0.9, 0.08, 0.02], [0.3, 0.68, 0.02])
    log = Log.from_arrays(X, *draw(planes(X), chances=chances))
    plain = Scoring(model).scores(log).mean(axis=0)
    assert plain == pytest.approx(planes(X).mean(axis=0), abs=0.05)
    wary = Scoring(model, smoothing=0.05, worst=-4.0, spread=2.0).scores(log).mean(axis=0)
    assert wary[2] < wary[1] < wary[0] < plain[0]
