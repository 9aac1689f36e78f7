import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from iswerm import Log, LogError
from iswerm.log.labels import label_array
from iswerm.log.offers import offered_mask
from iswerm.log.targets import per_row, resolve


def ipw_and_snipw(log, policy):
    weights = resolve(policy, log).on(log).of_logged() / log.propensity
    return (weights * log.reward).mean(), weights @ log.reward / weights.sum()


@pytest.mark.parametrize("bad", [0, -0.1, 1.2, np.nan, None, "often"])
def test_impossible_propensity_is_named_or_dropped_on_request(bad):
    parts = None, list("ABAB"), [1, 0, 1, 1], [0.5, 0.5, bad, 0.25]
    with pytest.raises(LogError, match="propensity on row 3"):
        Log.from_arrays(*parts)
    log = Log.from_arrays(*parts, on_invalid="drop")
    assert sum(log.reading.dropped.values()) == 1
    assert "Dropped 1 row " in log.notes[0].message
    assert ipw_and_snipw(log, "uniform") == pytest.approx((1.0, 0.75))


@pytest.mark.parametrize("names", [(10, 2, 700), (1, 2, 3), (0, 1, 2), ("tea", "coffee", "water")])
def test_action_ids_are_labels(names):
    log = Log.from_arrays(None, names * 2, [1, 0, 1, 0, 0, 1], [0.5, 0.25, 0.25] * 2)
    assert log.actions == tuple(sorted(names))
    assert ipw_and_snipw(log, "uniform") == pytest.approx((5 / 9, 0.5))
    assert ipw_and_snipw(log, f"always:{names[0]}") == pytest.approx((1 / 3, 0.5))
    assert ipw_and_snipw(log, f"always:{names[2]}") == pytest.approx((4 / 3, 1))


OFFERED = [["A", "B"], ["A", "B", "C", "D"], ["C"], ["A", "B", "C"]]
MASK = np.array([[name in row for name in "ABCD"] for row in OFFERED])


@pytest.mark.parametrize("available", [OFFERED, MASK, MASK.astype(int), list(map(set, OFFERED))])
def test_uniform_is_over_what_was_offered(available):
    parts = None, list("ADCB"), [1, 2, 3, 0], [0.5, 0.125, 1, 0.5]
    log = Log.from_arrays(*parts, available=available)
    assert ipw_and_snipw(log, "uniform") == pytest.approx((2, 12 / 7))
    assert (offered_mask(available, log.actions, 4) == MASK).all()
    with pytest.raises(LogError, match="offer on row 1"):
        Log.from_arrays(None, list("CDAB"), *parts[2:], available=available)


def test_columns_follow_the_declared_order_of_actions():
    chances = [[0.7, 0.2, 0.1], [0.6, 0.3, 0.1]]
    log = Log.from_arrays(
        None, ["c", "a"], [1, 0], probabilities=chances, actions=["c", "a", "b"],
        action_features=[[3], [1], [2]],
    )  # fmt: skip
    assert log.actions == ("a", "b", "c")
    assert log.propensity.tolist() == [0.7, 0.3]
    assert log.action_features.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(("labels", "chosen"), [([0, 1], [0.2, 0.8]), ([1, 2], [0.8, 0.2])])
def test_one_column_is_the_probability_of_action_1(labels, chosen):
    log = Log.from_arrays(None, labels, [1, 0], probabilities=[0.8, 0.8])
    assert log.propensity == pytest.approx(chosen)


@pytest.mark.parametrize("sparse", [False, True])
def test_later_changes_to_the_arrays_do_not_reach_the_log(sparse):
    X, reward, p = np.ones((4, 2)), np.arange(4.0), np.full(4, 0.5)
    X, order = csr_array(X) if sparse else X, np.arange(4)
    log = Log.from_arrays(X, [0, 1, 0, 1], reward, p, order=order, keep={"k": reward})
    for values in (X.data if sparse else X, reward, p, order):
        values[...] = 9
    assert (log.X.sum(), log.reward.sum(), log.propensity.sum(), log.time.sum()) == (8, 6, 2, 6)
    assert log.kept["k"].sum() == 6
    for values in (log.reward, log.kept["k"], log.action if sparse else log.X):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 1


def test_only_an_array_that_nobody_can_write_is_shared():
    X = np.ones((2, 2))
    view = X.view()
    view.flags.writeable = False
    assert not np.shares_memory(Log.from_arrays(view, [0, 1], [0, 1], 0.5).X, X)
    X.flags.writeable = False
    assert np.shares_memory(Log.from_arrays(X, [0, 1], [0, 1], 0.5).X, X)


