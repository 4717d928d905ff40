"""More threads have work to do than one GVL can serve."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import calls
from rubyperf_analysis.causes.shared.timelines import (
    HELD_NS,
    SHORTEST_NS,
    TOO_BRIEF,
    format_ns,
    judge_traces,
    name_thread,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary, Tables

ID = "gvl-saturation"
LEAST_SHARE = 0.25
"""Of the time that the lock is in use, so that an idle server's one burst counts and a busy one's does not."""
_BUSY_THREAD_SHARE = 0.1
"""A thread is busy if it ran for this part of what the average thread did."""
_HANDOVER_SHARE = 0.5
"""From this share of the system calls, the user is told that a timeline would show more."""

_REMEDY = (
    "Threads cannot run Ruby in parallel. If the host has cores and memory to spare, add processes, up to one for "
    "each core (Puma's `workers`, or `WEB_CONCURRENCY`), and give each fewer threads (Rails' default is 3). "
    "Then profile, and cut the CPU time of the busiest work."
)


def _judge(tables: Tables) -> Detection:
    saturated_ns, held_ns, queued_ns = tables["saturation"].select("saturated_ns", "held_ns", "queued_ns").row(0)
    threads = tables["threads"]
    if not saturated_ns or held_ns < LEAST_SHARE * threads.select(HELD_NS.sum()).item():
        return None
    if saturated_ns < SHORTEST_NS:
        return TOO_BRIEF
    duration_ns = tables["traces"]["duration_ns"].item()
    busy = threads.with_columns(held_ns=HELD_NS).filter(_BUSY_THREAD_SHARE * HELD_NS.mean() <= HELD_NS)
    worst = busy.sort(-pl.col("wants_gvl_ns"), "tid").row(0, named=True)
    ran_ns, waited_ns = busy.select(pl.col("held_ns", "wants_gvl_ns").sum()).row(0)
    return Finding(
        id=ID,
        confidence="confirmed",
        title="More threads have work to do than one GVL can serve",
        evidence=(
            f"For {format_ns(saturated_ns)} of the trace's {format_ns(duration_ns)}, the lock was held "
            f"{min(held_ns / saturated_ns, 1):.0%} of the time, and on average {queued_ns / saturated_ns:.1f} threads "
            f"queued for it. The one that waited longest was {name_thread(tables, worst['tid'])}, which ran for "
            f"{format_ns(worst['held_ns'])} and wanted the lock for {format_ns(worst['wants_gvl_ns'])}."
        ),
        cost=(
            f"The {units.counted(busy.height, 'busy thread')} waited {format_ns(waited_ns)} to run for "
            f"{format_ns(ran_ns)}, so their Ruby code took {(waited_ns + ran_ns) / ran_ns:.1f} times as long as it "
            "would without waiting."
        ),
        remedy=_REMEDY,
        share=saturated_ns / duration_ns,
    )


def _detect_in_calls(summary: Summary) -> CannotTell:
    """No finding, since futex is up to 80% of a healthy threaded server's calls too."""
    handovers, total = calls.count_calls(summary, r"futex\w*|sched_yield"), calls.count_calls(summary)
    if calls.check_size(summary) or handovers < _HANDOVER_SHARE * total:
        return CannotTell("this needs a timeline of the threads, from the gvl-tracing gem or Vernier")
    return CannotTell(
        f"{units.percent(handovers / total)} of the calls are futex or sched_yield, so threads are handing the GVL to "
        "each other, or spinning on a lock. A healthy threaded server does that too. To see whether they queue, record "
        "a timeline with the gvl-tracing gem or Vernier",
        tell_user=True,
    )


CAUSE = Cause(ID, {"timeline": lambda summary: judge_traces(summary, _judge), "calls": _detect_in_calls})
