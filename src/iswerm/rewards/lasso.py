"""The lasso path and its cross-validation, from Gram matrices.

Action a predicts with shared + own[a], and one L1 penalty covers both parts: the lasso on the
design [z, z x one-hot(action)]. Coordinate descent finds which coefficients leave zero, and Newton
steps settle their values, so unscaled or collinear features cost little more than tidy ones.
Arrays hold one block per action, and the shared block last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from iswerm.compiled import kernel
from iswerm.results.base import Floats
from iswerm.rewards.gram import Gram, total
from iswerm.threads import map_threads

PATH_LENGTH = 100
PATH_RANGE = 1e-3
TOLERANCE = 1e-10
# The design is singular by construction. Damping shapes the Newton steps, not where they end.
DAMPING = 1e-11
MAX_ROUNDS = 200
REORDER = {"reassoc", "contract"}


class _Factors(NamedTuple):
    """Cholesky factors of each block's non-zero coefficients, kept up to date as those change."""

    rows: Floats
    """(blocks, columns, columns): row i belongs to `order[block, i]`, and spans every column."""
    order: NDArray[np.int64]
    sizes: NDArray[np.int64]
    held: NDArray[np.bool_]
    hessian: Floats
    """Damped Gram matrices. The shared one is less what the actions' own coefficients explain."""


def lasso_cv(
    folds: Sequence[Gram], free_intercept: bool = True, sizes: Sequence[float] | None = None
) -> tuple[Floats, float]:
    """The lasso on all the folds, at the penalty with the least held-out loss; and that penalty.

    The penalties are those of scikit-learn's `LassoCV`. Squared errors are averaged over each fit's
    weight, or over `sizes`: row counts give `LassoCV` on rows times the root of their weight.
    """
    whole = total(folds)
    shares = np.array([fold.mass.sum() for fold in folds] if sizes is None else sizes)
    shares = shares / shares.sum()
    moments = _centred(whole)[1] if free_intercept else whole.xy
    largest = max(np.abs(moments).max(), np.abs(moments.sum(axis=0)).max()) / whole.mass.sum()
    penalties = largest * np.geomspace(1, PATH_RANGE, PATH_LENGTH)

    def held_out_losses(index: int) -> Floats:
        held, rest = folds[index], total([*folds[:index], *folds[index + 1 :]])
        if not (rest.mass.sum() > 0 and held.mass.sum() > 0):
            return np.zeros(PATH_LENGTH)
        scale = np.delete(shares, index).sum() * whole.mass.sum() / rest.mass.sum()
        path = lasso_path(rest, scale * penalties, free_intercept).swapaxes(0, 1)
        return ((path @ held.xx - 2 * held.xy[:, None]) * path).sum(axis=(0, 2)) / shares[index]

    losses = sum(map_threads(held_out_losses, range(len(folds)) if len(folds) > 1 else []))
    best = int(np.argmin(losses))
    return lasso_path(whole, penalties[: best + 1], free_intercept)[-1], float(penalties[best])


def lasso_path(
    gram: Gram, penalties: Sequence[float] | Floats, free_intercept: bool = True
) -> Floats:
    """(penalties, actions, columns) coefficients, for penalties that fall.

    Each minimises half the weighted mean squared error plus the penalty times the L1 norm.
    `free_intercept` leaves every action's column 0 unpenalised.
    """
    xx, xy = _centred(gram) if free_intercept else (gram.xx, gram.xy)
    xx, xy = (np.concatenate([own, own.sum(axis=0, keepdims=True)]) for own in (xx, xy))
    blocks, width = xy.shape
    diagonal = np.einsum("kii->ki", xx).copy()
    explained = np.divide(xy**2, diagonal, out=np.zeros_like(xy), where=diagonal > 0).max()
    hessian = xx.copy()
    np.einsum("kii->ki", hessian)[:] *= 1 + DAMPING
    np.einsum("ii->i", hessian[-1])[:] *= 1 + DAMPING
    factors = _Factors(
        rows=np.empty_like(xx),
        order=np.zeros((blocks, width), np.int64),
        sizes=np.zeros(blocks, np.int64),
        held=np.zeros((blocks, width), np.bool_),
        hessian=hessian,
    )
    bounds = np.asarray(penalties, dtype=float) * gram.mass.sum()
    path = np.empty((len(bounds), blocks - 1, width))
    slack = TOLERANCE * np.sqrt(diagonal) * np.sqrt(explained)
    _trace(xx, xy, diagonal, slack, bounds, factors, np.zeros((5, blocks, width)), path)
    if free_intercept:
        # An action without rows takes the intercept that fits all the rows together.
        unexplained = gram.xy[:, 0] - (path * gram.xx[:, 0]).sum(axis=2)
        pooled = (gram.xy[:, 0].sum() - path @ gram.xx[:, 0].sum(axis=0)) / gram.mass.sum()
        path[:, :, 0] = np.divide(unexplained, gram.mass, out=pooled, where=gram.mass > 0)
    return path


