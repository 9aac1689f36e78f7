"""Timing, and running peers in their own interpreters.

Peers pin libraries that clash with each other, so each may live in its own environment. Name
those interpreters in ISWERM_PEERS, separated as in PATH.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from iswerm.results.table import Table

__all__ = ["Timing", "geometric_mean", "measure", "peer_python", "print_table", "run_peer"]

PEER_SCRIPTS = Path(__file__).parent / "peers"


@dataclass(frozen=True)
class Timing:
    cpu: float
    wall: float
    value: Any


def measure(function: Callable[[], Any], repeats: int = 3) -> Timing:
    """The least CPU and wall seconds over `repeats` calls, with the last call's result."""
    cpu, wall = [], []
    for _ in range(repeats):
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        value = function()
        cpu.append(time.process_time() - cpu_start)
        wall.append(time.perf_counter() - wall_start)
    return Timing(min(cpu), min(wall), value)


@cache
def peer_python(package: str) -> str | None:
    """The first interpreter that has `package`, or None."""
    probe = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
    for python in [*filter(None, os.getenv("ISWERM_PEERS", "").split(os.pathsep)), sys.executable]:
        if subprocess.run([python, "-c", probe, package], check=False).returncode == 0:
            return python
    print(f"{package} is not installed in any interpreter of ISWERM_PEERS.", file=sys.stderr)
    return None


def run_peer(
    package: str,
    script: str,
    arrays: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> dict[str, Any] | None:
    """Run peers/`script`.py where `package` is installed; None if nowhere or out of time.

    The script gets an .npz file of `arrays` and `options` as JSON for its two arguments, and
    prints its result as JSON on its last line. Its name must differ from the peer's own.
    """
    if (python := peer_python(package)) is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "arrays.npz", **(arrays or {}))
        command = [python, str(PEER_SCRIPTS / f"{script}.py"), str(data), json.dumps(options)]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=timeout, cwd=folder, check=False
            )
        except subprocess.TimeoutExpired:
            print(f"{script} was stopped after {timeout} s.", file=sys.stderr)
            return None
    if done.returncode:
        raise RuntimeError(f"{script} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def print_table(rows: Iterable[Mapping[str, Any]], caption: str = "") -> None:
    records: Sequence[Mapping[str, Any]] = list(rows)
    names = dict.fromkeys(name for record in records for name in record)
    for start in range(0, len(records), 100):
        page = records[start : start + 100]
        print(Table({name: [record.get(name) for record in page] for name in names}, caption))


def run_process(arguments: Sequence[Any]) -> tuple[float, float, str]:
    """Wall seconds, peak megabytes and standard output of this Python with `arguments`."""
    # A child's peak starts from its parent's size, so a small parent stands in between.
    parent = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "done = subprocess.run([sys.executable, *sys.argv[1:]]);"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(time.perf_counter() - start, peak); sys.exit(done.returncode)"
    )
    command = [sys.executable, "-S", "-c", parent, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr[-2000:]}")
    printed, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, last.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), printed
