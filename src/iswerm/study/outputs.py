"""The files that a part of the study leaves in its folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from iswerm.files import replacing
from iswerm.log.writing import write_table
from iswerm.results.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_tables(out: Path, tables: Mapping[str, Table]) -> list[Path]:
    paths = [out / f"{name}.csv" for name in tables]
    for path, table in zip(paths, tables.values(), strict=True):
        write_table([table.to_polars().fill_nan(None)], path)
    return paths


def write_figure(out: Path, name: str, figure: "Figure") -> list[Path]:
    paths = [out / f"{name}.{ending}" for ending in ("png", "svg")]
    for path in paths:
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=100)
    return paths
