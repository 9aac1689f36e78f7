"""The options of `learn`, checked once."""

import math
from dataclasses import asdict, dataclass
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
            "seed": (
                isinstance(self.seed, Integral) and _within(self.seed, 0, 2**31),
                "a whole number from 0 to below 2**31",
            ),
            "max_bins": (
                not isinstance(self.max_bins, str) or self.max_bins == "auto",
                "a whole number, 'auto' or None",
            ),
            "time_weights": (self.time_weights in (True, False), "True or False"),
            "pessimism": (_within(self.pessimism, 0, math.inf), "a number, 0 or more"),
        }
        for name, (is_sound, need) in needs.items():
            if not is_sound:
                raise LogError(f"`{name}` is {getattr(self, name)!r}; it must be {need}.")
        if self.policy in ("auto", "tree"):
            from iswerm.policies.tree.search import check_options

            bins = None if self.max_bins == "auto" else self.max_bins
            check_options(self.depth, self.min_leaf, bins, None, self.time_limit)

    @property
    def asks_for_scores(self) -> bool:
        """Whether every learner must work from a score matrix, rather than in its own best way."""
        return self.scores != "auto" or self.time_weights or self.pessimism > 0

    def as_call(self, baseline: str) -> str:
        changed = {name: v for name, v in asdict(self).items() if v != getattr(Settings, name)}
        changed |= {} if baseline == "logger" else {"baseline": baseline}
        return f"iswerm.learn(log{''.join(f', {name}={v!r}' for name, v in changed.items())})"


def _within(value: Any, low: float, below: float) -> bool:
    return isinstance(value, Real) and low <= float(value) < below
