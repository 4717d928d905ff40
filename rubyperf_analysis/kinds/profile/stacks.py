"""Questions about a profile's stacks: the share under given frames, and a frame's callers, callees and hot lines.

Shares are of the whole profile. With stacks, a sample counts once in a row. Without them the figures are the
profiler's own, which recursion inflates.
"""

from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import suggest_name
from rubyperf_analysis.kinds.base import Summary, sum_known
from rubyperf_analysis.kinds.profile.tables import AMOUNTS, count_edges, count_lines, divide_by_total, look_up, unroll

_NO_STACK = "[no stack]"
_GET_STACKS = "Name a stackprof dump made with `raw: true`, a Vernier profile, or `perf script` of `perf record -g`."


def _lacking_error(summary: Summary, what: str, way_out: str = _GET_STACKS) -> UsageError:
    name = summary.files[0] if summary.files else "profile"
    if summary.stored_diagnoses:
        return UsageError(f"{name}: a saved summary keeps no {what}. Name the capture itself.")
    some = " for some of its files" if len(summary.files) > 1 else ""
    return UsageError(f"{name}: this profile has no {what}{some}. {way_out}")


def _require_stacks(summary: Summary) -> pl.DataFrame:
    if "stacks" not in summary.tables:
        raise _lacking_error(summary, "stacks")
    return summary.tables["stacks"]


def name_stacks(summary: Summary) -> pl.DataFrame:
    """Distinct stacks in sorted order: `stack` (names, root first), `files`, `samples`, `weight`.

    Samples without a stack stand under _NO_STACK, so that the sums are the profile's totals.
    """
    frames, totals = summary.tables["frames"], summary.tables["totals"]
    stacks = (
        _require_stacks(summary).filter(pl.col("stack").list.len() > 0).group_by("stack").agg(pl.col(AMOUNTS).sum())
    )
    stacks = stacks.sort("stack")
    named = stacks.select(
        look_up(stacks["stack"], frames["name"]), look_up(stacks["stack"], frames["file"]).alias("files"), *AMOUNTS
    )
    rest = [max(totals[name].item() - stacks[name].sum(), 0) for name in AMOUNTS]
    if not any(rest):
        return named
    return pl.concat([named, pl.DataFrame([([_NO_STACK], [None], *rest)], schema=named.schema, orient="row")])


def unroll_stacks(summary: Summary, through: pl.Expr | None = None) -> pl.DataFrame:
    """One row for each frame of each distinct stack, root first, for questions that no other function answers.

    Columns: `row` (the stack), `name`, `file`, `line`, `is_leaf`, `state`, `samples`, `weight`.
    `through`, a test of `name` and `file`, keeps to the stacks that hold such a frame, which is far cheaper.
    """
    stacks, frames = _require_stacks(summary), summary.tables["frames"]
    if through is not None:
        stacks = stacks.filter(look_up(stacks["stack"], _match_frames(frames, through)).list.any())
    long = unroll(stacks)
    names = frames.select("name", "file")[long["frame"]]
    return long.select("row", *names, "line", "is_leaf", stacks["state"].gather(long["row"]), *AMOUNTS)


@dataclass(frozen=True)
class Portion:
    share: float
    """Of the profile's weight."""
    samples: int | None
    exact: bool
    """Otherwise a lower bound, since totals cannot be added without stacks."""


def measure_share(summary: Summary, *patterns: str | pl.Expr, leaf: bool = False) -> Portion:
    """The samples whose stack holds a match for each pattern; with `leaf`, the last must match the leaf.

    A pattern is a regular expression searched for in names, or a test of the columns `name` and `file`.
    """
    frames, totals = summary.tables["frames"], summary.tables["totals"].row(0, named=True)
    matches = [_match_frames(frames, pattern) for pattern in patterns]
    whole = totals["weight"] or 0
    if (stacks := summary.tables.get("stacks")) is not None:
        for index, match in enumerate(matches, 1):
            if not match.any():
                return Portion(0.0, 0, exact=True)
            if leaf and index == len(matches):
                stacks = stacks.filter(match.gather(stacks["stack"].list.last()))
            else:
                stacks = stacks.filter(look_up(stacks["stack"], match).list.any())
        return Portion(int(stacks["weight"].sum()) / whole if whole else 0.0, int(stacks["samples"].sum()), exact=True)

    def bound(amount: str) -> int:
        bounds = [
            _bound_amount(frames.filter(match), amount, leaf=leaf and index == len(matches))
            for index, match in enumerate(matches, 1)
        ]
        # Sets of samples overlap by at least as much as they overfill the whole.
        return int(max(min(sum(bounds) - (len(bounds) - 1) * totals[amount], *bounds, totals[amount]), 0))

    weight = max(bound("weight"), 0 if leaf else _weigh_branches(summary, matches))
    return Portion(
        min(weight / whole, 1.0) if whole else 0.0,
        None if totals["samples"] is None else bound("samples"),
        exact=leaf and len(matches) == 1 and not totals["abridged"],
    )


