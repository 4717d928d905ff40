"""From a reader's batches to a summary or to events, with any selection applied."""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.kinds.base import Reader, Tables, conform
from rubyperf_analysis.kinds.selecting import Window, is_thread
from rubyperf_analysis.kinds.timeline import contention, tables
from rubyperf_analysis.kinds.timeline.tables import (
    IS_HOLD,
    IS_WAIT,
    LENGTH_NS,
    LISTING,
    SLICES,
    STATES,
    TABLES,
    to_seconds,
)
from rubyperf_analysis.source.reading import Reading

SEVERAL_LOCKS = (
    "Threads ran at the same time, so there are several locks, as with Ractors, "
    "and the trace does not say which threads share one."
)
KEPT_PAUSES = 10

_EXTREMES = (pl.col("start_ns").min(), pl.col("end_ns").max())

_ONE_THREAD = "Only one thread was selected, so the threads that held the lock are not there."


def _split_batches(batches: Iterator[pl.DataFrame], listings: list[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield at least one batch of slices, and set the lists of threads aside."""
    yield pl.DataFrame(schema=SLICES)
    listings.append(pl.DataFrame(schema=LISTING))
    for batch in batches:
        if "state" in batch.columns:
            yield conform(batch, SLICES).select(*SLICES)
        else:
            listings.append(conform(batch, LISTING).select(*LISTING))


def _name_threads(listings: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(listings).group_by("tid").agg(pl.col("thread_name").drop_nulls().last().replace("", None))


def convert_events(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    listings: list[pl.DataFrame] = []
    slices = pl.concat(list(_split_batches(batches, listings)))
    names = _name_threads(listings).with_columns(pl.col("thread_name").cast(pl.Categorical))
    named = slices.join(names, on="tid", how="left", maintain_order="left")
    yield named.sort("start_ns", "tid", maintain_order=True).select(
        "tid", "thread_name", "state", to_seconds("start"), to_seconds("end"), to_seconds("duration", LENGTH_NS)
    )


def reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    """Waits and holds are kept to the end, because one can outlast any batch. They take a tenth of their text."""
    listings: list[pl.DataFrame] = []
    parts: dict[str, list[pl.DataFrame]] = {"times": [], "waits": [], "holds": [], "pauses": []}
    for slices in _split_batches(batches, listings):
        parts["times"].append(slices.group_by("tid", "state").agg(*_EXTREMES, ns=LENGTH_NS.sum()))
        parts["waits"].append(slices.filter(IS_WAIT).drop("state"))
        parts["holds"].append(slices.filter(IS_HOLD).drop("state"))
        parts["pauses"].append(slices.filter(pl.col("state") == "gc").select("start_ns", "tid", pause_ns=LENGTH_NS))
    times, pauses = pl.concat(parts.pop("times")), pl.concat(parts.pop("pauses"))
    waits = contention.sort_by_start(pl.concat(parts.pop("waits")))
    holds = contention.order_holds(pl.concat(parts.pop("holds")))

    span = pl.concat(part.select(_EXTREMES) for part in (times, *listings)).select(_EXTREMES).fill_null(0)
    no_blame = reading.meta.pop("no_blame", None) or (
        SEVERAL_LOCKS if contention.has_several_locks(holds, waits) else None
    )
    trace = {
        "no_blame": no_blame,
        "duration_ns": span.select(LENGTH_NS).item(),
        "gc_pauses": None if reading.meta.pop("blind_to_gc", False) else pauses.height,
    }
    blamed = waits.clear() if no_blame else waits
    stalled = contention.find_stalls(waits, holds)
    found = {
        "traces": pl.DataFrame([trace]),
        "threads": _sum_up_threads(times, _name_threads(listings), waits, reading.meta.pop("unrecorded", [])),
        "waits": waits.group_by("tid", wait_us=tables.round_to_us(LENGTH_NS)).len("count"),
        "blame": contention.sum_holding(blamed.rename({"tid": "key"}), holds).rename({"key": "victim_tid"}),
        "gc_pauses": pauses.sort(-pl.col("pause_ns"), "start_ns", "tid").head(KEPT_PAUSES),
        "stalls": stalled.group_by("tid", "holder_tid", "slice_us").agg(count=pl.len(), stalled_ns=LENGTH_NS.sum()),
        "saturation": contention.measure_saturation(waits, stalled, holds, *span.row(0)),
    }
    return {name: TABLES[name].combine([table.with_columns(trace=0)]) for name, table in found.items()}


def _sum_up_threads(
    by_state: pl.DataFrame, names: pl.DataFrame, waits: pl.DataFrame, unrecorded: list[str]
) -> pl.DataFrame:
    recorded = [state for state in STATES if state not in unrecorded]
    times = by_state.group_by("tid").agg(
        pl.col("ns").filter(pl.col("state") == state).sum().alias(f"{state}_ns") for state in recorded
    )
    in_order = waits.group_by("tid").agg(wait_ns=LENGTH_NS.sort(), waits=pl.len().cast(pl.Int64))
    nearest_ranks = {
        f"wait_{name}_ns": pl.col("wait_ns").list.get((pl.col("waits") * percent + 99) // 100 - 1)
        for name, percent in (("p50", 50), ("p99", 99), ("max", 100))
    }
    threads = times.join(names, on="tid", how="full", coalesce=True)
    threads = threads.join(in_order.select("tid", "waits", **nearest_ranks), on="tid", how="left")
    return threads.with_columns(pl.col("waits", *(f"{state}_ns" for state in recorded)).fill_null(0))


def select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    # Held, because the threads' names may come last.
    batches = [batch if "state" in batch.columns else conform(batch, LISTING) for batch in read(reading)]
    thread = reading.options.selection.thread
    if thread is not None:
        listings = [batch for batch in batches if "state" not in batch.columns]
        named = [tid for listing in listings for tid in listing.filter(is_thread(thread))["tid"]]
        batches = [
            batch.filter(pl.col("tid").is_in([thread] if isinstance(thread, int) else named)) for batch in batches
        ]
        reading.honoured.add("thread")
        reading.meta.setdefault("no_blame", _ONE_THREAD)
    if bounds := Window(reading).bounds_us(pl.Series([0]), dated=False):
        low, high = (max(-1, min(bound, 1 << 52)) * 1000 for bound in bounds)
        start, end = pl.col("start_ns"), pl.col("end_ns")
        overlaps = ((end > low) & (start < high)).fill_null(True)
        batches = [batch.filter(overlaps).with_columns(start.clip(low), end.clip(None, high)) for batch in batches]
    yield from batches
