"""What all figures share. They are narrow, so that their text stays legible on a phone."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from iswerm.results.table import printable

WIDTH = 4.4
"""Inches."""
INK, FAINT, LINE, ACCENT, TINT = "#1b1f24", "#57606a", "#c9d1d9", "#0b62b4", "#e3effa"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#6b5b95")
_WIDER_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Microsoft YaHei", "Malgun Gothic"),
    *("Noto Sans Devanagari", "Noto Sans Thai", "Nirmala UI", "Arial Unicode MS"),
)


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _WIDER_FONTS if name in installed)]


@contextmanager
def styled() -> Iterator[None]:
    settings: dict[Any, Any] = {
        "font.family": _fonts(),
        "font.size": 9,
        "text.color": INK,
        "text.parse_math": False,  # A label with two $ signs is not a formula.
        "text.usetex": False,
        "axes.edgecolor": LINE,
        "axes.labelcolor": FAINT,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "xtick.color": FAINT,
        "ytick.color": FAINT,
        "svg.fonttype": "none",
        "svg.hashsalt": "iswerm",
    }
    with rc_context(settings):
        yield


def canvas(height: float, left: float, bottom: float, top: float = 0.1) -> tuple[Figure, Axes]:
    """One panel inside margins in inches. A layout engine would triple the time to draw."""
    figure = Figure(figsize=(WIDTH, height))
    size = (1 - (left + 0.25) / WIDTH, 1 - (bottom + top) / height)
    axes = figure.add_axes((left / WIDTH, bottom / height, *size))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(FuncFormatter(tick))
    return figure, axes


def tick(value: float, _: object = None) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / (1e3 if letter == 'k' else size):.6g}{letter}"
    return f"{value + 0.0:,.6g}"


def wrapped(text: object, columns: int, most_lines: int = 1) -> list[str]:
    """Lines of at most `columns` narrow letters, cut short with an ellipsis."""
    lines, used = [""], 0.0
    for letter in printable(text):
        if used + _width(letter) > columns:
            if len(lines) == most_lines:
                return [*lines[:-1], lines[-1][:-1] + "…"]
            head, space, tail = lines[-1].rpartition(" ")
            lines[-1:] = [head, tail] if space and len(tail) < columns / 2 else [lines[-1], ""]
            used = sum(map(_width, lines[-1]))
        lines[-1] += letter
        used += _width(letter)
    return lines


def _width(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.75
    return 1.25 if letter.isupper() or letter in "mw@%" else 1.0
