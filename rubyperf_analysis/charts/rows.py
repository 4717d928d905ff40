"""The parts of a chart that has a row for each name: choosing the rows, and drawing them as bars or strokes."""

from collections.abc import Iterable, Sequence
from typing import Literal

import polars as pl

from rubyperf_analysis.charts.axes import choose_time_unit, make_linear_axis
from rubyperf_analysis.charts.drawing import Drawing, Rows, Unavailable, View, find_highest
from rubyperf_analysis.charts.marks import Boxes, make_hover
from rubyperf_analysis.common import units

_DEFAULT_ROWS = 15
_BAR_HEIGHT = 0.7

Part = tuple[str, str, str]
"""A part of a bar: its column, its colour, and its name in the legend."""
Unit = Literal["seconds", "share", "count"]


def take_top_rows(
    table: pl.DataFrame, view: View, lacking: str = "it has no rows", top: int = _DEFAULT_ROWS
) -> pl.DataFrame:
    """The rows to show, each with its `y`. `lacking` says why an empty table gives no chart."""
    if table.is_empty():
        raise Unavailable(lacking)
    return table.head(view.top or top).with_columns(y=pl.int_range(pl.len()))


def describe_top(shown: int, count: int, noun: str) -> str:
    return f"Showing {shown:,} of {units.counted(count, noun)}." if shown < count else ""


def draw_bars(
    title: str,
    notes: Sequence[str],
    measure: str,
    rows: pl.DataFrame,
    parts: Sequence[Part],
    figures: Iterable[str],
    hover: Iterable[Sequence[str]],
    unit: Unit = "seconds",
) -> Drawing:
    """A stacked bar for each row, with its `name` to the left and its figure to the right."""
    longest = find_highest(rows.select(column for column, _, _ in parts).sum_horizontal()) if parts else 0
    symbol, factor = {"seconds": choose_time_unit(longest), "share": ("%", 100.0), "count": ("", 1.0)}[unit]
    x = make_linear_axis(f"{measure} ({symbol})" if symbol else measure, longest * factor)
    bars = stack_bars(rows.with_columns(make_hover(hover), y=pl.int_range(pl.len())), parts, factor)
    return Drawing(title, notes, x, Rows(rows["name"].to_list(), list(figures)), bars)


def draw_bar_groups(
    title: str,
    notes: Sequence[str],
    measure: str,
    rows: pl.DataFrame,
    sides: Sequence[Part],
    hover_line: str,
    unit: Unit,
) -> Drawing:
    """Under each `name`, a bar for each side. `hover_line` may hold `{side}` and `{figure}`."""
    show = units.percent if unit == "share" else units.duration
    bars, figures, hover = [], [], []
    for row in rows.to_dicts():
        for index, (column, _, side) in enumerate(sides):
            bars.append({"name": "" if index else row["name"], column: row[column]})
            figures.append(show(row[column]))
            hover.append([row["name"], hover_line.format(side=side, figure=figures[-1])])
    table = pl.DataFrame(bars, {"name": pl.String, **{column: pl.Float64 for column, _, _ in sides}})
    return draw_bars(title, notes, measure, table, sides, figures, hover, unit)


def stack_bars(table: pl.DataFrame, parts: Sequence[Part], factor: float) -> list[Boxes]:
    """The table has `y`, `hover` and each part's column, which `factor` turns into the unit of the axis."""
    boxes, start, y = [], pl.lit(0.0), pl.col("y")
    for column, colour, name in parts:
        end = start + pl.col(column).fill_null(0) * factor
        part = table.select("hover", x0=start, x1=end, y0=y - _BAR_HEIGHT / 2, y1=y + _BAR_HEIGHT / 2)
        if (part := part.filter(pl.col("x1") > pl.col("x0"))).height:
            boxes.append(Boxes(part, colour, name))
        start = end
    return boxes


def make_strokes(table: pl.DataFrame, start: str, end: str) -> pl.DataFrame:
    """The table of a `Line` with a level stroke at each row's `y`, between the values in two columns."""
    points = [point for x0, x1, y in table.select(start, end, "y").rows() for point in ((x0, y), (x1, y), (None, None))]
    return pl.DataFrame(points, schema={"x": pl.Float64, "y": pl.Float64}, orient="row")
