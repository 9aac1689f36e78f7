"""Estimates on logs small enough to check by hand, and against plain formulas."""

import json
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from policy_logs import contexts, draw, make_log, planes

from iswerm import Log, LogError, compare, evaluate, fit, learn
from iswerm.log import blocks


def log_of(rows, **parts):
    return Log.from_arrays(None, *map(list, zip(*rows, strict=True)), **parts)


def both(log, policy, **options):
    return [evaluate(log, policy, name, **options).value for name in ("ipw", "snipw")]


def codes(estimate):
    return {note.code for note in estimate.notes}


def test_the_snipw_interval_accounts_for_its_denominator():
    log = log_of([(0, 1, 0.8), (0, 0, 0.8), (1, 1, 0.2), (1, 1, 0.1)])
    assert both(log, "uniform") == pytest.approx([2.03125, 13 / 14])
    found = evaluate(log, "uniform", "snipw")
    assert found.effective_sample_size == pytest.approx(2.390244)
    assert found.standard_error == pytest.approx(0.080670, abs=1e-6)
    assert 0 <= found.lower <= 0.5 and found.upper == 1


def test_dropped_rows_are_counted():
    rows = [("A", 1, 0.5), ("B", 0, 0.5), ("A", 1, 0), ("B", 1, 0.25)]
    log = log_of(rows, on_invalid="drop")
    assert both(log, "uniform") == pytest.approx([1.0, 0.75])
    assert "Dropped 1 row" in repr(evaluate(log, "uniform"))


def test_a_tiny_propensity_is_clipped_only_on_request():
    log = log_of([("A", 1, 0.002), ("A", 0, 0.5), ("B", 1, 0.5), ("B", 0, 0.5)])
    assert both(log, "always:A") == pytest.approx([125, 0.996016])
    plain = evaluate(log, "always:A", "ipw")
    assert plain.effective_sample_size == pytest.approx(1.008, abs=1e-6)
    assert "dominant_row" in codes(plain) and "clipped" not in codes(plain)
    assert both(log, "always:A", clip=0.01) == pytest.approx([25, 0.980392])
    assert "1 row was clipped" in repr(evaluate(log, "always:A", "ipw", clip=0.01))


def test_logged_propensities_are_used_as_they_are():
    log = log_of([("A", 4, 0.8)] * 4 + [("B", 5, 0.2), ("A", 0, 0.2)] + [("B", 1, 0.8)] * 4)
    assert both(log, "always:A") + both(log, "always:B") == pytest.approx([2, 2, 3, 3])


def test_costs_stay_costs_and_a_saving_is_positive():
    table = {"action": [1, 1, 2, 2], "cost": [3, 5, 1, 2], "propensity": [0.5] * 4}
    log = Log.from_frame(table)
    assert both(log, "always:1") + both(log, "always:2") == pytest.approx([4, 4, 1.5, 1.5])
    assert evaluate(log, "always:2", baseline="always:1").value == pytest.approx(2.5)
    assert compare(log, "each").ranking[0].policy == "always:2"


@pytest.mark.parametrize("names", [(10, 2, 700), (0, 1, 2), ("tea", "coffee", "water")], ids=str)
def test_actions_are_labels(names):
    rows = [(0, 1, 0.5), (1, 0, 0.25), (2, 1, 0.25), (0, 0, 0.5), (1, 0, 0.25), (2, 1, 0.25)]
    log = log_of([(names[a], r, p) for a, r, p in rows])
    found = [both(log, policy) for policy in ("uniform", *(f"always:{name}" for name in names))]
    np.testing.assert_allclose(found, [[5 / 9, 0.5], [1 / 3, 0.5], [0, 0], [4 / 3, 1]], atol=1e-12)


def test_an_action_that_was_never_logged():
    rows = [("A", -2, 0.5), ("C", -1, 0.5), ("A", -4, 0.5), ("C", -1, 0.5)]
    log = log_of(rows, actions=["A", "B", "C"])
    assert both(log, "always:A") + both(log, "always:C") == pytest.approx([-3, -3, -1, -1])
    assert both(log, "uniform") == pytest.approx([-4 / 3, -2])
    assert "33.3% of the policy's probability" in repr(evaluate(log, "uniform"))
    unknown = json.loads(json.dumps(evaluate(log, "always:B").to_dict(), allow_nan=False))
    assert [unknown[key] for key in ("value", "lower", "upper")] == [None] * 3
    assert unknown["notes"][0]["code"] == "no_data"


def test_uniform_is_over_what_was_offered():
    rows = [("A", 1, 0.5), ("D", 2, 0.125), ("C", 3, 1), ("B", 0, 0.5)]
    log = log_of(rows, available=[list("AB"), list("ABCD"), ["C"], list("ABC")])
    assert both(log, "uniform") == pytest.approx([2, 12 / 7])