def _weigh_branches(summary: Summary, matches: list[pl.Series]) -> int:
    if (branches := summary.tables.get("branches")) is None:
        return 0
    for match in matches:
        branches = branches.filter(look_up(branches["branch"], match).list.any())
    return max(branches.group_by("frame").agg(pl.col("weight").sum())["weight"], default=0)


def _bound_amount(frames: pl.DataFrame, amount: str, *, leaf: bool) -> int:
    own, widest = frames.select(pl.col(f"self_{amount}").sum(), pl.col(f"total_{amount}").max()).row(0)
    return int(own if leaf else max(own, widest or 0))


def _match_frames(frames: pl.DataFrame, pattern: str | pl.Expr) -> pl.Series:
    test = pl.col("name").str.contains(pattern) if isinstance(pattern, str) else pattern
    return frames.select(test.fill_null(False)).to_series()


def rank_callers(summary: Summary, name: str, file: str | None = None) -> pl.DataFrame:
    """`name`, `file`, `samples`, `weight` and `share`, costliest first. Without `file`, of all frames so named."""
    return _rank_neighbours(summary, _find_frame_ids(summary, name, file), near="callee", far="caller")


def rank_callees(summary: Summary, name: str, file: str | None = None) -> pl.DataFrame:
    """As `rank_callers`."""
    return _rank_neighbours(summary, _find_frame_ids(summary, name, file), near="caller", far="callee")


def rank_lines(summary: Summary, name: str, file: str | None = None) -> pl.DataFrame:
    """`file`, `line`, and self and total samples and shares, by total."""
    ids = _find_frame_ids(summary, name, file)
    if "stacks" in summary.tables and summary.tables["stacks"]["lines"].is_not_null().any():
        lines = count_lines(_select_stacks(summary, ids))
    elif "lines" in summary.tables:
        lines = summary.tables["lines"]
    else:
        raise _lacking_error(summary, "line numbers", "Name a stackprof dump or a Vernier profile.")
    lines = lines.filter(pl.col("frame").is_in(ids))
    lines = lines.sort("total_weight", "frame", "line", descending=[True, False, False], nulls_last=True)
    return lines.with_columns(
        summary.tables["frames"]["file"].gather(lines["frame"]),
        self_share=divide_by_total(summary, "self_weight"),
        total_share=divide_by_total(summary, "total_weight"),
    ).select("file", "line", "self_samples", "total_samples", "self_share", "total_share")


def _rank_neighbours(summary: Summary, ids: list[int], near: str, far: str) -> pl.DataFrame:
    frames = summary.tables["frames"]
    if "stacks" in summary.tables:
        edges = count_edges(_select_stacks(summary, ids))
    elif "edges" in summary.tables:
        edges = summary.tables["edges"]
    else:
        raise _lacking_error(summary, "callers or callees")
    found = edges.filter(pl.col(near).is_in(ids)).group_by(far).agg(map(sum_known, AMOUNTS))
    found = found.sort("weight", far, descending=[True, False], nulls_last=True).with_columns(
        share=divide_by_total(summary, "weight")
    )
    return frames.select("name", "file")[found[far]].hstack(found.drop(far))


def _select_stacks(summary: Summary, ids: list[int]) -> pl.DataFrame:
    return summary.tables["stacks"].filter(pl.col("stack").list.eval(pl.element().is_in(ids)).list.any())


def _find_frame_ids(summary: Summary, name: str, file: str | None) -> list[int]:
    frames = summary.tables["frames"].with_row_index("id")
    named = frames.filter(name=name)
    if named.is_empty():
        names = frames.sort("total_weight", "id", descending=True, nulls_last=True)["name"].drop_nulls().to_list()
        hint = suggest_name(name, names) or " The table lists the names."
        raise UsageError(f"This profile has no frame {name!r}.{hint}")
    if file is None:
        return named["id"].to_list()
    found = named.filter((pl.col("file") == file) | pl.col("file").str.ends_with(f"/{file}"))
    if found.is_empty():
        files = ", ".join(map(repr, named["file"].drop_nulls())) or "no known file"
        raise UsageError(f"This profile has no frame {name!r} in {file!r}. That name is in {files}.")
    return found["id"].to_list()
