"""Warnings, errors and announcements, in a file of their own or among the lines of any other log.

2026/12/29 12:35:07 [error] 28#28: *91 no live upstreams while connecting to upstream, client: 10.0.0.9, ...
[28469] - Worker 0 (PID: 30114) booted in 0.0s, phase: 0
W, [2026-12-29T11:57:05.396974 #25598]  WARN -- : 127.0.0.1:11211 is down
2026-12-29T11:53:43.865Z pid=23525 tid=ifx WARN: Jobs::ServiceError: POST http://127.0.0.1:9400/ returned 503
[Tue Dec 29 12:35:07 2026] Out of memory: Killed process 2211 (ruby) total-vm:4123456kB

Rails writes an exception below its logger's prefix, so the time is on the line before:

F, [2026-12-29T12:20:39.000305 #9767] FATAL -- : [6d40e8d07c6ccba3feedf4c7316ae248]
[6d40e8d07c6ccba3feedf4c7316ae248] ActiveRecord::ConnectionTimeoutError (could not obtain a connection ...):
"""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.messages.shapes import PHRASES, SHAPES, WORDS
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.kinds.messages import COLUMNS, Topic
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head
from rubyperf_analysis.source.wrappers import Unwrapper, are_wrapped, read_pids, read_servers

_LINE, _TEXT = pl.col("line"), pl.col("text")

_HMS = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
_ISO = f"[0-9]{{4}}[-/][0-9]{{2}}[-/][0-9]{{2}}[T ]{_HMS}(?:[.,][0-9]+)?(?:Z| UTC| ?[+-][0-9]{{2}}:?[0-9]{{2}})?"
_CTIME = f"[A-Z][a-z]{{2}} [ 0-9][0-9] {_HMS} [0-9]{{4}}"
_ACCESS_TIME = f"[0-9]{{2}}/[A-Z][a-z]{{2}}/[0-9]{{4}}:{_HMS} [+-][0-9]{{4}}"
_LEVEL = "(?P<level>DEBUG|INFO|WARN|WARNING|ERROR|FATAL)"
_SIDEKIQ = "pid=(?P<pid>[0-9]+) tid=[a-z0-9]+(?: [a-z_]+=[^ ]*?)*"
_PREFIXES = (
    (None, rf"[DIWEFA], \[(?P<clock>{_ISO}) *#(?P<pid>[0-9]+)[^\]]*\] +{_LEVEL} -- [^:]*: ?"),  # Ruby's Logger
    ("nginx", rf"(?P<clock>{_ISO}) \[(?P<level>[a-z]+)\] (?P<pid>[0-9]+)#[0-9]+: (?:\*[0-9]+ )?"),
    ("sidekiq", rf"(?:(?P<clock>{_ISO}) )?{_SIDEKIQ} {_LEVEL}: "),
    ("sidekiq", rf"{_LEVEL} +(?:(?P<clock>{_ISO}) )?{_SIDEKIQ}: "),  # version 8
    ("sidekiq", rf"(?P<clock>{_ISO}) (?P<pid>[0-9]+) TID-[a-z0-9]+(?: [^ ]+ JID-[^ ]+)? {_LEVEL}: "),  # version 5
    ("passenger", rf"\[ (?:(?P<level>[A-Z]) )?(?P<clock>{_ISO}) (?P<pid>[0-9]+)/[^\]]*\]: (?:\[Client [0-9-]+\] )?"),
    (
        None,
        rf"(?P<clock>{_ISO}) (?P<level>[DIWEF]) \[(?P<pid>[0-9]+)[^\]]*\] .*?-- (?:Exception: )?",
    ),  # Semantic Logger
    (None, rf"\[(?P<pid>[0-9]+)\] (?:(?P<clock>{_ISO}):? )?"),  # Puma in cluster mode
    (None, r"App (?P<pid>[0-9]+) (?:output|stdout|stderr): "),  # Passenger's application
    (None, rf"\[[A-Z][a-z]{{2}} (?P<clock>{_CTIME})\] "),  # dmesg -T
    (None, rf"(?P<clock>{_ISO}) \[(?P<level>[DIWEF])\|[^\]]*\] "),  # Foreman
    (None, rf"\[?(?P<clock>{_ISO})\]?:? (?:\[?{_LEVEL}\]?:? +)?"),  # Puma's errors, and loggers of one's own
    (None, rf"\[?{_LEVEL}\]?(?::| -- :)? +"),
)
"""What stands before a message, and the writer that this gives away."""
_JSON_KEYS = {
    "clock": "ts|time|@?timestamp",
    "level": "lvl|level|severity",
    "pid": "pid",
    "request_id": "request_id|correlation_id",
    "text": "msg|message",
}
_HEAD_COLUMNS = ("writer", *_JSON_KEYS)
_SEVERE_LEVEL = "(?i)^(?:[wefc]|alert)"
"""Warn, error, emerg, fatal, crit and alert, in full or as a letter."""
_TAGS = r"^ *(?:\[[^\]]*\] +|(?:pid|tid|request_id)=[^ ]+ )*(?:\[[^\]]*\]$)?"
_REQUEST_ID = r"(?:\[|request_id=|rack-timeout id=)([0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"

