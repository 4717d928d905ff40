"""Garbage collection that takes a large part of a profile, or of the time that a timeline's threads ran."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Stage, Subject
from rubyperf_analysis.causes.shared import calls, kinds, profiles
from rubyperf_analysis.causes.shared.wording import describe_counts, format_means
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import INSIDE, mean_of, sum_excess
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

ID = "gc-pressure"
MIN_SHARE = 0.20
"""Of a profile, or of the time that a timeline's threads ran."""
USUAL_SHARE = 0.15
"""A sampled share is confirmed only if its 95% interval lies above this, which healthy programs reach."""
MIN_HELD_S, MIN_PAUSES = 0.1, 3
"""In a shorter timeline, or with fewer pauses, one major collection would make the share."""
ADDED_SHARE, PROFILED_SHARE = 0.5, 0.25
"""Of an episode's added time: by the log, and by a pair of profiles, which miss samples during GC."""
SURE_Z = 1.96
"""The share's 95% interval must lie above the usual share, since few samples can stray that far."""
LEADING_ACTION_SHARE = 1 / 3
"""An action with this much of the added time is named. Collection slows all the others too."""
_NEW_REMEDY = (
    "Look for a new call of `GC.start` or `ObjectSpace.each_object`, for changed `RUBY_GC_*` settings, and for data "
    "that the process now keeps, which makes each major collection longer."
)
_SUSPICIOUS_MISS_RATE = 0.1
"""stackprof with `ignore_gc` counts the samples during GC as missed."""
_CLOCK_SHARE = 0.5
"""Of the system calls. Other code reads the CPU clock too, but seldom."""
_PROFILED_RISE, _FEWEST_SAMPLES = 3.0, 1000
"""Between two profiles of an idle thread with this many samples, GC's share must rise by this ratio."""

# Marking, sweeping and compaction. Not allocation or the write barrier, though their names hold `gc` too.
_COLLECTING = (
    r"^(?:garbage_collect|gc_(?:start|rest|continue|mark|sweep|page_sweep|compact|grey|aging|pin|update_ref)"
    r"|rb_gc_(?:impl_)?(?:start|mark|obj_free)|rgengc_(?:check_relation|rememberset_mark)|obj_free)"
    r"|^\((?:garbage collection|marking|sweeping)\)$"
)
_INTERPRETER = r"^(?:vm_exec_core|vm_call_\w+|vm_sendish)"
_REMEDY = (
    "Allocate less: in a test or on staging, `StackProf.run(mode: :object)` names the code. On Ruby 3.3+, call "
    "`Process.warmup` once after boot "
    "(in Puma's `before_fork`, with `preload_app!`). If memory allows, start with a larger heap, so that it collects "
    "less often: `RUBY_GC_HEAP_0_INIT_SLOTS` to `RUBY_GC_HEAP_4_INIT_SLOTS` on Ruby 3.3+, `RUBY_GC_HEAP_INIT_SLOTS` "
    "before. Do not use `GC.disable`: each worker then grows by all that it allocates."
)


def _detect_in_profile(summary: Summary) -> Detection:
    if blind := profiles.check_timed(summary):
        return blind
    totals = summary.tables["totals"].row(0, named=True)
    if totals["gc_samples"] is None or not totals["samples"]:
        return _detect_in_stacks(summary)
    if totals["gc_samples"] > totals["samples"]:
        return CannotTell("it counts more GC samples than samples")
    counted = kinds.profile.Portion(totals["gc_samples"] / totals["samples"], totals["gc_samples"], exact=True)
    if not counted.samples and (totals["missed_samples"] or 0) > _SUSPICIOUS_MISS_RATE * totals["samples"]:
        return CannotTell("it has no GC samples and many missed ones, as when `ignore_gc` is set")
    return _make_finding(summary, counted) if counted.share >= MIN_SHARE else None


def _detect_in_stacks(summary: Summary) -> Detection:
    collecting = kinds.profile.measure_share(summary, _COLLECTING)
    if collecting.share >= MIN_SHARE:
        return _make_finding(summary, collecting)
    if summary.tables["frames"].filter(pl.col("name").str.contains(f"{_COLLECTING}|{_INTERPRETER}")).is_empty():
        hint = "; `--timeline` does" if profiles.knows_states(summary) else ""
        return CannotTell(f"it shows neither GC samples nor Ruby's own C functions{hint}")
    if collecting.share + profiles.hidden_share(summary) >= MIN_SHARE:
        return profiles.HIDDEN
    return None


def _make_finding(summary: Summary, gc: "kinds.profile.Portion") -> Finding:
    error = gc.share * math.sqrt((1 - min(gc.share, 1)) / gc.samples) if gc.samples else 0.0
    is_sure = gc.share - SURE_Z * error >= USUAL_SHARE
    phases = {name: profiles.self_share(summary, pl.col("name") == f"({name})") for name in ("marking", "sweeping")}
    by_phase = " and ".join(f"{units.percent(share)} {phase}" for phase, share in phases.items() if share)
    return Finding(
        id=ID,
        confidence="confirmed" if is_sure else "suspected",
        title=f"Garbage collection takes {units.percent(gc.share)} of the time",
        evidence=f"{profiles.describe_portion(gc)} is in GC{f': {by_phase}' if by_phase else ''}.",
        cost=f"No Ruby code runs meanwhile, in any thread. Without it the work would take up to "
        f"{units.percent(gc.share)} less time.",
        remedy=_REMEDY,
        share=gc.share,
        confirm=None if is_sure else f"{profiles.CPU_CAPTURE}, for long enough to take 1,000 samples",
    )


