"""The log gets slower partway through."""

from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection, Dismissal
from rubyperf_analysis.causes.changepoints import Step, costliest_step_up, mean
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests.folding import as_shown
from rubyperf_analysis.kinds.requests.tables import KEY

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "latency-shift"
_FEWEST_REQUESTS = 100
_FEWEST_BINS = 10
_ENDPOINTS = 30
_SMALLEST_US = 3000
_SHARE = 0.02
_REST = "(smaller endpoints)"
_SUMS = pl.col("count", "us", "level", "level2").sum()


def _check(summary: Summary) -> Detection:
    trend = as_shown(summary.tables)["trend"]
    if trend["count"].sum() < _FEWEST_REQUESTS or trend["second"].n_unique() < _FEWEST_BINS:
        return CannotTell(f"it takes {_FEWEST_REQUESTS} timed requests over at least {_FEWEST_BINS} seconds")
    steps = {name: step for name, bins in _series(trend).items() if (step := costliest_step_up(bins))}
    # The step must also matter on the clock, where logarithms make much of 1 ms becoming 2.
    steps = {
        name: step for name, step in steps.items() if mean(step.after, "us") - mean(step.before, "us") >= _SMALLEST_US
    }
    if not steps:
        return None
    costliest = sorted(steps.items(), key=lambda pair: (-pair[1].extra_us, pair[0]))
    lead, width = costliest[0][1], summary.tables["span"]["bin_s"][0]
    near = max(5 * width, (lead.after["second"][-1] - lead.before["second"][0]) / 20)
    together = [(name, step) for name, step in costliest if abs(step.second - lead.second) <= near]
    extra_us = sum(step.extra_us for _, step in together)
    since = trend.filter(pl.col("second").is_between(lead.second, lead.after["second"][-1]))
    share = min(extra_us / float(since["us"].sum()), 1.0)
    if share < _SHARE:
        return None
    zone = timezone(timedelta(seconds=summary.meta.get("utc_offset_s", 0)))
    at = datetime.fromtimestamp(lead.second, zone).isoformat()
    changes = "; ".join(_described(name, step) for name, step in together[:4])
    others = f"; and {len(together) - 4} more" if len(together) > 4 else ""
    return Finding(
        id=ID,
        confidence="confirmed",
        title=f"{together[0][0]}{f' and {len(together) - 1} more' if together[1:] else ''} got slower at {at}",
        evidence=f"Mean time: {changes}{others}. The log was read in steps of {units.duration(width)}.",
        cost=(
            f"{units.duration(extra_us / 1e6)} more than at the earlier pace, "
            f"{units.percent(share)} of the request time while it lasted."
        ),
        remedy=(
            "Look at what changed then: a deploy, a flag, a migration, a job, or the load. "
            f"`rubyperf compare LOG --split-at {at}` weighs every endpoint; then profile the one that leads."
        ),
        share=share,
        at=at,
        subject=together[0][0],
    )


def _series(trend: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The costliest endpoints one by one, and the others pooled."""
    usual = trend.group_by(KEY).agg(_SUMS)
    main = usual.filter(pl.col("count") >= _FEWEST_REQUESTS / 2).top_k(_ENDPOINTS, by=["us", *KEY]).select(KEY)
    parts = trend.join(main, on=KEY, how="semi").sort("second").partition_by(KEY, as_dict=True)
    # Each is measured against its own usual level, so that a change in their mix is no step.
    count, centre = pl.col("count"), pl.col("centre")
    centres = usual.join(main, on=KEY, how="anti").select(*KEY, centre=pl.col("level") / count)
    rest = trend.join(centres, on=KEY).with_columns(
        level=pl.col("level") - count * centre,
        level2=pl.col("level2") - 2 * centre * pl.col("level") + count * centre**2,
    )
    named = {f"{method} {endpoint}": bins for (method, endpoint), bins in parts.items()}
    return named | {_REST: rest.group_by("second").agg(_SUMS).sort("second")}


def _described(name: str, step: Step) -> str:
    before, after = mean(step.before, "us"), mean(step.after, "us")
    counts = f"{step.before['count'].sum():,} and {step.after['count'].sum():,} requests"
    return f"{name} went from {units.duration(before / 1e6)} to {units.duration(after / 1e6)} ({counts})"


def _inspect(case: "Case") -> Iterator[Dismissal]:
    if case.now.span:
        yield Dismissal("It says only when, and the episodes say that more exactly.")


CAUSE = Cause(ID, {"requests": _check}, inspect=_inspect, overrules=("requests",))
