"""Naming the actions of `--cb_adf` and DSJSON events, which the format itself leaves nameless."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from iswerm.log import limits
from iswerm.log.labels import UNKNOWN, positions, sorted_labels
from iswerm.log.offers import Offers
from iswerm.log.vw.records import Records, distinct, json_text, row_hashes
from iswerm.results.base import Codes, Label, Note

FEW = 1000
"""This many actions are told apart even if each is offered only once."""


@dataclass(frozen=True)
class Named:
    actions: tuple[Label, ...]
    codes: Codes
    """The action behind each entry of the offers, row after row."""
    features: csr_array | None
    notes: tuple[Note, ...] = ()


def name_actions(records: Records, offers: Offers, is_json: bool) -> Named:
    """By tag if all have one that recurs, else by features if those recur, else by place."""
    rows, item = offers.pairs()
    used = np.flatnonzero(np.bincount(item))
    kind, firsts = distinct(row_hashes(records.items)[used])
    kinds = len(firsts)
    tags = {records.tags[row] for row in used.tolist()}
    recurring = min(len(item) // 3, limits.ACTIONS)
    # A tag on the chosen line alone would give the choice away, unless it goes with the features.
    follows = (
        len(set(zip(kind.tolist(), (records.tags[row] for row in used), strict=True))) == kinds
    )
    few = len(tags) <= max(recurring, min(kinds, FEW), int(offers.counts.max()))
    if few and any(tags) and (all(tags) or follows):
        numbers = {tag: number for number, tag in enumerate(tags)}
        tagged = np.array([numbers.get(tag, 0) for tag in records.tags], np.int32)[item]
        if follows or not _repeats(rows, tagged).any():  # Else the tags name events.
            return by_tag(records, offers, is_json)
    if kinds <= max(recurring, FEW):
        return by_features(records, offers)
    return by_place(offers)


def by_tag(records: Records, offers: Offers, is_json: bool) -> Named:
    decode = json_text if is_json else bytes.decode
    labels = [decode(tag).strip() or _spelled(records, row) for row, tag in enumerate(records.tags)]
    named = _named(records, offers, labels)
    assert named.features is not None
    if (
        row_hashes(named.features)[named.codes] == row_hashes(records.items)[offers.pairs()[1]]
    ).all():
        return named
    message = (
        "The features of some tagged actions change between events. Models see each action as it "
        "first appeared; estimates of a policy's value stay valid."
    )
    return Named(named.actions, named.codes, named.features, (Note("action_features", message),))


def by_features(records: Records, offers: Offers) -> Named:
    kind, firsts = distinct(row_hashes(records.items))
    labels = np.array([_spelled(records, row) for row in firsts.tolist()], dtype=object)
    return _named(records, offers, labels[kind].tolist())


def by_place(offers: Offers) -> Named:
    limits.require_actions(most := int(offers.counts.max()))
    message = (
        "Actions seldom recur, so they are named by their place in the event, from 0, and their "
        "features join the context as `place^name`. Give actions tags to follow them over events."
    )
    return Named(tuple(range(most)), _places(offers), None, (Note("actions_by_place", message),))


def features_by_place(records: Records, offers: Offers) -> tuple[csr_array, list[str]]:
    """The features of each event's actions side by side, and their names."""
    rows, item = offers.pairs()
    cells, width = records.items[item].tocoo(), len(records.names)
    keys, columns = np.unique(
        _places(offers)[cells.row] * np.int64(width) + cells.col, return_inverse=True
    )
    limits.require_features(len(keys), sparse=True)
    names = [f"{key // width}^{records.names[key % width]}" for key in keys.tolist()]
    return csr_array((cells.data, (rows[cells.row], columns)), (len(offers), len(keys))), names


def _places(offers: Offers) -> Codes:
    starts = np.cumsum(offers.counts) - offers.counts
    return (np.arange(offers.counts.sum()) - np.repeat(starts, offers.counts)).astype(np.int32)


def _spelled(records: Records, row: int) -> str:
    cells = slice(*records.items.indptr[row : row + 2])
    pairs = zip(
        records.items.indices[cells].tolist(), records.items.data[cells].tolist(), strict=True
    )
    words = (records.names[j] + ("" if value == 1 else f":{value!r}") for j, value in pairs)
    return " ".join(sorted(words)).strip() or "(no features)"


def _named(records: Records, offers: Offers, labels: list[str]) -> Named:
    """`labels` names each row of `records.items`. A twin within one event gets ` #2`, ` #3`, ..."""
    rows, item = offers.pairs()
    used = np.flatnonzero(np.bincount(item))
    actions = sorted_labels({labels[row] for row in used.tolist()})
    codes = positions(labels, actions)[item]
    if (repeats := _repeats(rows, codes)).any():
        keys, inverse = np.unique(repeats * len(actions) + codes, return_inverse=True)
        twins = zip(*(part.tolist() for part in np.divmod(keys, len(actions))), strict=True)
        names = [f"{actions[code]} #{twin + 1}" if twin else actions[code] for twin, code in twins]
        actions = sorted_labels(names)
        codes = positions(names, actions)[inverse]
    limits.require_actions(len(actions))
    first = np.full(len(actions), UNKNOWN)
    first[codes[::-1]] = item[::-1]
    return Named(actions, codes, records.items[first])


def _repeats(rows: np.ndarray, codes: Codes) -> np.ndarray:
    """For each entry, how many equal ones precede it in its row."""
    keys = rows * (int(codes.max()) + 1) + codes
    repeats = np.zeros(len(keys), np.int64)
    if not np.diff(ordered := np.sort(keys, kind="stable")).all():
        repeats[keys.argsort(kind="stable")] = np.arange(len(keys)) - ordered.searchsorted(ordered)
    return repeats
