"""The tables of a timeline's summary, and how they merge."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from rubyperf_analysis.kinds.base import Schema, Summary, Table, Tables, combine_tables, integers

STATES = ("running", "wants_gvl", "waiting", "sleeping", "gc")
STATE = pl.Enum(STATES)
SLICES: Schema = {"tid": pl.Int64, "state": STATE, "start_ns": pl.Int64, "end_ns": pl.Int64}
LISTING: Schema = {"tid": pl.Int64, "thread_name": pl.String, "start_ns": pl.Int64, "end_ns": pl.Int64}

LENGTH_NS = pl.col("end_ns") - pl.col("start_ns")
IS_WAIT = pl.col("state") == "wants_gvl"
IS_HOLD = (pl.col("state") == "running") | (pl.col("state") == "gc")

_SAVED_HOLDERS = 8


def to_seconds(name: str, ns: pl.Expr | None = None) -> pl.Expr:
    """`NAME_s` from `NAME_ns`. Rounded because Polars divides by multiplying, which leaves digits of noise."""
    return ((pl.col(f"{name}_ns") if ns is None else ns) / 1e9).round(9).alias(f"{name}_s")


def round_to_us(ns: pl.Expr) -> pl.Expr:
    """To two significant digits, so that few values differ."""
    return (ns / 1000).round_sig_figs(2).round().cast(pl.Int64)


TABLES = {
    # `no_blame` is null, or says why the trace has no rows in `blame`. `gc_pauses` is null where GC is not logged.
    "traces": Table(
        keys={"trace": pl.Int64, "no_blame": pl.String},
        sums=integers("duration_ns", "gc_pauses"),
        required=("trace", "duration_ns"),
    ),
    # No two traces share a row, so the percentiles are exact after any merge.
    "threads": Table(
        keys={**integers("trace", "tid"), "thread_name": pl.String},
        sums=integers(*(f"{state}_ns" for state in STATES), "waits"),
        highs=integers("wait_p50_ns", "wait_p99_ns", "wait_max_ns"),
        required=("trace", "tid"),
        signed=("tid",),
    ),
    # For pooling and drawing. `wait_us` is rounded to two significant digits, and to whole microseconds.
    "waits": Table(
        keys=integers("trace", "tid", "wait_us"),
        sums=integers("count"),
        packed_by=("trace", "tid"),
        required=("trace", "tid", "count"),
        signed=("tid",),
    ),
    # A null holder stands for all those that are not named.
    "blame": Table(
        keys=integers("trace", "victim_tid", "holder_tid"),
        sums=integers("held_ns"),
        packed_by=("trace", "victim_tid"),
        required=("trace",),
        signed=("victim_tid", "holder_tid"),
    ),
    # Only each trace's longest.
    "gc_pauses": Table(
        keys=integers("trace", "start_ns", "tid"),
        highs=integers("pause_ns"),
        required=("trace", "tid"),
        signed=("start_ns", "tid"),
    ),
    # For findings alone: see `contention`.
    "stalls": Table(
        keys=integers("trace", "tid", "holder_tid", "slice_us"), sums=integers("count", "stalled_ns"), saved=False
    ),
    "saturation": Table(keys=integers("trace"), sums=integers("saturated_ns", "held_ns", "queued_ns"), saved=False),
}


def merge(summaries: Sequence[Summary]) -> Tables:
    """Number the traces on, in the order given."""
    renumbered, traces = [], 0
    for summary in summaries:
        tables = {name: table.with_columns(pl.col("trace") + traces) for name, table in summary.tables.items()}
        renumbered.append(replace(summary, tables=tables))
        traces += summary.tables["traces"].height
    return combine_tables(TABLES, renumbered)


def keep_main_holders(blame: pl.DataFrame, count: int, by: Sequence[str]) -> pl.DataFrame:
    """Name each victim's `count` longest holders, and add up the others in one row."""
    ranked = blame.sort(pl.col("holder_tid").is_null(), -pl.col("held_ns"), "holder_tid")
    named = pl.when(pl.int_range(pl.len()).over(by) < count).then("holder_tid")
    return ranked.with_columns(named).group_by(*by, "holder_tid").agg(pl.col("held_ns").sum())


def cut_for_saving(summary: Summary) -> Tables:
    blame = keep_main_holders(summary.tables["blame"], _SAVED_HOLDERS, ("trace", "victim_tid"))
    return {**summary.tables, "blame": blame}
