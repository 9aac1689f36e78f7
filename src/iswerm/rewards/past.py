"""Outcome models refitted as the log grows, so that each row is predicted from earlier rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from iswerm.log.core import AnyLog, Log
from iswerm.progress import track
from iswerm.results.base import Codes, Floats
from iswerm.rewards.outcome import MOST_ROWS, Outcome, constant_outcome, fit_outcome
from iswerm.threads import map_threads

FIRST_CUT = 8
# Costlier models wait longer between refits; so do all once more rows no longer help.
GROWTH = {"quick": 1.6, "boosted": 2.0, "full": 2.0}
LATE_GROWTH = 4.0


@dataclass(frozen=True)
class PastOnly:
    """`models[i]` predicts the rows from `cuts[i - 1]` up to `cuts[i]`, and saw none of them."""

    cuts: tuple[int, ...]
    models: tuple[Outcome, ...]
    origin: int

    def predict(self, block: Log) -> Floats:
        """(rows, actions) mean rewards for any slice of the log."""
        parts = [model.predict(block.X[rows]) for model, rows in self._spans(block)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_chosen(self, block: Log, codes: Codes) -> Floats:
        """The mean reward of one action per row, however many actions there are."""
        spans = self._spans(block)
        return np.concatenate([m.predict_chosen(block.X[rows], codes[rows]) for m, rows in spans])

    def _spans(self, block: Log) -> Iterator[tuple[Outcome, slice]]:
        inside = np.clip(np.array(self.cuts, int) - (block.first_row - self.origin), 0, len(block))
        edges = pairwise([0, *inside.tolist(), len(block)])
        for model, (start, stop) in zip(self.models, edges, strict=True):
            if stop > start or not len(block):
                yield model, slice(start, stop)


def past_only(
    log: AnyLog,
    effort: str = "quick",
    *,
    start: int = 0,
    growth: float | None = None,
    seed: int = 0,
) -> PastOnly:
    """Fit the outcome model at cuts that grow by the factor `growth`, from row `start` on.

    Scaling, penalties, early stopping and stack weights all come from the rows before each cut.
    """
    log.require_time_order()
    cuts, cut = [], start or FIRST_CUT
    while cut < len(log):
        cuts.append(cut)
        factor = growth or (GROWTH[effort] if cut < MOST_ROWS else LATE_GROWTH)
        cut = max(cut + 1, int(cut * factor))

    def fit_before(cut: int) -> Outcome:
        return fit_outcome(log[:cut], effort, seed=seed)

    fits = track(map_threads(fit_before, cuts[::-1]), "Fitting reward models", len(cuts))
    guess = constant_outcome(0.0 if log.bounds is None else sum(log.bounds) / 2, log.n_actions)
    return PastOnly(tuple(cuts), (guess, *list(fits)[::-1]), log.first_row)
