"""The linear family on sparse rows whose Gram matrices would not fit: conjugate gradients."""

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from iswerm.log.core import AnyLog
from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.cells import deal, scramble
from iswerm.rewards.examples import Examples
from iswerm.rewards.linear import sigmoid
from iswerm.rewards.logistic import LONGEST_STEP

NEWTON_STEPS = 12


class Interacted:
    """The design [z, z x one-hot(action)], without the own columns that no row touches."""

    def __init__(self, Z: Matrix, action: Codes, n_actions: int, shared: bool = True) -> None:
        Z = csr_array(Z)
        self.shape, self.n_shared = (n_actions, Z.shape[1]), Z.shape[1] * shared
        cells = np.repeat(action.astype(np.int64), np.diff(Z.indptr)) * Z.shape[1] + Z.indices
        self.cells, columns = np.unique(cells, return_inverse=True)
        own = csr_array((Z.data, columns, Z.indptr), shape=(Z.shape[0], len(self.cells)))
        self.matrix = hstack([Z, own], format="csr") if shared else own

    def penalties(self, shared: float | Floats, own: float | Floats) -> Floats:
        width = self.shape[1]
        each = np.full(width, own, dtype=float)[self.cells % width]
        return np.concatenate([np.full(width, shared, dtype=float)[: self.n_shared], each])

    def coefficients(self, solution: Floats) -> Floats:
        """(actions, columns): the shared part plus each action's own."""
        coef = np.zeros(self.shape)
        coef[:, : self.n_shared] = solution[: self.n_shared]
        coef.flat[self.cells] += solution[self.n_shared :]
        return coef

    def solve(
        self,
        y: Floats,
        weight: Floats,
        penalties: Floats,
        tolerance: float,
        start: Floats | None = None,
    ) -> Floats:
        A, size = self.matrix, self.matrix.shape[1]
        diagonal = weight @ (A * A) + penalties + 1e-300
        normal = LinearOperator(
            (size, size), lambda v: A.T @ (weight * (A @ v)) + penalties * v, dtype=float
        )
        jacobi = LinearOperator((size, size), lambda v: v / diagonal, dtype=float)
        steps = int(-30 * np.log10(tolerance))
        return cg(normal, A.T @ (weight * y), start, rtol=tolerance, maxiter=steps, M=jacobi)[0]


def fit_wide(
    name: str, Z: Matrix, examples: Examples, log: AnyLog, penalty: float | None
) -> tuple[Floats, float | None]:
    """Any model of the linear family. A penalty is chosen on one held-out quarter of the rows."""
    weight, is_logistic = examples.weight, name == "logistic"
    level = -float(log.is_cost) if is_logistic else np.average(examples.y, weights=weight)
    design = Interacted(
        csr_array(Z)[examples.row], examples.action, log.n_actions, name != "linear"
    )
    A, y, sloped = design.matrix, examples.y - level, (np.arange(Z.shape[1]) > 0).astype(float)

    def solve(weight: Floats, size: float, tolerance: float, start: Floats) -> Floats:
        if name == "lasso":
            return _lasso(A, y, weight, size, tolerance, start)
        penalties = design.penalties(size * sloped, size * sloped + 1e-6)
        if not is_logistic:
            return design.solve(y, weight, penalties, tolerance, start)
        for _ in range(NEWTON_STEPS):
            logits = A @ start
            chance = sigmoid(logits)
            curve = np.maximum(chance * (1 - chance), 1e-4)
            working = logits + (y - chance) / curve
            step = design.solve(working, weight * curve, penalties, tolerance, start) - start
            length = np.sqrt(np.average((A @ step) ** 2, weights=weight * curve))
            start = start + step / max(1.0, length / LONGEST_STEP)
            if length < 10 * tolerance:
                break
        return start

    solution = np.zeros(A.shape[1])
    if name != "linear" and penalty is None:
        held, least = deal(scramble(examples.row), 4) == 0, np.inf
        top = np.abs(A.T @ (weight * y)).max() / weight.sum() if name == "lasso" else len(y)
        trial, sizes = solution, (top + 1e-300) * 0.3 ** np.arange(7 if name == "lasso" else 14)
        penalty = float(sizes[0])
        for size in sizes if (weight * ~held).any() else ():
            trial = solve(weight * ~held, size, 1e-3, trial)
            fitted = sigmoid(A @ trial) if is_logistic else A @ trial
            if (error := (weight * held) @ (y - fitted) ** 2) < least:
                solution, penalty, least = trial, float(size), error
            elif size < penalty / 5:
                break
    coef = design.coefficients(
        solve(weight, penalty or 0.0, 1e-8 if name != "lasso" else 1e-5, solution)
    )
    coef[:, 0] += 0.0 if is_logistic else level
    return coef, penalty


def _lasso(
    A: Matrix, y: Floats, weight: Floats, penalty: float, tolerance: float, start: Floats
) -> Floats:
    from sklearn.linear_model import Lasso

    columns = A.tocsc()
    columns.indices, columns.indptr = (
        columns.indices.astype(np.int32),
        columns.indptr.astype(np.int32),
    )
    lasso = Lasso(penalty, fit_intercept=False, tol=tolerance, warm_start=True)
    lasso.coef_ = start.copy()
    return lasso.fit(columns, y, sample_weight=weight).coef_
