"""Turns each thread's changes of state into slices, and says what is amiss with the trace."""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.errors import NoEventsError
from rubyperf_analysis.formats.gvl_tracing.events import NAMES, OLD_NAMES, Log
from rubyperf_analysis.kinds.timeline import STATE, STATES
from rubyperf_analysis.source.reading import Reading

NEVER_STOPPED = (
    "The trace was never stopped, so its end and the threads' Ruby names may be missing. "
    "Call GvlTracing.stop before the process exits."
)
FORKED = (
    "Events are repeated or out of order, as when a process forks while tracing. Parent and child cannot be told "
    "apart, so only the threads that ended before the fork have right times. Start tracing after the fork."
)
FORKED_BLAME = "Two processes wrote to this file, each with a lock of its own."

# The thread that starts the trace holds the lock. If it never lets go, that is its only slice.
_MEANINGS = [{**OLD_NAMES, "started_tracing": "running"}.get(name, name) for name in NAMES]
_NAME, _TS = pl.col("name"), pl.col("ts_ns")


def batches_of(log: Log, reading: Reading) -> Iterator[pl.DataFrame]:
    changes = pl.concat(log.changes, rechunk=True)
    log.changes.clear()
    seen = set(changes["name"].unique().drop_nulls())
    if not seen and not log.whole_slices:
        way_out = "Capture again, and call GvlTracing.stop so that the events are written out."
        raise NoEventsError(reading.source.name, "this holds no thread states of gvl-tracing", way_out)
    if seen and "stopped_tracing" not in seen:
        reading.warn(NEVER_STOPPED, partial=True)
    if "resumed" in seen:  # gem 0.1
        reading.meta["blind_to_gc"] = True

    slices = _paired(changes)
    if (slices["end_ns"] < slices["ts_ns"]).any() or (changes["name"] == "started_tracing").sum() > 1:
        reading.warn(FORKED, partial=True)
        reading.meta["no_blame"] = FORKED_BLAME
        slices = _paired(changes.drop_nulls("name").unique(maintain_order=True).sort(_TS, maintain_order=True))
    slices = _while_alive(slices).select("tid", "name", "end_ns", start_ns=_TS)
    slices = pl.concat([slices, *log.whole_slices], how="diagonal")

    state = pl.Series([meaning if meaning in STATES else None for meaning in _MEANINGS], dtype=STATE)
    yield slices.with_columns(state=state.gather(slices["name"].to_physical())).drop_nulls("state").drop("name")
    tids = slices.drop_nulls("name")["tid"].unique().sort()
    yield pl.DataFrame(
        {"tid": tids, "thread_name": pl.Series([log.names.get(tid) for tid in tids], dtype=pl.String)}
    ).with_columns(start_ns=slices["start_ns"].min(), end_ns=slices["end_ns"].max())


def _paired(changes: pl.DataFrame) -> pl.DataFrame:
    """A state lasts until its thread's next event, or else until the last event of all."""
    return changes.with_columns(end_ns=_TS.shift(-1).over("tid").fill_null(_TS.max()))


def _while_alive(slices: pl.DataFrame) -> pl.DataFrame:
    """Some Rubies log `waiting` after `died`. A tid lives again at `started`, since Ruby 3.2 reuses native threads."""
    died = (_NAME == "died") | (_NAME == "exited")
    # Nearly always each death lasts to the end, and the costly part is spared.
    if slices.select((pl.col("end_ns").filter(died) == _TS.max()).all()).item():
        return slices
    dead = pl.when(died).then(True).when(_NAME == "started").then(False).forward_fill().over("tid")
    return slices.with_columns(pl.when(died | ~dead.fill_null(False)).then(_NAME))
