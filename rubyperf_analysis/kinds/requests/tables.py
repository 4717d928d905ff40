"""The tables of a requests summary, and one batch's part of them."""

import polars as pl

from rubyperf_analysis.kinds.base import Table, Tables, integers, sum_known

KEY = ("method", "endpoint")
NAMES = (pl.concat_str(KEY, separator=" "), pl.col("endpoint").cast(pl.String))
"""What a row answers to."""
ACTION = (
    pl.when(pl.col("endpoint").str.starts_with("/"))
    .then(pl.concat_str(KEY, separator=" ", ignore_nulls=True))
    .otherwise("endpoint")
)
"""What a sentence calls a row: a path with its method, and an action or a job by its own name."""
SERVED, REFUSED, FAILED, UPGRADED = 2, 4, 5, 1
"""A request's outcome: answered, a 4xx, a 5xx, or a WebSocket whose time is its whole lifetime."""
OUTCOME = (
    pl.when("failed")
    .then(FAILED)
    .when(pl.col("status") >= 400)
    .then(REFUSED)
    .when(status=101)
    .then(UPGRADED)
    .otherwise(SERVED)
    .cast(pl.Int8)
)
JOB = "JOB"
"""The method of a background job."""
UNKNOWN_ACTION, ROUTED_REDIRECT = "(unknown action)", "(redirect in routes)"
LOGGED = ("db_us", "view_us", "gc_us", "allocations", "queries", "cached_queries", "runtime_us")
"""What the application says of a request. `<name>_known` counts the requests that have it."""

_TIMED_OUT = [499, 504]
SLOW_CLIENT_S = 0.1
COMPRESSIBLE_BYTES = 1024
SLOW_CONNECT_S = 0.001

_KEYS = dict.fromkeys(KEY, pl.String)
_COUNTERS = (
    "no_status",  # requests of which it is unknown whether they failed
    "redirects",
    "grouped",  # above 0 where --group gave the name
    "timed_by_upstream",  # requests of a layout with no request time
    *("proxied", "retried", "retried_us", "static", "static_proxied", "static_us", "static_bytes"),
    *("upstream_timed", "upstream_us", "paired", "paired_us", "slow_clients", "slow_client_us"),
    *("encoding_known", "compressible", "uncompressed", "uncompressed_bytes", "uncompressed_certain"),
    *("connection_known", "first_on_connection", "connect_known", "slow_connects", "connect_us"),
    *LOGGED,
    *(f"{name}_known" for name in LOGGED),
    "runtime_upstream_us",  # the time to the upstream's header, or else its end, of the requests that have X-Runtime
)
_SQUARES = ("allocations_squares", "queries_squares")  # floats, since they would overflow

TABLES = {
    # One row for each distinct time, so that percentiles stay exact through any merge.
    "latencies": Table(
        {**_KEYS, "outcome": pl.Int8, "us": pl.Int64},
        {"count": pl.Int64},
        packed_by=(*KEY, "outcome"),
        required=(*KEY, "outcome", "count"),
    ),
    "endpoints": Table(
        _KEYS,
        {**integers("count", "total_us", "bytes", *_COUNTERS), **dict.fromkeys(_SQUARES, pl.Float64)},
        highs=integers("max_queries"),
        required=(*KEY, "count"),
    ),
    # Work that began and never ended. It is in no other table. `overdue`: not merely cut off by the log's end.
    "unfinished": Table(_KEYS, integers("count", "overdue"), optional=True),
    "templates": Table({**_KEYS, "template": pl.String}, integers("renders", "us", "requests"), optional=True),
    "queries": Table(
        {**_KEYS, "shape": pl.String, "caller": pl.String},
        integers("count", "cached", "us", "requests"),
        highs=integers("most_in_request"),
        optional=True,
    ),
    # The endpoints that an access log gives each action's paths. Not saved, since a path can hold a parameter.
    "routes": Table({**_KEYS, "route": pl.String}, integers("count"), saved=False),
    # Single requests: see `sampling`. `id_hash` joins two logs only where `has_id`.
    "sampled": Table(
        {
            "id_hash": pl.UInt64,
            "has_id": pl.Boolean,
            **_KEYS,
            "outcome": pl.Int8,
            **integers("end_us", "us", "upstream_us", "runtime_us", "db_us", "view_us", "gc_us"),
            **integers("allocations", "queries", "pid"),
        },
        saved=False,
    ),
    # Served and timed-out requests by time. `level` is a thousand times the logarithm of one plus the milliseconds.
    "trend": Table(
        {"second": pl.Int64, **_KEYS}, dict.fromkeys(("count", "us", "level", "level2"), pl.Int64), saved=False
    ),
    "span": Table(
        {},
        highs={"last_us": pl.Int64, "bin_s": pl.Int64, "folded": pl.Boolean},
        lows={"first_us": pl.Int64},
        signed=("first_us", "last_us"),
    ),
}

