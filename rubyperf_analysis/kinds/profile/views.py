"""What a profile's summary shows: totals, rows, notes, and the tables that it leads with."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Extra, Summary, Totals
from rubyperf_analysis.kinds.kind import Doubt, Metric, metric_by_name
from rubyperf_analysis.kinds.profile.frames import place, placed_frames
from rubyperf_analysis.kinds.profile.idle import idle_warning
from rubyperf_analysis.kinds.profile.shares import callers_in_app, cost_by, waits
from rubyperf_analysis.kinds.profile.tables import share_of, unit_cost

_UNEVEN_WEIGHT_GAP = 0.001
"""Shares are shown to a tenth of a percent, so from this gap on they seem to contradict the counts of samples."""
_UNKNOWN_WORTH_A_NOTE = 0.1
_UNNAMED_C_FUNCTIONS = ["(unknown) [c function]", "<c function>"]
NAMES = (
    pl.col("name"),
    *(pl.format("{} ({})", "name", file) for file in (pl.col("file"), pl.col("file").str.replace(r"^.*/", ""))),
    # A template's compiled name differs in every process, so it answers to its path.
    pl.when(pl.col("name").str.contains(r"\d{6,}_+\d+$")).then(pl.col("file").str.extract(r"(app/views/.*)")),
)

_WAITING_WORTH_A_TABLE = 0.05
_MEMORY_SECTIONS = ("allocated memory by class", "allocated objects by location", "retained memory by location")


def metric(column: str) -> Metric:
    """One sample counts in the total of every frame on its stack."""
    return replace(metric_by_name(column), overlaps=column in ("total_samples", "total_share", "total_weight"))


def doubt(summary: Summary, _column: str, _rows: pl.DataFrame | None, _limit: float) -> Doubt | None:
    """Any frame of the application keeps its budget in a profile that missed the application."""
    return Doubt(why) if (why := idle_warning(summary)) else None


def totals(summary: Summary) -> Totals:
    stored = summary.tables["totals"].row(0, named=True)
    samples, others, gc, missed = (stored[f"{each}samples"] for each in ("", "other_", "gc_", "missed_"))
    cost = unit_cost(summary)
    is_timed = cost.unit == "seconds" and not cost.nominal and stored["weight"] is not None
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
        "miss_rate": missed / (missed + samples)
        if missed is not None and samples and cost.unit != "allocations"
        else None,
    }


def rows(summary: Summary) -> pl.DataFrame:
    frames = summary.tables["frames"].sort(
        "self_weight", "total_weight", "name", "file", descending=[True, True, False, False], nulls_last=True
    )
    means_nothing = summary.tables["totals"]["samples"].item() is None and unit_cost(summary).unit == "unknown"
    return frames.select(
        "name",
        "file",
        "self_samples",
        "total_samples",
        share_of(summary, "self_weight").alias("self_share"),
        share_of(summary, "total_weight").alias("total_share"),
        *(pl.when(not means_nothing).then(name).alias(name) for name in ("self_weight", "total_weight")),
    )


def notes(summary: Summary) -> list[str]:
    stored, frames = summary.tables["totals"].row(0, named=True), summary.tables["frames"]
    found = [str(note) for note in (idle_warning(summary), *summary.meta.get("notes", ())) if note]
    if stored["samples"] is None and unit_cost(summary).unit in ("unknown", "events"):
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
        gap = (share_of(summary, "self_weight") - pl.col("self_samples") / stored["samples"]).abs()
        if (frames.select(gap.max()).item() or 0) > _UNEVEN_WEIGHT_GAP:
            found.append("Samples differ in weight, and shares go by weight, not by the count of samples.")
    unknown = frames.filter(name="[unknown]").select(share_of(summary, "self_weight").sum()).item()
    if unknown >= _UNKNOWN_WORTH_A_NOTE:
        found.append(
            f"[unknown] ({units.percent(unknown)} self) is no one function, but all code without a symbol. "
            "Install the debug symbols of its file, and run the profiler's report again."
        )
    if frames["name"].is_in(_UNNAMED_C_FUNCTIONS).any():
        found.append("The C functions that the profiler could not name share one row.")
    return found


def extras(summary: Summary) -> list[Extra]:
    """Text shows a table only where it tells more than the rows do. JSON has them all."""
    app, waiting = cost_by(summary, "app").with_columns(place=place()), waits(summary)
    is_telling = placed_frames(summary)["path"].is_not_null().any() and not idle_warning(summary)
    tables = [
        Extra(
            "app",
            "The application's own frames, by total cost",
            app,
            ("name", "place", "total_share", "own_share", "layer"),
        ),
        Extra("waits", "Waiting", waiting, ("name", "place", "layer", "call", "share")),
        *(Extra(f"{what}s", f"By {what}", cost_by(summary, what), (what, "share")) for what in ("layer", "gem")),
    ]
    is_shown = {
        "app": app["total_share"].count() > 0,
        "waits": waiting["share"].sum() >= _WAITING_WORTH_A_TABLE,
        **{
            each.name: is_telling and app.height and each.rows is not None and each.rows.height > 1
            for each in tables[2:]
        },
    }
    return [
        *(
            Extra(each.name, each.title, each.rows, each.shown if is_shown[each.name] else (), leads=True)
            for each in tables
        ),
        *_memory_sections(summary),
    ]


def _memory_sections(summary: Summary) -> Iterator[Extra]:
    sections = summary.tables.get("sections")
    for title in _MEMORY_SECTIONS if sections is not None else ():
        what, amount = title.rpartition(" ")[2], "objects" if "objects" in title else "bytes"
        rows = summary.tables["sections"].filter(section=title).sort("amount", descending=True, maintain_order=True)
        if rows.height:
            named = rows.select(pl.col("entry").alias(what), pl.col("amount").alias(amount))
            yield Extra(title.replace(" ", "_"), title.capitalize(), named, (what, amount))


def behind(summary: Summary, _: str, rows: pl.DataFrame) -> list[Extra]:
    """For a budget on some frames, who calls them. For one on the whole, what the summary leads with."""
    if "stacks" in summary.tables and rows.height < summary.tables["frames"].height:
        title, callers = "The application's frames that they are reached from", callers_in_app(summary, rows)
        return [Extra("app", title, callers, ("name", "place", "share"), leads=True)]
    return [each for each in extras(summary) if each.shown]


def for_text(summary: Summary, rows: pl.DataFrame) -> pl.DataFrame:
    """Short paths, and templates under theirs. Other names stay as a budget must spell them."""
    placed = placed_frames(summary).select("name", "file", "label", "path")
    joined = rows.join(placed, on=["name", "file"], how="left", nulls_equal=True, maintain_order="left")
    name = pl.when(pl.col("label").str.starts_with("app/") | (pl.col("label") == pl.col("path"))).then("label")
    return joined.with_columns(name=name.otherwise("name"), file=pl.coalesce("path", "file")).select(rows.columns)
