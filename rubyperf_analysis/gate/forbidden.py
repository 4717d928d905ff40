"""Holds captures to the findings that a check forbids. Silence passes only where the captures could have shown one."""

from collections.abc import Iterator, Sequence

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.causes.base import Cause
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.diagnosis.incident import Incident, build_incident
from rubyperf_analysis.gate.outcome import Ruling
from rubyperf_analysis.incidents.episodes import can_hold_episodes


def judge_findings(names: Sequence[str], incident: Incident) -> Iterator[Ruling]:
    """What the trace shows by itself decides, so the baseline is left out."""
    explanation = Explanation(build_incident(incident.captures) if incident.before else incident)
    return (_judge_cause(CAUSES[name], explanation) for name in names)


def _judge_cause(cause: Cause, explanation: Explanation) -> Ruling:
    alone = explanation.incident.diagnosis
    if found := [finding for finding in alone.findings if finding.id == cause.id]:
        return _fail(found[0], is_shown_elsewhere=True)
    is_ruled_out = cause.id in alone.ruled_out
    if cause.explain or cause.inspect:
        # A mere suspicion falls where a capture rules the cause out.
        together = (each for each in (*explanation.causes, *explanation.standing) if each.id == cause.id)
        if found := [each for each in together if each.confidence == "confirmed" or not is_ruled_out]:
            return _fail(found[0], is_shown_elsewhere=False)
        is_ruled_out = is_ruled_out or _is_ruled_out_together(cause, explanation)
    if is_ruled_out:
        return Ruling("passed", f"{cause.id} is ruled out.")
    return _explain_silence(cause, explanation.incident)


def _fail(finding: Finding, *, is_shown_elsewhere: bool) -> Ruling:
    """A failed check lists the findings of single captures anyway, so only another finding is added as evidence."""
    where = f" in {', '.join(finding.sources)}" if finding.sources else ""
    sentence = f"{finding.id} is forbidden, and is {finding.confidence}{where}."
    return Ruling("failed", sentence, () if is_shown_elsewhere else (finding,))


def _is_ruled_out_together(cause: Cause, explanation: Explanation) -> bool:
    if explanation.episodes:
        return all(cause.id in account.dismissals for account in explanation.episodes)
    if cause.inspect or cause.checks:
        return any(cause.id in account.dismissals for account in explanation.all_along)
    # It shows only as an episode, and a log that is long enough to have one has none.
    return any(can_hold_episodes(explanation.recording.served(stream)) for stream in explanation.recording.streams)


def _explain_silence(cause: Cause, incident: Incident) -> Ruling:
    captures = incident.captures
    capture = next((each for each in captures if cause.id in diagnose_capture(each).not_checked), captures[0])
    diagnosis = diagnose_capture(capture)
    if why := diagnosis.not_checked.get(cause.id):
        reason = f"{why.reason}. Use a capture that could, or take it out of forbid"
    elif not cause.checks and any(each.summary.kind == "requests" for each in captures):
        reason = "these logs neither show it nor rule it out. docs/findings.md says which captures it takes"
    else:
        checked = ", ".join(sorted({*diagnosis.ruled_out, *(each.id for each in diagnosis.findings)}))
        others = f", or forbid {checked}" if checked else ""
        reason = f"it is not looked for in this {capture.title}. Use another capture{others}"
    return Ruling("error", f"{capture.name}: this capture could not show {cause.id}: {reason}.")
