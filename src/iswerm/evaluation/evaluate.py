"""`evaluate` and `compare`: what policies are worth, by the evidence of a log."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from iswerm.errors import LogError
from iswerm.evaluation.betting import Question
from iswerm.evaluation.estimates import analyse, constants, estimates, path_of, pooled
from iswerm.evaluation.groups import groups_by
from iswerm.evaluation.models import given_model, own_model
from iswerm.evaluation.notes import source_of
from iswerm.evaluation.options import Options
from iswerm.evaluation.ranking import rank, ranking_pairs
from iswerm.evaluation.scoring import EVERY_ACTION, Groups
from iswerm.log.core import AnyLog
from iswerm.log.targets import Target, resolve
from iswerm.log.training import unseen_rows
from iswerm.results.base import Note
from iswerm.results.comparison import Comparison
from iswerm.results.estimate import Estimate


def evaluate(
    log: AnyLog,
    policy: Any,
    estimator: str = "auto",
    level: float = 0.95,
    baseline: Any = None,
    *,
    anytime: bool = False,
    reward_predictions: Any = None,
    clip: float | None = None,
    by: str | int | None = None,
    allocation: str = "auto",
    path: bool = False,
    seed: int = 0,
) -> Estimate:
    """Estimate the reward per round of `policy`, with an interval that holds on adaptive logs.

    Parameters
    ----------
    policy, baseline
        A learned policy, "uniform", "logger", "always:ACTION", an action label per row, a
        (rows, actions) array of probabilities, or a function of the contexts that returns either.
        With a baseline, the estimate is of the gain over it, and positive is better also for
        costs. A learned policy is scored only on rows after those that it was trained on.
    estimator
        "auto" is "stabilized", or "betting" for an anytime interval on bounded rewards. "betting"
        holds at any sample size and is wider. "ipw", "snipw", "aipw" and "dm" are the textbook
        estimators, whose intervals assume a fixed logger.
    anytime
        Give an interval that holds however often one looks, and its `path`.
    reward_predictions
        (rows, actions) predictions to use in place of our own model. Each row's must have been
        made without that row or later ones.
    clip
        Raise smaller propensities to this one. It biases the estimate, and `notes` says so.
    by
        A feature, or a column that the log kept, whose groups each get an estimate in `groups`.
    allocation
        How "stabilized" weighs the rounds: "constant", "two_point" or "trailing". On a log with
        `probabilities` and no features, the first two assume that the logger saw no contexts.
    path
        Also keep the interval after each stretch of rows, to plot.

    The work is one pass over the rows, and one more for each of betting, clusters and `by`.
    """
    if isinstance(policy, str) and policy.strip().lower() == "each":
        raise LogError("'each' names several policies: use iswerm.compare(log, ['each']).")
    return compare(
        log,
        [policy],
        estimator,
        level,
        baseline,
        anytime=anytime,
        reward_predictions=reward_predictions,
        clip=clip,
        by=by,
        allocation=allocation,
        path=path,
        seed=seed,
    ).estimates[0]


def compare(
    log: AnyLog,
    policies: Sequence[Any] | Mapping[str, Any] | str,
    estimator: str = "auto",
    level: float = 0.95,
    baseline: Any = None,
    *,
    anytime: bool = False,
    reward_predictions: Any = None,
    clip: float | None = None,
    by: str | int | None = None,
    allocation: str = "auto",
    path: bool = False,
    seed: int = 0,
) -> Comparison:
    """`evaluate` several policies on the same rows with one reward model, and rank them.

    `policies` is a list, or a dict from names to policies; "each" is every constant action. Each
    interval holds by itself. The ranking holds for all policies at once.
    """
    options = Options(estimator, level, anytime, clip, allocation)
    options.check(log)
    groups = None if by is None else groups_by(by, log)
    ranked = _targets(policies, log, options, groups)
    targets = ranked if baseline is None else [*ranked, resolve(baseline, log)]
    trainings = [target.training for target in targets if target.training is not None]
    start = max((len(log) - len(unseen_rows(log, its)) for its in trainings), default=0)
    if reward_predictions is None or estimator in ("ipw", "snipw"):
        model = own_model(log, start, targets, options, seed)
    else:
        model = given_model(reward_predictions, log)

    against = None if baseline is None else len(ranked)
    asked: list[Question] = [(index, against) for index in range(len(ranked))]
    pairs = ranking_pairs(ranked, log, options)
    by_group = analyse(log, start, targets, asked, options, model, groups, pairs)
    whole, source = pooled(by_group), source_of(log)
    notes = [_skipped(start)] if start else []
    results = []
    for question in asked:
        for estimate in estimates(whole, question, notes):
            extras: dict[str, Any] = {"source": source}
            if anytime or (path and EVERY_ACTION not in targets):
                extras["path"] = path_of(whole, question)
            if groups is not None:
                parts = zip(groups.labels, estimates(by_group, question), strict=True)
                extras["groups"] = {label: part for label, part in parts if part.rows_used}
                extras["by"] = groups.name
            results.append(replace(estimate, **extras))
    names = _distinct([estimate.policy for estimate in results])
    results = [replace(result, policy=name) for result, name in zip(results, names, strict=True)]
    return Comparison(source, tuple(results), rank(whole, names, pairs))


def _targets(policies: Any, log: AnyLog, options: Options, groups: Groups | None) -> list[Target]:
    if isinstance(policies, str):
        policies = [policies]
    if not isinstance(policies, Mapping | list | tuple) or not policies:
        raise LogError("`policies` must be a list of policies, or a dict from names to policies.")
    named = policies.items() if isinstance(policies, Mapping) else [(None, p) for p in policies]
    targets = []
    for name, policy in named:
        if isinstance(policy, str) and policy.strip().lower() == "each":
            targets += constants(log, options, groups)
        else:
            target = resolve(policy, log)
            targets.append(target if name is None else replace(target, name=str(name)))
    return targets


def _distinct(names: list[str]) -> list[str]:
    counts: Counter[str] = Counter()
    distinct = []
    for name in names:
        counts[name] += 1
        distinct.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return distinct


def _skipped(rows: int) -> Note:
    return Note(
        "training_rows_skipped",
        f"The first {rows:,} rows are not scored, since a policy was trained on them.",
    )
