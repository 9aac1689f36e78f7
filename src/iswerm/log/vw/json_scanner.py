"""The compiled scanner of DSJSON, which fills the same tables as that of text."""

import math

from iswerm.compiled import i64
from iswerm.log.limits import NESTING
from iswerm.log.vw.scanners import (
    ACTION,
    BACKSLASH,
    BAD_JSON,
    COLON,
    COMMA,
    COST,
    DROP,
    FALSE,
    FAULT,
    FLOOR,
    LATE_LABEL,
    LINE,
    NAN,
    NESTED_ARRAY,
    NEWLINE,
    NO_ACTIONS,
    NOT_JSON,
    NULL,
    OPEN_LIST,
    OPEN_OBJECT,
    PLAIN_JSON,
    PROBABILITY,
    QUOTE,
    SKIPPED,
    SLOTS,
    SOUND,
    SPACE,
    TAB,
    TAG,
    TOO_DEEP,
    TRUE,
    UNDERSCORE,
    Bytes,
    Labels,
    Table,
    Values,
    code_of,
    find,
    loop,
    number,
    open_label,
    open_record,
    put,
    whole_number,
    word,
)

KEY_A, KEY_P, KEY_C, KEY_PDROP, KEY_TIME = map(code_of, b"a p c pdrop timestamp".split())
KEY_COST, KEY_PROBABILITY = map(code_of, b"_label_cost _label_probability".split())
KEY_INDEX, KEY_SKIP, KEY_MULTI = map(code_of, b"_labelIndex _skipLearn _multi".split())
KEY_SLOTS, KEY_OUTCOMES, KEY_CA = map(code_of, b"_slots _outcomes _label_ca".split())
KEY_TAG, KEY_TEXT = map(code_of, b"_tag _text".split())


@loop
def skip_spaces(data: Bytes, at: int) -> int:
    while data[at] == SPACE or data[at] == TAB:
        at += 1
    return at


@loop
def string_end(data: Bytes, at: int) -> int:
    """The closing quote of the string that opens at `at`, or else the end of the line."""
    at += 1
    while data[at] != QUOTE and data[at] != NEWLINE:
        at += 2 if data[at] == BACKSLASH and data[at + 1] != NEWLINE else 1
    return at


@loop
def scalar(data: Bytes, at: int) -> tuple[float, int, int]:
    """A JSON value that is no object or list: its number, its keyword, and its end (-1 if bad)."""
    if data[at] == QUOTE:
        end = string_end(data, at)
        return math.nan, QUOTE, end + 1 if data[end] == QUOTE else -1
    value, end = number(data, at)
    if end > at:
        return value, 0, end
    while 97 <= data[end] | 32 <= 122:
        end += 1
    kind = word(data, at, end)
    known = kind in (TRUE, FALSE, NULL, NAN)
    return 1.0 if kind == TRUE else math.nan, kind, end if known else -1


# What the members of an open object or list are, and the columns of the stack that holds them.
TOP, CONTEXT, FEATURES, ACTIONS, IDS, CHANCES, IGNORED = range(7)
MODE, CLOSER, MEMBERS, OWNER, NAMESPACE = range(5)
STACK_SHAPE = (NESTING, 6)


@loop
def inner_mode(mode: int, key: int, is_hidden: bool, is_list: bool) -> int:
    if mode == TOP:
        if is_list:
            return IDS if key == KEY_A else CHANCES if key == KEY_P else IGNORED
        return CONTEXT if key == KEY_C else IGNORED
    if mode == CONTEXT and key == KEY_MULTI and is_list:
        return ACTIONS
    return FEATURES if mode <= ACTIONS and not is_hidden else IGNORED


