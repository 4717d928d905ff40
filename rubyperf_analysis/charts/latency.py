"""How request times are distributed, alone or before and after."""

import math
from dataclasses import replace

import polars as pl

from rubyperf_analysis.charts import axes, palette
from rubyperf_analysis.charts.drawing import (
    Axis,
    Boxes,
    Drawing,
    Mark,
    Unavailable,
    View,
    fit_name,
    highest,
    hover_column,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.nearest import did_you_mean
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds.requests import PERCENTILES
from rubyperf_analysis.kinds.requests.folding import as_shown
from rubyperf_analysis.kinds.requests.tables import SERVED
from rubyperf_analysis.loading.captures import Capture

NO_TIMES = "it has no timed requests. Add `$request_time` to the log_format"
ENDPOINT = pl.concat_str("method", "endpoint", separator=" ", ignore_nulls=True)
_BINS = 45


def endpoint_filter(view: View, *captures: Capture) -> pl.Expr:
    """A test for the requests of the endpoint asked for, which is named with or without its method."""
    if view.endpoint is None:
        return pl.lit(True)
    test = (pl.col("endpoint") == view.endpoint) | ENDPOINT.eq(view.endpoint)
    rows = pl.concat(capture.rows.select("method", "endpoint") for capture in captures)
    if rows.filter(test).is_empty():
        hint = did_you_mean(view.endpoint, rows.select(ENDPOINT).to_series()) or " The table lists them."
        raise UsageError(f"{captures[-1].name}: there is no endpoint {view.endpoint!r}.{hint}")
    return test


def name_requests(view: View, capture: Capture) -> str:
    """What a title calls the requests that are drawn."""
    selection = capture.options.selection
    if endpoint := view.endpoint or selection.endpoint:
        return fit_name(endpoint)
    return "Selected requests" if selection.aspects - {"time"} else "All endpoints"


def verdict_note(change: Change) -> str:
    return f"Overall verdict: {change.verdict}."


def draw_latency(capture: Capture, view: View) -> Drawing:
    times = select_latencies(capture, endpoint_filter(view, capture))
    figures = compute_percentiles(times)
    p50, p95, p99 = (units.duration(figures[f"p{p}_s"]) for p in PERCENTILES)
    title = f"{name_requests(view, capture)}: half the requests take up to {p50}, 95% up to {p95}, 99% up to {p99}"
    note = (
        f"{units.counted(int(figures['count']), 'timed request')}; the slowest took {units.duration(figures['max_s'])}."
    )
    return _draw_histograms(title, [note], {"": times})


def draw_latency_change(change: Change, view: View) -> Drawing:
    test = endpoint_filter(view, change.before, change.after) & (pl.col("outcome") == SERVED)
    sides = {"before": select_latencies(change.before, test), "after": select_latencies(change.after, test)}
    old, new = map(compute_percentiles, sides.values())
    moves = (f"p{p} {units.duration(old[f'p{p}_s'])} → {units.duration(new[f'p{p}_s'])}" for p in PERCENTILES)
    notes = [
        f"Requests with a 4xx or a 5xx are left out, which leaves {old['count']:,} before and {new['count']:,} after.",
        "Runs are pooled." if len(change.before.runs) + len(change.after.runs) > 2 else "",
        "A change in the traffic mix moves these figures too."
        if not view.endpoint and change.after.rows.height > 1
        else "",
        verdict_note(change),
    ]
    return _draw_histograms(f"{name_requests(view, change.after)}, served requests: {', '.join(moves)}", notes, sides)


def select_latencies(capture: Capture, test: pl.Expr) -> pl.DataFrame:
    timed = as_shown(capture.summary.tables)["latencies"].drop_nulls("us")
    if timed.is_empty():
        raise Unavailable(NO_TIMES)
    if (times := timed.filter(test)).is_empty():
        raise Unavailable(f"{capture.name} has no such request that was served and timed")
    return times


def compute_percentiles(times: pl.DataFrame) -> dict[str, float]:
    count, seconds = pl.col("count"), (pl.col("us") / 1e6).round(9)
    ranks = {f"p{p}_s": seconds.filter(count.cum_sum() * 100 >= count.sum() * p).min() for p in PERCENTILES}
    return times.sort("us").select(count.sum(), max_s=seconds.max(), **ranks).row(0, named=True)


def _draw_histograms(title: str, notes: list[str], sides: dict[str, pl.DataFrame]) -> Drawing:
    readings = pl.concat(times["us"] for times in sides.values()).unique().sort()
    grain = 1000 if (readings % 1000 == 0).all() else 1
    least, most = readings[0], readings[-1]
    decades = math.log10(max(most, grain) / max(least, grain))
    edges = axes.log_bin_edges(least, most, round(_BINS / max(decades, 1.5)), grain)
    binned = {side: _bins(times, edges) for side, times in sides.items()}
    every = pl.concat(binned.values())
    x = axes.time_axis("request time", min(every["x0"]), highest(every["x1"]))
    zero_at = math.sqrt(edges[0] * edges[1]) / 1e6
    if not least:
        x = replace(x, ticks=[(zero_at, "0"), *(tick for tick in x.ticks or () if tick[0] >= grain / 1e6)])
    tallest, floor = highest(every["density"]), 0.0
    step = axes.round_down(tallest)
    marks: list[Mark] = []
    ticks: list[tuple[float, str]] = []
    # One panel above the other, on one scale: overlaid bars would mix into a third colour.
    for side, bins in reversed(binned.items()):
        bars = bins.with_columns(y0=floor, y1=floor + pl.col("density"))
        ticks += [(floor + value, units.number(value)) for value in (0, step / 2, step)]
        flags, floor = axes.place_flags(_percentiles(sides[side], zero_at), x, tallest, floor)
        marks = [Boxes(bars, palette.SIDES.get(side, palette.SKY), side, outlined=True), *flags, *marks]
    y = Axis("requests (% per doubling of time)", 0, floor, ticks=ticks)
    return Drawing(title, ["A bar's area is its share of the requests.", *notes], x, y, marks, 170 + 90 * len(sides))


def _bins(times: pl.DataFrame, edges: list[float]) -> pl.DataFrame:
    """Whole milliseconds make bins of unequal width, where a plain count would show peaks that are not there."""
    bins = axes.count_in_bins(times, edges).with_columns(share=pl.col("count") / pl.col("count").sum())
    hover = hover_column(
        [axes.describe_span(low, high), f"{units.counted(count, 'request')} ({units.percent(share)})"]
        for low, high, count, share in bins.select("least", "most", "count", "share").rows()
    )
    return bins.with_columns(hover, density=100 * pl.col("share") / (pl.col("x1") / pl.col("x0")).log(2))


def _percentiles(times: pl.DataFrame, zero_at: float) -> list[tuple[float, str, str]]:
    figures = compute_percentiles(times)
    names: dict[float, list[str]] = {}
    for percent in PERCENTILES:
        names.setdefault(figures[f"p{percent}_s"], []).append(f"p{percent}")
    return [(at or zero_at, f"{', '.join(names[at])}: {units.duration(at)}", palette.INK) for at in names]
