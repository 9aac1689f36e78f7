"""The value of a policy, with its interval."""

from dataclasses import dataclass
from typing import Any, Literal

from iswerm.results.base import Note, plain_fields


@dataclass(frozen=True)
class Estimate:
    value: float
    lower: float
    upper: float
    level: float
    estimator: str
    guarantee: Literal["finite_sample", "approximate"]
    effective_sample_size: float
    rows_used: int
    notes: tuple[Note, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self)
