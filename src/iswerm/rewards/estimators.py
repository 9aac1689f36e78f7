"""A scikit-learn estimator as a reward model: one fitted copy for each action."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from iswerm.errors import LogError
from iswerm.log.core import Log
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.progress import track
from iswerm.results.base import Codes, Floats
from iswerm.rewards.design import Design, learn_design
from iswerm.rewards.examples import Examples
from iswerm.rewards.gram import rows_by_action
from iswerm.rewards.routing import parts_of, weighted_fit

MOST_CLASSES = 100
FEW_ROWS = 50
_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)


@dataclass(frozen=True, eq=False)
class Estimators:
    """Estimators see outcomes as the user gave them; `sign` is -1 where those are costs."""

    fitted: tuple[Any, ...]
    schema: Schema
    design: Design | None
    """None where the estimator encodes the user's columns itself."""
    sign: float
    classes: Floats | None
    borrowed: tuple[int, ...] = ()
    """Actions with too few rows for a copy of their own, which share a fit to all rows."""

    def predict(self, X: Matrix) -> Floats:
        inputs = _inputs(self.schema, self.design, X)
        return np.column_stack([self._mean(estimator, inputs) for estimator in self.fitted])

    def predict_chosen(self, X: Matrix, codes: Codes) -> Floats:
        inputs, means = _inputs(self.schema, self.design, X), np.empty(len(codes))
        for code, rows in rows_by_action(codes, len(self.fitted)):
            means[rows] = self._mean(self.fitted[code], inputs[rows])
        return means

    def predict_proba(self, X: Matrix) -> Floats:
        inputs = _inputs(self.schema, self.design, X)
        return np.stack([self._chances(estimator, inputs) for estimator in self.fitted], axis=1)

    def to_dict(self) -> dict[str, Any]:
        raise LogError(
            f"A {type(self.fitted[0]).__name__} cannot be saved as JSON. Save the model with "
            "joblib.dump(model, path), and load only files that you trust; or fit a built-in model."
        )

    def _mean(self, estimator: Any, inputs: Any) -> Floats:
        if not inputs.shape[0]:
            return np.empty(0)
        if self.classes is None:
            return self.sign * np.ravel(estimator.predict(inputs))
        return self.sign * self._chances(estimator, inputs) @ self.classes

    def _chances(self, estimator: Any, inputs: Any) -> Floats:
        assert self.classes is not None
        if not hasattr(estimator, "predict_proba"):
            return np.eye(len(self.classes))[self._places(estimator.predict(inputs))]
        chances = np.zeros((inputs.shape[0], len(self.classes)))
        chances[:, self._places(estimator.classes_)] = estimator.predict_proba(inputs)
        return chances

    def _places(self, labels: Any) -> NDArray[np.int64]:
        assert self.classes is not None
        return self.classes.searchsorted(labels) if _are_whole(self.classes) else np.asarray(labels)


def fit_estimators(estimator: Any, rows: Log, examples: Examples) -> Estimators:
    name, sign = type(estimator).__name__, -1.0 if rows.is_cost else 1.0
    encodes = any(isinstance(part, _ENCODERS) for part in parts_of(estimator))
    design = None if encodes else learn_design(rows, raw=True)
    inputs, classes = _inputs(rows.schema, design, rows.X), None
    y: NDArray[Any] = sign * examples.y + 0.0
    if is_classifier(estimator):
        classes, places = np.unique(y, return_inverse=True)
        if len(classes) > MOST_CLASSES:
            raise LogError(
                f"{name} is a classifier, but the outcome takes {len(classes):,} values. "
                "Use a regressor."
            )
        y = y.astype(np.int64) if _are_whole(classes) else places
    splits: Any = getattr(estimator, "cv", None)
    if splits is not None and hasattr(splits, "test_fold"):
        splits = splits.split()
    splits = list(splits) if hasattr(splits, "__iter__") and not isinstance(splits, str) else None

    def fit(chosen: NDArray[np.int64]) -> Any:
        own, weight = estimator, examples.weight[chosen]
        if classes is not None and np.ptp(y[chosen]) == 0:
            own = DummyClassifier()
        elif splits is not None:
            own = copy(estimator)
            own.cv = _narrowed(splits, examples.row[chosen])
        return weighted_fit(own, inputs[examples.row[chosen]], y[chosen], weight / weight.mean())

    used = np.flatnonzero(examples.weight > 0)
    fitted: dict[int, Any] = {}
    for code, own in track(
        list(rows_by_action(examples.action[used], rows.n_actions)), f"Fitting {name}"
    ):
        try:
            fitted[code] = fit(used[own])
        except ValueError:
            if len(own) >= FEW_ROWS:
                raise
    borrowed = tuple(code for code in range(rows.n_actions) if code not in fitted)
    shared = fit(used) if borrowed else None
    copies = tuple(fitted.get(code, shared) for code in range(rows.n_actions))
    return Estimators(copies, rows.schema, design, sign, classes, borrowed)


def _inputs(schema: Schema, design: Design | None, X: Matrix) -> Any:
    if design is None:
        return schema.decode(X)
    Z = design.matrix(X)
    Z = Z[:, 1:] if design.width > 1 else Z * 0
    if is_sparse(Z):  # scikit-learn's trees and solvers take only 32-bit indices.
        Z.indices, Z.indptr = Z.indices.astype(np.int32), Z.indptr.astype(np.int32)
    return Z


def _narrowed(splits: list[Any], rows: NDArray[np.int64]) -> list[Any]:
    """Splits of the log's rows, as splits of some of them."""
    pairs = [tuple(np.flatnonzero(np.isin(rows, side)) for side in split) for split in splits]
    if usable := [(train, test) for train, test in pairs if len(train) and len(test)]:
        return usable
    raise ValueError("no split in `cv` has rows of this action on both of its sides")


def _are_whole(classes: Floats) -> bool:
    return bool((classes % 1 == 0).all())
