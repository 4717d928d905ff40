"""A part of a recording's time: an episode, the quiet time around it, or all of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rubyperf_analysis.incidents.database import sum_statements
from rubyperf_analysis.incidents.hosts import Readings
from rubyperf_analysis.incidents.parts import AT, END, find_span, slice_runs
from rubyperf_analysis.incidents.recording import Recording

LASTING_S = 600.0
"""An episode this long may overlap another. Shorter stretches that touch are one episode."""
SAME_EPISODE_SHARE = 0.8
"""Two stretches are one episode if they share this much of the longer."""
_CLOCK_SLACK_S = 2.0
"""Logs that tell only whole seconds, and hosts whose clocks differ a little."""
_SPARE_S = 60.0
"""Readings and messages from this long before the first request, or after the last, are still of its time."""
_NO_DETAILS = pl.DataFrame(
    schema={**dict.fromkeys(("endpoint", "name", "caller"), pl.String), "count": pl.Float64, "seconds": pl.Float64}
)


@dataclass(frozen=True)
class Episode:
    """Times are seconds since 1970."""

    stream: str
    start: float
    end: float
    signal: str
    """latency, tail, errors, throughput or job delay."""
    goes_on: bool = False
    strength: float = 0.0

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def rows(self) -> pl.Expr:
        return AT.is_between(self.start, self.end)

    def overlap(self, other: "Episode") -> float:
        """In seconds. It is negative where there is a gap between the two."""
        return min(self.end, other.end) - max(self.start, other.start)

    def holds(self, other: "Episode") -> bool:
        """Whether the other is a separate, shorter episode within this one."""
        return self.overlap(other) >= SAME_EPISODE_SHARE * other.seconds and self.is_separate_from(other)

    def is_separate_from(self, other: "Episode", gap_s: float = 0.0) -> bool:
        longer = max(self.seconds, other.seconds)
        return self.overlap(other) < (SAME_EPISODE_SHARE * longer if longer >= LASTING_S else -gap_s)


@dataclass(frozen=True, eq=False)
class Period:
    recording: Recording
    stream: str
    within: Episode | None = None
    without: tuple[Episode, ...] = ()

    @property
    def is_whole(self) -> bool:
        """Only then does what has no clock, such as a profile, belong to it."""
        return self.within is None and not self.without

    @cached_property
    def requests(self) -> pl.DataFrame:
        return self._cut_out(self.recording.served(self.stream))

    @property
    def answered_by_proxy(self) -> pl.DataFrame:
        return self._cut_out(self.recording.answered_by_proxy(self.stream))

    def _cut_out(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.is_whole:
            return rows
        tests = [*([self.within.rows] if self.within else []), *(~each.rows for each in self.without)]
        return slice_runs(rows, pl.all_horizontal(tests))

    @cached_property
    def span(self) -> tuple[float, float] | None:
        return (self.within.start, self.within.end) if self.within else find_span(self.recording.served(self.stream))

    @cached_property
    def seconds(self) -> float | None:
        """How long requests came. The pauses between separate recordings do not count."""
        if self.span is None:
            return None
        pauses = 0.0
        if self.is_whole:
            files = self.requests.group_by("file").agg(AT.min(), END.max()).drop_nulls("at").sort("at")
            pauses = files.select((AT - END.cum_max().shift()).clip(0).sum()).item()
        left_out = sum(min(each.end, self.span[1]) - max(each.start, self.span[0]) for each in self.without)
        return float(max(self.span[1] - self.span[0] - left_out - pauses, 1e-3))

    def touches(self, start: pl.Expr, end: pl.Expr) -> pl.Expr:
        """Whether what lasted from `start` to `end` belongs to this period."""
        if self.span is None:
            return pl.lit(True)
        slack = _CLOCK_SLACK_S if self.within else _SPARE_S
        is_near = (end >= self.span[0] - slack) & (start <= self.span[1] + slack)
        is_outside = [
            (end < each.start - _CLOCK_SLACK_S) | (start > each.end + _CLOCK_SLACK_S) for each in self.without
        ]
        return pl.all_horizontal(is_near, *is_outside).fill_null(self.is_whole)

    def _keep_touching(self, rows: pl.DataFrame, end: pl.Expr = AT) -> pl.DataFrame:
        return rows.filter(self.touches(AT, end)) if rows.height else rows

    @cached_property
    def readings(self) -> Readings:
        return Readings(self._keep_touching(self.recording.readings.table))

    @cached_property
    def messages(self) -> pl.DataFrame:
        return self._keep_touching(self.recording.messages)

    def messages_on(self, *topics: str) -> pl.DataFrame:
        found = [topic for topic in self._topics if topic in topics]
        return self.messages.filter(pl.col("topic").is_in(found)) if found else self.messages.clear()

    @cached_property
    def _topics(self) -> list[str | None]:
        return self.messages["topic"].unique().to_list()

    @cached_property
    def database_events(self) -> pl.DataFrame:
        return self._keep_touching(self.recording.database.events, END)

    @cached_property
    def logged_statements(self) -> pl.DataFrame:
        """From the database's log, which may hold only those over a threshold."""
        return sum_statements(self.database_events)

    @cached_property
    def cpu_for_each_request(self) -> float | None:
        """Of the processes that serve this stream, on the hosts whose tools list them."""
        roles = ("jobs" if self.stream == "job" else "web", "ruby")
        cores = self.readings.sum_processes(*roles)
        if not (cores and self.seconds and self.requests.height):
            return None
        hosts = self.readings.table.filter(pl.col("role").is_in(roles))["host"].unique()
        count = int(self.requests["host"].cast(pl.String).is_in(hosts.implode()).sum())
        return cores * self.seconds / (count or self.requests.height)

    @cached_property
    def templates(self) -> pl.DataFrame:
        """Those of the application's log, summed for each endpoint."""
        rows: pl.LazyFrame = self.recording.table.templates
        if "template" not in rows.collect_schema():
            return _NO_DETAILS
        own = rows.filter(~pl.col("is_layout")).select("row", "seconds", name="template", count="renders", caller=None)
        return self._sum_details(own)

    @cached_property
    def statements(self) -> pl.DataFrame:
        """Those of the application's log, summed for each endpoint. The database's are `logged_statements`."""
        rows: pl.LazyFrame = self.recording.table.statements
        if "query" not in (names := rows.collect_schema()):
            return _NO_DETAILS
        runs = pl.col("runs") if "runs" in names else pl.lit(1)
        own = rows.filter(~pl.col("cached")).select("row", "seconds", "caller", name="query", count=runs)
        return self._sum_details(own)

    def _sum_details(self, rows: pl.LazyFrame) -> pl.DataFrame:
        own = rows.join(self.requests.lazy().select("row", "endpoint"), on="row")
        summed = own.group_by("endpoint", "name", "caller").agg(pl.sum("count", "seconds")).collect(engine="streaming")
        if summed.is_empty():
            return _NO_DETAILS
        merged = summed.group_by("endpoint", "name").agg(
            pl.col("caller").cast(pl.String).sort_by("count", pl.col("caller").cast(pl.String)).last(),
            pl.sum("count", "seconds"),
        )
        return merged.cast(_NO_DETAILS.schema)


def get_period(
    recording: Recording, stream: str, within: Episode | None = None, without: Sequence[Episode] = ()
) -> Period:
    """The time `within` an episode, or all of it, less some other episodes. Equal periods are one object."""
    period = Period(recording, stream, within, tuple(without))
    return recording.periods.setdefault((stream, within, frozenset(without)), period)
