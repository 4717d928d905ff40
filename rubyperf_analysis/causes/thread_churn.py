"""A new thread is started for each small piece of work."""

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import calls
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Confidence, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "thread-churn"
_FEWEST_THREADS, _LEAST_SHARE = 200, 0.002
"""So many threads start, and that is this share of all system calls."""
_ENDED_SHARE, _REUSED_SHARE = 0.5, 0.5
"""Of those threads: so many end, as a pool's do not, or so many start with no clone, as Ruby before 3.3 has them."""
_CLONES = "clone3?"
_WAITS = "wait4|waitid|waitpid"
# A thread's exit never returns and so is not counted, but just before it glibc or musl gives up the stack.
_AT_EXIT = "madvise|munmap"
_AT_RUBY_START = ("prctl", "sched_getaffinity", "gettid")
_LIFE_CYCLE = (_CLONES, "set_robust_list", "rseq", "sigaltstack", "madvise", *_AT_RUBY_START)
_CONFIRM = (
    "Run `timeout -s INT 10 strace -f -e trace=clone,clone3,madvise,munmap,prctl,sched_getaffinity,gettid "
    "-o threads.txt -p PID`, and summarize threads.txt."
)
_CONFIRM_CACHED = (
    "Count the threads in the process: `n = 0; trace = TracePoint.new(:thread_begin) { n += 1 }; trace.enable`. "
    "After a minute, log n and call `trace.disable`."
)


def _detect(summary: Summary) -> Detection:
    found = (_find_native_threads(summary) or _find_reused_threads(summary)) if calls.is_system(summary) else None
    return found or calls.check_coverage(summary, _CLONES, "clone")


def _are_many(threads: int, summary: Summary) -> bool:
    return threads >= max(_FEWEST_THREADS, _LEAST_SHARE * calls.count_calls(summary))


def _find_native_threads(summary: Summary) -> Finding | None:
    flagged = summary.tables.get("threads")
    if flagged is None:
        threads = calls.count_successes(summary, _CLONES) - calls.count_successes(summary, _WAITS)
    else:
        threads = int(flagged["threads"].sum())
    ended = calls.count_calls(summary, _AT_EXIT)
    if not _are_many(threads, summary) or ended < _ENDED_SHARE * threads:
        return None
    total = calls.count_calls(summary)
    if flagged is None:
        evidence = (
            f"{threads:,} of {total:,} system calls are clones that seem to start threads, and {ended:,} give memory "
            "back, as threads do when they end. A table does not show whether a clone makes a thread or a process."
        )
        return _make_finding("suspected", evidence, threads, summary, _CONFIRM)
    evidence = (
        f"{threads:,} threads were started within {total:,} system calls, and {ended:,} calls gave memory back, "
        "as threads do when they end."
    )
    return calls.doubt_if_idle(_make_finding("confirmed", evidence, threads, summary), summary)


def _find_reused_threads(summary: Summary) -> Finding | None:
    """Ruby before 3.3 reuses native threads, but still names each Ruby thread and asks for its id and stack."""
    threads = min(calls.count_calls(summary, name) for name in _AT_RUBY_START)
    clones = calls.count_successes(summary, _CLONES)
    if not _are_many(threads, summary) or threads - clones < _REUSED_SHARE * threads:
        return None
    evidence = (
        f"prctl, sched_getaffinity and gettid, which Ruby calls as a thread starts, each occur at least {threads:,} "
        f"times, with only {units.counted(clones, 'clone')}: Ruby before 3.3 reuses native threads."
    )
    return _make_finding("suspected", evidence, threads, summary, _CONFIRM_CACHED)


def _make_finding(
    confidence: Confidence, evidence: str, threads: int, summary: Summary, confirm: str | None = None
) -> Finding:
    share = sum(min(calls.count_calls(summary, name), threads) for name in _LIFE_CYCLE) / calls.count_calls(summary)
    return Finding(
        id=ID,
        confidence=confidence,
        title=f"Threads {'are' if confidence == 'confirmed' else 'seem to be'} started and dropped all the time",
        evidence=evidence,
        cost=f"About {units.percent(share)} of all system calls set threads up, and each new one queues for the GVL.",
        remedy=(
            "Hand the work to a pool of long-lived threads, such as `Concurrent::FixedThreadPool` or a Queue with "
            "workers. Update the timeout gem: up to 0.2.0 (Ruby 3.1) each `Timeout.timeout` starts a thread."
        ),
        share=share,
        confirm=confirm,
    )


CAUSE = Cause(ID, {"calls": _detect})
