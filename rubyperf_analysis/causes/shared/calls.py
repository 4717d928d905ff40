"""What the findings on calls ask of a summary, and when a capture cannot answer."""

import polars as pl

from rubyperf_analysis.causes.base import add_doubt
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

STATS = r"stat(?:64|x)?|(?:new)?fstatat(?:64)?"
OPENS = r"open(?:at2?)?"
LISTINGS = r"getdents(?:64)?"
RAW_TRACE = "`timeout -s INT 10 strace -f -e trace=%file -o files.txt -p PID`"

NO_PATHS = CannotTell("this table has many stat calls, and only a raw trace shows which files they check")

_FEWEST_CALLS = 100
_FEWEST_NAMES = 8
"""A trace with fewer different calls was probably filtered."""
# Any running Ruby makes calls of both sorts, and few -e filters let both through.
_HOUSEKEEPING = r"futex\w*|brk|mprotect|rt_sig\w+|sched_yield|clock_\w+|getpid"
_INPUT_OUTPUT = r"read|writev?|recvfrom|sendto|close"
_STATS_PER_OPEN = 2
_FEWEST_LISTINGS, _STATS_PER_LISTING = 200, 200
"""A walk of directories lists this many, and makes at most this many stat calls for each."""
# A system call takes microseconds, so fewer than this cannot add up to 0.1% of a process's time.
_FEWEST_PER_SECOND = 100
_SLEEPS = r"(?:clock_)?nanosleep\w*|p?poll\w*|p?select\w*|epoll_p?wait\w*"


def is_call(pattern: str) -> pl.Expr:
    """ltrace -S marks system calls with SYS_."""
    return pl.col("name").str.contains(f"^(?:SYS_)?(?:{pattern})$")


def count_calls(summary: Summary, pattern: str = ".*") -> int:
    return int(summary.tables["calls"].filter(is_call(pattern))["calls"].sum())


def count_failures(summary: Summary, pattern: str) -> int:
    return int(summary.tables["calls"].filter(is_call(pattern))["errors"].sum())


def count_successes(summary: Summary, pattern: str) -> int:
    return count_calls(summary, pattern) - count_failures(summary, pattern)


def is_system(summary: Summary) -> bool:
    return summary.meta.get("level") == "system"


def get_paths(summary: Summary) -> pl.DataFrame | None:
    """Only strace's: ltrace shortens paths, and shows many as addresses."""
    return summary.tables.get("paths") if is_system(summary) else None


def is_unfiltered(summary: Summary) -> bool:
    """No capture records its -e filter, so judge by its variety."""
    varied = summary.tables["calls"].height >= _FEWEST_NAMES
    return varied and count_calls(summary, _HOUSEKEEPING) > 0 and count_calls(summary, _INPUT_OUTPUT) > 0


def check_size(summary: Summary) -> CannotTell | None:
    reason = f"fewer than {_FEWEST_CALLS} calls are too few to judge"
    return CannotTell(reason) if count_calls(summary) < _FEWEST_CALLS else None


def check_coverage(summary: Summary, pattern: str, what: str) -> CannotTell | None:
    """Why the absence of a problem with these calls would prove nothing here, if so."""
    if small := check_size(summary):
        return small
    if not is_system(summary):
        return CannotTell("this needs system calls and their errors, which strace records")
    if summary.partial and summary.basis == "table":
        return CannotTell("rows of the table are missing")
    if not count_calls(summary, pattern) and not is_unfiltered(summary):
        return CannotTell(f"the trace seems to be filtered, and holds no {what} calls")
    return None


def count_unexplained_stats(summary: Summary) -> int:
    """Successful stat calls beyond those that opening files brings: some glibc versions issue fstat as newfstatat."""
    return max(count_successes(summary, STATS) - _STATS_PER_OPEN * count_successes(summary, OPENS), 0)


def doubt_if_idle(finding: Finding, summary: Summary) -> Finding:
    """Most of an idle process's calls can be of one sort, and cost nothing."""
    count = finding.share * count_calls(summary)
    if (seconds := _measure_seconds(summary)) is not None:
        if count >= _FEWEST_PER_SECOND * seconds:
            return finding
        why = f"That is only about {units.number(count / seconds)} a second, which costs next to nothing."
    elif round(count) > count_calls(summary, _SLEEPS) + count_failures(summary, r"futex\w*"):
        return finding
    else:
        why = "The process goes to sleep at least as often, so it may be idle, and then they cost next to nothing."
    return add_doubt(finding, why, "Trace the process again while it is busy, with `strace -f -ttt -T`.")


def _measure_seconds(summary: Summary) -> float | None:
    """How long the trace lasted. The calls' own times include every sleep, so they come close for an idle process."""
    ns = summary.tables["calls"]["ns"]
    return None if summary.meta.get("clock") != "wall" or ns.has_nulls() else float(ns.sum()) / 1e9


def is_walking_directories(summary: Summary) -> bool:
    """Whether directories are listed in step with the stat calls, as a file watcher does and the time zone does not."""
    listings = count_calls(summary, LISTINGS)
    return listings >= _FEWEST_LISTINGS and listings * _STATS_PER_LISTING >= count_unexplained_stats(summary)
