"""A linear predictor for each action."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.gram import row_dots
from iswerm.rewards.saved import numbers


def sigmoid(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


@dataclass(frozen=True, eq=False)
class Linear:
    coef: Floats
    """(actions, columns)"""
    logistic: bool = False
    low: float = 0.0
    """Where a logistic mean starts: -1 if the outcome is a 0/1 cost."""

    def predict(self, Z: Matrix) -> Floats:
        return self._mean(Z @ self.coef.T)

    def predict_chosen(self, Z: Matrix, codes: Codes) -> Floats:
        return self._mean(row_dots(Z, self.coef, codes))

    def to_dict(self) -> dict[str, Any]:
        link = {"logistic": self.logistic, "low": self.low}
        return {"kind": "linear", "coef": self.coef.tolist(), **link}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Linear":
        coef = numbers(saved["coef"], n_actions, width)
        return cls(coef, bool(saved["logistic"]), float(numbers(saved["low"])))

    def _mean(self, dots: Floats) -> Floats:
        return self.low + sigmoid(dots) if self.logistic else dots
