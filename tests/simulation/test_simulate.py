import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from iswerm import LogError, simulate
from iswerm.simulation.environment import Environment
from iswerm.simulation.simulate import LOGGERS, run_bandit

X, LABELS = load_iris(return_X_y=True)


@pytest.mark.parametrize("refit_every", [1, 7])
def test_linear_logger_follows_scikit_learn(refit_every):
    sim = simulate(X, LABELS, 210, refit_every=refit_every, seed=1)
    log, contexts = sim.log, ((X - X.mean(0)) / X.std(0))[sim.rows]
    for t in range(210):
        start = t - t % refit_every
        pulls = [np.flatnonzero(log.action[:start] == action) for action in range(3)]
        expected = np.full(3, 1 / 3)
        if all(map(len, pulls)):
            fits = [LinearRegression().fit(contexts[rows], log.reward[rows]) for rows in pulls]
            epsilon = (start + 1) ** (-1 / 3)
            expected *= epsilon
            expected[np.argmax([fit.predict(contexts[[t]])[0] for fit in fits])] += 1 - epsilon
        np.testing.assert_allclose(sim.probabilities[t], expected)
        assert log.floor[t] == pytest.approx(expected.min())


@pytest.mark.parametrize("logger", LOGGERS)
def test_actions_are_drawn_from_the_logged_probabilities(logger):
    sim = simulate(X, LABELS, 30_000, logger)
    log, shares = sim.log, sim.probabilities
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(log.propensity, shares[np.arange(len(log)), log.action])
    assert (shares >= log.floor[:, None] * (1 - 1e-12)).all()
    chosen = log.action[:, None] == np.arange(3)
    for low, high in [(0, 0.03), (0.03, 0.5), (0.5, 1)]:
        band = (low < shares) & (shares <= high)
        spread = np.sqrt((shares * (1 - shares))[band].sum())
        assert abs(chosen[band].sum() - shares[band].sum()) < 4 * spread
    assert sim.true_value("logger") > 0.75


@pytest.mark.parametrize("refit_every", [1, 25])
def test_tree_logger_follows_scikit_learn(refit_every):
    x = X[:, 2:3] * 10 // 1  # With one feature, no split is left to chance.
    sim = simulate(x, LABELS, 150, "tree", refit_every=refit_every)
    log = sim.log
    for start in range(0, 150, refit_every):
        batch = slice(start, start + refit_every)
        pulls = [np.flatnonzero(log.action[:start] == action) for action in range(3)]
        if not all(map(len, pulls)):
            np.testing.assert_allclose(log.propensity[batch], 1 / 3)
            continue
        fits = [DecisionTreeRegressor().fit(log.X[rows], log.reward[rows]) for rows in pulls]
        greedy = np.argmax([fit.predict(log.X[batch]) for fit in fits], axis=0)
        np.testing.assert_array_equal(sim.probabilities[batch].argmax(axis=1), greedy)
        np.testing.assert_allclose(log.floor[batch], (start + 1) ** (-1 / 3) / 3)


def test_thompson_shares_are_the_posterior_chance_of_being_best():
    sim = simulate(X[50:], LABELS[50:], 400, "thompson", exploration=1e-9)
    design = np.column_stack([sim.environment.standardised[sim.rows], np.ones(400)])
    errors = []
    for t in range(20, 400):
        gap = variance = 0.0
        for action, sign in enumerate((1, -1)):
            rows = np.flatnonzero(sim.log.action[:t] == action)
            direction = np.linalg.solve(design[rows].T @ design[rows] + np.eye(5), design[t])
            gap += sign * direction @ design[rows].T @ sim.log.reward[rows]
            variance += 1.25 * direction @ design[t]
        errors.append(sim.probabilities[t, 0] - stats.norm.cdf(gap / np.sqrt(variance)))
    assert np.sqrt(np.mean(np.square(errors))) < 0.045  # The error of 128 draws, at most.


def test_rewards_and_truth():
    sim = simulate(X, LABELS, 20_000, noise=2.0)
    np.testing.assert_array_equal(sim.log.X, X[sim.rows])
    np.testing.assert_array_equal(sim.true_rewards, np.eye(3)[LABELS[sim.rows]])
    residual = sim.log.reward - sim.true_rewards[np.arange(20_000), sim.log.action]
    assert stats.kstest(residual / 2, "norm").pvalue > 0.001
    assert sim.log.bounds is None
    exact = simulate(X, LABELS, 500, noise=0)
    np.testing.assert_array_equal(exact.log.reward, exact.log.action == LABELS[exact.rows])
    assert exact.log.is_binary
    assert sim.true_value("uniform") == pytest.approx(1 / 3)
    assert sim.true_value(lambda x: np.where(x[:, 2] < 2.5, 0, 1)) == pytest.approx(2 / 3)


