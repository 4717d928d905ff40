"""Calls: one event is a system or library call, or a counted row of them.

A reader's batches have `name` and `calls`, and where known `errors`, `ns`, `path`, `errno`, `threads` (how many
of the calls started a thread) and `peer` (what a single long call waited for).
`meta["level"]` is `system` or `library`; `meta["clock"]` is `wall` where that is known.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import polars as pl

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.kinds.base import (
    Extra,
    Reader,
    Schema,
    Summary,
    Table,
    Tables,
    Totals,
    conform,
    integers,
    sum_known,
)
from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, choose_first_known
from rubyperf_analysis.kinds.selecting import Window, select_process
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.selection import Moment

RECOUNT = "recount"
"""A batch with this column is the tracer's own count of the batches before it, and replaces their sums."""

MARKS = ("threads", "cpu_clock")
"""Columns that count the calls which start a thread, and those which read the process's CPU time."""

COLUMNS: Schema = {
    "name": pl.Categorical,
    "calls": pl.Int64,
    "errors": pl.Int64,
    "seconds": pl.Float64,
    "tid": pl.Int64,
    "time": pl.Datetime("ns", "UTC"),
    "clock_s": pl.Float64,
    "errno": pl.Categorical,
    "path": pl.String,
    "result": pl.String,
}

_CALLS = Table(keys={"name": pl.String}, sums=integers("calls", "errors", "ns"), required=("name",))
# Not saved: temporary names differ from run to run, and a path can name a customer.
_PATHS = Table(keys={"name": pl.String, "path": pl.String, "errno": pl.String}, sums={"calls": pl.Int64}, saved=False)
# The same calls by their path's extension, which stays exact when rare paths are dropped.
_SUFFIXES = Table(keys=dict.fromkeys(("name", "suffix", "errno"), pl.String), sums=integers("calls"), saved=False)
_MARKED = {name: Table(keys={}, sums=integers(name), saved=False) for name in MARKS}
_WAITS = Table(
    keys={"peer": pl.String, "name": pl.String}, sums=integers("calls", "ns"), highs=integers("longest_ns"), saved=False
)
TABLES = {"calls": _CALLS, "paths": _PATHS, "suffixes": _SUFFIXES, "waits": _WAITS, **_MARKED}

# Rounded, because Polars divides by multiplying and can miss the nearest float.
_SECONDS = (pl.col("ns") / 1e9).round(9)
_LISTED_ROWS = 100
"""Of paths, and of peers."""
_PENDING_ROWS = 100_000
"""Batches are added up once this many rows are waiting, which bounds the memory."""
_NOTED_TIME_SHARE = 0.25
"""A smaller share of the time may be no more than the cost of tracing."""
_PROMINENT_ROWS = 5
"""Rows go by count, so a slow call below these is easy to miss, and gets a note."""
_WAITING = (
    r"^(?:SYS_)?(?:futex\w*|p?poll\w*|p?select\w*|_newselect|epoll_p?wait\w*|wait(?:4|id|pid)|(?:clock_)?nanosleep\w*"
    r"|u?sleep|pause|accept4?|restart_syscall|(?:rt_)?sig(?:suspend|timedwait)|pthread_(?:cond_\w*wait|join))$"
)

_DAY_S = 86_400
_BY_TIME_OF_DAY = (
    "This trace has no dates, so it was cut by the time of day as you wrote it. Trace with -ttt for dates."
)


def _reduce(batches: Iterator[pl.DataFrame], _: Reading) -> Tables:
    parts: dict[str, list[pl.DataFrame]] = {"calls": []}
    for batch in batches:
        if RECOUNT in batch.columns:
            parts["calls"] = []
        parts["calls"].append(batch)
        for mark in set(MARKS) & set(batch.columns):
            parts.setdefault(mark, []).append(batch)
        if "path" in batch.columns:
            paths = conform(batch, _PATHS.schema).drop_nulls("path").with_columns(_mask_visitors(pl.col("path")))
            suffixes = paths.with_columns(suffix=pl.col("path").str.extract(r"\.(?:rb|so)$", 0))
            parts.setdefault("suffixes", []).append(suffixes)
            parts.setdefault("paths", []).append(paths)
        if "peer" in batch.columns:
            long = batch.drop_nulls("peer").with_columns(_mask_visitors(pl.col("peer")), longest_ns="ns")
            parts.setdefault("waits", []).append(long)
        if sum(part.height for part in parts["calls"]) > _PENDING_ROWS:
            parts = {name: [table] for name, table in _add_up(parts).items()}
    return _add_up(parts)