_NAME = "[A-Z][a-zA-Z0-9]*"
_ERROR_CLASS = f"(?:{_NAME}::)*(?:{_NAME})?(?:Error|Exception|Timeout)(?:::{_NAME})*"
_NESTED_CLASS = f"(?:{_NAME}::)+{_NAME}"
_CLASS = f"{_NESTED_CLASS}|{_NAME}(?:Error|Exception)|SystemExit"
_EXCEPTIONS = (
    rf"^({_CLASS}) \((?:[^0-9]|[0-9]+[^0-9.m])",  # Rails; a query's name has its time in the brackets
    rf"^(?:Error performing .*? in [0-9.]+ms: )({_CLASS})",  # Active Job
    rf"^(?:[a-zA-Z ]+ (?:\(.*?\))?: )?#<({_CLASS}): ",  # Puma
    rf"^(?:app error|[^ ]+:[0-9]+:in [^ ]+): .*\(({_CLASS})\)$",  # Unicorn, and Ruby when it exits
    rf"^(?:method=.* error=')({_CLASS}): ",  # lograge
    rf"^(?:- )?((?:{_NAME}::)*{_NAME}(?:Error|Exception)|{_NAME}::{_ERROR_CLASS}|Errno::[A-Z]+)(?::| -) ",  # Sinatra
)
_EXCEPTION_IN_WARNING = f"^({_CLASS}): "
_EXCEPTION_IN_JSON = rf'"(?:error|exception|exception[._]class|error_class)": ?(?:\[|\{{"name": ?)?"({_CLASS})[":]'
_IS_RECORD = 'status(?:=|": ?)[0-9]{3}.*error[="]'

_ADDRESS = "[a-zA-Z0-9_.-]+:[0-9]{2,5}"
_PEERS = (
    f', upstream: "[a-z]+://(unix:[^:"]+|{_ADDRESS})',
    rf"^({_ADDRESS}) (?:failed \(count|is )",
    f"(?:TCP connection to|Redis on|connect[(]2[)] for) ({_ADDRESS})",
    f"[a-z]://(?:[^/ ]*@)?({_ADDRESS})(?:[/ )]|$)",
)

_SIGNS = (
    "WARN|ERROR|FATAL|Error|Exception|Timeout|Errno::|::[A-Z][a-zA-Z0-9]*(?: [(]|: )"
    r"|\[(?:warn|error|crit|alert|emerg)\]|\[ [WEC] | [WEF] \[|\[[WEF]\|"
    r'|": ?\\?"(?:warn|error|fatal)|error=.[A-Z]|"(?:error|exception)'
)
# Without its groups and anchors, a shape also finds a line behind any prefix or wrapper.
_MAY_BE_MESSAGE = "|".join(
    [_SIGNS, *(re.sub(r"\?P<\w+>", "?:", each.text).replace("$", "") for each in SHAPES if each.pattern)]
)
_HAS_CLOCK = f"[0-9][T :]{_HMS}"
_NEIGHBOUR_CLOCK = rf"^Started [A-Z]+ .* at ({_ISO})$|^[^ ]+ [^ ]+ [^ ]+ \[({_ACCESS_TIME})\]"
_CLOSE_NEIGHBOURS = pl.duration(seconds=10)
"""A line without a clock takes the time before it if the next is this near. In a quiet log they are hours apart."""
_LONGEST_TEXT = 2000
_MOST_WORDS = 12


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    """Nothing counts as skipped, since most lines of a log are no messages."""
    latest_clock = pl.DataFrame(schema={"number": pl.UInt32, "line": pl.String})
    is_wrapped = False
    boots = _Boots()
    for batch in reading.lines(unwrap=False):
        is_wrapped = is_wrapped or are_wrapped(batch.frame["line"])
        lines = pl.concat([latest_clock, batch.frame])
        chosen = _choose_lines(lines, first_new=latest_clock.height)
        if chosen.height:
            found = _find_messages(Unwrapper().unwrap_lines(chosen) if is_wrapped else chosen)
            yield boots.mark(found.filter(pl.col("line") >= batch.frame["number"][0]))
        latest_clock = lines.tail(1000).filter(_LINE.str.contains(_HAS_CLOCK)).tail(1)


