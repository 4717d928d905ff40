"""The columns that a table of keys may fill, and the user's own table, which `--log-keys` gives."""

import re
from functools import lru_cache
from typing import NamedTuple

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.formats.base import STREAMS, Stream
from rubyperf_analysis.formats.logs.tables import USUAL_KEYS, Table
from rubyperf_analysis.kinds.requests.records import FIELD

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TIMES = {
    "duration": "request_s",
    "db": "db_s",
    "view": "view_s",
    "gc": "gc_s",
    "waited": "waited_s",
    "runtime": "runtime_s",
    "upstream_time": "upstream_s",
    "upstream_header_time": "upstream_header_s",
}
COUNTS = ("status", "bytes", "retries", "allocations", "queries", "cached_queries", "pid")
TEXTS = {
    **{name: name for name in ("method", "request_id", "server", "upstream", "client", "user_agent", "thread")},
    **{name: name for name in ("controller", "action", "job", "job_id", "outcome", "error")},
    "path": "uri",
    "queue": "job_queue",
}
_COLUMNS = ("time", "start", *TIMES, *COUNTS, *TEXTS, "ignore", "stream")
_EXAMPLE = "as in --log-keys 'duration=took:ms path=request.url status=code'"


class Key(NamedTuple):
    name: str
    unit: str = ""


@lru_cache
def parse_keys(keys: str) -> dict[str, tuple[Key, ...]]:
    """Each column's keys in the order in which they are tried, with the usual ones for the columns not named."""
    columns = {}
    for entry in re.split(r"[\s,]+", f"{USUAL_KEYS} {keys}".strip(" ,")):
        column, _, names = entry.partition("=")
        if not names:
            raise UsageError(f"--log-keys holds {entry!r}, which is not COLUMN=KEY, {_EXAMPLE}.")
        if column not in _COLUMNS and not re.fullmatch(rf"{re.escape(FIELD)}\w+", column):
            raise UsageError(f"--log-keys has no column {column!r}.{list_choices(column, _COLUMNS)}")
        columns[column] = tuple(_parse_key(column, name) for name in names.split("|"))
    return columns


def _parse_key(column: str, text: str) -> Key:
    name, _, unit = text.rpartition(":") if column in TIMES else (text, "", "")
    if not name or (column in TIMES and unit not in PER_SECOND):
        raise UsageError(f"--log-keys needs a key for {column}, and after a time :s, :ms, :us or :ns, {_EXAMPLE}.")
    return Key(name, unit)


def build_own_table(keys: str) -> Table:
    """A line is a record if it has the duration, and the path, the action or the job."""
    columns = parse_keys(keys)
    if "duration" not in columns:
        raise UsageError(f"--log-keys must name the duration, {_EXAMPLE}.")
    subject = next(column for column in ("job", "action", "path") if column in columns)
    when = {"|".join(key.name for key in columns[column]): "" for column in ("duration", subject)}
    outcomes = ("(?i)^(?:start|run)", "(?i)^(?:done|ok|succe|complete|finish)", "(?i)^(?:fail|error|retr)")
    return Table(
        "keys",
        "log of your own",
        "write JSON or key=value lines, and name their keys with --log-keys",
        _choose_stream(columns),
        keys,
        when=when,
        outcomes=outcomes if subject == "job" and "outcome" in columns else None,
    )


def _choose_stream(columns: dict[str, tuple[Key, ...]]) -> Stream:
    if "stream" not in columns:
        return "jobs" if "job" in columns else "proxy" if {"upstream", "upstream_time"} & {*columns} else "application"
    wanted = columns["stream"][0].name
    if not (stream := next((each for each in STREAMS if each == wanted), None)):
        raise UsageError(f"--log-keys has no stream {wanted!r}.{list_choices(wanted, STREAMS)}")
    return stream