def _add_up(parts: dict[str, list[pl.DataFrame]]) -> Tables:
    tables = {name: TABLES[name].combine(each) for name, each in parts.items()}
    return {name: _keep_busiest_paths(table) if name == "paths" else table for name, table in tables.items()}


def _mask_visitors(path: pl.Expr) -> pl.Expr:
    """Page caches and rate limiters put query strings and client addresses into file names."""
    address = r"([/:_=]|%3A)(?:\d{1,3}\.){3}\d{1,3}"  # not after a hyphen, as in rails-7.0.4.3
    return path.str.replace(r"(?:\?|%3F).*", "").str.replace_all(address, "${1}:address")


def _keep_busiest_paths(paths: pl.DataFrame) -> pl.DataFrame:
    if paths.height <= limits.PATHS_KEPT:
        return paths
    # Ties go by hash, which is as fixed an order as the alphabet's and much faster on long, similar paths.
    return paths.top_k(limits.PATHS_KEPT, by=["calls", pl.struct(*_PATHS.keys).hash()])


def _merge(summaries: Sequence[Summary]) -> Tables:
    shared = (name for name in TABLES if all(name in summary.tables for summary in summaries))
    return _add_up({name: [summary.tables[name] for summary in summaries] for name in shared})


def _convert_events(batches: Iterator[pl.DataFrame], _: Reading) -> Iterator[pl.DataFrame]:
    for batch in batches:
        if RECOUNT not in batch.columns:
            timed = conform(batch, {"ns": pl.Int64}).with_columns(seconds=_SECONDS)
            yield conform(timed, COLUMNS).select(*COLUMNS)


def _compute_totals(summary: Summary) -> Totals:
    calls, errors, ns = summary.tables["calls"].select(map(sum_known, _CALLS.sums)).row(0)
    return {
        "calls": calls,
        "errors": None if summary.meta.get("level") == "library" else errors,
        "seconds": None if ns is None else ns / 1e9,
    }


def _compute_share(column: str) -> pl.Expr:
    whole = sum_known(column)
    return pl.when(whole > 0).then(pl.col(column) / whole)


def _rank_calls(summary: Summary) -> pl.DataFrame:
    """By count: tracing distorts times, and by time one sleeping thread would head every table."""
    ordered = summary.tables["calls"].sort("calls", "ns", "name", descending=[True, True, False], nulls_last=True)
    return ordered.select(
        "name",
        "calls",
        "errors",
        seconds=_SECONDS,
        calls_share=_compute_share("calls"),
        time_share=_compute_share("ns"),
    )


def _rank_waits(summary: Summary) -> pl.DataFrame | None:
    """The peers behind the long waits, longest total first. Only a raw strace with durations tells them."""
    if (table := summary.tables.get("waits")) is None:
        return None
    ordered = table.sort("ns", descending=True, maintain_order=True).head(_LISTED_ROWS)
    return ordered.select(
        "peer", "name", waits="calls", seconds=_SECONDS, longest_s=(pl.col("longest_ns") / 1e9).round(9)
    )


def _list_extras(summary: Summary) -> list[Extra]:
    rows = summary.tables.get("paths")
    if rows is not None:
        order = ["calls", "name", "path", "errno"]
        rows = rows.sort(order, descending=[True, False, False, False]).head(_LISTED_ROWS)
    waits = _rank_waits(summary)
    return [
        Extra("paths", "Paths behind the busiest calls", rows, ("name", "path", "errno", "calls")),
        Extra(
            "waits",
            "What the waits of 10 ms or more were for",
            waits,
            ("peer", "name", "waits", "seconds", "longest_s"),
        ),
    ]


