"""`iswerm demo`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import iswerm
from iswerm.cli.learn import LEARNED_FILES, write_learned
from iswerm.cli.output import AsJson, Seed, answer, require_writable
from iswerm.progress import stage

FOLDER = "iswerm-demo"
LOG = "demo-log.csv"


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"Default: {FOLDER}, in this folder.")
    ] = None,
    rounds: Annotated[int, typer.Option(help="Rounds of the simulated bandit.")] = 4000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn from a simulated log, and show the true value beside the interval."""
    if out is None:
        out = Path(FOLDER if os.access(".", os.W_OK) else tempfile.mkdtemp(prefix=f"{FOLDER}-"))
    for name in (*LEARNED_FILES, LOG):
        require_writable(out / name)
    with stage("Simulating a bandit (the first run also compiles, for up to half a minute)"):
        from sklearn.datasets import load_wine

        from iswerm.log.writing import write_table
        from iswerm.results.table import number

        wine = load_wine()
        features = dict(zip(wine.feature_names, wine.data.T, strict=True))
        cultivars = [f"cultivar {'ABC'[code]}" for code in wine.target]
        simulation = iswerm.simulate(features, cultivars, rounds, seed=seed)
    with stage("Learning"):
        result = iswerm.learn(simulation.log, seed=seed)
    truth = simulation.true_value(result.policy)
    assert result.value is not None
    lower, upper = result.value.lower, result.value.upper
    text = (
        f"{result!r}\n\n"
        f"The log is simulated, so the policy's true value is known: {number(truth)}, "
        f"{'inside' if lower <= truth <= upper else 'outside'} the interval {number(lower)} to "
        f"{number(upper)}.\nA bandit guessed the cultivars of scikit-learn's wines for "
        f"{rounds:,} rounds, and earned 1 for a right guess, plus noise."
    )
    files = write_learned(result, out)
    write_table([simulation.to_frame()], out / LOG)
    answer(text, result.to_dict() | {"true_value": truth}, as_json, [*files, out / LOG])
