"""Where a database's time goes, and when its statements were slow."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero, log_scale, time_unit
from rubyperf_analysis.charts.drawing import (
    Axis,
    Dots,
    Drawing,
    Mark,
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
from rubyperf_analysis.common import units
from rubyperf_analysis.loading.captures import Capture

_HOVER_COLUMNS = 100
_MOST_DOTS = 2000
"""More hide one another, and slow a report down."""
_LEADING_COLOURS = (palette.BLUE, palette.ORANGE)


def draw_costliest(capture: Capture, view: View) -> Drawing:
    rows = take_top_rows(capture.rows.filter(pl.col("total_s") > 0), view, "it counts no statements")
    unit, factor = time_unit(longest := highest(rows["total_s"]))
    figures = [f"{count:,} × {units.duration(mean)}" for count, mean in rows.select("count", "mean_s").rows()]
    hover = hover_column(
        [fit_name(query, _HOVER_COLUMNS), figure] for query, figure in zip(rows["query"], figures, strict=True)
    )
    query, share = rows.select("query", "time_share").row(0)
    whole = "the time in slow statements" if capture.summary.meta.get("is_thresholded") else "the database's time"
    return Drawing(
        f"{fit_name(query)} takes {units.percent(share)} of {whole}",
        ["The figures are calls × mean time.", describe_top(rows.height, capture.rows.height, "statement")],
        from_zero(f"total time ({unit})", longest * factor),
        Rows(rows["query"].to_list(), figures),
        stack_bars(rows.with_columns(hover), [("total_s", palette.BLUE, "")], factor),
    )


def draw_slowest(capture: Capture, _: View) -> Drawing:
    """Each call is a dot where it ended, so those that waited for one lock stand in a column."""
    if capture.is_saved or capture.summary.tables["latencies"].is_empty():
        raise Unavailable("it takes a log with the time of each statement")
    is_timed = (pl.col("event") == "statement") & pl.col("time").is_not_null() & (pl.col("duration_s") > 0)
    batches = capture.event_batches(["event", "time", "duration_s", "query"])
    calls = pl.concat(batch.filter(is_timed).top_k(_MOST_DOTS, by="duration_s") for batch in batches)
    calls = calls.sort("duration_s", "time", descending=True).head(_MOST_DOTS)
    if calls.is_empty():
        raise Unavailable("its statements have no times")
    first, query, longest = calls.select(pl.col("time").min(), pl.col("query", "duration_s").first()).row(0)
    hover = hover_column(
        [fit_name(query, _HOVER_COLUMNS), units.duration(seconds), f"ended at {end:%H:%M:%S} UTC"]
        for query, seconds, end in calls.select("query", "duration_s", "time").rows()
    )
    dots = calls.select("query", hover, x=(pl.col("time") - first).dt.total_microseconds() / 1e6, y="duration_s")
    leading = capture.rows["query"].head(len(_LEADING_COLOURS)).to_list()
    groups = [
        (dots.filter(~pl.col("query").is_in(leading)), palette.GREY, "other statements"),
        *(
            (dots.filter(query=each), colour, f"{place}. {fit_name(each)}")
            for place, (each, colour) in enumerate(zip(leading, _LEADING_COLOURS, strict=False), 1)
        ),
    ]
    marks: list[Mark] = [Dots(table.drop("query"), colour, name) for table, colour, name in groups if table.height]
    span_s = highest(dots["x"]) or 1.0
    count = int(capture.totals["queries"] or 0)
    return Drawing(
        f"The slowest call, of {fit_name(query)}, took {units.duration(longest)}",
        [
            "Each dot is a call, where it ended. Calls that waited for one lock end together.",
            f"Showing the slowest {calls.height:,} of {count:,}." if calls.height < count else "",
        ],
        Axis(f"seconds since {first:%Y-%m-%d %H:%M:%S} UTC", -0.02 * span_s, 1.02 * span_s),
        log_scale("time of a call", dots["y"], units.duration).axis,
        marks,
    )