def _write_notes(summary: Summary) -> list[str]:
    rows = _rank_calls(summary)
    if rows.is_empty():
        return []
    notes = [*_describe_time(summary, rows)]
    paths, suffixes = summary.tables.get("paths"), summary.tables.get("suffixes")
    if paths is None or suffixes is None:
        notes.append("Paths are known only from a raw trace, not from a table or a saved summary.")
    elif paths["calls"].sum() != suffixes["calls"].sum():
        notes.append(f"Only the {limits.PATHS_KEPT:,} busiest paths were kept, so a path's count is a lower bound.")
    return notes


def _describe_time(summary: Summary, rows: pl.DataFrame) -> Iterator[str]:
    if rows["seconds"].has_nulls():
        if summary.meta.get("clock") == "wall":
            yield "Time is unknown: trace with -T to record it."
        return
    if summary.meta.get("level") == "library":
        yield "Time includes nested calls and the tracer's own cost for each call, so trust the counts."
    elif summary.meta.get("clock") == "wall":
        yield "Time is wall time, added over threads and inflated by tracing, so trust the counts."
    else:
        yield "Time is system CPU time (wall time if traced with -w), inflated by tracing, so trust the counts."
    timed = rows.filter(pl.col("time_share") > 0).sort("time_share", descending=True, maintain_order=True)
    waits = pl.col("name").str.contains(_WAITING)
    waiting, working = timed.filter(waits), timed.filter(~waits)
    if (share := float(waiting["time_share"].sum())) >= _NOTED_TIME_SHARE:
        yield f"{units.percent(share)} of the time is in calls that wait, such as {waiting['name'][0]}."
    for name, calls, share in working.select("name", "calls", "time_share").head(1).rows():
        if share >= _NOTED_TIME_SHARE and name not in rows["name"].head(_PROMINENT_ROWS):
            yield f"{name} takes {units.percent(share)} of the time in {units.counted(calls, 'call')}."


def _explain_breach(summary: Summary, column: str, rows: pl.DataFrame) -> list[Extra]:
    extra = _list_extras(summary)[0]
    if extra.rows is None:
        return []
    paths = extra.rows.filter(pl.col("name").is_in(rows["name"].to_list()))
    return [replace(extra, rows=paths.drop_nulls("errno") if column == "errors" else paths)]


def _select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    """Keep a raw trace's calls of one time or thread. A table knows neither."""
    reading.full = True
    window, selection = Window(reading), reading.options.selection
    has_dates = selection.moments and all(isinstance(moment, datetime) for moment in selection.moments)
    for batch in read(reading):
        if "time" in batch.columns and batch["time"].count():
            batch = window.within(batch, pl.col("time").dt.epoch("us"), dated=True)
        elif has_dates and "is_of_day" in batch.columns and batch["is_of_day"].any():
            reading.honoured.add("time")
            reading.warn(_BY_TIME_OF_DAY)
            since, until = _convert_to_day_s(selection.since, 0), _convert_to_day_s(selection.until, float("inf"))
            batch = batch.filter(pl.col("clock_s").is_between(since, until + _DAY_S * (until < since), closed="left"))
        elif "clock_s" in batch.columns:
            batch = window.within(batch, (pl.col("clock_s") * 1e6).cast(pl.Int64), dated=False)
        yield select_process(batch, reading)


def _convert_to_day_s(moment: Moment | None, default: float) -> float:
    if not isinstance(moment, datetime):
        return default
    return moment.hour * 3600 + moment.minute * 60 + moment.second + moment.microsecond / 1e6


KIND = Kind(
    name="calls",
    columns=COLUMNS,
    key=("name",),
    shown=("name", "calls", "calls_share", "errors", "seconds", "time_share"),
    tables=TABLES,
    reduce=_reduce,
    merge=_merge,
    totals=_compute_totals,
    rows=_rank_calls,
    events=_convert_events,
    extras=_list_extras,
    notes=_write_notes,
    size=lambda summary: int(summary.tables["calls"]["calls"].sum()),
    select=_select,
    is_printed_amid_output=lambda summary: summary.basis == "table",
    by_file=FileView(("calls", "errors", "seconds"), {"calls": 100, "errors": 100}),
    headline=Headline(choose_first_known(_compute_totals, "calls"), is_steady=True),
    behind=_explain_breach,
)
