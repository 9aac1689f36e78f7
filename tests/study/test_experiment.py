import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import typer
from sklearn.datasets import load_iris
from typer.testing import CliRunner

from benchmarks.paper import as_array, plain_errors
from iswerm import LogError
from iswerm.cli.reproduce import reproduce
from iswerm.simulation.environment import Environment
from iswerm.study.datasets import Dataset
from iswerm.study.experiment import Experiment, run_experiment
from iswerm.study.replicate import Protocol, draw_replicate, score_weightings

X, LABELS = load_iris(return_X_y=True)
SMALL = Protocol(rounds=600)


def iris(X=X):
    return [Dataset("iris", Environment.from_labels(X, LABELS))]


def test_models_are_those_of_plain_scikit_learn():
    world = iris(X[:, :2] * [1, 0.2] - [5, 0])[0].environment
    sim, test_rows = draw_replicate(world, Protocol(rounds=2_000), 0)
    log = sim.outcomes
    columns = (sim.rows, log.action, log.reward, log.propensity, log.floor)
    plain = plain_errors(world.numbers, world.kind, columns, test_rows, tol=1e-10, max_iter=10**6)
    ours, plain = as_array(score_weightings(sim, test_rows)), as_array(plain)
    np.testing.assert_allclose(ours[:2], plain[:2], rtol=1e-6)
    np.testing.assert_allclose(ours[2], plain[2], rtol=0.15)  # Trees settle ties at random.


def test_a_stopped_run_goes_on_to_the_same_numbers(tmp_path):
    whole = run_experiment(iris(), SMALL, tmp_path / "whole", replicates=4, jobs=1)
    run_experiment(iris(), SMALL, tmp_path / "parts", replicates=3, jobs=1)
    cut, edited, _ = (tmp_path / "parts").rglob("*.json")
    cut.write_text(cut.read_text()[:40])
    edited.write_text(edited.read_text().replace('"ridge": ', '"ridge": -', 1))
    parts = run_experiment(iris(), SMALL, tmp_path / "parts", replicates=4, jobs=1)
    assert parts.resumed == 1
    np.testing.assert_array_equal(parts.errors, whole.errors)
    assert len(set(whole.errors[0, 0, 0])) == 4


def test_worker_count_changes_nothing(tmp_path):
    one, two = (
        run_experiment(iris(), SMALL, tmp_path / f"{n}", replicates=4, jobs=n) for n in (1, 2)
    )
    np.testing.assert_array_equal(one.errors, two.errors)


def test_saved_replicates_serve_only_the_same_protocol_and_data(tmp_path):
    def resumed(datasets, protocol, seed=0):
        return run_experiment(datasets, protocol, tmp_path, replicates=1, seed=seed, jobs=1).resumed

    assert [resumed(iris(), SMALL), resumed(iris(), SMALL)] == [0, 1]
    for change in ({"rounds": 601}, {"refit_every": 1}, {"logger": "tree"}):
        assert resumed(iris(), replace(SMALL, **change)) == 0
    assert resumed(iris(), SMALL, seed=1) == 0
    assert resumed(iris(X + np.eye(150, 4)), SMALL) == 0
    assert resumed([Dataset("iris", Environment.from_labels(X, LABELS[::-1]))], SMALL) == 0


@pytest.mark.parametrize(
    "features",
    [None, np.column_stack([X, X]) * 1e9, X + 1.7e15, X * 1e-200],
    ids=["none", "huge twins", "timestamps", "tiny"],
)
def test_awkward_tables_give_finite_errors(features, tmp_path):
    done = run_experiment(iris(features), SMALL, tmp_path, replicates=2, jobs=1)
    assert np.isfinite(done.errors).all()


def test_a_win_needs_both_standard_errors_together():
    errors = np.empty((4, 3, 2, 2))
    errors[:, :, 0] = [9, 11]  # Mean 10, standard error 1.
    errors[:, :, 1] = np.array([13.1, 12.9, 7.1, 6.9])[:, None, None] + [-2, 2]
    done = Experiment(SMALL, 0, tuple("abcd"), ("iswerm", "mrdr"), errors, np.zeros((4, 2)), 0)
    assert done.outcomes("ridge", "mrdr").tolist() == [1, 0, 0, -1]
    assert [done.counts()[name][0] for name in ("wins", "losses", "ties")] == [1, 1, 2]


def run(*arguments):
    app = typer.Typer()
    app.command()(reproduce)
    return CliRunner().invoke(app, [str(part) for part in arguments], catch_exceptions=False)


def test_command_writes_the_table_and_the_figure(tmp_path):
    pl.DataFrame(X).with_columns(kind=LABELS).write_csv(tmp_path / "=iris.csv")
    out, options = tmp_path / "out", ["--replicates", 2, "--rounds", 600, "--jobs", 1, "--auto", 1]
    result = run("figure2", "--data", tmp_path, "--out", out, "--json", *options)
    summary = json.loads(result.stdout)
    assert (summary["logger"], len(summary["counts"])) == ("tree", 21)
    assert "last column, 'kind'" in result.stderr
    table = pl.read_csv(out / "figure2.csv")
    assert (table.height, table["dataset"][0]) == (24, "'=iris")
    assert table.filter(weighting="auto")["replicates"].to_list() == [1, 1, 1]
    assert (out / "figure2.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in (out / "figure2.svg").read_text()
    assert "1 data set" in run("table1", "--data", tmp_path).stdout
    with pytest.raises(LogError, match="--out is the --data folder"):
        run("figure1", "--data", tmp_path, "--out", tmp_path)
    with pytest.raises(LogError, match="replicates is 0"):
        run("figure1", "--data", tmp_path, "--out", out, "--replicates", 0)
