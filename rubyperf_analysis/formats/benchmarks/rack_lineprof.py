"""rack-lineprof's report, which it logs once for each profiled request.

curl 'http://127.0.0.1:3000/items?lineprof=app/'

[Rack::Lineprof] ===============================================================
app/jobs.rb
               |   8    def self.list(range)            context
  12.7ms  3604 |   9      range.map { |i| i }           wall time, calls made, line number, source
              .......
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import COUNT, NUMBER, Measurement, ReportLines
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_BANNER = Regex(r"\[Rack::Lineprof\] =+$")
# Early versions print no calls.
_ROW = Regex(rf"(?:(?P<ms>{NUMBER})ms\s++(?:(?P<calls>{COUNT})\s++)?)?\|\s*+(?P<line>\d{{1,9}})(?:\s(?P<code>.*))?")
_LOGGER_PREFIX = Regex(r"[DIWEF], \[[^\]]*\]\s+[A-Z]+ -- [^:]*:")
_GAP = "......."


def _build_measurement(file: str, row: re.Match[str]) -> Measurement:
    time_s, grain_s = shared.parse_seconds(row["ms"], "ms"), shared.find_grain(row["ms"], "ms")
    calls, code = int(row["calls"]) if row["calls"] else None, " ".join((row["code"] or "").split())
    return shared.time_once(f"{file}:{int(row['line'])}", time_s, grain_s, calls=calls, code=code)


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    found = []
    file, last_line = "", 0
    above: tuple[int, str] | None = None
    text = ReportLines(reading, is_code=True)
    for line in text:
        if row := _ROW.fullmatch(line):
            # A path has no spaces, as a rule. Other text between rising line numbers is the log's own.
            if above and (not file or int(row["line"]) <= last_line or " " not in above[1]):
                file = above[1]
                text.use(above[0])
            last_line, above = int(row["line"]), None
            if row["ms"]:
                found.append(_build_measurement(file or "?", row))
        elif _BANNER.search(line):
            file, above = "", None
        elif line != _GAP and not _LOGGER_PREFIX.fullmatch(line):
            above = above if line.startswith(("```", "~~~")) else (text.number, line)
            continue
        text.use()
    way_out = "Check that the pattern in ?lineprof= matches your files, and copy the whole report from the log."
    yield shared.build_batch(found, reading, "this holds no line timed by rack-lineprof", way_out)


def _sniff(head: Head) -> Match:
    if any(map(_BANNER.search, shared.find_head_lines(head, "[Rack::Lineprof] ="))):
        return Match.SURE
    rows = filter(None, map(_ROW.fullmatch, shared.find_head_lines(head, "ms ")))
    return Match.PLAUSIBLE if any(row["calls"] and row["code"] for row in rows) else Match.NO


_CAPTURE = "curl 'http://127.0.0.1:3000/items?lineprof=app/', then copy the report from the application's log"
FORMAT = Format("rack-lineprof", "timings", "rack-lineprof", _CAPTURE, _sniff, _read)
