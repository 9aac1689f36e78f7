import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from iswerm.rewards.cart import Grower, predict


def grow_tree(X, action, y, weight, n_actions, seed=0, **limits):
    used = np.flatnonzero(weight > 0)
    grower = Grower(X, n_actions, seed)
    return grower.grow_merged(used, action[used], y[used], weight[used], **limits)


def problem(rows, levels, n_actions, seed=0):
    random = np.random.default_rng(seed)
    X = random.integers(levels, size=(rows, len(levels))).astype(float)
    action = random.integers(n_actions, size=rows).astype(np.int32)
    y = (X[:, :1].sum(axis=1) % 3 == action) + random.normal(size=rows)
    return X, action, y, 10 ** random.uniform(0, 3, rows)


def assert_same_fit(X, action, y, weight, n_actions, min_leaf, max_depth):
    tree = grow_tree(X, action, y, weight, n_actions, min_leaf=min_leaf, max_depth=max_depth)
    design = np.hstack([X, np.eye(n_actions)[action]])
    reference = DecisionTreeRegressor(min_samples_leaf=min_leaf, max_depth=max_depth)
    reference.fit(design, y, weight)
    fitted = predict(tree, X, n_actions)[np.arange(len(y)), action]
    np.testing.assert_allclose(fitted, reference.predict(design), atol=1e-9)
    assert len(tree.feature) == reference.tree_.node_count


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    rows=st.integers(1, 400),
    levels=st.lists(st.sampled_from([1, 2, 5, 40, 10**6]), max_size=4),
    n_actions=st.integers(1, 6),
    min_leaf=st.sampled_from([1, 2, 9]),
    max_depth=st.sampled_from([None, 1, 4]),
)
def test_fit_is_that_of_scikit_learn(rows, levels, n_actions, min_leaf, max_depth):
    assert_same_fit(*problem(rows, levels, n_actions, rows), n_actions, min_leaf, max_depth)


@pytest.mark.parametrize(("min_leaf", "max_depth"), [(1, 12), (25, None)])
def test_skipping_runs_of_cuts_loses_none(min_leaf, max_depth):
    assert_same_fit(*problem(8_000, [10**6, 10**6, 300, 2], 3), 3, min_leaf, max_depth)


def test_new_rows_get_scikit_learns_predictions():
    X, action, y, weight = problem(3_000, [1000, 1000, 7], 4)
    new = np.random.default_rng(1).random((200, 3)) * [1000, 1000, 7]
    reference = DecisionTreeRegressor(min_samples_leaf=40)
    reference.fit(np.hstack([X, np.eye(4)[action]]), y, weight)
    tree = grow_tree(X, action, y, weight, 4, min_leaf=40)
    logged = np.hstack([new, np.eye(4)[action[:200]]])
    ours = predict(tree, new, 4)[np.arange(200), action[:200]]
    np.testing.assert_allclose(ours, reference.predict(logged))


def test_ties_between_features_are_settled_evenly():
    X, action = np.array([[0.0, 1.0], [1.0, 0.0]]), np.array([0, 1], np.int32)
    roots = [
        grow_tree(X, action, np.array([0.3, 1.7]), np.array([1.0, 3.0]), 2, seed=seed).feature[0]
        for seed in range(400)
    ]
    assert np.bincount(roots) == pytest.approx([100] * 4, abs=30)


def test_tree_grown_for_some_contexts_predicts_them_as_the_whole_tree():
    X, _, y, weight = problem(3_000, [10**6, 10**6, 5], 1)
    grower, rows = Grower(X), np.arange(20, 3_000)
    whole = grower.grow(rows, None, y[rows], weight[rows])
    part = grower.grow(rows, None, y[rows], weight[rows], only_for=X[:20])
    np.testing.assert_allclose(predict(part, X[:20], 1), predict(whole, X[:20], 1))
    assert len(part.feature) < len(whole.feature)


def test_missing_values_zero_weights_and_neighbouring_floats():
    X = np.array([[-np.inf], [1.0], [np.nextafter(1.0, 2)], [np.nan], [5.0]])
    action, y = np.zeros(5, np.int32), np.array([1.0, 2.0, 3.0, 4.0, 99.0])
    tree = grow_tree(X, action, y, np.array([1.0, 1e-30, 1.0, 1.0, 0.0]), 1)
    assert predict(tree, X, 1).ravel().tolist() == [1, 2, 3, 4, 3]
    assert np.isfinite(tree.threshold).all()
