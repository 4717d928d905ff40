"""The parts of a request's time, the request table's other columns, and the small operations that every step uses."""

from typing import cast

import polars as pl

AT, END = pl.col("at"), pl.col("end")
"""When a request began and ended, in seconds since 1970."""
TIME_S = pl.col("time").dt.epoch("us") / 1e6
"""A reader's `time`, on the clock of `AT`."""
IS_HIT, IS_FAILURE = pl.col("is_hit"), pl.col("is_failure")
IS_TROUBLED = IS_FAILURE | (pl.col("retries") > 0).fill_null(False)
"""It failed, or the proxy had to send it again."""
IS_TIMED = ~IS_FAILURE | pl.col("is_slow")
"""Its time tells how fast the service was. That of a request that fails at once does not."""
WAITED = pl.col("latency_s") + pl.col("delay_s").fill_null(0)
"""A request's time. For a job, this is from its place in the queue to its end."""

NETWORK = ("client_s", "body_s")
WAITING = ("queue_s", "outside_s", "delay_s")
INSIDE = ("db_s", "view_s", "wait_s", "gc_s", "app_s")
"""The parts during which a request holds a thread of the application."""
TIMES = (*NETWORK, *WAITING, *INSIDE)
FAILURES = "failures"
EVERY_PART = (*TIMES, FAILURES)
INSIDE_AND_FAILURES = (*INSIDE, FAILURES)
"""What a wait inside the application accounts for: the time, and the requests that gave up."""
LEFT = END - pl.sum_horizontal(NETWORK)
ENTERED = LEFT - pl.col("inside_s").fill_null(0)
"""When a request left the application, and when it entered it."""

PART_WORDS = {
    "client": "sending to the client",
    "outside": "the queue or the client's link",
    "queue": "the queue and middleware",
    "body": "streaming the body",
    "db": "the database",
    "view": "views",
    "gc": "GC",
    "wait": "waiting",
    "app": "the rest of the application",
}
"""The parts of a breakdown, from the outside in."""

_FEWEST_TOGETHER, _END_SPREAD, _LENGTH_SPREAD = 3, 0.15, 0.4
"""Of so many waits behind one lock, the ends differ by at most this much of the longest, and the lengths by more."""
RUBY_ROLES = ("web", "jobs", "ruby")
"""Of a process in the hosts' readings. `ruby` is one whose name does not tell what it serves."""
WIDESPREAD = 1.4
"""Two recordings of one machine differ by up to this ratio. Beyond it, a shift of everything is a problem itself."""
MORE_TRAFFIC = 1.3
"""From this ratio of requests a second, the added load alone may slow every action."""
MORE_ALLOCATIONS = 1.15
"""An action's allocations hardly vary, so a rise by this ratio is more work."""


# A query costs about 0.15 ms however small its table, and a method of a Series a tenth of that. These give it a type.
def mean_of(values: pl.Series) -> float | None:
    return cast(float | None, values.mean())


def median_of(values: pl.Series) -> float | None:
    return cast(float | None, values.median())


def max_of(values: pl.Series) -> float | None:
    return cast(float | None, values.max())


def min_of(values: pl.Series) -> float | None:
    return cast(float | None, values.min())


def count_distinct(values: pl.Series) -> int:
    """Null is no value."""
    return values.n_unique() - values.has_nulls()


def find_span(rows: pl.DataFrame) -> tuple[float, float] | None:
    """From the first `at` to the last `end`. None without a clock."""
    first, last = min_of(rows["at"]), max_of(rows["end"])
    return None if first is None or last is None else (first, last)


def slice_runs(rows: pl.DataFrame, test: pl.Expr) -> pl.DataFrame:
    """As `filter`, for a test that long runs of rows pass. The result shares their memory."""
    first, kept = 0, []
    for run in rows.select(test.fill_null(False).rle()).to_series():
        kept += [rows.slice(first, run["len"])] if run["value"] else []
        first += run["len"]
    return pl.concat(kept or [rows.clear()], rechunk=False)


def sum_excess(rows: pl.DataFrame, *parts: str) -> float:
    """The seconds by which these parts of a case's requests exceed the usual."""
    return sum(float(rows[f"excess {part}"].sum()) for part in parts)


def share_of_excess(rows: pl.DataFrame, parts: tuple[str, ...], among: tuple[str, ...] = TIMES) -> float:
    """A part that fell does not count against the others."""
    sums = {part: max(sum_excess(rows, part), 0.0) for part in among}
    return sum(sums[part] for part in parts) / (sum(sums.values()) or 1)


def share_ending_together(waits: pl.DataFrame, seconds: str) -> float:
    """The share of the column `seconds` that is in groups of waits that began one by one and ended together."""
    if waits["end"].count() < _FEWEST_TOGETHER:
        return 0.0
    timed, length = waits.select("at", "end", seconds).drop_nulls("end").sort("end"), pl.col(seconds)
    has_whole_seconds = ((END - END.round()).abs().max() < 1e-4) | ((AT % 1).max() < 1e-4)
    slack_s = 1.5 if timed.select(has_whole_seconds).item() else 0.5
    groups = timed.group_by((END.diff() > slack_s).fill_null(False).cum_sum().alias("group")).agg(
        total=length.sum(),
        together=(pl.len() >= _FEWEST_TOGETHER)
        & (END.max() - END.min() <= slack_s + _END_SPREAD * length.max())
        & (length.max() - length.min() >= pl.max_horizontal(_LENGTH_SPREAD * length.max(), 2 * slack_s)),
    )
    return float(groups.filter("together")["total"].sum()) / float(groups["total"].sum() or 1)
