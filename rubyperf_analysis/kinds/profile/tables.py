"""The tables of a profile's summary, what their weights stand for, and the tables that follow from its stacks.

`frames` is sorted by name and file, and a frame's id in the other tables is its row number there.
A summary has either `stacks`, or perhaps `edges`, `lines` and `branches`. A saved one has `app` in their place.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from rubyperf_analysis.kinds.base import Summary, Table, conform, integers, sum_known
from rubyperf_analysis.source.ahead import map_in_threads

ID = pl.UInt32
AMOUNTS = ("samples", "weight")
_SELF_AND_TOTAL = ("self_samples", "total_samples", "self_weight", "total_weight")

TOTALS = Table(
    keys={},
    sums={
        **integers("samples", "rough_samples", "other_samples", "gc_samples", "missed_samples", "weight", "time_ns"),
        **integers("objects", "retained_bytes", "retained_objects"),
    },
    highs=integers("abridged"),
)
FRAMES = Table(
    keys={"name": pl.String, "file": pl.String},
    sums=integers(*_SELF_AND_TOTAL),
    lows={"first_line": pl.Int32},
    required=("name",),
)
NAMES = Table(keys=FRAMES.keys, lows=FRAMES.lows)


class _Stacks(Table):
    def combine(self, parts: Iterable[pl.DataFrame], *, ordered: bool = True) -> pl.DataFrame:
        """By a hash, in slices, because grouping or sorting by lists takes six times their size.

        Two of a million stacks share a 64-bit hash once in 10^7 profiles.
        """
        frames = [conform(part, self.schema)[list(self.schema)] for part in parts]
        whole = pl.concat([pl.DataFrame(schema=self.schema), *frames])
        if whole.is_empty():
            return whole
        key = pl.struct(*self.keys).hash()
        hashed = pl.concat(part.select(*self.sums, key=key) for part in whole.iter_slices(_SLICE_STACKS))
        sums = hashed.with_row_index("row").group_by("key").agg(pl.col("row").first(), *map(sum_known, self.sums))
        sums = sums.sort("key")
        return whole.select(*self.keys)[sums["row"]].hstack(sums.select(*self.sums))


STACKS = _Stacks(
    keys={"stack": pl.List(ID), "lines": pl.List(pl.Int32), "state": pl.String}, sums=integers(*AMOUNTS), saved=False
)
EDGES = Table(keys={"caller": ID, "callee": ID}, sums=integers(*AMOUNTS), saved=False)
LINES = Table(keys={"frame": ID, "line": pl.Int32}, sums=integers(*_SELF_AND_TOTAL), saved=False)
BRANCHES = Table(keys={"frame": ID, "branch": pl.List(ID)}, sums=integers("weight"), saved=False)
SECTIONS = Table(keys={"section": pl.String, "entry": pl.String}, sums=integers("amount"), optional=True)
"""memory_profiler's lists, such as `retained memory by location`."""
APP = Table(
    keys={
        "stack": pl.List(ID),
        "lines": pl.List(pl.Int32),
        "wrappers": pl.Int32,
        **dict.fromkeys(("action", "layer", "beneath", "blocks_in", "gem", "idler"), pl.String),
        **dict.fromkeys(("is_waiting", "is_whole"), pl.Boolean),
    },
    sums=integers(*AMOUNTS),
    required=("stack", "lines", "wrappers", "layer", "is_waiting", "is_whole", "weight"),
    optional=True,
)
"""Stacks cut down to the application's frames: see `application.cut_stacks`."""
TABLES = {
    "totals": TOTALS,
    "frames": FRAMES,
    "stacks": STACKS,
    "edges": EDGES,
    "lines": LINES,
    "branches": BRANCHES,
    "sections": SECTIONS,
    "app": APP,
}

_SLICE_FRAMES = 200_000
_SLICE_STACKS = 2000
_NOT_OF_TIME = r"^(?:object|custom|retained|memory|allocations|bytes)$|fault|miss|branch|switch|migration|^\w+:\w{4,}$"
"""Profilers' modes, and perf's events and tracepoints, that count something other than time."""


def look_up(ids: pl.Series, values: pl.Series) -> pl.Series:
    """Replace each id in a column of lists by its value."""
    # A literal inside `list.eval` would be copied for every row.
    each = pl.element().map_batches(values.gather, return_dtype=values.dtype, is_elementwise=True)
    return ids.list.eval(each)


def split_at(values: pl.Series, ends: pl.Series) -> pl.Series:
    """Cut values into lists, each of which ends before the next of these positions."""
    starts = ends.shift(fill_value=0)
    return slice_lists(values, starts, ends - starts)


def slice_lists(values: pl.Series, starts: pl.Series, lengths: pl.Series) -> pl.Series:
    """A list for each start, of that many values from there on."""
    if starts.is_empty():
        return pl.Series(values.name, dtype=pl.List(values.dtype))
    return pl.select(pl.lit(values).implode().list.slice(pl.lit(starts), pl.lit(lengths))).to_series()


def renumber(table: pl.DataFrame, new_ids: pl.Series) -> pl.DataFrame:
    table = table.with_columns(look_up(table[name], new_ids) for name in ("stack", "branch") if name in table.columns)
    columns = [name for name in ("frame", "caller", "callee") if name in table.columns]
    return table.with_columns(new_ids.gather(table[name]).alias(name) for name in columns)


