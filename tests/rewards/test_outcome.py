import ctypes
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from reward_logs import biased, true_means

from iswerm import Log, fit, simulate
from iswerm.log.blocks import weighted_sample
from iswerm.rewards import boosting, outcome
from iswerm.rewards.memory import Memory
from iswerm.rewards.outcome import Outcome, fit_outcome
from iswerm.rewards.past import past_only
from iswerm.rewards.robust import pseudo_outcomes


@pytest.mark.parametrize("effort", ["quick", "full"])
def test_no_prediction_depends_on_its_own_row_or_later_ones(effort):
    log, _ = biased(900)
    past = past_only(log, effort)
    cut, rng = past.cuts[-1], np.random.default_rng(1)
    is_later = np.arange(900) >= cut
    changed = replace(
        log,
        reward=log.reward + 50 * is_later,
        action=np.where(is_later, rng.permutation(log.action), log.action),
        propensity=np.where(is_later, 0.01, log.propensity),
        X=log.X * np.where(np.arange(900) > cut, 100, 1)[:, None],
    )
    assert (
        past_only(changed, effort).predict(changed[: cut + 1]) == past.predict(log[: cut + 1])
    ).all()


def test_past_only_predicts_any_slice_alike_and_improves():
    log, means = biased(3000)
    past = past_only(log[100:])
    whole = past.predict(log[100:])
    assert past.predict(log[333:1777]) == pytest.approx(whole[233:1677])
    assert past.predict_chosen(log[100:], log.action[100:]) == pytest.approx(
        whole[np.arange(2900), log.action[100:]]
    )
    assert np.mean((whole - means[100:])[-1000:] ** 2) < 0.7 * means.var()
    assert past_only(log, start=2000).cuts == (2000,)


def test_a_long_log_is_sampled_from_before_each_cut(monkeypatch):
    monkeypatch.setattr(outcome, "MOST_ROWS", 400)
    log, _ = biased(3000)
    spoiled = replace(log, reward=log.reward + 99 * (np.arange(3000) >= 2500))
    assert past_only(spoiled, start=2500).predict(spoiled[2500:]).max() < 3
    assert re.search(r"sample of [34]\d\d of the 3,000 rows", repr(fit(log)))


def test_the_full_model_finds_the_curve_that_the_quick_one_cannot():
    log, _ = biased(5000, noise=0.2)
    X = np.random.default_rng(9).normal(size=(1000, 3))
    quick, full = (fit_outcome(log, effort).predict(X) for effort in ("quick", "full"))
    assert np.mean((full - true_means(X, 3)) ** 2) < np.mean((quick - true_means(X, 3)) ** 2) / 4


def test_a_common_effect_does_not_show_as_differences_between_actions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    reward = 3 * np.sin(2 * X[:, 0]) + rng.normal(size=3000)
    log = Log.from_arrays(X, rng.integers(6, size=3000), reward, np.full(3000, 1 / 6))
    predicted = fit(log).predict(X)
    assert predicted.mean(axis=1).std() > 1.8
    assert predicted.std(axis=1).mean() < 0.1


def test_held_out_predictions_of_pure_noise_know_nothing_of_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))[rng.integers(600, size=3000)]
    log = Log.from_arrays(
        X, rng.integers(2, size=3000), X[:, 0] + rng.normal(size=3000), np.full(3000, 0.5)
    )
    held = fit_outcome(log, "full", folds=4).held_out(log)[np.arange(3000), log.action]
    assert abs(np.corrcoef(held - X[:, 0], log.reward - X[:, 0])[0, 1]) < 0.1


def test_recurring_contexts_are_remembered_and_saved():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(200, 2)), rng.integers(3, size=200)
    model = fit_outcome(simulate(X, labels, 20_000, noise=0.5).log, "full", folds=4)
    loaded = Outcome.from_dict(model.to_dict(), 2, 3)
    assert np.mean((loaded.predict(X) - np.eye(3)[labels]) ** 2) < 0.03
    assert loaded.predict_chosen(X, labels) == pytest.approx(
        model.predict(X)[np.arange(200), labels]
    )


def test_memory_is_the_normal_posterior_without_the_rows_own_reward():
    counts, sums = np.array([[3.0, 0, 2]]), np.array([[2.4, 0, -1]])
    memory, prior = (
        Memory(np.zeros(1, np.uint64), counts, sums, 0.7, 0.4),
        np.array([0.1, 0.2, 0.3]),
    )
    found = memory.recall(prior[None], np.zeros(1, int), (np.array([0]), np.array([0.4])))
    precision = np.linalg.inv(0.7 * np.eye(3) + 0.4) + np.diag([2, 0, 2])
    assert found[0] == pytest.approx(prior + np.linalg.solve(precision, [2 - 0.2, 0, -1 - 0.6]))


