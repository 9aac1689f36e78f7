from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reward_logs import biased, interacted
from scipy import sparse
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold

from iswerm import Log, fit
from iswerm.log import blocks
from iswerm.rewards import family
from iswerm.rewards.gram import gram_of
from iswerm.rewards.pooled import Prior, fit_pooled, posterior
from iswerm.rewards.ridge import solve_ridge

FREE = 1e5
"""Scaling a column up by this frees it of scikit-learn's penalty."""


def standard(log):
    return np.column_stack([np.full(len(log), FREE), (log.X - log.X.mean(0)) / log.X.std(0)])


def logged(model, log):
    return model.predict(log)[np.arange(len(log)), log.action]


def mean_one(log):
    return 1 / log.propensity / np.mean(1 / log.propensity)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(2, 4), st.integers(-6, 6))
def test_linear_is_weighted_least_squares_per_action(seed, features, actions, power):
    plain, _ = biased(300, features, actions, seed)
    log = replace(plain, X=(plain.X + 1000) * 10.0 ** (power * (np.arange(features) % 2)))
    predicted = fit(log, "linear", "iswerm").predict(log)
    for code in range(actions):
        own = plain.take(plain.action == code)
        expected = LinearRegression().fit(own.X, own.reward, 1 / own.propensity).predict(plain.X)
        assert predicted[:, code] == pytest.approx(expected, abs=1e-6)


def test_linear_survives_copied_and_constant_features_and_a_huge_reward_level():
    log, _ = biased()
    X = np.column_stack([log.X, log.X[:, 0], np.full(len(log), 0.1)])
    awkward = Log.from_arrays(X, log.action, log.reward + 1e8, log.propensity)
    for model in ("linear", "ridge"):
        shifted = fit(awkward, model, "iswerm", penalty=None if model == "linear" else 0)
        assert shifted.predict(X) - 1e8 == pytest.approx(
            fit(log, "linear", "iswerm").predict(log), abs=1e-6
        )


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 1000), st.sampled_from([0.1, 10.0, 1e4]))
def test_ridge_from_grams_is_ridge_on_the_interacted_design(seed, alpha):
    log, _ = biased(100, seed=seed)
    Z, weight = np.column_stack([np.ones(100), log.X * [1, 100, 0.01]]), mean_one(log)
    design = interacted(Z, log.action, 3)
    expected = Ridge(alpha, fit_intercept=False).fit(design, log.reward, weight).predict(design)
    coef = solve_ridge(gram_of(Z, log.action, log.reward, weight, 3), alpha, alpha)
    assert (Z * coef[log.action]).sum(axis=1) == pytest.approx(expected, abs=1e-6)


def test_ridge_picks_the_penalty_that_refitting_each_fold_would():
    log, _ = biased(400)
    design, weight = interacted(standard(log), log.action, 3), mean_one(log)

    def ridge(alpha, rows):
        model = Ridge(alpha, fit_intercept=False, solver="svd")
        return model.fit(design[rows], log.reward[rows], weight[rows]).predict(design)

    def loss(alpha):
        folds = KFold(4).split(design)
        return sum((weight * (log.reward - ridge(alpha, a)) ** 2)[b].sum() for a, b in folds)

    best = min(10 ** np.arange(-2, 3.1, 0.5), key=loss)
    model = fit(log, "ridge", "iswerm")
    assert model.chosen["penalty"] == pytest.approx(best)
    assert logged(model, log) == pytest.approx(ridge(best, slice(None)), abs=1e-6)


def test_lasso_agrees_with_scikit_learn():
    log, _ = biased(400)
    design = interacted(standard(log) * [0, 1, 1, 1], log.action, 3)
    # Free intercepts are the same as centring within each action.
    member, weight = np.eye(3)[log.action], mean_one(log)
    average = member @ (member.T * weight / (weight @ member)[:, None])
    design, levels = design - average @ design, average @ log.reward
    lasso = Lasso(0.01, fit_intercept=False, tol=1e-12, max_iter=100_000)
    expected = levels + lasso.fit(design, log.reward - levels, weight).predict(design)
    assert logged(fit(log, "lasso", "iswerm", penalty=0.01), log) == pytest.approx(
        expected, abs=1e-6
    )


