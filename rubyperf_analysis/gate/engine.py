"""Runs a check. Whatever keeps it from being judged is an error, never a pass."""

from collections.abc import Iterator, Sequence

from rubyperf_analysis.common.errors import RubyperfError, UsageError
from rubyperf_analysis.diagnosis.findings import diagnose
from rubyperf_analysis.diagnosis.incident import Incident, build_incident
from rubyperf_analysis.gate import baseline, budgets, forbidden, sources
from rubyperf_analysis.gate.check import Check
from rubyperf_analysis.gate.outcome import Outcome, Ruling
from rubyperf_analysis.loading import saved
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.source.meta import Meta


def run_check(check: Check) -> Outcome:
    """Raise if a capture is unfit to judge. A fault in one budget is a ruling, so that all are seen at once."""
    captures = sources.read_trace(check)
    before = sources.read_baseline(check) if check.baseline else []
    incident = baseline.compare_with(before, captures, check) if before else build_incident(captures)
    outcome = Outcome(
        check.name, (*_judge_trace(incident, check), *baseline.judge_comparison(incident, check)), incident
    )
    if outcome.status in ("passed", "inconclusive"):
        _refuse_partial([*captures, *before], check)
        if check.policy.per and not before and not any(budgets.is_per_operation(b, captures) for b in check.budgets):
            raise UsageError("per changes nothing here: it divides counts and sums, not shares or percentiles.")
    return outcome


def record_baseline(check: Check) -> tuple[Outcome, str]:
    """Run all of a check but its comparison, and return the text of the baseline that its trace would make."""
    captures = sources.read_trace(check)
    incident = build_incident(captures)
    rulings = (*_judge_trace(incident, check), Ruling("passed", "The capture is fit to be a baseline."))
    outcome = Outcome(check.name, rulings, incident)
    if outcome.status == "passed":
        _refuse_partial(captures, check)
    counted = Meta(operations=check.policy.per[1]) if check.policy.per else None
    return outcome, saved.dumps([capture.stored(diagnose(capture.summary), counted) for capture in captures])


def _judge_trace(incident: Incident, check: Check) -> Iterator[Ruling]:
    for budget in check.budgets:
        try:
            yield from budgets.judge_budget(budget, incident.captures, check)
        except RubyperfError as error:
            yield Ruling("error", str(error))
    yield from forbidden.judge_findings(check.forbid, incident)


def _refuse_partial(captures: Sequence[Capture], check: Check) -> None:
    """What is there of a cut capture can break a budget, but cannot show that one is kept."""
    for capture in captures:
        ends = (end for run in capture.runs if (end := run.meta.get("died")))
        if not check.allow_partial and (end := next(ends, None)):
            raise UsageError(
                f"{capture.name}: the process {end}, so it may not have done all its work, and a pass would prove "
                "nothing. Fix the workload, or set allow_partial if it is meant to end so."
            )
        has_unfinished = "unfinished" in capture.summary.tables and not check.allow_partial
        if has_unfinished and (doubt := capture.kind.doubt(capture.summary, "errors", None, 0)):
            raise UsageError(f"{capture.name}: {doubt.sentence} To judge the rest, set allow_partial.")
        if capture.summary.partial and not check.allow_partial:
            said = " ".join(dict.fromkeys(caveat.message for caveat in capture.summary.caveats))
            raise UsageError(
                f"{capture.name}: the capture is incomplete, so a pass would prove nothing. {said} "
                "Capture it whole, or set allow_partial to judge what is there."
            )
