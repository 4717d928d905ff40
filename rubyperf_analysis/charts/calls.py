"""Counts of calls. They are dots on a log scale, where 400 stays readable beside 400,000 and a bar would mislead."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import make_log_scale
from rubyperf_analysis.charts.drawing import Drawing, Rows, View, fit_name
from rubyperf_analysis.charts.marks import Dots, Line, Mark, make_hover
from rubyperf_analysis.charts.rows import describe_top, make_strokes, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.loading.captures import Capture


def draw_counts(capture: Capture, view: View) -> Drawing:
    rows = take_top_rows(capture.rows.filter(pl.col("calls") > 0), view, "it holds no calls")
    failing = pl.col("errors") > 0
    x = make_log_scale("calls", [*rows["calls"], *rows.filter(failing)["errors"]], units.number)
    counts = rows.select("calls", "errors").rows()
    figures = [f"{calls:,} ({errors:,} failed)" if errors else f"{calls:,}" for calls, errors in counts]
    hover = make_hover(
        [name, figure, f"{units.percent(share)} of all calls"]
        for name, figure, share in zip(rows["name"], figures, rows["calls_share"], strict=True)
    )
    rows = rows.with_columns(hover, edge=pl.lit(x.axis.low))
    marks: list[Mark] = [
        Line(make_strokes(rows, "edge", "calls"), palette.PALE, dash="dot", width=1),
        Dots(rows.select("y", "hover", x="calls"), palette.BLUE, "calls" if rows["errors"].sum() else ""),
    ]
    if (failed := rows.filter(failing)).height:
        marks.insert(1, Dots(failed.select("y", "hover", x="errors"), palette.ORANGE, "failed calls", "diamond"))
    name, share = rows.select("name", "calls_share").row(0)
    title = f"{fit_name(name)} makes up {units.percent(share)} of {units.number(capture.totals['calls'])} calls"
    notes = [describe_top(rows.height, capture.rows.height, "name")]
    return Drawing(title, notes, x.axis, Rows(rows["name"].to_list(), figures), marks)
