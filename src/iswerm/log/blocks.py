"""Work on a log in row blocks, the same way in memory, on disk and on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from iswerm.log.core import AnyLog, Log
from iswerm.progress import track
from iswerm.results.base import Floats

Result = TypeVar("Result")

BLOCK_ROWS = 1 << 16
BLOCK_CELLS = 1 << 20


def block_rows(width: int) -> int:
    """Rows per block such that a (rows, width) array stays near 8 MB."""
    return max(64, min(BLOCK_ROWS, BLOCK_CELLS // max(width, 1)))


def map_blocks(
    function: Callable[[Log], Result],
    log: AnyLog,
    what: str,
    *,
    features: bool = True,
    width: int | None = None,
    cuts: Iterable[int] = (),
) -> Iterator[Result]:
    """Yield `function(block)` for consecutive blocks of `log`, in time order.

    Blocks run in parallel, maybe on other machines, so `function` must be pure and should return
    a small summary. Their edges depend only on row numbers, never on files or threads.

    `what` names the work for a progress bar. `features=False` spares reading them. `width` is
    that of the widest array which `function` makes (default: one column per action). No block
    spans any of `cuts`, which count from the start of `log`.
    """
    size = block_rows(log.n_actions if width is None else width)
    inside = (cut for cut in cuts if 0 < cut < len(log))
    edges = sorted({*range(0, len(log), size), *inside, len(log)})
    slices = [slice(start, stop) for start, stop in pairwise(edges)]
    return iter(track(log.map_slices(function, slices, features), what, len(slices)))


def weighted_sample(log: AnyLog, rows: int, seed: int = 0) -> tuple[Log, NDArray[np.int64]]:
    """The whole log if it has at most `rows` rows, else a random sample of about that many.

    Rarely chosen actions are kept more often, and `row_weight` undoes the preference. Also returns
    where each row lies in the whole log.
    """
    if len(log) <= rows:
        return log.load(), log.first_row + np.arange(len(log))

    def appeal(block: Log) -> Floats:
        return block.propensity**-0.5

    sums = map_blocks(lambda block: appeal(block).sum(), log, "Sampling", features=False, width=1)
    scale = rows / sum(sums)

    def thin(block: Log) -> tuple[Log, NDArray[np.int64]]:
        chance = np.minimum(1.0, scale * appeal(block))
        keep = np.random.default_rng([seed, block.first_row]).random(len(block)) < chance
        weight = 1 / chance if block.row_weight is None else block.row_weight / chance
        return replace(block, row_weight=weight).take(keep), block.first_row + np.flatnonzero(keep)

    width = 1 if log.schema.sparse else len(log.schema) // 8
    parts, places = zip(*map_blocks(thin, log, "Sampling", width=width), strict=True)
    return Log.concatenate(parts), np.concatenate(places)
