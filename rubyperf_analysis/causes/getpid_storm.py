"""Code that guards against forks asks for Process.pid in a hot path, and each ask is a system call."""

from rubyperf_analysis.causes import call_counts as counts
from rubyperf_analysis.causes.base import Cause, Detection, doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "getpid-storm"
_FEWEST_CALLS = 1000
# Before 3.3 the VM itself calls getpid as threads block and wake: 14% of a healthy Puma's calls, and up to 40%.
_LEAST_SHARE = 0.5


def _check(summary: Summary) -> Detection:
    asks, total = counts.calls(summary, "getpid"), counts.calls(summary)
    if not counts.is_system(summary) or asks < max(_FEWEST_CALLS, _LEAST_SHARE * total):
        return counts.blind_to(summary, "getpid", "getpid")
    if not (counts.looks_unfiltered(summary) or summary.partial):
        return CannotTell("the trace seems to be filtered, so getpid's share of the calls is unknown")
    found = Finding(
        id=ID,
        confidence="confirmed",
        title="The process keeps asking for its own pid",
        evidence=f"{asks:,} of {total:,} system calls are getpid, which glibc has not cached since 2.25.",
        cost=f"{units.percent(asks / total)} of all system calls. Each is cheap, except in a sandbox or a tracer.",
        remedy=(
            "Move to Ruby 3.3 or later, which caches `Process.pid`. Until then, find the pool or logger that reads "
            "`Process.pid` or `$$` on every use to notice a fork. From Ruby 3.1, a hook on `Process._fork` can "
            "tell it instead."
        ),
        share=asks / total,
    )
    if summary.partial:
        why = "Part of the capture is missing, so their real share may be smaller."
        return doubted(found, why, "Run `timeout -s INT 10 strace -f -c -o calls.txt -p PID`, and summarize calls.txt.")
    return counts.weighed(found, summary)


CAUSE = Cause(ID, {"calls": _check})
