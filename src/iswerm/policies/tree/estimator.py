"""`PolicyTree`: the exact search as a scikit-learn estimator."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from iswerm.errors import LogError
from iswerm.log.frames import as_polars, is_frame
from iswerm.log.schema import Schema
from iswerm.policies.tree.search import search_tree
from iswerm.results.base import Floats, Label, Mask
from iswerm.results.tree import TreeDescription


class PolicyTree(BaseEstimator):
    """The decision tree whose actions have the highest total score.

    Parameters
    ----------
    depth : int from 0 to 6
        Up to 3 the search is exact. Deeper trees grow by looking three levels ahead.
    min_leaf : int
        The fewest training rows in a leaf.
    max_bins : int or None
        None tries every threshold. Otherwise the search is exact over the edges of this many
        bins per feature. With p features, depth 3 on bins takes time in proportion to
        rows x p^3, and 32 bins suit a million rows; without bins it suits a few thousand.
    time_limit : float or None
        Seconds after which the best tree so far is returned. Compiling is not counted.
    budget : float or None
        Take fewer bins, and then fewer features, until the search is estimated to need at most
        this many seconds. Unlike with `time_limit`, the tree does not depend on the machine.

    Attributes
    ----------
    value_ : float
        The mean score of the tree's actions on the training rows.
    is_optimal_ : bool
        No tree of this depth and leaf size is better. `summary_` says what was searched.
    actions_ : tuple
        The column names of the scores, if they were a data frame, else 0, 1, ...
    """

    def __init__(
        self,
        depth: int = 2,
        min_leaf: int = 1,
        max_bins: int | None = None,
        time_limit: float | None = None,
        budget: float | None = None,
    ) -> None:
        self.depth = depth
        self.min_leaf = min_leaf
        self.max_bins = max_bins
        self.time_limit = time_limit
        self.budget = budget

    def fit(self, X: Any, scores: Any, sample_weight: Any = None, available: Any = None) -> Self:
        """Search the trees on features `X` (an array or any data frame).

        `scores` has one row per row of `X` and one column per action. A score of -inf, or False in
        the mask `available`, keeps that action out of the row's leaf.
        """
        values = _scores(scores, available)
        schema, encoded = Schema.infer(np.empty((len(values), 0)) if X is None else X)
        weights = _weights(sample_weight, len(values))
        weighted = values
        if weights is not None:
            weighted = values.copy()
            np.multiply(values, weights[:, None], out=weighted, where=np.isfinite(values))
        self.tree_ = search_tree(encoded, weighted, schema, **self.get_params())
        self.schema_, self.n_features_in_ = schema, len(schema)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        names = as_polars(scores).columns if is_frame(scores) else range(values.shape[1])
        self.actions_: tuple[Label, ...] = tuple(names)
        self.is_optimal_, self.summary_ = self.tree_.search.optimal, self.tree_.search.summary
        if blocked := np.isneginf(earned := _picked(values, self.tree_.choose(encoded))).sum():
            warnings.warn(
                f"No tree that was searched gives every row an available action; this one fails "
                f"on {blocked:,}. Pass `available` to predict, or raise the depth.",
                stacklevel=2,
            )
            earned = _picked(values, self.tree_.choose(encoded, values > -np.inf))
        self.value_ = float(np.average(earned, weights=weights))
        return self

    def predict(self, X: Any, available: Any = None) -> NDArray[np.intp]:
        """The column of the scores that each row gets: its leaf's best among those `available`."""
        check_is_fitted(self)
        encoded = self.schema_.encode(X)
        shape = (encoded.shape[0], len(self.actions_))
        offered = None if available is None else _mask(available, shape)
        return self.tree_.choose(encoded, offered).astype(np.intp)

    def score(self, X: Any, scores: Any, sample_weight: Any = None) -> float:
        """The mean score of the tree's actions, passing over those whose score is -inf."""
        values = _scores(scores, None)
        earned = _picked(values, self.predict(X, values != -np.inf))
        return float(np.average(earned, weights=_weights(sample_weight, len(values))))

    def rules(self, actions: Sequence[Label] | None = None) -> TreeDescription:
        """The tree in words, with rows and share per leaf. `actions` labels the score columns."""
        labels = self._labels(actions)
        return self.tree_.describe(self.schema_, labels)

    def to_sql(self, actions: Sequence[Label] | None = None) -> str:
        """An SQL CASE expression for `predict`, or for its labels in `actions`."""
        labels = self._labels(actions)
        return self.tree_.to_sql(self.schema_, range(len(labels)) if actions is None else labels)

    def plot(self, actions: Sequence[Label] | None = None) -> Any:
        """The tree as a Matplotlib figure."""
        return self.rules(actions).plot()

    def __str__(self) -> str:
        return f"{self.rules()}\n{self.summary_}" if hasattr(self, "tree_") else repr(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

    def _labels(self, actions: Sequence[Label] | None) -> Sequence[Label]:
        check_is_fitted(self)
        if actions is not None and len(actions) != len(self.actions_):
            raise LogError(f"There are {len(self.actions_)} actions but {len(actions)} labels.")
        return self.actions_ if actions is None else list(actions)


def _numbers(values: Any, name: str) -> Floats:
    try:
        return np.asarray(as_polars(values).to_numpy() if is_frame(values) else values, np.float64)
    except (TypeError, ValueError) as error:
        raise LogError(f"`{name}` must hold only numbers: {error}") from error


def _scores(scores: Any, available: Any) -> Floats:
    values = _numbers(scores, "scores")
    if values.ndim != 2:
        raise LogError(f"`scores` must have the shape (rows, actions), not {values.shape}.")
    return (
        values if available is None else np.where(_mask(available, values.shape), values, -np.inf)
    )


def _mask(available: Any, shape: tuple[int, ...]) -> Mask:
    values = _numbers(available, "available")
    if values.shape != shape or not ((values == 0) | (values == 1)).all():
        raise LogError(
            f"{shape[0]:,} rows and {shape[1]:,} actions need a true or false for each pair of "
            f"them; what was given has the shape {values.shape} or holds other values."
        )
    if not (offers := values.any(axis=1)).all():
        raise LogError(f"Row {offers.argmin() + 1} has no available action.")
    return values == 1


def _weights(sample_weight: Any, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = _numbers(sample_weight, "sample_weight")
    if weights.shape != (rows,) or not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise LogError(
            f"`sample_weight` needs {rows:,} finite numbers, none negative, not all zero."
        )
    return weights


def _picked(scores: Floats, chosen: NDArray[Any]) -> Floats:
    return scores[np.arange(len(scores)), chosen]
