"""A request table for saved summaries, which keep each action's times and sums but no single request.

Every time that was saved becomes a row, and is split into parts as its action's total is. The rows have no clock, host
or fields, so that only causes within an action, and queueing, can be found from them.
"""

from collections.abc import Sequence

import polars as pl

from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.kinds.requests import inside
from rubyperf_analysis.kinds.requests.folding import fold_for_display
from rubyperf_analysis.kinds.requests.tables import ACTION, FAILED, JOB, KEY, UPGRADED
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.request_table import COLUMNS, RequestTable

_MOST_ROWS = 1_000_000
"""A summary of more requests is thinned evenly, to bound memory."""
_ALIKE_COUNTS = 1.25
"""A proxy's log and the application's are taken to hold the same requests if their counts are this close."""


def tabulate_summaries(logs: Sequence[Capture]) -> RequestTable:
    """`logs` come largest first."""
    own = [log for log in logs if inside.is_logged(log.summary.tables, *inside.OF_APPLICATION)]
    jobs = [log for log in logs if (log.summary.tables["endpoints"]["method"] == JOB).all()]
    proxies = [log for log in logs if log not in (*own, *jobs)]
    chosen = list(dict.fromkeys((*(own or proxies[:1]), *jobs)))
    rows = pl.concat([_invent_rows(log, is_own=log not in proxies) for log in chosen], how="diagonal_relaxed")
    if own and proxies:
        rows = _add_queue(rows, proxies[0])
    rows = rows.with_row_index("row")
    first = rows.group_by("endpoint").agg(pl.col("row").min())

    def list_details(table: str, schema: dict[str, pl.Expr]) -> pl.LazyFrame:
        found = [fold_for_display(log.summary.tables)[table] for log in chosen if table in log.summary.tables]
        if not found:
            return pl.LazyFrame(schema={"row": pl.UInt32})
        details = pl.concat(found).with_columns(endpoint=ACTION).join(first, on="endpoint")
        return details.lazy().select("row", seconds=pl.col("us") / 1e6, **schema)

    count = pl.col("count")
    statements = {"query": pl.col("shape"), "caller": pl.col("caller"), "cached": pl.lit(False)}
    templates = {"template": pl.col("template"), "renders": pl.col("renders")}
    return RequestTable(
        conform(rows, COLUMNS).select(*COLUMNS).lazy(),
        (),
        list_details("templates", templates | {"is_layout": pl.col("template").str.starts_with("layouts/")}),
        list_details("queries", statements | {"runs": count - pl.col("cached").fill_null(0)}),
        logs[0].summary.meta.get("utc_offset_s", 0),
    )


def _invent_rows(log: Capture, *, is_own: bool) -> pl.DataFrame:
    tables = fold_for_display(log.summary.tables)
    times = tables["latencies"].filter(pl.col("outcome") != UPGRADED)
    thinning = max(int(times["count"].sum()) / _MOST_ROWS, 1)
    kept = (pl.col("count").cum_sum() / thinning).floor().cast(pl.Int64)
    times = times.with_columns(copies=kept - kept.shift(fill_value=0)).filter(pl.col("copies") > 0)
    times = times.select(pl.exclude("copies", "count").repeat_by("copies").explode())
    latency = pl.col("us") / 1e6

    def part(name: str, known: str) -> pl.Expr:
        return pl.when(pl.col(known) > 0).then(latency * (pl.col(name) / pl.col("total_us")).fill_nan(0).clip(0, 1))

    def mean(name: str) -> pl.Expr:
        return (pl.col(name) / pl.col(f"{name}_known")).fill_nan(None).round()

    upstream, runtime = part("upstream_us", "upstream_timed"), part("runtime_us", "runtime_us_known")
    db = part("db_us", "db_us_known")
    view = part("view_us", "view_us_known").clip(upper_bound=latency - db.fill_null(0))
    parts = {"client_s": latency - upstream, "queue_s": (upstream - runtime).clip(0), "db_s": db, "view_s": view}
    rows = times.join(tables["endpoints"], on=KEY).select(
        stream=pl.when(method=JOB).then(pl.lit("job")).otherwise(pl.lit("web")),
        endpoint=ACTION,
        failed=pl.col("outcome") == FAILED,
        finished=True,
        latency_s=latency,
        action_s=latency if is_own else runtime,
        db_logged_s=db,
        gc_logged_s=part("gc_us", "gc_us_known"),
        **{name: mean(name) for name in ("queries", "cached_queries", "allocations")},
        **parts,
    )
    return rows.with_columns(app_s=(pl.col("latency_s") - pl.sum_horizontal(*parts)).clip(0))


def _add_queue(rows: pl.DataFrame, proxy: Capture) -> pl.DataFrame:
    """Give each web request the difference between the two logs' means."""
    count, upstream_us = proxy.summary.tables["endpoints"].select(pl.sum("upstream_timed", "upstream_us")).row(0)
    own, mean_s = rows.filter(stream="web").select(pl.len(), pl.mean("latency_s")).row(0)
    if not (count and own) or max(count, own) > _ALIKE_COUNTS * min(count, own):
        return rows
    queue = pl.when(stream="web").then(max(upstream_us / count / 1e6 - mean_s, 0))
    return rows.with_columns(queue_s=queue, latency_s=pl.col("latency_s") + queue.fill_null(0))
