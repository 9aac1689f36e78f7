"""The value of a policy, or its gain over another, with an interval."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from importlib import import_module
from typing import Any, Literal

from iswerm.results.base import Label, Note, Reading, plain
from iswerm.results.table import Table, number, printable

Verdict = Literal["better", "worse", "cannot_tell"]
Guarantee = Literal["finite_sample", "approximate"]


@dataclass(frozen=True)
class Source:
    """What a report says about the log behind a result."""

    rows: int
    actions: tuple[Label, ...]
    features: tuple[str, ...]
    is_cost: bool
    reading: Reading
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class IntervalPath:
    """The estimate after each of `rows` scored rows."""

    rows: tuple[int, ...]
    value: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    anytime: bool
    """The intervals hold all at once, and not only one by one."""


class Shown:
    """Results that print as text, and that the report and the plots can draw."""

    def headline(self) -> str:
        raise NotImplementedError

    def table(self) -> Table:
        raise NotImplementedError

    def report(self, path: Any, command: str | None = None, diagnosis: Any = None) -> None:
        """Write one self-contained HTML page. A `diagnosis` adds the log's health to it."""
        import_module("iswerm.report.page").write_report(self, path, command, diagnosis)

    def plot(self, kind: str | None = None) -> Any:
        """A Matplotlib figure from the report. An unknown `kind` gets the list of those here."""
        return import_module("iswerm.report.plots").plot(self, kind)

    def _repr_html_(self) -> str:
        return f"<p><strong>{escape(self.headline())}</strong></p>{self.table()._repr_html_()}"


@dataclass(frozen=True, repr=False)
class Estimate(Shown):
    """A value (a cost, if `is_cost`), or a gain over `baseline`, where positive is always better.

    A value that the log cannot give is NaN, and an open end of the interval is infinite.
    """

    value: float
    lower: float
    upper: float
    level: float
    estimator: str
    guarantee: Guarantee
    effective_sample_size: float
    rows_used: int
    notes: tuple[Note, ...] = ()
    policy: str = "policy"
    baseline: str | None = None
    is_cost: bool = False
    standard_error: float = math.nan
    """The plain delta-method figure. The interval adds corrections to it."""
    by: str | None = None
    groups: Mapping[str, "Estimate"] = field(default_factory=dict)
    path: IntervalPath | None = None
    source: Source | None = None

    @property
    def verdict(self) -> Verdict | None:
        if self.baseline is None:
            return None
        return "better" if self.lower > 0 else "worse" if self.upper < 0 else "cannot_tell"

    @property
    def quantity(self) -> str:
        if self.baseline is not None:
            return "saving" if self.is_cost else "gain"
        return "cost" if self.is_cost else "value"

    def to_dict(self) -> dict[str, Any]:
        keys = ["policy", "value", "lower", "upper", "level", "estimator", "guarantee"]
        keys += ["effective_sample_size", "rows_used", "notes", "standard_error", "is_cost"]
        keys += ["baseline", "verdict"] if self.baseline is not None else []
        keys += ["by", "groups"] if self.by is not None else []
        keys += ["path"] if self.path is not None and self.path.anytime else []
        return {key: plain(getattr(self, key)) for key in keys}

    def headline(self) -> str:
        policy, baseline = spoken(self.policy), spoken(self.baseline or "")
        if math.isnan(self.value):
            against = "" if self.baseline is None else f" over {baseline}"
            return f"This log cannot give the {self.quantity} of {policy}{against}."
        span = f"{self.level * 100:.6g}% interval {number(self.lower)} to {number(self.upper)}"
        figure = f"{number(self.value)} per round ({span})"
        if self.baseline is None:
            return f"The {self.quantity} of {policy} is {figure}."
        if self.verdict == "cannot_tell":
            claim = f"This log cannot tell whether {policy} beats {baseline}"
        else:
            claim = f"The log shows that {policy} is {self.verdict} than {baseline}"
        return f"{claim}: a {self.quantity} of {figure}."

    def table(self) -> Table:
        return table_of([self])

    def __repr__(self) -> str:
        return "\n\n".join([self.headline(), repr(self.table()), *remarks([self])])


def spoken(policy: str) -> str:
    names = {"logger": "the logger", "uniform": "the uniform policy", "given": "the given policy"}
    return (names | {"learned": "the learned policy"}).get(policy, printable(policy))


def table_of(estimates: Sequence[Estimate], ranks: Sequence[str] = ()) -> Table:
    """One row for each estimate, followed by a row for each of its groups."""
    first = estimates[0]
    rows = [(g, part) for whole in estimates for g, part in [("all", whole), *whole.groups.items()]]
    columns: dict[str, list[Any]] = {"policy": [part.policy for _, part in rows]}
    if first.by is not None:
        columns["group"] = [group for group, _ in rows]
    columns[first.quantity] = [part.value for _, part in rows]
    columns["lower"] = [part.lower for _, part in rows]
    columns["upper"] = [part.upper for _, part in rows]
    columns["effective rows"] = [part.effective_sample_size for _, part in rows]
    if first.baseline is not None:
        columns["verdict"] = [part.verdict for _, part in rows]
    if ranks:
        pairs = zip(ranks, estimates, strict=True)
        columns["rank"] = [cell for r, whole in pairs for cell in [r, *[""] * len(whole.groups)]]
    kind = "anytime-valid " if first.path is not None and first.path.anytime else ""
    caption = (
        f"{first.level * 100:.6g}% {kind}intervals ({first.estimator}, "
        f"{first.guarantee.replace('_', '-')}) from {first.rows_used:,} rows."
    )
    caption += "" if first.by is None else f" Groups are by {printable(first.by)}."
    caption += " Ranks allow for every comparison made." if ranks else ""
    return Table(columns, caption)


def remarks(estimates: Sequence[Estimate], most: int = 12) -> list[str]:
    """The notes as one paragraph, or none. A note that not all share names its policies."""
    holders: dict[Note, list[str]] = {}
    for estimate in estimates:
        for note in estimate.notes:
            holders.setdefault(note, []).append(estimate.policy)
    lines = [
        "Note" + ("" if len(names) == len(estimates) else f" on {listed(names)}") + f": {note}"
        for note, names in holders.items()
    ]
    if len(lines) > most:
        lines[most:] = [f"... and {len(lines) - most:,} more notes, which the JSON holds."]
    return ["\n".join(map(printable, lines))] if lines else []


def listed(names: Iterable[Any], most: int = 5) -> str:
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
