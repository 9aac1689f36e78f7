"""Action labels: the user's own values, and their positions in a log's sorted list."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Codes, Label

UNKNOWN = -1


def spelling(label: Any) -> str:
    """One text for the ways to write a label, so that 1, 1.0 and "1" are the same action."""
    text = str(label).strip()
    whole, point, decimals = text.partition(".")
    if point and whole.lstrip("-").isdecimal() and not decimals.strip("0"):
        return whole
    return text.lower() if text.lower() in ("true", "false") else text


def positions(labels: Any, actions: Sequence[Label]) -> Codes:
    """The position of each label in `actions`, or UNKNOWN."""
    known: dict[Any, int] = {spelling(action): code for code, action in enumerate(actions)}
    known |= {action: code for code, action in enumerate(actions)}
    values = np.asarray(labels)
    distinct, inverse = np.unique(
        values.astype(str) if values.dtype == object else values, return_inverse=True
    )
    found = [known.get(label, known.get(spelling(label), UNKNOWN)) for label in distinct.tolist()]
    return np.array(found, dtype=np.int32)[inverse]


def label_array(actions: Sequence[Label]) -> NDArray[Any]:
    """`actions` as an array that codes can index."""
    return np.array(actions, dtype=object if any(isinstance(a, str) for a in actions) else None)


def suggest(name: Any, choices: Sequence[Any]) -> str:
    """A sentence that offers the nearest of `choices`, or else lists the first few."""
    by_text = {str(choice).casefold(): choice for choice in choices}
    if nearest := get_close_matches(str(name).casefold(), by_text, n=1):
        return f"Did you mean {by_text[nearest[0]]!r}?"
    listed = ", ".join(repr(choice) for choice in choices[:12])
    return f"There are: {listed}{', ...' if len(choices) > 12 else '.'}"
