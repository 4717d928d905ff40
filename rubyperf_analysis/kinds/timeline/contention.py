"""Who held the lock while others wanted it, whether there was only one lock, and why threads waited.

There are two reasons for waiting: waking up behind a thread that has to be preempted (a stall), and a plain queue.
"""

import polars as pl

from rubyperf_analysis.kinds.timeline.tables import IS_HOLD, IS_WAIT, LENGTH_NS, keep_main_holders, round_to_us

NAMED_HOLDERS = 64
"""The most holders named for one victim. Every pair of 1,000 threads would be a million rows."""

_OVERLAP_NS = 50_000_000
"""Ruby 3.2 logs a preemption late, so that two threads of one lock seem to run together: for 36 ms at worst seen."""

_FEWEST_OVERLAPS, _LEAST_OVERLAP_SHARE = 10, 0.02
"""Shorter overlaps show several locks only if they are this many, and this share of the time held."""
_PAIRS_AT_ONCE = 100_000
_PAIRS_IN_ANY_CASE, _PAIRS_PER_SLICE = 1_000_000, 8
"""Waits are paired with holds exactly while the pairs are this few, so that the work stays linear in the trace."""

_SHORTEST_TIMESLICE_NS = 4_000_000
"""Ruby preempts a thread after 100 ms, or sooner with a lower priority or a shorter RUBY_THREAD_TIMESLICE."""
_WINDOW_NS = 250_000_000
"""Saturation is judged in windows that hold a few timeslices."""
_SATURATED = ((0.9, 0.75), (0.5, 3.0))
"""The least share of a window that the lock is held, with the least mean queue. Two CPU-bound threads queue 1.
Where turns last microseconds, handing the lock over takes much of the time, so a long queue needs less holding."""

_REQUEUE_NS = 1_000_000  # from Ruby 3.3, a preempted thread passes through `waiting` for some microseconds
_SHARE_AT_TIMESLICE = 0.4
"""Preemption comes after the same time again and again, so this share of the stalled time must have one length."""
_MOST_WINDOWS = 100_000
_TID, _START, _END = pl.col("tid"), pl.col("start_ns"), pl.col("end_ns")


def sort_by_start(slices: pl.DataFrame) -> pl.DataFrame:
    return (slices if slices["start_ns"].is_sorted() else slices.sort("start_ns", maintain_order=True)).rechunk()


def order_holds(slices: pl.DataFrame) -> pl.DataFrame:
    """Order the slices in which a thread had the lock. `reach_ns` is the latest end so far."""
    return sort_by_start(slices).with_columns(reach_ns=pl.col("end_ns").cum_max())


def has_several_locks(holds: pl.DataFrame, waits: pl.DataFrame) -> bool:
    """Whether threads ran together for longer, or more often, than a preemption logged late can explain."""
    overlaps = holds.select(
        end_ns=pl.col("reach_ns").shift(), overlap_ns=pl.col("reach_ns").shift() - pl.col("start_ns")
    ).filter(pl.col("overlap_ns") > 0)
    if overlaps.is_empty():
        return False
    if (overlaps["overlap_ns"] >= _OVERLAP_NS).any():
        return True
    # A preempted thread goes straight back to wanting the lock. One that gives it up logs so first.
    given_up = overlaps.filter(~pl.col("end_ns").is_in(waits["start_ns"].implode()))
    lengths = given_up.group_by("end_ns").agg(pl.col("overlap_ns").max())["overlap_ns"]
    held_ns = holds.select(LENGTH_NS.sum()).item()
    return len(lengths) >= _FEWEST_OVERLAPS and bool(lengths.sum() >= _LEAST_OVERLAP_SHARE * held_ns)


def sum_holding(spans: pl.DataFrame, holds: pl.DataFrame) -> pl.DataFrame:
    """Add up how long each thread held the lock during the spans of each `key`: key, holder_tid, held_ns.

    Pairing each span with the holds in it costs as much as the queue for the lock is long. Where that is too much,
    the cost is bounded by naming only the threads that held the lock longest.
    """
    first = holds["reach_ns"].search_sorted(spans["start_ns"], side="right").cast(pl.Int64)
    beyond = holds["start_ns"].search_sorted(spans["end_ns"], side="left").cast(pl.Int64)
    spans = spans.with_columns(first=first, pairs=beyond - first).filter(pl.col("pairs") > 0)
    affordable = spans["pairs"].sum() <= _PAIRS_IN_ANY_CASE + _PAIRS_PER_SLICE * (spans.height + holds.height)
    parts = _sum_by_pairing(spans, holds) if affordable else _sum_by_running_totals(spans, holds)
    empty = pl.DataFrame(schema={"key": pl.Int64, "holder_tid": pl.Int64, "held_ns": pl.Int64})
    totals = pl.concat([empty, *parts]).group_by("key", "holder_tid").agg(pl.col("held_ns").sum())
    return keep_main_holders(totals.filter(pl.col("held_ns") > 0), NAMED_HOLDERS, ("key",))


