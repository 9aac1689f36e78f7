"""A log from arrays. Plain numbers need NumPy alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log import limits
from iswerm.log.actions import (
    all_probabilities,
    choose_actions,
    column_order,
    describe_actions,
    lookalike_notes,
)
from iswerm.log.build import finish
from iswerm.log.core import Log
from iswerm.log.frames import as_polars, as_series, flattened, is_frame
from iswerm.log.labels import as_labels, factorize, is_missing, positions, sorted_labels
from iswerm.log.offers import Offers, as_mask, listed_labels
from iswerm.log.options import Options
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.log.screening import (
    NO_CLUSTER,
    NO_PROPENSITY,
    Origin,
    few_outcomes,
    reward_scale,
    screen,
    slots,
)
from iswerm.results.base import Codes, Floats, Label, Reading


def from_arrays(X: Any, **keywords: Any) -> Log:
    options = Options.of(**keywords)
    outcome = "reward" if options.cost is None else "cost"
    if options.action is None or getattr(options, outcome) is None:
        raise LogError("A log needs an action and a reward (or a cost) for each row.")
    if options.propensity is None and options.probabilities is None:
        raise LogError(NO_PROPENSITY)
    rows = len(_vector("action", options.action))
    if rows == 0:
        raise LogError("The log has no rows.")
    schema, encoded, kept, reading, options = _contexts(X, rows, options)
    given = _given_parts(options, rows)
    numbers = {role: _numbers(given[role]) for role in given.keys() & _NUMBER_ROLES}
    actions, codes, offers = _actions(given, options)
    order = column_order(actions, options.actions)
    probabilities = numbers.get("probabilities")
    if probabilities is not None:
        probabilities = given["probabilities"] = all_probabilities(probabilities, actions, order)
        numbers.setdefault("propensity", probabilities[np.arange(rows), codes])
        given.setdefault("propensity", numbers["propensity"])
    draft = Log(
        actions=actions,
        schema=schema,
        action_features=describe_actions(options.action_features, actions, order),
        reading=reading,
        notes=lookalike_notes(actions, schema),
        **reward_scale(few_outcomes(numbers[outcome]), options, outcome == "cost"),
        X=encoded,
        action=codes,
        reward=0.0 - numbers["cost"] if outcome == "cost" else numbers["reward"],
        propensity=np.ones(rows) if options.estimates_propensity else numbers["propensity"],
        floor=numbers.get("floor"),
        probabilities=probabilities,
        available=offers,
        row_weight=numbers.get("row_weight"),
        cluster=_clusters(given["cluster"]) if "cluster" in given else None,
        time=_times(given["order"]) if "order" in given else None,
        position=slots(numbers["position"]) if "position" in given else None,
        kept=kept,
    )
    return finish(*screen(draft, options, Origin(lambda role, row: given[role][row])), options)


_NUMBER_ROLES = {"reward", "cost", "propensity", "floor", "probabilities", "row_weight", "position"}


def _given_parts(options: Options, rows: int) -> dict[str, Any]:
    given = {}
    for role in ("action", "order", "cluster", "available", *sorted(_NUMBER_ROLES)):
        values = getattr(options, role)
        if values is None or (role == "propensity" and options.estimates_propensity):
            continue
        if role in ("propensity", "floor") and np.isscalar(values):
            values = np.broadcast_to(values, rows)
        elif role == "available":
            values = np.asarray(values) if hasattr(values, "to_numpy") else values
        else:
            values = _vector(role, values, wide=role == "probabilities")
        if not hasattr(values, "__len__") or len(values) != rows:
            count = f"{len(values):,}" if hasattr(values, "__len__") else "no"
            raise LogError(f"`{role}` has {count} rows, but `action` has {rows:,}.")
        given[role] = values
    return given


def _vector(role: str, values: Any, wide: bool = False) -> NDArray[Any]:
    try:
        array = np.asarray(values) if role == "order" else as_labels(values)
    except ValueError as error:
        raise LogError(f"The rows of `{role}` differ in length.") from error
    if np.ma.is_masked(values):
        array = np.where(values.mask, None, array)  # type: ignore[call-overload]
    if array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim != 1 and not (wide and array.ndim == 2):
        what = repr(values) if array.ndim == 0 else f"an array of shape {array.shape}"
        raise LogError(f"`{role}` must have one entry for each row, not {what}.")
    return array


def _numbers(values: NDArray[Any]) -> Floats:
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    from iswerm.log.values import to_numbers

    return to_numbers(as_series("", values.ravel().astype(object))).reshape(values.shape)


def _times(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "biuf":
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]").astype(np.int64)
    from iswerm.log.times import date_format, to_times

    column = as_series("order", values)
    return to_times(column, date_format(column))


def _clusters(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    distinct, inverse = factorize(values)
    return np.where(np.array([is_missing(v) for v in distinct])[inverse], NO_CLUSTER, inverse)


def _actions(
    given: dict[str, Any], options: Options
) -> tuple[tuple[Label, ...], Codes, Offers | None]:
    distinct, inverse = factorize(given["action"])
    limits.require_actions(len(distinct))
    seen, declared = sorted_labels(distinct), options.actions
    mask = listed = offers = None
    if "available" in given and (mask := as_mask(given["available"], seen)) is None:
        listed, labels = listed_labels(given["available"])
        seen = (*seen, *factorize(labels)[0])
    table = given.get("probabilities", np.empty(0)) if mask is None else mask
    width = table.shape[1] if table.ndim == 2 else 0
    actions = choose_actions(seen, declared, width)
    if mask is not None:
        if width != len(actions):
            raise LogError(f"`available` has {width:,} columns for {len(actions):,} actions.")
        offers = Offers.from_mask(mask[:, column_order(actions, declared)])
    elif listed is not None:
        offers = Offers.from_pairs(listed, positions(labels, actions), len(inverse))
    return actions, positions(np.array(distinct, dtype=object), actions)[inverse], offers


def _contexts(
    X: Any, rows: int, options: Options
) -> tuple[Schema, Matrix, dict[str, NDArray[Any]], Reading, Options]:
    """Encoded features and kept columns. A frame's time column becomes the order."""
    reading = Reading({}, {}, {})
    kept = {}
    if isinstance(options.keep, Mapping):
        kept = {name: _vector(name, values).copy() for name, values in options.keep.items()}
        options = replace(options, keep=())
    if is_frame(X):
        X, columns, reading, options = _from_table(flattened(as_polars(X)), options)
        kept |= columns
    elif options.keep or options.groups:
        raise LogError("With arrays, give `keep` as a dictionary of names and arrays.")
    if X is None or (is_frame(X) and X.width == 0):
        X = np.empty((rows, 0))
    if len(getattr(X, "shape", ())) == 2:
        limits.require_features(X.shape[1], is_sparse(X))
    schema, encoded = Schema.infer(X)
    if not schema.named and (options.features is not None or len(options.ignore)):
        schema, encoded = _choose_columns(schema, encoded, options)
    for name, values in {"X": encoded, **kept}.items():
        if values.shape[0] != rows:
            raise LogError(f"`{name}` has {values.shape[0]:,} rows, but `action` has {rows:,}.")
    return schema, encoded if is_frame(X) else _own(encoded, X), kept, reading, options


