"""Profiles are judged by cost. Shares mislead, because removing one cost raises the share of all the others."""

import math

import polars as pl

from rubyperf_analysis.comparing.evidence import (
    EVERY_VERDICT,
    MISSED,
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
from rubyperf_analysis.kinds.profile import UnitCost, find_unit_cost, rank_costs

_NOISE = 0.07
_ALLOCATION_NOISE = 0.02
_MIX_NOISE = 0.2
"""A method of the application costs more in a run that happens to get more of its requests."""
_FEWEST_FOR_PEER, _SMALLEST_PEER_SHARE = 10, 0.01
"""A frame tells how the machine moved only if every run has this many samples of it, or without samples this share."""
_FEWEST_SEEN = 6
"""A frame with fewer samples comes and goes by chance."""
_BEYOND_TICK_RATIO = 1.5
"""A change that is still this large at the slowest tick is real."""
_LONGEST_TICK_S = 0.01
"""The slowest timer that Linux kernels have is 100 Hz."""
_EQUAL_RATES = "That assumes equal sampling rates, which these captures do not tell."
_NOMINAL = "Time is samples times the interval asked for; the real tick may be longer."
_METRICS = {"seconds": "s", "allocations": "allocations", "bytes": "bytes", "events": "events", "unknown": "samples"}
_SUBJECTS = {"seconds": "sampled time", "bytes": "sampled bytes", "unknown": "samples"}
_SURE_Z = 3
"""A difference of this many standard errors comes by chance about once in 400 times."""


def stabilize_name(name: pl.Expr) -> pl.Expr:
    """Addresses and the hashes in compiled templates' names differ from run to run."""
    name = name.str.replace_all(r":?0x[0-9a-fA-F]{6,}", "")
    return name.str.replace_all(r"_{2,3}\d{9,}_\d+", "")


def is_clear_change(before: float, after: float, variance: float) -> bool:
    """For one stack among thousands: its cost moved by three standard errors of sampling and run-to-run noise."""
    return abs(after - before) > _SURE_Z * math.sqrt(variance + 2 * (_NOISE * min(before, after)) ** 2)


def _choose_common_unit(runs: list[Summary]) -> list[UnitCost]:
    """What a unit of weight costs in each run, in one unit for all.

    A measured interval between samples is never set against one that was only asked for, which may be several
    times shorter.
    """
    costs = [find_unit_cost(run) for run in runs]
    if any(cost.nominal for cost in costs) and all(run.meta.get("weight_unit") == "nominal_us" for run in runs):
        return [UnitCost("seconds", 1e-6, nominal=True)] * len(runs)
    if len({cost.unit for cost in costs}) == 1 and costs[0].unit != "unknown":
        return costs
    totals = (run.tables["totals"].row(0, named=True) for run in runs)
    return [UnitCost("unknown", (each["samples"] or 0) / (each["weight"] or 1)) for each in totals]


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    costs = _choose_common_unit([run for side in sides for run in side.runs])
    allocations = costs[0].unit == "allocations"
    noise = make_noise_columns(policy, _ALLOCATION_NOISE if allocations else _NOISE)
    if costs[0].unit in ("allocations", "bytes"):
        del noise["drift"]
    runs = stack_runs(sides, lambda run: run.tables["totals"]).with_columns(
        unit=pl.Series([cost.per_weight for cost in costs]), complete=pl.col("abridged").fill_null(0) == 0
    )
    if costs[0].unit != "unknown":
        # `perf report` may give only a rounded count of samples, which still tells how sure its figures are.
        runs = runs.with_columns(samples=pl.coalesce("samples", "rough_samples"))
    frames = stack_runs(sides, _sum_by_frame)
    if costs[0].unit == "seconds":
        runs, frames = _add_missed_samples(runs, frames)
    # A profile without samples either measured every call, as ruby-prof does, or is a text of shares.
    is_exact = runs["samples"].has_nulls() and costs[0].unit != "unknown"
    shares_only = runs["samples"].has_nulls() and not is_exact
    if shares_only:
        runs = runs.with_columns(unit=1 / pl.col("weight"))
    # A run with no samples cannot tell what one sample weighs, so it gets the mean of the others.
    worth = (pl.col("weight") * pl.col("unit") / pl.col("samples")).fill_nan(None)
    runs = runs.with_columns(per_event=worth.fill_null(worth.mean()).fill_null(1.0))
    # Middleware that did work of its own in any run is compared in all, or it would seem to have appeared.
    methods = stack_runs(sides, _sum_by_method).filter(~pl.col("is_wrapper").all().over("name")).drop("is_wrapper")
    rows, app = (
        fill_zeros(each, runs, ["self_weight"])
        .join(runs.select("run", "unit", "per_event", "weight"), on="run")
        .with_columns(value=pl.col("self_weight") * pl.col("unit"))
        for each in (frames, methods)
    )
    totals = runs.with_columns(value=pl.col("weight") * pl.col("unit"))
    suffix = "share" if shares_only else _METRICS[costs[0].unit]
    is_steady = pl.col("value").min().over("name") >= _FEWEST_FOR_PEER * pl.col("per_event").max()
    sampled: dict[str, pl.Expr | float] = {"events": pl.col("value") / pl.col("per_event")}
    if is_exact:
        sampled = {"offset": 1e-4 * (totals.select(pl.col("value").max()).item() or 1)}
        is_steady = pl.col("self_weight").min().over("name") >= _SMALLEST_PEER_SHARE * pl.col("weight").max()
    elif allocations and (runs["per_event"] == 1).all():  # Every one was counted, so there is no sampling error.
        sampled = {"offset": 0.5}
    elif shares_only:
        sampled = {"offset": 1e-4}
    is_code = pl.col("name") != MISSED
    rows = rows.with_columns(metric=pl.lit(f"self_{suffix}"), **noise, **sampled, peer=is_steady & is_code)
    app, totals = (each.with_columns(metric=pl.lit(f"total_{suffix}"), **noise, **sampled) for each in (app, totals))
    app = app.with_columns(pl.col("noise").clip(_MIX_NOISE if policy.noise is None else 0))
    share = (pl.col("self_weight") / pl.col("weight")).fill_nan(None)
    are_cut = [any(run.partial for run in side.runs) for side in sides]
    barred, warnings = bar_incomplete(are_cut if runs["complete"].all() else [])
    if not barred and costs[0].nominal and sides[0].summary.basis == "cpu":
        barred, warnings = _bar_below_the_tick(totals, policy)
    if shares_only:
        barred = EVERY_VERDICT
        warnings = ("This text holds shares only, which cannot tell whether cost fell. Compare `perf script` output.",)
    has_samples = pl.col("value").sum().over("name") >= _FEWEST_SEEN * pl.col("per_event").min()
    is_seen = has_samples | (is_exact or shares_only)
    unmatched = find_unmatched_keys(rows.filter(pl.len().over("name") == runs.height, is_seen), ["name"], "value")
    parts = join_total_and_rows(
        pl.concat([rows, app.with_columns(priority=0.5)], how="diagonal_relaxed"),
        totals.clear() if shares_only else totals,
        Policy(policy.min_effect) if shares_only else policy,
    )
    return Evidence(
        key=("name",),
        runs=parts.with_columns(votes=pl.col("votes") & (pl.col("overall") | is_code)),
        members="method",
        subject=_SUBJECTS.get(costs[0].unit, costs[0].unit),
        total_decides=True,
        unmatched=unmatched,
        more_columns=rows.group_by("name").agg(
            before_share=share.filter(pl.col("side") == 0).mean(), after_share=share.filter(pl.col("side") == 1).mean()
        ),
        remark=_EQUAL_RATES if costs[0].unit == "unknown" and not shares_only else "",
        notes=() if shares_only else (*([_NOMINAL] if costs[0].nominal else []), describe_operations(policy)),
        warnings=warnings,
        barred=barred,
    )


def _sum_by_frame(run: Summary) -> pl.DataFrame:
    frames = run.tables["frames"].filter(pl.col("self_weight") > 0)
    return frames.group_by(stabilize_name(pl.col("name"))).agg(pl.col("self_weight").sum())


def _sum_by_method(run: Summary) -> pl.DataFrame:
    """A slow method of the application spreads its cost over many frames of Rails, none of which stands out."""
    methods = rank_costs(run, "app").group_by(stabilize_name(pl.col("name")))
    return methods.agg(pl.col("is_wrapper").all(), self_weight=pl.col("total_weight").max())


def _add_missed_samples(runs: pl.DataFrame, frames: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A long C call swallows timer signals. Left out, they would make a slower program look faster."""
    count = pl.col("missed_samples").fill_null(0)
    weight = (count * pl.col("weight") / pl.col("samples")).fill_nan(0).fill_null(0).round().cast(pl.Int64)
    missed = runs.select("side", "run", name=pl.lit(MISSED), self_weight=weight).filter(pl.col("self_weight") > 0)
    whole = runs.with_columns(pl.col("weight") + weight, pl.col("samples") + count * (pl.col("samples") > 0))
    return whole, pl.concat([frames, missed], how="diagonal_relaxed")


def _bar_below_the_tick(totals: pl.DataFrame, policy: Policy) -> tuple[frozenset[str], tuple[str, ...]]:
    """A CPU timer fires on the kernel's tick at best. Bar the verdicts that a slow tick alone could explain."""
    sides = totals.group_by("side").agg(pl.col("per_event", "value").mean()).sort("side")
    (was, before), (now, after) = sides.select("per_event", "value").rows()
    bias = (max(now, _LONGEST_TICK_S) / now) / (max(was, _LONGEST_TICK_S) / was)
    if abs(bias - 1) < 0.01 or not before:
        return frozenset(), ()
    at_slow_tick = after / before * bias * (policy.per[0] / policy.per[1] if policy.per else 1)
    holds = {"worse": at_slow_tick > _BEYOND_TICK_RATIO, "better": at_slow_tick < 1 / _BEYOND_TICK_RATIO}
    faked = "worse" if bias < 1 else "better"
    warning = (
        "The intervals differ, and one may be below the kernel's tick, so the ratio may be far off. "
        "Capture with equal intervals, or with `raw: true`."
    )
    return frozenset({"same", "mixed", *(() if holds[faked] else (faked,))}), (warning,)
