"""The evidence that `learn` reports: a value, a gain, the rivals and the path of the intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from iswerm.evaluation.analysis import Analysis
from iswerm.evaluation.betting import Question
from iswerm.evaluation.estimates import (
    MOST_SINGLE_ACTIONS,
    analyse,
    constants,
    estimates,
    path_of,
)
from iswerm.evaluation.models import Model, own_model
from iswerm.evaluation.notes import source_of
from iswerm.evaluation.options import Options
from iswerm.log.core import AnyLog
from iswerm.log.targets import Target, always, resolve
from iswerm.log.training import unseen_rows
from iswerm.results.base import Note
from iswerm.results.comparison import Certificate
from iswerm.results.estimate import Estimate

SURVEYED_ROWS = 100_000
MOST_RIVALS = 200
"""Past this many actions, only the most logged are set beside the policy."""


def certify(
    log: AnyLog,
    policy: Any,
    start: int,
    *,
    baseline: Any = "logger",
    level: float = 0.95,
    outcome: Any = None,
    seed: int = 0,
) -> Certificate:
    """Judge a policy that was chosen from the rows before `start`, on the rows from there on.

    `outcome` may give `predict(block)`, made from earlier rows only, and the `cuts` at which it
    changes. Without it, a quick model is fitted here.
    """
    options = Options(level=level)
    options.check(log[start:])
    targets = [resolve(policy, log), resolve(baseline, log)]
    start = max(start, _first_unseen(log, targets[1]))
    targets += _rivals(log[start:])
    if outcome is None:
        model = own_model(log, start, targets, options, seed)
    else:
        model = Model(outcome.predict, tuple(getattr(outcome, "cuts", ())), True)
    return _certificate(log, analyse(log, start, targets, [(0, 1)], options, model), 1)


def certify_constant(
    log: AnyLog, *, baseline: Any = "logger", level: float = 0.95
) -> tuple[int, Certificate]:
    """Pick the constant action that is surest to be good, and judge it on the same rows.

    The intervals hold for all actions at once, so picking among them costs no validity.
    """
    options = Options(level=level)
    options.check(log)
    rival = resolve(baseline, log)
    start, choices = _first_unseen(log, rival), log.n_actions
    candidates = constants(log, options)
    each = analyse(log, start, candidates, [], options, Model())
    found = [
        each.interval((index, None), options.alpha / choices) for index in range(len(candidates))
    ]
    value, lower, _ = (np.concatenate(part) for part in zip(*found, strict=True))
    tried = np.flatnonzero(each.tally.taken > 0)
    best = int(tried[np.lexsort((-value[tried], -lower[tried]))[0]])
    targets = [replace(always(best, log), name="learned"), rival, *_rivals(log[start:])]
    return best, _certificate(
        log, analyse(log, start, targets, [(0, 1)], options, Model()), choices
    )


def _first_unseen(log: AnyLog, target: Target) -> int:
    return len(log) - len(unseen_rows(log, target.training))


def _rivals(log: AnyLog) -> list[Target]:
    simple, each = [resolve("logger", log), resolve("uniform", log)], constants(log, Options())
    if len(each) <= MOST_SINGLE_ACTIONS and log.n_actions <= MOST_RIVALS:
        return [*simple, *each]
    counts = np.bincount(log[:SURVEYED_ROWS].load(features=False).action, minlength=log.n_actions)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_SINGLE_ACTIONS])
    return [*simple, *(always(int(code), log) for code in commonest)]


def _certificate(log: AnyLog, analysis: Analysis, choices: int) -> Certificate:
    """Target 0 is the policy, which was picked from `choices` on these rows, and 1 the baseline."""
    notes = []
    if choices > 1:
        message = (
            f"The action was picked on these rows, so the intervals are widened to hold for all "
            f"{choices:,} actions at once."
        )
        notes.append(Note("simultaneous", message))

    def judged(question: Question) -> Estimate:
        (estimate,) = estimates(analysis, question, notes, choices)
        return replace(estimate, path=path_of(analysis, question, choices), source=source_of(log))

    others = range(2, len(analysis.scoring.targets))
    rivals = [one for index in others for one in estimates(analysis, (index, None), shares=choices)]
    return Certificate(judged((0, None)), judged((0, 1)), tuple(rivals))
