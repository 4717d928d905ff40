"""Named measurements, with whatever spread the tool reported."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import choose_time_unit, make_linear_axis, make_log_scale
from rubyperf_analysis.charts.drawing import Drawing, Rows, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Dots, Line, Mark, make_hover
from rubyperf_analysis.charts.rows import describe_top, make_strokes, stack_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.timings import PERCENTILES
from rubyperf_analysis.loading.captures import Capture

_WIDEST_LINEAR_RATIO = 100
"""Times that differ by a greater ratio get a log scale, since the shortest bar would not show."""


def draw_times(capture: Capture, view: View) -> Drawing:
    table = _list_times(capture.rows)
    rows = take_top_rows(table, view, "it holds no times")
    figures = [
        units.duration(value) + (f" ± {units.duration(spread)}" if spread else "")
        for value, spread in rows.select("value", "stddev_s").rows()
    ]
    value, spread = pl.col("value"), pl.col("stddev_s")
    hover = make_hover(zip(rows["name"], figures, strict=True))
    rows = rows.with_columns(hover, low=value - spread, high=value + spread)
    marks: list[Mark]
    longest = max(find_highest(rows["value"]), find_highest(rows["high"]))
    if longest > _WIDEST_LINEAR_RATIO * min(filter(None, rows["value"]), default=longest):
        scale = make_log_scale("time", [*rows["value"], *rows["high"]], units.duration)
        x, factor, marks = scale.axis, 1.0, [Dots(rows.select("y", "hover", x=scale.place("value")), palette.BLUE)]
    else:
        unit, factor = choose_time_unit(longest)
        x = make_linear_axis(f"time ({unit})", longest * factor)
        marks = [*stack_bars(rows, [("value", palette.SKY, "")], factor)]
    whiskers = rows.drop_nulls("low").with_columns((pl.col("low", "high") * factor).clip(x.low))
    marks.append(Line(make_strokes(whiskers, "low", "high"), palette.INK))
    notes = [
        "Times are means, unless a name says otherwise." if capture.rows.height > 1 else "",
        "Lines reach one standard deviation each way." if whiskers.height else "",
        "A line's time includes what it calls, so rows overlap." if table["source"].count() else "",
        describe_top(rows.height, table.height, "row"),
    ]
    return Drawing(_write_title(capture, table), notes, x, Rows(rows["name"].to_list(), figures), marks)


def _write_title(capture: Capture, table: pl.DataFrame) -> str:
    readings = [(fit_name(name), units.duration(value)) for name, value in table.select("name", "value").rows()]
    if capture.rows.height == 1:
        ends = readings[:1] + readings[1:][-1:]
        return f"{fit_name(capture.rows['name'][0], 60)}: {', '.join(map(' '.join, ends))}"
    slowest = "{} takes {}".format(*readings[0])
    return slowest if table["source"].count() else "{}, and {} {}".format(slowest, *readings[-1])


def _list_times(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each name. A lone one gets a row for its mean and for each percentile."""
    if rows.height == 1:
        parts = [rows.select("source", "stddev_s", name=pl.lit("mean"), value="mean_s")]
        parts += [rows.select(name=pl.lit(column.removesuffix("_s")), value=column) for column in PERCENTILES]
        return pl.concat(parts, how="diagonal").drop_nulls("value")
    name = pl.when(pl.col("mean_s").is_null()).then(pl.format("{} p50", "name")).otherwise("name")
    table = rows.select("source", "stddev_s", name=name, value=pl.coalesce("mean_s", "p50_s")).drop_nulls("value")
    return table.sort("value", descending=True, maintain_order=True)