_COUNTED_TEXTS = ("content_type", "content_encoding", "accept_encoding")
_TEXT_TYPES = r"^text/(?:[^e]|e[^v])|json|javascript|xml"
_TEXT_PATHS = r"(?:\.(?:html?|css|m?js|json|xml|svg|txt|csv)|/[^/.]*)$"


def microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6 + 0.5).cast(pl.Int64)


def keep_finished(requests: pl.DataFrame) -> pl.DataFrame:
    has_flag = "finished" in requests.columns
    return (
        requests.filter(pl.col("finished").fill_null(True)).drop("finished", "overdue", strict=False)
        if has_flag
        else requests
    )


def count_unfinished(requests: pl.DataFrame) -> pl.DataFrame:
    return requests.filter(~pl.col("finished")).group_by(KEY).agg(pl.col("overdue").sum(), count=pl.len())


def add_status(requests: pl.DataFrame) -> pl.DataFrame:
    """Add the `status` and `failed` that `OUTCOME` needs. `no_status` is true where it is unknown if one failed."""
    has = set(requests.columns)
    status = pl.col("status") if "status" in has else pl.lit(None, pl.Int16)
    failed = pl.col("failed").fill_null(status >= 500) if "failed" in has else status >= 500
    return requests.with_columns(status=status, failed=failed, no_status=status.is_null() & ("failed" not in has))


def keep_counted_columns(requests: pl.DataFrame) -> pl.DataFrame:
    """For `reduce_batch`. Text becomes categories, since a piece of a line keeps all lines in memory."""
    texts = [name for name in (*KEY, *_COUNTED_TEXTS) if name in requests.columns]
    figures = requests.select(pl.selectors.numeric() | pl.selectors.boolean() | pl.selectors.temporal())
    return figures.hstack(
        [each.cast(pl.Categorical) if each.dtype == pl.String else each for each in requests.select(texts)]
    )


