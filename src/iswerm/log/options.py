"""The keywords that every way to make a log accepts."""

import math
from dataclasses import dataclass, fields
from typing import Any

from iswerm.errors import LogError
from iswerm.log.labels import suggest


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """Parts of a log are column names for a table, and arrays for `Log.from_arrays`."""

    action: Any = None
    reward: Any = None
    cost: Any = None
    propensity: Any = None
    """Of the action taken. Also one number for all rows, or "estimate"."""
    order: Any = None
    floor: Any = None
    probabilities: Any = None
    available: Any = None
    cluster: Any = None
    row_weight: Any = None
    position: Any = None
    features: Any = None
    ignore: Any = ()
    keep: Any = ()
    """Columns to carry along that are not features."""
    groups: Any = ()
    """Columns to carry along that may be features as well."""
    actions: Any = None
    action_features: Any = None
    reward_range: tuple[float, float] | None = None
    on_invalid: str = "error"
    fill_reward: float | None = None
    fill_propensity: float | None = None
    checks: bool = True

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        """Checked options. None stands for a keyword that was not given."""
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                raise LogError(f"There is no option {name!r}. {suggest(name, known)}")
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in ("features", "ignore", "keep", "groups"):
            if isinstance(given.get(name), str | int):
                given[name] = (given[name],)
        for name in given.keys() & {"fill_reward", "fill_propensity"}:
            given[name] = _finite(name, given[name])
        if "reward_range" in given:
            given["reward_range"] = _range(given["reward_range"])
        return cls(**given)

    def __post_init__(self) -> None:
        if self.reward is not None and self.cost is not None:
            raise LogError("Give a reward or a cost, not both.")
        if self.on_invalid not in ("error", "drop"):
            raise LogError(f"on_invalid must be 'error' or 'drop', not {self.on_invalid!r}.")
        if self.fill_propensity is not None and not 0 < self.fill_propensity <= 1:
            raise LogError(
                f"fill_propensity is {self.fill_propensity}; it must be above 0 and at most 1."
            )

    @property
    def estimates_propensity(self) -> bool:
        return isinstance(self.propensity, str) and self.propensity == "estimate"


def _finite(name: str, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise LogError(f"{name} must be a finite number, not {value!r}.")


def _range(ends: Any) -> tuple[float, float]:
    if isinstance(ends, str) or not hasattr(ends, "__len__") or len(ends) != 2:
        raise LogError(f"reward_range must be two numbers, such as (0, 100), not {ends!r}.")
    low, high = (_finite("Each end of reward_range", end) for end in ends)
    if low >= high:
        raise LogError(f"reward_range must run from low to high, not from {low:g} to {high:g}.")
    return low, high
