"""One query takes much of its action's time, each time it runs."""

import polars as pl

from rubyperf_analysis.causes import logged_queries
from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "slow-query"
SHORTEST_S = 0.05
"""A lookup by an index takes a few milliseconds, even over a network."""
MIN_SHARE = 0.40
REMEDY = (
    "Run the query with `.explain` on production data, and look for a scan of a whole table. Add or restore the index "
    "that it needs. If the plan is good, look for locks and for load on the database's host."
)


def _check(summary: Summary) -> Detection:
    if (queries := logged_queries.with_actions(summary)) is None:
        return logged_queries.NO_SQL
    slow = queries.filter(pl.col("mean_s") >= SHORTEST_S, pl.col("of_action") >= MIN_SHARE)
    if slow.is_empty():
        return None
    row = slow.row(0, named=True)
    return Finding(
        id=ID,
        confidence="confirmed",
        title=f"{row['endpoint']} waits for one slow query",
        evidence=f"{logged_queries.quoted(row['shape'], row['caller'])} took {units.duration(row['mean_s'])} on "
        f"average, over {units.counted(row['count'], 'run')}.",
        cost=f"{units.percent(row['of_action'])} of the action's time.",
        remedy=REMEDY,
        share=row["of_all"],
        subject=row["endpoint"],
    )


DETECTOR = Detector(ID, {"requests": _check})
