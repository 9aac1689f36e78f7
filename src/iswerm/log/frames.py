"""Any data frame as a polars frame."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError

if TYPE_CHECKING:
    import polars as pl


def is_frame(rows: Any) -> bool:
    return isinstance(rows, Mapping) or hasattr(rows, "collect_schema") or hasattr(rows, "columns")


def as_series(name: str, values: Any) -> "pl.Series":
    """A column from an array or a list, which may mix numbers, text, None and NaN."""
    import polars as pl

    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(name, values)
    return pl.Series(name, [None if v != v else v for v in values], strict=False)


def as_polars(frame: Any) -> "pl.DataFrame":
    import polars as pl

    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if isinstance(frame, Mapping):
        return pl.DataFrame([as_series(str(name), values) for name, values in frame.items()])
    import narwhals as nw

    try:
        table = nw.from_native(frame).lazy().collect()
    except TypeError as error:
        raise LogError(f"Expected a data frame, got {type(frame).__name__}.") from error
    columns = []
    for column in table.iter_columns():
        if column.dtype == nw.Datetime:
            column = column.dt.replace_time_zone(None)
        values = column.to_numpy()
        if values.dtype == object:
            values = np.where(column.is_null().to_numpy(), None, values)  # type: ignore[call-overload]
        columns.append(as_series(str(column.name), values))
    return pl.DataFrame(columns)
