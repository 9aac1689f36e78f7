"""Recognising the rows that a policy or model was trained on, so that it is not scored on them.

A digest recognises the same log. Short runs of rows recognise a log that overlaps it. Single
marked rows recognise a selection, another order, or the same rounds with another reward. Runs and
marks count only as far as the propensities say that an independent log would not repeat them.
"""

import hashlib
import math
import zlib
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.blocks import BLOCK_ROWS, map_blocks
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import spelling
from iswerm.results.base import Training

Hashes = NDArray[np.uint64]
SomeLog = TypeVar("SomeLog", bound=AnyLog)

RUNS = 32
LONGEST_RUN = 512
RUN_BITS = 40
"""A run is kept only if its actions had a chance below 2**-RUN_BITS."""
MARKS = 256
MARK_SURVIVES = 0.98
"""The chance that a row of the same log is still as it was."""
ODDS = 10_000
WITNESS_CANDIDATES = 50

_ODD = np.uint64(0x9E3779B97F4A7C15)
_STORED = np.uint64(16)  # Shifting leaves 48 bits, which any JSON reader keeps exactly.


def record_training(log: AnyLog) -> Training:
    """What `unseen_rows` needs to recognise these rows later."""
    if not len(log):
        return Training(0, None, "")
    labels = _label_hashes(log)
    tail = log[-LONGEST_RUN:].load(features=False)
    bits_per_row = max(-np.log2(tail.propensity).mean(), 1e-9)
    length = min(max(math.ceil(2 * RUN_BITS / bits_per_row), 8), LONGEST_RUN, len(log))
    starts = np.unique(np.linspace(0, len(log) - length, RUNS).astype(np.int64))
    sample = Log.concatenate([log[start : start + length].load() for start in starts.tolist()])

    hashes = _run_hashes(_row_hashes(sample, labels), length)[::length]
    telling = -np.log2(sample.propensity).reshape(-1, length).sum(axis=1) >= RUN_BITS
    runs = zip(starts[telling].tolist(), hashes[telling].tolist(), strict=True)
    last_time = None if tail.time is None else tail.time[-1].item()
    rows = (starts[:, None] + np.arange(length)).ravel()
    witness, marks = _choose_marks(sample, rows, labels)
    return Training(len(log), last_time, _digest(log, labels), length, tuple(runs), witness, marks)


def unseen_rows(log: SomeLog, training: Training | None) -> SomeLog:
    """The rows of `log` after the training rows: all of them, if it holds none of those."""
    if training is None or not training.rows or not len(log):
        return log
    later = log[_first_unseen(log, training) :]
    if not len(later):
        raise LogError(
            f"No row is left to score: this log ends within the {training.rows:,} training rows, "
            "and a score on those would flatter. Use later rows, or train with a holdout."
        )
    return later


def _first_unseen(log: AnyLog, training: Training) -> int:
    labels = _label_hashes(log)
    if len(log) >= training.rows and _digest(log[: training.rows], labels) == training.digest:
        return training.rows
    shifts = _run_shifts(log, training, labels)
    is_timed = training.last_time is not None and log[:1].load(features=False).time is not None
    if not shifts:
        shifts = _mark_shifts(log, training, labels, is_timed)
        if len(shifts) > 1 and not is_timed:
            raise LogError(
                "This log holds some of the training rows, filtered or in another order, and no "
                "time tells them from later ones. Use the whole log (`by` gives the value per "
                "group), or only later rows, or train and score with a time column as `order`."
            )
    if not shifts:
        return 0
    if not is_timed:
        return training.rows + max(shifts)

    def earlier(block: Log) -> int:
        assert block.time is not None and training.last_time is not None
        return int(np.count_nonzero(block.time <= training.last_time))

    by_time = sum(map_blocks(earlier, log, "Finding later rows", features=False, width=1))
    # No earlier row means that the clocks differ, as with rounds numbered afresh in each file.
    return by_time if 0 < by_time < len(log) or len(shifts) > 1 else training.rows + max(shifts)


def _run_shifts(log: AnyLog, training: Training, labels: Hashes) -> set[int]:
    """How far each recorded run that is found lies from its place in the training rows."""
    row_of = {code: row for row, code in training.runs}
    if not row_of or not 0 < training.run_length <= len(log):
        return set()
    length, wanted = training.run_length, np.array(list(row_of), dtype=np.uint64)
    starts = range(0, len(log) - length + 1, BLOCK_ROWS)
    slices = [slice(start, start + BLOCK_ROWS + length - 1) for start in starts]
    origin = log.first_row

    def search(block: Log) -> list[tuple[int, int]]:
        hashes = _run_hashes(_row_hashes(block, labels), length)
        found = np.flatnonzero(np.isin(hashes, wanted))
        return [(int(hashes[at]), block.first_row - origin + int(at)) for at in found[: 2 * RUNS]]

    places: dict[int, list[int]] = {}
    for found in log.map_slices(search, slices, False):
        for code, place in found:
            places.setdefault(code, []).append(place)
    # A run that recurs is a pattern, such as arms taken in turn, and not a chance draw.
    return {at[0] - row_of[code] for code, at in places.items() if len(at) == 1}


