"""Parses a trace's events: the gem's own lines by splitting them, and all else by patterns.

A trace that jq or an editor has laid out anew is first cut into records, each one event and what follows it.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.kinds.timeline import STATES
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.text import clean_lines

OLD_NAMES = {"ready": "wants_gvl", "resumed": "running", "suspended": "waiting", "exited": "died"}
NAMES = (*STATES, "started_tracing", "stopped_tracing", "started", "died", *OLD_NAMES)
NAME = pl.Enum(NAMES)

CHANGES = {"tid": pl.Int64(), "start_ns": pl.Int64(), "name": NAME}
_OS_VIEW_PID = 0

# The gem's own spacing, and the six decimals of its printf.
_OWN_LINE = r'(?m)^([ \t]*)\{"ph": "B", "pid": ([1-9]\d{0,9}), "tid": \d+, "ts": \d+\.\d{6}, "name": "\w+("\},[ \t]*)$'
_UNESCAPED_NAME = (
    r'^\s*\{\s*"ph"\s*:\s*"M"\s*,\s*"pid"\s*:\s*([0-9]{1,18})\s*,\s*"tid"\s*:\s*([0-9]{1,18})\s*,'
    r'\s*"name"\s*:\s*"thread_name"\s*,\s*"args"\s*:\s*\{\s*"name"\s*:\s*"(.*)"\s*\}\s*\}'
)
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_MEMBER = rf'"\w+"\s*:\s*(?:{_STRING}|[-+.0-9a-zA-Z]+|\{{(?:[^{{}}"]|{_STRING})*\}})'
_OBJECT = rf"^\{{\s*{_MEMBER}(?:\s*,\s*{_MEMBER})*\s*\}}"
_WHOLE_NUMBER = r"([0-9]+)(?:\.0+)?\s*[,}]"
_PUNCTUATION = r"^[\s,\[\]{}]*$"
# The object form: `{"traceEvents": [` before the events, and `], "displayTimeUnit": "ms"}` after them.
_WRAPPING = r'(?s)^[\s,]*\{.*"traceEvents"\s*:\s*\[\s*$|^\s*\]\s*,\s*"\w+"\s*:.*\}'

_MARK = "\x00"  # cleaned text has none
_PIECE_BYTES = 2 * limits.MIB


@dataclass
class Process:
    """What a trace says besides its changes of state. It fills as they are read."""

    pid: int | None = None
    names: dict[int, str] = field(default_factory=dict)
    whole_slices: list[pl.DataFrame] = field(default_factory=list)
    """Events with a length of their own, as other tools write the same trace."""


def read_changes(reading: Reading, process: Process) -> Iterator[pl.DataFrame]:
    """Yield `CHANGES` in the file's order. A null name ends a state and begins none."""
    if own := re.search(_OWN_LINE, reading.source.head().text):
        process.pid = int(own[2])
        for lines in _read_whole_changes(reading):
            yield _parse_own_lines(lines, own[1], own[3], process, reading)
    else:
        for records in _read_records(reading):
            yield _parse_records(records, process, reading).select(*CHANGES)


def _read_whole_changes(reading: Reading) -> Iterator[pl.DataFrame]:
    """Keep an end in one batch with its begin. Alone it would be an odd line, and those cost far more."""
    held: list[pl.DataFrame] = []
    for batch in reading.lines():
        lines = pl.concat([*held, batch.frame])
        # Copied, since a slice would keep the whole batch in memory.
        held = [pl.DataFrame([lines.row(-1)], lines.schema, orient="row")] if '"E"' in lines["line"][-1] else []
        yield lines.head(lines.height - len(held))
    yield from held


def _parse_ns(microseconds: pl.Expr) -> pl.Expr:
    """Null unless it is a time."""
    ns = microseconds.cast(pl.Float64, strict=False) * 1000 + 0.5
    return ns.cast(pl.UInt64, strict=False).cast(pl.Int64, strict=False)


