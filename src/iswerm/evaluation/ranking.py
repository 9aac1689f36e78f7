"""The range of ranks that each policy may hold, corrected for the number of comparisons."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from iswerm.evaluation.analysis import Analysis
from iswerm.evaluation.options import Options
from iswerm.evaluation.scoring import EVERY_ACTION
from iswerm.evaluation.tally import Pair
from iswerm.log.core import AnyLog
from iswerm.log.targets import Target
from iswerm.results.comparison import Rank

MOST_PAIRED = 10


def ranking_pairs(targets: Sequence[Target], log: AnyLog, options: Options) -> list[Pair]:
    """Few policies are compared in pairs. More are told apart only by intervals that are apart."""
    if len(targets) > MOST_PAIRED or EVERY_ACTION in targets or options.bets(log):
        return []
    return list(combinations(range(len(targets)), 2))


def rank(analysis: Analysis, names: Sequence[str], pairs: Sequence[Pair]) -> tuple[Rank, ...]:
    """Rank the answers to its questions by Bonferroni's rule. `names` has every constant apart."""
    if len(names) == 1:
        return (Rank(names[0], 1, 1),)
    alpha = analysis.options.alpha
    each = [analysis.interval(question, alpha / len(names)) for question in analysis.questions]
    value, lower, upper = (np.concatenate(part) for part in zip(*each, strict=True))
    if pairs:
        ahead = np.zeros((len(names), len(names)), dtype=bool)
        for i, j in pairs:
            found = analysis.interval((i, j), alpha / len(pairs))
            ahead[i, j], ahead[j, i] = found.lower[0] > 0, found.upper[0] < 0
        above, below = ahead.sum(axis=0), ahead.sum(axis=1)
    else:
        above = len(names) - np.sort(lower).searchsorted(upper, "right")
        below = np.sort(upper).searchsorted(lower)
    order = np.argsort(-value, kind="stable")
    return tuple(Rank(names[k], 1 + int(above[k]), len(names) - int(below[k])) for k in order)
