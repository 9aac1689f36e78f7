"""A log from Open Bandit Pipeline's `bandit_feedback`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.arrays import from_arrays
from iswerm.log.core import Log


def from_obp(feedback: Mapping[str, Any], **keywords: Any) -> Log:
    if not isinstance(feedback, Mapping):
        raise LogError(f"bandit_feedback must be a dictionary, not a {type(feedback).__name__}.")
    for key in ("action", "reward"):
        if feedback.get(key) is None:
            raise LogError(f"bandit_feedback lacks the key {key!r}.")
    n_actions = feedback.get("n_actions")
    parts = {
        "action": feedback["action"],
        "reward": feedback["reward"] if keywords.get("cost") is None else None,
        "propensity": feedback.get("pscore"),
        "position": feedback.get("position"),
        "action_features": _numbers(feedback.get("action_context")),
        "actions": None if n_actions is None else range(int(n_actions)),
        "probabilities": _of_slot(feedback.get("pi_b"), feedback.get("position")),
    }
    given = {name: value for name, value in keywords.items() if value is not None}
    return from_arrays(_numbers(feedback.get("context")), **(parts | given))


def _numbers(values: Any) -> Any:
    """One-hot columns beside numbers reach us from pandas as an array of objects."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        try:
            return values.astype(float)
        except (TypeError, ValueError):
            pass
    return values


def _of_slot(pi_b: Any, position: Any) -> Any:
    if pi_b is None or (pi_b := np.asarray(pi_b)).ndim != 3:
        return pi_b
    if pi_b.shape[2] == 1:
        return pi_b[:, :, 0]
    try:
        return pi_b[np.arange(len(pi_b)), :, np.asarray(position)]
    except IndexError as error:
        raise LogError(
            f"pi_b has {pi_b.shape[2]} slots, so each row needs a `position` from 0 to "
            f"{pi_b.shape[2] - 1}."
        ) from error
