"""The figures of a result."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from iswerm.errors import LogError
from iswerm.report.style import ACCENT, COLOURS, FAINT, LINE, TINT, canvas, styled, tick, wrapped
from iswerm.report.tree import draw_tree
from iswerm.results.comparison import Comparison
from iswerm.results.diagnosis import Diagnosis
from iswerm.results.estimate import Estimate
from iswerm.results.learned import Learned
from iswerm.results.table import number

MOST_INTERVALS = 13
MOST_FEATURES = 8


def plot(result: Any, kind: str | None = None) -> Figure:
    makers = figures_of(result)
    if kind is not None and kind not in makers:
        raise LogError(f"This result has no plot {kind!r}. It has: {', '.join(makers)}.")
    with styled():
        return makers[kind or next(iter(makers))]()


def figures_of(result: Any) -> dict[str, Callable[[], Figure]]:
    if isinstance(result, Diagnosis):
        drawers = {"shares": _shares, "exploration": _exploration, "weights": _weights}
        return {kind: partial(draw, result) for kind, draw in drawers.items()}
    makers: dict[str, Callable[[], Figure]] = {}
    if estimates := estimates_of(result):
        makers["values"] = partial(_intervals, shown_estimates(estimates))
    if (main := followed(result)) is not None:
        makers["path"] = partial(_path, main)
    if isinstance(result, Learned):
        if result.policy.kind != "constant":
            makers["tree"] = partial(draw_tree, result.explanation.tree)
        if result.explanation.is_imitation and result.explanation.importance:
            makers["importance"] = partial(_importance, result.explanation.importance)
        if result.diagnosis is not None:
            makers |= figures_of(result.diagnosis)
    return makers


def estimates_of(result: Any) -> list[Estimate]:
    """All that a result sets side by side, the one that it is about first."""
    if isinstance(result, Learned):
        found = result.certificate
        return [] if found is None else [found.value, *found.rivals]
    if isinstance(result, Comparison):
        named = {estimate.policy: estimate for estimate in result.estimates}
        return [named[rank.policy] for rank in result.ranking]
    return [result] if isinstance(result, Estimate) else []


def shown_estimates(estimates: Sequence[Estimate]) -> list[Estimate]:
    """All if they are few. Else the first, the logger, uniform, and those surest to be good."""
    if len(estimates) <= MOST_INTERVALS:
        return list(estimates)

    def place(estimate: Estimate) -> tuple[bool, float, float]:
        always = estimate is estimates[0] or estimate.policy in ("logger", "uniform")
        surest = estimate.upper if estimate.quantity == "cost" else -estimate.lower
        return (False, 0, 0) if always else (True, surest, -estimate.effective_sample_size)

    return sorted(estimates, key=place)[:MOST_INTERVALS]


def followed(result: Any) -> Estimate | None:
    """The estimate whose interval is drawn over the rounds."""
    main = result.gain if isinstance(result, Learned) else next(iter(estimates_of(result)), None)
    return main if main is not None and main.path is not None and main.path.rows[1:] else None


def _limits(values: Sequence[float]) -> tuple[float, float]:
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    room = 0.06 * (max(finite) - min(finite)) or 0.1 * abs(finite[0]) or 1.0
    return min(finite) - room, max(finite) + room


def _intervals(estimates: Sequence[Estimate]) -> Figure:
    first = estimates[0]
    rows = [(estimate.policy, estimate) for estimate in estimates]
    if len(rows) == 1:
        rows += [(f"{first.by}: {name}", part) for name, part in first.groups.items()][:24]
    figure, axes = canvas(0.42 * len(rows) + 0.65, 0.25, 0.5)
    # An interval far wider than the first runs off the edge, or it would squeeze all the others.
    reach = 4 * (first.upper - first.lower)
    ends = [
        end
        for _, one in rows
        for end in (one.value, one.lower, one.upper)
        if not abs(end - one.value) > reach
    ]
    low, high = _limits(ends + [0.0] * (first.baseline is not None))
    for row, (name, one) in enumerate(rows):
        colour, place = (FAINT if row else ACCENT), axes.get_yaxis_transform()
        figures = "no data" if math.isnan(one.value) else number(one.value, 3)
        label = wrapped(name.replace("always:", "always ", 1), 42)[0]
        axes.text(0, row - 0.2, label, transform=place, weight="normal" if row else "bold")
        axes.text(1, row - 0.2, figures, transform=place, ha="right", color=colour)
        span = [max(one.lower, low), min(one.upper, high)]
        axes.plot(span, [row + 0.08] * 2, color=colour, lw=2, solid_capstyle="butt")
        axes.plot(one.value, row + 0.08, "o", color=colour, ms=5.5)
        for end, marker, is_cut in ((low, "<", one.lower < low), (high, ">", one.upper > high)):
            if is_cut:
                axes.plot(end, row + 0.08, marker, color=colour, ms=5, clip_on=False)
    axes.hlines(np.arange(1, len(rows)) - 0.62, low, high, color=TINT, lw=0.8, zorder=0)
    axes.axvline(first.value if first.baseline is None else 0, color=LINE, lw=1, zorder=0)
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.55, -0.6), yticks=[], xlabel=_quantity(first))
    axes.spines.left.set_visible(False)
    return figure


def _quantity(estimate: Estimate) -> str:
    words = {"value": "reward per round", "cost": "cost per round (lower is better)"}
    return words.get(estimate.quantity, f"{estimate.quantity} per round")


def _over_rounds(ylabel: str, rows: Any, legend_lines: int = 0) -> tuple[Figure, Axes]:
    figure, axes = canvas(2.4 + 0.2 * legend_lines, 0.8, 0.5, 0.12 + 0.2 * legend_lines)
    axes.set(xlabel="rounds", ylabel=ylabel, xlim=(0, rows[-1]))
    return figure, axes


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], columns: int) -> None:
    # A leading space keeps Matplotlib from hiding a label that begins with an underscore.
    spacing: dict[str, Any] = {
        "handlelength": 1.1,
        "handletextpad": 0.2,
        "columnspacing": 1,
        "borderpad": 0,
    }
    where: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (-0.02, 1.0), "frameon": False}
    axes.legend(handles, [f" {label}" for label in labels], ncols=columns, **where, **spacing)


def _path(estimate: Estimate) -> Figure:
    path = estimate.path
    assert path is not None
    figure, axes = _over_rounds(_quantity(estimate).partition(" (")[0], path.rows)
    late = np.array(path.rows) >= path.rows[-1] / 20
    ends = np.array([path.lower, path.upper, path.value])
    low, high = _limits([*ends[:, late].ravel(), *[0.0] * (estimate.baseline is not None)])
    axes.fill_between(path.rows, *ends[:2].clip(low, high), color=TINT, lw=0)
    axes.plot(path.rows, path.value, color=ACCENT)
    if estimate.baseline is not None:
        axes.axhline(0, color=FAINT, lw=0.8)
    axes.set(ylim=(low, high), xlabel="rounds scored")
    return figure


def _importance(importance: Mapping[str, float]) -> Figure:
    names = list(importance)[:MOST_FEATURES]
    figure, axes = canvas(0.36 * len(names) + 0.65, 0.25, 0.5)
    axes.barh(np.arange(len(names)) + 0.1, [importance[n] for n in names], 0.25, color=ACCENT)
    for row, name in enumerate(names):
        axes.text(0, row - 0.15, wrapped(name, 50)[0], transform=axes.get_yaxis_transform())
    axes.set(ylim=(len(names) - 0.6, -0.6), yticks=[], xlabel="choices changed by shuffling it")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.spines.left.set_visible(False)
    return figure


def _shares(diagnosis: Diagnosis) -> Figure:
    timeline = diagnosis.timeline
    labels, shares = [wrapped(action, 18)[0] for action in timeline.actions], timeline.shares.T
    if others := len(diagnosis.actions) - len(labels):
        labels, shares = [*labels, f"{others:,} others"], np.vstack([shares, 1 - shares.sum(0)])
    columns = 2 if max(map(len, labels)) > 9 else 3 if others else 4
    figure, axes = _over_rounds("share of rounds", timeline.rows, -(-len(labels) // columns))
    steps = np.column_stack([shares[:, :1], shares])
    areas = axes.stackplot([0, *timeline.rows], steps, colors=[*COLOURS, LINE], step="pre", lw=0)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(axes, areas, labels, columns)
    return figure


def _exploration(diagnosis: Diagnosis) -> Figure:
    timeline = diagnosis.timeline
    series = {
        "effective rows per row": timeline.effective_share,
        "least propensity": timeline.least_propensity,
    }
    series |= {} if timeline.floor is None else {"floor": timeline.floor}
    figure, axes = _over_rounds("", timeline.rows, 2)
    lines = [
        axes.plot(timeline.rows, np.where(values > 0, values, np.nan), style, color=colour)[0]
        for values, colour, style in zip(series.values(), COLOURS, ("-", "-", ":"), strict=False)
    ]
    axes.set(yscale="log", ylim=(min(timeline.least_propensity.min() / 2, 0.09), 1.3))
    _by_decades(axes.yaxis)
    _legend(axes, lines, list(series), 2)
    return figure


def _weights(diagnosis: Diagnosis) -> Figure:
    edges, counts = diagnosis.weights.edges, diagnosis.weights.counts
    figure, axes = canvas(2.4, 0.8, 0.5)
    axes.set(xscale="log", yscale="log", xlabel="importance weight", ylabel="rows")
    axes.set(xlim=(min(edges[0], 0.09), max(edges[-1] * 1.2, 11)))
    axes.set(ylim=(0.5, max(2 * counts.max(initial=0), 11)))
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=ACCENT, edgecolor="white")
    for axis in (axes.xaxis, axes.yaxis):
        _by_decades(axis)
    return figure


def _by_decades(axis: Any) -> None:
    axis.set_major_locator(LogLocator(numticks=6))
    axis.set_major_formatter(FuncFormatter(tick))
    axis.set_minor_locator(NullLocator())