def test_costs_ranges_and_filling():
    log = Log.from_arrays(
        None, [0, 1], cost=[3, None], propensity=0.5, fill_reward=1, reward_range=(0, 5)
    )
    assert (log.reward.tolist(), log.bounds, log.is_cost) == ([-3, -1], (-5, 0), True)
    assert log.notes[0].code == "filled_rows"
    assert Log.from_arrays(None, [0, 1], [True, False], 0.5).bounds == (0, 1)
    assert Log.from_arrays(None, [0, 1], [0.2, 0.9], 0.5).bounds is None
    assert Log.from_arrays(None, [0, 1], [0, 1], [0, 0.4], fill_propensity=0.5).propensity[0] == 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": [1, np.nan]}, "reward on row 2 is missing.*fill_reward"),
        ({"reward": [1, "lots"], "fill_reward": 0}, "reward on row 2 is 'lots'"),
        ({"reward": [1, 7], "reward_range": (0, 5)}, "row 2 is 7.*reward_range"),
        ({"reward": [1]}, "`reward` has 1 rows"),
        ({"action": ["a", None]}, "action on row 2 is missing"),
        ({"action": [1.0, np.nan]}, "action on row 2 is missing"),
        ({"actions": [0, 2]}, "action on row 2 is 1"),
        ({"action": []}, "no rows"),
        ({"propensity": None}, "no propensities.*estimate"),
        ({"floor": 0.6}, "floor on row 1"),
        ({"probabilities": [[0.5, 0.6], [0.5, 0.5]]}, "sum to 1"),
        ({"probabilities": [[0.9, 0.1], [0.5, 0.5]]}, "entry in `probabilities`"),
        ({"X": [[1.0], [np.inf]]}, "'x0' is infinite on row 2"),
        ({"X": [[1.0]]}, "`X` has 1 rows"),
        ({"X": np.zeros((2, 20_001))}, "the limit is 20,000"),
        ({"actions": 10**9}, "the limit is 100,000"),
        ({"cost": [1, 2]}, "not both"),
        ({"order": [1.0, np.nan]}, "time on row 2"),
        ({"cluster": ["u", None]}, "cluster on row 2"),
        ({"on_invalid": "skip"}, "'error' or 'drop'"),
        ({"reward_range": (1, 0)}, "low to high"),
        ({"clusters": [1, 2]}, "Did you mean 'cluster'"),
    ],
)
def test_bad_input_is_named(changes, message):
    parts = {"X": None, "action": [0, 1], "reward": [1, 0], "propensity": 0.5} | changes
    with pytest.raises(LogError, match=message):
        Log.from_arrays(**parts)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abc"), st.booleans()), max_size=30))
def test_sorting_and_dropping_keep_each_row_whole(rows):
    time, action, sound = map(np.array, zip(*rows, (3, "a", True), strict=True))
    place = np.arange(len(time))
    log = Log.from_arrays(place, action, place, sound / 3, order=time, on_invalid="drop")
    expected = sorted(place[sound], key=time.__getitem__)
    assert log.X[:, 0].tolist() == log.reward.tolist() == expected
    assert per_row(place, log, "Places").tolist() == expected
    assert (label_array(log.actions)[log.action] == action[expected]).all()


def test_features_name_or_pick_the_columns_of_an_array():
    parts = np.arange(6).reshape(2, 3), [0, 1], [0, 1], 0.5
    assert Log.from_arrays(*parts, features=["a", "b", "c"], ignore="b").features == ("a", "c")
    assert Log.from_arrays(*parts, features=[2]).X.tolist() == [[2], [5]]


def test_obp_feedback_keeps_slots_and_unlogged_actions():
    feedback = {
        "n_actions": 3,
        "context": np.array([[True, 0.5], [False, 1.5]], dtype=object),
        "action": np.array([0, 1]),
        "reward": np.array([1, 1]),
        "pscore": np.array([0.5, 0.25]),
        "position": np.array([1, 0]),
        "action_context": np.eye(3),
        "expected_reward": np.ones((2, 3)),
    }
    log = Log.from_obp(feedback)
    assert (log.actions, log.X.tolist()) == ((0, 1, 2), [[1, 0.5], [0, 1.5]])
    action_dist = np.tile([[0.1, 0.7], [0.6, 0.2], [0.3, 0.1]], (2, 1, 1))
    assert ipw_and_snipw(log, action_dist)[0] == pytest.approx((0.7 / 0.5 + 0.6 / 0.25) / 2)


def test_plain_numbers_need_no_heavy_library():
    script = (
        "import sys, numpy as np, iswerm\n"
        "i = np.arange(3000)\n"
        "iswerm.Log.from_arrays(np.sin(i), i % 10, i % 7 == 0, 0.1)\n"
        "assert not {'polars', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
