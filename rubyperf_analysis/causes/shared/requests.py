"""What the findings on a summary of requests share."""

from typing import Any

import polars as pl

from rubyperf_analysis.common.findings import CannotTell
from rubyperf_analysis.kinds.base import Summary, cache_weakly
from rubyperf_analysis.kinds.requests import inside
from rubyperf_analysis.kinds.requests.folding import fold_for_display
from rubyperf_analysis.kinds.requests.tables import KEY

FEWEST_REQUESTS = 50
"""A smaller log shows no habit of a service."""
_MOST_NAMES = 3
TOO_FEW = CannotTell(f"this needs at least {FEWEST_REQUESTS} requests")
NO_SQL = CannotTell("this needs a Rails log with its SQL, such as log/test.log")


@cache_weakly
def sum_counters(summary: Summary) -> dict[str, Any]:
    """Every counter of the `endpoints` table, over all endpoints."""
    return summary.tables["endpoints"].select(pl.selectors.integer().sum()).row(0, named=True)


def name_leading(summary: Summary, counter: str) -> str:
    """Name the endpoints with the most of a counter."""
    rows = fold_for_display(summary.tables)["endpoints"].filter(pl.col(counter) > 0)
    first = rows.sort(counter, descending=True, maintain_order=True).head(_MOST_NAMES)
    names = ", ".join(f"{method} {endpoint}" for method, endpoint in first.select("method", "endpoint").rows())
    return names + (f" and {rows.height - first.height:,} more" if rows.height > first.height else "")


def ask_for_fields(summary: Summary, fields: str) -> CannotTell:
    """Advise on a missing field, unless the requests are a load tool's, which cannot log it."""
    if summary.format == "nginx":
        return CannotTell(f"add {fields} to nginx's log_format", tell_user=True)
    if summary.meta.get("from_server"):
        return CannotTell("this log does not record it")
    return CannotTell("only the server's own log can show it")


def list_logged_statements(summary: Summary) -> pl.DataFrame | None:
    """`inside.list_queries`, with each one's share of its action's time (`of_action`) and of all the time (`of_all`).

    `runs` leaves out hits in the query cache, which never reach the database.
    """
    if not inside.has_rows(summary.tables, "queries"):
        return None
    actions = summary.tables["endpoints"].select(*KEY, action_s=pl.col("total_us") / 1e6)
    rows = inside.list_queries(summary.tables).join(actions, on=KEY, maintain_order="left")
    seconds, runs = pl.col("total_s"), pl.col("count") - pl.col("cached").fill_null(0)
    return rows.filter(pl.col("action_s") > 0, runs > 0).with_columns(
        runs=runs,
        of_action=(seconds / pl.col("action_s")).clip(0, 1),
        of_all=(seconds / actions["action_s"].sum()).clip(0, 1),
    )
