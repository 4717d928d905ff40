"""Ruby's Benchmark: `bm`, `bmbm` and `measure`.

ruby bench.rb > bm.txt

Rehearsal ------------------------------------------          not counted, up to its total
sort     0.112229   0.007242   0.119471 (  0.134352)
--------------------------------- total: 0.119471sec
             user     system      total        real
sort     0.113530   0.000000   0.113530 (  0.201121)
  0.000638   0.000080   0.000718 (  0.026826)                 no label
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import UNLABELLED, ReportLines
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head

_LINES_PER_RESULT = 4
"""At most, in a long file that holds nothing else: a rehearsal and the headers take the other lines."""
_TIME = r"\d{1,5}\.\d{6}"
# From 100 seconds on, the first column touches the label.
_RESULT = Regex(rf"((?<!\S){_TIME}|\d{{3}}\.\d{{6}})\s++({_TIME})\s++{_TIME}\s++\(\s*+({_TIME})\)$")
_ENDING = Regex(r"\.\d{6}\)")
_HEADER = Regex(r"user\s++system\s++total\s++real")
_REHEARSAL = Regex(r"Rehearsal -+")
_REHEARSAL_END = Regex(rf"-+ total: {_TIME}sec")


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    found = []
    rehearsing = in_table = False
    unlabelled = rehearsed = 0
    text = ReportLines(reading)
    for line in text:
        if result := _RESULT.search(line):
            rehearsed += 1 if rehearsing else -1
            if not rehearsing:
                name = line[: result.start()].strip()
                # The reports of one table are different blocks, even without labels.
                unlabelled += in_table and not name
                name = name or (f"{UNLABELLED} #{unlabelled}" if unlabelled > 1 else UNLABELLED)
                cpu = {"user_s": float(result[1]), "system_s": float(result[2])}
                found.append(text.note(shared.time_once(name, float(result[3]), shared.find_grain(result[3]), **cpu)))
        elif _HEADER.fullmatch(line):
            rehearsing, in_table, unlabelled = False, True, 0
        elif _REHEARSAL.fullmatch(line):
            rehearsing, rehearsed = True, 0
        elif _REHEARSAL_END.fullmatch(line):
            if not rehearsing and not in_table:  # pasted without its first line
                rehearsed, found = len(found), []
            rehearsing = False
        else:
            continue
        text.use()
    if rehearsed > 0:
        reading.warn("A block was rehearsed but has no result, so the output is cut.", partial=True)
    cause = "this holds only the rehearsal of Benchmark.bmbm" if rehearsed else "this holds no result of Benchmark"
    yield shared.build_batch(found, reading, cause, shared.LET_IT_FINISH)


def _sniff(head: Head) -> Match:
    """Never sure, because a traced program may print such lines. Amid long output, a tracer's table may yet follow."""
    lines = shared.find_head_lines(head, "(") if _ENDING.search(head.text) else ()
    results = sum(1 for line in lines if line.endswith(")") and _RESULT.search(line[-80:]))
    enough = head.text.count("\n") // _LINES_PER_RESULT if len(head.data) == HEAD_BYTES else 0
    return Match.PLAUSIBLE if results > enough else Match.NO


FORMAT = Format("benchmark", "timings", "Ruby's Benchmark", "ruby bench.rb > bm.txt", _sniff, _read)
