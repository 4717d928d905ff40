"""Series: readings of a host and its processes, taken again and again.

This module says what a series shows of the host, of its processes, of Puma's threads and of job queues.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl

from rubyperf_analysis.kinds.base import Extra, Summary, Totals, cache_weakly, combine_tables, conform
from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, Metric, choose_first_known
from rubyperf_analysis.kinds.series import reducing, tables
from rubyperf_analysis.kinds.series.commands import find_role as find_role
from rubyperf_analysis.kinds.series.commands import is_ruby as is_ruby
from rubyperf_analysis.kinds.series.tables import COLUMNS, CORES, COUNTERS, MEMORY, PAGING, SHARES, TABLES

_PROCESS = ["capture", "pid"]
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


@dataclass(frozen=True)
class Host:
    """Means over the samples, and None where the tool does not say. Shares are of all CPUs."""

    cpus: int | None
    user_share: float | None
    nice_share: float | None
    """vmstat counts it as user time."""
    system_share: float | None
    idle_share: float | None
    iowait_share: float | None
    steal_share: float | None
    run_queue: float | None
    """Tasks that run or want to. From top, the larger of its running tasks and its load average."""
    swap_in_bytes: float | None
    """Each second, as are the next two."""
    swap_out_bytes: float | None
    major_faults: float | None
    free_bytes: float | None
    """The least that was seen, with the cache that the kernel would give up."""
    swap_used_bytes: float | None
    """The most that was seen, as are the next two."""
    used_bytes: float | None
    """Of a dyno: all that counts towards its quota."""
    memory_limit_bytes: float | None
    """The host's memory, or a dyno's quota."""

    @property
    def busy_share(self) -> float | None:
        """The time in which the CPUs ran this host's work."""
        if self.idle_share is None:
            return None
        return max(0.0, 1 - self.idle_share - (self.iowait_share or 0) - (self.steal_share or 0))


@dataclass(frozen=True)
class Pool:
    """Puma's threads, over all its workers."""

    max_threads: int
    busy_share: float
    saturated_share: float
    """The part of the samples in which no thread was free, or a worker had requests and no thread for them."""
    backlog_max: int | None
    observations: int
    """The readings that told something new. A cluster's workers check in only once in five seconds."""


@cache_weakly
def split_captures(summary: Summary) -> list[Summary]:
    """One summary for each file, or each dyno in a file, since each may be of another host than the next."""
    parts = []
    for capture in _order_captures(summary)["capture"]:
        own = {name: table.filter(capture=capture) for name, table in summary.tables.items()}
        files = tuple(own["sources"]["file"]) if "sources" in own else summary.files
        parts.append(replace(summary, tables=own, files=files))
    return parts


def name_sources(parts: Sequence[Summary]) -> list[str]:
    """For those of `split_captures`: their hosts if these differ, else their paths less the folder they share."""
    hosts = [part.tables["captures"]["host"].item() or "" for part in parts]
    if all(hosts) and len(set(hosts)) == len(parts):
        return hosts
    shared = os.path.commonpath([Path(file).absolute().parent for part in parts for file in part.files])
    files = [", ".join(os.path.relpath(file, shared) for file in part.files) for part in parts]
    # A saved summary does not know which of its files a capture came from.
    return files if len(set(files)) == len(parts) else [host or f"file {n}" for n, host in enumerate(hosts, 1)]


@cache_weakly
def _list_spans(summary: Summary) -> pl.DataFrame:
    """Each capture's `start` and `end`, and the `reach` of those that began before it."""
    start = pl.coalesce(pl.col("start_us") / 1e6, "start_s")
    spans = _order_captures(summary).select(start=start, end=start + pl.col("end_s") - pl.col("start_s"))
    return spans.sort("start").with_columns(reach=pl.col("end").cum_max().shift())


def _measure_duration_s(summary: Summary) -> float | None:
    """Time that several hosts' captures cover counts once."""
    lengths = _list_spans(summary).select((pl.col("end") - pl.max_horizontal("start", "reach")).clip(0)).to_series()
    return None if lengths.has_nulls() else round(float(lengths.sum()), 3)


def _are_side_by_side(summary: Summary) -> bool:
    """Two captures cover the same time, so they are of two hosts, whose pids have nothing to do with each other."""
    return _list_spans(summary).filter(pl.col("start") < pl.col("reach")).height > 0


@cache_weakly
def _order_captures(summary: Summary) -> pl.DataFrame:
    return summary.tables["captures"].sort("start_us", "start_s", "capture").with_row_index("order")


