"""Refusing a log that cannot be true, and noticing one that is not in time order."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TypeVar

import numpy as np

from iswerm.errors import LogError
from iswerm.log.betting import CAUSES, Bets, generous, has_logged_propensities, lost_rows
from iswerm.log.blocks import BLOCK_ROWS
from iswerm.log.choices import Uniform
from iswerm.log.core import AnyLog, Log
from iswerm.log.leaks import SUSPECTS, check_action_leaks, check_reward_copies
from iswerm.progress import track
from iswerm.results.base import Note

SomeLog = TypeVar("SomeLog", bound=AnyLog)

ORDER_ROWS = 200
HEAD_CELLS = 1 << 23

UNCHECKED = Note(
    "unchecked", "The log was not checked for wrong propensities, leaking features or sorted rows."
)


def checked(log: SomeLog, rows: int | None = None) -> SomeLog:
    """`log` with what its checks found, or a `LogError`. They read at most about `rows` rows."""
    width = 1 if log.schema.sparse else max(1, len(log.schema))
    head = log[: min(max(HEAD_CELLS // width, 8192), 1 << 17)].load()
    heaviest = 1.0 if head.row_weight is None else float(head.row_weight.max())
    if head.cluster is None:
        summarise = partial(_summarise, heaviest)
        starts = range(0, len(log), BLOCK_ROWS)[:: -(-len(log) // (rows or len(log)))]
        slices = [slice(start, start + BLOCK_ROWS) for start in starts]
        blocks = log.map_slices(summarise, slices, False)
        summary = reduce(add, track(blocks, "Checking", len(slices)))
    else:  # A user's first row cannot be told within a block.
        summary = _summarise(heaviest, log[: rows or 1 << 22].load(features=False))
    fault = summary.runs.fault()
    head = _single_draws(head, heaviest)
    tests = log.n_actions + 2 + SUSPECTS
    if has_logged_propensities(log):
        if fault is None or rows is None or rows >= len(log):  # Part of a sorted log is no sample.
            summary.require_plausible(log, tests)
        if fault is None:
            check_action_leaks(head, tests, lost_rows(log) / len(log))
    notes = (*log.notes, *check_reward_copies(head), *summary.unseen_actions(log))
    return replace(log, order_fault=fault, notes=notes)


@dataclass(frozen=True)
class Runs:
    """How action and reward move from each row to the next."""

    rows: int
    first: tuple[int, float, float]
    """The action, reward and propensity of the first row."""
    last: tuple[int, float]
    action_steps: np.ndarray
    """The number of steps up and of steps down."""
    reward_steps: np.ndarray
    surprise: float
    """Minus the log-probability of the actions that repeat the one before."""
    opening: int
    """How many rows at the start have one reward."""
    closing: int

    @classmethod
    def of(cls, block: Log) -> "Runs":
        action, reward = block.action, block.reward
        return cls(
            len(block),
            (action[0], reward[0], block.propensity[0]),
            (action[-1], reward[-1]),
            _steps(action[:-1], action[1:]),
            _steps(reward[:-1], reward[1:]),
            -float(np.log(generous(block.propensity[1:])) @ (action[1:] == action[:-1])),
            int((reward != reward[0]).argmax()) or len(block),
            int((reward != reward[-1])[::-1].argmax()) or len(block),
        )

    def __add__(self, later: "Runs") -> "Runs":
        action, reward, propensity = later.first
        repeat = -np.log(generous(np.array(propensity))) * (action == self.last[0])
        return Runs(
            self.rows + later.rows,
            self.first,
            later.last,
            self.action_steps + later.action_steps + _steps(self.last[0], action),
            self.reward_steps + later.reward_steps + _steps(self.last[1], reward),
            self.surprise + later.surprise + float(repeat),
            self.opening + later.opening * (self.opening == self.rows and reward == self.last[1]),
            later.closing + self.closing * (later.closing == later.rows and reward == self.last[1]),
        )

    def fault(self) -> str | None:
        # A greedy logger repeats itself too, but then the repeats are no surprise.
        changes = self.action_steps.sum() if self.action_steps.all() else 0
        if self.rows < ORDER_ROWS:
            return None
        if self.action_steps.any() and self.surprise > 20 * (changes + 1):
            by = "action"
        elif not self.reward_steps.all() and self.rows - max(self.opening, self.closing) >= 10:
            by = "reward"
        else:
            return None
        return (
            f"The rows are sorted by {by}, but this needs them in the order in which they were "
            "logged. Name the time column with `order`, or restore that order."
        )


@dataclass(frozen=True)
class Summary:
    each: Bets
    uniform: Bets
    favourite: Bets
    """On the action that had more than half of the probability, of which a row has at most one."""
    runs: Runs

    def __add__(self, later: "Summary") -> "Summary":
        return Summary(
            self.each + later.each,
            self.uniform + later.uniform,
            self.favourite + later.favourite,
            self.runs + later.runs,
        )

    def unseen_actions(self, log: AnyLog) -> tuple[Note, ...]:
        """Where many actions came up once and none is known to be missing, some probably are."""
        taken = self.each.rows - self.each.losses
        once = np.count_nonzero(taken == 1)
        if once < max(10, taken.sum() / 200) or not taken.all() or taken.sum() < len(log):
            return ()
        message = (
            f"{once:,} actions occur only once, so the logger probably had more than the "
            f"{log.n_actions:,} that the log shows. List them all in `actions`; until then, "
            "'uniform' is over those shown, and its ipw estimate is too large."
        )
        return (Note("unseen_actions", message),)

    def require_plausible(self, log: AnyLog, tests: int) -> None:
        lost = lost_rows(log)
        code = int(self.each.evidence(lost).argmax())
        for bets, index, whose in (
            (self.each, code, f"the action {log.actions[code]!r}"),
            (self.uniform, 0, "the uniform policy"),
            (self.favourite, 0, "the logger's likeliest action"),
        ):
            if bets.refute(tests, lost):
                column = log.reading.columns.get("propensity")
                raise LogError(
                    f"The propensities{f' in column {column!r}' if column else ''} cannot be true: "
                    f"the importance weights of {whose} average {bets.mean_weight()[index]:.3g} "
                    f"or more, where a true log gives 1. {CAUSES}"
                )


def _summarise(heaviest: float, block: Log) -> Summary:
    runs = Runs.of(block if block.cluster is None else _single_draws(block, 0.0))
    block = _single_draws(block, heaviest)
    if block.available is None:
        offered = np.full(block.n_actions, float(len(block)))
    else:
        offered = block.available.totals(block.n_actions)
    # An action may be in the list only because it was drawn, so its first row wins no bet.
    uniform, first = Uniform(block).of_logged(), np.full(block.n_actions, len(block))
    np.minimum.at(first, block.action, np.arange(len(block)))
    uniform[first[first < len(block)]] = 0
    return Summary(
        Bets.on_each(block.action, block.propensity, offered),
        Bets.on(uniform, block.propensity),
        Bets.on((block.propensity > 0.505).astype(float), block.propensity),
        runs,
    )


def _single_draws(block: Log, heaviest: float) -> Log:
    """Rows that each stand for one fresh draw of an action.

    Of a user, who may keep an action, that is the first row. Weighted rows are thinned to equal
    weight.
    """
    if block.cluster is not None:
        block = block.take(np.sort(np.unique(block.cluster, return_index=True)[1]))
    if block.row_weight is not None:
        chance = np.random.default_rng(block.first_row).random(len(block))
        block = block.take(chance * heaviest <= block.row_weight)
    return block


def _steps(before: object, after: object) -> np.ndarray:
    rises, falls = np.less(before, after), np.greater(before, after)  # type: ignore[call-overload]
    return np.array([np.count_nonzero(rises), np.count_nonzero(falls)])
