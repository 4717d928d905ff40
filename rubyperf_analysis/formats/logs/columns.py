"""Turns text into the figures, times and fields of requests and jobs."""

import re
from functools import lru_cache

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.logs.prefix import (
    HEAD,
    ID,
    LEVEL,
    LOGGER,
    TAG,
    extract_clock,
    parse_local_us,
    parse_offset_us,
)
from rubyperf_analysis.kinds.requests.records import FIELD
from rubyperf_analysis.source.reading import Reading

MOST_FIELDS = 40
"""Of one log. More names than that are data, such as the keys of a hash of parameters."""
EXCEPTION = r"[A-Z][[:word:]]*(?:::[A-Z][[:word:]]*)*"
ZONE_STEP_US = 900_000_000
"""Zones are whole quarters of an hour apart."""
FROM_WRAPPER = pl.selectors.by_name("origin", "stamp", "guessed_stamp", require_all=False)

_LONGEST_S = 1e9
_ISO = "%Y-%m-%dT%H:%M:%S"
_FRACTIONS = {6: ".%6f", 3: ".%3f"}
"""By their digits. Polars reads these five times as fast as a fraction of any length."""
_BOOKKEEPING = Regex(
    r"level|level_index|lvl|severity|message|msg|logger|progname|version|env|environment|application|source|tags"
    r"|format|location|params|args|arguments|headers|query|query_string|refer+er|protocol|proto|scheme|port|uuid"
    r"|status_message|unpermitted_params|allocations|pid|tid|jid|thread\w*|time|timestamp|ts|date|dd|exception\w*"
    r"|(?:\w+_)?(?:request|req|trace|span|correlation|transaction)_?id|error\w*|\w*(?:back|stack_?)trace"
    r"|\w+_(?:at|s|ms|us|ns|count|calls|bytes|length|time|timestamp|duration|runtime)|duration|view|db"
)
_CLOCK_TAG = r"\[[^\]]*[0-9]{2}:[0-9]{2}:[0-9]{2}[^\]]*\]|[^ \[]*[0-9]{2}:[0-9]{2}:[0-9]{2}[^ \]]*"
_NO_TAG = rf"^(?:|{LEVEL}|[A-Z]\|.*|[0-9]+:.*|[0-9]+(?:\.[0-9]+){{3}}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]+)$"
"""A level, Foreman's tag, a pid with its thread, and the client's address, which has a column of its own."""
_SECRET = Regex(r"token|secret|password|passwd|cookie|authorization|session|api_?key|csrf")
_DOMAIN = r"(?i)^(?:localhost|[\d.]+|.*\.[a-z]+)(?::\d+)?$"
_PRIVATE_DOMAIN = r"(?i)\.(?:internal|local|localdomain|lan)$"