@cache_weakly
def _sum_up_host(summary: Summary) -> dict[str, dict[str, float]]:
    """The `mean`, `high`, `low` and `total` of each metric that is of no one process."""
    steps = summary.tables["steps"].filter(pl.col("pid").is_null())
    total = pl.col("total").sum()
    mean = (total / pl.col("readings").sum()).round(9)
    figures = steps.group_by("metric").agg(total, pl.col("high").max(), pl.col("low").min(), mean=mean)
    return {row["metric"]: row for row in figures.to_dicts()}


def _count_cpus(summary: Summary) -> int | None:
    """Also known from pidstat, which has no line for the host. None where files disagree."""
    counts = summary.tables["captures"]["cpus"].unique()
    return counts.item() if counts.len() == 1 else None


def describe_host(summary: Summary) -> Host | None:
    """None if the capture has no figures of the host as a whole."""
    known = _sum_up_host(summary)
    taken = {
        **dict.fromkeys((*SHARES, "run_queue", *PAGING), "mean"),
        **dict.fromkeys(("swap_used_bytes", "used_bytes", "memory_limit_bytes"), "high"),
        "free_bytes": "low",
    }
    figures = {name: known[name][how] if name in known else None for name, how in taken.items()}
    return Host(_count_cpus(summary), **figures) if known.keys() & taken.keys() else None


def describe_pool(summary: Summary) -> Pool | None:
    known = _sum_up_host(summary)
    if "saturated" not in known:
        return None
    return Pool(
        max_threads=int(known["max_threads"]["high"]),
        busy_share=known["busy_threads"]["mean"] / known["max_threads"]["mean"],
        saturated_share=known["saturated"]["mean"],
        backlog_max=int(known["backlog"]["high"]) if "backlog" in known else None,
        observations=round(known.get("observations", {}).get("total", summary.tables["captures"]["samples"].sum())),
    )


def _find_highest(summary: Summary, metric: str) -> float | None:
    """Of a figure that is of no one process."""
    return _sum_up_host(summary).get(metric, {}).get("high")


def list_queues(summary: Summary) -> pl.DataFrame:
    """One row for each job queue, the slowest first. A null `queue` stands for all of them together."""
    table = summary.tables.get("queues", pl.DataFrame(schema=tables.QUEUES.schema))
    rows = table.join(_order_captures(summary), on="capture").sort("order").group_by("queue").agg(tables.QUEUE_FIGURES)
    return rows.sort("latency_max_s", "size_max", "queue", descending=[True, True, False], nulls_last=True)


@cache_weakly
def list_processes(summary: Summary) -> pl.DataFrame:
    """One row for each pid: Ruby's first, and then by memory and CPU.

    `cpu_cores` and the like are means from the process's first sample to its last, and `seen_share` is the part of the
    capture that lies between those. `wait_cores` is of the main thread alone, unless pidstat ran with -t.
    Where files of several hosts are read together, `source` tells whose a pid is.
    """
    if not _are_side_by_side(summary):
        rows = _sum_up_processes(summary)
    else:
        # Each host's share of all samples, so that `sum_cores` gives the mean host.
        parts, samples = split_captures(summary), summary.tables["captures"]["samples"].sum()
        rows = pl.concat(
            _sum_up_processes(part).with_columns(
                (pl.col("seen_share") * part.tables["captures"]["samples"].sum() / samples).round(6),
                source=pl.lit(name),
            )
            for part, name in zip(parts, name_sources(parts), strict=True)
        )
    order = ("is_ruby", "rss_max_bytes", "cpu_cores", "pid")
    return rows.sort(order, descending=[True, True, True, False], nulls_last=True, maintain_order=True)


def _sum_up_processes(summary: Summary) -> pl.DataFrame:
    steps = summary.tables["steps"].drop_nulls("pid").join(_order_captures(summary), on="capture", suffix="_of_capture")
    whole = steps.sort("order", "sample").group_by(*_PROCESS, "metric", maintain_order=True)
    lives = whole.agg(
        pl.col("first", "start_s").first(),
        pl.col("last", "end_s").last(),
        pl.col("high").max(),
        pl.col("total").sum(),
        # pidstat leaves a process out of the samples in which it was idle.
        spanned=pl.max_horizontal(tables.SAMPLES_SPANNED, pl.col("readings").sum()),
    )

    def pick(metric: str, column: str) -> pl.Expr:
        return pl.col(column).filter(pl.col("metric") == metric)

    figures = lives.group_by("pid").agg(
        **{name: (pick(name, "total").sum() / pick(name, "spanned").sum()).fill_nan(None).round(6) for name in CORES},
        rss_first_bytes=pick("rss_bytes", "first").first().cast(pl.Int64),
        rss_last_bytes=pick("rss_bytes", "last").last().cast(pl.Int64),
        rss_max_bytes=pick("rss_bytes", "high").max().cast(pl.Int64),
    )
    seen = lives.group_by(_PROCESS).agg(pl.col("spanned").max(), s=pl.col("end_s").max() - pl.col("start_s").min())
    seen = seen.group_by("pid").agg(
        observed_s=pl.when(pl.col("s").count() > 0).then(pl.col("s").sum().round(3)),
        seen_share=(pl.col("spanned").sum() / summary.tables["captures"]["samples"].sum()).round(6),
    )
    named = summary.tables["processes"].group_by("pid").agg(pl.col("command", "rss_growth_bytes").max())
    rows = named.join(figures, on="pid").join(seen, on="pid")
    title = pl.col("command")
    return rows.with_columns(is_ruby=is_ruby(title), role=find_role(title)).select(
        *("pid", "command", "is_ruby", "role", *CORES, "observed_s", "seen_share"),
        *("rss_first_bytes", "rss_last_bytes", "rss_max_bytes", "rss_growth_bytes"),
    )


