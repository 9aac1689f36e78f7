"""Progress on standard error: a bar on a terminal, a line now and then elsewhere."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from iswerm.progress import shown_by

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""
SECONDS_PER_LINE = 5.0


@dataclass(eq=False)
class _Stage:
    what: str
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        return f"{self.what}: {self.done:,} of {self.total:,}" if self.total else f"{self.what}..."


class _Ticker(threading.Thread):
    """Draws from a thread of its own, so that it moves while Numba compiles or a model trains."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.stages: list[_Stage] = []
        self.ended = threading.Event()

    def track(self, items: Iterable[Any], what: str, total: int | None) -> Iterator[Any]:
        self.stages.append(stage := _Stage(what, len(items) if isinstance(items, Sized) else total))
        try:
            for item in items:
                yield item
                stage.done += 1
        finally:
            with suppress(ValueError):
                self.stages.remove(stage)

    def current(self) -> _Stage:
        """The outermost stage with steps to count."""
        stages = [_Stage("Working"), *self.stages]
        return next((stage for stage in stages if (stage.total or 0) > 1), stages[-1])

    def run(self) -> None:
        if self.ended.wait(QUIET_SECONDS):
            return
        if sys.stderr.isatty():
            self._draw_bar()
            return
        started = time.monotonic() - QUIET_SECONDS
        while not self.ended.is_set():
            elapsed = time.monotonic() - started
            print(f"[{elapsed:.0f} s] {self.current()}", file=sys.stderr, flush=True)
            self.ended.wait(max(SECONDS_PER_LINE, elapsed / 10))

    def _draw_bar(self) -> None:
        from rich import console, progress

        columns = (progress.SpinnerColumn(), "{task.description}", progress.BarColumn())
        screen = console.Console(stderr=True)
        with progress.Progress(
            *columns, console=screen, transient=True, redirect_stdout=False
        ) as bar:
            shown, task = None, None
            while not self.ended.wait(0.1):
                if (stage := self.current()).total != shown or task is None:
                    if task is not None:
                        bar.remove_task(task)
                    shown, task = stage.total, bar.add_task("", total=stage.total)
                bar.update(task, description=str(stage), completed=stage.done)


_tickers: list[_Ticker] = []


@contextmanager
def shown_progress() -> Iterator[None]:
    _tickers.append(ticker := _Ticker())
    ticker.start()
    try:
        with shown_by(ticker.track):
            yield
    finally:
        end_progress()


def end_progress() -> None:
    """Clear the bar, before an answer is printed."""
    while _tickers:
        ticker = _tickers.pop()
        ticker.ended.set()
        ticker.join()