@loop
def json_event(
    data: Bytes,
    at: int,
    stack: Table,
    records: Table,
    label: Labels,
    features: Table,
    values: Values,
    first: int,
    count: int,
) -> tuple[int, int, int, int]:
    """One object: a fault, where it ends, and the new counts of records and features."""
    n_records, depth, fault = first + 1, 0, NO_ACTIONS
    seen_context = skipped = late = False
    stack[0, MODE], stack[0, CLOSER], stack[0, MEMBERS] = TOP, OPEN_OBJECT + 2, 0
    stack[0, OWNER], at = first, at + 1
    while depth >= 0:
        at = skip_spaces(data, at)
        if data[at] == stack[depth, CLOSER]:
            at, depth = at + 1, depth - 1
            continue
        if stack[depth, MEMBERS]:
            if data[at] != COMMA:
                return BAD_JSON, at, first, count
            at = skip_spaces(data, at + 1)
        stack[depth, MEMBERS] += 1
        mode, owner, rank = stack[depth, MODE], i64(stack[depth, OWNER]), i64(stack[depth, MEMBERS])
        space = (i64(stack[depth, NAMESPACE]), i64(stack[depth, NAMESPACE + 1]))
        in_list = stack[depth, CLOSER] == OPEN_LIST + 2
        name, key, is_hidden = (-rank, -rank), 0, False
        if not in_list:
            end = string_end(data, at) if data[at] == QUOTE else at
            if data[end] != QUOTE:
                return BAD_JSON, at, first, count
            name, is_hidden = (at + 1, end), data[at + 1] == UNDERSCORE
            if mode == TOP or (is_hidden and mode != IGNORED):
                key = word(data, at + 1, end)
            at = skip_spaces(data, end + 1)
            if data[at] != COLON:
                return BAD_JSON, at, first, count
            at = skip_spaces(data, at + 1)
        if key == KEY_SLOTS or key == KEY_OUTCOMES or key == KEY_CA:  # noqa: SIM109
            return SLOTS, at, first, count
        if mode == TOP and key == KEY_MULTI:
            return PLAIN_JSON, at, first, count

        if data[at] == OPEN_OBJECT or data[at] == OPEN_LIST:
            is_list = data[at] == OPEN_LIST
            inner = inner_mode(mode, key, is_hidden, is_list)
            if depth + 1 == NESTING:
                return TOO_DEEP, at, first, count
            if is_list and in_list and inner == FEATURES:
                return NESTED_ARRAY, at, first, count
            if mode == ACTIONS:
                open_record(records, n_records, records[first, LINE], False, False)
                owner, n_records = n_records, n_records + 1
            space = (0, 0) if mode == TOP or mode == ACTIONS else space if in_list else name  # noqa: SIM109
            seen_context, depth = seen_context or inner == CONTEXT, depth + 1
            stack[depth, MODE], stack[depth, CLOSER], stack[depth, MEMBERS] = inner, data[at] + 2, 0
            stack[depth, OWNER] = owner
            stack[depth, NAMESPACE], stack[depth, NAMESPACE + 1] = space
            at += 1
            continue

        value, kind, end = scalar(data, at)
        if end < 0 or mode == ACTIONS:
            return BAD_JSON, at, first, count
        text, at = (at + 1, end - 1), end
        if kind == QUOTE and (key == KEY_TIME or (key == KEY_TAG and owner != first)):
            records[owner, TAG], records[owner, TAG + 1] = text
        elif mode == TOP:
            if kind == QUOTE:
                value = whole_number(data, text[0], text[1])
            if key == KEY_COST or key == KEY_PROBABILITY or key == KEY_INDEX:  # noqa: SIM109
                label[
                    0, COST if key == KEY_COST else ACTION if key == KEY_INDEX else PROBABILITY
                ] = value
                late = late or seen_context
            elif key == KEY_PDROP and kind != NULL:
                label[0, DROP] = value
            skipped = skipped or (key == KEY_SKIP and kind == TRUE)
        elif mode == IDS:
            fault = SOUND
        elif mode == CHANCES:
            label[0, FLOOR] = value if rank == 1 else min(label[0, FLOOR], value)
        elif key == KEY_TEXT and kind == QUOTE:
            start = text[0]
            while start < text[1]:
                stop = find(data, start, text[1], SPACE)
                if stop > start:
                    put(features, count, owner, space, (start, stop), (0, 0))
                    values[count], count = 1.0, count + 1
                start = stop + 1
        elif mode != IGNORED and not is_hidden and (kind == QUOTE or not math.isnan(value)):
            put(features, count, owner, space, name, text if kind == QUOTE else (0, 0))
            values[count], count = 1.0 if kind == QUOTE else value, count + 1
    at = skip_spaces(data, at)
    if data[at] != NEWLINE:
        return BAD_JSON, at, first, count
    return SKIPPED if skipped else LATE_LABEL if late and not fault else fault, at, n_records, count


@loop
def scan_json(
    data: Bytes, records: Table, labels: Labels, features: Table, values: Values, stack: Table
) -> tuple[int, int, int]:
    """Like `scan_text`. Each line that is not empty gets a shared record and one label."""
    n_records = n_labels = n_features = at = line = 0
    while at < len(data):
        at = skip_spaces(data, at)
        if data[at] != NEWLINE:
            open_record(records, n_records, line, True, True)
            open_label(labels, n_labels, n_records)
            fault, end, count = NOT_JSON, n_records, n_features
            if data[at] == OPEN_OBJECT:
                fault, at, end, count = json_event(
                    data, at, stack, records, labels[n_labels:], features, values, end, count
                )
            labels[n_labels, FAULT] = fault
            n_features = count if end > n_records else n_features
            n_records, n_labels = max(end, n_records + 1), n_labels + 1
        at, line = find(data, at, len(data), NEWLINE) + 1, line + 1
    return n_records, n_labels, n_features
