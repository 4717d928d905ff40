"""Calls are judged by their counts, because a tracer distorts their times."""

import polars as pl

from rubyperf_analysis.comparing.evidence import (
    Evidence,
    Sides,
    bar_incomplete,
    describe_operations,
    fill_zeros,
    find_unmatched_keys,
    join_total_and_rows,
    stack_runs,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds.base import Summary

_NOISE = 0.02
_SCHEDULED_NOISE = 0.25
_SCHEDULED = (
    r"^(?:SYS_)?(?:futex|p?poll|p?select|epoll_p?wait|sched_yield|(?:clock_)?nanosleep|timer_settime|rt_sigreturn)"
)
_FEWEST_CALLS = 10
"""A difference of so few calls costs nothing, whatever its ratio."""


def _has_every_name(run: Summary) -> bool:
    """A cut table lacks whole rows, while a cut trace has too few of every call."""
    return not (run.partial and run.basis == "table")


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    noise = _NOISE if policy.noise is None else policy.noise
    runs = stack_runs(sides, lambda run: pl.DataFrame({"complete": [_has_every_name(run)]}))
    listed = stack_runs(sides, lambda run: run.tables["calls"].select("name", value=pl.col("calls").cast(pl.Float64)))
    rows = fill_zeros(listed, runs, ["value"]).filter(pl.len().over("name") == runs.height)
    # How often a thread waits and wakes depends on the scheduler, not on the work.
    is_scheduled = pl.col("name").str.contains(_SCHEDULED)
    rows = rows.with_columns(noise=pl.when(is_scheduled).then(max(noise, _SCHEDULED_NOISE)).otherwise(noise))
    mean_noise = (pl.col("noise") * pl.col("value")).sum() / pl.col("value").sum()
    blended = float(rows.select(mean_noise.fill_nan(noise)).item())
    sums = rows.group_by("run").agg(pl.col("value").sum())
    totals = runs.join(sums, on="run", how="left").with_columns(pl.col("value").fill_null(0), noise=blended)
    shared = {"metric": pl.lit("calls"), "offset": pl.lit(0.5), "floor": pl.lit(float(_FEWEST_CALLS))}
    barred, warnings = bar_incomplete(
        [any(run.partial and _has_every_name(run) for run in side.runs) for side in sides]
    )
    if not runs["complete"].all():
        barred |= {"same"}
        warnings += ("A table is cut short, so only the calls that every table lists are compared. Paste it whole.",)
    return Evidence(
        key=("name",),
        runs=join_total_and_rows(rows.with_columns(**shared), totals.with_columns(**shared), policy),
        members="call",
        subject="calls" if runs["complete"].all() else "listed calls",
        total_decides=True,
        unmatched=find_unmatched_keys(rows, ["name"], "value"),
        notes=("Calls are judged by count, since tracing distorts their times.", describe_operations(policy)),
        warnings=warnings,
        barred=barred,
    )
