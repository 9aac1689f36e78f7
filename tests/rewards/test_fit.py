import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from reward_logs import biased
from sklearn.linear_model import Ridge

import iswerm
from iswerm import Log, LogError, fit
from iswerm.rewards.fit import MODELS
from iswerm.rewards.model import RewardModel
from iswerm.rewards.weights import PAPER_WEIGHTINGS


@pytest.mark.parametrize("weighting", ["iswerm", "auto"])
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_and_survives_saving(model, weighting, tmp_path):
    log, means = biased(binary=True)
    fitted = fit(log, model, weighting)
    assert np.mean((fitted.predict(log) - means) ** 2) < 0.7 * means.var()
    fitted.save(tmp_path / "model.json")
    loaded = iswerm.load(tmp_path / "model.json")
    assert (loaded.predict(log.X) == fitted.predict(log.X)).all()
    assert loaded.to_dict() == fitted.to_dict()


@pytest.mark.parametrize("weighting", ["iswerm", "auto"])
@pytest.mark.parametrize("model", [*MODELS, Ridge(100)], ids=str)
def test_multiplying_all_weights_by_a_constant_changes_no_fit(model, weighting):
    log, _ = biased(600, binary=True)
    heavy = replace(log, row_weight=np.full(600, 1024.0))
    expected = fit(log, model, weighting).predict(log)
    assert fit(heavy, model, weighting).predict(log) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("weighting", PAPER_WEIGHTINGS)
def test_without_features_each_weighting_gives_its_weighted_means(weighting):
    full, _ = biased(300)
    log = Log.from_arrays(
        None, full.action, full.reward, full.propensity, floor=np.linspace(0.1, 0.01, 300)
    )
    weight = iswerm.importance_weights(log, weighting)
    expected = np.bincount(log.action, weight * log.reward) / np.bincount(log.action, weight)
    for model in ("linear", "ridge", "lasso", "tree", "boosted"):
        assert fit(log, model, weighting).predict()[0] == pytest.approx(expected)


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize("model", ["auto", "linear", "ridge", "tree", "boosted"])
def test_c05_the_defaults_use_the_logged_propensities(model, repeats):
    rng = np.random.default_rng(0)
    rows = np.r_[
        rng.permutation([0, 0, 0, 0, 1] * repeats), rng.permutation([2, 3, 3, 3, 3] * repeats)
    ]
    action, reward, p = (
        np.array(v)[rows] for v in (list("ABAB"), [4, 5, 0, 1.0], [0.8, 0.2, 0.2, 0.8])
    )
    X = None if repeats == 1 else rng.normal(size=(len(rows), 1))
    predicted = fit(Log.from_arrays(X, action, reward, p), model).predict(X)
    assert predicted.mean(axis=0) == pytest.approx([2, 3], abs=1e-6 if repeats == 1 else 0.25)


@pytest.mark.parametrize("model", [*MODELS, Ridge()], ids=str)
def test_costs_come_back_as_costs(model):
    log, means = biased(1000, binary=True, as_cost=True)
    fitted = fit(log, model)
    assert np.mean((fitted.predict(log) - means) ** 2) < means.var()
    assert "mean cost" in repr(fitted)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rows", [1, 4, 250])
def test_tiny_logs_constant_rewards_and_untried_actions_are_no_error(model, rows):
    X = np.arange(rows * 2.0).reshape(rows, 2) % 7
    log = Log.from_arrays(
        X, np.arange(rows) % 2, np.ones(rows), np.full(rows, 0.4), actions=[0, 1, 2], checks=False
    )
    fitted = fit(log, model)
    assert fitted.predict(X) == pytest.approx(1, abs=1e-3)
    assert fitted.predict(X[:0]).shape == (0, 3)
    assert "untried_actions" in [note.code for note in fitted.notes]


