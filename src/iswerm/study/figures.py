"""The study's pictures."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from iswerm.study.experiment import Experiment
from iswerm.study.replicate import MODELS

if TYPE_CHECKING:
    from iswerm.study.rates import Rates

# The colour and marker of a tie, a win for ISWERM and a loss.
OUTCOMES = {0: ("#222222", "o"), 1: ("#1f5fd0", "^"), -1: ("#d62728", "v")}
BETA_COLOURS = ("#0072b2", "#e69f00", "#009e73")


def draw_experiment(experiment: Experiment) -> Figure:
    """Models by rival weightings; a dot per data set, above the diagonal where ISWERM is better."""
    rivals, protocol = experiment.rivals, experiment.protocol
    figure = Figure(figsize=(2.3 * len(rivals), 7.8), layout="constrained")
    panels = figure.subplots(len(MODELS), len(rivals), sharex="row", sharey="row")
    for model, row in zip(MODELS, panels, strict=True):
        means = [experiment.summary(model, name)[0] for name in experiment.weightings]
        limits = (np.min(means) / 1.4, np.max(means) * 1.4)
        for rival, axes in zip(rivals, row, strict=True):
            _draw_panel(axes, experiment, model, rival, limits)
        row[0].set_ylabel(f"{model}\nrival's error")
    for rival, top, bottom in zip(rivals, panels[0], panels[-1], strict=True):
        top.set_title(rival, fontsize=11)
        bottom.set_xlabel("ISWERM's error")
    figure.suptitle(
        f"Mean squared error on {len(experiment.datasets)} data sets: {protocol.logger} logger, "
        f"{protocol.rounds:,} rounds, {experiment.errors.shape[-1]} replicates\n"
        "Blue: ISWERM is better. Red: it is worse. Black: within the two standard errors (bars).",
        fontsize=11,
    )
    return figure


def _draw_panel(
    axes: Axes, experiment: Experiment, model: str, rival: str, limits: tuple[float, float]
) -> None:
    (x, x_error), (y, y_error) = (experiment.summary(model, name) for name in ("iswerm", rival))
    outcomes = experiment.outcomes(model, rival)
    axes.plot(limits, limits, color="#aaaaaa", linewidth=0.8)
    for sign, (colour, marker) in OUTCOMES.items():
        own = outcomes == sign
        bars = np.nan_to_num([y_error[own], x_error[own]])
        axes.errorbar(
            x[own], y[own], bars[0], bars[1], marker, color=colour, ms=3.2, lw=0.7, alpha=0.8
        )
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1,) if limits[1] > 60 * limits[0] else (1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.tick_params(labelsize=8)
    counts = "{} better\n{} worse\n{} tied".format(*((outcomes == s).sum() for s in (1, -1, 0)))
    spot, across, up = (
        ((0.04, 0.96), "left", "top") if rival == "auto" else ((0.96, 0.04), "right", "bottom")
    )
    axes.text(*spot, counts, transform=axes.transAxes, ha=across, va=up, fontsize=8.5)


def draw_rates(rates: "Rates") -> Figure:
    from iswerm.study.rates import BETAS, CASES

    figure = Figure(figsize=(13, 4.6), layout="constrained")
    rounds = np.array(rates.horizons)
    for (name, case), axes in zip(CASES.items(), figure.subplots(1, len(CASES)), strict=True):
        for beta, colour in zip(BETAS, BETA_COLOURS, strict=True):
            (mean, error), bound = rates.curve(name, beta), case.exponent(beta)
            label = f"β = {beta}: slope {rates.slope(name, beta)[0]:.2f}, bound {bound:.2f}"
            axes.errorbar(
                rounds, mean, np.nan_to_num(error), fmt="o-", ms=4, color=colour, label=label
            )
            axes.plot(rounds, mean[0] * (rounds / rounds[0]) ** bound, "--", color=colour, lw=1)
        title = f"{case.title} (Theorem{'s' * ('and' in case.theorems)} {case.theorems})"
        axes.set(xscale="log", yscale="log", xlabel="rounds", ylabel=case.measure)
        axes.set_title(title, fontsize=11)
        axes.set_ylim(bottom=axes.get_ylim()[0] / 1.8)
        axes.legend(fontsize=9, frameon=False, loc="lower left")
    figure.suptitle(
        "ISWERM under a floor that decays as $t^{-β}$. Dashed: the theorem's exponent, "
        "drawn from the first point.",
        fontsize=11,
    )
    return figure
