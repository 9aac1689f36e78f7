"""Action labels: the user's own values, and their positions in a log's sorted list."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Codes, Label

UNKNOWN = -1
FEW_LEVELS = 1000
"""Among more levels than this, two that look alike may well be two."""


def spelling(label: Any) -> str:
    """One text for the ways to write a label, so that 1, 1.0 and "1" are the same action."""
    text = _trimmed(label)
    whole, point, decimals = text.partition(".")
    if point and whole.lstrip("-").isdecimal() and not decimals.strip("0"):
        return whole
    return text.lower() if text.lower() in ("true", "false") else text


def is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    return label is None or str(label) in ("nan", "<NA>", "NaT")


def as_labels(values: Any) -> NDArray[Any]:
    """An array of `values` in which None and NaN have not been turned into text."""
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)
    return array.astype(str) if array.dtype.kind in "SMm" else array


def factorize(values: NDArray[Any]) -> tuple[list[Any], NDArray[Any]]:
    """The distinct values, and the place of each value among them."""
    if values.dtype.kind in "iu" and values.size and 0 <= values.min() <= values.max() < 1 << 16:
        present = np.bincount(values.ravel().astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).tolist(), (present.cumsum(dtype=np.int32) - 1)[values]
    if values.dtype.kind in "biuf":
        distinct, inverse = np.unique(values, return_inverse=True)
        if values.dtype.kind == "f" and values.itemsize < 8:
            distinct = distinct.astype(str).astype(float)  # 0.1, not 0.10000000149.
        return distinct.tolist(), inverse
    items = values.ravel().tolist()
    places = {item: place for place, item in enumerate(dict.fromkeys(items))}
    inverse = np.fromiter(map(places.__getitem__, items), np.intp, len(items))
    return list(places), inverse.reshape(values.shape)


def sorted_labels(values: Iterable[Any]) -> tuple[Label, ...]:
    """Distinct labels in order, without missing ones: all numbers, or else all text."""
    labels = [v.item() if isinstance(v, np.generic) else v for v in values if not is_missing(v)]
    if all(isinstance(label, Real) for label in labels):
        if all(isinstance(label, int) or label % 1 == 0 for label in labels):
            labels = [label if isinstance(label, int) else int(label) for label in labels]
        return tuple(sorted(set(labels)))
    shortest_last = sorted(map(_trimmed, labels), key=lambda text: (-len(text), text))
    return tuple(sorted({spelling(text): text for text in shortest_last}.values()))


def positions(labels: Any, actions: Sequence[Label]) -> Codes:
    """The position of each label in `actions`, or UNKNOWN."""
    if (codes := _by_counting(labels, actions)) is not None:
        return codes
    known = _index(tuple(actions), type(actions[0]).__name__ if len(actions) else None)
    distinct, inverse = factorize(as_labels(labels))
    found = [
        UNKNOWN if is_missing(v) else known[v] if v in known else known.get(spelling(v), UNKNOWN)
        for v in distinct
    ]
    return np.array(found, dtype=np.int32)[inverse]


def _by_counting(labels: Any, actions: Sequence[Label]) -> Codes | None:
    """The quick way, where actions are 0, 1, 2, ... and the labels are all among them."""
    if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "iu":
        return None
    if labels.size <= len(actions) or tuple(actions) != tuple(range(len(actions))):
        return None
    return labels.astype(np.int32) if labels.min() >= 0 and labels.max() < len(actions) else None


def label_array(actions: Sequence[Label]) -> NDArray[Any]:
    """`actions` as an array that codes can index."""
    return np.array(actions, dtype=object if any(isinstance(a, str) for a in actions) else None)


def lookalikes(labels: Iterable[Any]) -> tuple[str, str] | None:
    """Two labels that differ only as a typing slip would make them."""
    seen: dict[str, str] = {}
    for label in map(str, labels):
        if (first := seen.setdefault(without_slips(label), label)) != label:
            return first, label
    return None


def without_slips(label: str) -> str:
    """A label without what a typing slip may change: letter case, width, a final full stop."""
    return unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".\0")


def suggest(name: Any, choices: Sequence[Any]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists the first few."""
    by_text = {str(choice).casefold(): choice for choice in choices}
    if nearest := get_close_matches(str(name).casefold(), by_text, n=1):
        return f"Did you mean {by_text[nearest[0]]!r}?"
    listed = ", ".join(repr(choice) for choice in choices[:12])
    return f"There are: {listed}{', ...' if len(choices) > 12 else '.'}"


def _trimmed(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label).strip())


@lru_cache(maxsize=16)
def _index(actions: tuple[Label, ...], kind: str | None) -> dict[Any, int]:
    """`kind` is part of the cache's key, because (0, 1) equals (False, True)."""
    known: dict[Any, int] = {spelling(action): code for code, action in enumerate(actions)}
    return known | {action: code for code, action in enumerate(actions)}
