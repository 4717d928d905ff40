"""One request runs the same query again and again, once for each row of a list."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject, add_doubt
from rubyperf_analysis.causes.shared.claims import (
    claim_action,
    claim_growths,
    describe_totals,
    join_widespread,
    list_worst_endpoints,
)
from rubyperf_analysis.causes.shared.requests import NO_SQL, list_logged_statements
from rubyperf_analysis.causes.shared.wording import (
    RAILS_LOG,
    STATEMENT_COUNTS,
    describe_counts,
    describe_growth,
    describe_part,
    list_names,
    quote_statement,
    write_growth_title,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.incidents.parts import INSIDE, median_of, sum_excess
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.frames import Growth
    from rubyperf_analysis.incidents.slowdowns import Slowdown

ID = "n-plus-one"
FEWEST_REPEATS = 10
"""A page may well look up a few records of one table apart, such as an author and an owner."""
SURE_SHARE, SURE_REQUESTS = 0.10, 3
"""Of the action's time. Building each query costs Ruby about as much again, which the log does not show."""
RUBY_PER_QUERY_S = 0.0003
"""The least that Active Record spends on building a query and reading its answer."""
ADDED_SHARE = 0.25
"""The added queries must account for this much of the added time."""
MORE_CALLS = 3.0
"""By the database's own count, a statement runs this many times as often for each request."""
MANY_QUERIES = 100
"""In the usual request of an action. A rich page of Redmine has up to 80."""
SURE_QUERYING_SHARE = 0.7
"""Of a frame's growth in a profile. With less, much of it goes into building records."""
GUESSED_DB_SHARE = 0.15
"""Where nothing counts queries: this much of the added time is the database's, and allocations rose too."""
MOST_GUESSED_DB_SHARE = 0.65
"""With more, it looks like one slow query, unless the action's own allocations rose in step."""
REMEDY = (
    "Load the rows for the whole list at once: use `includes` or `preload` for an association, and one grouped query "
    "or a counter cache for a count. In tests, `strict_loading` then raises where a lazy load comes back."
)
_IS_SELECT = pl.col("query").str.starts_with("SELECT")
MORE_OBJECTS, OBJECTS_IN_STEP = 1.5, 1 / 3
"""Many queries build many objects: allocations rise by this ratio, and by this part of the ratio of the times."""
ADDED_RUNS_EACH = 3
"""For each slower request. A statement that runs only once or twice more is in no loop."""


def _detect_in_log(summary: Summary) -> Detection:
    if (queries := list_logged_statements(summary)) is None:
        return NO_SQL
    uncached = pl.col("runs") / pl.col("count")
    is_repeated = pl.col("most_in_request") * uncached >= FEWEST_REPEATS
    repeated = queries.rename({"shape": "query"}).filter(is_repeated, _IS_SELECT)
    return [_make_finding(row) for row in repeated.unique("endpoint", keep="first", maintain_order=True).to_dicts()]


def _make_finding(row: dict[str, Any]) -> Finding:
    repeats = row["runs"] / row["requests"]
    most = row["most_in_request"]
    often = f"{repeats:,.0f} times on average" if repeats >= FEWEST_REPEATS else f"up to {most:,} times"
    found = Finding(
        id=ID,
        confidence="confirmed",
        title=f"{row['endpoint']} runs the same query once for each row",
        evidence=f"A request runs {quote_statement(row['query'], row['caller'])}, {often}.",
        cost=f"These queries take {units.percent(row['of_action'])} of the action's time, besides their cost in Ruby.",
        remedy=REMEDY,
        share=row["of_all"],
        subject=row["endpoint"],
    )
    if row["of_action"] >= SURE_SHARE and repeats >= FEWEST_REPEATS and row["requests"] >= SURE_REQUESTS:
        return found
    confirm = (
        "Run the action on a copy of production's data. Each query costs more where the database is on another host."
    )
    return add_doubt(found, "They take little of its time here, or few requests show it.", confirm)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    counted = _claim_by_database(case)
    claims = [claim for each in case.slowdowns if (claim := _claim_slowdown(each, guess=not counted))]
    yield from join_widespread(case, claims, "Most actions make many more queries")
    yield from [counted] if counted and not any(each.is_shown for each in claims) else []
    for growth, claim in claim_growths(case, "querying", "makes many more queries"):
        yield replace(claim, doubt=_find_doubt(growth))
    if not claims and not counted and case.usual_ratio("queries", 0.5):
        was, now = case.means("queries")
        yield Dismissal(f"The mean request made {now:,.0f} queries, and {was:,.0f} before.")


