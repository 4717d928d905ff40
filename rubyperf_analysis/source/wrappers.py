"""Takes off what Docker, Kubernetes, syslog, journald and hosting platforms put around each line of any text.

web-1  | 2026-12-25T05:25:53.508123417Z TEXT
{"log":"TEXT\\n","stream":"stdout","time":"2026-12-25T05:25:53.508123417Z"}
2026-12-25T05:25:53.508123417Z stdout P THE FIRST PART OF A LONG TEXT
Dec 25 05:25:53 web01 puma[812]: TEXT
2026-12-25T05:25:53.508123+00:00 app[web.1]: TEXT
2026-12-25T05:25:53Z app[0a1b2c3d4e5f60] ams [info]TEXT
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.source.text import ESCAPES

_INSTANT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)"
# Docker and Kubernetes write nanoseconds. A coarser time is the program's own, as Sidekiq's is.
_NANOSECONDS = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{7,9}(?:Z|[+-]\d\d:\d\d)"
_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d+)?"
_SPACED_INSTANT = rf"\d{{4}}-\d\d-\d\d {_CLOCK} (?:UTC|[+-]\d{{4}})"
_SYSLOG_TIME = rf"[^\s:<>]{{3,5}} [ \d]?\d {_CLOCK}"
_JOURNAL_TIME = rf"\w{{3}} \d{{4}}-\d\d-\d\d {_CLOCK} \S+|\[ *\d+\.\d{{6}}\]|\d{{10}}\.\d{{6}}"
_AWS_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{3}000)?\+00:00"
_POD = r"[a-z][a-z0-9-]*-[a-z0-9]{8,10}-[a-z0-9]{5}"
_FLY = rf" ?{_INSTANT} +\w+\[[0-9a-f]+\] +[a-z]{{3}} +\[[a-z]+\]"
_PREFIXES = (
    r"(?:[A-Za-z][\w.@-]*  +|[a-z][\w-]* )\|",  # docker compose
    rf"{_CLOCK} [\w-]+\.\d+ +\|",  # foreman, which bin/dev runs
    r"\[pod/[^\] ]+\]",  # kubectl logs --prefix
    rf"{_INSTANT} std(?:out|err) [FP]",  # CRI
    rf"{_POD} [a-z][\w-]*",  # stern
    rf"(?:\d+ )?<\d+>1 {_INSTANT} \S+ \S+ \S+ \S+ (?:-|(?:\[[^\]]*\])+)",  # syslog, RFC 5424
    rf"(?:\d+ )?<\d+>1 {_INSTANT} host \S+ \S+ -",  # a log drain of Heroku's
    rf"(?:/\S+ )?{_AWS_TIME} (?:i-[0-9a-f]+\S*|[\w.-]+(?:/[\w.\[\]$-]+)+|ip-[\w.-]+)",  # aws logs tail
    rf"(?:<\d+>)?{_SYSLOG_TIME} (?:[\w.-]+ )?[\w./-]+:",  # syslog
    rf"(?:<\d+>)?{_INSTANT} [\w.-]+ [A-Za-z0-9./-]+:",  # rsyslog
    rf"(?:<\d+>)?(?:{_SYSLOG_TIME}|{_INSTANT}|{_JOURNAL_TIME}) (?:[\w.-]+ )?[\w./@-]+\[[\w.-]+\]:",  # journald, Heroku
    rf"{_INSTANT} d\.[0-9a-f-]{{36}} \w+\[[\w.-]+\]:?",  # Heroku's lines, as a drain stored them
    rf"{_SYSLOG_TIME} [\w.-]+ (?:app|heroku)/[\w.-]+",  # Papertrail
    rf"{_INSTANT} \[[A-Z]+/[\w/]+\] (?:OUT|ERR)",  # Cloud Foundry
    rf"{_SPACED_INSTANT} [A-Z]+ \[[\w-]+\]",  # Scalingo
    rf'{_INSTANT} \{{(?:\w+="[^"]*"(?:, )?)*\}}',  # Loki's logcli
    rf"(?:[a-z][\w-]* )?{_NANOSECONDS}",  # docker logs --timestamps, and DigitalOcean
)
_PREFIX = rf"^{_FLY} ?|^[ \t]*(?:(?:{'|'.join(_PREFIXES)})(?: |$)){{1,3}}"
_ASCII_PREFIX = (
    _PREFIX.replace(r"\w", "[[:word:]]").replace(r"\d", "[0-9]").replace(r"\S", r"[^ \t]").replace(r"\s", r" \t")
)
"""For Polars. With Unicode's classes the pattern outgrows the fast engine, and takes over forty times as long."""
_NOT_ORIGIN = (
    rf"^(?:<\d+>)?{_SYSLOG_TIME}|{_SPACED_INSTANT} [A-Z]+|(?:\d+ )?<\d+>(?:1 )?|{_INSTANT}|{_JOURNAL_TIME}"
    rf"|{_CLOCK}|std(?:out|err) [FP]| (?:\[[a-z]+\]|OUT|ERR) ?$"
)
_SERVERS = (
    r"^\[pod/([^/\]]+)",
    rf"^({_POD}) ",
    r'(?:pod|host|hostname|instance|container)="([^"]+)"',
    r"^\[([^\]]+)\]$",
    r"^(?:app|heroku)\[([^\]]+)\]",  # Heroku, Dokku and Fly
    r"(?:^host | )(?:app|heroku)[ /\[]([a-z][\w.-]*)",  # Heroku's lines, after a drain or Papertrail
    r"^(?:/\S+ +)?\S+/(\S+)$",  # the task, at the end of the name of a CloudWatch stream
    r"^(?:/\S+ +)?([\w.@-]+)(?: |$)",  # syslog's host, or a container
)
_NO_SERVERS = ["router", "api", "-"]
_KAMAL_HOST = r"^(?:App|Proxy|Accessory) Host: (\S+)$"
"""Kamal prints this line before what each host logged."""


