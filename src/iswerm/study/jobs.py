"""Running replicates in parallel, each saved as it ends so that a stopped run can go on."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from iswerm import __version__
from iswerm.cluster import active_client, map_cluster
from iswerm.errors import LogError
from iswerm.files import PathLike, replacing
from iswerm.progress import track

MAX_REPLICATES = 10_000


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]
    """Called with `arguments` and then a seed. It returns plain JSON values."""
    arguments: tuple[Any, ...]
    identity: str
    """Names the function and its arguments. A saved result serves only the same identity."""
    seed: int


@dataclass(frozen=True)
class Finished:
    values: list[Any]
    cpu_seconds: list[float]
    """What each job took when it ran, in this run or an earlier one."""
    resumed: int


def seed_for(*parts: object) -> int:
    """A seed that depends on nothing else, such as the order of work or the other data sets."""
    return int(_digest(*parts), 16)


def run_jobs(jobs: Sequence[Job], out: PathLike, what: str, workers: int | None = None) -> Finished:
    """Do the jobs that `out` holds no result for, on an open Dask client or through joblib."""
    from joblib import Parallel, delayed

    if workers is not None and workers < 1 and workers != -1:
        raise LogError(f"jobs is {workers}; give a number of workers, or -1 for one per core.")
    folder = Path(out) / "replicates"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / _digest(__version__, job.identity) / f"{job.seed:x}.json" for job in jobs]
    records = [_saved(path) for path in paths]
    missing = [index for index, record in enumerate(records) if not record]
    numbered = ((index, jobs[index]) for index in missing)
    if (client := active_client()) is not None:
        results = map_cluster(client, _timed, numbered)
    else:
        # Arrays that joblib maps into memory are read-only, and Numba would compile anew for them.
        parallel = Parallel(n_jobs=workers or -1, return_as="generator_unordered", max_nbytes=None)
        results = parallel(map(delayed(_timed), numbered))
    for index, record in track(results, what, len(missing)):
        records[index] = record
        with replacing(paths[index]) as scratch:
            scratch.write_text(json.dumps({"record": record, "check": _digest(record)}))
    values, seconds = ([record[key] for record in records] for key in ("value", "cpu_seconds"))
    return Finished(values, seconds, len(jobs) - len(missing))


def _timed(numbered: tuple[int, Job]) -> tuple[int, dict[str, Any]]:
    index, job = numbered
    # Sums that BLAS splits among threads would round differently for each number of workers.
    with _thread_pools().limit(limits=1):
        start = time.process_time()
        value = job.function(*job.arguments, job.seed)
        return index, {"value": value, "cpu_seconds": time.process_time() - start}


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _saved(path: Path) -> dict[str, Any]:
    """The record at `path`, or nothing if it is absent or damaged."""
    try:
        saved = json.loads(path.read_text())
        return saved["record"] if saved["check"] == _digest(saved["record"]) else {}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