def _parse_own_lines(
    lines: pl.DataFrame, indent: str, closing: str, process: Process, reading: Reading
) -> pl.DataFrame:
    begin, end = (f'{indent}{{"ph": "{phase}", "pid": {process.pid}, "tid": ' for phase in "BE")
    endings = pl.Enum([f' "name": "{name}{closing}' for name in NAMES])
    is_begin = lines["line"].str.starts_with(begin)
    fields = lines["line"].filter(is_begin).str.slice(len(begin)).str.splitn(",", 3).struct.unnest()
    parsed = fields.select(
        number=lines["number"].filter(is_begin).cast(pl.Int64),
        tid=pl.col("field_0").cast(pl.Int64, strict=False),
        start_ns=_parse_ns(pl.col("field_1").str.strip_prefix(' "ts": ')),
        name=pl.Series(NAMES, dtype=NAME).gather(fields["field_2"].cast(endings, strict=False).to_physical()),
    )
    if any(parsed.null_count().row(0)):
        parsed = parsed.drop_nulls()
        is_begin = lines["number"].cast(pl.Int64).is_in(parsed["number"].implode())
    # The end before a begin says nothing more.
    is_its_end = lines["line"].str.starts_with(end) & is_begin.shift(-1, fill_value=False)
    odd = lines.filter(~(is_begin | is_its_end)).with_columns(pl.col("number").cast(pl.Int64))
    if not odd.is_empty():
        parsed = parsed.merge_sorted(_parse_odd_lines(odd, process, reading), "number")
    return parsed.select(*CHANGES)


def _parse_odd_lines(lines: pl.DataFrame, process: Process, reading: Reading) -> pl.DataFrame:
    line = pl.col("line")
    lines = lines.filter(~line.str.contains(rf'^\s*\{{"ph": "[BEM]", "pid": {_OS_VIEW_PID}, .*\}},?\s*$'))
    is_name = line.str.contains(_UNESCAPED_NAME + r"[\s,\]]*$")
    for text in lines.filter(is_name)["line"]:
        _note_name(text, process, escaped=False)
    records = lines.filter(~is_name).with_columns(_cut_before_events(line)).explode("line")
    return _parse_records(records, process, reading)


def _parse_records(records: pl.DataFrame, process: Process, reading: Reading) -> pl.DataFrame:
    """Return the changes of state. Names and whole slices go to `process`, and what is left over is skipped."""
    line = pl.col("line")
    records = records.filter(~line.str.contains(_PUNCTUATION))
    if records.is_empty():
        return pl.DataFrame(schema={"number": pl.Int64(), **CHANGES})
    events = records.with_columns(event=line.str.extract(_OBJECT, 0)).with_columns(
        phase=_extract_value("ph", r'"(\w)"'),
        pid=_extract_value("pid", _WHOLE_NUMBER).cast(pl.Int64, strict=False),
        tid=_extract_value("tid", _WHOLE_NUMBER).cast(pl.Int64, strict=False),
        start_ns=_parse_ns(_extract_value("ts", r"([-+.eE0-9]+)")),
        name=_extract_value("name", r'"(\w+)"').cast(NAME, strict=False),
    )
    phase = pl.col("phase")
    timed = pl.all_horizontal(pl.col("pid", "tid", "start_ns").is_not_null())
    known = timed & ((phase == "E") | (phase.is_in(["B", "X"]) & pl.col("name").is_not_null()))
    pids = events.filter(known & (pl.col("pid") != _OS_VIEW_PID))["pid"]
    if process.pid is None and len(pids):
        process.pid = pids[0]
    if set(pids.unique()) - {process.pid}:
        reading.warn("The file holds several processes, and only the first was read. Give each its own.", partial=True)
    usable = known & (pl.col("pid") == pl.lit(process.pid, pl.Int64))

    broken_name = pl.col("event").is_null() & line.str.contains(_UNESCAPED_NAME)
    events = events.with_columns(
        event=pl.when(broken_name).then(line.str.extract(_UNESCAPED_NAME, 0)).otherwise("event"),
        phase=pl.when(broken_name).then(pl.lit("M")).otherwise(phase),
    )
    for text in events.filter(phase == "M")["event"]:
        _note_name(text, process, escaped=True)
    _skip_unused(events, usable | (phase == "M") | (pl.col("pid") == _OS_VIEW_PID), reading)

    events = events.filter(usable)
    if not (whole := events.filter(phase == "X")).is_empty():
        end_ns = pl.col("start_ns") + _parse_ns(_extract_value("dur", r"([-+.eE0-9]+)")).fill_null(0)
        process.whole_slices.append(whole.select("tid", "name", "start_ns", end_ns=end_ns))
    changes = events.filter(phase != "X").select("number", "tid", "start_ns", pl.when(phase == "B").then("name"))
    repeated = pl.all_horizontal(pl.col("tid", "start_ns") == pl.col("tid", "start_ns").shift(-1)).fill_null(False)
    return changes.filter(~(pl.col("name").is_null() & repeated))