class _Envelope(NamedTuple):
    """A wrapper that makes a JSON object of each line: how it is known, and its keys."""

    mark: str
    text: str
    stamp: str
    origin: str


_ENVELOPES = (
    # Docker's json-file, which Fluent Bit passes on.
    _Envelope(
        r'(?:"(?:time|date|stream|attrs|source|container_\w+)"\s*:.*)?"log"\s*:\s*"',
        "log",
        "time|date",
        "pod_name|container_name",
    ),
    _Envelope(r'.*"__REALTIME_TIMESTAMP"\s*:', "MESSAGE", "__REALTIME_TIMESTAMP", "_HOSTNAME"),  # journalctl -o json
    _Envelope(r'.*"ingestionTime"\s*:', "message", "timestamp", "logStreamName"),  # CloudWatch
    _Envelope(r'.*"textPayload"\s*:\s*"', "textPayload", "timestamp", "pod_name"),  # Google Cloud
)
_WEB_TEXT = (
    r'(?:Started [A-Z]+ \\"|Processing by |Completed [0-9]{3} |method=[A-Z]+ path=|'
    r'[0-9]\] \\"[A-Z]+ /|\{\\"(?:method|time)\\")'
)
_BY_CONTENT = tuple(
    (
        rf'.*"{key}"\s*:\s*"[^"]*?{_WEB_TEXT}',
        _Envelope(rf'.*"{key}"\s*:\s*"', key, "@timestamp|timestamp|time|ts", "pod_name|hostname|host|container_name"),
    )
    for key in ("message", "msg")
)
"""Log shippers and JSON formatters use keys that any program may, so they are known by what their lines hold."""
_MARKS = (*(each.mark for each in _ENVELOPES), *(sign for sign, _ in _BY_CONTENT))
_IN_ENVELOPE = rf"^\s*\{{\s*(?:{'|'.join(_MARKS)})"
_RECORD = r'"(?:status|job_status|lvl)"\s*:\s*"?(?:[0-9]{3}|start|done|fail|[A-Z]+","msg)'
"""A program's own JSON among the envelopes."""
_WRAPPED = Regex(f"{_PREFIX}|{_IN_ENVELOPE}", re.ASCII)

