"""The rules that each row of a log must meet, and the mends that a user may ask for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import UNKNOWN, is_missing
from iswerm.log.options import Options
from iswerm.log.schema import is_sparse
from iswerm.results.base import Codes, Floats, Mask, Note

SomeLog = TypeVar("SomeLog", bound=AnyLog)

NO_TIME = np.iinfo(np.int64).min
NO_CLUSTER = np.iinfo(np.int64).min
FLOAT32_ROUNDING = 2e-7

NO_PROPENSITY = (
    "The log has no propensities (the probability that each logged action had). Name their column "
    "with `propensity`, or give every action's probability with `probabilities`. For a plain A/B "
    "test give the number, such as propensity=0.5. If they were never logged, "
    "propensity='estimate' fits them, and results then assume that nothing unlogged influenced "
    "the action."
)


@dataclass(frozen=True)
class Origin:
    """Where the rows came from, for messages."""

    cell: Callable[[str, int], Any]
    """What the user wrote for a role on a row."""
    place: Callable[[int], str] = lambda row: f"row {row + 1}"


@dataclass(frozen=True)
class Repairs:
    """Rows that were dropped or filled on request, counted by reason. They add up."""

    dropped: Counter[str] = field(default_factory=Counter)
    filled: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Repairs") -> "Repairs":
        return Repairs(self.dropped + other.dropped, self.filled + other.filled)

    def record(self, log: SomeLog) -> SomeLog:
        notes = [
            Note("filled_rows", f"As asked, {count_rows(count)} got {what}.")
            for what, count in self.filled.items()
        ]
        if self.dropped:
            reasons = ", ".join(f"{count:,} {why}" for why, count in self.dropped.items())
            message = (
                f"Dropped {count_rows(self.dropped.total())} ({reasons}). Results describe the "
                "rows that remain, and are biased if the loss depends on the action or the reward."
            )
            notes.append(Note("dropped_rows", message))
        dropped = dict(Counter(log.reading.dropped) + self.dropped)
        return replace(
            log, reading=replace(log.reading, dropped=dropped), notes=(*log.notes, *notes)
        )


def count_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def reward_scale(outcomes: set[float], options: Options, is_cost: bool) -> dict[str, Any]:
    """A log's fields on its rewards, from up to three of its distinct rewards or costs."""
    if options.fill_reward is not None:
        outcomes = outcomes | {options.fill_reward}
    ends = options.reward_range
    if ends is None and outcomes <= {0, 1}:
        ends = (0.0, 1.0)
    elif ends is None and is_cost and outcomes <= {-1, 0}:
        ends = (-1.0, 0.0)
    bounds = (0.0 - ends[1], 0.0 - ends[0]) if ends and is_cost else ends
    is_binary = ends is not None and outcomes <= set(ends)
    return {"is_cost": is_cost, "bounds": bounds, "is_binary": is_binary}


def few_outcomes(values: Floats) -> set[float]:
    """Up to three distinct finite values: enough to tell whether there are more than two."""
    found: set[float] = set()
    others = np.isfinite(values)
    while len(found) < 3 and others.any():
        found.add(value := float(values[others.argmax()]))
        others &= values != value
    return found


def screen(draft: Log, options: Options, origin: Origin, first_row: int = 0) -> tuple[Log, Repairs]:
    """The rows of `draft` that are sound, or an error on the first that is not.

    In a draft, NaN is a missing number and infinity an unreadable one.
    """
    _require_finite_features(draft, origin)
    draft, filled = _fill(draft, options)
    dropped: Counter[str] = Counter()
    sound = np.ones(len(draft), dtype=bool)
    for role, valid, rule in _rules(draft):
        if valid.all():
            continue
        if options.on_invalid == "error":
            raise LogError(_complaint(draft, origin, role, valid, rule))
        dropped[f"with a missing or impossible {_noun(role)}"] += int((sound & ~valid).sum())
        sound &= valid
    if options.on_invalid == "drop" and draft.input_row is None:
        draft = replace(draft, input_row=first_row + np.arange(len(draft)))
    if dropped:
        draft = draft.take(sound)
    if len(draft) and draft.propensity.max() > 1:
        draft = replace(draft, propensity=np.minimum(draft.propensity, 1.0))
    return replace(draft, first_row=first_row), Repairs(+dropped, +filled)


def _fill(draft: Log, options: Options) -> tuple[Log, Counter[str]]:
    filled: Counter[str] = Counter()
    if (value := options.fill_reward) is not None:
        missing = np.isnan(draft.reward)
        filled[f"{value:g} for a missing {_outcome(draft)}"] = int(missing.sum())
        reward = 0.0 - value if draft.is_cost else value
        draft = replace(draft, reward=np.where(missing, reward, draft.reward))
    if (value := options.fill_propensity) is not None:
        valid = _is_probability(draft.propensity)
        filled[f"{value:g} for a missing or impossible propensity"] = int((~valid).sum())
        draft = replace(draft, propensity=np.where(valid, draft.propensity, value))
    return draft, filled


