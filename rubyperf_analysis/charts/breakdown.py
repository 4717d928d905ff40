"""Where the time of each action goes, and which of the application's methods grew."""

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero, time_unit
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
from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.sentences import part_words, side_names
from rubyperf_analysis.incidents.breakdown import PARTS

_ACTIONS, _METHODS = 5, 6


def parts(explanation: Explanation, view: View) -> Drawing:
    table, words = explanation.breakdown, part_words(explanation.lead.case)
    names = table.select("endpoint").unique(maintain_order=True)
    shown = take_top_rows(names, view, "it takes a log of requests with their times", top=_ACTIONS)["endpoint"]
    names_of_sides = {column: f": {side}" for column, side in side_names(explanation).items()}
    sides = names_of_sides if "before_s" in table.columns else {"mean_s": ""}
    bars = [
        {"name": fit_name(name, 38) + side, "action": name, **dict(own.select("part", column).rows())}
        for name in shown
        for column, side in sides.items()
        if (own := table.filter(endpoint=name))[column].count()
    ]
    # A sliver would only add to the legend.
    known = [
        part
        for part in PARTS
        if table.filter(pl.col("mean_s") > 0, part=part).height or any(bar.get(part) for bar in bars)
    ]
    rows = pl.DataFrame(bars, dict.fromkeys(("name", "action"), pl.String) | dict.fromkeys(PARTS, pl.Float64))
    hover = hover_column(
        [row["name"], *(f"{words[part]}: {units.duration(row[part])}" for part in known)] for row in rows.to_dicts()
    )
    rows = rows.with_columns(hover, total=pl.sum_horizontal(PARTS), y=pl.int_range(pl.len()))
    unit, factor = time_unit(longest := highest(rows["total"]))
    return Drawing(
        _title(rows.filter(action=shown[0]), words),
        [describe_top(shown.len(), names.height, "action" if explanation.lead.case.knows_actions else "endpoint")],
        from_zero(f"mean time of a request ({unit})", longest * factor),
        Rows(rows["name"].to_list(), list(map(units.duration, rows["total"]))),
        stack_bars(rows, [(part, palette.PARTS[part], words[part]) for part in known], factor),
        is_dull=len(known) < 2 and len(sides) < 2,
    )


def _title(bars: pl.DataFrame, words: dict[str, str]) -> str:
    *earlier, now = bars.fill_null(0).to_dicts()
    name = fit_name(now["action"])
    if not earlier:
        part = max(PARTS, key=lambda each: now[each])
        return (
            f"{name} takes {units.duration(now['total'])} a request, with {units.duration(now[part])} in {words[part]}"
        )
    part = max(PARTS, key=lambda each: abs(now[each] - earlier[0][each]))
    was, later = (units.duration(side[part]) for side in (earlier[0], now))
    return f"In {name}, the time in {words[part]} went from {was} to {later} a request"


def methods(explanation: Explanation, view: View) -> Drawing:
    """The method that a cause names, its callers, and others that moved."""
    profiles = explanation.lead.case.profiles
    if profiles is None:
        raise Unavailable("it takes a profile with stacks. Record stackprof with `raw: true`")
    subjects = [name for cause in (*explanation.causes, *explanation.fixed) for name in cause.subject.split(", ")[::-1]]
    named = pl.col("name").replace_strict(dict.fromkeys(subjects[:1], True), default=False, return_dtype=pl.Boolean)
    table = profiles.shares().sort(
        named, (pl.col("after") - pl.col("before").fill_null(0)).abs(), "name", descending=True
    )
    shown = take_top_rows(table, view, "the profile has none of the application's own frames", top=_METHODS)
    sides = ["before", "after"] if profiles.was else ["after"]
    rows = (
        shown.drop("y")
        .unpivot(sides, index="name")
        .sort(pl.col("name").cast(pl.Enum(shown["name"])), maintain_order=True)
    )
    rows = rows.with_columns(
        hover_column([name, f"{units.percent(share)} of the profile"] for name, _, share in rows.rows()),
        y=pl.int_range(pl.len()),
    )
    marks = [
        box
        for side in sides
        for box in stack_bars(
            rows.filter(variable=side), [("value", palette.SIDES[side], side if len(sides) > 1 else "")], 100
        )
    ]
    lead = shown.row(0, named=True)
    moved = f"went from {units.percent(lead['before'])} to" if profiles.was else "has"
    return Drawing(
        f"{fit_name(lead['name'], 60)} {moved} {units.percent(lead['after'])} of the profile",
        ["The application's own methods and templates, each with all that it calls. Idle threads are left out."],
        from_zero("share of the profile (%)", 100 * highest(rows["value"])),
        Rows(
            [name * (side == sides[0]) for name, side in rows.select("name", "variable").rows()],
            list(map(units.percent, rows["value"])),
        ),
        marks,
    )
