"""Compiled scanners that find labels and features in runs of whole lines.

They write into tables that the caller made, and describe text by spans (start, stop) in `data`.
Every line ends in a line feed, at which every loop stops.
"""

import math
from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from iswerm.compiled import Function, kernel

Bytes = NDArray[np.uint8]
Table = Annotated[NDArray[np.int32], "rows, columns"]
Labels = Annotated[NDArray[np.float64], "rows, columns"]
Values = NDArray[np.float64]
Numbers = NDArray[np.int32]
Hashes = NDArray[np.uint64]
Span = tuple[int, int]

# A record is a line of text, or the context or one action of a JSON event. Its columns:
LINE, IS_SHARED, OPENS, IS_BLANK, TAG = range(5)
RECORD_WIDTH = 6
# A feature's columns are its record and three spans: namespace, name, and a string value.
# A nameless feature has the empty name span (-rank, -rank), counting from 1.
FEATURE_WIDTH = 7
# A label's columns. One without a cost has NaN there, one without a probability has 0.
RECORD, ACTION, COST, PROBABILITY, FAULT, DROP, FLOOR = range(7)
LABEL_WIDTH = 7

(SOUND, LONG_LABEL, BAD_LABEL, BAD_SCALE, BAD_JSON, TOO_DEEP, NESTED_ARRAY) = range(7)
(SLOTS, PLAIN_JSON, NOT_JSON, NO_ACTIONS, SKIPPED, LATE_LABEL) = range(7, 13)

TAB, NEWLINE, SPACE, QUOTE, APOSTROPHE, PLUS, COMMA, MINUS, POINT, ZERO = b"\t\n \"'+,-.0"
COLON, BAR, BACKSLASH, UNDERSCORE, OPEN_LIST, OPEN_OBJECT, LETTER_E = b":|\\_[{e"
_POWERS = 10.0 ** np.arange(309)

_NUMBA_TYPES = {
    int: types.int64,
    bool: types.boolean,
    Span: types.UniTuple(types.int64, 2),
    Bytes: types.Array(types.uint8, 1, "C", readonly=True),
    Table: types.int32[:, ::1],
    Labels: types.float64[:, ::1],
    Values: types.float64[::1],
    Numbers: types.int32[::1],
    Hashes: types.uint64[::1],
}


def loop(function: Function) -> Function:
    """Compile once, for the annotated types, and not again for each constant argument."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(_NUMBA_TYPES[hint] for hint in hints)
    # Nothing here allocates, and without reference counts a call to a helper is free.
    return kernel(signature_or_function=[signature], _nrt=False)(function)


def code_of(text: bytes) -> int:
    return word.py_func(text, 0, len(text))  # type: ignore[attr-defined]


@loop
def word(data: Bytes, start: int, stop: int) -> int:
    """A number that tells the format's keywords apart, in any letter case."""
    code = 0
    for at in range(start, min(stop, start + 24)):
        code = (code * 131 + (data[at] | 32)) & ((1 << 55) - 1)
    return code


SHARED, NAN, INF, TRUE, FALSE, NULL = map(code_of, b"shared nan inf true false null".split())


@loop
def number(data: Bytes, start: int) -> tuple[float, int]:
    """The number that begins at `start`, and its end, which is `start` if there is none."""
    at = start + (data[start] == MINUS or data[start] == PLUS)
    digits = mantissa = exponent = after_point = 0
    while True:
        digit = np.int64(data[at]) - ZERO
        if 0 <= digit <= 9:
            digits += 1
            if mantissa < 10**17:
                mantissa, exponent = mantissa * 10 + digit, exponent - after_point  # type: ignore[assignment]
            else:
                exponent += 1 - after_point
        elif data[at] == POINT and not after_point:
            after_point = 1
        else:
            break
        at += 1
    if digits == 0:
        return math.nan, start
    if data[at] | 32 == LETTER_E:
        first = end = at + 1 + (data[at + 1] == MINUS or data[at + 1] == PLUS)
        power = 0
        while ZERO <= data[end] <= ZERO + 9:
            power, end = min(power * 10 + np.int64(data[end]) - ZERO, 9999), end + 1  # type: ignore[assignment]
        if end > first:
            exponent, at = exponent + (-power if data[at + 1] == MINUS else power), end
    if mantissa == 0 or exponent < -308:
        value = 0.0
    elif exponent < 0:
        value = mantissa / _POWERS[-exponent]
    else:
        value = mantissa * _POWERS[exponent] if exponent <= 308 else math.inf
    return -value if data[start] == MINUS else value, at


@loop
def whole_number(data: Bytes, start: int, stop: int) -> float:
    """The number that fills a span, or NaN."""
    value, end = number(data, start)
    return value if end == stop else math.nan


@loop
def find(data: Bytes, start: int, stop: int, byte: int) -> int:
    while start < stop and data[start] != byte:
        start += 1
    return start


@loop
def token_end(data: Bytes, at: int, or_byte: int) -> int:
    while True:
        byte = data[at]
        if byte == SPACE or byte == NEWLINE or byte == BAR or byte == TAB or byte == or_byte:  # noqa: SIM109
            return at
        at += 1


