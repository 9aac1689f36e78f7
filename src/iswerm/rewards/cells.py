"""The rows that the flexible models learn from: repeats merged, and dealt into folds."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from iswerm.log.core import Log
from iswerm.log.schema import Matrix, is_sparse
from iswerm.results.base import Codes, Floats
from iswerm.rewards.design import Design
from iswerm.rewards.weights import events

Keys = NDArray[np.uint64]
Indices = NDArray[np.int64]

SINGLE_FIT_FOLDS = 5
"""A single fit holds out one fold of this many."""
SOFTENING = 0.25
"""The power of 1/propensity in the weights. Flexible models need little, and suffer from more."""
UNEXPLAINED = 0.75
"""A guess at the share of the variance between cells that no model will find."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Each cell is the rows of one context and action, with their mean reward `y`."""

    Z: Matrix
    action: Codes
    y: Floats
    weight: Floats
    noise: Floats
    """The variance of `y` around the cell's true mean, where repeats show it; else 0."""
    fold: Indices
    folds: int
    """Model f, for f below this, learns from the cells outside fold f and is checked on it."""
    n_actions: int

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[np.bool_] | Indices) -> "Cells":
        arrays = ("Z", "action", "y", "weight", "noise", "fold")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})

    @property
    def checked(self) -> NDArray[np.bool_]:
        """The cells that some model is checked on."""
        return self.fold < self.folds

    def held_out(self, by_fold: Floats) -> Floats:
        """From (folds, cells) predictions, those of the checked cells by their own fold's model."""
        rows = np.flatnonzero(self.checked)
        return by_fold[self.fold[rows], rows]


def scramble(keys: NDArray[np.integer]) -> Keys:
    """SplitMix64's finaliser. Saved models hold its results, so it may never change."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def context_keys(X: Matrix) -> Keys:
    """A 52-bit hash of each row's numbers, which any JSON reader keeps exactly."""
    values = X.data if is_sparse(X) else X
    bits = np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)
    bits = bits ^ (bits >> np.uint64(32))
    factors = scramble(np.arange(X.shape[1])) | np.uint64(1)
    if is_sparse(X):
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(bits * factors[X.indices])])
        sums = np.diff(running[X.indptr])
    else:
        sums = bits @ factors
    return scramble(sums) >> np.uint64(12)


def row_keys(block: Log, places: Indices | None = None) -> Keys:
    """A hash of each row's user, or else of its place in the log, which a sample must give."""
    places = block.first_row + np.arange(len(block)) if places is None else places
    return scramble(places if block.cluster is None else block.cluster) >> np.uint64(12)


def deal(keys: Keys, folds: int) -> Indices:
    return (keys % np.uint64(SINGLE_FIT_FOLDS if folds == 1 else folds)).astype(np.int64)


def merge_rows(
    rows: Log,
    design: Design,
    contexts: Keys,
    fold: Indices,
    folds: int,
    given: Floats | None,
    by_context: bool,
) -> tuple[Cells, float]:
    """The cells of these rows, and the variance of rewards within a cell (0 if none repeats)."""
    # Few contexts would merge into too few cells for a tree to split.
    keys = contexts ^ scramble(rows.action) if by_context else np.arange(len(rows))
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    size, counted = np.bincount(cell), events(rows) if given is None else given
    weight = np.bincount(cell, counted).astype(float, copy=False)
    y = np.bincount(cell, counted * rows.reward) / np.where(weight > 0, weight, 1.0)
    repeats = len(rows) - len(size)
    noise = ((rows.reward - y[cell]) ** 2).sum() / max(repeats, 1)
    if given is None:
        weight *= (np.bincount(cell, 1 / rows.propensity) / size) ** SOFTENING
        if repeats > 100:
            # Past a point, more rows of one cell say nothing new about other contexts.
            between = UNEXPLAINED * max(rows.reward.var() - noise, 0.0)
            weight /= noise + between * size
    Z, action, weight = design.matrix(rows.X[first]), rows.action[first], weight / weight.mean()
    cells = Cells(Z, action, y, weight, noise / size, fold[first], folds, rows.n_actions)
    return (cells if weight.all() else cells.take(weight > 0)), float(noise)