def _centred(gram: Gram) -> tuple[Floats, Floats]:
    """Z'WZ and Z'Wy about each action's means, with zeros for columns that do not vary there."""
    mean = gram.xx[:, 0] / np.where(gram.mass > 0, gram.mass, 1.0)[:, None]
    xx = gram.xx - mean[:, :, None] * gram.xx[:, :1]
    varies = np.einsum("kii->ki", xx) > 1e-12 * np.einsum("kii->ki", gram.xx)
    return xx * varies[:, :, None] * varies[:, None], (gram.xy - mean * gram.xy[:, :1]) * varies


@kernel
def _trace(
    xx: Floats,
    xy: Floats,
    diagonal: Floats,
    slack: Floats,
    bounds: Floats,
    factors: _Factors,
    work: Floats,
    path: Floats,
) -> None:
    coef, gradient, step, forward, spare = work[0], work[1], work[2], work[3], work[4]
    shared, width = len(xy) - 1, xy.shape[1]
    _set_gradient(xx, xy, coef, gradient)
    for index in range(len(bounds)):
        bound = bounds[index]
        # Factors cost width^3, so on wide designs descent alone gets a long try first.
        patience = width * width // 2000
        for attempt in range(patience + MAX_ROUNDS):
            blocked = attempt >= patience
            while blocked:
                _update_factors(factors, coef, diagonal)
                _newton_step(factors, coef, gradient, bound, step, forward, spare)
                blocked = _advance(coef, step)
                _set_gradient(xx, xy, coef, gradient)
            if _is_optimal(coef, gradient, bound, slack):
                break
            _descend(xx, diagonal, slack, bound, coef, gradient)
        for action in range(shared):
            for j in range(width):
                path[index, action, j] = coef[shared, j] + coef[action, j]


@kernel(fastmath=REORDER)
def _set_gradient(xx: Floats, xy: Floats, coef: Floats, gradient: Floats) -> None:
    """Each column's product with the residual."""
    shared, width = len(xy) - 1, xy.shape[1]
    for j in range(width):
        gradient[shared, j] = 0.0
    for action in range(shared):
        for j in range(width):
            gradient[action, j] = xy[action, j]
        for i in range(width):
            value = coef[shared, i] + coef[action, i]
            if value:
                for j in range(width):
                    gradient[action, j] -= value * xx[action, i, j]
        for j in range(width):
            gradient[shared, j] += gradient[action, j]


@kernel
def _is_optimal(coef: Floats, gradient: Floats, bound: float, slack: Floats) -> bool:
    for block in range(len(coef)):
        for j in range(coef.shape[1]):
            pull, sign = gradient[block, j], np.sign(coef[block, j])
            if (abs(pull - bound * sign) if sign else abs(pull) - bound) > slack[block, j]:
                return False
    return True


@kernel(fastmath=REORDER)
def _descend(
    xx: Floats, diagonal: Floats, slack: Floats, bound: float, coef: Floats, gradient: Floats
) -> None:
    """One sweep of coordinate descent, the shared coefficients first."""
    shared, width = len(coef) - 1, coef.shape[1]
    for block in range(shared, -1, -1):
        for i in range(width):
            pull = gradient[block, i] + diagonal[block, i] * coef[block, i]
            if not coef[block, i] and abs(pull) - bound <= slack[block, i]:
                continue
            value = np.sign(pull) * max(abs(pull) - bound, 0.0) / diagonal[block, i]
            change = value - coef[block, i]
            coef[block, i] = value
            for action in range(shared) if block == shared else range(block, block + 1):
                for j in range(width):
                    gradient[action, j] -= change * xx[action, i, j]
            for j in range(width):
                gradient[shared, j] -= change * xx[block, i, j]


