"""What all results share: notes, the `Policy` protocol and conversion to strict JSON values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Label = str | int | float | bool
Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]


def plain(value: Any) -> Any:
    """`value` as lists, dicts, text and numbers; NaN and infinities become None."""
    if is_dataclass(value):
        own = getattr(value, "to_dict", None)
        return plain_fields(value) if own is None else own()
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def plain_fields(record: Any) -> dict[str, Any]:
    return {field.name: plain(getattr(record, field.name)) for field in fields(record)}


@dataclass(frozen=True)
class Note:
    """Something to know about a result: a stable code, and a message that says what to do."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Reading:
    """How the input became a log: every choice that was made for the user."""

    columns: Mapping[str, str]
    """The column behind each role (action, reward or cost, propensity, order, ...)."""
    left_out: Mapping[str, str]
    """Columns that are not features, each with the reason."""
    dropped: Mapping[str, int]
    """Rows left out, counted by reason."""


@dataclass(frozen=True)
class Training:
    """Enough about the rows behind a policy or model to recognise them in a log."""

    rows: int
    last_time: int | float | None
    digest: str
    run_length: int = 0
    runs: tuple[tuple[int, int], ...] = ()
    """(row, hash of the `run_length` rows that start there), to find a stretch of the rows."""
    witness: str | None = None
    """The feature that tells rows apart best, or None for their time."""
    marks: tuple[tuple[int, int, int, float], ...] = ()
    """(row, hash of its witness, hash of its draw, propensity), to find a selection of them."""

    def __repr__(self) -> str:
        return f"Training(rows={self.rows}, last_time={self.last_time}, digest={self.digest!r})"

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Training":
        if not isinstance(saved["last_time"], int | float | None) or int(saved["rows"]) < 0:
            raise ValueError("the record of the training rows is unsound")
        return cls(
            int(saved["rows"]),
            saved["last_time"],
            str(saved["digest"]),
            int(saved["run_length"]),
            tuple((int(row), int(code)) for row, code in saved["runs"]),
            None if saved["witness"] is None else str(saved["witness"]),
            tuple((int(r), int(k), int(d), float(p)) for r, k, d, p in saved["marks"]),
        )


@runtime_checkable
class Policy(Protocol):
    """A rule from contexts to actions. `X` is an array, a data frame or a `Log`."""

    @property
    def actions(self) -> tuple[Label, ...]: ...

    def predict(self, X: Any, available: Any = None) -> NDArray[Any]:
        """One action label per row."""

    def predict_proba(self, X: Any, available: Any = None) -> Floats:
        """Probabilities of shape (rows, actions), columns as in `actions`."""
