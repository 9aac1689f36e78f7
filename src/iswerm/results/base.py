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
    if hasattr(value, "to_dict") and is_dataclass(value):
        return value.to_dict()
    if is_dataclass(value):
        return plain_fields(value)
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
    landmarks: tuple[tuple[int, str], ...] = ()
    """(row, digest of the short run of rows that starts there), to find partial overlaps."""


@runtime_checkable
class Policy(Protocol):
    """A rule from contexts to actions. `X` is an array, a data frame or a `Log`."""

    @property
    def actions(self) -> tuple[Label, ...]: ...

    def predict(self, X: Any, available: Any = None) -> NDArray[Any]:
        """One action label per row."""

    def predict_proba(self, X: Any, available: Any = None) -> Floats:
        """Probabilities of shape (rows, actions), columns as in `actions`."""
