"""Reads one file, into summaries or into events. A Dask worker runs the same functions."""

import contextlib
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.errors import ReaderFault, UsageError
from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.detect import detect
from rubyperf_analysis.kinds import KINDS
from rubyperf_analysis.kinds.base import Summary, conform
from rubyperf_analysis.kinds.requests.records import Records
from rubyperf_analysis.kinds.requests.reducing import prepared
from rubyperf_analysis.loading import saved
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat, Reading, caveats_of
from rubyperf_analysis.source.selection import Aspect
from rubyperf_analysis.source.stream import Progress, Source, open_source

_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


_LACKING: dict[Aspect, str] = {
    "time": "times of that sort (dates, or seconds since its start)",
    "endpoint": "such endpoint",
    "thread": "threads",
    "pid": "process ids",
}


def reduce_file(location: Location, options: ReadOptions, progress: Progress | None = None) -> list[Summary]:
    """A capture gives one summary. A saved summary gives one for each file in it."""
    with open_source(location, progress) as source:
        if saved.is_saved(source.head()):
            return saved.read(source, options)
        return [reduce_source(source, location, options)]


def reduce_source(source: Source, location: Location, options: ReadOptions, *, is_joined: bool = False) -> Summary:
    format = detect(source, options)
    kind = KINDS[format.kind]
    reading = Reading(source, options, left_out=location.left_out, marking=location.has_siblings and bool(kind.span))
    reading.is_joined = is_joined
    with _reporting_damage(reading, format):
        tables = kind.reduce(_selected(format, reading), reading)
    unselected = [
        Caveat(
            location.name, f"It records no {_LACKING[aspect]}, so it was not narrowed by {aspect}.", code="unselected"
        )
        for aspect in sorted(options.selection.aspects - reading.honoured)
    ]
    return Summary(
        kind=format.kind,
        format=format.name,
        tables=tables,
        basis=reading.basis,
        meta=reading.meta,
        files=(location.name,),
        lines_read=reading.lines_read,
        skipped_lines=reading.skipped_lines,
        partial=reading.partial or bool(source.cuts),
        caveats=(*caveats_of(reading), *unselected),
        marks=reading.marks,
    )


def event_batches(location: Location, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yield every event of one file, and at least one batch."""
    with open_source(location) as source:
        if saved.is_saved(source.head()):
            raise UsageError(f"{location.name}: a saved summary keeps no events. Name the capture itself.")
        format = detect(source, options)
        kind = KINDS[format.kind]
        reading = Reading(source, options, full=True, left_out=location.left_out)
        yield pl.DataFrame(schema=kind.columns)
        with _reporting_damage(reading, format):
            for batch in kind.events(_selected(format, reading), reading):
                yield conform(batch, kind.columns)


def read_records(location: Location, options: ReadOptions) -> Records:
    records = Records(location.name)
    with open_source(location) as source:
        format, reading = detect(source, options), Reading(source, options, full=True, left_out=location.left_out)
        with _reporting_damage(reading, format):
            for batch in prepared(format.read(reading), reading):
                records.add(batch)
    return records


def _selected(format: Format, reading: Reading) -> Iterator[pl.DataFrame]:
    return (
        KINDS[format.kind].select(format.read, reading) if reading.options.selection.aspects else format.read(reading)
    )


@contextlib.contextmanager
def _reporting_damage(reading: Reading, format: Format) -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        detail = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        way_out = "Capture it again. If the file is sound, this is a bug in rubyperf: please report it."
        raise ReaderFault(reading.source.name, f"cannot be read as {format.title} ({detail})", way_out) from error
