"""The command line. Its modules import the library only when a command runs."""

import sys
from typing import Annotated

import typer

from iswerm import __version__
from iswerm.cli.demo import demo
from iswerm.cli.evaluate import diagnose, evaluate
from iswerm.cli.learn import fit, learn
from iswerm.cli.output import with_flags
from iswerm.cli.predict import predict
from iswerm.cli.progress import shown_progress
from iswerm.cli.reproduce import reproduce
from iswerm.cli.simulate import simulate
from iswerm.cli.startup import prepare_process
from iswerm.errors import LogError

# Rich's help pages take longer to import than everything else together.
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (demo, learn, evaluate, diagnose, fit, predict, simulate, reproduce):
    app.command()(command)


@app.callback(invoke_without_command=True, no_args_is_help=True)
def _start(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A reward model, a better policy and an honest interval from the log of a bandit."""
    if version:
        typer.echo(f"iswerm {__version__}")
        raise typer.Exit


def main() -> None:
    prepare_process()
    try:
        with shown_progress():
            app(prog_name="iswerm")
    except LogError as error:
        _fail(with_flags(str(error)))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _fail("Out of memory. Give the log as a folder of Parquet files, which is read in parts.")


def _fail(message: str) -> None:
    from iswerm.results.table import printable

    typer.echo(f"Error: {printable(message)}", err=True)
    sys.exit(2)
