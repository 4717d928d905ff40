"""Turns the text of fields into the typed columns of a request."""

import re
from collections.abc import Collection

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.logs.columns import name_field
from rubyperf_analysis.formats.nginx.layout import Layout
from rubyperf_analysis.formats.nginx.variables import TARGETS

ABSENT = ("-", "", "null")
LONGEST_S = 1e8

_CLOCKS = ("msec", "epoch_ms", "time_iso8601", "time_local")
_SIZES = ("body_bytes_sent", "bytes_sent")
_REQUEST_TIMES = {"request_time": 1, "request_time_ms": 1e3, "request_time_us": 1e6}
_UPSTREAM_TIMES = {"upstream_response_time_ms": 1e3, "upstream_response_time_us": 1e6}
# The application's own header first, because that is the id in its log.
_IDS = (
    *("upstream_http_x_request_id", "sent_http_x_request_id", "request_id", "req_id", "reqid", "requestid", "rid"),
    *("x_request_id", "http_x_request_id"),
)
_RUNTIMES = ("upstream_http_x_runtime", "sent_http_x_runtime")
_RENAMED = {
    "remote_addr": "client",
    "remote_user": "user",
    "http_user_agent": "user_agent",
    "http_referer": "referer",
    "http_x_forwarded_for": "forwarded_for",
    "http_accept_encoding": "accept_encoding",
    "sent_http_content_type": "content_type",
    "sent_http_content_encoding": "content_encoding",
}
_NUMBERS = {
    "gzip_ratio": ("gzip_ratio", pl.Float64),
    "connection_requests": ("connection_requests", pl.Int64),
    "request_length": ("request_length", pl.Int64),
    "connection": ("connection", pl.Int64),
}
TIME_LISTS = {
    "upstream_response_time": "upstream_s",
    "upstream_connect_time": "upstream_connect_s",
    "upstream_header_time": "upstream_header_s",
}
_FOR_FINDINGS = (
    *("upstream_response_time", "upstream_connect_time", "upstream_addr", "upstream_status"),
    *(
        "gzip_ratio",
        "connection_requests",
        "http_accept_encoding",
        "sent_http_content_type",
        "sent_http_content_encoding",
    ),
)
_FOR_TABLE = ("client_and_user", "remote_addr", "http_user_agent", "http_x_forwarded_for", "upstream_header_time")
_NGINX_VARIABLE = Regex(
    r"(?:upstream|request|remote|server|connection|sent_http|ssl|gzip|proxy|limit|body|bytes|field|logged|unitless)_.*"
    r"|http_(?:referer|accept.*|host)|request|status|uri|document_uri|msec|epoch_ms|time_.*|connection|pipe|is_args"
    r"|re?q?_?id|x_request_id|client_and_user|host"
)
"""Any other name is the user's own, such as that of a header or a `map`, and is a field to slice requests by."""
_OURS = (
    *("server", "upstream", "finished", "error", "thread", "action"),
    "time",
    "method",
    "uri",
    "endpoint",
    "bytes",
    "failed",
    "source",
    "static",
    "outcome",
    "sound",
    "retries",
    "latency_s",
    "request_s",
    "runtime_s",
)
_NUMBER = r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?$"
_NEVER_NUMBERS = r"^upstream_(?:addr|status|response_length|bytes)|(?:^|_)id$"
_INSTANT = pl.Datetime("us", "UTC")


def _find_first(names: Collection[str], choices: Collection[str]) -> str | None:
    return next((choice for choice in choices if choice in names), None)


def choose_fields(layout: Layout, *, full: bool) -> set[str]:
    """The fields that a summary uses, and if `full`, those of the table of requests."""
    groups = (_CLOCKS, TARGETS, _SIZES, _REQUEST_TIMES, _UPSTREAM_TIMES, _IDS, _RUNTIMES)
    chosen = {_find_first(layout.names, choices) for choices in groups}
    method = () if "request" in chosen else ("request_method",)
    unlabelled = (field.name for field in layout.fields if field.unlabelled)
    for_table = (*_FOR_TABLE, "hostname", *_find_own_fields(layout.names)) if full else ()
    return {*filter(None, chosen), *method, "status", *_FOR_FINDINGS, *unlabelled, *for_table}


def _find_own_fields(names: Collection[str]) -> dict[str, str]:
    own = (
        name
        for name in names
        if not _NGINX_VARIABLE.fullmatch(name) and name not in (*_RENAMED, "hostname", "number", "fits")
    )
    return {name: field for name in own if (field := name_field(re.sub("^http_(?:x_)?", "", name)))}


