"""Keeps the samples of one time, or the readings of one process."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from rubyperf_analysis.kinds.base import Reader, conform
from rubyperf_analysis.kinds.selecting import Window, of_process
from rubyperf_analysis.kinds.series.tables import COLUMNS, DAY_S
from rubyperf_analysis.source.reading import Reading

_NO_ZONE = "This capture does not name its time zone, so it was cut by the time of day as you wrote it."


def select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    window, selection = Window(reading), reading.options.selection
    is_dated = any(isinstance(moment, datetime) for moment in selection.moments)
    start: tuple[datetime | None, float] | None = None
    for batch in (conform(each, COLUMNS) for each in read(reading)):
        if batch["zone_known"].any():
            batch = window.within(batch, pl.col("time").dt.epoch("us"), dated=True)
        elif is_dated and batch["clock_s"].count():
            reading.honoured.add("time")
            reading.warn(_NO_ZONE)
            start = start or batch.drop_nulls("clock_s").select("time", "clock_s").row(0)
            since = _on_the_clock(selection.since, -float("inf"), *start)
            until = _on_the_clock(selection.until, float("inf"), *start)
            batch = batch.filter(pl.col("clock_s").is_between(since, until, closed="left"))
        else:
            batch = window.within(batch, (pl.col("clock_s") * 1e6).cast(pl.Int64), dated=False)
        yield of_process(batch, reading)


def _on_the_clock(moment: datetime | float | None, default: float, start: datetime | None, start_s: float) -> float:
    if moment is None:
        return default
    if not isinstance(moment, datetime):
        return start_s + moment
    written_s = moment.replace(tzinfo=UTC).timestamp()
    if start:
        return start_s + written_s - start.timestamp()
    # Without a date, the nearest such time of day is meant.
    return start_s + (written_s - start_s + DAY_S / 2) % DAY_S - DAY_S / 2