def test_many_actions_need_no_rows_by_actions_array():
    action = np.arange(200_000) % 1000
    log = Log.from_arrays(None, action, action < 10, 0.001)
    tracemalloc.start()
    uniform, third, each = evaluate(log, "uniform"), evaluate(log, "always:3"), compare(log, "each")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert both(log, "uniform") == pytest.approx([0.01, 0.01])
    assert (uniform.effective_sample_size, third.effective_sample_size) == pytest.approx((2e5, 200))
    assert (third.value, each["always:3"].value, each["always:500"].value) == pytest.approx(
        (1, 1, 0)
    )
    assert peak < 100e6  # The array would take 1,600 MB.


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.integers(300, 900))
def test_textbook_estimators_follow_their_formulas(seed, rows):
    rng = np.random.default_rng(seed)
    logger, target = rng.dirichlet([20, 20, 20], (2, rows))
    model = rng.normal(size=(rows, 3))
    action, reward, propensity = draw(model + 1, seed, chances=logger)
    log, logged = Log.from_arrays(None, action, reward, propensity), (np.arange(rows), action)
    weight, direct = target[logged] / propensity, (target * model).sum(axis=1)
    scores = {"ipw": weight * reward, "aipw": direct + weight * (reward - model[logged])}
    for name, score in (scores | {"dm": direct}).items():
        found = evaluate(log, target, name, reward_predictions=model)
        assert found.value == pytest.approx(score.mean())
        assert found.standard_error == pytest.approx(score.std() / math.sqrt(rows))
        assert codes(found) & {"fixed_logger_only", "no_valid_interval"}
    gain = evaluate(log, target, "ipw", baseline="logger")
    assert gain.value == pytest.approx((scores["ipw"] - reward).mean())
    assert gain.standard_error == pytest.approx((scores["ipw"] - reward).std() / math.sqrt(rows))


@pytest.mark.parametrize("estimator", ["auto", "aipw", "betting"])
def test_blocks_change_nothing(estimator, monkeypatch):
    log = make_log(planes, 3000, noise=0.1, reward_range=(-3, 3), floor=1 / 3)
    whole = evaluate(log, "always:1", estimator, baseline="uniform")
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 257)
    parts = evaluate(log, "always:1", estimator, baseline="uniform")
    assert (parts.value, parts.lower, parts.upper) == pytest.approx(
        (whole.value, whole.lower, whole.upper)
    )


def test_shifting_and_scaling_rewards_moves_the_interval_alike():
    X = contexts(2000)
    action, reward, propensity = draw(planes(X))
    one, other = (
        evaluate(Log.from_arrays(X, action, y, propensity), "always:1")
        for y in (reward, 1e6 + 50 * reward)
    )
    moved = (np.array([other.value, other.lower, other.upper]) - 1e6) / 50
    assert moved == pytest.approx([one.value, one.lower, one.upper], abs=1e-6)


def test_every_way_to_give_a_policy_agrees():
    log = make_log(planes, 600)
    picks = planes(log.X).argmax(axis=1)
    ways = [picks, list(picks), np.eye(3)[picks], lambda X: planes(X).argmax(axis=1)]
    values = [evaluate(log, way).value for way in ways]
    assert values == pytest.approx([values[0]] * 4)
    assert values[0] == pytest.approx(planes(log.X).max(axis=1).mean(), abs=0.08)


def test_the_result_of_learn_is_a_policy_and_a_reward_model_is_not():
    log = make_log(planes, 400)
    assert evaluate(log, learn(log, "linear")).rows_used == 100
    with pytest.raises(LogError, match="RewardModel is no policy"):
        evaluate(log, fit(log, "ridge", "iswerm"))


def test_groups_get_the_estimates_of_their_own_rows():
    X = np.random.default_rng(0).choice(["north", "south"], (900, 1))
    action, reward, propensity = draw((X == "north") * [[0.0, 1.0]])
    log = Log.from_arrays({"region": X[:, 0]}, action, reward, propensity)
    groups = evaluate(log, "always:1", "snipw", by="region").groups
    for name in ("north", "south"):
        rows = X[:, 0] == name
        assert groups[name].value == pytest.approx(reward[rows & (action == 1)].mean())
        assert groups[name].rows_used == rows.sum()


@pytest.mark.parametrize("estimator", ["auto", "betting"])
@pytest.mark.parametrize("baseline", [None, "logger"])
def test_a_ranking_separates_only_what_the_log_shows(estimator, baseline):
    log = Log.from_arrays(None, *draw(np.tile([0.0, 1.0, 1.0], (2000, 1))), reward_range=(-2, 3))
    ranking = compare(log, "each", estimator, baseline=baseline).ranking
    places = {rank.policy: (rank.best, rank.worst) for rank in ranking}
    assert places == {"always:0": (3, 3), "always:1": (1, 2), "always:2": (1, 2)}


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_few_matching_rows_show_no_gain(rows):
    log = Log.from_arrays(None, [0] * rows, [0.1, 0.7, 0.3][:rows], 1 / 3, actions=[0, 1, 2])
    gain = evaluate(log, "always:0", baseline="logger")
    assert (gain.lower, gain.upper) == (-math.inf, math.inf)


def test_a_policy_is_no_better_than_itself():
    gain = evaluate(make_log(planes, 500), "always:1", baseline="always:1")
    assert (gain.value, gain.verdict) == (0, "cannot_tell")


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("always:7", {}, "no action '7'"),
        ("unifrom", {}, "Unknown policy"),
        ([0, 1], {}, "has 2 rows"),
        (np.full((50, 3), 0.5), {}, "sum to 1"),
        ("uniform", {"estimator": "betting"}, "reward_range"),
        ("uniform", {"estimator": "ips"}, "Did you mean 'ipw'"),
        ("uniform", {"level": 95}, "level"),
        ("uniform", {"by": "age"}, "`by`"),
        ("uniform", {"reward_predictions": np.full((50, 3), np.nan)}, "row 1"),
    ],
)
def test_bad_input_is_named(policy, options, message):
    with pytest.raises(LogError, match=message):
        evaluate(make_log(planes, 50), policy, **options)
