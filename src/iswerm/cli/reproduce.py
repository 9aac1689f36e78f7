"""`iswerm reproduce`: the paper's table, figures and rates."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from iswerm.cli.output import AsJson, Scheduler, Seed, answer
from iswerm.errors import LogError

if TYPE_CHECKING:
    from iswerm.study.datasets import Dataset


class Part(StrEnum):
    table1 = "table1"
    figure1 = "figure1"
    figure2 = "figure2"
    rates = "rates"


def reproduce(
    part: Annotated[
        Part, typer.Argument(help="figure1 has the linear logger, figure2 the tree logger.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Folder for the results. A stopped run goes on from it.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="Folder of labelled tables. Default: the paper's 51 sets, from OpenML."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(help="The tables' label column. Default: class, label, target or the last."),
    ] = None,
    only: Annotated[str, typer.Option(help="Data sets to use, by name: a,b,c.")] = "",
    replicates: Annotated[int, typer.Option(help="Logs per data set.")] = 64,
    rounds: Annotated[int, typer.Option(help="Rounds in each log.")] = 100_000,
    refit_every: Annotated[
        int, typer.Option(help="Rounds between refits: 100 in the authors' code, 1 in their text.")
    ] = 100,
    auto: Annotated[
        int,
        typer.Option(help="Add a column for the weighting auto, from this many of the replicates."),
    ] = 0,
    seed: Seed = 0,
    jobs: Annotated[
        int | None, typer.Option(help="Worker processes. Default: one per core.")
    ] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Rerun the experiments of the ISWERM paper, on its data or on your own tables."""
    from iswerm.cluster import connected
    from iswerm.study.outputs import write_figure, write_tables

    if out and out.exists() and not out.is_dir():
        raise LogError(f"--out {out} is a file. Name a folder.")
    if out and data and out.resolve() == data.resolve():
        raise LogError(
            "--out is the --data folder, where results would pass for data. Name another."
        )
    shared: dict[str, Any] = {"replicates": replicates, "seed": seed, "jobs": jobs}
    if part is Part.table1:
        from iswerm.study.datasets import describe, table1

        datasets = _datasets(data, label, only)
        counts, sizes = table1(datasets), describe(datasets)
        files = write_tables(out, {"table1": counts, "datasets": sizes}) if out else []
        summary: dict[str, Any] = {"table": counts.rows(), "datasets": sizes.rows()}
        text = f"{len(datasets):,} data sets, beside the paper's 51\n{counts!r}"
    elif out is None:
        raise LogError(f"{part} needs a folder for its results: --out DIR.")
    elif part is Part.rates:
        from iswerm.study.figures import draw_rates
        from iswerm.study.rates import run_rates

        if data or label or only or auto:
            typer.echo(
                "rates makes its own data: --data, --label, --only and --auto go unused.", err=True
            )
        with connected(scheduler):
            rates = run_rates(out, rounds=rounds, refit_every=refit_every, **shared)
        files = write_tables(out, {"rates": rates.table(), "rates_slopes": rates.slopes()})
        files += write_figure(out, part, draw_rates(rates))
        summary, text = rates.to_dict(), repr(rates)
    else:
        from iswerm.study.experiment import run_experiment
        from iswerm.study.figures import draw_experiment
        from iswerm.study.replicate import Protocol

        protocol = Protocol("linear" if part is Part.figure1 else "tree", rounds, refit_every)
        datasets = _datasets(data, label, only)
        with connected(scheduler):
            done = run_experiment(datasets, protocol, out, auto_replicates=auto, **shared)
        files = write_tables(out, {part: done.table(), f"{part}_counts": done.counts()})
        files += write_figure(out, part, draw_experiment(done))
        summary, text = done.to_dict(), repr(done)

    answer(text, {"part": part.value, **summary}, as_json, files)


def _datasets(data: Path | None, label: str | None, only: str) -> list["Dataset"]:
    from iswerm.results.table import printable
    from iswerm.study.datasets import LABEL_NAMES, from_folder, from_openml

    names = [name.strip() for name in only.split(",") if name.strip()]
    if data is None:
        if label:
            raise LogError("--label is for your own tables: give their folder with --data.")
        return from_openml(names)
    datasets = from_folder(data, label, names)
    for dataset in datasets:
        if not label and dataset.label.casefold() not in LABEL_NAMES:
            note = f"{dataset.name}: the label is its last column, {dataset.label!r} (see --label)."
            typer.echo(printable(note), err=True)
    return datasets
