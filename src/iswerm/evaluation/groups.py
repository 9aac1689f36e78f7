"""The subgroups that `by` names."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.evaluation.scoring import Groups
from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import spelling, suggest
from iswerm.log.schema import is_sparse
from iswerm.results.base import Codes

MOST_GROUPS = 200
MOST_NUMBERS = 24
"""A numeric column with more distinct values is cut at its quartiles."""
SAMPLED_ROWS = 100_000
MISSING = "(missing)"


def groups_by(by: Any, log: AnyLog) -> Groups:
    """Groups from a feature (by name or position) or from a column that the log kept."""
    kept = log[:1].load(features=False).kept
    if isinstance(by, int | np.integer) and not isinstance(by, bool) and 0 <= by < len(log.schema):
        by = log.features[by]
    if not isinstance(by, str) or (by not in kept and by not in log.features):
        known = [*log.features, *kept]
        hint = suggest(by, known) if known else "This log has none."
        raise LogError(f"`by` must name a feature or a kept column, and {by!r} is neither. {hint}")
    if by not in log.features:
        return _from_values(by, lambda block: block.kept[by], log, False)
    index = log.features.index(by)
    column = partial(_feature, index)
    if (levels := log.schema.features[index].levels) is None:
        return _from_values(by, column, log, True)
    _require_few(by, len(levels))

    def of(block: Log) -> Codes:
        return np.nan_to_num(column(block), nan=len(levels)).astype(np.int32)

    return Groups(by, (*levels, MISSING), of, True)


def _feature(index: int, block: Log) -> NDArray[Any]:
    return block.X[:, [index]].toarray()[:, 0] if is_sparse(block.X) else block.X[:, index]


def _from_values(
    name: str, column: Callable[[Log], NDArray[Any]], log: AnyLog, features: bool
) -> Groups:
    step = len(log) // SAMPLED_ROWS + 1

    def survey(block: Log) -> tuple[NDArray[Any], NDArray[Any]]:
        values, present = _present(column(block))
        return np.unique(values[present])[: MOST_GROUPS + 1], values[present][::step]

    parts = list(map_blocks(survey, log, "Finding groups", features=features, width=1))
    distinct = np.unique(np.concatenate([part[0] for part in parts]))
    if distinct.dtype.kind in "iuf" and len(distinct) > MOST_NUMBERS:
        sample = np.concatenate([part[1] for part in parts])
        cuts = np.unique(np.quantile(sample, [0.25, 0.5, 0.75], method="lower"))
        texts = [f"{cut:.10g}" for cut in cuts]
        between = [f"over {low} to {high}" for low, high in pairwise(texts)]
        labels = [f"up to {texts[0]}", *between, f"over {texts[-1]}"]
    else:
        _require_few(name, len(distinct))
        cuts = distinct
        labels = [v if isinstance(v, str) else spelling(v) for v in distinct.tolist()]

    def of(block: Log) -> Codes:
        values, present = _present(column(block))
        return np.where(present, cuts.searchsorted(values), len(labels)).astype(np.int32)

    return Groups(name, (*labels, MISSING), of, features)


def _present(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Values that can be sorted, and which of them are not missing."""
    present = np.asarray(values == values)  # NaN and NaT differ from themselves.
    if values.dtype == object:
        return values.astype(str), present & np.not_equal(values, np.array(None))
    return values, present


def _require_few(name: str, count: int) -> None:
    if count > MOST_GROUPS:
        raise LogError(
            f"{name!r} has more than {MOST_GROUPS} values, too many to get an estimate each. "
            "Group by a coarser column; for users who appear many times, use `cluster`."
        )
