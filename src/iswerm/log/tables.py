"""Tables from files: CSV and TSV, Parquet, Arrow, JSON Lines and Excel."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log import limits
from iswerm.log.delimited import is_blank, read_delimited
from iswerm.log.frames import as_polars, flattened
from iswerm.log.headers import HEAD_LINES, column_names, find_header
from iswerm.log.labels import suggest
from iswerm.log.names import fold, is_unnamed
from iswerm.log.source import TABLE_FORMATS, chunks, existing, find_format
from iswerm.log.times import date_format, to_dates
from iswerm.log.values import decimal_mark, typed, typed_labels

_IN_PERCENT = re.compile(r"pct|percent|%", re.IGNORECASE)

# Python would otherwise print its remarks on empty columns.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def read_table(
    path: PathLike,
    format: str | None = None,
    sheet: str | int | None = None,
    *,
    decimal: str | None = None,
    labels: Collection[str] = (),
    text: Collection[str] = (),
    expected: Collection[str] = (),
) -> pl.DataFrame:
    """A table whose columns are numbers, booleans or dates wherever all their cells are.

    The columns `labels` become numbers only if that loses nothing, and `text` ones stay as they
    are. These and the `expected` names help to find the header and the sheet.
    """
    file = existing(path)
    format = find_format(file, format)
    cells = read_cells(file, format, sheet, (*expected, *labels, *text))
    return with_types(flattened(cells, text), format, decimal, labels, text, expected)


def read_cells(
    file: Path, format: str, sheet: Any, expected: Collection[str], verbatim: bool = False
) -> pl.DataFrame:
    """A table as its file spells it. Empty rows go, except `verbatim` ones above the last."""
    if format not in TABLE_FORMATS:
        raise LogError(f"{file} is a Vowpal Wabbit log, where a table is needed.")
    if sheet is not None and format != "xlsx":
        raise LogError(f"`sheet` was given, but {file} is no workbook.")
    if format in ("parquet", "arrow"):
        return _read_binary(file, format)
    if format == "jsonl":
        return _read_json(file)
    if format == "csv":
        table = read_delimited(file, expected, verbatim)
    else:
        table = _read_workbook(file, sheet, expected)
    if (blank := is_blank(table)).any():
        if verbatim and format == "csv":
            blank &= blank.cast(pl.Int8).cum_min(reverse=True).cast(pl.Boolean) & (table.width > 1)
        table = table.filter(~blank)
    return table[
        [c.name for c in table if not is_unnamed(c.name) or not is_blank(c.to_frame()).all()]
    ]


def with_types(
    cells: pl.DataFrame,
    format: str,
    decimal: str | None,
    labels: Collection[str] = (),
    text: Collection[str] = (),
    fractions: Collection[str] = (),
) -> pl.DataFrame:
    """50% is 0.5, but 50 in a column whose name says percent, unless it is among `fractions`."""
    if decimal not in (None, ".", ","):
        raise LogError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    if format in ("parquet", "arrow"):
        return cells
    labels, text = set(map(fold, labels)), set(map(fold, text))
    open_columns = [name for name in cells.columns if fold(name) not in text]
    mark = decimal or decimal_mark(cells[open_columns])

    def convert(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String or fold(column.name) in text:
            return column
        if fold(column.name) in labels:
            return column if format == "jsonl" else typed_labels(column, mark)
        if _IN_PERCENT.search(column.name) and fold(column.name) not in map(fold, fractions):
            bare = typed(column.str.strip_chars().str.strip_suffix("%"), mark)
            column = bare if bare.dtype.is_numeric() else column
        return column if column.dtype != pl.String else _dated(typed(column, mark))

    return pl.DataFrame({column.name: convert(column) for column in cells})


def _dated(column: pl.Series) -> pl.Series:
    try:
        spelling = date_format(column)
    except LogError:  # Unclear dates matter only if they order the rows.
        return column
    if spelling is None or (dates := to_dates(column, spelling)).count() < column.count():
        return column
    return dates


def _read_binary(file: Path, format: str) -> pl.DataFrame:
    with unsound(file, format), file.open("rb") as raw:
        return pl.read_parquet(raw) if format == "parquet" else pl.read_ipc(raw.read())


@contextmanager
def unsound(file: Path, format: str) -> Iterator[None]:
    """Blame the file for whatever polars cannot read."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise LogError(f"{file} is not a sound {format.title()} file: {_brief(error)}") from error


