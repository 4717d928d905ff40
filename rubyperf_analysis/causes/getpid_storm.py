"""Code that guards against forks asks for Process.pid in a hot path, and each ask is a system call."""

from rubyperf_analysis.causes.base import Cause, Detection, add_doubt
from rubyperf_analysis.causes.shared import calls
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "getpid-storm"
_FEWEST_CALLS, _LEAST_SHARE = 1000, 0.5
"""Before 3.3 the VM itself calls getpid as threads block and wake: 14% of a healthy Puma's calls, and up to 40%."""


def _detect(summary: Summary) -> Detection:
    asks, total = calls.count_calls(summary, "getpid"), calls.count_calls(summary)
    if not calls.is_system(summary) or asks < max(_FEWEST_CALLS, _LEAST_SHARE * total):
        return calls.check_coverage(summary, "getpid", "getpid")
    if not (calls.is_unfiltered(summary) or summary.partial):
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
        return add_doubt(
            found, why, "Run `timeout -s INT 10 strace -f -c -o calls.txt -p PID`, and summarize calls.txt."
        )
    return calls.doubt_if_idle(found, summary)


CAUSE = Cause(ID, {"calls": _detect})
