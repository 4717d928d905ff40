"""Requests wait for a free thread or worker before the application sees them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject, add_doubt
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import is_additive
from rubyperf_analysis.causes.shared.requests import FEWEST_REQUESTS, TOO_FEW, sum_counters
from rubyperf_analysis.causes.shared.wording import PUMA_STATS, RAILS_LOG, format_means, format_ratio
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import INSIDE, MORE_TRAFFIC, WIDESPREAD, count_distinct, mean_of
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

ID = "request-queueing"
MIN_SHARE, SHORTEST_S = 0.40, 0.02
"""Of the upstream time. A healthy threaded server reaches 0.2, since a new request must wait for the GVL."""
LEAST_RISE, LEAST_RISE_S = 0.2, 0.01
"""In an episode, the wait doubles, and rises by this much of the usual request."""
MIN_SATURATED, IDLE_SATURATED = 0.30, 0.10
"""The share of Puma's readings without a free thread that shows a queue, and the share that rules one out."""
LIGHT_LOAD = 0.3
"""With fewer requests than this in progress on average, hardly any can find even a single thread busy."""
_FEWEST_READINGS, _FEWEST_MATCHED = 10, 20
"""Of Puma's stats, and of requests that both logs have. Half of the latter will do, or half of all requests."""
TITLE = "Requests wait for a free thread or worker"
REMEDY = (
    "Check first whether a setting or the number of hosts has changed. Then give the service more capacity: more "
    "workers (`WEB_CONCURRENCY`) if the host has cores and memory to spare, or more threads (`RAILS_MAX_THREADS`) if "
    "requests mostly wait on other services. Either needs more database connections, so do it only if the database "
    "has CPU and connections to spare."
)
ALERT = "the mean time between the proxy and the action is above 100 ms for five minutes"
_QUEUED = pl.col("queue_s").fill_null(0) + pl.col("outside_s").fill_null(0)
_IS_MEASURED = pl.col("queue_s").is_not_null() | pl.col("outside_s").is_not_null()
FEWEST_OF_ENDPOINT = 5
"""Fewer requests may all have come while the queue was empty."""
SHARED_WAIT_SHARE = 0.2
"""A queue delays every endpoint by at least this share of the mean wait."""


def _describe_times(waited_s: float, upstream_s: float) -> str:
    inside = units.duration(upstream_s - waited_s)
    return f"The mean request took {units.duration(upstream_s)} at the proxy, and only {inside} in the application."


def _describe_pool(pool: "kinds.series.Pool") -> str:
    share = units.percent(pool.saturated_share)
    threads = units.counted(pool.max_threads, "thread")
    return f"Puma has {threads}, and requests found none free in {share} of the readings."


