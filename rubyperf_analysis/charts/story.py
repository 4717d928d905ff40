"""The charts of an incident as a whole, and which of all charts proves its cause."""

import contextlib
from collections.abc import Callable

from rubyperf_analysis.causes import cpu_starvation, memory_growth, slow_query
from rubyperf_analysis.charts import breakdown, overview
from rubyperf_analysis.charts.catalog import Subject, choose_drawing, refuse_options
from rubyperf_analysis.charts.drawing import Drawing, Unavailable, View
from rubyperf_analysis.common.errors import RubyperfError, UsageError
from rubyperf_analysis.comparing.results import CHANGED, sort_by_verdict
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.sentences import write_headline

_CHARTS_BY_CAUSE = {memory_growth.ID: "memory", cpu_starvation.ID: "cpu"}
"""The causes that a capture's own chart shows best, each with the name of that chart."""
_INNER_KINDS = ("queries", "profile", "calls", "timeline")
"""The kinds of capture that look inside a request."""


def draw_cause(explanation: Explanation, view: View) -> Drawing:
    """The first that can be drawn of the charts that show the leading cause, or else the verdict."""
    incident, case = explanation.incident, explanation.lead.case
    lead = next(iter((*explanation.fixed, *explanation.causes)), None)
    changes = incident.comparison.changes if incident.comparison else ()
    by_verdict = sort_by_verdict(changes, explanation.verdict)
    subjects: dict[Subject, set[str]] = {change: {change.before.name, change.after.name} for change in by_verdict}
    subjects |= {capture: {capture.name} for capture in incident.captures}
    sources = set(lead.sources if lead else ())
    ranked = sorted(subjects, key=lambda subject: not subjects[subject] & sources)
    attempts: list[Callable[[], Drawing]] = []
    if lead and lead.id in _CHARTS_BY_CAUSE:
        attempts.append(lambda: choose_drawing(ranked, _CHARTS_BY_CAUSE[lead.id], view))
    is_method = lead and case.profiles and lead.subject.split(", ")[-1] in case.profiles.shares()["name"]
    # A profile of CPU time barely sees the wait for a database, and the log has it whole.
    if lead and is_method and lead.id != slow_query.ID and lead.subject not in case.actions_now:
        attempts.append(lambda: breakdown.draw_methods(explanation, view))
    # Only the application's own log splits a request's time. Without it, a trace or the database's log shows more.
    inner = [each for each in incident.captures if each.name in sources and each.summary.kind in _INNER_KINDS]
    if inner and not (case.knows_database and sources & set(case.sources())):
        names = {each.name for each in inner}
        attempts.append(lambda: choose_drawing([each for each in ranked if subjects[each] & names], None, view))
    if case.rows.height:
        attempts.append(lambda: breakdown.draw_parts(explanation, view))
    for attempt in attempts:
        with contextlib.suppress(RubyperfError):
            return attempt()
    return choose_drawing(ranked, None, view)


def draw_change(explanation: Explanation, view: View) -> Drawing:
    comparison = explanation.incident.comparison
    if comparison is None:
        raise Unavailable("it takes an earlier side, given as `before`")
    return choose_drawing(sort_by_verdict(comparison.changes, comparison.verdict), "change", view)


CHARTS: dict[str, Callable[[Explanation, View], Drawing]] = {
    "overview": overview.draw_overview,
    "who": breakdown.draw_slices,
    "breakdown": breakdown.draw_parts,
    "methods": breakdown.draw_methods,
    "cause": draw_cause,
    "change": draw_change,
    "clock": overview.draw_overview,
}


def draw_chart(explanation: Explanation, name: str | None, view: View) -> Drawing:
    """With no name, it is the overview of an episode, and otherwise the chart of the cause."""
    chosen = name or ("overview" if explanation.lead.case.now.within and not view.asked else "cause")
    if chosen not in CHARTS:
        choices = ", ".join(map(repr, CHARTS))
        raise UsageError(f"An incident has no chart {name!r}. Choose from {choices}, or plot one of its `traces`.")
    refuse_options(chosen, view, () if CHARTS[chosen] is overview.draw_overview else ("top",))
    try:
        return CHARTS[chosen](explanation, view)
    except Unavailable as why:
        if chosen == "cause":  # Its message names the charts that were tried.
            raise
        raise Unavailable(f"No {chosen!r} chart can be drawn, because {why}.") from None


def _choose_lead(explanation: Explanation) -> str:
    """The chart that has the headline's figures."""
    case, comparison = explanation.lead.case, explanation.incident.comparison
    if case.now.within or not (explanation.causes or comparison):
        return "overview"
    if not case.rows.height:
        return "cause"
    is_verdict = explanation.verdict in CHANGED and write_headline(explanation).is_verdict
    return "change" if is_verdict else "breakdown"


def choose_charts(explanation: Explanation) -> dict[str, Drawing]:
    """The charts that tell the incident, each once. The first shows the headline's figures."""
    found: dict[str, Drawing] = {}
    for name in dict.fromkeys((_choose_lead(explanation), "who", "breakdown", "cause", "overview")):
        if name == "cause" and found and not (explanation.causes or explanation.fixed):
            continue
        try:
            drawn = CHARTS[name](explanation, View())
        except RubyperfError:
            continue
        if (name == "cause" or not drawn.is_dull) and drawn.key not in (each.key for each in found.values()):
            found[name] = drawn
    return found
