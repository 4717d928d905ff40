"""Compares two captures of one kind."""

from collections.abc import Callable

import polars as pl

from rubyperf_analysis.comparing import calls, profile, requests, timeline, timings, wording
from rubyperf_analysis.comparing.effects import judge
from rubyperf_analysis.comparing.model import Change, Evidence, Policy, Verdict, combined
from rubyperf_analysis.comparing.sides import Sides

_EVIDENCE: dict[str, Callable[[Sides, Policy], Evidence]] = {
    "calls": calls.evidence,
    "profile": profile.evidence,
    "timeline": timeline.evidence,
    "requests": requests.evidence,
    "timings": timings.evidence,
}
_SHOWN = ("metric", "before", "after", "ratio", "ratio_low", "ratio_high", "verdict")
_CHANGED = pl.col("verdict").is_in(["better", "worse"])
_IS_RATE = pl.col("metric").str.ends_with("_rate")
_MINOR_COST = 0.05
_ON_SMALL_ROWS = "A row whose change is too small beside the whole to matter is `same`, whatever its ratio."


def compare_captures(sides: Sides, policy: Policy) -> Change:
    evidence = _EVIDENCE[sides[0].summary.kind](sides, policy)
    key = evidence.key
    judged = _ranked(_without_hollow_gains(judge(evidence.runs, key, policy.min_effect), key), key)
    judged = judged.with_columns(pl.col("verdict").replace(dict.fromkeys(evidence.barred, "inconclusive")))
    runs = (len(sides[0].runs), len(sides[1].runs))
    if _identical(sides) and judged.filter(~_IS_RATE).height and not (policy.per and policy.per[0] != policy.per[1]):
        judged = judged.with_columns(verdict=pl.lit("same"))
        verdict: Verdict = "same"
        sentence = "Same: the two sides hold identical figures, as when a capture is compared with itself."
    else:
        verdict = _verdict(judged, evidence)
        sentence = wording.sentence(verdict, judged, evidence, policy, runs)
    rows = judged.filter(~pl.col("overall")).select(*key, *_SHOWN, "change_share")
    return Change(
        *sides,
        key=key,
        verdict=verdict,
        sentence=sentence,
        overall=judged.filter("overall").select(_SHOWN),
        rows=rows if evidence.beside is None else rows.join(evidence.beside, on=key, how="left", maintain_order="left"),
        appeared=evidence.appeared,
        vanished=evidence.vanished,
        notes=(_on_runs(evidence, runs), *evidence.notes, *([_ON_SMALL_ROWS] if evidence.total_decides else [])),
        warnings=evidence.warnings,
    )


def _without_hollow_gains(judged: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    """Where more requests fail, the rest may be faster only because the slow ones died."""
    failing = _IS_RATE & (pl.col("verdict") == "worse")
    hollow = (failing.any().over(key) | (failing.any() & pl.col("overall"))) & (pl.col("verdict") == "better")
    return judged.with_columns(verdict=pl.when(hollow).then(pl.lit("inconclusive")).otherwise("verdict"))


def _ranked(judged: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    """Rows that changed come first, each group by its part in the change. A row's metrics stay together."""
    delta = pl.col("delta").abs().max().over(key)
    whole = (delta / pl.len().over(key)).filter(~pl.col("overall")).sum()
    ranked = judged.with_columns(
        change_share=(delta / whole).fill_nan(None).round(9), any_changed=_CHANGED.any().over(key)
    )
    order = [
        "any_changed",
        "change_share",
        *key,
        _CHANGED,
        _IS_RATE & _CHANGED,
        _IS_RATE,
        pl.col("metric").replace("p50_s", ""),
    ]
    return ranked.sort(order, descending=[True, True, *(False for _ in key), True, True, False, False], nulls_last=True)


def _verdict(judged: pl.DataFrame, evidence: Evidence) -> Verdict:
    overall = combined(judged.filter("overall")["verdict"])
    if evidence.total_decides and overall in ("better", "worse"):
        return overall
    # Doubt about a total's parts, a minor row, a tail or a rare error does not undo what the whole rules out.
    central = ~_IS_RATE & ~pl.col("metric").is_in(wording.TAILS)
    weighty = pl.col("overall") | ((pl.col("cost") >= _MINOR_COST) & central & (not evidence.total_decides))
    verdict = combined(judged.filter(pl.col("votes") & (_CHANGED | weighty))["verdict"])
    return "inconclusive" if verdict in evidence.barred or (verdict == "same" and evidence.incomplete) else verdict


def _identical(sides: Sides) -> bool:
    before, after = ([side.kind.for_saving(run) for run in side.runs] for side in sides)
    specs = {name: spec for name, spec in sides[0].kind.tables.items() if spec.saved}
    return len(before) == len(after) and all(
        spec.combine([one[name]]).equals(spec.combine([other[name]]))
        for one, other in zip(before, after, strict=True)
        for name, spec in specs.items()
    )


def _on_runs(evidence: Evidence, runs: tuple[int, int]) -> str:
    repeats = evidence.runs.group_by(*evidence.key, "metric", "overall", "side").len()["len"]
    if min(runs) > 1 or (repeats.len() and (repeats > 1).all()):
        counted = f"{runs[0]} runs before and {runs[1]} after. " if min(runs) > 1 else ""
        return f"{counted}Each figure is the mean over runs, and its interval comes from their scatter."
    return (
        f"One run cannot show how runs vary, so run-to-run noise of {evidence.noise:.0%} was assumed (--noise). "
        "Give each side a folder of repeated runs to measure it."
    )
