"""What the charts with a row for each name share."""

from collections.abc import Iterable, Sequence

import polars as pl

from rubyperf_analysis.charts.drawing import Boxes, Unavailable, View

TOP = 15


def first(table: pl.DataFrame, view: View, lacking: str = "it has no rows", top: int = TOP) -> pl.DataFrame:
    """The rows to show, each with its `y`."""
    if table.is_empty():
        raise Unavailable(lacking)
    return table.head(view.top or top).with_columns(y=pl.int_range(pl.len()))


def hovers(lines: Iterable[Sequence[str]]) -> pl.Series:
    return pl.Series("hover", [list(each) for each in lines], dtype=pl.List(pl.String))


def stacked(table: pl.DataFrame, parts: Sequence[tuple[str, str, str]], factor: float = 1.0) -> list[Boxes]:
    """A bar for each row, in parts that are each a column, a colour and a name. The table has `y` and `hover`."""
    boxes, start = [], pl.lit(0.0)
    for column, colour, name in parts:
        end = start + pl.col(column).fill_null(0) * factor
        part = table.select("hover", x0=start, x1=end, y0=pl.col("y") - 0.35, y1=pl.col("y") + 0.35)
        if (part := part.filter(pl.col("x1") > pl.col("x0"))).height:
            boxes.append(Boxes(part, colour, name))
        start = end
    return boxes


def highest(values: pl.Series) -> float:
    return float(max(values.drop_nulls(), default=0))
