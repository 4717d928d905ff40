"""What a budget on requests needs to know."""

import re

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Summary, Tables
from rubyperf_analysis.kinds.kind import Doubt
from rubyperf_analysis.kinds.requests.folding import fold_for_display, fold_noise
from rubyperf_analysis.kinds.requests.tables import FAILED, KEY, REFUSED, SERVED

_MOST_UNSERVED, _MOST_UNTIMED = 0.25, 0.01
"""Some 404s and 422s are a normal part of traffic."""
_MOST_UNFINISHED = 0.01
"""More than this would move the 99th percentile, had they ended. What the log's end cut off does not count."""


def hides_rows(summary: Summary) -> str | None:
    tables = summary.tables
    is_folded = tables["span"]["folded"].item() or fold_noise(tables) is not tables
    return "its rare endpoints are folded together" if is_folded else None


def doubt_figure(summary: Summary, column: str, rows: pl.DataFrame | None, limit: float) -> Doubt | None:
    """Failed and refused requests are fast, and those without a time or an end are in no percentile."""
    is_time = column.endswith("_s") and column != "duration_s"
    if not is_time and column not in ("errors", "error_rate"):
        return None
    tables = fold_for_display(summary.tables)
    return _doubt_unfinished(tables, rows) or (
        _doubt_time(tables["latencies"], column, rows, limit) if is_time else None
    )


def _doubt_unfinished(tables: Tables, rows: pl.DataFrame | None) -> Doubt | None:
    if "unfinished" not in tables:
        return None
    lost, ended = (
        tables[name] if rows is None else tables[name].join(rows, on=KEY, how="semi")
        for name in ("unfinished", "endpoints")
    )
    overdue = int(lost["overdue"].sum())
    requests = overdue + int(ended["count"].sum())
    if overdue <= _MOST_UNFINISHED * requests:
        return None
    sentence = f"{overdue:,} of its {units.counted(requests, 'request')} never completed, and are in no figure."
    return Doubt(f"{sentence} Find out what killed them, and capture again.", is_partial=True)


def _doubt_time(latencies: pl.DataFrame, column: str, rows: pl.DataFrame | None, limit: float) -> Doubt | None:
    if rows is not None:
        latencies = latencies.join(rows, on=KEY, how="semi")
    is_unserved = pl.col("outcome").is_in([FAILED, REFUSED])
    requests, unserved = int(latencies["count"].sum()), int(latencies.filter(is_unserved)["count"].sum())
    untimed = int(latencies.filter(pl.col("us").is_null())["count"].sum())
    among = f"of its {units.counted(requests, 'request')}"
    lost = f"{unserved:,} {among} failed or got a 4xx status"
    if unserved > _MOST_UNSERVED * requests:
        return Doubt(f"{lost}, so their times prove nothing. Find out why they failed, and capture again.")
    served = _compute_figure(latencies.filter(outcome=SERVED).drop_nulls("us"), column) if unserved else None
    if served is not None and served > limit:
        return Doubt(f"{lost}, and without them it is {units.duration(served)}, which is over the limit.")
    if untimed > _MOST_UNTIMED * requests:
        return Doubt(f"{untimed:,} {among} have no time. Log $request_time for all.", is_partial=True)
    return None


def _compute_figure(latencies: pl.DataFrame, column: str) -> float | None:
    count, seconds = pl.col("count"), pl.col("us") / 1e6
    if percentile := re.fullmatch(r"p(\d\d)_s", column):
        figure = seconds.filter(100 * count.cum_sum() >= int(percentile[1]) * count.sum()).min()
    elif column == "mean_s":
        figure = ((seconds * count).sum() / count.sum()).fill_nan(None)
    else:
        return None
    found: float | None = latencies.sort("us").select(figure).item()
    return found
