"""Checks on the arrays of a saved model, so that a damaged file never reaches a kernel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.results.base import Floats


def numbers(saved: Any, *shape: int | None) -> Floats:
    """Finite numbers of this shape; None is any length."""
    values = np.array(saved, dtype=float)
    if values.ndim != len(shape) or any(
        wanted not in (None, found) for wanted, found in zip(shape, values.shape, strict=True)
    ):
        raise ValueError(f"an array has the shape {values.shape}, where {shape} is needed")
    if not np.isfinite(values).all():
        raise ValueError("an array holds something other than finite numbers")
    return values


def indices(saved: Any, length: int | None, low: int, high: int) -> NDArray[np.int64]:
    """A list of whole numbers from `low` up to, but not including, `high`."""
    values = numbers(saved, length)
    if ((values < low) | (values >= high) | (values % 1 != 0)).any():
        raise ValueError(f"an index lies outside {low} to {high - 1}")
    return values.astype(np.int64)
