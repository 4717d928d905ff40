"""Reads one file, into summaries or into events. A Dask worker runs the same functions."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError, ReaderFault, UsageError
from rubyperf_analysis.formats.base import STREAMS, Format
from rubyperf_analysis.formats.detect import detect, find_other_streams, get_format
from rubyperf_analysis.kinds import KINDS, requests
from rubyperf_analysis.kinds.base import Summary, Tables, conform
from rubyperf_analysis.kinds.kind import Kind
from rubyperf_analysis.kinds.requests.records import Records
from rubyperf_analysis.kinds.requests.reducing import prepare_batches
from rubyperf_analysis.loading import request_logs, saved
from rubyperf_analysis.source.locate import Location, copy_stream
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import SIGNS_OF_DAMAGE, Caveat, Reading, list_caveats
from rubyperf_analysis.source.selection import Aspect
from rubyperf_analysis.source.stream import Progress, Source, open_source

_LACKING: dict[Aspect, str] = {
    "time": "times of that sort (dates, or seconds since its start)",
    "endpoint": "such endpoint",
    "thread": "threads",
    "pid": "process ids",
    "host": "host",
    "field": "fields of requests",
}


def reduce_file(location: Location, options: ReadOptions, progress: Progress | None = None) -> list[Summary]:
    """A capture gives a summary for each of its streams. A saved summary gives one for each file in it."""
    with open_source(location, progress) as source:
        if saved.is_saved(source.head()):
            return saved.read(source, options)
        format = get_format(location.stream) if location.stream else detect(source, options)
        if location.is_stream and format.stream in ("application", "jobs"):  # another stream may show later
            return reduce_file(copy_stream(location, source.blocks()), options)
        reading = _begin_reading(source, location, options, format)
        found, refusal = _try_stream(format, reading, location)
    for other in () if location.stream else find_other_streams(reading):
        if location.is_stream:
            lost = Caveat(location.name, f"It is also a {other.title}. To read those lines too, save it to a file.")
            found = [replace(each, caveats=(*each.caveats, lost)) for each in found]
            continue
        with open_source(location) as source:
            found += _try_stream(other, _begin_reading(source, location, options, other), location)[0]
    if refusal and not found:
        raise refusal
    return sorted(found, key=lambda each: STREAMS.index(get_format(each.format).stream or STREAMS[0]))


def _try_stream(format: Format, reading: Reading, location: Location) -> tuple[list[Summary], NoEventsError | None]:
    """One stream of a file may hold nothing whole, while another does."""
    try:
        return [_reduce_stream(format, reading, location)], None
    except NoEventsError as error:
        return [], error


def reduce_joined(source: Source, location: Location, options: ReadOptions) -> Summary:
    """Of many small files that `source` holds one after another."""
    format = detect(source, options)
    return _reduce_stream(format, replace(_begin_reading(source, location, options, format), is_joined=True), location)


def reduce_requests(requests: pl.DataFrame, like: Summary, location: Location, options: ReadOptions) -> Summary:
    """Of a few requests that were held back when their log was summed up in `like`."""
    format = replace(get_format(like.format), read=lambda _: iter([requests]))
    alone = replace(location, has_siblings=False, mended=None)
    reading = Reading(Source(location.name, io.BytesIO()), options, basis=like.basis, meta=like.meta)
    return replace(_reduce_stream(format, reading, alone), files=(), caveats=())


def _begin_reading(source: Source, location: Location, options: ReadOptions, format: Format) -> Reading:
    return Reading(
        source,
        options,
        full=format.kind == requests.KIND.name and options.keeps_requests,
        honoured=set(location.chosen.aspects if location.chosen else ()),
        left_out=location.left_out,
        marking=location.has_siblings and bool(KINDS[format.kind].span),
    )


def _reduce_stream(format: Format, reading: Reading, location: Location) -> Summary:
    kept = None
    with report_damage(reading, format):
        if format.kind == requests.KIND.name:
            tables, kept = request_logs.reduce(format.read(reading), reading, location)
        else:
            tables = KINDS[format.kind].reduce(_read_selection(format, reading), reading)
    return build_summary(format, reading, tables, kept)


def build_summary(format: Format, reading: Reading, tables: Tables, kept: request_logs.Leftovers | None) -> Summary:
    name = reading.source.name
    unselected = [
        Caveat(name, f"It records no {_LACKING[aspect]}, so it was not narrowed by {aspect}.", code="unselected")
        for aspect in sorted(reading.options.selection.aspects - reading.honoured)
    ]
    return Summary(
        kind=format.kind,
        format=format.name,
        tables=tables,
        basis=reading.basis,
        meta=reading.meta,
        files=(name,),
        lines_read=reading.lines_read,
        skipped_lines=reading.skipped_lines,
        partial=reading.partial or bool(reading.source.cuts),
        caveats=(*list_caveats(reading), *unselected),
        marks=reading.marks,
        kept=kept,
    )


def read_event_batches(location: Location, format: str, options: ReadOptions) -> Iterator[pl.DataFrame]:
    """Yield every event of one file, and at least one batch."""
    with _read_again(location, format, options) as (kind, reading, batches):
        yield pl.DataFrame(schema=kind.columns)
        for batch in kind.events(batches, reading):
            yield conform(batch, kind.columns)


def keeps_records(summary: Summary) -> bool:
    return summary.kind == requests.KIND.name and not summary.stored_diagnoses


def read_records(location: Location, format: str, options: ReadOptions) -> Records:
    records = Records(location.name)
    whole = replace(location, repeated=None)  # the request table tells for itself which record of a request to keep
    with _read_again(whole, format, replace(options, keeps_requests=True)) as (_, reading, batches):
        for batch in prepare_batches(batches, reading):
            records.add(batch)
    return records


def read_ids(location: Location, format: str, options: ReadOptions) -> pl.DataFrame:
    """Of every request of a log that has an id: see `request_logs.hash_ids`."""
    with _read_again(location, format, replace(options, keeps_requests=True)) as (_, _, batches):
        return pl.concat([pl.DataFrame(schema=request_logs.IDS), *map(request_logs.hash_ids, batches)])


@contextlib.contextmanager
def _read_again(
    location: Location, format_name: str, options: ReadOptions
) -> Iterator[tuple[Kind, Reading, Iterator[pl.DataFrame]]]:
    with open_source(location) as source:
        if saved.is_saved(source.head()):
            raise UsageError(f"{location.name}: a saved summary keeps no events. Name the capture itself.")
        format = get_format(format_name)
        reading = Reading(source, options, full=True, left_out=location.left_out)
        with report_damage(reading, format):
            batches = _read_selection(format, reading)
            is_of_requests = format.kind == requests.KIND.name
            yield (
                KINDS[format.kind],
                reading,
                request_logs.apply_edits(batches, location) if is_of_requests else batches,
            )


def _read_selection(format: Format, reading: Reading) -> Iterator[pl.DataFrame]:
    return (
        KINDS[format.kind].select(format.read, reading) if reading.options.selection.aspects else format.read(reading)
    )


@contextlib.contextmanager
def report_damage(reading: Reading, format: Format) -> Iterator[None]:
    try:
        yield
    except SIGNS_OF_DAMAGE as error:
        detail = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        way_out = "Capture it again. If the file is sound, this is a bug in rubyperf: please report it."
        raise ReaderFault(reading.source.name, f"cannot be read as {format.title} ({detail})", way_out) from error
