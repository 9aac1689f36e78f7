"""From tables to a log, in three steps that work on a whole table or on chunks of one.

A `Plan` says what each column is for. A `Survey` gathers what only all the rows can tell, and adds
up over chunks. A `Layout` then turns any chunk into the same rows that the whole table would give.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log import limits, per_action
from iswerm.log.actions import (
    all_probabilities,
    choose_actions,
    column_order,
    describe_actions,
    lookalike_notes,
    treated,
)
from iswerm.log.core import Log
from iswerm.log.features import Chosen, choose_features
from iswerm.log.labels import UNKNOWN, positions
from iswerm.log.offers import Offers
from iswerm.log.options import Options
from iswerm.log.roles import Roles
from iswerm.log.schema import Feature, Schema
from iswerm.log.screening import (
    NO_CLUSTER,
    Origin,
    Repairs,
    few_outcomes,
    reward_scale,
    screen,
    slots,
)
from iswerm.log.times import date_format, to_times
from iswerm.log.values import (
    is_category,
    is_text,
    levels_of,
    stray_text,
    to_codes,
    to_numbers,
    typed_labels,
)
from iswerm.results.base import Codes, Floats, Label, Note, Reading


@dataclass(frozen=True, eq=False)
class Survey:
    rows: int
    labels: frozenset[Any]
    """Every action that was logged or offered."""
    outcomes: frozenset[float]
    """A few of the distinct rewards or costs."""
    levels: Mapping[str, pl.Series]
    """The distinct cells of each feature that is, or may turn out to be, text."""
    first_time: int | float | None
    last_time: int | float | None
    in_order: bool

    def __add__(self, later: "Survey") -> "Survey":
        limits.require_actions(len(self.labels))
        ends = self.last_time, later.first_time
        return Survey(
            self.rows + later.rows,
            self.labels | later.labels,
            frozenset(sorted(self.outcomes | later.outcomes)[:3]),
            {name: _union(cells, later.levels[name]) for name, cells in self.levels.items()},
            later.first_time if self.first_time is None else self.first_time,
            self.last_time if later.last_time is None else later.last_time,
            self.in_order and later.in_order and (None in ends or ends[0] <= ends[1]),  # type: ignore[operator]
        )


@dataclass(frozen=True, eq=False)
class Plan:
    options: Options
    roles: Roles
    chosen: Chosen
    texts: tuple[str, ...]
    """Features that are text, or empty so far."""
    date_format: str | None
    width: int
    """How many actions the columns about every action speak of, if they tell."""

    @classmethod
    def of(cls, sample: pl.DataFrame, options: Options) -> "Plan":
        """The plan for a table whose first rows, or all of them, are `sample`."""
        roles = Roles.of(sample, options)
        chosen = choose_features(sample, options, roles.used)
        if chosen.order is not None:
            roles = replace(roles, columns={**roles.columns, "order": chosen.order})
        columns = (sample[name] for name in chosen.features)
        texts = tuple(c.name for c in columns if c.dtype == pl.Null or is_category(c))
        order = roles.columns.get("order")
        spelling = None if order is None else date_format(sample[order])
        width = max(map(len, roles.per_action.values()), default=0)
        name = roles.columns.get("probabilities")
        if name is not None and per_action.holds_lists(sample[name]):
            width = per_action.number_rows(sample[name].head(1)).shape[1]
        return cls(options, roles, chosen, texts, spelling, width)

    @property
    def survey_columns(self) -> list[str]:
        wanted = ("action", self.roles.outcome, "order", "available")
        named = (self.roles.columns[role] for role in wanted if role in self.roles.columns)
        return list(dict.fromkeys([*named, *self.texts]))

    def survey(self, chunk: pl.DataFrame) -> Survey:
        columns = self.roles.columns
        labels = _distinct_labels(chunk[columns["action"]])
        if "available" in columns:
            offered = per_action.listed(chunk[columns["available"]])[1]
            if is_text(offered) and not is_text(chunk[columns["action"]]):
                offered = typed_labels(offered, ".")
            if offered.dtype != pl.Boolean or chunk[columns["action"]].dtype == pl.Boolean:
                labels |= _distinct_labels(offered)
        times = self.times(chunk)
        times = np.empty(0) if times is None else times[(times > NO_CLUSTER) & (times < np.inf)]
        return Survey(
            chunk.height,
            labels,
            frozenset(few_outcomes(to_numbers(chunk[columns[self.roles.outcome]]))),
            {name: _distinct_cells(chunk[name]) for name in self.texts},
            times[0].item() if len(times) else None,
            times[-1].item() if len(times) else None,
            bool((times[1:] >= times[:-1]).all()),
        )

    def times(self, chunk: pl.DataFrame) -> NDArray[Any] | None:
        name = self.roles.columns.get("order")
        return None if name is None else to_times(chunk[name], self.date_format)

    def layout(self, survey: Survey) -> "Layout":
        if not survey.rows:
            raise LogError("The log has no rows.")
        options, roles = self.options, self.roles
        keys = [
            given
            for role in roles.per_action
            if isinstance(given := getattr(options, role), Mapping)
        ]
        actions = choose_actions(survey.labels.union(*keys), options.actions, self.width)
        order = column_order(actions, options.actions)
        schema, unused = self._schema(survey)
        columns = {
            **roles.columns,
            **{r: ", ".join(names) for r, names in roles.per_action.items()},
        }
        shared = {
            "actions": actions,
            "schema": schema,
            "action_features": describe_actions(
                options.action_features, actions, order, roles.columns["action"]
            ),
            "reading": Reading(columns, {**self.chosen.left_out, **unused}, {}),
            "notes": (
                *self.chosen.notes,
                *lookalike_notes(actions, schema),
                *self._notes(schema, actions),
            ),
            **reward_scale(set(survey.outcomes), options, roles.outcome == "cost"),
        }
        return Layout(self, shared)

    def _schema(self, survey: Survey) -> tuple[Schema, dict[str, str]]:
        """The features, and the columns that turned out to hold nothing to learn from."""
        features, unused = [], {}
        for name in self.chosen.features:
            cells = survey.levels.get(name, pl.Series())
            is_flat = len(cells) == 1 < survey.rows and (cells.has_nulls() or is_text(cells))
            if is_flat and self.options.features is None:
                unused[name] = "empty" if cells.has_nulls() else "the same on every row"
                continue
            levels = levels_of(cells) if is_text(cells) else ()
            features.append(Feature(name, levels or None))
        return Schema(tuple(features)), unused

    def _notes(self, schema: Schema, actions: tuple[Label, ...]) -> list[Note]:
        notes = [
            Note(
                "text_among_numbers",
                f"The feature {feature.name!r} is read as a category, because it holds {odd!r} "
                "among its numbers. If it is a quantity, correct that cell or leave it empty.",
            )
            for feature in schema.features
            if feature.levels and (odd := stray_text(feature.levels))
        ]
        column = self.roles.columns.get("probabilities")
        guessed = len(actions) == 2 and UNKNOWN in positions([1], actions) and not self.width
        if column and guessed and "propensity" not in self.roles.columns and True not in actions:
            message = (
                f"Column {column!r} is read as the probability of the action {actions[1]!r}. For "
                f"the other, pass probabilities={{{actions[0]!r}: {column!r}}}."
            )
            notes.append(Note("probability_column", message))
        return notes


@dataclass(frozen=True, eq=False)
class Layout:
    plan: Plan
    shared: Mapping[str, Any]
    """The fields of `AnyLog` that every chunk has in common."""

    def columns(self, features: bool = True) -> list[str]:
        names = self.shared["schema"].names if features else ()
        return list(dict.fromkeys([*self.plan.roles.used, *self.plan.chosen.kept.values(), *names]))

    def convert(
        self, chunk: pl.DataFrame, first_row: int = 0, features: bool = True
    ) -> tuple[Log, Repairs]:
        """The sound rows of `chunk`, which begins at `first_row` of the input, in its order."""
        roles, schema = self.plan.roles, self.shared["schema"]
        named = {role: chunk[name] for role, name in roles.columns.items()}
        numbers = {role: to_numbers(named[role]) for role in named.keys() & _NUMBER_ROLES}
        numbers |= {role: np.full(chunk.height, value) for role, value in roles.constants.items()}
        action = to_codes(named["action"], self.shared["actions"])
        if (probabilities := self._probabilities(chunk)) is not None:
            numbers["probabilities"] = probabilities
            numbers.setdefault("propensity", probabilities[np.arange(chunk.height), action])
        encoder = schema if features else Schema()
        draft = Log(
            **self.shared,
            X=encoder.encode_columns(chunk, encoder.names, first_row),
            action=action,
            reward=0.0 - numbers["cost"] if "cost" in numbers else numbers["reward"],
            propensity=numbers["propensity"] if "propensity" in numbers else np.ones(chunk.height),
            floor=numbers.get("floor"),
            probabilities=probabilities,
            available=self._offers(chunk),
            row_weight=numbers.get("row_weight"),
            cluster=_clusters(named["cluster"]) if "cluster" in named else None,
            time=self.plan.times(chunk),
            position=slots(numbers["position"]) if "position" in numbers else None,
            kept={
                name: chunk[found].to_numpy(writable=True)
                for name, found in self.plan.chosen.kept.items()
            },
        )

        def cell(role: str, row: int) -> Any:
            if role in roles.per_action:
                return list(chunk[list(roles.per_action[role])].row(row))
            return named[role][row : row + 1].to_list()[0] if role in named else numbers[role][row]

        origin = Origin(cell, lambda row: f"row {first_row + row + 1}")
        return screen(draft, self.plan.options, origin, first_row)

    def _per_action(self, chunk: pl.DataFrame, role: str) -> tuple[Floats, Codes]:
        options, names = self.plan.options, self.plan.roles.per_action[role]
        given, actions = getattr(options, role), self.shared["actions"]
        values = np.column_stack([to_numbers(chunk[name]) for name in names])
        if role == "probabilities" and len(names) == 1 and len(actions) == 2:
            is_treated = positions(list(given), actions)[0] == treated(actions)
            return values if is_treated else 1 - values, column_order(actions, None)
        return values, per_action.action_columns(given, names, actions, options.actions)

    def _probabilities(self, chunk: pl.DataFrame) -> Floats | None:
        roles, actions = self.plan.roles, self.shared["actions"]
        if "probabilities" in roles.per_action:
            values, order = self._per_action(chunk, "probabilities")
        elif "probabilities" in roles.columns:
            column = chunk[roles.columns["probabilities"]]
            values = per_action.number_rows(column) if self.plan.width else to_numbers(column)
            order = column_order(actions, self.plan.options.actions)
        else:
            return None
        return all_probabilities(values, actions, order)

    def _offers(self, chunk: pl.DataFrame) -> Offers | None:
        roles = self.plan.roles
        if "available" in roles.per_action:
            return per_action.mask_offers(*self._per_action(chunk, "available"))
        if "available" in roles.columns:
            return per_action.offers_of(chunk[roles.columns["available"]], self.shared["actions"])
        return None


_NUMBER_ROLES = {"reward", "cost", "propensity", "floor", "row_weight", "position"}


def _distinct_labels(column: pl.Series) -> frozenset[Any]:
    if column.dtype.is_nested():
        raise LogError(f"Column {column.name!r} holds {column.dtype}; a row must have one action.")
    distinct = column.unique().drop_nulls()
    limits.require_actions(len(distinct))
    if distinct.dtype.is_float() or distinct.dtype == pl.Decimal:
        distinct = distinct.cast(pl.String).cast(pl.Float64).drop_nans()
    plain = distinct.dtype.is_numeric() or distinct.dtype == pl.Boolean
    return frozenset((distinct if plain else distinct.cast(pl.String)).to_list())


def _distinct_cells(column: pl.Series) -> pl.Series:
    """For a column that proves to be numbers, two cells are enough to show it."""
    return column.unique().cast(pl.String) if is_text(column) else column.unique().head(2)


def _union(earlier: pl.Series, later: pl.Series) -> pl.Series:
    if is_text(earlier) != is_text(later) and earlier.count() and later.count():
        raise LogError(f"Column {earlier.name!r} holds text in some parts and numbers in others.")
    dtype = earlier.dtype if earlier.count() else later.dtype
    return _distinct_cells(pl.concat([earlier.cast(dtype), later.cast(dtype)]))


def _clusters(column: pl.Series) -> NDArray[np.int64]:
    """Numbers that are equal for equal cells, in any chunk."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if not column.dtype.is_signed_integer():
        text = column.cast(pl.String).str.strip_chars()
        hashes = text.hash().reinterpret(signed=True)
        column = hashes.set(text.fill_null("") == "", None)
    return column.cast(pl.Int64).fill_null(NO_CLUSTER).to_numpy(writable=True)
