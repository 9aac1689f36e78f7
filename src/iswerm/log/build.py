"""Making a `Log` from arrays."""

from typing import Any

import numpy as np

from iswerm.log.core import Log
from iswerm.log.labels import positions
from iswerm.log.offers import Offers
from iswerm.log.schema import Schema


def from_arrays(
    X: Any,
    action: Any,
    reward: Any,
    propensity: Any,
    *,
    cost: Any = None,
    floor: Any = None,
    probabilities: Any = None,
    available: Any = None,
    actions: Any = None,
    reward_range: tuple[float, float] | None = None,
    cluster: Any = None,
) -> Log:
    rows = len(action)
    labels = tuple(np.unique(np.asarray(action if actions is None else actions)).tolist())
    schema, encoded = Schema.infer(np.empty((rows, 0)) if X is None else X)
    outcome = np.array(reward if cost is None else cost, dtype=float)
    is_binary = bool(np.isin(outcome, (0, 1)).all()) and reward_range in (None, (0, 1))
    bounds = (0.0, 1.0) if is_binary else reward_range
    if cost is not None:
        outcome, bounds = -outcome, bounds and (-bounds[1], -bounds[0])
    return Log(
        actions=labels,
        schema=schema,
        is_cost=cost is not None,
        bounds=bounds,
        is_binary=is_binary,
        X=encoded,
        action=positions(action, labels),
        reward=outcome,
        propensity=np.full(rows, propensity, dtype=float),
        floor=None if floor is None else np.full(rows, floor, dtype=float),
        probabilities=None if probabilities is None else np.array(probabilities, dtype=float),
        available=None if available is None else Offers.from_mask(np.asarray(available, bool)),
        cluster=None if cluster is None else np.unique(cluster, return_inverse=True)[1],
    )
