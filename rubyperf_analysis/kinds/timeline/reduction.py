"""From a reader's batches to a summary's tables, or to the events that users get."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.kinds.base import Schema, Tables, conform
from rubyperf_analysis.kinds.timeline.holders import has_several_locks, held_during, holds_in
from rubyperf_analysis.kinds.timeline.tables import IS_WAIT, LENGTH_NS, SLICES, STATES, TABLES
from rubyperf_analysis.source.reading import Reading

SEVERAL_LOCKS = (
    "Threads ran at the same time, so there are several locks, as with Ractors, "
    "and the trace does not say which threads share one."
)
KEPT_PAUSES = 10

_LISTING: Schema = {"tid": pl.Int64, "thread_name": pl.String, "start_ns": pl.Int64, "end_ns": pl.Int64}


@dataclass(frozen=True)
class _Whole:
    """A wait can outlast any batch, so slices are held whole. They take 25 bytes each, a sixth of their text."""

    slices: pl.DataFrame
    listing: pl.DataFrame

    @classmethod
    def of(cls, batches: Iterator[pl.DataFrame]) -> "_Whole":
        slices, listings = [pl.DataFrame(schema=SLICES)], [pl.DataFrame(schema=_LISTING)]
        for batch in batches:
            parts, schema = (slices, SLICES) if "state" in batch.columns else (listings, _LISTING)
            parts.append(conform(batch, schema).select(*schema))
        return cls(pl.concat(slices), pl.concat(listings))

    def names(self) -> pl.DataFrame:
        return self.listing.group_by("tid").agg(pl.col("thread_name").drop_nulls().last().replace("", None))

    def duration_ns(self) -> int:
        edges = (pl.col("start_ns").min(), pl.col("end_ns").max())
        both = pl.concat([self.slices.select(edges), self.listing.select(edges)])
        return int(both.select(edges).select(LENGTH_NS).item() or 0)


def events(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    whole = _Whole.of(batches)
    names = whole.names().with_columns(pl.col("thread_name").cast(pl.Categorical))
    named = whole.slices.join(names, on="tid", how="left", maintain_order="left")
    yield named.sort("start_ns", "tid", maintain_order=True).select(
        "tid",
        "thread_name",
        "state",
        start_s=pl.col("start_ns") / 1e9,
        end_s=pl.col("end_ns") / 1e9,
        duration_s=LENGTH_NS / 1e9,
    )


def reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    whole = _Whole.of(batches)
    holds = holds_in(whole.slices)
    waits = whole.slices.filter(IS_WAIT).select("tid", "start_ns", "end_ns", wait_ns=LENGTH_NS)
    pauses = whole.slices.filter(pl.col("state") == "gc").select("start_ns", "tid", pause_ns=LENGTH_NS)
    no_blame = reading.meta.pop("no_blame", None) or (SEVERAL_LOCKS if has_several_locks(holds) else None)
    trace = {
        "no_blame": no_blame,
        "duration_ns": whole.duration_ns(),
        "gc_pauses": None if reading.meta.pop("blind_to_gc", False) else pauses.height,
    }
    blamed = waits.clear() if no_blame else waits
    tables = {
        "traces": pl.DataFrame([trace]),
        "threads": _threads(whole, waits, reading.meta.pop("unrecorded", ())),
        "waits": waits.group_by("tid", wait_us=_two_digits_us(pl.col("wait_ns"))).len("count"),
        "blame": held_during(blamed.select("start_ns", "end_ns", key="tid"), holds).rename({"key": "victim_tid"}),
        "gc_pauses": pauses.sort(-pl.col("pause_ns"), "start_ns", "tid").head(KEPT_PAUSES),
    }
    return {name: TABLES[name].combine([table.with_columns(trace=0)]) for name, table in tables.items()}


def _threads(whole: _Whole, waits: pl.DataFrame, unrecorded: list[str]) -> pl.DataFrame:
    by_state = whole.slices.group_by("tid", "state").agg(ns=LENGTH_NS.sum())
    recorded = [state for state in STATES if state not in unrecorded]
    times = by_state.group_by("tid").agg(
        pl.col("ns").filter(pl.col("state") == state).sum().alias(f"{state}_ns") for state in recorded
    )
    in_order = waits.group_by("tid").agg(pl.col("wait_ns").sort(), waits=pl.len().cast(pl.Int64))
    nearest_ranks = {
        f"wait_{name}_ns": pl.col("wait_ns").list.get((pl.col("waits") * percent + 99) // 100 - 1)
        for name, percent in (("p50", 50), ("p99", 99), ("max", 100))
    }
    threads = times.join(whole.names(), on="tid", how="full", coalesce=True)
    threads = threads.join(in_order.select("tid", "waits", **nearest_ranks), on="tid", how="left")
    return threads.with_columns(pl.col("waits", *(f"{state}_ns" for state in recorded)).fill_null(0))


def _two_digits_us(ns: pl.Expr) -> pl.Expr:
    return (ns / 1000).round_sig_figs(2).round().cast(pl.Int64)
