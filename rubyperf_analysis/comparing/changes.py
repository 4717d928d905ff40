"""Compares two captures of one kind."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from rubyperf_analysis.comparing import calls, drift, profile, queries, requests, series, timeline, timings, wording
from rubyperf_analysis.comparing.effects import judge_rows
from rubyperf_analysis.comparing.evidence import SIDE_NAMES, Evidence, Sides
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import CHANGED, COUNTS, HAS_MOVED, IS_RATE, Change, Verdict, combine_verdicts
from rubyperf_analysis.comparing.runs import describe_odd_runs, have_alternated, level_hosts, split_by_host

_EVIDENCE: dict[str, Callable[[Sides, Policy], Evidence]] = {
    "calls": calls.gather_evidence,
    "profile": profile.gather_evidence,
    "timeline": timeline.gather_evidence,
    "requests": requests.gather_evidence,
    "timings": timings.gather_evidence,
    "series": series.gather_evidence,
    "queries": queries.gather_evidence,
}
_SHOWN = ("metric", "before", "after", "ratio", "ratio_low", "ratio_high", "verdict")
_IS_COUNT = pl.col("metric").is_in(list(COUNTS))


def compare_captures(sides: Sides, policy: Policy, *, alone: bool) -> Change:
    """`alone` says that no other format is compared."""
    by_host = split_by_host(sides)
    change = _compare_runs(sides, by_host, policy, alone=alone)
    if by_host and change.verdict == "inconclusive":
        # Unequal hosts that cannot be paired scatter widely, which must not hide what their logs show together.
        pooled = _compare_runs(sides, None, policy, alone=alone)
        if pooled.verdict in CHANGED:
            return replace(pooled, warnings=tuple(dict.fromkeys((*pooled.warnings, *change.warnings))))
    return change


def _compare_runs(sides: Sides, by_host: Sides | None, policy: Policy, *, alone: bool) -> Change:
    repeated = by_host or sides
    evidence = _bar_after_deaths(_EVIDENCE[sides[0].summary.kind](repeated, policy), sides)
    key, in_turns = evidence.key, have_alternated(repeated)
    table = evidence.runs.with_columns(votes=True) if alone and evidence.all_vote_alone else evidence.runs
    table = level_hosts(table, key, by_host) if by_host else table
    judged, shift = judge_rows(table, key, policy.min_effect, lasting=0 if in_turns else drift.LASTING)
    judged = _doubt_gains_amid_failures(_settle_by_counts(judged, key), key)
    allowed = pl.col("verdict").replace(dict.fromkeys(evidence.barred, "inconclusive"))
    judged = _rank_rows(judged.with_columns(allowed), key)
    runs = (len(repeated[0].runs), len(repeated[1].runs))
    odd = tuple(describe_odd_runs(repeated, evidence))
    is_measured = bool(judged.filter(~IS_RATE).height)
    if is_measured and not evidence.regression and _are_identical(sides) and len(set(policy.per or [1])) == 1:
        judged = judged.with_columns(verdict=pl.lit("same"))
        verdict: Verdict = "same"
        is_quiet, detail = False, "the two sides hold identical figures, as when a capture is compared with itself."
    else:
        verdict = _decide_verdict(judged, evidence)
        is_quiet, detail = wording.Wording(judged, evidence, policy, shift, runs, in_turns, odd).describe(verdict)
    judged = judged.with_columns(verdict=pl.when("negligible").then(pl.lit("inconclusive")).otherwise("verdict"))
    shown = (*key, *_SHOWN, "change_share", "peer_ratio", "negligible")
    rows = judged.filter(~pl.col("overall"), ~wording.IS_OF_APPLICATION).select(shown)
    if evidence.more_columns is not None:
        rows = rows.join(evidence.more_columns, on=key, how="left", maintain_order="left")
    is_cut = any(run.partial or run.meta.get("died") for side in sides for run in side.runs)
    # A snapshot of a database's sessions has nothing to compare, which is no fault beside other formats.
    has_subject = alone or not evidence.all_vote_alone or bool(evidence.runs.height)
    return Change(
        *sides,
        key=key,
        verdict=verdict,
        detail=detail,
        is_quiet=is_quiet,
        subject=evidence.subject,
        members=evidence.members,
        total_decides=evidence.total_decides,
        overall=judged.filter("overall").select(_SHOWN),
        rows=rows,
        app_rows=judged.filter(wording.IS_OF_APPLICATION).select(shown).drop("change_share"),
        appeared=evidence.unmatched[0],
        vanished=evidence.unmatched[1],
        notes=(wording.describe_method(judged, policy, runs, by_host=bool(by_host)), *evidence.notes),
        warnings=(*evidence.warnings, *odd),
        weight=_weigh_change(judged),
        shift=shift.ratio if shift else None,
        has_vote=bool(judged["votes"].any()) or not evidence.all_vote_alone,
        # For a cut capture, the gate's allow_partial decides.
        is_blind=(not is_measured and has_subject) or (bool(evidence.barred) and not is_cut),
    )


def _bar_after_deaths(evidence: Evidence, sides: Sides) -> Evidence:
    """A workload that died did less work, which is no gain."""
    deaths = [next((end for run in side.runs if (end := run.meta.get("died"))), None) for side in sides]
    if deaths[0] == deaths[1]:
        return evidence
    name, end = (SIDE_NAMES[1], deaths[1]) if deaths[1] else (SIDE_NAMES[0], deaths[0])
    warning = f"The process {name} {end}, so it may not have done all its work. Capture a run that ends well."
    barred = evidence.barred | {"same", "mixed", "better" if deaths[1] else "worse"}
    return replace(evidence, warnings=(warning, *evidence.warnings), barred=barred)


def _settle_by_counts(judged: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    """A count that surely moved counts towards the verdict, unless the time stayed as it was or went the other way."""
    ratio = pl.col("ratio").filter(pl.col("metric") == "mean_s", "matters").first().over(key)
    agrees = pl.when(verdict="worse").then(ratio > 1).when(verdict="better").then(ratio < 1).fill_null(False)
    # Each further query is a round trip, which costs more in production than on a test machine.
    more_queries = (pl.col("metric") == "queries") & (pl.col("verdict") == "worse")
    return judged.with_columns(votes=pl.col("votes") | (_IS_COUNT & (agrees | more_queries)))


def _weigh_change(judged: pl.DataFrame) -> float:
    """The size of the largest change that counts, as a logarithm, times its row's part of the cost."""
    size = pl.col("ratio").fill_null(100).clip(0.01, 100).log().abs()
    part = pl.when("overall").then(1).otherwise(pl.col("cost").clip(wording.MAJOR_COST_SHARE, 1))
    return float(judged.filter(HAS_MOVED, "votes").select((size * part).max()).item() or 0)


