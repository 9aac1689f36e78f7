"""What a recurring context's own rewards add to a model's prediction for it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Codes, Floats
from iswerm.rewards.cells import Keys
from iswerm.rewards.saved import indices, numbers

MOST_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Memory:
    """Counts and summed rewards per (context, action), and a prior on the model's misses there.

    Misses are normal, with variance `own` for each action and `common` for all together, in units
    of the noise variance. Or else the context has one right action, worth 1, with the rest worth 0,
    and `own` is the precision of a reward.
    """

    keys: Keys
    counts: Floats
    sums: Floats
    own: float = 0.0
    common: float = 0.0
    one_right: bool = False

    def find(self, keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows whose context is remembered, and its place for each."""
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        rows = np.flatnonzero(self.keys[places] == keys)
        return rows, places[rows]

    def recall(
        self, means: Floats, places: NDArray[np.int64], without: tuple[Codes, Floats] | None = None
    ) -> Floats:
        """The posterior means, given the model's. `without` leaves out each row's own reward."""
        counts, sums = self.counts[places], self.sums[places]
        if without is not None:
            logged = (np.arange(len(places)), without[0])
            present = counts[logged] > 0
            counts[logged] -= present
            sums[logged] -= present * without[1]
        if self.one_right:
            odds = np.log(means.clip(0.02 / means.shape[1])) + self.own * (sums - counts / 2)
            odds = np.exp(odds - odds.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
        trust = 1 / (1 + self.own * counts)
        miss = (sums - counts * means) * trust
        shift = self.common * miss.sum(axis=1) / (1 + self.common * (counts * trust).sum(axis=1))
        return means + self.own * miss + trust * shift[:, None]

    def to_dict(self) -> dict[str, Any]:
        cells = np.flatnonzero(self.counts)
        return {
            "keys": self.keys.tolist(),
            "cells": cells.tolist(),
            "counts": self.counts.flat[cells].astype(int).tolist(),
            "sums": self.sums.flat[cells].tolist(),
            "prior": [self.own, self.common],
            "one_right": self.one_right,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any], n_actions: int) -> "Memory":
        keys = indices(saved["keys"], None, 0, 2**52).astype(np.uint64)
        if not 0 < len(keys) * n_actions <= MOST_CELLS or (keys[1:] <= keys[:-1]).any():
            raise ValueError("the remembered contexts are out of order, or too many")
        counts, sums = np.zeros((2, len(keys), n_actions))
        cells = indices(saved["cells"], None, 0, counts.size)
        counts.flat[cells] = indices(saved["counts"], len(cells), 1, 2**52)
        sums.flat[cells] = numbers(saved["sums"], len(cells))
        own, common = numbers(saved["prior"], 2).tolist()
        return cls(keys, counts, sums, own, common, bool(saved["one_right"]))


def tally(keys: Keys, action: Codes, reward: Floats, n_actions: int) -> Memory | None:
    """The contexts of these rows, commonest first where they do not all fit; None if few recur."""
    distinct, sizes = np.unique(keys, return_counts=True)
    if len(distinct) > 0.9 * len(keys):
        return None
    kept = np.sort(np.argsort(-sizes, kind="stable")[: MOST_CELLS // n_actions])
    counts, sums = np.zeros((2, len(kept), n_actions))
    memory = Memory(distinct[kept], counts, sums)
    rows, places = memory.find(keys)
    np.add.at(counts, (places, action[rows]), 1)
    np.add.at(sums, (places, action[rows]), reward[rows])
    return memory


def choose_prior(
    memory: Memory,
    means: Floats,
    places: NDArray[np.int64],
    action: Codes,
    reward: Floats,
    noise: float,
) -> Memory | None:
    """The prior with the least leave-one-out error on these rows; None unless it clearly helps."""
    logged = (np.arange(len(action)), action)

    def losses(candidate: Memory) -> Floats:
        return (candidate.recall(means, places, (action, reward))[logged] - reward) ** 2

    def best(candidates: list[Memory]) -> Memory:
        return min(candidates, key=lambda candidate: losses(candidate).sum())

    chosen = best([replace(memory, own=4.0**power) for power in range(-5, 5)])
    share, size = 1 / means.shape[1], chosen.own
    mixes = [(1, 0), (1, -0.95 * share), (2, -1.9 * share), (0.5, 0.5), (0.1, 1), (0.1, 3), (0, 1)]
    candidates = [replace(memory, own=size * own, common=size * common) for own, common in mixes]
    precision = 1 / max(noise, 0.01)
    chosen = best([*candidates, replace(memory, own=precision, one_right=True)])
    gain = losses(memory) - losses(chosen)
    return chosen if gain.sum() > 2 * np.sqrt(gain @ gain) else None
