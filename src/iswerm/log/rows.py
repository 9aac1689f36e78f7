"""Rows to predict on, read so that their features mean what they meant in training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from iswerm.errors import LogError
from iswerm.files import PathLike
from iswerm.log import per_action
from iswerm.log.frames import as_polars, flattened
from iswerm.log.names import find_column, is_unnamed, match_column
from iswerm.log.offers import offered_mask
from iswerm.log.parts import Part
from iswerm.log.schema import Matrix, Schema
from iswerm.log.source import TABLE_FORMATS, existing, find_format
from iswerm.log.tables import read_cells, read_table, with_types
from iswerm.log.values import to_numbers
from iswerm.results.base import Label, Mask

BATCH_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Rows:
    table: pl.DataFrame
    """The user's own cells, to write back beside the predictions."""
    schema: Schema
    X: Matrix
    offered: Mask | None

    def __len__(self) -> int:
        return self.table.height


def read_rows(
    path: PathLike,
    schema: Schema,
    actions: Sequence[Label],
    format: str | None = None,
    sheet: str | None = None,
    available: Any = None,
    decimal: str | None = None,
) -> Rows:
    """Read a file in any format that `read_log` takes. It needs only the features of `schema`."""
    file = existing(path)
    format = find_format(file, format)
    if format not in TABLE_FORMATS:
        from iswerm.log.vw.read import read_vw_rows

        return Rows(*read_vw_rows(file, format, schema, actions))
    lists = [available] if isinstance(available, str) else list(available or ())
    cells = read_cells(file, format, sheet, (*schema.names, *lists), verbatim=True)
    categories = [feature.name for feature in schema.features if feature.levels is not None]
    table = with_types(flattened(cells, lists), format, decimal, text=(*categories, *lists))
    return _encoded(cells, table, schema, actions, available)


@dataclass(frozen=True)
class Batch:
    """Rows that fit in memory: a stretch of a Parquet file, or the whole of any other."""

    file: Path
    part: Part | None = None
    start: int = 0
    stop: int = 0

    def read(self, schema: Schema, actions: Sequence[Label], **options: Any) -> Rows:
        """`options` are those of `read_rows`."""
        if self.part is None:
            return read_rows(self.file, schema, actions, **options)
        with self.part.named():
            cells = self.part.read(self.start, self.stop, None, None)
            return rows_of(cells, schema, actions, options.get("available"), self.start)


def batches_of(file: Path, format: str | None, n_actions: int) -> list[Batch]:
    if find_format(file, format) != "parquet":
        return [Batch(file.absolute())]
    part = Part.of(file, "parquet", read_table)
    size = BATCH_CELLS // (len(part.columns) + n_actions) + 1
    return [Batch(file, part, start, start + size) for start in range(0, max(part.rows, 1), size)]


def rows_of(
    frame: Any, schema: Schema, actions: Sequence[Label], available: Any = None, first_row: int = 0
) -> Rows:
    cells = as_polars(frame)
    lists = [available] if isinstance(available, str) else list(available or ())
    return _encoded(cells, flattened(cells, lists), schema, actions, available, first_row)


def _encoded(
    cells: pl.DataFrame,
    table: pl.DataFrame,
    schema: Schema,
    actions: Sequence[Label],
    available: Any,
    first_row: int = 0,
) -> Rows:
    offered, used = _offered(table, actions, available)
    if schema.named or all(match_column(name, table.columns) for name in schema.names):
        X = schema.encode_columns(table, schema.find(table.columns), first_row)
    else:  # Trained on an array, so columns are matched by their place.
        X = schema.encode(table[[n for n in table.columns if n not in used and not is_unnamed(n)]])
    if not schema.sparse and np.isinf(X).any():
        row, column = np.argwhere(np.isinf(X))[0]
        raise LogError(
            f"Feature {schema.names[column]!r} is infinite on row {first_row + row + 1}. Give a "
            "number, or leave it empty if it is missing."
        )
    return Rows(cells, schema, X, offered)


def _offered(
    table: pl.DataFrame, actions: Sequence[Label], available: Any
) -> tuple[Mask | None, list[str]]:
    if available is None:
        return None, []
    given = [available] if isinstance(available, str) else list(available)
    names = [find_column(name, table.columns, "available") for name in given]
    if len(names) == 1:
        offers = per_action.offers_of(table[names[0]], actions)
    else:
        flags = np.column_stack([to_numbers(table[name]) for name in names])
        offers = per_action.mask_offers(
            flags, per_action.action_columns(given, names, actions, None)
        )
    return offered_mask(offers.mask(len(actions)), actions, table.height), names
