"""Where a database's time goes, and when its statements were slow."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import make_log_scale
from rubyperf_analysis.charts.drawing import Axis, Drawing, Unavailable, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Dots, make_hover
from rubyperf_analysis.charts.rows import describe_top, draw_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.loading.captures import Capture

_HOVER_COLUMNS = 100
_MOST_DOTS = 2000
"""More hide one another, and slow a report down."""
_LEADING_COLOURS = (palette.BLUE, palette.ORANGE)


def draw_statements(capture: Capture, view: View) -> Drawing:
    table = capture.rows.filter(pl.col("total_s") > 0).rename({"query": "name"})
    rows = take_top_rows(table, view, "it counts no statements")
    figures = [f"{count:,} × {units.duration(mean)}" for count, mean in rows.select("count", "mean_s").rows()]
    hover = ([fit_name(query, _HOVER_COLUMNS), figure] for query, figure in zip(rows["name"], figures, strict=True))
    whole = "the time in slow statements" if capture.summary.meta.get("is_thresholded") else "the database's time"
    title = f"{fit_name(rows['name'][0])} takes {units.percent(rows['time_share'][0])} of {whole}"
    notes = ["The figures are calls × mean time.", describe_top(rows.height, capture.rows.height, "statement")]
    return draw_bars(title, notes, "total time", rows, [("total_s", palette.BLUE, "")], figures, hover)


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
    hover = make_hover(
        [fit_name(query, _HOVER_COLUMNS), units.duration(seconds), f"ended at {end:%H:%M:%S} UTC"]
        for query, seconds, end in calls.select("query", "duration_s", "time").rows()
    )
    dots = calls.select("query", hover, x=(pl.col("time") - first).dt.total_microseconds() / 1e6, y="duration_s")
    leading = capture.rows["query"].head(len(_LEADING_COLOURS)).to_list()
    marks = [Dots(dots.filter(~pl.col("query").is_in(leading)), palette.GREY, "other statements")]
    for place, (each, colour) in enumerate(zip(leading, _LEADING_COLOURS, strict=False), 1):
        marks.append(Dots(dots.filter(query=each), colour, f"{place}. {fit_name(each)}"))
    span_s, count = find_highest(dots["x"]) or 1.0, int(capture.totals["queries"] or 0)
    title = f"The slowest call, of {fit_name(query)}, took {units.duration(longest)}"
    notes = [
        "Each dot is a call, where it ended. Calls that waited for one lock end together.",
        f"Showing the slowest {calls.height:,} of {count:,}." if calls.height < count else "",
    ]
    x = Axis(f"seconds since {first:%Y-%m-%d %H:%M:%S} UTC", -0.02 * span_s, 1.02 * span_s)
    y = make_log_scale("time of a call", dots["y"], units.duration).axis
    return Drawing(title, notes, x, y, [each for each in marks if each.table.height])
