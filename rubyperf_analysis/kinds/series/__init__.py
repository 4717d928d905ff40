"""Series: readings of a host and its processes, taken again and again."""

from collections.abc import Iterator
from dataclasses import asdict

import polars as pl

from rubyperf_analysis.kinds.base import Extra, Summary, Totals, combine_tables
from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, Metric, first_known
from rubyperf_analysis.kinds.series import reducing, views
from rubyperf_analysis.kinds.series.commands import find_role, is_ruby
from rubyperf_analysis.kinds.series.tables import COLUMNS, CORES, COUNTERS, SHARES, TABLES
from rubyperf_analysis.kinds.series.views import (
    Host,
    Pool,
    describe_host,
    describe_pool,
    list_app_processes,
    list_processes,
    list_queues,
    list_steps,
    name_sources,
    split_captures,
    sum_cores,
)

__all__ = [
    "KIND",
    "Host",
    "Pool",
    "describe_host",
    "describe_pool",
    "find_role",
    "is_ruby",
    "list_app_processes",
    "list_processes",
    "list_queues",
    "list_steps",
    "name_sources",
    "split_captures",
    "sum_cores",
]  # fmt: skip

_COUNTS = ("gc_count", "major_gc_count", "allocations")
_PEAKS = {
    "used_max_bytes": "used_bytes",
    "swap_used_max_bytes": "swap_used_bytes",
    "queue_size_max": "queue_size",
    "retry_size_max": "retry_size",
}
_BY_SOURCE = (
    *("cpu_user_share", "cpu_system_share", "cpu_iowait_share", "cpu_steal_share", "run_queue"),
    *("used_max_bytes", "free_min_bytes", "swap_used_max_bytes", "busy_share", "saturated_share"),
)
_MOST_SOURCES = 50
"""A longer table hides the odd host, which `--by file` marks."""


def _count_samples(summary: Summary) -> int:
    return int(summary.tables["captures"]["samples"].sum())


def _compute_totals(summary: Summary) -> Totals:
    machine, threads = (asdict(each) if each else {} for each in (describe_host(summary), describe_pool(summary)))
    gained = views.sum_counter_gains(summary)
    return {
        "samples": _count_samples(summary),
        "duration_s": views.measure_duration_s(summary),
        "cpus": views.count_cpus(summary),
        **{f"cpu_{name}": machine.get(name) for name in SHARES},
        "run_queue": machine.get("run_queue"),
        "rss_max_bytes": list_app_processes(summary).select(pl.col("rss_max_bytes").max()).item(),
        **{name: threads.get(name) for name in ("max_threads", "busy_share", "saturated_share", "backlog_max")},
        **{name: int(gained[name]) if name in gained else None for name in _COUNTS},
        "gc_s": gained.get("gc_s"),
        "swap_in_bytes": machine.get("swap_in_bytes"),
        "swap_out_bytes": machine.get("swap_out_bytes"),
        "free_min_bytes": _round_known(machine.get("free_bytes")),
        "memory_limit_bytes": _round_known(machine.get("memory_limit_bytes")),
        **{total: _round_known(views.find_highest(summary, metric)) for total, metric in _PEAKS.items()},
        "queue_latency_max_s": views.find_highest(summary, "queue_latency_s"),
    }


def _round_known(value: float | None) -> int | None:
    return None if value is None else round(value)


def _list_extras(summary: Summary) -> Iterator[Extra]:
    if (rows := list_queues(summary)).height:
        yield Extra("queues", "Job queues", rows.with_columns(pl.col("queue").fill_null("(all)")), tuple(rows.columns))
    if 1 < summary.tables["captures"].height <= _MOST_SOURCES and (describe_host(summary) or describe_pool(summary)):
        parts = split_captures(summary)
        each = [
            {"source": name, **_compute_totals(part)} for part, name in zip(parts, name_sources(parts), strict=True)
        ]
        rows = pl.DataFrame(each, infer_schema_length=None).select("source", *_BY_SOURCE)
        yield Extra("sources", "Each host or file", rows, tuple(each.name for each in rows if each.count()), leads=True)


def _write_notes(summary: Summary) -> Iterator[str]:
    rows, captures = list_processes(summary), summary.tables["captures"]
    if rows["cpu_cores"].count():
        yield "A process's CPU is in cores, where 1 is all of one CPU. The host's is a share of all its CPUs."
    if rows["wait_cores"].count():
        yield "Wait is time spent ready to run, without a CPU. Without `pidstat -t`, it is of the main thread only."
    if rows["rss_max_bytes"].count() > 1:
        yield "Forked workers share memory with their master, so adding up their RSS would overstate it."
    if rows["rss_max_bytes"].count() and rows["is_ruby"].any() and not rows["is_ruby"].all():
        yield "The total RSS max is that of the largest Ruby process."
    if rows["rss_growth_bytes"].count():
        yield "Growth is the rise of the level that memory falls back to, so it can differ from last less first."
    if describe_pool(summary):
        yield "Puma's backlog leaves out requests that wait in the socket. The saturated share is the better sign."
    if views.find_highest(summary, "swap_in_bytes") or views.find_highest(summary, "swap_out_bytes"):
        yield "Swap in and swap out are means for each second."
    if captures.height > 1 and describe_host(summary):
        yield "The shares in the totals are means over all files, in which one busy host can hide."
    if summary.tables["processes"]["pid"].is_duplicated().any() and not views.are_side_by_side(summary):
        yield "A pid that is in several files has one row. If the files are of different hosts, read each alone."


def _name_hosts(_: Summary, rows: pl.DataFrame) -> pl.DataFrame:
    is_of_hosts = "source" in rows.columns
    return rows.with_columns(command=pl.format("{} on {}", "command", "source")) if is_of_hosts else rows


def _describe_metric(column: str) -> Metric:
    """A limit on memory holds for each process. The CPU of several processes adds up."""
    is_amount = column in COUNTERS
    return Metric(adds_up=is_amount or column in CORES, over_runs="sum" if is_amount else None)


KIND = Kind(
    name="series",
    columns=COLUMNS,
    takes_per=False,
    key=("pid",),
    shown=("pid", "command", *CORES, "rss_first_bytes", "rss_last_bytes", "rss_max_bytes", "rss_growth_bytes"),
    tables=TABLES,
    reduce=reducing.reduce,
    merge=lambda summaries: combine_tables(TABLES, summaries),
    totals=_compute_totals,
    rows=list_processes,
    size=_count_samples,
    events=reducing.clean_events,
    select=reducing.select,
    extras=lambda summary: list(_list_extras(summary)),
    for_text=_name_hosts,
    notes=lambda summary: list(_write_notes(summary)),
    for_saving=reducing.cut_for_saving,
    by_file=FileView(
        shown=("samples", "cpu_user_share", "cpu_system_share", "cpu_steal_share", "rss_max_bytes", "saturated_share"),
        judged={"cpu_system_share": 0.1, "cpu_steal_share": 0.1, "rss_max_bytes": 100e6, "saturated_share": 0.25},
    ),
    metric=_describe_metric,
    headline=Headline(first_known(_compute_totals, "rss_max_bytes")),
    names=(
        pl.col("pid").cast(pl.String),
        pl.col("command").fill_null(""),
        pl.col("command").str.extract(r"^([^\s:]+)").fill_null(""),
    ),
)
