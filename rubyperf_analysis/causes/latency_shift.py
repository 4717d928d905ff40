"""The log gets slower partway through.

Each endpoint's series is split where the logarithm of its latency steps, so that one outlier cannot make a step, and
each piece is split again (binary segmentation). Requests close in time are not independent, so a step must also hold
block by block: every quarter of what follows is slower than every quarter of what precedes. It misses a slow creep,
and a step within the first or last few bins.
"""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection, Dismissal
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests.folding import fold_for_display
from rubyperf_analysis.kinds.requests.tables import KEY

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "latency-shift"
FEWEST_REQUESTS, FEWEST_BINS, FEWEST_EACH_SIDE = 100, 10, 20
SPLIT_Z, SPLIT_STEP = 5.0, 1000 * math.log(1.15)
"""A series is split at a step of this many standard errors, and this size in the unit of the `trend`'s `level`."""
LEAST_STEP, LEAST_STEP_US = 1000 * math.log(1.4), 3000
"""A step counts from this ratio. It must also matter on the clock, since logarithms make much of 1 ms becoming 2."""
LEAST_SHARE = 0.02
"""Of the request time while it lasted."""
_NEAR_BINS, _NEAR_SHARE = 5, 0.05
"""Steps within this many bins, or this share of the log, are one. A rare endpoint is dated less exactly."""
_BLOCKS = 4
_MOST_SPLITS, _MOST_ENDPOINTS, _MOST_DESCRIBED = 3, 30, 4
"""Limits on work and on words."""


class _Step(NamedTuple):
    name: str
    before: pl.DataFrame
    after: pl.DataFrame

    @property
    def second(self) -> int:
        return int(self.after["second"][0])

    @property
    def added_us(self) -> float:
        return _average(self.after, "us") - _average(self.before, "us")

    @property
    def extra_us(self) -> float:
        """The time spent beyond the earlier pace."""
        return self.added_us * float(self.after["count"].sum())


def _detect_in_log(summary: Summary) -> Detection:
    trend = fold_for_display(summary.tables)["trend"]
    if trend["count"].sum() < FEWEST_REQUESTS or trend["second"].n_unique() < FEWEST_BINS:
        return CannotTell(f"it takes {FEWEST_REQUESTS} timed requests over at least {FEWEST_BINS} seconds")
    found = (_find_costliest_step(name, bins) for name, bins in _list_series(trend).items())
    steps = [step for step in found if step and step.added_us >= LEAST_STEP_US]
    if not steps:
        return None
    lead, width = min(steps, key=lambda step: (-step.extra_us, step.name)), summary.tables["span"]["bin_s"][0]
    first, last = lead.before["second"][0], lead.after["second"][-1]
    near_s = max(_NEAR_BINS * width, _NEAR_SHARE * (last - first))
    together = [step for step in steps if abs(step.second - lead.second) <= near_s]
    together.sort(key=lambda step: (-step.extra_us, step.name))
    extra_us = sum(step.extra_us for step in together)
    share = min(extra_us / float(trend.filter(pl.col("second").is_between(lead.second, last))["us"].sum()), 1.0)
    if share < LEAST_SHARE:
        return None
    at = datetime.fromtimestamp(
        lead.second, timezone(timedelta(seconds=summary.meta.get("utc_offset_s", 0)))
    ).isoformat()
    changes = "; ".join(map(_describe_step, together[:_MOST_DESCRIBED]))
    others = f"; and {len(together) - _MOST_DESCRIBED} more" if together[_MOST_DESCRIBED:] else ""
    return Finding(
        id=ID,
        confidence="confirmed",
        title=f"{lead.name}{f' and {len(together) - 1} more' if together[1:] else ''} got slower at {at}",
        evidence=f"Mean time: {changes}{others}. The log was read in steps of {units.duration(width)}.",
        cost=f"{units.duration(extra_us / 1e6)} more than at the earlier pace, "
        f"{units.percent(share)} of the request time while it lasted.",
        remedy="Look at what changed then: a deploy, a flag, a migration, a job, or the load. "
        f"`rubyperf compare LOG --split-at {at}` weighs every endpoint; then profile the one that leads.",
        share=share,
        at=at,
        subject=lead.name,
    )


