"""The whole period in one picture: a heatmap of latency above the traffic, the failures, the CPU and the memory.

The bands share one vertical axis, on which each has a stretch and ticks of its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

import numpy as np
import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import STEPS_S, choose_clock_unit, round_down
from rubyperf_analysis.charts.drawing import Axis, Drawing, Unavailable, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Dots, Heatmap, Label, Line, Mark, Shape, Span, make_hover
from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.story import FEWEST_USUAL, REST, group_slices
from rubyperf_analysis.diagnosis.timeline import list_events
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import AT, IS_FAILURE, WAITED
from rubyperf_analysis.incidents.recording import Recording

_MOST_STEPS, _FEWEST_STEPS = 300, 50
_REQUESTS_IN_STEP = 15
"""With fewer in the usual step, the traffic's line is mostly noise."""
_HEAT_ROWS, _MOST_HOST_LANES, _MOST_EVENTS_IN_HOVER = 16, 4, 4
_SHORTEST_S = 0.001
"""Logs round to a millisecond, and zero has no logarithm."""
_HEAT_PIXELS, _LEAST_LANE_PIXELS, _CURVE_PIXELS, _LABEL_PIXELS, _EVENT_PIXELS, _TICK_PIXELS = 170, 66, 32, 26, 18, 16
_LABEL_COLUMNS = 46
"""The characters that fit across a band on a phone."""
_LEAST_FAILING_TOP = 0.05
"""On a shorter scale, the few failures of any day would look like waves."""
_LAYERS = {False: (palette.BLUE, "", 0.3), True: (palette.VERMILION, "slow or failed in an episode", 0.65)}
"""By whether requests were hit: colour, name and least opacity. A handful that were hit must stand out."""
_Place = float | datetime
_P95 = sentences.take_percentile(pl.col("latency_s"), 0.95)
_BUSY_SHARE = 1 - pl.sum_horizontal("idle_share", "iowait_share", "steal_share")
_EVENT_MARKS: dict[str, tuple[str, Shape]] = {
    "deploy": (palette.GREEN, "diamond"),
    "restart": (palette.PURPLE, "diamond"),
    "lock": (palette.INK, "square"),
    "new message": (palette.VERMILION, "ring"),
}


