"""Queries are judged by the database's time for equal work, and each statement by its time, calls and mean.

Beside other formats they do not count towards the verdict: more traffic raises them too, and users wait for requests.
"""

import polars as pl

from rubyperf_analysis.comparing.evidence import (
    EVERY_VERDICT,
    Evidence,
    Sides,
    bar_incomplete,
    count_operations,
    describe_operations,
    fill_zeros,
    find_unmatched_keys,
    join_total_and_rows,
    make_noise_columns,
    stack_runs,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds import merge
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.queries import has_statements, list_statements
from rubyperf_analysis.kinds.queries.counters import subtract_snapshots

_NOISE = 0.05
_CALLS_NOISE = 0.02
_FEWEST_CALLS = 10
"""Fewer calls are no change of a count, and too few for a mean."""
_GRAIN_S = 1e-5
"""A smaller difference of time never matters."""
_UNLIKE_THRESHOLD_RATIO, _FEWEST_FOR_THRESHOLD = 2.0, 30
"""Among this many slow calls, the fastest is nearly always within this factor of the threshold."""


def _sum_by_statement(run: Summary) -> pl.DataFrame:
    """`squares` is the sum of the squared times. Counters lack it, and their times are taken to vary by their mean."""
    seconds, calls = pl.col("us") / 1e6, pl.col("count")
    sums = list_statements(run).group_by(name="query").agg(value=seconds.sum(), calls=calls.sum())
    squares = run.tables["latencies"].group_by(name="query").agg(squares=(seconds**2 * calls).sum())
    assumed = 2 * pl.col("value") ** 2 / pl.col("calls")
    return sums.join(squares, on="name", how="left").with_columns(pl.col("squares").fill_null(assumed))


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    amounts = ["value", "calls", "squares"]
    listed = stack_runs(sides, _sum_by_statement)
    runs = stack_runs(sides, lambda run: _sum_by_statement(run).select(pl.col(amounts).sum(), complete=True))
    is_thresholded = any(side.summary.meta.get("is_thresholded") for side in sides)
    # One slow call more or less is the least that a log with a threshold can show.
    grain_s = max(_GRAIN_S, *(side.summary.meta.get("threshold_s", 0) * is_thresholded for side in sides))
    value, calls = pl.col("value"), pl.col("calls")
    spread = (pl.col("squares") / value**2).fill_nan(1)
    timing: dict[str, pl.Expr | float] = {
        "metric": pl.lit("time_s"),
        "variance": spread,
        "offset": grain_s / 2,
        "floor": max(policy.min_delta_s, grain_s),
        **make_noise_columns(policy, _NOISE),
    }
    rows = fill_zeros(listed, runs, amounts).with_columns(**timing)
    times = join_total_and_rows(rows, runs.with_columns(**timing), policy)
    parts = times.filter(~pl.col("overall"))
    per_run = count_operations(policy)
    counts = parts.drop("variance", "drift").with_columns(
        metric=pl.lit("calls"),
        value=calls / per_run,
        events=calls,
        per_event=1 / per_run,
        offset=(0.5 / per_run).min(),
        floor=(_FEWEST_CALLS / per_run).max(),
        noise=_CALLS_NOISE,
    )
    means = parts.filter(calls.min().over("name") >= _FEWEST_CALLS).with_columns(
        metric=pl.lit("mean_s"),
        value=value * per_run / calls,
        variance=(pl.col("variance") - 1 / calls).clip(0),
        offset=_GRAIN_S,
        floor=policy.min_delta_s,
    )
    judged = pl.concat([times] if is_thresholded else [times, counts, means], how="diagonal_relaxed")
    barred, warnings = bar_incomplete([side.summary.partial for side in sides])
    obstacle = _find_obstacle(sides)
    return Evidence(
        key=("query",),
        runs=judged.filter(has_statements(sides[0].summary)).with_columns(votes=False).rename({"name": "query"}),
        subject="time in slow statements" if is_thresholded else "database time",
        members="statement",
        total_decides=True,
        all_vote_alone=True,
        unmatched=find_unmatched_keys(listed.rename({"name": "query"}), ["query"], "calls"),
        incomplete=is_thresholded,
        notes=(describe_operations(policy), *_list_notes(sides, is_thresholded=is_thresholded)),
        warnings=(obstacle, *warnings) if obstacle else warnings,
        barred=EVERY_VERDICT if obstacle else barred,
    )


def _find_obstacle(sides: Sides) -> str | None:
    """Why the two sides do not count the same thing."""
    before, after = (side.summary for side in sides)
    lowest, highest = sorted(each.meta.get("threshold_s", 0) for each in (before, after))
    are_many = min(side.totals["queries"] or 0 for side in sides) >= _FEWEST_FOR_THRESHOLD
    if before.meta.get("is_thresholded") != after.meta.get("is_thresholded") or (
        before.meta.get("is_thresholded") and are_many and highest > _UNLIKE_THRESHOLD_RATIO * lowest
    ):
        return "The two sides do not seem to log from the same threshold. Capture both with the same settings."
    if before.meta.get("is_cumulative") != after.meta.get("is_cumulative"):
        return "One side counts from the last reset, and the other one period. Give each side two snapshots."
    if before.meta.get("is_cumulative") and subtract_snapshots(merge([before, after]).tables["snapshots"]).subtracted:
        return "One snapshot includes the other, since counters only grow. Give each side two snapshots."
    return None


def _list_notes(sides: Sides, *, is_thresholded: bool) -> list[str]:
    if is_thresholded:
        return ["A call that crosses the log's threshold adds its whole time, so the ratios overstate a change."]
    if sides[0].summary.meta.get("is_cumulative"):
        return ["Each side is one snapshot, which is right only if the counters were reset before each run."]
    return []
