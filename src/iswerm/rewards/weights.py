"""The paper's seven weightings, for any target g*."""

from collections.abc import Callable
from typing import Any

import numpy as np

from iswerm.errors import LogError
from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import suggest
from iswerm.log.targets import Target, resolve
from iswerm.results.base import Floats

Weigher = Callable[[Log], Floats]

# Each is a function of the target's probability and of the propensity, or the floor in its place.
_FORMULAS: dict[str, Callable[[Any, Floats], Floats]] = {
    "unweighted": lambda target, g: target * np.ones_like(g),
    "iswerm": lambda target, g: target / g,
    "is_floor": lambda target, g: target / g,
    "sqrt_is": lambda target, g: np.sqrt(target / g),
    "sqrt_is_floor": lambda target, g: np.sqrt(target / g),
    "mrdr": lambda target, g: target * (1 - g) / g**2,
    "mrdr_floor": lambda target, g: target * (1 - g) / g**2,
}
PAPER_WEIGHTINGS = tuple(_FORMULAS)
TIME_POWERS = (0.0, 0.5, 1.0)


def importance_weights(log: AnyLog, weighting: str = "iswerm", target: Any = None) -> Floats:
    """One weight per row of the log, in time order and not rescaled.

    `target` is g*, any policy; None is 1 for every action. "iswerm" gives g*/g. A row that stands
    for several events counts that many times. "auto" gives the weights that `fit` uses where it
    cannot use pseudo-outcomes: g*/g, times a power of the floor if that falls over time.
    """
    goal = resolve_target(target, log)
    weigh = weigher(log, weighting, goal)
    features = goal is not None and goal.needs_features
    return np.concatenate([[], *map_blocks(weigh, log, "Weighting", features=features)])


def resolve_target(target: Any, log: AnyLog) -> Target | None:
    return None if target is None else resolve(target, log)


def weigher(log: AnyLog, weighting: str = "iswerm", target: Any = None) -> Weigher:
    """The function that gives the weights of any block of `log`."""
    goal = resolve_target(target, log)
    if weighting == "auto":
        return _steadied(log, weigher(log, "iswerm", goal))
    if not isinstance(weighting, str) or weighting not in _FORMULAS:
        hint = suggest(weighting, ("auto", *PAPER_WEIGHTINGS))
        raise LogError(f"Unknown weighting {weighting!r}. {hint}")
    by_floor = weighting.endswith("_floor")
    if by_floor:
        lowest = _floor_of(log[:1].load(features=False))
        if lowest is None:
            raise LogError(
                f"The weighting {weighting!r} needs each round's least probability: "
                "give the log its `floor`, or the `probabilities` of every action."
            )

    def weigh(block: Log) -> Floats:
        g = _floor_of(block) if by_floor else block.propensity
        if g is None or (by_floor and not (g > 0).all()):
            raise LogError(f"The weighting {weighting!r} needs a floor above 0 in every round.")
        weight = _FORMULAS[weighting](1.0 if goal is None else goal.on(block).of_logged(), g)
        return weight * events(block)

    return weigh


def events(block: Log) -> Floats:
    """How many events each row stands for."""
    return np.ones(len(block)) if block.row_weight is None else block.row_weight


def time_weights(block: Log) -> Floats:
    """Each round's floor, which makes the noisiest rounds count least; 1 without a floor."""
    return np.ones(len(block)) if block.floor is None else block.floor


def _steadied(log: AnyLog, weigh: Weigher) -> Weigher:
    """`weigh` times the power of the floor that leaves the most effective rows.

    That keeps the target for any loss, if the floor is a schedule and so blind to the context.
    """
    if log[:1].load(features=False).floor is None:
        return weigh

    def summarise(block: Log) -> tuple[Floats, bool]:
        floor = time_weights(block)
        weights = weigh(block) * floor ** np.array(TIME_POWERS)[:, None]
        is_schedule = bool(floor[-1] > 0 and (np.diff(floor) <= 0).all())
        return np.array([weights.sum(axis=1), (weights**2).sum(axis=1)]), is_schedule

    sums, schedules = zip(*map_blocks(summarise, log, "Weighting"), strict=True)
    first, second = np.sum(sums, axis=0)
    if not all(schedules) or not second.all():
        return weigh
    power = TIME_POWERS[int(np.argmax(first**2 / second))]
    return lambda block: weigh(block) * time_weights(block) ** power


def _floor_of(block: Log) -> Floats | None:
    if block.floor is not None or block.probabilities is None:
        return block.floor
    offered = block.offered()
    return block.probabilities.min(axis=1, initial=1.0, where=True if offered is None else offered)
