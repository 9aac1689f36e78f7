import pickle
import signal
import sqlite3
import subprocess
import sys
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from tree_oracle import KINDS, best_total, problem, total

from iswerm import LogError, PolicyTree
from iswerm.policies.tree import cost, solver
from iswerm.policies.tree.blocks import search_blocks
from iswerm.policies.tree.search import search_tree

PROBLEMS = {
    "seed": st.integers(0, 10**6),
    "kinds": st.lists(st.sampled_from(KINDS), min_size=1, max_size=3),
    "actions": st.sampled_from([2, 3, 4, 9]),
    "missing": st.sampled_from([0, 0.2]),
    "ties": st.booleans(),
    "min_leaf": st.sampled_from([1, 1, 2, 5]),
}


def earned(tree, X, scores):
    return np.asarray(scores)[np.arange(len(scores)), tree.predict(X)].sum()


def require_optimal(seed, rows, depth, kinds, actions, missing, ties, min_leaf):
    X, scores, schema = problem(seed, rows, kinds, actions, missing, ties)
    tree = search_tree(X, scores, schema, depth=depth, min_leaf=min_leaf)
    assert total(tree, X, scores) == pytest.approx(best_total(X, scores, schema, depth, min_leaf))
    assert tree.depth <= depth
    leaves = tree.describe(schema, range(actions)).leaves()
    assert min(leaf.rows for _, leaf in leaves) >= min(min_leaf, rows)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(rows=st.integers(1, 22), depth=st.integers(0, 3), **PROBLEMS)
def test_histograms_match_brute_force(**case):
    require_optimal(**case)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(rows=st.integers(8, 22), depth=st.integers(1, 3), whole=st.booleans(), **PROBLEMS)
def test_sweeps_and_bounds_match_brute_force(whole, **case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "PLAIN_BINS", 2)
        patch.setattr(solver, "WHOLE_SIZE", solver.WHOLE_SIZE * whole)
        require_optimal(**case)


