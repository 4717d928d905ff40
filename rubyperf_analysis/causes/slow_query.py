"""One query takes much of its action's time, each time it runs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject, add_doubt
from rubyperf_analysis.causes.n_plus_one import may_query_more
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import (
    claim_action,
    claim_growths,
    describe_totals,
    list_worst_endpoints,
    share_in_database,
    sum_database_excess,
)
from rubyperf_analysis.causes.shared.requests import NO_SQL, list_logged_statements
from rubyperf_analysis.causes.shared.wording import (
    DATABASE_LOG,
    STATEMENT_COUNTS,
    describe_counts,
    describe_growth,
    describe_part,
    format_ratio,
    list_names,
    quote_statement,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.database import STATEMENTS
from rubyperf_analysis.incidents.parts import INSIDE, max_of, share_ending_together, share_of_excess
from rubyperf_analysis.kinds.base import Summary, conform

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.slowdowns import Slowdown

ID = "slow-query"
SHORTEST_S = 0.05
"""A lookup by an index takes a few milliseconds, even over a network."""
SHORTEST_SCAN_S, SCAN_RATIO = 0.002, 100
"""A quicker statement counts if it examines this many rows for each that it sends."""
MIN_SHARE = 0.40
"""Of its action's time, or of the database's."""
FEWEST_RUNS = 3
"""One or two slow runs may have met a cold cache."""
DB_SHARE = 0.5
"""Of an action's added time."""
_LOCKLIKE_SHARE = 0.5
"""If this much of its time is in waits that end together, it waits for a lock."""
CALM_RATIO, BEYOND_OTHERS = 1.3, 2.5
"""If the usual action's database time rose too, this one's must have risen this many times as far."""
STATEMENT_SHARE = 0.3
"""A statement in the database's own log must account for this much of the added time."""
ONE_QUERY_SHARE, FEWEST_ACTIONS = 0.85, 3
"""With this much of the added time, it is no run of small queries. Fewer actions cannot show that the rest are well."""
LONG_DB_S = 0.3
"""With no healthy time and no statement: an action whose usual request spends this long on a few queries."""
LOCKED_SHARE = 1 / 3
"""A statement that waits for locks for this share of its time is not slow by itself."""
VISIBLE_RATIO = 1.5
"""A smaller rise in database time is common between healthy runs, so it is neither told nor trusted."""
HIGHEST_CALM_RATIO = 1.5
"""However slow the machine, the database is not calm where other actions' time in it rose this far."""
FEWEST_OTHER_STATEMENTS = 3
"""The median rise of fewer says nothing of the database as a whole."""
RARE_BEFORE_SHARE = 1 / 3
"""A statement that was logged this much less often used to run under the log's threshold."""
REMEDY = (
    "Run a plain `EXPLAIN` of the query, which does not run it, and look for a scan of a whole table. Add or restore "
    "the index that it needs, on PostgreSQL with `algorithm: :concurrently` so that writes go on. If the plan is good, "
    "look for locks and for load on the database's host."
)
_NO_PLAN = Doubt(
    "A lock or a busy database would look the same.", "Run a plain `EXPLAIN` of the statement, which does not run it."
)
_WRITES = r"^(?:POST|PUT|PATCH|DELETE) "
_MEAN = pl.col("total_s") / pl.col("count")
_SCANS = pl.col("rows_examined") >= SCAN_RATIO * pl.max_horizontal("rows_sent", "count")
_WAITS = (pl.col("lock_s") >= LOCKED_SHARE * pl.col("total_s")) | (
    # MariaDB does not log the wait for a row, but a write of a few rows has no other reason to be slow.
    ~pl.col("query").str.starts_with("SELECT") & (pl.col("rows_examined") < SCAN_RATIO * pl.col("count"))
)
_IS_SLOW = (
    ((_MEAN >= SHORTEST_S) | (_MEAN >= SHORTEST_SCAN_S) & _SCANS.fill_null(False))
    & (pl.col("count") >= FEWEST_RUNS)
    & ~_WAITS.fill_null(False)
)


