"""Percentiles of request time as the log goes on."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import Literal

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import STEPS_S, LogScale, log_scale
from rubyperf_analysis.charts.drawing import (
    Axis,
    Drawing,
    Label,
    Line,
    Mark,
    Unavailable,
    View,
    highest,
    hover_column,
    vertical_line,
)
from rubyperf_analysis.charts.latency import (
    ENDPOINT,
    NO_TIMES,
    compute_percentiles,
    endpoint_filter,
    name_requests,
    select_latencies,
    verdict_note,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.diagnosis.findings import diagnosis_of
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests.folding import as_shown
from rubyperf_analysis.kinds.requests.sampling import SAMPLED
from rubyperf_analysis.loading.captures import Capture

_FEWEST_REQUESTS = {50: 1, 95: 20, 99: 100}
"""With fewer requests in a step, a percentile is just the slowest of them."""
_COLOURS = {50: palette.BLUE, 95: palette.ORANGE, 99: palette.PURPLE}
_DASHES: dict[int, Literal["solid", "dash", "dot"]] = {50: "solid", 95: "dash", 99: "dot"}
_MOST_READ_AGAIN = 300_000
_MOST_STEPS, _FEWEST_STEPS = 120, 12


def draw_percentiles(capture: Capture, view: View) -> Drawing:
    shift = next((finding for finding in diagnosis_of(capture).findings if finding.at), None)
    is_named = shift and not view.endpoint and shift.subject in capture.rows.select(ENDPOINT).to_series()
    shifted = View(endpoint=shift.subject) if shift and is_named else view
    requests = _select_requests(capture, shifted, is_asked=bool(view.endpoint))
    at = datetime.fromisoformat(shift.at) if shift and shift.at else None
    steps, width = _sum_by_step(requests, edge=int(at.timestamp()) if at else 0)
    if shift and not view.endpoint:
        title = shift.title
    else:
        percent = 95 if steps["p95"].count() else 50
        low, high = (units.duration(pick(steps[f"p{percent}"].drop_nulls())) for pick in (min, max))
        title = f"{name_requests(view, capture)}: p{percent} ranged from {low} to {high}"
    return _draw_by_time_of_day(
        title,
        [f"The lines are of {shifted.endpoint} alone." if is_named else "", _describe_steps(width, requests)],
        capture,
        steps,
        at,
        "shift",
    )


def draw_percentiles_change(change: Change, view: View) -> Drawing:
    test, captures = (
        endpoint_filter(view, change.before, change.after),
        {"before": change.before, "after": change.after},
    )
    sides = {name: _requests(side, test, is_asked=bool(view.endpoint)) for name, side in captures.items()}
    old, new = (
        units.duration(compute_percentiles(select_latencies(side, test))["p95_s"]) for side in captures.values()
    )
    title = f"{name_requests(view, change.after)}: p95 of all requests, served or not, went from {old} to {new}"
    if (at := change.after.options.selection.since) == change.before.options.selection.until and isinstance(
        at, datetime
    ):
        both = pl.concat(sides.values(), how="diagonal_relaxed")
        at = at if at.tzinfo else at.replace(tzinfo=_find_zone(change.after))
        steps, width = _sum_by_step(both, edge=int(at.timestamp()))
        return _draw_by_time_of_day(
            title, [_describe_steps(width, both), verdict_note(change)], change.after, steps, at, "split"
        )
    second = pl.col("second")
    sides = {name: side.with_columns(second - second.min().over("source")) for name, side in sides.items()}
    width = max(_sum_by_step(side)[1] for side in sides.values())
    parts = {name: _sum_by_step(side, width)[0] for name, side in sides.items()}
    longest = max(highest(steps["second"]) for steps in parts.values())
    unit, factor = ("min", 1 / 60) if longest > 600 else ("s", 1)
    y = _scale(pl.concat(parts.values()))
    marks = [
        _line(steps.with_columns(x=second * factor), p, y, palette.SIDES[name], f"{name} p{p}", _DASHES[p])
        for name, steps in parts.items()
        for p in _FEWEST_REQUESTS
        if steps[f"p{p}"].count()
    ]
    x = Axis(f"time since each log began ({unit})", 0, (longest + width / 2) * factor)
    return Drawing(title, [_describe_steps(width, *sides.values()), verdict_note(change)], x, y.axis, marks)


def _select_requests(capture: Capture, view: View, *, is_asked: bool = False) -> pl.DataFrame:
    return _requests(capture, endpoint_filter(view, capture), is_asked=is_asked)


def _requests(capture: Capture, test: pl.Expr, *, is_asked: bool) -> pl.DataFrame:
    """`weight` is how many requests a row stands for. A long log is read again only for one endpoint."""
    if capture.is_saved:
        raise Unavailable("a saved summary keeps no times of day. Name the log itself")
    if capture.totals["p50_s"] is None:
        raise Unavailable(NO_TIMES)
    if is_asked or capture.kind.size(capture.summary) <= _MOST_READ_AGAIN:
        events = capture.events(("time", "method", "endpoint", "latency_s")).filter(test)
        source = pl.col("source") if "source" in events else pl.lit(0)
        requests = events.select("latency_s", second=pl.col("time").dt.epoch("s"), source=source, weight=1.0)
    else:
        requests = pl.concat(_sample(run, test, index) for index, run in enumerate(capture.runs or [capture.summary]))
    requests = requests.drop_nulls()
    if requests["second"].n_unique() < 2:
        raise Unavailable("it takes timed requests in at least two different seconds of the log")
    return requests


def _sample(run: Summary, test: pl.Expr, index: int) -> pl.DataFrame:
    sampled = as_shown(run.tables)["sampled"]
    weight = int(run.tables["endpoints"]["count"].sum()) / max(sampled.height, 1)
    return sampled.filter(test).select(
        latency_s=pl.col("us") / 1e6, second=pl.col("end_us") // 1_000_000, source=index, weight=weight
    )


def _percentile(percent: int) -> pl.Expr:
    return pl.col("latency_s").sort().get((pl.len().cast(pl.Int64) * percent + 99) // 100 - 1)


def _sum_by_step(requests: pl.DataFrame, width: int | None = None, edge: int = 0) -> tuple[pl.DataFrame, int]:
    """Nearest-rank percentiles at the middle of each step. An empty step is null, which breaks the line.

    A step begins at `edge`, so that none mixes the requests from both sides of a shift.
    """
    first, last = requests.select(pl.col("second").min(), last=pl.col("second").max()).row(0)
    wanted = (last - first) / min(max(requests.height // 150, _FEWEST_STEPS), _MOST_STEPS)
    width = width or next((step for step in STEPS_S if step >= wanted), int(wanted // 86400 + 1) * 86400)
    values = {f"p{p}": pl.when(pl.len() >= fewest).then(_percentile(p)) for p, fewest in _FEWEST_REQUESTS.items()}
    steps = requests.group_by((pl.col("second") - edge) // width * width + edge).agg(
        count=pl.col("weight").sum().round().cast(pl.Int64), mean=pl.mean("latency_s"), **values
    )
    every = pl.DataFrame({"second": range((first - edge) // width * width + edge, last + 1, width)})
    steps = every.join(steps, on="second", how="left", maintain_order="left")
    return steps.with_columns(pl.col("second") + width / 2), width


def _find_zone(capture: Capture) -> timezone:
    return timezone(timedelta(seconds=capture.summary.meta.get("utc_offset_s", 0)))


def _describe_steps(width: int, *sides: pl.DataFrame) -> str:
    is_sampled = any(highest(side["weight"]) > 1 for side in sides)
    source = f", from a random sample of {SAMPLED:,} requests" if is_sampled else ""
    return (
        f"Each point covers {units.duration(width)}{source}. "
        f"p95 is drawn where that holds {_FEWEST_REQUESTS[95]} requests, and p99 where it holds {_FEWEST_REQUESTS[99]}."
    )


def _scale(steps: pl.DataFrame) -> LogScale:
    return log_scale("request time", (value for p in _FEWEST_REQUESTS for value in steps[f"p{p}"]), units.duration)


def _line(
    steps: pl.DataFrame, percent: int, y: LogScale, colour: str, name: str, dash: Literal["solid", "dash", "dot"]
) -> Line:
    hover = hover_column(
        [f"{name}: {units.duration(value)}", f"{units.counted(count or 0, 'request')} around {x}"]
        for x, value, count in steps.select("x", f"p{percent}", "count").rows()
    )
    return Line(steps.select("x", hover, y=y.place(f"p{percent}")), colour, name, dash)


def _draw_by_time_of_day(
    title: str, notes: list[str], capture: Capture, steps: pl.DataFrame, at: datetime | None, what: str
) -> Drawing:
    zone = _find_zone(capture)
    local_ms = (pl.col("second") + zone.utcoffset(None).total_seconds()) * 1000
    steps = steps.with_columns(x=local_ms.cast(pl.Int64).cast(pl.Datetime("ms")))
    first, last = steps["x"][0], steps["x"][-1]
    y = _scale(steps)
    marks: list[Mark] = [
        _line(steps, p, y, _COLOURS[p], f"p{p}", "solid") for p in _FEWEST_REQUESTS if steps[f"p{p}"].count()
    ]
    label = f"time of day ({zone}), from {first:%Y-%m-%d}"
    assert isinstance(y.axis.low, float) and isinstance(y.axis.high, float)
    low, high = y.axis.low, y.axis.high * (y.axis.high / y.axis.low) ** 0.07
    if at:
        at = at.astimezone(zone).replace(tzinfo=None)
        first, last = min(first, at), max(last, at)
        flag = Label(at, y.axis.high, f"{what} at {at:%H:%M:%S}", palette.VERMILION, at - first > last - at)
        marks += [vertical_line(at, low, high, palette.VERMILION), flag]
    margin = max((last - first) / 50, timedelta(seconds=2) - (last - first) / 2)
    x = Axis(label, first - margin, last + margin)
    return Drawing(title, notes, x, replace(y.axis, high=high), marks)
