"""Statements wait for a lock that another transaction holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import (
    LOCKLIKE_SHARE,
    find_commonest,
    list_worst_endpoints,
    share_in_database,
    sum_database_excess,
)
from rubyperf_analysis.causes.shared.wording import DATABASE_LOG, list_names, quote_statement
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import AT, END, INSIDE_AND_FAILURES, IS_HIT, max_of, share_ending_together
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "database-lock"
LOCK_SHARE = 0.2
"""Of the time that requests added in the database. PostgreSQL logs no wait shorter than `deadlock_timeout`."""
LONG_WAIT_S, FEWEST_WAITS = 0.5, 3
"""Short or single waits for locks come in any healthy database."""
FEW_ROWS, SLOW_WRITE_S = 100, 0.1
"""MariaDB does not log the wait for a row. A write that examines so few rows has little other reason to be slow."""
RISE, SAME_WAIT_S = 3, 1.5
"""An episode has this many times the usual waiting. Records of one pid that begin this close are of one wait."""
REMEDY = (
    "See what the holder is before you end it: `pg_terminate_backend` and `KILL` roll its work back, which in MySQL "
    "can take as long as the work did. Then keep transactions short, change many rows in batches, and give "
    "migrations a `lock_timeout`. In PostgreSQL, `idle_in_transaction_session_timeout` ends a forgotten transaction."
)
ALERT = "a statement has waited for a lock for five seconds, or a transaction has been idle for a minute"
_CONFIRM = (
    f"{DATABASE_LOG} While it lasts, pg_stat_activity with `pg_blocking_pids(pid)`, or MySQL's "
    "`sys.innodb_lock_waits`, names the holder."
)
_FROZEN = Doubt("A database that froze would look the same.", _CONFIRM)
_TOGETHER = "They began at different times, and ended together."
_SECONDS = pl.col("seconds")
_IS_WRITE = ~pl.col("query").str.starts_with("SELECT") | pl.col("query").str.contains("FOR (?:UPDATE|SHARE)")
_IS_SMALL_WRITE = (_IS_WRITE & (pl.col("rows_examined") <= FEW_ROWS)).fill_null(False)


def _list_logged_waits(events: pl.DataFrame) -> pl.DataFrame:
    """One row for each wait that the database itself calls one. A long wait is logged several times."""
    event, duration = pl.col("event"), pl.col("duration_s")
    is_wait = event.is_in(["lock_wait", "lock_acquired", "deadlock"]) | pl.col("waits_for_lock")
    is_wait |= pl.col("error").is_in(["lock_timeout", "deadlock"])
    is_wait |= (event == "statement") & (pl.col("lock_s") >= pl.max_horizontal(SLOW_WRITE_S, duration / 2))
    waits = events.filter(is_wait).with_columns(seconds=duration.fill_null(0)).sort("pid", "at")
    is_new = (pl.col("pid").ne_missing(pl.col("pid").shift()) | (AT.diff() > SAME_WAIT_S)).fill_null(True)
    known = pl.col("table", "query", "holder_pid", "holder_query", "first_waiter_pid", "pid").drop_nulls().first()
    return waits.group_by(is_new.cum_sum().alias("wait")).agg(known, AT.min(), END.max(), _SECONDS.max())


def _guess_waits(events: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """The statements that look like waits, and whether they ended together."""
    statements = events.filter(event="statement").with_columns(seconds="duration_s")
    long = statements.filter(_SECONDS >= LONG_WAIT_S)
    if share_ending_together(long, "seconds") >= LOCKLIKE_SHARE:
        return long, True
    stuck = events.filter(_IS_WRITE, pl.col("duration_s") >= 2, event="session", state="active")
    stuck = stuck.filter(pl.len().over("snapshot", "query") >= FEWEST_WAITS).with_columns(seconds="duration_s")
    writes = statements.filter(_IS_SMALL_WRITE, _SECONDS >= SLOW_WRITE_S)
    return (writes if writes.height >= FEWEST_WAITS else stuck.sort("seconds").unique("pid", keep="last")), False


def _find_holder(waits: pl.DataFrame, events: pl.DataFrame) -> int | None:
    """The one that the database names, or else the oldest transaction that does nothing."""
    idle = events.filter(pl.col("state").str.starts_with("idle in"), pl.col("transaction_s") >= 2, event="session")
    pid: int | None = find_commonest(waits, "holder_pid", _SECONDS) or find_commonest(
        idle, "pid", pl.col("transaction_s")
    )
    return pid


def _list_moments(case: "Case", waits: pl.DataFrame) -> list[tuple[float, str, str]]:
    first, last = waits.select(AT.min(), END.max()).row(0)
    if first is None:
        return []
    pid = _find_holder(waits, case.now.database_events)
    holder = case.now.database_events.filter(pl.col("pid") == (pid or -1), AT <= last)
    began = holder.select((END - pl.coalesce("transaction_s", "duration_s")).min()).item()
    moments = [(first, "lock wait", "The first statement waits for the lock.")]
    if began and began <= first + 1:
        moments.insert(0, (began, "lock taken", f"Pid {pid} begins the work that holds the lock."))
    if case.now.within and not case.now.within.goes_on:
        moments.append((last, "lock freed", "The last wait for the lock ends."))
    return moments


def _describe_holder(waits: pl.DataFrame, events: pl.DataFrame) -> str:
    if (pid := _find_holder(waits, events)) is None:
        return ""
    own = events.filter(pl.col("pid") == pid).sort(pl.col("event") == "session", "end")
    user, program, state = (find_commonest(own, name) for name in ("user", "application", "state"))
    query = find_commonest(waits.filter(holder_pid=pid), "holder_query") or own["query"].drop_nulls().last()
    who = ", ".join(filter(None, (user and f"user {user}", program, state)))
    ran = f", which ran {quote_statement(str(query))}" if query else ""
    said = f"The holder was pid {pid}{f' ({who})' if who else ''}{ran}."
    is_first = pl.col("pid") == pl.lit(find_commonest(waits, "first_waiter_pid"), pl.Int64)
    for change in waits.filter(is_first, pl.col("query").str.contains("^(?:ALTER|LOCK|DROP|TRUNCATE|CREATE)"))["query"][
        :1
    ]:
        said += f" The others queued behind {quote_statement(change)}, which waited for it."
    return said


def _write_title(table: str | None) -> str:
    return f"Statements wait for a lock{f' on {table}' if table else ''}"


def _claim_waits(case: "Case", waits: pl.DataFrame, sign: str, doubt: Doubt | None) -> Claim:
    table = find_commonest(waits, "table", _SECONDS + 1e-3)
    query = find_commonest(waits.filter(table=table) if table else waits, "query", _SECONDS + 1e-3)
    longest = units.duration(max_of(waits["seconds"]))
    names = list_worst_endpoints(case)
    return Claim(
        Subject("table", table or ""),
        Stage.ORIGIN,
        _write_title(table),
        [
            f"{units.counted(waits.height, 'statement')} waited for up to {longest}"
            + (f", most often {quote_statement(query)}." if query else "."),
            sign,
            _describe_holder(waits, case.now.database_events),
            f"That held up {list_names(names)}." if names else "",
        ],
        case.sources("queries"),
        rows=IS_HIT if case.was else pl.lit(True),
        parts=INSIDE_AND_FAILURES,
        at_most_s=None if case.was else float(waits["seconds"].sum()),
        is_shown=True,
        doubt=doubt,
        moments=_list_moments(case, waits),
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    slow = case.rows.filter("is_slow") if case.was else case.rows
    errors = case.now.messages_on(Topic.lock_timeout, Topic.deadlock)
    waited_s, claim = _judge_events(case, slow) if case.now.database_events.height else (0.0, None)
    if claim:
        yield claim
    elif errors.height >= FEWEST_WAITS and errors["pattern"][0] in case.new_messages["pattern"]:
        evidence = [f"The log has {units.counted(errors.height, 'error')}: {find_commonest(errors, 'pattern')}."]
        claim = Claim(
            Subject("table"), Stage.ORIGIN, _write_title(None), evidence, is_shown=True, next_capture=_CONFIRM
        )
        yield replace(claim, rows=IS_HIT, parts=INSIDE_AND_FAILURES)
    elif case.was and (claim := _claim_requests(case, slow)):
        yield claim
    elif case.now.recording.database.logs:
        yield Dismissal(f"The database logged {units.duration(waited_s)} of waits for locks.")


def _judge_events(case: "Case", slow: pl.DataFrame) -> tuple[float, Claim | None]:
    """The seconds of the waits that the database logged, and a claim if those or the guessed ones are enough."""
    events = case.now.database_events
    # Where only the proxy logged, a request's time includes its wait behind those that are blocked.
    least_s = max(LOCK_SHARE * sum_database_excess(case, slow) / (1 if case.knows_queue else 4), LONG_WAIT_S)
    waits = _list_logged_waits(events)
    waited_s, usual_s = float(waits["seconds"].sum()), 0.0
    if waited_s and case.was and case.was.seconds and case.now.seconds:
        usual_s = float(_list_logged_waits(case.was.database_events)["seconds"].sum()) * case.length_ratio
    # A snapshot sees only the waits of its moment.
    is_snapshot = (events["waits_for_lock"] & (events["duration_s"] >= 1)).sum() >= 2
    if (waited_s >= least_s or is_snapshot) and waited_s > RISE * usual_s:
        return waited_s, _claim_waits(case, waits, "", None)
    guessed, are_together = _guess_waits(events)
    if float(guessed["seconds"].sum()) < least_s:
        return waited_s, None
    if are_together:
        is_sure = guessed.filter(_IS_SMALL_WRITE).height >= FEWEST_WAITS
        return waited_s, _claim_waits(case, guessed, _TOGETHER, None if is_sure else _FROZEN)
    doubt = Doubt("A disk that is slow to commit would look the same.", _CONFIRM)
    return waited_s, _claim_waits(case, guessed, "They are writes of a few rows.", doubt)


def _claim_requests(case: "Case", slow: pl.DataFrame) -> Claim | None:
    seconds = "db_s" if case.knows_database else "inside_s"
    long = slow.select("at", "end", "route", seconds=seconds).filter(_SECONDS >= LONG_WAIT_S)
    if share_ending_together(long, "seconds") < LOCKLIKE_SHARE:
        return None
    if case.knows_database and share_in_database(slow) < 0.5:
        return None
    # Without the Rails log, only that the longest waits are all writes points to the database.
    longest = long.top_k(FEWEST_WAITS, by="seconds")["route"].cast(pl.String)
    if not case.knows_database and longest.str.starts_with("GET ").any():
        return None
    where, names = "in the database " if case.knows_database else "", list_worst_endpoints(case)
    evidence = [
        f"{units.counted(long.height, case.noun)} waited {where}for up to {units.duration(max_of(long['seconds']))}.",
        f"Most were of {list_names(names)}." if names else "",
        _TOGETHER,
    ]
    title = f"{case.noun.capitalize()}s seem to wait for a lock in the database"
    return Claim(Subject("table"), Stage.ORIGIN, title, evidence, rows=IS_HIT, parts=INSIDE_AND_FAILURES, doubt=_FROZEN)


def _detect_in_database(summary: Summary) -> Detection:
    if not summary.tables["snapshots"].is_empty():
        return CannotTell("the statements' totals do not show waits for locks, and the database's log does")
    locks = summary.tables["locks"].sort("us", "query", descending=True)
    blocked = summary.tables["sessions"].filter("waits_for_lock")
    count = int(locks["waits"].sum()) + int(blocked["count"].sum())
    waited_s = (int(locks["us"].sum()) + int(blocked["max_us"].sum())) / 1e6
    logged_s = max(float(summary.tables["statements"]["us"].sum()) / 1e6, waited_s)
    if count < FEWEST_WAITS or waited_s < max(LOCK_SHARE * logged_s, LONG_WAIT_S):
        return None
    query, table, holder = next(iter(locks.select("query", "table", "holder_query").rows()), (None, None, None))
    query = query or find_commonest(blocked, "query")
    most = f", most often of {quote_statement(query)}" if query else ""
    evidence = f"{units.counted(count, 'wait')} {'was' if count == 1 else 'were'} seen{most}."
    evidence += f" The holder ran {quote_statement(holder)}." if holder else ""
    title, cost = _write_title(table), f"{units.duration(waited_s)} of waiting."
    return Finding(ID, "confirmed", title, evidence, cost, REMEDY, waited_s / logged_s, subject=table or "")


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    return _explain(case) if case.rows.height else iter(())


CAUSE = Cause(
    ID,
    {"queries": _detect_in_database},
    explain=_explain,
    inspect=_inspect,
    overrules=("queries",),
    remedy=REMEDY,
    alert=ALERT,
)
