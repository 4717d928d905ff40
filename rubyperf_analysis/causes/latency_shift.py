"""The log gets slower partway through.

Each endpoint's series is split where the logarithm of its latency steps, so that one outlier cannot make a step, and
each piece is split again (binary segmentation). Requests close in time are not independent, so a step must also hold
block by block: every quarter of what follows is slower than every quarter of what precedes. It misses a slow creep,
and a step within the first or last few bins.
"""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection, Dismissal
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests.folding import as_shown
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
_BLOCKS, _MOST_SPLITS, _MOST_ENDPOINTS, _MOST_DESCRIBED = 4, 3, 30, 4
_SUMS = ("count", "us", "level", "level2")


class _Bins(NamedTuple):
    """A stretch of a series. Each of `sums` runs from the series' start, so any total is one subtraction."""

    seconds: list[int]
    sums: dict[str, list[float]]
    first: int
    stop: int

    def total(self, column: str) -> float:
        return self.sums[column][self.stop] - self.sums[column][self.first]

    def mean(self, column: str) -> float:
        return self.total(column) / self.total("count")

    def cut(self, first: int, stop: int) -> "_Bins":
        return self._replace(first=first, stop=stop)

    @property
    def block_levels(self) -> list[float]:
        edges = (self.first + (self.stop - self.first) * index // _BLOCKS for index in range(_BLOCKS + 1))
        return [self.cut(*bounds).mean("level") for bounds in pairwise(edges)]


class _Step(NamedTuple):
    name: str
    before: _Bins
    after: _Bins

    @property
    def second(self) -> int:
        return self.after.seconds[self.after.first]

    @property
    def added_us(self) -> float:
        return self.after.mean("us") - self.before.mean("us")

    @property
    def extra_us(self) -> float:
        """The time spent beyond the earlier pace."""
        return self.added_us * self.after.total("count")


def _detect_in_log(summary: Summary) -> Detection:
    trend = as_shown(summary.tables)["trend"]
    if trend["count"].sum() < FEWEST_REQUESTS or trend["second"].n_unique() < FEWEST_BINS:
        return CannotTell(f"it takes {FEWEST_REQUESTS} timed requests over at least {FEWEST_BINS} seconds")
    found = (_find_costliest_step(name, bins) for name, bins in _list_series(trend).items())
    steps = [step for step in found if step and step.added_us >= LEAST_STEP_US]
    if not steps:
        return None
    lead, width = min(steps, key=lambda step: (-step.extra_us, step.name)), summary.tables["span"]["bin_s"][0]
    first, last = lead.before.seconds[lead.before.first], lead.after.seconds[lead.after.stop - 1]
    together = [step for step in steps if abs(step.second - lead.second) <= max(5 * width, (last - first) / 20)]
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
    usual = trend.group_by(KEY).agg(pl.sum(*_SUMS))
    main = usual.filter(pl.col("count") >= FEWEST_REQUESTS / 2).top_k(_MOST_ENDPOINTS, by=["us", *KEY]).select(KEY)
    parts = trend.join(main, on=KEY, how="semi").sort("second").partition_by(KEY, as_dict=True)
    # Each is measured against its own usual level, so that a change in their mix is no step.
    count, centre = pl.col("count"), pl.col("centre")
    centres = usual.join(main, on=KEY, how="anti").select(*KEY, centre=pl.col("level") / count)
    rest = trend.join(centres, on=KEY).with_columns(
        level=pl.col("level") - count * centre,
        level2=pl.col("level2") - 2 * centre * pl.col("level") + count * centre**2,
    )
    by_name = {f"{method} {endpoint}": bins for (method, endpoint), bins in parts.items()}
    return by_name | {"(smaller endpoints)": rest.group_by("second").agg(pl.sum(*_SUMS)).sort("second")}


def _find_costliest_step(name: str, series: pl.DataFrame) -> _Step | None:
    sums = {column: list(accumulate(series[column].to_list(), initial=0)) for column in _SUMS}
    steps = (
        _Step(name, before, after)
        for before, after in pairwise(_split(_Bins(series["second"].to_list(), sums, 0, series.height), _MOST_SPLITS))
        if after.mean("level") - before.mean("level") >= LEAST_STEP
        and min(after.block_levels) > max(before.block_levels)
    )
    return max(steps, key=lambda step: step.extra_us, default=None)


def _split(bins: _Bins, depth: int) -> list[_Bins]:
    """In plain Python, which on a few hundred bins is several times as fast as a query."""
    if not depth or bins.stop - bins.first < 2 * _BLOCKS:
        return [bins]
    counts, levels, count, level = bins.sums["count"], bins.sums["level"], bins.total("count"), bins.total("level")
    variance = max(bins.mean("level2") - bins.mean("level") ** 2, 1.0)
    best_z, best_step, best_place = 0.0, 0.0, 0
    for place in range(bins.first + _BLOCKS, bins.stop - _BLOCKS + 1):
        left, left_level = counts[place] - counts[bins.first], levels[place] - levels[bins.first]
        if FEWEST_EACH_SIDE <= left <= count - FEWEST_EACH_SIDE:
            step = abs((level - left_level) / (count - left) - left_level / left)
            if (z := step * math.sqrt(left * (count - left) / count / variance)) > best_z:
                best_z, best_step, best_place = z, step, place
    if best_z < SPLIT_Z or best_step < SPLIT_STEP:
        return [bins]
    return _split(bins.cut(bins.first, best_place), depth - 1) + _split(bins.cut(best_place, bins.stop), depth - 1)


def _describe_step(step: _Step) -> str:
    was, now = (units.duration(side.mean("us") / 1e6) for side in (step.before, step.after))
    counts = f"{step.before.total('count'):,} and {step.after.total('count'):,} requests"
    return f"{step.name} went from {was} to {now} ({counts})"


def _inspect(case: "Case") -> Iterator[Dismissal]:
    if case.now.span:
        yield Dismissal("It says only when, and the episodes say that more exactly.")


CAUSE = Cause(ID, {"requests": _detect_in_log}, inspect=_inspect, overrules=("requests",))