def list_app_processes(summary: Summary) -> pl.DataFrame:
    """The rows of `list_processes` that are Ruby's, or all of them if none is known to be."""
    rows = list_processes(summary)
    return rows.filter("is_ruby") if rows["is_ruby"].any() else rows


def sum_cores(rows: pl.DataFrame, column: str = "cpu_cores") -> float | None:
    """By these rows of `list_processes` together. A worker and the one that replaced it count as one."""
    return float((rows[column] * rows["seen_share"]).sum()) if rows[column].count() else None


def _sum_counter_gains(summary: Summary) -> dict[str, float]:
    """What GC.stat's counters gained. A counter that falls belongs to a new process, and that gap is left out."""
    steps = summary.tables["steps"].filter(pl.col("metric").is_in(COUNTERS))
    between = (pl.col("first") - pl.col("last").shift()).over(*_PROCESS, "metric").fill_null(0)
    gains = steps.select("metric", gain=(pl.col("last") - pl.col("first")).clip(0) + between.clip(0))
    return dict(gains.group_by("metric").agg(pl.col("gain").sum().round(6)).rows())


def list_steps(summary: Summary) -> pl.DataFrame:
    """Means over each step, for the host (a null `pid`) and each process. `rss_bytes` is the step's highest.

    `capture` numbers the files from 0, earliest first. `second` counts from the file's first sample, and `clock_s` from
    the midnight before it. Both are null without a clock, and `time` also without a date. Where `zone_known` is false,
    `time` is the host's own clock taken as UTC. A process's CPU and its memory may stand in separate rows.
    """
    steps = summary.tables["steps"].with_columns(
        value=pl.when(metric="rss_bytes").then("high").otherwise(pl.col("total") / pl.col("readings")),
        clock_s=(pl.col("start_s") + pl.col("end_s")) / 2,
    )
    metrics = dict.fromkeys(
        (*SHARES, "run_queue", *CORES, "rss_bytes", "busy_threads", "max_threads", *PAGING, *MEMORY), pl.Float64
    )
    index = [*_PROCESS, "sample", "last_sample", "clock_s"]
    wide = conform(steps.pivot("metric", index=index, values="value"), metrics).join(
        _order_captures(summary), on="capture"
    )
    second = pl.col("clock_s") - pl.col("start_s")
    return wide.select(
        pl.col("order").cast(pl.Int64).alias("capture"),
        (pl.col("start_us") + (second * 1e6).round().cast(pl.Int64)).cast(pl.Datetime("us", "UTC")).alias("time"),
        "zone_known",
        second.alias("second"),
        *("clock_s", "sample", "last_sample", "pid", *metrics),
    ).sort("capture", "pid", "sample")


def _count_samples(summary: Summary) -> int:
    return int(summary.tables["captures"]["samples"].sum())


def _compute_totals(summary: Summary) -> Totals:
    machine, threads = (asdict(each) if each else {} for each in (describe_host(summary), describe_pool(summary)))
    gained = _sum_counter_gains(summary)
    return {
        "samples": _count_samples(summary),
        "duration_s": _measure_duration_s(summary),
        "cpus": _count_cpus(summary),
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
        **{total: _round_known(_find_highest(summary, metric)) for total, metric in _PEAKS.items()},
        "queue_latency_max_s": _find_highest(summary, "queue_latency_s"),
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
    if _find_highest(summary, "swap_in_bytes") or _find_highest(summary, "swap_out_bytes"):
        yield "Swap in and swap out are means for each second."
    if captures.height > 1 and describe_host(summary):
        yield "The shares in the totals are means over all files, in which one busy host can hide."
    if summary.tables["processes"]["pid"].is_duplicated().any() and not _are_side_by_side(summary):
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
    headline=Headline(choose_first_known(_compute_totals, "rss_max_bytes")),
    names=(
        pl.col("pid").cast(pl.String),
        pl.col("command").fill_null(""),
        pl.col("command").str.extract(r"^([^\s:]+)").fill_null(""),
    ),
)
