"""Linear, neural and boosted models, weighted by their held-out errors.

What a part says of the mean over actions and what it says of their differences get separate
weights, since a part that finds a large common effect may be mere noise on the differences.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.results.base import Floats
from iswerm.rewards.boosting import boost_each, boost_shared
from iswerm.rewards.cells import Cells
from iswerm.rewards.linear import Linear
from iswerm.rewards.logistic import fit_logistic
from iswerm.rewards.network import fit_networks
from iswerm.rewards.pooled import action_traits, fit_pooled, screen
from iswerm.rewards.predictors import Predictor, Sum
from iswerm.threads import map_threads

MOST_SPLIT_ACTIONS = 100
PULL = 4.0
"""The precision of a weight's first guess."""
HEAD_START = 0.25
"""The share of the differences found so far that boosting starts from. More makes it an echo."""


@dataclass(frozen=True, eq=False)
class _Part:
    """One model per fold, and what each predicts for every cell: (folds, cells), less `level`."""

    models: Sequence[Predictor]
    common: Floats
    own: Floats
    level: float


def fit_stack(
    cells: Cells,
    links: Sequence[str],
    is_binary: bool,
    action_features: Matrix | None,
    patience: float,
    seed: int,
) -> list[Sum]:
    """One model per fold, with a network for each of `links`. Rewards are on a scale near 1."""
    stack, n_actions = _Stack(cells), cells.n_actions
    traits = action_traits(action_features, n_actions, 32)

    def fit_smooth(link: str | None) -> Sequence[Predictor]:
        if link is None:
            return _fit_linear(cells, is_binary, action_features)
        return fit_networks(cells, link, traits, patience, seed)

    for models in list(map_threads(fit_smooth, [*links, None]))[::-1]:
        stack.add(models, 1 / (len(links) + 1), stack.level)
    stack.reweigh()
    stack.add(boost_shared(cells, stack.residuals(), np.ones(n_actions), patience, seed), 1.0)
    residuals, faintness = stack.residuals(HEAD_START), stack.faintness()
    if n_actions == 2:
        differences = boost_shared(
            cells, residuals, np.array([1.0, -1.0]), patience, seed, faintness
        )
    else:
        differences = boost_each(cells, residuals, patience, seed, faintness)
    if any(len(trees.roots) for trees in differences[0].trees):
        stack.weights[:, 1] *= (1 + HEAD_START) / 2
        stack.add(differences, 0.5)
    stack.reweigh()
    return [stack.model(fold) for fold in range(cells.folds)]


class _Stack:
    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.level = float(np.average(cells.y, weights=cells.weight))
        self.parts: list[_Part] = []
        self.weights = np.empty((0, 2))
        self.is_split = cells.n_actions <= MOST_SPLIT_ACTIONS

    def add(self, models: Sequence[Predictor], guess: float, level: float = 0.0) -> None:
        cells = self.cells

        def split(model: Predictor) -> tuple[Floats, Floats]:
            if not self.is_split:
                return np.zeros(len(cells)), model.predict_chosen(cells.Z, cells.action) - level
            means = model.predict(cells.Z)
            common = np.einsum("ij->i", means) / cells.n_actions
            return common - level, means[np.arange(len(cells)), cells.action] - common

        common, own = map(np.array, zip(*map_threads(split, models), strict=True))
        self.parts.append(_Part(models, common, own, level))
        self.weights = np.vstack([self.weights, [guess, guess]])

    def residuals(self, share: float = 1.0) -> Floats:
        """(folds, cells), with only this share of the differences between actions taken off."""
        share = share if self.is_split else 1.0
        terms = zip(self.parts, self.weights, strict=True)
        fitted = sum(common * p.common + share * own * p.own for p, (common, own) in terms)
        return self.cells.y - self.level - fitted

    def faintness(self) -> float:
        """The variance left unexplained, over that of the differences found between actions."""
        cells, missed = self.cells, self.residuals()
        found = cells.held_out(self.residuals(0.0) - missed)
        weight = cells.weight[cells.checked]
        signal = float(weight @ found**2)
        return float(weight @ cells.held_out(missed) ** 2) / signal if signal else 1.0

    def reweigh(self) -> None:
        """Non-negative least squares on held-out cells, drawn toward the present weights."""
        from scipy.optimize import nnls

        cells, guess = self.cells, self.weights.ravel()
        columns = np.array([cells.held_out(v) for p in self.parts for v in (p.common, p.own)])
        weight, y = cells.weight[cells.checked], cells.y[cells.checked] - self.level
        pull = PULL * (weight**2 @ (y - guess @ columns) ** 2) / weight.sum() + 1e-9 * len(y)
        root = np.linalg.cholesky((columns * weight) @ columns.T + pull * np.eye(len(guess)))
        right = np.linalg.solve(root, columns @ (weight * y) + pull * guess)
        self.weights = nnls(root.T, right)[0].reshape(-1, 2)

    def model(self, fold: int) -> Sum:
        used = [0, *(1 + np.flatnonzero(self.weights[1:].any(axis=1)))]
        own = self.weights[used, 1]
        common = self.weights[used, 0] if self.is_split else own
        offset = self.level - common @ [self.parts[i].level for i in used]
        return Sum(tuple(self.parts[i].models[fold] for i in used), own, common, float(offset))


def _fit_linear(cells: Cells, is_binary: bool, action_features: Matrix | None) -> list[Linear]:
    solve = fit_logistic if is_binary else fit_pooled

    def fit(fold: int) -> Linear:
        rest = cells.take(cells.fold != fold)
        rows = (rest.action, rest.y, rest.weight, rest.n_actions)
        columns = screen(rest.Z, *rows)
        coef = np.zeros((rest.n_actions, rest.Z.shape[1]))
        coef[:, columns] = solve(rest.Z.take(columns, axis=1), *rows, action_features)
        return Linear(coef, is_binary)

    return list(map_threads(fit, range(cells.folds)))
