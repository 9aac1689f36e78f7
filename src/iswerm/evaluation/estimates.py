"""Run the passes for a set of policies, and word the answers as results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from iswerm.evaluation.allocation import weights_by_round
from iswerm.evaluation.analysis import Analysis
from iswerm.evaluation.betting import Question
from iswerm.evaluation.models import Model
from iswerm.evaluation.normal import Interval
from iswerm.evaluation.notes import clip_notes, method_notes, policy_notes
from iswerm.evaluation.options import Options
from iswerm.evaluation.scoring import (
    EVERY_ACTION,
    FIRST_STRETCH,
    Groups,
    Scoring,
    stretch_edges,
)
from iswerm.evaluation.tally import Pair, tally
from iswerm.log.betting import has_logged_propensities
from iswerm.log.choices import AsLogged, Uniform
from iswerm.log.core import AnyLog
from iswerm.log.targets import Target, always
from iswerm.results.base import Note
from iswerm.results.estimate import Estimate, Guarantee, IntervalPath

MOST_SINGLE_ACTIONS = 20
"""Past this, constant actions are scored all at once, which needs no model."""
STRETCHES_PER_DOUBLING = 8


def constants(log: AnyLog, options: Options, groups: Groups | None = None) -> list[Target]:
    """Targets that cover every constant action, in order."""
    row = log[:1].load(features=False)
    in_bulk = log.n_actions > MOST_SINGLE_ACTIONS and row.available is None and groups is None
    in_bulk &= not options.anytime and options.clip is None
    in_bulk &= options.estimator in ("auto", "stabilized", "snipw") or (
        options.estimator == "ipw" and row.cluster is None
    )
    return [EVERY_ACTION] if in_bulk else [always(code, log) for code in range(log.n_actions)]


def analyse(
    log: AnyLog,
    start: int,
    targets: Sequence[Target],
    questions: Sequence[Question],
    options: Options,
    model: Model,
    groups: Groups | None = None,
    pairs: Sequence[Pair] = (),
) -> Analysis:
    """Tally the rows from `start` on, with products for `questions` and for further `pairs`."""
    scored = log[start:]
    cells = log.n_actions if EVERY_ACTION in targets else len(targets)
    per_doubling = STRETCHES_PER_DOUBLING if cells <= 300 else 1
    edges = stretch_edges(len(scored), per_doubling, (cut - start for cut in model.cuts))
    centre = float(np.median(scored[:FIRST_STRETCH].load(features=False).reward))
    scoring = Scoring(
        tuple(targets),
        scored.first_row,
        edges,
        centre,
        model.predict,
        model.needs_features,
        options.clip,
        groups,
        tuple(weights_by_round(scored, target, options.allocation) for target in targets),
    )
    wanted = dict.fromkeys([*((i, j) for i, j in questions if j is not None), *pairs])
    sums = tally(scoring, scored, list(wanted), foresee=options.stabilises)
    for target, bets in zip(targets, sums.bets, strict=True):
        if target.on not in (AsLogged, Uniform, EVERY_ACTION.on):  # Reading tested these.
            bets.require_plausible(target.name, log, len(targets))
    return Analysis(scored, scoring, sums, options, tuple(questions))


def pooled(analysis: Analysis) -> Analysis:
    """The analysis of all groups together."""
    if analysis.scoring.groups is None:
        return analysis
    scoring = replace(analysis.scoring, groups=None)
    return replace(analysis, scoring=scoring, tally=analysis.tally.pooled())


def estimates(
    analysis: Analysis, question: Question, notes: Sequence[Note] = (), shares: int = 1
) -> list[Estimate]:
    """One estimate per group (or constant action). `shares` intervals hold at once."""
    (i, j), log, options = question, analysis.log, analysis.options
    targets = analysis.scoring.targets
    found = _in_users_units(analysis, question, options.alpha / shares)
    size = len(found.value)
    errors = analysis.standard_error(question)
    effective = analysis.effective_rows(i)
    own = policy_notes(analysis, i)
    clipped = [*clip_notes(analysis, i)]
    if j is not None:
        effective = np.minimum(effective, analysis.effective_rows(j))
        others = policy_notes(analysis, j)
        own = [[*its, *map(_on_baseline, others[g % len(others)])] for g, its in enumerate(own)]
        clipped += map(_on_baseline, clip_notes(analysis, j))
    common = (*clipped, *method_notes(analysis), *notes, *log.notes)
    names = [targets[i].name] * size
    if targets[i] is EVERY_ACTION:
        names = [f"always:{action}" for action in log.actions]
    rows = analysis.tally.sums[i].rows.sum(axis=0)
    return [
        Estimate(
            value=float(found.value[group]) + 0.0,
            lower=float(found.lower[group]) + 0.0,
            upper=float(found.upper[group]) + 0.0,
            level=float(options.level),
            estimator=options.name(log),
            guarantee=_guarantee(analysis),
            effective_sample_size=float(effective[group]),
            rows_used=int(rows[group]),
            notes=(*own[group], *common),
            policy=names[group],
            baseline=None if j is None else targets[j].name,
            is_cost=log.is_cost,
            standard_error=float(errors[group]),
        )
        for group in range(size)
    ]


def path_of(analysis: Analysis, question: Question, shares: int = 1) -> IntervalPath:
    rows, growing = analysis.path()
    found = _in_users_units(growing, question, analysis.options.alpha / shares)
    value, lower, upper = (tuple(part.tolist()) for part in found)
    return IntervalPath(tuple(rows.tolist()), value, lower, upper, bool(analysis.options.anytime))


def _in_users_units(analysis: Analysis, question: Question, alpha: float) -> Interval:
    found = analysis.interval(question, alpha)
    if analysis.log.is_cost and question[1] is None:
        return Interval(-found.value, -found.upper, -found.lower)
    return found


def _on_baseline(note: Note) -> Note:
    return Note(note.code, f"For the baseline: {note.message}")


def _guarantee(analysis: Analysis) -> Guarantee:
    least, most = analysis.tally.events
    exact = analysis.is_betting and analysis.row.cluster is None and least == most
    exact &= has_logged_propensities(analysis.log) and not analysis.log.reading.dropped
    return "finite_sample" if exact else "approximate"
