"""Score matrices: an estimate of every action's reward on every row, for a policy to maximise."""

from dataclasses import dataclass

import numpy as np

from iswerm.log.core import Log
from iswerm.results.base import Floats
from iswerm.rewards.outcome import Outcome
from iswerm.rewards.weights import events, time_weights


@dataclass(frozen=True)
class Scoring:
    """S[t, a] = m(x, a) + 1{A = a} (Y - m(x, a)) / g, where m is zero without a `model`.

    The defaults are unbiased. `soften` and `smoothing` both give up some of a large weight 1/g:
    the first leaves what it gives up to the model, the second values it low.
    """

    model: Outcome | None = None
    """Cross-fitted on the rows to be scored."""
    time_weights: bool = False
    """Weigh each row by the logger's floor (Zhan, Ren, Athey and Zhou, 2021)."""
    soften: float = 0.0
    """The weight becomes 1 / (g + soften)."""
    smoothing: float = 0.0
    """The l of logarithmic smoothing (Sakhi and others, 2024): w becomes log(1 + l w) / l."""
    worst: float = 0.0
    """The least reward, and below the scale of the rewards: pessimism is measured in these."""
    spread: float = 1.0

    def scores(self, block: Log, means: Floats | None = None) -> Floats:
        """(rows, actions), before `weights`. `means` spares predicting the block again."""
        rows, weight = np.arange(len(block)), 1 / (block.propensity + self.soften)
        if self.model is None:
            scores = np.zeros((len(block), block.n_actions))
            if not self.smoothing:
                scores[rows, block.action] = weight * block.reward
            else:
                surplus = np.maximum(block.reward - self.worst, 0) / self.spread
                scores[rows, block.action] = self.spread * self._smooth(weight * surplus)
                scores += self.worst
            return scores
        scores = self.model.held_out(block) if means is None else means.copy()
        kept = self._smooth(weight) if self.smoothing else weight
        residual = block.reward - scores[rows, block.action]
        scores[rows, block.action] += kept * residual - (weight - kept) * self.spread
        return scores

    def weights(self, block: Log) -> Floats:
        """How much each row counts."""
        return events(block) * time_weights(block) if self.time_weights else events(block)

    def _smooth(self, values: Floats) -> Floats:
        return np.log1p(self.smoothing * values) / self.smoothing
