"""The parts of a table that speak of every action: `available` and `probabilities`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.actions import column_order
from iswerm.log.labels import UNKNOWN, positions, spelling
from iswerm.log.offers import Offers
from iswerm.log.values import is_text, to_codes, to_numbers
from iswerm.results.base import Codes, Floats, Label


def listed(column: pl.Series) -> tuple[NDArray[Any], pl.Series]:
    """Every (row, entry) of a column of lists, or of text such as `A,B`, `A|B` or `["A", "B"]`."""
    if is_text(column):
        text = column.cast(pl.String).str.strip_chars().str.strip_chars("[]{}")
        marks = (mark for mark in "|;," if text.str.contains(mark, literal=True).any())
        spaces_separate = not text.str.contains(r"[^\d\s.e-]").any()
        column = text.str.split(next(marks, " " if spaces_separate else ","))
    cells = column.alias("entry").to_frame().with_row_index("row")
    if column.dtype in (pl.List, pl.Array):
        cells = cells.explode("entry")
    if cells["entry"].dtype == pl.String:
        cells = cells.with_columns(pl.col("entry").str.strip_chars(" \t\"'").replace("", None))
    cells = cells.drop_nulls()
    return cells["row"].to_numpy(), cells["entry"]


def offers_of(column: pl.Series, actions: Sequence[Label]) -> Offers:
    if getattr(column.dtype, "inner", None) == pl.Boolean:
        return mask_offers(number_rows(column), np.arange(len(actions), dtype=np.int32))
    rows, labels = listed(column)
    return Offers.from_pairs(rows, to_codes(labels, actions), len(column))


def mask_offers(flags: Floats, order: Codes) -> Offers:
    if flags.shape[1] != len(order):
        raise LogError(f"`available` has {flags.shape[1]:,} columns for {len(order):,} actions.")
    if not (sound := ((flags == 0) | (flags == 1)).all(axis=1)).all():
        raise LogError(
            f"`available` must hold yes or no, 1 or 0; row {sound.argmin() + 1} does not."
        )
    return Offers.from_mask(flags[:, order] == 1)


def holds_lists(column: pl.Series) -> bool:
    if is_text(column):
        return bool(column.head(20).cast(pl.String).str.contains(r"^\s*\[|[|;]|\..*,").any())
    return column.dtype in (pl.List, pl.Array)


def number_rows(column: pl.Series) -> Floats:
    """A column of lists as a matrix, with NaN on rows that are shorter than the longest."""
    rows, entries = listed(column)
    place = np.arange(len(rows)) - rows.searchsorted(rows)
    matrix = np.full((len(column), place.max(initial=0) + 1), np.nan)
    matrix[rows, place] = to_numbers(entries)
    return matrix


def action_columns(
    given: Any, columns: Sequence[str], actions: Sequence[Label], declared: Any
) -> Codes:
    """For each action, which of `columns` is about it: by the user's keys, by name, or in order."""
    if isinstance(given, Mapping):
        codes = positions(list(given), actions)
        if UNKNOWN in codes or len(set(codes)) != len(actions):
            raise LogError(f"A column is needed for each of the actions {list(actions[:12])}.")
        return codes.argsort().astype(np.int32)
    endings = {spelling(action).casefold(): code for code, action in enumerate(actions)}
    named = [_named_action(column, endings) for column in columns]
    if sorted(named) == list(range(len(actions))):
        return np.argsort(named).astype(np.int32)
    return column_order(actions, declared)


def _named_action(column: str, endings: Mapping[str, int]) -> int:
    name = column.casefold()
    tails = (name[start:] for start in range(len(name)))
    return next((endings[tail] for tail in tails if tail in endings), UNKNOWN)
