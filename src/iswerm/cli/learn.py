"""`iswerm learn` and `iswerm fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import iswerm
from iswerm.cli.output import (
    AsJson,
    Level,
    Seed,
    answer,
    command_line,
    require_writable,
    with_reading,
)
from iswerm.cli.reading import LogOptions, is_saved, policy_of, reads_log
from iswerm.cli.startup import import_lightgbm_alone
from iswerm.progress import stage

if TYPE_CHECKING:
    from iswerm.results.learned import Learned

LEARNED_FILES = ("policy.json", "report.html")


@reads_log
def learn(
    source: LogOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write policy.json and report.html here.")
    ] = None,
    policy: Annotated[
        str, typer.Option(metavar="KIND", help="auto, constant, linear, tree, boosted or blend.")
    ] = "auto",
    depth: Annotated[int, typer.Option(help="Of a tree: exact up to 3, look-ahead up to 6.")] = 2,
    holdout: Annotated[
        float, typer.Option(help="The share of rows, from the end, that certify the policy.")
    ] = 0.25,
    baseline: Annotated[str, typer.Option(metavar="SPEC", help="The policy to beat.")] = "logger",
    scores: Annotated[
        str, typer.Option(metavar="KIND", help="auto, ipw (the paper's) or dr (doubly robust).")
    ] = "auto",
    time_weights: Annotated[
        bool, typer.Option("--time-weights", help="Weigh each round by the floor.")
    ] = False,
    pessimism: Annotated[float, typer.Option(help="Shun seldom tried actions; try 1.")] = 0.0,
    min_leaf: Annotated[int, typer.Option(help="The fewest rows in a tree's leaf.")] = 1,
    max_bins: Annotated[
        str, typer.Option(metavar="N", help="Bins per feature of a tree: auto, none or a number.")
    ] = "auto",
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the tree search.")] = None,
    sql: Annotated[
        bool, typer.Option("--sql", help="Also write a tree as policy.sql, a CASE expression.")
    ] = False,
    level: Level = 0.95,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn a policy, and say whether it beats the logger."""
    if sql and (out is None or policy not in ("tree", "constant")):
        raise iswerm.LogError("--sql needs --out and --policy tree.")
    inputs = [*source.files(), *filter(is_saved, [baseline])]
    if out:
        for path in _learned_paths(out, sql):
            require_writable(path, inputs)
    rival, log = policy_of(baseline), source.open([baseline])
    bins = int(max_bins) if max_bins.isdecimal() else None if max_bins == "none" else max_bins
    with stage("Learning"):
        if log.features and policy not in ("constant", "linear"):
            import_lightgbm_alone()
        result = iswerm.learn(
            log,
            policy,
            holdout,
            rival,
            depth=depth,
            scores=scores,
            time_weights=time_weights,
            pessimism=pessimism,
            min_leaf=min_leaf,
            max_bins=bins,
            time_limit=time_limit,
            level=level,
            seed=seed,
        )
    text, summary = with_reading(result, log)
    if out is None:
        answer(f"{text}\n\nTo keep the policy and get a report, add --out DIR.", summary, as_json)
    else:
        answer(text, summary, as_json, write_learned(result, out, sql))


def write_learned(result: "Learned", out: Path, sql: bool = False) -> list[Path]:
    """The files change together, once all are made."""
    from contextlib import ExitStack

    from iswerm.files import replacing

    paths = _learned_paths(out, sql)
    with stage("Writing the report"), ExitStack() as stack:
        scratch = [stack.enter_context(replacing(path)) for path in paths]
        result.save(scratch[0])
        result.report(scratch[1], command_line())
        if sql:
            scratch[2].write_text(result.policy.to_sql() + "\n", encoding="utf-8")
    return paths


@reads_log
def fit(
    source: LogOptions,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model here.")] = None,
    model: Annotated[
        str,
        typer.Option(metavar="KIND", help="auto, linear, ridge, lasso, logistic, tree or boosted."),
    ] = "auto",
    weighting: Annotated[
        str, typer.Option(metavar="KIND", help="auto, iswerm, or another of the paper's seven.")
    ] = "auto",
    target: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="The policy on whose actions it should be right."),
    ] = None,
    penalty: Annotated[float | None, typer.Option(help="Default: by cross-validation.")] = None,
    min_leaf: Annotated[int | None, typer.Option(help="Default: by validation.")] = None,
    coefficients: Annotated[
        bool, typer.Option("--coefficients", help="Print the coefficients of a linear model.")
    ] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a model of each action's mean reward."""
    from iswerm.results.base import plain
    from iswerm.rewards.model import LINEAR_FAMILY

    if coefficients and model not in LINEAR_FAMILY:
        raise iswerm.LogError("--coefficients needs --model linear, ridge, lasso or logistic.")
    require_writable(out, [*source.files(), *filter(None, [target])])
    goal, log = policy_of(target), source.open([target])
    with stage("Fitting"):
        if log.features and (weighting == "auto" or model in ("auto", "boosted")):
            import_lightgbm_alone()
        fitted = iswerm.fit(
            log, model, weighting, goal, penalty=penalty, min_leaf=min_leaf, seed=seed
        )
    text, summary = with_reading(fitted, log)
    if coefficients:
        table = fitted.coefficients()
        text, summary["coefficients"] = f"{text}\n\n{table!r}", plain(table.rows())
    if out is not None:
        fitted.save(out)
    answer(text, summary, as_json, filter(None, [out]))


def _learned_paths(out: Path, sql: bool) -> list[Path]:
    names = [*LEARNED_FILES, "policy.sql"] if sql else LEARNED_FILES
    return [out / name for name in names]
