"""The charts of requests: how their times are distributed, which endpoints cost most, and how that went over time."""

import math
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import polars as pl

from rubyperf_analysis.charts import axes, palette
from rubyperf_analysis.charts.changes import describe_verdict, draw_pairs, draw_ratios
from rubyperf_analysis.charts.drawing import Axis, Drawing, Unavailable, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Boxes, Dash, Label, Line, Mark, make_hover, make_vertical_line
from rubyperf_analysis.charts.rows import describe_top, draw_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import suggest_name
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests import PERCENTILES
from rubyperf_analysis.kinds.requests.folding import fold_for_display
from rubyperf_analysis.kinds.requests.sampling import SAMPLED
from rubyperf_analysis.kinds.requests.tables import KEY, SERVED
from rubyperf_analysis.loading.captures import Capture

_NO_TIMES = "it has no timed requests. Add `$request_time` to the log_format"
_ENDPOINT = pl.concat_str("method", "endpoint", separator=" ", ignore_nulls=True)
_HISTOGRAM_BINS = 45

_DULL_APP_SHARE = 0.95
"""Where the application has this share of every endpoint's time, the split tells nothing."""
_APP_AND_REST = (
    ("app_s", palette.BLUE, "application server and its queue (upstream time)"),
    ("rest_s", palette.ORANGE, "the rest: nginx, network and client"),
)

_FEWEST_REQUESTS = {50: 1, 95: 20, 99: 100}
"""With fewer requests in a step, a percentile is just the slowest of them."""
_PERCENTILE_COLOURS = {50: palette.BLUE, 95: palette.ORANGE, 99: palette.PURPLE}
_PERCENTILE_DASHES: dict[int, Dash] = {50: "solid", 95: "dash", 99: "dot"}
_MOST_READ_AGAIN = 300_000
"""A longer log takes seconds to read again, so its sample is drawn."""
_REQUESTS_IN_STEP = 150
"""Enough for most steps to have a p99."""
_MOST_STEPS, _FEWEST_STEPS = 120, 12


def _match_endpoint(view: View, *captures: Capture) -> pl.Expr:
    """A test for the requests of the endpoint asked for, which is named with or without its method."""
    if view.endpoint is None:
        return pl.lit(True)
    test = (pl.col("endpoint") == view.endpoint) | _ENDPOINT.eq(view.endpoint)
    rows = pl.concat(capture.rows.select("method", "endpoint") for capture in captures)
    if rows.filter(test).is_empty():
        hint = suggest_name(view.endpoint, rows.select(_ENDPOINT).to_series()) or " The table lists them."
        raise UsageError(f"{captures[-1].name}: there is no endpoint {view.endpoint!r}.{hint}")
    return test


def _name_requests(view: View, capture: Capture) -> str:
    """What a title calls the requests that are drawn."""
    selection = capture.options.selection
    if endpoint := view.endpoint or selection.endpoint:
        return fit_name(endpoint)
    return "Selected requests" if selection.aspects - {"time"} else "All endpoints"


def draw_latency(capture: Capture, view: View) -> Drawing:
    times = _select_latencies(capture, _match_endpoint(view, capture))
    figures = _compute_percentiles(times)
    p50, p95, p99 = (units.duration(figures[f"p{p}_s"]) for p in PERCENTILES)
    title = f"{_name_requests(view, capture)}: half the requests take up to {p50}, 95% up to {p95}, 99% up to {p99}"
    count, slowest = units.counted(int(figures["count"]), "timed request"), units.duration(figures["max_s"])
    return _draw_histograms(title, [f"{count}; the slowest took {slowest}."], {"": times})


def draw_latency_change(change: Change, view: View) -> Drawing:
    test = _match_endpoint(view, change.before, change.after) & (pl.col("outcome") == SERVED)
    sides = {name: _select_latencies(side, test) for name, side in change.sides.items()}
    old, new = map(_compute_percentiles, sides.values())
    moves = (f"p{p} {units.duration(old[f'p{p}_s'])} → {units.duration(new[f'p{p}_s'])}" for p in PERCENTILES)
    has_mix = not view.endpoint and change.after.rows.height > 1
    notes = [
        f"Requests with a 4xx or a 5xx are left out, which leaves {old['count']:,} before and {new['count']:,} after.",
        "Runs are pooled." if len(change.before.runs) + len(change.after.runs) > 2 else "",
        "A change in the traffic mix moves these figures too." if has_mix else "",
        describe_verdict(change),
    ]
    return _draw_histograms(f"{_name_requests(view, change.after)}, served requests: {', '.join(moves)}", notes, sides)


