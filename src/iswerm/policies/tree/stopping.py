"""Ending a search early, at a time limit or on Ctrl-C."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")


class Stopped(Exception):
    """The search was told to end."""


class Stop:
    def __init__(self) -> None:
        self.flag = np.zeros(1, np.uint8)
        """An array, so that kernels can watch it."""

    def set(self) -> None:
        self.flag[0] = 1

    def check(self) -> None:
        if self.flag[0]:
            raise Stopped


def run_stoppable(search: Callable[[Stop], Result], seconds: float | None) -> Result:
    """Run `search`, and set its `Stop` after `seconds` or on Ctrl-C.

    Only the main thread hears Ctrl-C, and not while it is in a kernel. So it only waits.
    """
    stop = Stop()
    timer = threading.Timer(min(seconds or 0, threading.TIMEOUT_MAX), stop.set)
    worker = ThreadPoolExecutor(1)
    try:
        if seconds is not None:
            timer.start()
        if threading.current_thread() is not threading.main_thread():
            return search(stop)
        running = worker.submit(copy_context().run, search, stop)
        while True:  # On Windows a wait without a timeout is deaf to Ctrl-C.
            try:
                return running.result(0.1)
            except TimeoutError:
                if running.done():
                    return running.result()
    finally:
        stop.set()
        timer.cancel()
        worker.shutdown(wait=False)
