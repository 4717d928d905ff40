"""Which nginx variable a field holds, by its label or else by the shape of its value."""

import re
from collections.abc import Collection, Sequence
from http import HTTPStatus

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.logs.columns import make_snake_case

_LABELS = {
    "request": "req request_line first_line http_request",
    "request_method": "method verb http_method req_method http_request_method",
    "request_uri": "url req_uri request_url full_path url_original http_url",
    "uri": "path request_path req_path url_path document_uri",
    "status": "status_code response_status response_code code http_status http_status_code resp_status "
    "http_response_status_code",
    "body_bytes_sent": "size body_bytes body_bytes_send response_size resp_body_size body_size response_bytes "
    "response_length http_response_body_bytes",
    "bytes_sent": "bytes sent_bytes",
    "request_length": "reqsize request_size request_bytes rl",
    "request_time": "reqtime rt req_time requesttime request_duration request_time_s request_time_sec",
    "request_time_ms": "duration_ms latency_ms elapsed_ms request_time_msec",
    "request_time_us": "reqtime_microsec duration_us request_time_microsec",
    "upstream_response_time": "apptime urt response_time upstream_time ut upstream_resp_time upstream_rt upstime "
    "up_resp_time upstream_duration upstream_latency upstreamtime responsetime resp_time app_time",
    "upstream_connect_time": "uct connect_time",
    "upstream_header_time": "uht header_time",
    "upstream_addr": "upstream upstream_address upstream_host uaddr",
    "upstream_status": "us",
    "upstream_http_x_runtime": "runtime x_runtime sent_http_x_runtime",
    "remote_addr": "remote_ip client client_ip ip client_addr remote remote_address",
    "remote_user": "user",
    "http_user_agent": "ua user_agent agent useragent",
    "http_referer": "referer referrer http_referrer",
    "http_x_forwarded_for": "forwardedfor xff x_forwarded_for forwarded_for",
    "http_accept_encoding": "accept_encoding",
    "sent_http_content_type": "content_type response_content_type upstream_http_content_type ct",
    "sent_http_content_encoding": "content_encoding",
    "gzip_ratio": "gzip gz gzr",
    "connection_requests": "conn_reqs conn_requests connection_request creq",
    "host": "vhost",
}
_VARIABLES = {label: name for name, labels in _LABELS.items() for label in (name, *labels.split())}
_BY_WORDS = {
    "upstream_response_time": (
        r"(?:up(?:stream)?|backend|app)_(?:resp\w*_)?(?:time|latency|duration)(?:_s|_sec\w*)?",
        "",
    ),
    "request_time": (r"(?:req(?:uest)?|total)_(?:\w+_)?(?:time|latency|duration)(?:_s|_sec\w*)?", r"\d+\.\d{3}"),
    "status": (r"(?:req|res|http)\w*_status(?:_code)?", r"\d{3}"),
    "body_bytes_sent": (r"(?!req|up)\w*(?:body_\w*(?:bytes|size)|bytes\w*_body)\w*", r"\d+"),
    "request": (r"req\w*|\w*line", r"[A-Z]+ /.* HTTP/"),
}
"""For labels that are in no list: the words of the label, and how its value begins."""
_CLOCK_LABELS = Regex(r"time|timestamp|ts|date|datetime|msec|time_\w+|\w+_timestamp|(?:local|iso|start|log)_?time")
_CLOCKS = {
    "time_local": Regex(r"\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}"),
    "time_iso8601": Regex(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"),
    "msec": Regex(r"\d{10}(?:\.\d+)?"),
    "epoch_ms": Regex(r"\d{13}"),
}
_VAGUE_DURATIONS = ("duration", "latency", "elapsed", "took", "time", "time_taken", "taken", "total_time")
ADDRESS = Regex(r"[\d.]+|[\da-f:]*:[\da-f:.]*:[\da-f:.]+")

_METHOD = "GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS"
REQUEST_LINE = Regex(rf"(?:{_METHOD}) (?:/|https?://)\S*(?: HTTP/[\d.]+)?")
_STATUSES = {str(int(code)) for code in (*HTTPStatus, 444, 499)}
"""A size or a port has three digits too, but is seldom one of these."""
TARGETS = ("request", "request_uri", "uri", "document_uri")
"""The variables that hold the path, the most telling first."""


def make_identifier(label: str) -> str:
    name = make_snake_case(label)
    return name if name[:1].isalpha() else f"field_{name}"


def is_known_label(label: str) -> bool:
    return make_identifier(label) in _VARIABLES or any(
        re.fullmatch(words, make_identifier(label)) for words, _ in _BY_WORDS.values()
    )


def _match_words(label: str, value: str) -> str | None:
    fitting = (
        name for name, (words, shape) in _BY_WORDS.items() if re.fullmatch(words, label) and re.match(shape, value)
    )
    return next(fitting, None)


def recognise_clock(value: str) -> str | None:
    return next((name for name, shape in _CLOCKS.items() if shape.fullmatch(value)), None)


def name_variable(path: list[str], value: str) -> str:
    """Name the field under nested keys. A label of unknown meaning is kept, as an identifier."""
    whole, leaf = make_identifier("_".join(path)), make_identifier(path[-1])
    if (clock := recognise_clock(value)) and (_CLOCK_LABELS.fullmatch(leaf) or clock == "time_local"):
        return clock
    if whole == "host" and ADDRESS.fullmatch(value):
        return "remote_addr"
    # Under `upstream`, `status` is not the response's; under `request`, `bytes` is not.
    own_meaning = len(path) > 1 and ("upstream" in whole or (whole.startswith("req") and leaf in ("bytes", "size")))
    name = _VARIABLES.get(whole) or (None if own_meaning else _VARIABLES.get(leaf))
    name = name or _match_words(whole, value) or whole
    stem, _, unit = name.rpartition("_")
    if unit in ("ms", "us") and _VARIABLES.get(stem) in ("request_time", "upstream_response_time"):
        return f"{_VARIABLES[stem]}_{unit}"
    if name == "request" and value.startswith("/"):
        return "request_uri"
    return f"logged_{name}" if name in _CLOCKS else name


def is_vague_duration(name: str, value: str) -> bool:
    """A label with no unit, whose value is written as nginx writes seconds."""
    return name in _VAGUE_DURATIONS and bool(re.fullmatch(r"\d+\.\d{3}", value))


def name_by_shape(values: Sequence[str | None], labelled: Collection[str]) -> dict[int, str]:
    """The nginx variable at each position that shows one. A value is None where it has a label of known meaning."""
    names: dict[int, str] = {}

    def free(pattern: str) -> list[int]:
        places = (place for place in range(len(values)) if place not in names)
        return [place for place in places if (value := values[place]) is not None and re.fullmatch(pattern, value)]

    def take(name: str, places: list[int], *unless: str) -> int | None:
        if not places or any(each in labelled or each in names.values() for each in (name, *unless)):
            return None
        names[places[0]] = name
        return places[0]

    for place, value in enumerate(values):
        if value and (clock := recognise_clock(value)):
            take(clock, [place], *_CLOCKS)
    target = take("request", free(REQUEST_LINE.pattern), *TARGETS)
    if (method := take("request_method", free(_METHOD), "request")) is not None:
        target = take("request_uri", [at for at in free(r"(?:/|https?://).*") if at == method + 1], *TARGETS)
    if target is None:
        target = take("request_uri", free(r"/\S*"), *TARGETS)
    statuses = [place for place in free(r"\d{3}") if values[place] in _STATUSES]
    status = take("status", sorted(statuses, key=lambda place: place < (target or 0)))
    if status is not None:
        take("body_bytes_sent", [place for place in free(r"\d+") if place == status + 1], "bytes_sent")
    take(
        "remote_addr", [place for place in free(ADDRESS.pattern) if not re.fullmatch(r"\d*\.?\d*", values[place] or "")]
    )
    take("http_user_agent", free(r"(?:Mozilla|curl)/.*"))
    return names
