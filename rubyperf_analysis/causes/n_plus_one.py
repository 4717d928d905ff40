"""One request runs the same query again and again, once for each row of a list."""

import polars as pl

from rubyperf_analysis.causes import logged_queries
from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "n-plus-one"
FEWEST_REPEATS = 10
"""A page may well look up a few records of one table apart, such as an author and an owner."""
SURE_SHARE = 0.10
"""Of the action's time. Building each query costs Ruby about as much again, which the log does not show."""
REMEDY = (
    "Load the rows for the whole list at once: use `includes` or `preload` for an association, and one grouped query "
    "or a counter cache for a count. `strict_loading` then raises where a lazy load comes back."
)


def _check(summary: Summary) -> Detection:
    if (queries := logged_queries.with_actions(summary)) is None:
        return logged_queries.NO_SQL
    repeated = queries.filter(pl.col("repeats_per_request") >= FEWEST_REPEATS, pl.col("shape").str.contains("^SELECT"))
    if repeated.is_empty():
        return None
    row = repeated.row(0, named=True)
    found = Finding(
        id=ID,
        confidence="confirmed",
        title=f"{row['endpoint']} runs the same query once for each row",
        evidence=f"A request runs {logged_queries.quoted(row['shape'], row['caller'])}, "
        f"{row['repeats_per_request']:,.0f} times on average.",
        cost=f"{units.percent(row['of_action'])} of the action's time in the database, and more in Ruby.",
        remedy=REMEDY,
        share=row["of_all"],
        subject=row["endpoint"],
    )
    if row["of_action"] >= SURE_SHARE:
        return found
    confirm = "Profile the action on production data. Each query costs more where the database is on another host."
    return doubted(found, "They take little of its time here.", confirm)


DETECTOR = Detector(ID, {"requests": _check})
