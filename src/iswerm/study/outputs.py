"""The files that a part of the study leaves in its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from iswerm.files import replacing
from iswerm.results.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_tables(out: Path, tables: Mapping[str, Table]) -> list[Path]:
    import polars as pl

    paths = [out / f"{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        frame = table.to_polars().fill_nan(None)
        # A spreadsheet would run a name that begins like a formula.
        frame = frame.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1"))
        with replacing(path) as scratch:
            frame.write_csv(scratch)
    return paths


def write_figure(out: Path, name: str, figure: "Figure") -> list[Path]:
    paths = [out / f"{name}.{ending}" for ending in ("png", "svg")]
    for path in paths:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=100)
    return paths