_SAMPLED_LINES = 100
_SAMPLED_BYTES = 1 << 18
_LONGEST_PREFIX = 2000
_WRAPPED_SHARE = 0.2
"""Prompts and a program's own unwrapped output may stand among wrapped lines."""
_DOCKER_PART_BYTES = 16_000
"""Docker cuts a line after each 16 KiB, less a broken character."""
_LINE = pl.col("line")
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def are_wrapped(lines: Sequence[str] | pl.Series) -> bool:
    sample = [line for line in lines[:: len(lines) // _SAMPLED_LINES + 1] if line]
    return sum(bool(_WRAPPED.match(line[:_LONGEST_PREFIX])) for line in sample) > _WRAPPED_SHARE * len(sample)


def sample_lines(data: bytes) -> list[str]:
    """Lines from all over a cleaned text, without splitting the whole."""
    starts = (data.rfind(b"\n", 0, at) + 1 for at in range(0, len(data), len(data) // (_SAMPLED_LINES - 1) + 1))
    return [data[start : start + _LONGEST_PREFIX].partition(b"\n")[0].decode(errors="ignore") for start in starts]


def unwrap_text(text: bytes) -> bytes:
    """A whole, cleaned text without its wrappers, if it has any."""
    if not are_wrapped(text[:_SAMPLED_BYTES].decode(errors="ignore").split("\n")):
        return text
    unwrapper = Unwrapper()
    lines = pl.DataFrame({"line": text.decode().split("\n")}).with_row_index("number")
    return "\n".join(pl.concat([unwrapper.unwrap_lines(lines), unwrapper.rest()])["line"]).encode()


class Unwrapper:
    """Unwraps batch after batch of `number` and `line`, and joins the parts of long lines.

    It adds `stamp`, the wrapper's time in ISO 8601, and `origin`, which names the container or process. Syslog's time
    has neither year nor zone, and is given as `guessed_stamp`. Each is null where the wrapper does not say.
    """

    def __init__(self) -> None:
        self._waiting = _split_prefixes(pl.DataFrame(schema={"number": pl.UInt32, "line": pl.String}))
        self._host: str | None = None

    def unwrap_lines(self, lines: pl.DataFrame) -> pl.DataFrame:
        parts = _split_prefixes(lines)
        if self._host or parts["line"].str.contains(_KAMAL_HOST).any():
            hosts = parts["line"].str.extract(_KAMAL_HOST).forward_fill().fill_null(pl.lit(self._host, pl.String))
            parts, self._host = parts.with_columns(pl.col("origin").fill_null(hosts)), hosts[-1]
        if self._waiting.height or parts["continues"].any():
            parts = _join_parts(pl.concat([self._waiting, parts]))
            self._waiting = parts.filter("continues")
        return _clean_lines(parts.filter(~pl.col("continues")))

    def rest(self) -> pl.DataFrame:
        """The long lines whose last part has not come."""
        return _clean_lines(self._waiting)


def _split_prefixes(lines: pl.DataFrame) -> pl.DataFrame:
    prefix = pl.col("prefix")
    parts = lines.with_columns(prefix=_LINE.str.extract(_ASCII_PREFIX, 0).fill_null("")).select(
        "number",
        _LINE.str.strip_prefix(prefix),
        stamp=prefix.str.extract(rf"{_INSTANT}|{_SPACED_INSTANT}|\d{{10}}\.\d{{6}}", 0),
        guessed_stamp=prefix.str.extract(rf"[A-Z][a-z]{{2}} [ \d]?\d {_CLOCK}", 0),
        origin=prefix.str.replace_all(_NOT_ORIGIN, "").str.strip_chars(" |:").replace("", None),
        stderr=prefix.str.contains(" stderr ", literal=True),
        continues=prefix.str.contains(" std(?:out|err) P ?$"),
    )
    if parts["line"].str.contains(_IN_ENVELOPE).any():
        for envelope in _ENVELOPES:
            parts = _open_envelopes(parts, envelope)
        for sign, envelope in _BY_CONTENT:
            if parts["line"].str.contains(sign).any():
                parts = _open_envelopes(parts, envelope)
    return parts


def _open_envelopes(parts: pl.DataFrame, envelope: _Envelope) -> pl.DataFrame:
    is_inside = parts["line"].str.contains(rf"^\s*\{{\s*{envelope.mark}")
    if not (is_inside := is_inside & ~parts["line"].str.contains(_RECORD)).any():
        return parts
    record, text = pl.when(is_inside).then(_LINE), pl.col("text")

    def value(key: str) -> pl.Expr:
        return record.str.extract(rf'"(?:{key})"\s*:\s*"?([^",{{}} ][^",}}]*)')

    is_cut = ~text.str.ends_with("\n") & (text.str.len_bytes() >= _DOCKER_PART_BYTES) & (envelope.text == "log")
    return (
        parts.with_columns(text=record.str.json_path_match(f"$.{envelope.text}"))
        .with_columns(
            # The id goes where a text log would have it.
            line=pl.coalesce(
                pl.format("[{}] ", value("request_id")).fill_null("") + text.str.strip_chars_end("\r\n"), _LINE
            ),
            stamp=pl.coalesce(value(envelope.stamp), "stamp"),
            origin=pl.coalesce(value(envelope.origin), "origin"),
            stderr=_LINE.str.contains(r'"stream"\s*:\s*"stderr"'),
            continues=is_cut.fill_null(False),
        )
        .drop("text")
    )


def _join_parts(parts: pl.DataFrame) -> pl.DataFrame:
    """A line stands where it ends. The other stream may write between its parts."""
    writer = ("origin", "stderr")
    ends_before = (~pl.col("continues")).cum_sum().shift(fill_value=0).over(writer)
    whole = parts.group_by(*writer, ends_before.alias("ends"), maintain_order=True).agg(
        pl.col("number", "continues").last(), _LINE.str.join(""), pl.col("stamp", "guessed_stamp").first()
    )
    return whole.select(parts.columns).sort("number")


def _clean_lines(lines: pl.DataFrame) -> pl.DataFrame:
    # rsyslog writes a tab and an escape in octal, and JSON hides colours from `text.clean_lines`.
    line = _LINE.str.replace_many(["#011", "#033"], ["\t", "\x1b"]).str.replace_all(ESCAPES, "")
    is_long = _LINE.str.len_bytes() > _DOCKER_PART_BYTES
    if lines.select(is_long.any()).item():  # `--timestamps` stamps each part of a long line
        line = pl.when(is_long).then(line.str.replace_all(f"{_NANOSECONDS} ", "")).otherwise(line)
    stamp = pl.col("stamp")
    if lines["stamp"].str.contains(" ", literal=True).any():
        stamp = stamp.str.replace(r"^(.{10}) ", "${1}T").str.replace_many([" UTC", " "], ["Z", ""], leftmost=True)
    if lines["stamp"].str.contains(r"^[\d.]+$").any():
        # Seconds, milliseconds or microseconds since 1970.
        digits = pl.when(stamp.str.contains(r"^[\d.]+$")).then(stamp.str.replace(".", "", literal=True))
        counted = digits.str.pad_end(16, "0").str.head(16).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
        stamp = counted.dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").fill_null(stamp)
    return lines.select("number", line, stamp, _add_year(pl.col("guessed_stamp")), "origin")


def _add_year(stamp: pl.Expr) -> pl.Expr:
    """`Dec  5 05:25:53` in ISO 8601, in the latest year that does not put it after tomorrow."""
    latest = datetime.now(UTC) + timedelta(days=1)
    padded = number_months(stamp).str.replace(r"^(\d\d) +(\d) ", "$1 0$2 ")
    dated = padded.str.replace(" ", "-", literal=True).str.replace(" ", "T", literal=True)
    year = pl.when(dated.str.head(5) <= f"{latest:%m-%d}").then(latest.year).otherwise(latest.year - 1)
    return pl.format("{}-{}", year, dated).alias(stamp.meta.output_name())


def number_months(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(_MONTHS, [f"{month:02}" for month in range(1, 13)])


def read_servers(origins: pl.Series) -> pl.Series:
    """The machine, pod or dyno in each `origin`."""
    distinct = origins.drop_nulls().unique()
    server = pl.coalesce(pl.first().str.extract(each) for each in _SERVERS).replace(_NO_SERVERS, None)
    return origins.replace_strict(distinct, distinct.to_frame().select(server).to_series(), default=None)


def read_pids(origins: pl.Series) -> pl.Series:
    return origins.str.extract(r"\[([0-9]{1,7})\]$").cast(pl.Int64)
