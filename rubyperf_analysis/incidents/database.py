"""What the database says of itself: its logged statements, lock waits and sessions, and its statements' totals."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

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
        end = pl.col("time").dt.epoch("us") / 1e6
        is_working = (pl.col("event") != "session") | (pl.col("state") == "active")
        events = pl.concat([pl.DataFrame(schema=_EVENTS), *parts])
        return events.with_columns(at=end - pl.when(is_working).then("duration_s").fill_null(0), end=end)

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

    @property
    def has_log(self) -> bool:
        return any(each.summary.tables["span"]["is_log"].all() for each in self.captures)

    @property
    def logs_every_statement(self) -> bool:
        logs = [each.summary for each in self.captures if each.summary.tables["span"]["is_log"].all()]
        return bool(logs) and not any(each.meta.get("is_thresholded") for each in logs)

    @cached_property
    def is_foreign(self) -> pl.Expr:
        """True of a statement from another user or program than the application's.

        The application's are those of a Ruby server, or else those that run the most different statements.
        """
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
    rows = events.filter(event="statement").drop_nulls(["query", "duration_s"])
    summed = rows.group_by("query").agg(
        pl.col(*_ABOUT, "capture").drop_nulls().sort().last(),
        *(pl.when(pl.col(name).count() > 0).then(pl.sum(name)).alias(name) for name in _SUMS),
        count=pl.len(),
        total_s=pl.sum("duration_s"),
        max_s=pl.max("duration_s"),
    )
    return conform(summed, STATEMENTS).select(*STATEMENTS)


def compare_statements(
    now: pl.DataFrame,
    was: pl.DataFrame | None,
    scale: float,
    longest_request_s: float | None,
    database: Database,
    *,
    is_view: bool,
) -> pl.DataFrame:
    """`now` with `mean_s`, `was_count`, `was_mean_s`, `added_s` and `is_foreign`. `scale` is the ratio of requests."""
    mean = pl.col("total_s") / pl.col("count")
    earlier = (now.clear() if was is None else was).group_by("query").agg(pl.sum("count", "total_s"))
    earlier = earlier.select(
        "query", was_mean_s=mean, was_count=scale * pl.col("count"), was_s=scale * pl.col("total_s")
    )
    both = now.filter(pl.col("count") > 0).join(earlier, on="query", how="left").with_columns(mean_s=mean)
    # No request can have run a statement that took longer than the longest of them.
    is_too_long = pl.col("mean_s") > 1.1 * longest_request_s if longest_request_s else pl.lit(False)
    # People save only the costliest rows of a view, so a statement that it lacks may have cost as much as its least.
    unlisted_s = (earlier["was_s"].quantile(0.25) or 0) if is_view else 0
    unlisted = pl.min_horizontal("total_s", pl.lit(unlisted_s))
    return both.with_columns(
        pl.col("was_count").fill_null((unlisted / mean).fill_nan(0)),
        added_s=pl.col("total_s") - pl.col("was_s").fill_null(unlisted),
        is_foreign=database.is_foreign | is_too_long,
    ).sort(-pl.col("added_s"), "query")


def _is_totals(capture: Capture) -> bool:
    return capture.summary.tables["snapshots"].height > 0
