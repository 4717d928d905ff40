"""The captures of one side of an incident, as tables on one clock. Each table is built when it is first asked for."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.incidents.database import Database
from rubyperf_analysis.incidents.hosts import Readings, keep_contemporary, list_lifetimes, tabulate_readings
from rubyperf_analysis.incidents.parts import AT, END, INSIDE, TIME_S, find_span, median_of
from rubyperf_analysis.incidents.saved_requests import tabulate_summaries
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.messages import read_all_messages
from rubyperf_analysis.loading.request_table import PARTS, RequestTable, build_request_table

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.period import Period

_NAMES = ("stream", "host", "endpoint", "route", "error", "client", "user_agent", "job_queue", "wait_on", "file")
_FIGURES = ("latency_s", *PARTS, "middleware_s", "delay_s", "action_s", "db_logged_s", "gc_logged_s", "allocations")
_PART_KEY = ("stream", "is_served")
_MOST_FIELDS = 20
"""Each field of a log is searched for slices, and a JSON log may have hundreds."""
_CLIENT_GAVE_UP, _WEBSOCKET = 499, 101


@dataclass(frozen=True, eq=False)
class Recording:
    captures: tuple[Capture, ...]
    periods: dict[object, "Period"] = field(default_factory=dict)
    """Those that `period.get_period` has made, so that all cases share what each has worked out."""

    def of_kind(self, kind: str) -> list[Capture]:
        """Largest first, less the empty ones."""
        return [each for each in self._largest_first if each.summary.kind == kind]

    @cached_property
    def _largest_first(self) -> list[Capture]:
        sizes = {each: each.kind.size(each.summary) for each in self.captures}
        return sorted((each for each in sizes if sizes[each]), key=lambda each: -sizes[each])

    def of_time(self, kind: str) -> list[Capture]:
        """Less those that were taken at another time than the logs."""
        strays = set(self.readings.of_other_times)
        return [each for each in self.of_kind(kind) if not strays.issuperset(each.summary.files)]

    @cached_property
    def table(self) -> RequestTable:
        logs = self.of_kind("requests")
        return tabulate_summaries(logs) if any(each.is_saved for each in logs) else build_request_table(self.captures)

    @property
    def fields(self) -> tuple[str, ...]:
        return self.table.fields[:_MOST_FIELDS]

    @property
    def slicing_fields(self) -> tuple[str, ...]:
        """The columns by whose values a service may be hit in part."""
        return ("endpoint", "host", *self.fields)

    @cached_property
    def requests(self) -> pl.DataFrame:
        """The request table in narrow types, with `at`, `end`, `inside_s` and `is_failure`.

        `queries` leaves out hits in the query cache, which never reach the database. The rows are in order of time
        within each stream, so that a stream and a period are views of them, and no copies.
        """
        # With no server left to try, nginx logs the name of the whole upstream group.
        address = pl.when(pl.col("upstream").str.contains(":", literal=True)).then("upstream")
        rows = (
            self.table.rows.filter(pl.col("stream") != "cable", pl.col("status").ne_missing(_WEBSOCKET))
            .with_columns(host=pl.coalesce("host", address))
            .select(
                "row",
                *("status", "failed", "finished", "retries", "proxied"),
                pl.col(*_NAMES, *self.fields).cast(pl.Categorical),
                pl.col(_FIGURES).cast(pl.Float32),
                pl.col("pid").cast(pl.Int32, strict=False),
                queries=(pl.col("queries") - pl.col("cached_queries").fill_null(0)).cast(pl.Float32),
                inside_s=pl.when(pl.col("app_s").is_not_null()).then(pl.sum_horizontal(INSIDE)).cast(pl.Float32),
                at=TIME_S,
                end=TIME_S + pl.col("latency_s").fill_null(0),
            )
            .collect(engine="streaming")
        )
        # A log that is cut leaves the requests of its last moments unfinished, and nothing was wrong with those.
        longest = pl.col("latency_s").quantile(0.999).fill_null(0).clip(1)
        is_lost = ~pl.col("finished") & (AT < END.max().over("file") - 2 * longest)
        has_given_up = pl.col("status").eq_missing(_CLIENT_GAVE_UP)
        rows = rows.with_columns(is_failure=pl.col("failed") | has_given_up | is_lost.fill_null(False))
        rows = rows.with_columns(is_served=pl.col("proxied").fill_null(True) | pl.col("is_failure"))
        places = rows.select(*_PART_KEY, "at", is_kept=pl.col("finished") | pl.col("is_failure"))
        order = places.with_row_index("place").filter("is_kept").sort(*_PART_KEY, "at", "place")["place"]
        # One column at a time, so that the table is never held twice. A column of nulls then takes no memory.
        columns = [_gather(rows.drop_in_place(name), order) for name in rows.columns]
        return self._add_job_delays(pl.DataFrame(order).with_columns(columns).drop("place"))

    def _add_job_delays(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Few job logs say how long a job waited. The queue's latency at the moment that it began is that wait."""
        if "job" not in rows["stream"] or rows["at"].has_nulls():
            return rows
        queues = keep_contemporary(self._every_reading, find_span(rows)).table.drop_nulls(["at", "queue_latency_s"])
        if queues.is_empty():
            return rows
        latency = queues.group_by("at").agg(pl.max("queue_latency_s")).sort("at")
        step = median_of(latency["at"].diff()) or 1
        times = rows.select("at").with_row_index("place").sort("at")
        joined = times.join_asof(latency, on="at", strategy="nearest", tolerance=2 * step).sort("place")
        measured = pl.when(stream="job").then(joined["queue_latency_s"].cast(pl.Float32))
        return rows.with_columns(delay_s=pl.coalesce("delay_s", measured))

    @cached_property
    def span(self) -> tuple[float, float] | None:
        return find_span(self.requests)

    @cached_property
    def streams(self) -> list[str]:
        """Web requests come before jobs."""
        is_known = pl.col("latency_s").is_not_null() | pl.col("is_failure")
        found = self.requests.select(pl.col("stream").filter(is_known).unique())["stream"]
        return [stream for stream in ("web", "job") if stream in found]

    def served(self, stream: str) -> pl.DataFrame:
        """The work of one stream that was meant for the application, unless the proxy answered everything itself."""
        return self._get_part(stream, is_served=(stream, True) in self._parts)

    def answered_by_proxy(self, stream: str) -> pl.DataFrame:
        """What `served` leaves out."""
        return self._get_part(stream, is_served=(stream, True) not in self._parts)

    def _get_part(self, stream: str, *, is_served: bool) -> pl.DataFrame:
        return self.requests.slice(*self._parts.get((stream, is_served), (0, 0)))

    @cached_property
    def _parts(self) -> dict[tuple[str, bool], tuple[int, int]]:
        """The first row and the length of each run of `requests`."""
        places = self.requests.select(_PART_KEY).with_row_index("place")
        parts = places.group_by(_PART_KEY).agg(pl.min("place"), pl.len()).rows()
        return {(stream, is_served): (first, count) for stream, is_served, first, count in parts}

    @cached_property
    def processes(self) -> pl.DataFrame:
        """The processes that the requests name, as `list_lifetimes` gives them."""
        return list_lifetimes(self.requests, pl.col("stream"), END)

    @cached_property
    def readings(self) -> Readings:
        return keep_contemporary(self._every_reading, self.span)

    @cached_property
    def _every_reading(self) -> pl.DataFrame:
        return tabulate_readings(self.captures)

    @cached_property
    def database(self) -> Database:
        return Database(tuple(each for each in self.captures if each.summary.kind == "queries"))

    @cached_property
    def messages(self) -> pl.DataFrame:
        found = read_all_messages(self.captures)
        return found.with_columns(pl.col("topic").cast(pl.String), at=TIME_S)

    def moment(self, at: float) -> datetime:
        """To the second, in the zone of the logs."""
        return datetime.fromtimestamp(round(at), timezone(timedelta(seconds=self.table.utc_offset_s)))

    def sources(self, *kinds: str) -> tuple[str, ...]:
        return tuple(each.name for kind in kinds for each in self.of_kind(kind))


def _gather(column: pl.Series, order: pl.Series) -> pl.Series | pl.Expr:
    return column.gather(order) if column.count() else pl.lit(None, column.dtype).alias(column.name)