def _detect_in_log(summary: Summary) -> Detection:
    if (queries := list_logged_statements(summary)) is None:
        return NO_SQL
    slow = queries.with_columns(mean_s=pl.col("total_s") / pl.col("runs")).filter(
        pl.col("mean_s") >= SHORTEST_S, pl.col("of_action") >= MIN_SHARE, pl.col("requests") >= FEWEST_RUNS
    )
    return [
        Finding(
            id=ID,
            confidence="confirmed",
            title=f"{row['endpoint']} waits for one slow query",
            evidence=f"{quote_statement(row['shape'], row['caller'])} took {units.duration(row['mean_s'])} on "
            f"average, over {units.counted(row['runs'], 'run')}.",
            cost=f"{units.percent(row['of_action'])} of the action's time.",
            remedy=REMEDY,
            share=row["of_all"],
            subject=row["endpoint"],
        )
        for row in slow.unique("endpoint", keep="first", maintain_order=True).to_dicts()
    ]


def _detect_in_database(summary: Summary) -> Detection:
    if not kinds.queries.has_statements(summary):
        return CannotTell("a list of sessions shows one moment, and this needs a slow log or the statements' totals")
    # Most logs have no statement with such a share, and that is far quicker to see than all of their figures.
    times = kinds.queries.list_statements(summary).group_by("query").agg(pl.sum("us"))["us"]
    if (max_of(times) or 0) < MIN_SHARE * float(times.sum()):
        return None
    rows = conform(kinds.queries.KIND.rows(summary), STATEMENTS)
    slow = rows.with_columns(share=pl.col("total_s") / pl.sum("total_s")).filter(_IS_SLOW, pl.col("share") >= MIN_SHARE)
    if slow.is_empty():
        return None
    row = slow.row(0, named=True)
    evidence, cost = _describe_statement(row), f"{units.percent(row['share'])} of the time of these statements."
    title, table = _write_title(row), row["table"] or ""
    found = Finding(ID, "confirmed", title, evidence, cost, REMEDY, row["share"], subject=table)
    return found if _is_scan(row) else add_doubt(found, *_NO_PLAN)


def _is_scan(row: dict[str, Any]) -> bool:
    return bool(row["scan"]) or (row["rows_examined"] or 0) >= SCAN_RATIO * max(row["rows_sent"] or 0, row["count"])


def _write_title(row: dict[str, Any]) -> str:
    return f"One query{' on ' + row['table'] if row['table'] else ''} takes much of the database's time"


def _describe_statement(row: dict[str, Any]) -> str:
    runs, was = row["count"], row.get("was_mean_s")
    mean_s = row["total_s"] / runs
    rise = f", up from {units.duration(was)}" if was and mean_s > VISIBLE_RATIO * was else ""
    statement = quote_statement(row["query"], row["caller"]) + "," * bool(row["caller"])
    said = [f"{statement} took {units.duration(mean_s)} on average{rise}, over {units.counted(round(runs), 'run')}."]
    if row["rows_examined"] is not None and row["rows_sent"] is not None:
        examined, sent = row["rows_examined"] / runs, row["rows_sent"] / runs
        said.append(f"A run examines {examined:,.0f} rows, and sends {sent:,.0f}.")
    if row["scan"]:
        said.append(f"Its plan has a {row['scan']}.")
    return " ".join(said)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    others = max(case.usual_ratio("db_s") or 1, 1)
    waiting = [each for each in case.slowdowns if _is_waiting_for_database(each)]
    logged = _find_logged_statement(case, waiting)
    owner = next((each for each in waiting if logged and logged["action"] in (None, each.name)), None)
    is_calm = others < min(CALM_RATIO * max(case.drift, 1), HIGHEST_CALM_RATIO)
    slower = [each for each in waiting if is_calm or each is owner or each.part_ratio("db_s") >= BEYOND_OTHERS * others]
    yield from (_claim_slowdown(each, logged if each is owner else None) for each in slower)
    if logged and not owner:
        names = [each.name for each in case.slowdowns] or list_worst_endpoints(case)
        subject = Subject("statement", logged["query"], logged["action"] or next(iter(names), None))
        yield _claim_statement(case, subject, logged, f"The time was added to {list_names(names)}." if names else "")
    yield from (claim for _, claim in claim_growths(case, "database", "waits longer for the database"))
    if case.knows_database and not slower and not logged:
        share = share_of_excess(case.rows, ("db_s",))
        everywhere = f"Database time rose {format_ratio(others)} in the usual action, and in none far more."
        yield Dismissal(f"The database has {share:.0%} of the added time." if is_calm else everywhere)


