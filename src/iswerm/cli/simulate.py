"""`iswerm simulate`."""

from pathlib import Path
from typing import Annotated

import typer

import iswerm
from iswerm.cli.output import AsJson, Seed, answer, require_writable
from iswerm.cli.reading import DecimalMark, Format, Sheet


def simulate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A table with a label column.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="Each class becomes an action.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The log: Parquet or CSV.")],
    rounds: Annotated[int, typer.Option(help="Rows to draw, with replacement.")] = 100_000,
    logger: Annotated[
        str, typer.Option(metavar="KIND", help="linear, tree or thompson.")
    ] = "linear",
    noise: Annotated[float, typer.Option(help="Of the rewards. At 0 they are 0 or 1.")] = 1.0,
    refit_every: Annotated[
        int | None, typer.Option(help="Rounds between refits. Default: 1, or 100 for trees.")
    ] = None,
    decay: Annotated[
        float, typer.Option(help="Exploration falls as t^-decay.", show_default="1/3")
    ] = 1 / 3,
    exploration: Annotated[float, typer.Option(help="Exploration in the first round.")] = 1.0,
    format: Format = None,
    sheet: Sheet = None,
    decimal: DecimalMark = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Turn a labelled table into the log of a bandit."""
    from iswerm.log.names import find_column
    from iswerm.log.tables import read_table
    from iswerm.log.writing import require_table_name, write_table
    from iswerm.results.table import number

    require_writable(out, [table])
    require_table_name(out)
    rows = read_table(table, format, sheet, decimal=decimal, labels=[label])
    simulation = iswerm.simulate(
        rows,
        find_column(label, rows.columns),
        rounds,
        logger,
        noise,
        refit_every=refit_every,
        decay=decay,
        exploration=exploration,
        seed=seed,
    )
    write_table([simulation.to_frame()], out)
    summary = simulation.to_dict()
    text = (
        f"The {logger} logger played {rounds:,} rounds among {len(summary['actions']):,} actions, "
        f"and picked the right one in a share of {number(summary['logger_value'])}."
    )
    answer(text, summary, as_json, [out])
