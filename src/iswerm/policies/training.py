"""From training rows to a policy: one learner, or the best of several."""

import math
from dataclasses import dataclass, replace

from iswerm.errors import LogError
from iswerm.log.blocks import block_rows
from iswerm.log.core import AnyLog
from iswerm.policies.boosted import log_of_scores
from iswerm.policies.constant import learn_constant
from iswerm.policies.linear import learn_linear
from iswerm.policies.policy import allowed
from iswerm.policies.rules import Greedy, Rule, best_allowed, unclipped
from iswerm.policies.selection import judge
from iswerm.policies.settings import Settings
from iswerm.policies.shallow import learn_tree
from iswerm.progress import track
from iswerm.results.base import Mask, Note
from iswerm.results.learned import Candidate
from iswerm.rewards.design import learn_design
from iswerm.rewards.outcome import Outcome, fit_outcome
from iswerm.rewards.robust import corrected
from iswerm.rewards.scores import Scoring

FEWEST_ROWS = 20
"""Below this there is nothing to validate on, and the default is a constant action."""
SMALL_LOG = 50_000
MOST_BOOSTED_SCORES = 1_000_000
"""The more rows there are, the simpler the model that makes their scores precise enough."""
SOFTENING = 1.0
MOST_TRIAL_ROWS = 1 << 17


@dataclass(frozen=True)
class Trained:
    kind: str
    rule: Rule
    outcome: Outcome | None = None
    """A model of the rewards that was made on the way, which can narrow the intervals."""
    candidates: tuple[Candidate, ...] = ()
    notes: tuple[Note, ...] = ()


def train(log: AnyLog, tried: Mask, settings: Settings) -> Trained:
    kind = settings.policy
    if tried.sum() < 2 or (kind == "auto" and len(log) < FEWEST_ROWS) or not _contexts_vary(log):
        kind = "constant"
    if kind in ("constant", "linear") and not settings.asks_for_scores:
        return _learn(kind, log, tried, settings, None, Scoring())
    outcome = _outcome(kind, log, settings)
    scoring = _scoring(log, outcome, settings)
    if kind == "auto":
        assert outcome is not None
        return _choose(log, tried, settings, outcome, scoring)
    return _learn(kind, log, tried, settings, outcome, scoring)


def _contexts_vary(log: AnyLog) -> bool:
    return any(learn_design(rows).width > 1 for rows in (log[:64], log))


def _outcome(kind: str, log: AnyLog, settings: Settings) -> Outcome | None:
    if settings.scores == "ipw" and kind != "auto":
        return None
    effort = "boosted" if kind == "boosted" else "full"
    only_scores = kind in ("constant", "linear", "tree")
    if only_scores and len(log) > SMALL_LOG:
        effort = "boosted" if len(log) <= MOST_BOOSTED_SCORES else "quick"
    folds, patience = (
        (2, 0.5 if len(log) <= SMALL_LOG else 0.15) if only_scores else (_folds(log), 1.0)
    )
    return fit_outcome(log, effort, folds=folds, patience=patience, seed=settings.seed)


def _folds(log: AnyLog) -> int:
    """More folds give each model more rows and a steadier average, for more time."""
    return 6 if len(log) <= SMALL_LOG else 4


def _scoring(log: AnyLog, outcome: Outcome | None, settings: Settings) -> Scoring:
    recent = log[-MOST_TRIAL_ROWS:].load(features=False)
    if settings.time_weights and (recent.floor is None or not recent.floor.any()):
        raise LogError(
            "Time weights need the logger's least probability in each round. Give the log a "
            "`floor` above 0; the smallest propensity seen cannot stand in for it."
        )
    soften = SOFTENING / math.sqrt(len(log) * log.n_actions)
    return Scoring(
        model=None if settings.scores == "ipw" else outcome,
        time_weights=settings.time_weights,
        soften=soften if settings.scores == "auto" and not settings.pessimism else 0.0,
        smoothing=settings.pessimism / math.sqrt(len(log)),
        worst=float(recent.reward.min()) if log.bounds is None else log.bounds[0],
        spread=float(recent.reward.std()) or 1.0,
    )


def _learn(
    kind: str,
    log: AnyLog,
    tried: Mask,
    settings: Settings,
    outcome: Outcome | None,
    scoring: Scoring,
) -> Trained:
    asked = scoring if settings.asks_for_scores else None
    if kind == "constant":
        return Trained(kind, learn_constant(log, asked), outcome)
    if kind == "linear":
        linear = learn_linear(log, asked)
        return Trained(kind, linear, outcome, notes=_sample_notes(linear.outcome.rows, len(log)))
    if kind == "tree":
        tree = learn_tree(log, scoring, tried, settings)
        return Trained(kind, tree, outcome, notes=(Note("tree_search", tree.search.summary),))
    if asked is None and outcome is not None:
        rule = Greedy(corrected(log, outcome, None, settings.seed))
        return Trained(kind, rule, outcome, notes=_sample_notes(outcome.rows, len(log)))
    scores, rows = log_of_scores(log, scoring, settings.seed)
    effort = "boosted" if kind == "boosted" else "full"
    model = fit_outcome(scores, effort, folds=_folds(log), seed=settings.seed)
    return Trained(kind, Greedy(model), outcome, notes=_sample_notes(rows, len(log)))


def _choose(
    log: AnyLog, tried: Mask, settings: Settings, outcome: Outcome, scoring: Scoring
) -> Trained:
    """Fit each simple policy to earlier rows, try it on the last ones, and refit the winner."""
    log.require_time_order()
    most = min(MOST_TRIAL_ROWS, 4 * block_rows(max(log.n_actions, len(log.schema) // 4)))
    cut = len(log) - min(len(log) // 4, most)
    earlier, later = log[max(cut - 2 * most, 0) : cut].load(), log[cut:].load()
    on_offer = allowed(later.offered(), tried, len(later))

    picks = {}
    for kind in track(("constant", "linear", "tree"), "Trying policies", 3):
        rule = _learn(kind, earlier, tried, settings, outcome, scoring).rule
        picks[kind] = rule.choose(later.X, on_offer)
    blend = _learn("blend", log, tried, settings, outcome, scoring)
    assert isinstance(blend.rule, Greedy)
    means = unclipped(outcome).held_out(later)
    model = blend.rule.outcome
    own = means if model.folds is outcome.folds else model.held_out(later)
    if model.correction is not None:
        own = own + model.correction.predict(later.X)
    picks["blend"] = best_allowed(own, on_offer)

    witness = replace(scoring, model=outcome)
    candidates = judge(later, means, witness.scores(later, means), witness.weights(later), picks)
    kind = next(candidate.name for candidate in candidates if candidate.chosen)
    winner = blend if kind == "blend" else _learn(kind, log, tried, settings, outcome, scoring)
    return replace(winner, candidates=candidates)


def _sample_notes(sampled: int, rows: int) -> tuple[Note, ...]:
    if sampled >= rows:
        return ()
    message = (
        f"The policy was fitted to a weighted sample of {sampled:,} of the {rows:,} training rows."
    )
    return (Note("sampled", message),)
