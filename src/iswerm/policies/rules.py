"""The ways in which a learned policy turns encoded features into actions."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats, Mask
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.saved import indices, numbers


class Rule(Protocol):
    def choose(self, X: Matrix, allowed: Mask | None) -> Codes:
        """One position per row, among the `allowed` ones if the row has any."""

    def to_dict(self) -> dict[str, Any]: ...


def best_allowed(values: Floats, allowed: Mask | None) -> Codes:
    """The first of each row's highest allowed values."""
    if allowed is not None:
        # A feature can be large enough to overflow a prediction; a barred action must still lose.
        values = np.where(allowed, np.nan_to_num(values), -np.inf)
    return values.argmax(axis=1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The action with the highest mean reward, whatever the context."""

    means: Floats
    first: int | None = None
    """An action that goes before all others, because it is the one that was certified."""

    def rewards(self, X: Matrix) -> Floats:
        return np.broadcast_to(self.means, (X.shape[0], len(self.means)))

    def choose(self, X: Matrix, allowed: Mask | None) -> Codes:
        merits = np.where(np.arange(len(self.means)) == self.first, np.inf, self.means)
        if allowed is None:
            return np.full(X.shape[0], merits.argmax(), dtype=np.int32)
        return best_allowed(np.broadcast_to(merits, allowed.shape), allowed)

    def to_dict(self) -> dict[str, Any]:
        return {"means": self.means.tolist(), "first": self.first}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_actions: int) -> "Ranking":
        first = saved["first"]
        first = None if first is None else int(indices([first], 1, 0, n_actions)[0])
        return cls(numbers(saved["means"], n_actions), first)


@dataclass(frozen=True, eq=False)
class Greedy:
    """The action with the highest predicted reward."""

    outcome: Outcome

    def rewards(self, X: Matrix) -> Floats:
        return self.outcome.predict(X)

    def choose(self, X: Matrix, allowed: Mask | None) -> Codes:
        return best_allowed(unclipped(self.outcome).predict(X), allowed)

    def to_dict(self) -> dict[str, Any]:
        return {"outcome": self.outcome.to_dict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_features: int, n_actions: int) -> "Greedy":
        return cls(Outcome.from_dict(saved["outcome"], n_features, n_actions))


def unclipped(outcome: Outcome) -> Outcome:
    """Predictions that are kept within the range of the rewards would tie at its ends."""
    return replace(outcome, low=-np.inf, high=np.inf)
