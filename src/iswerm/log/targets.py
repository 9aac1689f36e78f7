"""Every way to name a policy, resolved against one log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.choices import AsLogged, Choice, Picks, Shares, Uniform
from iswerm.log.core import AnyLog, Log
from iswerm.log.labels import UNKNOWN, positions, suggest
from iswerm.results.base import Policy, Training

# Wide enough for probabilities that were stored as float32 or rounded to a few decimals.
SUM_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Target:
    """A policy as a function from any slice of its log to a `Choice`."""

    name: str
    on: Callable[[Log], Choice]
    needs_features: bool = False
    training: Training | None = None

    @property
    def is_logger(self) -> bool:
        return self.on is AsLogged


def resolve(policy: Any, log: AnyLog) -> Target:
    """Turn a learned policy, a word, labels, probabilities or a function into a `Target`."""
    if isinstance(policy, Target):
        return policy
    if isinstance(policy, str):
        return _from_word(policy, log)
    if isinstance(getattr(policy, "policy", None), Policy):  # The result of `learn`.
        policy = policy.policy
    if hasattr(policy, "score") and hasattr(policy, "predict"):
        raise LogError(
            f"A {type(policy).__name__} is no policy over the log's actions. Give the actions that "
            "it picks, on rows that it was not fitted to; or learn a policy with `learn`."
        )
    if isinstance(policy, Policy):
        codes = positions(np.array(policy.actions, dtype=object), log.actions)
        training = getattr(policy, "training", None)
        return Target("learned", partial(_learned, policy, codes), len(log.schema) > 0, training)
    if callable(policy):
        name = getattr(policy, "__name__", "given").replace("<lambda>", "given")
        if not isinstance(log, Log):
            return Target(name, lambda b: _given(policy(b.schema.decode(b.X)), b), True)
        values = _sized(policy(log.schema.decode(log.X)), len(log), "The policy's output")
        return _from_rows(name, values, log)
    return _from_rows("given", per_row(policy, log, "The policy"), log)


def per_row(values: Any, log: AnyLog, what: str) -> NDArray[Any]:
    """Put an array that follows the rows as the user gave them into the log's time order."""
    if not isinstance(log, Log) or log.input_row is None:
        return _sized(values, len(log), what)
    values = np.asarray(values)
    input_rows = len(log) + sum(log.reading.dropped.values())
    if values.shape[:1] == (input_rows,) and input_rows > log.input_row.max():
        return values[log.input_row]
    return _sized(values, len(log), what)[log.input_row.argsort().argsort()]