@kernel
def _advance(coef: Floats, step: Floats) -> bool:
    """Take the step, but stop where a coefficient first reaches zero. Did one?"""
    length = 1.0
    for block in range(len(coef)):
        for j in range(coef.shape[1]):
            if coef[block, j] * step[block, j] < 0:
                length = min(length, -coef[block, j] / step[block, j])
    for block in range(len(coef)):
        for j in range(coef.shape[1]):
            value, change = coef[block, j], step[block, j]
            at_zero = value * change < 0 and -value / change <= length
            coef[block, j] = 0.0 if at_zero else value + length * change
    return length < 1


@kernel(fastmath=REORDER)
def _newton_step(
    factors: _Factors,
    coef: Floats,
    gradient: Floats,
    bound: float,
    step: Floats,
    forward: Floats,
    spare: Floats,
) -> None:
    """The step to the optimum among coefficients with the present signs."""
    rows, order, count = factors.rows, factors.order, factors.sizes
    shared, width = len(coef) - 1, coef.shape[1]
    for j in range(width):
        spare[shared, j] = 0.0
    for block in range(shared + 1):  # `spare` gathers what the rows so far account for.
        for j in range(width * (block < shared)):
            spare[block, j] = 0.0
        for i in range(count[block]):
            own = order[block, i]
            pull = gradient[block, own] - bound * np.sign(coef[block, own])
            forward[block, i] = value = (pull - spare[block, own]) / rows[block, i, own]
            for j in range(width):
                spare[block, j] += value * rows[block, i, j]
        for j in range(width * (block < shared)):
            spare[shared, j] += spare[block, j]
    for block in range(shared, -1, -1):
        for j in range(width):
            step[block, j] = 0.0
        for i in range(count[block] - 1, -1, -1):
            value = forward[block, i]
            for j in range(width):
                value -= rows[block, i, j] * (step[block, j] + (block < shared) * step[shared, j])
            step[block, order[block, i]] = value / rows[block, i, order[block, i]]


@kernel(fastmath=REORDER)
def _update_factors(factors: _Factors, coef: Floats, diagonal: Floats) -> None:
    """Make the factors span exactly the non-zero coefficients."""
    rows, order, count, held, hessian = factors
    shared, width = len(coef) - 1, coef.shape[1]
    changed = False
    for block in range(shared + 1):
        if block == shared and changed:
            count[block] = 0
            held[block] = False
        for i in range(count[block] - 1, -1, -1):
            if not coef[block, order[block, i]]:
                held[block, order[block, i]] = False
                count[block] -= 1
                _rotate_to_end(rows[block], order[block], i, count[block])
                if block < shared:
                    _add_square(hessian[shared], rows[block, count[block]], 1.0)
                changed = True
        for own in range(width):
            if coef[block, own] and not held[block, own]:
                new = count[block]
                row = rows[block, new]
                for j in range(width):
                    row[j] = hessian[block, own, j]
                for i in range(new):
                    value = rows[block, i, own]
                    for j in range(width):
                        row[j] -= value * rows[block, i, j]
                row[own] = max(row[own], DAMPING * diagonal[block, own] / 2)
                scale = 1 / np.sqrt(row[own])
                for j in range(width):
                    row[j] *= scale
                order[block, new], held[block, own], count[block] = own, True, new + 1
                if block < shared:
                    _add_square(hessian[shared], row, -1.0)
                changed = True


@kernel(fastmath=REORDER)
def _rotate_to_end(rows: Floats, order: NDArray[np.int64], start: int, end: int) -> None:
    """Givens rotations after which the coefficient at `start` accounts for row `end` alone."""
    for i in range(start, end):
        order[i] = own = order[i + 1]
        length = np.hypot(rows[i, own], rows[i + 1, own])
        cosine, sine = rows[i, own] / length, rows[i + 1, own] / length
        for j in range(rows.shape[1]):
            upper, lower = rows[i, j], rows[i + 1, j]
            rows[i, j], rows[i + 1, j] = (
                cosine * upper + sine * lower,
                cosine * lower - sine * upper,
            )


@kernel(fastmath=REORDER)
def _add_square(matrix: Floats, row: Floats, sign: float) -> None:
    for i in range(len(row)):
        value = sign * row[i]
        for j in range(len(row)):
            matrix[i, j] += value * row[j]
