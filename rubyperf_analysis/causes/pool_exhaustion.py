"""Threads wait for a database connection, because the pool has too few."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    DATABASE_LOG,
    commonest,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    AT,
    FAILURES,
    INSIDE,
    IS_FAILURE,
    share_of_excess,
)
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "pool-exhaustion"
FEWEST_TIMEOUTS = 2
DB_SHARE = 0.3
"""If this much of the added time is in queries, it is they that keep the connections."""
APP_SHARE, ACTIONS_SHARE, STEADY = 0.7, 0.6, 1.3
"""With no timeout: the added time is outside queries and views, in most actions, and spares their quicker requests."""
REMEDY = (
    "Make `pool` in config/database.yml at least as large as the process's threads, if the database has the "
    "connections to spare: count every process on every host against its limit. If the pool is large enough "
    "already, look for threads of your own that never give theirs back, and for transactions open during a slow call."
)
_LIMIT_REMEDY = (
    "Count the threads of every process on every host, and keep that under the database's `max_connections`. Look for "
    "code that opens connections and never closes them. A pooler such as PgBouncer lets processes share fewer."
)


def _from_errors(case: "Case", topic: Topic, title: str, remedy: str) -> Claim | None:
    found = case.now.messages_on(topic)
    refused = case.now.database_events.filter(pl.col("error") == topic)
    usual = case.was.messages_on(topic).height * (case.now.seconds or 1) / (case.was.seconds or 1) if case.was else 0
    if max(found.height, refused.height) < max(FEWEST_TIMEOUTS, 3 * usual):
        return None
    exception = commonest(found, "exception")
    pattern = commonest(found, "pattern") or "too many connections"
    evidence = [f"The log has {units.counted(max(found.height, refused.height), 'error')}: {pattern}."]
    sessions = case.now.database_events.filter(event="session").group_by("snapshot").len()
    pools = case.now.readings.pools()
    if topic == Topic.pool_timeout and sessions.height and pools:
        threads = sum(pool.max_threads for pool in pools.values())
        evidence.append(f"The database saw {sessions['len'].max()!s} connections, and Puma has {threads} threads.")
    is_held = bool(case.was) and share_of_excess(case.rows, ("db_s",), INSIDE) >= DB_SHARE
    has_error = (pl.col("error") == exception).fill_null(False) if exception else IS_FAILURE
    is_waiting = topic == Topic.pool_timeout and bool(case.was)
    return Claim(
        Subject("service", "the connection pool"),
        Stage.CAPACITY,
        title,
        evidence,
        case.sources("messages"),
        rows=pl.lit(True) if is_waiting else has_error,
        parts=("app_s", FAILURES),
        is_shown=not is_held and not _has_one_long_wait(case),
        follows_load=True,
        doubt=Doubt("Slow queries may be what keeps the connections.", DATABASE_LOG) if is_held else None,
        since=min(filter(None, (found.select(AT.min()).item(), refused.select(AT.min()).item())), default=None)
        if not is_waiting
        else None,
        remedy=remedy,
    )


def _has_one_long_wait(case: "Case") -> bool:
    """An action whose every request waits long keeps its connection meanwhile, and so comes first."""
    lead = next(iter(case.slowdowns), None)
    others = case.usual_ratio(pl.col("inside_s")) or 1
    return bool(lead and not lead.is_tail and lead.now.low_s > 4 * others * lead.was.low_s + 0.2 and others < 2)


def _find_errors(case: "Case") -> list[Claim]:
    found = (
        _from_errors(case, Topic.pool_timeout, "Threads wait for a connection from the pool, and time out", ""),
        _from_errors(case, Topic.too_many_connections, "The database has no connection left to give", _LIMIT_REMEDY),
    )
    return [claim for claim in found if claim][:1]


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if claims := _find_errors(case):
        yield from claims
        return
    if not case.knows_database:
        return
    high, low = (case.ratios(pl.col("app_s"), quantile, floor=0.01) for quantile in (0.8, 0.1))
    waiting = high.filter(pl.col("ratio") >= 2).height
    is_outside = share_of_excess(case.rows, ("app_s",), INSIDE) >= APP_SHARE
    is_steady = all(
        (case.usual_ratio(pl.col(part), 0.5) or 1) <= STEADY * max(case.drift, 1) for part in ("db_s", "view_s")
    )
    if (
        waiting >= max(ACTIONS_SHARE * high.height, 3)
        and is_outside
        and is_steady
        and low["ratio"][low.height // 2] < 2
    ):
        was, now = (units.duration(rows.select(pl.mean("app_s")).item()) for rows in (case.reference, case.rows))
        yield Claim(
            Subject("service", "the connection pool"),
            Stage.SLICE,
            "Threads seem to wait for a connection from the pool",
            [
                f"Time outside the database and views went from {was} to {now} a {case.noun}.",
                f"It rose in {waiting} of {high.height} actions, but not in their quickest requests.",
            ],
            case.sources(),
            parts=("app_s",),
            follows_load=True,
            doubt=Doubt(
                "Any lock that all actions take would look the same.",
                "Log `ActiveRecord::Base.connection_pool.stat` each second, and read `waiting`.",
            ),
        )
    else:
        yield Dismissal("The log has no timeout of the pool.")


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    claims = _find_errors(case)
    yield from claims
    if not claims and case.knows_database:
        yield Dismissal("The log has no timeout of the pool.")


CAUSE = Cause(
    ID,
    {},
    _explain,
    _inspect,
    remedy=REMEDY,
    alert="`ActiveRecord::ConnectionTimeoutError` is raised, or the pool's `waiting` is above zero for a minute",
)