@pytest.mark.parametrize("model", ["auto", "linear", "ridge", "tree"])
def test_frames_are_matched_by_name_with_gaps_and_new_categories(model):
    rng = np.random.default_rng(0)
    plan, age = rng.choice(["free", "paid", "team"], 600), rng.normal(size=600)
    gap = rng.random(600) < 0.3
    reward = (plan == "paid") + 2.0 * gap + 0.1 * rng.normal(size=600)
    frame = pl.DataFrame({"plan": plan, "age": np.where(gap, np.nan, age)})
    fitted = fit(
        Log.from_arrays(frame, rng.integers(2, size=600), reward, np.full(600, 0.5)), model
    )
    rows = pl.DataFrame({"other": 0, "age": [None, 0.0, np.inf], "plan": ["paid", "free", "new"]})
    predicted = fitted.predict(rows)
    assert predicted[:2, 0] == pytest.approx([3, 0], abs=0.2)
    assert 1.8 < predicted[2, 0] < 3.2


def test_a_target_moves_the_fit_to_the_rows_it_picks():
    rng = np.random.default_rng(0)
    x, action = rng.uniform(-1, 1, (3000, 1)), rng.integers(2, size=3000)
    log = Log.from_arrays(
        x, action, np.abs(x[:, 0]) + 0.1 * rng.normal(size=3000), np.full(3000, 0.5)
    )
    for weighting in ("iswerm", "auto"):
        for target in (lambda X: (X[:, 0] > 0) * 1, (x[:, 0] > 0) * 1):
            slopes = fit(log, "linear", weighting, target).coefficients()["estimate"][1::2]
            assert slopes == pytest.approx([-1, 1], abs=0.06)


def test_score_is_the_weighted_error_of_later_rows_alone():
    log, _ = biased()
    model, later = fit(log[:1500], "ridge", "iswerm"), log[1500:]
    miss = later.reward - model.predict(later)[np.arange(500), later.action]
    expected = np.average(miss**2, weights=1 / later.propensity)
    assert model.score(later) == pytest.approx(expected)
    assert model.score(log) == pytest.approx(expected)
    absolute = np.average(abs(miss), weights=(later.action == 1) / later.propensity)
    assert model.score(log, "always:1", lambda y, m: abs(y - m)) == pytest.approx(absolute)
    with pytest.raises(LogError, match="training rows"):
        model.score(log[:1500])


def test_score_matches_actions_by_label():
    model = fit(Log.from_arrays(None, ["a", "b", "c"], [1.0, 2, 3], [0.3] * 3), "linear")
    assert model.score(Log.from_arrays(None, ["c", "b"], [3.0, 4], [0.5] * 2)) == pytest.approx(2)
    with pytest.raises(LogError, match="'d'"):
        model.score(Log.from_arrays(None, ["c", "d"], [3.0, 4], [0.5] * 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "rigde"}, "'ridge'"),
        ({"model": Ridge}, "instance"),
        ({"weighting": "iswrem"}, "'iswerm'"),
        ({"model": "logistic"}, "0 or 1"),
        ({"model": "ridge", "penalty": -1}, "at least 0"),
        ({"penalty": 1}, "ridge"),
        ({"model": "tree", "min_leaf": 0}, "above 0"),
        ({"model": "ridge", "outcome": 3}, "same log"),
        ({"target": "always:3"}, "weight 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(LogError, match=message):
        fit(
            biased(300, actions=3)[0]
            if "target" not in options
            else replace(biased(300)[0], actions=(0, 1, 2, 3)),
            **options,
        )


def leaves(node, path=()):
    """The path to every value of a saved model, looking only at the ends of long lists."""
    yield path
    if isinstance(node, dict):
        for key, value in node.items():
            yield from leaves(value, (*path, key))
    elif isinstance(node, list):
        for index in {0, len(node) - 1} if len(node) > 5 else range(len(node)):
            yield from leaves(node[index], (*path, index))


@pytest.mark.parametrize("model", ["boosted", "tree", "linear"])
def test_a_damaged_model_is_refused_or_still_predicts(model):
    log, _ = biased(300, noise=0.05)
    saved = fit(log, model, "iswerm").to_dict()
    saved["mean"]["folds"] = saved["mean"]["folds"][:1]
    text, refused = json.dumps(saved["mean"]), 0
    for *parents, last in list(leaves(saved["mean"]))[1:]:
        for damage in (-7, 10**6, None, []):
            node = saved["mean"] = json.loads(text)
            for key in parents:
                node = node[key]
            node[last] = damage
            try:
                loaded = RewardModel.from_dict(saved)
            except (ValueError, KeyError, TypeError):
                refused += 1
            else:
                assert loaded.predict(log.X[:20]).shape == (20, 3)
    assert refused > 50
