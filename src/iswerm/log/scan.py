"""`scan_log`: a log that stays on disk, and is read a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from iswerm.cluster import map_anywhere
from iswerm.errors import LogError, NeedsMemory
from iswerm.log.build import checked_if_asked, require_rows
from iswerm.log.core import AnyLog, Log
from iswerm.log.features import HEAD_ROWS
from iswerm.log.layout import Layout, Plan, Survey
from iswerm.log.options import Options
from iswerm.log.parts import Part, find_files, require_same_columns
from iswerm.log.read import list_columns, read_columns, with_action_table
from iswerm.log.screening import Repairs
from iswerm.progress import track
from iswerm.threads import map_threads

Result = TypeVar("Result")

BATCH_CELLS = 1 << 22
"""How many cells one task reads."""
CHECKED_ROWS = 1 << 21


class Span(NamedTuple):
    """Consecutive rows of one part."""

    part: Part
    start: int
    stop: int
    rows_before: int
    """In the earlier parts."""


@dataclass(frozen=True, eq=False)
class Disk:
    """Where each row of the whole log lies."""

    layout: Layout
    spans: Sequence[Span]
    ends: NDArray[np.int64]
    """How many sound rows there are up to the end of each span."""

    def read(self, start: int, stop: int, features: bool) -> list[Log]:
        """These rows, in a piece from each span that holds some."""
        if start == stop:
            return [self.read(0, 1, features)[0][:0]]
        pieces = []
        for index in range(self.ends.searchsorted(start, "right"), len(self.spans)):
            span, begin = self.spans[index], int(self.ends[index - 1]) if index else 0
            if begin >= stop:
                break
            size = int(self.ends[index]) - begin
            low, high = max(start - begin, 0), min(stop - begin, size)
            if size == span.stop - span.start:
                span = span._replace(start=span.start + low, stop=span.start + high)
                low, high = 0, high - low
            rows = _convert(self.layout, features, span)[0][low:high]
            pieces.append(replace(rows, first_row=max(start, begin)))
        return pieces


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScannedLog(AnyLog):
    """A log on disk. Its blocks are the very blocks of the same log in memory."""

    disk: Disk
    rows: int

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, rows: slice) -> Self:
        start, stop = self._span(rows)
        return replace(self, first_row=self.first_row + start, rows=stop - start)

    def load(self, features: bool = True) -> Log:
        return replace(Log.concatenate(self._pieces(features)), first_row=self.first_row)

    def _pieces(self, features: bool) -> list[Log]:
        pieces = self.disk.read(self.first_row, self.first_row + self.rows, features)
        found = {name: getattr(self, name) for name in ("reading", "notes", "order_fault")}
        return [replace(piece, **found) for piece in pieces]

    def map_slices(
        self, function: Callable[[Log], Result], slices: Sequence[slice], features: bool
    ) -> Iterator[Result]:
        most = BATCH_CELLS // len(self.disk.layout.columns(features))
        batches: list[list[slice]] = []
        for rows in slices:
            last = batches[-1] if batches else []
            if last and rows.start <= last[-1].stop and rows.stop - last[0].start <= most:
                last.append(rows)
            else:
                batches.append([rows])
        return chain.from_iterable(map_anywhere(partial(self._map, function, features), batches))

    def _map(
        self, function: Callable[[Log], Result], features: bool, slices: list[slice]
    ) -> list[Result]:
        pieces = self[slices[0].start : slices[-1].stop]._pieces(features)

        def block(rows: slice) -> Log:
            places = ((piece, piece.first_row - self.first_row) for piece in pieces)
            return Log.concatenate([
                piece[max(rows.start - begin, 0) : rows.stop - begin]
                for piece, begin in places
                if rows.start < begin + len(piece) and begin < rows.stop
            ])  # fmt: skip

        return [function(block(rows)) for rows in slices]


def scan_log(
    source: Any,
    *,
    format: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    **columns: Any,
) -> ScannedLog:
    """Open a log that need not fit in memory. It is accepted wherever a `Log` is.

    `source` is a folder, a pattern such as "logs/*.parquet", a list of files or one file. Parts
    are taken in the order of their names, which must be that of time. The other arguments are
    those of `read_log`. Opening reads the actions, rewards, times and text features once.
    """
    options = with_action_table(Options.of(**columns))
    if options.estimates_propensity:
        raise NeedsMemory("Estimating propensities needs the rows in memory: give one file.")
    reader = partial(read_columns, options=options, format=format, sheet=sheet, decimal=decimal)
    files = find_files(source)
    opening = map_threads(lambda file: Part.of(file, format, reader), files)
    parts = list(track(opening, "Opening parts", len(files)))
    for part in parts:
        require_same_columns(parts[0].file, parts[0].columns, part.file, part.columns)
    plan = Plan.of(_head(parts, options), options)
    # A text column stays text in a part where it happens to hold only digits.
    as_text = partial(reader, text=plan.texts)
    parts = [part if part.reader is None else replace(part, reader=as_text) for part in parts]

    drops = options.on_invalid == "drop"
    mends = drops or options.fill_reward is not None or options.fill_propensity is not None
    width = len(plan.survey_columns) + (len(parts[0].columns) if mends else 1)
    spans = _spans(parts, max(BATCH_CELLS // width, 1))
    layout = plan.layout(_survey(plan, spans))
    sizes, repairs = [span.stop - span.start for span in spans], Repairs()
    if mends:
        counts = list(track(map_anywhere(partial(_count, layout), spans), "Counting", len(spans)))
        sizes, repairs = [size for size, _ in counts], reduce(add, (r for _, r in counts))
    require_rows(sum(sizes), repairs)
    log = ScannedLog(**layout.shared, disk=Disk(layout, spans, np.cumsum(sizes)), rows=sum(sizes))
    return checked_if_asked(repairs.record(log), options, CHECKED_ROWS)


def _head(parts: Sequence[Part], options: Options) -> pl.DataFrame:
    heads, wanted = [], HEAD_ROWS
    for part in parts:
        if part.rows and wanted:
            heads.append(part.read(0, min(wanted, part.rows), None, list_columns(options)))
            wanted -= heads[-1].height
    require_rows(HEAD_ROWS - wanted, Repairs())
    try:
        return pl.concat(heads, how="diagonal_relaxed")
    except pl.exceptions.PolarsError:  # The survey names the part whose types differ.
        return heads[0]


def _spans(parts: Sequence[Part], size: int) -> list[Span]:
    spans, before = [], 0
    for part in parts:
        starts = range(0, part.rows, size)
        spans += [Span(part, start, min(start + size, part.rows), before) for start in starts]
        before += part.rows
    return spans


def _survey(plan: Plan, spans: Sequence[Span]) -> Survey:
    surveys = track(map_anywhere(partial(_survey_span, plan), spans), "Surveying", len(spans))
    total, previous = None, spans[0].part
    for span, survey in zip(spans, surveys, strict=True):
        with span.part.named():
            total = survey if total is None else total + survey
        if not total.in_order:
            column = plan.roles.columns["order"]
            if survey.in_order and span.part != previous:
                raise LogError(
                    f"{span.part.file} begins before {previous.file} ends, by the column "
                    f"{column!r}. Parts are read in the order of their names: rename them, or "
                    "sort the rows by time and split them again."
                )
            raise NeedsMemory(
                f"The rows of {span.part.file} are out of time order. Sort them by {column!r}."
            )
        previous = span.part
    assert total is not None
    return total


def _survey_span(plan: Plan, span: Span) -> Survey:
    with span.part.named():
        lists = list_columns(plan.options)
        return plan.survey(span.part.read(span.start, span.stop, plan.survey_columns, lists))


def _convert(layout: Layout, features: bool, span: Span) -> tuple[Log, Repairs]:
    with span.part.named():
        lists = list_columns(layout.plan.options)
        chunk = span.part.read(span.start, span.stop, layout.columns(features), lists)
        log, repairs = layout.convert(chunk, span.start, features)
    if log.input_row is not None:
        log = replace(log, input_row=log.input_row + span.rows_before)
    return log, repairs


def _count(layout: Layout, span: Span) -> tuple[int, Repairs]:
    log, repairs = _convert(layout, False, span)
    return len(log), repairs