def _select_latencies(capture: Capture, test: pl.Expr) -> pl.DataFrame:
    timed = fold_for_display(capture.summary.tables)["latencies"].drop_nulls("us")
    if timed.is_empty():
        raise Unavailable(_NO_TIMES)
    if (times := timed.filter(test)).is_empty():
        raise Unavailable(f"{capture.name} has no such request that was served and timed")
    return times


def _compute_percentiles(times: pl.DataFrame) -> dict[str, float]:
    count, seconds = pl.col("count"), (pl.col("us") / 1e6).round(9)
    ranks = {f"p{p}_s": seconds.filter(count.cum_sum() * 100 >= count.sum() * p).min() for p in PERCENTILES}
    return times.sort("us").select(count.sum(), max_s=seconds.max(), **ranks).row(0, named=True)


def _draw_histograms(title: str, notes: list[str], sides: dict[str, pl.DataFrame]) -> Drawing:
    readings = pl.concat(times["us"] for times in sides.values()).unique().sort()
    grain = 1000 if (readings % 1000 == 0).all() else 1
    least, most = readings[0], readings[-1]
    decades = math.log10(max(most, grain) / max(least, grain))
    edges = axes.choose_log_bins(least, most, round(_HISTOGRAM_BINS / max(decades, 1.5)), grain)
    binned = {side: _bin_latencies(times, edges) for side, times in sides.items()}
    every = pl.concat(binned.values())
    x = axes.make_time_axis("request time", min(every["x0"]), find_highest(every["x1"]))
    zero_at = math.sqrt(edges[0] * edges[1]) / 1e6
    if not least:
        x = replace(x, ticks=[(zero_at, "0"), *(tick for tick in x.ticks or () if tick[0] >= grain / 1e6)])
    tallest, floor = find_highest(every["density"]), 0.0
    step = axes.round_down(tallest)
    marks: list[Mark] = []
    ticks: list[tuple[float, str]] = []
    # One panel above the other, on one scale: overlaid bars would mix into a third colour.
    for side, bins in reversed(binned.items()):
        bars = bins.with_columns(y0=floor, y1=floor + pl.col("density"))
        ticks += [(floor + value, units.number(value)) for value in (0, step / 2, step)]
        flags, floor = axes.place_flags(_list_percentile_flags(sides[side], zero_at), x, tallest, floor)
        marks = [Boxes(bars, palette.SIDES.get(side, palette.SKY), side, outlined=True), *flags, *marks]
    y = Axis("requests (% per doubling of time)", 0, floor, ticks=ticks)
    return Drawing(title, ["A bar's area is its share of the requests.", *notes], x, y, marks, 170 + 90 * len(sides))


def _bin_latencies(times: pl.DataFrame, edges: list[float]) -> pl.DataFrame:
    """A bar's height is a density: whole milliseconds make bins unequal, and counts would show false peaks."""
    bins = axes.count_in_bins(times, edges).with_columns(share=pl.col("count") / pl.col("count").sum())
    hover = make_hover(
        [axes.describe_span(low, high), f"{units.counted(count, 'request')} ({units.percent(share)})"]
        for low, high, count, share in bins.select("least", "most", "count", "share").rows()
    )
    return bins.with_columns(hover, density=100 * pl.col("share") / (pl.col("x1") / pl.col("x0")).log(2))


def _list_percentile_flags(times: pl.DataFrame, zero_at: float) -> list[tuple[float, str, str]]:
    figures = _compute_percentiles(times)
    names: dict[float, list[str]] = {}
    for percent in PERCENTILES:
        names.setdefault(figures[f"p{percent}_s"], []).append(f"p{percent}")
    return [(at or zero_at, f"{', '.join(names[at])}: {units.duration(at)}", palette.INK) for at in names]