def _claim_statement(case: "Case", subject: Subject, row: dict[str, Any], more: str) -> Claim:
    title, evidence, sources = _write_title(row), [_describe_statement(row), more], case.sources("queries")
    doubt = None if _is_scan(row) else _NO_PLAN
    return Claim(subject, Stage.WORK, title, evidence, sources, parts=INSIDE, is_shown=True, doubt=doubt)


def _is_waiting_for_database(slowdown: "Slowdown") -> bool:
    if slowdown.added_queries or slowdown.nature == "querying" or may_query_more(slowdown):
        return False
    return slowdown.nature == "database" or slowdown.share("db_s") >= DB_SHARE


def _find_logged_statement(case: "Case", waiting: list["Slowdown"]) -> dict[str, Any] | None:
    """The statement that added most time, if it and the others on its table add enough to be the cause."""
    if not case.now.recording.database.captures:
        return None
    statements, added = case.statements.filter(~pl.col("is_foreign")), pl.col("added_s").clip(0)
    if (row := next(iter(statements.head(1).filter(_IS_SLOW).to_dicts()), None)) is None:
        return None
    is_alike = pl.col("table").eq_missing(row["table"])
    added_s, all_s = statements.select(own=added.filter(is_alike).sum(), all=added.sum()).row(0)
    rise = (pl.col("mean_s") / pl.col("was_mean_s")).filter(~is_alike, pl.col("count") >= FEWEST_RUNS)
    usual_rise = statements.select(pl.when(rise.count() >= FEWEST_OTHER_STATEMENTS).then(rise.median())).item() or 1
    # A log with a threshold shows only the slowest runs of a statement that used to be under it.
    is_rare_before = row["was_count"] < RARE_BEFORE_SHARE * row["count"]
    is_slower = is_rare_before or row["mean_s"] >= max(2, BEYOND_OTHERS * usual_rise) * row["was_mean_s"]
    own = case.now.database_events.filter(event="statement", query=row["query"])
    if added_s < all_s / 2 or not is_slower or share_ending_together(own, "duration_s") >= _LOCKLIKE_SHARE:
        return None
    excess_s = sum_database_excess(case, case.rows)
    if waiting:
        excess_s = waiting[0].share("db_s") * waiting[0].total_s
    elif not case.knows_queue:  # The others' wait for a thread is then in their own time.
        excess_s = min(excess_s, sum(each.total_s for each in case.slowdowns) or excess_s) / 2
    elif case.knows_database and share_in_database(case.rows) < DB_SHARE:
        return None
    return row if excess_s > 0 and added_s >= STATEMENT_SHARE * excess_s else None


def _claim_slowdown(slowdown: "Slowdown", logged: dict[str, Any] | None) -> Claim:
    query, growth, name = slowdown.slower_statement, slowdown.growth, slowdown.name
    evidence = [describe_part(slowdown, "db_s"), describe_counts(slowdown)]
    if query:
        was = f", up from {units.duration(query.was_s)}" if query.was_count else ", and is new"
        statement = quote_statement(query.name, query.caller) + "," * bool(query.caller)
        was = "" if query.was_s is None else was
        evidence.append(f"{statement} takes {units.duration(query.now_s)} a request{was}.")
    if logged:
        evidence.append(_describe_statement(logged))
    elif not query:
        least_s = STATEMENT_SHARE * slowdown.total_s
        evidence.append(describe_growth(growth) or describe_totals(slowdown.case, "total_s", least_s))
    name_of_query = query.name if query else logged["query"] if logged else None
    where = f", in {growth.located}" if growth and growth.frame != name else ""
    return claim_action(
        slowdown,
        f"{name} waits longer for the database{where}",
        evidence,
        is_shown=bool(name_of_query or growth),
        subject=Subject("statement", name_of_query, name) if name_of_query else None,
        doubt=_find_doubt(slowdown, is_named=bool(name_of_query or growth), is_scan=bool(logged and _is_scan(logged))),
        next_capture="" if name_of_query else f"{DATABASE_LOG} That names the query.",
        kinds=("queries",) if logged else (),
    )


