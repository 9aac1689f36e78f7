"""The options that say how to read a log, which several commands share."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from iswerm.cli.output import Scheduler
from iswerm.errors import NeedsMemory

if TYPE_CHECKING:
    from iswerm.log.core import AnyLog

LARGE_FILE = 1 << 28
"""A Parquet file of more bytes is read in parts."""


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


Format = Annotated[
    str | None,
    _option("NAME", "csv, parquet, arrow, jsonl, xlsx, vw, vw-eval, vw-adf or dsjson, if unclear."),
]
Sheet = Annotated[str | None, _option("NAME", "The sheet of a workbook.")]
DecimalMark = Annotated[str | None, _option("MARK", "The decimal mark, where 1,234 is unclear.")]
Available = Annotated[
    str | None, _option("COLUMNS", "A list of the actions on offer, or a 0/1 column for each.")
]


@dataclass(frozen=True)
class LogOptions:
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file, a folder or a quoted pattern.")]
    action: Annotated[str | None, _option("COLUMN", "The action taken.")] = None
    reward: Annotated[str | None, _option("COLUMN", "Its reward.")] = None
    cost: Annotated[str | None, _option("COLUMN", "Its cost, in place of a reward.")] = None
    propensity: Annotated[
        str | None, _option("COLUMN", "Its probability. Also a number, or 'estimate'.")
    ] = None
    features: Annotated[
        list[str] | None, _option("A,B", "Default: the rest, less identifiers and times.")
    ] = None
    ignore: Annotated[list[str] | None, _option("A,B", "Columns that are not features.")] = None
    order: Annotated[str | None, _option("COLUMN", "The time of each decision.")] = None
    floor: Annotated[
        str | None, _option("COLUMN", "The least probability of any action. Also a number.")
    ] = None
    probabilities: Annotated[
        str | None, _option("COLUMNS", "Of every action; with two, of action 1.")
    ] = None
    available: Available = None
    actions: Annotated[str | None, _option("A,B", "All the actions, or their number.")] = None
    action_features: Annotated[str | None, _option("FILE", "A table of the actions.")] = None
    reward_range: Annotated[str | None, _option("LOW,HIGH", "Limits known in advance.")] = None
    cluster: Annotated[str | None, _option("COLUMN", "The user behind repeated rows.")] = None
    row_weight: Annotated[str | None, _option("COLUMN", "Events that a row stands for.")] = None
    position: Annotated[str | None, _option("COLUMN", "The slot on the page.")] = None
    on_invalid: Annotated[str, _option("error|drop", "What to do with a faulty row.")] = "error"
    fill_reward: Annotated[float | None, _option("NUMBER", "For a missing reward.")] = None
    fill_propensity: Annotated[float | None, _option("NUMBER", "For a faulty propensity.")] = None
    checks: Annotated[bool, typer.Option(help="Refuse a log that cannot be true.")] = True
    format: Format = None
    sheet: Sheet = None
    decimal: DecimalMark = None
    scheduler: Scheduler = None

    def files(self) -> list[Any]:
        """Everything that is read."""
        from iswerm.log.parts import find_files

        return [*find_files(self.log), *filter(None, [self.action_features])]

    def open(self, policies: Iterable[str | None] = (), by: str | None = None) -> "AnyLog":
        """The log, with the columns that `policies` and `by` name."""
        import iswerm
        from iswerm.log.parts import is_in_parts
        from iswerm.log.source import TABLE_FORMATS, existing, find_format

        given = {field.name: getattr(self, field.name) for field in fields(self)}
        del given["log"], given["scheduler"]
        for name in ("features", "ignore"):
            given[name] = names(",".join(given[name])) if given[name] else None
        for name in ("probabilities", "available", "reward_range"):
            given[name] = None if given[name] is None else names(given[name])
        if self.actions is not None:
            given["actions"] = (
                int(self.actions) if self.actions.isdecimal() else names(self.actions)
            )
        specs = ((spec or "").partition(":") for spec in policies)
        given["keep"] = [name for kind, _, name in specs if kind.lower() == "column" and name]
        given["groups"] = () if by is None else (by,)
        if not (in_parts := is_in_parts(self.log)):
            kind = find_format(file := existing(self.log), self.format)
            in_parts = self.scheduler is not None and kind in TABLE_FORMATS
            if kind == "parquet" and file.stat().st_size > LARGE_FILE and not in_parts:
                with suppress(NeedsMemory):
                    return iswerm.scan_log(self.log, **given)
        return (iswerm.scan_log if in_parts else iswerm.read_log)(self.log, **given)


def names(text: str) -> list[str]:
    """A list with commas. Double quotes keep a comma inside a name."""
    import csv

    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name]


def policy_of(spec: str | None) -> Any:
    """A word that names a policy as it is, and a saved one loaded."""
    import iswerm

    if spec is None or not is_saved(spec):
        return spec
    from iswerm.policies.policy import LearnedPolicy

    saved = iswerm.load(spec)
    return saved if isinstance(saved, LearnedPolicy) else LearnedPolicy.following(saved)


def is_saved(spec: str) -> bool:
    if spec.partition(":")[0].lower() in ("uniform", "logger", "each", "always", "column"):
        return False
    return Path(spec).exists() or bool(Path(spec).suffix)


def reads_log(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `LogOptions` as options, gathered in its first argument."""
    shared = inspect.signature(LogOptions).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @wraps(command)
    def run(**given: Any) -> None:
        from iswerm.cluster import connected

        options = LogOptions(**{name: given.pop(name) for name in shared})
        with connected(options.scheduler):
            command(options, **given)

    merged = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in merged}
    return run
