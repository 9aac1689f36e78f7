"""What every pass over a log shares: stretches of time, and each policy's terms on a block.

Weights over time and bets must come from earlier rows, yet blocks run in parallel. So time is cut
into stretches that grow with the log, blocks return sums per stretch, and whatever depends on the
past is chosen afterwards, once per stretch.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from iswerm.log.blocks import map_blocks
from iswerm.log.choices import Choice, Picks, Shares
from iswerm.log.core import AnyLog, Log
from iswerm.log.targets import Target
from iswerm.results.base import Codes, Floats

Result = TypeVar("Result")
Indices = NDArray[np.intp]

FIRST_STRETCH = 8


def stretch_edges(rows: int, per_doubling: int, cuts: Iterable[int] = ()) -> Indices:
    """Row numbers from 0 to `rows`. All but the last stay where they are as the log grows."""
    steps = np.arange(per_doubling * int(rows).bit_length()) / per_doubling
    grid = FIRST_STRETCH * np.unique(np.rint(2**steps)).astype(int)
    edges = np.unique([0, rows, *grid.tolist(), *cuts])
    return edges[(edges >= 0) & (edges <= rows)]


@dataclass(frozen=True)
class Cells:
    """The (stretch, group) that each row of a block falls in."""

    stretches: slice
    starts: Indices
    lengths: Indices
    group: Codes | None = None
    n_groups: int = 1

    @classmethod
    def of(cls, edges: Indices, start: int, rows: int) -> "Cells":
        first = int(edges.searchsorted(start, "right")) - 1
        last = int(edges.searchsorted(start + rows))
        inside = np.clip(edges[first : last + 1] - start, 0, rows)
        return cls(slice(first, last), inside[:-1], np.diff(inside))

    def split(self, group: Codes, n_groups: int) -> "Cells":
        return Cells(self.stretches, self.starts, self.lengths, group, n_groups)

    def total(self, values: Floats | None, factors: Floats | None = None) -> Floats:
        """(stretches, groups) sums of a value per row, or of its product with `factors`.

        None stands for ones.
        """
        shape = (len(self.starts), self.n_groups)
        if values is not None and factors is not None:
            if shape == (1, 1):
                return np.einsum("i,i", values, factors).reshape(shape)
            values = values * factors
        if self.group is not None:
            return (
                np.bincount(self._index, values, shape[0] * shape[1]).reshape(shape).astype(float)
            )
        sums = (
            self.lengths.astype(float) if values is None else np.add.reduceat(values, self.starts)
        )
        return sums[:, None]

    @cached_property
    def _index(self) -> Indices:
        assert self.group is not None
        return np.repeat(np.arange(len(self.starts)) * self.n_groups, self.lengths) + self.group

    def spread(self, table: Floats) -> Floats:
        """Each row's entry of a table whose last axes are all stretches and all groups."""
        part = table[..., self.stretches, :]
        if self.group is None:
            return np.repeat(part[..., 0], self.lengths, axis=-1)
        return part[..., np.repeat(np.arange(len(self.starts)), self.lengths), self.group]


@dataclass(frozen=True)
class Terms:
    """One policy on one block. Every estimator is linear in 1, w, w * residual and expected."""

    block: Log
    cells: Cells
    choice: Choice
    share: Floats
    """The policy's probability of the logged action."""
    weight: Floats
    residual: Floats
    """The reward less its prediction, or less the centre where there is no model."""
    expected: Floats | None
    """The policy's mean prediction, less the centre."""
    predictions: Floats | None
    in_bulk: bool
    events: Floats | None
    """How much each row counts: its row weight, times the policy's own weight for that round."""

    def columns(self) -> list[Floats | None]:
        """The terms times the row weights. None stands for ones; `expected` may be left off."""
        columns = [self.weight, self.weight * self.residual]
        columns += [] if self.expected is None else [self.expected]
        events = self.events
        return [events, *(columns if events is None else (events * x for x in columns))]


@dataclass(frozen=True)
class Groups:
    """Labels, and a function that gives each row of a block its position among them."""

    name: str
    labels: tuple[str, ...]
    of: Callable[[Log], Codes]
    needs_features: bool


def _every_action(block: Log) -> Choice:
    return Picks(block, block.action)


EVERY_ACTION = Target("each", _every_action)
"""Every constant action at once: the rows that took an action form its group."""


@dataclass(frozen=True)
class Scoring:
    """How to score the rows from `origin` on. Small enough to travel with each block."""

    targets: tuple[Target, ...]
    origin: int
    edges: Indices
    centre: float
    """A typical reward, taken off to keep sums of powers exact. No result depends on it."""
    predict: Callable[[Log], Floats] | None = None
    model_needs_features: bool = False
    clip: float | None = None
    groups: Groups | None = None
    by_round: tuple[Floats | None, ...] = ()
    """For each target, a weight for every scored row, in place of weights per stretch."""

    def map(
        self, function: Callable[[list[Terms]], Result], log: AnyLog, dense: bool = False
    ) -> Iterator[Result]:
        """`function` of the targets' terms, block by block. `dense`: it makes rows x actions."""
        contextual = any(target.needs_features for target in self.targets)
        features = contextual or self.model_needs_features
        features |= self.groups is not None and self.groups.needs_features
        row = log[:1].load(features=False)
        dense |= contextual or self.predict is not None
        dense |= row.probabilities is not None or row.available is not None
        dense = dense or any(isinstance(target.on(row), Shares) for target in self.targets)
        width = max(log.n_actions if dense else 1, 2 * len(self.targets))
        return map_blocks(
            lambda block: function(self.terms(block)),
            log,
            "Evaluating",
            features=features,
            width=width,
        )

    def terms(self, block: Log) -> list[Terms]:
        cells = Cells.of(self.edges, block.first_row - self.origin, len(block))
        if self.groups is not None:
            cells = cells.split(self.groups.of(block), len(self.groups.labels))
        propensity = block.propensity if self.clip is None else block.propensity.clip(self.clip)
        plain: tuple[Floats, Any] = (block.reward - self.centre, None)
        modelled = plain
        if self.predict is not None:
            predictions = self.predict(block)
            modelled = (block.reward - Picks(block, block.action).expect(predictions), predictions)
        result = []
        for target, emphasis in zip_longest(self.targets, self.by_round):
            events = block.row_weight
            if emphasis is not None:
                emphasis = emphasis[block.first_row - self.origin :][: len(block)]
                events = emphasis if events is None else emphasis * events
            in_bulk = target.on is _every_action
            choice = target.on(block)
            share = choice.of_logged()
            weight = np.ones(len(block)) if target.is_logger else share / propensity
            residual, means = plain if target.is_logger or in_bulk else modelled
            expected = None if means is None else choice.expect(means) - self.centre
            own = cells.split(block.action, block.n_actions) if in_bulk else cells
            parts = (choice, share, weight, residual, expected, means)
            result.append(Terms(block, own, *parts, in_bulk, events))
        return result
