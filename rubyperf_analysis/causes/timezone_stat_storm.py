"""With TZ unset, glibc checks /etc/localtime in tzset and mktime, which Ruby calls for dates and times."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import calls, kinds
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Confidence, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "timezone-stat-storm"
_FEWEST_CHECKS, _CHECKS_PER_START, _LEAST_SHARE = 25, 10, 0.02
"""Each process reads the file as it starts, so there must be this many checks, for each start and of all calls."""
_FEWEST_STATS, _STATS_SHARE = 500, 0.3
"""A table names no path, so it takes far more stat calls to suspect this file."""
_FEWEST_TZSETS, _STATS_PER_TZSET = 50, 0.5
"""In ltrace. With TZ set, these calls bring no stat."""
_FEWEST_SAMPLES, _FEWEST_LINKED_SAMPLES, _PROFILE_SHARE = 20, 10, 0.05
"""In a profile: its samples, those in a stat under the zone code, and the share of the latter."""
_BROKEN_STACKS_SHARE, _TRACE_OF_ZONE_CODE = 0.15, 0.002
"""Where no stack links the two: the share in stat calls, and the share in the zone code."""
_IN_STAT = (
    r"sys_(?:new)?(?:stat|fstatat)|^(?:_+GI)?_*(?:xstat|fxstatat|fstatat|stat)(?:64)?(?:@|$)"
    # Without call graphs, only the kernel's walk along the path shows.
    r"|^(?:vfs_statx|vfs_getattr\w*|cp_new_stat|filename_lookup|path_lookupat|link_path_walk|walk_component"
    r"|lookup_fast|__d_lookup_rcu|step_into|pick_link|getname_flags)\b"
)
# Not tzset_internal or __tz_convert: localtime_r runs those too, and checks no file.
_IN_ZONE_CODE = r"^(?:_+GI)?_*(?:tzfile_read|tzset|mktime)(?:@|$)"
_NATIVE = r"^(?:vm_exec|rb_|ruby_|do_syscall|entry_SYSCALL|el0_svc|_*libc_)|sys_"

_CONFIRM = f"Run {calls.RAW_TRACE}, and summarize files.txt: it names the path."


def _make_finding(confidence: Confidence, evidence: str, cost: str, share: float) -> Finding:
    confirmed = confidence == "confirmed"
    return Finding(
        id=ID,
        confidence=confidence,
        title=f"/etc/localtime {'is' if confirmed else 'may be'} checked for every Time",
        evidence=evidence,
        cost=cost,
        remedy=(
            "Set TZ in the service's environment: `TZ=:/etc/localtime` keeps the machine's zone, and `TZ=UTC` suits "
            "a machine on UTC. Without it, Ruby before 2.7 checks the file for each local Time, and every version "
            "does for each `Date.today` and `DateTime.now`."
        ),
        share=share,
        confirm=None if confirmed else _CONFIRM,
    )


def _detect_in_calls(summary: Summary) -> Detection:
    if not calls.is_system(summary):
        return _detect_in_library_calls(summary)
    paths = calls.get_paths(summary)
    outcome = _detect_in_table(summary) if paths is None else _detect_in_paths(summary, paths)
    return outcome or calls.check_coverage(summary, calls.STATS, "stat")


def _detect_in_paths(summary: Summary, paths: pl.DataFrame) -> Finding | None:
    zone = paths.filter(pl.col("path") == "/etc/localtime")
    # Where the file is missing, each check is a failed open.
    is_read = calls.is_call(calls.OPENS) & pl.col("errno").is_null()
    checks = int(zone.filter(calls.is_call(f"{calls.STATS}|{calls.OPENS}"), ~is_read)["calls"].sum())
    starts = max(int(zone.filter(is_read)["calls"].sum()), calls.count_successes(summary, "execve"))
    total = calls.count_calls(summary)
    if checks < max(_FEWEST_CHECKS, _CHECKS_PER_START * starts, _LEAST_SHARE * total):
        return None
    evidence = f"{checks:,} of {total:,} system calls check /etc/localtime, which a process needs to read only once."
    found = _make_finding(
        "confirmed", evidence, f"{units.percent(checks / total)} of all system calls.", checks / total
    )
    return calls.doubt_if_idle(found, summary)


def _detect_in_table(summary: Summary) -> Detection:
    stats, total = calls.count_unexplained_stats(summary), calls.count_calls(summary)
    if stats < max(_FEWEST_STATS, _LEAST_SHARE * total):
        return None
    if stats < _STATS_SHARE * total or calls.is_walking_directories(summary):
        return calls.NO_PATHS
    found = calls.count_successes(summary, calls.STATS)
    evidence = (
        f"{found:,} of {total:,} system calls are stat calls that succeed, against "
        f"{calls.count_successes(summary, calls.OPENS):,} files opened. A table does not name the path."
    )
    return _make_finding(
        "suspected", evidence, f"Up to {units.percent(found / total)} of all system calls.", found / total
    )


def _detect_in_library_calls(summary: Summary) -> Detection:
    if not calls.count_calls(summary, "tzset|mktime|localtime(?:_r)?"):
        return CannotTell("tzset, mktime and localtime_r were not traced")
    # mktime calls tzset itself, which only ltrace -x sees.
    checks, name = max((calls.count_calls(summary, name), name) for name in ("tzset", "mktime", "localtime"))
    total = calls.count_calls(summary)
    if checks < max(_FEWEST_TZSETS, _LEAST_SHARE * total):
        return calls.check_size(summary)
    evidence = f"{checks:,} of {total:,} calls are {name}, which checks /etc/localtime each time if TZ is unset."
    if summary.tables["calls"]["name"].str.starts_with("SYS_").any():
        stats = calls.count_calls(summary, calls.STATS)
        if stats < _STATS_PER_TZSET * checks:
            return None
        evidence += f" There are {stats:,} stat system calls to match."
    else:
        evidence += " These counts are the same with TZ set, when they do no harm."
    return _make_finding("suspected", evidence, f"Up to {checks:,} needless system calls.", checks / total)


def _detect_in_profile(summary: Summary) -> Detection:
    if not summary.tables["frames"]["name"].str.contains(f"{_NATIVE}|{_IN_STAT}").any():
        return CannotTell("this needs C and kernel functions, which perf records")
    samples = summary.tables["totals"]["samples"].item()
    if samples is not None and samples < _FEWEST_SAMPLES:
        return CannotTell(f"fewer than {_FEWEST_SAMPLES} samples are too few to judge")
    stat = kinds.profile.measure_share(summary, _IN_STAT)
    if stat.share < _PROFILE_SHARE:
        return None
    both = kinds.profile.measure_share(summary, _IN_ZONE_CODE, _IN_STAT)
    if both.share >= _PROFILE_SHARE and (both.samples is None or both.samples >= _FEWEST_LINKED_SAMPLES):
        share = ("" if both.exact else "At least ") + units.percent(both.share)
        evidence = f"{share} of the profile is in stat calls made under glibc's tzset or mktime."
        return _make_finding("confirmed", evidence, f"{share} of the profile.", both.share)
    zone = kinds.profile.measure_share(summary, _IN_ZONE_CODE)
    if stat.share < _BROKEN_STACKS_SHARE or zone.share < _TRACE_OF_ZONE_CODE:
        return CannotTell("the profile has stat calls, and only a raw strace names their paths")
    evidence = (
        f"{units.percent(stat.share)} of the profile is in stat calls, and {units.percent(zone.share)} in the code "
        "of glibc that checks the time zone file. No stack shows the one calling the other."
    )
    return _make_finding("suspected", evidence, f"Up to {units.percent(stat.share)} of the profile.", stat.share)


CAUSE = Cause(ID, {"calls": _detect_in_calls, "profile": _detect_in_profile})