def _list_series(trend: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The costliest endpoints one by one, and the others pooled."""
    count, level, centre = pl.col("count"), pl.col("level"), pl.col("centre")
    usual = trend.group_by(KEY).agg(pl.sum("count", "us", "level")).with_row_index("number")
    main = usual.filter(count >= FEWEST_REQUESTS / 2).top_k(_MOST_ENDPOINTS, by=["us", *KEY])
    names = {number: f"{method} {endpoint}" for number, method, endpoint in main.select("number", *KEY).rows()}
    numbers = usual.select(*KEY, pl.when(pl.col("number").is_in(list(names))).then("number"), centre=level / count)
    parts = trend.join(numbers, on=KEY).drop(KEY).partition_by("number", as_dict=True)
    if (rest := parts.get((None,))) is not None:
        # Each is measured against its own usual level, so that a change in their mix is no step.
        squares = pl.col("level2") - 2 * centre * level + count * centre**2
        rest = rest.with_columns(level=level - count * centre, level2=squares)
        parts[None,] = rest.group_by("second").agg(pl.sum("count", "us", "level", "level2"))
    return {names.get(number, "(smaller endpoints)"): bins.sort("second") for (number,), bins in parts.items()}


def _find_costliest_step(name: str, bins: pl.DataFrame) -> _Step | None:
    steps = (
        _Step(name, before, after)
        for before, after in pairwise(_split(bins, _MOST_SPLITS))
        if _average(after, "level") - _average(before, "level") >= LEAST_STEP
        and min(_average_blocks(after)) > max(_average_blocks(before))
    )
    return max(steps, key=lambda step: step.extra_us, default=None)


def _average(bins: pl.DataFrame, column: str) -> float:
    return float(bins[column].sum()) / float(bins["count"].sum())


def _average_blocks(bins: pl.DataFrame) -> list[float]:
    edges = [bins.height * index // _BLOCKS for index in range(_BLOCKS + 1)]
    return [_average(bins[start:end], "level") for start, end in pairwise(edges)]


def _split(bins: pl.DataFrame, depth: int) -> list[pl.DataFrame]:
    count, level = float(bins["count"].sum()), float(bins["level"].sum())
    if not depth or bins.height < 2 * _BLOCKS or count < 2 * FEWEST_EACH_SIDE:
        return [bins]
    variance = max(_average(bins, "level2") - (level / count) ** 2, 1.0)
    # For each place at which the series may be split: the count and the level of all before it.
    left, left_level = (bins[name].cum_sum()[_BLOCKS - 1 : -_BLOCKS].cast(pl.Float64) for name in ("count", "level"))
    right = count - left
    step = ((level - left_level) / right - left_level / left).abs()
    weight = step * step * left * right * left.is_between(FEWEST_EACH_SIDE, count - FEWEST_EACH_SIDE)
    best = weight.arg_max() or 0
    if math.sqrt(weight[best] / count / variance) < SPLIT_Z or step[best] < SPLIT_STEP:
        return [bins]
    return _split(bins[: _BLOCKS + best], depth - 1) + _split(bins[_BLOCKS + best :], depth - 1)


def _describe_step(step: _Step) -> str:
    was, now = (units.duration(_average(side, "us") / 1e6) for side in (step.before, step.after))
    counts = f"{step.before['count'].sum():,} and {step.after['count'].sum():,} requests"
    return f"{step.name} went from {was} to {now} ({counts})"


def _inspect(case: "Case") -> Iterator[Dismissal]:
    if case.now.span:
        yield Dismissal("It says only when, and the episodes say that more exactly.")


CAUSE = Cause(ID, {"requests": _detect_in_log}, inspect=_inspect, overrules=("requests",))
