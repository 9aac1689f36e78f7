"""From one tally to intervals: for each policy, for each difference, and along the rounds."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from iswerm.evaluation import normal
from iswerm.evaluation.allocation import is_steady, time_weights
from iswerm.evaluation.betting import Question, wager
from iswerm.evaluation.clusters import ClusterSums, cluster_sums, squared
from iswerm.evaluation.normal import Fit, Interval, Scale
from iswerm.evaluation.options import Options
from iswerm.evaluation.scoring import EVERY_ACTION, Scoring
from iswerm.evaluation.tally import WEIGHT, Tally
from iswerm.log.core import AnyLog, Log
from iswerm.results.base import Floats, Mask

DRIFT_EVIDENCE = 3.5
SEQUENCE_ROWS = 100
"""An approximate sequence is narrowest at about ten times this many effective rows."""


@dataclass(frozen=True)
class Analysis:
    """Every array that it returns has one entry per group, or per column of `upto`."""

    log: AnyLog
    """The rows that are scored."""
    scoring: Scoring
    tally: Tally
    options: Options
    questions: tuple[Question, ...]
    upto: Floats | None = None
    """(stretches, points) marks of the stretches that count at each point of a path."""
    whole: "Analysis | None" = None
    """For a path: the analysis of all rows, whose second passes it shares."""

    @cached_property
    def row(self) -> Log:
        return self.log[:1].load(features=False)

    @cached_property
    def scale(self) -> Scale:
        return Scale(self.scoring.centre, self.tally.rewards, self.log.bounds)

    @property
    def is_betting(self) -> bool:
        return self.options.bets(self.log)

    def path(self) -> tuple[np.ndarray, "Analysis"]:
        """The row counts at which stretches end, and the analysis of the rows up to each."""
        upto = np.triu(np.ones((len(self.scoring.edges) - 1,) * 2))
        parts = (self.log, self.scoring, self.tally, self.options, self.questions)
        return self.scoring.edges[1:], Analysis(*parts, upto, self)

    def interval(self, question: Question, alpha: float) -> Interval:
        """`question` must be one of `questions`, or a pair that was tallied."""
        with np.errstate(all="ignore"):
            if self.is_betting:
                return self._betting(question, alpha)
            z = self._critical(question, alpha)
            guarded = self._guarded(question, z)
            if self.options.estimator in ("ipw", "snipw", "aipw", "dm"):
                return self._textbook(question, z, guarded)
            return guarded

    def standard_error(self, question: Question) -> Floats:
        with np.errstate(all="ignore"):
            return np.sqrt(self._variance(question, self._plain_fits))

    def effective_rows(self, index: int) -> Floats:
        return self.fits[index].effective

    def untried(self, index: int) -> Floats:
        """The share of the policy on actions that were never taken, and might never be."""
        taken = self.tally.taken
        if self.scoring.targets[index] is EVERY_ACTION:
            return (taken == 0).astype(float)
        if taken.all():
            return np.zeros(1)
        return np.array([self.tally.mass[index, taken == 0].sum() / len(self.log)])

    @cached_property
    def weights(self) -> list[tuple[Floats, Mask]]:
        """Each target's weights over time, and the groups in which drift ruled them out."""
        with np.errstate(all="ignore"):
            return [self._weights(index) for index in range(len(self.tally.sums))]

    @cached_property
    def fits(self) -> list[Fit]:
        """The self-normalised fits, which every interval leans on where rows are few."""
        return self._clustered(*self._normalised)

    @cached_property
    def _normalised(self) -> tuple[list[Fit], list[ClusterSums] | None]:
        return self._fit("stabilized")

    @cached_property
    def _plain_fits(self) -> tuple[list[Fit], list[ClusterSums] | None]:
        own = self.options.estimator
        return self._fit(own) if own in ("ipw", "aipw", "dm") else self._normalised

    def _fit(self, estimator: str) -> tuple[list[Fit], list[ClusterSums] | None]:
        with np.errstate(all="ignore"):
            fits = [
                self._fit_one(index, estimator, weights * (1 if self.upto is None else self.upto))
                for index, (weights, _) in enumerate(self.weights)
                if self.upto is None or index <= self._last_on_path
            ]
        if self.row.cluster is None or self.whole is not None:
            return fits, None
        return fits, cluster_sums(self.scoring, self.log, fits)

    @property
    def _last_on_path(self) -> int:
        """Targets after those that the questions name need no path."""
        return max(index for question in self.questions for index in question if index is not None)

    def _fit_one(self, index: int, estimator: str, weights: Floats) -> Fit:
        by_chance = self.row.floor is not None or self.row.probabilities is not None
        untried = self.untried(index) * (not by_chance)
        return normal.fit(self.tally.sums[index], estimator, weights, self.scale.centre, untried)

    def _clustered(self, fits: list[Fit], sums: list[ClusterSums] | None) -> list[Fit]:
        with np.errstate(all="ignore"):
            return fits if sums is None else [s.widen(f) for f, s in zip(fits, sums, strict=True)]

    def _weights(self, index: int) -> tuple[Floats, Mask]:
        if self.whole is not None:
            return self.whole.weights[index]
        sums = self.tally.sums[index]
        even, never = np.ones(sums.rows.shape), np.zeros(sums.rows.shape[1], dtype=bool)
        is_weighted = self.scoring.by_round[index] is not None
        if not self.options.stabilises or self.scoring.targets[index].is_logger or is_weighted:
            return even, never
        weights = time_weights(sums, self.log.n_actions, self.options.allocation)
        if (steady := is_steady(weights, sums.rows)).all():
            return even, never
        # Weights over time suit a value that stays put. If the two estimates differ by more than
        # chance, it does not, and only even weights give its average over the rows.
        one, other = (self._fit_one(index, "stabilized", w) for w in (weights, even))
        apart = one.influence - other.influence
        pooled = ((one.leverage - other.leverage) ** 2 * sums.second[WEIGHT, WEIGHT]).sum(axis=0)
        variance = np.maximum(normal.covariance(apart, sums.second, apart), one.noise * pooled)
        gap = np.abs(one.value - other.value)
        drifts = ~steady & (gap > DRIFT_EVIDENCE * np.sqrt(variance)) & (one.noise > 0)
        return np.where(steady | drifts, even, weights), drifts

    def _variance(
        self, question: Question, fitted: tuple[list[Fit], list[ClusterSums] | None]
    ) -> Floats:
        (i, j), (fits, clusters) = question, fitted
        variance = fits[i].variance
        if j is not None:
            shared = normal.covariance(fits[i].influence, self.tally.cross[i, j], fits[j].influence)
            variance = (variance + fits[j].variance - 2 * shared).clip(0)
        if clusters is None:
            return variance
        errors, freedom = clusters[i].errors, clusters[i].freedom()
        if j is not None:
            errors, freedom = (
                errors - clusters[j].errors,
                np.minimum(freedom, clusters[j].freedom()),
            )
        return np.maximum(variance, squared(errors, freedom))

    def _cluster_effect(self, question: Question) -> Floats:
        """How many times the variance grows through clusters."""
        whole = self.whole or self
        if self.row.cluster is None:
            return np.ones(1)
        fits, _ = whole._normalised
        apart = whole._variance(question, (fits, None))
        effect = whole._variance(question, whole._normalised) / apart
        alike = whole.fits[question[0]].concentration / fits[question[0]].concentration
        return np.nan_to_num(np.where(fits[question[0]].noise > 0, effect, alike), nan=1.0)

    def _critical(self, question: Question, alpha: float) -> Floats:
        z = np.array(normal.critical(alpha))
        if self.options.anytime:  # Robbins's normal mixture, on the clock of effective rows.
            rows = 1 / np.max([self.fits[k].concentration for k in question if k is not None], 0)
            clock = rows / SEQUENCE_ROWS
            z = np.sqrt((1 + 1 / clock) * np.log((1 + clock) / alpha**2))
        return z if self.whole is None else z * np.sqrt(self._cluster_effect(question))

    def _guarded(self, question: Question, z: Floats) -> Interval:
        i, j = question
        one = self.fits[i]
        if j is None:
            return normal.value_interval(one, self.scale, z)
        other, (first, second) = self.fits[j], (self.tally.sums[k].second for k in (i, j))

        def squares(own: Floats | float, others: Floats | float) -> tuple[Floats, Floats]:
            """Of the difference in weights: per stretch, and as a share of the most possible."""
            alone = own**2 * first[WEIGHT, WEIGHT] + others**2 * second[WEIGHT, WEIGHT]
            apart = alone - 2 * own * others * self.tally.cross[i, j][WEIGHT, WEIGHT]
            return apart.clip(0), apart.sum(axis=0) / alone.sum(axis=0)

        apart, disagreement = squares(one.leverage, other.leverage)
        # On a few rows, unequal weights can be equal once they are normalised.
        disagreement = np.maximum(disagreement, squares(1.0, 1.0)[1])
        allowance = np.ones(1)
        if not self.options.anytime and self.options.stabilises:
            allowance = normal.stopping_allowance(
                apart, self.tally.sums[i].rows * (one.leverage > 0)
            )
        disagreement = np.where(disagreement < 1e-12, 0.0, disagreement)
        # The few rows on which two policies differ may by chance all have had the same reward.
        pooled = np.minimum(one.noise, other.noise) * apart.sum(axis=0)
        variance = np.maximum(self._variance(question, self._normalised), pooled)
        return normal.difference_interval(
            one, other, variance, disagreement, allowance, self.scale, z
        )

    def _textbook(self, question: Question, z: Floats, guarded: Interval) -> Interval:
        """Value +- z standard errors, stretched to `guarded` where that cannot be trusted."""
        (i, j), (fits, _) = question, self._plain_fits
        value = fits[i].value - (0 if j is None else fits[j].value)
        involved = [self.fits[index] for index in question if index is not None]
        sound = np.array(self.options.estimator != "dm")
        for own in involved:
            sound = sound & (own.events >= normal.FEW_EVENTS) & (own.hole == 0)
            z = np.maximum(z, normal.student(z, own.freedom) * np.isfinite(own.freedom))
        margin = z * self.standard_error(question)
        ends = self.scale.ends if j is None else self.scale.gain_ends
        plain = normal.within(Interval(value, value - margin, value + margin), ends)
        lower = np.where(sound, plain.lower, np.minimum(plain.lower, guarded.lower))
        upper = np.where(sound, plain.upper, np.maximum(plain.upper, guarded.upper))
        return Interval(value, np.fmin(lower, value), np.fmax(upper, value))

    @cached_property
    def _wealth(self) -> dict:
        alpha = None if self.options.anytime else self.options.alpha
        return wager(self.scoring, self.log, self.tally, self.scale, self.questions, alpha)

    def _betting(self, question: Question, alpha: float) -> Interval:
        i, j = question
        threshold = math.log(2 / alpha) * self._cluster_effect(question)
        wealth = (self.whole or self)._wealth[question]
        ends = wealth.interval(threshold, self.scale, self.upto)
        lower, upper = np.minimum(*ends), np.maximum(*ends)  # They cross with chance below alpha.
        value = self.fits[i].value - (0 if j is None else self.fits[j].value)
        return Interval(value.clip(lower, upper), lower, upper)
