"""What the kinds share in applying a selection. A kind adds each aspect that it applied to `reading.honoured`."""

from datetime import datetime, timedelta, timezone

import polars as pl

from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.selection import Moment

_ENDLESS = 1 << 62


class Window:
    """The chosen time, on the clock of one file."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._selection = reading, reading.options.selection
        self._start_us: int | None = None

    def bounds_us(self, instants_us: pl.Series, *, dated: bool) -> tuple[int, int] | None:
        """None if no time was chosen, or these instants cannot tell it. `dated` ones count from 1970."""
        moments = self._selection.moments
        if not moments or not instants_us.count() or (not dated and any(isinstance(m, datetime) for m in moments)):
            return None
        if self._start_us is None:
            origin_us = self._selection.origin_us if dated else None
            self._start_us = origin_us or int(instants_us.drop_nulls().sort()[0])
        self._reading.honoured.add("time")
        return self._convert_to_us(self._selection.since, -_ENDLESS), self._convert_to_us(
            self._selection.until, _ENDLESS
        )

    def within(self, batch: pl.DataFrame, instant_us: pl.Expr, *, dated: bool) -> pl.DataFrame:
        """Keep the rows from `since` to before `until`."""
        if not self._selection.moments:
            return batch
        instants = batch.select(instant_us).to_series()
        if not (bounds := self.bounds_us(instants, dated=dated)):
            return batch.clear() if "time" in self._reading.honoured else batch
        if instants.has_nulls():
            self._reading.warn("Some events have no time, and were left out of the chosen time.")
        return batch.filter(instants.is_between(*bounds, closed="left"))

    def _convert_to_us(self, moment: Moment | None, default: int) -> int:
        if moment is None:
            return default
        if not isinstance(moment, datetime):
            return (self._start_us or 0) + round(moment * 1e6)
        if moment.tzinfo is None:
            zone = timezone(timedelta(seconds=self._reading.meta.get("utc_offset_s", 0)))
            self._reading.warn(f"A time without an offset was taken to be in the log's own zone, {zone}.")
            moment = moment.replace(tzinfo=zone)
        return round(moment.timestamp() * 1e6)


def select_process(batch: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Keep the rows of the chosen thread and pid, as far as the batch has `tid`, `thread_name` and `pid`."""
    thread, pid = reading.options.selection.thread, reading.options.selection.pid
    column = "thread_name" if isinstance(thread, str) else "tid"
    known = {name for name in (column, "pid") if name in batch.columns and batch[name].count()}
    if thread is not None and (column in known or "thread" in reading.honoured):
        reading.honoured.add("thread")
        batch = batch.filter(is_thread(thread)) if column in known else batch.clear()
    if pid is not None and ("pid" in known or "pid" in reading.honoured):
        reading.honoured.add("pid")
        batch = batch.filter(pid=pid) if "pid" in known else batch.clear()
    return batch


def is_thread(thread: str | int) -> pl.Expr:
    if isinstance(thread, int):
        return pl.col("tid") == thread
    name = pl.col("thread_name").cast(pl.String)
    return (name == thread) | (strip_thread_name(name) == thread)


def strip_thread_name(name: pl.Expr) -> pl.Expr:
    """Old versions of gvl-tracing put the native id before a thread's name, and newer ones the library after it."""
    return name.str.replace(r"^\d+ ", "").str.replace(r" from \S+$", "")
