"""What the database says of itself: its logged statements, lock waits and sessions, and its statements' totals."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rubyperf_analysis.incidents.parts import TIME_S
from rubyperf_analysis.kinds.base import Schema, conform
from rubyperf_analysis.loading.captures import Capture

_ABOUT = ("table", "user", "application", "action", "caller", "scan")
_SUMS = ("lock_s", "rows_sent", "rows_examined")
_EVENTS: Schema = {
    **dict.fromkeys(("event", "query", *_ABOUT, "holder_query", "error", "state", "capture"), pl.String),
    "time": pl.Datetime("us", "UTC"),
    **dict.fromkeys(("duration_s", "transaction_s", *_SUMS), pl.Float64),
    **dict.fromkeys(("pid", "holder_pid", "first_waiter_pid", "snapshot"), pl.Int64),
    "waits_for_lock": pl.Boolean,
}
STATEMENTS: Schema = {
    **dict.fromkeys(("query", *_ABOUT, "capture"), pl.String),
    **dict.fromkeys(("count", "total_s", "max_s", *_SUMS), pl.Float64),
}
_RUBY_PROGRAM = r"(?i)puma|unicorn|pitchfork|passenger|falcon|sidekiq|good_job|solid.queue|delayed.job|resque"
_FEWEST_OWN_STATEMENTS = 3
"""A user or a program that runs fewer different statements is no application."""


@dataclass(frozen=True, eq=False)
class Database:
    captures: tuple[Capture, ...]

    @cached_property
    def events(self) -> pl.DataFrame:
        """Of logs and of snapshots of sessions, with `at` and `end`. An idle session takes no time."""
        parts = [
            conform(capture.events(list(_EVENTS)), _EVENTS).select(*_EVENTS).with_columns(capture=pl.lit(capture.name))
            for capture in self.captures
            if not capture.is_saved and not _is_totals(capture)
        ]
        is_working = (pl.col("event") != "session") | (pl.col("state") == "active")
        events = pl.concat([pl.DataFrame(schema=_EVENTS), *parts])
        return events.with_columns(at=TIME_S - pl.when(is_working).then("duration_s").fill_null(0), end=TIME_S)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """Every statement, however quick, from pg_stat_statements or MySQL's digests. It has no clock."""
        found = [each for each in self.captures if _is_totals(each) and each.rows.height]
        if not found:
            return pl.DataFrame(schema=STATEMENTS)
        return conform(found[0].rows, STATEMENTS).select(*STATEMENTS).with_columns(capture=pl.lit(found[0].name))

    @property
    def is_cumulative(self) -> bool:
        """The totals are of one snapshot, and so count from whenever they were last reset."""
        return any(each.summary.meta.get("is_cumulative") for each in self.captures if _is_totals(each))

    @cached_property
    def logs(self) -> list[Capture]:
        return [each for each in self.captures if each.summary.tables["span"]["is_log"].all()]

    @property
    def logs_every_statement(self) -> bool:
        return bool(self.logs) and not any(each.summary.meta.get("is_thresholded") for each in self.logs)

    @cached_property
    def is_foreign(self) -> pl.Expr:
        """True of a statement from another user or program than the application's.

        The application's are those of a Ruby server, or else those that run the most different statements.
        """
        if not self.captures:
            return pl.lit(False)
        names = ("query", "user", "application", "action")
        seen = pl.concat([self.events.select(names), self.totals.select(names)]).unique()
        own = seen.filter(pl.col("application").str.contains(_RUBY_PROGRAM) | pl.col("action").is_not_null())
        tests = []
        for name in ("user", "application"):
            counts = seen.drop_nulls(name).group_by(name).len().filter(pl.col("len") >= _FEWEST_OWN_STATEMENTS)
            usual = own[name].drop_nulls().unique() if own[name].count() else counts.sort("len", name).tail(1)[name]
            tests += [~pl.col(name).is_in(usual.implode())] if usual.len() else []
        return pl.any_horizontal(False, *tests).fill_null(False)


def sum_statements(events: pl.DataFrame) -> pl.DataFrame:
    """One row for each statement, as in `STATEMENTS`."""
    if events.is_empty():
        return pl.DataFrame(schema=STATEMENTS)
    rows = events.filter(event="statement").drop_nulls(["query", "duration_s"])
    summed = rows.group_by("query").agg(
        pl.col(*_ABOUT, "capture").drop_nulls().sort().last(),
        *(pl.when(pl.col(name).count() > 0).then(pl.sum(name)).alias(name) for name in _SUMS),
        count=pl.len(),
        total_s=pl.sum("duration_s"),
        max_s=pl.max("duration_s"),
    )
    return conform(summed, STATEMENTS).select(*STATEMENTS)


def compare_statements(now: pl.DataFrame, was: pl.DataFrame, scale: float, *, is_view: bool) -> pl.DataFrame:
    """`now` with `mean_s`, `was_count`, `was_mean_s` and `added_s`. `scale` is the ratio of requests."""
    mean = pl.col("total_s") / pl.col("count")
    earlier = was.group_by("query").agg(pl.sum("count", "total_s"))
    earlier = earlier.select(
        "query", was_mean_s=mean, was_count=scale * pl.col("count"), was_s=scale * pl.col("total_s")
    )
    both = now.filter(pl.col("count") > 0).join(earlier, on="query", how="left").with_columns(mean_s=mean)
    # People save only the costliest rows of a view, so a statement that it lacks may have cost as much as its least.
    unlisted_s = (earlier["was_s"].quantile(0.25) or 0) if is_view else 0
    unlisted = pl.min_horizontal("total_s", pl.lit(unlisted_s))
    return both.with_columns(
        pl.col("was_count").fill_null((unlisted / mean).fill_nan(0)),
        added_s=pl.col("total_s") - pl.col("was_s").fill_null(unlisted),
    ).sort(-pl.col("added_s"), "query")


def _is_totals(capture: Capture) -> bool:
    return capture.summary.tables["snapshots"].height > 0