def _sized(values: Any, rows: int, what: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim == 0:
        raise LogError(
            f"{what} is a {type(values).__name__}, where one entry per row is needed. A policy is "
            "a learned policy, 'uniform', 'logger', 'always:ACTION', an action or a row of "
            "probabilities for each row, or a function of the contexts."
        )
    if len(array) != rows:
        raise LogError(f"{what} has {len(array):,} rows, but the log has {rows:,}.")
    return array


def _from_rows(name: str, values: NDArray[Any], log: AnyLog) -> Target:
    origin = log.first_row
    return Target(name, lambda b: _given(values[b.first_row - origin :][: len(b)], b))


def _from_word(word: str, log: AnyLog) -> Target:
    kind, _, name = word.partition(":")
    kind = kind.strip().lower()
    if kind in ("uniform", "logger") and not name:
        return Target(kind, Uniform if kind == "uniform" else AsLogged)
    if kind == "always" and name:
        code = int(positions([name], log.actions)[0])
        if code == UNKNOWN:
            raise LogError(f"The log has no action {name!r}. {suggest(name, log.actions)}")
        return always(code, log)
    if kind == "column" and name:
        if name not in log[:1].load(features=False).kept:
            raise LogError(f"The log did not keep a column {name!r}: read it with keep=[{name!r}].")
        return Target(word, lambda block: _given(block.kept[name], block))
    raise LogError(
        f"Unknown policy {word!r}. Use 'uniform', 'logger', 'always:ACTION' or 'column:NAME'."
    )


def always(code: int, log: AnyLog) -> Target:
    """The action at `code` wherever it is offered, and a uniform choice elsewhere."""

    def on(block: Log) -> Choice:
        picks = Picks(block, np.full(len(block), code, dtype=np.int32))
        if block.available is None or (offered := block.available.include(picks.codes)).all():
            return picks
        return Shares(block, np.where(offered[:, None], picks.dense(), Uniform(block).dense()))

    return Target(f"always:{log.actions[code]}", on)


def _learned(policy: Policy, codes: NDArray[np.int32], block: Log) -> Choice:
    """`codes` gives the place in the log of each of the policy's actions."""
    offered = block.offered()
    if offered is not None:
        offered = offered[:, codes] & (codes != UNKNOWN)
    if hasattr(policy, "choose"):
        return Picks(block, codes[policy.choose(block, offered)])
    own = policy.predict_proba(block.schema.decode(block.X), offered)
    shares = np.zeros((len(block), block.n_actions))
    shares[:, codes[codes != UNKNOWN]] = own[:, codes != UNKNOWN]
    return Shares(block, shares)


def _given(values: Any, block: Log) -> Choice:
    values = _sized(values, len(block), "The policy")
    if values.ndim == 3:  # Open Bandit Pipeline's action_dist: (rows, actions, slots).
        slots = np.zeros(len(block), int) if block.position is None else block.position
        if values.shape[2] <= slots.max() or (block.position is None and values.shape[2] > 1):
            raise LogError(f"The policy has {values.shape[2]} slots, unlike the log's positions.")
        values = values[np.arange(len(block)), :, slots]
    return _given_labels(values, block) if values.ndim == 1 else _given_shares(values, block)


def _given_labels(labels: NDArray[Any], block: Log) -> Choice:
    codes = positions(labels, block.actions)
    if (codes == UNKNOWN).any():
        row = int(np.argmax(codes == UNKNOWN))
        label = labels[row : row + 1].tolist()[0]
        raise LogError(
            f"The policy picks {label!r} on {_row(block, row)}, which is no action of the log. "
            f"{suggest(label, block.actions)} If it was never logged, declare it in `actions`."
        )
    if block.available is not None and not (offered := block.available.include(codes)).all():
        row = int(np.argmin(offered))
        action = block.actions[codes[row]]
        raise LogError(
            f"The policy picks {action!r} on {_row(block, row)}, which did not offer it."
        )
    return Picks(block, codes)


def _given_shares(values: NDArray[Any], block: Log) -> Choice:
    if values.shape[1:] != (block.n_actions,) or values.dtype.kind not in "biuf":
        raise LogError(
            f"The policy must give numbers in {block.n_actions} columns, one for each of "
            f"log.actions; it gives {values.dtype} in {values.shape[1]}."
        )
    shares = values.astype(float, copy=False)
    sound = np.abs(np.einsum("ij->i", shares) - 1) <= SUM_TOLERANCE
    if not sound.all() or shares.min() < 0:
        row = int(np.argmin(sound & (shares >= 0).all(axis=1)))
        raise LogError(
            f"The policy's probabilities on {_row(block, row)} must be at least 0 and sum to 1; "
            f"they sum to {shares[row].sum():.6g} and the least is {shares[row].min():.6g}."
        )
    if (offered := block.offered()) is not None and (stray := (shares > 0) & ~offered).any():
        row, code = np.argwhere(stray)[0]
        raise LogError(
            f"The policy may pick {block.actions[code]!r} on {_row(block, row)}, "
            "which did not offer it."
        )
    return Shares(block, shares)


def _row(block: Log, row: int) -> str:
    return f"row {1 + (block.first_row + row if block.input_row is None else block.input_row[row])}"
