"""A comparison's rows, of any kind: as pairs of values, or as ratios with their intervals."""

from collections.abc import Callable
from functools import partial

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import make_log_scale
from rubyperf_analysis.charts.drawing import Drawing, Rows, View, fit_name
from rubyperf_analysis.charts.marks import Dots, Line, Mark, Shape, make_hover, make_vertical_line
from rubyperf_analysis.charts.rows import describe_top, make_strokes, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import (
    HAS_MOVED,
    IS_RATE,
    Change,
    Row,
    format_interval,
    format_ratio,
    name_metric,
)

_NOTHING_IN_COMMON = "the two sides have nothing measured in common"
_VERDICT_MARKS: dict[str, tuple[str, Shape]] = {
    "worse": (palette.VERMILION, "square"),
    "better": (palette.BLUE, "circle"),
    "same": (palette.INK, "circle"),
    "inconclusive": (palette.GREY, "ring"),
}


def _describe_move(row: Row) -> str:
    return " → ".join(units.human(row["metric"], row[side]) for side in ("before", "after"))


def _describe_move_and_ratio(row: Row) -> str:
    return _describe_move(row) + (f" ({format_ratio(row['ratio'])})" if row["ratio"] is not None else "")


def draw_values(change: Change, view: View) -> Drawing:
    rows = change.rows.filter(~IS_RATE)
    # An axis has one unit, so where rows have both calls and times, only the times are drawn.
    if (times := rows.filter(pl.col("metric").str.ends_with("_s"))).height:
        rows = times
    rows = _add_row_names(change, rows)
    if rows["metric"].is_in(["calls"]).all():
        # The change comes first, and then the busiest calls, not those that wobbled.
        rows = rows.sort(~HAS_MOVED, -pl.when(HAS_MOVED).then("change_share").otherwise("after"), maintain_order=True)
    measure = _name_measure(change, next(iter(rows["metric"]), ""))
    title, notes = write_headline(change, rows)
    return draw_pairs(title, notes, rows, view, measure, change.members)


def draw_pairs(title: str, notes: list[str], table: pl.DataFrame, view: View, measure: str, noun: str) -> Drawing:
    """Two dots for each row of `name`, `metric`, `before` and `after`."""
    rows = take_top_rows(table, view, _NOTHING_IN_COMMON)
    x = make_log_scale(measure, [*rows["before"], *rows["after"]], partial(units.human, rows["metric"][0]))
    rows = rows.with_columns(make_hover(map(_write_hover, rows.to_dicts())), x0=x.place("before"), x1=x.place("after"))
    marks: list[Mark] = [
        Line(make_strokes(rows, "x0", "x1"), palette.PALE, width=2.5),
        Dots(rows.select("y", "hover", x="x0"), palette.SIDES["before"], "before", "diamond"),
        Dots(rows.select("y", "hover", x="x1"), palette.SIDES["after"], "after"),
    ]
    return Drawing(title, [*notes, describe_top(rows.height, table.height, noun)], x.axis, _list_rows(rows), marks)


def draw_ratios(change: Change, view: View, is_wanted: pl.Expr | bool = True) -> Drawing:
    table = _add_row_names(change, change.rows.filter(is_wanted))
    rows = take_top_rows(table, view, _NOTHING_IN_COMMON, top=20)
    ends = [value for name in ("ratio", "ratio_low", "ratio_high") for value in rows[name] if value]
    # One wide interval must not squeeze all the others into a point.
    points = [1.0, *filter(None, rows["ratio"])]
    least, most = max(min([0.8, *ends]), min(points) / 10), min(max([1.25, *ends]), max(points) * 10)
    x = make_log_scale("after ÷ before", [least, most, *rows["ratio"]], format_ratio)
    rows = rows.with_columns(
        make_hover(map(_write_hover, rows.to_dicts())),
        x=x.place("ratio"),
        x0=pl.col("ratio_low").clip(x.axis.low, x.axis.high),
        x1=pl.col("ratio_high").fill_null(x.axis.high).clip(x.axis.low, x.axis.high),
    )
    marks: list[Mark] = [make_vertical_line(1.0, -0.5, rows.height - 0.5, palette.QUIET)]
    for verdict, (colour, shape) in _VERDICT_MARKS.items():
        if (part := rows.filter(verdict=verdict)).height:
            marks.append(Line(make_strokes(part.drop_nulls("x0"), "x0", "x1"), colour))
            marks.append(Dots(part.select("x", "y", "hover"), colour, verdict, shape))
    title, notes = write_headline(change, table, _describe_move_and_ratio)
    notes += [
        "Lines are 95% intervals; one that reaches the edge goes on beyond it.",
        "A row that was 0 before has no ratio." if rows["ratio"].has_nulls() else "",
        describe_top(rows.height, table.height, "row"),
    ]
    return Drawing(title, notes, x.axis, _list_rows(rows), marks)


def write_headline(
    change: Change, rows: pl.DataFrame, moved: Callable[[Row], str] = _describe_move
) -> tuple[str, list[str]]:
    """Return a title and its notes. It gives the verdict, the total where that decides it, and the row that leads."""
    totals = change.overall.filter(~IS_RATE).head(1).to_dicts()
    leads = rows.filter(HAS_MOVED if change.verdict == "mixed" else pl.col("verdict") == change.verdict)
    has_lead = change.verdict not in ("same", "inconclusive") or not totals
    parts = [f"{fit_name(row['name'])} {moved(row)}" for row in leads.head(int(has_lead)).to_dicts()]
    notes = []
    if totals and change.total_decides:
        parts.insert(0, f"{_name_measure(change, totals[0]['metric'])} {moved(totals[0])}")
    elif totals and parts:
        notes = [f"The mean at an equal traffic mix: {moved(totals[0])}."]
    elif totals:
        parts = [f"the mean at an equal traffic mix {moved(totals[0])}"]
    return ": ".join(filter(None, [change.verdict.capitalize(), "; ".join(parts)])), notes


def _name_measure(change: Change, metric: str) -> str:
    return change.subject if change.total_decides and not metric.startswith("self_") else name_metric(metric)


def _add_row_names(change: Change, rows: pl.DataFrame) -> pl.DataFrame:
    """A name is the row's key, and its metric too where a key can have several."""
    has_several = (change.subject and not change.total_decides) or rows["metric"].n_unique() > 1
    metrics = [pl.Series(map(name_metric, rows["metric"]), dtype=pl.String)] if has_several else []
    key = pl.col(change.key).cast(pl.String).fill_null("None")
    return rows.with_columns(name=pl.concat_str(key, *metrics, separator=" "))


def _list_rows(rows: pl.DataFrame) -> Rows:
    return Rows(rows["name"].to_list(), list(map(_describe_move, rows.to_dicts())))


def _write_hover(row: Row) -> list[str]:
    lines = [row["name"], _describe_move(row)]
    if "verdict" in row:
        lines.append(f"{row['verdict']}: {format_ratio(row['ratio'])}, interval {format_interval(row)}")
    return lines


def describe_verdict(change: Change) -> str:
    return f"Overall verdict: {change.verdict}."
