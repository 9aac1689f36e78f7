"""What every fitted model has in common, and a weighted sum of such models."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from iswerm.log.schema import Matrix
from iswerm.results.base import Codes, Floats
from iswerm.rewards.saved import numbers

# Loaded on need: trees bring Numba with them.
_KINDS = {
    "linear": ("linear", "Linear"),
    "forest": ("forest", "Forest"),
    "network": ("network", "Network"),
    "sum": ("predictors", "Sum"),
}


class Predictor(Protocol):
    """Mean rewards from the rows of a design."""

    def predict(self, Z: Matrix) -> Floats:
        """(rows, actions)"""

    def predict_chosen(self, Z: Matrix, codes: Codes) -> Floats:
        """For one action per row."""

    def to_dict(self) -> dict[str, Any]: ...


def predictor_from_dict(saved: dict[str, Any], width: int, n_actions: int) -> Predictor:
    module, name = _KINDS[saved["kind"]]
    kind = getattr(import_module(f"iswerm.rewards.{module}"), name)
    return kind.from_dict(saved, width, n_actions)


@dataclass(frozen=True, eq=False)
class Sum:
    parts: tuple[Predictor, ...]
    weights: Floats

    def predict(self, Z: Matrix) -> Floats:
        terms = (w * part.predict(Z) for part, w in zip(self.parts, self.weights, strict=True))
        return sum(terms, np.zeros(()))

    def predict_chosen(self, Z: Matrix, codes: Codes) -> Floats:
        pairs = zip(self.parts, self.weights, strict=True)
        return sum((w * part.predict_chosen(Z, codes) for part, w in pairs), np.zeros(()))

    def to_dict(self) -> dict[str, Any]:
        parts = [part.to_dict() for part in self.parts]
        return {"kind": "sum", "parts": parts, "weights": self.weights.tolist()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Sum":
        if not saved["parts"]:
            raise ValueError("a sum of models is empty")
        parts = tuple(predictor_from_dict(part, width, n_actions) for part in saved["parts"])
        return cls(parts, numbers(saved["weights"], len(parts)))
