"""The charts of a timeline: each thread's states over time and in sum, the lengths of waits, and who caused them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.charts import axes, palette
from rubyperf_analysis.charts.changes import describe_verdict
from rubyperf_analysis.charts.drawing import Axis, Drawing, Rows, Unavailable, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Boxes, Mark, make_hover
from rubyperf_analysis.charts.rows import Part, describe_top, draw_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds.timeline import add_main_holders
from rubyperf_analysis.kinds.timeline.tables import IS_HOLD, IS_WAIT
from rubyperf_analysis.loading.captures import Capture

MOST_SLICES = 8_000
"""More are too slow to draw, so each bin of time then shows its share of each state."""
_DEFAULT_LANES = 20
_MOST_CELLS, _MOST_BINS, _FEWEST_BINS = 4_000, 400, 20
_ZOOM_DETAIL = 4
"""A zoom shows this many times as many bins or slices. More would swell the report, which holds them too."""
_LEAST_BIN_SHARE = 0.005
"""A state with less of a bin would be under a pixel high."""
_LANE_HEIGHT = 0.8
_START, _END = pl.col("start_s"), pl.col("end_s")

_STATE_NAMES = {
    "running": "running",
    "wants_gvl": "wants the GVL",
    "gc": "GC",
    "waiting": "waiting (IO, idle)",
    "sleeping": "sleeping",
}
_STATES = [(f"{state}_s", colour, _STATE_NAMES[state]) for state, colour in palette.STATES.items()]
_DEFAULT_TIMESLICE_S = 0.1
_BINS_PER_DECADE = 5
_LEAST_BLAME_SHARE = 0.001
"""A pair with less than this share of the largest wait would have no visible bar."""


def draw_lanes(capture: Capture, view: View) -> Drawing:
    return _draw_lanes(capture, view)[0]


def _draw_lanes(capture: Capture, view: View, detail: int = 1) -> tuple[Drawing, float]:
    """Also return how long all threads together waited in the window."""
    events = _read_events(capture)
    start, end = _choose_window(capture, events, view)
    seen = events.filter(_END > start, _START < end).with_columns(x0=_START.clip(start, end), x1=_END.clip(start, end))
    threads = _rank_threads(seen)
    shown = take_top_rows(threads, view, "no thread is in a known state at that time", top=_DEFAULT_LANES)
    slices = seen.join(shown.select("tid", "name", "y"), on="tid", maintain_order="left")
    names_holders = capture.summary.tables["traces"]["no_blame"][0] is None
    notes = [describe_top(shown.height, threads.height, "thread"), "Busy threads come first."]
    is_binned = slices.height > MOST_SLICES * detail
    if not is_binned:
        boxes = _place_slices(slices, events if names_holders else None)
    else:
        edges = np.linspace(start, end, min(max(_MOST_CELLS // shown.height, _FEWEST_BINS), _MOST_BINS) * detail + 1)
        boxes = _place_bins(seen, threads, shown.height, edges, names_holders=names_holders)
        notes.append(
            f"{slices.height:,} slices are binned by {units.duration(edges[1] - edges[0])}: a colour's height is its "
            "share of the bin. A shorter window=(start, end) shows single slices."
        )
    notes += [
        "This trace cannot say who held the lock." if not names_holders else "",
        f"This is the first of {len(capture.locations)} traces." if len(capture.locations) > 1 else "",
    ]
    unit, factor = ("s", 1.0) if end >= 0.1 else axes.choose_time_unit(end)
    # An outline tells one timeslice's wait from the next, but would drown a short slice.
    is_long_wait = IS_WAIT & (pl.col("x1") - pl.col("x0") > (end - start) / 120) & (not is_binned)
    boxes = boxes.with_columns(pl.col("x0", "x1") * factor, outlined=is_long_wait)
    marks = [
        Boxes(part, colour, _STATE_NAMES[state], outlined)
        for state, colour in palette.STATES.items()
        for outlined in (False, True)
        if (part := boxes.filter(state=state, outlined=outlined)).height
    ]
    x = Axis(f"time since the trace began ({unit})", start * factor, end * factor)
    y = Rows(shown["name"].to_list(), [f"wanted the GVL {units.duration(seconds)}" for seconds in shown["waited_s"]])
    traced_s = seen.select(pl.col("x1").max() - pl.col("x0").min()).item()
    finer = (lambda: _draw_lanes(capture, view, _ZOOM_DETAIL)[0].marks) if is_binned else None
    return Drawing(_write_lanes_title(threads, traced_s), notes, x, y, marks, finer=finer), float(
        threads["waited_s"].sum()
    )


def draw_lanes_change(change: Change, view: View) -> Drawing:
    """The lanes of both sides, one above the other, on one scale."""
    view = replace(view, top=view.top or _DEFAULT_LANES // 2)
    if view.window is None:
        longest = max(side.summary.tables["traces"]["duration_ns"][0] for side in change.sides.values()) / 1e9
        view = replace(view, window=(0.0, longest))
    (old, was), (new, now) = _draw_lanes(change.before, view), _draw_lanes(change.after, view)
    assert isinstance(old.y, Rows) and isinstance(new.y, Rows)
    lower = pl.col("y0", "y1") + len(old.y.names) + 1

    def join_sides(above: Sequence[Mark], below: Sequence[Mark]) -> list[Mark]:
        moved = (replace(mark, table=mark.table.with_columns(lower)) for mark in below if isinstance(mark, Boxes))
        return [*above, *moved]

    def finer() -> list[Mark]:
        return join_sides(*(side.finer() if side.finer else side.marks for side in (old, new)))

    names = [*(f"before: {name}" for name in old.y.names), "", *(f"after: {name}" for name in new.y.names)]
    title = f"Waiting for the GVL went from {units.duration(was)} to {units.duration(now)}"
    notes = [
        *(note for note in old.notes if note in new.notes),
        *(f"Before: {note}" for note in old.notes if note and note not in new.notes),
        *(f"After: {note}" for note in new.notes if note and note not in old.notes),
        describe_verdict(change),
    ]
    y, marks = Rows(names, [*old.y.figures, "", *new.y.figures]), join_sides(old.marks, new.marks)
    return Drawing(title, notes, old.x, y, marks, finer=finer if old.finer or new.finer else None)


def _read_events(capture: Capture) -> pl.DataFrame:
    if capture.is_saved:
        raise Unavailable("a saved summary keeps no events. Name the trace itself")
    one = replace(capture, locations=capture.locations[:1])
    events = one.events(("tid", "thread_name", "state", "start_s", "end_s")).filter(_END > _START)
    if events.is_empty():
        raise Unavailable("it holds no thread in a known state")
    return events


def _choose_window(capture: Capture, events: pl.DataFrame, view: View) -> tuple[float, float]:
    begins, ends = events.select(_START.min(), _END.max()).row(0)
    start, end = view.window or (begins, ends)
    if start >= ends or end <= begins:
        raise UsageError(f"{capture.name}: the window is outside the trace. Choose one from {begins:g} to {ends:g} s.")
    return start, end


def _rank_threads(slices: pl.DataFrame) -> pl.DataFrame:
    """The busiest first: by the time that they held or wanted the lock."""
    length = pl.col("x1") - pl.col("x0")
    threads = slices.group_by("tid").agg(
        pl.col("thread_name").first(), waited_s=length.filter(IS_WAIT).sum(), held_s=length.filter(IS_HOLD).sum()
    )
    busy = (pl.col("waited_s") + pl.col("held_s")).round(9)
    return threads.with_columns(name=_label_thread()).sort(-busy, "tid")


def _write_lanes_title(threads: pl.DataFrame, span_s: float) -> str:
    name, waited = threads.sort(-pl.col("waited_s"), maintain_order=True).select("name", "waited_s").row(0)
    if waited < span_s / 100:
        return f"No thread spent even 1% of {units.duration(span_s)} waiting for the GVL"
    return f"{fit_name(name)} spent {waited / span_s:.0%} of {units.duration(span_s)} waiting for the GVL"


def _place_slices(slices: pl.DataFrame, events: pl.DataFrame | None) -> pl.DataFrame:
    """A box for each slice. With `events`, the hover of a wait names who held the lock."""
    slices = slices.with_row_index("slice")
    held = {}
    if events is not None:
        waits = add_main_holders(events, slices.filter(IS_WAIT)).drop_nulls("holder_tid")
        named = waits.select("slice", _label_thread("holder_name", "holder_tid"), "held_s").rows()
        held = {index: [f"held by {name} for {units.duration(seconds)}"] for index, name, seconds in named}
    hover = make_hover(
        [name, f"{_STATE_NAMES[state]}: {units.duration(end - start)} from {start:.6f} s", *held.get(index, ())]
        for index, name, state, start, end in slices.select("slice", "name", "state", "start_s", "end_s").rows()
    )
    return slices.select(
        "state", "x0", "x1", hover, y0=pl.col("y") - _LANE_HEIGHT / 2, y1=pl.col("y") + _LANE_HEIGHT / 2
    )


def _place_bins(
    slices: pl.DataFrame, threads: pl.DataFrame, shown: int, edges: NDArray[np.float64], *, names_holders: bool
) -> pl.DataFrame:
    """A stack of boxes for each bin of each of the first `shown` threads, one for each state."""
    states, names = list(palette.STATES), threads["name"].to_list()
    lane_of = {tid: lane for lane, tid in enumerate(threads["tid"])}
    shares = np.zeros((len(names), len(states), len(edges) - 1))
    for (tid, state), own in slices.select("tid", "state", "x0", "x1").group_by("tid", "state"):
        starts, ends = own["x0"].to_numpy(), own["x1"].to_numpy()
        after = np.cumsum(ends - starts)
        # The time in this state so far rises during each slice, and is level between them.
        so_far = np.interp(edges, np.c_[starts, ends].ravel(), np.c_[after - (ends - starts), after].ravel())
        shares[lane_of[tid], states.index(state)] = np.diff(so_far) / np.diff(edges)
    holding = shares[:, states.index("running")] + shares[:, states.index("gc")]
    leaders = np.argsort(-holding, axis=0, kind="stable")[:2]
    tops = np.cumsum(shares[:shown], axis=1)
    boxes = []
    for lane, index, bin in zip(*np.nonzero(shares[:shown] >= _LEAST_BIN_SHARE), strict=True):
        share, top = shares[lane, index, bin], lane + _LANE_HEIGHT / 2 - tops[lane, index, bin] * _LANE_HEIGHT
        hover = [names[lane], f"{_STATE_NAMES[states[index]]}: {share:.0%} of this bin"]
        if names_holders and states[index] == "wants_gvl":
            others = [other for other in leaders[:, bin] if other != lane and holding[other, bin] > 0]
            hover += [f"of the others, held longest by {names[other]}" for other in others[:1]]
        boxes.append((states[index], edges[bin], edges[bin + 1], hover, top, top + share * _LANE_HEIGHT))
    schema = {"state": pl.String, "x0": pl.Float64, "x1": pl.Float64, "hover": pl.List(pl.String)}
    return pl.DataFrame(boxes, schema={**schema, "y0": pl.Float64, "y1": pl.Float64}, orient="row")  # type: ignore[dict-item]


def _label_thread(name: str = "thread_name", tid: str = "tid") -> pl.Expr:
    """The tid tells apart the threads of one name."""
    named = pl.col(name).cast(pl.String)
    return pl.coalesce(pl.format("{} ({})", named, tid), named, pl.format("thread {}", tid))


def _add_row_names(rows: pl.DataFrame, name: pl.Expr) -> pl.DataFrame:
    file = pl.col("source").str.replace(r".*[/\\]", "")
    return rows.with_columns(name=pl.format("{}: {}", file, name) if "source" in rows else name)


def draw_states(capture: Capture, view: View) -> Drawing:
    rows = take_top_rows(_add_row_names(capture.rows, _label_thread()), view, "it holds no threads")
    waited, ran = (units.duration(capture.totals[name]) for name in ("wants_gvl_s", "running_s"))
    title = f"Threads waited {waited} for the GVL, and ran for {ran}"
    return _draw_state_bars(title, [describe_top(rows.height, capture.rows.height, "thread")], rows, _STATES)


def draw_states_change(change: Change, _: View) -> Drawing:
    rows = pl.DataFrame(
        {"name": name} | {state: (side.totals[state] or 0) / _count_traces(side) for state, _, _ in _STATES}
        for name, side in change.sides.items()
    )
    old, new = map(units.duration, rows["wants_gvl_s"])
    notes = ["All threads of a run together, without idle time.", describe_verdict(change)]
    return _draw_state_bars(f"Waiting for the GVL went from {old} to {new}", notes, rows, _STATES[:3])


def _draw_state_bars(title: str, notes: list[str], rows: pl.DataFrame, parts: list[Part]) -> Drawing:
    hover = (
        [row["name"], *(f"{name}: {units.duration(row[column])}" for column, _, name in parts)]
        for row in rows.to_dicts()
    )
    figures = [f"wanted the GVL {units.duration(seconds)}" for seconds in rows["wants_gvl_s"]]
    return draw_bars(title, notes, "time", rows, parts, figures, hover)


def draw_blame(capture: Capture, view: View) -> Drawing:
    table = next(extra.rows for extra in capture.extras if extra.name == "blame")
    if table is None:
        reason = capture.summary.tables["traces"]["no_blame"][0]
        raise Unavailable(f"blame is withheld. {reason.removesuffix('.')}")
    table = table.with_columns(**{role: _label_thread(f"{role}_name", f"{role}_tid") for role in ("victim", "holder")})
    weighty = table if view.top else table.filter(pl.col("seconds") >= _LEAST_BLAME_SHARE * pl.col("seconds").max())
    rows = take_top_rows(_add_row_names(weighty, pl.col("victim")), view, "no thread waited while another held the GVL")
    pairs = [(row["victim"], units.duration(row["seconds"]), row["holder"]) for row in rows.to_dicts()]
    figures = (f"{waited} behind {fit_name(holder, 34)}" for _, waited, holder in pairs)
    hover = ([victim, f"waited {waited} behind", holder] for victim, waited, holder in pairs)
    title = f"{fit_name(pairs[0][0])} waited {pairs[0][1]} behind {fit_name(pairs[0][2])}"
    notes = [
        "Each row names who wanted the lock, and then who held it.",
        describe_top(rows.height, table.height, "pair"),
    ]
    parts = [("seconds", palette.STATES["wants_gvl"], "")]
    return draw_bars(title, notes, "time waiting for the GVL", rows, parts, figures, hover)


def draw_waits(capture: Capture, _: View) -> Drawing:
    (bins,) = _bin_waits(capture)
    peak = bins.sort("seconds", "bin").row(-1, named=True)
    share = units.percent(peak["seconds"] / bins["seconds"].sum())
    title = f"{share} of the time waiting for the GVL is in waits of {axes.describe_span(peak['least'], peak['most'])}"
    count, seconds = (100 * pl.col(name) / pl.col(name).sum() for name in ("count", "seconds"))
    bars = [
        Boxes(_place_in_half_bins(bins, 0, count), palette.GREY, "share of the waits"),
        Boxes(_place_in_half_bins(bins, 1, seconds), palette.STATES["wants_gvl"], "share of the time waited"),
    ]
    return _draw_histogram(title, [f"{units.counted(int(bins['count'].sum()), 'wait')}."], bars, "share (%)")


def draw_waits_change(change: Change, _: View) -> Drawing:
    sides = change.sides
    binned = dict(zip(sides, _bin_waits(*sides.values()), strict=True))
    unit, factor = axes.choose_time_unit(max(find_highest(bins["seconds"]) for bins in binned.values()))
    bars = [
        Boxes(
            _place_in_half_bins(binned[name], index, pl.col("seconds") * factor / _count_traces(side)),
            palette.SIDES[name],
            name,
        )
        for index, (name, side) in enumerate(sides.items())
    ]
    old, new = (
        axes.describe_span(*bins.sort("seconds", "bin").select("least", "most").row(-1)) if bins.height else "none"
        for bins in binned.values()
    )
    title = f"The waits for the GVL that cost the most: {old} before, {new} after"
    return _draw_histogram(title, [describe_verdict(change)], bars, f"time waited in a run ({unit})")


def _bin_waits(*captures: Capture) -> list[pl.DataFrame]:
    tables = [capture.summary.tables["waits"].select("count", us="wait_us") for capture in captures]
    if not (longest := find_highest(pl.concat(tables)["us"])):
        raise Unavailable("no thread waited for the GVL")
    edges = axes.choose_log_bins(max(min(pl.concat(tables)["us"]), 1), longest, _BINS_PER_DECADE)
    return [
        bins.with_columns(make_hover(map(_describe_bin, bins.to_dicts())), y0=0.0)
        for bins in (axes.count_in_bins(table, edges) for table in tables)
    ]


def _count_traces(capture: Capture) -> int:
    return capture.summary.tables["traces"].height


def _place_in_half_bins(bins: pl.DataFrame, index: int, height: pl.Expr) -> pl.DataFrame:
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
    x = axes.make_time_axis("length of one wait", low, high)
    timeslice = [(_DEFAULT_TIMESLICE_S, "default timeslice", palette.INK)]
    flags, height = axes.place_flags(timeslice, x, find_highest(drawn["y1"]))
    return Drawing(title, [*notes, "Lengths are rounded to two digits."], x, Axis(measure, 0, height), [*bars, *flags])
