"""Any data frame as a polars frame."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.names import fold

if TYPE_CHECKING:
    import polars as pl


def is_frame(rows: Any) -> bool:
    return isinstance(rows, Mapping) or hasattr(rows, "collect_schema") or hasattr(rows, "columns")


def as_series(name: str, values: Any) -> "pl.Series":
    """A column from an array or a list, which may mix numbers, text, None and NaN."""
    import polars as pl

    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "to_numpy"):
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        unit = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(values.dtype.kind)
        return pl.Series(name, values.astype(unit) if unit else values)
    cells = [cell if type(cell) is str else _plain(cell) for cell in values]
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 and not kinds <= {bool, int, float}:
        cells = [cell if cell is None else str(cell) for cell in cells]
    return pl.Series(name, cells, strict=False)


def as_polars(frame: Any, labels: Collection[str] = ()) -> "pl.DataFrame":
    """Categorical numbers become text, to stay categories, except in the columns `labels`."""
    import polars as pl

    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if isinstance(frame, Mapping):
        return _of_columns([as_series(str(name), values) for name, values in frame.items()])
    import narwhals as nw

    try:
        table = nw.from_native(frame).lazy().collect()
    except TypeError as error:
        raise LogError(f"Expected a data frame, got {type(frame).__name__}.") from error
    except nw.exceptions.DuplicateError as error:
        raise LogError(f"The frame has two columns of one name. {error}") from error
    columns = []
    for column in table.iter_columns():
        if getattr(column.dtype, "time_zone", None):
            column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        series = as_series(str(column.name), column.to_numpy())
        is_label = fold(series.name) in map(fold, labels)
        if column.dtype in (nw.Categorical, nw.Enum) and not is_label:
            series = (series.fill_nan(None) if series.dtype.is_float() else series).cast(pl.String)
        columns.append(series)
    return _of_columns(columns)


def flattened(table: "pl.DataFrame", whole: Collection[str] = ()) -> "pl.DataFrame":
    """Objects as columns `name.key`, and lists of equally many numbers as `name.0`, `name.1`, ...

    The columns `whole` stay as they are.
    """
    import polars as pl

    if not any(dtype.is_nested() for dtype in table.dtypes):
        return table
    columns = []
    for column in table.iter_columns():
        parts = None
        if fold(column.name) in map(fold, whole):
            pass
        elif isinstance(column.dtype, pl.Struct):
            parts = column.struct.unnest()
        elif isinstance(column.dtype, pl.List | pl.Array) and column.dtype.inner.is_numeric():
            lists = column.cast(pl.List(column.dtype.inner))
            if len(lengths := lists.list.len().drop_nulls().unique()) == 1:
                cells = {str(j): lists.list.get(j, null_on_oob=True) for j in range(lengths[0])}
                parts = pl.DataFrame(cells)
        if parts is None:
            columns.append(column)
        else:
            columns += flattened(_prefixed(parts, column.name), whole).get_columns()
    return _of_columns(columns)


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, tuple | set | frozenset):
        return list(cell)
    missing = type(cell).__name__ in ("NAType", "NaTType") or cell != cell
    return None if missing else cell


def _of_columns(columns: list["pl.Series"]) -> "pl.DataFrame":
    import polars as pl

    seen = set()
    for column in columns:
        if len(column) != len(columns[0]):
            raise LogError(
                f"Column {column.name!r} has {len(column):,} rows, but {columns[0].name!r} has "
                f"{len(columns[0]):,}."
            )
        if column.name in seen:
            raise LogError(f"Two columns are called {column.name!r}. Rename one.")
        seen.add(column.name)
    return pl.DataFrame({column.name: column for column in columns})


def _prefixed(table: "pl.DataFrame", prefix: str) -> "pl.DataFrame":
    return table.rename({name: f"{prefix}.{name}" for name in table.columns})
