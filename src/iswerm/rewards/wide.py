"""Ridge regression on sparse rows whose Gram matrices would not fit: conjugate gradients."""

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats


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
