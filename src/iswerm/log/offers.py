"""Which actions each row offered, stored without a rows x actions array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.labels import UNKNOWN, positions
from iswerm.results.base import Codes, Floats, Label, Mask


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
    def from_pairs(cls, rows: NDArray[Any], codes: Codes, n_rows: int) -> "Offers":
        """From (row, action) pairs, which may repeat. Unknown actions are left out."""
        width = int(codes.max(initial=0)) + 1
        keys = np.sort((rows.astype(np.int64) * width + codes)[codes != UNKNOWN])
        rows, codes = np.divmod(keys[np.diff(keys, prepend=-1) > 0], width)
        return cls.from_counts(np.bincount(rows, minlength=n_rows), codes)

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
        found = np.zeros(len(self), dtype=bool)
        for rows, codes in self._batches():
            found[rows[codes == chosen[rows]]] = True
        return found

    def totals(self, n_actions: int) -> Floats:
        """How many rows offered each action."""
        counts = (
            np.bincount(codes, minlength=n_actions).astype(float) for _, codes in self._batches()
        )
        return sum(counts, np.zeros(n_actions))

    def _batches(self) -> Iterator[tuple[NDArray[np.int64], Codes]]:
        """`pairs`, about a million at a time."""
        step = max(1, (1 << 20) // int(self.counts.max(initial=1)))
        for start in range(0, len(self), step):
            rows, codes = self[start : start + step].pairs()
            yield start + rows, codes


def as_mask(available: Any, actions: Sequence[Label] = ()) -> Mask | None:
    """`available` as a mask, or None if it lists labels. `actions` are those known so far."""
    if not hasattr(available, "__len__") or isinstance(available, str):
        raise LogError("`available` must be a (rows, actions) mask or a list of labels per row.")
    try:
        values = np.asarray(available)
    except ValueError:  # Rows of different lengths.
        return None
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        return None
    if values.dtype != bool:
        if values.shape[1] < len(actions) or not ((values == 0) | (values == 1)).all():
            return None
        if set(actions) == {0, 1} and values.shape[1] == 2 and (values == [0, 1]).all():
            return None  # Both labels on every row, rather than action 1 alone.
    return values.astype(bool, copy=False)


def listed_labels(available: Any) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Every (row, label) of a list of labels per row."""
    lists = [
        row if hasattr(row, "__len__") and not isinstance(row, str) else [row] for row in available
    ]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    return np.repeat(np.arange(len(lists)), counts), np.fromiter(chain(*lists), object)


def offered_mask(available: Any, actions: Sequence[Label], rows: int) -> Mask | None:
    """The (rows, actions) mask for a user's `available`. Every row must offer a known action."""
    if available is None:
        return None
    if (mask := as_mask(available, actions)) is None:
        listed, labels = listed_labels(available)
        offers = Offers.from_pairs(listed, positions(labels, actions), len(available))
        mask = offers.mask(len(actions))
    if mask.shape != (rows, len(actions)):
        raise LogError(
            f"`available` covers {mask.shape[0]:,} rows and {mask.shape[1]:,} actions, where "
            f"{rows:,} and {len(actions):,} are needed."
        )
    if not (some := mask.any(axis=1)).all():
        raise LogError(f"Row {some.argmin() + 1} offers none of the known actions.")
    return mask
