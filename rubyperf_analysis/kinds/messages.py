"""Messages: the warnings, errors and announcements of a log, counted by their patterns."""

from collections.abc import Iterator
from enum import StrEnum, auto

import polars as pl

from rubyperf_analysis.kinds.base import Reader, Schema, Summary, Table, Tables, Totals, combine_tables, integers
from rubyperf_analysis.kinds.kind import FileView, Kind
from rubyperf_analysis.kinds.selecting import Window, select_process
from rubyperf_analysis.source.reading import Reading


class Topic(StrEnum):
    """What a message tells, whichever program wrote it and in whatever words."""

    server_boot = auto()
    server_stop = auto()
    deploy = auto()
    worker_boot = auto()
    worker_exit = auto()
    """A worker or a whole server died, or was killed."""
    worker_timeout = auto()
    out_of_memory = auto()
    """A process was killed for its memory, or could get no more."""
    memory_quota = auto()
    """A dyno is over its quota and swaps, but goes on."""
    upstream_timeout = auto()
    upstream_refused = auto()
    upstream_closed = auto()
    no_live_upstreams = auto()
    request_timeout = auto()
    pool_timeout = auto()
    too_many_connections = auto()
    lock_timeout = auto()
    deadlock = auto()
    statement_timeout = auto()
    database_down = auto()
    service_timeout = auto()
    service_refused = auto()
    rate_limited = auto()
    disk_full = auto()


COLUMNS: Schema = {
    "time": pl.Datetime("us", "UTC"),
    # If not, `time` is the clock's reading taken as UTC.
    "zone_known": pl.Boolean,
    "host": pl.String,
    "pid": pl.Int64,
    "line": pl.Int64,
    "request_id": pl.String,
    "writer": pl.String,
    "pattern": pl.String,
    "exception": pl.String,
    "peer": pl.String,
    "topic": pl.String,
}

_KEY = ("writer", "pattern")
_PATTERNS = Table(
    keys=dict.fromkeys(_KEY, pl.String),
    sums=integers("count"),
    highs={"topic": pl.String},
    required=(*_KEY, "count"),
)
_TABLES = {"patterns": _PATTERNS}


def _reduce(batches: Iterator[pl.DataFrame], _: Reading) -> Tables:
    counts = (batch.group_by(_KEY).agg(pl.col("topic").max(), count=pl.len()) for batch in batches)
    return {"patterns": _PATTERNS.combine(counts)}


def _count_messages(summary: Summary) -> int:
    return int(summary.tables["patterns"]["count"].sum())


def _compute_totals(summary: Summary) -> Totals:
    return {"messages": _count_messages(summary)}


def _build_rows(summary: Summary) -> pl.DataFrame:
    rows = summary.tables["patterns"].select("pattern", "writer", "topic", "count")
    return rows.sort("count", *_KEY, descending=[True, False, False])


def _select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    window = Window(reading)
    for batch in read(reading):
        yield select_process(window.within(batch, pl.col("time").dt.epoch("us"), dated=True), reading)


KIND = Kind(
    name="messages",
    columns=COLUMNS,
    key=_KEY,
    shown=("pattern", "writer", "topic", "count"),
    tables=_TABLES,
    reduce=_reduce,
    merge=lambda summaries: combine_tables(_TABLES, summaries),
    totals=_compute_totals,
    rows=_build_rows,
    size=_count_messages,
    select=_select,
    is_compared=False,
    by_file=FileView(shown=("messages",)),
    names=(pl.col("pattern"), pl.col("topic").fill_null("")),
)
