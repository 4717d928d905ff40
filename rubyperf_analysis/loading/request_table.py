"""The request table: one row for each request or job, joined across the proxy's and the application's logs.

Matching needs only a few keys of each record. The wide rows are then put together a stretch of time at a time, so
that memory does not grow with them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import polars as pl

from rubyperf_analysis.common.spool import Spooled
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.kinds.base import Schema, conform
from rubyperf_analysis.kinds.requests import routes
from rubyperf_analysis.kinds.requests.records import FIELD, RECORD, STATEMENT, TEMPLATE, Records, RequestTable
from rubyperf_analysis.kinds.requests.tables import JOB, UNKNOWN_ACTION, microseconds
from rubyperf_analysis.loading import matching
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.files import keeps_records
from rubyperf_analysis.loading.hosts import name_hosts
from rubyperf_analysis.loading.request_logs import SAME_REQUEST_US
from rubyperf_analysis.source.selection import PUBLIC_FIELDS

__all__ = ["COLUMNS", "PARTS", "PRIVATE", "RequestTable", "build_request_table", "list_group_columns", "name_log"]

PARTS = ("client_s", "queue_s", "body_s", "outside_s", "db_s", "view_s", "wait_s", "gc_s", "app_s")
"""Those that are known add up to `latency_s`, in every row."""
COLUMNS: Schema = {
    "row": pl.UInt32,
    "stream": pl.String,
    "time": pl.Datetime("us", "UTC"),
    "request_id": pl.String,
    "host": pl.String,
    "pid": pl.Int64,
    **dict.fromkeys(("upstream", "endpoint", "route"), pl.String),
    "status": pl.Int16,
    **dict.fromkeys(("failed", "finished"), pl.Boolean),
    **dict.fromkeys(("error", "client", "user_agent", "job_queue"), pl.String),
    "bytes": pl.Int64,
    "retries": pl.Int16,
    "proxied": pl.Boolean,
    **dict.fromkeys(
        ("latency_s", *PARTS, "delay_s", "action_s", "middleware_s", "db_logged_s", "gc_logged_s"), pl.Float64
    ),
    **dict.fromkeys(("queries", "cached_queries", "allocations"), pl.Int64),
    **dict.fromkeys(("wait_on", "file"), pl.String),
    "line": pl.Int64,
}

PRIVATE = ("client", "user_agent")
"""With the fields, these get a label in whatever is handed round."""

_ORIGINS = ("row", "method", "logged_route", "outer_log", "outer_number", "inner_log", "inner_number")
_ROWS_AT_ONCE = 100_000
_SECOND = 1_000_000
_TEXT = pl.Categorical()


@dataclass(frozen=True)
class _Log:
    records: Records
    format: str
    stream: str
    writer: int
    """The same for a log and its rotations."""
    host: str | None
    first_row: int
    names_its_host: bool
    """False if the logs of several hosts give one name, as `localhost` or a container's."""


def build_request_table(captures: Sequence[Capture]) -> RequestTable:
    """`rows` has `COLUMNS` and the fields."""
    if narrowed := next(
        (capture.table for capture in captures if capture.table and keeps_records(capture.summary)), None
    ):
        return narrowed
    logs = _list_logs(captures)
    offset_s = next((each.summary.meta["utc_offset_s"] for each in captures if "utc_offset_s" in each.summary.meta), 0)
    templates, statements = _scan_details(logs, "templates", TEMPLATE), _scan_details(logs, "statements", STATEMENT)
    if not logs:
        origins = pl.LazyFrame(schema=dict.fromkeys(_ORIGINS, pl.String) | {"row": pl.UInt32})
        return RequestTable(pl.LazyFrame(schema=COLUMNS), (), templates, statements, offset_s, origins)
    named = routes.build_route_table(_count_routes(logs))
    tags = sorted({name for log in logs for part in log.records.requests for name in part.columns if FIELD in name})
    stretches = [
        Spooled(_build_rows(pairs, logs, named, tags)) for pairs in _pair_records(logs).iter_slices(_ROWS_AT_ONCE)
    ]
    fields = _name_fields(named, tags)
    whole = pl.concat([each.lasting() for each in stretches])
    rows = whole.select(*(pl.col(name).cast(dtype) for name, dtype in COLUMNS.items()), **fields)
    return RequestTable(rows, tuple(fields), templates, statements, offset_s, whole.select(_ORIGINS))


