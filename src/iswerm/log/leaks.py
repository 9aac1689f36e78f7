"""Finding features that were recorded after the action, and so give it or its reward away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from iswerm.errors import LogError
from iswerm.log.betting import Bets, generous
from iswerm.log.core import Log
from iswerm.log.schema import is_sparse
from iswerm.results.base import Codes, Floats, Mask, Note

SUSPECTS = 6
"""How many features' policies are tested."""

SAMPLE_ROWS = 4096
SPARSE_COLUMNS = 128
ABSTAIN = -1


@dataclass(frozen=True)
class Hunch:
    """A policy on one feature: in each bin, the action that has had more weight than it should."""

    edges: Floats
    picks: Codes

    @classmethod
    def fit(cls, values: Floats, action: Codes, weights: Floats, n_actions: int) -> "Hunch":
        known = np.sort(values[~np.isnan(values)])
        edges = known[np.diff(known, append=np.inf) > 0]
        if len(edges) > 2 * n_actions + 16:
            edges = known[:: max(8, len(known) // (2 * n_actions + 16))]
        edges = np.append(edges, np.inf)  # NaN sorts last, into a bin of its own.
        bins = edges.searchsorted(values)
        cells, cell = np.unique(bins * n_actions + action, return_inverse=True)
        total = np.bincount(cell, weights)
        rows = np.bincount(bins)[cells // n_actions]
        excess = (total - rows) / np.sqrt(rows * (total / np.bincount(cell) - 0.99))
        strongest_last = excess.argsort()[np.count_nonzero(excess < 2) :]
        picks = np.full(len(edges) + 1, ABSTAIN, dtype=np.int32)
        picks[cells[strongest_last] // n_actions] = cells[strongest_last] % n_actions
        return cls(edges, picks)

    def shares(self, values: Floats, action: Codes, propensity: Floats) -> Floats:
        """Its probability of the logged action. Where it abstains, that makes the weight 1."""
        picks = self.picks[self.edges.searchsorted(values)]
        return np.where(picks == ABSTAIN, propensity, picks == action)


def check_action_leaks(log: Log, tests: int, lost_share: float) -> None:
    """Learn a policy from each feature on early rows, and bet on its weights on later ones.

    A feature that the logger used predicts the action too, but no better than the propensities
    say, so its policy's weights still average 1.
    """
    if len(log) < 40 or not len(log.schema):
        return
    cut = min(len(log) // 2, SAMPLE_ROWS)
    early, later = log[:cut], log[cut:]
    propensity = generous(log.propensity)
    weights = np.minimum(1 / propensity[:cut], 20.0 * log.n_actions)
    for index in _suspects(early, weights):
        values = _column(log, index)
        hunch = Hunch.fit(values[:cut], early.action, weights, log.n_actions)
        shares = hunch.shares(values, log.action, propensity)
        bets = Bets.on(shares[cut:], later.propensity)
        lost = int(lost_share * len(log))
        # All rows must agree, which they do not if they were merely sorted by something.
        if bets.refute(tests, lost) and Bets.on(shares, log.propensity).refute(tests, lost):
            name = log.features[index]
            verb = "copies" if np.mean(shares == 1) > 0.98 else "gives away"
            raise LogError(
                f"The feature {name!r} {verb} the action: a policy that follows it has importance "
                f"weights that average {bets.mean_weight()[0]:.3g}, where a true log gives 1. "
                f"If it was recorded after the action, leave it out with ignore=[{name!r}]. If "
                "the logger used it, the propensities are wrong. If users keep their action over "
                "many rows, name their column with `cluster`."
            )


def check_reward_copies(log: Log) -> tuple[Note, ...]:
    """Refuse a feature that is the reward under another name; note one that comes close."""
    if len(log) < 50 or not len(log.schema):
        return ()
    sample, usual = _both_kinds(log)
    if np.count_nonzero(~usual) < 10:
        return ()
    notes = []
    for index, values in _columns(sample):
        name = log.features[index]
        is_category = log.schema.features[index].levels is not None
        likeness = _likeness(values, sample, usual, is_category)
        mend = f"If it was recorded after the action, leave it out with ignore=[{name!r}]."
        if likeness == "copy" and _is_decisive(sample, usual):
            raise LogError(
                f"The feature {name!r} copies the reward: it gives the reward away whichever "
                f"action was taken. {mend} If it truly was known before, pass checks=False."
            )
        if likeness:
            message = f"The feature {name!r} predicts the reward almost exactly. {mend}"
            notes.append(Note("suspect_feature", message))
    return tuple(notes[:3])


def _suspects(early: Log, weights: Floats) -> list[int]:
    """The features whose policies, learned on the even rows, do best on the odd ones."""
    if len(early.schema) <= SUSPECTS:
        return list(range(len(early.schema)))
    scores = {}
    for index, values in _columns(early):
        hunch = Hunch.fit(values[::2], early.action[::2], weights[::2], early.n_actions)
        odd = weights[1::2]
        excess = hunch.shares(values[1::2], early.action[1::2], 1 / odd) * odd - 1
        scores[index] = excess.sum() / np.sqrt(1 + excess @ excess)
    return sorted(scores, key=scores.__getitem__, reverse=True)[:SUSPECTS]


def _columns(log: Log) -> Iterator[tuple[int, Floats]]:
    """Every feature; of sparse ones, the commonest."""
    if not is_sparse(log.X):
        return enumerate(np.ascontiguousarray(log.X.T))
    present, counts = np.unique(log.X.indices, return_counts=True)
    common = present[np.argsort(-counts, kind="stable")[:SPARSE_COLUMNS]]
    return zip(common.tolist(), log.X[:, common].T.toarray(), strict=True)


def _column(log: Log, index: int) -> Floats:
    return log.X[:, [index]].toarray()[:, 0] if is_sparse(log.X) else log.X[:, index].copy()


def _both_kinds(log: Log) -> tuple[Log, Mask]:
    """A sample with enough rows off the commonest reward, however rare, and which rows have it."""
    rewards, counts = np.unique(log.reward[:SAMPLE_ROWS], return_counts=True)
    usual = log.reward == rewards[counts.argmax()]
    picked = np.where(usual, usual.cumsum(), (~usual).cumsum()) <= SAMPLE_ROWS // 2
    return log.take(picked), usual[picked]


def _is_decisive(sample: Log, usual: Mask) -> bool:
    """Whether there are enough rows, under different actions, to rule out a good predictor."""
    kinds = [sample.action[rows] for rows in (usual, ~usual) if np.count_nonzero(rows) >= 10]
    return len(sample) >= 200 and all(len(a) - np.bincount(a).max() >= 5 for a in kinds)


def _likeness(values: Floats, sample: Log, usual: Mask, is_category: bool) -> str | None:
    """Whether `values` are a "copy" of the reward, "close" to it, or neither."""
    reward = sample.reward
    two_rewards = bool((reward[~usual] == reward[usual.argmin()]).all())
    for kind in (usual, ~usual) if two_rewards else ():
        mark = values[kind.argmax()]
        marked = np.isnan(values) if np.isnan(mark) else values == mark
        if (marked == kind).all():
            return "copy"
    if is_category:
        pairs = np.unique(np.nan_to_num(values, nan=-1) + 1j * reward)
        exact = len(pairs) == len(np.unique(pairs.real)) <= len(values) / 10
        return "copy" if exact else None
    known = ~np.isnan(values)
    if np.count_nonzero(known) < len(values) / 2:
        return None
    x, y = values[known], reward[known]
    fit = _explained(x, y)
    if fit < 0.2:
        return None
    if two_rewards:
        low, high = sorted((x[usual[known]], x[~usual[known]]), key=np.mean)
        return None if fit < 0.9 else "copy" if low.max() < high.min() else "close"
    x_ranks, y_ranks = (np.sort(v).searchsorted(v).astype(float) for v in (x, y))
    rank_fit = _explained(x_ranks, y_ranks)
    if rank_fit > 1 - 1e-9 or (min(fit, rank_fit + 0.01) > 0.9999 and _alike(x, y, sample, known)):
        return "copy"
    return "close" if fit > 0.99 else None


def _explained(x: Floats, y: Floats) -> float:
    """The squared correlation."""
    x, y = (values / (np.abs(values).max() or 1.0) for values in (x, y))
    x, y = x - x.mean(), y - y.mean()
    spread = (x @ x) * (y @ y)
    return float((x @ y) ** 2 / spread) if spread > 0 else 0.0


def _alike(x: Floats, y: Floats, sample: Log, known: Mask) -> bool:
    """Whether the action leaves no trace in what a line through `x` misses of `y`."""
    x, y = x - x.mean(), y - y.mean()
    residual = y - x * (x @ y) / (x @ x)
    counts = np.bincount(sample.action[known])
    between = (np.bincount(sample.action[known], residual) ** 2 / np.maximum(counts, 1)).sum()
    return bool(between <= (2 * np.count_nonzero(counts) + 12) * residual.var())