class _Boots:
    """Puma logs no worker's death. It shows only in that a worker of the same number boots again."""

    def __init__(self) -> None:
        self._booted: dict[str | None, set[str]] = {}

    def mark(self, messages: pl.DataFrame) -> pl.DataFrame:
        again = []
        for line, host, slot, topic in messages.filter(writer="puma").select("line", "host", "slot", "topic").rows():
            if topic in (Topic.server_boot, Topic.deploy):
                self._booted.pop(host, None)
            elif slot in (booted := self._booted.setdefault(host, set())):
                again.append(line)
            elif slot:
                booted.add(slot)
        is_again = pl.col("line").is_in(again)
        return messages.drop("slot").with_columns(
            pattern=pl.when(is_again).then(pl.lit("Worker booted again")).otherwise("pattern"),
            topic=pl.when(is_again).then(pl.lit(Topic.worker_exit.value)).otherwise("topic"),
        )


def are_messages(head: Head) -> bool:
    """For a file that is of no other format. One that is mostly requests is a log in an unknown layout."""
    lines = pl.DataFrame({"line": head.text.split("\n")}).with_row_index("number").filter(_LINE != "")
    found = _find_messages(lines)
    others = lines.filter(~pl.col("number").is_in(found["line"].implode()))["line"]
    is_system_log = re.search(rb"(?m)^\[ *\d+\.\d{6}\] \w|^[^\n]{15,80} (?:kernel|systemd\[1\]): ", head.data)
    return bool(found.height or is_system_log) and others.str.contains(r"\b(?:GET|POST)\b").sum() <= others.len() / 2


def _choose_lines(lines: pl.DataFrame, first_new: int) -> pl.DataFrame:
    """The few lines that may be messages, with the line before each and the nearest lines that have a clock."""
    hits = lines["line"].str.contains(_MAY_BE_MESSAGE).arg_true()
    hits = hits.filter(hits >= first_new)
    if hits.is_empty():
        return lines.clear()
    chosen = [hits, hits.filter(hits > 0) - 1]
    if (clocks := lines["line"].str.contains(_HAS_CLOCK).arg_true()).len():
        after = clocks.search_sorted(hits).cast(pl.Int64)
        chosen += [clocks.gather(each.clip(0, clocks.len() - 1)) for each in (after - 1, after)]
    return lines[pl.concat(chosen).unique().sort()]


def _find_messages(lines: pl.DataFrame) -> pl.DataFrame:
    lines = conform(lines, dict.fromkeys(("stamp", "guessed_stamp", "origin"), pl.String))
    lines = lines.with_columns(
        server=read_servers(lines["origin"]).cast(pl.String), wrapper_pid=read_pids(lines["origin"])
    )
    lines = _place_in_time(_split_prefixes(lines.with_columns(_LINE.str.head(_LONGEST_TEXT).str.strip_chars())))
    # Rails lists an exception's causes below it, and they are no further errors.
    lines = lines.filter(_TEXT.shift().ne_missing("Causes:"))
    # What follows the client in nginx's line is the request, which differs each time.
    lines = lines.with_columns(
        peer=_extract_first(_TEXT, _PEERS),
        dyno=pl.when(_TEXT.str.contains("^(?:sock=[a-z]+ )?at=")).then(_TEXT.str.extract(" dyno=([a-z_-]+[.][0-9]+)")),
        text=pl.when(writer="nginx").then(_TEXT.str.replace(", client: .*", "")).otherwise(_TEXT),
        is_severe=pl.col("level").str.contains(_SEVERE_LEVEL).fill_null(False),
    )
    keys = ["text", "is_severe"]
    found = lines.join(_classify(lines.select(keys).unique()), on=keys, maintain_order="left")
    is_exception = pl.col("exception").is_not_null()
    own_pid = pl.coalesce("subject_pid", "pid", pl.when(is_exception).then("header_pid"))
    # lograge names the exception in the request's record, and Rails then logs it again.
    is_repeat = (pl.col("exception") == pl.col("exception").shift(-1)) & _LINE.str.contains(_IS_RECORD)
    is_repeat &= ~_LINE.shift(-1).str.contains(_IS_RECORD)
    return (
        found.filter(~is_repeat.fill_null(False))
        .select(
            time=pl.when(pl.col("is_timed") | (is_exception & pl.col("follows_its_clock"))).then("time"),
            zone_known="zone_known",
            host=pl.coalesce("dyno", "server"),
            pid=pl.coalesce(own_pid.cast(pl.Int64, strict=False), "wrapper_pid"),
            line="number",
            request_id="request_id",
            writer=pl.coalesce("known_writer", "writer", pl.lit("rails")),
            pattern="pattern",
            exception="exception",
            peer="peer",
            topic="topic",
            slot="slot",
        )
        .cast(pl.Schema(COLUMNS))
    )