@dataclass(frozen=True, eq=False)
class _Side:
    """A recording on the horizontal axis. Two sides are of different times, so both then count from their start."""

    name: str
    recording: Recording
    start: float
    step_s: int
    steps: int
    unit_s: int | None
    """Seconds to a unit of the axis, or None for the time of day."""

    @property
    def step(self) -> pl.Expr:
        return ((AT - self.start) // self.step_s).cast(pl.Int64).alias("step")

    def place(self, at: float) -> _Place:
        if self.unit_s:
            return (at - self.start) / self.unit_s
        return datetime.fromtimestamp(at, self.recording.moment(at).tzinfo).replace(tzinfo=None)

    @property
    def edges(self) -> list[_Place]:
        return [self.place(self.start + step * self.step_s) for step in range(self.steps + 1)]


@dataclass(frozen=True, eq=False)
class _Lane:
    """One heatmap, of some of a side's requests."""

    name: str
    side: _Side
    rows: pl.DataFrame
    figures: str = ""


@dataclass(frozen=True, eq=False)
class _Curve:
    """One line in a band below the heatmaps."""

    label: str
    show: Callable[[float], str]
    points: pl.DataFrame
    """`y` by `step`."""
    colour: str = palette.BLUE
    least_top: float = 0.0


@dataclass
class _Stack:
    """Bands from the top down. The vertical axis is in pixels, with zero on top."""

    marks: list[Mark] = field(default_factory=list)
    ticks: list[tuple[float, str]] = field(default_factory=list)
    floor: float = 0.0

    def add_band(self, label: str, left: _Place, pixels: float) -> float:
        """Return the band's floor."""
        self.marks.append(Label(left, self.floor - 0.62 * _LABEL_PIXELS, label, palette.INK))
        self.floor -= _LABEL_PIXELS + pixels
        return self.floor


def draw_overview(explanation: Explanation, _: View) -> Drawing:
    sides, lead = _lay_out_sides(explanation), explanation.lead
    case, now, stack = lead.case, sides[-1], _Stack()
    x = Axis(_describe_axis(now), now.edges[0], max(sides, key=lambda each: each.steps).edges[-1])
    # Rows are numbered within a recording, so those that were hit can be told apart only where one is drawn.
    episodes = [each for each in explanation.episodes if each.case.now.within and not sides[1:]]
    spans = (map(now.place, (each.episode.start, each.episode.end)) for each in episodes if each.episode)
    stack.marks += [Span(start, end, palette.ORANGE, "episode") for start, end in spans]
    _add_events(stack, explanation, now)
    hit = [row for each in episodes for row in each.case.rows.filter(each.case.hit)["row"]]
    has_figures = bool(case.now.within) and not (case.is_queued or lead.case.is_failing)
    lanes = list(_list_lanes(explanation, sides, with_figures=has_figures))
    _add_heatmaps(stack, lanes, WAITED if case.is_queued else pl.col("latency_s"), pl.col("row").is_in(hit), x.low)
    shares = (units.percent(rows.select(IS_FAILURE.mean()).item()) for rows in (case.reference, case.rows))
    failing = "share that fail" + (f": {' → '.join(shares)}" if lead.case.is_failing and case.now.within else "")
    _add_curves(stack, {side: _measure_curves(side, case, failing) for side in sides}, x.low)
    starts = (f"{each.name} at {each.recording.moment(each.start):%F %T %Z}" for each in sides)
    is_unplaced = now.recording.of_kind("series") and not now.recording.readings.table["at"].count()
    with_wait = ", with their wait in the queue" if case.is_queued else ""
    notes = [
        f"That was {sentences.describe_span(lead)}." if case.now.within else "",
        f"The stronger a cell's colour, the more {case.noun}s began then and took that long"
        f"{with_wait}. A step is {sentences.describe_length(now.step_s)}.",
        "What the proxy answered itself is left out." if case.now.answered_by_proxy.height else "",
        f"The logs begin: {', '.join(starts)}." if now.unit_s else "",
        "The hosts' readings have no clock, or are not of the logs' minutes." if is_unplaced else "",
    ]
    y = Axis("", stack.floor - 4, 0.0, ticks=stack.ticks)
    return Drawing(_write_title(explanation), notes, x, y, stack.marks, round(-stack.floor) + 4)


def _write_title(explanation: Explanation) -> str:
    lead, span = explanation.lead, explanation.recording.span
    if lead.case.now.within:
        what, was, now = sentences.choose_lead_figure(lead)
        return f"{what[0].upper()}{what[1:]} went from {was} to {now}"
    if explanation.incident.before or not span:
        return f"The {lead.case.noun}s as the logs go on"
    return f"No episode stands out in the {sentences.describe_length(span[1] - span[0])}"


def _describe_axis(side: _Side) -> str:
    if side.unit_s:
        return f"time since each side's logs began ({'s' if side.unit_s == 1 else 'min'})"
    return f"time of day ({side.recording.moment(side.start):%Z})"


def _lay_out_sides(explanation: Explanation) -> list[_Side]:
    was, now = explanation.recordings
    if now.span is None:
        raise Unavailable("it takes a log of requests or jobs with their times of day, and not a saved summary")
    named = {"before": was, "after": now} if was and was.span and not explanation.lead.case.now.within else {"": now}
    spans = {name: each.span for name, each in named.items() if each.span}
    longest_s = max(end - start for start, end in spans.values())
    requests = now.served(explanation.lead.case.now.stream).height
    steps = min(max(requests / _REQUESTS_IN_STEP, _FEWEST_STEPS), _MOST_STEPS)
    step_s = next((each for each in STEPS_S if each * steps >= longest_s), math.ceil(longest_s / steps))
    unit_s = None if len(named) == 1 else round(1 / choose_clock_unit(longest_s)[1])
    sides = []
    for name, (first, last) in spans.items():
        start = math.floor(first) if unit_s else first // step_s * step_s
        sides.append(_Side(name, named[name], start, step_s, int((last - start) // step_s) + 1, unit_s))
    return sides


def _list_lanes(explanation: Explanation, sides: Sequence[_Side], *, with_figures: bool) -> Iterator[_Lane]:
    case, now = explanation.lead.case, sides[-1]
    stream = case.now.stream
    yield from (_Lane(each.name, each, each.recording.served(stream)) for each in sides[:-1])
    for name, rows in _split_rows(explanation).items():
        sample = [side.filter(rows) for side in (case.reference, case.rows)]
        was, during = (each.select(_P95).item() for each in sample)
        has_figures = with_figures and sample[0].height >= FEWEST_USUAL and None not in (was, during)
        figures = f": p95 {units.duration(was)} → {units.duration(during)}" if has_figures else ""
        own = now.recording.served(stream).filter(rows)
        yield _Lane(", ".join(filter(None, (now.name, name))) or f"all {case.noun}s", now, own, figures)
    for other in sorted({each.case.now.stream for each in explanation.episodes} - {stream}):
        yield _Lane("jobs" if other == "job" else "requests", now, now.recording.served(other))


def _split_rows(explanation: Explanation) -> dict[str, pl.Expr]:
    """A test of rows for each lane: each host where hosts differ, or else those who were hit beside the rest."""
    lead, host = explanation.lead, pl.col("host")
    case = lead.case
    served = case.now.recording.served(case.now.stream)
    hosts = sorted(served["host"].drop_nulls().unique())
    blamed = {name for each in lead.causes for name in each.subject.split(", ")}
    blamed |= {each.value for each in case.slices if each.field == "host" and case.now.within}
    # A proxy that reaches no host logs the name of their group in its place.
    working = set(served.filter(~IS_FAILURE)["host"].drop_nulls().unique())
    if blamed & set(hosts) and working - blamed:
        shown = hosts
        if len(hosts) > _MOST_HOST_LANES:
            shown = [each for each in hosts if each in blamed][: _MOST_HOST_LANES - 1]
        others = {"other or unknown hosts": ~host.is_in(shown).fill_null(False)}
        # A lane without requests is not drawn.
        return {name: host == name for name in shown} | others
    groups = group_slices(case) if case.now.within else {}
    return {name: groups[name][1] for name in (next(iter(groups)), REST)} if groups else {"": pl.lit(True)}


def _add_events(stack: _Stack, explanation: Explanation, side: _Side) -> None:
    """Events of one sort within one step share a mark. Each sort has a line of its own, so that none hides another."""
    events = list_events(explanation)
    for name, (colour, shape) in _EVENT_MARKS.items():
        by_step: dict[float, tuple[float, dict[str, None]]] = {}
        for event in (each for each in events if each.name.startswith(name)):
            lines = f"{side.recording.moment(event.at):%T} {event.host or ''} {event.text}"
            by_step.setdefault((event.at - side.start) // side.step_s, (event.at, {}))[1][lines] = None
        if by_step:
            places = [side.place(at) for at, _ in by_step.values()]
            hover = make_hover(list(lines)[:_MOST_EVENTS_IN_HOVER] for _, lines in by_step.values())
            table = pl.DataFrame({"x": places, "y": stack.floor - _EVENT_PIXELS / 2, "hover": hover})
            stack.marks.append(Dots(table, colour, name, shape))
            stack.floor -= _EVENT_PIXELS


def _add_heatmaps(stack: _Stack, lanes: Sequence[_Lane], seconds: pl.Expr, is_hit: pl.Expr, left: _Place) -> None:
    """All lanes have one scale of time. Each has its own of colour, or a small slice would be too pale to read."""
    power = seconds.cast(pl.Float64).clip(_SHORTEST_S).log10().alias("power")
    every = {lane: lane.rows.select(lane.side.step, power, is_hit=is_hit).drop_nulls() for lane in lanes}
    if not (timed := {lane: rows for lane, rows in every.items() if rows.height}):
        return
    least, most = pl.concat(timed.values()).select(pl.col("power").quantile(0.001, "lower"), top=pl.max("power")).row(0)
    # At least one power of ten lies within the scale, and so it has a tick.
    low = min(least, math.floor(most)) - 0.05
    powers = np.linspace(low, max(most, low + 1) + 0.05, _HEAT_ROWS + 1)
    names = [f"{units.duration(10**a)} to {units.duration(10**b)}" for a, b in pairwise(powers)]
    pixels = max(_HEAT_PIXELS / len(timed), _LEAST_LANE_PIXELS)
    decade = pixels / (powers[-1] - low)
    ticks = range(math.floor(powers[-1]), math.ceil(low) - 1, -math.ceil(_TICK_PIXELS / decade))
    for lane, rows in timed.items():
        floor = stack.add_band(fit_name(lane.name, _LABEL_COLUMNS - len(lane.figures)) + lane.figures, left, pixels)
        stack.ticks += [(floor + (each - low) * decade, units.duration(10.0**each)) for each in ticks]
        heights, bins = (floor + (powers - low) * decade).tolist(), (powers, np.arange(lane.side.steps + 1))
        for was_hit, look in _LAYERS.items():
            if (layer := rows.filter(is_hit=was_hit)).height:
                cells = np.histogram2d(layer["power"].clip(low), layer["step"], bins)[0]
                stack.marks.append(Heatmap(lane.side.edges, heights, cells, names, *look))


def _add_curves(stack: _Stack, found: dict[_Side, Iterator[_Curve]], left: _Place) -> None:
    bands: dict[str, dict[_Side, _Curve]] = {}
    for side, curves in found.items():
        for curve in (each for each in curves if each.points["y"].count() > 1):
            bands.setdefault(curve.label, {})[side] = curve
    for label, band in bands.items():
        first = next(iter(band.values()))
        if not (top := max(find_highest(each.points["y"]) for each in band.values())):
            continue
        floor, top = stack.add_band(label, left, _CURVE_PIXELS), max(top, first.least_top)
        stack.ticks += [(floor, "0"), (floor + round_down(top) / top * _CURVE_PIXELS, first.show(round_down(top)))]
        for side, curve in band.items():
            middles = [side.start + (step + 0.5) * side.step_s for step in curve.points["step"]]
            hover = make_hover(
                ["none" if y is None else curve.show(y), f"{side.recording.moment(at):%F %T}"]
                for at, y in zip(middles, curve.points["y"], strict=True)
            )
            heights = floor + curve.points["y"] / top * _CURVE_PIXELS
            table = pl.DataFrame({"x": list(map(side.place, middles)), "y": heights, "hover": hover})
            colour = palette.SIDES.get(side.name, curve.colour)
            stack.marks.append(Line(table, colour, side.name, width=1.1, marks_points=False))


def _measure_curves(side: _Side, case: Case, failing: str) -> Iterator[_Curve]:
    steps, served = pl.select(step=pl.int_range(side.steps)), side.recording.served(case.now.stream)
    counted = served.group_by(side.step).agg(pl.len(), failed=IS_FAILURE.mean())
    counted = steps.join(counted, on="step", how="left", maintain_order="left")
    # The logs cover only a part of their first step, and of the one in which the last request began.
    first, last = served.select(side.step.min(), last=side.step.max()).row(0)
    whole = counted.filter(pl.col("step").is_between(first, last, closed="none"))
    rates = whole.select("step", y=pl.col("len").fill_null(0) / side.step_s)
    yield _Curve(f"{case.noun}s a second", units.number, rates)
    yield _Curve(failing, _show_share, counted.select("step", y="failed"), palette.VERMILION, _LEAST_FAILING_TOP)
    readings = side.recording.readings.table.with_columns(side.step).join(steps, on="step", how="semi")

    def take_highest(value: pl.Expr, rows: pl.DataFrame) -> pl.DataFrame:
        means = rows.group_by("step", "host", "pid").agg(y=value.mean())
        return means.group_by("step").agg(pl.max("y")).drop_nulls().sort("step")

    if (hosts := readings.drop_nulls("idle_share")).height:
        label = "CPU of the busiest host" if hosts["host"].n_unique() > 1 else "CPU of the host"
        yield _Curve(label, _show_share, take_highest(_BUSY_SHARE, hosts), least_top=1.0)
    else:
        cores = take_highest(pl.col("cpu_cores"), readings)
        yield _Curve("CPU of the busiest process, of one core", _show_share, cores, least_top=1.0)
    sizes = take_highest(pl.col("rss_bytes"), readings.filter("is_ruby"))
    yield _Curve("memory of the largest Ruby process", units.size, sizes)


def _show_share(share: float) -> str:
    return f"{units.number(100 * share)}%"
