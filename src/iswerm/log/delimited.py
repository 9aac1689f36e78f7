"""CSV and its kin, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.headers import HEAD_LINES, column_names, find_header
from iswerm.log.names import fold
from iswerm.log.source import chunks
from iswerm.log.writing import FORMULA

_GUARDED = FORMULA.replace("^", "^'")
_SEPARATORS = ",;\t|"
_FRACTION = re.compile(r"-?(0\.\d+|\d+\.\d{4,})([eE][+-]?\d+)?")


@dataclass(frozen=True)
class _Shape:
    separator: str
    header: list[str]
    lines: int
    """How many lines the title and the header take."""
    rows: list[list[str]]
    """The first rows below them."""
    fit: tuple[float, ...]


def read_delimited(file: Path, expected: Collection[str], verbatim: bool) -> pl.DataFrame:
    """The cells below the header, as text. Unless `verbatim`, plain fractions may be floats."""
    pieces = list(chunks(file))
    if not any(piece.strip() for piece in pieces):
        raise LogError(f"{file} is empty.")
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    head = [line.decode() for line in islice(io.BytesIO(pieces[0]), HEAD_LINES)]
    shape = max((_shape(head, mark, expected) for mark in _SEPARATORS), key=lambda s: s.fit)
    if len(shape.header) > 2 * limits.DENSE_FEATURES:
        limits.require_features(len(shape.header), sparse=False)
    names = column_names(shape.header, file)
    places = [str(place) for place in range(len(names))]
    own_header = shape.separator.join(places).encode() + b"\n"
    data = b"".join([own_header, pieces[0].split(b"\n", shape.lines)[-1], *pieces[1:]])
    del pieces
    floats = set() if verbatim else _fractions(shape, expected)
    table = _quickly(data, shape, places, floats)
    if table is None and floats:
        table = _quickly(data, shape, places, set())
    # polars reads an empty line like a row of empty cells, which is a row to predict on.
    if table is None or (verbatim and is_blank(table).any()):
        table = _patiently(data, shape, places, file)
    if b"'" in data:  # Undo the apostrophe that keeps a spreadsheet from running a cell.
        table = table.with_columns(pl.col(pl.String).str.replace(_GUARDED, "$1"))
        names = column_names([re.sub(_GUARDED, r"\1", name) for name in names], file)
    return table.rename(dict(zip(places, names, strict=True)))


def is_blank(table: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing but spaces."""
    blank = pl.repeat(True, table.height, eager=True)
    for column in table.iter_columns():
        if not blank.any():
            break
        empty = column.str.strip_chars() == "" if column.dtype == pl.String else False
        blank &= column.is_null() | empty
    return blank


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _shape(head: list[str], separator: str, expected: Collection[str]) -> _Shape:
    reader = _reader(head, separator)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    place, matches = find_header(rows, expected)
    header, below = rows[place], [row for row in rows[place + 1 :] if "".join(row).strip()]
    regular = sum(len(row) == len(header) for row in below) / len(below) if below else 1
    fit = (matches, matches > 0 or len(header) > 1, round(regular), -place, len(header), regular)
    return _Shape(separator, header, ends[place], below, fit)


def _fractions(shape: _Shape, expected: Collection[str]) -> set[str]:
    """Columns that polars can parse as it reads, which is twice as fast as casting them later."""
    if shape.separator != "," or any(len(row) != len(shape.header) for row in shape.rows):
        return set()
    named = set(map(fold, expected))
    return {
        str(place)
        for place, (name, *cells) in enumerate(zip(shape.header, *shape.rows, strict=True))
        if fold(name) not in named and any(map(_FRACTION.fullmatch, cells))
        if not any(re.search(r"[^\d.eE+-]", cell) for cell in cells)
    }


def _quickly(
    data: bytes, shape: _Shape, places: list[str], floats: set[str]
) -> pl.DataFrame | None:
    """The table, if it keeps to the standard that polars expects."""
    if b'"' in data and f'{shape.separator} "'.encode() in data:
        return None
    schema = {place: pl.Float64 if place in floats else pl.String for place in places}
    try:
        return pl.read_csv(data, separator=shape.separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None


def _patiently(data: bytes, shape: _Shape, places: list[str], file: Path) -> pl.DataFrame:
    """Python's reader, which allows spaces before quotes, and knows the line of a fault."""
    reader = _reader(io.StringIO(data.decode() + "\0"), shape.separator)
    next(reader)
    width, rows, line = len(places), [], shape.lines + 1
    for row in reader:
        if row == ["\0"]:  # The mark that we put at the end, which an open quote would swallow.
            break
        if row and row[-1].endswith("\n\0"):
            raise LogError(f"A quote on line {line} of {file} is never closed.")
        if "".join(row[width:]).strip():
            raise LogError(
                f"Line {line} of {file} has {len(row)} fields, but the header has {width}. Put "
                f"quotes around text that holds {shape.separator!r}."
            )
        if len(row) > 1 or (row and (width == 1 or row[0].strip())):
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        line = shape.lines + reader.line_num
    return pl.DataFrame(rows, schema=dict.fromkeys(places, pl.String), orient="row")
