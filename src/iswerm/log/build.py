"""The last steps of making a log, whatever its source."""

from dataclasses import replace

import numpy as np

from iswerm.errors import LogError
from iswerm.log.checks import UNCHECKED, SomeLog, checked
from iswerm.log.core import Log
from iswerm.log.options import Options
from iswerm.log.screening import Repairs


def finish(log: Log, repairs: Repairs, options: Options) -> Log:
    """Put sound rows in time order, and check them as a whole."""
    require_rows(len(log), repairs)
    log = _in_time_order(repairs.record(log))
    if options.estimates_propensity:
        from iswerm.log.propensity import with_estimated_propensity

        log = with_estimated_propensity(log)
    return checked_if_asked(log, options)


def require_rows(rows: int, repairs: Repairs) -> None:
    if not rows:
        reasons = ", ".join(f"{count:,} {why}" for why, count in repairs.dropped.items())
        raise LogError(f"No rows remain: {reasons}." if reasons else "The log has no rows.")


def checked_if_asked(log: SomeLog, options: Options, rows: int | None = None) -> SomeLog:
    return checked(log, rows) if options.checks else replace(log, notes=(*log.notes, UNCHECKED))


def _in_time_order(log: Log) -> Log:
    if log.time is None or (log.time[1:] >= log.time[:-1]).all():
        return log
    if log.input_row is None:
        log = replace(log, input_row=np.arange(len(log)))
    assert log.time is not None
    return log.take(np.argsort(log.time, kind="stable"))