def test_logistic_agrees_with_scikit_learn():
    log, _ = biased(600, binary=True)
    design = interacted(standard(log) / [10, 1, 1, 1], log.action, 3)[:, 1:]
    peer = LogisticRegression(C=1 / 3, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(design, log.reward, mean_one(log)).predict_proba(design)[:, 1]
    assert logged(fit(log, "logistic", "iswerm", penalty=3), log) == pytest.approx(
        expected, abs=1e-6
    )


def test_logistic_stays_finite_where_an_action_never_succeeds_or_classes_separate():
    log, _ = biased(300)
    reward = (log.X[:, 1] > 0) & (log.action > 0)
    log = Log.from_arrays(log.X, log.action, reward * 1.0, log.propensity, checks=False)
    for penalty in (None, 0):
        predicted = logged(fit(log, "logistic", "iswerm", penalty=penalty), log)
        assert np.abs(predicted - reward).mean() < 0.05


@pytest.mark.parametrize("model", ["linear", "ridge", "lasso", "logistic"])
def test_block_size_changes_nothing(model, monkeypatch):
    log, _ = biased(binary=True)
    whole = fit(log, model, "iswerm").predict(log)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 128)
    assert fit(log, model, "iswerm").predict(log) == pytest.approx(whole, abs=1e-9)


@pytest.mark.parametrize(
    ("model", "penalty"), [("linear", None), ("ridge", 5), ("logistic", 5), ("lasso", 0.003)]
)
def test_a_design_too_wide_for_gram_matrices_gives_the_same_fit(model, penalty, monkeypatch):
    log, _ = biased(binary=True)
    expected = fit(log, model, "iswerm", penalty=penalty).predict(log)
    monkeypatch.setattr(family, "MOST_GRAM_CELLS", 0)
    found = fit(log, model, "iswerm", penalty=penalty).predict(log)
    assert found == pytest.approx(expected, abs=0.02 if model == "lasso" else 1e-5)


@pytest.mark.parametrize("model", ["ridge", "lasso", "auto"])
def test_a_category_of_many_levels_is_learned(model):
    rng = np.random.default_rng(0)
    level, action, effect = (
        rng.integers(500, size=8000),
        rng.integers(2, size=8000),
        rng.normal(size=500),
    )
    frame = pl.DataFrame({"shop": level.astype(str), "x": rng.normal(size=8000)})
    log = Log.from_arrays(frame, action, effect[level] + rng.normal(size=8000), np.full(8000, 0.5))
    assert np.mean((fit(log, model, "iswerm").predict(frame) - effect[level, None]) ** 2) < 0.2


def test_sparse_features_fit_as_dense_ones_do():
    log, _ = biased()
    X = log.X * (log.X > 0.5)
    dense, thin = (
        fit(Log.from_arrays(x, log.action, log.reward, log.propensity), "linear", "iswerm")
        for x in (X, sparse.csr_array(X))
    )
    assert thin.predict(sparse.csr_array(X)) == pytest.approx(dense.predict(X), abs=1e-8)


def test_the_pooled_posterior_is_that_of_the_explicit_design():
    log, _ = biased(60)
    Z, traits = np.column_stack([np.ones(60), log.X]), np.array([[1, -1.0], [1, 0.3], [1, 2]])
    prior = Prior(np.arange(1.0, 9).reshape(2, 4), np.array([2.0, 5, 9, 20]))
    found = posterior(gram_of(Z, log.action, log.reward, np.ones(60), 3), traits, prior)

    shared = (traits[log.action][:, :, None] * Z[:, None]).reshape(60, -1)
    design = np.hstack([shared, interacted(Z, log.action, 3)[:, 4:]])
    penalty = np.r_[prior.shared.ravel(), np.tile(prior.own, 3)]
    covariance = np.linalg.inv(design.T @ design + np.diag(penalty))
    solution, freedom = covariance @ design.T @ log.reward, 1 - penalty * covariance.diagonal()
    assert found.coef == pytest.approx(
        traits @ solution[:8].reshape(2, 4) + solution[8:].reshape(3, 4)
    )
    assert found.shared_freedom.ravel() == pytest.approx(freedom[:8])
    assert found.own_freedom == pytest.approx(freedom[8:].reshape(3, 4).sum(axis=0))


def test_an_untried_action_is_predicted_from_its_features():
    rng = np.random.default_rng(0)
    price, action = np.linspace(0, 1, 30)[:, None], rng.integers(29, size=3000)
    Z = np.column_stack([np.ones(3000), rng.normal(size=3000)])
    y = 2 * price[action, 0] * Z[:, 1] + rng.normal(size=3000)
    assert fit_pooled(Z, action, y, np.ones(3000), 30, price)[29] == pytest.approx([0, 2], abs=0.15)