def _detect_in_log(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if not seen["runtime_upstream_us"]:
        return CannotTell("this needs X-Runtime in nginx's log, or that log and Rails' together in `rubyperf explain`")
    if (count := seen["runtime_us_known"]) < FEWEST_REQUESTS:
        return TOO_FEW
    upstream_s, inside_s = (seen[name] / count / 1e6 for name in ("runtime_upstream_us", "runtime_us"))
    if (waited_s := upstream_s - inside_s) < max(SHORTEST_S, MIN_SHARE * upstream_s):
        return None
    cost = f"{units.duration(waited_s)} a request, {units.percent(waited_s / upstream_s)} of the time."
    found = Finding(ID, "confirmed", TITLE, _describe_times(waited_s, upstream_s), cost, REMEDY, waited_s / upstream_s)
    first, last = summary.tables["span"].select("first_us", "last_us").row(0)
    if first is not None and seen["upstream_us"] < LIGHT_LOAD * (last - first):
        return add_doubt(found, "Requests seldom overlap, so the time may go into a streamed body.", PUMA_STATS)
    return found


def _detect_in_stats(summary: Summary) -> Detection:
    pools = [pool for part in kinds.series.split_captures(summary) if (pool := kinds.series.describe_pool(part))]
    if not pools:
        return CannotTell("this needs Puma's stats")
    pool = max(pools, key=lambda each: each.saturated_share)
    if pool.observations < _FEWEST_READINGS:
        return CannotTell(f"this needs {_FEWEST_READINGS} readings of Puma's stats, and a cluster gives one in 5 s")
    if pool.saturated_share < MIN_SATURATED:
        return None
    cost = "Every request that arrives at such a time waits for another to end."
    found = Finding(ID, "confirmed", TITLE, _describe_pool(pool), cost, REMEDY, pool.saturated_share)
    return (
        found if pool.backlog_max else add_doubt(found, "The stats do not show how long requests waited.", PUMA_STATS)
    )


def _find_fullest_pool(period: "Period") -> "kinds.series.Pool | None":
    return max(period.readings.pools, key=lambda pool: pool.saturated_share, default=None)


def _measure_wait(rows: pl.DataFrame) -> float | None:
    measured = rows.select(_QUEUED.filter(_IS_MEASURED)).to_series()
    return mean_of(measured) if measured.len() >= min(_FEWEST_MATCHED, max(rows.height, 1)) / 2 else None


def _measure_middleware(case: "Case") -> float | None:
    """How much of the time before the action X-Runtime puts in middleware."""
    known = case.rows.select("middleware_s", "queue_s").drop_nulls()
    inside, before = float(known["middleware_s"].sum()), float(known["queue_s"].sum())
    return inside / before if before and known.height >= case.rows.height / 2 else None


def has_free_threads(case: "Case") -> bool:
    """No request can have waited long for a thread."""
    if (in_middleware := _measure_middleware(case)) is not None:
        return in_middleware >= 0.5
    pools = case.now.readings.pools
    if pools and len(pools) >= count_distinct(case.rows["host"]):
        return all(pool.saturated_share < IDLE_SATURATED for pool in pools)
    # In a queue, some requests are lucky. Middleware takes about as long for all.
    lucky, usual = case.rows.filter(_IS_MEASURED).select(_QUEUED.quantile(0.1), usual=_QUEUED.mean()).row(0)
    is_even = usual is not None and lucky >= usual / 2
    return is_even and float(case.rows["latency_s"].sum()) < LIGHT_LOAD * (case.now.seconds or 0)


def describe_queue_rise(case: "Case") -> str:
    """Empty unless the time between the proxy and the action rose by enough to matter."""
    was, now = _measure_wait(case.reference), _measure_wait(case.rows)
    if was is None or now is None:
        return ""
    if now - was < max(LEAST_RISE_S, LEAST_RISE * (mean_of(case.reference["latency_s"]) or 0), was):
        return ""
    change = f"from {units.duration(was)} to {units.duration(now)}"
    return f"The time between the proxy and the action went {change} a request."


def _find_doubt(case: "Case") -> Doubt | None:
    """Time before the action is only surely a queue where something tells it from middleware and from the client."""
    pool = _find_fullest_pool(case.now)
    if pool and pool.saturated_share >= MIN_SATURATED:
        return None
    if (in_middleware := _measure_middleware(case)) is not None and in_middleware < 0.5 and case.rows["body_s"].count():
        return None
    if not case.rows["queue_s"].count():
        return Doubt("The proxy logs no upstream time, so slow clients would look the same.", PUMA_STATS)
    lucky, usual = case.rows.select(pl.col("queue_s").quantile(0.1), usual=pl.mean("queue_s")).row(0)
    # Middleware takes no longer for there being more requests, and a streamed body is of a few endpoints.
    is_overloaded = (case.traffic or 0) >= MORE_TRAFFIC
    by_endpoint = (
        case.rows.group_by("endpoint")
        .agg(pl.mean("queue_s"), pl.len())
        .filter(pl.col("len") >= FEWEST_OF_ENDPOINT)["queue_s"]
    )
    if by_endpoint.len() and (by_endpoint >= SHARED_WAIT_SHARE * usual).mean() < 0.5:
        return Doubt("Only a few endpoints have that time, so it may go into a streamed body.", PUMA_STATS)
    is_sure = lucky < usual / 2 or is_overloaded or in_middleware is not None
    return None if is_sure else Doubt("Slow middleware would look the same.", PUMA_STATS)


def _claim(case: "Case", evidence: list[str]) -> Claim:
    pool = _find_fullest_pool(case.now)
    return Claim(
        Subject("service"),
        Stage.OUTCOME,
        TITLE,
        [*evidence, _describe_pool(pool) if pool else ""],
        (*case.sources(), *case.now.readings.list_files("saturated")),
        parts=("queue_s", "outside_s"),
        is_shown=True,
        follows_load=True,
        doubt=_find_doubt(case),
    )


def _describe_capacity(case: "Case") -> str:
    assert case.was
    was, now = _find_fullest_pool(case.was), _find_fullest_pool(case.now)
    said = [f"Puma had {was.max_threads} threads before."] if was and now and now.max_threads < was.max_threads else []
    hosts = [count_distinct(rows["host"]) for rows in (case.reference, case.rows)]
    if 0 < hosts[1] < hosts[0]:
        said.append(f"{units.counted(hosts[1], 'host')} served requests, where {hosts[0]} had.")
    if case.rates:
        said.append(f"Traffic went from {case.rates[0]:,.1f} to {case.rates[1]:,.1f} requests a second.")
    return " ".join(said)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if case.now.stream != "web" or not case.rows.height:
        return
    if (rise := describe_queue_rise(case)) and not has_free_threads(case):
        inside = f"Inside the application it went {format_means(case, 'inside_s')}."
        yield _claim(case, [rise, inside, _describe_capacity(case)])
    elif (waited_s := _measure_wait(case.rows)) is not None and not rise:
        yield Dismissal(f"The mean request waited {units.duration(waited_s)} before its action.")
    if case.drift < WIDESPREAD and (case.knows_queue or not is_additive(case)):
        return
    pool = _find_fullest_pool(case.now)
    is_full = not case.knows_queue and pool is not None and pool.saturated_share >= MIN_SATURATED
    if (case.traffic or 0) >= MORE_TRAFFIC or is_full or (not case.knows_queue and is_additive(case)):
        doubt = Doubt("A slow call that every request makes would look the same.", RAILS_LOG)
        if case.knows_queue:
            doubt = Doubt("Threads that share a process also wait for each other's turn with the GVL.", PUMA_STATS)
        evidence = [f"Nearly every endpoint is slower, by about {format_ratio(case.drift)}.", _describe_capacity(case)]
        yield replace(_claim(case, evidence), parts=INSIDE, is_shown=False, stage=Stage.CAPACITY, doubt=doubt)


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    if case.now.stream != "web" or (waited_s := _measure_wait(case.rows)) is None:
        return
    upstream_s = case.rows.select((_QUEUED + pl.col("inside_s")).filter(_IS_MEASURED).mean()).item() or 0
    if waited_s >= max(SHORTEST_S, MIN_SHARE * upstream_s) and not has_free_threads(case):
        yield _claim(case, [_describe_times(waited_s, upstream_s)])
    else:
        yield Dismissal(f"The mean request waited {units.duration(waited_s)} before its action.")


CAUSE = Cause(
    ID,
    {"requests": _detect_in_log, "series": _detect_in_stats},
    explain=_explain,
    inspect=_inspect,
    overrules=("requests", "series"),
    remedy=REMEDY,
    alert=ALERT,
)