def _claim_slowdown(slowdown: "Slowdown", *, guess: bool) -> Claim | None:
    name, growth, db_share = slowdown.name, slowdown.growth, slowdown.share("db_s")
    repeated = slowdown.list_repeated_statements(FEWEST_REPEATS / 2)
    more = slowdown.added_queries
    if not slowdown.counts_queries and db_share >= ADDED_SHARE / 2:
        more = sum(each.now_count for each in repeated)
    if more and more * RUBY_PER_QUERY_S / slowdown.typical_added_s + db_share >= ADDED_SHARE:
        evidence = [
            f"A request runs {quote_statement(each.name, each.caller)}, {each.now_count:,.0f} times"
            + ("." if each.was_count is None else f", up from {each.was_count:,.0f}.")
            for each in repeated[:2]
        ]
        evidence += [
            describe_counts(slowdown),
            describe_part(slowdown, "db_s"),
            "" if repeated else describe_growth(growth) or _describe_commonest(slowdown),
        ]
        does = "queries once for each row"
        title = write_growth_title(growth, name, does) if growth else f"{name} {does}"
        subject = Subject("statement", repeated[0].name, name) if repeated and not growth else None
        step = "" if repeated or growth else f"{STATEMENT_COUNTS} That names the query."
        return claim_action(slowdown, title, evidence, is_shown=True, subject=subject, next_capture=step)
    if growth and slowdown.nature == "querying":
        building = f"{units.percent(growth.querying)} of its added time goes into building and sending queries."
        title = write_growth_title(growth, name, "makes many more queries")
        evidence = [describe_growth(growth), building]
        return claim_action(slowdown, title, evidence, is_shown=True, doubt=_find_doubt(growth))
    if guess and may_query_more(slowdown):
        evidence = [describe_part(slowdown, "db_s"), describe_counts(slowdown), _describe_commonest(slowdown)]
        rival = "This log does not count queries, and one that returns many rows looks the same."
        doubt = Doubt(rival, STATEMENT_COUNTS)
        return claim_action(slowdown, f"{name} seems to make many more queries", evidence, is_shown=False, doubt=doubt)
    return None


def _describe_commonest(slowdown: "Slowdown") -> str:
    return describe_totals(slowdown.case, "count", FEWEST_REPEATS * slowdown.now.count)


def _find_doubt(growth: "Growth") -> Doubt | None:
    rival = "A few queries that load many records would look the same."
    return None if growth.querying >= SURE_QUERYING_SHARE else Doubt(rival, STATEMENT_COUNTS)


def may_query_more(slowdown: "Slowdown") -> bool:
    """Many small queries cost Ruby as much as the database. One slow query allocates nothing."""
    if slowdown.counts_queries or slowdown.growth or slowdown.case.counts_statements or not slowdown.allocates_more:
        return False
    was, now = slowdown.was.own_allocations, slowdown.now.own_allocations
    # Among busy threads each query also waits for the GVL, so nearly all of the time may look like the database's.
    most = (
        1.0
        if was and now and now / was >= max(MORE_OBJECTS, OBJECTS_IN_STEP * slowdown.ratio)
        else MOST_GUESSED_DB_SHARE
    )
    return GUESSED_DB_SHARE <= slowdown.share("db_s") <= most and slowdown.has_more_database_time


