"""A real Dask cluster of two worker processes on the loopback interface."""

import json
import os
import signal
import socket

import pytest
from distributed import Client, LocalCluster
from parted_logs import shop_table, write_parts
from sklearn.datasets import load_iris
from typer.testing import CliRunner

import iswerm
from iswerm.cli import app
from iswerm.cluster import connected
from iswerm.log import scan
from iswerm.log.blocks import map_blocks
from iswerm.simulation.environment import Environment
from iswerm.study.datasets import Dataset
from iswerm.study.experiment import run_experiment
from iswerm.study.replicate import Protocol

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_CELLS", 50_000)
    return write_parts(shop_table(140_000), tmp_path / "log")


def test_a_cluster_gives_the_results_of_one_machine(address, folder):
    def results():
        log = iswerm.scan_log(folder)
        learned = iswerm.learn(log, "linear")
        found = (iswerm.compare(log, "each"), iswerm.diagnose(log), learned, learned.policy)
        processes = set(map_blocks(lambda _: os.getpid(), log, ""))
        return [result.to_dict() for result in found], processes

    alone, here = results()
    with connected(address):
        together, there = results()
    assert together == alone
    assert here == {os.getpid()} and here.isdisjoint(there)


def test_a_worker_that_is_killed_midway_changes_nothing(address, folder, tmp_path):
    log, mark, home = iswerm.scan_log(folder), tmp_path / "killed", os.getpid()

    def policy(rows):
        if os.getpid() != home and len(rows) > 1 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ["email" if age and age > 50 else "call" for age in rows["age"]]

    alone = iswerm.evaluate(log, policy)
    with Client(address):
        assert iswerm.evaluate(log, policy).to_dict() == alone.to_dict()
    assert mark.exists()


def test_commands_take_a_scheduler(address, folder, tmp_path):
    def run(*arguments):
        done = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    iswerm.learn(iswerm.scan_log(folder)[:5000], "linear").save(saved := tmp_path / "policy.json")
    for line in (
        ["evaluate", folder, "--policy", saved],
        ["predict", saved, folder, "--explore", 0.2, "--out", tmp_path / "actions.parquet"],
    ):
        assert run(*line, "--scheduler", address) == run(*line)


def test_the_study_gives_the_same_numbers(address, tmp_path):
    iris = [Dataset("iris", Environment.from_labels(*load_iris(return_X_y=True)))]
    alone = run_experiment(iris, Protocol(rounds=500), tmp_path / "a", replicates=2, jobs=1)
    with connected(address):
        together = run_experiment(iris, Protocol(rounds=500), tmp_path / "b", replicates=2)
    assert together.errors.tolist() == alone.errors.tolist()


def test_an_unreachable_scheduler_is_named():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(iswerm.LogError, match=f"answers at {address}"), connected(address):
            pass
