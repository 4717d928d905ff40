"""Named measurements, with whatever spread the tool reported."""

import polars as pl

from rubyperf_analysis import units
from rubyperf_analysis.captures import Capture
from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero, log_scale, time_unit
from rubyperf_analysis.charts.drawing import Dots, Drawing, Line, Mark, Rows, View, strokes
from rubyperf_analysis.charts.rows import first, highest, hovers, stacked
from rubyperf_analysis.charts.text import fitted, top_of
from rubyperf_analysis.kinds.timings import PERCENTILES

_WIDEST_LINEAR = 100


def times(capture: Capture, view: View) -> Drawing:
    table = _readings(capture.rows)
    rows = first(table, view, "it holds no times")
    figures = [
        units.duration(value) + f" ± {units.duration(spread)}" * bool(spread)
        for value, spread in rows.select("value", "stddev_s").rows()
    ]
    value, spread = pl.col("value"), pl.col("stddev_s")
    rows = rows.with_columns(hovers(zip(rows["name"], figures, strict=True)), low=value - spread, high=value + spread)
    marks: list[Mark]
    longest = max(highest(rows["value"]), highest(rows["high"]))
    if longest > _WIDEST_LINEAR * min(filter(None, rows["value"]), default=longest):
        scale = log_scale("time", [*rows["value"], *rows["high"]], units.duration)
        x, factor, marks = scale.axis, 1.0, [Dots(rows.select("y", "hover", x=scale.place("value")), palette.BLUE)]
    else:
        unit, factor = time_unit(longest)
        x, marks = from_zero(f"time ({unit})", longest * factor), [*stacked(rows, [("value", palette.SKY, "")], factor)]
    whiskers = rows.drop_nulls("low").with_columns((pl.col("low", "high") * factor).clip(x.low))
    marks.append(Line(strokes(whiskers, ("low", "y"), ("high", "y")), palette.INK))
    (name, most), (other, least) = (table.select("name", "value").row(index) for index in (0, -1))
    title = f"{fitted(name)} takes {units.duration(most)}"
    title += f", and {fitted(other)} {units.duration(least)}" * (table.height > 1 and not table["source"].count())
    notes = [
        "Times are means, unless a name says otherwise.",
        "Lines reach one standard deviation each way." * bool(whiskers.height),
        "A line's time includes what it calls, so rows overlap." * bool(table["source"].count()),
        top_of(rows.height, table.height, "row"),
    ]
    return Drawing(title, notes, x, Rows(rows["name"].to_list(), figures), marks)


def _readings(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each mean, followed by its percentiles where they fit or are all there is."""
    numbered = rows.with_row_index("rank")
    parts = [numbered.select("rank", "name", "source", "stddev_s", value="mean_s")]
    for column in PERCENTILES:
        named = pl.format(f"{{}} {column.removesuffix('_s')}", "name").alias("name")
        wanted = numbered.filter((pl.len() == 1) | pl.col("mean_s").is_null())
        parts.append(wanted.select("rank", named, "source", value=column))
    return pl.concat(parts, how="diagonal").drop_nulls("value").sort("value", descending=True, maintain_order=True)
