"""The outcome model behind `fit(model="auto")`, `evaluate` and `learn`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.blocks import block_rows, weighted_sample
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import suggest
from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.cells import Keys, context_keys, deal, row_keys
from iswerm.rewards.design import NO_FEATURES, Design, learn_design
from iswerm.rewards.examples import spread_runs
from iswerm.rewards.linear import Linear
from iswerm.rewards.memory import Memory
from iswerm.rewards.pooled import fit_pooled, screen
from iswerm.rewards.predictors import Predictor, predictor_from_dict
from iswerm.rewards.saved import numbers
from iswerm.rewards.weights import Weigher, events

EFFORTS = ("quick", "boosted", "full")
MOST_ROWS = 1 << 18
MOST_CELLS = 1 << 25
FEWEST_FULL_ROWS = 200
MOST_COEFFICIENTS = 200_000


@dataclass(frozen=True, eq=False)
class Outcome:
    """Mean rewards: the average of one model per fold, kept within the range of the rewards."""

    design: Design
    folds: tuple[Predictor, ...]
    low: float = -np.inf
    high: float = np.inf
    by_context: bool = False
    """Rows were dealt into folds by their features, and not by their place or user."""
    memory: Memory | None = None
    correction: "Outcome | None" = None
    """Added to predictions, but not to `held_out`, whose residuals it was fitted to."""
    rows: int = 0
    """How many rows it was fitted to. Not saved."""

    def predict(self, X: Matrix) -> Floats:
        """(rows, actions), from encoded features."""
        shift = 0.0 if self.correction is None else self.correction.predict(X)
        return self._joined([self._recalled(X[rows]) for rows in self._chunks(X)], shift)

    def predict_chosen(self, X: Matrix, codes: Codes) -> Floats:
        parts = []
        for rows in self._chunks(X):
            if self.memory is None:
                Z = self.design.matrix(X[rows])
                parts.append(_mean([fold.predict_chosen(Z, codes[rows]) for fold in self.folds]))
            else:
                parts.append(
                    np.take_along_axis(self._recalled(X[rows]), codes[rows, None], 1)[:, 0]
                )
        shift = 0.0 if self.correction is None else self.correction.predict_chosen(X, codes)
        return self._joined(parts, shift)

    def held_out(self, block: Log) -> Floats:
        """(rows, actions) for rows of the training log, each predicted without its own reward."""
        return self._joined([self._held_out(block[rows]) for rows in self._chunks(block.X)])

    def to_dict(self) -> dict[str, Any]:
        return {
            "design": self.design.to_dict(),
            "folds": [fold.to_dict() for fold in self.folds],
            "range": [self.low, self.high] if np.isfinite(self.high - self.low) else None,
            "correction": None if self.correction is None else self.correction.to_dict(),
            "by_context": self.by_context,
            "memory": None if self.memory is None else self.memory.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_features: int, n_actions: int) -> "Outcome":
        design = Design.from_dict(saved["design"], n_features)
        if not saved["folds"]:
            raise ValueError("the outcome model is empty")
        folds = tuple(predictor_from_dict(f, design.width, n_actions) for f in saved["folds"])
        low, high = (-np.inf, np.inf) if saved["range"] is None else numbers(saved["range"], 2)
        extra = saved["correction"]
        correction = None if extra is None else cls.from_dict(extra, n_features, n_actions)
        memory = None if saved["memory"] is None else Memory.from_dict(saved["memory"], n_actions)
        return cls(
            design, folds, float(low), float(high), bool(saved["by_context"]), memory, correction
        )

    def _recalled(self, X: Matrix) -> Floats:
        Z = self.design.matrix(X)
        if self.memory is None:
            return _mean([fold.predict(Z) for fold in self.folds])
        keys = context_keys(X)
        rows, places = self.memory.find(keys)
        new = np.ones(len(keys), dtype=bool)
        new[rows] = False
        means = np.empty((len(keys), self.memory.counts.shape[1]))
        means[new] = _mean([fold.predict(Z[new]) for fold in self.folds])
        means[rows] = self.memory.recall(self._by_own_fold(Z[rows], keys[rows]), places)
        return means

    def _held_out(self, block: Log) -> Floats:
        keys = context_keys(block.X) if self.by_context else row_keys(block)
        if self.by_context:
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            means = self._by_own_fold(self.design.matrix(block.X[first]), keys[first])[inverse]
        else:
            means = self._by_own_fold(self.design.matrix(block.X), keys)
        if self.memory is not None:
            rows, places = self.memory.find(keys)
            own = (block.action[rows], block.reward[rows])
            means[rows] = self.memory.recall(means[rows], places, own)
        return means

    def _by_own_fold(self, Z: Matrix, keys: Keys) -> Floats:
        fold_of = deal(keys, len(self.folds)) % len(self.folds)
        parts = [fold.predict(Z[fold_of == number]) for number, fold in enumerate(self.folds)]
        means = np.empty((len(keys), parts[0].shape[1]))
        means[fold_of.argsort(kind="stable")] = np.concatenate(parts)
        return means.clip(self.low, self.high)

    def _chunks(self, X: Matrix) -> Iterator[slice]:
        size = block_rows(256 if self.design.sparse else self.design.width)
        return (slice(start, start + size) for start in range(0, max(X.shape[0], 1), size))

    def _joined(self, parts: list[Floats], shift: Floats | float = 0.0) -> Floats:
        means = parts[0] if len(parts) == 1 else np.concatenate(parts)
        means += shift
        return means.clip(self.low, self.high, out=means)


def _mean(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.mean(parts, axis=0)


def constant_outcome(value: float, n_actions: int) -> Outcome:
    return Outcome(NO_FEATURES, (Linear(np.full((n_actions, 1), value)),), value, value)


def most_rows(log: AnyLog) -> int:
    """How many rows the outcome model is fitted to."""
    return MOST_ROWS if log.schema.sparse else min(MOST_ROWS, MOST_CELLS // (len(log.schema) + 1))


def fit_outcome(
    log: AnyLog,
    effort: str = "quick",
    *,
    folds: int = 1,
    seed: int = 0,
    patience: float = 1.0,
    weigh: Weigher | None = None,
) -> Outcome:
    """Fit the mean reward of every action, on a sample of the rows if there are very many.

    "quick" is a pooled linear model and needs only NumPy. "boosted" adds boosted trees to it, and
    "full" networks too; `patience` scales their most training steps. Two or more `folds` cross-fit
    the model, which `held_out` needs. `weigh` replaces the default weights, which lean only gently
    toward rarely chosen actions.
    """
    if effort not in EFFORTS:
        raise LogError(f"Unknown effort {effort!r}. {suggest(effort, EFFORTS)}")
    if effort != "quick" and weigh is None:
        rows, places = weighted_sample(log, most_rows(log), seed)
        keys, given = row_keys(rows, places), None
    else:
        runs = [run.load() for run in spread_runs(log, most_rows(log))]
        rows, keys = Log.concatenate(runs), np.concatenate([row_keys(run) for run in runs])
        given = None if weigh is None else np.concatenate([weigh(run) for run in runs])
    low, high = float(rows.reward.min()), float(rows.reward.max())
    design = learn_design(rows, max_columns=max(MOST_COEFFICIENTS // log.n_actions, 2000))
    if effort != "quick" and len(rows) >= FEWEST_FULL_ROWS and design.width > 1 and low < high:
        from iswerm.rewards.full import fit_full

        blank = Outcome(design, (), low, high, rows=len(rows))
        networks = effort == "full"
        # Memory counts rows alike, so it would undo the user's weights.
        recalls = weigh is None and log[:1].load(features=False).row_weight is None
        if outcome := fit_full(blank, rows, keys, given, folds, networks, recalls, patience, seed):
            return outcome
    weight = rows.propensity**-0.5 * events(rows) if given is None else given
    Z = design.matrix(rows.X)
    columns = screen(Z, rows.action, rows.reward, weight, log.n_actions)
    if design.sparse or len(columns) < design.width:
        design = design.keep(columns[1:] - 1)
        Z = design.matrix(rows.X)
    models = []
    for fold in range(folds):
        own = weight if folds == 1 else weight * (deal(keys, folds) != fold)
        own = own if own.any() else weight
        coef = fit_pooled(Z, rows.action, rows.reward, own, log.n_actions, log.action_features)
        models.append(Linear(coef))
    return Outcome(design, tuple(models), low, high, rows=len(rows))