def draw_endpoints(capture: Capture, view: View) -> Drawing:
    """By their total time, or by their requests where the log has no times."""
    rows = take_top_rows(capture.rows, view).with_columns(name=_ENDPOINT)
    lead, notes = rows.row(0, named=True), [describe_top(rows.height, capture.rows.height, "endpoint")]
    counts = rows.select("count", "mean_s").rows()
    figures = [f"{count:,}" if mean is None else f"{count:,} × {units.duration(mean)}" for count, mean in counts]
    shown = ("count", "total_s", "p50_s", "p95_s", "p99_s")
    hover = (
        [row["name"], *(f"{name.removesuffix('_s')}: {units.human(name, row[name])}" for name in shown)]
        for row in rows.to_dicts()
    )
    if not capture.totals["total_s"]:
        title = (
            f"{fit_name(lead['name'])} gets {units.percent(lead['count'] / capture.rows['count'].sum())} of requests"
        )
        return draw_bars(title, notes, "requests", rows, [("count", palette.BLUE, "")], figures, hover, "count")
    title = f"{fit_name(lead['name'])} takes {units.percent(lead['time_share'])} of all request time"
    notes.insert(0, "The figures are requests × mean time.")
    return draw_bars(title, notes, "total request time", rows, [("total_s", palette.BLUE, "")], figures, hover)


def draw_endpoint_ratios(change: Change, view: View) -> Drawing:
    return draw_ratios(change, view, _match_endpoint(view, change.before, change.after))


def draw_endpoints_change(change: Change, view: View) -> Drawing:
    old, new = (
        side.rows.select(_ENDPOINT.alias("name"), (pl.col("count") / max(len(side.runs), 1)).alias(name))
        for name, side in change.sides.items()
    )
    rows = old.join(new, on="name", how="full", coalesce=True).fill_null(0).with_columns(metric=pl.lit("count"))
    rows = rows.sort(-pl.col("before") - pl.col("after"), "name")
    was, now = (units.number(rows[side].sum()) for side in ("before", "after"))  # type: ignore[arg-type]
    return draw_pairs(f"Requests in a run went from {was} to {now}", [], rows, view, "requests in a run", "endpoint")


def draw_app_time(capture: Capture, view: View) -> Drawing:
    split = _split_app_time(capture)
    rows = take_top_rows(split, view)
    title = f"The application server, with its queue, accounts for {_format_app_share(split)} of request time"
    return _draw_split(title, [_describe_gaps(split), describe_top(rows.height, split.height, "endpoint")], rows)


def draw_app_time_change(change: Change, view: View) -> Drawing:
    old, new = _split_app_time(change.before), _split_app_time(change.after)
    both = pl.concat([old.with_columns(side=pl.lit("before")), new.with_columns(side=pl.lit("after"))])
    ranked = both.group_by("name").agg(pl.col("total_s").sum()).sort(-pl.col("total_s"), "name")
    shown = take_top_rows(ranked, view, top=8).select("name")
    rows = shown.join(both, on="name", maintain_order="left_right")
    rows = rows.with_columns(name=pl.format("{}: {}", "name", "side"))
    title = (
        f"The application server's part of request time went from {_format_app_share(old)} to {_format_app_share(new)}"
    )
    return _draw_split(title, [_describe_gaps(both), describe_top(shown.height, ranked.height, "endpoint")], rows)


def _split_app_time(capture: Capture) -> pl.DataFrame:
    counters = fold_for_display(capture.summary.tables)["endpoints"].select(*KEY, "upstream_timed", "timed_by_upstream")
    rows = capture.rows.join(counters, on=KEY, maintain_order="left").drop_nulls("total_s")
    if not (rows["upstream_timed"].sum() and rows["total_s"].sum()) or rows["timed_by_upstream"].sum():
        raise Unavailable("it takes both times of each request. Log `$request_time $upstream_response_time`")
    # The two times are rounded separately, so upstream time can exceed request time by a millisecond.
    part = (pl.col("upstream_s").fill_null(0) / pl.col("total_s")).fill_nan(0).clip(0, 1)
    return rows.with_columns(
        name=_ENDPOINT, part=part, app_s=part * pl.col("mean_s"), rest_s=(1 - part) * pl.col("mean_s")
    )


def _format_app_share(split: pl.DataFrame) -> str:
    return units.percent(split.select((pl.col("part") * pl.col("total_s")).sum() / pl.col("total_s").sum()).item())


def _describe_gaps(split: pl.DataFrame) -> str:
    gaps = int((split["count"] - split["upstream_timed"]).sum())
    return f"With no upstream time logged, {units.counted(gaps, 'request')} went wholly to the rest." if gaps else ""


