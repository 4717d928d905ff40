"""A host or a process completes nothing for a while, though requests are waiting for it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import share_in_database
from rubyperf_analysis.causes.shared.wording import DATABASE_LOG
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    AT,
    END,
    ENTERED,
    IS_FAILURE,
    LEFT,
    NETWORK,
    count_distinct,
    max_of,
    mean_of,
)

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "stall"
SHORTEST_S, DUE_REQUESTS = 2.0, 8
"""Nothing completed for this long, in which this many requests were due."""
HELD_SHARE = 0.3
"""The requests that waited through it hold this much of the excess."""
OTHERS_WELL = 0.4
"""It is sure if the other hosts or processes kept this much of their pace meanwhile."""
DB_SHARE, FEWEST_IN_DATABASE = 0.8, 3
"""If so much of their added time is the database's, and so many waited there, the process was not frozen."""
REMEDY = (
    "Look at that host at that moment: `dmesg`, swap, a full disk, a backup or snapshot, a paused VM or container, or "
    "one thread that held the GVL in C code. Give the balancer a health check with a short timeout, so that it stops "
    "sending requests to a host that does not answer."
)
ALERT = "a host that is in the balancer completes no request for five seconds"
_BLOCKED = Doubt(
    "Every thread may have been waiting for one lock or service.", f"{DATABASE_LOG} Add what the server printed, too."
)
_IS_COMPLETED = pl.col("finished") & (pl.col("status").fill_null(200) < 499) & pl.col("latency_s").is_not_null()


def _find_silences(near: pl.DataFrame, place: pl.Expr, start: float, end: float) -> pl.DataFrame:
    """The gaps between the completions at this place, as `at` and `end`, that lie between `start` and `end`."""
    ends = near.select(LEFT.filter(place & _IS_COMPLETED).sort().alias("at"))
    least_s = max(SHORTEST_S, DUE_REQUESTS * (mean_of(ends["at"].diff()) or 1e9))
    return ends.with_columns(end=AT.shift(-1)).filter(END > start, AT < end, END - AT >= least_s).top_k(20, by=END - AT)


def _claim_place(case: "Case", near: pl.DataFrame, place: pl.Expr, subject: Subject) -> Claim | None:
    assert case.now.span
    gaps = _find_silences(near, place, *case.now.span)
    if gaps.is_empty():
        return None
    # nginx gives up on a frozen host and tries another, so such a request is logged under that one.
    is_sent = place | (pl.col("retries") > 0).fill_null(False) | (IS_FAILURE & pl.col("host").is_null())
    waited = pl.any_horizontal((AT < end) & (END > start + min(1, (end - start) / 2)) for start, end in gaps.rows())
    if case.share_of_harm(is_sent & waited) < HELD_SHARE:
        return None
    stuck, (start, end) = case.rows.filter(is_sent, waited), gaps.sort(END - AT).row(-1)
    pids = [set(near.filter(place, test)["pid"].drop_nulls()) for test in (END <= start + 0.5, END >= end - 0.5)]
    is_restarted = all(pids) and not pids[0] & pids[1]
    if stuck.height < (2 if subject.kind == "process" else 1) or is_restarted:
        return None
    others = near.filter(~place, _IS_COMPLETED)
    span_s = near.select(END.max() - AT.min()).item()
    due, done = others.height * (end - start) / span_s, others.filter(END.is_between(start, end)).height
    # Threads that block one by one, on a lock or a service, were already waiting long before the last of them did.
    is_filling = stuck.filter(place, ENTERED < start - 1, pl.col("action_s").is_not_null()).height >= 2
    in_database = (
        share_in_database(stuck) >= DB_SHARE and (stuck["db_s"] > (end - start) / 2).sum() >= FEWEST_IN_DATABASE
    )
    is_alone = due >= DUE_REQUESTS / 2 and done >= OTHERS_WELL * due and not is_filling and not in_database
    longest, when = units.duration(max_of(stuck["latency_s"])), case.now.recording.moment(start)
    return Claim(
        subject,
        Stage.PROCESS if is_alone else Stage.CAPACITY,
        f"{subject.name or 'The service'} completed nothing for {units.duration(end - start)}",
        [
            f"From {when:%T}, {units.counted(stuck.height, case.noun)} waited for it, for up to {longest}.",
            f"That happened {gaps.height} times." if gaps.height > 1 else "",
            f"The others completed {done:,} meanwhile." if done else "",
        ],
        rows=is_sent,
        is_shown=is_alone,
        follows_load=True,
        doubt=None if is_alone else _BLOCKED,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if case.now.span is None or not case.rows.height:
        return
    start, end = case.now.span
    margin = max(end - start, 30)
    near = case.now.recording.served(case.now.stream)
    near = near.select("at", "end", "host", "pid", "finished", "status", "latency_s", *NETWORK)
    near = near.filter(END > start - margin, AT < end + margin)
    worst = case.rows.group_by("host", "pid").agg(harm=case.harm.sum()).sort("harm", "pid", descending=True)
    places = [(pl.lit(True), Subject("service"))]
    for host in worst["host"].drop_nulls().unique(maintain_order=True)[:3] if count_distinct(near["host"]) > 1 else ():
        places.append((pl.col("host").eq_missing(host), Subject("host", host)))
    for host, pid, _ in worst.drop_nulls("pid").head(2).rows():
        is_process = pl.col("pid").eq_missing(pid) & pl.col("host").eq_missing(host)
        places.append((is_process, Subject("process", f"Pid {pid}{f' on {host}' if host else ''}")))
    claims = (_claim_place(case, near, place, subject) for place, subject in places)
    if claim := next(filter(None, claims), None):
        yield claim
    elif 0 < (gap := case.rows.select(END.filter(_IS_COMPLETED).sort().diff().max()).item() or 0) < SHORTEST_S:
        yield Dismissal(f"The longest time in which nothing completed was {units.duration(gap)}.")


CAUSE = Cause(ID, explain=_explain, remedy=REMEDY, alert=ALERT)
