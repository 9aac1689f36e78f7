import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, LassoCV

from iswerm.rewards.gram import gram_of
from iswerm.rewards.lasso import lasso_cv, lasso_path


def problem(rows, features, n_actions, seed=0):
    random = np.random.default_rng(seed)
    Z = np.column_stack([np.ones(rows), random.normal(size=(rows, features))])
    action = random.integers(n_actions, size=rows).astype(np.int32)
    shape = (n_actions, features + 1)
    truth = random.normal(size=shape[1]) + random.normal(size=shape) * (random.random(shape) < 0.3)
    y = (Z * truth[action]).sum(axis=1) + 2 * random.normal(size=rows)
    weight = random.exponential(size=rows)
    return Z, action, y, weight / weight.mean()


def interacted(Z, action, n_actions):
    return np.hstack([Z, *(Z * (action == code)[:, None] for code in range(n_actions))])


def per_action(coef, n_actions):
    blocks = coef.reshape(n_actions + 1, -1)
    return blocks[0] + blocks[1:]


@pytest.mark.parametrize(("features", "n_actions"), [(4, 2), (5, 3), (0, 4), (3, 12), (70, 2)])
def test_cross_validation_agrees_with_scikit_learn(features, n_actions):
    Z, action, y, weight = problem(800, features, n_actions)
    weight *= np.linspace(0.1, 3, 800) ** 3
    folds = [
        gram_of(Z[rows], action[rows], y[rows], weight[rows], n_actions)
        for rows in np.array_split(np.arange(800), 4)
    ]
    coef, penalty = lasso_cv(folds, free_intercept=False)
    reference = LassoCV(cv=4, fit_intercept=False, tol=1e-12, max_iter=100_000)
    reference.fit(design := interacted(Z, action, n_actions), y, weight)
    assert penalty == pytest.approx(reference.alpha_)
    np.testing.assert_allclose(coef, per_action(reference.coef_, n_actions), atol=1e-7)
    rescaled, _ = lasso_cv([fold.scaled(1e6) for fold in folds], free_intercept=False)
    np.testing.assert_allclose(rescaled, coef, atol=1e-8)
    root = np.sqrt(weight / weight.mean())
    reference.fit(design * root[:, None], y * root)
    by_rows, _ = lasso_cv(folds, free_intercept=False, sizes=[200] * 4)
    np.testing.assert_allclose(by_rows, per_action(reference.coef_, n_actions), atol=1e-7)


def test_free_intercepts_are_those_of_centred_rows():
    Z, action, y, weight = problem(500, 4, 3)
    y += 100 * action
    coef = lasso_path(gram_of(Z, action, y, weight, 4), [0.05])[0]
    both = np.column_stack([Z[:, 1:], y])
    means = np.array([np.average(both[action == a], 0, weight[action == a]) for a in range(3)])
    both -= means[action]
    reference = Lasso(0.05, fit_intercept=False, tol=1e-13, max_iter=100_000)
    reference.fit(interacted(both[:, :-1], action, 3), both[:, -1], weight)
    slopes = per_action(reference.coef_, 3)
    np.testing.assert_allclose(coef[:3, 1:], slopes, atol=1e-8)
    np.testing.assert_allclose(coef[:3, 0], means[:, -1] - (means[:, :-1] * slopes).sum(axis=1))
    assert np.average(y - Z @ coef[3], weights=weight) == pytest.approx(0, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(2, 200), st.integers(1, 8), st.integers(1, 6), st.integers(0, 10**6))
def test_path_closes_the_duality_gap_on_awkward_designs(rows, features, n_actions, seed):
    Z, action, y, weight = problem(rows, features, n_actions, seed)
    random = np.random.default_rng(seed)
    Z[:, 1:] = (Z[:, 1:] + 30) * 10 ** random.uniform(-2, 2, features)
    Z = np.column_stack([Z, Z[:, -1], Z[:, 0] + Z[:, 1], np.zeros(rows)])
    design = interacted(Z, action, n_actions)
    penalties = np.abs(design.T @ (weight * y)).max() / rows * np.geomspace(1, 1e-4, 9)
    path = lasso_path(gram_of(Z, action, y, weight, n_actions), penalties, free_intercept=False)
    for penalty, coef in zip(penalties, path, strict=True):
        # The cheapest way to write coef as shared + own takes a median as the shared part.
        shared = np.median(np.vstack([coef, np.zeros(Z.shape[1])]), axis=0)
        norm = np.abs(shared).sum() + np.abs(coef - shared).sum()
        residual = y - (Z * coef[action]).sum(axis=1)
        primal = weight @ residual**2 / 2 + rows * penalty * norm
        feasible = residual / max(1, np.abs(design.T @ (weight * residual)).max() / rows / penalty)
        dual = weight @ (feasible * y - feasible**2 / 2)
        assert primal - dual < 1e-6 * (weight @ y**2)


def test_constant_rewards_and_empty_folds():
    Z, action, _, weight = problem(20, 2, 2)
    full = gram_of(Z, action, np.full(20, 3.0), weight, 2)
    for folds in ([full], [full, full.scaled(0.0)]):
        np.testing.assert_allclose(lasso_cv(folds)[0], [[3, 0, 0]] * 2, atol=1e-9)