def _claim_by_database(case: "Case") -> Claim | None:
    """The database counts every statement, but does not say which action sent it."""
    if not case.counts_statements or not case.rows.height:
        return None
    slower = [each for each in case.slowdowns if each.allocates_more is not False and not (each.is_new or each.is_tail)]
    requests = sum(each.now.count for each in slower) or case.rows.height
    more = pl.col("count") - pl.col("was_count")
    repeated = case.statements.filter(
        _IS_SELECT,
        ~pl.col("is_foreign"),
        pl.col("count") >= MORE_CALLS * pl.col("was_count"),
        more >= ADDED_RUNS_EACH * requests,
    ).sort(-more, "query")
    added, cost_s = repeated.select(more.sum(), cost=(more * (pl.col("mean_s") + RUBY_PER_QUERY_S)).sum()).row(0)
    own_s = sum(each.total_s for each in slower) or sum_excess(case.rows, *INSIDE)
    if added < FEWEST_REPEATS * requests / 2 or cost_s < ADDED_SHARE * own_s:
        return None
    names = [each.name for each in slower] or list_worst_endpoints(case, pl.lit(True))
    evidence = [
        f"The database ran {quote_statement(row['query'])} {row['count']:,.0f} times, where as many requests used "
        f"to run it {row['was_count']:,.0f} times."
        for row in repeated.head(2).to_dicts()
    ]
    return Claim(
        Subject("statement", repeated["query"][0], names[0] if names else None),
        Stage.WORK,
        f"{list_names(names) or 'The application'} {'query' if names[1:] else 'queries'} once for each row",
        [*evidence, f"That is {added / requests:,.0f} more queries for each of {requests:,} requests."],
        case.sources("queries"),
        rows=pl.any_horizontal(each.rows for each in slower) if slower and case.knows_actions else pl.lit(True),
        parts=INSIDE,
        is_shown=True,
    )


def _is_counting_these_requests(case: "Case") -> bool:
    """One snapshot counts from its last reset. If that was long ago, most statements outnumber the requests."""
    usual = median_of(case.statements["count"].top_k(10)) or 0
    return not case.now.recording.database.is_cumulative or usual <= 2 * case.rows.height


def _inspect(case: "Case") -> Iterator[Claim]:
    for name, now in case.actions_now.items():
        queries, db_s = now.medians.get("queries", 0), now.medians.get("db_s", 0)
        is_costly = queries >= MANY_QUERIES and db_s + queries * RUBY_PER_QUERY_S >= ADDED_SHARE * now.median_s
        if is_costly and case.now.statements.is_empty():
            figures = f"{queries:,.0f} queries, which take {units.duration(db_s)} of its {units.duration(now.median_s)}"
            title, evidence = f"{name} seems to query once for each row", [f"The median request makes {figures}."]
            rows = pl.col("endpoint") == name
            doubt = Doubt("The log does not show whether they are the same query.", STATEMENT_COUNTS)
            yield Claim(Subject("action", name), Stage.WORK, title, evidence, rows=rows, parts=("db_s",), doubt=doubt)
    if not (case.counts_statements and case.rows.height and _is_counting_these_requests(case)):
        return
    often = case.statements.filter(_IS_SELECT, pl.col("count") >= FEWEST_REPEATS / 2 * case.rows.height)
    for query, count in often.select("query", "count").rows()[:1]:
        cost_s = float((often["total_s"] + often["count"] * RUBY_PER_QUERY_S).sum())
        runs = f"{count:,.0f} times for {units.counted(case.rows.height, 'request')}"
        is_sure = count >= FEWEST_REPEATS * case.rows.height
        yield Claim(
            Subject("statement", query),
            Stage.WORK,
            "The application runs the same query once for each row",
            [f"The database ran {quote_statement(query)} {runs}."],
            case.sources("queries"),
            parts=INSIDE,
            at_most_s=cost_s * case.inside_s / case.service_s,
            is_shown=True,
            doubt=None if is_sure else Doubt("Other programs may run it too.", RAILS_LOG),
        )


CAUSE = Cause(ID, {"requests": _detect_in_log}, explain=_explain, inspect=_inspect, remedy=REMEDY)
