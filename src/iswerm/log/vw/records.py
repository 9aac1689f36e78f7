"""A Vowpal Wabbit file as records: contexts and actions with sparse features, and their labels."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.source import chunks, count_lines
from iswerm.log.vw import scanners as scan
from iswerm.log.vw.scanners import Hashes
from iswerm.progress import track
from iswerm.results.base import Codes, Floats, Mask
from iswerm.threads import map_threads

CHUNK_BYTES = 1 << 20

_ARRAYS = ("line", "opens", "is_context", "is_blank", "labels")


@dataclass(frozen=True)
class Records:
    line: NDArray[np.int64]
    is_context: Mask
    opens: Mask
    """Whether an empty line, or the start of the file, comes just before."""
    is_blank: Mask
    """A line of spaces, which is not empty: inside an event it is an action."""
    labels: Floats
    """A row for each label token, with the columns that `scanners` names."""
    contexts: csr_array
    """A row for each context record."""
    times: list[bytes]
    """For each context of DSJSON, its timestamp."""
    item: Codes
    """For each other record, its row in `items` and `tags`; equal records mostly share one."""
    items: csr_array
    tags: list[bytes]
    names: list[str]
    """Of the columns of `contexts` and `items`."""


@dataclass(frozen=True)
class Scanned:
    """One chunk as the scanners left it, with features numbered from 0."""

    text: bytes
    records: NDArray[np.int32]
    labels: Floats
    matrix: csr_array
    keys: Hashes
    spans: NDArray[np.int32]
    """Where each column of `matrix` is spelled."""


def scan_chunk(is_json: bool, text: bytes) -> Scanned:
    data, room = np.frombuffer(text, np.uint8), len(text) // 2 + 2
    # Memory that is never written costs nothing, so there is room for the worst case.
    records = np.empty((room, scan.RECORD_WIDTH), np.int32)
    features = np.empty((room, scan.FEATURE_WIDTH), np.int32)
    labels, values = np.empty((room, scan.LABEL_WIDTH)), np.empty(room)
    if is_json:
        from iswerm.log.vw.json_scanner import STACK_SHAPE, scan_json

        stack = np.zeros(STACK_SHAPE, np.int32)
        n_records, n_labels, count = scan_json(data, records, labels, features, values, stack)
    else:
        n_records, n_labels, count = scan.scan_text(data, records, labels, features, values)
    hashes = _hashed(data, features[:count], 1)
    columns, firsts = distinct(hashes)
    matrix = csr_array((values[:count], (features[:count, 0], columns)), (n_records, len(firsts)))
    matrix.eliminate_zeros()
    return Scanned(
        text,
        records[:n_records].copy(),
        labels[:n_labels].copy(),
        matrix,
        hashes[firsts],
        features[firsts],
    )


def read_records(file: Path, format: str) -> Records:
    """The records of a file. In `--cb` text every line is a context."""
    is_json = format == "dsjson"
    vocabulary = _Vocabulary(is_json)
    parts: dict[str, list[Any]] = {name: [] for name in Records.__annotations__}
    lines = n_records = last_line = 0
    scanned = map_threads(partial(scan_chunk, is_json), chunks(file, CHUNK_BYTES))
    for chunk in track(scanned, "Reading"):
        table, matrix = chunk.records, vocabulary.renumber(chunk)
        line = table[:, scan.LINE] + np.int64(lines + 1)
        if not (finite := np.isfinite(matrix.data)).all():
            row = matrix.indptr.searchsorted(finite.argmin(), "right") - 1
            raise LogError(f"Line {line[row]} of {file} has an infinite feature value.")
        opens = table[:, scan.OPENS] == 1
        opens[:1] |= not n_records or line[:1] > last_line + 1
        is_context = (table[:, scan.IS_SHARED] == 1) | (format in ("vw", "vw-eval"))
        chunk.labels[:, scan.RECORD] += n_records
        own = line, opens, is_context, table[:, scan.IS_BLANK] == 1, chunk.labels
        for name, part in zip(_ARRAYS, own, strict=True):
            parts[name].append(part)
        parts["contexts"].append(matrix if is_context.all() else matrix[is_context])
        if is_json:
            parts["times"] += _tags(chunk.text, table[is_context])
        actions, table = matrix[~is_context], table[~is_context]
        tags = _hashed(np.frombuffer(chunk.text, np.uint8), table, scan.TAG)
        item, firsts = distinct(row_hashes(actions) + tags)
        parts["item"].append(item + np.int32(len(parts["tags"])))
        parts["items"].append(actions[firsts])
        parts["tags"] += _tags(chunk.text, table[firsts])
        lines, n_records = lines + count_lines(chunk.text), n_records + len(line)
        last_line = line[-1] if len(line) else last_line
    if not n_records:
        raise LogError(f"{file} is empty.")
    return Records(
        **{name: np.concatenate(parts[name]) for name in (*_ARRAYS, "item")},
        contexts=_stacked(parts["contexts"], len(vocabulary.columns)),
        items=_stacked(parts["items"], len(vocabulary.columns)),
        times=parts["times"],
        tags=parts["tags"],
        names=list(vocabulary.columns),
    )


def distinct(hashes: Hashes) -> tuple[Codes, Codes]:
    """A number for each hash, and where each number first occurs."""
    slots = np.zeros(1 << (2 * len(hashes)).bit_length(), np.int32)
    codes, firsts = np.empty((2, len(hashes)), np.int32)
    return codes, firsts[: scan.number_distinct(hashes, slots, codes, firsts)]


def row_hashes(matrix: csr_array) -> Hashes:
    """Equal for rows with the same features, in whatever order."""
    cells = matrix.data.view(np.uint64) + matrix.indices.astype(np.uint64) * 0x9E3779B97F4A7C15
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        cells = (cells ^ cells >> 31) * np.uint64(factor)
    totals = np.concatenate([np.zeros(1, np.uint64), (cells ^ cells >> 31).cumsum()])
    return np.diff(totals[matrix.indptr])


def json_text(raw: bytes) -> str:
    """The text between the quotes of a JSON string."""
    if b"\\" not in raw:
        return raw.decode()
    try:
        return json.loads(b'"%s"' % raw, strict=False).encode(errors="replace").decode()
    except ValueError:  # An escape that JSON lacks still makes a usable name.
        return raw.decode()


class _Vocabulary:
    """Feature names, `namespace^name`, numbered in order of appearance."""

    def __init__(self, is_json: bool) -> None:
        self.columns: dict[str, int] = {}
        self._by_key: dict[int, int] = {}
        self._decode: Callable[[bytes], str] = _json_name if is_json else bytes.decode

    def renumber(self, chunk: Scanned) -> csr_array:
        keys = chunk.keys.tolist()
        found = np.array([self._by_key.get(key, -1) for key in keys], np.int32)
        new = np.flatnonzero(found < 0)
        limits.require_features(len(self.columns) + len(new), sparse=True)
        for place, spans in zip(new.tolist(), chunk.spans[new].tolist(), strict=True):
            column = self.columns.setdefault(self._name(chunk.text, spans), len(self.columns))
            found[place] = self._by_key[keys[place]] = column
        old = chunk.matrix
        matrix = csr_array(
            (old.data, found[old.indices], old.indptr), (old.shape[0], len(self.columns))
        )
        matrix.sum_duplicates()
        return matrix

    def _name(self, text: bytes, spans: list[int]) -> str:
        space, name, value = (self._decode(text[spans[at] : spans[at + 1]]) for at in (1, 3, 5))
        name = f":{-spans[3] - 1}" if spans[3] < 0 else name
        return normalize("NFC", f"{space and space + '^'}{name}{value and '=' + value}")


def _json_name(raw: bytes) -> str:
    return re.sub(r"[ \t:|]", "_", json_text(raw))


def _hashed(data: NDArray[np.uint8], table: NDArray[np.int32], column: int) -> Hashes:
    hashes = np.empty(len(table), np.uint64)
    scan.hash_spans(data, table, column, hashes)
    return hashes


def _tags(text: bytes, records: NDArray[np.int32]) -> list[bytes]:
    starts, stops = records[:, scan.TAG :].T.tolist()
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _stacked(parts: Iterable[csr_array], width: int) -> csr_array:
    widened = [csr_array((p.data, p.indices, p.indptr), (p.shape[0], width)) for p in parts]
    return vstack(widened, format="csr")