@lru_cache(maxsize=1024)
def make_snake_case(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", label).lower()).strip("_")


def name_field(key: str) -> str | None:
    """The field that a key gives. A measurement, a secret or the logger's own bookkeeping gives none."""
    name = make_snake_case(key)
    return None if not name or _BOOKKEEPING.fullmatch(name) or _SECRET.search(name) else FIELD + name


def read_tags(heads: pl.Series) -> list[pl.Series]:
    """The fields of each head: `[account=7]` and `[tenant:acme]` by their names, and others as `tag1` and so on."""
    tags = heads.str.replace(f"^{LOGGER}", "").str.replace_all(rf"\[(?:{ID})\] ", "").alias("tags")
    if (tags == "").all():
        return []
    # Without the clocks and the ids, few distinct heads are left to work on.
    tags = tags.str.replace_all(_CLOCK_TAG, "")
    tag, tags_column = pl.col("tag"), pl.col("tags")
    each = tags.unique().to_frame().with_columns(tag=tags_column.str.extract_all(rf"{TAG}|[\w.-]+=[^ \]]+"))
    each = each.explode("tag").with_columns(tag.str.strip_chars("[] ")).filter(~tag.str.contains(_NO_TAG))
    is_named = tag.str.contains(r"^[A-Za-z_][\w.-]*(?:=|:[^:/])")
    pairs = each.filter(is_named).with_columns(tag.str.extract_all(r"[A-Za-z_][\w.-]*(?:=|: ?)[^ ,]+")).explode("tag")
    halves = tag.str.replace(r"=|: ?", "=").str.splitn("=", 2).struct
    named = pairs.select("tags", key=halves[0], value=halves[1])
    place = pl.int_range(1, pl.len() + 1).over("tags")
    bare = each.filter(~is_named).select("tags", key=pl.format("tag{}", place), value=tag)
    values = pl.concat([named, bare]).drop_nulls()
    fields = []
    for key in values["key"].unique().sort().head(MOST_FIELDS):
        if name := name_field(key):
            own = values.filter(key=key).unique("tags", maintain_order=True)
            fields.append(tags.replace_strict(own["tags"], own["value"], default=None).alias(name))
    return fields


def split_host_field(events: pl.DataFrame) -> pl.DataFrame:
    """Applications log as `host` either their machine or the site that was asked for, which is then `domain`."""
    if FIELD + "host" not in events.columns:
        return events
    host = pl.col(FIELD + "host")
    is_site = host.str.contains(_DOMAIN) & ~host.str.contains(_PRIVATE_DOMAIN)
    events = fill_columns(events, {"server": pl.when(~is_site).then(host)})
    if events.select(is_site.any()).item():
        events = fill_columns(events, {FIELD + "domain": pl.when(is_site).then(host)})
    return events.drop(FIELD + "host")


def fill_columns(events: pl.DataFrame, values: dict[str, pl.Expr]) -> pl.DataFrame:
    """Add these columns, or fill the gaps of those that are there."""
    return events.with_columns(
        (pl.col(name).fill_null(value) if name in events.columns else value).alias(name)
        for name, value in values.items()
    )


def parse_count(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Int64, strict=False)


def parse_seconds(number: pl.Expr, per_second: float | pl.Expr = 1000) -> pl.Expr:
    # Rounded, because Polars divides by multiplying, and 7 ms must be the float 0.007.
    value = (number.cast(pl.Float64, strict=False) / per_second).round(9)
    return pl.when(value.is_between(0, _LONGEST_S)).then(value)


def choose_clock(lines: pl.DataFrame, *own: pl.Expr) -> pl.Expr:
    """The first time that there is: in these fields, in what a platform put before the line, or in the head."""
    others = [pl.col(name) for name in ("stamp", HEAD.meta.output_name()) if name in lines.columns]
    return pl.coalesce(extract_clock(text) for text in (*own, *others, pl.lit(None, pl.String)))


def add_time(requests: pl.DataFrame, reading: Reading, near_us: pl.Expr | None = None) -> pl.DataFrame:
    """Turn `clock` into `time`. If it names no zone, that is found from `near_us`, about the same time in UTC."""
    clock, offset = pl.col("clock"), pl.col("offset")
    # Most clocks are plain ISO 8601, which is read in half the time.
    first = next(iter(requests["clock"].drop_nulls().head(1)), "")
    layout = _ISO + _FRACTIONS.get(len(first.partition(".")[2].removesuffix("Z")), "%.f")
    plain = clock.str.strip_suffix("Z").str.to_datetime(layout, time_unit="us", strict=False, cache=False)
    timed = requests.with_columns(
        local=plain.cast(pl.Int64), offset=pl.when(clock.str.ends_with("Z")).then(pl.lit(0, pl.Int64))
    )
    if timed["local"].count() < timed["clock"].count():
        timed = timed.lazy().with_columns(local=parse_local_us(clock), offset=parse_offset_us(clock)).collect()
    if near_us is not None:
        ahead_us = (pl.col("local") - near_us + ZONE_STEP_US // 2) // ZONE_STEP_US * ZONE_STEP_US
        timed = timed.with_columns(offset.fill_null(ahead_us.forward_fill().backward_fill()))
    if (offsets := timed["offset"].drop_nulls()).len():
        reading.meta.setdefault("utc_offset_s", offsets[0] // 1_000_000)
    if "utc_offset_s" not in reading.meta and timed["local"].count():
        reading.warn("The log's times have no offset, and were taken for UTC.")
    time = pl.col("local") - offset.fill_null(reading.meta.get("utc_offset_s", 0) * 1_000_000)
    return timed.with_columns(time=time.cast(pl.Datetime("us", "UTC"))).drop("clock", "local", "offset")


def add_guessed_time(events: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Syslog's time is the last resort, because it names neither the year nor the zone."""
    guessed = pl.col("guessed_stamp")
    is_needed = guessed.is_not_null() & (pl.col("time").is_null() if "time" in events.columns else True)
    if "guessed_stamp" not in events.columns or not events.select(is_needed.any()).item():
        return events
    reading.warn(
        "The only clock is syslog's, which has no year and no zone: it was taken for UTC within the last year. "
        "`journalctl -o short-iso-precise` writes both."
    )
    return fill_columns(events, {"time": parse_local_us(guessed).cast(pl.Datetime("us", "UTC"))})


def measure_job_wait_s(began: pl.Expr, enqueued: pl.Expr) -> pl.Expr:
    """From a job's start, as a time, and the clock at which it was enqueued."""
    waited_us = began.cast(pl.Int64) - (parse_local_us(enqueued) - parse_offset_us(enqueued))
    return (waited_us / 1e6).round(6)
