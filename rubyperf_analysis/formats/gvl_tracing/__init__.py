"""The gvl-tracing gem, 0.1 to 1.7: `GvlTracing.start("trace.json")`, then `GvlTracing.stop`.

The file is a Chrome trace, but often not JSON. Each change of state is a nameless end and a begin:

    [
      {"ph": "E", "pid": 16779, "tid": 2, "ts": 480.650000},
      {"ph": "B", "pid": 16779, "tid": 2, "ts": 480.650000, "name": "wants_gvl"},
      {"ph": "B", "pid": 0, "tid": 16710, "ts": 542.595000, "name": "Thread 1 (b)"},       the OS view repeats time
      {"ph": "M", "pid": 16779, "tid": 1, "name": "thread_name", "args": {"name": "say "hi""}},    never escaped
      {"ph": "B", "pid": 16779, "tid": 4, "ts": 455080.573000, "name": "[                   torn by a fork
      {"ph": "B", "pid": 16779, "tid": 2, "ts": 345                                         cut by a signal

`events` finds and parses the events however they are laid out. Here each thread's changes of state become slices.
"""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.gvl_tracing.events import CHANGES, NAMES, OLD_NAMES, Process, read_changes
from rubyperf_analysis.kinds.timeline import STATE, STATES
from rubyperf_analysis.source.ahead import run_ahead
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_EVENT = r'"ph"\s*:\s*"[BEMX]"'
_OWN_NAME = r'"name"\s*:\s*"(?:started_tracing"|wants_gvl"|Ruby threads view)'

_NEVER_STOPPED = (
    "The trace was never stopped, so its end and the threads' Ruby names may be missing. "
    "Call GvlTracing.stop before the process exits."
)
_FORKED = (
    "Events are repeated or out of order, as when a process forks while tracing. Parent and child cannot be told "
    "apart, so only the threads that ended before the fork have right times. Start tracing after the fork."
)
_FORKED_BLAME = "Two processes wrote to this file, each with a lock of its own."
_MISFILED = (
    "Some events are filed under the wrong thread, as gvl-tracing 1.4 and older do on Ruby 3.3 and newer, "
    "so the threads' times are not to be trusted. Upgrade the gem, and trace again."
)
_MISFILED_BLAME = "Some events are filed under the wrong thread."

_EVENTS_CHECKED, _FEWEST_MISFILED = 10_000, 3
"""A gem that misfiles events does so from the start, and one or two odd events prove nothing."""

# The thread that starts the trace holds the lock. If it never lets go, that is its only slice.
_MEANINGS = [{**OLD_NAMES, "started_tracing": "running"}.get(name, name) for name in NAMES]
_NAME, _START, _END = pl.col("name"), pl.col("start_ns"), pl.col("end_ns")
_DIED = (_NAME == "died") | (_NAME == "exited")


def _sniff(head: Head) -> Match:
    """Other tools write Chrome traces too, so it takes a name that only this gem uses."""
    ours = '"ph"' in head.text and re.search(_EVENT, head.text) and re.search(_OWN_NAME, head.text)
    return Match.SURE if ours else Match.NO


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    """A state lasts until its thread's next event, or else until the last event of all."""
    reading.source.largest_chunk //= 2  # as fast here, in a quarter less memory
    process, still_open = Process(), pl.DataFrame(schema=CHANGES)
    seen: Counter[str] = Counter()
    tids: set[int] = set()
    extremes: list[int] = []
    opening = still_open
    disordered = False
    for batch in run_ahead(read_changes(reading, process)):
        if batch.is_empty():
            continue
        begins = batch.drop_nulls("name")
        if opening.height < _EVENTS_CHECKED:
            opening = pl.concat([opening, begins.head(_EVENTS_CHECKED - opening.height)])
        seen.update(dict(begins["name"].value_counts().rows()))
        tids.update(begins["tid"].unique())
        extremes += batch.select(first=_START.min(), last=_START.max()).row(0)
        slices = _add_ends(pl.concat([still_open, batch]))
        if (slices["end_ns"] < slices["start_ns"]).any():
            # What was buffered at a fork is written twice.
            disordered = True
            slices = _add_ends(slices.filter(_START.cum_max().over("tid") == _START))
        if slices.select((_DIED & _END.is_not_null()).any()).item():
            slices = _add_ends(_drop_after_death(slices))
        still_open = slices.filter(_END.is_null()).drop("end_ns")
        yield _name_states(slices)

    for whole in process.whole_slices:
        tids.update(whole["tid"].unique())
        extremes += whole.select(_START.min(), _END.max()).row(0)
        yield _name_states(whole)
    if not tids:
        way_out = "Capture again, and call GvlTracing.stop so that the events are written out."
        raise NoEventsError(reading.source.name, "this holds no thread states of gvl-tracing", way_out)
    _note_faults(seen, opening, disordered, reading)
    yield _name_states(still_open.with_columns(end_ns=pl.lit(max(extremes), pl.Int64)))
    threads = [(tid, process.names.get(tid)) for tid in sorted(tids)]
    listing = pl.DataFrame(threads, schema={"tid": pl.Int64, "thread_name": pl.String}, orient="row")
    yield listing.with_columns(start_ns=min(extremes), end_ns=max(extremes))


def _add_ends(changes: pl.DataFrame) -> pl.DataFrame:
    return changes.with_columns(end_ns=_START.shift(-1).over("tid"))


def _drop_after_death(changes: pl.DataFrame) -> pl.DataFrame:
    """Some Rubies log `waiting` after `died`. A tid lives again at `started`, since Ruby 3.2 reuses native threads."""
    dead = pl.when(_DIED).then(True).when(_NAME == "started").then(False).forward_fill().over("tid")
    return changes.filter(_DIED | ~dead.fill_null(False))


def _name_states(slices: pl.DataFrame) -> pl.DataFrame:
    states = pl.Series([meaning if meaning in STATES else None for meaning in _MEANINGS], dtype=STATE)
    return slices.select("tid", "start_ns", "end_ns", state=states.gather(slices["name"].to_physical())).drop_nulls()


def _note_faults(seen: Counter[str], opening: pl.DataFrame, disordered: bool, reading: Reading) -> None:
    if seen and not seen["stopped_tracing"]:
        reading.warn(_NEVER_STOPPED, partial=True)
    if disordered or seen["started_tracing"] > 1:
        reading.warn(_FORKED, partial=True)
        reading.meta["no_blame"] = _FORKED_BLAME
    elif not reading.skipped_lines and _count_misfiled(opening) >= _FEWEST_MISFILED:
        reading.warn(_MISFILED)
        reading.meta["no_blame"] = _MISFILED_BLAME
    if seen["resumed"]:  # gem 0.1
        reading.meta["blind_to_gc"] = True


def _count_misfiled(begins: pl.DataFrame) -> int:
    """Count the waits that end without the lock, which no thread can do."""
    following = _NAME.shift(-1).over("tid")
    return begins.filter(_NAME.is_in(["wants_gvl", "ready"]), following.is_in(["waiting", "started"])).height


_CAPTURE = 'require "gvl-tracing"; GvlTracing.start("trace.json"); ...; GvlTracing.stop'
FORMAT = Format("gvl-tracing", "timeline", "gvl-tracing trace", _CAPTURE, _sniff, _read)
