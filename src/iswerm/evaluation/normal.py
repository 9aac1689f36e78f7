"""Point estimates and large-sample intervals from the sums, for all groups at once.

The plain interval, value +- z * standard error, fails when few rows or few rewards carry the
estimate: the observed variance is then smallest just when the estimate is furthest off. So each
end is judged by the variance that would hold if the truth lay there, as in Wilson's interval.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from iswerm.evaluation.tally import EXPECTED, ONE, WEIGHT, Sums
from iswerm.results.base import Floats, Mask

FEWEST_ROWS = 8
"""With fewer effective rows, unbounded rewards get no finite interval."""
ENOUGH_ROWS = 100
"""Unless there are this many before the weights over time."""
FEW_EVENTS = 10
"""With fewer rewards behind the variance, the tail is judged by the whole log's extremes."""
HOLE_EVIDENCE = 5.0
SLIGHT_HOLE = 0.01
PERIODS = 6
TINY = 1e-300
ROUNDING = 1e-14
"""A difference below this share of the rewards is no evidence of anything."""


class Interval(NamedTuple):
    value: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Scale:
    """What is known about the rewards."""

    centre: float
    seen: tuple[float, float]
    bounds: tuple[float, float] | None

    @property
    def ends(self) -> tuple[float, float]:
        return self.bounds or (-np.inf, np.inf)

    @property
    def gain_ends(self) -> tuple[float, float]:
        return self.ends[0] - self.ends[1], self.ends[1] - self.ends[0]


@dataclass(frozen=True)
class Fit:
    """One policy's estimate in each group, and what decides its uncertainty."""

    value: Floats
    influence: Floats
    """(terms, stretches, groups) coefficients that give a row's part in the error."""
    leverage: Floats
    """(stretches, groups) factors that turn w into a row's share of the estimate."""
    variance: Floats
    """The sandwich estimate."""
    pooled: Floats
    """The variance if heavy rows are as noisy as the others."""
    concentration: Floats
    """The sum of the squared shares: one over the effective number of rows."""
    effective: Floats
    """The effective number of rows before any weights over time."""
    noise: Floats
    """The variance of one reward around its prediction."""
    skew: Floats
    """The third moment over the second, in units of reward."""
    kurtosis: Floats
    shortfall: Floats
    """How far the mean weight falls below 1, beyond what the drawn weights explain."""
    hole: Floats
    """The share of the policy about which the log says nothing."""
    freedom: Floats
    """Degrees of freedom, where clusters limit them."""

    @property
    def events(self) -> Floats:
        """About how many rewards carry the variance."""
        return np.where(self.noise > 0, 1 / (self.concentration * self.kurtosis), 0.0)


def critical(alpha: float) -> float:
    return -NormalDist().inv_cdf(alpha / 2)


def fit(sums: Sums, estimator: str, weights: Floats, centre: float, untried: Floats) -> Fit:
    """`weights` are those over time; `untried` is the share of the policy on untaken actions."""
    first, second = sums.first, sums.second
    context = first[EXPECTED] / first[ONE].clip(TINY)
    zero = 0 * context
    # Scores in the terms (1, w, w * residual, expected), less the centre. The default normalises
    # by the weights, so a model's level cancels and only its differences between rows count.
    normaliser = ONE if estimator in ("ipw", "aipw", "dm") else WEIGHT
    coefficients = {
        "ipw": (-centre, centre, 1, 0),
        "aipw": (0, 0, 1, 1),
        "dm": (0, 0, 0, 1),
    }.get(estimator, (-context, context, 1, 1))
    score = np.array([zero + coefficient for coefficient in coefficients])
    matched = (weights * first[WEIGHT]).sum(axis=0)
    scale = weights / (weights * first[normaliser]).sum(axis=0)
    value = (scale * (score * first).sum(axis=0)).sum(axis=0)
    value = value if estimator == "dm" else np.where(matched > 0, value, np.nan)
    influence = scale * score
    influence[normaliser] -= scale * value

    leverage = weights / matched
    concentration = (leverage**2 * second[WEIGHT, WEIGHT]).sum(axis=0)
    noise, third, fourth = _moments(sums, leverage, context)
    scatter = second[EXPECTED, EXPECTED] - 2 * context * second[ONE, EXPECTED]
    scatter = (scale**2 * (scatter + context**2 * second[ONE, ONE])).sum(axis=0)
    shortfall, hole = _coverage(sums, weights, untried)
    return Fit(
        value=value + centre,
        influence=influence,
        leverage=leverage,
        variance=covariance(influence, second, influence).clip(0),
        pooled=noise * concentration + scatter.clip(0),
        concentration=concentration,
        effective=_effective(sums, weights > 0),
        noise=noise,
        skew=third / noise.clip(TINY),
        kurtosis=(fourth / (noise**2).clip(TINY)).clip(1),
        shortfall=shortfall,
        hole=hole,
        freedom=np.full(value.shape, np.inf),
    )


