"""The options of `learn`, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from iswerm.errors import LogError
from iswerm.log.labels import suggest
from iswerm.policies.policy import KINDS

SCORES = ("auto", "ipw", "dr")


@dataclass(frozen=True, kw_only=True)
class Settings:
    policy: str = "auto"
    holdout: float = 0.25
    depth: int = 2
    scores: str = "auto"
    time_weights: bool = False
    pessimism: float = 0.0
    min_leaf: int = 1
    max_bins: int | str | None = "auto"
    time_limit: float | None = None
    level: float = 0.95
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (("policy", ("auto", *KINDS)), ("scores", SCORES)):
            if not isinstance(word := getattr(self, name), str) or word not in choices:
                raise LogError(f"Unknown {name} {word!r}. {suggest(word, choices)}")
        needs = {
            "holdout": (_within(self.holdout, 0, 1), "a share of the rows, from 0 to below 1"),
            "level": (_within(self.level, 0, 1) and self.level > 0, "between 0 and 1"),
            "depth": (_counts(self.depth, 0), "a whole number, 0 or more"),
            "min_leaf": (_counts(self.min_leaf, 1), "a whole number, 1 or more"),
            "seed": (_counts(self.seed, 0), "a whole number, 0 or more"),
            "time_weights": (self.time_weights in (True, False), "True or False"),
            "pessimism": (_within(self.pessimism, 0, math.inf), "a number, 0 or more"),
            "max_bins": (
                self.max_bins in ("auto", None) or _counts(self.max_bins, 2),
                "'auto', None or a whole number, 2 or more",
            ),
            "time_limit": (
                self.time_limit is None or _within(self.time_limit, 0, math.inf),
                "None or a number of seconds",
            ),
        }
        for name, (is_sound, need) in needs.items():
            if not is_sound:
                raise LogError(f"`{name}` is {getattr(self, name)!r}; it must be {need}.")

    @property
    def asks_for_scores(self) -> bool:
        """Whether every learner must work from a score matrix, rather than in its own best way."""
        return self.scores != "auto" or self.time_weights or self.pessimism > 0


def _within(value: Any, low: float, below: float) -> bool:
    return isinstance(value, Real) and low <= float(value) < below


def _counts(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
