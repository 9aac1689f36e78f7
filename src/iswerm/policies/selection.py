"""Choosing among policies on the last of the training rows."""

from collections.abc import Mapping

import numpy as np

from iswerm.log.core import Log
from iswerm.results.base import Codes, Floats
from iswerm.results.learned import Candidate

TRUST = 0.7
"""How much of the advantage that the outcome model claims for its own choices tends to be real."""
DOUBT = 0.7
NEAR_TIE = 0.003
"""A share of the rewards' standard deviation."""


def judge(
    rows: Log, means: Floats, scores: Floats, weights: Floats, picks: Mapping[str, Codes]
) -> tuple[Candidate, ...]:
    """Choose the first of `picks`, which run from simple to flexible, that nearly ties the best.

    Each is compared with the last by two witnesses. The scores are nearly unbiased but noisy; the
    predicted `means` are steady but favour the last candidate, which follows them. They are
    combined as a normal prior and likelihood.
    """
    index, share = np.arange(len(rows)), weights / weights.sum()
    reference = list(picks.values())[-1]
    near_tie = NEAR_TIE * rows.reward.std()
    values, leads = [], []
    for codes in picks.values():
        claimed = share @ (means[index, codes] - means[index, reference])
        differences = scores[index, codes] - scores[index, reference]
        measured = share @ differences
        noise = share**2 @ (differences - measured) ** 2
        doubt = (DOUBT * claimed) ** 2 + near_tie**2
        credit = doubt / (doubt + noise) if noise > 0 else 1.0
        leads.append(credit * measured + (1 - credit) * TRUST * claimed)
        values.append(share @ scores[index, codes])
    behind = max(leads) - np.array(leads)
    chosen = int(np.argmax(behind <= near_tie))
    sign = -1.0 if rows.is_cost else 1.0
    return tuple(
        Candidate(name, float(sign * values[place]), float(behind[place]), place == chosen)
        for place, name in enumerate(picks)
    )
