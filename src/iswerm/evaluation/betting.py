"""Finite-sample intervals and confidence sequences for bounded rewards, by betting.

With rewards scaled to [0, 1], each end of an interval has a score z whose mean, given the past, is
the quantity m. For any stake b chosen from the past, the product of (1 + b z) / (1 + b m) is a
martingale, so by Ville's inequality it passes 2 / alpha with probability at most alpha / 2, at
whatever time one looks (Waudby-Smith et al., 2024). The numerator does not involve m, so one sum
of logarithms per stretch and stake is all that a pass has to return. Several gamblers share the
capital, which spares knowing the best stake.

Where the logger's other probabilities have a known lower bound, a reward model's prediction is
taken off z, with mean zero, but only as much of it as can never ruin the gambler.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iswerm.evaluation.allocation import forecast, running
from iswerm.evaluation.normal import Scale
from iswerm.evaluation.scoring import Scoring, Terms
from iswerm.evaluation.tally import EXPECTED, RESIDUAL, WEIGHT, Sums, Tally
from iswerm.log.choices import AsLogged, Picks
from iswerm.log.core import AnyLog, Log
from iswerm.results.base import Floats

Question = tuple[int, int | None]
"""A target and its baseline, as positions among the targets."""

MOST_AT_RISK = 0.8
"""The share of wealth that one round can lose. In a difference, the score itself may take half."""
GAPS = (0.004, 0.3)
"""A sequence's gamblers aim at errors between these, as shares of the reward range."""


@dataclass(frozen=True)
class Wealth:
    """(ends, gamblers, stretches, groups) stakes and log winnings; the upper end is mirrored."""

    stakes: Floats
    winnings: Floats
    rows: Floats
    is_difference: bool

    def interval(
        self, threshold: Floats, scale: Scale, upto: Floats | None
    ) -> tuple[Floats, Floats]:
        """The values that no mixture of gamblers rejects. `upto` masks stretches, for a path."""
        mask = 1.0 if upto is None else upto
        won, rows = (self.winnings * mask).sum(axis=2), self.rows * mask
        low = np.full((2, won.shape[-1]), -1.0 if self.is_difference else 0.0)
        step = 1 - low
        for _ in range(32):
            step = step / 2
            paid = (rows * np.log1p(self.stakes * (low + step)[:, None, None])).sum(axis=2)
            wealth = np.logaddexp.reduce(won - paid, axis=1) - np.log(won.shape[1])
            low = low + step * (wealth >= threshold)
        (bottom, top), span = scale.ends, scale.ends[1] - scale.ends[0]
        if self.is_difference:
            return span * low[0], -span * low[1]
        return bottom + span * low[0], top - span * low[1]


def least_probabilities(block: Log) -> Floats | None:
    """A lower bound, known before the draw, on each action's probability: (rows, actions or 1)."""
    if block.probabilities is not None:
        return block.probabilities
    if block.n_actions == 2:
        second = np.where(block.action == 1, block.propensity, 1 - block.propensity)
        return np.column_stack([1 - second, second])
    return None if block.floor is None else block.floor[:, None]


def wager(
    scoring: Scoring,
    log: AnyLog,
    tally: Tally,
    scale: Scale,
    questions: Sequence[Question],
    alpha: float | None,
) -> dict[Question, Wealth]:
    """A second pass, with stakes for `alpha` at the end of the log, or (None) for any time."""
    controlled = scoring.predict is not None and scoring.clip is None
    controlled &= least_probabilities(log[:1].load(features=False)) is not None
    stakes = []
    for question in questions:
        sums = [tally.sums[index] for index in question if index is not None]
        if any(scoring.targets[index].is_logger for index in question if index is not None):
            stakes.append(_constant_stakes(sums[0].rows, alpha))
        else:
            stakes.append(_adaptive_stakes(sums, scale, log.n_actions, controlled, alpha))
    largest_event = tally.events[1]

    def summarise(terms: list[Terms]) -> tuple[slice, list[Floats]]:
        block = terms[0].block
        events = None if block.row_weight is None else block.row_weight / largest_event
        return terms[0].cells.stretches, [
            _winnings(terms[i], None if j is None else terms[j], own, scale, controlled, events)
            for (i, j), own in zip(questions, stakes, strict=True)
        ]

    totals = [np.zeros(own.shape) for own in stakes]
    dense = any(j is not None for _, j in questions)
    for where, parts in scoring.map(summarise, log, dense):
        for total, part in zip(totals, parts, strict=True):
            total[..., where, :] += part
    rows = tally.sums[0].first[0] / largest_event
    return {
        question: Wealth(own, total, rows, question[1] is not None)
        for question, own, total in zip(questions, stakes, totals, strict=True)
    }


def _constant_stakes(rows: Floats, alpha: float | None) -> Floats:
    """The logger's value moves, and only a stake that never changes bounds its plain average."""
    least = 2e-4 if alpha is None else 0.2 / np.sqrt(rows.sum() + 4)
    stakes = np.geomspace(MOST_AT_RISK / 2, least, 10 if alpha is None else 7)
    return np.broadcast_to(stakes[:, None, None], (2, len(stakes), *rows.shape))


