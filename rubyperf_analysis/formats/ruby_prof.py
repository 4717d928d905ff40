"""ruby-prof's reports: the flat and graph tables, and the call stack as HTML or as text.

result = RubyProf::Profile.profile { work }
RubyProf::FlatPrinter.new(result).print(File.open("flat.txt", "w"))

The tables of FlatPrinter and GraphPrinter, with one part for each thread.

Measure Mode: wall_time
Total: 4.473027
 %self      total      self      wait     child     calls  name                location
  0.28      0.050     0.012     0.000     0.038      406  *Array#map
 99.00%   0.10%     4.427     0.004     0.000     4.423     1     Report#build    orders.rb:11

The call trees of CallStackPrinter, as HTML or as copied from a browser, and of CallInfoPrinter.

<span>96.7% (97.7%) <a href="file:///app/orders.rb#28">Report#orders_of</a> [400 calls, 400 total]</span>
96.7% (97.7%) Report#orders_of [400 calls, 400 total]           a browser may drop the indent
    Report#build (tt:4.43, st:0.00, wt:0.00, ct:4.43, call:1, )

A call is counted in its caller's own cost if the report left it out for being small.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.pastes import split_remark
from rubyperf_analysis.kinds.base import integers
from rubyperf_analysis.kinds.profile.reducing import second_report_error
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_MODES = {
    "wall_time": ("wall", "ns", 1e9),
    "process_time": ("cpu", "ns", 1e9),
    "cpu_time": ("cpu", "ns", 1e9),
    "allocations": ("object", "allocations", 1.0),
    "memory": ("memory", "bytes", 1.0),
}
_PARTS = 1e6
"""The weight of one printed unit where the mode is unknown."""
_DISTORTS = "ruby-prof times every call, which makes small methods that are called often look slower than they are."

_N = r"\d{1,15}\.\d{1,20}"
_HEADING = Regex(r"%self\s+total\s+self\s+wait\s+child\s+calls")
_ROW = Regex(
    rf"(?:{_N}% )?(?P<percent>{_N})%? (?P<total>{_N}) (?P<own>{_N}) {_N} {_N} \d+ \*? ?(?P<name>\S+(?: in \S+)?)"
    r"(?: (?P<file>\S.*?)(?::(?P<line>\d{1,9}))?)?"
)
_FIELD = Regex(rf"Measure Mode: (?P<mode>\w+)|Total(?: Time)?: (?P<total>{_N})|Thread ID: (?P<thread>\d+)")
_OTHER_LINES = Regex(
    rf"(?:Fiber ID|Sort by):.*|-+|{_N} {_N} {_N} {_N} \d+/\d+ .*"
    r"|\* .*|Columns are:|\S+ - .*|The interpretation.*"
)
_WHOLE_TABLE_SHARE = 0.99
"""The table rounds its costs, so rows that add up to this share of the total are all there."""
_COARSE_TOTAL = 10
"""Costs have three decimals and shares four, so below this total a share is the finer of the two."""

_COST = r"\d{1,12}\.\d{1,20}"
_SHARES = Regex(
    rf'(?P<indent>[\s*+-]*)(?:<span>\s*)?(?P<cost>{_COST})% \((?P<of_caller>{_COST})%\) (?:<a href="(?:\w+://)?'
    r'(?P<file>[^"#]*)#?(?P<line>\d{0,9})">)?(?P<name>.+?)(?:</a>)? \[\d+ calls(?:, \d+ total)?\]'
)
_TIMES = Regex(rf"(?P<indent> *)(?P<name>\S.*) \(tt:(?P<cost>{_COST}), st:{_COST}, .*\)")
_THREAD = Regex(rf"Thread: \d+.* \((?P<share>{_COST})% ~ ")
_HEADER = Regex(r"-+|(?:Thread ID|Fiber ID|Total Time|Sort by):.*")
_ROUNDING_PERCENT = 0.011

_PRINT = 'RubyProf::{}.new(RubyProf::Profile.profile {{ work }}).print(File.open("{}", "w"))'
_PRINT_STACK = _PRINT.format("CallStackPrinter", "stack.html")


def _note_mode(reading: Reading, mode: str | None) -> float:
    """Note the mode, and return the weight of one printed unit. Without a mode, only the shares mean anything."""
    basis, unit, scale = _MODES.get(mode or "", ("", "", _PARTS))
    reading.basis = basis
    if unit:
        reading.meta["weight_unit"] = unit
    if unit in ("ns", ""):
        reading.meta["notes"] = [_DISTORTS]
    return scale


@dataclass
class _Thread:
    total: float | None = None
    rows: list[re.Match[str]] = field(default_factory=list)

    def find_total(self) -> float:
        """A paste may lack the header. Its largest row then tells the total."""
        top = max(self.rows, key=lambda row: float(row["percent"]))
        return self.total or float(top["own"]) * 100 / (float(top["percent"]) or 100)


def _sniff_table(head: Head) -> Match:
    return Match.SURE if "%self" in head.text and _HEADING.search(head.text) else Match.NO


def _read_table(reading: Reading) -> Iterator[pl.DataFrame]:
    mode, threads = _parse_table(reading)
    if not threads:
        raise NoEventsError(reading.source.name, "this ruby-prof report lists no method", "Save all of its output.")
    scale, rows = _note_mode(reading, mode), []
    for thread in threads:
        whole = thread.find_total()
        for row in thread.rows:
            own = float(row["percent"]) / 100 * whole if whole < _COARSE_TOTAL else float(row["own"])
            total = min(max(float(row["total"]), own), whole)
            rows.append((row["name"], row["file"], int(row["line"] or 0), round(own * scale), round(total * scale)))
    schema = {"name": pl.String, "file": pl.String, **integers("first_line", "self_weight", "total_weight")}
    table = pl.DataFrame(rows, schema, orient="row")
    weight = round(sum(thread.find_total() for thread in threads) * scale)
    yield table.select("name", "file", "first_line")
    yield table.select("self_weight", "total_weight").with_row_index("frame")
    yield pl.DataFrame(
        {"weight": [weight], "abridged": int(float(table["self_weight"].sum()) < _WHOLE_TABLE_SHARE * weight)}
    )


def _parse_table(reading: Reading) -> tuple[str | None, list[_Thread]]:
    modes, ids, threads, unused = set(), set(), [_Thread()], []
    for number, line in reading.numbered_lines():
        text, _ = split_remark(" ".join(line.split()))
        if row := _ROW.fullmatch(text):
            threads[-1].rows.append(row)
        elif _HEADING.search(text):
            threads += [_Thread()] if threads[-1].rows else []
        elif found := _FIELD.fullmatch(text):
            modes |= {found["mode"]} - {None}
            if found["total"]:
                threads.append(_Thread(float(found["total"])))
        elif text.startswith("Fiber ID:") and text in ids:
            raise second_report_error(reading, "ruby-prof", number)
        elif text.startswith("Fiber ID:"):
            ids.add(text)
        elif not _OTHER_LINES.fullmatch(text):
            unused.append((number, line))
    if len(modes) > 1:
        raise reading.error("holds ruby-prof reports of several modes", "Save each in a file of its own.")
    reading.skip(unused)
    return next(iter(modes), None), [thread for thread in threads if thread.rows]


@dataclass
class _Call:
    name: str
    file: str | None
    line: int
    depth: int
    cost: float
    own: float
    stack: list[int]


def _sniff_tree(head: Head) -> Match:
    if "ruby-prof call tree" in head.text:
        return Match.SURE
    lines = head.text.split("\n")[:200] if " calls" in head.text or "(tt:" in head.text else []
    return Match.SURE if any(_SHARES.match(line[:500]) or _TIMES.match(line[:500]) for line in lines) else Match.NO


def _read_tree(reading: Reading) -> Iterator[pl.DataFrame]:
    calls = _parse_tree(reading)
    if not calls:
        raise NoEventsError(reading.source.name, "this ruby-prof report lists no call", "Save all of its output.")
    scale = _note_mode(reading, None)
    names = [(call.name, call.file, call.line) for call in calls]
    yield pl.DataFrame(names, schema={"name": pl.String, "file": pl.String, "first_line": pl.Int32}, orient="row")
    yield pl.DataFrame({"stack": [each.stack for each in calls], "weight": [round(each.own * scale) for each in calls]})


def _parse_tree(reading: Reading) -> list[_Call]:
    is_html = "<html" in reading.source.head().text
    calls: list[_Call] = []
    callers: list[_Call] = []
    nesting, thread_share, unused = 0, 1.0, []
    for number, line in reading.numbered_lines():
        if thread := _THREAD.search(line):
            thread_share, callers = float(thread["share"]) / 100, []
        elif found := _SHARES.match(line) or _TIMES.fullmatch(line):
            fields, cost = found.groupdict(), float(found["cost"]) * thread_share
            name, depth = html.unescape(found["name"]) if is_html else found["name"], nesting or len(found["indent"])
            while callers and not _is_caller(callers[-1], depth, cost, fields.get("of_caller")):
                callers.pop()
            stack = [*(callers[-1].stack if callers else ()), len(calls)]
            if callers:
                callers[-1].own = max(callers[-1].own - cost, 0)
            call = _Call(name, fields.get("file") or None, int(fields.get("line") or 0), depth, cost, cost, stack)
            calls.append(call)
            callers.append(call)
        elif not is_html and not _HEADER.fullmatch(line.strip()):
            unused.append((number, line))
        nesting += line.count("<ul") - line.count("</ul>") if is_html else 0
    reading.skip(unused)
    return calls


def _is_caller(call: _Call, depth: int, cost: float, of_caller: str | None) -> bool:
    """Without indents, the caller is the one of which this call is the stated share."""
    if depth != call.depth or depth or of_caller is None:
        return call.depth < depth
    fits = abs(call.cost * float(of_caller) / 100 - cost) <= 2 * _ROUNDING_PERCENT
    return fits and cost <= call.own + 10 * _ROUNDING_PERCENT


FORMATS = (
    Format("ruby-prof", "profile", "ruby-prof", _PRINT.format("FlatPrinter", "flat.txt"), _sniff_table, _read_table),
    Format("ruby-prof-stack", "profile", "ruby-prof call stack", _PRINT_STACK, _sniff_tree, _read_tree),
)