def test_given_means_are_chances_at_no_noise():
    environment = Environment.from_means(None, np.tile([0.2, 0.7], (20_000, 1)))
    sim = run_bandit(environment, 20_000, noise=0, decay=0, redraw=False)
    np.testing.assert_array_equal(sim.rows, np.arange(20_000))
    assert set(sim.log.reward) == {0, 1}
    rates = [sim.log.reward[sim.log.action == action].mean() for action in (0, 1)]
    assert rates == pytest.approx([0.2, 0.7], abs=0.015)


def test_scale_and_redundant_features_do_not_matter():
    plain = simulate(X, LABELS, 5_000)
    scaled = simulate(X * [1e-150, 1, 1e9, 1e200] + [0, 1e6, 0, 0], LABELS, 5_000)
    np.testing.assert_array_equal(scaled.log.action, plain.log.action)
    padding = [X[:, 0] + X[:, 1], np.full(150, 0.1), np.full(150, np.nan)]
    sim = simulate(np.column_stack([X, X, *padding]), LABELS, 5_000)
    pulls = [np.flatnonzero(sim.log.action[:-1] == action) for action in range(3)]
    fits = [LinearRegression().fit(X[sim.rows[rows]], sim.log.reward[rows]) for rows in pulls]
    greedy = np.argmax([fit.predict(X[sim.rows[-50:]]) for fit in fits], axis=0)
    assert (greedy == sim.rounds.greedy[-50:]).mean() > 0.95


@pytest.mark.parametrize("logger", LOGGERS)
@pytest.mark.parametrize("library", [pl, pd])
def test_frames_with_text_and_gaps(library, logger):
    columns = {"town": ["a", "b", None, "b"], "age": [1.0, None, 3.0, 4.0], "y": list("uvuv")}
    frame = library.DataFrame(columns)
    sim = simulate(frame, "y", 50, logger)
    assert sim.log.actions == ("u", "v")
    assert sim.to_frame()["town"].to_list() == [columns["town"][row] for row in sim.rows]
    assert sim.to_frame()["age"].to_list() == [columns["age"][row] for row in sim.rows]
    again = simulate(frame[["town", "age"]], frame["y"], 50, logger)
    np.testing.assert_array_equal(again.log.action, sim.log.action)


@pytest.mark.parametrize("logger", LOGGERS)
def test_sparse_and_absent_features(logger):
    dense = simulate(X, LABELS, 300, logger)
    compressed = simulate(sparse.csr_array(X), LABELS, 300, logger)
    np.testing.assert_array_equal(compressed.log.action, dense.log.action)
    assert compressed.to_frame().equals(dense.to_frame())
    bare = simulate(None, [True, True, True, False], 5_000, logger)
    assert bare.log.actions == (False, True)
    assert bare.log.action[-500:].mean() > 0.9


@pytest.mark.parametrize("logger", LOGGERS)
def test_seed_fixes_the_log_and_longer_runs_extend_it(logger):
    short, long = simulate(X, LABELS, 250, logger), simulate(X, LABELS, 900, logger)
    np.testing.assert_array_equal(short.log.reward, long.log.reward[:250])
    assert (simulate(X, LABELS, 250, logger, seed=1).log.reward != short.log.reward).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logger": "liner"}, "Did you mean 'linear'"),
        ({"rounds": 0}, "rounds is 0"),
        ({"rounds": 10**12}, "rounds is"),
        ({"noise": float("nan")}, "noise is nan"),
        ({"refit_every": 1.5}, "refit_every is 1.5"),
        ({"seed": -1}, "seed is -1"),
        ({"labels": LABELS[1:]}, "150 rows"),
        ({"labels": np.zeros(150)}, "1 classes"),
        ({"labels": np.r_[LABELS[1:], np.nan]}, "row 150 is missing"),
        ({"labels": "class"}, "not a data frame"),
        ({"X": {"x": [1, 2], "class": [0, 1]}, "labels": "clas"}, "Did you mean 'class'"),
        ({"X": sparse.eye_array(150, 10**6)}, "too large"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(LogError, match=message):
        simulate(**{"X": X, "labels": LABELS, "rounds": 10, **change})
