"""A betting test that importance weights average no more than 1, as they do in any true log.

A gambler stakes a fixed share of their wealth on w - 1 in every round. If the propensities are
true the game is at best fair, however the logger adapts, so wealth reaches c times its start with
probability at most 1/c. The wealth is bounded from below by three sums, which add up over blocks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.core import AnyLog
from iswerm.results.base import Codes, Floats

ODDS = 10_000
"""Wealth must grow by this factor, times the number of tests, before a log is refused."""

# Winnings are capped, so that one huge weight decides nothing. Each cap and stake is one gambler.
_CAPS = (1.0, 32.0, 1024.0, 32768.0)
_STAKES = np.array([0.99, *0.5 ** np.arange(1, 20)])

CAUSES = (
    "Check that the propensity is the probability of the action that was taken (a column that "
    "holds P(action = 1) on every row belongs in `probabilities`), that no rows were filtered by "
    "action or reward, and that `cluster` is named if users keep their action over many rows."
)


@dataclass(frozen=True, eq=False)
class Bets:
    """Sums of w - 1 for one policy, or for several along the last axis. They add up."""

    rows: Any
    losses: Any
    """Sum of 1 - w where w < 1."""
    gains: Floats
    """For each cap, the sum of w - 1 where w > 1."""
    squares: Floats

    @classmethod
    def none(cls) -> "Bets":
        return cls(0, 0.0, np.zeros(1), np.zeros(1))

    @classmethod
    def on(cls, shares: Floats, propensity: Floats) -> "Bets":
        """Bets on a policy that gives the logged actions the probabilities `shares`."""
        excess = shares / generous(propensity) - 1
        wins = np.maximum(excess, 0)
        gains, squares = _capped_sums(wins, lambda values: values.sum(keepdims=True))
        return cls(len(excess), wins.sum() - excess.sum(), gains, squares)

    @classmethod
    def on_each(cls, action: Codes, propensity: Floats, offered: Floats) -> "Bets":
        """Bets on every constant action. `offered` counts the rows that offered each."""
        size = len(offered)
        wins = 1 / generous(propensity) - 1
        gains, squares = _capped_sums(wins, lambda values: np.bincount(action, values, size))
        return cls(offered, offered - np.bincount(action, minlength=size), gains, squares)

    def __add__(self, other: "Bets") -> "Bets":
        return Bets(
            self.rows + other.rows,
            self.losses + other.losses,
            self.gains + other.gains,
            self.squares + other.squares,
        )

    def mean_weight(self) -> Floats:
        return 1 + (self.gains[-1] - self.losses) / np.maximum(self.rows, 1)

    def evidence(self, lost_rows: int = 0) -> Floats:
        """A lower bound on the logarithm of wealth, if `lost_rows` more rows had weight 0."""
        stakes = _STAKES[:, None, None]
        wealth = stakes * self.gains - stakes**2 / 2 * self.squares
        wealth = wealth + np.log1p(-stakes) * (self.losses + lost_rows)
        return wealth.max(axis=(0, 1)) - np.log(len(_STAKES) * len(_CAPS))

    def refute(self, tests: int, lost_rows: int = 0) -> bool:
        return bool(self.evidence(lost_rows).max() > np.log(ODDS * tests))

    def require_plausible(self, policy: str, log: AnyLog, tests: int = 1) -> None:
        """Refuse a log whose weights for `policy` are beyond doubt too large to be true."""
        if not self.refute(tests, lost_rows(log)) or not has_logged_propensities(log):
            return
        first = log[:1].load(features=False)
        if first.cluster is None and first.row_weight is None:  # Else rows are no single draws.
            raise LogError(
                f"The importance weights of the policy {policy!r} average "
                f"{self.mean_weight()[0]:.3g}, where a true log gives 1. The policy may use "
                f"something that was recorded after the action, or was fitted to these very rows. "
                f"{CAUSES}"
            )


def generous(propensity: Floats) -> Floats:
    """The most that a propensity can have been before it was rounded to a few digits."""
    return np.minimum(np.minimum(propensity + 0.005, propensity * 1.05), 1.0)


def lost_rows(log: AnyLog) -> int:
    """Dropped rows count as lost bets, since their loss may depend on the action."""
    return sum(log.reading.dropped.values())


def has_logged_propensities(log: AnyLog) -> bool:
    return not any(note.code in ("estimated_propensities", "unchecked") for note in log.notes)


def _capped_sums(wins: Floats, total: Any) -> tuple[Floats, Floats]:
    largest = wins.max(initial=0.0)
    sums = []
    for cap in _CAPS:
        capped = np.minimum(wins, cap)
        sums.append((total(capped), total(capped * capped)))
        if largest <= cap:
            break
    gains, squares = zip(*sums, *[sums[-1]] * (len(_CAPS) - len(sums)), strict=True)
    return np.array(gains), np.array(squares)