def find_ids(frames: pl.DataFrame, names: pl.DataFrame) -> pl.Series:
    """The row number in `frames` of each name and file."""
    numbered = frames.select(*FRAMES.keys).with_row_index("id")
    return names.join(numbered, on=list(FRAMES.keys), how="left", nulls_equal=True, maintain_order="left")["id"]


def flatten_lines(stacks: pl.DataFrame) -> pl.Series:
    """The line of each frame of each stack, laid end to end. Null where it is unknown."""
    depths = stacks["stack"].list.len()
    if not stacks["lines"].count():
        return pl.Series("line", dtype=pl.Int32).extend_constant(None, int(depths.sum()))
    lines = pl.col("lines")
    if stacks["lines"].has_nulls():
        lines = lines.fill_null(pl.lit(None, pl.Int32).repeat_by(depths))
    return stacks.select(line=lines.explode(empty_as_null=False)).to_series()


def unroll(stacks: pl.DataFrame) -> pl.DataFrame:
    """One row for each frame of each stack, root first: `row`, `frame`, `line`, `is_leaf`, `samples`, `weight`."""
    long = stacks.with_row_index("row").select("row", *AMOUNTS, frame="stack").explode("frame", empty_as_null=False)
    line = pl.lit(flatten_lines(stacks))
    return long.with_columns(
        line=pl.when(line > 0).then(line), is_leaf=pl.col("row").ne_missing(pl.col("row").shift(-1))
    )


def _slice_stacks(stacks: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Unrolled stacks take ten times the room, so never hold them all."""
    rows = max(1, _SLICE_FRAMES * stacks.height // max(1, int(stacks["stack"].list.len().sum())))
    return stacks.iter_slices(rows)


def _sum_amounts(table: pl.DataFrame, prefix: str, *keys: str) -> pl.DataFrame:
    return table.group_by(keys).agg(pl.col(AMOUNTS).sum().name.prefix(prefix))


def _sum_self_and_total(leaves: pl.DataFrame, once_each: pl.DataFrame, *keys: str) -> pl.DataFrame:
    both = _sum_amounts(once_each, "total_", *keys).join(_sum_amounts(leaves, "self_", *keys), on=keys, how="left")
    return both.with_columns(pl.col("self_samples", "self_weight").fill_null(0))


def count_frames(stacks: pl.DataFrame) -> pl.DataFrame:
    """Each frame's self and total amounts, in the order of ids. Recursion counts once."""
    stack = pl.col("stack")

    def sum_totals(part: pl.DataFrame) -> pl.DataFrame:
        once_each = part.lazy().select(*AMOUNTS, frame=stack.list.unique()).explode("frame", empty_as_null=False)
        return once_each.group_by("frame").sum().collect()

    totals = map_in_threads(sum_totals, _slice_stacks(stacks))  # 60 ms of CPU for 3 million frames, shared by two cores
    leaves = stacks.select(*AMOUNTS, frame=stack.list.last())
    return _sum_self_and_total(leaves, pl.concat([leaves.clear(), *totals], how="diagonal"), "frame").sort("frame")


def count_lines(stacks: pl.DataFrame) -> pl.DataFrame:
    longs = (unroll(part).drop_nulls("line") for part in _slice_stacks(stacks))
    keys = ("frame", "line")
    sums = (_sum_self_and_total(long.filter("is_leaf"), long.unique(["row", *keys]), *keys) for long in longs)
    return LINES.combine(sums)


def count_edges(stacks: pl.DataFrame) -> pl.DataFrame:
    """A call counts once in a sample, however often recursion repeats it."""
    return EDGES.combine(
        long.with_columns(caller="frame", callee=pl.col("frame").shift(-1))
        .filter(~pl.col("is_leaf"))
        .unique(["row", "caller", "callee"])
        .group_by("caller", "callee")
        .agg(pl.col(AMOUNTS).sum())
        for long in map(unroll, _slice_stacks(stacks))
    )


@dataclass(frozen=True)
class UnitCost:
    unit: Literal["seconds", "allocations", "bytes", "events", "unknown"]
    per_weight: float = 1.0
    """Times a weight in the summary's tables, this gives a cost in `unit`."""
    nominal: bool = False
    """It rests on the interval that was asked for. The kernel's real tick may be several times longer."""


def find_unit_cost(summary: Summary) -> UnitCost:
    """Where the unit is unknown, weights are samples, or only parts of the whole if samples are null too."""
    totals = summary.tables["totals"].row(0, named=True)
    if totals["time_ns"] and totals["weight"]:
        return UnitCost("seconds", totals["time_ns"] / totals["weight"] / 1e9)
    match summary.meta.get("weight_unit"):
        case "ns":
            return UnitCost("seconds", 1e-9)
        case "nominal_us":
            return UnitCost("seconds", 1e-6, nominal=True)
        case "allocations" | "bytes" | "events" as unit:
            return UnitCost(unit)
    return UnitCost("unknown")


def count_samples(summary: Summary) -> int | None:
    """How many samples the shares rest on, for judging their noise. Shares-only text gives it rounded down, or not."""
    totals = summary.tables["totals"]
    count: int | None = totals["samples" if totals["samples"].count() else "rough_samples"].item()
    return count


def is_of_time(summary: Summary) -> bool:
    return not re.search(_NOT_OF_TIME, summary.basis)


def divide_by_total(summary: Summary, weight: str) -> pl.Expr:
    whole = summary.tables["totals"]["weight"].item()
    # Rounded, or 7 of 10 would be 0.7000000000000001 and break a budget of 70%.
    return (pl.col(weight) / whole).round(12) if whole else pl.lit(None, pl.Float64)
