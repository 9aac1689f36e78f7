"""The thread pool that kernels run under."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from iswerm.errors import LogError

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


def thread_count() -> int:
    """Threads to use: ISWERM_THREADS, else OMP_NUM_THREADS, else the usable cores.

    Inside a pool it is 1, so that nested maps do not multiply threads.
    """
    if getattr(_this_thread, "in_pool", False):
        return 1
    if setting := os.environ.get("ISWERM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise LogError(f"ISWERM_THREADS is {setting!r}; set it to a whole number above 0.")
        return int(setting)
    if (setting := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(int(setting), 1)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, working only a few items ahead."""
    threads = thread_count()
    if threads == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(
        threads, initializer=setattr, initargs=(_this_thread, "in_pool", True)
    )
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The garbage collector may close an abandoned map from one of its own threads.
        pool.shutdown(wait=not getattr(_this_thread, "in_pool", False), cancel_futures=True)
