"""The main job: split a log, learn a policy on the early rows, and certify it on the late ones."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target, resolve
from iswerm.log.training import record_training
from iswerm.policies.constant import learn_constant, tried_actions
from iswerm.policies.policy import LearnedPolicy
from iswerm.policies.settings import Settings
from iswerm.policies.training import Trained, train
from iswerm.results.base import Floats, Note
from iswerm.results.estimate import listed
from iswerm.results.learned import Explanation, Learned
from iswerm.rewards.outcome import Outcome

if TYPE_CHECKING:
    from iswerm.results.comparison import Certificate
    from iswerm.results.diagnosis import Diagnosis

EXPLAINED_ROWS = 5000


def learn(
    log: AnyLog,
    policy: str = "auto",
    holdout: float = 0.25,
    baseline: Any = "logger",
    *,
    depth: int = 2,
    scores: str = "auto",
    time_weights: bool = False,
    pessimism: float = 0.0,
    min_leaf: int = 1,
    max_bins: int | str | None = "auto",
    time_limit: float | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> Learned:
    """Learn a policy from a log, and say whether it beats `baseline`.

    Parameters
    ----------
    policy
        "constant", "linear", "tree", "boosted" or "blend". "auto" tries a constant action, a linear
        policy, a tree and the blend on the last of the training rows, and at a near tie takes the
        simpler.
    holdout
        The share of rows, from the end, on which the policy is certified and never trained. At 0
        there is no value, gain or verdict. Where one constant action is the only choice, all rows
        serve both ends, with intervals that hold for every action at once.
    baseline
        Any policy that `evaluate` takes. The logger's value is what it earned on the rows scored.
    scores
        "ipw" or "dr" makes every learner maximise the importance-weighted or the doubly robust
        scores. With "auto" each learns in the way that measures best.
    time_weights
        Weigh each round by the log's `floor`.
    pessimism
        How far to shun actions that the logger seldom chose in a context; 1 is a usual amount.
    depth, min_leaf, max_bins, time_limit
        For trees, as in `PolicyTree`. "auto" bins features only if an exact search would be slow.
    """
    if not isinstance(log, AnyLog):
        raise LogError(f"`learn` needs a Log, not a {type(log).__name__}. Make one with read_log.")
    settings = Settings(
        policy=policy,
        holdout=holdout,
        depth=depth,
        scores=scores,
        time_weights=time_weights,
        pessimism=pessimism,
        min_leaf=min_leaf,
        max_bins=max_bins,
        time_limit=time_limit,
        level=level,
        seed=seed,
    )
    if not len(log):
        raise LogError("The log has no rows to learn from.")
    rival = resolve(baseline, log)
    if holdout:
        log.require_time_order()
    uses_all_rows = bool(holdout) and _is_one_choice(log, settings, rival)
    early = log if uses_all_rows else log[: _training_rows(len(log), holdout)]
    tried, certificate = tried_actions(early), None
    if uses_all_rows:
        trained, certificate = _certified_constant(log, rival, level)
    else:
        trained = train(early, tried, settings)
    learned = LearnedPolicy(
        trained.kind,
        trained.rule,
        log.actions,
        log.schema,
        tried,
        log.is_cost,
        record_training(early),
    )
    if len(early) < len(log):
        from iswerm.evaluation.certify import certify

        outcome = None if trained.outcome is None else _Earlier(trained.outcome)
        certificate = certify(
            log, learned, len(early), baseline=rival, level=level, outcome=outcome, seed=seed
        )
    found = () if certificate is None else (*certificate.value.notes, *certificate.gain.notes)
    notes = (*log.notes, *_untried_notes(learned), *trained.notes, *found)
    return Learned(
        policy=learned,
        certificate=certificate,
        rows=len(log),
        training_rows=len(early),
        holdout_rows=0 if certificate is None else certificate.value.rows_used,
        actions=log.actions,
        features=log.features,
        is_cost=log.is_cost,
        reading=log.reading,
        candidates=trained.candidates,
        notes=tuple({note.code: note for note in notes[::-1]}.values())[::-1],
        call=settings.as_call(rival.name),
        diagnose=partial(_diagnose, log),
        explain=partial(_explain, learned, log),
    )


@dataclass(frozen=True)
class _Earlier:
    """A model of the training rows, as the predictor of the rows after them."""

    outcome: Outcome

    def predict(self, block: Log) -> Floats:
        return self.outcome.predict(block.X)


def _training_rows(rows: int, holdout: float) -> int:
    if not holdout:
        return rows
    if rows < 2:
        raise LogError("One row cannot both train and certify a policy. Use holdout=0.")
    return rows - min(max(round(rows * holdout), 1), rows - 1)


def _is_one_choice(log: AnyLog, settings: Settings, rival: Target) -> bool:
    """Whether the policy can only be one of the K constant actions, each of which is certified.

    Where offers change, a constant policy is a ranking of the actions, and those are too many.
    """
    is_constant = not log.features or settings.policy == "constant"
    is_plain = not settings.asks_for_scores and rival.training is None
    return is_constant and is_plain and log[:1].load(features=False).available is None


def _certified_constant(log: AnyLog, rival: Target, level: float) -> tuple[Trained, "Certificate"]:
    from iswerm.evaluation.certify import certify_constant

    code, certificate = certify_constant(log, baseline=rival, level=level)
    return Trained("constant", replace(learn_constant(log), first=code)), certificate


def _untried_notes(policy: LearnedPolicy) -> tuple[Note, ...]:
    untried = [repr(policy.actions[code]) for code in np.flatnonzero(~policy.tried)]
    if not untried:
        return ()

    message = (
        f"The training rows never tried {listed(untried)}, so the policy picks such an action only "
        "when nothing else is on offer. Explore to learn what it earns."
    )
    return (Note("untried_in_training", message),)


def _diagnose(log: AnyLog) -> "Diagnosis | None":
    from iswerm.evaluation.diagnose import diagnose

    return None if log.order_fault else diagnose(log)


def _explain(policy: LearnedPolicy, log: AnyLog) -> Explanation:
    from iswerm.policies.explain import explain

    return explain(policy, log[-EXPLAINED_ROWS:].load())
