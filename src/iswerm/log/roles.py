"""Which column of a table plays which part in the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import polars as pl

from iswerm.errors import LogError
from iswerm.log.labels import suggest
from iswerm.log.names import find_column, match_column
from iswerm.log.options import Options
from iswerm.log.screening import NO_PROPENSITY
from iswerm.log.values import to_numbers


@dataclass(frozen=True)
class Roles:
    columns: Mapping[str, str]
    """Parts that are one column."""
    constants: Mapping[str, float]
    """Parts that are one number for all rows."""
    per_action: Mapping[str, tuple[str, ...]]
    """Parts that are a column for each action."""

    @classmethod
    def of(cls, sample: pl.DataFrame, options: Options) -> "Roles":
        names = sample.columns
        columns, constants, per_action = {}, {}, {}
        for role, given in _with_defaults(options, names).items():
            if role in ("probabilities", "available") and not isinstance(given, str | int):
                listed = list(given.values() if isinstance(given, Mapping) else given)
                if len(listed) > 1 or isinstance(given, Mapping):
                    per_action[role] = tuple(find_column(name, names, role) for name in listed)
                    continue
                given = listed[0] if listed else ""
            if role in ("propensity", "floor") and (number := _number(given, names)) is not None:
                if not 0 < number <= 1:
                    raise LogError(f"The {role} is {given}; it must be above 0 and at most 1.")
                constants[role] = number
            else:
                columns[role] = find_column(given, names, role)
        main = [role for role in ("action", "reward", "cost", "propensity") if role in columns]
        for role in main:
            if (first := next(r for r in main if columns[r] == columns[role])) != role:
                raise LogError(f"Column {columns[role]!r} cannot be the {first} and the {role}.")
        if options.floor is None and (floor := _floor(sample, columns, options)):
            columns["floor"] = floor
        return cls(columns, constants, per_action)

    @property
    def outcome(self) -> str:
        return "cost" if "cost" in self.columns else "reward"

    @property
    def used(self) -> dict[str, str]:
        """The role of each column that has one."""
        several = {name: role for role, names in self.per_action.items() for name in names}
        return {name: role for role, name in reversed(list(self.columns.items()))} | several


def _with_defaults(options: Options, names: list[str]) -> dict[str, Any]:
    roles = ("action", "reward", "cost", "propensity", "order", "floor", "probabilities")
    roles += ("available", "cluster", "row_weight", "position")  # type: ignore[assignment]
    given = {role: getattr(options, role) for role in roles if getattr(options, role) is not None}
    taken = {match_column(name, names) for name in given.values() if isinstance(name, str)}
    free = [name for name in names if name not in taken]
    wanted = ["action", "propensity"]
    if not given.keys() & {"reward", "cost"}:
        wanted += ["reward", "cost"]
    for role in wanted:
        if role not in given and (column := match_column(role, free)):
            given[role] = column
    if "reward" in given and "cost" in given:
        raise LogError(
            f"The table has the columns {given['reward']!r} and {given['cost']!r}. Say which is "
            "the outcome with `reward` or `cost`."
        )
    for role in ("action", "reward"):
        if role not in given and not (role == "reward" and "cost" in given):
            raise LogError(
                f"There is no column {role!r}; name the {role} column with `{role}`. "
                f"{suggest(role, free or names)}"
            )
    if not given.keys() & {"propensity", "probabilities"}:
        raise LogError(f"{NO_PROPENSITY} {suggest('propensity', free or names)}")
    if options.estimates_propensity:
        del given["propensity"]
    return {role: given[role] for role in roles if role in given}


def _number(given: Any, names: list[str]) -> float | None:
    if isinstance(given, Real | str) and match_column(given, names) is None:
        try:
            return float(given)
        except ValueError:
            pass
    return None


def _floor(sample: pl.DataFrame, columns: Mapping[str, str], options: Options) -> str | None:
    """A column called floor, if it holds probabilities and not, say, storeys."""
    name = match_column("floor", sample.columns)
    if name is None or name in columns.values() or "propensity" not in columns:
        return None
    if name in (*options.ignore, *(options.features or ())) or not sample[name].dtype.is_float():
        return None
    floor, propensity = to_numbers(sample[name]), to_numbers(sample[columns["propensity"]])
    return name if ((floor > 0) & ~(floor > propensity) & (floor < 1)).all() else None