def _adaptive_stakes(
    sums: list[Sums], scale: Scale, n_actions: int, controlled: bool, alpha: float | None
) -> Floats:
    """Kelly's stake is the error over the variance. Gamblers differ in the error that they aim at,
    and in how much of the variance they expect the reward model to remove."""
    variances = [_variances(own, scale, n_actions) for own in sums]
    if len(sums) == 1:
        plain, reduced = variances[0]
    else:
        plain = variances[0][0] + variances[1][0][::-1]
        reduced = variances[0][1] + variances[1][1]
    reduced = reduced if controlled else plain
    rows = sums[0].rows
    done = running(rows)
    if alpha is None:
        least = np.minimum(GAPS[0] / plain, 1 / np.sqrt(plain * (done + 1)))
        most, gamblers = GAPS[1] / reduced, 7
    else:

        def stake(variance: Floats) -> Floats:
            precision = running(rows / variance) + (rows.sum(axis=0) - done) / variance
            return np.sqrt(2 * np.log(2 / alpha) / precision.clip(1)) / variance

        least, most, gamblers = 0.8 * stake(plain), 1.6 * stake(reduced), 3
    steps = np.linspace(0, 1, gamblers)[:, None, None]
    stakes = least[:, None] ** (1 - steps) * most[:, None] ** steps
    return stakes / (1 + stakes * (2 / MOST_AT_RISK if len(sums) == 2 else 0.1))


def _variances(sums: Sums, scale: Scale, n_actions: int) -> tuple[Floats, Floats]:
    """Forecasts of the score's variance at each end, without and with a model's help."""
    bottom, span = scale.ends[0], scale.ends[1] - scale.ends[0]
    weight, matches = running(sums.first[WEIGHT]).clip(1e-300), running(sums.matches)
    trust = matches / (matches + 2)
    residual = running(sums.first[RESIDUAL]) / weight
    context = running(sums.first[EXPECTED]) / running(sums.first[0]).clip(1e-300)
    mean = ((scale.centre + context + residual - bottom) / span).clip(0, 1)
    mean = trust * mean + (1 - trust) / 2
    noise = (running(sums.powers[0]) / weight - residual**2).clip(0) / span**2
    noise = trust * noise + (1 - trust) / 4
    square = forecast(sums, n_actions)
    reduced = np.array([noise * square] * 2)
    return reduced + np.array([mean, 1 - mean]) ** 2 * (square - 1).clip(0), reduced


def _winnings(
    one: Terms,
    other: Terms | None,
    stakes: Floats,
    scale: Scale,
    controlled: bool,
    events: Floats | None,
) -> Floats:
    if other and isinstance(one.choice, AsLogged) and not isinstance(other.choice, AsLogged):
        # The logger's gain over a policy is the mirror image of that policy's.
        return _winnings(other, one, stakes[::-1], scale, controlled, events)[::-1]
    bottom, span = scale.ends[0], scale.ends[1] - scale.ends[0]
    reward = (one.block.reward - bottom) / span
    means = None
    if controlled and one.predictions is not None:
        means = ((one.predictions - bottom) / span).clip(0, 1)
    risk = MOST_AT_RISK if other is None else MOST_AT_RISK / 2
    total, ends = one.cells.total, []
    for own in stakes:
        score, control, worst = _scores(one, other, reward, means)
        limit = None if control is None else risk / np.maximum(worst, 1e-300)
        sums = []
        for stake in map(one.cells.spread, own):
            gain = stake * score
            if control is not None and limit is not None:
                gain -= np.minimum(stake, limit) * control
            gain = np.log(np.add(gain, 1, out=gain), out=gain)
            sums.append(total(gain if events is None else gain * events))
        ends.append(sums)
        reward, means = 1 - reward, None if means is None else 1 - means
    return np.array(ends)


def _scores(
    one: Terms, other: Terms | None, reward: Floats, means: Floats | None
) -> tuple[Floats, Floats | None, Floats]:
    """The score, a control of mean zero, and the most that the control could have been."""
    block, logged = one.block, Picks(one.block, one.block.action)
    if other is None or isinstance(other.choice, AsLogged):
        score = (one.weight - (other is not None)) * reward
        payoffs = None if means is None else one.choice.dense() * means
    else:
        # Where the baseline is the likelier, bet on 1 - reward: the score then stays above -1.
        behind = (other.choice.dense() - one.choice.dense()).clip(0)
        lead = one.weight - other.weight
        score = lead * reward + (-lead).clip(0) - behind.sum(axis=1)
        payoffs = None
        if means is not None:
            payoffs = (one.choice.dense() - other.choice.dense()) * means + behind
    least = None if payoffs is None else least_probabilities(block)
    if payoffs is None or least is None:
        return score, None, score
    expected, drawn = payoffs.sum(axis=1), logged.expect(payoffs) / block.propensity
    # The drawn action counts only where rounding left its propensity a little under the floor.
    most = np.maximum((payoffs / least.clip(1e-300)).max(axis=1), drawn)
    return score, drawn - expected, most - expected
