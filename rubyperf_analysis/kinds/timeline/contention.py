"""Tells two reasons for waiting apart: waking up behind a thread that has to be preempted, and a plain queue."""

import polars as pl

from rubyperf_analysis.kinds.timeline.tables import LENGTH_NS, two_digits_us

SHORTEST_TIMESLICE_NS = 4_000_000
WINDOW_NS = 250_000_000
SATURATED = ((0.9, 0.75), (0.5, 3.0))
"""The least share of a window that the lock is held, with the least mean queue. Two CPU-bound threads queue 1.
Where turns last microseconds, handing the lock over takes much of the time, so a long queue needs less holding."""

_REQUEUE_NS = 1_000_000  # from Ruby 3.3, a preempted thread passes through `waiting` for some microseconds
_LEAST_AT_TIMESLICE = 0.4
_MOST_WINDOWS = 100_000
_TID, _START, _END = pl.col("tid"), pl.col("start_ns"), pl.col("end_ns")


def stalls(waits: pl.DataFrame, holds: pl.DataFrame) -> pl.DataFrame:
    """The waits spent mostly behind threads that ran until preempted, for a turn much shorter than theirs.

    `holder_tid` is the last of those threads, and `slice_us` how long it ran during the wait. Both inputs are in
    order of start.
    """
    turns = _long_turns(holds)
    requeued = waits.filter(_TID.is_in(turns["tid"].unique().implode())).select("tid", requeued_ns=_START)
    preempted = (
        turns.filter(LENGTH_NS >= SHORTEST_TIMESLICE_NS)
        .sort("end_ns")
        .join_asof(
            requeued, left_on="end_ns", right_on="requeued_ns", by="tid", strategy="forward", check_sortedness=False
        )
        .filter(pl.col("requeued_ns") - _END <= _REQUEUE_NS)
        .sort("start_ns")
    )
    long = waits.filter(LENGTH_NS >= SHORTEST_TIMESLICE_NS).sort("end_ns")
    behind_ns = _time_before(preempted, long["end_ns"]) - _time_before(preempted, long["start_ns"])
    holder = preempted.select(holder_tid="tid", from_ns="start_ns", to_ns="end_ns")
    own_turn = turns.select("tid", end_ns="start_ns", turn_ns=LENGTH_NS)
    found = (
        long.filter(2 * behind_ns >= LENGTH_NS)
        .join_asof(holder, left_on="end_ns", right_on="from_ns", allow_exact_matches=False, check_sortedness=False)
        .with_columns(slice_ns=pl.min_horizontal("end_ns", "to_ns") - pl.max_horizontal("start_ns", "from_ns"))
        .join(own_turn, on=("tid", "end_ns"), how="left")
        .filter(2 * pl.col("turn_ns").fill_null(0) < pl.col("slice_ns"))
        .select("tid", "start_ns", "end_ns", "holder_tid", slice_us=two_digits_us(pl.col("slice_ns")))
    )
    # A thread that writes to a socket wants the lock straight back too, but not after the same time again and again.
    _, share = timeslice(found.with_columns(count=1))
    return found if share >= _LEAST_AT_TIMESLICE else found.clear()


def timeslice(stalled: pl.DataFrame) -> tuple[int, float]:
    """The `slice_us` that takes the most time, given each one's `count`, and the share of time within a tenth of it."""
    times = stalled.group_by("slice_us").agg(us=(pl.col("slice_us") * pl.col("count")).sum()).rows()
    usual_us, most_us = max(times, key=lambda pair: (pair[1], pair[0]), default=(0, 0))
    near_us = sum(us for slice_us, us in times if 10 * abs(slice_us - usual_us) <= usual_us)
    return usual_us, near_us / sum(us for _, us in times) if most_us else 0.0


def _long_turns(holds: pl.DataFrame) -> pl.DataFrame:
    """A turn is all that a thread does with the lock at one go, GC included."""
    begins = holds.select(((_TID.shift() != _TID) | (_END.shift() != _START)).fill_null(True)).to_series()
    turns = holds.select(_TID.filter(begins), _START.filter(begins), _END.filter(begins.shift(-1, fill_value=True)))
    return turns.filter(2 * LENGTH_NS >= SHORTEST_TIMESLICE_NS)


def saturation(
    waits: pl.DataFrame, stalled: pl.DataFrame, holds: pl.DataFrame, start_ns: int, end_ns: int
) -> pl.DataFrame:
    """Add up the windows in which the lock was busy and threads queued for it. Stalls do not count as queueing."""
    count = min(max((end_ns - start_ns) // WINDOW_NS, 1), _MOST_WINDOWS)
    edges = pl.Series([start_ns + (end_ns - start_ns) * index // count for index in range(count + 1)], dtype=pl.Int64)
    so_far = {
        "saturated_ns": edges,
        "held_ns": _time_before(holds, edges),
        "queued_ns": _time_before(waits, edges) - _time_before(stalled, edges),
    }
    windows = pl.DataFrame(so_far).select(pl.all().diff(null_behavior="drop")).filter(pl.col("saturated_ns") > 0)
    held, queue = (pl.col(name) / pl.col("saturated_ns") for name in ("held_ns", "queued_ns"))
    return windows.filter(pl.any_horizontal((held >= share) & (queue >= length) for share, length in SATURATED)).sum()


def _time_before(slices: pl.DataFrame, moments: pl.Series) -> pl.Series:
    """For each moment, how much of the slices' time lies before it.

    Sums of many late times may wrap around 64 bits, but the difference of the two comes out right.
    """

    def time_since(times: pl.Series) -> pl.Series:
        times = times if times.is_sorted() else times.sort()
        passed = times.search_sorted(moments).cast(pl.Int64)
        totals = pl.concat([pl.Series([0], dtype=pl.Int64), times.cum_sum().alias("")])
        return moments * passed - totals.gather(passed)

    return time_since(slices["start_ns"]) - time_since(slices["end_ns"])
