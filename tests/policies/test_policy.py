import json
import sqlite3
import subprocess
import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from policy_logs import contexts, corners, draw

import iswerm
from iswerm import Log, LogError, learn
from iswerm.policies.policy import KINDS, LearnedPolicy

NAMES = np.array(["a", "b'; --", "c"])
ACTIONS = [*NAMES, "never"]


def frame(rows, seed):
    X = contexts(rows, seed)
    side = np.where(X[:, 1] > 0, "north", "south")
    gappy = pl.Series(np.where(X[:, 2] > 0.8, np.nan, X[:, 2]), nan_to_null=True)
    return X, pl.DataFrame({"x": X[:, 0], "side": side, "gappy": gappy})


@cache
def policy_of(kind):
    X, rows = frame(900, 0)
    action, reward, propensity = draw(corners(X) - 5)
    log = Log.from_arrays(rows, NAMES[action], reward, propensity, actions=ACTIONS)
    return learn(log, kind, holdout=0).policy


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_policy_acts_the_same(kind, tmp_path):
    policy, rows = policy_of(kind), frame(500, 1)[1]
    policy.save(tmp_path / "policy.json")
    loaded = iswerm.load(tmp_path / "policy.json")
    assert loaded.kind == kind
    assert loaded.predict(rows).tolist() == policy.predict(rows).tolist()
    assert loaded.to_dict() == policy.to_dict()
    assert loaded.training.rows == 900


@pytest.mark.parametrize("kind", KINDS)
def test_columns_go_by_name_and_odd_values_are_no_error(kind):
    policy, rows = policy_of(kind), frame(50, 1)[1]
    shuffled = rows.select("gappy", "side", "x").with_columns(extra=1)
    assert policy.predict(shuffled).tolist() == policy.predict(rows).tolist()
    odd = {"x": [None, 1e300, -np.inf], "side": ["west", None, "north"], "gappy": [None] * 3}
    assert set(policy.predict(odd)) <= set(NAMES)
    assert policy.predict_proba(rows[:0]).shape == (0, 4)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(KINDS), st.integers(0, 1000), st.floats(0, 1))
def test_choices_are_offered_and_tried(kind, seed, epsilon):
    policy, rows, rng = policy_of(kind), frame(40, seed)[1], np.random.default_rng(seed)
    offered = rng.random((40, 4)) < 0.4
    offered[np.arange(40), rng.integers(4, size=40)] = True
    picks = policy.predict_proba(rows, offered).argmax(axis=1)
    assert offered[np.arange(40), picks].all()
    assert ((picks == 3) == ~offered[:, :3].any(axis=1)).all()
    labels = [[ACTIONS[code] for code in np.flatnonzero(row)] for row in offered]
    assert policy.predict(rows, labels).tolist() == [ACTIONS[code] for code in picks]

    shares = policy.predict_proba(rows, offered, epsilon)
    assert shares.sum(axis=1) == pytest.approx(1) and not shares[~offered].any()
    drawn, propensity = policy.explore(rows, epsilon, offered, seed)
    assert propensity == pytest.approx(shares[np.arange(40), [ACTIONS.index(a) for a in drawn]])


def test_one_list_of_offers_serves_every_row():
    policy, rows = policy_of("linear"), frame(30, 1)[1]
    by_row = policy.predict(rows, [["a", "c"]] * 30).tolist()
    for offers in (["a", "c"], {"c", "a"}, np.array([True, False, True, False])):
        assert policy.predict(rows, offers).tolist() == by_row
    with pytest.raises(LogError, match="none of the known actions"):
        policy.predict(rows, ["z"])


def test_exploration_draws_as_often_as_its_propensities_say():
    policy, rows = policy_of("constant"), frame(20_000, 1)[1]
    drawn, propensity = policy.explore(rows, 0.4, ["a", "c", "never"], seed=3)
    for label in ("a", "c", "never"):
        assert np.mean((drawn == label) / propensity) == pytest.approx(1, abs=0.06)
    assert (policy.explore(rows, 0.4, ["a", "c", "never"], seed=3)[0] == drawn).all()
    assert (policy.explore(rows, 0.4, ["a", "c", "never"], seed=4)[0] != drawn).any()
    with pytest.raises(LogError, match="exploration"):
        policy.explore(rows, 1.5)


@pytest.mark.parametrize("kind", ["tree", "constant"])
def test_sql_picks_what_predict_picks(kind):
    policy, rows = policy_of(kind), frame(200, 1)[1]
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (x, side, gappy)")
    database.executemany("INSERT INTO t VALUES (?, ?, ?)", rows.rows())
    picked = [row[0] for row in database.execute(f"SELECT {policy.to_sql()} FROM t")]
    database.close()
    assert picked == policy.predict(rows).tolist()


def test_what_a_kind_cannot_do_is_refused():
    with pytest.raises(LogError, match="policy='tree'"):
        policy_of("linear").to_sql()
    with pytest.raises(LogError, match="without predicting rewards"):
        policy_of("tree").predict_rewards(frame(5, 1)[1])
    with pytest.raises(LogError, match="3 features"):
        policy_of("tree").predict(5)


def test_predicted_rewards_are_near_the_truth():
    X, rows = frame(500, 1)
    predicted = policy_of("blend").predict_rewards(rows)
    assert np.abs(predicted[:, :3] - (corners(X) - 5)).mean() < 0.1
    assert np.isnan(predicted[:, 3]).all()


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "oracle"},
        {"kind": "tree"},
        {"actions": ["a", "a", "c", "d"]},
        {"actions": ["a", "b"]},
        {"actions": [[], 1, 2, 3]},
        {"untried": [9]},
        {"schema": {"features": [], "named": True, "sparse": False}},
    ],
    ids=str,
)
def test_a_damaged_policy_is_refused(damage):
    saved = json.loads(json.dumps(policy_of("linear").to_dict()))
    with pytest.raises((ValueError, KeyError, TypeError)):
        LearnedPolicy.from_dict(saved | damage)


def test_predicting_needs_no_training_library(tmp_path):
    policy_of("blend").save(tmp_path / "policy.json")
    script = (
        "import sys, iswerm; policy = iswerm.load(sys.argv[1]);"
        "policy.predict({'x': [0.5], 'side': ['north'], 'gappy': [0.0]});"
        "print(sorted({'sklearn', 'lightgbm', 'pandas'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, str(tmp_path / "policy.json")]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"