def _effective(sums: Sums, counted: Mask) -> Floats:
    total, squares = (
        (counted * s).sum(axis=0) for s in (sums.first[WEIGHT], sums.second[WEIGHT, WEIGHT])
    )
    return total**2 / squares.clip(TINY)


def covariance(left: Floats, products: Floats, right: Floats) -> Floats:
    return np.einsum("i...,ij...,j...->...", left, products, right).sum(axis=0)


def _moments(sums: Sums, leverage: Floats, context: Floats) -> tuple[Floats, Floats, Floats]:
    """The second to fourth central moments of the residuals, as the policy weighs them."""
    m0, m1, (m2, m3, m4) = sums.first[WEIGHT], sums.first[WEIGHT + 1], sums.powers
    shift = context - (leverage * (m1 + context * m0)).sum(axis=0)
    second = m2 + shift * (2 * m1 + shift * m0)
    third = m3 + shift * (3 * m2 + shift * (3 * m1 + shift * m0))
    fourth = m4 + shift * (4 * m3 + shift * (6 * m2 + shift * (4 * m1 + shift * m0)))
    noise, size = ((leverage * moment).sum(axis=0) for moment in (second, m2))
    varies = noise > 1e-13 * size  # Else it is rounding.
    return noise * varies, *((leverage * m).sum(axis=0) * varies for m in (third, fourth))


def _coverage(sums: Sums, weights: Floats, untried: Floats) -> tuple[Floats, Floats]:
    """Weights average 1. What they lack went to rounds that were never drawn, or never can be."""
    share = weights / (weights * sums.first[ONE]).sum(axis=0)
    mean = (share * sums.first[WEIGHT]).sum(axis=0)
    second = sums.second
    deviations = (
        second[WEIGHT, WEIGHT] - 2 * mean * second[ONE, WEIGHT] + mean**2 * second[ONE, ONE]
    )
    drawn = np.sqrt((share**2 * deviations).sum(axis=0).clip(0))
    excess = second[ONE, ONE] * (sums.foreseen / sums.rows.clip(1) - 1)
    error = np.maximum(drawn, np.sqrt((share**2 * excess).sum(axis=0).clip(0)))
    lacking = np.where(mean < 1 - 1e-9, 1 - mean, 0.0)
    unseen = np.maximum(untried, (weights * sums.blind).sum(axis=0) / (weights * sums.rows).sum(0))
    hole = np.minimum(unseen, (1 - mean + 3 * error).clip(0))
    hole = np.where(lacking > HOLE_EVIDENCE * error + SLIGHT_HOLE, np.maximum(hole, lacking), hole)
    hole = np.where(hole > 1e-9, hole, 0.0)
    return (lacking - hole - drawn).clip(0), hole


def stopping_allowance(variance: Floats, rows: Floats) -> Floats:
    """The factor on a difference's margin, if its variance piles up in part of the log.

    A logger that stops trying an action once it looks bad ends the comparison at a time that the
    rewards chose, so normal quantiles are too narrow. The factor grows from 1, where every row
    adds alike, toward that of a bound which holds at any stopping time.
    """
    period = PERIODS * (rows.cumsum(axis=0) - rows / 2) // rows.sum(axis=0)
    inside = period == np.arange(PERIODS)[:, None, None]
    variance, rows = (inside * variance).sum(axis=1), (inside * rows).sum(axis=1)
    evenness = np.sqrt(variance * rows).sum(axis=0) ** 2 / (variance.sum(axis=0) * rows.sum(axis=0))
    piled = 1 - np.nan_to_num(evenness, nan=1.0).clip(0, 1)
    return 1 + piled + 0.6 * np.sqrt(piled)  # The shape comes from simulations of tied arms.


def student(z: Floats, freedom: Floats) -> Floats:
    """The quantile of Student's t that matches the normal one, by Gaver and Kafadar's formula."""
    freedom = freedom.clip(2.5, 1e9)
    return np.sqrt(freedom * np.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))


