"""The gvl-tracing gem, 0.1 to 1.7: `GvlTracing.start("trace.json")`, then `GvlTracing.stop`.

The file is a Chrome trace, but often not JSON. Each change of state is a nameless end and a begin:

    [
      {"ph": "E", "pid": 16779, "tid": 2, "ts": 480.650000},
      {"ph": "B", "pid": 16779, "tid": 2, "ts": 480.650000, "name": "wants_gvl"},
      {"ph": "B", "pid": 0, "tid": 16710, "ts": 542.595000, "name": "Thread 1 (b)"},       the OS view repeats time
      {"ph": "M", "pid": 16779, "tid": 1, "name": "thread_name", "args": {"name": "say "hi""}},    never escaped
      {"ph": "B", "pid": 16779, "tid": 4, "ts": 455080.573000, "name": "[                   torn by a fork
      {"ph": "B", "pid": 16779, "tid": 2, "ts": 345                                         cut by a signal

`events` finds and parses the events however they are laid out, and `slices` pairs them up.
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.gvl_tracing.events import Process, read_changes
from rubyperf_analysis.formats.gvl_tracing.slices import batches_of
from rubyperf_analysis.source.ahead import ahead
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_EVENT = r'"ph"\s*:\s*"[BEMX]"'
_OWN_NAME = r'"name"\s*:\s*"(?:started_tracing"|wants_gvl"|Ruby threads view)'


def sniff(head: Head) -> Match:
    """Other tools write Chrome traces too, so it takes a name that only this gem uses."""
    ours = '"ph"' in head.text and re.search(_EVENT, head.text) and re.search(_OWN_NAME, head.text)
    return Match.SURE if ours else Match.NO


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    process = Process()
    reading.source.largest_chunk //= 2  # as fast here, in a quarter less memory
    return batches_of(ahead(read_changes(reading, process)), process, reading)


FORMAT = Format(
    name="gvl-tracing",
    kind="timeline",
    title="gvl-tracing trace",
    capture='require "gvl-tracing"; GvlTracing.start("trace.json"); ...; GvlTracing.stop',
    sniff=sniff,
    read=read,
)
