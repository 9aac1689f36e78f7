"""The pass behind `diagnose`: sums by action and by bin of time."""

from dataclasses import dataclass
from functools import partial, reduce
from heapq import nlargest
from operator import add, attrgetter

import numpy as np

from iswerm.evaluation.scoring import Cells, Indices
from iswerm.log.betting import Bets
from iswerm.log.blocks import map_blocks
from iswerm.log.choices import AsLogged, Choice, Picks, Uniform
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target
from iswerm.results.base import Floats
from iswerm.results.diagnosis import HeavyRow

HEAVY_ROWS = 5
WEIGHT_EDGES = 2 ** np.arange(-20.25, 60, 0.5)
ROWS, WEIGHT, SQUARE, REWARD, SQUARED_REWARD, EARNED, GAMMA = range(7)


@dataclass(frozen=True)
class Survey:
    by_bin: Floats
    """(sums, bins), with the policy's weights. Rewards are less the centre."""
    by_action: Floats
    """(sums, actions), with the weights 1 / propensity."""
    offered: Floats
    taken: Floats
    """(bins, actions) rows."""
    least: Floats
    """(3, bins): the least propensity, probability of any action (at most), and 1 / gamma."""
    histogram: Floats
    heavy: list[HeavyRow]
    bets: Bets

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.by_bin + other.by_bin,
            self.by_action + other.by_action,
            self.offered + other.offered,
            self.taken + other.taken,
            np.minimum(self.least, other.least),
            self.histogram + other.histogram,
            nlargest(HEAVY_ROWS, self.heavy + other.heavy, key=attrgetter("weight")),
            self.bets + other.bets,
        )


def survey(log: AnyLog, target: Target, any_action: bool, edges: Indices, centre: float) -> Survey:
    """`any_action` takes gamma for g* = 1, and not for the target."""
    function = partial(_survey, target, any_action, edges + log.first_row, centre)
    narrow = any_action and log[:1].load(features=False).available is None
    width = 1 if narrow else None
    parts = map_blocks(function, log, "Diagnosing", features=target.needs_features, width=width)
    return reduce(add, parts)


def _survey(target: Target, any_action: bool, edges: Indices, centre: float, block: Log) -> Survey:
    cells, choice = Cells.of(edges, block.first_row, len(block)), target.on(block)
    share = choice.of_logged()
    weight, reward = share / block.propensity, block.reward - centre
    events = np.ones(len(block)) if block.row_weight is None else block.row_weight
    gamma = _gamma(block, None if any_action else choice, weight)

    def terms(w: Floats) -> list[Floats]:
        w = w * events
        return [events, w, w * w, w * reward, w * reward**2, events * reward, events * gamma]

    bins, size = len(edges) - 1, block.n_actions
    by_bin, taken = np.zeros((7, bins)), np.zeros((bins, size))
    by_bin[:, cells.stretches] = [np.add.reduceat(x, cells.starts) for x in terms(weight)]
    taken[cells.stretches] = cells.split(block.action, size).total(None)
    least = np.full((3, bins), np.inf)
    lows = (block.propensity, _least_probability(block), 1 / gamma.clip(1e-300))
    least[:, cells.stretches] = [np.minimum.reduceat(x, cells.starts) for x in lows]
    offered = np.full(size, events.sum())
    if block.available is not None:
        rows, codes = block.available.pairs()
        offered = np.bincount(codes, events[rows], size).astype(float)
    by_action = [np.bincount(block.action, x, size) for x in terms(1 / block.propensity)[:EARNED]]
    places = WEIGHT_EDGES[1:-1].searchsorted(weight[weight > 0])
    histogram = np.bincount(places, minlength=len(WEIGHT_EDGES) - 1).astype(float)
    bets = Bets.on(share, block.propensity)
    heavy = _heavy_rows(block, weight)
    return Survey(by_bin, np.array(by_action), offered, taken, least, histogram, heavy, bets)


def _gamma(block: Log, choice: Choice | None, weight: Floats) -> Floats:
    """The most that g* / g can be in each round, or without a floor the most that the row shows."""
    if isinstance(choice, AsLogged):
        return weight
    if block.floor is not None and (block.floor > 0).all():
        if choice is None or isinstance(choice, Picks):
            return 1 / block.floor
        most = choice.of_logged() if isinstance(choice, Uniform) else choice.dense().max(axis=1)
        return most / block.floor
    if block.probabilities is not None:
        possible = np.where(block.probabilities > 0, block.probabilities, np.inf)
        return ((1 if choice is None else choice.dense()) / possible).max(axis=1)
    return 1 / block.propensity if choice is None else weight


def _least_probability(block: Log) -> Floats:
    """The floor, or else the least that some action's probability is known to have been under."""
    if block.floor is not None and (block.floor > 0).all():
        return block.floor
    others = (block.n_actions if block.available is None else block.available.counts) - 1
    rest = (1 - block.propensity) / np.maximum(others, 1)
    return np.where(rest > 0, np.minimum(block.propensity, rest), block.propensity)


def _heavy_rows(block: Log, weight: Floats) -> list[HeavyRow]:
    cut = np.partition(weight, -min(HEAVY_ROWS, len(block)))[-min(HEAVY_ROWS, len(block))]
    rows = [*np.flatnonzero(weight > cut), *np.flatnonzero(weight == cut)[:HEAVY_ROWS]]
    found = [
        HeavyRow(
            1 + int(block.first_row + row if block.input_row is None else block.input_row[row]),
            block.actions[block.action[row]],
            float(weight[row]),
            float(-block.reward[row] if block.is_cost else block.reward[row]) + 0.0,
        )
        for row in rows
    ]
    return nlargest(HEAVY_ROWS, found, key=attrgetter("weight"))