def margins(own: Fit, scale: Scale, z: Floats) -> tuple[Floats, Floats]:
    """How far the truth may lie below and above the value, by chance alone."""
    concentration = own.concentration + own.shortfall**2
    variance = np.maximum(own.variance, own.pooled) + own.noise * own.shortfall**2
    if scale.bounds is None:
        rows = 1 / own.concentration
        freedom = np.minimum(2 * (rows - 1) / (own.kurtosis - 1).clip(2), own.freedom)
        z = student(z, freedom)
        variance = variance * rows / (rows - 1)
        doubt = (1 - own.events / FEW_EVENTS).clip(0)
        reaches = (own.value - scale.seen[0], scale.seen[1] - own.value)
        slopes = [
            np.maximum(np.maximum(sign * own.skew, 0), doubt * reach).clip(max=reach.clip(0))
            for sign, reach in zip((-1, 1), reaches, strict=True)
        ]
        lost = (rows < FEWEST_ROWS) & (own.effective < ENOUGH_ROWS) | (
            scale.seen[0] == scale.seen[1]
        )
        down, up = (_solve(z**2 * variance, z**2 * concentration * s, 1) for s in slopes)
        return np.where(lost, np.inf, down), np.where(lost, np.inf, up)
    z = student(z, own.freedom)
    ends = []
    for reach in (own.value - scale.bounds[0], scale.bounds[1] - own.value):
        # Moving a share of the rewards to this bound changes their variance at this rate.
        slope = reach - own.noise / reach.clip(TINY)
        slope = np.maximum(slope, slope / 2).clip(-scale.bounds[1] + scale.bounds[0])
        bend = z**2 * concentration
        ends.append(np.minimum(_solve(z**2 * variance, bend * slope, 1 + bend), reach.clip(0)))
    return ends[0], ends[1]


def _solve(constant: Floats, linear: Floats, square: Floats | int) -> Floats:
    """The positive root of square * x^2 = linear * x + constant."""
    return (linear + np.sqrt(linear**2 + 4 * square * constant)) / (2 * square)


def hole_margins(own: Fit, scale: Scale) -> tuple[Floats, Floats]:
    """How far rewards that the log cannot show could move the value down and up."""
    reaches = []
    for side, sign in enumerate((-1, 1)):
        end = np.where(own.hole < SLIGHT_HOLE, (scale.bounds or scale.seen)[side], scale.ends[side])
        reaches.append(np.where(own.hole > 0, own.hole * (sign * (end - own.value)).clip(0), 0.0))
    return reaches[0], reaches[1]


def value_interval(own: Fit, scale: Scale, z: Floats) -> Interval:
    down, up = np.add(margins(own, scale, z), hole_margins(own, scale))
    return within(Interval(own.value, own.value - down, own.value + up), scale.ends)


def difference_interval(
    one: Fit,
    other: Fit,
    variance: Floats,
    disagreement: Floats,
    allowance: Floats,
    scale: Scale,
    z: Floats,
) -> Interval:
    """The sandwich interval of `one - other`, plus the corrections of both where they disagree.

    `disagreement` runs from 0, for equal weights, to 1, for policies that share no row.
    `allowance` widens it, but not past what the two values' own margins give together.
    """
    spread = student(z, np.minimum(one.freedom, other.freedom)) ** 2
    own, others = margins(one, scale, z), margins(other, scale, z)
    holes = np.add(hole_margins(one, scale), hole_margins(other, scale)[::-1])
    low, high = scale.bounds or scale.seen
    # Even rows that all agreed leave room for a rare reward on the rows that differ.
    unit = np.maximum(one.concentration, other.concentration)
    least = (high - low) * np.minimum(z**2 * unit / 2, np.sqrt(disagreement))
    ends = []
    for side in (0, 1):
        correction = (
            own[side] ** 2 + others[1 - side] ** 2 - spread * (one.variance + other.variance)
        )
        square = spread * variance + np.where(disagreement > 0, disagreement * correction, 0)
        margin = np.maximum(np.sqrt(square.clip(0)), least * (scale.bounds is not None))
        ends.append(np.clip(np.hypot(own[side], others[1 - side]), margin, margin * allowance))
    value = one.value - other.value
    value = np.where(np.abs(value) <= ROUNDING * max(abs(low), abs(high)), 0.0, value)
    # No gain is below the least reward less the most that the baseline may earn, and so upward.
    baseline = value_interval(other, scale, z)
    lower = np.maximum(value - ends[0] - holes[0], scale.ends[0] - baseline.upper)
    upper = np.minimum(value + ends[1] + holes[1], scale.ends[1] - baseline.lower)
    return within(Interval(value.clip(lower, upper), lower, upper), scale.gain_ends)


def within(found: Interval, ends: tuple[float, float]) -> Interval:
    """Keep an interval inside what is possible. Where it is unknown, it is all of that."""
    lower = np.where(np.isnan(found.lower), ends[0], found.lower.clip(*ends))
    upper = np.where(np.isnan(found.upper), ends[1], found.upper.clip(*ends))
    return Interval(found.value.clip(*ends), lower, upper)
