"""The tidy table that results print, show in notebooks and hand to data frames."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from iswerm.results.base import plain

SHOWN_ROWS = 100


def number(value: float, digits: int = 4) -> str:
    """A number for people: `digits` significant figures, without exponents for ordinary sizes."""
    if math.isnan(value):
        return "-"
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"  # Adding zero turns -0.0 into 0.0.


def printable(text: Any) -> str:
    """Users' text with its control characters spelled out, so that a terminal only shows it."""
    return "".join(
        repr(letter)[1:-1] if unicodedata.category(letter) == "Cc" else letter
        for letter in str(text)
    )


@dataclass(frozen=True, eq=False)
class Table:
    columns: Mapping[str, Sequence[Any] | np.ndarray]
    caption: str = ""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, column: str) -> list[Any]:
        return [v.item() if isinstance(v, np.generic) else v for v in self.columns[column]]

    def rows(self) -> list[dict[str, Any]]:
        values = zip(*(self[name] for name in self.columns), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in values]

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(self[name]) for name in self.columns}

    def to_polars(self) -> Any:
        import polars as pl

        return pl.DataFrame({name: self[name] for name in self.columns}, strict=False)

    def to_pandas(self) -> Any:
        import narwhals as nw

        return nw.from_dict({n: self[n] for n in self.columns}, backend="pandas").to_native()

    def __repr__(self) -> str:
        padded = []
        for name in self.columns:
            cells = [printable(name), *self._cells(name)]
            widest = max(map(_width, cells))
            gaps = [" " * (widest - _width(cell)) for cell in cells]
            pairs = (gaps, cells) if self._is_numeric(name) else (cells, gaps)
            padded.append([left + right for left, right in zip(*pairs, strict=True)])
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([*lines, *self._footer()])

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{escape(name)}</th>" for name in self.columns)
        body = "".join(
            "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>"
            for row in zip(*map(self._cells, self.columns), strict=True)
        )
        footer = "".join(f"<p>{escape(line)}</p>" for line in self._footer())
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{footer}"

    def _cells(self, name: str) -> list[str]:
        return [cell(value) for value in self[name][:SHOWN_ROWS]]

    def _is_numeric(self, name: str) -> bool:
        return all(isinstance(value, int | float | None) for value in self[name][:SHOWN_ROWS])

    def _footer(self) -> list[str]:
        more = [f"... and {len(self) - SHOWN_ROWS:,} more rows"] if len(self) > SHOWN_ROWS else []
        return [*more, self.caption] if self.caption else more


def cell(value: Any) -> str:
    if value is None:
        return "-"
    return number(value) if isinstance(value, float) else printable(value)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
