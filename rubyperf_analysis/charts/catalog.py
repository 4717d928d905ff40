"""The list of the charts of a capture or a comparison, and the choice among them of what a user asks for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rubyperf_analysis.charts import calls, changes, profile, queries, requests, series, timeline, timings
from rubyperf_analysis.charts.drawing import Drawing, Unavailable, View
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import CaptureError, UsageError
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.loading.captures import Capture


@dataclass(frozen=True)
class Chart:
    kind: str
    name: str
    alone: Callable[[Capture, View], Drawing] | None
    compared: Callable[[Change, View], Drawing] | None
    options: tuple[str, ...] = ("top",)
    """The fields of `View` that it heeds."""


CHARTS = (
    Chart("requests", "latency", requests.draw_latency, requests.draw_latency_change, ("endpoint",)),
    Chart("requests", "change", None, requests.draw_endpoint_ratios, ("top", "endpoint")),
    Chart("requests", "endpoints", requests.draw_endpoints, requests.draw_endpoints_change),
    Chart("requests", "over-time", requests.draw_percentiles, requests.draw_percentiles_change, ("endpoint",)),
    Chart("requests", "app-time", requests.draw_app_time, requests.draw_app_time_change),
    Chart("calls", "calls", calls.draw_counts, changes.draw_values),
    Chart("calls", "change", None, changes.draw_ratios),
    Chart("timeline", "timeline", timeline.draw_lanes, timeline.draw_lanes_change, ("top", "window")),
    Chart("timeline", "states", timeline.draw_states, None),
    Chart("timeline", "states", None, timeline.draw_states_change, ()),
    Chart("timeline", "waits", timeline.draw_waits, timeline.draw_waits_change, ()),
    Chart("timeline", "blame", timeline.draw_blame, None),
    Chart("timeline", "change", None, changes.draw_ratios),
    Chart("profile", "flame", profile.draw_flame, profile.draw_flame_change, ("focus",)),
    Chart("profile", "frames", profile.draw_frames, changes.draw_values),
    Chart("profile", "change", None, changes.draw_ratios),
    Chart("timings", "timings", timings.draw_times, changes.draw_values),
    Chart("timings", "change", None, changes.draw_ratios),
    Chart("series", "memory", series.draw_memory, series.draw_memory_change, ("top", "limit")),
    Chart("series", "cpu", series.draw_cpu, series.draw_cpu_change),
    Chart("queries", "queries", queries.draw_statements, changes.draw_values),
    Chart("queries", "slowest", queries.draw_slowest, None, ()),
    Chart("queries", "change", None, changes.draw_ratios),
)
"""A kind's default is the first that the capture can give, and that is not dull."""


Subject = Capture | Change
_Offer = tuple[Chart, Callable[[View], Drawing]]
"""A chart, and the function that draws it of one subject."""


def parse_view(
    top: object,
    window: object = None,
    endpoint: object = None,
    focus: str | None = None,
    limit: str | float | None = None,
    **others: object,
) -> View:
    if others:
        raise UsageError(
            f"plot takes no {next(iter(others))}. Its options are {', '.join(vars(View()))} and interactive. "
            "To draw a part, narrow it first, as in `trace.where(since=...).plot()`."
        )
    if top is not None and (isinstance(top, bool) or not isinstance(top, int) or top < 1):
        raise UsageError(f"top is {top!r}. Give the number of rows to show, such as 10.")
    if endpoint is not None and not isinstance(endpoint, str):
        raise UsageError(f"endpoint is {endpoint!r}. Give one name, such as '/search' or 'GET /search'.")
    view = View(top, None, endpoint, focus, None if limit is None else units.parse_quantity(limit, "bytes"))
    if window is None:
        return view
    ends = [units.parse_quantity(end, "seconds") for end in window] if isinstance(window, tuple | list) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise UsageError(f"window is {window!r}. Give a start and a later end in seconds, such as (1.5, 2).")
    return replace(view, window=(ends[0], ends[1]))


