"""A profile's costliest frames."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero
from rubyperf_analysis.charts.drawing import (
    Drawing,
    Rows,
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


def draw_costliest(capture: Capture, view: View) -> Drawing:
    table = capture.rows.filter(pl.col("self_share") > 0)
    file = pl.col("file").str.replace(r".*/", "")
    name = pl.when(pl.col("name").is_duplicated()).then(pl.format("{} ({})", "name", file))
    rows = take_top_rows(table, view, "it holds no samples").with_columns(
        name=pl.coalesce(name, "name"), below=(pl.col("total_share") - pl.col("self_share")).clip(0)
    )
    figures = [
        f"{units.percent(own)} self" + (f", {units.percent(total)} total" if total is not None else "")
        for own, total in rows.select("self_share", "total_share").rows()
    ]
    hover = hover_column(list(filter(None, lines)) for lines in zip(rows["name"], rows["file"], figures, strict=True))
    parts = [("self_share", palette.BLUE, "in the frame itself"), ("below", palette.PALE, "in what it calls")]
    return Drawing(
        f"{fit_name(rows['name'][0])} itself takes {units.percent(rows['self_share'][0])} of the profile",
        [describe_top(rows.height, table.height, "frame")],
        from_zero("share of the profile (%)", 100 * max(highest(rows["total_share"]), highest(rows["self_share"]))),
        Rows(rows["name"].to_list(), figures),
        stack_bars(rows.with_columns(hover), parts, 100),
    )