def list_group_columns(table: RequestTable) -> list[str]:
    """Those by which requests can be chosen or grouped."""
    return [*table.fields, *PRIVATE, *PUBLIC_FIELDS]


def name_log(format: str, file: str) -> str:
    """What `RequestTable.origins` calls one stream of one file."""
    return f"{format}:{file}"


def _list_logs(captures: Sequence[Capture]) -> list[_Log]:
    """A load tool's log is used only where there is no server's, which tells of the same requests."""
    hosts = name_hosts(captures)
    found = [
        (records, get_format(capture.summary.format))
        for capture in captures
        for records in capture.request_records()
        if records.height
    ]
    found = [(records, format) for records, format in found if format.stream] or found
    hosts_by_name = defaultdict(set)
    for records, _ in found:
        if len(records.servers) == 1 and hosts.get(records.file):
            hosts_by_name[min(records.servers)].add(hosts[records.file])
    writers: dict[tuple[str, str], int] = {}
    return [
        _Log(
            records,
            format.name,
            format.stream or "proxy",
            writers.setdefault((format.name, format.run_of(records.file)), len(writers)),
            hosts.get(records.file),
            first_row,
            len(records.servers) != 1 or len(hosts_by_name[min(records.servers)]) < 2,
        )
        for (records, format), first_row in zip(
            found, accumulate((each.height for each, _ in found), initial=0), strict=False
        )
    ]


def _scan_details(logs: Sequence[_Log], name: str, schema: Schema) -> pl.LazyFrame:
    parts = [
        part.lasting().with_columns(pl.col("row") + log.first_row)
        for log in logs
        for part in getattr(log.records, name)
    ]
    return pl.concat([pl.LazyFrame(schema=schema), *parts], how="diagonal").cast({pl.Categorical: pl.String})


def _number_batches(log: _Log) -> Iterator[tuple[int, Spooled]]:
    """Each batch of records, after the number of its first row."""
    heights = (part.height for part in log.records.requests)
    return zip(accumulate(heights, initial=log.first_row), log.records.requests, strict=False)


def _scan_records(logs: Sequence[_Log]) -> pl.LazyFrame:
    parts = [
        part.lazy.with_row_index("row", first).with_columns(**_describe_log(log))
        for log in logs
        for first, part in _number_batches(log)
    ]
    return pl.concat([pl.LazyFrame(schema=_RECORD), *parts], how="diagonal")


_RECORD: Schema = {
    "row": pl.UInt32,
    **RECORD,
    "log": pl.UInt32,
    **dict.fromkeys(("file", "file_host", "source", "key"), _TEXT),
}


def _describe_log(log: _Log) -> dict[str, pl.Expr]:
    texts = {"file": log.records.file, "file_host": log.host, "source": log.stream}
    texts |= {} if log.names_its_host else {"server": log.host}
    texts["key"] = name_log(log.format, log.records.file)
    return {"log": pl.lit(log.writer, pl.UInt32), **{name: pl.lit(text, _TEXT) for name, text in texts.items()}}


def _count_routes(logs: Sequence[_Log]) -> pl.DataFrame:
    seen = _scan_records(logs).group_by("method", "route", "action")
    counted = seen.agg(count=pl.len(), answered=(pl.col("status") < 400).sum()).collect(engine="streaming")
    return counted.cast({pl.Categorical: pl.String})


def _read_keys(logs: Sequence[_Log], *, is_outer: bool) -> pl.DataFrame:
    """What `matching` needs. An outer record's time is that of its upstream, which is nearest to the inner's.

    A job goes by its class and its end alone.
    """
    host = pl.coalesce("server", "file_host")
    is_job = pl.col("method") == JOB
    took = pl.when(~is_job).then(pl.coalesce("upstream_s", "latency_s"))
    path = pl.when(is_job).then(pl.col("action").cast(pl.String)).otherwise("path").alias("path")
    return (
        _scan_records(logs)
        .select(
            "row",
            "log",
            "status",
            host=host,
            place=_hash_short(host, "upstream") if is_outer else host,
            id=pl.when(pl.col("request_id").is_not_null()).then(pl.col("request_id").hash()),
            path=pl.when(path.is_not_null() & pl.col("proxied").fill_null(True)).then(_hash_short("method", path)),
            finished=pl.col("finished").fill_null(True),
            end=pl.col("time") - microseconds((pl.col("latency_s") - took).clip(0)).fill_null(0) // _SECOND * _SECOND,
            took=microseconds(took),
            start=pl.col("time") - microseconds(pl.col("latency_s")).fill_null(0),
        )
        .collect(engine="streaming")
    )