def _extract_value(key: str, pattern: str) -> pl.Expr:
    return pl.col("event").str.extract(rf'"{key}"\s*:\s*{pattern}')


def _skip_unused(events: pl.DataFrame, used: pl.Expr, reading: Reading) -> None:
    """An event that is of no use counts as one line. Other text is counted line by line."""
    line, event, number = pl.col("line"), pl.col("event"), pl.col("number")
    unused = events.filter(event.is_not_null() & ~used.fill_null(False))
    reading.skip(unused.select("number", line=event.str.replace_all(r"\s+", " ")))
    event = event.fill_null("")
    after = events.select(number, event, line=line.str.strip_prefix(event)).filter(~line.str.contains(_PUNCTUATION))
    after = after.select(
        first=number + event.str.count_matches("\n", literal=True), line=line.str.replace(_WRAPPING, "").str.split("\n")
    )
    numbers = pl.int_ranges("first", pl.col("first") + line.list.len())
    lines = after.select(number=numbers, line=line).explode("number", "line")
    reading.skip(lines.filter(~line.str.contains(_PUNCTUATION)))


def _note_name(text: str, process: Process, *, escaped: bool) -> None:
    """The gem writes names as they are. A tool that rewrote the file has escaped them."""
    found = (escaped and _parse_json_name(text)) or (
        (raw := re.match(_UNESCAPED_NAME, text)) and (int(raw[1]), int(raw[2]), raw[3])
    )
    if found and found[0] != _OS_VIEW_PID and process.pid in (None, found[0]):
        process.names[found[1]] = found[2]


def _parse_json_name(text: str) -> tuple[int, int, str] | None:
    try:
        # A tool that knows only floats writes a tid as 15478.0.
        event = json.loads(text, parse_float=lambda number: int(float(number)) if float(number).is_integer() else None)
    except ValueError:
        return None
    match event:
        case {"name": "thread_name", "pid": int(pid), "tid": int(tid), "args": {"name": str(name)}} if 0 <= tid < 2**63:
            return pid, tid, name.encode(errors="replace").decode()
    return None


def _cut_before_events(text: pl.Expr) -> pl.Expr:
    """An object that is no key's value is an event. No JSON string can hold the bare quotes of an object's start."""
    marked = text.str.replace_all(r'\{\s*"\w+"\s*:', _MARK + "$0").str.replace_all(rf":\s*{_MARK}", ": ")
    return marked.str.split(_MARK)


def _read_records(reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield each record as `line`, with the `number` of the line that it starts on. Lines may be of any length."""
    rest, line_ends = "", 0
    for piece in _read_pieces(reading):
        texts = pl.select(_cut_before_events(pl.lit(rest + piece)).explode().alias("line"))
        rest = texts["line"][-1]
        if len(rest) > limits.LINE_BYTES:
            raise reading.source.line_too_long()
        own_ends = pl.col("line").str.count_matches("\n", literal=True).cast(pl.Int64)
        yield texts.head(-1).select((own_ends.cum_sum() - own_ends + line_ends + 1).alias("number"), "line")
        line_ends += texts.head(-1).select(own_ends.sum()).item()
    reading.lines_read = line_ends + rest.count("\n") + (not rest.endswith("\n"))
    yield pl.DataFrame({"number": [line_ends + 1], "line": [rest]})


def _read_pieces(reading: Reading) -> Iterator[str]:
    """Cut before a brace, so that no character, line end or key is split."""
    rest = b""
    for block in reading.source.blocks():
        for start in range(0, len(block), _PIECE_BYTES):
            whole, brace, after = (rest + block[start : start + _PIECE_BYTES]).rpartition(b"{")
            rest = brace + after
            if len(rest) > limits.LINE_BYTES:
                raise reading.source.line_too_long()
            if whole:
                yield clean_lines(whole).decode()
    yield clean_lines(rest).decode()
