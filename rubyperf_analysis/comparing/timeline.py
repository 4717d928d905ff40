"""Timelines are judged by the time spent waiting for the lock."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.evidence import (
    Evidence,
    Sides,
    bar_incomplete,
    describe_operations,
    fill_zeros,
    find_unmatched_keys,
    join_total_and_rows,
    make_noise_columns,
    stack_runs,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.selecting import strip_thread_name

_NOISE = 0.15
_UNNAMED = "(unnamed threads)"
_SMALLEST_SHARE = 0.02
"""Waiting must change by this share of the trace's length to matter."""
_UNEQUAL_DURATIONS = 1.5
"""Traces that differ in length by this ratio may hold unequal work."""


def _sum_waits_by_name(run: Summary) -> pl.DataFrame:
    """Threads are matched by name, because their ids change from run to run."""
    name = strip_thread_name(pl.col("thread_name")).fill_null(_UNNAMED)
    # A pool hands its jobs to other threads in each run, so its numbered threads count as one.
    name = name.str.replace(r"([ _#.-])\d+$", "${1}*")
    return run.tables["threads"].group_by(name=name).agg(value=pl.col("wants_gvl_ns").sum() / 1e9, threads=pl.len())


def _sum_waits(run: Summary) -> pl.DataFrame:
    waited_s = int(run.tables["threads"]["wants_gvl_ns"].sum()) / 1e9
    return run.tables["traces"].select(duration_s=pl.col("duration_ns").sum() / 1e9, value=waited_s, complete=True)


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    runs, threads = stack_runs(sides, _sum_waits), stack_runs(sides, _sum_waits_by_name)
    durations = runs.group_by("side").agg(pl.col("duration_s").mean()).sort("side")["duration_s"].to_list()
    floor = max(_SMALLEST_SHARE * min(durations), 0.001)
    shared = {
        "metric": pl.lit("wants_gvl_s"),
        "floor": floor,
        "offset": floor / 10,
        **make_noise_columns(policy, _NOISE),
    }
    rows = fill_zeros(threads, runs, ["value"]).with_columns(**shared)
    parts = join_total_and_rows(rows, runs.with_columns(**shared), policy)
    barred, warnings = bar_incomplete([any(run.partial for run in side.runs) for side in sides])
    if not policy.per and max(durations) > _UNEQUAL_DURATIONS * min(durations):
        lengths = " and ".join(map(units.duration, durations))
        warnings += (f"The traces last {lengths}. If that is more work and not slower work, give --per.",)
    return Evidence(
        key=("thread_name",),
        # Who waits depends on the scheduler, so only the total is steady.
        runs=parts.with_columns(votes="overall").rename({"name": "thread_name"}),
        subject="time waiting for the GVL",
        total_decides=True,
        unmatched=find_unmatched_keys(threads.rename({"name": "thread_name"}), ["thread_name"], "threads"),
        notes=("Threads are matched by name, and a pool's numbered threads are added up.", describe_operations(policy)),
        warnings=warnings,
        barred=barred,
    )