def list_missing(names: Collection[str]) -> list[str]:
    """Of what every access log is expected to have. A log without times gets a note of its own."""
    expected = {"the status": ("status",), "the time of day": _CLOCKS}
    return [words for words, choices in expected.items() if not _find_first(names, choices)]


def _is_absent(name: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(name) == each for each in ABSENT)


def null_if_absent(name: str) -> pl.Expr:
    return pl.when(~_is_absent(name)).then(pl.col(name)).alias(name)


def read_times(name: str, *, has_lists: bool = True) -> dict[str, pl.Expr]:
    """Add up a list such as `0.001, 0.002 : 0.020`. `retries` counts its commas; `is_sound` is false for other text."""
    text, part = pl.col(name), r"(?:\d{1,7}(?:\.\d+)?|-)"
    plain = text.cast(pl.Float64, strict=False)
    is_plain = plain.is_between(0, LONGEST_S).fill_null(_is_absent(name))
    if not has_lists:
        return {"seconds": plain, "retries": (plain < 0).cast(pl.Int16), "is_sound": is_plain}
    listed = pl.when(~is_plain).then(text)
    parts = listed.str.extract_all(r"\d+(?:\.\d+)?").cast(pl.List(pl.Float64), strict=False)
    return {
        "seconds": pl.when(is_plain).then(plain).when(parts.list.len() > 0).then(parts.list.sum().round(6)),
        "retries": pl.coalesce(listed.str.count_matches(",", literal=True), plain < 0).cast(pl.Int16, strict=False),
        "is_sound": is_plain | listed.str.contains(rf"^{part}(?:(?:, ?| : ){part})+$"),
    }


def find_clock(fields: pl.DataFrame) -> str:
    """The first line's time, which shows how the others are written."""
    name = _find_first(fields.columns, _CLOCKS)
    return fields[name][0] if name else ""


def type_fields(
    names: list[str], clock: str, *, json: bool, full: bool, keeps_all: bool, has_lists: bool
) -> dict[str, pl.Expr]:
    """The columns of a request, with `sound` false where a field is not what its name says."""
    columns: dict[str, pl.Expr] = {}
    checks: list[pl.Expr] = []
    used = {"number", "fits", "status", "request_method", *_CLOCKS, *TARGETS[:2], *_REQUEST_TIMES, *TIME_LISTS}

    def convert(name: str, source: str | None, value: pl.Expr, highest: float) -> None:
        if source:
            columns[name] = value
            checks.append(value.is_between(0, highest).fill_null(_is_absent(source)))
            used.add(source)

    if clock_name := _find_first(names, _CLOCKS):
        columns["time"] = _parse_clock(clock_name, clock)
        checks.append(columns["time"].is_not_null())
    if target := _find_first(names, TARGETS):
        columns |= _split_target(target, names, escaped=json)
        used.add(target)
    convert("status", _find_first(names, ["status"]), pl.col("status").cast(pl.Int16, strict=False), 999)
    if size := _find_first(names, _SIZES):
        convert("bytes", size, pl.col(size).cast(pl.Int64, strict=False), 1e14)
        columns["bytes"] = columns["bytes"].fill_null(0)
    if took := _find_first(names, _REQUEST_TIMES):
        value = pl.col(took).cast(pl.Float64, strict=False)
        convert("request_s", took, value if took == "request_time" else value / _REQUEST_TIMES[took], LONGEST_S)
    if upstream := _find_first(names, _UPSTREAM_TIMES):
        convert(
            "upstream_s",
            upstream,
            pl.col(upstream).cast(pl.Float64, strict=False) / _UPSTREAM_TIMES[upstream],
            LONGEST_S,
        )
    for name in (name for name in TIME_LISTS if name in names):
        times = read_times(name, has_lists=has_lists or name != "upstream_response_time")
        if name == "upstream_response_time":
            columns["upstream_s"] = times["seconds"]
            checks.append(times["is_sound"])
            columns["retries"] = times["retries"]
        else:  # a line is a request all the same
            columns[TIME_LISTS[name]] = pl.when(times["is_sound"]).then(times["seconds"])
    if runtime := _find_first(names, _RUNTIMES):
        value = pl.col(runtime).cast(pl.Float64, strict=False)
        columns["runtime_s"] = pl.when(value.is_between(0, LONGEST_S)).then(value)
        used.add(runtime)
    if request_id := _find_first(names, _IDS):
        columns["request_id"] = null_if_absent(request_id)
    if "retries" not in columns and (listed := _find_first(names, ("upstream_addr", "upstream_status"))):
        columns["retries"] = null_if_absent(listed).str.count_matches(",", literal=True).cast(pl.Int16, strict=False)
    kept = names if keeps_all else (*_FOR_FINDINGS, *_FOR_TABLE) if full else _FOR_FINDINGS
    columns = (
        _type_other_fields([name for name in names if name not in used and name in kept], json, keeps_all) | columns
    )
    if full:
        columns |= {field: null_if_absent(name) for name, field in _find_own_fields(names).items() if not keeps_all}
        if "upstream_addr" in names:
            tried = null_if_absent("upstream_addr")
            last = pl.when(tried.str.contains(" ", literal=True)).then(tried).str.extract(r"[^ ]+$", 0)
            columns["upstream"] = last.fill_null(tried)
        if "hostname" in names:
            columns["server"] = null_if_absent("hostname")
    return {"number": pl.col("number"), **columns, "sound": pl.all_horizontal("fits", *checks)}


