"""What a log can and cannot answer."""

import math
from dataclasses import dataclass
from typing import Any

from iswerm.results.base import Floats, Label, Note, plain, plain_fields
from iswerm.results.estimate import Shown, Source, spoken
from iswerm.results.table import Table, number, printable

SHOWN_ACTIONS = 12


@dataclass(frozen=True, eq=False)
class Timeline:
    """Series over equal bins of rows."""

    rows: Floats
    """Where each bin ends."""
    actions: tuple[Label, ...]
    """The most taken actions. What their shares leave over went to the others."""
    shares: Floats
    """(bins, actions)"""
    least_propensity: Floats
    floor: Floats | None
    effective_share: Floats
    """Effective rows per row."""
    reward: Floats
    """The mean that the logger earned (or paid, for costs)."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Positive importance weights, counted between edges that grow by a constant factor."""

    edges: Floats
    counts: Floats


@dataclass(frozen=True)
class HeavyRow:
    row: int
    """From 1, as in the input."""
    action: Label
    weight: float
    reward: float


@dataclass(frozen=True)
class Rate:
    """An error bound's order: its size on this log, and the power of T at which it falls."""

    bound: str
    order: float
    exponent: float


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Shown):
    source: Source
    policy: str
    """Whose weights these are."""
    gamma_avg: float
    gamma_max: float
    gamma_is_lower_bound: bool
    decay: float
    """Exploration falls as t^-decay. NaN where the log is too short to say."""
    effective_sample_size: float
    mean_weight: float
    rates: tuple[Rate, ...]
    largest_weights: tuple[HeavyRow, ...]
    starved: tuple[Label, ...]
    untried: tuple[Label, ...]
    drifts: bool
    more_rounds: float
    """About how many would settle the question in `advice`: 0 if settled, NaN if unknown."""
    needed_floor: float
    """The floor that would settle it within as many rounds again, or NaN."""
    advice: tuple[str, ...]
    notes: tuple[Note, ...]
    by_action: Table
    timeline: Timeline
    weights: Histogram

    @property
    def rows(self) -> int:
        return self.source.rows

    @property
    def actions(self) -> tuple[Label, ...]:
        return self.source.actions

    def to_dict(self) -> dict[str, Any]:
        found = plain_fields(self)
        del found["source"]
        return {"rows": self.rows, "actions": plain(self.actions), **found}

    def headline(self) -> str:
        return (
            f"For {spoken(self.policy)}, the {self.rows:,} rows of this log are worth "
            f"{number(self.effective_sample_size)} effective rows."
        )

    def table(self) -> Table:
        return self.by_action

    def __repr__(self) -> str:
        least = "at least " if self.gamma_is_lower_bound else ""
        facts = [
            f"Exploration coefficients: gamma average {least}{number(self.gamma_avg)}, "
            f"maximum {least}{number(self.gamma_max)}.",
            f"Weights average {number(self.mean_weight)}, where 1 is expected; the largest "
            f"{'is' if len(self.largest_weights) == 1 else 'are'} "
            + ", ".join(f"{number(r.weight)} (row {r.row:,})" for r in self.largest_weights[:3])
            + ".",
        ]
        if not math.isnan(self.decay):
            trend = f"falls as t^-{self.decay:.2f}" if self.decay > 0.005 else "does not fall"
            facts.append(f"Exploration {trend}. Error bounds, up to unknown constants:")
            facts += [
                f"  {r.bound}: {number(r.order, 2)}, as T^{r.exponent:.2f}" for r in self.rates
            ]
        notes = [printable(f"Note: {note}") for note in self.notes]
        advice = [printable(f"What to do: {' '.join(self.advice)}")]
        parts = [[self.headline(), *facts], [repr(self.least_explored())], notes, advice]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def least_explored(self) -> Table:
        table = self.by_action
        if len(table) <= SHOWN_ACTIONS:
            return table
        order = sorted(range(len(table)), key=table["effective rows"].__getitem__)[:SHOWN_ACTIONS]
        columns = {name: [table.columns[name][row] for row in order] for name in table.columns}
        return Table(columns, f"The {SHOWN_ACTIONS} least explored of {len(table):,} actions.")
