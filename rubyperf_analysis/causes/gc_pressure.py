"""Garbage collection that takes a large part of a profile, or of the time that a timeline's threads ran."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes import call_counts as counts
from rubyperf_analysis.causes import profiles
from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Stage, Subject
from rubyperf_analysis.causes.evidence import describe_counts
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import INSIDE, excess_of
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import Portion, share_under
from rubyperf_analysis.kinds.timeline import gc_time

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

ID = "gc-pressure"
MIN_SHARE = 0.20
USUAL_SHARE = 0.15
"""A sampled share is confirmed only if its 95% interval lies above this, which healthy programs reach."""
MIN_HELD_S = 0.1
MIN_PAUSES = 3
ADDED_SHARE, PROFILED_SHARE = 0.5, 0.25
"""Of an episode's added time: by the log, and by a pair of profiles, which miss samples during GC."""
_NEW_REMEDY = (
    "Look for a new call of `GC.start` or `ObjectSpace.each_object`, for changed `RUBY_GC_*` settings, and for data "
    "that the process now keeps, which makes each major collection longer."
)
_SUSPICIOUS_MISS_RATE = 0.1
_CLOCK_SHARE = 0.5
_PROFILED_RISE, _FEWEST_SAMPLES = 3.0, 1000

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


def _in_profile(summary: Summary) -> Detection:
    if blind := profiles.cannot_time(summary):
        return blind
    totals = summary.tables["totals"].row(0, named=True)
    if totals["gc_samples"] is None or not totals["samples"]:
        return _in_stacks(summary)
    if totals["gc_samples"] > totals["samples"]:
        return CannotTell("it counts more GC samples than samples")
    counted = Portion(totals["gc_samples"] / totals["samples"], totals["gc_samples"], exact=True)
    if not counted.samples and (totals["missed_samples"] or 0) > _SUSPICIOUS_MISS_RATE * totals["samples"]:
        return CannotTell("it has no GC samples and many missed ones, as when `ignore_gc` is set")
    return _sampled(summary, counted) if counted.share >= MIN_SHARE else None


def _in_stacks(summary: Summary) -> Detection:
    collecting = share_under(summary, _COLLECTING)
    if collecting.share >= MIN_SHARE:
        return _sampled(summary, collecting)
    if summary.tables["frames"].filter(pl.col("name").str.contains(f"{_COLLECTING}|{_INTERPRETER}")).is_empty():
        hint = "; `--timeline` does" if profiles.knows_states(summary) else ""
        return CannotTell(f"it shows neither GC samples nor Ruby's own C functions{hint}")
    if collecting.share + profiles.stripped_share(summary) + profiles.unlisted_share(summary) >= MIN_SHARE:
        return CannotTell("too much of it is unlisted or has no symbols")
    return None


def _sampled(summary: Summary, gc: Portion) -> Finding:
    error = gc.share * math.sqrt((1 - min(gc.share, 1)) / gc.samples) if gc.samples else 0.0
    is_sure = gc.share - 1.96 * error >= USUAL_SHARE
    phases = [
        (phase, profiles.self_share(summary, pl.col("name") == f"({phase})")) for phase in ("marking", "sweeping")
    ]
    by_phase = " and ".join(f"{units.percent(share)} {phase}" for phase, share in phases if share)
    return Finding(
        id=ID,
        confidence="confirmed" if is_sure else "suspected",
        title=f"Garbage collection takes {units.percent(gc.share)} of the time",
        evidence=f"{profiles.amount(gc)} is in GC{f': {by_phase}' if by_phase else ''}.",
        cost=f"No Ruby code runs meanwhile, in any thread. Without it the work would take up to "
        f"{units.percent(gc.share)} less time.",
        remedy=_REMEDY,
        share=gc.share,
        confirm=None if is_sure else f"{profiles.CPU_CAPTURE}, for long enough to take 1,000 samples",
    )


def _in_timeline(summary: Summary) -> Detection:
    if (gc := gc_time(summary)) is None:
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


def _in_calls(summary: Summary) -> Detection:
    """From 3.1, Ruby reads the process's CPU time as each step of GC begins and ends. That is a real system call."""
    reads = int(summary.tables["cpu_clock"]["cpu_clock"].sum()) if "cpu_clock" in summary.tables else 0
    total = counts.calls(summary)
    if counts.too_few(summary) or reads < _CLOCK_SHARE * total:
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
    added_s = float(case.rows.select(excess_of(*INSIDE).sum()).item() or 0)
    lead = next(iter(case.slowdowns), None)
    if added_s <= 0 or (lead and lead.growth):
        return ""
    was, now = (rows.select(pl.mean("gc_logged_s")).item() for rows in (case.reference, case.rows))
    if was is not None and now is not None and (now - was) * case.rows.height >= ADDED_SHARE * added_s:
        return f"GC time went from {units.duration(was)} to {units.duration(now)} a {case.noun}."
    rates = [period.readings.gain_each_second("gc_s") for period in (case.was, case.now) if period]
    if (
        case.now.seconds
        and rates[0] is not None
        and (rates[-1] or 0) - rates[0] >= PROFILED_SHARE * added_s / case.now.seconds
    ):
        return f"By GC.stat, it went from {units.duration(rates[0])} to {units.duration(rates[-1])} in each second."
    was_share, now_share = map(_gc_share_of_wall, (case.was, case.now)) if case.is_across_recordings else (None, None)
    if case.profiles is None and case.now.seconds and was_share is not None and now_share is not None:
        added_gc_s = (now_share - was_share) * case.process_count * case.now.seconds
        if now_share >= _PROFILED_RISE * was_share and added_gc_s >= PROFILED_SHARE * added_s:
            return f"GC went from {units.percent(was_share)} to {units.percent(now_share)} of the profile."
    shares = case.profiles.gc() if case.profiles else None
    if shares and shares[1] - shares[0] >= PROFILED_SHARE * added_s / case.inside_s:
        return f"GC went from {units.percent(shares[0])} to {units.percent(shares[1])} of the profile."
    return ""


def _gc_share_of_wall(period: "Period | None") -> float | None:
    """A profile of a server's idle main thread names no code, but it still counts every pause of the process."""
    totals = (
        [each.totals for each in period.recording.of_kind("profile") if each.summary.basis == "wall"] if period else []
    )
    return next((each["gc_share"] for each in totals if (each["samples"] or 0) >= _FEWEST_SAMPLES), None)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if rise := describe_gc_rise(case):
        lead = case.slowdowns[0] if case.slowdowns and case.slowdowns[0].total_s >= case.excess_s / 3 else None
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
    elif (now := case.rows.select(pl.mean("gc_logged_s")).item()) is not None:
        yield Dismissal(f"GC took {units.duration(now)} of the mean {case.noun}.")


CAUSE = Cause(ID, {"profile": _in_profile, "timeline": _in_timeline, "calls": _in_calls}, _explain)