def _sum_by_pairing(spans: pl.DataFrame, holds: pl.DataFrame) -> list[pl.DataFrame]:
    parts, done = [], 0
    for count in (spans["pairs"].cum_sum() // _PAIRS_AT_ONCE).rle().struct.field("len"):
        batch = spans.slice(done, count)
        done += count
        each_hold = pl.int_ranges("first", pl.col("first") + pl.col("pairs"), dtype=pl.UInt32)
        pairs = batch.select("key", "start_ns", "end_ns", hold=each_hold).explode("hold")
        held = holds.select("tid", "start_ns", "end_ns")[pairs["hold"]]
        overlap = pl.min_horizontal("end_ns", held["end_ns"]) - pl.max_horizontal("start_ns", held["start_ns"])
        pairs = pairs.select("key", holder_tid=held["tid"], held_ns=overlap.clip(0))
        parts.append(pairs.group_by("key", "holder_tid").agg(pl.col("held_ns").sum()))
    return parts


def _sum_by_running_totals(spans: pl.DataFrame, holds: pl.DataFrame) -> list[pl.DataFrame]:
    """A holder's part in a span is its running total of holding at the span's end, less that at the start."""
    import numpy as np

    lengths = holds.group_by("tid").agg(held_ns=LENGTH_NS.sum())
    longest = lengths.sort(-pl.col("held_ns"), "tid")["tid"].head(NAMED_HOLDERS)
    holds = holds.with_columns(pl.when(pl.col("tid").is_in(longest.implode())).then("tid"))
    spans = spans.sort("start_ns")
    keys, key_index = np.unique(spans["key"].to_numpy(), return_inverse=True)
    # Floats hold whole nanoseconds exactly for 104 days.
    starts, ends = (spans[name].cast(pl.Float64).to_numpy() for name in ("start_ns", "end_ns"))
    parts = []
    for (tid,), own in holds.group_by("tid"):
        edges = pl.concat([own.select(at="start_ns", step=pl.lit(1)), own.select(at="end_ns", step=pl.lit(-1))]).sort(
            "at"
        )
        so_far = (pl.col("at").diff() * pl.col("step").cum_sum().shift()).fill_null(0).cum_sum()
        at, total = edges.select("at", total=so_far).cast(pl.Float64).to_numpy().T
        held = np.bincount(key_index, np.interp(ends, at, total) - np.interp(starts, at, total))
        part = pl.DataFrame({"key": keys, "held_ns": held.round().astype(np.int64)})
        parts.append(part.select("key", holder_tid=pl.lit(tid, pl.Int64), held_ns="held_ns"))
    return parts


def add_main_holders(events: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Add `holder_tid`, `holder_name` and `held_s` to spans: who held the lock longest in each, and for how long.

    `events` are all those of one trace. `spans` are any rows with `start_s` and `end_s`, such as waits or time bins.
    The holder is null where nobody held the lock, and everywhere if the trace shows several locks. Events do not
    show damage such as a fork's, so name no holder where the summary withholds blame.
    """
    in_ns = [(pl.col(f"{edge}_s") * 1e9).round().cast(pl.Int64).alias(f"{edge}_ns") for edge in ("start", "end")]
    holds, waits = order_holds(events.filter(IS_HOLD).select("tid", *in_ns)), events.filter(IS_WAIT).select(in_ns)
    keyed = spans.select(pl.int_range(pl.len()).alias("key"), *in_ns)
    held = sum_holding(keyed, holds.clear() if has_several_locks(holds, waits) else holds).drop_nulls("holder_tid")
    main = held.sort(-pl.col("held_ns"), "holder_tid").unique("key", keep="first")
    names = events.group_by(holder_tid="tid").agg(holder_name=pl.col("thread_name").first().cast(pl.String))
    found = keyed.join(main.join(names, on="holder_tid"), on="key", how="left", maintain_order="left")
    return spans.with_columns(found.select("holder_tid", "holder_name", held_s=pl.col("held_ns") / 1e9))


def find_stalls(waits: pl.DataFrame, holds: pl.DataFrame) -> pl.DataFrame:
    """The waits spent mostly behind threads that ran until preempted, for a turn much shorter than theirs.

    `holder_tid` is the last of those threads, and `slice_us` how long it ran during the wait. Both inputs are in
    order of start.
    """
    turns = _find_long_turns(holds)
    requeued = waits.filter(_TID.is_in(turns["tid"].unique().implode())).select("tid", requeued_ns=_START)
    preempted = (
        turns.filter(LENGTH_NS >= _SHORTEST_TIMESLICE_NS)
        .sort("end_ns")
        .join_asof(
            requeued, left_on="end_ns", right_on="requeued_ns", by="tid", strategy="forward", check_sortedness=False
        )
        .filter(pl.col("requeued_ns") - _END <= _REQUEUE_NS)
        .sort("start_ns")
    )
    long = waits.filter(LENGTH_NS >= _SHORTEST_TIMESLICE_NS).sort("end_ns")
    behind_ns = _sum_time_before(preempted, long["end_ns"]) - _sum_time_before(preempted, long["start_ns"])
    holder = preempted.select(holder_tid="tid", from_ns="start_ns", to_ns="end_ns")
    own_turn = turns.select("tid", end_ns="start_ns", turn_ns=LENGTH_NS)
    found = (
        long.filter(2 * behind_ns >= LENGTH_NS)
        .join_asof(holder, left_on="end_ns", right_on="from_ns", allow_exact_matches=False, check_sortedness=False)
        .with_columns(slice_ns=pl.min_horizontal("end_ns", "to_ns") - pl.max_horizontal("start_ns", "from_ns"))
        .join(own_turn, on=("tid", "end_ns"), how="left")
        .filter(2 * pl.col("turn_ns").fill_null(0) < pl.col("slice_ns"))
        .select("tid", "start_ns", "end_ns", "holder_tid", slice_us=round_to_us(pl.col("slice_ns")))
    )
    # A thread that writes to a socket wants the lock straight back too, but not after the same time again and again.
    _, share = find_timeslice(found.with_columns(count=1))
    return found if share >= _SHARE_AT_TIMESLICE else found.clear()


def find_timeslice(stalled: pl.DataFrame) -> tuple[int, float]:
    """The `slice_us` that takes the most time, given each one's `count`, and the share of time within a tenth of it."""
    times = stalled.group_by("slice_us").agg(us=(pl.col("slice_us") * pl.col("count")).sum()).rows()
    usual_us, most_us = max(times, key=lambda pair: (pair[1], pair[0]), default=(0, 0))
    near_us = sum(us for slice_us, us in times if 10 * abs(slice_us - usual_us) <= usual_us)
    return usual_us, near_us / sum(us for _, us in times) if most_us else 0.0


def _find_long_turns(holds: pl.DataFrame) -> pl.DataFrame:
    """A turn is all that a thread does with the lock at one go, GC included."""
    begins = holds.select(((_TID.shift() != _TID) | (_END.shift() != _START)).fill_null(True)).to_series()
    turns = holds.select(_TID.filter(begins), _START.filter(begins), _END.filter(begins.shift(-1, fill_value=True)))
    return turns.filter(2 * LENGTH_NS >= _SHORTEST_TIMESLICE_NS)


def measure_saturation(
    waits: pl.DataFrame, stalled: pl.DataFrame, holds: pl.DataFrame, start_ns: int, end_ns: int
) -> pl.DataFrame:
    """Add up the windows in which the lock was busy and threads queued for it. Stalls do not count as queueing."""
    count = min(max((end_ns - start_ns) // _WINDOW_NS, 1), _MOST_WINDOWS)
    edges = pl.Series([start_ns + (end_ns - start_ns) * index // count for index in range(count + 1)], dtype=pl.Int64)
    so_far = {
        "saturated_ns": edges,
        "held_ns": _sum_time_before(holds, edges),
        "queued_ns": _sum_time_before(waits, edges) - _sum_time_before(stalled, edges),
    }
    windows = pl.DataFrame(so_far).select(pl.all().diff(null_behavior="drop")).filter(pl.col("saturated_ns") > 0)
    held, queue = (pl.col(name) / pl.col("saturated_ns") for name in ("held_ns", "queued_ns"))
    return windows.filter(pl.any_horizontal((held >= share) & (queue >= length) for share, length in _SATURATED)).sum()


def _sum_time_before(slices: pl.DataFrame, moments: pl.Series) -> pl.Series:
    """For each moment, how much of the slices' time lies before it.

    Sums of many late times may wrap around 64 bits, but the difference of the two comes out right.
    """

    def time_since(times: pl.Series) -> pl.Series:
        times = times if times.is_sorted() else times.sort()
        passed = times.search_sorted(moments).cast(pl.Int64)
        totals = pl.concat([pl.Series([0], dtype=pl.Int64), times.cum_sum().alias("")])
        return moments * passed - totals.gather(passed)

    return time_since(slices["start_ns"]) - time_since(slices["end_ns"])