def _draw_split(title: str, notes: list[str], rows: pl.DataFrame) -> Drawing:
    times = [(name, *map(units.duration, both)) for name, *both in rows.select("name", "app_s", "rest_s").rows()]
    figures = (f"{app} + {rest}" for _, app, rest in times)
    hover = ([name, f"application: {app}", f"the rest: {rest}"] for name, app, rest in times)
    notes = ["Endpoints are in order of total time.", *notes]
    drawn = draw_bars(title, notes, "mean time of a request", rows, _APP_AND_REST, figures, hover)
    return replace(drawn, is_dull=bool((rows["part"] > _DULL_APP_SHARE).all()))


def draw_percentiles(capture: Capture, view: View) -> Drawing:
    shift = next((finding for finding in diagnose_capture(capture).findings if finding.at), None)
    is_named = shift and not view.endpoint and shift.subject in capture.rows.select(_ENDPOINT).to_series()
    shifted = View(endpoint=shift.subject) if shift and is_named else view
    requests = _read_times(capture, _match_endpoint(shifted, capture), view)
    at = datetime.fromisoformat(shift.at) if shift and shift.at else None
    steps, width = _sum_by_step(requests, edge=int(at.timestamp()) if at else 0)
    if shift and not view.endpoint:
        title = shift.title
    else:
        percent = 95 if steps["p95"].count() else 50
        low, high = (units.duration(pick(steps[f"p{percent}"].drop_nulls())) for pick in (min, max))
        title = f"{_name_requests(view, capture)}: p{percent} ranged from {low} to {high}"
    notes = [f"The lines are of {shifted.endpoint} alone." if is_named else "", _describe_steps(width, requests)]
    return _draw_by_time_of_day(title, notes, capture, steps, at, "shift")


def draw_percentiles_change(change: Change, view: View) -> Drawing:
    test = _match_endpoint(view, change.before, change.after)
    sides = {name: _read_times(side, test, view) for name, side in change.sides.items()}
    figures = (_compute_percentiles(_select_latencies(side, test)) for side in change.sides.values())
    old, new = (units.duration(each["p95_s"]) for each in figures)
    title = f"{_name_requests(view, change.after)}: p95 of all requests, served or not, went from {old} to {new}"
    at = change.after.options.selection.since
    if isinstance(at, datetime) and at == change.before.options.selection.until:  # The sides are halves of one log.
        both = pl.concat(sides.values(), how="diagonal_relaxed")
        at = at if at.tzinfo else at.replace(tzinfo=_find_zone(change.after))
        steps, width = _sum_by_step(both, edge=int(at.timestamp()))
        notes = [_describe_steps(width, both), describe_verdict(change)]
        return _draw_by_time_of_day(title, notes, change.after, steps, at, "split")
    second = pl.col("second")
    sides = {name: side.with_columns(second - second.min().over("source")) for name, side in sides.items()}
    width = max(_sum_by_step(side)[1] for side in sides.values())
    parts = {name: _sum_by_step(side, width)[0] for name, side in sides.items()}
    longest = max(find_highest(steps["second"]) for steps in parts.values())
    unit, factor = axes.choose_clock_unit(longest)
    y = _make_time_scale(pl.concat(parts.values()))
    marks = [
        _draw_percentile(
            steps.with_columns(x=second * factor), p, y, palette.SIDES[name], f"{name} p{p}", _PERCENTILE_DASHES[p]
        )
        for name, steps in parts.items()
        for p in _FEWEST_REQUESTS
        if steps[f"p{p}"].count()
    ]
    x = Axis(f"time since each log began ({unit})", 0, (longest + width / 2) * factor)
    return Drawing(title, [_describe_steps(width, *sides.values()), describe_verdict(change)], x, y.axis, marks)


def _read_times(capture: Capture, test: pl.Expr, view: View) -> pl.DataFrame:
    """The `second` and `latency_s` of requests, and the `weight`: how many requests a row stands for."""
    if capture.is_saved:
        raise Unavailable("a saved summary keeps no times of day. Name the log itself")
    if capture.totals["p50_s"] is None:
        raise Unavailable(_NO_TIMES)
    if view.endpoint or capture.kind.size(capture.summary) <= _MOST_READ_AGAIN:
        events = capture.events(("time", "method", "endpoint", "latency_s")).filter(test)
        source = pl.col("source") if "source" in events else pl.lit(0)
        requests = events.select("latency_s", second=pl.col("time").dt.epoch("s"), source=source, weight=1.0)
    else:
        requests = pl.concat(
            _select_sample(run, test, index) for index, run in enumerate(capture.runs or [capture.summary])
        )
    requests = requests.drop_nulls()
    if requests["second"].n_unique() < 2:
        raise Unavailable("it takes timed requests in at least two different seconds of the log")
    return requests


