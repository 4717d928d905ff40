"""The state of each thread over time. Where slices are too many to draw, each bin shows its share of each state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import time_unit
from rubyperf_analysis.charts.drawing import (
    Axis,
    Boxes,
    Drawing,
    Mark,
    Rows,
    Unavailable,
    View,
    describe_top,
    fit_name,
    hover_column,
    take_top_rows,
)
from rubyperf_analysis.charts.latency import verdict_note
from rubyperf_analysis.charts.threads import STATE_NAMES, thread_label
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds.timeline import main_holders
from rubyperf_analysis.kinds.timeline.tables import IS_HOLD, IS_WAIT
from rubyperf_analysis.loading.captures import Capture

MOST_SLICES = 8_000
_LANES = 20
_CELLS, _MOST_BINS, _FEWEST_BINS = 4_000, 400, 20
_FINER = 4
"""Bounded by the size of a report, which holds these marks too."""
_LANE = 0.8
_START, _END = pl.col("start_s"), pl.col("end_s")


def draw_lanes(capture: Capture, view: View) -> Drawing:
    return _lanes(capture, view)[0]


def _lanes(capture: Capture, view: View, detail: int = 1) -> tuple[Drawing, float]:
    """Also return how long all threads together waited in the window."""
    events = _events(capture)
    start, end = _window(capture, events, view)
    seen = events.filter(_END.gt(start), _START.lt(end)).with_columns(
        x0=_START.clip(start, end), x1=_END.clip(start, end)
    )
    threads = _busiest_first(seen)
    shown = take_top_rows(threads, view, "no thread is in a known state at that time", top=_LANES)
    slices = seen.join(shown.select("tid", "name", "y"), on="tid", maintain_order="left")
    names_holders = capture.summary.tables["traces"]["no_blame"][0] is None
    notes = [describe_top(shown.height, threads.height, "thread"), "Busy threads come first."]
    is_binned = slices.height > MOST_SLICES * detail
    if not is_binned:
        boxes = _slice_boxes(slices, events if names_holders else None)
    else:
        edges = np.linspace(start, end, min(max(_CELLS // shown.height, _FEWEST_BINS), _MOST_BINS) * detail + 1)
        boxes = _bin_boxes(seen, threads, shown.height, edges, names_holders=names_holders)
        notes.append(
            f"{slices.height:,} slices are binned by {units.duration(edges[1] - edges[0])}: a colour's height is its "
            "share of the bin. A shorter window=(start, end) shows single slices."
        )
    notes += [
        "This trace cannot say who held the lock." if not names_holders else "",
        f"This is the first of {len(capture.locations)} traces." if len(capture.locations) > 1 else "",
    ]
    unit, factor = ("s", 1.0) if end >= 0.1 else time_unit(end)
    # An outline tells one timeslice's wait from the next, but would drown a short slice.
    is_long_wait = IS_WAIT & (pl.col("x1") - pl.col("x0") > (end - start) / 120) & (not is_binned)
    boxes = boxes.with_columns(pl.col("x0", "x1") * factor, outlined=is_long_wait)
    marks = [
        Boxes(part, colour, STATE_NAMES[state], outlined)
        for state, colour in palette.STATES.items()
        for outlined in (False, True)
        if (part := boxes.filter(state=state, outlined=outlined)).height
    ]
    x = Axis(f"time since the trace began ({unit})", start * factor, end * factor)
    y = Rows(shown["name"].to_list(), [f"wanted the GVL {units.duration(seconds)}" for seconds in shown["waited_s"]])
    traced_s = seen.select(pl.col("x1").max() - pl.col("x0").min()).item()
    finer = (lambda: _lanes(capture, view, _FINER)[0].marks) if is_binned else None
    return Drawing(_title(threads, traced_s), notes, x, y, marks, finer=finer), float(threads["waited_s"].sum())


def draw_lanes_change(change: Change, view: View) -> Drawing:
    """The lanes of both sides, one above the other, on one scale."""
    view = replace(view, top=view.top or _LANES // 2)
    if view.window is None:
        longest = max(side.summary.tables["traces"]["duration_ns"][0] for side in (change.before, change.after)) / 1e9
        view = replace(view, window=(0.0, longest))
    (old, was), (new, now) = _lanes(change.before, view), _lanes(change.after, view)
    assert isinstance(old.y, Rows) and isinstance(new.y, Rows)
    lower = pl.col("y0", "y1") + len(old.y.names) + 1

    def join_sides(above: Sequence[Mark], below: Sequence[Mark]) -> list[Mark]:
        return [
            *above,
            *(replace(mark, table=mark.table.with_columns(lower)) for mark in below if isinstance(mark, Boxes)),
        ]

    def finer() -> list[Mark]:
        return join_sides(*(side.finer() if side.finer else side.marks for side in (old, new)))

    names = [*(f"before: {name}" for name in old.y.names), "", *(f"after: {name}" for name in new.y.names)]
    return Drawing(
        f"Waiting for the GVL went from {units.duration(was)} to {units.duration(now)}",
        [
            *(note for note in old.notes if note in new.notes),
            *(f"Before: {note}" for note in old.notes if note and note not in new.notes),
            *(f"After: {note}" for note in new.notes if note and note not in old.notes),
            verdict_note(change),
        ],
        old.x,
        Rows(names, [*old.y.figures, "", *new.y.figures]),
        join_sides(old.marks, new.marks),
        finer=finer if old.finer or new.finer else None,
    )


def _events(capture: Capture) -> pl.DataFrame:
    if capture.is_saved:
        raise Unavailable("a saved summary keeps no events. Name the trace itself")
    one = replace(capture, locations=capture.locations[:1])
    events = one.events(("tid", "thread_name", "state", "start_s", "end_s")).filter(_END > _START)
    if events.is_empty():
        raise Unavailable("it holds no thread in a known state")
    return events


def _window(capture: Capture, events: pl.DataFrame, view: View) -> tuple[float, float]:
    begins, ends = events.select(_START.min(), _END.max()).row(0)
    start, end = view.window or (begins, ends)
    if start >= ends or end <= begins:
        raise UsageError(f"{capture.name}: the window is outside the trace. Choose one from {begins:g} to {ends:g} s.")
    return start, end


def _busiest_first(slices: pl.DataFrame) -> pl.DataFrame:
    length = pl.col("x1") - pl.col("x0")
    threads = slices.group_by("tid").agg(
        pl.col("thread_name").first(), waited_s=length.filter(IS_WAIT).sum(), held_s=length.filter(IS_HOLD).sum()
    )
    busy = (pl.col("waited_s") + pl.col("held_s")).round(9)
    return threads.with_columns(name=thread_label()).sort(-busy, "tid")


def _title(threads: pl.DataFrame, span_s: float) -> str:
    name, waited = threads.sort(-pl.col("waited_s"), maintain_order=True).select("name", "waited_s").row(0)
    if waited < span_s / 100:
        return f"No thread spent even 1% of {units.duration(span_s)} waiting for the GVL"
    return f"{fit_name(name)} spent {waited / span_s:.0%} of {units.duration(span_s)} waiting for the GVL"


def _slice_boxes(slices: pl.DataFrame, events: pl.DataFrame | None) -> pl.DataFrame:
    slices = slices.with_row_index("slice")
    held = {}
    if events is not None:
        waits = main_holders(events, slices.filter(IS_WAIT)).drop_nulls("holder_tid")
        named = waits.select("slice", thread_label("holder_name", "holder_tid"), "held_s").rows()
        held = {index: [f"held by {name} for {units.duration(seconds)}"] for index, name, seconds in named}
    hover = hover_column(
        [name, f"{STATE_NAMES[state]}: {units.duration(end - start)} from {start:.6f} s", *held.get(index, ())]
        for index, name, state, start, end in slices.select("slice", "name", "state", "start_s", "end_s").rows()
    )
    return slices.select("state", "x0", "x1", hover, y0=pl.col("y") - _LANE / 2, y1=pl.col("y") + _LANE / 2)


def _bin_boxes(
    slices: pl.DataFrame, threads: pl.DataFrame, shown: int, edges: NDArray[np.float64], *, names_holders: bool
) -> pl.DataFrame:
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
    for lane, index, bin in zip(*np.nonzero(shares[:shown] >= 0.005), strict=True):
        share, top = shares[lane, index, bin], lane + _LANE / 2 - tops[lane, index, bin] * _LANE
        hover = [names[lane], f"{STATE_NAMES[states[index]]}: {share:.0%} of this bin"]
        if names_holders and states[index] == "wants_gvl":
            others = [other for other in leaders[:, bin] if other != lane and holding[other, bin] > 0]
            hover += [f"of the others, held longest by {names[other]}" for other in others[:1]]
        boxes.append((states[index], edges[bin], edges[bin + 1], hover, top, top + share * _LANE))
    schema = {"state": pl.String, "x0": pl.Float64, "x1": pl.Float64, "hover": pl.List(pl.String)}
    return pl.DataFrame(boxes, schema={**schema, "y0": pl.Float64, "y1": pl.Float64}, orient="row")  # type: ignore[dict-item]
