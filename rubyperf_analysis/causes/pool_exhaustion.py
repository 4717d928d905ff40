"""Threads wait for a database connection, because the pool has too few."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import find_commonest, share_in_database
from rubyperf_analysis.causes.shared.wording import DATABASE_LOG, format_means
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import FAILURES, INSIDE, IS_FAILURE, max_of, min_of, share_of_excess
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "pool-exhaustion"
FEWEST_TIMEOUTS, RISE = 2, 3
"""There are this many, and this many times the usual."""
DB_SHARE = 0.3
"""If this much of the added time is in queries, it is they that keep the connections."""
APP_SHARE, ACTIONS_SHARE, STEADY = 0.7, 0.6, 1.3
"""With no timeout: the added time is outside queries and views, in most actions, and spares their quicker requests."""
REMEDY = (
    "Make `pool` in config/database.yml at least as large as the process's threads, if the database has the "
    "connections to spare: count every process on every host against its limit. If the pool is large enough "
    "already, look for threads of your own that never give theirs back, and for transactions open during a slow call."
)
ALERT = "`ActiveRecord::ConnectionTimeoutError` is raised, or the pool's `waiting` is above zero for a minute"
_LIMIT_REMEDY = (
    "Count the threads of every process on every host, and keep that under the database's `max_connections`. Look for "
    "code that opens connections and never closes them. A pooler such as PgBouncer lets processes share fewer."
)
_POOL = Subject("service", "the connection pool")
_NO_TIMEOUT = Dismissal("The log has no timeout of the pool.")
_ANY_LOCK = Doubt(
    "Any lock that all actions take would look the same.",
    "Log `ActiveRecord::Base.connection_pool.stat` each second, and read `waiting`.",
)
HOLDER_RATIO, HOLDER_ADDED_S = 4, 0.2
"""When even an action's quickest requests are this much slower, it holds connections, and does not wait for them."""
FEWEST_WAITING_ACTIONS = 3
"""All actions share the pool, so one or two slow ones point elsewhere."""


def _claim_errors(case: "Case", topic: Topic, title: str, remedy: str) -> Claim | None:
    found, events = case.now.messages_on(topic), case.now.database_events
    refused = events["at"].filter(events["error"] == topic)
    usual = case.was.messages_on(topic).height * case.length_ratio if case.was else 0
    if (count := max(found.height, refused.len())) < max(FEWEST_TIMEOUTS, RISE * usual):
        return None
    exception, pattern = (find_commonest(found, column) for column in ("exception", "pattern"))
    evidence = [f"The log has {units.counted(count, 'error')}: {pattern or 'too many connections'}."]
    sessions = max_of(events.filter(event="session").group_by("snapshot").len()["len"])
    if topic == Topic.pool_timeout and sessions and case.now.readings.pools:
        threads = sum(pool.max_threads for pool in case.now.readings.pools)
        evidence.append(f"The database saw {sessions} connections, and Puma has {threads} threads.")
    is_held = bool(case.was) and share_in_database(case.rows) >= DB_SHARE
    has_error = (pl.col("error") == exception).fill_null(False) if exception else IS_FAILURE
    is_waiting = topic == Topic.pool_timeout and bool(case.was)
    return Claim(
        _POOL,
        Stage.CAPACITY,
        title,
        evidence,
        case.sources("messages"),
        rows=pl.lit(True) if is_waiting else has_error,
        parts=("app_s", FAILURES),
        is_shown=not is_held and not _has_one_long_wait(case),
        follows_load=True,
        doubt=Doubt("Slow queries may be what keeps the connections.", DATABASE_LOG) if is_held else None,
        since=None if is_waiting else min_of(pl.concat([found["at"], refused])),
        remedy=remedy,
    )


def _has_one_long_wait(case: "Case") -> bool:
    """An action whose every request waits long keeps its connection meanwhile, and so comes first."""
    lead = next(iter(case.slowdowns), None)
    others = case.usual_ratio("inside_s") or 1
    return bool(
        lead
        and not lead.is_tail
        and lead.now.low_s > HOLDER_RATIO * others * lead.was.low_s + HOLDER_ADDED_S
        and others < 2
    )


def _claim_waiting(case: "Case") -> Claim | None:
    if case.was is None or share_of_excess(case.rows, ("app_s",), INSIDE) < APP_SHARE:
        return None
    high, low = (case.ratios("app_s", quantile, floor=0.01)["ratio"] for quantile in (0.8, 0.1))
    if (waiting := (high >= 2).sum()) < max(ACTIONS_SHARE * high.len(), FEWEST_WAITING_ACTIONS) or low[
        low.len() // 2
    ] >= 2:
        return None
    if any((case.usual_ratio(part, 0.5) or 1) > STEADY * max(case.drift, 1) for part in ("db_s", "view_s")):
        return None
    evidence = [
        f"Time outside the database and views went {format_means(case, 'app_s')} a {case.noun}.",
        f"It rose in {waiting} of {high.len()} actions, but not in their quickest requests.",
    ]
    title = "Threads seem to wait for a connection from the pool"
    return Claim(_POOL, Stage.SLICE, title, evidence, parts=("app_s",), follows_load=True, doubt=_ANY_LOCK)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    claim = _claim_errors(case, Topic.pool_timeout, "Threads wait for a connection from the pool, and time out", "")
    title = "The database has no connection left to give"
    if claim := claim or _claim_errors(case, Topic.too_many_connections, title, _LIMIT_REMEDY):
        yield claim
    elif case.knows_database:
        yield _claim_waiting(case) or _NO_TIMEOUT


CAUSE = Cause(ID, explain=_explain, inspect=_explain, remedy=REMEDY, alert=ALERT)
