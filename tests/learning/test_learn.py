import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from policy_logs import contexts, corners, draw, flat, make_log, planes

import iswerm
from iswerm import Log, LogError, learn


def test_a_real_gain_is_certified_and_the_interval_holds_the_truth():
    result = learn(make_log(corners, 3000))
    X = contexts(20_000, seed=5)
    truth = corners(X)[np.arange(len(X)), result.policy.predict(X)].mean()
    assert result.verdict == "better"
    assert result.value.lower < truth < result.value.upper
    assert result.gain.lower < truth - corners(X).mean() < result.gain.upper
    assert (result.training_rows, result.holdout_rows, result.value.rows_used) == (2250, 750, 750)
    assert repr(result).startswith("The learned policy is better than the logger: it earns 0.")

    shown = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (shown["rows"], shown["actions"], shown["policy"]) == (3000, [0, 1, 2], "tree")
    assert shown["features"] == ["x0", "x1", "x2"]
    assert shown["gain"]["lower"] == result.gain.lower
    assert pickle.loads(pickle.dumps(result)).diagnosis.gamma_max == pytest.approx(3)


@pytest.mark.parametrize("kind", ["auto", "linear", "tree", "boosted"])
def test_the_policy_owes_nothing_to_the_held_out_rows(kind):
    log = make_log(planes, 800)
    late = np.arange(800) >= 600
    changed = replace(
        log, reward=np.where(late, 50 - log.reward, log.reward), X=log.X * (1 + 9 * late[:, None])
    )
    assert learn(changed, kind).policy.to_dict() == learn(log, kind).policy.to_dict()


def test_a_policy_is_never_scored_on_its_training_rows():
    log = make_log(planes, 800)
    assert iswerm.evaluate(log, learn(log, "linear").policy).rows_used == 200
    with pytest.raises(LogError, match="training rows"):
        iswerm.evaluate(log, learn(log, "linear", holdout=0).policy)


def test_without_features_all_rows_choose_and_certify():
    log = Log.from_arrays(None, *draw(flat(contexts(900))))
    result = learn(log)
    assert result.policy.predict().tolist() == [1]
    assert (result.verdict, result.value.rows_used, result.policy.training.rows) == (
        "better",
        900,
        900,
    )
    alone = iswerm.evaluate(log, "always:1")
    assert result.value.lower < alone.lower < 0.5 < alone.upper < result.value.upper


@pytest.mark.parametrize("features", [0, 3])
def test_no_gain_is_claimed_where_there_is_none(features):
    def verdict(seed):
        X = contexts(400, seed) if features else None
        return learn(Log.from_arrays(X, *draw(np.zeros((400, 5)), seed)), "linear").verdict

    assert sum(verdict(seed) == "better" for seed in range(40)) <= 2


def test_costs_are_spoken_of_as_costs():
    X = contexts(2000)
    action, reward, propensity = draw(planes(X))
    gains = learn(Log.from_arrays(X, action, reward - 5, propensity), "linear")
    costs = learn(Log.from_arrays(X, action, cost=5 - reward, propensity=propensity), "linear")
    assert costs.value.value == pytest.approx(-gains.value.value)
    assert costs.gain.value == pytest.approx(gains.gain.value)
    assert costs.verdict == "better"
    assert "it costs" in costs.headline() and "less per round" in costs.headline()
    assert costs.policy.predict_rewards(X) == pytest.approx(-gains.policy.predict_rewards(X))


def test_a_baseline_can_be_any_policy():
    log = make_log(planes, 2000)
    result = learn(log, "constant", baseline=planes(log.X).argmax(axis=1))
    assert result.verdict == "worse"
    assert "less per round" in result.headline()
    assert "always:0" in learn(log, "linear", baseline="always:0").headline()


def test_the_explanation_names_what_matters():
    def truth(X):
        return np.column_stack([np.zeros(len(X)), X[:, 1]])

    imitation = learn(make_log(truth), "linear").explanation
    assert imitation.is_imitation and imitation.agreement > 0.95
    assert imitation.tree.root.feature == "x1"
    assert imitation.importance["x1"] == pytest.approx(0.5, abs=0.08)
    assert imitation.importance.get("x0", 0) < 0.05
    itself = learn(make_log(truth), "tree", depth=1).explanation
    assert (itself.is_imitation, itself.agreement, list(itself.importance)) == (False, 1, ["x1"])


@pytest.mark.parametrize("rows", [2, 4, 30, 250])
@pytest.mark.parametrize("kind", ["auto", "linear", "tree", "boosted"])
def test_tiny_logs_and_unvarying_rewards(rows, kind):
    log = make_log(planes, rows, actions=[0, 1, 2])
    assert learn(log, kind).verdict in ("cannot_tell", "better" if rows > 100 else None)
    silent = learn(replace(log, reward=np.zeros(rows)), kind)
    assert silent.verdict == "cannot_tell"
    assert json.dumps(silent.policy.to_dict(), allow_nan=False)


def test_the_seed_and_not_the_threads_decide(monkeypatch):
    log, saved = make_log(corners, 600), []
    for threads in "12":
        monkeypatch.setenv("ISWERM_THREADS", threads)
        saved.append(learn(log, "blend").policy.to_dict())
    assert saved[0] == saved[1] != learn(log, "blend", seed=1).policy.to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "tre"}, "Did you mean 'tree'"),
        ({"scores": "dm"}, "Unknown scores"),
        ({"holdout": 1}, "holdout"),
        ({"holdout": float("nan")}, "holdout"),
        ({"holdout": "0.2"}, "holdout"),
        ({"depth": -1}, "depth"),
        ({"depth": 7}, "depth"),
        ({"level": 95}, "level"),
        ({"pessimism": -1}, "pessimism"),
        ({"seed": -1}, "seed"),
        ({"max_bins": 1}, "max_bins"),
        ({"time_weights": True}, "floor"),
        ({"baseline": "always:9"}, "no action '9'"),
    ],
    ids=str,
)
def test_bad_options_are_named(options, message):
    with pytest.raises(LogError, match=message):
        learn(make_log(planes, 50), **options)


def test_sorted_rows_are_refused_where_time_matters():
    X = contexts(600)
    action, reward, propensity = draw(planes(X))
    order = action.argsort(kind="stable")
    log = Log.from_arrays(X[order], action[order], reward[order], propensity[order])
    for options in ({}, {"policy": "linear"}, {"holdout": 0}):
        with pytest.raises(LogError, match="sorted"):
            learn(log, **options)
    assert learn(log, "linear", holdout=0).policy.kind == "linear"