def _detect_in_timeline(summary: Summary) -> Detection:
    if (gc := kinds.timeline.measure_gc(summary)) is None:
        return CannotTell("its producer logs no GC")
    if gc.held_s < MIN_HELD_S:
        return CannotTell(f"its threads ran for less than {units.duration(MIN_HELD_S)}")
    if gc.share < MIN_SHARE:
        return None
    if gc.pauses < MIN_PAUSES:
        return CannotTell(f"it has fewer than {MIN_PAUSES} GC pauses, which may be chance or a call of GC.start")
    longest = ", ".join(map(units.duration, gc.longest_s[:3]))
    return Finding(
        id=ID,
        confidence="confirmed",
        title=f"Garbage collection takes {units.percent(gc.share)} of the time that Ruby runs",
        evidence=f"GC took {units.duration(gc.total_s)} of the {units.duration(gc.held_s)} that the lock was held, "
        f"in {units.counted(gc.pauses, 'pause')}. The longest were {longest}.",
        cost=f"No Ruby code ran for {units.duration(gc.total_s)} of the trace's {units.duration(gc.duration_s)}, "
        "and a pause delays every request in progress.",
        remedy=_REMEDY,
        share=gc.share,
    )


def _detect_in_calls(summary: Summary) -> Detection:
    """From 3.1, Ruby reads the process's CPU time as each step of GC begins and ends. That is a real system call."""
    reads = int(summary.tables["cpu_clock"]["cpu_clock"].sum()) if "cpu_clock" in summary.tables else 0
    total = calls.count_calls(summary)
    if calls.check_size(summary) or reads < _CLOCK_SHARE * total:
        return CannotTell("this needs a profile, or a timeline of the threads")
    return Finding(
        id=ID,
        confidence="suspected",
        title="The process seems to collect garbage all the time",
        evidence=f"{reads:,} of {total:,} system calls read the process's CPU time, as Ruby 3.1+ does around each step "
        "of garbage collection.",
        cost="The calls themselves are cheap. A trace cannot tell how long the collections take.",
        remedy=_REMEDY,
        share=reads / total,
        confirm=profiles.CPU_CAPTURE,
    )


def describe_gc_rise(case: "Case") -> str:
    """Empty unless GC accounts for much of the added time."""
    added_s = sum_excess(case.rows, *INSIDE)
    lead = next(iter(case.slowdowns), None)
    if added_s <= 0 or (lead and lead.growth):
        return ""
    was, now = case.means("gc_logged_s")
    if was is not None and now is not None and (now - was) * case.rows.height >= ADDED_SHARE * added_s:
        return f"GC time went {format_means(case, 'gc_logged_s')} a {case.noun}."
    was, now = (period.readings.measure_rate("gc_s") if period else None for period in (case.was, case.now))
    if case.now.seconds and was is not None and (now or 0) - was >= PROFILED_SHARE * added_s / case.now.seconds:
        return f"By GC.stat, it went from {units.duration(was)} to {units.duration(now)} in each second."
    was_share, now_share = map(_get_idle_gc_share, (case.was, case.now)) if case.is_across_recordings else (None, None)
    if case.profiles is None and case.now.seconds and was_share is not None and now_share is not None:
        added_gc_s = (now_share - was_share) * case.process_count * case.now.seconds
        if now_share >= _PROFILED_RISE * was_share and added_gc_s >= PROFILED_SHARE * added_s:
            return f"GC went from {units.percent(was_share)} to {units.percent(now_share)} of the profile."
    shares = case.profiles.measure_gc() if case.profiles else None
    if shares and shares[1] - shares[0] >= PROFILED_SHARE * added_s / case.inside_s:
        return f"GC went from {units.percent(shares[0])} to {units.percent(shares[1])} of the profile."
    return ""


def _get_idle_gc_share(period: "Period | None") -> float | None:
    """A profile of a server's idle main thread names no code, but it still counts every pause of the process."""
    captures = period.recording.of_kind("profile") if period else []
    totals = (each.totals for each in captures if each.summary.basis == "wall")
    return next((each["gc_share"] for each in totals if (each["samples"] or 0) >= _FEWEST_SAMPLES), None)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if rise := describe_gc_rise(case):
        lead = (
            case.slowdowns[0]
            if case.slowdowns and case.slowdowns[0].total_s >= LEADING_ACTION_SHARE * case.excess_s
            else None
        )
        yield Claim(
            Subject("action", lead.name) if lead else Subject("service"),
            Stage.SLICE,
            f"{lead.name if lead else 'The application'} spends longer in garbage collection",
            [rise, describe_counts(lead) if lead else ""],
            case.sources("profile"),
            parts=INSIDE,
            is_shown=not (lead and (lead.added_queries or lead.share("db_s") >= 0.5)),
            follows_load=True,
            remedy=_NEW_REMEDY,
        )
    elif (now := mean_of(case.rows["gc_logged_s"])) is not None:
        yield Dismissal(f"GC took {units.duration(now)} of the mean {case.noun}.")


CAUSE = Cause(
    ID, {"profile": _detect_in_profile, "timeline": _detect_in_timeline, "calls": _detect_in_calls}, explain=_explain
)
