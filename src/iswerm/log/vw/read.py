"""A log, or rows to predict on, from a Vowpal Wabbit file."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.build import finish
from iswerm.log.core import Log
from iswerm.log.labels import UNKNOWN, positions, suggest
from iswerm.log.offers import Offers, offered_mask
from iswerm.log.options import Options
from iswerm.log.schema import Feature, Matrix, Schema
from iswerm.log.screening import NO_TIME, Origin, few_outcomes, reward_scale, screen
from iswerm.log.times import date_format, to_times
from iswerm.log.vw import items
from iswerm.log.vw import scanners as scan
from iswerm.log.vw.events import BLANK, Events, block_events, line_events, text_format
from iswerm.log.vw.records import Records, read_records
from iswerm.results.base import Label, Mask, Note, Reading

EVAL_COLUMN = "eval"

_COLUMN_OPTIONS = ("action", "reward", "cost", "propensity", "order", "floor", "probabilities")
_COLUMN_OPTIONS += ("available", "cluster", "row_weight", "position", "action_features")  # type: ignore[assignment]


def read_vw(file: Path, format: str, options: Options) -> Log:
    for name in _COLUMN_OPTIONS:
        if getattr(options, name) is not None:
            raise LogError(f"{file} is a Vowpal Wabbit log, which has no columns: omit `{name}`.")
    guessed = format == "vw-text"
    format = text_format(file) if guessed else format
    records = read_records(file, format)
    events = _events(records, file, format, options.on_invalid == "drop", guessed)
    rows, skipped = _usable(events, file)
    outcome, X, names = events.outcome[rows], _rows(events.X, rows), records.names
    if format in ("vw", "vw-eval"):
        parts = _numbered(events, rows, options.actions)
    else:
        parts = _named(records, events, rows, format == "dsjson")
        if parts["action_features"] is None:
            X, names = _with_places(records, events.offers[rows], X)
    schema, X, left_out = _choose_features(X, names, options)
    time = _times(records, rows)
    dropped, floor = outcome[:, scan.DROP], outcome[:, scan.FLOOR]
    propensity, cost = outcome[:, scan.PROBABILITY].copy(), outcome[:, scan.COST]
    if skipped:
        counts = ", ".join(f"{count:,} {why}" for why, count in skipped.items())
        parts["notes"] += (Note("dropped_rows", f"Events that enter no estimate: {counts}."),)
    draft = Log(
        **parts,
        **reward_scale(few_outcomes(cost), options, is_cost=True),
        schema=schema,
        reading=Reading({} if time is None else {"order": "Timestamp"}, left_out, skipped),
        X=X,
        reward=0.0 - cost,
        propensity=propensity,
        floor=floor.copy() if ((floor > 0) & (floor <= propensity * 1.01)).all() else None,
        row_weight=1 / (1 - dropped) if dropped.any() else None,
        time=time,
        input_row=rows if skipped else None,
    )
    for name in (*options.keep, *options.groups):
        if name not in draft.kept and name not in schema.names:
            raise LogError(f"{file} has no {name!r}. {suggest(name, [*draft.kept, *schema.names])}")
    cells: dict[str, Any] = {
        "cost": cost,
        "propensity": propensity,
        "action": events.chosen[rows] + 1,
    }
    cells["available"] = cells["action"]
    origin = Origin(
        lambda role, row: cells[role][row], lambda row: f"line {events.line[rows[row]]} of {file}"
    )
    return finish(*screen(draft, options, origin), options)


def read_vw_rows(
    file: Path, format: str, schema: Schema, actions: Sequence[Label]
) -> tuple[pl.DataFrame, Schema, Matrix, Mask | None]:
    """The fields of `Rows` for every event, labelled or not. The table holds line numbers."""
    by_place = actions[0] == 0
    if format == "vw-text":
        is_adf = isinstance(actions[0], str) or (by_place and schema.sparse)
        format = "vw-adf" if is_adf else "vw"
    records = read_records(file, format)
    events = _events(records, file, format, drop=False, guessed=False)
    rows = np.flatnonzero(~events.left_out.get(BLANK, np.zeros(len(events.line), dtype=bool)))
    rows = rows[events.offers.counts[rows] > 0] if format == "dsjson" else rows
    if not len(rows):
        raise LogError(f"{file} has no events.")
    X, names, offers, offered = events.X[rows], records.names, events.offers[rows], None
    listed, codes = offers.pairs()
    if format in ("vw", "vw-eval"):
        codes = positions(codes + 1, actions)
    elif by_place:
        (X, names), codes = _with_places(records, offers, X), items.by_place(offers).codes
        codes = positions(codes, actions)
    else:
        namings = (
            items.by_tag(records, offers, format == "dsjson"),
            items.by_features(records, offers),
        )
        readings = (positions(named.actions, actions)[named.codes] for named in namings)
        codes = max(readings, key=lambda found: np.count_nonzero(found != UNKNOWN))
    if len(listed):
        offered = Offers.from_pairs(listed, codes, len(rows)).mask(len(actions))
        offered[offers.counts == 0] = True
    own = Schema(tuple(map(Feature, names)), sparse=True)
    encoded = schema.recode(own, X)
    table = pl.DataFrame({"line": events.line[rows]})
    return table, schema, encoded, offered_mask(offered, actions, len(rows))


def _events(records: Records, file: Path, format: str, drop: bool, guessed: bool) -> Events:
    if format in ("vw", "vw-eval"):
        return line_events(records, file, format, drop, guessed)
    return block_events(records, file, format == "dsjson", drop)


def _usable(events: Events, file: Path) -> tuple[NDArray[np.int64], dict[str, int]]:
    """The labelled events, and a count of the others by reason."""
    usable, skipped = np.ones(len(events.line), dtype=bool), Counter[str]()
    for why, marked in {**events.left_out, "unlabelled": ~events.labelled}.items():
        skipped[why] = 0 if why == BLANK else int(np.count_nonzero(usable & marked))
        usable &= ~marked
    if not usable.any():
        counts = ", ".join(f"{count:,} {why}" for why, count in (+skipped).items())
        raise LogError(
            f"{file} has no labelled event from line 1 to its end ({counts or BLANK}). A label "
            "holds a cost and a probability; in text it is action:cost:probability and a space "
            "before the |."
        )
    return np.flatnonzero(usable), dict(+skipped)


def _numbered(events: Events, rows: NDArray[np.int64], declared: Any) -> dict[str, Any]:
    """The actions of `--cb K` text, which run from 1 to K."""
    offers, notes = events.offers[rows], []
    kept = {} if events.evaluated is None else {EVAL_COLUMN: events.evaluated[rows]}
    highest: list[Any] = [events.chosen[rows] + 1, offers.codes + 1, *kept.values()]
    count = max(int(numbers.max(initial=1)) for numbers in highest)
    if declared is None:
        message = (
            f"The file does not say how many actions there are; the highest in it is {count:,}. "
            "If there are more, give their number with `actions`."
        )
        notes.append(Note("actions_inferred", message))
    elif isinstance(declared, Integral) and int(declared) > 0:
        limits.require_actions(count := int(declared))
    elif list(map(str, np.ravel(declared))) == [str(k + 1) for k in range(np.size(declared) or 1)]:
        count = np.size(declared)
    else:
        raise LogError(f"For Vowpal Wabbit text, `actions` is their number, not {declared!r}.")
    if kept:
        message = (
            "The first token of each line is read as the action of a policy, as with --eval. "
            f"Evaluate it as 'column:{EVAL_COLUMN}'."
        )
        notes.append(Note("eval_labels", message))
    listed, codes = offers.pairs()
    offers = Offers.from_pairs(listed, np.where(codes < count, codes, UNKNOWN), len(rows))
    unlisted = events.offers.counts[rows] == 0
    # Rows without a list share one run of all the actions.
    offers = Offers(
        np.where(unlisted, len(offers.codes), offers.starts),
        np.where(unlisted, count, offers.counts).astype(np.int32),
        np.concatenate([offers.codes, np.arange(count, dtype=np.int32)]),
    )
    chosen = events.chosen[rows]
    return {
        "actions": tuple(range(1, count + 1)),
        "action": np.where(chosen < count, chosen, UNKNOWN).astype(np.int32),
        "available": None if (offers.counts == count).all() else offers,
        "kept": kept,
        "notes": tuple(notes),
    }


def _named(
    records: Records, events: Events, rows: NDArray[np.int64], is_json: bool
) -> dict[str, Any]:
    named = items.name_actions(records, events.offers[rows], is_json)
    offers = Offers.from_counts(events.offers.counts[rows], named.codes)
    features, notes = named.features, named.notes
    if len(blank := np.flatnonzero(records.is_blank & ~records.opens)):
        message = (
            f"Line {records.line[blank[0]]} holds only spaces, so it counts as an action without "
            "features, as in Vowpal Wabbit. If it is meant to end an event, make it empty."
        )
        notes += (Note("blank_action", message),)
    return {
        "actions": named.actions,
        "action": named.codes[offers.starts + events.chosen[rows]],
        "available": None if (offers.counts == len(named.actions)).all() else offers,
        "action_features": None if features is None else features[:, np.unique(features.indices)],
        "notes": notes,
    }


def _with_places(records: Records, offers: Offers, X: csr_array) -> tuple[csr_array, list[str]]:
    beside, names = items.features_by_place(records, offers)
    return hstack([X, beside], format="csr"), records.names + names


def _rows(X: csr_array, rows: NDArray[np.int64]) -> csr_array:
    return X if len(rows) == X.shape[0] else X[rows]


def _choose_features(
    X: csr_array, names: list[str], options: Options
) -> tuple[Schema, csr_array, dict[str, str]]:
    """The features that occur. An option may name a namespace, or `city` for `city=paris`."""
    wanted, left_out = np.zeros(len(names), dtype=bool), {}
    wanted[X.indices] = True

    def matching(keys: Sequence[str]) -> Mask:
        handles = [
            {n, *n.split("^", 1), n.partition("=")[0], n.partition("^")[2].partition("=")[0]}
            for n in names
        ]
        known = set().union(*handles)
        for key in keys:
            if key not in known:
                raise LogError(f"There is no feature or namespace {key!r}. {suggest(key, names)}")
        return np.array([not handle.isdisjoint(keys) for handle in handles], dtype=bool)

    if options.features is not None:
        wanted &= matching(options.features)
    if options.ignore:
        wanted &= ~matching(options.ignore)
        left_out = dict.fromkeys(options.ignore, "ignored")
    columns = np.flatnonzero(wanted)
    if not len(columns):
        return Schema(), np.empty((X.shape[0], 0)), left_out
    X = X if wanted.all() else X[:, columns]
    X.sum_duplicates()
    return Schema(tuple(Feature(names[j]) for j in columns.tolist()), sparse=True), X, left_out


def _times(records: Records, rows: NDArray[np.int64]) -> NDArray[np.int64] | None:
    """DSJSON's timestamps, if every event has one."""
    if not records.times:
        return None
    text = pl.Series("Timestamp", records.times, pl.Binary).gather(rows).cast(pl.String)
    if (spelling := date_format(text)) is None:
        return None
    times = to_times(text, spelling)
    return None if (times == NO_TIME).any() else times
