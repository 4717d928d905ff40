"""Reads a tracer's output, be it a table, a raw trace or both (-C)."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.tracers.calls import Clock, Parser
from rubyperf_analysis.formats.tracers.lines import Sifter
from rubyperf_analysis.formats.tracers.peers import Peers
from rubyperf_analysis.formats.tracers.repeats import Batch, merge_repeats
from rubyperf_analysis.formats.tracers.screen import Screen, find_narrow_screen
from rubyperf_analysis.formats.tracers.syntax import PREFIX, Dialect, find_thread
from rubyperf_analysis.formats.tracers.table import Tables
from rubyperf_analysis.kinds.calls import RECOUNT
from rubyperf_analysis.source.ahead import run_ahead
from rubyperf_analysis.source.reading import Lines, Reading

_NO_LINES = {"number": pl.UInt32, "line": pl.String}
_MENDED_AT_ONCE = 50_000
_STARTS_PROCESS = rf"{PREFIX}execve\("
_CUT_AT_EDGE = (
    "The lines were cut at {} columns. Every call is counted, but errors, paths and times beyond that are lost. "
    "Save the trace with -o FILE to keep them."
)
_NOTHING_TRACED = {
    "strace": "No call returned while it was traced. Check the -e filter, and add -f to follow threads.",
    "ltrace": "No call was traced. Ruby may be built without PLT calls: name functions, as in `-L -x tzset+mktime`.",
}


def read_tracer(dialect: Dialect, reading: Reading) -> Iterator[pl.DataFrame]:
    reading.meta["level"] = dialect.level
    start = reading.source.head().text
    if screen := find_narrow_screen(dialect, start):
        start = "\n".join(line for _, line in screen.mend(enumerate(start.split("\n"))))
    sifter = Sifter(dialect, reading, start, is_cut=bool(screen and not screen.wraps))
    parser = Parser(dialect, full=reading.full)
    traced = 0
    events = []
    for lines in run_ahead(_sift_batches(dialect, sifter, screen, reading)):
        calls = parser.parse(lines)
        traced += int(calls["calls"].sum())
        if reading.full:
            events.append(calls)  # held back, in case they prove to be the program's output above a table
        else:
            yield calls
    tables = sifter.tables
    if not (sifter.saw_trace or tables.found):
        way_out = f"Capture again with `{dialect.tool} -f -o FILE`, and let it end or stop it with Ctrl-C."
        raise NoEventsError(reading.source.name, f"holds no call that {dialect.tool} traced or counted", way_out)
    if tables.found or find_thread(sifter.first_call) is not None or re.match(_STARTS_PROCESS, sifter.first_call):
        reading.meta["whole_trace"] = True
    if sifter.ending.died:
        reading.meta["died"] = sifter.ending.died
    if tables.found and (tables.whole or tables.calls >= traced):
        reading.basis = "table"
        tables.warn()
        yield from _prefer_table(tables, traced, events, reading)
    else:
        reading.basis, reading.meta["clock"] = "raw trace", "wall"
        # With no call at all, the columns still say what this trace would have shown.
        yield from events or [parser.parse(pl.DataFrame(schema=_NO_LINES))]
    if not (traced or tables.calls):
        reading.warn(_NOTHING_TRACED[dialect.tool])


def _mend_lines(screen: Screen, reading: Reading) -> Iterator[Lines]:
    if not screen.wraps:
        reading.warn(_CUT_AT_EDGE.format(screen.width))
    lines = screen.mend(reading.numbered_lines())
    while batch := list(islice(lines, _MENDED_AT_ONCE)):
        yield Lines(pl.DataFrame(batch, schema=_NO_LINES, orient="row").sort("number"), unterminated=False)


def _sift_batches(dialect: Dialect, sifter: Sifter, screen: Screen | None, reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield whole lines of calls for the parser. Those that stand for their repeats come in batches of their own."""
    batches = _mend_lines(screen, reading) if screen else reading.lines()
    can_merge = not (reading.full or dialect.nests)
    peers = Peers() if dialect.level == "system" and sifter.is_timed else None
    clock = Clock()
    stamps: list[pl.DataFrame] = []
    for batch in merge_repeats(batches, sifter.is_usual) if can_merge else map(Batch.unmerged, batches):
        rest = batch.rest
        lines = sifter.keep_calls(replace(rest, frame=peers.add_peers(rest.frame, batch.for_peers)) if peers else rest)
        if reading.full:
            # A mended line can begin in an earlier batch, on that batch's last line with a time.
            stamps = [pl.concat([*(earlier.tail(8) for earlier in stamps), clock.read_stamps(rest.frame)])]
            lines = lines.join(stamps[0], on="number", how="left", maintain_order="left")
        if lines.height:
            yield lines
        if batch.repeats.height:
            sifter.saw_trace = True
            yield batch.repeats.with_columns(peer=pl.lit(None, pl.String)) if peers else batch.repeats
    sifter.finish()


def _prefer_table(tables: Tables, traced: int, events: list[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    """-C prints the same calls twice. The table gives the sums, and the trace gives paths and events."""
    if traced and traced != tables.calls:
        reading.warn(f"The table counts {tables.calls:,} calls and the lines around it {traced:,}. The table was used.")
    if reading.full:
        yield from events if traced and traced >= tables.calls / 2 else [tables.rows()]
    else:
        yield tables.rows().with_columns(pl.lit(True).alias(RECOUNT))
