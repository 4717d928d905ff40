"""Reads a log's events without the commands around them, and makes synthetic lines in the shapes of real ones."""

import gzip
import io
import json
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.formats.detect import detect, find_other_streams
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Source
from tests.helpers import DATA


@dataclass
class Stream:
    events: pl.DataFrame
    reading: Reading

    def column(self, name):
        return self.events[name].to_list()

    def only(self, *names):
        (row,) = self.events.with_columns(pl.selectors.datetime().dt.strftime("%F %T%.3f")).rows(named=True)
        return {name: row.get(name) for name in names}


def captured(name):
    data = (DATA / name).read_bytes()
    return (gzip.decompress(data) if name.endswith(".gz") else data).decode().splitlines()


def streams_of(lines, *, chunk_bytes=None, end="\n", full=True, **options):
    """By the name of their format. With `chunk_bytes`, the lines come in many small batches."""
    data, options = ("\n".join(lines) + end).encode(), ReadOptions(keeps_requests=full, **options)
    formats, streams = [detect(Source("log", io.BytesIO(data)), options)], {}
    for format in formats:
        source = Source("log", io.BytesIO(data))
        if chunk_bytes:
            source.blocks = lambda: (data[at : at + chunk_bytes] for at in range(0, len(data), chunk_bytes))
        reading = Reading(source, options, full=full)
        events = pl.concat(list(format.read(reading)) or [pl.DataFrame()], how="diagonal_relaxed")
        formats += [] if streams else find_other_streams(reading)
        streams[format.name] = Stream(events.sort("number") if events.height else events, reading)
    return streams


def stream_of(lines, **options):
    (stream,) = streams_of(lines, **options).values()
    return stream


def id_of(number):
    return f"{number + 1:032x}"


def request(number=None, action="ShelvesController#show", ms=100, status="200 OK", parts="Views: 20.0ms", within=()):
    """Tagged with an id if it has a number."""
    lines = [
        'Started GET "/shelves/4" for 203.0.113.9 at 2026-01-01 09:00:00 +0900',
        f"Processing by {action} as HTML",
        *within,
        f"Completed {status} in {ms}ms ({parts})",
    ]
    return lines if number is None else [f"[{id_of(number)}] {line}" for line in lines]


def lograge(extra=""):
    fixed = "method=GET path=/shelves/4 format=html controller=ShelvesController action=show status=200"
    return f"{fixed} duration=100.25 view=5.00 db=10.00{extra}"


def compact(**keys):
    return json.dumps(keys, separators=(",", ":"))
