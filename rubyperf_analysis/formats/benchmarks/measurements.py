"""What the readers of benchmark and load-tool output share."""

import json
import math
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.pastes import Pasted, find_side, split_remark, tell_apart
from rubyperf_analysis.kinds.timings import COLUMNS, SIDES
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

UNLABELLED = "real"
"""The name of a measurement that the tool gave none."""
LET_IT_FINISH = "Let the benchmark finish, and save all of its output."
NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
"""Bounded, so that no pattern is slow and no value overflows."""
COUNT = r"\d{1,15}"

_SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_LONGEST_LINE = 8192
_LINES_KEPT = 10_000
"""Of the unused lines, which may prove to be headings."""
_LARGEST_NUMBER = 1e18
"""In JSON. A larger one, or the inverse of one, would overflow in a sum or a rate."""
_BETWEEN_ENTRIES = Regex(r"[\s,]*")


@dataclass
class Measurement:
    """One event of the timings kind, filled in as its lines are read."""

    name: str
    mean_s: float | None = None
    stddev_s: float | None = None
    samples: int | None = None
    grain_s: float | None = None
    iterations: int | None = None
    total_s: float | None = None
    per_second: float | None = None
    p50_s: float | None = None
    p90_s: float | None = None
    p95_s: float | None = None
    p99_s: float | None = None
    max_s: float | None = None
    errors: int | None = None
    user_s: float | None = None
    system_s: float | None = None
    calls: int | None = None
    code: str | None = None
    side: int | None = None
    paired_name: str | None = None

    def set_percentile(self, percent: float, value_s: float) -> None:
        """Keep it, if it is one that has a column."""
        column = "max_s" if percent == 100 else f"p{percent:g}_s"
        if column in COLUMNS:
            setattr(self, column, value_s)


def time_once(name: str, time_s: float, grain_s: float, **more: Any) -> Measurement:
    return Measurement(name, mean_s=time_s, grain_s=grain_s, iterations=1, total_s=time_s, **more)


def build_batch(found: Sequence[Measurement], reading: Reading, cause: str, way_out: str) -> pl.DataFrame:
    """The file's one batch. The cause and the way out are for a file that held no measurement."""
    if not found:
        raise NoEventsError(reading.source.name, cause, way_out)
    # Tools round small spreads to zero, and print zero for a single sample.
    spread = pl.when(pl.col("stddev_s") > 0)
    batch = pl.DataFrame([vars(each) for each in found], schema={**COLUMNS, **SIDES})
    return batch.with_columns(spread.then("stddev_s"), spread.then("samples"))


def parse_seconds(number: str, unit: str = "s") -> float:
    # Rounded so that 7 ms is the same float as 0.007.
    return float(f"{float(number.replace(',', '.')) * _SECONDS_PER[unit]:.14g}")


def convert_milliseconds(column: str) -> pl.Expr:
    # Rounded, because Polars divides by multiplying.
    return (pl.col(column).cast(pl.UInt32, strict=False) / 1000).round(3)


def find_grain(number: str, unit: str = "s") -> float:
    """The worth of a printed number's last digit."""
    decimals = number.replace(",", ".").partition(".")[2]
    return parse_seconds(f"1e-{len(decimals)}", unit)


def find_head_lines(head: Head, *marks: str) -> Iterator[str]:
    """The head's lines that hold one of the marks, stripped. Most heads hold none, and cost one scan for each."""
    if present := [mark for mark in marks if mark in head.text]:
        is_marked = re.compile("|".join(map(re.escape, present))).search
        lines = filter(is_marked, map(str.strip, head.text.split("\n")))
        yield from (line for line in lines if len(line) <= _LONGEST_LINE)


class ReportLines:
    """The stripped lines of a report, less any remark typed beside them. Unused ones count as skipped."""

    def __init__(self, reading: Reading, *, is_code: bool = False) -> None:
        self._reading, self._is_code = reading, is_code
        self._unused: dict[int, str] = {}
        self._noted: list[tuple[Measurement, int, str]] = []
        self._remark = ""
        self.number = 0
        self.may_be_cut = False
        """The current line is the last, and has no line end."""

    def __iter__(self) -> Iterator[str]:
        for batch in self._reading.lines():
            self.may_be_cut = batch.unterminated
            for self.number, line in batch.frame.iter_rows():
                if stripped := line.strip():
                    self._unused[self.number] = stripped
                    if len(stripped) <= _LONGEST_LINE:
                        own, self._remark = split_remark(stripped, is_code=self._is_code)
                        yield own
            if len(self._unused) > _LINES_KEPT:
                lines = list(self._unused.items())
                self._reading.skip(lines[:-_LINES_KEPT])
                self._unused = dict(lines[-_LINES_KEPT:])
        self._name_by_headings()
        self._reading.skip(list(self._unused.items()))

    def use(self, number: int | None = None) -> None:
        """Mark a line, by default the current one, as understood."""
        self._unused.pop(number or self.number, None)

    def note(self, result: Measurement) -> Measurement:
        """Mark the current line as that of a result, which the end of the text may rename after its heading."""
        self._noted.append((result, self.number, self._remark))
        return result

    def _name_by_headings(self) -> None:
        unused, pasted, start = list(self._unused.items()), [], 0
        for result, number, remark in self._noted:
            end = bisect(unused, (number, ""))
            above = [*unused[start:end], *([(number, remark)] if find_side(remark) is not None else [])]
            pasted.append(Pasted(name=result.name, time_s=result.mean_s, spread_s=result.stddev_s or 0, above=above))
            start = end
        for number in tell_apart(pasted):
            self.use(number)
        for (result, _, _), each in zip(self._noted, pasted, strict=True):
            result.name = f"{each.name} (part {each.step})" if each.step else each.name
            result.side, result.paired_name = each.side, each.paired_name


def sniff_json(start: str, opening: Regex[str], *keys: str) -> Match:
    has_keys = all(re.search(rf'(?<!\\)"{key}"\s*:', start) for key in keys)
    return Match.SURE if has_keys and opening.search(start) else Match.NO


def read_json_entries(reading: Reading, opening: Regex[str]) -> Iterator[dict[str, Any]]:
    """Yield the objects of each list that `opening` leads into, so that a cut file still gives its whole ones."""
    text, decoder, position = reading.source.text(), json.JSONDecoder(), 0
    outside = []
    while found := opening.search(text, position):
        outside.append((position, text[position : found.start()]))
        position = found.end()
        while not text.startswith("]", position):
            try:
                entry, position = decoder.raw_decode(text, position)
            except (RecursionError, ValueError):
                entry = None
            if not isinstance(entry, dict):
                reading.warn("The JSON is cut or damaged; only the results before that point were read.", partial=True)
                return
            yield entry
            gap = _BETWEEN_ENTRIES.match(text, position)
            position = gap.end() if gap else position
    line, counted_to = 1, 0
    for start, part in (*outside, (position, text[position:])):
        line, counted_to = line + text.count("\n", counted_to, start), start
        reading.skip([(line + index, each.lstrip("[]{}, \t")) for index, each in enumerate(part.split("\n"))])


def check_number(value: object) -> float | None:
    """A measured value, or None for anything else that damaged JSON may hold."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < _LARGEST_NUMBER:
        return float(value) if value == 0 or math.isfinite(_LARGEST_NUMBER / value) else None
    return None


def clean_name(value: object) -> str:
    """JSON can spell half a character, which no table can hold."""
    return ("" if value is None else str(value)).encode(errors="replace").decode().strip() or UNLABELLED
