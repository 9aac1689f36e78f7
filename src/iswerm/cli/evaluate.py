"""`iswerm evaluate` and `iswerm diagnose`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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

if TYPE_CHECKING:
    from iswerm.log.core import AnyLog

Report = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write an HTML page.")]
SPECS = "uniform, logger, always:ACTION, each, column:NAME or a saved policy"


@reads_log
def evaluate(
    source: LogOptions,
    policy: Annotated[list[str], typer.Option(metavar="SPEC", help=f"{SPECS}. May be repeated.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Estimate the gain over this policy.")
    ] = None,
    estimator: Annotated[
        str, typer.Option(metavar="NAME", help="auto, stabilized, betting, ipw, snipw, aipw or dm.")
    ] = "auto",
    anytime: Annotated[
        bool, typer.Option("--anytime", help="An interval that holds however often you look.")
    ] = False,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also per group.")] = None,
    clip: Annotated[float | None, typer.Option(help="Raise smaller propensities to this.")] = None,
    allocation: Annotated[
        str, typer.Option(metavar="NAME", help="auto, constant, two_point or trailing.")
    ] = "auto",
    level: Level = 0.95,
    report: Report = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Estimate what policies are worth, with intervals that hold on adaptive logs."""
    require_writable(report, [*source.files(), *policy, *filter(None, [baseline])])
    policies, rival = [policy_of(spec) for spec in policy], policy_of(baseline)
    log = source.open([*policy, baseline], by)
    result = iswerm.compare(
        log,
        [_named(one, spec, log) for one, spec in zip(policies, policy, strict=True)],
        estimator,
        level,
        _named(rival, baseline, log),
        anytime=anytime,
        by=by,
        clip=clip,
        allocation=allocation,
        path=report is not None,
        seed=seed,
    )
    if report is not None:
        result.report(report, command_line(), None if log.order_fault else iswerm.diagnose(log))
    answer(*with_reading(result, log), as_json, filter(None, [report]))


@reads_log
def diagnose(
    source: LogOptions,
    policy: Annotated[
        str | None, typer.Option(metavar="SPEC", help="For this policy, not for every action.")
    ] = None,
    level: Level = 0.95,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Say how well a log explored, and what it can answer."""
    require_writable(report, [*source.files(), *filter(None, [policy])])
    target, log = policy_of(policy), source.open([policy])
    result = iswerm.diagnose(log, _named(target, policy, log), level=level)
    if report is not None:
        result.report(report, command_line())
    answer(*with_reading(result, log), as_json, filter(None, [report]))


def _named(policy: Any, spec: str | None, log: "AnyLog") -> Any:
    """A saved policy goes by the name of its file."""
    from iswerm.log.targets import resolve

    return replace(resolve(policy, log), name=spec) if spec and is_saved(spec) else policy