def _parse_clock(name: str, sample: str) -> pl.Expr:
    column = pl.col(name)
    if name in ("msec", "epoch_ms"):
        milliseconds = (column.cast(pl.Float64, strict=False) * (1000 if name == "msec" else 1)).round()
        return (pl.when(milliseconds.is_between(0, 1e13)).then(milliseconds).cast(pl.Int64) * 1000).cast(_INSTANT)
    if name == "time_local":
        return column.str.strptime(_INSTANT, "%d/%b/%Y:%H:%M:%S %z", strict=False)
    offset = "%#z" if parse_utc_offset_s(sample) is not None else ""
    return column.str.strptime(_INSTANT, f"%Y-%m-%d{'T' if 'T' in sample else ' '}%H:%M:%S%.f{offset}", strict=False)


def parse_utc_offset_s(clock: str) -> int | None:
    if found := re.search(r"(?:Z|([+-])([01]\d):?([0-5]\d))$", clock):
        return int(f"{found[1]}{int(found[2]) * 3600 + int(found[3]) * 60}") if found[1] else 0
    return None


def _unescape_json(text: pl.Expr) -> pl.Expr:
    escaped = pl.when(text.str.contains("\\", literal=True)).then(text)
    return escaped.str.replace_many(['\\"', "\\\\", "\\/", "\\u0026"], ['"', "\\", "/", "&"]).fill_null(text)


def _split_target(name: str, names: list[str], *, escaped: bool) -> dict[str, pl.Expr]:
    text = _unescape_json(pl.col(name)) if escaped else pl.col(name)
    if name == "request":
        words = text.str.split_exact(" ", 1).struct
        return {"method": words.field("field_0"), "uri": words.field("field_1")}
    return {"uri": text} | ({"method": pl.col("request_method")} if "request_method" in names else {})


def _type_other_fields(names: list[str], json: bool, keeps_all: bool) -> dict[str, pl.Expr]:
    columns: dict[str, pl.Expr] = {}
    for name in names:
        if name == "client_and_user" and not keeps_all:
            before_user = pl.col(name).str.head(pl.col(name).str.find(" - ", literal=True))
            odd = pl.when(before_user.str.contains(" ", literal=True).fill_null(True)).then(pl.col(name))
            columns["client"] = odd.str.replace(" - .*", "").str.extract(r"[^ ]+$", 0).fill_null(before_user)
        elif name == "client_and_user":
            # Some layouts put the virtual host, or grep's file name, before the client.
            words = pl.col(name).str.extract_groups(r"(\S+) - (?:\[[^\]]*\] - )?(.*)$").struct
            columns["client"] = pl.coalesce(words.field("1"), pl.col(name).str.extract(r"^(\S+)"))
            columns["user"] = pl.when(words.field("2") != "-").then(words.field("2"))
        elif name in _NUMBERS:
            columns[_NUMBERS[name][0]] = pl.col(name).cast(_NUMBERS[name][1], strict=False)
        else:
            text = null_if_absent(name)
            text = _unescape_json(text) if json else text
            columns[_RENAMED.get(name, f"logged_{name}" if name in (*_OURS, *TIME_LISTS.values()) else name)] = text
    return columns


def cast_numbers(requests: pl.DataFrame) -> pl.DataFrame:
    """Make numbers of the user's own fields that hold nothing else. Ids and upstream lists stay text."""
    textual = {"uri", "method", *_RENAMED.values()}
    for column in requests.select(pl.selectors.string() - pl.selectors.matches(_NEVER_NUMBERS)):
        if column.name not in textual and column.count() and column.str.contains(_NUMBER).all():
            dtype = pl.Float64 if column.str.contains(".", literal=True).any() else pl.Int64
            requests = requests.with_columns(column.cast(dtype))
    return requests