def reduce_batch(requests: pl.DataFrame, bin_s: int | None) -> Tables:
    """Reduce one batch. It needs `method`, `endpoint`, `static`, `latency_s`, and what `add_status` adds.

    `endpoints` lacks the counters that the log's fields cannot raise. Without `bin_s` there is no trend.
    """
    has = set(requests.columns)
    frame = requests.lazy().with_columns(outcome=OUTCOME, us=microseconds(pl.col("latency_s")))
    counters = _build_counters(has) | _build_logged_counters(has)
    sums = {"count": pl.len(), "total_us": pl.col("us").sum(), **{name: pl.col(name).sum() for name in counters}}
    sums["bytes"] = sum_known("bytes") if "bytes" in has else pl.lit(None, pl.Int64)
    if "queries" in has:
        sums["max_queries"] = pl.col("queries").max()
    plans = {
        "latencies": frame.group_by(*KEY, "outcome", "us").len("count"),
        "endpoints": frame.with_columns(**counters).group_by(KEY).agg(**sums),
    }
    instant = pl.col("time").cast(pl.Int64)
    if "time" in has:
        plans["span"] = frame.select(first_us=instant.min(), last_us=instant.max())
    if "time" in has and bin_s:
        level = ((pl.col("us") / 1000).log1p() * 1000).cast(pl.Int64)
        is_served = (pl.col("outcome") == SERVED) | pl.col("status").is_in(_TIMED_OUT)
        served = frame.filter(is_served, pl.col("us").is_not_null(), instant.is_not_null())
        plans["trend"] = (
            served.with_columns(second=instant // (bin_s * 1_000_000) * bin_s, level=level, level2=level * level)
            .group_by(*KEY, "second")
            .agg(pl.col("us", "level", "level2").sum(), count=pl.len())
        )
    return dict(zip(plans, pl.collect_all(plans.values()), strict=True))


def _build_counters(has: set[str]) -> dict[str, pl.Expr]:
    """What the findings rest on, from the fields that this layout logs."""
    us, outcome = pl.col("us"), pl.col("outcome")
    size = pl.col("bytes") if "bytes" in has else pl.lit(0)
    static = pl.col("static") & pl.col("status").is_in([200, 206, 304])
    counters = {"static": static, "redirects": pl.col("status").is_in([301, 302, 303, 307, 308])}
    counters["no_status"] = pl.col("no_status")
    if "retries" in has:
        proxied, retried = pl.col("retries").is_not_null(), pl.col("retries") > 0
        counters |= {"proxied": proxied, "retried": retried, "retried_us": us * retried}
        counters |= {"static_proxied": static & proxied, "static_us": us * (static & proxied)}
        counters |= {"static_bytes": size * (static & proxied)}
    if "upstream_s" in has:
        upstream = microseconds(pl.col("upstream_s"))
        own = pl.col("request_s").is_not_null() if "request_s" in has else pl.lit(False)
        # A file that nginx sends itself has no upstream time, and can wait on a slow client all the same.
        paired = own & (upstream.is_not_null() | static) & (outcome == SERVED)
        outside = us - upstream.fill_null(0)
        slow = paired & (outside >= round(SLOW_CLIENT_S * 1e6)) & (2 * outside >= us)
        counters |= {"upstream_timed": upstream.is_not_null(), "upstream_us": upstream}
        counters |= {"timed_by_upstream": ~own & us.is_not_null(), "paired": paired, "paired_us": us * paired}
        counters |= {"slow_clients": slow, "slow_client_us": outside * slow}
    if "bytes" in has and has & {"gzip_ratio", "content_encoding"}:
        counters |= _build_compression_counters(has)
    if "connection_requests" in has:
        # A health check never reuses its connection, and a refused request is mostly a scanner's.
        checks = (
            pl.col("endpoint")
            .cast(pl.String)
            .str.contains(r"^/(?:up|health\w*|ping|ready\w*|live\w*|status|metrics)(?:/|$)")
        )
        known = pl.col("connection_requests").is_not_null() & (outcome == SERVED) & ~checks
        counters |= {"connection_known": known, "first_on_connection": known & (pl.col("connection_requests") == 1)}
    if "upstream_connect_s" in has:
        connect = pl.col("upstream_connect_s")
        counters |= {"connect_known": connect.is_not_null(), "slow_connects": connect >= SLOW_CONNECT_S}
        counters |= {"connect_us": microseconds(connect)}
    return counters


def _build_logged_counters(has: set[str]) -> dict[str, pl.Expr]:
    counters: dict[str, pl.Expr] = {}
    for name in LOGGED:
        column = name.replace("_us", "_s")
        if column in has:
            value = pl.col(name) if column == name else microseconds(pl.col(column))
            counters |= {name: value, f"{name}_known": value.is_not_null()}
            if f"{name}_squares" in _SQUARES:
                counters[f"{name}_squares"] = value.cast(pl.Float64) ** 2
    if {"runtime_s", "upstream_s"} <= has:
        upstream = pl.coalesce(name for name in ("upstream_header_s", "upstream_s") if name in has)
        counters["runtime_upstream_us"] = microseconds(upstream) * pl.col("runtime_s").is_not_null()
    return counters


def _build_compression_counters(has: set[str]) -> dict[str, pl.Expr]:
    is_text = (
        pl.col("content_type").cast(pl.String).str.contains(_TEXT_TYPES)
        if "content_type" in has
        else pl.col("endpoint").cast(pl.String).str.contains(_TEXT_PATHS)
    )
    accepts = (
        pl.col("accept_encoding").cast(pl.String).str.contains("gzip|br|zstd")
        if "accept_encoding" in has
        else pl.lit(True)
    )
    compressed = pl.any_horizontal(
        pl.col(name).is_not_null() for name in ("gzip_ratio", "content_encoding") if name in has
    )
    compressible = (
        is_text & accepts & (pl.col("status") == 200) & (compressed | (pl.col("bytes") >= COMPRESSIBLE_BYTES))
    )
    plain = compressible & ~compressed
    return {
        "encoding_known": pl.col("bytes").is_not_null(),
        "compressible": compressible,
        "uncompressed": plain,
        "uncompressed_bytes": pl.col("bytes") * plain,
        # $gzip_ratio is also `-` where the application compressed the response itself.
        "uncompressed_certain": plain & pl.lit({"content_encoding", "content_type", "accept_encoding"} <= has),
    }
