"""`Log`: the checked, immutable, time-ordered record of a bandit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from iswerm.errors import LogError
from iswerm.log.offers import Offers
from iswerm.log.schema import Matrix, Schema, is_sparse
from iswerm.results.base import Codes, Floats, Label, Mask, Note, Reading
from iswerm.threads import map_threads

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AnyLog(ABC):
    """What a log in memory and a log on disk share. Slices of either are free."""

    actions: tuple[Label, ...]
    schema: Schema
    is_cost: bool = False
    """The user's column was a cost: rewards are its negative, and results are turned back."""
    bounds: tuple[float, float] | None = None
    """Least and greatest possible reward (never cost): declared, or implied by 0/1 outcomes."""
    is_binary: bool = False
    """Every reward is one of the two `bounds`."""
    action_features: Matrix | None = None
    """Numbers that describe each action, one row per action; dense or sparse."""
    reading: Reading = field(default_factory=lambda: Reading({}, {}, {}))
    notes: tuple[Note, ...] = ()
    """Caveats that every result from this log must repeat."""
    order_fault: str | None = None
    """Why these rows cannot be in time order, if they plainly are not."""
    first_row: int = 0
    """Where this slice begins in the whole log."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice) -> Self: ...

    @abstractmethod
    def load(self, features: bool = True) -> "Log":
        """These rows in memory. With `features=False`, `X` may be left without columns."""

    @abstractmethod
    def map_slices(
        self, function: Callable[["Log"], Result], slices: Sequence[slice], features: bool
    ) -> Iterator[Result]:
        """`function` of each slice, in order. Use `blocks.map_blocks` rather than this."""

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def features(self) -> tuple[str, ...]:
        return self.schema.names

    def require_time_order(self) -> None:
        if self.order_fault:
            raise LogError(self.order_fault)

    def _span(self, rows: slice) -> tuple[int, int]:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise LogError("A log keeps its time order: slice it as log[start:stop].")
        start, stop, _ = rows.indices(len(self))
        return start, max(start, stop)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({len(self):,} rows, {self.n_actions:,} actions, "
            f"{len(self.schema):,} features)"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log(AnyLog):
    """A log in memory. Make one with `read_log`, `from_frame`, `from_arrays` or `from_obp`."""

    X: Matrix
    action: Codes
    """Positions in `actions`."""
    reward: Floats
    """Higher is better, also where the user gave a cost."""
    propensity: Floats
    floor: Floats | None = None
    probabilities: Floats | None = None
    available: Offers | None = None
    row_weight: Floats | None = None
    """How many events each row stands for, where the log is a sample."""
    cluster: NDArray[np.int64] | None = None
    """Equal for rows of one user; not necessarily consecutive numbers."""
    time: NDArray[Any] | None = None
    """The order column: numbers as they were, dates as microseconds since 1970."""
    position: Codes | None = None
    """The slot on the page, from 0, in logs of Open Bandit Pipeline."""
    input_row: NDArray[np.int64] | None = None
    """Each row's place in the input, where rows were sorted or dropped."""
    kept: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Columns that `keep=` carried along, for `column:NAME` policies and groups."""

    def __post_init__(self) -> None:
        for name in (*_ROW_FIELDS, "action_features"):
            object.__setattr__(self, name, _read_only(getattr(self, name)))
        object.__setattr__(self, "kept", {name: _read_only(v) for name, v in self.kept.items()})

    @staticmethod
    def from_arrays(
        X: Any, action: Any, reward: Any = None, propensity: Any = None, **parts: Any
    ) -> "Log":
        """A log of contexts `X` (or None) and one action, reward and propensity per row.

        `parts` are the fields of `iswerm.log.options.Options`, such as `cost` or `available`.
        Arrays are copied, except an `X` that is already read-only.
        """
        from iswerm.log.arrays import from_arrays

        return from_arrays(X, action=action, reward=reward, propensity=propensity, **parts)

    @staticmethod
    def from_frame(frame: Any, **columns: Any) -> "Log":
        """A log of any data frame. `columns` name its parts: `action="arm"`, `reward=...`."""
        from iswerm.log.read import from_frame

        return from_frame(frame, **columns)

    @staticmethod
    def from_obp(bandit_feedback: Mapping[str, Any], **parts: Any) -> "Log":
        """A log of Open Bandit Pipeline's dictionary, with its positions and action features."""
        from iswerm.log.obp import from_obp

        return from_obp(bandit_feedback, **parts)

    def __len__(self) -> int:
        return len(self.action)

    def __getitem__(self, rows: slice) -> Self:
        start, stop = self._span(rows)
        return self._select(slice(start, stop), self.first_row + start)

    def take(self, rows: NDArray[Any]) -> Self:
        """A new log of the rows that a mask, or rising indices, pick."""
        return self._select(rows, 0)

    @staticmethod
    def concatenate(parts: Sequence["Log"]) -> "Log":
        """Join consecutive pieces of one log."""
        if len(parts) == 1:
            return parts[0]
        joined = {name: _join([getattr(part, name) for part in parts]) for name in _ROW_FIELDS}
        kept = {name: _join([part.kept[name] for part in parts]) for name in parts[0].kept}
        return replace(parts[0], kept=kept, **joined)

    def load(self, features: bool = True) -> "Log":
        return self

    def map_slices(
        self, function: Callable[["Log"], Result], slices: Sequence[slice], features: bool
    ) -> Iterator[Result]:
        return map_threads(lambda rows: function(self[rows]), slices)

    def offered(self) -> Mask | None:
        """(rows, actions) mask of what was offered, or None where everything always was."""
        return None if self.available is None else self.available.mask(self.n_actions)

    def _select(self, rows: Any, first_row: int) -> Self:
        present = {name: getattr(self, name) for name in _ROW_FIELDS}
        picked = {name: values[rows] for name, values in present.items() if values is not None}
        kept = {name: values[rows] for name, values in self.kept.items()}
        return replace(self, first_row=first_row, kept=kept, **picked)


def is_on_disk(rows: Any) -> bool:
    return isinstance(rows, AnyLog) and not isinstance(rows, Log)


_ROW_FIELDS = (
    "X",
    "action",
    "reward",
    "propensity",
    "floor",
    "probabilities",
    "available",
    "row_weight",
    "cluster",
    "time",
    "position",
    "input_row",
)


def _read_only(values: Any) -> Any:
    if isinstance(values, np.ndarray) and values.flags.writeable:
        values = values.view()
        values.flags.writeable = False
    return values


def _join(pieces: list[Any]) -> Any:
    if pieces[0] is None:
        return None
    if isinstance(pieces[0], Offers):
        return Offers.concatenate(pieces)
    if is_sparse(pieces[0]):
        from scipy.sparse import vstack

        return vstack(pieces, format="csr")
    return np.concatenate(pieces)
