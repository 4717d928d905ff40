"""Holds captures to a baseline."""

from collections.abc import Sequence
from dataclasses import replace

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.model import Change, Policy
from rubyperf_analysis.diagnosis.incident import Incident, incident_of
from rubyperf_analysis.gate.check import Check, in_keys
from rubyperf_analysis.gate.outcome import Ruling, Status
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import comparison_page

_ROWS = 8


def against(before: Sequence[Capture], after: Sequence[Capture], check: Check) -> Incident:
    incident = incident_of(after, before, _policy(before[0], check.policy))
    if incident.comparison and incident.comparison.unpaired:
        raise UsageError(f"{incident.comparison.unpaired[0]} Give the trace and the baseline the same formats.")
    return incident


def _policy(baseline: Capture, policy: Policy) -> Policy:
    """A workload that has shrunk since its snapshot must not pass for one that got cheaper."""
    operations = baseline.summary.meta.get("operations")
    if operations is None:
        return policy
    if type(operations) not in (int, float) or operations <= 0:
        raise UsageError(f"{baseline.name}: its count of operations is damaged. Save it again.")
    if not policy.per:
        raise UsageError(f"{baseline.name}: this was saved with per = {units.number(operations)}. Give per again.")
    return replace(policy, per=(operations, policy.per[1]))


def judge(incident: Incident, check: Check) -> list[Ruling]:
    """Each format is judged alone, so that a gain in one cannot hide doubt about another."""
    return [_ruling(change, incident, check) for change in incident.comparison.changes] if incident.comparison else []


def _ruling(change: Change, incident: Incident, check: Check) -> Ruling:
    sentence = f"Against {change.before.name}: {in_keys(change.sentence)}"
    if change.verdict in ("same", "better"):
        return Ruling("passed", sentence, warning=_warning(change, incident, check))
    if change.verdict == "inconclusive" and change.is_blind:
        return Ruling(
            "error", f"{change.after.name}: nothing could be compared with {change.before.name}: {change.told}"
        )
    status: Status = "inconclusive" if change.verdict == "inconclusive" and not check.fail_inconclusive else "failed"
    reworded = replace(change, notes=tuple(map(in_keys, change.notes)))
    evidence = tuple(comparison_page.section(reworded, _ROWS, with_sentence=False)[1:])
    return Ruling(status, sentence, evidence, _warning(change, incident, check))


def _warning(change: Change, incident: Incident, check: Check) -> str:
    if {each.address for each in change.before.locations} & {each.address for each in change.after.locations}:
        return f"The baseline holds {change.after.name} itself, so a regression would be on both sides."
    said = []
    if change.after.kind.is_felt and change.vanished.height:
        first, rows = " ".join(change.vanished.row(0)), units.counted(change.vanished.height, "row")
        said.append(f"{change.after.name} lacks {rows} of the baseline, such as {first}. To fail on that, use min.")
    if new := ", ".join(each.lead.id for each in incident.fates.new if each.lead.id not in check.forbid):
        said.append(f"{change.after.name} shows {new}, and the baseline does not. To fail on that, use forbid.")
    return " ".join(said)
