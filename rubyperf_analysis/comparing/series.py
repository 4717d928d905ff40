"""Series are judged by memory. CPU use follows the traffic, so it counts only where nothing else does."""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.comparing.evidence import Evidence, Sides, find_unmatched_keys, make_noise_columns, stack_runs
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.base import Summary

_NOISE = 0.12
"""The peak memory of one Rails process differs this much between runs of the same work."""
_MEMORY = "rss_max_bytes"
_FLOORS = {"bytes": 10e6, "cores": 0.05, "share": 0.05, "s": 1.0}
"""The least difference that matters, by the unit that ends a metric's name."""
_FIGURES = pl.Schema({"name": pl.String, "metric": pl.String, "value": pl.Float64})


def _list_figures(run: Summary) -> Iterator[tuple[str, str, float | None]]:
    processes = series.list_app_processes(run)
    yield "application", _MEMORY, processes.select(pl.col(_MEMORY).max()).item()
    for metric in ("cpu_cores", "system_cores"):
        yield "application", metric, series.sum_cores(processes, metric)
    if host := series.describe_host(run):
        for metric in ("busy_share", "user_share", "system_share", "iowait_share", "steal_share"):
            yield "host", metric, getattr(host, metric)
        yield "host", "swap_used_bytes", host.swap_used_bytes
        yield "host", "used_bytes", host.used_bytes
    for queue, latency_s in series.list_queues(run).select("queue", "latency_max_s").rows():
        yield f"queue {queue}" if queue else "queues", "latency_max_s", latency_s
    if pool := series.describe_pool(run):
        yield "Puma", "busy_share", pool.busy_share
        yield "Puma", "saturated_share", pool.saturated_share


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    rows = stack_runs(sides, lambda run: pl.DataFrame(list(_list_figures(run)), _FIGURES, orient="row")).drop_nulls(
        "value"
    )
    is_memory, noise = pl.col("metric") == _MEMORY, make_noise_columns(policy, _NOISE)
    floor = pl.col("metric").str.extract("([a-z]+)$").replace_strict(_FLOORS, return_dtype=pl.Float64)
    return Evidence(
        key=("name",),
        runs=rows.with_columns(
            overall=False,
            cost=1.0,
            floor=floor,
            offset=floor / 10,
            noise=noise["noise"],
            drift=pl.when(~is_memory).then(noise["drift"]),
            votes=is_memory,
        ),
        subject="",
        all_vote_alone=True,
        unmatched=find_unmatched_keys(rows.with_columns(seen=1), ["name"], "seen"),
        notes=(
            "Memory is that of the largest process. CPU use follows the traffic, so compare sides under equal load. "
            "Beside captures of other formats, only memory counts towards the verdict.",
        ),
    )
