"""Pairs up the formats of two sides, and sums up their comparisons."""

from collections.abc import Sequence
from dataclasses import replace

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.changes import compare_captures
from rubyperf_analysis.comparing.evidence import Sides
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import COUNTS, Change, Result, Verdict, combine_verdicts
from rubyperf_analysis.loading.captures import Capture


def compare_sides(before: Sequence[Capture], after: Sequence[Capture], policy: Policy) -> Result:
    before, after = _comparable(before), _comparable(after)
    pairs = _pair_formats(before, after)
    if policy.per and not any(pair[0].kind.takes_per for pair in pairs):
        raise UsageError(f"{after[0].name}: --per does not apply to this {after[0].title}. Leave it out.")
    per_kind = [policy if pair[0].kind.takes_per else replace(policy, per=None) for pair in pairs]
    found = [compare_captures(pair, each, alone=len(pairs) == 1) for pair, each in zip(pairs, per_kind, strict=True)]
    heard = [change for change in found if change.has_say] or found
    verdict = combine_verdicts(change.verdict for change in heard)
    changes = tuple(sorted(found, key=lambda change: _importance(change, verdict)))
    sentence = changes[0].sentence if len(changes) == 1 else _summary_sentence(changes, verdict, heard)
    paired = [capture for pair in pairs for capture in pair]
    return Result(
        verdict,
        sentence,
        changes,
        unpaired=tuple(
            f"{capture.name}: not compared, because the other side has no {capture.title}."
            for capture in (*before, *after)
            if capture not in paired
        ),
    )


def _comparable(side: Sequence[Capture]) -> list[Capture]:
    if found := [capture for capture in side if capture.kind.is_compared]:
        return found
    raise UsageError(
        f"{side[0].name} holds only warnings and errors, which decide no verdict. "
        "`rubyperf explain` shows those that are new."
    )


def _importance(change: Change, verdict: Verdict) -> tuple[float, ...]:
    """Of the formats that agree with the verdict, what users waited for leads, and then the largest change."""
    is_open = change.verdict not in ("better", "worse", "mixed")
    disagrees = change.verdict != verdict and is_open
    has_counts = change.rows["metric"].is_in(list(COUNTS)).any()
    return (
        not change.has_say,
        disagrees,
        not change.after.kind.is_user_facing,
        change.is_quiet,
        -change.weight,
        not has_counts,
    )


def _summary_sentence(changes: Sequence[Change], verdict: Verdict, heard: Sequence[Change]) -> str:
    agreeing = [change for change in changes if change in heard and change.verdict == verdict]
    leads = agreeing[:1] or [next(each for each in changes if each.verdict == way) for way in ("better", "worse")]
    if verdict == "inconclusive" and leads[0].is_quiet:
        quiet = len(heard) - sum(not each.is_quiet for each in agreeing)
        among = ("" if quiet == len(heard) else f"{quiet} of ") + units.counted(len(heard), "format")
        return f"No change beyond noise in {among}; in {leads[0].after.title}, {leads[0].told}"
    told = " ".join(f"In {lead.after.title}, {lead.told}" for lead in leads)
    among = "" if verdict == "mixed" else f" in {len(agreeing)} of {units.counted(len(heard), 'format')}"
    return f"{verdict.capitalize()}{among}. {told}"


def _pair_formats(before: Sequence[Capture], after: Sequence[Capture]) -> list[Sides]:
    candidates = [(old, new) for old in before for new in after if not _why_unlike(old, new)]
    if len(before) > 1 or len(after) > 1:
        candidates = [(old, new) for old, new in candidates if old.summary.format == new.summary.format]
    pairs: list[Sides] = []
    for old, new in sorted(candidates, key=lambda pair: pair[0].summary.basis != pair[1].summary.basis):
        if all(old is not pair[0] and new is not pair[1] for pair in pairs):
            pairs.append((old, new))
    if not pairs:
        sides = " with ".join(", ".join(f"{each.name} ({each.title})" for each in side) for side in (before, after))
        why = _why_unlike(before[0], after[0]) or "they share no format"
        raise UsageError(f"Cannot compare {sides}: {why}. Capture both sides the same way.")
    return pairs


def _why_unlike(before: Capture, after: Capture) -> str | None:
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
