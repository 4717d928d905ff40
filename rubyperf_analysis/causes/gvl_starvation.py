"""An IO-bound thread pays a timeslice for every wake-up, behind a thread that never lets go of the GVL."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import find_commonest
from rubyperf_analysis.causes.shared.timelines import (
    HELD_NS,
    SHORTEST_NS,
    TOO_BRIEF,
    format_ns,
    judge_traces,
    name_thread,
)
from rubyperf_analysis.causes.shared.wording import HOST_METRICS
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.incidents.parts import AT, END, INSIDE, RUBY_ROLES
from rubyperf_analysis.kinds.base import Tables

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.slowdowns import Neighbours

ID = "gvl-starvation"
FEWEST_STALLS, _TELLING_STALLS = 5, 2
"""So many stalls show the problem, and so many keep it from being ruled out."""
LEAST_SHARE = 0.2
"""Of the time that the lock is in use. A housekeeping thread that wakes once a second loses 0.1."""
SHORT_TIMESLICE_NS = 20_000_000
"""A timeslice this short has been shortened already."""
MORE_OFTEN, SHORTEST_HOG_S = 3.0, 0.2
"""In a log: an action or job that is new or this many times as frequent, and runs for two timeslices or more."""
HOG_SHARE = 0.15
"""It has this much of all the time in the application."""
FEWEST_BESIDE = 5
"""So many other requests ran beside it."""
JOB_DUTY = 0.5
"""A new job inside a web process runs for this much of the episode."""
BUSY_CORES = 0.6
"""While it runs, its process uses this much of a CPU."""
SLOWER_ITSELF = 3
"""An action whose quickest requests take this many times as long has a fault of its own."""
EARLY_RUNS_S = 10
"""How long before an episode the action's first runs may lie."""
IDLE_CORES = 1 / 3
"""A process that uses less than this while the action runs is waiting, and holds no GVL."""
LEAST_BUSY_CORES = 0.3
"""Ordinary traffic takes up to this much, so less confirms nothing."""
_MANY_STALLS, _STALLED_SHARE_OF_WAITING = 20, 0.5
"""A thread is IO-bound if it stalls this often, or if stalls are this much of its wait for the lock."""
_BRIEF_LIFE_SHARE = 0.2
"""Of the trace. Threads that live for less, such as one for each request, count together."""

_MOVE_IT = (
    "Take the CPU-bound work out of this process: give it a job queue or workers of its own. "
    "A CPU profile will name the code."
)
_SHORTEN_IT = (
    " To soften it meanwhile, shorten the timeslice: `RUBY_THREAD_TIMESLICE=10` (milliseconds, Ruby 3.4+), or "
    "`Thread.current.priority = -3` around the CPU-bound work (Ruby 3.3+), and set it back afterwards."
)


def _judge(tables: Tables) -> Detection:
    threads = _list_stalled_threads(tables)
    victims = threads.filter((pl.col("count") >= FEWEST_STALLS) | pl.col("is_brief"))
    if victims["count"].sum() < FEWEST_STALLS or victims["stalled_ns"].sum() < SHORTEST_NS:
        return TOO_BRIEF if threads["count"].sum() >= _TELLING_STALLS else None
    held_ns = tables["threads"].select(HELD_NS.sum()).item()
    if victims["is_brief"].all() and victims["stalled_ns"].sum() < LEAST_SHARE * held_ns:
        return None

    victim = victims.row(0, named=True)
    stalls = tables["stalls"].filter(pl.col("tid").is_in(victims["tid"].implode()))
    timeslice_ns = 1000 * kinds.timeline.contention.find_timeslice(stalls)[0]
    holders = stalls.filter(tid=victim["tid"]).group_by("holder_tid").agg(pl.col("stalled_ns").sum())
    holder_tid = holders.sort(-pl.col("stalled_ns"), "holder_tid")["holder_tid"][0]
    holder_ns = tables["threads"].filter(tid=holder_tid).select(HELD_NS).item()
    duration_ns = tables["traces"]["duration_ns"].item()
    name, holder = name_thread(tables, victim["tid"]), name_thread(tables, holder_tid)
    lost_ns = victim["stalled_ns"]
    more = units.counted(victims.height - 1, "other thread")
    others = f" {more} waited in the same way." if victims.height > 1 else ""
    return Finding(
        id=ID,
        confidence="confirmed",
        title="An IO-bound thread waits out a timeslice of the GVL each time it wakes",
        evidence=(
            f"{name[0].upper()}{name[1:]} woke up {units.counted(victim['count'], 'time')} behind a thread that ran "
            f"until it was preempted, and waited {format_ns(lost_ns / victim['count'])} each time. "
            f"The timeslice appears to be {format_ns(timeslice_ns)}. The main holder was {holder}, "
            f"which ran for {format_ns(holder_ns)} of the trace's {format_ns(duration_ns)}.{others}"
        ),
        cost=(
            f"That thread lost {format_ns(lost_ns)}, {units.percent(lost_ns / victim['life_ns'])} of its time, and ran "
            f"for {format_ns(victim['held_ns'])}. It waits again after every query, read or write."
        ),
        remedy=_MOVE_IT + _SHORTEN_IT if timeslice_ns > SHORT_TIMESLICE_NS else _MOVE_IT,
        share=lost_ns / duration_ns,
    )


