"""The charts of an incident as a whole, and which of all charts proves its cause."""

from collections.abc import Callable

from rubyperf_analysis.causes import cpu_starvation, memory_growth, slow_query
from rubyperf_analysis.charts import breakdown, clock
from rubyperf_analysis.charts.catalog import Subject, choose_drawing, refuse_options
from rubyperf_analysis.charts.drawing import Drawing, Unavailable, View
from rubyperf_analysis.common.errors import RubyperfError, UsageError
from rubyperf_analysis.diagnosis.explanation import Explanation

_OF_A_CAPTURE = {memory_growth.ID: "memory", cpu_starvation.ID: "cpu"}


def proof(explanation: Explanation, view: View) -> Drawing:
    """The first that can be drawn of the charts that show the leading cause, or else the verdict."""
    incident, case = explanation.incident, explanation.lead.case
    lead = next(iter((*explanation.fixed, *explanation.causes)), None)
    changes = incident.comparison.changes if incident.comparison else ()
    by_verdict = sorted(changes, key=lambda change: change.verdict != explanation.verdict)
    subjects: dict[Subject, set[str]] = {change: {change.before.name, change.after.name} for change in by_verdict}
    subjects |= {capture: {capture.name} for capture in incident.captures}
    sources = set(lead.sources if lead else ())
    ranked = sorted(subjects, key=lambda subject: not subjects[subject] & sources)
    attempts: list[Callable[[], Drawing]] = []
    if lead and lead.id in _OF_A_CAPTURE:
        attempts.append(lambda: choose_drawing(ranked, _OF_A_CAPTURE[lead.id], view))
    if (
        lead
        # A profile of CPU time barely sees the wait for a database, and the log has it whole.
        and lead.id != slow_query.ID
        and (profiles := explanation.lead.case.profiles)
        and lead.subject.split(", ")[-1] in profiles.shares()["name"]
        and lead.subject not in case.actions_now
    ):
        attempts.append(lambda: breakdown.methods(explanation, view))
    if case.knows_actions and (not lead or sources & set(case.sources())):
        attempts.append(lambda: breakdown.parts(explanation, view))
    for attempt in attempts:
        try:
            return attempt()
        except RubyperfError:
            continue
    return choose_drawing(ranked, None, view)


CHARTS: dict[str, Callable[[Explanation, View], Drawing]] = {
    "cause": proof,
    "breakdown": breakdown.parts,
    "clock": clock.incident,
    "methods": breakdown.methods,
}


def named(explanation: Explanation, name: str | None, view: View) -> Drawing:
    if (name or "cause") not in CHARTS:
        choices = ", ".join(map(repr, CHARTS))
        raise UsageError(f"An incident has no chart {name!r}. Choose from {choices}, or plot one of its `traces`.")
    refuse_options(name or "cause", view, () if name == "clock" else ("top",))
    try:
        return CHARTS[name or "cause"](explanation, view)
    except Unavailable as why:
        raise Unavailable(
            f"No {name!r} chart can be drawn, because {why}." if name not in (None, "cause") else str(why)
        ) from None


def telling(explanation: Explanation) -> dict[str, Drawing]:
    """The charts that tell the incident, in order and each once."""
    found: dict[str, Drawing] = {}
    for name in ("cause", "breakdown", "clock"):
        try:
            drawn = CHARTS[name](explanation, View())
        except RubyperfError:
            continue
        if (name == "cause" or not drawn.is_dull) and drawn.title not in (each.title for each in found.values()):
            found[name] = drawn
    return found
