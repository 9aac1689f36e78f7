import numpy as np
import polars as pl
import pytest
from reward_logs import biased

from iswerm import Log, LogError, fit
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import run_bandit


def test_errors_are_the_hc0_sandwich_in_the_features_own_units():
    plain, _ = biased()
    X = plain.X * [1, 50, 0.01] + [3, -20, 0]
    log = Log.from_arrays(X, plain.action, plain.reward, plain.propensity)
    table = fit(log, "linear", "iswerm").coefficients()
    own = log.take(log.action == 1)
    F, weight = np.column_stack([np.ones(len(own)), own.X]), 1 / own.propensity
    bread = np.linalg.inv(F.T * weight @ F)
    theta = bread @ F.T @ (weight * own.reward)
    meat = F.T * (weight * (own.reward - F @ theta)) ** 2 @ F
    assert table["term"][4:8] == ["intercept", "x0", "x1", "x2"]
    assert table["estimate"][4:8] == pytest.approx(theta)
    assert table["std_error"][4:8] == pytest.approx(np.sqrt(np.diag(bread @ meat @ bread)))
    assert "settled" in table.caption


def test_intervals_cover_the_best_linear_fit_to_a_curve_on_an_adaptive_log():
    """For x uniform on (-1, 1), the best lines for x + x^2 and 0.5 - x^2 are 1/3 + x and 1/6."""
    truth, covered = np.array([1 / 3, 1, 1 / 6, 0]), {"iswerm": [], "unweighted": []}
    for seed in range(150):
        x = np.random.default_rng(seed).uniform(-1, 1, 2000)
        world = Environment.from_means(x[:, None], np.column_stack([x + x**2, 0.5 - x**2]))
        log = run_bandit(world, 2000, decay=0, exploration=0.2, redraw=False, seed=seed).log
        for weighting, hits in covered.items():
            table = fit(log, "linear", weighting).coefficients()
            hits.append((table["lower"] <= truth) & (truth <= table["upper"]))
    assert 0.925 < np.mean(covered["iswerm"]) < 0.975
    assert np.mean(covered["unweighted"]) < 0.7


def test_repeating_each_users_row_narrows_nothing():
    log, _ = biased(500)
    rows = np.tile(np.arange(500), 4)
    arrays = (log.X[rows], log.action[rows], log.reward[rows], log.propensity[rows])
    repeated = fit(Log.from_arrays(*arrays, cluster=rows), "linear", "iswerm").coefficients()
    once = fit(log, "linear", "iswerm").coefficients()
    assert repeated["std_error"] == pytest.approx(once["std_error"])


def test_what_the_rows_cannot_settle_has_an_endless_interval():
    log, _ = biased(actions=2)
    X = np.column_stack([log.X[:, 0], log.X[:, 1], 2 * log.X[:, 1]])
    log = Log.from_arrays(X, log.action, log.reward, log.propensity, actions=[0, 1, 2])
    table = fit(log, "linear", "iswerm").coefficients()
    assert np.isfinite(table["upper"]).tolist() == [True, True, False, False] * 2 + [False] * 4


def test_terms_have_the_users_names_and_costs_their_own_sign():
    frame = pl.DataFrame({"plan": ["free", "paid"] * 20, "age": [None, *range(39)]})
    cost = 5 + 2.0 * (frame["plan"] == "paid").to_numpy()
    log = Log.from_arrays(frame, ["a"] * 40, cost=cost, propensity=np.ones(40), checks=False)
    table = fit(log, "linear", "iswerm").coefficients()
    assert table["term"] == ["intercept", "plan = paid", "age", "age is missing"]
    assert table["estimate"] == pytest.approx([5, 2, 0, 0], abs=1e-9)


def test_only_least_squares_on_logged_rewards_claims_intervals():
    log, _ = biased(150)
    assert "lower" not in fit(log, "ridge", "iswerm").coefficients().columns
    assert "lower" not in fit(log, "linear", "auto").coefficients().columns
    with pytest.raises(LogError, match="model='linear'"):
        fit(log).coefficients()