@loop
def put(features: Table, row: int, record: int, space: Span, name: Span, text: Span) -> None:
    features[row, 0] = record
    features[row, 1], features[row, 2] = space
    features[row, 3], features[row, 4] = name
    features[row, 5], features[row, 6] = text


@loop
def open_record(records: Table, row: int, line: int, is_shared: bool, opens: bool) -> None:
    records[row, LINE], records[row, IS_SHARED], records[row, OPENS] = line, is_shared, opens
    records[row, IS_BLANK] = records[row, TAG] = records[row, TAG + 1] = 0


@loop
def open_label(labels: Labels, row: int, record: int) -> None:
    labels[row, RECORD], labels[row, FAULT] = record, SOUND
    labels[row, ACTION] = labels[row, COST] = math.nan
    labels[row, PROBABILITY] = labels[row, DROP] = labels[row, FLOOR] = 0


@loop
def text_label(data: Bytes, start: int, stop: int, labels: Labels, row: int) -> None:
    for column in range(ACTION, PROBABILITY + 1):
        end = find(data, start, stop, COLON)
        labels[row, column] = whole_number(data, start, end)
        if column != ACTION and math.isnan(labels[row, column]):
            labels[row, FAULT] = BAD_LABEL
        if end == stop:
            return
        start = end + 1
    labels[row, FAULT] = LONG_LABEL


@loop
def text_features(
    data: Bytes, at: int, record: int, features: Table, values: Values, count: int
) -> tuple[int, int, bool]:
    """From a line's first bar on: its end, the new count of features, and whether all was sound."""
    space, scale, rank, sound = (0, 0), 1.0, 0, True
    while data[at] != NEWLINE:
        if data[at] == SPACE or data[at] == TAB:
            at += 1
            continue
        opens = data[at] == BAR
        start = at + opens
        colon = at = token_end(data, start, COLON)
        value, is_number = 1.0, True
        if data[colon] == COLON:
            value, end = number(data, colon + 1)
            at = token_end(data, end, BAR)
            is_number = end == at > colon + 1
        if opens:
            space, rank, sound = (start, colon), 0, sound and is_number
            scale = value if is_number else 1.0
            continue
        name, value = (start, colon), value * scale
        if not is_number:
            spelled = word(data, colon + 1 + (data[colon + 1] == MINUS), at)
            if spelled == NAN or at == colon + 1:
                value = 0.0
            elif spelled == INF:
                value = math.inf
            else:
                name, value = (start, at), 1.0
        if name[1] == start:
            rank += 1
            name = (-rank, -rank)
        put(features, count, record, space, name, (0, 0))
        values[count] = value
        count += 1
    return at, count, sound


@loop
def scan_text(
    data: Bytes, records: Table, labels: Labels, features: Table, values: Values
) -> tuple[int, int, int]:
    """Fill the tables from `--cb` or `--cb_adf` text, and say how many rows each got."""
    n_records = n_labels = n_features = at = line = 0
    after_gap = False
    while at < len(data):
        if data[at] == NEWLINE:
            at, line, after_gap = at + 1, line + 1, True
            continue
        bar = at
        while data[bar] != BAR and data[bar] != NEWLINE:
            bar += 1
        tab = find(data, at, bar, TAB)
        if tab < bar:
            at = tab + 1
        stop = bar
        while stop > at and data[stop - 1] == SPACE:
            stop -= 1
        open_record(records, n_records, line, False, after_gap)
        records[n_records, IS_BLANK] = stop == at and data[bar] == NEWLINE
        while at < stop:
            end = find(data, at, stop, SPACE)
            if end == stop and (data[end] == BAR or data[at] == APOSTROPHE):
                records[n_records, TAG] = at + (data[at] == APOSTROPHE)
                records[n_records, TAG + 1] = end
            elif word(data, at, end) == SHARED:
                records[n_records, IS_SHARED] = True
            elif end > at:
                open_label(labels, n_labels, n_records)
                text_label(data, at, end, labels, n_labels)
                n_labels += 1
            at = end + 1
        at, n_features, sound = text_features(data, bar, n_records, features, values, n_features)
        if not sound:
            open_label(labels, n_labels, n_records)
            labels[n_labels, FAULT] = BAD_SCALE
            n_labels += 1
        at, line, n_records, after_gap = at + 1, line + 1, n_records + 1, False
    return n_records, n_labels, n_features


@loop
def hash_spans(data: Bytes, table: Table, column: int, hashes: Hashes) -> None:
    """64-bit FNV-1a of the spans in each row, from `column` on."""
    for row in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for left in range(column, table.shape[1], 2):
            for at in range(table[row, left], table[row, left + 1]):
                state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
            state = (state ^ np.uint64(256 - min(table[row, left], 0))) * np.uint64(0x100000001B3)
        hashes[row] = state


@loop
def number_distinct(hashes: Hashes, slots: Numbers, codes: Numbers, firsts: Numbers) -> int:
    """Number equal hashes alike, in order of appearance. `slots` is a roomy table of zeros."""
    count, mask = 0, len(slots) - 1
    for row in range(len(hashes)):
        slot = np.int64(hashes[row] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
        while slots[slot] and hashes[firsts[slots[slot] - 1]] != hashes[row]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            firsts[count], count = row, count + 1
            slots[slot] = count
        codes[row] = slots[slot] - 1
    return count
