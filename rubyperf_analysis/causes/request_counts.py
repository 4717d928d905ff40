"""What the findings on requests share."""

from typing import Any

import polars as pl

from rubyperf_analysis.common.findings import CannotTell
from rubyperf_analysis.kinds.base import Summary

FEWEST_REQUESTS = 50
TOO_FEW = CannotTell(f"this needs at least {FEWEST_REQUESTS} requests")


def sums(summary: Summary) -> dict[str, Any]:
    """Every counter of the `endpoints` table, over all endpoints."""
    return summary.tables["endpoints"].select(pl.selectors.integer().sum()).row(0, named=True)


def leading(summary: Summary, counter: str, count: int = 3) -> str:
    """Name the endpoints with the most of a counter."""
    rows = summary.tables["endpoints"].filter(pl.col(counter) > 0)
    first = rows.sort(counter, descending=True, maintain_order=True).head(count)
    names = ", ".join(f"{method} {endpoint}" for method, endpoint in first.select("method", "endpoint").rows())
    return names + (f" and {rows.height - count:,} more" if rows.height > count else "")


def lacking(summary: Summary, fields: str) -> CannotTell:
    """Advise on a missing field, unless the requests are a load tool's, which cannot log it."""
    if summary.meta.get("from_server"):
        return CannotTell(f"add {fields} to nginx's log_format", tell_user=True)
    return CannotTell("only the server's own log can show it")
