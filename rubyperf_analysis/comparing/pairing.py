"""Pairs up the formats of two sides, and sums up their comparisons."""

from collections.abc import Sequence
from dataclasses import replace

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.changes import compare_captures
from rubyperf_analysis.comparing.evidence import Sides
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import CHANGED, COUNTS, Change, Result, Verdict, combine_verdicts
from rubyperf_analysis.loading.captures import Capture


def compare_sides(before: Sequence[Capture], after: Sequence[Capture], policy: Policy) -> Result:
    before, after = _keep_comparable(before), _keep_comparable(after)
    pairs = _pair_formats(before, after)
    if policy.per and not any(pair[0].kind.takes_per for pair in pairs):
        raise UsageError(f"{after[0].name}: --per does not apply to this {after[0].title}. Leave it out.")
    per_kind = [policy if pair[0].kind.takes_per else replace(policy, per=None) for pair in pairs]
    found = [compare_captures(pair, each, alone=len(pairs) == 1) for pair, each in zip(pairs, per_kind, strict=True)]
    voting = [change for change in found if change.has_vote] or found
    verdict = combine_verdicts(change.verdict for change in voting)
    changes = tuple(sorted(found, key=lambda change: _rank_change(change, verdict)))
    sentence = changes[0].sentence if len(changes) == 1 else _sum_up_formats(changes, verdict, voting)
    paired = [capture for pair in pairs for capture in pair]
    lone = (capture for capture in (*before, *after) if capture not in paired)
    unpaired = tuple(f"{each.name}: not compared, because the other side has no {each.title}." for each in lone)
    return Result(verdict, sentence, changes, unpaired)


def _keep_comparable(side: Sequence[Capture]) -> list[Capture]:
    if found := [capture for capture in side if capture.kind.is_compared]:
        return found
    raise UsageError(
        f"{side[0].name} holds only warnings and errors, which decide no verdict. "
        "`rubyperf explain` shows those that are new."
    )


def _rank_change(change: Change, verdict: Verdict) -> tuple[float, ...]:
    """Of the formats that agree with the verdict, what users waited for leads, and then the largest change."""
    disagrees = change.verdict not in (verdict, *CHANGED)
    has_counts = change.rows["metric"].is_in(list(COUNTS)).any()
    is_indirect = not change.after.kind.is_user_facing
    return not change.has_vote, disagrees, is_indirect, change.is_quiet, -change.weight, not has_counts


def _sum_up_formats(changes: Sequence[Change], verdict: Verdict, voting: Sequence[Change]) -> str:
    agreeing = [change for change in changes if change in voting and change.verdict == verdict]
    leads = agreeing[:1] or [next(each for each in changes if each.verdict == way) for way in ("better", "worse")]
    if verdict == "inconclusive" and leads[0].is_quiet:
        quiet = len(voting) - sum(not each.is_quiet for each in agreeing)
        among = ("" if quiet == len(voting) else f"{quiet} of ") + units.counted(len(voting), "format")
        return f"No change beyond noise in {among}; in {leads[0].after.title}, {leads[0].detail}"
    details = " ".join(f"In {lead.after.title}, {lead.detail}" for lead in leads)
    among = "" if verdict == "mixed" else f" in {len(agreeing)} of {units.counted(len(voting), 'format')}"
    return f"{verdict.capitalize()}{among}. {details}"


def _pair_formats(before: Sequence[Capture], after: Sequence[Capture]) -> list[Sides]:
    candidates = [(old, new) for old in before for new in after if not _explain_mismatch(old, new)]
    if len(before) > 1 or len(after) > 1:
        candidates = [(old, new) for old, new in candidates if old.summary.format == new.summary.format]
    pairs: list[Sides] = []
    for old, new in sorted(candidates, key=lambda pair: pair[0].summary.basis != pair[1].summary.basis):
        if all(old is not pair[0] and new is not pair[1] for pair in pairs):
            pairs.append((old, new))
    if not pairs:
        sides = " with ".join(", ".join(f"{each.name} ({each.title})" for each in side) for side in (before, after))
        why = _explain_mismatch(before[0], after[0]) or "they share no format"
        raise UsageError(f"Cannot compare {sides}: {why}. Capture both sides the same way.")
    return pairs


def _explain_mismatch(before: Capture, after: Capture) -> str | None:
    old, new = before.summary, after.summary
    if old.kind != new.kind:
        return f"one is of the kind {old.kind} and the other {new.kind}"
    if before.kind.basis_divides and old.basis != new.basis:
        return f"their modes or events differ ({old.basis or 'unknown'} and {new.basis or 'unknown'})"
    if old.meta.get("level") != new.meta.get("level"):
        return "system calls and library calls are different things"
    if old.meta.get("from_server") != new.meta.get("from_server"):
        return "a server and a load tool time different parts of a request"
    return None
