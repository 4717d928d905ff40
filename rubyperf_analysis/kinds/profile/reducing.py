"""From a reader's batches to a summary or to events, with any selection applied; and how summaries merge."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.kinds.base import Reader, Schema, Summary, Tables, conform
from rubyperf_analysis.kinds.profile.application import cut_for_saving, is_in_action
from rubyperf_analysis.kinds.profile.frames import place_names
from rubyperf_analysis.kinds.profile.roles import ACTION, add_roles
from rubyperf_analysis.kinds.profile.tables import (
    BRANCHES,
    EDGES,
    FRAMES,
    ID,
    LINES,
    NAMES,
    SECTIONS,
    STACKS,
    TABLES,
    TOTALS,
    count_edges,
    count_frames,
    count_lines,
    find_ids,
    look_up,
    renumber,
)
from rubyperf_analysis.kinds.selecting import Window, select_process
from rubyperf_analysis.source.reading import Reading

# The shapes of a reader's batches, by the column that marks each. The first that fits counts.
_SHAPES = {
    "stack": ("stacks", STACKS.schema),
    "section": ("sections", SECTIONS.schema),
    "name": ("names", NAMES.schema),
    "caller": ("edges", EDGES.schema),
    "branch": ("branches", BRANCHES.schema),
    "line": ("lines", LINES.schema),
    "frame": ("counts", {"frame": ID, **FRAMES.sums}),
}

_FOLD_ROWS = 100_000
"""Equal stacks are added up once this many are waiting, which bounds the memory."""

COLUMNS: Schema = {
    "time_s": pl.Float64,
    "tid": pl.Int64,
    "thread_name": pl.Categorical,
    "name": pl.Categorical,
    "file": pl.Categorical,
    "stack": pl.List(pl.String),
    "samples": pl.Int64,
    "weight": pl.Int64,
}

_OUTSIDE_THE_ACTION = (
    "Only samples inside the action or its template are kept. "
    "The stacks of middleware, filters, GC and a layout that is rendered afterwards do not name their action."
)


def _classify_batches(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each batch with the name of its shape, typed, checked, and with its weights filled in."""
    for batch in batches:
        shape, schema = next((_SHAPES[mark] for mark in _SHAPES if mark in batch.columns), ("totals", TOTALS.schema))
        typed = conform(batch, schema)
        if shape == "stacks" and (typed["stack"].list.len() > limits.STACK_FRAMES).any():
            raise too_deep_error(reading)
        each = reading.meta.get("weight_per_sample", 1)
        weights = [
            pl.col(name).fill_null(pl.col(name.replace("weight", "samples")) * each)
            for name in schema
            if name.endswith("weight") and shape != "branches"
        ]
        yield shape, typed.with_columns(weights)


def too_deep_error(reading: Reading) -> Exception:
    cause = f"has a stack deeper than the limit of {limits.STACK_FRAMES:,} frames"
    return reading.error(cause, "The file is damaged: copy or capture it again.")


def second_report_error(reading: Reading, tool: str, line: int) -> Exception:
    way_out = "Save each in a file of its own: `summarize` adds files up, and `compare` sets them apart."
    return reading.error(f"a second {tool} report starts at line {line}", way_out)


def reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    parts: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
    fold_at = _FOLD_ROWS
    for shape, batch in _classify_batches(batches, reading):
        parts[shape].append(batch.select(*STACKS.schema) if shape == "stacks" else batch)
        if shape == "stacks" and sum(part.height for part in parts[shape]) > fold_at:
            parts[shape] = [STACKS.combine(parts[shape])]
            fold_at = _FOLD_ROWS + 2 * parts[shape][0].height  # doubling keeps the work linear
    names = pl.concat([pl.DataFrame(schema=NAMES.schema), *(part.select(*NAMES.schema) for part in parts["names"])])
    names = names.with_columns(pl.when(pl.col("first_line") > 0).then("first_line"))
    totals = pl.concat([part.select(*TOTALS.schema) for part in parts["totals"]] or [TOTALS.combine([]).clear(1)])
    totals = totals.select(pl.all().drop_nulls().last()).with_columns(pl.col("other_samples", "abridged").fill_null(0))
    if parts["stacks"]:
        tables = _reduce_stacks(names, totals, pl.concat(parts.pop("stacks")))
    else:
        tables = {
            "totals": totals,
            "frames": FRAMES.combine(names[part["frame"]].hstack(part) for part in parts["counts"]),
        }
    for name in filter(parts.get, ("edges", "lines", "sections", "branches")):
        new_ids = find_ids(tables["frames"], names)
        table = TABLES[name].combine(renumber(part, new_ids) for part in parts[name])
        tables[name] = table if name == "branches" else table.drop_nulls(list(TABLES[name].keys))
    return tables


