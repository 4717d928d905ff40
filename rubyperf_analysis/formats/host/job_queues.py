"""The sizes and latencies of job queues, written once in a while: as pairs, as JSON, or as Ruby inspects a hash.

2026-12-29T11:54:43Z queue=default size=2048 latency=2.05 retry_size=0
{"time":1798545283,"queues":[{"name":"default","size":2048,"latency":2.05}],"busy":10,"concurrency":10}
{"time":1798545283,"queues":{"default":{"size":2048,"latency":2.05}}}
[["default", 2048, 2.05], ["mail", 0, 0]]
#<Sidekiq::Stats:0x0001 @stats={:retry_size=>0, :default_queue_latency=>2.05, :workers_size=>10, :enqueued=>2048}>
{"sidekiq":{"busy":10,"enqueued":2048,"retries":0,"default_latency":2.05},"server_utc_time":"11:54:43 UTC"}

Writers name and wrap the figures as they please, so they are found by their keys, however deep.
"""

import itertools
import re
from collections.abc import Iterator, Mapping

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.host.clock import DATE_LINE, EPOCH, TIME
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_Row = dict[str, str | float | None]

_QUEUE_KEYS = {
    "queue_size": ("size", "queue_size", "length", "depth"),
    "queue_latency_s": ("latency", "queue_latency", "latency_s", "latency_seconds"),
}
_ALL_QUEUES_KEYS = {"queue_size": ("enqueued",), "queue_latency_s": ("default_queue_latency", "default_latency")}
_WORKER_KEYS = {
    "retry_size": ("retry_size", "retries", "retry"),
    "busy_workers": ("workers_size", "busy", "busy_workers"),
    "max_workers": ("total_concurrency", "concurrency", "max_workers"),
}
_NAME_KEYS = ("queue", "queue_name", "name")
_TIME_KEYS = ("time", "timestamp", "ts", "at", "t", "date", "now")
_SCHEMA = pl.Schema(
    {"sample": pl.Int64, "stamp": pl.String, "queue": pl.String} | dict.fromkeys(_QUEUE_KEYS | _WORKER_KEYS, pl.Float64)
)

_KEY = r"""(?<![\w.-])([\w.-]+)"?\s*(?:=>|=|:)\s*"""
_PAIR = Regex(rf"""{_KEY}(?:"([^"]*)"|:?([^\s,{{}}\[\]"]+))""")
_INNERMOST = Regex(rf"(?:{_KEY})?\{{([^{{}}]*)\}}")
_NUMBER = Regex(r"[0-9]{1,15}(?:\.[0-9]+)?(?:e-[0-9]+)?(?=s?$)")
_TRIPLE = Regex(r'\["([^"]+)", ?([0-9]{1,15}), ?([0-9]{1,15}(?:\.[0-9]+)?)\]')
_LEADING_TIME = Regex(rf"[^{{=]*?({EPOCH}|(?:[0-9]{{4}}-[0-9-]{{5}}[T ])?{TIME}(?: ?(?:Z|UTC|[+-][0-9:]+))?)")
_DATE_LINE = Regex(DATE_LINE)
_LONGEST_RECORD = 100_000
_SNIFFED_LINES = 200
_BATCH_ROWS = 50_000


def sniff(head: Head) -> Match:
    """Most records must be of queues, since any log may quote one."""
    lines = enumerate(head.text.split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES])
    if not re.search(r'latency|queue|\[\["default"', head.text[:_LONGEST_RECORD]):
        return Match.NO
    records = [text for _, text in itertools.islice(_split_records(lines), 20) if not _DATE_LINE.match(text)]
    return Match.SURE if sum(bool(_parse_record(text)) for text in records) * 2 > len(records) else Match.NO


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    rows: list[_Row] = []
    skipped: list[tuple[int, str]] = []
    seen: set[object] = set()
    sample, date, latest = 0, None, None
    for number, text in _split_records(reading.numbered_lines()):
        if _DATE_LINE.match(text):
            date = text
            continue
        if not (queues := _parse_record(text)):
            skipped.append((number, text))
            continue
        # A sample may have a line for each queue.
        stamp, names = _find_stamp(text, date), {each["queue"] for each in queues}
        if stamp != latest or names & seen:
            sample, latest, seen = number, stamp, set()
            if len(rows) + len(skipped) > _BATCH_ROWS:
                yield pl.DataFrame(rows, _SCHEMA)
                reading.skip(skipped)
                rows, skipped = [], []
        seen |= names
        rows += [each | {"sample": sample, "stamp": stamp} for each in queues]
    reading.skip(skipped)
    yield pl.DataFrame(rows, _SCHEMA)


def _split_records(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Join the lines of a pretty printer, and part what follows a record that curl ended with no line end."""
    held, first = "", 0
    for number, line in lines:
        for piece in re.split(r"(?<=\})\s*(?=[^\s,\]}>])", line.strip()[:_LONGEST_RECORD]):
            goes_on = held.endswith((",", "{", "[")) or piece.startswith(("}", "]"))
            if held and not (goes_on and len(held) < _LONGEST_RECORD):
                yield first, held
                held = ""
            held, first = (held + piece, first) if held else (piece, number)
    if held:
        yield first, held


def _parse_pairs(text: str) -> dict[str, str]:
    return {key: quoted or bare for key, quoted, bare in _PAIR.findall(text)}


def _pick_figures(pairs: dict[str, str], keys: Mapping[str, tuple[str, ...]]) -> _Row:
    found = ((name, _NUMBER.match(pairs.get(key, ""))) for name, each in keys.items() for key in reversed(each))
    return {name: float(value[0]) for name, value in found if value}


def _parse_record(text: str) -> list[_Row]:
    """A row for each queue that is named, or else one row for all queues together."""
    whole = _parse_pairs(text)
    is_of_other_work = whole.keys() & {"jid", "job_id", "class", "method", "path", "status"}
    if is_of_other_work or text.count("{") != text.count("}"):
        return []
    queues: list[_Row] = [
        {"queue": name, "queue_size": float(size), "queue_latency_s": float(latency)}
        for name, size, latency in _TRIPLE.findall(text)
    ]
    for key, block in _INNERMOST.findall(text) or [("", text)]:
        pairs = _parse_pairs(block)
        figures = _pick_figures(pairs, _QUEUE_KEYS)
        name = next((pairs[each] for each in _NAME_KEYS if each in pairs), key)
        if key == "queues":
            queues += [{"queue": each, "queue_size": float(size)} for each, size in pairs.items() if size.isdecimal()]
        elif name and (len(figures) == len(_QUEUE_KEYS) or (figures and "queue" in text)):
            queues.append({"queue": name, **figures})
    workers, of_all = _pick_figures(whole, _WORKER_KEYS), _pick_figures(whole, _ALL_QUEUES_KEYS)
    if not queues and len(of_all) + len(workers) > 1 and of_all:
        queues = [{"queue": None, **of_all}]
    return [each | workers for each in queues]


def _find_stamp(text: str, date: str | None) -> str | None:
    pairs, leading = _parse_pairs(text), _LEADING_TIME.match(text)
    own = next((pairs[key] for key in _TIME_KEYS if re.search(f"{EPOCH}|{TIME}", pairs.get(key, ""))), None)
    return own or (leading[1] if leading else date or pairs.get("server_utc_time"))
