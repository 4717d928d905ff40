"""Sentences that several causes use: on an action that got slower, and on what to capture next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.causes.base import Claim, Doubt, Stage, Subject
from rubyperf_analysis.common import units
from rubyperf_analysis.common.printable import shortened
from rubyperf_analysis.incidents.parts import FAILURES, INSIDE, IS_HIT, excess_of

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.frames import Growth
    from rubyperf_analysis.incidents.slowdowns import Slowdown

RAILS_LOG = (
    "Add the Rails log of the same minutes. It tells database time from views, and the application from the queue."
)
DATABASE_LOG = (
    "Turn on the database's slow log, which costs next to nothing and needs no restart: "
    "`log_min_duration_statement = 100` and `log_lock_waits = on` in PostgreSQL, or `slow_query_log = ON` and "
    "`long_query_time = 0.1` in MySQL."
)
STATEMENT_COUNTS = (
    "Save pg_stat_statements, or MySQL's digest table, and again a minute later. Reading them costs nothing, and they "
    "count every statement."
)
WALL_PROFILE = (
    "Profile the slow action on one host for a minute, with stackprof in `mode: :wall` with `raw: true`, from inside "
    "the request. That adds a few percent to those requests."
)
HOST_METRICS = "Run `vmstat -t 1 60` and `pidstat -u -r 1 60` side by side on the host, while the service is slow."
PUMA_STATS = "Log `$upstream_response_time` and `$upstream_http_x_runtime` in nginx, and save Puma's stats each second."

FEWEST_FOR_SURE = 5
"""Requests of the action, on each side."""
OWN_RATIO = 2.0
"""A smaller rise, with nothing else to show for it, may be time that other threads of the process took."""
LEAST_GROWTH, GROWN_SHARE_RATIO = 0.1, 1.5
"""Without a slower action, a frame must have grown by this share of the profile, and its own share by this ratio."""
_NAMED, _STATEMENT_CHARACTERS = 3, 160
_LAYERS = {
    "orm": "Active Record",
    "database": "the database",
    "views": "rendering",
    "json": "JSON",
    "gc": "GC",
    "logging": "logging",
    "cache": "the cache",
    "http": "an HTTP client",
}
_PARTS = {"db_s": "Database time", "view_s": "View time", "gc_s": "GC time", "wait_s": "Time with other services"}


def list_names(names: Sequence[str]) -> str:
    """Such as `a, b and c`, or `a, b, c and 4 more`."""
    shown = [*names[:_NAMED], *([f"{len(names) - _NAMED} more"] if names[_NAMED:] else [])]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def times(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio >= 10 else f"{ratio:.1f} times"


def commonest(rows: pl.DataFrame, column: str, weight: pl.Expr | None = None) -> Any:
    """The value of a column with the most rows or weight. None if none is known."""
    counts = rows.drop_nulls(column).group_by(column).agg(weight=pl.len() if weight is None else weight.sum())
    return counts.sort("weight", pl.col(column).cast(pl.String))[column][-1] if counts.height else None


def quote_statement(statement: str, caller: str | None = None) -> str:
    """A long list of columns says nothing, and would crowd out the table and the conditions."""
    columns, found, rest = statement.partition(" FROM ")
    if found and len(statement) > _STATEMENT_CHARACTERS and columns.startswith("SELECT") and len(columns) > 40:
        statement = f"SELECT … FROM {rest}"
    return f"`{shortened(statement, _STATEMENT_CHARACTERS)}`" + (f", called from {caller}" if caller else "")


def describe_growth(growth: "Growth | None") -> str:
    if growth is None:
        return ""
    was = f", up from {units.percent(growth.was)}" if growth.was else ", and was not in the earlier one"
    is_told = growth.layer in _LAYERS and growth.nature != "waiting"
    layer = f" Most of that is in {_LAYERS[growth.layer]}." if is_told else ""
    callers = f" It is called from {', from '.join(growth.callers)}." if growth.callers else ""
    share = f"{growth.frame} has {units.percent(growth.now)} of the profile"
    return f"{share}{'' if growth.was is None else was}.{layer}{callers}"


def describe_part(slowdown: "Slowdown", part: str) -> str:
    was, now = (units.duration(side.means.get(part, 0)) for side in (slowdown.was, slowdown.now))
    rest = "Time outside the database and views" if slowdown.case.knows_database else "Its time"
    name, noun = _PARTS.get(part, rest), slowdown.case.noun
    if slowdown.is_new:
        return f"It is new. {name} is {now} a {noun}, where the mean {noun} had {was}."
    among = f"in {slowdown.now.count:,} of its {noun}s" if slowdown.is_tail else f"a {noun}"
    return f"{name} went from {was} to {now} {among}."


def describe_counts(slowdown: "Slowdown") -> str:
    said = []
    for name in ("queries", "allocations"):
        was, now = (side.medians.get(name) for side in (slowdown.was, slowdown.now))
        if was is not None and now is not None and (name == "queries" or slowdown.allocates_more):
            change = f"stayed at {was:,.0f}" if round(was) == round(now) else f"went from {was:,.0f} to {now:,.0f}"
            said.append(f"{name.capitalize()} a {slowdown.case.noun} {change}.")
    return " ".join(said)


def claim_action(
    slowdown: "Slowdown",
    title: str,
    evidence: Sequence[str],
    *,
    is_shown: bool,
    subject: Subject | None = None,
    doubt: Doubt | None = None,
    next_capture: str = "",
    kinds: Sequence[str] = (),
) -> Claim:
    """A claim on all that one action spends longer inside the application."""
    growth = slowdown.growth
    if slowdown.is_new and not doubt:
        doubt = Doubt("There is no earlier time of this action to compare with.", STATEMENT_COUNTS)
    if min(slowdown.was.count, slowdown.now.count) < FEWEST_FOR_SURE and not (doubt or growth):
        doubt = Doubt("So few requests may just have asked for more.", "Capture for longer.")
    usual = Subject("frame", growth.frame, slowdown.name) if growth else Subject("action", slowdown.name)
    return Claim(
        subject or usual,
        Stage.WORK,
        title,
        evidence,
        (*slowdown.case.sources(*kinds), *(growth.sources if growth else ())),
        rows=slowdown.rows,
        parts=INSIDE,
        is_shown=is_shown,
        follows_load=not is_shown and slowdown.ratio < OWN_RATIO,
        doubt=doubt,
        load_s=slowdown.total_s * slowdown.is_new,
        next_capture=next_capture,
    )


def title_of_growth(growth: "Growth", action: str | None, does: str) -> str:
    return f"{growth.located} {does}" + (f" in {action}" if action and action != growth.frame else "")


def claim_growths(case: "Case", nature: str) -> Iterator[tuple["Growth", Claim]]:
    """The frames that grew where no action's slowdown accounts for it: with no log, in middleware, or everywhere.

    The caller adds the title.
    """
    profiles = case.profiles
    if profiles is None or profiles.was is None:
        return
    if case.rows.height:
        found = [] if any(each.growth for each in case.slowdowns) else [profiles.growth(None)]
        # With no slower action to bear it out, a frame that only kept its share grew with the machine.
        found = [each for each in found if each and each.now >= GROWN_SHARE_RATIO * (each.was or 0)]
    else:
        found = [profiles.growth([action]) for action in profiles.actions()[:_NAMED]]
    for growth in {each.frame: each for each in found if each and each.added >= LEAST_GROWTH}.values():
        subject, sources = Subject("frame", growth.frame, growth.action), growth.sources
        claim = Claim(subject, Stage.WORK, "", [describe_growth(growth)], sources, is_shown=True, follows_load=True)
        if case.nature_of(growth) != nature:
            continue
        if not case.rows.height:
            cost = f"The added work is {growth.added:.0%} of the later profile."
            yield growth, replace(claim, parts=(), share=growth.added, cost=cost)
        elif growth.action is None or growth.action not in case.actions_now or not case.slowdowns:
            added = float(case.rows.select(excess_of(*INSIDE, "queue_s").sum()).item())
            if growth.added >= added / max(float(case.rows["latency_s"].sum()), 1e-9) / 3:
                yield growth, replace(claim, parts=(*INSIDE, *(("queue_s",) if not growth.action else ())))


def join_widespread(case: "Case", claims: list[Claim], title: str) -> list[Claim]:
    """One claim in place of many that name only their actions, where most actions have one."""
    vague = [each for each in claims if each.subject.kind == "action"]
    busy = sum(now.count >= 5 for now in case.actions_now.values())
    if len(vague) < max(3, busy / 2):
        return claims
    lead = vague[0]
    evidence = [f"It holds for {len(vague)} of them, such as {lead.subject}.", *lead.evidence]
    rows = pl.any_horizontal(each.rows for each in vague)
    wide = replace(lead, subject=Subject("service"), title=title, evidence=evidence, rows=rows)
    return [wide, *(each for each in claims if each not in vague)]


def describe_totals(case: "Case", column: str, least: float) -> str:
    """The statement with most `count` or `total_s`, or that gained most, by the database's totals.

    Totals have no clock, so without an earlier side they are of the whole recording, and only a hint.
    """
    gain = pl.col("count") - pl.col("was_count") if column == "count" else pl.col("added_s")
    rows = (
        case.statements.with_columns(gain=gain)
        if case.counts_statements
        else case.now.recording.database.totals.with_columns(gain=column)
    )
    for row in rows.filter(pl.col("gain") >= least).sort("gain", "query").tail(1).to_dicts():
        most = "ran most often" if column == "count" else "spent most time on"
        figures = f"{row['count']:,.0f} times, for {units.duration(row['total_s'])} in all"
        return f"The database {most} {quote_statement(row['query'])}: {figures}."
    return ""


def is_additive(case: "Case") -> bool:
    """A wait adds the same time to quick and slow endpoints, where a slow machine multiplies."""
    moves = case.median_moves.filter(pl.col("count") >= 10, pl.col("was") >= 0.002).sort("was")
    if moves.height < 2 or moves["was"][-1] < 1.5 * moves["was"][0]:
        return False
    added = moves["now"] - moves["was"]
    return bool((added > 0).all() and added[-1] / added[0] < (moves["was"][-1] / moves["was"][0]) ** 0.5)


def slowest_endpoints(case: "Case", rows: pl.Expr = IS_HIT) -> list[str]:
    """Those with a tenth or more of these rows' harm, worst first."""
    harm = pl.col("harm")
    sums = case.rows.filter(rows).drop_nulls("endpoint").group_by("endpoint").agg(harm=case.harm.sum())
    return sums.filter(harm >= harm.sum() / 10).sort(-harm, pl.col("endpoint").cast(pl.String))["endpoint"].to_list()


HELD = (*INSIDE, FAILURES)
"""What a wait inside the application accounts for: the time, and the requests that gave up."""
