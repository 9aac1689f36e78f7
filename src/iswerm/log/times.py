"""Dates and times, however they are spelled, as microseconds since 1970."""

import re
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.screening import NO_TIME
from iswerm.log.values import is_text, to_numbers

_DATES = {
    r"\d{4}-\d\d?-\d\d?": ("%Y-%m-%d",),
    r"\d{4}/\d\d?/\d\d?": ("%Y/%m/%d",),
    r"\d{4}\.\d\d?\.\d\d?": ("%Y.%m.%d",),
    r"\d\d?/\d\d?/\d{4}": ("%d/%m/%Y", "%m/%d/%Y"),
    r"\d\d?-\d\d?-\d{4}": ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d\d?/\d\d?/\d\d": ("%d/%m/%y", "%m/%d/%y"),
    r"\d\d?\.\d\d?\.\d{4}": ("%d.%m.%Y",),
    r"\d\d? [A-Za-z]{3,9} \d{4}": ("%d %B %Y",),
    r"\d\d?-[A-Za-z]{3}-\d{4}": ("%d-%b-%Y",),
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ("%B %d, %Y",),
}
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_ENDINGS = (
    "",
    *(f"{gap}{clock}{zone}" for zone in ("", "%#z", " %#z") for gap in " T" for clock in _CLOCKS),
    *(f", {clock}" for clock in _CLOCKS),
)


def holds_dates(column: pl.Series) -> bool:
    if not is_text(column):
        return column.dtype in (pl.Date, pl.Datetime)
    glance = column.drop_nulls().head(20).cast(pl.String).to_list()
    return sum(bool(_candidates(cell)) for cell in glance) > len(glance) / 2


def date_format(column: pl.Series) -> str | None:
    """How a text column spells its dates. None for numbers and for true dates."""
    if not is_text(column) or not holds_dates(column):
        return None
    text = column.cast(pl.String)
    formats = next(filter(None, map(_candidates, text.drop_nulls())))
    if len(formats) == 1:
        return formats[0]
    readings = [_parse(text, spelling).drop_nulls().to_numpy() for spelling in formats]
    if len(readings[0]) != len(readings[1]):
        return formats[len(readings[0]) < len(readings[1])]
    if np.array_equal(readings[0].argsort(kind="stable"), readings[1].argsort(kind="stable")):
        return formats[int(np.argmin([np.ptp(times) if len(times) else 0 for times in readings]))]
    # A log that is in order under one reading alone was written in that one.
    for spelling, times in zip(formats, readings, strict=True):
        if (np.diff(times) >= 0).all():
            return spelling
    row = int((readings[0] != readings[1]).argmax())
    raise LogError(
        f"Column {column.name!r} holds dates such as {text.drop_nulls()[row]!r}, which may have "
        "the day or the month first. The order of the rows depends on it: write them as 2024-01-31."
    )


def to_dates(column: pl.Series, spelling: str) -> pl.Series:
    return _parse(column.cast(pl.String), spelling).cast(pl.Datetime("us"))


def to_times(column: pl.Series, spelling: str | None) -> NDArray[Any]:
    """An order column as numbers. A missing or unreadable time is NO_TIME or not finite."""
    if spelling is not None and is_text(column):
        column = to_dates(column, spelling)
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
    if column.dtype.is_integer():
        return column.cast(pl.Int64, strict=False).fill_null(NO_TIME).to_numpy(writable=True)
    if column.dtype == pl.String and column.str.contains(r"^\s*\d\d?:\d\d:\d\d").all():
        column = column.str.strip_chars().str.to_time("%H:%M:%S%.f", strict=False)
    return to_numbers(column)


def _candidates(cell: str) -> tuple[str, ...]:
    for pattern, formats in _DATES.items():
        if re.match(rf"\s*{pattern}(\s*$|(T|,? +)\d\d?:\d\d)", cell):
            return formats
    return ()


def _parse(text: pl.Series, date: str) -> pl.Series:
    """Microseconds, or null. The clock and the zone may be spelled differently on each row."""

    def attempt(cells: pl.Series, ending: str) -> pl.Series:
        times = cells.str.to_datetime(date + ending, time_unit="us", strict=False, cache=False)
        return times.dt.epoch("us")

    text = text.str.strip_chars()
    times = pl.Series(text.name, dtype=pl.Int64).extend_constant(None, len(text))
    for ending in _ENDINGS:
        if not len(open_rows := (times.is_null() & text.is_not_null()).arg_true()):
            break
        spread = open_rows.gather_every(len(open_rows) // 50 + 1)
        if attempt(text.gather(spread), ending).count():
            times.scatter(open_rows, attempt(text.gather(open_rows), ending))
    return times
