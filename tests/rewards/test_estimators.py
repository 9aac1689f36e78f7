import joblib
import numpy as np
import polars as pl
import pytest
import sklearn
from reward_logs import biased
from scipy.stats import norm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    HistGradientBoostingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    QuantileRegressor,
    Ridge,
    RidgeCV,
)
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from iswerm import Log, LogError, fit


def own_scorer(estimator, X, y, sample_weight=None):
    return -np.average((y - estimator.predict(X)) ** 2, weights=sample_weight)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", own_scorer, None])
@pytest.mark.parametrize("wrap", ["bare", "inside a pipeline", "around a pipeline"])
def test_c02_weights_reach_validation_scores(routing, scoring, wrap):
    y, p = [0, 0, 0, 1] * 2, [0.5, 0.5, 0.5, 0.05] * 2
    log = Log.from_arrays(np.arange(8.0)[:, None], ["a"] * 8, y, p)
    inner, key = DummyRegressor(strategy="constant"), "constant"
    if wrap == "around a pipeline":
        inner, key = make_pipeline(StandardScaler(), inner), "dummyregressor__constant"
    search = GridSearchCV(inner, {key: [0.25, 0.75]}, scoring=scoring, cv=2)
    estimator = make_pipeline(StandardScaler(), search) if wrap == "inside a pipeline" else search
    with sklearn.config_context(enable_metadata_routing=routing):
        model = fit(log, estimator, "iswerm")
        assert sklearn.get_config()["enable_metadata_routing"] is routing
    assert model.predict([[0.0]]) == pytest.approx(0.75)
    assert not hasattr(search, "cv_results_") and search.scoring is scoring
    if scoring and wrap == "bare":
        scores = model.estimators["a"].cv_results_["mean_test_score"]
        assert -scores == pytest.approx([0.447115, 0.177885], abs=1e-6)


@pytest.mark.parametrize(
    "cv", [PredefinedSplit([-1] * 8 + [0] * 8), [(np.arange(8), np.arange(8, 16))]]
)
def test_explicit_splits_count_the_rows_of_the_log(cv):
    y, p = np.repeat([0, 0, 0, 1] * 2, 2), np.repeat([0.5, 0.5, 0.5, 0.05] * 2, 2)
    log = Log.from_arrays(np.arange(16.0)[:, None], ["a", "b"] * 8, y, p)
    search = GridSearchCV(DummyRegressor(strategy="constant"), {"constant": [0.25, 0.75]}, cv=cv)
    assert fit(log, search).predict([[0.0]]) == pytest.approx(0.75)


@pytest.mark.parametrize(
    "estimator",
    [
        RidgeCV(),
        RidgeCV(cv=3, scoring="neg_mean_absolute_error"),
        LassoCV(cv=3, alphas=5),
        AdaBoostRegressor(DummyRegressor(), n_estimators=1, random_state=0),
        BaggingRegressor(Ridge(), n_estimators=5, random_state=0),
        VotingRegressor([("a", Ridge()), ("b", make_pipeline(StandardScaler(), Ridge()))]),
        StackingRegressor([("a", DummyRegressor())], cv=2),
        TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        make_pipeline(PolynomialFeatures(2), StandardScaler(), Ridge()),
        HistGradientBoostingRegressor(max_iter=1),
        GridSearchCV(make_pipeline(Ridge()), {"ridge": [Ridge(), DummyRegressor()]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_reach_the_fit_inside_any_wrapper(estimator):
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.1
    arrays = (rng.normal(size=(1000, 1)), np.zeros(1000), y * 1.0, np.where(y, 0.1, 0.9))
    model = fit(Log.from_arrays(*arrays, checks=False), estimator, "iswerm")
    assert model.predict([[0.0]]) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsRegressor(),
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        GridSearchCV(make_pipeline(Ridge()), {"ridge": [KNeighborsRegressor()]}),
    ],
)
def test_an_estimator_without_weights_is_refused_by_name(estimator):
    with pytest.raises(LogError, match="KNeighborsRegressor"):
        fit(biased(100)[0], estimator)


def test_a_scorer_without_weights_is_refused_by_name():
    def worst(y, predicted):
        return np.abs(y - predicted).max()

    with pytest.raises(LogError, match="worst"):
        fit(biased(100)[0], GridSearchCV(Ridge(), {"alpha": [1]}, scoring=make_scorer(worst)))


@pytest.mark.parametrize("as_cost", [False, True])
def test_quantile_regression_keeps_its_loss_under_the_default_weighting(as_cost):
    log, means = biased(1500, actions=2, noise=2.0, as_cost=as_cost)
    model = fit(log, QuantileRegressor(quantile=0.9, alpha=0))
    assert (model.predict(log) - means).mean() == pytest.approx(2 * norm.ppf(0.9), abs=0.3)


def test_a_least_squares_estimator_is_the_built_in_one():
    log, _ = biased(400)
    for weighting in ("iswerm", "auto"):
        own, built_in = (
            fit(log, m, weighting).predict(log) for m in (LinearRegression(), "linear")
        )
        assert own == pytest.approx(built_in, abs=1e-6)


@pytest.mark.parametrize("outcomes", [[0, 1], [1, 3, 7], [0.5, 1.5, 4.25]])
def test_a_classifier_predicts_the_weighted_mean_of_its_classes(outcomes):
    rng = np.random.default_rng(0)
    action, y, p = rng.integers(2, size=60), rng.choice(outcomes, 60), rng.uniform(0.3, 0.7, 60)
    y[action == 1] = outcomes[-1]
    log = Log.from_arrays(None, action, y, p)
    mean = np.average(y[action == 0], weights=1 / p[action == 0])
    for classifier in (DecisionTreeClassifier(), LogisticRegression(tol=1e-9)):
        model = fit(log, classifier)
        assert model.predict()[0] == pytest.approx([mean, outcomes[-1]], abs=1e-4)
        assert model.predict_proba() @ model.classes == pytest.approx(model.predict())


def test_a_pipeline_that_encodes_columns_gets_them_by_name():
    frame = pl.DataFrame({"plan": ["free", "paid", "team"] * 10, "age": range(30)})
    reward = np.tile([1.0, 5, 2], 10)
    log = Log.from_arrays(frame, ["a"] * 30, reward, np.ones(30), checks=False)
    encode = make_column_transformer((OneHotEncoder(), ["plan"]))
    model = fit(log, make_pipeline(encode, LinearRegression()))
    assert model.predict(frame.select("age", "plan"))[:, 0] == pytest.approx(reward)


def test_an_action_too_rare_for_the_search_borrows_and_says_so():
    log, _ = biased(100, actions=2)
    log = Log.from_arrays(log.X, np.r_[2, log.action[1:]], log.reward, log.propensity)
    model = fit(log, GridSearchCV(DecisionTreeRegressor(), {"max_depth": [1, 2]}))
    assert np.isfinite(model.predict(log)).all()
    assert "untried_actions" in [note.code for note in model.notes]


def test_a_model_that_json_cannot_hold_says_how_to_save_it(tmp_path):
    log, _ = biased(100)
    model = fit(log, GridSearchCV(Ridge(), {"alpha": [1]}, scoring=own_scorer, cv=2))
    with pytest.raises(LogError, match="joblib.dump"):
        model.save(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())
    plain = fit(log, Ridge())
    joblib.dump(plain, tmp_path / "model.joblib")
    assert (joblib.load(tmp_path / "model.joblib").predict(log) == plain.predict(log)).all()