def _hash_short(*parts: str | pl.Expr) -> pl.Expr:
    """Enough for what is compared only within a few seconds."""
    return pl.struct(*parts).hash().cast(pl.UInt32, wrap_numerical=True)


def _read_distinct_keys(logs: Sequence[_Log], *, is_outer: bool) -> pl.DataFrame:
    """The keys of one side, less those that another of its logs has too. The longest record of a request stays."""
    kept = _read_keys([], is_outer=is_outer)
    for format in dict.fromkeys(log.format for log in logs):
        own = [log for log in logs if log.format == format]
        keys = _read_keys(own, is_outer=is_outer)
        if kept.height:
            twins = matching.match_records(
                kept.drop("host").with_columns(place=0), keys.drop("host").with_columns(place=None)
            )
            keys = keys.filter(~pl.col("row").is_in(twins.pairs["inner"].implode()))
        kept = pl.concat([kept, keys])
    shared = kept.filter(pl.col("id").is_in(matching.find_repeated_values(kept["id"]).implode()), "finished")
    shared = shared.filter(pl.struct("id", "log").is_unique()).sort("took", "row", descending=[True, False])
    is_near = (pl.col("end") - pl.col("end").first().over("id", "path")).abs() <= SAME_REQUEST_US
    repeats = shared.filter(~pl.struct("id", "path").is_first_distinct(), is_near.fill_null(True))
    return kept.filter(~pl.col("row").is_in(repeats["row"].implode())) if repeats.height else kept


def _pair_records(logs: Sequence[_Log]) -> pl.DataFrame:
    """A row for each request, in order of time: its `outer` and `inner` records, its `start`, and `sent_to`."""
    outer = _read_distinct_keys([log for log in logs if log.stream == "proxy"], is_outer=True)
    inner = _read_distinct_keys([log for log in logs if log.stream == "application"], is_outer=False)
    # Of a job that both Active Job and Sidekiq log, Active Job's record says more.
    jobs = sorted((log for log in logs if log.stream == "jobs"), key=lambda log: log.format != "active-job")
    cable = [log for log in logs if log.stream == "cable"]
    others = pl.concat([_read_distinct_keys(jobs, is_outer=False), _read_keys(cable, is_outer=False)])
    found = matching.match_records(outer.drop("host", "start"), inner.drop("host", "start"))
    # A proxy's own host served the request if the application runs there too, or if each host has a proxy.
    is_beside = pl.col("host").is_in(inner["host"].unique().implode()) | (outer["host"].drop_nulls().n_unique() > 1)
    behind = pl.col("place").replace_strict(found.hosts["place"], found.hosts["host"], default=None, return_dtype=_TEXT)
    outer = outer.select("start", "end", outer="row", sent_to=pl.coalesce(behind, pl.when(is_beside).then("host")))
    offset = pl.col("log").replace_strict(found.clocks["log"], found.clocks["offset"], default=0, return_dtype=pl.Int64)
    inner = pl.concat(each.select(pl.col("start", "end") + offset, inner="row") for each in (inner, others))
    # Rows are numbered from 0, so a partner is looked up by its number, with no join.
    unknown = pl.Series(dtype=pl.UInt32).clear(sum(log.records.height for log in logs))
    partners = unknown.clone().scatter(found.pairs["outer"], found.pairs["inner"]).gather(outer["outer"])
    at = (
        unknown.clone()
        .scatter(inner["inner"], pl.int_range(inner.height, dtype=pl.UInt32, eager=True))
        .gather(partners)
    )
    outer = outer.with_columns(start=_choose_start(inner["start"].gather(at), inner["end"].gather(at)), inner=partners)
    alone = inner.filter(~pl.col("inner").is_in(pl.concat([found.pairs["inner"], found.repeats]).implode()))
    both = pl.concat([outer.drop("end"), alone.drop("end")], how="diagonal")
    return both[both["start"].arg_sort()]