def _extract_first(text: pl.Expr, patterns: Sequence[str]) -> pl.Expr:
    return pl.coalesce(text.str.extract(pattern) for pattern in patterns)


def _find_first_match(texts: pl.Series, patterns: Sequence[str]) -> pl.Series:
    """The number of the first pattern that each text holds. Most hold none, and one search shows that."""
    any_pattern = re.sub(r"\?P<\w+>", "?:", "|".join(f"(?:{each})" for each in patterns))
    if not texts.str.contains(any_pattern).any():
        return pl.Series(dtype=pl.Int32).clear(texts.len())
    text = pl.first()
    numbers = pl.coalesce(pl.when(text.str.contains(pattern)).then(index) for index, pattern in enumerate(patterns))
    return texts.to_frame().select(numbers).to_series()


def _split_prefixes(lines: pl.DataFrame) -> pl.DataFrame:
    """Add `text`, the message itself, and what its prefix or its JSON record says."""
    layouts = [r'^\{".*"(?:msg|message|status|lvl)":', *(f"^{prefix}" for _, prefix in _PREFIXES), ""]
    parts = [lines.clear()]
    for (index,), rows in lines.with_columns(layout=_find_first_match(lines["line"], layouts)).group_by("layout"):
        if index == 0:
            rows = rows.with_columns(**_read_json())
        else:
            writer, prefix = (*_PREFIXES, (None, ""))[index - 1]
            groups = _LINE.str.extract_groups(f"^{prefix}(?P<text>.*)").struct.unnest()
            rows = rows.with_columns(groups, writer=pl.lit(writer, pl.String))
        parts.append(rows)
    lines = conform(pl.concat(parts, how="diagonal"), dict.fromkeys(_HEAD_COLUMNS, pl.String)).sort("number")
    # A job's tags end in its id, which has the shape of a request's.
    is_of_job = _TEXT.str.contains("[ActiveJob]", literal=True)
    return lines.with_columns(
        request_id=pl.coalesce("request_id", pl.when(~is_of_job).then(_TEXT.str.extract(_REQUEST_ID))),
        text=pl.when(_TEXT.str.contains(r"^\[(?:BUG|FATAL)\] ")).then(_TEXT).otherwise(_TEXT.str.replace(_TAGS, "")),
    )


def _read_json() -> dict[str, pl.Expr]:
    """By patterns, since a long record was cut and is no longer JSON."""
    found = {
        name: _LINE.str.extract(rf'"(?:{keys})": ?"?((?:[^"\\]|\\.)*?)(?:"|$)' if name != "pid" else '"pid": ?([0-9]+)')
        for name, keys in _JSON_KEYS.items()
    }
    error = _LINE.str.extract(f"{_EXCEPTION_IN_JSON}")
    detail = _LINE.str.extract(rf'{_EXCEPTION_IN_JSON}((?:[^"\\]|\\.)*)', 2)
    logged = _LINE.str.extract(r'"(?:exception|error)[._]message": ?"((?:[^"\\]|\\.)*)')
    text = pl.coalesce(error + " ( " + pl.coalesce(logged, detail), found["text"], pl.lit(""))
    return found | {
        "text": text.str.replace_many([r"\"", r"\u003e", r"\u003c"], ['"', ">", "<"]),
        "writer": pl.when(_LINE.str.contains('"tid":', literal=True)).then(pl.lit("sidekiq")),
    }


def _parse_time(clock: pl.Expr) -> pl.Expr:
    """A time without a zone is taken as UTC."""
    iso = clock.str.replace(r"^([0-9]{4}).([0-9]{2}).([0-9]{2}).", "$1-$2-$3 ").str.replace(",", ".", literal=True)
    iso = iso.str.replace("Z$| UTC$", "+0000").str.replace(" ([+-])", "$1")
    zoned = [(iso, "%Y-%m-%d %H:%M:%S%.f%#z"), (clock, "%d/%b/%Y:%H:%M:%S %z")]
    local = [(iso, "%Y-%m-%d %H:%M:%S%.f"), (clock, "%b %e %H:%M:%S %Y")]
    return pl.coalesce(
        text.str.to_datetime(layout, time_unit="us", time_zone="UTC", strict=False) for text, layout in zoned + local
    )


