"""What every fitted model has in common, and a weighted sum of such models."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from iswerm.log.schema import Matrix, is_sparse
from iswerm.results.base import Codes, Floats
from iswerm.rewards.saved import indices, numbers

# Loaded on need: trees bring Numba with them.
_KINDS = {
    "linear": ("linear", "Linear"),
    "forest": ("forest", "Forest"),
    "network": ("network", "Network"),
    "narrowed": ("predictors", "Narrowed"),
    "tree": ("tree", "ActionTree"),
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
    """`common` weighs each part's mean over the actions, and `own` its differences from that."""

    parts: tuple[Predictor, ...]
    own: Floats
    common: Floats
    offset: float = 0.0

    def predict(self, Z: Matrix) -> Floats:
        total: Any = self.offset
        for part, own, common in zip(self.parts, self.own, self.common, strict=True):
            means = part.predict(Z)
            average = np.einsum("ij->i", means)[:, None] / means.shape[1]
            total = total + own * means + (common - own) * average
        return total

    def predict_chosen(self, Z: Matrix, codes: Codes) -> Floats:
        if (self.own != self.common).any():
            return self.predict(Z)[np.arange(len(codes)), codes]
        pairs = zip(self.parts, self.own, strict=True)
        return sum((w * part.predict_chosen(Z, codes) for part, w in pairs), np.array(self.offset))

    def rescaled(self, level: float, scale: float) -> "Sum":
        return Sum(self.parts, self.own * scale, self.common * scale, self.offset * scale + level)

    def to_dict(self) -> dict[str, Any]:
        weights = {"own": self.own.tolist(), "common": self.common.tolist(), "offset": self.offset}
        return {"kind": "sum", "parts": [part.to_dict() for part in self.parts], **weights}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Sum":
        if not saved["parts"]:
            raise ValueError("a sum of models is empty")
        parts = tuple(predictor_from_dict(part, width, n_actions) for part in saved["parts"])
        own, common = (numbers(saved[name], len(parts)) for name in ("own", "common"))
        return cls(parts, own, common, float(numbers(saved["offset"])))


@dataclass(frozen=True, eq=False)
class Narrowed:
    """A model of a few columns of a wide design, which it gets as a dense array."""

    columns: NDArray[np.int64]
    model: Predictor

    @staticmethod
    def pick(Z: Matrix, columns: NDArray[np.int64]) -> Floats:
        if is_sparse(Z):
            return Z[:, columns].toarray()
        return Z.take(columns, axis=1)

    def predict(self, Z: Matrix) -> Floats:
        return self.model.predict(self.pick(Z, self.columns))

    def predict_chosen(self, Z: Matrix, codes: Codes) -> Floats:
        return self.model.predict_chosen(self.pick(Z, self.columns), codes)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "narrowed", "columns": self.columns.tolist(), "model": self.model.to_dict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any], width: int, n_actions: int) -> "Narrowed":
        columns = indices(saved["columns"], None, 0, width)
        return cls(columns, predictor_from_dict(saved["model"], len(columns), n_actions))
