"""What a timeline's summary shows: totals, rows, blame and GC."""

from dataclasses import dataclass, replace

import polars as pl

from rubyperf_analysis.kinds.base import Extra, Summary, Totals, sum_known
from rubyperf_analysis.kinds.kind import Doubt
from rubyperf_analysis.kinds.selecting import plain_thread_name
from rubyperf_analysis.kinds.timeline.tables import STATES, seconds

OTHER_HOLDERS = "(other threads)"
_TID = pl.col("tid").cast(pl.String)
NAMES = (plain_thread_name(pl.col("thread_name")).fill_null(_TID), pl.col("thread_name"), _TID)
_DRIVEN_BY_LOCK = ("wants_gvl_s", "waits", "wait_p50_s", "wait_p99_s", "wait_max_s")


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


def gc_time(summary: Summary) -> GcTime | None:
    """None if the capture logs no GC."""
    traces, threads = summary.tables["traces"], summary.tables["threads"]
    if traces["gc_pauses"].has_nulls():
        return None
    gc_ns = int(threads["gc_ns"].sum())
    held_ns = gc_ns + int(threads["running_ns"].sum())
    longest = summary.tables["gc_pauses"]["pause_ns"].sort(descending=True).head(10)
    return GcTime(
        total_s=gc_ns / 1e9,
        share=gc_ns / held_ns if held_ns else 0.0,
        held_s=held_ns / 1e9,
        duration_s=int(traces["duration_ns"].sum()) / 1e9,
        pauses=int(traces["gc_pauses"].sum()),
        longest_s=tuple(ns / 1e9 for ns in longest),
    )


def doubt(summary: Summary, column: str, _rows: pl.DataFrame | None, _limit: float) -> Doubt | None:
    return Doubt(_GC_UNKNOWN) if column == "gc_s" and gc_time(summary) is None else None


def totals(summary: Summary) -> Totals:
    threads = summary.tables["threads"]
    states = threads.select(sum_known(f"{state}_ns") for state in STATES).select(map(seconds, STATES))
    duration_s = int(summary.tables["traces"]["duration_ns"].sum()) / 1e9
    return {"threads": threads.height, "duration_s": duration_s, **states.row(0, named=True)}


def sources(summary: Summary) -> list[str]:
    """A name for each trace, by its number. The runs of a saved summary have lost their own."""
    count = summary.tables["traces"].height
    if len(set(summary.files)) == len(summary.files) == count:
        return list(summary.files)
    return [f"trace {number + 1}" for number in range(count)]


def _source_column(summary: Summary) -> list[pl.Expr]:
    names = sources(summary)
    return [pl.lit(pl.Series(names)).gather(pl.col("trace")).alias("source")] if len(names) > 1 else []


def rows(summary: Summary) -> pl.DataFrame:
    busy_ns = pl.sum_horizontal("running_ns", "gc_ns", "wants_gvl_ns")
    ranked = summary.tables["threads"].sort(-busy_ns, "trace", "tid")
    percentiles = map(seconds, ("wait_p50", "wait_p99", "wait_max"))
    return ranked.select(*_source_column(summary), "tid", "thread_name", *map(seconds, STATES), "waits", *percentiles)


def extras(summary: Summary) -> list[Extra]:
    shown = ("source", "victim_tid", "victim_name", "holder_tid", "holder_name", "seconds")
    withheld = not summary.tables["traces"]["no_blame"].has_nulls()
    return [
        Extra("blame", "Who held the lock while each thread wanted it", None if withheld else _blame(summary), shown)
    ]


def behind(summary: Summary, column: str, rows: pl.DataFrame) -> list[Extra]:
    (blame,) = extras(summary)
    if blame.rows is None or column not in _DRIVEN_BY_LOCK:
        return []
    victims = rows.rename({"tid": "victim_tid"})
    keys = [key for key in ("source", "victim_tid") if key in victims.columns]
    return [replace(blame, rows=blame.rows.join(victims, on=keys, how="semi", maintain_order="left"))]


def _blame(summary: Summary) -> pl.DataFrame:
    blame = summary.tables["blame"]
    for role in ("victim", "holder"):
        names = summary.tables["threads"].select("trace", **{f"{role}_tid": "tid", f"{role}_name": "thread_name"})
        blame = blame.join(names, on=("trace", f"{role}_tid"), how="left")
    holder_name = pl.when(pl.col("holder_tid").is_null()).then(pl.lit(OTHER_HOLDERS)).otherwise("holder_name")
    return blame.sort(-pl.col("held_ns"), "trace", "victim_tid", "holder_tid").select(
        *_source_column(summary),
        "victim_tid",
        "victim_name",
        "holder_tid",
        holder_name=holder_name,
        seconds=seconds("held"),
    )


def notes(summary: Summary) -> list[str]:
    traces, names = summary.tables["traces"], sources(summary)
    said = [] if gc_time(summary) else [_GC_UNKNOWN]
    if summary.tables["threads"].height > 1:
        said.append(
            "Times add up over threads, so they can exceed the duration. Only `wants GVL` is spent queueing for "
            "the lock: `waiting` is IO, a Mutex or Queue, idleness, or C code that runs without the lock."
        )
    if len(names) > 1:
        said.append(f"The threads of these {len(names)} traces are kept apart, and their durations are added up.")
    for (reason,), alike in traces.drop_nulls("no_blame").group_by("no_blame", maintain_order=True):
        which = f" for {', '.join(names[number] for number in alike['trace'])}" if len(names) > 1 else ""
        said.append(f"Blame is withheld{which}. {reason}")
    return said
