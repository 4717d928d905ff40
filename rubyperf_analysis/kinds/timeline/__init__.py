"""Timelines: one event is a thread in one state, from a start to an end.

A reader yields batches with these columns, in any order and of any size (`tables.SLICES`):

    tid       Int64   tells threads apart within the file
    state     one of `STATES`, as text or as `STATE`
    start_ns  Int64   since the capture began
    end_ns    Int64

One thread's slices must not overlap, so GC is cut out of the running time around it. Each `wants_gvl` slice is one
wait, and each `gc` slice one pause. Time in no known state is simply left out.

A batch without a `state` column lists threads instead: `tid`, `thread_name`, and optionally `start_ns` and `end_ns`
for when each was first and last seen. A thread needs no slice to be listed, and no listing to have slices. The
capture lasts from the earliest to the latest time in any batch.

`source.meta` lists what else a reader may say of a timeline. Several locks are detected here.

Tids mean nothing outside their process, so merging keeps every trace's threads apart: each table of a summary has
a `trace` number, and the rows of a merged one say their `source`.
"""

from dataclasses import dataclass, replace

import polars as pl

from rubyperf_analysis.kinds.base import Extra, Summary, Totals, sum_known
from rubyperf_analysis.kinds.kind import Doubt, FileView, Headline, Kind, choose_first_known
from rubyperf_analysis.kinds.selecting import strip_thread_name
from rubyperf_analysis.kinds.timeline import reducing
from rubyperf_analysis.kinds.timeline.contention import add_main_holders
from rubyperf_analysis.kinds.timeline.tables import STATE, STATES, TABLES, cut_for_saving, merge, to_seconds

__all__ = ["KIND", "STATE", "STATES", "GcTime", "add_main_holders", "measure_gc"]

_TID = pl.col("tid").cast(pl.String)
_ROW_NAMES = (strip_thread_name(pl.col("thread_name")).fill_null(_TID), pl.col("thread_name"), _TID)
_WAIT_COLUMNS = ("waits", "wait_p50_s", "wait_p99_s", "wait_max_s")
_GC_UNKNOWN = "This trace does not log GC, so its GC time is unknown, and is counted as running."


@dataclass(frozen=True)
class GcTime:
    total_s: float
    share: float
    """Of the time that any thread held the lock, running or collecting."""
    held_s: float
    duration_s: float
    pauses: int
    """Steps of marking or sweeping. One collection can take many."""
    longest_s: tuple[float, ...]
    """Up to ten pauses, longest first."""


def measure_gc(summary: Summary) -> GcTime | None:
    """None if the capture logs no GC."""
    traces, threads = summary.tables["traces"], summary.tables["threads"]
    if traces["gc_pauses"].has_nulls():
        return None
    gc_ns = int(threads["gc_ns"].sum())
    held_ns = gc_ns + int(threads["running_ns"].sum())
    longest = summary.tables["gc_pauses"]["pause_ns"].sort(descending=True).head(reducing.KEPT_PAUSES)
    return GcTime(
        total_s=gc_ns / 1e9,
        share=gc_ns / held_ns if held_ns else 0.0,
        held_s=held_ns / 1e9,
        duration_s=int(traces["duration_ns"].sum()) / 1e9,
        pauses=int(traces["gc_pauses"].sum()),
        longest_s=tuple(ns / 1e9 for ns in longest),
    )


def _find_doubt(summary: Summary, column: str, _rows: pl.DataFrame | None, _limit: float) -> Doubt | None:
    return Doubt(_GC_UNKNOWN) if column == "gc_s" and measure_gc(summary) is None else None


def _compute_totals(summary: Summary) -> Totals:
    threads = summary.tables["threads"]
    states = threads.select(sum_known(f"{state}_ns") for state in STATES).select(map(to_seconds, STATES))
    duration_s = int(summary.tables["traces"]["duration_ns"].sum()) / 1e9
    return {"threads": threads.height, "duration_s": duration_s, **states.row(0, named=True)}


def _name_traces(summary: Summary) -> list[str]:
    """A name for each trace, by its number. The runs of a saved summary have lost their own."""
    count = summary.tables["traces"].height
    if len(set(summary.files)) == len(summary.files) == count:
        return list(summary.files)
    return [f"trace {number + 1}" for number in range(count)]