def _read_json(file: Path) -> pl.DataFrame:
    data = b"".join(chunks(file))
    if not data.strip():
        raise LogError(f"{file} is empty.")
    is_array = re.match(rb"\s*\[", data) is not None
    if is_array or _most_brackets(data) > limits.NESTING:
        _require_shallow(data, file)
    if not is_array:
        try:
            return pl.read_ndjson(data, infer_schema_length=None)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            pass  # Python's reader takes NaN and columns of mixed types, and names a bad line.
    rows: list[dict[str, Any]] = []
    for number, text in enumerate([data] if is_array else data.split(b"\n"), 1):
        try:
            found = json.loads(text) if is_array else [json.loads(text)] if text.strip() else []
        except ValueError as error:
            line = number + getattr(error, "lineno", 1) - 1
            cause = getattr(error, "msg", error)
            raise LogError(f"Line {line} of {file} is not JSON: {cause}.") from error
        if not all(isinstance(row, dict) for row in found):
            raise LogError(f"Line {number} of {file} must hold a JSON object for each row.")
        rows += found
    keys = dict.fromkeys(key for row in rows for key in row)
    limits.require_features(len(keys), sparse=False)
    try:
        return as_polars({key: [row.get(key) for row in rows] for key in keys})
    except (pl.exceptions.PolarsError, TypeError, OverflowError, UnicodeError) as error:
        raise LogError(f"The rows of {file} do not form a table: {_brief(error)}") from error


def _most_brackets(data: bytes) -> int:
    """On any one line: a quick bound on its nesting."""
    marks = data.translate(None, bytes(set(range(256)) - set(b"{[\n")))
    return max(map(len, marks.split(b"\n")))


def _require_shallow(data: bytes, file: Path) -> None:
    """JSON readers recurse, so nesting is bounded before they see the text."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    marks = marks.translate(None, bytes(set(range(256)) - set(b'"{}[]\n'))).replace(b'""', b"")
    codes = np.frombuffer(re.sub(rb'"[^"\n]*"', b"", marks), np.uint8)
    depth = (np.isin(codes, list(b"{[")).astype(np.int32) - np.isin(codes, list(b"}]"))).cumsum()
    if depth.max() > limits.NESTING:
        line = np.count_nonzero(codes[: (depth > limits.NESTING).argmax()] == ord("\n")) + 1
        raise LogError(f"Line {line} of {file} nests deeper than the limit of {limits.NESTING}.")


def _read_workbook(file: Path, sheet: Any, expected: Collection[str]) -> pl.DataFrame:
    import fastexcel

    try:
        book = fastexcel.read_excel(file.read_bytes())
        if sheet is not None and str(sheet) not in book.sheet_names:
            raise LogError(f"{file} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
        heads = {}
        for name in book.sheet_names if sheet is None else [str(sheet)]:
            top = book.load_sheet(
                name, header_row=None, n_rows=HEAD_LINES, skip_rows=0, dtypes="string"
            )
            if rows := [[cell or "" for cell in row] for row in top.to_polars().rows()]:
                place, matches = find_header(rows, expected)
                heads[name] = (matches, len(rows[place]) > 1), place, rows[place]
        if not heads:
            raise LogError(f"{file} is empty.")
        best = max(fit for fit, _, _ in heads.values())
        name, *others = (name for name, (fit, _, _) in heads.items() if fit == best)
        if others and best[0]:
            raise LogError(
                f"{file} has such a table on {name!r} and {others[0]!r}. Name a `sheet`."
            )
        _, place, header = heads[name]
        body = book.load_sheet(name, header_row=place, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise LogError(f"{file} is not a sound workbook: {_brief(error)}") from error
    names = column_names(header + [""] * (body.width - len(header)), file)
    return pl.DataFrame(dict(zip(names, map(_whole_if_so, body), strict=False)))


def _whole_if_so(column: pl.Series) -> pl.Series:
    """A workbook has only one type of number."""
    if column.dtype.is_float() and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.cast(pl.Int64)
    return column


def _brief(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]