def _rules(log: Log) -> Iterator[tuple[str, Mask, str]]:
    """Each role, the rows on which it is valid, and what a valid value is."""
    yield "action", log.action != UNKNOWN, "one of the log's actions"
    if log.bounds is None or log.is_binary:
        yield (
            _outcome(log),
            _between(log.reward, -limits.MAGNITUDE, limits.MAGNITUDE),
            "a finite number",
        )
    else:
        yield _outcome(log), _between(log.reward, *log.bounds), "a number within `reward_range`"
    if log.probabilities is not None:
        # Each entry may have been rounded to two decimals.
        slack = min(0.005 * log.n_actions, 0.05) + FLOAT32_ROUNDING
        sums = np.abs(np.einsum("ij->i", log.probabilities) - 1) <= slack
        rule = "numbers from 0 to 1 that sum to 1"
        yield "probabilities", sums & (log.probabilities >= 0).all(axis=1), rule
    yield "propensity", _is_probability(log.propensity), "above 0 and at most 1"
    if log.probabilities is not None:
        taken = log.probabilities[np.arange(len(log)), log.action]
        agree = np.isclose(taken, log.propensity, rtol=0.01, atol=0.005 + FLOAT32_ROUNDING)
        yield "propensity", agree, "the logged action's entry in `probabilities`"
    if log.floor is not None:
        below = (log.floor > 0) & (log.floor <= log.propensity * 1.01)
        yield "floor", below, "above 0 and at most the propensity"
    if log.available is not None:
        yield "available", log.available.include(log.action), "a set that holds the logged action"
    if log.time is not None:
        known = np.isfinite(log.time) if log.time.dtype.kind == "f" else log.time != NO_TIME
        yield "order", known, "a number, or a date spelled like the others"
    if log.cluster is not None:
        yield "cluster", log.cluster != NO_CLUSTER, "given on every row"
    if log.row_weight is not None:
        yield "row_weight", (log.row_weight > 0) & np.isfinite(log.row_weight), "a number above 0"
    if log.position is not None:
        yield "position", log.position >= 0, "a whole number from 0"


def _is_probability(values: Floats) -> Mask:
    return _between(values, 1 / limits.MAGNITUDE, 1 + FLOAT32_ROUNDING)


def _between(values: Floats, low: float, high: float) -> Mask:
    return (values >= low) & (values <= high)


def _outcome(log: Log) -> str:
    return "cost" if log.is_cost else "reward"


def _noun(role: str) -> str:
    nouns = {"probabilities": "row of probabilities", "available": "offer", "order": "time"}
    return nouns.get(role, role.replace("_", " "))


def _complaint(log: Log, origin: Origin, role: str, valid: Mask, rule: str) -> str:
    row, count = int(valid.argmin()), int((~valid).sum())
    cell = origin.cell(role, row)
    cell = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
    column = log.reading.columns.get(role)
    mend = "Correct it, or leave such rows out with on_invalid='drop'."
    if role == _outcome(log) and is_missing(cell):
        mend += " If an empty cell means that nothing happened, say so with fill_reward=0."
    if role == "propensity" and 1 < log.propensity[row] <= 100:
        mend += " A percentage needs its % sign."
    if role == "order" and column:
        mend += f" If the column is not the time of the decision, use ignore=[{column!r}]."
    return (
        f"The {_noun(role)} on {origin.place(row)}{f' (column {column!r})' if column else ''} is "
        f"{'missing' if is_missing(cell) else repr(cell)[:80]}; it must be {rule}. "
        f"{f'{count:,} rows have this fault. ' if count > 1 else ''}{mend}"
    )


def _require_finite_features(log: Log, origin: Origin) -> None:
    values = log.X.data if is_sparse(log.X) else log.X.reshape(-1)
    step = 1 << 20
    for start in range(0, len(values), step):
        if (infinite := np.isinf(values[start : start + step])).any():
            cell = start + int(infinite.argmax())
            if is_sparse(log.X):
                row, column = log.X.indptr.searchsorted(cell, "right") - 1, log.X.indices[cell]
            else:
                row, column = divmod(cell, log.X.shape[1])
            raise LogError(
                f"Feature {log.features[column]!r} is infinite on {origin.place(row)}. "
                "Give a number, or leave it empty if it is missing."
            )


def slots(values: Floats) -> Codes:
    """Positions on a page as whole numbers, with -1 for any that is none."""
    valid = (values >= 0) & (values < 1 << 30) & (values == np.floor(values))
    return np.where(valid, values, -1).astype(np.int32)
