"""Who held the lock, and whether there was only one."""

import polars as pl

from rubyperf_analysis.kinds.timeline.tables import IS_HOLD, IS_WAIT, LENGTH_NS, keep_main_holders

NAMED_HOLDERS = 64
"""The most holders named for one victim. Every pair of 1,000 threads would be a million rows."""

OVERLAP_NS = 50_000_000
"""Ruby 3.2 logs a preemption late, so that two threads of one lock seem to run together: for 36 ms at worst seen."""

_FEWEST_OVERLAPS = 10
_LEAST_OVERLAP_SHARE = 0.02
_PAIRS_AT_ONCE = 100_000
_PAIRS_IN_ANY_CASE = 1_000_000
_PAIRS_PER_SLICE = 8


def by_start(slices: pl.DataFrame) -> pl.DataFrame:
    return (slices if slices["start_ns"].is_sorted() else slices.sort("start_ns", maintain_order=True)).rechunk()


def as_holds(slices: pl.DataFrame) -> pl.DataFrame:
    """Order the slices in which a thread had the lock. `reach_ns` is the latest end so far."""
    return by_start(slices).with_columns(reach_ns=pl.col("end_ns").cum_max())


def has_several_locks(holds: pl.DataFrame, waits: pl.DataFrame) -> bool:
    """Whether threads ran together for longer, or more often, than a preemption logged late can explain."""
    overlaps = holds.select(
        end_ns=pl.col("reach_ns").shift(), overlap_ns=pl.col("reach_ns").shift() - pl.col("start_ns")
    ).filter(pl.col("overlap_ns") > 0)
    if overlaps.is_empty():
        return False
    if (overlaps["overlap_ns"] >= OVERLAP_NS).any():
        return True
    # A preempted thread goes straight back to wanting the lock. One that gives it up logs so first.
    given_up = overlaps.filter(~pl.col("end_ns").is_in(waits["start_ns"].implode()))
    lengths = given_up.group_by("end_ns").agg(pl.col("overlap_ns").max())["overlap_ns"]
    held_ns = holds.select(LENGTH_NS.sum()).item()
    return len(lengths) >= _FEWEST_OVERLAPS and bool(lengths.sum() >= _LEAST_OVERLAP_SHARE * held_ns)


def held_during(spans: pl.DataFrame, holds: pl.DataFrame) -> pl.DataFrame:
    """Add up how long each thread held the lock during the spans of each `key`: key, holder_tid, held_ns.

    Pairing each span with the holds in it costs as much as the queue for the lock is long. Where that is too much,
    the cost is bounded by naming only the threads that held the lock longest.
    """
    first = holds["reach_ns"].search_sorted(spans["start_ns"], side="right").cast(pl.Int64)
    beyond = holds["start_ns"].search_sorted(spans["end_ns"], side="left").cast(pl.Int64)
    spans = spans.with_columns(first=first, pairs=beyond - first).filter(pl.col("pairs") > 0)
    affordable = spans["pairs"].sum() <= _PAIRS_IN_ANY_CASE + _PAIRS_PER_SLICE * (spans.height + holds.height)
    parts = _by_pairing(spans, holds) if affordable else _by_running_totals(spans, holds)
    empty = pl.DataFrame(schema={"key": pl.Int64, "holder_tid": pl.Int64, "held_ns": pl.Int64})
    totals = pl.concat([empty, *parts]).group_by("key", "holder_tid").agg(pl.col("held_ns").sum())
    return keep_main_holders(totals.filter(pl.col("held_ns") > 0), NAMED_HOLDERS, ("key",))


def _by_pairing(spans: pl.DataFrame, holds: pl.DataFrame) -> list[pl.DataFrame]:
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


def _by_running_totals(spans: pl.DataFrame, holds: pl.DataFrame) -> list[pl.DataFrame]:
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
        edges = pl.concat(
            [own.select(at="start_ns", step=pl.lit(1)), own.select(at="end_ns", step=pl.lit(-1))],
        ).sort("at")
        so_far = (pl.col("at").diff() * pl.col("step").cum_sum().shift()).fill_null(0).cum_sum()
        at, total = edges.select("at", total=so_far).cast(pl.Float64).to_numpy().T
        held = np.bincount(key_index, np.interp(ends, at, total) - np.interp(starts, at, total))
        part = pl.DataFrame({"key": keys, "held_ns": held.round().astype(np.int64)})
        parts.append(part.select("key", holder_tid=pl.lit(tid, pl.Int64), held_ns="held_ns"))
    return parts


def main_holders(events: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """Add `holder_tid`, `holder_name` and `held_s` to spans: who held the lock longest in each, and for how long.

    `events` are all those of one trace. `spans` are any rows with `start_s` and `end_s`, such as waits or time bins.
    The holder is null where nobody held the lock, and everywhere if the trace shows several locks. Events do not
    show damage such as a fork's, so name no holder where the summary withholds blame.
    """
    in_ns = [(pl.col(f"{edge}_s") * 1e9).round().cast(pl.Int64).alias(f"{edge}_ns") for edge in ("start", "end")]
    holds, waits = as_holds(events.filter(IS_HOLD).select("tid", *in_ns)), events.filter(IS_WAIT).select(in_ns)
    keyed = spans.select(pl.int_range(pl.len()).alias("key"), *in_ns)
    held = held_during(keyed, holds.clear() if has_several_locks(holds, waits) else holds).drop_nulls("holder_tid")
    main = held.sort(-pl.col("held_ns"), "holder_tid").unique("key", keep="first")
    names = events.group_by(holder_tid="tid").agg(holder_name=pl.col("thread_name").first().cast(pl.String))
    found = keyed.join(main.join(names, on="holder_tid"), on="key", how="left", maintain_order="left")
    return spans.with_columns(found.select("holder_tid", "holder_name", held_s=pl.col("held_ns") / 1e9))
