"""`iswerm demo`."""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

import iswerm
from iswerm.cli.learn import LEARNED_FILES, write_learned
from iswerm.cli.output import AsJson, Seed, answer, require_writable
from iswerm.cli.startup import import_lightgbm_alone
from iswerm.progress import stage

FOLDER = "iswerm-demo"
LOG = "demo-log.csv"
MEASURES = (
    *("alcohol", "malic acid", "ash", "alkalinity", "magnesium", "phenols", "flavanoids"),
    *("other phenols", "proanthocyanins", "colour", "hue", "absorbance", "proline"),
)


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
        from iswerm.log.writing import write_table
        from iswerm.results.table import number

        simulation = iswerm.simulate(*wines(), rounds, noise=0.5, seed=seed)
    with stage("Learning"):
        import_lightgbm_alone()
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


def wines() -> tuple[dict[str, Any], list[str]]:
    """The data of `sklearn.datasets.load_wine`, whose import would take a third of the demo."""
    import numpy as np

    spec = find_spec("sklearn")
    assert spec is not None and spec.origin is not None
    file = Path(spec.origin).parent / "datasets" / "data" / "wine_data.csv"
    *columns, kinds = np.loadtxt(file, delimiter=",", skiprows=1).T
    return dict(zip(MEASURES, columns, strict=True)), [f"cultivar {'ABC'[int(k)]}" for k in kinds]
