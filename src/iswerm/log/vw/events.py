"""Records as events: one context, the actions on offer, and perhaps an outcome."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.labels import UNKNOWN
from iswerm.log.offers import Offers
from iswerm.log.source import chunks
from iswerm.log.vw import scanners as scan
from iswerm.log.vw.records import CHUNK_BYTES, Records, scan_chunk
from iswerm.results.base import Codes, Floats, Mask

BLANK = "lines of spaces"

_ERRORS = {
    scan.LONG_LABEL: "has a label with more parts than action:cost:probability",
    scan.BAD_LABEL: "has a label whose cost or probability is not a number",
    scan.BAD_SCALE: "has a namespace whose scale, after the colon, is not a number",
    scan.BAD_JSON: "is not a well-formed JSON event",
    scan.TOO_DEEP: f"nests deeper than the limit of {limits.NESTING}",
    scan.NESTED_ARRAY: "has a list inside a list among its features",
    scan.SLOTS: "is an event with several slots or a continuous action, which is another problem",
    scan.PLAIN_JSON: "has `_multi` outside a context `c`: it is plain --json, not DSJSON",
}
_SKIPS = {
    scan.NOT_JSON: "that do not begin with {",
    scan.NO_ACTIONS: "without action ids in `a`",
    scan.SKIPPED: "marked _skipLearn",
    scan.LATE_LABEL: "whose label follows `c`, where Vowpal Wabbit ignores it",
}


@dataclass(frozen=True, kw_only=True)
class Events:
    line: NDArray[np.int64]
    X: csr_array
    outcome: Floats
    """The observed label of each event, with the columns that `scanners` names."""
    offers: Offers
    """Rows of `Records.items`; in `--cb` text the listed numbers less 1, if there is a list."""
    chosen: Codes
    """The place in the offer; in `--cb` text the action's number less 1."""
    left_out: dict[str, Mask] = field(default_factory=dict)
    """Events that are not events at all, by reason."""
    evaluated: NDArray[np.int64] | None = None
    """The first token of `--eval` lines."""

    @property
    def labelled(self) -> Mask:
        return self.outcome[:, scan.PROBABILITY] != 0


class Faults:
    """Faulty events are refused, naming the line, or else marked to be dropped."""

    def __init__(self, file: Path, events: int, drop: bool) -> None:
        self.file, self.drop, self.found = file, drop, np.zeros(events, dtype=bool)

    def add(self, events: NDArray[Any], lines: NDArray[Any], what: str) -> None:
        if len(events) and not self.drop:
            raise LogError(
                f"Line {lines[0]} of {self.file} {what}. Correct it, or leave such events out "
                "with on_invalid='drop'."
            )
        self.found[events] = True

    def add_scanned(self, records: Records, event_of_label: NDArray[Any]) -> None:
        faults = records.labels[:, scan.FAULT]
        for fault in dict.fromkeys(faults[np.isin(faults, list(_ERRORS))].tolist()):
            where = records.labels[faults == fault, scan.RECORD].astype(np.int64)
            self.add(event_of_label[faults == fault], records.line[where], _ERRORS[int(fault)])


def text_format(file: Path) -> str:
    """Whether the first lines are `--cb` or `--cb_adf` text."""
    with closing(chunks(file, CHUNK_BYTES)) as pieces:
        head = scan_chunk(False, next(pieces, b"\n"))
    costs = head.labels[~np.isnan(head.labels[:, scan.COST])]
    if head.records[:, scan.IS_SHARED].any() or (len(costs) and not costs[:, scan.ACTION].any()):
        return "vw-adf"
    block = np.concatenate([[0], head.records[1:, scan.OPENS]]).cumsum()
    labelled = block[np.unique(costs[:, scan.RECORD]).astype(np.int64)]
    if not len(costs) or (np.diff(labelled) == 0).any() or block[-1] + 1 == len(block):
        return "vw"
    if block[-1] == 0:
        raise LogError(
            f"{file} may hold an event on each line or one event with an action on each line. "
            "Say which with format='vw' or format='vw-adf'."
        )
    return "vw-adf"


def line_events(records: Records, file: Path, format: str, drop: bool, guessed: bool) -> Events:
    """`--cb` text: an event on each line."""
    labels, rows = records.labels, len(records.line)
    event = labels[:, scan.RECORD].astype(np.int64)
    faults = Faults(file, rows, drop)
    faults.add_scanned(records, event)
    numbers = labels[:, scan.ACTION]
    is_action = (numbers >= 1) & (numbers == np.floor(numbers))
    is_observed = labels[:, scan.PROBABILITY] != 0
    outcome = _first_observed(labels, event, rows)
    odd = event[~is_action & (outcome[event, scan.PROBABILITY] != 0)]
    faults.add(odd, records.line[odd], "has an action that is not one of 1, 2, 3, ...")
    limits.require_actions(int(min(numbers[is_action].max(initial=0), 1e18)))
    codes = np.where(is_action, numbers - 1, UNKNOWN).astype(np.int32)
    chosen = np.full(rows, UNKNOWN, np.int32)
    chosen[event[is_observed][::-1]] = codes[is_observed][::-1]

    evaluated, listed = None, np.ones(len(labels), dtype=bool)
    is_first = np.diff(event, prepend=-1) > 0
    if format == "vw-eval" or _is_eval(labels, is_first, file, guessed):
        odd = event[is_first & is_observed]
        faults.add(odd, records.line[odd], "lacks the evaluated policy's action before its label")
        evaluated, listed = np.zeros(rows, np.int64), ~is_first
        evaluated[event[is_first]] = codes[is_first] + 1
    listed &= np.bincount(event[listed], minlength=rows)[event] > 1
    return Events(
        line=records.line,
        X=records.contexts,
        outcome=outcome,
        offers=Offers.from_pairs(event[listed], codes[listed], rows),
        chosen=chosen,
        left_out={"malformed": faults.found, BLANK: records.is_blank},
        evaluated=evaluated,
    )