def _choose_start(inner_start: pl.Series, inner_end: pl.Series) -> pl.Expr:
    """By the proxy's clock, unless that has whole seconds and the application's tells more."""
    start, end = pl.col("start"), pl.col("end")
    fraction = pl.lit(inner_end) - end
    is_finer = (end % _SECOND == 0) & (pl.lit(inner_start) % _SECOND != 0) & fraction.is_between(0, _SECOND, "left")
    return pl.when(is_finer).then(start + fraction).otherwise(start).fill_null(pl.lit(inner_start))


def _fetch_records(rows: pl.Series, logs: Sequence[_Log], tags: Sequence[str]) -> pl.DataFrame:
    """The records of these numbers in their order, and a row of nulls for a null."""
    wanted, parts = rows.drop_nulls().sort(), []
    for log in logs:
        for first, part in _number_batches(log):
            low, high = wanted.search_sorted(first), wanted.search_sorted(first + part.height)
            if high > low:
                parts.append(part.lazy.collect()[wanted[low:high] - first].with_columns(**_describe_log(log)))
    found = pl.concat(parts, how="diagonal", rechunk=True)[rows.rank("ordinal") - 1] if parts else rows.to_frame()
    schema = {**_RECORD, **dict.fromkeys(tags, _TEXT)}
    return conform(found.with_columns(row=rows), schema).select(*schema)


def _outer(name: str) -> pl.Expr:
    return pl.col(f"outer.{name}")


def _inner(name: str) -> pl.Expr:
    return pl.col(f"inner.{name}")


def _outermost(name: str) -> pl.Expr:
    return pl.coalesce(_outer(name), _inner(name)).alias(name)


def _innermost(name: str) -> pl.Expr:
    return pl.coalesce(_inner(name), _outer(name)).alias(name)


def _build_rows(pairs: pl.DataFrame, logs: Sequence[_Log], named: pl.DataFrame, tags: Sequence[str]) -> pl.DataFrame:
    sides = [
        _fetch_records(pairs[side], logs, tags).select(pl.all().name.prefix(f"{side}.")) for side in ("outer", "inner")
    ]
    has_route = _inner("route").is_not_null()
    both = pairs.hstack(sides[0]).hstack(sides[1]).lazy()
    both = both.with_columns(
        pl.when(has_route | _outer("row").is_null()).then(_inner(name)).otherwise(_outer(name)).alias(name)
        for name in ("method", "route", "path")
    )
    texts = named.with_columns(route_name=pl.concat_str("method", "shown", separator=" ")).cast({pl.String: _TEXT})
    both = both.join(texts.lazy(), on=["method", "route"], how="left", maintain_order="left")
    is_job = (pl.col("method") == JOB) | (_inner("source") == "jobs")
    stream = pl.when(is_job).then(pl.lit("job")).when(_inner("source") == "cable").then(pl.lit("cable"))
    status, proxied = _outermost("status"), _outer("proxied")
    action = pl.when(_inner("action") != UNKNOWN_ACTION).then(_inner("action"))
    usual_action = pl.when(proxied.fill_null(True)).then("usual_action")
    is_answered = (_outer("status") < 499).fill_null(False)
    return (
        _split_latency(both, is_job.fill_null(False))
        .select(
            *map(_innermost, ("row", "request_id", "pid", "error", "file", *tags)),
            *map(_outermost, ("client", "user_agent", "upstream", "bytes", "retries")),
            *(
                _inner(name).alias(name)
                for name in ("job_queue", "queries", "cached_queries", "allocations", "wait_on")
            ),
            status,
            "method",
            *(pl.col(f"{side}.key").alias(f"{side}_log") for side in ("outer", "inner")),
            *(pl.col(f"{side}.number").alias(f"{side}_number") for side in ("outer", "inner")),
            "latency_s",
            *PARTS,
            *(f"name{slot}" for slot in routes.SLOTS),
            *(routes.extract_slot(slot).alias(f"value{slot}") for slot in routes.SLOTS),
            line=pl.when(_inner("row").is_null()).then(_outer("number")).otherwise(_inner("number")),
            stream=stream.otherwise(pl.lit("web")).cast(_TEXT),
            time="start",
            host=pl.coalesce(_inner("server"), _inner("file_host"), "sent_to"),
            endpoint=pl.coalesce(action, usual_action, "route_name", _innermost("action")),
            route="route_name",
            logged_route="route",
            failed=((status >= 500) | _innermost("failed")).fill_null(False),
            finished=_innermost("finished").fill_null(True) | is_answered,
            proxied=pl.when(_inner("row").is_not_null() & _outer("row").is_not_null()).then(True).otherwise(proxied),
            delay_s=pl.when(is_job).then(_inner("waited_s")),
            action_s=pl.coalesce(_inner("latency_s"), _outer("runtime_s")),
            middleware_s=(_outer("runtime_s") - _inner("latency_s")).clip(0).round(9),
            db_logged_s=_inner("db_s"),
            gc_logged_s=_inner("gc_s"),
        )
        .collect()
    )


