"""Requests: one event is one request.

A reader yields whichever it has of `time` (when the request ended), `method`, `uri`, `status`, `failed`, `bytes`,
`request_s`, `upstream_s`, `retries` (null where nothing was proxied), and the fields that `tables.py` counts.
An application's log adds `action`, `pid`, `request_id`, `db_s`, `view_s`, `gc_s`, `allocations`, `queries`,
`cached_queries`, and for each request the lists `templates` and `statements` (see `inside.py`).
"""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Extra, Span, Summary, Tables, Totals, sum_known
from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, choose_first_known
from rubyperf_analysis.kinds.requests import budgets, folding, inside
from rubyperf_analysis.kinds.requests.endpoints import MALFORMED
from rubyperf_analysis.kinds.requests.records import FIELD
from rubyperf_analysis.kinds.requests.reducing import merge, prepare_batches, reduce
from rubyperf_analysis.kinds.requests.tables import (
    ACTION,
    FAILED,
    JOB,
    KEY,
    NAMES,
    REFUSED,
    TABLES,
    UPGRADED,
    keep_finished,
)
from rubyperf_analysis.source.reading import Reading

PERCENTILES = (50, 95, 99)
_SLOWEST_SHOWN = 20

COLUMNS = {
    "time": pl.Datetime("us", "UTC"),
    "method": pl.Categorical(),
    "endpoint": pl.Categorical(),
    "uri": pl.String(),
    "status": pl.Int16(),
    "bytes": pl.Int64(),
    "latency_s": pl.Float64(),
    "request_s": pl.Float64(),
    "upstream_s": pl.Float64(),
    "retries": pl.Int16(),
}


