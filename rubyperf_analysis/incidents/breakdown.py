"""The mean request of each action, in parts that add up to its time in the log."""

from collections.abc import Sequence

import polars as pl

from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.frames import pair_profiles
from rubyperf_analysis.incidents.parts import PART_WORDS
from rubyperf_analysis.incidents.period import Period

PARTS = tuple(PART_WORDS)
_SCHEMA = pl.Schema({"endpoint": pl.String, "part": pl.String, "mean_s": pl.Float64, "before_s": pl.Float64})
_DIGITS = 7
"""The table holds 32-bit floats."""


def break_down(cases: Sequence[Case]) -> pl.DataFrame:
    """`endpoint`, `part`, `mean_s`, and with a reference `before_s`. The most changed or costliest is first."""
    table = pl.concat([pl.DataFrame(schema=_SCHEMA), *map(_break_down_case, cases)])
    table = table.unique(["endpoint", "part"], maintain_order=True)
    return table if any(case.was for case in cases) else table.drop("before_s")


def _break_down_case(case: Case) -> pl.DataFrame:
    sides = [(case.now, case.rows), *([(case.was, case.reference)] if case.was else [])]
    waits = [_find_waits(period) for period, _ in sides]
    # A wait that only one side's profile shows would seem to have appeared.
    shared = set.intersection(*map(set, waits))
    now, *earlier = (
        _average_parts(period, rows, {name: own[name] for name in shared})
        for (period, rows), own in zip(sides, waits, strict=True)
    )
    was = earlier[0] if earlier else now.clear()
    both = now.join(was.rename({"mean_s": "before_s"}).drop("count"), on=["endpoint", "part"], how="left")
    # Where one side has a part, the other has none of it, and both still add up.
    both = both.filter(pl.coalesce("mean_s", "before_s").is_not_null()).with_columns(
        pl.col("mean_s").fill_null(0),
        pl.when(pl.col("endpoint").is_in(was["endpoint"].implode())).then(pl.col("before_s").fill_null(0)),
    )
    change = ((pl.col("mean_s") - pl.col("before_s").fill_null(0)) * pl.col("count")).sum().abs().over("endpoint")
    places = {each.name: place for place, each in enumerate(case.slowdowns)}
    place = pl.col("endpoint").replace_strict(places, default=len(both))
    ranked = both.sort(place, -change, "endpoint", pl.col("part").cast(pl.Enum(PARTS)))
    return ranked.select("endpoint", "part", pl.col("mean_s", "before_s").round(_DIGITS))


def _find_waits(period: Period) -> dict[str, float]:
    profiles = pair_profiles([], period.recording.of_kind("profile"), {}) if period.is_whole else None
    return profiles.measure_waits() if profiles and profiles.sees_waiting else {}


def _average_parts(period: Period, served: pl.DataFrame, waits: dict[str, float]) -> pl.DataFrame:
    columns = ("endpoint", "latency_s", *(f"{part}_s" for part in PARTS))
    rows = pl.concat([served.select(columns), period.answered_by_proxy.select(columns)]).drop_nulls(columns[:2])
    times = pl.col(columns[2:])
    mean = pl.when(times.count() > 0).then(times.cast(pl.Float64).sum() / pl.len()).name.map(lambda name: name[:-2])
    means = rows.group_by("endpoint").agg(mean, count=pl.len()).cast({"endpoint": pl.String})
    if waits:
        share = pl.col("endpoint").replace_strict(waits, default=None, return_dtype=pl.Float64)
        profiled = (share * pl.sum_horizontal("view", "app")).clip(upper_bound=pl.col("app"))
        profiled = pl.when(pl.col("wait").is_null()).then(profiled)
        means = means.with_columns(wait=pl.coalesce("wait", profiled), app=pl.col("app") - profiled.fill_null(0))
    return means.unpivot(PARTS, index=["endpoint", "count"], variable_name="part", value_name="mean_s")
