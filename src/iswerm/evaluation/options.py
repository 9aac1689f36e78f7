"""The choices of `evaluate`, checked once."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from iswerm.errors import LogError
from iswerm.evaluation.allocation import ALLOCATIONS
from iswerm.log.core import AnyLog
from iswerm.log.labels import suggest

TEXTBOOK = ("ipw", "snipw", "dm", "aipw")
ESTIMATORS = ("auto", *TEXTBOOK, "stabilized", "betting")


@dataclass(frozen=True)
class Options:
    estimator: str = "auto"
    level: float = 0.95
    anytime: bool = False
    clip: float | None = None
    allocation: str = "auto"

    def __post_init__(self) -> None:
        for name, known in (("estimator", ESTIMATORS), ("allocation", ALLOCATIONS)):
            if not isinstance(given := getattr(self, name), str) or given not in known:
                raise LogError(f"Unknown {name} {given!r}. {suggest(given, known)}")
        if not _is_number(self.level) or not 0 < self.level < 1:
            raise LogError(f"`level` is {self.level!r}; it must lie between 0 and 1, as 0.95 does.")
        if self.clip is not None and not (_is_number(self.clip) and 0 <= self.clip <= 1):
            raise LogError(
                f"`clip` is {self.clip!r}, but it is a least propensity, from 0 to 1. "
                "To cap weights at 100, use clip=0.01."
            )
        if self.anytime and self.estimator in TEXTBOOK:
            raise LogError(
                f"The {self.estimator} estimator has no anytime-valid interval. "
                "Use estimator='auto' or 'betting'."
            )
        if self.allocation != "auto" and self.estimator not in ("auto", "stabilized"):
            raise LogError("`allocation` belongs to the stabilized estimator.")
        if self.anytime and self.allocation == "two_point":
            raise LogError("Two-point allocation plans for the log's end, so it is not anytime.")

    @property
    def alpha(self) -> float:
        return 1 - self.level

    @property
    def stabilises(self) -> bool:
        return self.estimator not in TEXTBOOK

    def bets(self, log: AnyLog) -> bool:
        if self.estimator == "auto":
            return bool(self.anytime) and log.bounds is not None
        return self.estimator == "betting"

    def name(self, log: AnyLog) -> str:
        return "betting" if self.bets(log) else self.estimator.replace("auto", "stabilized")

    def check(self, log: AnyLog) -> None:
        if not isinstance(log, AnyLog):
            raise LogError(
                f"A log is needed, not a {type(log).__name__}. Make one with iswerm.read_log, "
                "Log.from_frame or Log.from_arrays."
            )
        if not len(log):
            raise LogError("The log has no rows to score.")
        if self.estimator == "betting" and log.bounds is None:
            raise LogError(
                "Betting needs the least and greatest possible reward, known in advance. "
                "Declare `reward_range` when the log is read, or use estimator='auto'."
            )
        if self.stabilises:
            log.require_time_order()


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
