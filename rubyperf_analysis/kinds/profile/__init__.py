"""The `profile` kind: stacks with weights.

A reader yields batches of the shapes below, told apart by their columns. Integer types are cast for it.

names   `name`, `file` (may be null), and optionally `first_line`. A frame's id is its position among all the names
        yielded, from 0. Yield a name before its id is used. Ids with equal name and file become one frame.
stacks  `stack` (ids, root first; may be empty), `samples`. Optional: `weight`; `lines` (one for each id; null or 0
        is unknown); `state` (`running`, `waiting` or `wants_gvl`, where idle threads are sampled too). For events
        only, so needed only if `reading.full`: `tid`, `thread_name`, `time_s`, and any other column.
totals  One row, with any of: `samples`, `weight` (both default to the sums over the stacks), `gc_samples`,
        `missed_samples`, `time_ns` (what `weight` stands for, only if really measured), `other_samples` (of events
        that are not shown, and not in `samples`), `rough_samples` (a rounded count), `abridged` (1 if only the top
        frames are listed).

A capture without stacks yields totals, and these in place of stacks:

counts  `frame`, `self_samples`, `total_samples`. Shares-only text gives `self_weight` and `total_weight` instead,
        as parts of the totals' `weight`. Rows of one name and file are added, so pass null for a total that may
        not be.
edges   `caller`, `callee`, `samples` or `weight`. Optional.
lines   `frame`, `line`, `self_samples`, `total_samples`. Optional.
branches  What a pruned call graph shows: `branch` (ids that occur together, in any order), `weight`, and `frame`
        (may be null), which names a group of branches that share no sample. Optional.

Shares go by weight. Where a batch has none, it is samples times `reading.meta["weight_per_sample"]` (default 1).
Leave `reading.meta["weight_unit"]` out if weight is just samples. `reading.basis` is the perf event or
the profile's mode. Sentences in `reading.meta["notes"]` are shown under the table. Set these by the first batch
that is not names. The kind enforces `limits.STACK_FRAMES`.

This module says what a summary shows. `tables` holds its tables, `reducing` fills them, `frames` and `roles` say what
each frame is, `application` cuts stacks down to the application's frames, and `shares` and `stacks` answer questions.
"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Extra, Summary, Totals
from rubyperf_analysis.kinds.kind import Doubt, FileView, Headline, Kind, Metric, choose_first_known, infer_metric
from rubyperf_analysis.kinds.profile import reducing
from rubyperf_analysis.kinds.profile.application import cut_for_saving, has_callers, is_querying, list_app_stacks
from rubyperf_analysis.kinds.profile.frames import UNNAMED_C_FUNCTIONS, format_place, place_frames
from rubyperf_analysis.kinds.profile.shares import describe_idling, find_app_callers, rank_costs, rank_waits
from rubyperf_analysis.kinds.profile.stacks import (
    Portion,
    measure_share,
    name_stacks,
    rank_callees,
    rank_callers,
    rank_lines,
    unroll_stacks,
)
from rubyperf_analysis.kinds.profile.tables import (
    TABLES,
    UnitCost,
    count_samples,
    divide_by_total,
    find_unit_cost,
    is_of_time,
)

__all__ = [
    "KIND",
    "Portion",
    "UnitCost",
    "count_samples",
    "describe_idling",
    "find_unit_cost",
    "has_callers",
    "is_of_time",
    "is_querying",
    "list_app_stacks",
    "measure_share",
    "name_stacks",
    "place_frames",
    "rank_callees",
    "rank_callers",
    "rank_costs",
    "rank_lines",
    "rank_waits",
    "unroll_stacks"
]  # fmt: skip

_UNEVEN_WEIGHT_GAP = 0.001
"""Shares are shown to a tenth of a percent, so from this gap on they seem to contradict the counts of samples."""
_NOTED_UNKNOWN_SHARE = 0.1
"""From this share on, code without symbols could be mistaken for one hot function."""
_ROW_NAMES = (
    pl.col("name"),
    *(pl.format("{} ({})", "name", file) for file in (pl.col("file"), pl.col("file").str.replace(r"^.*/", ""))),
    # A template's compiled name differs in every process, so it answers to its path.
    pl.when(pl.col("name").str.contains(r"\d{6,}_+\d+$")).then(pl.col("file").str.extract(r"(app/views/.*)")),
)

_SHOWN_WAITING_SHARE = 0.05
"""Less waiting than this explains no slow request, so text leaves its table out."""
_MEMORY_SECTIONS = ("allocated memory by class", "allocated objects by location", "retained memory by location")


def _describe_metric(column: str) -> Metric:
    """One sample counts in the total of every frame on its stack."""
    return replace(infer_metric(column), overlaps=column in ("total_samples", "total_share", "total_weight"))


def _find_doubt(summary: Summary, _column: str, _rows: pl.DataFrame | None, _limit: float) -> Doubt | None:
    """Any frame of the application keeps its budget in a profile that missed the application."""
    return Doubt(why) if (why := describe_idling(summary)) else None


def _compute_totals(summary: Summary) -> Totals:
    stored = summary.tables["totals"].row(0, named=True)
    samples, others, gc, missed = (stored[f"{each}samples"] for each in ("", "other_", "gc_", "missed_"))
    cost = find_unit_cost(summary)
    is_timed = cost.unit == "seconds" and not cost.nominal and stored["weight"] is not None
    has_miss_rate = missed is not None and samples and cost.unit != "allocations"
    return {
        "samples": None if samples is None else samples + (others or 0),
        "shown_event_samples": samples if others else None,
        "total_s": round(stored["weight"] * cost.per_weight, 9) if is_timed else None,
        **{unit: stored["weight"] if cost.unit == unit else None for unit in ("events", "allocations", "bytes")},
        **({"allocations": stored["objects"]} if stored["objects"] is not None else {}),
        **{name: stored[name] for name in ("retained_bytes", "retained_objects") if stored[name] is not None},
        "gc_samples": gc,
        "gc_share": gc / samples if gc is not None and samples else None,
        "missed_samples": missed,
        "miss_rate": missed / (missed + samples) if has_miss_rate else None,
    }


def _rank_frames(summary: Summary) -> pl.DataFrame:
    frames = summary.tables["frames"].sort(
        "self_weight", "total_weight", "name", "file", descending=[True, True, False, False], nulls_last=True
    )
    means_nothing = summary.tables["totals"]["samples"].item() is None and find_unit_cost(summary).unit == "unknown"
    return frames.select(
        "name",
        "file",
        "self_samples",
        "total_samples",
        divide_by_total(summary, "self_weight").alias("self_share"),
        divide_by_total(summary, "total_weight").alias("total_share"),
        *(pl.when(not means_nothing).then(name).alias(name) for name in ("self_weight", "total_weight")),
    )


def _write_notes(summary: Summary) -> list[str]:
    stored, frames = summary.tables["totals"].row(0, named=True), summary.tables["frames"]
    found = [str(note) for note in (describe_idling(summary), *summary.meta.get("notes", ())) if note]
    if stored["samples"] is None and find_unit_cost(summary).unit in ("unknown", "events"):
        rough = f", but says that there were about {stored['rough_samples']:,}" if stored["rough_samples"] else ""
        found.append(f"Shares only: this text does not count each frame's samples{rough}.")
    if stored["other_samples"]:
        found.append(
            f"The rows and shares are of {summary.basis} alone: {units.counted(stored['samples'], 'sample')}. "
            f"The total of samples also counts {stored['other_samples']:,} of other events."
        )
    if stored["abridged"]:
        found.append("Only the top frames are listed, so a frame that is absent may still have samples.")
    if stored["samples"] and stored["weight"]:
        gap = (divide_by_total(summary, "self_weight") - pl.col("self_samples") / stored["samples"]).abs()
        if (frames.select(gap.max()).item() or 0) > _UNEVEN_WEIGHT_GAP:
            found.append("Samples differ in weight, and shares go by weight, not by the count of samples.")
    unknown = frames.filter(name="[unknown]").select(divide_by_total(summary, "self_weight").sum()).item()
    if unknown >= _NOTED_UNKNOWN_SHARE:
        found.append(
            f"[unknown] ({units.percent(unknown)} self) is no one function, but all code without a symbol. "
            "Install the debug symbols of its file, and run the profiler's report again."
        )
    if frames["name"].is_in(UNNAMED_C_FUNCTIONS).any():
        found.append("The C functions that the profiler could not name share one row.")
    return found


def _list_extras(summary: Summary) -> list[Extra]:
    """Text shows a table only where it tells more than the rows do. JSON has them all."""
    app, waiting = rank_costs(summary, "app").with_columns(place=format_place()), rank_waits(summary)
    has_breakdown = app.height and place_frames(summary)["path"].count() and not describe_idling(summary)
    app_columns = ("name", "place", "total_share", "own_share", "layer") if app["total_share"].count() else ()
    wait_columns = ("name", "place", "layer", "call", "share") if waiting["share"].sum() >= _SHOWN_WAITING_SHARE else ()
    found = [
        Extra("app", "The application's own frames, by total cost", app, app_columns, leads=True),
        Extra("waits", "Waiting", waiting, wait_columns, leads=True),
    ]
    for what in ("layer", "gem"):
        rows = rank_costs(summary, what)
        shown = (what, "share") if has_breakdown and rows.height > 1 else ()
        found.append(Extra(f"{what}s", f"By {what}", rows, shown, leads=True))
    return [*found, *_list_memory_sections(summary.tables["sections"])] if "sections" in summary.tables else found


def _list_memory_sections(sections: pl.DataFrame) -> Iterator[Extra]:
    for title in _MEMORY_SECTIONS:
        what, amount = title.rpartition(" ")[2], "objects" if "objects" in title else "bytes"
        rows = sections.filter(section=title).sort("amount", descending=True, maintain_order=True)
        if rows.height:
            named = rows.select(pl.col("entry").alias(what), pl.col("amount").alias(amount))
            yield Extra(title.replace(" ", "_"), title.capitalize(), named, (what, amount))


def _explain_breach(summary: Summary, _: str, rows: pl.DataFrame) -> list[Extra]:
    """For a budget on some frames, who calls them. For one on the whole, what the summary leads with."""
    if "stacks" in summary.tables and rows.height < summary.tables["frames"].height:
        title = "The application's frames that they are reached from"
        return [Extra("app", title, find_app_callers(summary, rows), ("name", "place", "share"), leads=True)]
    return [each for each in _list_extras(summary) if each.shown]


def _shorten_names(summary: Summary, rows: pl.DataFrame) -> pl.DataFrame:
    """Short paths, and templates under theirs. Other names stay as a budget must spell them."""
    placed = place_frames(summary).select("name", "file", "label", "path")
    joined = rows.join(placed, on=["name", "file"], how="left", nulls_equal=True, maintain_order="left")
    name = pl.when(pl.col("label").str.starts_with("app/") | (pl.col("label") == pl.col("path"))).then("label")
    return joined.with_columns(name=name.otherwise("name"), file=pl.coalesce("path", "file")).select(rows.columns)


KIND = Kind(
    name="profile",
    basis_divides=True,
    columns=reducing.COLUMNS,
    key=("name", "file"),
    shown=("name", "file", "self_samples", "self_share", "total_samples", "total_share"),
    tables=TABLES,
    reduce=reducing.reduce,
    merge=reducing.merge,
    totals=_compute_totals,
    rows=_rank_frames,
    events=reducing.convert_events,
    notes=_write_notes,
    extras=_list_extras,
    for_text=_shorten_names,
    for_saving=cut_for_saving,
    doubt=_find_doubt,
    behind=_explain_breach,
    size=lambda summary: count_samples(summary) or summary.tables["totals"]["weight"].item() or 0,
    select=reducing.select,
    by_file=FileView(("samples", "total_s", "gc_share"), {"samples": 100, "gc_share": 0.05}),
    metric=_describe_metric,
    headline=Headline(choose_first_known(_compute_totals, "total_s", "samples")),
    names=_ROW_NAMES,
    hides_rows=lambda summary: "it lists only its top frames" if summary.tables["totals"]["abridged"].item() else None,
)
