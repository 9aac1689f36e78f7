"""Progress of long work. The library is silent; the command line plugs in a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Display = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(items: Iterable[Item], what: str, total: int | None = None) -> Iterable[Item]:
    """Pass `items` through, telling the display, if there is one, how far `what` has come."""
    display = _display.get()
    return items if display is None else display(items, what, total)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def stage(what: str) -> Iterator[None]:
    """Name work whose steps cannot be counted."""
    for _ in track(iter([None]), what):
        yield