def _list_stalled_threads(tables: Tables) -> pl.DataFrame:
    """The threads for which stalls matter, worst first."""
    stalls = tables["stalls"].group_by("tid").agg(pl.col("count", "stalled_ns").sum())
    life_ns = pl.sum_horizontal(f"{state}_ns" for state in kinds.timeline.STATES)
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


def _find_hog(case: "Case") -> tuple[str, bool] | None:
    """The long action or job whose share of the work rose most by running more often, and whether it is new."""
    found = []
    for name, now in case.actions_now.items():
        was = case.actions_before.get(name)
        is_more = was is None or now.count / case.rows.height >= MORE_OFTEN * was.count / case.reference.height
        is_as_slow = was is None or now.low_s < SLOWER_ITSELF * was.low_s
        is_large = now.count * now.mean_s >= HOG_SHARE * case.inside_s
        is_computing = now.median_s >= SHORTEST_HOG_S and now.means.get("db_s", 0) < now.mean_s / 2
        if is_more and is_large and is_as_slow and is_computing:
            # The episode is dated by its victims, so the first runs may lie just before it.
            earlier = case.reference.filter(endpoint=name)["at"]
            is_new = case.now.span is not None and not (earlier < case.now.span[0] - EARLY_RUNS_S).any()
            found.append((now.count * now.mean_s, name, is_new))
    return max(found)[1:] if found else None


def _find_job_among_requests(case: "Case") -> tuple[pl.DataFrame, bool] | None:
    """The runs of the job that took most time inside the web's own processes, as with the async adapter."""
    if case.now.stream != "web" or case.was is None or case.now.recording.served("job").is_empty():
        return None
    now, was = (
        period.recording.served("job")
        .filter(pl.col("inside_s") >= SHORTEST_HOG_S)
        .join(period.requests.select("host", "pid").drop_nulls("pid").unique(), on=["host", "pid"], nulls_equal=True)
        for period in (case.now, case.was)
    )
    now = now.filter(case.now.touches(AT, END))
    if now.is_empty():
        return None
    name = find_commonest(now, "endpoint", pl.col("inside_s"))
    was = was.filter(~case.now.touches(AT, END) | (case.is_across_recordings), endpoint=name)
    return now.filter(endpoint=name), was.is_empty()


def _explain(case: "Case") -> Iterator[Claim]:
    if not case.rows["pid"].count() or not case.now.seconds:
        return
    if found := _find_hog(case):
        is_hog = pl.col("endpoint") == found[0]
        yield from _claim_hog(case, case.rows.filter(is_hog), case.find_neighbours(is_hog), is_new=found[1])
    elif job := _find_job_among_requests(case):
        both = pl.concat([case.rows, job[0].with_columns(action_s="inside_s")], how="diagonal")
        beside = case.find_neighbours(pl.col("stream") == "job", both)
        if beside and beside.duty >= JOB_DUTY and job[1]:
            yield from _claim_hog(case, job[0], beside, is_new=True)


def _claim_hog(case: "Case", runs: pl.DataFrame, beside: "Neighbours | None", *, is_new: bool) -> Iterator[Claim]:
    if beside is None or beside.count < FEWEST_BESIDE or not beside.are_delayed:
        return
    busiest, duty = case.now.readings.find_busiest(*RUBY_ROLES), beside.duty
    if busiest and busiest[1] < IDLE_CORES * duty:
        return
    is_sure = bool(busiest and is_new and busiest[1] >= max(BUSY_CORES * duty, LEAST_BUSY_CORES))
    hog, mean_s = runs.select(pl.first("endpoint"), pl.mean("inside_s")).row(0)
    yield Claim(
        Subject("action", hog),
        Stage.PROCESS,
        f"{hog} holds the GVL, and the other threads of its process wait for it",
        [
            f"It {'is new' if is_new else 'runs more often'}.",
            f"It ran {f'{runs.height:,} times, each' if runs.height > 1 else 'once,'} for {units.duration(mean_s)}.",
            f"The median {case.noun} beside it took {units.duration(beside.added_s)} longer than before.",
            f"The process used {busiest[1]:.0%} of a CPU." if busiest else "",
        ],
        case.sources("series"),
        parts=INSIDE,
        is_shown=is_sure,
        follows_load=True,
        doubt=None if is_sure else Doubt("It may hold a lock or the database instead.", HOST_METRICS),
        remedy=_MOVE_IT + _SHORTEN_IT,
    )


CAUSE = Cause(ID, {"timeline": lambda summary: judge_traces(summary, _judge)}, explain=_explain)
