"""The warnings and errors of every text log of an incident, in one table and on one clock."""

from collections.abc import Iterator, Sequence

import polars as pl

from rubyperf_analysis.formats import messages
from rubyperf_analysis.formats.host import HEROKU_METRICS
from rubyperf_analysis.kinds.messages import COLUMNS
from rubyperf_analysis.kinds.selecting import Window
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.hosts import name_hosts
from rubyperf_analysis.loading.readings import find_utc_offsets
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import open_source

_LOG_KINDS = ("requests", "messages")
_RESULT = ("time", "host", "pid", "file", "line", "request_id", "writer", "pattern", "exception", "peer", "topic")


def read_all_messages(captures: Sequence[Capture]) -> pl.DataFrame:
    """One row for each message, by file and line. A message without a `time` is kept whatever time was chosen.

    `topic` holds the values of `Topic`. `pid` is the process that the message is about, such as the worker that
    booted, or else the one that wrote it.
    """
    logs = {
        location.name: (location, capture.options)
        for capture in captures
        if not capture.is_saved
        and not _holds_only_requests(capture)
        and (capture.summary.kind in _LOG_KINDS or capture.summary.format == HEROKU_METRICS.name)
        for location in capture.locations
    }
    hosts, offsets = name_hosts(captures), find_utc_offsets(captures)
    parts = [pl.DataFrame(schema={**COLUMNS, "file": pl.String})]
    for name, (location, options) in logs.items():
        host = pl.col("host").fill_null(pl.lit(hosts.get(name), pl.String))
        batches = _read_messages(location, options, offsets[name])
        parts += [batch.with_columns(host, file=pl.lit(name)) for batch in batches]
    return pl.concat(parts).select(_RESULT)


def _holds_only_requests(capture: Capture) -> bool:
    """An access log counts any other line as skipped, unless an application writes to it too."""
    return (
        capture.summary.format == "nginx"
        and not capture.summary.skipped_lines
        and not any(each.stream for each in capture.locations)
    )


def _read_messages(location: Location, options: ReadOptions, offset_s: int) -> Iterator[pl.DataFrame]:
    time = pl.col("time")
    in_utc = pl.when("zone_known").then(time).otherwise(time - pl.duration(seconds=offset_s))
    with open_source(location) as source:
        reading = Reading(source, options, left_out=location.left_out, meta={"utc_offset_s": offset_s})
        window = Window(reading)
        for batch in messages.read(reading):
            batch = batch.with_columns(time=in_utc)
            bounds = window.bounds_us(batch["time"].dt.epoch("us"), dated=True)
            yield (
                batch.filter(time.is_null() | time.dt.epoch("us").is_between(*bounds, closed="left"))
                if bounds
                else batch
            )