def block_events(records: Records, file: Path, is_json: bool, drop: bool) -> Events:
    """`--cb_adf` text and DSJSON: a context, then a record for each action."""
    labels, starts = records.labels, np.flatnonzero(records.opens)
    record, rows, line = labels[:, scan.RECORD].astype(np.int64), len(starts), records.line[starts]
    event = starts.searchsorted(record, "right") - 1
    faults = Faults(file, rows, drop)
    faults.add_scanned(records, event)
    contexts = np.flatnonzero(records.is_context)
    owner = starts.searchsorted(contexts, "right") - 1
    counts = np.diff(starts, append=len(records.line)) - np.bincount(owner, minlength=rows)
    outcome = labels if is_json else _first_observed(labels, event, rows)
    if is_json:
        left_out = {why: labels[:, scan.FAULT] == fault for fault, why in _SKIPS.items()}
        judged, place = labels[:, scan.FAULT] == scan.SOUND, labels[:, scan.ACTION]
        inside = (place >= 0) & (place < counts) & (place == np.floor(place))
        odd = np.flatnonzero(judged & ~inside & (labels[:, scan.PROBABILITY] != 0))
        faults.add(odd, line[odd], "has a `_labelIndex` that is missing or not a place in `_multi`")
        odd = np.flatnonzero(judged & ~((labels[:, scan.DROP] >= 0) & (labels[:, scan.DROP] < 1)))
        faults.add(odd, line[odd], "has a `pdrop` that is not at least 0 and below 1")
        chosen = np.where(inside, place, UNKNOWN)
    else:
        is_blank = np.logical_and.reduceat(records.is_blank, starts)
        left_out, judged = {BLANK: is_blank}, ~is_blank
        _check_blocks(records, faults, event, contexts, owner)
        chosen = outcome[:, scan.RECORD] - starts - records.is_context[starts]
    odd = np.flatnonzero(judged & (counts == 0))
    faults.add(odd, line[odd], "begins an event without actions")
    X = records.contexts
    if len(contexts) != rows or not records.opens[contexts].all():
        X = csr_array((np.ones(len(owner)), (owner, np.arange(len(owner)))), (rows, len(owner))) @ X
    return Events(
        line=line
        if is_json
        else records.line[np.maximum(outcome[:, scan.RECORD], starts).astype(int)],
        X=X,
        outcome=outcome,
        offers=Offers.from_counts(counts, records.item),
        chosen=chosen.astype(np.int32),
        left_out={"malformed": faults.found, **left_out},
    )


def _check_blocks(
    records: Records,
    faults: Faults,
    event: NDArray[Any],
    contexts: NDArray[Any],
    owner: NDArray[Any],
) -> None:
    record = records.labels[:, scan.RECORD].astype(np.int64)
    gap = "Events are separated by an empty line, without spaces"
    late = ~records.opens[contexts]
    faults.add(
        owner[late], records.line[contexts[late]], f"is a shared line inside an event. {gap}"
    )
    costly = ~np.isnan(records.labels[:, scan.COST])
    second = np.zeros(len(event), dtype=bool)
    second[costly] = np.diff(event[costly], prepend=-1) == 0
    for odd, what in (
        (records.is_context[record], "is a shared line with a label"),
        (np.diff(record, prepend=-1) == 0, "has two labels"),
        (second, f"has the second cost of one event. {gap}"),
    ):
        faults.add(event[odd], records.line[record[odd]], what)


def _first_observed(labels: Floats, event: NDArray[Any], rows: int) -> Floats:
    observed = np.flatnonzero(labels[:, scan.PROBABILITY] != 0)
    observed = observed[np.diff(event[observed], prepend=-1) > 0]
    outcome = np.zeros((rows, scan.LABEL_WIDTH))
    outcome[event[observed]] = labels[observed]
    return outcome


def _is_eval(labels: Floats, is_first: Mask, file: Path, guessed: bool) -> bool:
    """Whether each line has the form `1 2:-1:0.5`, and that is no list of available actions."""
    pairs = len(labels) % 2 == 0 and is_first[::2].all() and not is_first[1::2].any()
    if not pairs or not np.isnan(labels[::2, scan.COST]).all():
        return False
    if not len(labels) or not labels[1::2, scan.PROBABILITY].all():
        return False
    if (labels[::2, scan.ACTION] == labels[1::2, scan.ACTION]).any():
        return True  # A list would not name an action twice.
    if guessed:
        raise LogError(
            f"Each line of {file} begins with a bare action. Pass format='vw' if it lists an "
            "available action, or format='vw-eval' if it is the choice of a policy to evaluate."
        )
    return False
