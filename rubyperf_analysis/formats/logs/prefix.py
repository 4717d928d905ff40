"""Parts a line into its head, which the logger wrote, and its message. Heads handled:

    I, [2026-12-25T15:26:25.948411 #8583]  INFO -- : [shop.example] [c88f13a2-3311-45f6-8379-a314da129f09]
    [5c81c5a14ac190aacb4fcdfae91a89fa]
    2026-12-25T15:26:25 [I|app|5c81c5a1]
    2026-12-25 15:26:25.948 +0100 INFO pid=8583 request_id=5c81c5a14ac190aacb4fcdfae91a89fa

A message is only ever matched at its start, because parameters and binds can quote any phrase.
"""

import re

import polars as pl

LEVEL = "(?:DEBUG|INFO|WARN|ERROR|FATAL|debug|info|warn|error|fatal)"
_CLOCK = r"[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T _][0-9]{2}:[0-9]{2}:[0-9]{2}"
LOGGER = rf"[A-Z], \[{_CLOCK}\.[0-9]{{6}} #[0-9]+\] +[A-Z]+ -- [^ :]*: "
_PID_AT = len("I, [2026-12-25T15:26:25.948411 #")
TAG = r"\[(?:[^\[\]]|\[[^\]]*\])*\]"

USUAL_HEAD = rf"^(?:{LOGGER})?(?:{TAG} )*"
"""What Rails' own formatters write."""
_TOKEN = rf"""{TAG}[^ ]*|[^ "'{{(\[]*[0-9:|=,][^ "'{{]*|\([^ ]*\):|{LEVEL}|[A-Z-]|--|UTC"""
_NAME = r"[a-z][a-z/_.-]*|[A-Z]{1,3}T"
_TIME_OF_DAY = r'[^ \t"{]*[0-9]{2}:[0-9]{2}:[0-9]{2}[^ \t"{]*'
ANY_HEAD = (
    rf"^(?:(?:(?:{_TOKEN}|{_NAME})[ \t]+){{0,3}}?{_TIME_OF_DAY}[ \t](?:[ \t]*(?:{_TOKEN}|{_NAME})[ \t]){{0,4}})?"
    rf"(?:[ \t]*(?:{_TOKEN})[ \t])*"
)
"""For a formatter or a platform that is not known: everything before the first plain word.

Around a time of day, a few names in lower case may stand too, as those of a host and a process do.
"""

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ULID = r"01[0-9A-HJKMNP-TV-Z]{24}(?:-[a-z]{3})?"
ID = rf"{_UUID}|[0-9a-fA-F]{{16,}}|{_ULID}"
_SHORT_ID = r"\|[0-9a-f]{8}\]"
"""Foreman's, which ends its one tag."""
_PID = r"(?:#|\b(?:pid|PID)[=:] ?|[ a-z]\[|^\[)([0-9]{1,7})(?:[\] :]|$)"
_LONGEST_HEAD = 2000
_MOST_TAGS = 6
HEAD = pl.col("head")


def _is_usual(head: str) -> bool:
    """A time or a level in brackets looks like a tag, but differs between the lines of one request."""
    tags = re.sub(rf"^{LOGGER}", "", head)
    return bool(re.fullmatch(rf"{USUAL_HEAD} *", head)) and not re.search(
        rf"\d\d:\d\d:\d\d|\[ ?{LEVEL} ?\]|\[[A-Z]\|", tags
    )


def split_heads(lines: pl.DataFrame, *, usual: bool) -> pl.DataFrame:
    """Add `head`, and `message`, which is without its indent."""
    line = pl.col("line")
    headed = _split_usual_heads(lines) if usual else None
    if headed is None:
        headed = lines.with_columns(head=line.str.extract(USUAL_HEAD if usual else ANY_HEAD, 0))
        headed = headed.with_columns(message=line.str.strip_prefix(HEAD))
    return headed.with_columns(pl.col("message").str.strip_chars_start(" "))


def _split_usual_heads(lines: pl.DataFrame) -> pl.DataFrame | None:
    """Steps from tag to tag, in half the time that `USUAL_HEAD` takes. None unless the heads are ASCII and short."""
    rest = pl.col("rest")
    ends = lines.select(_measure_logger(pl.col("line"))).to_series()
    for _ in range(_MOST_TAGS):
        rests = lines["line"].str.slice(pl.lit(ends)).to_frame("rest")
        if not (begin_with_tag := rests["rest"].str.starts_with("[")).any():
            break
        widths = rests.select(pl.when(begin_with_tag).then(rest).str.find("] ", literal=True) + 2).to_series()
        if not widths.count():
            break
        ends += widths.fill_null(0)
    else:
        return None
    heads = lines["line"].str.head(pl.lit(ends))
    # `find` counts bytes, and `head` counts characters.
    return lines.with_columns(head=heads, message=rests["rest"]) if (heads.str.len_bytes() == ends).all() else None