def _from_table(table: Any, options: Options) -> tuple[Any, dict[str, Any], Reading, Options]:
    from iswerm.log.features import choose_features

    chosen = choose_features(table, options, {}, counters=False)
    columns = {}
    if options.order is None and chosen.order is not None:
        options, columns = replace(options, order=table[chosen.order]), {"order": chosen.order}
    kept = {name: table[found].to_numpy(writable=True) for name, found in chosen.kept.items()}
    return table[list(chosen.features)], kept, Reading(columns, chosen.left_out, {}), options


def _choose_columns(schema: Schema, X: Matrix, options: Options) -> tuple[Schema, Matrix]:
    """`features` and `ignore` pick an array's columns by place, or `features` names them all."""
    if options.features is not None and len(options.features) == len(schema):
        names = list(options.features)
        if all(isinstance(name, str) for name in names) and not set(names) & set(schema.names):
            if len(set(names)) < len(names):
                raise LogError("`features` names two columns alike.")
            named = (replace(f, name=name) for f, name in zip(schema.features, names, strict=True))
            schema = replace(schema, features=tuple(named), named=True)
    place: dict[Any, int] = {key: j for j, name in enumerate(schema.names) for key in (j, name)}
    wanted = schema.names if options.features is None else options.features
    for key in (*wanted, *options.ignore):
        if key not in place:
            raise LogError(
                f"X has no column {key!r}. Give places from 0 to {len(schema) - 1}, or a name "
                "for each column in `features`."
            )
    ignored = {place[key] for key in options.ignore}
    picked = [place[key] for key in wanted if place[key] not in ignored]
    X = X[:, picked] if is_sparse(X) else np.ascontiguousarray(X[:, picked])
    return replace(schema, features=tuple(schema.features[j] for j in picked)), X


def _own(encoded: Matrix, X: Any) -> Matrix:
    """`encoded`, copied if the user could still change it through `X`."""
    if is_sparse(encoded):
        encoded = encoded.copy()
        encoded.sum_duplicates()
        return encoded
    holder = X
    while isinstance(holder, np.ndarray) and not holder.flags.writeable:
        holder = holder.base
    if holder is None or isinstance(X, list | tuple):
        return encoded
    return encoded.copy() if np.may_share_memory(encoded, X) else encoded
