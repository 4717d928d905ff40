"""Holds captures to a baseline."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.diagnosis.incident import Incident, build_incident
from rubyperf_analysis.gate.check import Check, spell_flags_as_keys
from rubyperf_analysis.gate.outcome import Ruling, Status
from rubyperf_analysis.gate.sources import is_side_stream
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import comparison_page

_EVIDENCE_ROWS = 8
_MOST_VANISHED = 0.1
"""The share of the baseline's work that a trace may lack. Rare pages come and go; a workload that died lacks more."""


def compare_with(before: Sequence[Capture], after: Sequence[Capture], check: Check) -> Incident:
    incident = build_incident(after, before, _adapt_policy(before[0], check.policy))
    assert incident.before and incident.comparison
    paired = [capture for change in incident.comparison.changes for capture in change.sides.values()]
    # A log of requests may gain lines of jobs. The baseline's own streams must all be there.
    own = [capture for capture in incident.captures if not is_side_stream(capture, incident.captures)]
    for capture in (*incident.before.captures, *own):
        if capture.kind.is_compared and capture not in paired:
            raise UsageError(
                f"{capture.name}: not compared, because the other side has no {capture.title}. "
                "Give the trace and the baseline the same formats."
            )
    return incident


def _adapt_policy(baseline: Capture, policy: Policy) -> Policy:
    """A workload that has shrunk since its snapshot must not pass for one that got cheaper."""
    operations = baseline.summary.meta.get("operations")
    if operations is None:
        return policy
    if type(operations) not in (int, float) or operations <= 0:
        raise UsageError(f"{baseline.name}: its count of operations is damaged. Save it again.")
    if not policy.per:
        raise UsageError(f"{baseline.name}: this was saved with per = {units.number(operations)}. Give per again.")
    return replace(policy, per=(operations, policy.per[1]))


def judge_comparison(incident: Incident, check: Check) -> list[Ruling]:
    """Each format is judged alone, so that a gain in one cannot hide doubt about another."""
    if not incident.comparison:
        return []
    rulings = [_judge_change(change, check) for change in incident.comparison.changes]
    new = (cause.lead for cause in incident.fates.new if cause.lead.id not in check.forbid)
    return rulings + [_judge_new_finding(finding, check) for finding in new]


def _judge_change(change: Change, check: Check) -> Ruling:
    sentence = f"Against {change.before.name}: {spell_flags_as_keys(change.sentence)}"
    is_worse = change.verdict in ("worse", "mixed")
    if change.verdict == "inconclusive" and change.is_blind:
        cause = f"nothing could be compared with {change.before.name}: {change.detail}"
        return Ruling("error", f"{change.after.name}: {cause}")
    if not is_worse and (why := _explain_unproven(change, check)):
        return Ruling("error", f"{change.after.name}: {why}")
    if change.verdict in ("same", "better"):
        return Ruling("passed", sentence, warning=_warn_of_vanished(change, check))
    status: Status = "failed" if is_worse or check.fail_inconclusive else "inconclusive"
    reworded = replace(change, notes=tuple(map(spell_flags_as_keys, change.notes)))
    evidence = tuple(comparison_page.build_section(reworded, _EVIDENCE_ROWS, with_sentence=False)[1:])
    return Ruling(status, sentence, evidence, _warn_of_vanished(change, check), is_regression=is_worse)


def _judge_new_finding(finding: Finding, check: Check) -> Ruling:
    about = f" for {finding.subject}" if finding.subject else ""
    sentence = f"{finding.id} is {finding.confidence}{about} in {', '.join(finding.sources)}, and not in the baseline."
    if finding.id in check.allow_new:
        return Ruling("passed", f"{sentence} That is allowed.")
    if finding.confidence == "suspected":
        return Ruling("passed", sentence, warning=f"{sentence} To fail on a suspicion, use forbid.")
    return Ruling("failed", f'{sentence} If that is fine, set allow_new = ["{finding.id}"].', is_regression=True)


def _explain_unproven(change: Change, check: Check) -> str | None:
    """Why a verdict other than `worse` would say nothing of the change."""
    if {each.address for each in change.before.locations} & {each.address for each in change.after.locations}:
        return "the baseline holds this capture itself, so a regression would be on both sides. Give it other files."
    vanished, rows = _find_vanished_rows(change, check), change.before.rows
    weight = pl.col("count").sum() if "count" in rows.columns else pl.len()
    if vanished.height and (share := vanished.select(weight).item() / rows.select(weight).item()) > _MOST_VANISHED:
        return (
            f"it lacks {units.percent(share)} of the baseline's work, such as {_name_first_row(vanished, change)}, "
            "so a pass would prove nothing. Fix the workload, or name what was removed in allow_absent."
        )
    return None


def _warn_of_vanished(change: Change, check: Check) -> str:
    if not (vanished := _find_vanished_rows(change, check)).height:
        return ""
    rows, first = units.counted(vanished.height, "row"), _name_first_row(vanished, change)
    return f"{change.after.name} lacks {rows} of the baseline, such as {first}. To fail on that, use min."


def _find_vanished_rows(change: Change, check: Check) -> pl.DataFrame:
    """The baseline's requests or benchmarks that the trace lacks. A call or a frame that vanishes is just a gain."""
    kind, rows = change.before.kind, change.before.rows
    if not kind.is_user_facing or not change.vanished.height or check.allow_absent is True:
        return rows.clear()
    is_allowed = pl.any_horizontal(name.is_in(check.allow_absent) for name in kind.row_names)
    return rows.join(change.vanished, on=change.vanished.columns, how="semi", maintain_order="left").filter(~is_allowed)


def _name_first_row(rows: pl.DataFrame, change: Change) -> str:
    return mask_secrets(rows.select(change.before.kind.row_names[0]).item(0, 0))