def _measure_logger(text: pl.Expr) -> pl.Expr:
    has_logger = text.str.slice(1, 3) == ", ["
    return ((text.str.find(": ", literal=True).cast(pl.Int64) + 2) * has_logger).fill_null(0)


def _slice_logger_pid(head: pl.Expr) -> pl.Expr:
    width = (head.str.find("]", literal=True).cast(pl.Int64) - _PID_AT).clip(0)
    return pl.when(head.str.slice(_PID_AT - 2, 2) == " #").then(head.str.slice(_PID_AT, width))


def hash_writers(lines: pl.DataFrame, *, usual: bool) -> pl.Series:
    """A number that the lines of one request share: from its tags, its process and its container."""
    if usual:
        parts = (
            lines.lazy().select(process=_slice_logger_pid(HEAD), tags=HEAD.str.slice(_measure_logger(HEAD))).collect()
        )
        if parts["tags"].str.contains("] [", literal=True).any():
            # The application may add tags for a while, after those that the request began with.
            up_to_id = pl.col("tags").str.extract(rf"^.*(?:{ID})[^\]]*\] ", 0)
            parts = parts.with_columns(up_to_id.fill_null(pl.col("tags")))
    else:
        thread = HEAD.str.extract(r"(?i)\b(?:tid|thread)[=:-][^ \]]+", 0)
        ids = HEAD.str.extract_all(f"{ID}|{_SHORT_ID}").list.join(" ")
        parts = lines.select(HEAD.str.extract(_PID), thread=thread, ids=ids)
    return parts.hstack(lines.select(pl.selectors.by_name("origin", require_all=False)).get_columns()).hash_rows()


def _extract_pid(head: pl.Expr) -> pl.Expr:
    return head.str.extract(_PID).cast(pl.Int64, strict=False)


def _extract_request_id(head: pl.Expr) -> pl.Expr:
    return head.str.extract(f"{ID}|{_SHORT_ID}", 0).str.strip_chars("|]")


def read_identities(heads: pl.Series) -> pl.DataFrame:
    """The `pid` and the `request_id` of each head. Trying their usual places first takes a third of the time."""
    usual = heads.to_frame("head").select(
        "head",
        pid=_slice_logger_pid(HEAD).cast(pl.Int64, strict=False),
        request_id=HEAD.str.slice(_measure_logger(HEAD) + 1).str.extract(r"^[0-9a-f-]{32,36}", 0),
    )
    anywhere = {"pid": _extract_pid(HEAD), "request_id": _extract_request_id(HEAD)}
    return usual.drop("head").with_columns(
        usual.select(pl.col(name).fill_null(found)).to_series()
        for name, found in anywhere.items()
        if usual[name].has_nulls()
    )


def extract_clock(text: pl.Expr) -> pl.Expr:
    """The first date and time in a text, with its zone if it has one."""
    return text.str.extract(rf"{_CLOCK}(?:[.,][0-9]+)?(?: ?(?:Z|UTC|[+-][0-9]{{2}}:?[0-9]{{2}}))?", 0)


def parse_local_us(clock: pl.Expr) -> pl.Expr:
    """Microseconds since 1970, as if the clock were in UTC."""
    digits = clock.str.extract(r"^.{19}(?:[.,][0-9]+)?", 0)
    iso = digits.str.replace_many(["/", " ", "_", ","], ["-", "T", "T", "."])
    return iso.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False).cast(pl.Int64)


def parse_offset_us(clock: pl.Expr) -> pl.Expr:
    """Null if the clock names no zone."""
    zone = clock.str.slice(19).str.extract(r"[+-].*|Z|UTC", 0).str.replace(":", "", literal=True)
    hhmm = pl.when(zone.is_in(["Z", "UTC"])).then(0).otherwise(zone.cast(pl.Int64, strict=False))
    return hhmm.sign() * (hhmm.abs() // 100 * 60 + hhmm.abs() % 100) * 60_000_000


def has_unusual_head(message: str, line: str) -> bool:
    """Of one line, whose message must begin with this pattern."""
    found = re.search(message, line[:_LONGEST_HEAD])
    if not found or _is_usual(head := line[: found.start()]):
        return False
    return bool(pl.Series([head]).str.contains(f"{ANY_HEAD} *$").item())
