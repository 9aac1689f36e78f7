"""`search_tree`: the policy tree of the highest total score, for rows in memory."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.schema import Feature, Matrix, Schema
from iswerm.policies.tree.axes import LevelAxis, NumberAxis
from iswerm.policies.tree.cost import Plan, plan
from iswerm.policies.tree.layout import to_costs
from iswerm.policies.tree.model import MAX_DEPTH, Search, Tree
from iswerm.policies.tree.pairs import total
from iswerm.policies.tree.shapes import EXACT_DEPTH, Shape, finish, grow, leaf_rows, rows_at
from iswerm.policies.tree.solver import Solver
from iswerm.policies.tree.stopping import Stop, Stopped, run_stoppable
from iswerm.results.base import Floats


def search_tree(
    X: Matrix,
    scores: Floats,
    schema: Schema,
    *,
    depth: int = 2,
    min_leaf: int = 1,
    max_bins: int | None = None,
    budget: float | None = None,
    time_limit: float | None = None,
) -> Tree:
    """The tree whose actions have the highest total of `scores`, which is (rows, actions).

    A score of -inf forbids the action for that row. `budget` is in seconds of one core: the search
    takes fewer bins, and then fewer features, until its estimated time fits. `time_limit` is by
    the clock and returns the best tree so far. `tree.search` says what the tree is the best of.
    """
    check_options(depth, min_leaf, max_bins, budget, time_limit)
    n_rows, n_actions = scores.shape
    if n_rows != X.shape[0] or not scores.size:
        raise LogError(
            f"The features have {X.shape[0]:,} rows and the scores have the shape {scores.shape}. "
            "Give one row of scores for each row of features, and at least one row and one action."
        )
    costs, least = to_costs(scores), int(min(min_leaf, n_rows))
    if time_limit is not None:
        _compile()

    def search(stop: Stop) -> Tree:
        options: dict[str, Any] = {"depth": depth, "max_bins": max_bins, "budget": budget}
        planned = plan(X, costs, n_actions, schema, n_rows=n_rows, **options)
        shape: Shape = None
        summary = summarise(planned, depth)
        if planned.axes:
            solver = Solver(X, costs, n_actions, planned.axes, depth, stop)
            try:
                for better in grow(lambda at, d: solver.improve(rows_at(at, X), d, least), depth):
                    shape = better
            except Stopped:
                summary = Search(False, f"The best tree found within {time_limit} s.")
        sums = {path: total(costs, rows) for path, rows in leaf_rows(shape, X, np.arange(n_rows))}
        return Tree(finish(shape, sums, n_actions), summary)

    return run_stoppable(search, time_limit)


def check_options(
    depth: Any, min_leaf: Any, max_bins: Any, budget: Any, time_limit: Any = None
) -> None:
    def is_whole(value: Any, least: int) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least

    if not is_whole(depth, 0) or depth > MAX_DEPTH:
        raise LogError(f"depth is {depth!r}; give a whole number from 0 to {MAX_DEPTH}.")
    if not is_whole(min_leaf, 1):
        raise LogError(f"min_leaf is {min_leaf!r}; give a whole number of rows, at least 1.")
    if max_bins is not None and not is_whole(max_bins, 2):
        raise LogError(f"max_bins is {max_bins!r}; give a whole number from 2 up, or None.")
    for name, value in (("budget", budget), ("time_limit", time_limit)):
        if value is not None and not (isinstance(value, Real) and float(value) > 0):
            raise LogError(f"{name} is {value!r}; give a number of seconds above 0, or None.")


def summarise(planned: Plan, depth: int) -> Search:
    """What a search that ran to its end has shown."""
    limits = []
    if planned.features is not None:
        limits.append(f"uses the {planned.features:,} most promising features")
    if any(isinstance(axis, NumberAxis) and not axis.complete for axis in planned.axes):
        limits.append(f"cuts numbers at the edges of {planned.max_bins} bins")
    if any(isinstance(axis, LevelAxis) and not axis.complete for axis in planned.axes):
        most = f" (of the {planned.max_bins} commonest)" if planned.max_bins else ""
        limits.append(f"splits large categories by one level at a time{most}")
    terms = " and ".join(limits)
    if depth > EXACT_DEPTH:
        summary = f"A tree of depth up to {depth}, grown by looking {EXACT_DEPTH} levels ahead"
        return Search(False, f"{summary}. It {terms}." if limits else f"{summary}.")
    summary = f"The best tree of depth up to {depth}"
    return Search(not limits, f"{summary} that {terms}." if limits else f"{summary}.")


def _compile() -> None:
    """Run every kernel once, so that compiling them does not use up a time limit."""
    values = np.arange(100.0)[:, None]
    search_tree(values, np.hstack([values % 3, values % 2]), Schema((Feature("x"),)), depth=2)
