"""What `learn` found: a policy, what it is worth, and how it was chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

from iswerm.results.base import Label, Note, Reading, plain
from iswerm.results.estimate import Estimate, Shown
from iswerm.results.table import Table, number, printable

if TYPE_CHECKING:
    from iswerm.policies.policy import LearnedPolicy
    from iswerm.results.comparison import Certificate
    from iswerm.results.diagnosis import Diagnosis


@dataclass(frozen=True)
class Candidate:
    """A policy that was tried on the last of the training rows. No guarantee attaches to this."""

    name: str
    value: float
    """Its doubly robust value there, as a cost if the log has costs."""
    behind: float
    """How much worse than the best candidate it was judged to be."""
    chosen: bool


@dataclass(frozen=True)
class Explanation:
    tree: Any
    """The policy itself as a `results.tree` description, or a small tree that imitates it."""
    is_imitation: bool
    agreement: float
    """The share of contexts in which the tree picks the policy's action."""
    importance: Mapping[str, float]
    """The share of choices that change when a feature is shuffled, largest first."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Learned(Shown):
    policy: "LearnedPolicy"
    certificate: "Certificate | None"
    """The policy beside its rivals, on rows that it never saw. None if `holdout` was 0."""
    rows: int
    training_rows: int
    holdout_rows: int
    """Both counts are all the rows where one constant action was the only choice."""
    actions: tuple[Label, ...]
    features: tuple[str, ...]
    is_cost: bool
    reading: Reading
    candidates: tuple[Candidate, ...]
    notes: tuple[Note, ...]
    call: str
    """The Python call that made this, with the options that differ from their defaults."""
    diagnose: Callable[[], "Diagnosis | None"] = field(repr=False)
    explain: Callable[[], Explanation] = field(repr=False)

    @property
    def value(self) -> Estimate | None:
        return None if self.certificate is None else self.certificate.value

    @property
    def gain(self) -> Estimate | None:
        """Over the baseline. Positive is better, with costs too."""
        return None if self.certificate is None else self.certificate.gain

    @property
    def verdict(self) -> str | None:
        """`better`, `worse` or `cannot_tell`."""
        return None if self.certificate is None else self.certificate.verdict

    @property
    def baseline(self) -> str | None:
        return None if self.gain is None else self.gain.baseline

    @cached_property
    def diagnosis(self) -> "Diagnosis | None":
        """None where the rows are not in time order."""
        return self.diagnose()

    @cached_property
    def explanation(self) -> Explanation:
        return self.explain()

    def headline(self) -> str:
        if (gain := self.gain) is None:
            return (
                f"A policy was learned from all {self.rows:,} rows. With no holdout, nothing "
                "shows what it is worth."
            )
        rival = "the logger" if gain.baseline == "logger" else printable(gain.baseline)
        span = f"{gain.level * 100:g}% interval {number(gain.lower)} to {number(gain.upper)}"
        if self.verdict == "cannot_tell":
            what = "saving" if self.is_cost else "gain"
            return (
                f"Cannot tell whether the learned policy beats {rival}: its {what} per round is "
                f"about {number(gain.value)} ({span})."
            )
        if self.verdict == "worse":
            span = f"{gain.level * 100:g}% interval {number(-gain.upper)} to {number(-gain.lower)}"
        more = (self.verdict == "better") != self.is_cost
        return (
            f"The learned policy is {self.verdict} than {rival}: it "
            f"{'costs' if self.is_cost else 'earns'} {number(abs(gain.value))} "
            f"{'more' if more else 'less'} per round ({span})."
        )

    def table(self) -> Table:
        """The policy beside the logger and uniform choice; without a holdout, the candidates."""
        unit = "cost" if self.is_cost else "reward"
        if self.certificate is None:
            return self.candidate_table()
        value, gain = self.certificate.value, self.certificate.gain
        named = {"learned": value}
        shown = ("logger", "uniform", gain.baseline)
        named |= {rival.policy: rival for rival in self.certificate.rivals if rival.policy in shown}
        columns: dict[str, list[Any]] = {
            "policy": list(named),
            unit: [estimate.value for estimate in named.values()],
            "lower": [estimate.lower for estimate in named.values()],
            "upper": [estimate.upper for estimate in named.values()],
        }
        if self.training_rows == self.rows:
            split = f"on all {self.rows:,} rows, with intervals that hold for all actions at once"
        else:
            split = f"on the last {value.rows_used:,} rows, after {self.training_rows:,} to train"
        guarantee = value.guarantee.replace("_", "-")
        return Table(columns, f"Mean {unit} {split}. The learned policy's interval is {guarantee}.")

    def candidate_table(self) -> Table:
        columns: dict[str, list[Any]] = {
            "candidate": [candidate.name for candidate in self.candidates],
            "cost" if self.is_cost else "reward": [c.value for c in self.candidates],
            "behind": [candidate.behind for candidate in self.candidates],
            "chosen": ["yes" if candidate.chosen else "" for candidate in self.candidates],
        }
        return Table(columns, "Validation inside the training rows, which certifies nothing.")

    def to_dict(self) -> dict[str, Any]:
        rivals = () if self.certificate is None else self.certificate.rivals
        return {
            "rows": self.rows,
            "actions": plain(self.actions),
            "features": list(self.features),
            "policy": self.policy.kind,
            "description": self.policy.description,
            "verdict": self.verdict,
            "value": plain(self.value),
            "gain": plain(self.gain),
            "baseline": self.baseline,
            "scale": "cost" if self.is_cost else "reward",
            "training_rows": self.training_rows,
            "holdout_rows": self.holdout_rows,
            "rivals": plain(rivals),
            "candidates": plain(self.candidates),
            "reading": plain(self.reading),
            "notes": plain(self.notes),
        }

    def save(self, path: Any) -> None:
        """Save the policy."""
        self.policy.save(path)

    def __repr__(self) -> str:
        table = self.table()
        parts = [self.headline(), self._policy_text(), repr(table) if len(table) else ""]
        parts.append("\n".join(f"Note: {printable(note)}" for note in self.notes))
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        table = self.table()
        notes = "".join(f"<p>Note: {escape(note.message)}</p>" for note in self.notes)
        return (
            f"<p><strong>{escape(self.headline())}</strong></p>"
            f"<pre>{escape(self._policy_text())}</pre>"
            f"{table._repr_html_() if len(table) else ''}{notes}"
        )

    def _policy_text(self) -> str:
        aim = ", chosen for low cost" if self.is_cost else ""
        text = f"Policy: {self.policy.description}{aim}."
        return f"{text}\n{self.policy.rules()}" if self.policy.kind == "tree" else text