def _reduce_stacks(names: pl.DataFrame, totals: pl.DataFrame, stacks: pl.DataFrame) -> Tables:
    keys = NAMES.combine([names])
    stacks = STACKS.combine([renumber(stacks, find_ids(keys, names))])
    counts = count_frames(stacks)
    frames = keys[counts["frame"]].hstack(counts).select(*FRAMES.schema)
    if frames.height < keys.height:
        stacks = renumber(stacks, find_ids(frames, keys))
    if stacks["samples"].has_nulls():  # a call tree has only weights
        frames = frames.with_columns(pl.lit(None, pl.Int64).alias(name) for name in ("self_samples", "total_samples"))
    else:
        totals = totals.with_columns(pl.col("samples").fill_null(stacks["samples"].sum()))
    totals = totals.with_columns(pl.col("weight").fill_null(stacks["weight"].sum()))
    return {"totals": totals, "frames": frames, "stacks": stacks}


def merge(summaries: Sequence[Summary]) -> Tables:
    parts = [summary.tables for summary in summaries]
    if any("app" in part for part in parts):
        parts = [cut_for_saving(summary) for summary in summaries]
    if len({summary.meta.get("weight_unit") for summary in summaries}) > 1:
        parts = [{name: _weigh_by_samples(part[name]) for name in part if name != "branches"} for part in parts]
    if not all("stacks" in part for part in parts):
        parts = [_drop_stacks(part) for part in parts]
    frames = FRAMES.combine(part["frames"] for part in parts)
    new_ids = [find_ids(frames, part["frames"]) for part in parts]
    linked = {
        name: spec.combine(renumber(part[name], ids) for part, ids in zip(parts, new_ids, strict=True))
        for name, spec in TABLES.items()
        if name not in ("totals", "frames") and all(name in part for part in parts)
    }
    return {"totals": TOTALS.combine(part["totals"] for part in parts), "frames": frames, **linked}


def _weigh_by_samples(table: pl.DataFrame) -> pl.DataFrame:
    """Weights in unlike units cannot be added, but samples can."""
    weights = [name for name in table.columns if name.endswith("weight")]
    return table.with_columns(pl.col(name.replace("weight", "samples")).alias(name) for name in weights)


def _drop_stacks(part: Tables) -> Tables:
    """Stacks of some of the files must not pass for those of all, but callers and lines can be kept."""
    if (stacks := part.get("stacks")) is None:
        return part
    has_lines = stacks.is_empty() or stacks["lines"].is_not_null().any()
    lines = {"lines": count_lines(stacks)} if has_lines else {}
    return {"totals": part["totals"], "frames": part["frames"], "edges": count_edges(stacks), **lines}


def convert_events(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    """One row for each sample or run of samples. Without stacks, one for each frame with samples of its own."""
    names = pl.DataFrame(schema=FRAMES.keys)
    for shape, batch in _classify_batches(batches, reading):
        if shape == "names":
            names = pl.concat([names, batch.select(*FRAMES.keys)], rechunk=True)
        elif shape == "stacks":
            leaves = names.select(pl.all().gather(batch["stack"].list.last()))
            unused = ["lines", *(["state"] if batch["state"].is_null().all() else [])]
            yield batch.drop(unused).with_columns(*leaves, look_up(batch["stack"], names["name"]))
        elif shape == "counts":
            own = batch.filter(pl.col("self_weight") > 0)
            yield names[own["frame"]].hstack(own.select(samples="self_samples", weight="self_weight"))


def select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    selection, window = reading.options.selection, Window(reading)
    has_offsets = any(not isinstance(moment, datetime) for moment in selection.moments)
    reading.full |= has_offsets or bool(selection.aspects & {"thread", "pid"})
    names, about_the_whole = pl.DataFrame(schema=FRAMES.keys), []
    for batch in read(reading):
        if "stack" in batch.columns:
            if "time_s" in batch.columns:
                batch = window.within(batch, (pl.col("time_s") * 1e6).cast(pl.Int64), dated=False)
            yield _keep_action(select_process(batch, reading), names, reading)
        elif "name" in batch.columns:
            names = pl.concat([names, conform(batch, FRAMES.keys).select(*FRAMES.keys)])
            yield batch
        else:
            about_the_whole.append(batch)
    if "endpoint" in reading.honoured:
        reading.meta["notes"] = [*reading.meta.get("notes", ()), _OUTSIDE_THE_ACTION]
    if not reading.honoured:
        yield from about_the_whole


def _keep_action(batch: pl.DataFrame, names: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """A dump of another action's request is emptied, and not passed on whole. Only Ruby's frames can tell."""
    endpoint = reading.options.selection.endpoint
    if not endpoint or not ACTION.fullmatch(endpoint):
        return batch
    frames = add_roles(place_names(names))
    if frames["is_builtin"].all():
        return batch
    reading.honoured.add("endpoint")
    return batch.filter(is_in_action(batch["stack"].cast(pl.List(ID)), frames, endpoint))
