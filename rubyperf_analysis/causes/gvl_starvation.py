"""An IO-bound thread pays a timeslice for every wake-up, behind a thread that never lets go of the GVL."""

import polars as pl

from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.gvl_traces import HELD_NS, SHORTEST_NS, TOO_BRIEF, thread_label, time, worst_trace
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Tables
from rubyperf_analysis.kinds.timeline import STATES
from rubyperf_analysis.kinds.timeline.contention import timeslice

ID = "gvl-starvation"
FEWEST_STALLS = 5
LEAST_SHARE = 0.2
"""Of the time that the lock is in use. A housekeeping thread that wakes once a second loses 0.1."""
SHORT_TIMESLICE_NS = 20_000_000
_TELLING_STALLS = 2
"""From this many, the problem is not ruled out."""
_MANY_STALLS = 20
_STALLED_SHARE_OF_WAITING = 0.5
_BRIEF_LIFE_SHARE = 0.2

_MOVE_IT = (
    "Take the CPU-bound work out of this process: give it a job queue or workers of its own. "
    "A CPU profile will name the code."
)
_SHORTEN_IT = (
    " To soften it meanwhile, shorten the timeslice: `RUBY_THREAD_TIMESLICE=10` (milliseconds, Ruby 3.4+), or "
    "`Thread.current.priority = -3` in the CPU-bound thread (Ruby 3.3+)."
)


def _judge(tables: Tables) -> Detection:
    threads = _stalled_threads(tables)
    victims = threads.filter((pl.col("count") >= FEWEST_STALLS) | pl.col("is_brief"))
    if victims["count"].sum() < FEWEST_STALLS or victims["stalled_ns"].sum() < SHORTEST_NS:
        return TOO_BRIEF if threads["count"].sum() >= _TELLING_STALLS else None
    held_ns = tables["threads"].select(HELD_NS.sum()).item()
    if victims["is_brief"].all() and victims["stalled_ns"].sum() < LEAST_SHARE * held_ns:
        return None

    victim = victims.row(0, named=True)
    stalls = tables["stalls"].filter(pl.col("tid").is_in(victims["tid"].implode()))
    timeslice_ns = 1000 * timeslice(stalls)[0]
    holders = stalls.filter(tid=victim["tid"]).group_by("holder_tid").agg(pl.col("stalled_ns").sum())
    holder_tid = holders.sort(-pl.col("stalled_ns"), "holder_tid")["holder_tid"][0]
    holder_ns = tables["threads"].filter(tid=holder_tid).select(HELD_NS).item()
    duration_ns = tables["traces"]["duration_ns"].item()
    name, holder = thread_label(tables, victim["tid"]), thread_label(tables, holder_tid)
    others = (
        f" {units.counted(victims.height - 1, 'other thread')} waited in the same way." if victims.height > 1 else ""
    )
    return Finding(
        id=ID,
        confidence="confirmed",
        title="An IO-bound thread waits out a timeslice of the GVL each time it wakes",
        evidence=(
            f"{name[0].upper()}{name[1:]} woke up {units.counted(victim['count'], 'time')} behind a thread that ran "
            f"until it was preempted, and waited {time(victim['stalled_ns'] / victim['count'])} each time. "
            f"The timeslice seen is {time(timeslice_ns)}. The main holder was {holder}, "
            f"which ran for {time(holder_ns)} of the trace's {time(duration_ns)}.{others}"
        ),
        cost=(
            f"That thread lost {time(victim['stalled_ns'])}, {units.percent(victim['stalled_ns'] / victim['life_ns'])} "
            f"of its time, and ran for {time(victim['held_ns'])}. It waits again after every query, read or write."
        ),
        remedy=_MOVE_IT + _SHORTEN_IT if timeslice_ns > SHORT_TIMESLICE_NS else _MOVE_IT,
        share=victim["stalled_ns"] / duration_ns,
    )


def _stalled_threads(tables: Tables) -> pl.DataFrame:
    """The threads for which stalls matter, worst first. Brief ones, such as one for each request, count together."""
    stalls = tables["stalls"].group_by("tid").agg(pl.col("count", "stalled_ns").sum())
    life_ns = pl.sum_horizontal(f"{state}_ns" for state in STATES)
    threads = tables["threads"].with_columns(
        life_ns=life_ns,
        held_ns=HELD_NS,
        exposed_ns=pl.min_horizontal(life_ns, HELD_NS.sum()),
        is_brief=life_ns < _BRIEF_LIFE_SHARE * tables["traces"]["duration_ns"].item(),
    )
    stalled_ns = pl.col("stalled_ns")
    # A CPU-bound thread in a long queue also stalls now and then, but that is not what holds it up.
    io_bound = (stalled_ns >= _STALLED_SHARE_OF_WAITING * pl.col("wants_gvl_ns")) | (pl.col("count") >= _MANY_STALLS)
    matters = stalled_ns >= LEAST_SHARE * pl.col("exposed_ns")
    return threads.join(stalls, on="tid").filter(io_bound, matters).sort(-stalled_ns, "tid")


DETECTOR = Detector(ID, {"timeline": lambda summary: worst_trace(summary, _judge)})
