"""Weights for any scikit-learn estimator: in every fit inside it, and in every validation score."""

from collections.abc import Iterator
from copy import deepcopy
from inspect import signature
from typing import Any

import sklearn
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import has_fit_parameter

from iswerm.errors import LogError
from iswerm.results.base import Floats

_SQUARED_ERROR = {
    "BayesianRidge", "ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge",
    "RidgeCV",
}  # fmt: skip


def weighted_fit(estimator: Any, X: Any, y: Any, weight: Floats) -> Any:
    """A fitted copy. The user's routing setting and requests are neither read nor changed."""
    fresh = clone(estimator)
    parts = list(parts_of(fresh))
    # Without routing, a weighted fit is silently scored without weights; but some ensembles, which
    # pass weights on by themselves, refuse to route.
    routed = any(
        isinstance(p, Pipeline) or hasattr(p, "cv") for p in parts
    ) or not has_fit_parameter(fresh, "sample_weight")
    with sklearn.config_context(enable_metadata_routing=routed):
        for part in parts if routed else ():
            _request_weights(part)
        return fresh.fit(X, y, sample_weight=weight)


def require_weights(estimator: Any) -> None:
    """Refuse an estimator in which some model would ignore the weights."""
    for part in parts_of(estimator):
        passes_on = len(list(parts_of(part))) > 1
        if (
            hasattr(part, "predict")
            and not passes_on
            and not has_fit_parameter(part, "sample_weight")
        ):
            raise LogError(
                f"{type(part).__name__} takes no `sample_weight`, so the logger's bias would stay "
                "in it. Choose an estimator whose `fit` does."
            )


def fits_means(estimator: Any) -> bool:
    """Whether it is known to minimise squared error, the one loss that pseudo-outcomes keep."""
    if is_classifier(estimator) or isinstance(getattr(estimator, "cv", None), list | tuple):
        return False
    if isinstance(estimator, Pipeline):
        return fits_means(estimator[-1])
    if not type(estimator).__module__.startswith("sklearn.") or len(list(parts_of(estimator))) > 1:
        return False
    loss = getattr(estimator, "loss", getattr(estimator, "criterion", None))
    return type(estimator).__name__ in _SQUARED_ERROR or loss == "squared_error"


def parts_of(value: Any) -> Iterator[Any]:
    """Every estimator inside `value`, those in a search's grid included."""
    if hasattr(value, "fit") and hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        value = value.get_params(deep=False)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from parts_of(item)


def _request_weights(part: Any) -> None:
    for method in ("fit", "score"):
        if (request := getattr(part, f"set_{method}_request", None)) is None:
            continue
        if "sample_weight" in signature(request).parameters:
            request(sample_weight=True)
    if (scoring := getattr(part, "scoring", None)) is not None and hasattr(part, "cv"):
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        many = isinstance(scoring, dict)
        part.scoring = {k: _weighted(s) for k, s in scoring.items()} if many else _weighted(scoring)


def _weighted(scoring: Any) -> Any:
    scorer = deepcopy(get_scorer(scoring))
    function = getattr(scorer, "_score_func", scorer)
    if "sample_weight" not in signature(function).parameters:
        name = getattr(function, "__name__", repr(scoring))
        raise LogError(
            f"The scorer {name} takes no `sample_weight`, so the search would favour what the "
            "logger favoured. Choose one that does."
        )
    if hasattr(scorer, "set_score_request"):
        return scorer.set_score_request(sample_weight=True)
    return _WeightedScorer(scorer)


class _WeightedScorer:
    """A plain function (estimator, X, y, sample_weight) that asks for its weights."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
        return self.function(estimator, X, y, sample_weight=sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request