def compute_latency_statistics(latencies: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Count, errors, and the times of the requests that have one. Percentiles are nearest-rank."""
    us, count = pl.col("us"), pl.col("count")
    timed = pl.when(us.is_not_null()).then(count).otherwise(0)
    ranked = latencies.sort(*by, "us", nulls_last=True).with_columns(
        below=timed.cum_sum().over(by or 1), timed=timed.sum().over(by or 1)
    )
    total = pl.when(timed.sum() > 0).then((us * count).sum())
    values = {
        "count": count.sum(),
        "total_s": total,
        "mean_s": total / timed.sum(),
        **{f"p{p}_s": us.filter(pl.col("below") * 100 >= pl.col("timed") * p).min() for p in PERCENTILES},
        "max_s": us.max(),
        "errors": count.filter(pl.col("outcome") == FAILED).sum(),
    }
    table = ranked.group_by(by).agg(**values) if by else ranked.select(**values)
    # Rounded, because Polars divides by multiplying, and 7 ms must be the float 0.007.
    return table.with_columns((pl.col("^.*_s$") / 1e6).round(9), error_rate=(pl.col("errors") / count).fill_nan(None))


def _compute_statistics(tables: Tables, by: Sequence[str]) -> pl.DataFrame:
    known = not tables["endpoints"]["no_status"].sum()
    errors = (pl.when(known).then(name).alias(name) for name in ("errors", "error_rate"))
    return compute_latency_statistics(tables["latencies"], by).with_columns(errors)


def _build_rows(tables: Tables) -> pl.DataFrame:
    upstream = pl.when(pl.col("upstream_timed") > 0).then((pl.col("upstream_us") / 1e6).round(9))
    extra = tables["endpoints"].select(*KEY, "bytes", upstream_s=upstream)
    rows = _compute_statistics(tables, KEY).join(extra, on=KEY)
    rows = rows.sort("total_s", "count", *KEY, descending=[True, True, False, False], nulls_last=True)
    rows = rows.with_columns(time_share=(pl.col("total_s") / pl.col("total_s").sum()).fill_nan(None))
    return rows.join(inside.compute_figures(tables["endpoints"], KEY), on=KEY, maintain_order="left")


def _compute_totals(summary: Summary) -> Totals:
    times = _compute_statistics(summary.tables, ()).row(0, named=True)
    endpoints, span = summary.tables["endpoints"], summary.tables["span"].row(0, named=True)
    requests = times.pop("count")
    refused = summary.tables["latencies"].filter(pl.col("outcome") == REFUSED)["count"].sum()
    has_statuses = times["error_rate"] is not None and (endpoints["method"] != JOB).any()
    return {
        "requests": requests,
        "skipped_lines": summary.skipped_lines,
        "duration_s": None if span["first_us"] is None else (span["last_us"] - span["first_us"]) / 1e6,
        "bytes": endpoints.select(sum_known("bytes")).item(),
        **times,
        "client_error_rate": refused / requests if has_statuses else None,
        "upstream_s": int(endpoints["upstream_us"].sum()) / 1e6 if endpoints["upstream_timed"].sum() else None,
        **inside.compute_figures(endpoints, ()).row(0, named=True),
    }


def _write_notes(summary: Summary) -> Iterator[str]:
    latencies, endpoints = summary.tables["latencies"], summary.tables["endpoints"]
    requests, untimed = int(endpoints["count"].sum()), int(latencies.filter(pl.col("us").is_null())["count"].sum())
    by_upstream = int(endpoints["timed_by_upstream"].sum())
    if requests and untimed == requests:
        yield "No times were found. Log `$request_time $upstream_response_time`, or name them with --log-format."
    elif untimed:
        yield f"{untimed:,} of {requests:,} requests have no time: they are counted, but are in no time figure."
    if by_upstream:
        yield f"The times of {units.counted(by_upstream, 'request')} are upstream times, not `$request_time`."
    if (
        lifetimes := latencies.filter(pl.col("outcome") == UPGRADED)
        .select((pl.col("us") * pl.col("count")).sum())
        .item()
    ):
        yield f"WebSockets (status 101) log their lifetime, here {units.duration(lifetimes / 1e6)} of the total."
    if 2 * endpoints.filter(pl.col("endpoint") == MALFORMED)["count"].sum() > requests:
        yield "Most requests have no valid path. If they do in the log, check or pass --log-format."
    if summary.meta.get("bytes_include_headers"):
        yield "Bytes include headers, because the log has `$bytes_sent` only."
    yield from folding.write_notes(summary.tables)
    if summary.tables["span"]["folded"][0] and len(summary.files) > 1:
        yield "Files were folded one by one, so a row lacks the requests of any file in which its endpoint was rare."


def _warn_of_unfinished(summary: Summary) -> list[str]:
    if not inside.has_rows(summary.tables, "unfinished"):
        return []
    rows = folding.fold_for_display(summary.tables)["unfinished"].sort("count", descending=True, maintain_order=True)
    count, overdue = int(rows["count"].sum()), int(rows["overdue"].sum())
    name, most = rows.select(ACTION, "count").row(0)
    which = "" if name.startswith("(") else f", {'all' if most == count else f'{most:,}'} of {name}"
    why = "A killed or stuck worker leaves those." if overdue else "The log ends while they run."
    noun = "job" if (rows["method"] == JOB).all() else "request"
    return [f"Not counted: {units.counted(count, noun)} that began and never completed{which}. {why}"]


def _build_events(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    for batch in prepare_batches(batches, reading):
        events = keep_finished(batch).drop("static", "number", strict=False)
        plain = {name: name.removeprefix(FIELD) for name in events.columns}
        events = events.rename({name: own for name, own in plain.items() if own not in (*events.columns, *COLUMNS)})
        if "time" in events.columns and (grain_s := reading.meta.get("clock_grain_s")):
            events = events.with_columns(pl.col("time").dt.truncate(f"{grain_s}s"))
        yield events


def _build_extras(summary: Summary) -> list[Extra]:
    tables = summary.tables
    is_of_application = inside.is_logged(tables, *inside.OF_APPLICATION) or inside.has_rows(tables, "queries")
    return inside.build_extras(summary, _build_rows(folding.fold_for_display(tables))) if is_of_application else []


def _name_like_rows(summary: Summary) -> Callable[[pl.DataFrame], pl.DataFrame]:
    names = folding.name_slugs(summary.tables, folding.find_slug_places(summary.tables))
    return lambda events: folding.rename_endpoints(events, names) if names.height else events


def _prepare_saving(summary: Summary) -> Tables:
    return folding.fold_for_display(summary.tables)


def _find_unused_groups(summary: Summary, groups: Sequence[str]) -> list[str]:
    routes = summary.tables["routes"]["route"] if "routes" in summary.tables else ()
    return [each for each in groups if each not in summary.tables["endpoints"]["endpoint"] and each not in routes]


def _get_span(summary: Summary) -> Span | None:
    first, last = summary.tables["span"].select("first_us", "last_us").row(0)
    return None if first is None else (first, last)


def _list_slowest(events: Callable[[], pl.DataFrame]) -> Extra:
    slowest = events().drop_nulls("latency_s").sort("latency_s", descending=True, maintain_order=True)
    shown = ("time", "client", "forwarded_for", "method", "uri", "status", "latency_s", "upstream_s")
    return Extra("slowest", "The slowest requests", slowest.head(_SLOWEST_SHOWN), shown)


KIND = Kind(
    name="requests",
    columns=COLUMNS,
    is_user_facing=True,
    key=KEY,
    shown=(*KEY, "count", "total_s", "time_share", "mean_s", "p50_s", "p95_s", "p99_s", "max_s", "errors"),
    tables=TABLES,
    reduce=lambda batches, reading: reduce(prepare_batches(batches, reading), reading),
    merge=merge,
    totals=_compute_totals,
    rows=lambda summary: _build_rows(folding.fold_for_display(summary.tables)),
    finer_rows=lambda summary: _build_rows(folding.fold_noise(summary.tables)),
    events=_build_events,
    name_like_rows=_name_like_rows,
    notes=lambda summary: list(_write_notes(summary)),
    warnings=_warn_of_unfinished,
    for_saving=_prepare_saving,
    size=lambda summary: int(summary.tables["endpoints"]["count"].sum()),
    span=_get_span,
    unused_groups=_find_unused_groups,
    extras=_build_extras,
    private_events=_list_slowest,
    by_file=FileView(
        ("requests", "mean_s", "p50_s", "p95_s", "p99_s", "error_rate", "client_error_rate"),
        {"p50_s": 0.002, "p95_s": 0.005, "error_rate": 0.01, "client_error_rate": 0.2},
        fewest_events=20,
    ),
    takes_per=False,
    headline=Headline(choose_first_known(_compute_totals, "p95_s"), shortest_limit_s=0.005),
    names=NAMES,
    hides_rows=budgets.hides_rows,
    doubt=budgets.doubt_figure,
    drivers={"requests": "count"},
)
