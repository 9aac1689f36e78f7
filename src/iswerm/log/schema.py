"""Features as numbers: one column each, categories as codes, NaN for missing or unseen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.frames import as_polars, as_series, flattened, is_frame
from iswerm.log.labels import suggest
from iswerm.log.names import match_column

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
        table = flattened(as_polars(rows)) if named else _as_table(rows)
        if is_frame(table):
            features = tuple(_describe(column) for column in table.iter_columns())
        else:
            features = tuple(Feature(f"x{index}") for index in range(table.shape[1]))
        schema = cls(features, named, is_sparse(table))
        return schema, schema.encode(table)

    def encode(self, rows: Any) -> Matrix:
        """Encode new rows. Frames and logs are matched by column name, arrays by position."""
        if isinstance(getattr(rows, "schema", None), Schema):
            return self.recode(rows.schema, rows.X)
        table: Any = flattened(as_polars(rows)) if is_frame(rows) else _as_table(rows)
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
        return self.encode_columns(table, self.find(table.columns) if by_name else table.columns)

    def find(self, columns: Sequence[str]) -> list[str]:
        """The column that holds each feature, whatever its letter case and spacing."""
        exact = set(columns)
        found = []
        for name in self.names:
            if (column := name if name in exact else match_column(name, columns)) is None:
                hint = suggest(name, columns)
                raise LogError(f"The rows lack the feature column {name!r}. {hint}")
            found.append(column)
        return found

    def encode_columns(
        self, table: "pl.DataFrame", columns: Sequence[str], first_row: int = 0
    ) -> Matrix:
        import polars as pl

        if not self.features:
            return np.empty((table.height, 0))
        pairs = zip(columns, self.features, strict=True)
        encoded = pl.DataFrame([_encode(table[name], f, first_row) for name, f in pairs])
        return self._stored(encoded.to_numpy(order="c", writable=True))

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

    def recode(self, source: "Schema", X: Matrix) -> Matrix:
        if source is self or source == self:
            return X
        if not (source.sparse and self.features and (self.sparse or source.named)):
            return self.encode(source.decode(X))
        from scipy.sparse import csr_array

        # An absent sparse feature is zero, so the two vocabularies need not agree.
        column = {name: index for index, name in enumerate(self.names)}
        shared = [(old, column[name]) for old, name in enumerate(source.names) if name in column]
        if not shared and not self.sparse:
            raise LogError(f"The rows have none of the features {', '.join(self.names[:5])}.")
        if not self.sparse and (category := next((f for f in self.features if f.levels), None)):
            raise LogError(f"Sparse rows cannot hold the text feature {category.name!r}.")
        old, new = np.array(shared, dtype=np.int64).reshape(-1, 2).T
        moved = X @ csr_array((np.ones(len(old)), (old, new)), shape=(len(source), len(self)))
        return moved.sorted_indices() if self.sparse else moved.toarray()


def _as_table(rows: Any) -> Any:
    """A float matrix where the rows are all numbers, else a frame."""
    if is_sparse(rows):
        from scipy.sparse import csr_array

        return csr_array(rows, dtype=np.float64)
    if np.ma.is_masked(rows):
        rows = np.ma.filled(rows.astype(float), np.nan)
    try:
        values = np.asarray(rows)
    except ValueError as error:
        raise LogError("The rows of features differ in length.") from error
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
    from iswerm.log.values import is_category, levels_of

    return Feature(column.name, levels_of(column) if is_category(column) else None)


def _encode(column: "pl.Series", feature: Feature, first_row: int) -> "pl.Series":
    import polars as pl

    from iswerm.log.values import to_codes, to_numbers

    if feature.levels is not None:
        codes = to_codes(column.cast(pl.String), feature.levels, lenient=True)
        return pl.Series(feature.name, np.where(codes < 0, np.nan, codes))
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).alias(feature.name)
    numbers = to_numbers(column)
    if (unreadable := np.isinf(numbers)).any():
        row = int(unreadable.argmax())
        raise LogError(
            f"Feature {feature.name!r} is a number, but row {first_row + row + 1} holds "
            f"{column[row]!r}. Correct it, or leave it empty if it is missing."
        )
    return pl.Series(feature.name, numbers)
