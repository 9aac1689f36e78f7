"""The set of actions, and the parts of a log that have one entry for each."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.frames import as_polars, is_frame
from iswerm.log.labels import FEW_LEVELS, UNKNOWN, lookalikes, positions, sorted_labels
from iswerm.log.names import is_unnamed, match_column
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.results.base import Codes, Floats, Label, Note


def choose_actions(seen: Collection[Any], declared: Any, width: int = 0) -> tuple[Label, ...]:
    """The log's sorted actions: those declared (labels, or a count), else those seen.

    `width` is that of the user's tables with a column per action, which may show more actions.
    """
    limits.require_actions(len(seen))
    seen = sorted_labels(seen)
    if declared is None:
        actions = _numbered(seen, width) if width > len(seen) > 0 else seen
        # Among a few named actions this is a slip; among many short codes it is not.
        if len(seen) <= 50 and (pair := lookalikes(seen)) and len(pair[0]) > 2:
            raise LogError(
                f"The actions {pair[0]!r} and {pair[1]!r} are spelled almost alike. If they are "
                "one action, spell them the same. If they are two, list all actions in `actions`."
            )
    elif isinstance(declared, Integral):
        limits.require_actions(int(declared))
        actions = _numbered(seen, int(declared))
    elif isinstance(declared, str) or not hasattr(declared, "__len__"):
        raise LogError(f"`actions` must be a list of labels or their number, not {declared!r}.")
    else:
        limits.require_actions(len(declared))
        actions = _as_logged(sorted_labels(declared), seen)
        if len(actions) != len(declared):
            raise LogError("`actions` must name each action once, and none may be empty.")
    if not actions:
        raise LogError("The log has no rows with an action.")
    return actions


def column_order(actions: Sequence[Label], declared: Any) -> Codes:
    """For each action, its column in the user's arrays, which follow `declared` if it is a list."""
    if declared is None or isinstance(declared, Integral):
        return np.arange(len(actions), dtype=np.int32)
    return positions(list(declared), actions).argsort().astype(np.int32)


def all_probabilities(values: Floats, actions: Sequence[Label], order: Codes) -> Floats:
    """(rows, actions) probabilities from as many columns, or from P(action = 1) alone."""
    if values.ndim == 1 or (values.shape[1:] == (1,) and len(actions) != 1):
        if len(actions) != 2:
            raise LogError(
                f"One column of probabilities serves two actions, but the log has {len(actions)}. "
                "Give a column for each, or the chosen action's probability as `propensity`."
            )
        pair = [1 - values.ravel(), values.ravel()]
        return np.column_stack(pair if treated(actions) else pair[::-1])
    if values.shape[1:] != (len(actions),):
        raise LogError(
            f"`probabilities` needs a column for each of {len(actions)} actions, but has the shape "
            f"{values.shape}. If some actions were never logged, list them all in `actions`."
        )
    return np.ascontiguousarray(values[:, order])


def treated(actions: Sequence[Label]) -> int:
    """Which of two actions a single probability column is about: action 1, else the second."""
    return 0 if positions([1], actions)[0] == 0 else 1


def describe_actions(
    given: Any, actions: Sequence[Label], order: Codes, action_column: str = "action"
) -> Matrix | None:
    """One row of numbers for each action, from an array or from a table with an action column."""
    if given is None:
        return None
    if is_frame(given):
        given, order = _match_rows(as_polars(given), actions, order, action_column)
    schema, matrix = Schema.infer(given)
    if matrix.shape[0] != len(actions):
        raise LogError(
            f"`action_features` has {matrix.shape[0]:,} rows for {len(actions):,} actions. Give a "
            f"row for each, or a table with a column {action_column!r}."
        )
    matrix = matrix[order]
    if not is_sparse(matrix) and any(feature.levels for feature in schema.features):
        matrix = np.hstack([
            values[:, None] if f.levels is None else values[:, None] == np.arange(len(f.levels))
            for f, values in zip(schema.features, matrix.T, strict=True)
        ]).astype(float)  # fmt: skip
    if not np.isfinite(matrix.data if is_sparse(matrix) else matrix).all():
        raise LogError("`action_features` has a missing or infinite number. Fill it in.")
    return matrix


def lookalike_notes(actions: Sequence[Label], schema: Schema) -> tuple[Note, ...]:
    sets = [("The actions", actions)] + [
        (f"In the feature {feature.name!r}, the values", feature.levels)
        for feature in schema.features
        if feature.levels and len(feature.levels) <= FEW_LEVELS
    ]
    return tuple(
        Note(
            "similar_labels",
            f"{what} {pair[0]!r} and {pair[1]!r} count as two. If they are one, spell them alike.",
        )
        for what, labels in sets
        if (pair := lookalikes(labels))
    )


def _as_logged(declared: tuple[Label, ...], seen: tuple[Label, ...]) -> tuple[Label, ...]:
    """Numbers that were declared as text, as on a command line, become numbers like the log's."""
    if seen and not isinstance(seen[0], str | bool):
        try:
            return sorted_labels(
                (int(a) if a.isdecimal() else float(a)) if isinstance(a, str) else a
                for a in declared
            )
        except ValueError:
            pass
    return declared


def _numbered(seen: tuple[Label, ...], count: int) -> tuple[Label, ...]:
    if len(seen) == count:
        return seen
    for first, telling in ((0, 0), (1, count)):
        if telling in seen and set(seen) <= set(numbers := range(first, first + count)):
            return tuple(numbers)
    raise LogError(
        f"The log shows {len(seen):,} actions, and their labels do not tell which {count:,} there "
        "are in all. Give `actions` as a list of labels."
    )


def _match_rows(
    table: Any, actions: Sequence[Label], order: Codes, action_column: str
) -> tuple[Any, Codes]:
    table = table.drop(name for name in table.columns if is_unnamed(name))
    key = match_column(action_column, table.columns) or match_column("action", table.columns)
    if key is None:
        return table, order
    codes = positions(table[key].to_list(), actions)
    counts = np.bincount(codes[codes != UNKNOWN], minlength=len(actions))
    if (counts != 1).any():
        code = int((counts != 1).argmax())
        raise LogError(
            f"`action_features` has {counts[code]} rows for the action {actions[code]!r}; "
            "it needs one."
        )
    known = codes != UNKNOWN
    return table.drop(key).filter(known), codes[known].argsort().astype(np.int32)