def _mark_shifts(log: AnyLog, training: Training, labels: Hashes, is_timed: bool) -> set[int]:
    """The same for the marked rows, if more of them are found than chance explains."""
    witness = training.witness
    if not training.marks or not (is_timed if witness is None else witness in log.features):
        return set()
    marks = sorted(training.marks, key=lambda mark: mark[1])
    rows, keys, draws, propensity = (np.array(column) for column in zip(*marks, strict=True))
    keys, draws, origin = keys.astype(np.uint64), draws.astype(np.uint64), log.first_row

    def search(block: Log) -> tuple[NDArray[Any], NDArray[Any]]:
        own = _witness_hashes(block, witness)
        nearest = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
        alike = keys[nearest] == own
        same = np.flatnonzero(alike & (draws[nearest] == _draw_hashes(block, labels) >> _STORED))
        place = np.full(len(keys), -1)
        place[nearest[same]] = block.first_row - origin + same
        return np.bincount(nearest[alike], minlength=len(keys)), place

    counts, places = np.zeros(len(keys)), np.full(len(keys), -1)
    for count, place in map_blocks(
        search, log, "Looking for training rows", features=witness is not None, width=1
    ):
        counts, places = counts + count, np.maximum(places, place)
    telling = (counts > 0) & (counts * propensity < 0.9)
    chance, found = (counts * propensity)[telling], places[telling] >= 0
    odds = np.where(found, MARK_SURVIVES / chance, (1 - MARK_SURVIVES) / (1 - chance))
    if np.log(odds).sum() < math.log(ODDS):
        return set()
    return set((places - rows)[telling][found].tolist())


def _choose_marks(
    sample: Log, rows: NDArray[np.int64], labels: Hashes
) -> tuple[str | None, tuple[tuple[int, int, int, float], ...]]:
    candidates: list[str | None] = [] if sample.time is None else [None]
    if not sample.schema.sparse:
        numeric = [feature.name for feature in sample.schema.features if feature.levels is None]
        candidates += numeric[:WITNESS_CANDIDATES]
    if not candidates:
        return None, ()
    witness = max(candidates, key=lambda name: len(np.unique(_witness(sample, name))))
    keys, draws = _witness_hashes(sample, witness), _draw_hashes(sample, labels) >> _STORED
    distinct = np.unique(keys, return_index=True)[1]
    chosen = np.sort(distinct[np.argsort(sample.propensity[distinct], kind="stable")[:MARKS]])
    columns = (rows, keys, draws, sample.propensity.round(6).clip(1e-6))
    return witness, tuple(zip(*(column[chosen].tolist() for column in columns), strict=True))


def _digest(log: AnyLog, labels: Hashes) -> str:
    def summary(block: Log) -> bytes:
        return hashlib.sha256(_row_hashes(block, labels).astype("<u8", copy=False).data).digest()

    # Saved digests depend on these block edges and on the hashes below: neither may change.
    slices = [slice(start, start + 65_536) for start in range(0, len(log), 65_536)]
    return hashlib.sha256(b"".join(log.map_slices(summary, slices, False))).hexdigest()


def _label_hashes(log: AnyLog) -> Hashes:
    return np.array([zlib.crc32(spelling(label).encode()) for label in log.actions], np.uint64)


def _bits(values: NDArray[Any]) -> Hashes:
    """Single precision, so that a round trip through text or float32 changes nothing."""
    with np.errstate(over="ignore"):
        return (values.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)


def _mix(values: Hashes) -> Hashes:
    values = values * _ODD
    return (values ^ (values >> np.uint64(32))) * _ODD


def _draw_hashes(block: Log, labels: Hashes) -> Hashes:
    return _mix((labels[block.action] << np.uint64(32)) | _bits(block.propensity))


def _row_hashes(block: Log, labels: Hashes) -> Hashes:
    return _mix(_draw_hashes(block, labels) ^ _bits(block.reward))


def _witness(block: Log, name: str | None) -> NDArray[Any]:
    if name is not None:
        column = block.X[:, [block.features.index(name)]]
        return (column.toarray() if block.schema.sparse else column).ravel()
    assert block.time is not None
    return block.time


def _witness_hashes(block: Log, name: str | None) -> Hashes:
    values = _witness(block, name)
    bits = values.astype(np.float64).view(np.uint64) if name is None else _bits(values)
    return _mix(bits) >> _STORED


def _run_hashes(rows: Hashes, length: int) -> Hashes:
    """A polynomial hash of every run of `length` rows, modulo 2**64."""
    inverse = np.uint64(pow(int(_ODD), -1, 1 << 64))
    powers, inverses = (np.cumprod(np.full(len(rows), base)) for base in (_ODD, inverse))
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(rows * powers)])
    return ((sums[length:] - sums[:-length]) * inverses[: len(rows) - length + 1]) >> _STORED
