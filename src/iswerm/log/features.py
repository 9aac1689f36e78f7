"""Which of a table's remaining columns are features, and which one tells the time."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.names import find_column, fold, is_unnamed, words
from iswerm.log.options import Options
from iswerm.log.times import holds_dates
from iswerm.log.values import is_category
from iswerm.results.base import Note

HEAD_ROWS = 20_000
"""Identifiers and times are told from this many rows, so that a log on disk gets the same ones."""

TIME = "a time"

_IDENTIFIERS = {"id", "uid", "uuid", "guid", "userid", "sessionid", "eventid", "requestid"}
_COUNTERS = {"index", "idx", "row", "rowid", "rownum", "rownumber"}
_CLOCKS = {"timestamp", "datetime", "date", "eventtime", "eventdate", "unixtime"}
_MAYBE_CLOCKS = {"time", "t", "ts", "round", "step", "timestep", "trial", "epoch", "iteration"}
_CLOCK_WORDS = {"time", "timestamp", "date", "at", "ts", "epoch"}
_OTHER_EVENTS = {"birth", "birthday", "birthdate", "dob", "born", "signup", "registered"}
_OTHER_EVENTS |= {"registration", "joined", "last", "first", "expiry", "expires"}


@dataclass(frozen=True)
class Chosen:
    features: tuple[str, ...]
    left_out: Mapping[str, str]
    kept: Mapping[str, str]
    """The column for each name in `keep` and `groups`."""
    order: str | None
    """The single time column, where the user named none."""
    notes: tuple[Note, ...]


def choose_features(
    table: pl.DataFrame, options: Options, roles: Mapping[str, str], counters: bool = True
) -> Chosen:
    """`roles` gives the part that columns already play. `counters` leaves out 0, 1, 2, ..."""
    names, head = table.columns, table.head(HEAD_ROWS)
    kept = {name: find_column(name, names, "keep") for name in (*options.keep, *options.groups)}
    reasons = {kept[name]: "kept aside" for name in options.keep}
    ignored = {find_column(name, names, "ignore"): "ignored" for name in options.ignore}
    reasons |= ignored
    named = None
    if options.features is not None:
        named = dict.fromkeys(find_column(name, names, "features") for name in options.features)
        for name in named:
            if roles.get(name) in ("action", "reward", "cost", "propensity"):
                raise LogError(
                    f"Column {name!r} is the {roles[name]}, which is not known before the action "
                    "is chosen. Take it out of `features`."
                )
    else:
        limits.require_features(len(names) - len(roles) - len(reasons), sparse=False)
    for name in names:
        if name in roles or name in reasons or (named is not None and name in named):
            continue
        if _is_time(head[name]):
            reasons[name] = TIME
        elif named is not None:
            reasons[name] = "not among the features"
        elif reason := _why_not(head[name], counters):
            reasons[name] = reason
    if named is None:
        features = tuple(name for name in names if name not in roles and name not in reasons)
    else:
        features = tuple(name for name in named if name not in ignored)
    order, notes = (None, ()) if options.order is not None else _order(head, reasons)
    left_out = {
        name: reasons[name]
        for name in names
        if name in reasons and name not in roles and name not in features and name != order
    }
    return Chosen(features, left_out, kept, order, notes)


def _order(head: pl.DataFrame, reasons: Mapping[str, str]) -> tuple[str | None, tuple[Note, ...]]:
    times = [name for name, why in reasons.items() if why == TIME]
    times = [name for name in times if not _OTHER_EVENTS & set(words(name))]
    if len(times) == 1:
        return times[0], ()
    if not times or any(_rises(head[name]) for name in times):
        return None, ()
    message = (
        f"The rows are taken in the order of the file, which follows none of the time columns "
        f"{', '.join(map(repr, times))}. Name the time of the decision with `order`."
    )
    return None, (Note("order_unknown", message),)


def _is_time(column: pl.Series) -> bool:
    if holds_dates(column):
        return True
    name, parts = fold(column.name), words(column.name)
    if not column.dtype.is_numeric() or not (name in _CLOCKS | _MAYBE_CLOCKS or parts):
        return False
    if name in _CLOCKS:
        return True
    if name not in _MAYBE_CLOCKS and not _CLOCK_WORDS & set(parts):
        return False
    # A duration or an hour of the day is neither large nor rising.
    if (column >= 1e8).all() or (_rises(column) and column.n_unique() > min(len(column) / 2, 4)):
        return name in _MAYBE_CLOCKS or len(column) >= 20 or (column >= 1e8).all()
    return name in _MAYBE_CLOCKS and len(column) >= 20 and _is_run(column)


def _why_not(column: pl.Series, counters: bool) -> str | None:
    name, parts, rows = fold(column.name), words(column.name), column.count()
    if is_unnamed(column.name):
        return "no header"
    if name in ("reward", "propensity"):
        return f"called {name}, but not used as such"
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return "neither numbers nor text"
    if parts and parts[-1] in _IDENTIFIERS and column.n_unique() > min(rows / 2, 30):
        return "an identifier"
    if name in _COUNTERS and column.n_unique() == rows:
        return "a row number"
    if counters and rows >= 50 and column.dtype.is_integer() and column[0] in (0, 1):
        return "a row number" if _rises(column) and _is_run(column) else None
    if rows >= 20 and is_category(column) and column.drop_nulls().n_unique() >= 0.995 * rows:
        return "different on every row"
    return None


def _rises(column: pl.Series) -> bool:
    return column.drop_nulls().is_sorted()


def _is_run(column: pl.Series) -> bool:
    """Whether these are consecutive whole numbers, in any order."""
    values = column.to_numpy()
    return bool(values.max() - values.min() == len(values) - 1 == column.n_unique() - 1)
