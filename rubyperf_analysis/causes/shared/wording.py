"""Phrases that several causes use, and the captures that they ask for next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rubyperf_analysis.common import units
from rubyperf_analysis.common.text import shorten_text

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

_MOST_NAMES, _STATEMENT_CHARACTERS = 3, 160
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
_COLUMNS_CHARACTERS = 40
"""A shorter list, such as `COUNT(*)`, tells what the statement is for."""


def list_names(names: Sequence[str]) -> str:
    """Such as `a, b and c`, or `a, b, c and 4 more`."""
    shown = [*names[:_MOST_NAMES], *([f"{len(names) - _MOST_NAMES} more"] if names[_MOST_NAMES:] else [])]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f} times" if ratio >= 10 else f"{ratio:.1f} times"


def format_means(case: "Case", column: str) -> str:
    """Such as `from 5 ms to 80 ms`: the mean of a time in the reference, and now."""
    was, now = map(units.duration, case.means(column))
    return f"from {was} to {now}"


def quote_statement(statement: str, caller: str | None = None) -> str:
    """A long list of columns says nothing, and would crowd out the table and the conditions."""
    columns, found, rest = statement.partition(" FROM ")
    if (
        found
        and len(statement) > _STATEMENT_CHARACTERS
        and columns.startswith("SELECT")
        and len(columns) > _COLUMNS_CHARACTERS
    ):
        statement = f"SELECT … FROM {rest}"
    return f"`{shorten_text(statement, _STATEMENT_CHARACTERS)}`" + (f", called from {caller}" if caller else "")


def describe_growth(growth: "Growth | None") -> str:
    if growth is None:
        return ""
    was = f", up from {units.percent(growth.was)}" if growth.was else ", and was not in the earlier one"
    has_layer = growth.layer in _LAYERS and growth.nature != "waiting"
    layer = f" Most of that is in {_LAYERS[growth.layer]}." if has_layer else ""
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
    return f"{name} went from {was} to {now} {among}{slowdown.route and f' for {slowdown.route}'}."


def describe_counts(slowdown: "Slowdown") -> str:
    said = []
    for name in ("queries", "allocations"):
        was, now = (side.medians.get(name) for side in (slowdown.was, slowdown.now))
        if was is not None and now is not None and (name == "queries" or slowdown.allocates_more):
            change = f"stayed at {was:,.0f}" if round(was) == round(now) else f"went from {was:,.0f} to {now:,.0f}"
            said.append(f"{name.capitalize()} a {slowdown.case.noun} {change}.")
    return " ".join(said)


def write_growth_title(growth: "Growth", action: str | None, does: str) -> str:
    return f"{growth.located} {does}" + (f" in {action}" if action and action != growth.frame else "")
