"""`diagnose`: how well a log explored, what it can answer, and what would settle the rest."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from iswerm.evaluation.estimates import analyse, estimates
from iswerm.evaluation.models import Model
from iswerm.evaluation.normal import TINY, critical
from iswerm.evaluation.notes import DOMINANT_SHARE, FEW_ROWS, source_of
from iswerm.evaluation.options import Options
from iswerm.evaluation.survey import (
    EARNED,
    GAMMA,
    REWARD,
    ROWS,
    SQUARE,
    SQUARED_REWARD,
    WEIGHT,
    WEIGHT_EDGES,
    Survey,
    survey,
)
from iswerm.log.choices import AsLogged, Uniform
from iswerm.log.core import AnyLog
from iswerm.log.targets import Target, always, resolve
from iswerm.log.training import unseen_rows
from iswerm.results.base import Floats, Label, Mask, Note
from iswerm.results.diagnosis import Diagnosis, Histogram, Rate, Timeline
from iswerm.results.estimate import listed, spoken
from iswerm.results.table import Table, number

BINS = 50
BIN_ROWS = 250
"""A shorter bin may hold no exploring round, and so look like a logger that always explored."""
PLOTTED_ACTIONS = 8
PERIODS = 5
DRIFT_EVIDENCE = 25.0
"""Chi-squared on PERIODS - 1 degrees of freedom passes this once in 20,000 times."""
POWER = 0.8


def diagnose(log: AnyLog, policy: Any = None, *, level: float = 0.95) -> Diagnosis:
    """Say how well `log` explored, for every action alike or for one `policy`.

    The advice is on whether the policy beats the logger, or without one, on which single action
    is best. The work is two passes that read no features unless the policy does.
    """
    options = Options(level=level)
    options.check(log)
    target = resolve("uniform" if policy is None else policy, log)
    log = unseen_rows(log, target.training)
    bins = min(BINS, max(len(log) // BIN_ROWS, 2 * PERIODS), len(log) // 4 + 1)
    edges = np.linspace(0, len(log), bins + 1).astype(int)
    first = log[:1].load(features=False)
    found = survey(log, target, policy is None, edges, centre := float(first.reward[0]))
    if target.on not in (AsLogged, Uniform):
        found.bets.require_plausible(target.name, log)

    total, sign = found.by_bin.sum(axis=1), -1 if log.is_cost else 1
    gamma_avg, gamma_max = total[GAMMA] / total[ROWS], 1 / found.least[2].min()
    has_floor = first.floor is not None and bool(first.floor[0] > 0)
    decay, drifts = _decay(edges[1:], found.least[1]), _drifts(found.by_bin)
    effective = _effective(found.by_action)
    untried = _labels(log, found.by_action[ROWS] == 0)
    starving = effective < max(FEW_ROWS, 0.01 * effective.max())
    starved = _labels(log, starving & (effective > 0))
    rivals = _leaders(log, found) if policy is None else [target, resolve("logger", log)]
    more_rounds, needed_floor, advice = _advice(log, rivals, options, found)
    if untried:
        advice.append(f"Try {listed(untried)}: no number of rounds without them can judge them.")
    shown = np.sort(np.argsort(-found.taken.sum(axis=0), kind="stable")[:PLOTTED_ACTIONS])
    used = np.flatnonzero(found.histogram)
    low, high = (used[0], used[-1] + 1) if len(used) else (0, 0)
    return Diagnosis(
        source=source_of(log),
        policy=target.name,
        gamma_avg=float(gamma_avg),
        gamma_max=float(gamma_max),
        gamma_is_lower_bound=not has_floor,
        decay=decay,
        effective_sample_size=float(_effective(total)),
        mean_weight=float(total[WEIGHT] / total[ROWS]),
        rates=_rates(float(gamma_avg) / len(log), float(gamma_max) / len(log), decay),
        largest_weights=tuple(found.heavy),
        starved=starved,
        untried=untried,
        drifts=drifts,
        more_rounds=more_rounds,
        needed_floor=needed_floor,
        advice=tuple(advice),
        notes=(*_notes(log, found, has_floor, decay, drifts, starved, untried), *log.notes),
        by_action=_action_table(log, found, centre),
        timeline=Timeline(
            rows=edges[1:],
            actions=tuple(log.actions[code] for code in shown),
            shares=found.taken[:, shown] / np.diff(edges)[:, None],
            least_propensity=found.least[0],
            floor=found.least[1] if has_floor else None,
            effective_share=_effective(found.by_bin) / np.diff(edges),
            reward=sign * (centre + found.by_bin[EARNED] / found.by_bin[ROWS]),
        ),
        weights=Histogram(WEIGHT_EDGES[low : high + 1], found.histogram[low:high]),
    )


def _effective(sums: Floats) -> Floats:
    return sums[WEIGHT] ** 2 / np.maximum(sums[SQUARE], TINY)


def _mean_and_variance(sums: Floats) -> tuple[Floats, Floats]:
    weight = np.where(sums[WEIGHT] > 0, sums[WEIGHT], np.nan)
    mean = sums[REWARD] / weight
    return mean, (sums[SQUARED_REWARD] / weight - mean**2).clip(0)


def _labels(log: AnyLog, mask: Mask) -> tuple[Label, ...]:
    return tuple(log.actions[code] for code in np.flatnonzero(mask))


def _action_table(log: AnyLog, found: Survey, centre: float) -> Table:
    mean = centre + _mean_and_variance(found.by_action)[0]
    return Table(
        {
            "action": list(log.actions),
            "rows": found.taken.sum(axis=0).astype(int),
            "effective rows": _effective(found.by_action),
            "mean weight": found.by_action[WEIGHT] / found.offered.clip(TINY),
            "mean cost" if log.is_cost else "mean reward": -mean if log.is_cost else mean,
        }
    )


def _decay(rows: Floats, least: Floats) -> float:
    """The median slope between bins, on logarithmic axes, so that odd bins do not count."""
    if len(rows) < PERIODS:
        return math.nan
    early, late = np.triu_indices(len(rows), 1)
    return float(np.median(np.log(least[early] / least[late]) / np.log(rows[late] / rows[early])))


def _rates(average: float, most: float, decay: float) -> tuple[Rate, ...]:
    """Bibaut et al. (2021), for a class of finite dimension, from gamma / T."""
    speed = float(np.clip(decay, 0, 1)) - 1
    return (
        Rate("regret and excess risk (Theorems 2 and 5)", average**0.5, speed / 2),
        Rate("excess risk of least squares (Theorems 3 and 4)", most, speed),
        Rate("regret with a margin of order 1 (Theorem 6)", most ** (2 / 3), speed * 2 / 3),
    )


def _drifts(by_bin: Floats) -> bool:
    """Whether the policy's value, which the logger's choices do not move, differs by period."""
    periods = np.column_stack([part.sum(axis=1) for part in np.array_split(by_bin, PERIODS, 1)])
    periods = periods[:, _effective(periods) >= FEW_ROWS]
    if periods.shape[1] < 2:
        return False
    means, variances = _mean_and_variance(periods)
    precision = _effective(periods) / np.maximum(variances, variances.mean()).clip(1e-100)
    apart = means - np.average(means, weights=precision)
    return bool(
        np.ptp(means) > 1e-9 * np.abs(means).max() and precision @ apart**2 > DRIFT_EVIDENCE
    )


def _notes(
    log: AnyLog,
    found: Survey,
    has_floor: bool,
    decay: float,
    drifts: bool,
    starved: tuple[Label, ...],
    untried: tuple[Label, ...],
) -> Iterator[Note]:
    rows, weight, square = found.by_bin.sum(axis=1)[:REWARD]
    if not has_floor:
        yield Note(
            "gamma_lower_bound",
            "The logger's floor is unknown, so both gammas are lower bounds, taken from the "
            "probabilities that were logged. Log `floor` to get them exactly.",
        )
    if untried:
        yield Note("untried_actions", f"These actions were never taken: {listed(untried)}.")
    if starved:
        yield Note(
            "starved_actions",
            f"These actions have few effective rows: {listed(starved)}. To judge them, raise the "
            "logger's floor, or offer fewer actions.",
        )
    mean = weight / rows
    if mean < 0.99 - 3 * math.sqrt(max(square / rows - mean**2, 0) / len(log)):
        yield Note(
            "low_mean_weight",
            f"The weights average {mean:.3g}, not 1. Some choices were seldom or never open to "
            "the logger, or rows are missing, or the propensities are too large.",
        )
    heaviest = found.heavy[0]
    if heaviest.weight > max(DOMINANT_SHARE * weight, 1):
        yield Note(
            "dominant_row",
            f"Row {heaviest.row:,} dominates, with {heaviest.weight / weight:.0%} of all weight. "
            "A floor under the logger's probabilities prevents this.",
        )
    if decay >= 0.9:
        yield Note(
            "exploration_vanishes",
            f"Exploration falls as t^-{decay:.2f}. At 1 or more, further rounds teach next to "
            "nothing about the actions that the logger has given up.",
        )
    if drifts:
        yield Note(
            "drift",
            "Rewards change over time beyond what the logger's choices explain. Estimates are "
            "averages over the log; a recent slice says more about the future.",
        )


def _leaders(log: AnyLog, found: Survey) -> list[Target]:
    """The two actions that look best, preferring those with enough rows to look like anything."""
    mean, effective = _mean_and_variance(found.by_action)[0], _effective(found.by_action)
    order = np.lexsort((-mean, effective < min(FEW_ROWS, effective.max())))
    return [always(int(code), log) for code in order[:2] if effective[code] > 0]


def _advice(
    log: AnyLog, rivals: list[Target], options: Options, found: Survey
) -> tuple[float, float, list[str]]:
    """Further rounds, or the floor for as many rounds again, that would tell `rivals` apart."""
    if len(rivals) < 2:
        return math.nan, math.nan, ["Only one action was taken, so there is nothing to compare."]
    # Two leaders were picked from all pairs; a policy against the logger was asked for.
    pairs = 1 if rivals[1].is_logger else math.comb(int(found.taken.any(axis=0).sum()), 2)
    analysis = analyse(log, 0, rivals, [(0, 1)], options, Model())
    (gain,) = estimates(analysis, (0, 1), shares=pairs)
    one, other = (spoken(target.name) for target in rivals)
    if gain.verdict != "cannot_tell":
        return 0.0, math.nan, [f"No more rounds are needed: {one} is {gain.verdict} than {other}."]
    question = f"This log cannot tell whether {one} beats {other}."
    gap, z = abs(gain.value), critical(options.alpha / pairs)
    margin = (gain.upper - gain.lower) / 2
    if not math.isfinite(margin):
        return math.nan, math.nan, [question, f"Give each at least {FEW_ROWS} more rounds."]
    if gap < margin / 100 or margin == 0:
        return math.nan, math.nan, [question, f"They differ by at most about {number(margin, 2)}."]
    needed = z + critical(2 * (1 - POWER))
    more = _rounded(len(log) * ((needed * margin / z / gap) ** 2 - 1))
    advice = [
        question,
        f"If the gap of {number(gap, 2)} is real, about {more:,.0f} more rounds, explored as these "
        "were on the whole, would show it.",
    ]
    # At a floor e, each side of the gap has a variance of at most noise / e per round.
    noise = sum(
        fit.noise[0] for fit, t in zip(analysis.fits, rivals, strict=True) if not t.is_logger
    )
    missing = (needed / gap) ** 2 - (z / margin) ** 2
    floor = _rounded(noise * missing / len(log))
    if not found.least[1, -1] < floor <= 1 / log.n_actions:
        return more, math.nan, advice
    advice.append(f"With a floor of {floor:g} under every action, {len(log):,} more would do.")
    return more, floor, advice


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
