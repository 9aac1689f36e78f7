"""Features as numbers: one column each, categories as codes, NaN for missing or unseen."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.frames import as_polars, as_series, is_frame
from iswerm.log.labels import positions, suggest

if TYPE_CHECKING:
    import polars as pl

Matrix = Any
"""A C-ordered float64 array of shape (rows, features), or a SciPy CSR array of numbers."""


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")  # Importing SciPy only to ask would slow every command.


@dataclass(frozen=True)
class Feature:
    name: str
    levels: tuple[str, ...] | None = None
    """The sorted levels of a category, whose codes are their positions. None for a number."""


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...] = ()
    named: bool = True
    """False where the features came as an array, so that x0, x1, ... are our own names."""
    sparse: bool = False

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @classmethod
    def infer(cls, rows: Any) -> tuple["Schema", Matrix]:
        """The schema of an array, a sparse matrix or a frame, and those rows encoded."""
        named = is_frame(rows)
        table = as_polars(rows) if named else _as_table(rows)
        if is_frame(table):
            features = tuple(_describe(column) for column in table.iter_columns())
        else:
            features = tuple(Feature(f"x{index}") for index in range(table.shape[1]))
        schema = cls(features, named, is_sparse(table))
        return schema, schema.encode(table)

    def encode(self, rows: Any) -> Matrix:
        """Encode new rows. Frames and logs are matched by column name, arrays by position."""
        if isinstance(getattr(rows, "schema", None), Schema):
            return self._recode(rows.schema, rows.X)
        table = as_polars(rows) if is_frame(rows) else _as_table(rows)
        by_name = is_frame(rows) and (self.named or set(self.names) <= set(table.columns))
        if not self.features:
            return np.empty((table.shape[0], 0))
        if not by_name and table.shape[1] != len(self):
            raise LogError(f"The rows have {table.shape[1]} features; {len(self)} are needed.")
        if is_sparse(table):
            return table if self.sparse else table.toarray()
        if isinstance(table, np.ndarray) and not any(f.levels for f in self.features):
            return self._stored(table)
        if isinstance(table, np.ndarray):
            table = _frame_of(table)
        X = np.empty((table.height, len(self)))
        for index, feature in enumerate(self.features):
            if by_name and feature.name not in table.columns:
                hint = suggest(feature.name, table.columns)
                raise LogError(f"The rows lack the feature column {feature.name!r}. {hint}")
            column = table[feature.name] if by_name else table.to_series(index)
            X[:, index] = _encode(column, feature)
        return self._stored(X)

    def decode(self, X: Matrix) -> Any:
        """Encoded rows as the user would know them: a polars frame, or the array that they gave."""
        if self.sparse or not self.features:
            return X
        if not self.named and not any(feature.levels for feature in self.features):
            return X
        import polars as pl

        columns = []
        for feature, values in zip(self.features, X.T, strict=True):
            column = pl.Series(feature.name, values, nan_to_null=True)
            if feature.levels is not None:
                column = pl.Series(feature.name, feature.levels, pl.String)[column.cast(pl.UInt32)]
            columns.append(column)
        frame = pl.DataFrame(columns)
        return frame if self.named else frame.to_numpy()

    def to_dict(self) -> dict[str, Any]:
        features = [
            {"name": f.name, "levels": None if f.levels is None else list(f.levels)}
            for f in self.features
        ]
        return {"features": features, "named": self.named, "sparse": self.sparse}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Schema":
        features = tuple(
            Feature(str(f["name"]), None if f["levels"] is None else tuple(map(str, f["levels"])))
            for f in saved["features"]
        )
        return cls(features, bool(saved["named"]), bool(saved["sparse"]))

    def _stored(self, X: np.ndarray) -> Matrix:
        if not self.sparse:
            return X
        from scipy.sparse import csr_array

        return csr_array(X)

    def _recode(self, source: "Schema", X: Matrix) -> Matrix:
        if source is self or source == self:
            return X
        if not (source.sparse and self.sparse):
            return self.encode(source.decode(X))
        from scipy.sparse import csr_array

        # An absent sparse feature is zero, so the two vocabularies need not agree.
        column = {name: index for index, name in enumerate(self.names)}
        shared = [(old, column[name]) for old, name in enumerate(source.names) if name in column]
        old, new = np.array(shared, dtype=np.int64).reshape(-1, 2).T
        return X @ csr_array((np.ones(len(old)), (old, new)), shape=(len(source), len(self)))


def _as_table(rows: Any) -> Any:
    """A float matrix where the rows are all numbers, else a frame."""
    if is_sparse(rows):
        from scipy.sparse import csr_array

        return csr_array(rows, dtype=np.float64)
    values = np.asarray(rows)
    if values.dtype.kind not in "biuf":
        values = np.asarray(rows, dtype=object)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        raise LogError(f"Features must have the shape (rows, features), not {values.shape}.")
    return _frame_of(values) if values.dtype == object else np.ascontiguousarray(values, float)


def _frame_of(values: np.ndarray) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame([as_series(f"x{index}", column) for index, column in enumerate(values.T)])


def _describe(column: "pl.Series") -> Feature:
    import polars as pl

    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return Feature(column.name)
    levels = column.drop_nulls().unique().cast(pl.String).sort()
    return Feature(column.name, tuple(levels.to_list()))


def _encode(column: "pl.Series", feature: Feature) -> np.ndarray:
    import polars as pl

    if feature.levels is None:
        numbers = column.cast(pl.Float64, strict=False)
        if len(bad := (numbers.is_null() & column.is_not_null()).arg_true()):
            raise LogError(
                f"Feature {feature.name!r} is a number, but row {bad[0] + 1} holds "
                f"{column[bad[0]]!r}. Correct it, or leave it empty if it is missing."
            )
        return numbers.to_numpy()
    text = column.cast(pl.String)
    seen = text.drop_nulls().unique()
    codes = pl.Series(positions(seen.to_numpy(), feature.levels))
    encoded = text.replace_strict(seen, codes, default=None, return_dtype=pl.Float64).to_numpy()
    return np.where(encoded < 0, np.nan, encoded)
