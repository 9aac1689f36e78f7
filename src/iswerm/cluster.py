"""Handing work to a Dask cluster, if the user has a client open."""

import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from iswerm.errors import LogError
from iswerm.threads import map_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE = 4
"""Seconds to wait for the scheduler, and again for its first worker."""


def active_client() -> Any:
    """The open `distributed.Client`, or None. Without one, Dask is never imported."""
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        client = distributed.default_client()
    except ValueError:
        return None
    return client if client.status == "running" else None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Keep a client of the scheduler at `address` open. None stays on this machine."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise LogError("A cluster needs Dask: install iswerm with its extra [dask].") from error
    try:
        client = Client(address, timeout=PATIENCE)
    except (OSError, ValueError) as error:
        raise LogError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, and give "
            "the address that it prints."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError as error:
            raise LogError(
                f"The scheduler at {address} has no workers. Start some with `dask worker`."
            ) from error
        yield


def map_anywhere(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function` of each item, in order: on the cluster if there is one, else in threads."""
    client = active_client()
    return map_threads(function, items) if client is None else map_cluster(client, function, items)


def map_cluster(
    client: Any, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    import cloudpickle
    from distributed import CancelledError, KilledWorker

    # As a task, the function travels once per worker, and is made again if its worker dies.
    shipped = client.submit(pickle.loads, cloudpickle.dumps(function), pure=False)
    ahead = 4 * max(sum(client.nthreads().values()), 1)
    pending: deque[Any] = deque()
    try:
        for item in items:
            pending.append(client.submit(_call, shipped, pickle.dumps(item), pure=False))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KilledWorker as error:
        raise LogError("Several workers died on the same task. Give them more memory.") from error
    except CancelledError as error:
        raise LogError("The cluster dropped the work. Is its scheduler still running?") from error


def _call(function: Callable[[Any], Result], item: bytes) -> Result:
    """Items come pickled, or Dask would search them for tasks and rebuild them."""
    return function(pickle.loads(item))
