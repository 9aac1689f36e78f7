"""Writing tables, in pieces if need be, so that a failure leaves the old file as it was."""

import gzip
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from iswerm.errors import LogError
from iswerm.files import PathLike, replacing
from iswerm.log.frames import flattened

FORMULA = r"^([=+\-@\t\r])"
"""A spreadsheet runs a cell that begins so, unless an apostrophe comes first."""
_SIGNED_NUMBER = r"^[+-]([\d.,' ]*([eE][+-]?\d+)? ?%?|inf)$"
_TEXT_ENDINGS = {".csv": ",", ".tsv": "\t", ".jsonl": None}


def require_table_name(path: PathLike) -> str:
    """The ending that tells the format."""
    name = Path(path).name.lower()
    ending = Path(name.removesuffix(".gz")).suffix or ".csv"
    if ending not in _TEXT_ENDINGS and not name.endswith(".parquet"):
        raise LogError(f"{path} must end in .csv, .tsv or .jsonl (each maybe .gz), or .parquet.")
    return ending


def write_table(pieces: Iterable[pl.DataFrame], path: PathLike) -> None:
    """Write frames with the same columns as one table, holding only one at a time."""
    ending = require_table_name(path)
    try:
        with replacing(path) as scratch:
            if ending == ".parquet":
                _write_parquet(pieces, scratch)
            else:
                _write_text(pieces, scratch, _TEXT_ENDINGS[ending])
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise LogError(f"The rows do not fit the format of {path}: {cause}.") from error


def _write_text(pieces: Iterable[pl.DataFrame], path: Path, separator: str | None) -> None:
    with gzip.open(path, "wb", 3) if path.suffix.lower() == ".gz" else path.open("wb") as file:
        for number, piece in enumerate(pieces):
            if separator is None:
                text = piece.write_ndjson()
            else:
                text = _inert(piece).write_csv(separator=separator, include_header=not number)
            file.write(text.encode())


def _write_parquet(pieces: Iterable[pl.DataFrame], file: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        parts = []
        for number, piece in enumerate(pieces):
            parts.append(Path(folder) / str(number))
            piece.write_parquet(parts[-1], compression="lz4" if number else "zstd")
        if len(parts) == 1:
            parts[0].replace(file)
        else:
            scans = [pl.scan_parquet(part, glob=False) for part in parts]
            pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(file)


def _inert(table: pl.DataFrame) -> pl.DataFrame:
    """A table that CSV can hold, and in which a spreadsheet finds nothing to run."""
    columns = {}
    for column in flattened(table, [c.name for c in table if c.dtype != pl.Struct]):
        if isinstance(column.dtype, pl.List | pl.Array):
            column = column.cast(pl.List(pl.String)).list.join("|")
        elif column.dtype == pl.Duration:
            column = column.dt.to_string("iso")
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
            if (risky := column.str.contains(FORMULA)).any():
                risky &= ~column.str.contains(_SIGNED_NUMBER)
                column = column.zip_with(~risky.fill_null(False), "'" + column)
        columns[re.sub(FORMULA, r"'\1", column.name)] = column
    return pl.DataFrame(columns)
