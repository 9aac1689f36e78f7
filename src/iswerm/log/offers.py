"""Which actions each row offered, stored without a rows x actions array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Codes, Mask


@dataclass(frozen=True, eq=False)
class Offers:
    """Row i offered `codes[starts[i] : starts[i] + counts[i]]`. Rows may share a run."""

    starts: NDArray[np.int64]
    counts: Codes
    codes: Codes

    @classmethod
    def from_counts(cls, counts: Any, codes: Any) -> "Offers":
        starts = np.cumsum(counts, dtype=np.int64) - counts
        return cls(starts, np.asarray(counts, np.int32), np.asarray(codes, np.int32))

    @classmethod
    def from_mask(cls, mask: Mask) -> "Offers":
        return cls.from_counts(mask.sum(axis=1), np.nonzero(mask)[1])

    @classmethod
    def concatenate(cls, parts: Sequence["Offers"]) -> "Offers":
        counts = np.concatenate([part.counts for part in parts])
        return cls.from_counts(counts, np.concatenate([part.pairs()[1] for part in parts]))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Any) -> "Offers":
        return Offers(self.starts[rows], self.counts[rows], self.codes)

    def pairs(self) -> tuple[NDArray[np.int64], Codes]:
        """Every (row, offered action), as two arrays sorted by row."""
        rows = np.repeat(np.arange(len(self)), self.counts)
        shift = self.starts - (np.cumsum(self.counts, dtype=np.int64) - self.counts)
        return rows, self.codes[np.arange(len(rows)) + shift[rows]]

    def mask(self, n_actions: int) -> Mask:
        mask = np.zeros((len(self), n_actions), dtype=bool)
        mask[self.pairs()] = True
        return mask

    def include(self, chosen: Codes) -> Mask:
        """Whether each row offered the action `chosen` for it."""
        rows, codes = self.pairs()
        return np.bincount(rows[codes == chosen[rows]], minlength=len(self)) > 0
