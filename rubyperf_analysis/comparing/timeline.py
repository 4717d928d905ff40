"""Timelines are judged by the time spent waiting for the lock."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.evidence import (
    Evidence,
    Sides,
    bar_incomplete,
    equal_work_note,
    fill_zeros,
    join_total_and_rows,
    noise_columns,
    stack_runs,
    unmatched_keys,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.selecting import plain_thread_name

NOISE = 0.15
UNNAMED = "(unnamed threads)"
_SMALLEST_SHARE = 0.02
"""Waiting must change by this share of the trace's length to matter."""
_UNEQUAL_DURATIONS = 1.5
"""Traces that differ in length by this ratio may hold unequal work."""


def _by_name(run: Summary) -> pl.DataFrame:
    """Tids change from run to run."""
    name = plain_thread_name(pl.col("thread_name")).fill_null(UNNAMED)
    # A pool hands its jobs to other threads in each run, so its numbered threads count as one.
    name = name.str.replace(r"([ _#.-])\d+$", "${1}*")
    return run.tables["threads"].group_by(name=name).agg(value=pl.col("wants_gvl_ns").sum() / 1e9, threads=pl.len())


def _whole(run: Summary) -> pl.DataFrame:
    waited_s = int(run.tables["threads"]["wants_gvl_ns"].sum()) / 1e9
    return run.tables["traces"].select(duration_s=pl.col("duration_ns").sum() / 1e9, value=waited_s, complete=True)


def evidence(sides: Sides, policy: Policy) -> Evidence:
    runs, threads = stack_runs(sides, _whole), stack_runs(sides, _by_name)
    durations = runs.group_by("side").agg(pl.col("duration_s").mean()).sort("side")["duration_s"].to_list()
    floor = max(_SMALLEST_SHARE * min(durations), 0.001)
    shared = {"metric": pl.lit("wants_gvl_s"), "floor": floor, "offset": floor / 10, **noise_columns(policy, NOISE)}
    parts = join_total_and_rows(
        fill_zeros(threads, runs, ["value"]).with_columns(**shared), runs.with_columns(**shared), policy
    )
    barred, warnings = bar_incomplete([any(run.partial for run in side.runs) for side in sides])
    if not policy.per and max(durations) > _UNEQUAL_DURATIONS * min(durations):
        lengths = " and ".join(map(units.duration, durations))
        warnings += (f"The traces last {lengths}. If that is more work and not slower work, give --per.",)
    appeared, vanished = (each.rename({"name": "thread_name"}) for each in unmatched_keys(threads, ["name"], "threads"))
    return Evidence(
        key=("thread_name",),
        # Who waits depends on the scheduler, so only the total is steady.
        runs=parts.with_columns(votes="overall").rename({"name": "thread_name"}),
        subject="time waiting for the GVL",
        total_decides=True,
        appeared=appeared,
        vanished=vanished,
        notes=("Threads are matched by name, and a pool's numbered threads are added up.", equal_work_note(policy)),
        warnings=warnings,
        barred=barred,
    )
