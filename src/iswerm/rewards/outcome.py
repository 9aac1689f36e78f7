"""The outcome model behind `fit(model="auto")`, `evaluate` and `learn`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.blocks import block_rows
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import suggest
from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.design import NO_FEATURES, Design, learn_design
from iswerm.rewards.linear import Linear
from iswerm.rewards.pooled import fit_pooled, screen
from iswerm.rewards.predictors import Predictor, predictor_from_dict
from iswerm.rewards.saved import numbers

EFFORTS = ("quick", "full")
MOST_ROWS = 1 << 18
MOST_CELLS = 1 << 24
RUNS = 8


@dataclass(frozen=True, eq=False)
class Outcome:
    """Mean rewards: the average of one model per fold, kept within the range of the rewards."""

    design: Design
    folds: tuple[Predictor, ...]
    low: float
    high: float

    def predict(self, X: Matrix) -> Floats:
        """(rows, actions), from encoded features."""
        return np.concatenate(
            [self._mean([f.predict(Z) for f in self.folds]) for _, Z in self._chunks(X)]
        )

    def predict_chosen(self, X: Matrix, codes: Codes) -> Floats:
        return np.concatenate(
            [
                self._mean([fold.predict_chosen(Z, codes[rows]) for fold in self.folds])
                for rows, Z in self._chunks(X)
            ]
        )

    def held_out(self, block: Log) -> Floats:
        """(rows, actions) for rows of the training log, each from the fold that left it out."""
        means, fold_of = np.empty((len(block), block.n_actions)), folds_of(block, len(self.folds))
        for rows, Z in self._chunks(block.X):
            for number, fold in enumerate(self.folds):
                own = np.flatnonzero(fold_of[rows] == number)
                means[rows][own] = fold.predict(Z[own])
        return means.clip(self.low, self.high)

    def to_dict(self) -> dict[str, Any]:
        folds = [fold.to_dict() for fold in self.folds]
        return {"design": self.design.to_dict(), "folds": folds, "range": [self.low, self.high]}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_features: int, n_actions: int) -> "Outcome":
        design = Design.from_dict(saved["design"], n_features)
        if not saved["folds"]:
            raise ValueError("the outcome model is empty")
        folds = tuple(predictor_from_dict(f, design.width, n_actions) for f in saved["folds"])
        return cls(design, folds, *numbers(saved["range"], 2).tolist())

    def _chunks(self, X: Matrix) -> Any:
        size = block_rows(1 if self.design.sparse else self.design.width)
        for start in range(0, max(X.shape[0], 1), size):
            rows = slice(start, start + size)
            yield rows, self.design.matrix(X[rows])

    def _mean(self, parts: list[Floats]) -> Floats:
        mean = parts[0] if len(parts) == 1 else np.mean(parts, axis=0)
        return mean.clip(self.low, self.high, out=mean)


def constant_outcome(value: float, n_actions: int) -> Outcome:
    return Outcome(NO_FEATURES, (Linear(np.full((n_actions, 1), value)),), value, value)


def folds_of(block: Log, folds: int) -> NDArray[np.int64]:
    """A scrambled fold for each row, from its place in the log, or from its user."""
    keys = block.first_row + np.arange(len(block)) if block.cluster is None else block.cluster
    mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(33)) % np.uint64(folds)).astype(np.int64)


def most_rows(log: AnyLog) -> int:
    """How many rows the outcome model is fitted to."""
    return MOST_ROWS if log.schema.sparse else min(MOST_ROWS, MOST_CELLS // (len(log.schema) + 1))


def fit_outcome(log: AnyLog, effort: str = "quick", *, folds: int = 1, seed: int = 0) -> Outcome:
    if effort not in EFFORTS:
        raise LogError(f"Unknown effort {effort!r}. {suggest(effort, EFFORTS)}")
    runs = _runs(log)
    rows = Log.concatenate(runs)
    weight = rows.propensity**-0.5 * (1.0 if rows.row_weight is None else rows.row_weight)
    design = learn_design(rows)
    Z = design.matrix(rows.X)
    columns = screen(Z, rows.action, rows.reward, weight, log.n_actions)
    if design.sparse or len(columns) < design.width:
        design = design.keep(columns[1:] - 1)
        Z = design.matrix(rows.X)
    fold_of = np.concatenate([folds_of(run, folds) for run in runs])
    models = []
    for number in range(folds):
        w = weight if folds == 1 else weight * (fold_of != number)
        coef = fit_pooled(Z, rows.action, rows.reward, w, log.n_actions, log.action_features)
        models.append(Linear(coef))
    return Outcome(design, tuple(models), float(rows.reward.min()), float(rows.reward.max()))


def _runs(log: AnyLog) -> list[Log]:
    """All the rows, or evenly spaced runs of them: a log on disk is spared a whole pass."""
    size = most_rows(log) // RUNS
    if len(log) <= size * RUNS:
        return [log.load()]
    starts = np.linspace(0, len(log) - size, RUNS).astype(int).tolist()
    return [log[start : start + size].load() for start in starts]
