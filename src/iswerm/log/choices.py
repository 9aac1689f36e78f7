"""What a policy does on the rows of one block, without a rows x actions array unless it must."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from iswerm.errors import LogError
from iswerm.log.core import Log
from iswerm.results.base import Codes, Floats


class Choice(Protocol):
    """Probability that is missing from a row lies on actions which the log does not know."""

    def of_logged(self) -> Floats:
        """(rows,) probability of the action that was logged."""

    def expect(self, values: Floats) -> Floats:
        """(rows,) mean of (rows, actions) `values` under the policy."""

    def mass(self) -> Floats:
        """(actions,) probability summed over the rows."""

    def dense(self) -> Floats:
        """(rows, actions) probabilities."""


@dataclass(frozen=True)
class Picks:
    """One action per row; a negative code is an action that the log does not know."""

    block: Log
    codes: Codes

    def of_logged(self) -> Floats:
        return (self.codes == self.block.action).astype(float)

    def expect(self, values: Floats) -> Floats:
        return np.where(self.codes < 0, 0.0, values[np.arange(len(values)), self.codes])

    def mass(self) -> Floats:
        return np.bincount(self.codes + 1, minlength=self.block.n_actions + 1)[1:].astype(float)

    def dense(self) -> Floats:
        return (self.codes[:, None] == np.arange(self.block.n_actions)).astype(float)


@dataclass(frozen=True)
class Shares:
    """A probability for every action on every row."""

    block: Log
    shares: Floats

    def of_logged(self) -> Floats:
        return self.shares[np.arange(len(self.block)), self.block.action]

    def expect(self, values: Floats) -> Floats:
        return np.einsum("ij,ij->i", self.shares, values)

    def mass(self) -> Floats:
        return np.einsum("ij->j", self.shares)

    def dense(self) -> Floats:
        return self.shares


@dataclass(frozen=True)
class Uniform:
    """Equal probabilities over what each row offered."""

    block: Log

    def of_logged(self) -> Floats:
        offers = self.block.available
        counts = self.block.n_actions if offers is None else offers.counts
        return np.full(len(self.block), 1 / counts)

    def expect(self, values: Floats) -> Floats:
        if self.block.available is None:
            return np.einsum("ij->i", values) / self.block.n_actions
        rows, codes = self.block.available.pairs()
        return np.bincount(rows, values[rows, codes], len(self.block)) * self.of_logged()

    def mass(self) -> Floats:
        n_actions = self.block.n_actions
        if self.block.available is None:
            return np.full(n_actions, len(self.block) / n_actions)
        rows, codes = self.block.available.pairs()
        return np.bincount(codes, self.of_logged()[rows], n_actions).astype(float)

    def dense(self) -> Floats:
        offered = self.block.offered()
        if offered is None:
            offered = np.ones((1, self.block.n_actions), dtype=bool)
        return offered * self.of_logged()[:, None]


@dataclass(frozen=True)
class AsLogged:
    """The logger itself. Its logged action stands in, without bias, for its other choices."""

    block: Log

    def of_logged(self) -> Floats:
        return self.block.propensity

    def expect(self, values: Floats) -> Floats:
        return Picks(self.block, self.block.action).expect(values)

    def mass(self) -> Floats:
        return Picks(self.block, self.block.action).mass()

    def dense(self) -> Floats:
        if self.block.probabilities is None:
            raise LogError("This needs the logger's probability of every action: `probabilities`.")
        return self.block.probabilities
