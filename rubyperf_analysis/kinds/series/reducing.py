"""From a reader's events to tables: selected, cleaned, and summed in memory that does not grow with their number."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from rubyperf_analysis.kinds.base import Reader, Summary, Tables, conform
from rubyperf_analysis.kinds.selecting import Window, select_process
from rubyperf_analysis.kinds.series import commands
from rubyperf_analysis.kinds.series.growth import measure_growth
from rubyperf_analysis.kinds.series.tables import COLUMNS, DAY_S, METRICS, QUEUE_FIGURES, TABLES, coarsen_steps
from rubyperf_analysis.source.reading import Reading

_MOST_STEPS = 240
"""For each metric: enough for the width of a chart."""
_MOST_SAVED_STEPS, _MOST_SAVED_PROCESSES = 60, 24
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
            since = _convert_to_clock(selection.since, -float("inf"), *start)
            until = _convert_to_clock(selection.until, float("inf"), *start)
            batch = batch.filter(pl.col("clock_s").is_between(since, until, closed="left"))
        else:
            batch = window.within(batch, (pl.col("clock_s") * 1e6).cast(pl.Int64), dated=False)
        yield select_process(batch, reading)


def _convert_to_clock(moment: datetime | float | None, default: float, start: datetime | None, start_s: float) -> float:
    if moment is None:
        return default
    if not isinstance(moment, datetime):
        return start_s + moment
    written_s = moment.replace(tzinfo=UTC).timestamp()
    if start:
        return start_s + written_s - start.timestamp()
    # Without a date, the nearest such time of day is meant.
    return start_s + (written_s - start_s + DAY_S / 2) % DAY_S - DAY_S / 2


def clean_events(batches: Iterator[pl.DataFrame], _: Reading) -> Iterator[pl.DataFrame]:
    """No command line gets past here: only a process's title does."""
    command = pl.col("command")
    for batch in batches:
        events = conform(batch, COLUMNS)
        if titles := {line: commands.find_title(line) for line in events["command"].drop_nulls().unique()}:
            events = events.with_columns(command.replace(titles), **commands.parse_sidekiq_threads(command))
        yield events


def reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    hosts: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    for events in clean_events(batches, reading):
        for (host,), rows in events.group_by("host"):
            hosts[host].add(rows)
    if not hosts:
        hosts[None].add(pl.DataFrame(schema=COLUMNS))
    parts = [tally.build_tables(reading.source.name, host) for host, tally in hosts.items()]
    return {name: spec.combine(part[name] for part in parts) for name, spec in TABLES.items()}


class _Tally:
    """What one file has said of one host so far."""

    def __init__(self) -> None:
        self.steps: list[pl.DataFrame] = []
        self.names: list[pl.DataFrame] = []
        self.ends: list[pl.DataFrame] = []
        self.queues: list[pl.DataFrame] = []

    def add(self, events: pl.DataFrame) -> None:
        # Where hosts take turns in one file, each counts its own samples.
        done = sum(each["samples"].item() for each in self.ends)
        if events["host"].count():
            events = events.with_columns(sample=pl.col("sample").rle_id().cast(pl.Int64) + done)
        self.steps = [coarsen_steps(pl.concat([*self.steps, _list_steps(events)], how="diagonal"), _MOST_STEPS)]
        # A forked worker takes its own title only after a moment.
        self.names = [pl.concat([*self.names, events["pid", "command"].drop_nulls("pid")]).unique("pid", keep="last")]
        self.ends.append(_find_ends(events))
        self.queues.append(_sum_up_queues(events))

    def build_tables(self, file: str, host: str | None) -> Tables:
        whole = pl.concat(self.ends).select(
            pl.col("samples").sum(), pl.col("start_us", "start_s").min(), pl.col("cpus", "end_s", "zone_known").max()
        )
        steps = self.steps[0].with_columns(pl.col("total").round(6)).sort("pid", "metric", "sample")
        tables = {
            "captures": whole.with_columns(host=pl.lit(host, pl.String)),
            "processes": self.names[0].join(measure_growth(steps), on="pid", how="left"),
            "steps": steps,
            "sources": pl.DataFrame({"file": [file]}),
            "queues": pl.concat(self.queues).group_by("queue").agg(QUEUE_FIGURES),
        }
        checksum = zlib.crc32((whole.write_csv() + steps.write_csv()).encode())
        return {name: table.with_columns(capture=checksum) for name, table in tables.items()}


def _sum_up_queues(events: pl.DataFrame) -> pl.DataFrame:
    size, latency = pl.col("queue_size"), pl.col("queue_latency_s")
    queues = events.filter(size.is_not_null() | latency.is_not_null()).group_by("queue")
    return queues.agg(size_first=size.first(), size_last=size.last(), size_max=size.max(), latency_max_s=latency.max())


def _find_ends(events: pl.DataFrame) -> pl.DataFrame:
    return events.select(
        pl.col("cpus", "zone_known").max(),
        samples=pl.col("sample").n_unique().cast(pl.Int64),
        start_us=pl.col("time").dt.epoch("us").min(),
        start_s=pl.col("clock_s").min(),
        end_s=pl.col("clock_s").max(),
    )


def _list_steps(events: pl.DataFrame) -> pl.DataFrame:
    values = events.select("sample", "pid", "clock_s", pl.col(*METRICS).cast(pl.Float64))
    known = [name for name in METRICS if values[name].count()] or list(METRICS)
    readings = values.unpivot(known, index=["sample", "pid", "clock_s"], variable_name="metric").drop_nulls("value")
    return readings.select(
        *("pid", "metric", "sample"),
        last_sample="sample",
        readings=pl.lit(1, pl.Int64),
        **dict.fromkeys(("start_s", "end_s"), "clock_s"),
        **dict.fromkeys(("total", "first", "last", "high", "low"), "value"),
    )


def cut_for_saving(summary: Summary) -> Tables:
    """Only the host and the largest processes keep their course over time. Every total stays as it is."""
    steps = summary.tables["steps"]
    peaks = steps.filter(metric="rss_bytes").group_by("capture", "pid").agg(pl.col("high").max())
    ranked = summary.tables["processes"].join(peaks, on=["capture", "pid"], how="left")
    order = [commands.is_ruby(pl.col("command")), "high", "pid"]
    leading = ranked.sort(order, descending=True, nulls_last=True)["pid"].head(_MOST_SAVED_PROCESSES).to_list()
    most = pl.when(pl.col("pid").is_null() | pl.col("pid").is_in(leading)).then(_MOST_SAVED_STEPS).otherwise(1)
    return {**summary.tables, "steps": coarsen_steps(steps, most).with_columns(pl.col("total").round(6))}