def test_our_trees_predict_as_lightgbm_does():
    import lightgbm

    X = np.random.default_rng(0).normal(size=(500, 4)).round(1)
    data = lightgbm.Dataset(X, np.sin(3 * X[:, 0]) * X[:, 1])
    booster = lightgbm.train(boosting.PARAMETERS, data, 20)
    assert boosting._read(booster.model_to_string()).predict(X) == pytest.approx(booster.predict(X))


def test_the_number_of_threads_changes_nothing(monkeypatch):
    log, _ = biased(1000)
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("ISWERM_THREADS", threads)
        found.append(fit(log).predict(log))
    assert (found[0] == found[1]).all()


def test_a_sample_favours_rare_actions_and_its_weights_undo_that():
    rng = np.random.default_rng(0)
    action = rng.random(200_000) < 0.01
    log = Log.from_arrays(None, action, rng.normal(size=200_000), np.where(action, 0.01, 0.99))
    rows, places = weighted_sample(log[1000:], 10_000)
    assert rows.reward.tolist() == log.reward[places].tolist()
    assert (len(rows), rows.action.mean()) == pytest.approx((10_000, 0.091), rel=0.1)
    assert np.average(rows.action, weights=rows.row_weight) == pytest.approx(0.01, rel=0.1)


def test_training_in_threads_prints_nothing(capfd, monkeypatch):
    monkeypatch.setenv("ISWERM_THREADS", "2")
    X = np.random.default_rng(0).integers(2, size=(600, 2))
    fit(Log.from_arrays(X, np.arange(600) % 2, X[:, 0] * X[:, 1] + np.arange(600) % 7, 0.5))
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr() == ("", "")


def test_a_saved_model_and_the_quick_one_need_no_heavy_library(tmp_path):
    fit(biased(500)[0]).save(tmp_path / "model.json")
    script = (
        "import sys, iswerm, numpy as np; from iswerm.rewards.past import past_only;"
        "iswerm.load(sys.argv[1]).predict(np.zeros((2, 3)));"
        "past_only(iswerm.Log.from_arrays(np.arange(50.), [0, 1] * 25, np.arange(50) % 3, .5));"
        "assert not {'sklearn', 'lightgbm', 'pandas', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.json"], check=True)


def best_linear(X, means):
    Z = np.column_stack([np.ones(len(X)), X])
    return Z @ np.linalg.lstsq(Z, means)[0]


def test_auto_weighting_has_iswerms_target_with_less_variance():
    errors = {"auto": 0.0, "iswerm": 0.0, "unweighted": 0.0}
    for seed in range(3):
        log, means = biased(4000, seed=seed, noise=0.2)
        for weighting in errors:
            miss = fit(log, "linear", weighting).predict(log) - best_linear(log.X, means)
            errors[weighting] += np.mean(miss**2)
    assert 1.5 * errors["auto"] < errors["iswerm"] < errors["unweighted"] / 3


def test_auto_weighting_converges_when_the_outcome_model_is_misled():
    """The logger saw a segment that the log leaves out, so no model of the log's rows is right."""
    errors = []
    for rows in (2000, 32_000):
        rng = np.random.default_rng(0)
        x, keen = rng.normal(size=(rows, 1)), rng.random(rows) < 0.5
        action = keen ^ (rng.random(rows) < 0.1)
        reward = keen * (2 + x[:, 0]) + rng.normal(size=rows)
        log = Log.from_arrays(x, action * 1, reward, np.where(action == keen, 0.9, 0.1))
        truth = 1 + x / 2
        assert np.mean((fit_outcome(log, "boosted").predict(x) - truth) ** 2) > 0.2
        default = fit(log)
        models = (default, fit(log, "ridge", outcome=default))
        errors.append([np.mean((model.predict(x) - truth) ** 2) for model in models])
    assert max(errors[1]) < 0.01 and errors[1][1] < errors[0][1] / 4


def test_sampled_actions_stand_fairly_for_all_of_them():
    log, _ = biased(4000, actions=6)
    source = pseudo_outcomes(log, fit_outcome(log, folds=2), None, True, 0)
    every, some = source.on(log, 6), source.on(log, 2)
    assert len(some) < len(every) / 2
    assert np.bincount(some.action, some.weight * some.y) == pytest.approx(
        np.bincount(every.action, every.y), rel=0.08
    )
