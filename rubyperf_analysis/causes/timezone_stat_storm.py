"""With TZ unset, glibc checks /etc/localtime in tzset and mktime, which Ruby calls for dates and times."""

import polars as pl

from rubyperf_analysis.causes import call_counts as counts
from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Confidence, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import share_under

ID = "timezone-stat-storm"
_FEWEST_CHECKS = 25
_CHECKS_PER_START = 10
_LEAST_SHARE = 0.02
_FEWEST_STATS = 500
_STATS_SHARE = 0.3
_FEWEST_TZSETS = 50
_STATS_PER_TZSET = 0.5

_FEWEST_SAMPLES = 20
_FEWEST_LINKED_SAMPLES = 10
_PROFILE_SHARE = 0.05
_BROKEN_STACKS_SHARE = 0.15
_TRACE_OF_ZONE_CODE = 0.002
_IN_STAT = (
    r"sys_(?:new)?(?:stat|fstatat)|^(?:_+GI)?_*(?:xstat|fxstatat|fstatat|stat)(?:64)?(?:@|$)"
    # Without call graphs, only the kernel's walk along the path shows.
    r"|^(?:vfs_statx|vfs_getattr\w*|cp_new_stat|filename_lookup|path_lookupat|link_path_walk|walk_component"
    r"|lookup_fast|__d_lookup_rcu|step_into|pick_link|getname_flags)\b"
)
# Not tzset_internal or __tz_convert: localtime_r runs those too, and checks no file.
_IN_ZONE_CODE = r"^(?:_+GI)?_*(?:tzfile_read|tzset|mktime)(?:@|$)"
_NATIVE = r"^(?:vm_exec|rb_|ruby_|do_syscall|entry_SYSCALL|el0_svc|_*libc_)|sys_"

_CONFIRM = f"Run {counts.RAW_TRACE}, and summarize files.txt: it names the path."


def _finding(confidence: Confidence, evidence: str, cost: str, share: float) -> Finding:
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


def _check_calls(summary: Summary) -> Detection:
    if not counts.is_system(summary):
        return _in_library_calls(summary)
    paths = counts.paths(summary)
    outcome = _in_table(summary) if paths is None else _in_paths(summary, paths)
    return outcome or counts.blind_to(summary, counts.STATS, "stat")


def _in_paths(summary: Summary, paths: pl.DataFrame) -> Finding | None:
    zone = paths.filter(pl.col("path") == "/etc/localtime")
    # Where the file is missing, each check is a failed open.
    is_read = counts.is_call(counts.OPENS) & pl.col("errno").is_null()
    checks = int(zone.filter(counts.is_call(f"{counts.STATS}|{counts.OPENS}"), ~is_read)["calls"].sum())
    starts = max(int(zone.filter(is_read)["calls"].sum()), counts.successes(summary, "execve"))
    total = counts.calls(summary)
    if checks < max(_FEWEST_CHECKS, _CHECKS_PER_START * starts, _LEAST_SHARE * total):
        return None
    evidence = f"{checks:,} of {total:,} system calls check /etc/localtime, which a process needs to read only once."
    found = _finding("confirmed", evidence, f"{units.percent(checks / total)} of all system calls.", checks / total)
    return counts.weighed(found, summary)


def _in_table(summary: Summary) -> Detection:
    stats, total = counts.unexplained_stats(summary), counts.calls(summary)
    if stats < max(_FEWEST_STATS, _LEAST_SHARE * total):
        return None
    if stats < _STATS_SHARE * total or counts.walks_directories(summary):
        return counts.NO_PATHS
    found = counts.successes(summary, counts.STATS)
    evidence = (
        f"{found:,} of {total:,} system calls are stat calls that succeed, against "
        f"{counts.successes(summary, counts.OPENS):,} files opened. A table does not name the path."
    )
    return _finding("suspected", evidence, f"Up to {units.percent(found / total)} of all system calls.", found / total)


def _in_library_calls(summary: Summary) -> Detection:
    if not counts.calls(summary, "tzset|mktime|localtime(?:_r)?"):
        return CannotTell("tzset, mktime and localtime_r were not traced")
    # mktime calls tzset itself, which only ltrace -x sees.
    checks, name = max((counts.calls(summary, name), name) for name in ("tzset", "mktime", "localtime"))
    total = counts.calls(summary)
    if checks < max(_FEWEST_TZSETS, _LEAST_SHARE * total):
        return counts.too_few(summary)
    evidence = f"{checks:,} of {total:,} calls are {name}, which checks /etc/localtime each time if TZ is unset."
    if summary.tables["calls"]["name"].str.starts_with("SYS_").any():
        stats = counts.calls(summary, counts.STATS)
        if stats < _STATS_PER_TZSET * checks:
            return None
        evidence += f" There are {stats:,} stat system calls to match."
    else:
        evidence += " These counts are the same with TZ set, when they do no harm."
    return _finding("suspected", evidence, f"Up to {checks:,} needless system calls.", checks / total)


def _check_profile(summary: Summary) -> Detection:
    if not summary.tables["frames"]["name"].str.contains(f"{_NATIVE}|{_IN_STAT}").any():
        return CannotTell("this needs C and kernel functions, which perf records")
    samples = summary.tables["totals"]["samples"].item()
    if samples is not None and samples < _FEWEST_SAMPLES:
        return CannotTell(f"fewer than {_FEWEST_SAMPLES} samples are too few to judge")
    stat = share_under(summary, _IN_STAT)
    if stat.share < _PROFILE_SHARE:
        return None
    both = share_under(summary, _IN_ZONE_CODE, _IN_STAT)
    if both.share >= _PROFILE_SHARE and (both.samples is None or both.samples >= _FEWEST_LINKED_SAMPLES):
        share = ("" if both.exact else "At least ") + units.percent(both.share)
        evidence = f"{share} of the profile is in stat calls made under glibc's tzset or mktime."
        return _finding("confirmed", evidence, f"{share} of the profile.", both.share)
    zone = share_under(summary, _IN_ZONE_CODE)
    if stat.share < _BROKEN_STACKS_SHARE or zone.share < _TRACE_OF_ZONE_CODE:
        return CannotTell("the profile has stat calls, and only a raw strace names their paths")
    evidence = (
        f"{units.percent(stat.share)} of the profile is in stat calls, and {units.percent(zone.share)} in the code "
        "of glibc that checks the time zone file. No stack shows the one calling the other."
    )
    return _finding("suspected", evidence, f"Up to {units.percent(stat.share)} of the profile.", stat.share)


CAUSE = Cause(ID, {"calls": _check_calls, "profile": _check_profile})
