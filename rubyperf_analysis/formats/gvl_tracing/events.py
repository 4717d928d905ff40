"""Parses a trace's events: the gem's own lines by splitting them, and all else by patterns."""

import json
import re
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.formats.gvl_tracing import layout
from rubyperf_analysis.kinds.timeline import STATES
from rubyperf_analysis.source.reading import Reading

OLD_NAMES = {"ready": "wants_gvl", "resumed": "running", "suspended": "waiting", "exited": "died"}
NAMES = (*STATES, "started_tracing", "stopped_tracing", "started", "died", *OLD_NAMES)
NAME = pl.Enum(NAMES)

_CHANGES = {"tid": pl.Int64(), "ts_ns": pl.Int64(), "name": NAME}
_OS_VIEW_PID = 0
_LATEST_NS = 2**62

# The gem's own spacing, and the six decimals of its printf.
_OWN_LINE = r'(?m)^([ \t]*)\{"ph": "B", "pid": ([1-9]\d{0,9}), "tid": \d+, "ts": \d+\.\d{6}, "name": "\w+("\},[ \t]*)$'
_UNESCAPED_NAME = (
    r'^\s*\{\s*"ph"\s*:\s*"M"\s*,\s*"pid"\s*:\s*([0-9]{1,18})\s*,\s*"tid"\s*:\s*([0-9]{1,18})\s*,'
    r'\s*"name"\s*:\s*"thread_name"\s*,\s*"args"\s*:\s*\{\s*"name"\s*:\s*"(.*)"\s*\}\s*\}'
)
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_MEMBER = rf'"\w+"\s*:\s*(?:{_STRING}|[-+.0-9a-zA-Z]+|\{{(?:[^{{}}"]|{_STRING})*\}})'
_OBJECT = rf"^\{{\s*{_MEMBER}(?:\s*,\s*{_MEMBER})*\s*\}}"
_PUNCTUATION = r"^[\s,\[\]{}]*$"
# The object form: `{"traceEvents": [` before the events, and `], "displayTimeUnit": "ms"}` after them.
_WRAPPING = r'(?s)^[\s,]*\{.*"traceEvents"\s*:\s*\[\s*$|^\s*\]\s*,\s*"\w+"\s*:.*\}'


@dataclass
class Log:
    """What one process logged."""

    pid: int | None = None
    changes: list[pl.DataFrame] = field(default_factory=lambda: [pl.DataFrame(schema=_CHANGES)])
    """In the file's order. A null name ends a state and begins none."""
    whole_slices: list[pl.DataFrame] = field(default_factory=list)
    """Events with a length of their own, as other tools write the same trace."""
    names: dict[int, str] = field(default_factory=dict)


def read_log(reading: Reading) -> Log:
    log = Log()
    if own := re.search(_OWN_LINE, reading.source.head().text):
        log.pid = int(own[2])
        for lines in reading.lines():
            log.changes.append(_of_own_lines(lines.frame, own[1], own[3], log, reading))
    else:
        for records in layout.records(reading):
            log.changes.append(_of_records(records, log, reading).select(*_CHANGES))
    return log


def _nanoseconds(microseconds: pl.Expr) -> pl.Expr:
    ns = (microseconds.cast(pl.Float64, strict=False) * 1000).round().cast(pl.Int64, strict=False)
    return pl.when(ns.is_between(0, _LATEST_NS)).then(ns)


def _of_own_lines(lines: pl.DataFrame, indent: str, closing: str, log: Log, reading: Reading) -> pl.DataFrame:
    begin, end = (f'{indent}{{"ph": "{phase}", "pid": {log.pid}, "tid": ' for phase in "BE")
    endings = pl.Enum([f' "name": "{name}{closing}' for name in NAMES])
    is_begin = lines["line"].str.starts_with(begin)
    begins = lines.filter(is_begin)
    fields = begins["line"].str.slice(len(begin)).str.splitn(",", 3).struct.unnest()
    parsed = fields.select(
        number=begins["number"].cast(pl.Int64),
        tid=pl.col("field_0").cast(pl.Int64, strict=False),
        ts_ns=_nanoseconds(pl.col("field_1").str.strip_prefix(' "ts": ')),
        name=pl.lit(pl.Series(NAMES, dtype=NAME)).gather(pl.col("field_2").cast(endings, strict=False).to_physical()),
    )
    if any(parsed.null_count().row(0)):
        parsed = parsed.drop_nulls()
        is_begin = lines["number"].cast(pl.Int64).is_in(parsed["number"].implode())
    # The end before a begin says nothing more.
    is_its_end = lines["line"].str.starts_with(end) & is_begin.shift(-1, fill_value=False)
    odd = lines.filter(~(is_begin | is_its_end)).with_columns(pl.col("number").cast(pl.Int64))
    if not odd.is_empty():
        parsed = parsed.merge_sorted(_of_odd_lines(odd, log, reading), "number")
    return parsed.select(*_CHANGES)


