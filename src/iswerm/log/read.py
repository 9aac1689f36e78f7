"""A log from a file or from a data frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from iswerm.files import PathLike
from iswerm.log.build import finish
from iswerm.log.core import Log
from iswerm.log.frames import as_polars, flattened
from iswerm.log.layout import Plan
from iswerm.log.options import Options
from iswerm.log.source import TABLE_FORMATS, existing, find_format
from iswerm.log.tables import read_table


def read_log(
    path: PathLike,
    *,
    format: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> Log:
    """Read a log from CSV, TSV, Parquet, JSON Lines, Excel or one of Vowpal Wabbit's formats.

    `columns` are the fields of `iswerm.log.options.Options`. Columns called action, reward or
    cost, and propensity need not be named. The format is found from the file, which may be gzipped.
    """
    options, file = Options.of(**columns), existing(path)
    format = find_format(file, format)
    if format not in TABLE_FORMATS:
        from iswerm.log.vw.read import read_vw

        return read_vw(file, format, options)
    return _from_table(read_columns(file, options, format, sheet, decimal), options)


def from_frame(frame: Any, **columns: Any) -> Log:
    options = Options.of(**columns)
    table = as_polars(frame, _label_columns(options))
    return _from_table(flattened(table, list_columns(options)), options)


def read_columns(
    path: PathLike,
    options: Options,
    format: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    text: Sequence[str] = (),
) -> Any:
    """`read_table`, with each column typed as its role in `options` demands, or as `text`."""
    outcome = _names(options.reward, options.cost) or ["reward", "cost"]
    return read_table(
        path,
        format,
        sheet,
        decimal=decimal,
        labels=_label_columns(options),
        text=[*list_columns(options), *text],
        expected=outcome + (_names(options.propensity) or ["propensity"]),
    )


def list_columns(options: Options) -> list[str]:
    """The columns that may hold a list on each row."""
    return _names(options.available, options.probabilities)


def with_action_table(options: Options) -> Options:
    """`options` with the table of action features read, if it was given as a path."""
    given = options.action_features
    if not isinstance(given, str) and not hasattr(given, "__fspath__"):
        return options
    return replace(options, action_features=read_table(given, labels=_label_columns(options)))


def _from_table(table: Any, options: Options) -> Log:
    plan = Plan.of(table, with_action_table(options))
    return finish(*plan.layout(plan.survey(table)).convert(table), options)


def _label_columns(options: Options) -> list[str]:
    return (_names(options.action) or ["action"]) + _names(options.cluster, options.keep)


def _names(*given: Any) -> list[str]:
    """The column names among options that are one name, several, or something else."""
    groups = (list(g.values()) if isinstance(g, Mapping) else g for g in given)
    flat = (name for g in groups for name in (g if isinstance(g, list | tuple) else [g]))
    return [name for name in flat if isinstance(name, str)]