def _find_doubt(slowdown: "Slowdown", *, is_named: bool, is_scan: bool) -> Doubt | None:
    case = slowdown.case
    own = case.rows.select(pl.col("at", "end", "route", "db_s").filter(slowdown.rows))
    is_write = not is_named and own["route"].unique().cast(pl.String).str.contains(_WRITES).any()
    is_uneven = slowdown.is_tail or slowdown.now.is_uneven
    if not is_scan and (is_uneven or is_write or share_ending_together(own, "db_s") >= _LOCKLIKE_SHARE):
        return Doubt("A wait for a lock would look the same.", DATABASE_LOG)
    if is_named:
        return None
    if (
        not slowdown.counts_queries
        and slowdown.allocates_more is not False
        and slowdown.share("db_s") < ONE_QUERY_SHARE
    ):
        return Doubt("Many small queries would look the same, and this log does not count them.", STATEMENT_COUNTS)
    if not (case.ratios("db_s").filter(endpoint=slowdown.name)["ratio"] >= VISIBLE_RATIO * max(case.drift, 1)).any():
        return Doubt("Rails also counts a thread's wait for the GVL as database time.", DATABASE_LOG)
    if len(case.actions_now) < FEWEST_ACTIONS:
        return Doubt("With so few actions, a slower database would look the same.", DATABASE_LOG)
    return None


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    if case.rows.height and case.now.recording.database.captures:
        yield from _inspect_statements(case)
    for name, now in case.actions_now.items():
        db_s, queries = now.medians.get("db_s", 0), now.medians.get("queries")
        is_long = db_s >= max(LONG_DB_S, DB_SHARE * now.median_s) and db_s / (queries or 1) >= SHORTEST_S
        if is_long and case.now.statements.is_empty():
            on = f" on {queries:,.0f} {'query' if queries == 1 else 'queries'}" if queries else " in the database"
            rival = "The log does not name the query." if queries else "Many small queries would look the same."
            evidence = [f"The median request spends {units.duration(db_s)} of its {units.duration(now.median_s)}{on}."]
            claim = Claim(Subject("action", name), Stage.WORK, f"{name} waits long for the database", evidence)
            yield replace(claim, rows=pl.col("endpoint") == name, parts=("db_s",), doubt=Doubt(rival, DATABASE_LOG))


def _inspect_statements(case: "Case") -> Iterator[Claim | Dismissal]:
    statements = case.statements.filter(~pl.col("is_foreign"))
    if (slow := statements.filter(_IS_SLOW)).is_empty():
        yield Dismissal("No statement of the application is slow each time that it runs.")
        return
    # One snapshot counts from long ago, so only its shares can be set beside the logs.
    is_cumulative = case.now.recording.database.is_cumulative and case.counts_statements
    whole_s = max(case.service_s, float(statements["total_s"].sum()) * is_cumulative)
    slow = slow.with_columns(table_s=pl.sum("total_s").over("table"), more=pl.len().over("table") - 1)
    for row in slow.unique("table", keep="first", maintain_order=True).head(2).to_dicts():
        others = units.counted(row["more"], "other slow statement")
        more = f"With {others} on it, that table takes {units.duration(row['table_s'])} in all." if row["more"] else ""
        claim = _claim_statement(case, Subject("table", row["table"] or "", row["action"]), row, more)
        yield replace(claim, at_most_s=row["table_s"] * case.inside_s / whole_s)


CAUSE = Cause(
    ID,
    {"requests": _detect_in_log, "queries": _detect_in_database},
    explain=_explain,
    inspect=_inspect,
    overrules=("queries",),
    remedy=REMEDY,
)
