"""Weighted Gram matrices, one per action: all that a linear fit needs of any number of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix, is_sparse
from iswerm.results.base import Codes, Floats


@dataclass(frozen=True, eq=False)
class Gram:
    """Z'WZ, Z'Wy and y'Wy over each action's rows. Column 0 of Z is ones."""

    xx: Floats
    xy: Floats
    yy: Floats

    def __add__(self, other: "Gram") -> "Gram":
        return Gram(self.xx + other.xx, self.xy + other.xy, self.yy + other.yy)

    def __sub__(self, other: "Gram") -> "Gram":
        return Gram(self.xx - other.xx, self.xy - other.xy, self.yy - other.yy)

    def scaled(self, factor: float | Floats) -> "Gram":
        """The same rows with their weights multiplied by one number, or by one per action."""
        by = np.reshape(factor, -1)
        return Gram(self.xx * by[:, None, None], self.xy * by[:, None], self.yy * by)

    @property
    def mass(self) -> Floats:
        """Summed weight per action."""
        return self.xx[:, 0, 0]

    def loss(self, coef: Floats) -> float:
        """Weighted sum of squared errors of (actions, columns) coefficients."""
        return float(self.yy.sum() + (coef * (times(self.xx, coef) - 2 * self.xy)).sum())


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each action's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def total(grams: Iterable[Gram]) -> Gram:
    return reduce(Gram.__add__, grams)


def rows_by_action(action: Codes, n_actions: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each action that has rows, with those rows."""
    # NumPy sorts 16-bit numbers by radix, several times faster.
    order = action.astype(np.uint16 if n_actions <= 1 << 16 else np.int32).argsort(kind="stable")
    counts = np.bincount(action, minlength=n_actions)
    ends = counts.cumsum()
    for code in np.flatnonzero(counts).tolist():
        yield code, order[ends[code] - counts[code] : ends[code]]


def gram_of(
    Z: Matrix,
    action: Codes,
    y: Floats,
    weight: Floats,
    n_actions: int,
    row: NDArray[np.int64] | None = None,
) -> Gram:
    """Entry i of the other arrays belongs to row `row[i]` of Z, by default to row i."""
    width = Z.shape[1]
    xx, xy = np.zeros((n_actions, width, width)), np.zeros((n_actions, width))
    weighted = weight * y
    if width == 1:
        xx[:, 0, 0] = np.bincount(action, weight, n_actions)
        xy[:, 0] = np.bincount(action, weighted, n_actions)
    else:
        for code, rows in rows_by_action(action, n_actions):
            places = rows if row is None else row[rows]
            own = Z[places] if is_sparse(Z) else Z.take(places, axis=0)
            product = (own.T * weight[rows]) @ own
            xx[code] = product.toarray() if is_sparse(product) else product
            xy[code] = own.T @ weighted[rows]
    return Gram(xx, xy, np.bincount(action, weighted * y, n_actions).astype(float))


def row_dots(Z: Matrix, coef: Floats, action: Codes) -> Floats:
    """Each row of Z times the coefficients of its own action."""
    if not is_sparse(Z):
        return np.einsum("ij,ij->i", Z, coef.take(action, axis=0))
    rows = np.repeat(np.arange(Z.shape[0]), np.diff(Z.indptr))
    return np.bincount(rows, Z.data * coef[action[rows], Z.indices], Z.shape[0]).astype(float)
