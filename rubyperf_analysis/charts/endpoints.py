"""Where request time goes: to which endpoints, and to the application or elsewhere."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero, time_unit
from rubyperf_analysis.charts.changes import draw_pairs
from rubyperf_analysis.charts.drawing import (
    Drawing,
    Rows,
    Unavailable,
    View,
    describe_top,
    fit_name,
    highest,
    hover_column,
    stack_bars,
    take_top_rows,
)
from rubyperf_analysis.charts.latency import ENDPOINT
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds.requests.folding import as_shown
from rubyperf_analysis.kinds.requests.tables import KEY
from rubyperf_analysis.loading.captures import Capture

_APP_AND_REST = (
    ("app_s", palette.BLUE, "application server and its queue (upstream time)"),
    ("rest_s", palette.ORANGE, "the rest: nginx, network and client"),
)


def draw_costliest(capture: Capture, view: View) -> Drawing:
    rows = take_top_rows(capture.rows, view).with_columns(name=ENDPOINT)
    lead = rows.row(0, named=True)
    if capture.totals["total_s"]:
        unit, factor = time_unit(lead["total_s"])
        column, label = "total_s", f"total request time ({unit})"
        title = f"{fit_name(lead['name'])} takes {units.percent(lead['time_share'])} of all request time"
    else:
        column, label, factor = "count", "requests", 1
        title = (
            f"{fit_name(lead['name'])} gets {units.percent(lead['count'] / capture.rows['count'].sum())} of requests"
        )
    figures = [
        f"{count:,}" if mean is None else f"{count:,} × {units.duration(mean)}"
        for count, mean in rows.select("count", "mean_s").rows()
    ]
    shown = ("count", "total_s", "p50_s", "p95_s", "p99_s")
    hover = hover_column(
        [row["name"], *(f"{name.removesuffix('_s')}: {units.human(name, row[name])}" for name in shown)]
        for row in rows.to_dicts()
    )
    notes = [
        "The figures are requests × mean time." if column != "count" else "",
        describe_top(rows.height, capture.rows.height, "endpoint"),
    ]
    bars = stack_bars(rows.with_columns(hover), [(column, palette.BLUE, "")], factor)
    x = from_zero(label, highest(rows[column]) * factor)
    return Drawing(title, notes, x, Rows(rows["name"].to_list(), figures), bars)


def draw_traffic_change(change: Change, view: View) -> Drawing:
    old, new = (
        side.rows.select(ENDPOINT.alias("name"), (pl.col("count") / max(len(side.runs), 1)).alias(name))
        for name, side in (("before", change.before), ("after", change.after))
    )
    rows = old.join(new, on="name", how="full", coalesce=True).fill_null(0).with_columns(metric=pl.lit("count"))
    rows = rows.sort(-pl.col("before") - pl.col("after"), "name")
    was, now = (units.number(rows[side].sum()) for side in ("before", "after"))  # type: ignore[arg-type]
    return draw_pairs(f"Requests in a run went from {was} to {now}", [], rows, view, "requests in a run", "endpoint")


def draw_app_time(capture: Capture, view: View) -> Drawing:
    split = _split_app_time(capture)
    rows = take_top_rows(split, view)
    title = f"The application server, with its queue, accounts for {_app_share(split)} of request time"
    return _draw_split(title, [_describe_gaps(split), describe_top(rows.height, split.height, "endpoint")], rows)


def draw_app_time_change(change: Change, view: View) -> Drawing:
    old, new = _split_app_time(change.before), _split_app_time(change.after)
    both = pl.concat([old.with_columns(side=pl.lit("before")), new.with_columns(side=pl.lit("after"))])
    ranked = both.group_by("name").agg(pl.col("total_s").sum()).sort(-pl.col("total_s"), "name")
    shown = take_top_rows(ranked, view, top=8).select("name")
    rows = shown.join(both, on="name", maintain_order="left_right").with_columns(
        name=pl.format("{}: {}", "name", "side"), y=pl.int_range(pl.len())
    )
    title = f"The application server's part of request time went from {_app_share(old)} to {_app_share(new)}"
    return _draw_split(title, [_describe_gaps(both), describe_top(shown.height, ranked.height, "endpoint")], rows)


def _split_app_time(capture: Capture) -> pl.DataFrame:
    counters = as_shown(capture.summary.tables)["endpoints"].select(*KEY, "upstream_timed", "timed_by_upstream")
    rows = capture.rows.join(counters, on=KEY, maintain_order="left").drop_nulls("total_s")
    if not (rows["upstream_timed"].sum() and rows["total_s"].sum()) or rows["timed_by_upstream"].sum():
        raise Unavailable("it takes both times of each request. Log `$request_time $upstream_response_time`")
    # The two clocks round apart, so upstream time can exceed request time by a millisecond.
    part = (pl.col("upstream_s").fill_null(0) / pl.col("total_s")).fill_nan(0).clip(0, 1)
    return rows.with_columns(
        name=ENDPOINT, part=part, app_s=part * pl.col("mean_s"), rest_s=(1 - part) * pl.col("mean_s")
    )


def _app_share(split: pl.DataFrame) -> str:
    return units.percent(split.select((pl.col("part") * pl.col("total_s")).sum() / pl.col("total_s").sum()).item())


def _describe_gaps(split: pl.DataFrame) -> str:
    gaps = int((split["count"] - split["upstream_timed"]).sum())
    return f"With no upstream time logged, {units.counted(gaps, 'request')} went wholly to the rest." if gaps else ""


def _draw_split(title: str, notes: list[str], rows: pl.DataFrame) -> Drawing:
    unit, factor = time_unit(longest := highest(rows["mean_s"]))
    times = [(name, *map(units.duration, both)) for name, *both in rows.select("name", "app_s", "rest_s").rows()]
    hover = hover_column([name, f"application: {app}", f"the rest: {rest}"] for name, app, rest in times)
    return Drawing(
        title,
        ["Endpoints are in order of total time.", *notes],
        from_zero(f"mean time of a request ({unit})", longest * factor),
        Rows(rows["name"].to_list(), [f"{app} + {rest}" for _, app, rest in times]),
        stack_bars(rows.with_columns(hover), _APP_AND_REST, factor),
        is_dull=bool((rows["part"] > 0.95).all()),
    )
