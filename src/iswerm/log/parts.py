"""The files of a log in parts, and reading some of the rows of one."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from iswerm.errors import LogError
from iswerm.log.frames import flattened
from iswerm.log.source import TABLE_ENDINGS, TABLE_FORMATS, existing, find_format
from iswerm.log.tables import unsound

Reader = Callable[[Path], pl.DataFrame]


def is_in_parts(source: Any) -> bool:
    """Whether `source` is a folder or a pattern, and not the name of one file."""
    path = Path(source).expanduser()
    return path.is_dir() or (not path.exists() and re.search(r"[*?[]", str(path)) is not None)


def find_files(source: Any) -> list[Path]:
    """The files of a folder or a pattern, with part-2 before part-10. A list keeps its order."""
    if isinstance(source, list | tuple):
        files = [file for one in source for file in find_files(one)]
        if len({file.resolve() for file in files}) < len(files):
            twice = next(f for f in files if sum(f.samefile(other) for other in files) > 1)
            raise LogError(f"{twice} is named twice, so its rows would count twice.")
    elif not (isinstance(source, str) or hasattr(source, "__fspath__")) or not is_in_parts(source):
        files = [existing(source)]
    else:
        files = sorted(_matches(Path(source).expanduser()), key=_by_name)
    if not files:
        raise LogError(f"{source} holds no table: no file ends in {', '.join(TABLE_ENDINGS)}.")
    return files


def _matches(path: Path) -> Iterator[Path]:
    """Names that begin with _ or a dot are the marks and scratch files of Spark and its kin."""
    if not path.is_dir():
        for found in map(Path, glob.glob(str(path), recursive=True)):  # noqa: PTH207
            if found.is_dir() and "**" not in str(path):
                yield from _matches(found)
            elif found.is_file() and not found.name.startswith("_"):
                yield found
        return
    for entry in path.iterdir():
        if entry.name.startswith(("_", ".")):
            continue
        if entry.is_dir():
            yield from _matches(entry)
        elif entry.name.lower().endswith(TABLE_ENDINGS):
            yield entry


def _by_name(file: Path) -> list[Any]:
    pieces = re.split(r"([0-9]+)", str(file))
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


@dataclass(frozen=True)
class Part:
    """A Parquet file is read a few rows at a time. Any other table is read whole, by `reader`."""

    file: Path
    stamp: tuple[int, int]
    rows: int
    columns: tuple[str, ...]
    reader: Reader | None
    is_nested: bool = False

    @classmethod
    def of(cls, file: Path, format: str | None, reader: Reader) -> "Part":
        file, format = file.absolute(), find_format(file, format)
        if format not in TABLE_FORMATS:
            raise LogError(f"{file} is a Vowpal Wabbit log. Only tables can be read in parts.")
        stamp = _stamp(file)
        if format != "parquet":
            table = _whole(reader, file, stamp)
            return cls(file, stamp, table.height, tuple(table.columns), reader)
        with unsound(file, format):
            schema, rows = _scan(file).collect_schema(), _scan(file).select(pl.len()).collect()
        is_nested = any(dtype.is_nested() for dtype in schema.dtypes())
        return cls(file, stamp, rows.item(), tuple(schema), None, is_nested)

    def read(
        self, start: int, stop: int, columns: Sequence[str] | None, whole: Sequence[str] | None
    ) -> pl.DataFrame:
        """Nested columns are flattened, except those in `whole`; with None, none is."""
        if _stamp(self.file) != self.stamp:
            raise LogError(f"{self.file} has changed since the log was opened. Open it again.")
        if self.reader is not None:
            table = _whole(self.reader, self.file, self.stamp)[start:stop]
        else:
            rows = _scan(self.file).slice(start, stop - start)
            if columns is not None and not self.is_nested:
                rows = rows.select(pl.nth([self.columns.index(name) for name in columns]))
            with unsound(self.file, "parquet"):
                table = rows.collect(engine="in-memory")
            table = table if whole is None else flattened(table, whole)
        if missing := set(columns or ()) - set(table.columns):
            raise LogError(f"{self.file} lacks the column {min(missing)!r}.")
        return table if columns is None else table[list(columns)]

    @contextmanager
    def named(self) -> Iterator[None]:
        """Make every complaint about these rows say which file holds them."""
        try:
            yield
        except LogError as error:
            if str(self.file) in str(error):
                raise
            raise LogError(f"In {self.file}: {error}") from error


def require_same_columns(first: Path, expected: Sequence[str], file: Path, found: Any) -> None:
    if odd := set(expected) ^ set(found):
        name = min(odd)
        raise LogError(
            f"{file} {'has' if name in found else 'lacks'} the column {name!r}, unlike {first}. "
            "All parts need the same columns."
        )


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _stamp(file: Path) -> tuple[int, int]:
    try:
        status = file.stat()
    except OSError as error:
        raise LogError(
            f"Cannot read {file}: {error.strerror}. On a cluster, every worker needs this path."
        ) from error
    return status.st_size, int(status.st_mtime)


@lru_cache(maxsize=3)
def _whole(reader: Reader, file: Path, stamp: tuple[int, int]) -> pl.DataFrame:
    """`stamp` keeps a file that has changed from being served out of the cache."""
    return reader(file)
