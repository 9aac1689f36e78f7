"""Weighted regression examples: the one form in which every model class gets its data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.blocks import map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.results.base import Codes, Floats
from iswerm.rewards.weights import Weigher

RUNS = 8


@dataclass(frozen=True, eq=False)
class Examples:
    """Example i says that in the context of row `row[i]`, `action[i]` earns `y[i]`."""

    row: NDArray[np.int64]
    action: Codes
    y: Floats
    weight: Floats

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.int64]) -> "Examples":
        return Examples(self.row[chosen], self.action[chosen], self.y[chosen], self.weight[chosen])


@dataclass(frozen=True)
class Source:
    """`on(block, most)` gives a block's examples: about `most` per row at most."""

    on: Callable[[Log, int], Examples]
    per_row: int = 1


def observed(weigh: Weigher) -> Source:
    """Each row is one example, as it was logged."""
    return Source(lambda b, _: Examples(np.arange(len(b)), b.action, b.reward, weigh(b)))


def spread_runs(log: AnyLog, most: int) -> list[AnyLog]:
    """The log, or evenly spaced runs with `most` rows in all: a sample that needs no whole pass."""
    if len(log) <= most:
        return [log]
    size = max(most // RUNS, 1)
    starts = np.linspace(0, len(log) - size, RUNS).astype(int).tolist()
    return [log[start : start + size] for start in starts]


def gather(source: Source, log: AnyLog, most: int) -> tuple[Log, Examples]:
    """At most `most` rows in memory, and about as many examples of them, with mean weight 1."""
    runs = [run.load() for run in spread_runs(log, most)]
    rows = Log.concatenate(runs)
    per_row = max(2, most // len(rows))
    parts, start = [], 0
    for run in runs:
        for size, found in map_blocks(lambda b: (len(b), source.on(b, per_row)), run, "Weighting"):
            parts.append((found.row + start, found.action, found.y, found.weight))
            start += size
    row, action, y, weight = map(np.concatenate, zip(*parts, strict=True))
    require_weight(weight.sum())
    return rows, Examples(row, action, y, weight / weight.mean())


def require_weight(total: float) -> None:
    if not total > 0:
        raise LogError(
            "Every row has weight 0, so there is nothing to learn from: the target never picks a "
            "logged action, or an MRDR weighting met only propensities of 1."
        )
