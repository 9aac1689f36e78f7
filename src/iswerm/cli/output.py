"""What commands print, and the guard on what they write."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from iswerm.cli.progress import end_progress
from iswerm.errors import LogError

if TYPE_CHECKING:
    from iswerm.log.core import AnyLog

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed of every random step.")]
Level = Annotated[float, typer.Option(help="The intervals' confidence level.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster.")
]

_FLAGS = (
    "action|reward|cost|propensity|order|floor|probabilities|available|cluster|row_weight|position"
    "|features|ignore|actions|action_features|reward_range|on_invalid|fill_reward|fill_propensity"
    "|format|sheet|decimal|holdout|level|seed|pessimism|max_bins|min_leaf|penalty|policy|estimator"
    "|allocation|clip|by|model|weighting|target|logger|time_weights"
)


def with_flags(message: str) -> str:
    """A message of the library, with its keywords spelled as options."""

    def flag(found: re.Match[str]) -> str:
        name, value = found[1] or found[2], (found[3] or "").strip("[]")
        value = value[1:-1] if value.startswith("'") else value
        return f"--{name.replace('_', '-')}" + (f" {shlex.quote(value)}" if found[2] else "")

    keyword = rf"`({_FLAGS})`|(?<![\w'-])({_FLAGS})=(\[[^\]]*\]|'[^']*'|\d+(?:\.\d+)?)"
    return re.sub(keyword, flag, message).replace("checks=False", "--no-checks")


def answer(
    text: str, summary: Mapping[str, Any], as_json: bool, files: Iterable[Path] = ()
) -> None:
    end_progress()
    written = [str(file) for file in files]
    if as_json:
        typer.echo(json.dumps({**summary, "files": written}, allow_nan=False))
        return
    lines = [with_flags(line) if line.startswith("Note") else line for line in text.split("\n")]
    lines += ["", f"Wrote {', '.join(written)}"] if written else []
    typer.echo("\n".join(lines).encode(sys.stdout.encoding or "utf-8", "backslashreplace"))


def with_reading(result: Any, log: "AnyLog") -> tuple[str, dict[str, Any]]:
    """A result as text and as JSON, each with the choices that were made in reading its log."""
    from iswerm.results.base import plain
    from iswerm.results.estimate import listed
    from iswerm.results.table import printable

    roles = {"order": "that of the file", **log.reading.columns}
    left_out = [f"{name} ({why})" for name, why in log.reading.left_out.items()]
    lines = [
        f"Read {len(log):,} rows with {log.n_actions:,} actions. Order: {roles.pop('order')}.",
        f"Columns: {', '.join(f'{role} = {name}' for role, name in roles.items())}." * bool(roles),
        f"Features: {listed(log.features, 12) or 'none'}.",
        f"Left out: {listed(left_out, 12)}." * bool(left_out),
    ]
    text = "\n".join(printable(line) for line in lines if line)
    summary = result.summary() if hasattr(result, "summary") else result.to_dict()
    read = {"features": list(log.features), "reading": plain(log.reading)}
    return f"{result!r}\n\n{text}", summary | read


def command_line() -> str:
    return shlex.join(["iswerm", *sys.argv[1:]])


def require_writable(output: Path | None, inputs: Iterable[Any] = ()) -> None:
    """Refuse, before any work, an output that is an input or that cannot be written."""
    if output is None:
        return
    if output.is_dir():
        raise LogError(f"{output} is a folder. Name a file to write.")
    for source in inputs:
        if output.exists() and Path(source).exists() and output.samefile(source):
            raise LogError(f"{output} is also an input, and would be overwritten. Name another.")
    if output.exists() and not output.is_file():
        return
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise LogError(f"{folder} is a file, so {output} cannot be written. Name another folder.")
    if not os.access(folder, os.W_OK):
        raise LogError(f"There is no permission to write in {folder}. Name another folder.")
