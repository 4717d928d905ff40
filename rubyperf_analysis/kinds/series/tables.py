"""The events of a series, and the tables that they are reduced to.

An event is what one sample says of the host (its `pid` is null), of one process, or of one job queue. The table
`steps` holds each metric of each of them over time. A step is one sample, until a metric has too many, and then 2, 4, 8
or more samples. Sums, extremes and ends stay exact whatever the width.
"""

import polars as pl

from rubyperf_analysis.kinds.base import Schema, Table, integers

DAY_S = 86_400

SHARES = ("user_share", "nice_share", "system_share", "iowait_share", "steal_share", "idle_share")
"""Of all the host's CPUs."""
CORES = ("cpu_cores", "system_cores", "wait_cores")
"""Of a process, where 1.0 is one CPU."""
COUNTERS = ("gc_count", "major_gc_count", "gc_s", "allocations")
"""Since the process began."""
PAGING = ("swap_in_bytes", "swap_out_bytes", "major_faults")
"""Each second."""
MEMORY = ("swap_used_bytes", "free_bytes", "used_bytes", "memory_limit_bytes")
"""Of the host. Free memory includes the cache that the kernel would give up. Only a dyno has `used_bytes`."""
METRICS: Schema = {
    **dict.fromkeys((*SHARES, "run_queue", *CORES, *PAGING), pl.Float64),
    **integers("rss_bytes", *MEMORY, *COUNTERS, "live_slots"),
    "gc_s": pl.Float64,
    # In and out together, in the tool's own unit: pages from sar, and from vmstat KiB unless -S chose another.
    "swapping": pl.Float64,
    # Of Puma.
    **integers("max_threads", "busy_threads", "backlog", "worker_boots"),
    # No thread is free, or a worker has requests and no thread for them.
    "saturated": pl.Boolean,
    # The share of the workers that have checked in since the reading before.
    "observations": pl.Float64,
    # Of job queues. The last three are of all queues together.
    "queue_latency_s": pl.Float64,
    **integers("queue_size", "retry_size", "busy_workers", "max_workers"),
}

COLUMNS: Schema = {
    "sample": pl.Int64,
    "time": pl.Datetime("us", "UTC"),
    # Seconds since the midnight before the first sample, on the capture's own clock.
    "clock_s": pl.Float64,
    # If not, `time` is the clock's reading taken as UTC.
    "zone_known": pl.Boolean,
    # Where the capture names it.
    "host": pl.String,
    "pid": pl.Int64,
    "command": pl.String,
    "queue": pl.String,
    "cpus": pl.Int64,
    **METRICS,
}


def _floats(*names: str) -> Schema:
    return dict.fromkeys(names, pl.Float64)


# `capture` is a checksum of one file's figures of one host. Each has its own clock and its own pids.
_CAPTURES = Table(
    keys=integers("capture"),
    sums=integers("samples"),
    highs={**integers("cpus", "start_us"), **_floats("start_s", "end_s"), "zone_known": pl.Boolean, "host": pl.String},
    required=("capture", "samples"),
)
_PROCESSES = Table(
    keys=integers("capture", "pid"),
    highs={"command": pl.String, **integers("rss_growth_bytes")},
    required=("capture", "pid"),
    signed=("rss_growth_bytes",),
)
_STEPS = Table(
    keys={**integers("capture", "pid"), "metric": pl.String, **integers("sample")},
    sums={**integers("readings"), **_floats("total")},
    highs={**integers("last_sample"), **_floats("start_s", "end_s", "first", "last", "high")},
    lows=_floats("low"),
    packed_by=("capture", "pid", "metric"),
    required=("capture", "metric", "sample", "last_sample", "readings", "total", "first", "last", "high", "low"),
)
_SOURCES = Table(keys={**integers("capture"), "file": pl.String}, saved=False)
QUEUES = Table(
    keys={**integers("capture"), "queue": pl.String},
    highs={**integers("size_first", "size_last", "size_max"), **_floats("latency_max_s")},
    optional=True,
)
TABLES = {"captures": _CAPTURES, "processes": _PROCESSES, "steps": _STEPS, "sources": _SOURCES, "queues": QUEUES}

QUEUE_FIGURES = (pl.col("size_first").first(), pl.col("size_last").last(), pl.col("size_max", "latency_max_s").max())
"""Of one queue, from its rows in order of time."""
SAMPLES_SPANNED = pl.col("last_sample").max() - pl.col("sample").min() + 1


def coarsen_steps(steps: pl.DataFrame, most: int | pl.Expr) -> pl.DataFrame:
    """Join the steps of each metric until about `most` are left. Widths are powers of two, so steps always nest."""
    series = [name for name in _STEPS.packed_by if name in steps.columns]
    width = 2 ** (SAMPLES_SPANNED.over(series) / most).log(2).ceil().clip(0).cast(pl.Int64)
    return (
        steps.with_columns(step=pl.when(most > 1).then(pl.col("sample") // width))
        .group_by(*series, "step", maintain_order=True)
        .agg(
            pl.col("sample", "start_s", "first").first(),
            pl.col("last_sample", "end_s", "last").last(),
            pl.col("readings", "total").sum(),
            pl.col("high").max(),
            pl.col("low").min(),
        )
        .drop("step")
    )