def _doubt_gains_amid_failures(judged: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    """Where more requests fail, the rest may be faster only because the slow ones died."""
    failing = IS_RATE & (pl.col("verdict") == "worse")
    is_doubtful = (failing.any().over(key) | (failing.any() & pl.col("overall"))) & (pl.col("verdict") == "better")
    return judged.with_columns(verdict=pl.when(is_doubtful).then(pl.lit("inconclusive")).otherwise("verdict"))


def _rank_rows(judged: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    """Rows that changed come first, each group by its part in the change. A row's metrics stay together."""
    key = (*key, "of_application")
    judged = judged.with_columns(of_application=wording.IS_OF_APPLICATION)
    delta = pl.col("delta").abs().max().over(key)
    whole = (delta / pl.len().over(key)).filter(~pl.col("overall"), ~pl.col("of_application")).sum()
    ranked = judged.with_columns(
        change_share=(delta / whole).fill_nan(None).round(9), any_changed=HAS_MOVED.any().over(key)
    )
    # A row's metrics: those that changed come first, led by rates, and times come before counts, led by the median.
    metrics = [~HAS_MOVED, ~(IS_RATE & HAS_MOVED), IS_RATE | _IS_COUNT, pl.col("metric").replace("p50_s", "")]
    return ranked.sort(~pl.col("any_changed"), -pl.col("change_share"), *key, *metrics, nulls_last=True)


def _decide_verdict(judged: pl.DataFrame, evidence: Evidence) -> Verdict:
    if evidence.regression:
        return "worse"
    overall = combine_verdicts(judged.filter("overall")["verdict"])
    if evidence.total_decides and overall in ("better", "worse"):
        return overall
    # Doubt about a total's parts, a minor row, a tail or a rare error does not undo what the whole rules out.
    central = ~IS_RATE & ~pl.col("metric").is_in(wording.TAILS)
    is_major = (pl.col("cost") >= wording.MAJOR_COST_SHARE) & central & (not evidence.total_decides)
    weighty = pl.col("overall") | is_major
    verdict = combine_verdicts(judged.filter(pl.col("votes") & (HAS_MOVED | weighty))["verdict"])
    striking = judged.filter("votes", weighty, "negligible", pl.col("ratio").log().abs() > wording.STRIKING)
    is_open = evidence.incomplete or bool(striking.height)
    return "inconclusive" if verdict in evidence.barred or (verdict == "same" and is_open) else verdict


def _are_identical(sides: Sides) -> bool:
    before, after = ([side.kind.for_saving(run) for run in side.runs] for side in sides)
    specs = {name: spec for name, spec in sides[0].kind.tables.items() if spec.saved and not spec.optional}
    return len(before) == len(after) and all(
        _are_equal(spec.combine([one[name]]), spec.combine([other[name]]))
        for one, other in zip(before, after, strict=True)
        for name, spec in specs.items()
    )


def _are_equal(one: pl.DataFrame, other: pl.DataFrame) -> bool:
    """A summary that an earlier release saved lacks some columns."""
    known = [name for name in one.columns if one[name].count() and other[name].count()]
    return one.height == other.height and one.select(known).equals(other.select(known))