def _select_sample(run: Summary, test: pl.Expr, index: int) -> pl.DataFrame:
    """The sample that a summary keeps, in the columns of `_read_times`."""
    sampled = fold_for_display(run.tables)["sampled"]
    weight = int(run.tables["endpoints"]["count"].sum()) / max(sampled.height, 1)
    return sampled.filter(test).select(
        latency_s=pl.col("us") / 1e6, second=pl.col("end_us") // 1_000_000, source=index, weight=weight
    )


def _take_percentile(percent: int) -> pl.Expr:
    return pl.col("latency_s").sort().get((pl.len().cast(pl.Int64) * percent + 99) // 100 - 1)


def _sum_by_step(requests: pl.DataFrame, width: int | None = None, edge: int = 0) -> tuple[pl.DataFrame, int]:
    """Nearest-rank percentiles at the middle of each step. An empty step is null, which breaks the line.

    A step begins at `edge`, so that none mixes the requests from both sides of a shift.
    """
    first, last = requests.select(pl.col("second").min(), last=pl.col("second").max()).row(0)
    wanted = (last - first) / min(max(requests.height // _REQUESTS_IN_STEP, _FEWEST_STEPS), _MOST_STEPS)
    width = width or next((step for step in axes.STEPS_S if step >= wanted), int(wanted // 86400 + 1) * 86400)
    values = {f"p{p}": pl.when(pl.len() >= fewest).then(_take_percentile(p)) for p, fewest in _FEWEST_REQUESTS.items()}
    steps = requests.group_by((pl.col("second") - edge) // width * width + edge).agg(
        count=pl.col("weight").sum().round().cast(pl.Int64), **values
    )
    every = pl.DataFrame({"second": range((first - edge) // width * width + edge, last + 1, width)})
    steps = every.join(steps, on="second", how="left", maintain_order="left")
    return steps.with_columns(pl.col("second") + width / 2), width


def _find_zone(capture: Capture) -> timezone:
    return timezone(timedelta(seconds=capture.summary.meta.get("utc_offset_s", 0)))


def _describe_steps(width: int, *sides: pl.DataFrame) -> str:
    is_sampled = any(find_highest(side["weight"]) > 1 for side in sides)
    source = f", from a random sample of {SAMPLED:,} requests" if is_sampled else ""
    return (
        f"Each point covers {units.duration(width)}{source}. "
        f"p95 is drawn where that holds {_FEWEST_REQUESTS[95]} requests, and p99 where it holds {_FEWEST_REQUESTS[99]}."
    )


def _make_time_scale(steps: pl.DataFrame) -> axes.LogScale:
    return axes.make_log_scale(
        "request time", (value for p in _FEWEST_REQUESTS for value in steps[f"p{p}"]), units.duration
    )


def _draw_percentile(
    steps: pl.DataFrame, percent: int, y: axes.LogScale, colour: str, name: str, dash: Dash = "solid"
) -> Line:
    hover = make_hover(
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
    y = _make_time_scale(steps)
    marks: list[Mark] = [
        _draw_percentile(steps, p, y, _PERCENTILE_COLOURS[p], f"p{p}")
        for p in _FEWEST_REQUESTS
        if steps[f"p{p}"].count()
    ]
    label = f"time of day ({zone}), from {first:%Y-%m-%d}"
    assert isinstance(y.axis.low, float) and isinstance(y.axis.high, float)
    low, high = y.axis.low, y.axis.high * (y.axis.high / y.axis.low) ** 0.07
    if at:
        at = at.astimezone(zone).replace(tzinfo=None)
        first, last = min(first, at), max(last, at)
        flag = Label(at, y.axis.high, f"{what} at {at:%H:%M:%S}", palette.VERMILION, at - first > last - at)
        marks += [make_vertical_line(at, low, high, palette.VERMILION), flag]
    margin = max((last - first) / 50, timedelta(seconds=2) - (last - first) / 2)
    x = Axis(label, first - margin, last + margin)
    return Drawing(title, notes, x, replace(y.axis, high=high), marks)