def _place_in_time(lines: pl.DataFrame) -> pl.DataFrame:
    """Give each line the latest `time`, and say whether that may be taken for its own."""
    of_request = [_TEXT.str.extract(_NEIGHBOUR_CLOCK, group) for group in (1, 2)]
    lines = lines.with_columns(clock=pl.coalesce("stamp", "clock", *of_request, "guessed_stamp")).with_columns(
        own=_parse_time(pl.col("clock"))
    )
    own = pl.col("own")

    def latest(value: pl.Expr) -> pl.Expr:
        return pl.when(own.is_not_null()).then(value).forward_fill()

    return lines.with_columns(
        time=own.forward_fill(),
        zone_known=latest(pl.col("clock").str.contains("(?:Z|UTC|[+-][0-9]{2}:?[0-9]{2})$")),
        is_timed=(own.backward_fill() - own.forward_fill()).abs() <= _CLOSE_NEIGHBOURS,
        follows_its_clock=latest((_TEXT == "") | _TEXT.str.starts_with("Started ")),
        header_pid=pl.when(latest(_TEXT == "")).then(latest(pl.col("pid"))),
    )


def _classify(texts: pl.DataFrame) -> pl.DataFrame:
    """Keep the texts that are messages, each with its pattern and topic."""
    texts = texts.with_columns(shape=_find_first_match(texts["text"], [f"^(?:{each.text})" for each in SHAPES]))
    parts = [_classify_errors(texts.filter(pl.col("shape").is_null()))]
    for (index,), rows in texts.drop_nulls("shape").group_by("shape"):
        shape = SHAPES[index]
        if shape.pattern:
            whole = f"^(?:{shape.text}).*"
            parts.append(
                rows.with_columns(
                    pattern=_TEXT.str.replace(whole, shape.pattern),
                    subject_pid=_TEXT.str.replace(whole, "${pid}").replace("", None),
                    slot=_TEXT.str.replace(whole, "${slot}"),
                    known_writer=pl.lit(shape.writer),
                    topic=pl.lit(shape.topic and shape.topic.value, pl.String),
                )
            )
    return conform(pl.concat(parts, how="diagonal"), dict.fromkeys(("subject_pid", "slot", "known_writer"), pl.String))


def _classify_errors(texts: pl.DataFrame) -> pl.DataFrame:
    """An exception keeps its class and any known phrase, and another warning only its known words."""
    in_warning = pl.when("is_severe").then(_TEXT.str.extract(_EXCEPTION_IN_WARNING))
    # What is quoted is a path or a value, which may say anything.
    unquoted = _TEXT.str.replace_all(r'"[^"]*"', '""')
    errors = (
        texts.with_columns(exception=pl.coalesce(_extract_first(_TEXT, _EXCEPTIONS), in_warning))
        .filter(pl.col("exception").is_not_null() | (pl.col("is_severe") & _TEXT.str.contains(r"^[^/]")))
        .filter(~_TEXT.str.contains(r"^[^ ]+(?: \([0-9.]+\) [^ ]+)?:[0-9]+:in [^ ]+(?: .*')?$"))
        .with_columns(unquoted=unquoted)
    )
    errors = errors.with_columns(phrase=_find_first_match(errors["unquoted"], [each.text for each in PHRASES]))

    def of_phrase(values: list[str]) -> pl.Expr:
        return pl.col("phrase").replace_strict(dict(enumerate(values)), default=None, return_dtype=pl.String)

    word = pl.element()
    words = pl.col("unquoted").str.to_lowercase().str.extract_all(r"[^ ,:;.()]+").list.head(_MOST_WORDS)
    known_words = words.list.eval(pl.when(word.is_in(list(WORDS))).then(word).otherwise(pl.lit("…"))).list.join(" ")
    phrase = of_phrase([each.pattern for each in PHRASES])
    return errors.select(
        *("text", "is_severe", "exception"),
        pattern=pl.when(pl.col("exception").is_not_null())
        .then(pl.concat_str("exception", phrase, separator=": ", ignore_nulls=True))
        .otherwise(pl.coalesce(phrase, known_words.str.replace_all("…(?: …)+", "…").replace("…", "another warning"))),
        topic=of_phrase([each.topic.value for each in PHRASES]),
    )


FORMAT = Format(
    "messages",
    "messages",
    "warnings and errors",
    "nginx's error.log, what Puma or Unicorn prints, `heroku logs`, `journalctl -o short-iso`, `dmesg -T`",
    # Any log may hold a warning, so this format is tried only after all others: see `are_messages`.
    lambda _: Match.NO,
    read,
)
