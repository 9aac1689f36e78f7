import json

import numpy as np
import pytest

from benchmarks.bandits import Scenario, play
from iswerm import Log, diagnose


def greedy(declares_floor=True, decay=1 / 3):
    return play(
        Scenario("", "greedy", [[0.2, 0.5, 0.6]], "binary", 20_000, 1, decay, declares_floor), 0
    ).log


def codes(diagnosis):
    return {note.code for note in diagnosis.notes}


@pytest.mark.parametrize("decay", [0, 1 / 3, 0.5])
def test_exploration_coefficients_and_their_decay(decay):
    log = greedy(decay=decay)
    found, weight = diagnose(log), 1 / 3 / log.propensity
    assert found.gamma_avg == pytest.approx(np.mean(1 / log.floor))
    assert found.gamma_max == pytest.approx(np.max(1 / log.floor))
    assert found.decay == pytest.approx(decay, abs=0.02)
    assert found.rates[0].exponent == pytest.approx((decay - 1) / 2, abs=0.01)
    assert found.effective_sample_size == pytest.approx(weight.sum() ** 2 / (weight @ weight))
    assert found.largest_weights[0].weight == pytest.approx(weight.max())
    assert not found.gamma_is_lower_bound and not found.drifts


def test_without_a_floor_the_coefficients_are_called_lower_bounds():
    known, unknown = diagnose(greedy()), diagnose(greedy(declares_floor=False))
    assert unknown.gamma_avg <= known.gamma_avg and unknown.gamma_max <= known.gamma_max * 1.001
    assert "at least" in repr(unknown) and "gamma_lower_bound" in codes(unknown)
    assert unknown.decay == pytest.approx(1 / 3, abs=0.05)
    shown = json.loads(json.dumps(unknown.to_dict(), allow_nan=False))
    assert shown.keys() >= {"rows", "actions", "gamma_avg", "gamma_max", "decay", "notes"}


def test_starved_and_untried_actions_are_named():
    rng = np.random.default_rng(0)
    action = rng.choice(list("abc"), 4000, p=[0.499, 0.499, 0.002])
    reward = rng.normal(size=4000)
    propensity = np.where(action == "c", 0.002, 0.499)
    found = diagnose(Log.from_arrays(None, action, reward, propensity, actions=list("abcd")))
    assert (found.starved, found.untried, found.drifts) == (("c",), ("d",), False)


def test_drift_is_noticed():
    rng = np.random.default_rng(0)
    reward = rng.normal(size=4000) + np.linspace(0, 0.5, 4000)
    assert "drift" in codes(
        diagnose(Log.from_arrays(None, rng.integers(2, size=4000), reward, 0.5))
    )


def test_the_rounds_advised_are_those_of_a_power_calculation():
    rng = np.random.default_rng(3)
    action = rng.integers(2, size=2000)
    reward = rng.normal(size=2000) + 0.05 * action
    gap = reward[action == 1].mean() - reward[action == 0].mean()
    needed = (1.96 + 0.84) ** 2 * 4 * reward.var() / gap**2
    found = diagnose(Log.from_arrays(None, action, reward, 0.5))
    assert found.more_rounds == pytest.approx(needed - 2000, rel=0.15)
    assert diagnose(Log.from_arrays(None, action, reward + action, 0.5)).more_rounds == 0