def _select_source(summary: Summary) -> list[pl.Expr]:
    names = _name_traces(summary)
    return [pl.lit(pl.Series(names)).gather(pl.col("trace")).alias("source")] if len(names) > 1 else []


def _rank_threads(summary: Summary) -> pl.DataFrame:
    busy_ns = pl.sum_horizontal("running_ns", "gc_ns", "wants_gvl_ns")
    ranked = summary.tables["threads"].sort(-busy_ns, "trace", "tid")
    percentiles = map(to_seconds, ("wait_p50", "wait_p99", "wait_max"))
    return ranked.select(
        *_select_source(summary), "tid", "thread_name", *map(to_seconds, STATES), "waits", *percentiles
    )


def _list_extras(summary: Summary) -> list[Extra]:
    shown = ("source", "victim_tid", "victim_name", "holder_tid", "holder_name", "seconds")
    withheld = not summary.tables["traces"]["no_blame"].has_nulls()
    blame = None if withheld else _rank_blame(summary)
    return [Extra("blame", "Who held the lock while each thread wanted it", blame, shown)]


def _explain_breach(summary: Summary, column: str, rows: pl.DataFrame) -> list[Extra]:
    (blame,) = _list_extras(summary)
    if blame.rows is None or column not in ("wants_gvl_s", *_WAIT_COLUMNS):
        return []
    victims = rows.rename({"tid": "victim_tid"})
    keys = [key for key in ("source", "victim_tid") if key in victims.columns]
    return [replace(blame, rows=blame.rows.join(victims, on=keys, how="semi", maintain_order="left"))]


def _rank_blame(summary: Summary) -> pl.DataFrame:
    blame = summary.tables["blame"]
    for role in ("victim", "holder"):
        names = summary.tables["threads"].select("trace", **{f"{role}_tid": "tid", f"{role}_name": "thread_name"})
        blame = blame.join(names, on=("trace", f"{role}_tid"), how="left")
    name = pl.when(pl.col("holder_tid").is_null()).then(pl.lit("(other threads)")).otherwise("holder_name")
    return blame.sort(-pl.col("held_ns"), "trace", "victim_tid", "holder_tid").select(
        *_select_source(summary),
        "victim_tid",
        "victim_name",
        "holder_tid",
        holder_name=name,
        seconds=to_seconds("held"),
    )


def _write_notes(summary: Summary) -> list[str]:
    traces, names = summary.tables["traces"], _name_traces(summary)
    notes = [] if measure_gc(summary) else [_GC_UNKNOWN]
    if summary.tables["threads"].height > 1:
        notes.append(
            "Times add up over threads, so they can exceed the duration. Only `wants GVL` is spent queueing for "
            "the lock: `waiting` is IO, a Mutex or Queue, idleness, or C code that runs without the lock."
        )
    if len(names) > 1:
        notes.append(f"The threads of these {len(names)} traces are kept apart, and their durations are added up.")
    for (reason,), alike in traces.drop_nulls("no_blame").group_by("no_blame", maintain_order=True):
        which = f" for {', '.join(names[number] for number in alike['trace'])}" if len(names) > 1 else ""
        notes.append(f"Blame is withheld{which}. {reason}")
    return notes


KIND = Kind(
    name="timeline",
    columns={
        "tid": pl.Int64,
        "thread_name": pl.Categorical,
        "state": STATE,
        **dict.fromkeys(("start_s", "end_s", "duration_s"), pl.Float64),
    },
    key=("tid",),
    shown=("source", "tid", "thread_name", *(f"{state}_s" for state in STATES), *_WAIT_COLUMNS),
    tables=TABLES,
    reduce=reducing.reduce,
    merge=merge,
    totals=_compute_totals,
    rows=_rank_threads,
    events=reducing.convert_events,
    extras=_list_extras,
    notes=_write_notes,
    for_saving=cut_for_saving,
    size=lambda summary: summary.tables["threads"].height,
    select=reducing.select,
    by_file=FileView(("threads", "duration_s", "running_s", "wants_gvl_s", "gc_s"), {"wants_gvl_s": 0.1, "gc_s": 0.1}),
    headline=Headline(choose_first_known(_compute_totals, "wants_gvl_s"), shortest_limit_s=0.1),
    names=_ROW_NAMES,
    budget_totals=lambda summary: {"gc_share": gc.share if (gc := measure_gc(summary)) else None},
    drivers={"gc_share": "gc_s"},
    behind=_explain_breach,
    doubt=_find_doubt,
)