def _split_latency(both: pl.LazyFrame, is_job: pl.Expr) -> pl.LazyFrame:
    """Cuts the latency from the outside in. No layer gets more than the one around it, whatever the logs' rounding."""
    latency, upstream, inside, left = (pl.col(name) for name in ("latency_s", "upstream_s", "inside_s", "left_s"))

    def at_most(seconds: pl.Expr, bound: pl.Expr) -> pl.Expr:
        return pl.when(seconds.is_not_null() & bound.is_not_null()).then(pl.min_horizontal(seconds.clip(0), bound))

    has_proxy = _outer("latency_s").is_not_null()
    own_wait = pl.when(~is_job).then(_inner("waited_s"))
    own_latency = _inner("latency_s") + own_wait.fill_null(0)
    both = both.with_columns(latency_s=pl.coalesce(_outer("latency_s"), own_latency))
    both = both.with_columns(
        upstream_s=at_most(_outer("upstream_s") + _outer("waited_s").fill_null(0), latency),
    ).with_columns(
        inside_s=at_most(pl.coalesce(_inner("latency_s"), _outer("runtime_s")), pl.coalesce(upstream, latency))
    )
    header = at_most(_outer("upstream_header_s") + _outer("waited_s").fill_null(0), upstream)
    by_itself = ~_outer("proxied").fill_null(True) & inside.is_null()
    both = both.with_columns(
        client_s=pl.when(by_itself).then(latency).otherwise(latency - upstream),
        body_s=pl.when(header.is_not_null()).then(upstream - pl.max_horizontal(header, inside)),
    ).with_columns(left_s=latency - pl.sum_horizontal("client_s", "body_s"))
    before_action = left - inside
    stated_wait = pl.coalesce(own_wait, _outer("waited_s"))
    queue = pl.when(upstream.is_not_null() & inside.is_not_null()).then(before_action)
    both = both.with_columns(queue_s=queue.otherwise(at_most(stated_wait, pl.coalesce(before_action, left))))
    outside = pl.when(has_proxy & upstream.is_null()).then(before_action - pl.col("queue_s").fill_null(0))
    both = both.with_columns(outside_s=outside).with_columns(left_s=left - pl.sum_horizontal("queue_s", "outside_s"))
    # With load_async the database's time can exceed the request's, and GC time is the whole process's.
    for part in ("view_s", "db_s", "wait_s", "gc_s"):
        both = both.with_columns(at_most(_inner(part), left).alias(part))
        both = both.with_columns(left_s=left - pl.col(part).fill_null(0))
    both = both.with_columns(app_s=pl.when(~by_itself).then(left))
    return both.with_columns(pl.col("latency_s", *PARTS).clip(0).round(9))


def _name_fields(named: pl.DataFrame, tags: Sequence[str]) -> dict[str, pl.Expr]:
    """A tag comes before an id of the same name. Each is worked out only by a query that asks for it."""
    sources: dict[str, list[pl.Expr]] = {}
    for tag in tags:
        name = tag.removeprefix(FIELD)
        sources[f"logged_{name}" if _is_taken(name) else name] = [pl.col(tag).cast(pl.String)]
    for slot in routes.SLOTS:
        for name in named[f"name{slot}"].drop_nulls().unique():
            value = pl.when(pl.col(f"name{slot}") == name).then(f"value{slot}")
            sources.setdefault(f"{name}_id" if _is_taken(name) else name, []).append(value)
    return {name: pl.coalesce(sources[name]) for name in sorted(sources)}


def _is_taken(name: str) -> bool:
    """By a column, by a figure of a group of requests, or by an argument of `where`."""
    others = ("count", "errors", "unfinished", "time_share", "len", "thread", "since", "until")
    return name in COLUMNS or name in others or name.endswith("_s")
