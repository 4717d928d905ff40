"""Jobs wait in their queue, because more come than the workers can do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import find_commonest
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import AT, END, max_of
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "job-backlog"
LEAST_DELAY_S, RISE = 1.0, 3.0
"""In an episode, the mean job waits this long, and this many times as long as it did."""
STANDING_DELAY_S = 10.0
"""With no healthy time, or from a queue's statistics alone."""
BUSY_SHARE, FEWEST_JOBS = 0.5, 200
"""With no figure on waiting: this share of the jobs took the last free thread, as they do when others are waiting."""
FEWEST_THREADS, FILLING_SHARE = 4, 0.3
"""Fewer threads are often all busy by chance. A class fills the queue if it added this much of the workers' time."""
REMEDY = (
    "Give the class that fills the queue a queue of its own with a lower weight, so that urgent jobs pass it, and "
    "enqueue it in batches over time. Add workers only if the database and the services that it calls have room."
)
ALERT = "a queue's latency is above a minute"
_STATS = "Save `Sidekiq::Queue.all`'s size and latency every few seconds, as docs/capturing.md shows."


def _detect_in_stats(summary: Summary) -> Detection:
    queues = kinds.series.list_queues(summary).drop_nulls("latency_max_s")
    if queues.is_empty():
        return CannotTell("this needs the latency of a job queue")
    row = queues.row(0, named=True)
    if row["latency_max_s"] < STANDING_DELAY_S:
        return None
    size = f", with up to {row['size_max']:,} jobs in it" if row["size_max"] else ""
    evidence = f"Its oldest job had waited for up to {units.duration(row['latency_max_s'])}{size}."
    title, cost = _write_title(row["queue"]), "Every job in it starts that late."
    return Finding(ID, "confirmed", title, evidence, cost, REMEDY, 1.0, subject=row["queue"] or "")


def _write_title(queue: str | None, filler: str | None = None) -> str:
    fills = f", which {filler} fills" if filler else ""
    return f"Jobs wait in {f'the queue {queue}' if queue else 'their queue'}{fills}"


def _claim(case: "Case", sign: str, doubt: Doubt | None) -> Claim:
    stats = case.now.readings.table.drop_nulls("queue_size")
    queue = find_commonest(stats, "queue", pl.col("queue_size")) or find_commonest(
        case.rows, "job_queue", pl.col("delay_s")
    )
    seconds = case.now.seconds or 1
    scale = case.rates[0] * seconds / case.reference.height if case.rates else 0
    usual = case.reference.group_by("endpoint").agg(usual_s=pl.sum("inside_s") * scale, usual=pl.len() * scale)
    work = case.rows.drop_nulls("endpoint").group_by("endpoint").agg(work_s=pl.sum("inside_s"), count=pl.len())
    work = work.join(usual, on="endpoint", how="left").fill_null(0).sort(pl.col("work_s") - pl.col("usual_s"))
    name, work_s, count, usual_s, before = work.row(-1)
    fills = work_s - usual_s >= FILLING_SHARE * case.inside_s
    filling = f"{name} ran {count:,} times, and had {units.percent(work_s / case.inside_s)} of the workers' time."
    rate = f" In as long a time before, it had {units.counted(round(before), 'run')}." if case.rates else ""
    evidence = [
        sign,
        f"The queue held up to {max_of(stats['queue_size']):,} jobs." if stats.height else "",
        filling + rate if fills else "No class takes more of the workers' time than it did, so look at their number.",
    ]
    filler, sources = name if fills else None, (*case.sources(), *case.now.readings.list_files("queue_size"))
    subject, title = Subject("value", ", ".join(filter(None, (queue, filler)))), _write_title(queue, filler)
    return Claim(
        subject,
        Stage.OUTCOME,
        title,
        evidence,
        sources,
        parts=("delay_s",),
        is_shown=True,
        follows_load=True,
        doubt=doubt,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if case.now.stream != "job" or not case.rows.height:
        return
    (was, now), longest = case.means("delay_s"), max_of(case.rows["delay_s"]) or 0
    least_s = max(LEAST_DELAY_S, RISE * (was or 0)) if case.was else STANDING_DELAY_S / 2
    if now is None:
        yield from _claim_busy_threads(case)
    elif now >= least_s and (case.was or longest >= STANDING_DELAY_S):
        before = "" if was is None else f", up from {units.duration(was)}"
        sign = f"The mean job waited {units.duration(now)}{before}, and the longest {units.duration(longest)}."
        # Active Job logs when a job was enqueued, so one that was scheduled for later seems to have waited.
        delayed = case.rows.group_by("endpoint").agg(pl.median("delay_s") >= LEAST_DELAY_S)["delay_s"].sum()
        is_sure = case.now.readings.table["queue_latency_s"].count() or delayed > 1
        yield _claim(case, sign, None if is_sure else Doubt("They may have been scheduled for later.", _STATS))
    else:
        yield Dismissal(f"The mean job waited {units.duration(now)} in its queue.")


def _claim_busy_threads(case: "Case") -> Iterator[Claim]:
    timed = case.rows.drop_nulls(["at", "latency_s"])
    if timed.height < FEWEST_JOBS or case.was:
        return
    running = pl.int_range(1, pl.len() + 1) - END.sort().search_sorted(AT, side="right")
    most, busy = timed.select(running.max(), busy=(running >= running.max() - 1).mean()).row(0)
    if most >= FEWEST_THREADS and busy >= BUSY_SHARE:
        sign = f"{units.percent(busy)} of the jobs began while all {most} threads, or all but one, were busy."
        claim = _claim(case, sign, Doubt("The log does not say how long they had waited.", _STATS))
        yield claim.stand_alone(busy, "Every job that comes at such a time starts late.")


CAUSE = Cause(
    ID,
    {"series": _detect_in_stats},
    explain=_explain,
    inspect=_explain,
    overrules=("series",),
    remedy=REMEDY,
    alert=ALERT,
)