def _of_odd_lines(lines: pl.DataFrame, log: Log, reading: Reading) -> pl.DataFrame:
    line = pl.col("line")
    lines = lines.filter(~line.str.contains(rf'^\s*\{{"ph": "[BEM]", "pid": {_OS_VIEW_PID}, .*\}},?\s*$'))
    is_name = line.str.contains(_UNESCAPED_NAME + r"[\s,\]]*$")
    for text in lines.filter(is_name)["line"]:
        _note_name(text, log, escaped=False)
    records = lines.filter(~is_name).with_columns(layout.cut_before_events(line)).explode("line")
    return _of_records(records, log, reading)


def _of_records(records: pl.DataFrame, log: Log, reading: Reading) -> pl.DataFrame:
    """Return the changes of state. Names and whole slices go to the log, and what is left over is skipped."""
    line = pl.col("line")
    records = records.filter(~line.str.contains(_PUNCTUATION))
    if records.is_empty():
        return pl.DataFrame(schema={"number": pl.Int64(), **_CHANGES})
    events = records.with_columns(event=line.str.extract(_OBJECT, 0)).with_columns(
        phase=_value("ph", r'"(\w)"'),
        pid=_value("pid", r"([0-9]+)\s*[,}]").cast(pl.Int64, strict=False),
        tid=_value("tid", r"([0-9]+)\s*[,}]").cast(pl.Int64, strict=False),
        ts_ns=_nanoseconds(_value("ts", r"([-+.eE0-9]+)")),
        name=_value("name", r'"(\w+)"').cast(NAME, strict=False),
    )
    phase = pl.col("phase")
    timed = pl.all_horizontal(pl.col("pid", "tid", "ts_ns").is_not_null())
    known = timed & ((phase == "E") | (phase.is_in(["B", "X"]) & pl.col("name").is_not_null()))
    pids = events.filter(known & (pl.col("pid") != _OS_VIEW_PID))["pid"]
    if log.pid is None and len(pids):
        log.pid = pids[0]
    if (pids != log.pid).any():
        reading.warn("The file holds several processes, and only the first was read. Give each its own.", partial=True)
    usable = known & (pl.col("pid") == pl.lit(log.pid, pl.Int64))

    broken_name = pl.col("event").is_null() & line.str.contains(_UNESCAPED_NAME)
    events = events.with_columns(
        event=pl.when(broken_name).then(line.str.extract(_UNESCAPED_NAME, 0)).otherwise("event"),
        phase=pl.when(broken_name).then(pl.lit("M")).otherwise(phase),
    )
    for text in events.filter(phase == "M")["event"]:
        _note_name(text, log, escaped=True)
    _skip_unused(events, usable | (phase == "M") | (pl.col("pid") == _OS_VIEW_PID), reading)

    events = events.filter(usable)
    if not (whole := events.filter(phase == "X")).is_empty():
        end_ns = pl.col("ts_ns") + _nanoseconds(_value("dur", r"([-+.eE0-9]+)")).fill_null(0)
        log.whole_slices.append(whole.select("tid", "name", start_ns="ts_ns", end_ns=end_ns))
    changes = events.filter(phase != "X").select("number", "tid", "ts_ns", pl.when(phase == "B").then("name"))
    repeated = pl.all_horizontal(pl.col("tid", "ts_ns") == pl.col("tid", "ts_ns").shift(-1)).fill_null(False)
    return changes.filter(~(pl.col("name").is_null() & repeated))


def _value(key: str, pattern: str) -> pl.Expr:
    return pl.col("event").str.extract(rf'"{key}"\s*:\s*{pattern}')


def _skip_unused(events: pl.DataFrame, used: pl.Expr, reading: Reading) -> None:
    """An event that is of no use counts as one line. Other text is counted line by line."""
    line, event, number = pl.col("line"), pl.col("event"), pl.col("number")
    unused = events.filter(event.is_not_null() & ~used.fill_null(False))
    reading.skip(unused.select("number", line=event.str.replace_all(r"\s+", " ")))
    event = event.fill_null("")
    after = events.select(number, event, line=line.str.strip_prefix(event)).filter(~line.str.contains(_PUNCTUATION))
    after = after.select(
        first=number + event.str.count_matches("\n", literal=True),
        line=line.str.replace(_WRAPPING, "").str.split("\n"),
    )
    numbers = pl.int_ranges("first", pl.col("first") + line.list.len())
    lines = after.select(number=numbers, line=line).explode("number", "line")
    reading.skip(lines.filter(~line.str.contains(_PUNCTUATION)))


def _note_name(text: str, log: Log, *, escaped: bool) -> None:
    """The gem writes names as they are. A tool that rewrote the file has escaped them."""
    found = (escaped and _name_in_json(text)) or (
        (raw := re.match(_UNESCAPED_NAME, text)) and (int(raw[1]), int(raw[2]), raw[3])
    )
    if found and found[0] != _OS_VIEW_PID and log.pid in (None, found[0]):
        log.names[found[1]] = found[2]


def _name_in_json(text: str) -> tuple[int, int, str] | None:
    try:
        event = json.loads(text)
    except ValueError:
        return None
    match event:
        case {"name": "thread_name", "pid": int(pid), "tid": int(tid), "args": {"name": str(name)}} if 0 <= tid < 2**63:
            return pid, tid, name.encode(errors="replace").decode()
    return None
