"""Which reward predictions an evaluation uses, if any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.evaluation.betting import least_probabilities
from iswerm.evaluation.options import Options
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target, per_row
from iswerm.results.base import Floats

MOST_ACTIONS = 200
"""Past this, the default uses no model: it costs rows x actions, and has few rows per action."""
GROWTH = 2.0


@dataclass(frozen=True)
class Model:
    predict: Callable[[Log], Floats] | None = None
    cuts: tuple[int, ...] = ()
    """Rows of the whole log at which the model changes."""
    needs_features: bool = False


def own_model(
    log: AnyLog, start: int, targets: Sequence[Target], options: Options, seed: int
) -> Model:
    """A model refitted on the past as the log grows, where it can help."""
    if not _can_help(log, targets, options):
        return Model()
    from iswerm.rewards.past import past_only

    past = past_only(log, start=start, growth=GROWTH, seed=seed)
    first_fit = log.first_row + (past.cuts[0] if past.cuts else len(log))
    # Until the first fit, the first reward stands in, so that an offset in rewards costs nothing.
    # A bet must not see even that much.
    guess = None if options.bets(log) else log[:1].load(features=False).reward[0]

    def predict(block: Log) -> Floats:
        means = past.predict(block)
        if guess is not None and block.first_row < first_fit:
            means[: first_fit - block.first_row] = guess
        return means

    return Model(predict, past.cuts, True)


def _can_help(log: AnyLog, targets: Sequence[Target], options: Options) -> bool:
    others = [target for target in targets if not target.is_logger]
    if options.estimator in ("ipw", "snipw") or not others:
        return False
    if options.estimator in ("aipw", "dm"):
        return True
    if log.n_actions > MOST_ACTIONS:
        return False
    row = log[:1].load(features=False)
    if options.bets(log):
        return options.clip is None and least_probabilities(row) is not None
    # Without contexts, a constant action's prediction is a constant, which cancels.
    constant = all(target.name.startswith("always:") for target in others)
    return len(log.schema) > 0 or row.available is not None or not constant


def given_model(predictions: Any, log: AnyLog) -> Model:
    """The user's (rows, actions) predictions, in their order of rows and their units."""
    values = per_row(predictions, log, "`reward_predictions`")
    if (
        values.ndim not in (2, 3)
        or values.shape[1] != log.n_actions
        or values.dtype.kind not in "biuf"
    ):
        raise LogError(
            f"`reward_predictions` must be numbers of shape ({len(log)}, {log.n_actions}), with "
            f"columns as in log.actions; it is {values.dtype} of shape {values.shape}."
        )
    origin, is_cost = log.first_row, log.is_cost

    def predict(block: Log) -> Floats:
        means = values[block.first_row - origin :][: len(block)]
        if means.ndim == 3:  # Open Bandit Pipeline's (rows, actions, slots).
            slots = np.zeros(len(block), int) if block.position is None else block.position
            if slots.max() >= means.shape[2] or (block.position is None and means.shape[2] > 1):
                raise LogError("`reward_predictions` has other slots than the log's positions.")
            means = means[np.arange(len(block)), :, slots]
        means = means.astype(float, copy=False)
        if not np.isfinite(np.einsum("ij->", means)):
            row = block.first_row - origin + int(np.argmin(np.isfinite(means).all(axis=1)))
            raise LogError(f"`reward_predictions` is missing or infinite on row {row + 1}.")
        return -means if is_cost else means

    return Model(predict)
