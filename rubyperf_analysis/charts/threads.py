"""What a timeline adds up to: time in each state, the lengths of waits, and who caused them."""

import polars as pl

from rubyperf_analysis.charts import axes, palette
from rubyperf_analysis.charts.drawing import (
    Axis,
    Boxes,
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
from rubyperf_analysis.charts.latency import verdict_note
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.loading.captures import Capture

STATE_NAMES = {
    "running": "running",
    "wants_gvl": "wants the GVL",
    "gc": "GC",
    "waiting": "waiting (IO, idle)",
    "sleeping": "sleeping",
}
_STATES = [(f"{state}_s", colour, STATE_NAMES[state]) for state, colour in palette.STATES.items()]
_DEFAULT_TIMESLICE_S = 0.1
_BINS_PER_DECADE = 5
_LEAST_BLAME = 0.001


def thread_label(name: str = "thread_name", tid: str = "tid") -> pl.Expr:
    """The tid tells apart the threads of one name."""
    named = pl.col(name).cast(pl.String)
    return pl.coalesce(pl.format("{} ({})", named, tid), named, pl.format("thread {}", tid))


def _add_row_names(rows: pl.DataFrame, name: pl.Expr) -> pl.DataFrame:
    file = pl.col("source").str.replace(r".*[/\\]", "")
    return rows.with_columns(name=pl.format("{}: {}", file, name) if "source" in rows else name)


def draw_states(capture: Capture, view: View) -> Drawing:
    rows = take_top_rows(_add_row_names(capture.rows, thread_label()), view, "it holds no threads")
    waited, ran = (units.duration(capture.totals[name]) for name in ("wants_gvl_s", "running_s"))
    title = f"Threads waited {waited} for the GVL, and ran for {ran}"
    return _draw_state_bars(title, [describe_top(rows.height, capture.rows.height, "thread")], rows, _STATES)


def draw_states_change(change: Change, _: View) -> Drawing:
    sides = {"before": change.before, "after": change.after}
    rows = pl.DataFrame(
        {"name": name, "y": y} | {state: (side.totals[state] or 0) / _runs(side) for state, _, _ in _STATES}
        for y, (name, side) in enumerate(sides.items())
    )
    old, new = map(units.duration, rows["wants_gvl_s"])
    notes = ["All threads of a run together, without idle time.", verdict_note(change)]
    return _draw_state_bars(f"Waiting for the GVL went from {old} to {new}", notes, rows, _STATES[:3])


def _draw_state_bars(title: str, notes: list[str], rows: pl.DataFrame, parts: list[tuple[str, str, str]]) -> Drawing:
    unit, factor = axes.time_unit(longest := highest(rows.select(column for column, _, _ in parts).sum_horizontal()))
    hover = hover_column(
        [row["name"], *(f"{name}: {units.duration(row[column])}" for column, _, name in parts)]
        for row in rows.to_dicts()
    )
    figures = [f"wanted the GVL {units.duration(seconds)}" for seconds in rows["wants_gvl_s"]]
    bars = stack_bars(rows.with_columns(hover), parts, factor)
    return Drawing(
        title, notes, axes.from_zero(f"time ({unit})", longest * factor), Rows(list(rows["name"]), figures), bars
    )


def draw_blame(capture: Capture, view: View) -> Drawing:
    table = next(extra.rows for extra in capture.extras if extra.name == "blame")
    if table is None:
        reason = capture.summary.tables["traces"]["no_blame"][0]
        raise Unavailable(f"blame is withheld. {reason.removesuffix('.')}")
    table = table.with_columns(**{role: thread_label(f"{role}_name", f"{role}_tid") for role in ("victim", "holder")})
    weighty = table if view.top else table.filter(pl.col("seconds") >= _LEAST_BLAME * pl.col("seconds").max())
    rows = take_top_rows(_add_row_names(weighty, pl.col("victim")), view, "no thread waited while another held the GVL")
    unit, factor = axes.time_unit(longest := highest(rows["seconds"]))
    pairs = rows.select("victim", "holder", "seconds").rows()
    hover = hover_column(
        [victim, f"waited {units.duration(seconds)} behind", holder] for victim, holder, seconds in pairs
    )
    victim, holder, seconds = pairs[0]
    return Drawing(
        f"{fit_name(victim)} waited {units.duration(seconds)} behind {fit_name(holder)}",
        [
            "Each row names who wanted the lock, and then who held it.",
            describe_top(rows.height, table.height, "pair"),
        ],
        axes.from_zero(f"time waiting for the GVL ({unit})", longest * factor),
        Rows(list(rows["name"]), [f"{units.duration(time)} behind {fit_name(held, 34)}" for _, held, time in pairs]),
        stack_bars(rows.with_columns(hover), [("seconds", palette.STATES["wants_gvl"], "")], factor),
    )


def draw_waits(capture: Capture, _: View) -> Drawing:
    (bins,) = _bin_waits(capture)
    peak = bins.sort("seconds", "bin").row(-1, named=True)
    share = units.percent(peak["seconds"] / bins["seconds"].sum())
    title = f"{share} of the time waiting for the GVL is in waits of {axes.describe_span(peak['least'], peak['most'])}"
    count, seconds = (100 * pl.col(name) / pl.col(name).sum() for name in ("count", "seconds"))
    bars = [
        Boxes(_half(bins, 0, count), palette.GREY, "share of the waits"),
        Boxes(_half(bins, 1, seconds), palette.STATES["wants_gvl"], "share of the time waited"),
    ]
    return _draw_histogram(title, [f"{units.counted(int(bins['count'].sum()), 'wait')}."], bars, "share (%)")


def draw_waits_change(change: Change, _: View) -> Drawing:
    sides = {"before": change.before, "after": change.after}
    binned = dict(zip(sides, _bin_waits(*sides.values()), strict=True))
    unit, factor = axes.time_unit(max(highest(bins["seconds"]) for bins in binned.values()))
    bars = [
        Boxes(_half(binned[name], index, pl.col("seconds") * factor / _runs(side)), palette.SIDES[name], name)
        for index, (name, side) in enumerate(sides.items())
    ]
    old, new = (
        axes.describe_span(*bins.sort("seconds", "bin").select("least", "most").row(-1)) if bins.height else "none"
        for bins in binned.values()
    )
    title = f"The waits for the GVL that cost the most: {old} before, {new} after"
    return _draw_histogram(title, [verdict_note(change)], bars, f"time waited in a run ({unit})")


def _bin_waits(*captures: Capture) -> list[pl.DataFrame]:
    tables = [capture.summary.tables["waits"].select("count", us="wait_us") for capture in captures]
    if not (longest := highest(pl.concat(tables)["us"])):
        raise Unavailable("no thread waited for the GVL")
    edges = axes.log_bin_edges(max(min(pl.concat(tables)["us"]), 1), longest, _BINS_PER_DECADE)
    return [
        bins.with_columns(hover_column(map(_describe_bin, bins.to_dicts())), y0=0.0)
        for bins in (axes.count_in_bins(table, edges) for table in tables)
    ]


def _runs(capture: Capture) -> int:
    return capture.summary.tables["traces"].height


def _half(bins: pl.DataFrame, index: int, height: pl.Expr) -> pl.DataFrame:
    """The left or the right half of each bin, so that two series stand side by side."""
    start, growth = pl.col("x0"), pl.col("x1") / pl.col("x0")
    left = 0.08 + 0.42 * index
    return bins.with_columns(x0=start * growth**left, x1=start * growth ** (left + 0.42), y1=height)


def _describe_bin(bin: dict[str, int]) -> list[str]:
    lengths = axes.describe_span(bin["least"], bin["most"])
    return [f"{units.counted(bin['count'], 'wait')} of {lengths}", f"about {units.duration(bin['seconds'])} in all"]


def _draw_histogram(title: str, notes: list[str], bars: list[Boxes], measure: str) -> Drawing:
    drawn = pl.concat(each.table for each in bars)
    low, high = min(*drawn["x0"], _DEFAULT_TIMESLICE_S / 2), max(*drawn["x1"], _DEFAULT_TIMESLICE_S * 2)
    x = axes.time_axis("length of one wait", low, high)
    timeslice = [(_DEFAULT_TIMESLICE_S, "default timeslice", palette.INK)]
    flags, height = axes.place_flags(timeslice, x, highest(drawn["y1"]))
    return Drawing(title, [*notes, "Lengths are rounded to two digits."], x, Axis(measure, 0, height), [*bars, *flags])