@pytest.mark.parametrize("seed", range(4))
def test_hundreds_of_thresholds_match_brute_force(seed):
    require_optimal(
        seed, 250, 2, ["continuous", "continuous", "category"], 3, 0.1, False, 1 + 9 * seed
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(depth=st.integers(1, 3), **PROBLEMS)
def test_blocks_give_the_total_of_memory(seed, depth, kinds, actions, missing, ties, min_leaf):
    X, scores, schema = problem(seed, 120, kinds, actions, missing, ties)
    options = {"depth": depth, "min_leaf": min_leaf, "max_bins": 8}

    def reduce(summarise):
        return (
            summarise(X[start : start + 50], scores[start : start + 50]) for start in (0, 50, 100)
        )

    in_blocks = search_blocks(reduce, X, scores, schema, n_rows=120, **options)
    whole = search_tree(X, scores, schema, **options)
    assert total(in_blocks, X, scores) == pytest.approx(total(whole, X, scores))


def test_more_depth_never_lowers_the_total():
    X, scores = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [[3, 0], [0, 2], [0, 2], [2, 0]]
    assert [earned(PolicyTree(d).fit(X, scores), X, scores) for d in range(4)] == [5, 5, 9, 9]
    assert PolicyTree(2).fit(X, scores).predict(X).tolist() == [0, 1, 1, 0]
    assert earned(PolicyTree(2).fit(X[:, :1], scores), X[:, :1], scores) == 5


def test_the_least_leaf_holds_for_both_children():
    X, scores = np.arange(1, 7)[:, None], [[0, 9], [2, 0], [2, 0], [2, 0], [0, 1], [0, 1]]
    trees = [PolicyTree(1, min_leaf).fit(X, scores) for min_leaf in (1, 2, 3, 4)]
    assert [earned(tree, X, scores) for tree in trees] == [15, 13, 11, 11]
    assert trees[3].predict(X).tolist() == [1] * 6


def test_missing_values_go_to_their_best_side():
    X = np.array([1, 2, 3, 4, np.nan, np.nan])[:, None]
    scores = [[4, 0], [4, 0], [0, 1], [0, 1], [0, 3], [0, 3]]
    tree = pickle.loads(pickle.dumps(PolicyTree(1).fit(X, scores)))
    assert (earned(tree, X, scores), tree.predict([[np.nan]]).tolist()) == (16, [1])


@pytest.mark.parametrize("max_bins", [None, 2])
def test_equal_values_stay_together(max_bins):
    X, scores = (
        np.array([[0], [0], [0], [1], [1]]),
        np.array([[5, 0], [0, 3], [0, 1], [0, 4], [1, 0]]),
    )
    for order in map(list, permutations(range(5))):
        assert earned(PolicyTree(1, max_bins=max_bins).fit(X[order], scores[order]), X, scores) == 9


def test_an_unavailable_action_is_never_picked():
    X, scores, _ = problem(0, 200, ["continuous", "binary"])
    available = np.column_stack([X[:, 1] > 0, np.ones((200, 2), bool)])
    scores[:, 0] += 5
    tree = PolicyTree(2).fit(X, scores, available=available)
    assert (tree.predict(X) == 0).tolist() == available[:, 0].tolist()


def test_only_a_whole_search_is_called_optimal():
    X, scores, _ = problem(1, 400, ["continuous"] * 3)
    exact, binned = PolicyTree(2).fit(X, scores), PolicyTree(2, max_bins=8).fit(X, scores)
    assert (exact.is_optimal_, binned.is_optimal_) == (True, False)
    assert "8 bins" in binned.summary_ and binned.value_ < exact.value_
    deep = [PolicyTree(depth, max_bins=8).fit(X, scores) for depth in (3, 4, 5, 6)]
    assert np.all(np.diff([tree.value_ for tree in deep]) > 0) and not deep[1].is_optimal_
    X, scores, _ = problem(1, 20_000, ["continuous"] * 10)
    hurried = PolicyTree(3, time_limit=0.3).fit(X, scores)
    assert not hurried.is_optimal_ and "within 0.3 s" in hurried.summary_


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_a_search_that_would_take_days():
    program = (
        "import numpy as np, iswerm; X, S = np.random.default_rng(0).random((2, 30_000, 10));"
        "iswerm.PolicyTree(2).fit(X[:200], S[:200]); print(flush=True);"
        "iswerm.PolicyTree(3).fit(X, S)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    hear = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    with subprocess.Popen([sys.executable, "-c", hear + program], **pipes) as search:
        try:
            search.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                search.wait(1.5)
            search.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in search.communicate(timeout=60)[1]
        finally:
            search.kill()


def test_threads_change_nothing(monkeypatch):
    X, scores, _ = problem(2, 25_000, ["continuous", "continuous", "steps"], ties=True)
    rules = []
    for threads in "12":
        monkeypatch.setenv("ISWERM_THREADS", threads)
        rules.append(str(PolicyTree(2).fit(X, scores)))
    assert rules[0] == rules[1]


@pytest.mark.parametrize("seed", range(5))
def test_sql_picks_what_predict_picks(seed):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame({
        'age"; DROP TABLE t; --': rng.choice([*rng.normal(size=30), None], 300).tolist(),
        "select": rng.choice(["O'Brien", "東京", "a\\b", None], 300).tolist(),
    })  # fmt: skip
    actions = ["it's", "x'); --", "茶"]
    tree = PolicyTree(3).fit(frame[:200], rng.normal(size=(200, 3)))
    frame = pl.concat([frame, pl.DataFrame([(0.0, "new")], frame.schema, orient="row")])
    database = sqlite3.connect(":memory:")
    database.execute('CREATE TABLE t ("age""; DROP TABLE t; --" REAL, "select" TEXT)')
    database.executemany("INSERT INTO t VALUES (?, ?)", frame.rows())
    picked = [row[0] for row in database.execute(f"SELECT {tree.to_sql(actions)} FROM t")]
    database.close()
    assert picked == [actions[code] for code in tree.predict(frame)]


def test_rules_use_the_users_names():
    scores = pl.DataFrame({"tea": [1.0, 1, 1, 0], "coffee": [0.0, 0, 0, 1]})
    assert repr(PolicyTree().fit({"age": [20, 30, 40, 60]}, scores).rules()) == (
        "if age <= 50:\n    choose tea  (3 rows, 75.0%)\nelse:\n    choose coffee  (1 row, 25.0%)"
    )


def test_scikit_learn_can_clone_and_tune_it():
    X = np.random.default_rng(0).normal(size=(300, 2))
    scores = np.column_stack([np.zeros(300), np.sign(X[:, 0] * X[:, 1])])
    assert GridSearchCV(clone(PolicyTree()), {"depth": [0, 1, 2]}).fit(X, scores).best_index_ == 2


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ([[0, np.nan]] * 3, {}, "Row 1"),
        ([[0, 1]] * 2, {}, "3 rows"),
        ([0, 1, 2], {}, "shape"),
        ([[0, 1]] * 3, {"depth": 7}, "depth"),
        ([[0, 1]] * 3, {"min_leaf": 0}, "min_leaf"),
    ],
)
def test_bad_input_is_named(scores, options, message):
    with pytest.raises(LogError, match=message):
        PolicyTree(**options).fit([[1], [2], [3]], scores)