def choose_drawing(subjects: Sequence[Subject], name: str | None, view: View) -> Drawing:
    """The chart of that name, or the first that heeds the view, from the first subject that can give it."""
    offers = [offer for subject in subjects for offer in _list_offers(subject)]
    where = _list_captures(subjects[0])[-1].name
    named = [(chart, draw) for chart, draw in offers if name in (None, chart.name)]
    if not named:
        raise UsageError(f"{where}: there is no chart {name!r} of this. Choose from {_list_names(offers)}.")
    if not (heeding := [(chart, draw) for chart, draw in named if view.asked <= set(chart.options)]):
        others = _list_names([(chart, draw) for chart, draw in offers if view.asked <= set(chart.options)])
        taken = [option for chart, _ in named for option in chart.options]
        what = f"the chart {name!r} does not take" if name else "no chart of this takes"
        narrowing = "To narrow a trace, use `where(since=, until=, endpoint=, thread=)`."
        way_out = f"Choose from {others}." if others else narrowing
        raise UsageError(f"{where}: {what} {' with '.join(sorted(view.asked))}. {way_out} {_describe_options(taken)}")
    reasons: dict[str, str] = {}
    dull = []
    for chart, draw in heeding:
        try:
            if not (drawn := draw(view)).is_dull:
                return drawn
            dull.append(drawn)
        except Unavailable as why:
            reasons.setdefault(str(why), chart.name)
    if dull:
        return dull[0]
    raise Unavailable(" ".join([f"{where}:", *(_describe_missing([name], why) for why, name in reasons.items())]))


def refuse_options(name: str, view: View, takes: Sequence[str]) -> None:
    """For a chart that is not in `CHARTS`, such as one of a whole incident."""
    if refused := sorted(view.asked - set(takes)):
        raise UsageError(f"The chart {name!r} does not take {' or '.join(refused)}. {_describe_options(takes)}")


def _describe_options(takes: Sequence[str]) -> str:
    return f"The options here are: {', '.join(dict.fromkeys((*takes, 'interactive')))}."


def draw_all(subject: Subject, without: Sequence[str] = ()) -> tuple[list[Drawing], list[str]]:
    """Return all the charts that can be given, and a sentence on each reason why others cannot."""
    drawings = []
    missing: dict[str, list[str]] = {}
    for chart, draw in (offer for offer in _list_offers(subject) if offer[0].name not in without):
        try:
            drawings.append(draw(View()))
        except Unavailable as why:
            missing.setdefault(str(why), []).append(chart.name)
        except CaptureError as error:
            missing.setdefault(f"{error.name} cannot be read again: {error.cause}", []).append(chart.name)
    reasons = [_describe_missing(names, why) for why, names in missing.items()]
    return [each for each in drawings if not each.is_dull], reasons


def _describe_missing(names: list[str], why: str) -> str:
    return f"No {' or '.join(map(repr, names))} chart can be drawn, because {why}."


def _list_captures(subject: Subject) -> tuple[Capture, ...]:
    return (subject.before, subject.after) if isinstance(subject, Change) else (subject,)


def _list_offers(subject: Subject) -> list[_Offer]:
    charts = [chart for chart in CHARTS if chart.kind == _list_captures(subject)[0].summary.kind]
    if isinstance(subject, Change):
        draws = [(chart, partial(chart.compared, subject)) for chart in charts if chart.compared]
    else:
        draws = [(chart, partial(chart.alone, subject)) for chart in charts if chart.alone]
    return [(chart, partial(_draw_with_caveats, draw, subject)) for chart, draw in draws]


def _draw_with_caveats(draw: Callable[[View], Drawing], subject: Subject, view: View) -> Drawing:
    """A chart gets pasted elsewhere on its own, so it must say itself what it was narrowed to, and what is missing."""
    drawn, summaries = draw(view), [capture.summary for capture in _list_captures(subject)]
    skipped = sum(summary.skipped_lines for summary in summaries)
    caveats = [
        _describe_selection(subject),
        "A capture is incomplete." if any(summary.partial for summary in summaries) else "",
        f"Skipped in reading: {units.counted(skipped, 'line')}." if skipped else "",
    ]
    return replace(drawn, notes=[*drawn.notes, *caveats])


def _describe_selection(subject: Subject) -> str:
    """The halves of a split log differ in their times, which the chart itself shows."""
    first, *others = (capture.options.selection.describe() for capture in _list_captures(subject))
    parts = [part for part in first if all(part in other for other in others)]
    return f"Narrowed: {', '.join(parts)}." if parts else ""


def _list_names(offers: Sequence[_Offer]) -> str:
    return ", ".join(dict.fromkeys(repr(chart.name) for chart, _ in offers))
