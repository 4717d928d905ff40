"""Finds the records of two logs that tell of the same request: by its id, or else by its path and its time.

Each side is a frame of keys: `row`, `id` and `path` (hashes), `status`, `finished`, `end` and `took` (microseconds),
`log` (a number for each writer) and `place`. The inner side's place is its host, and the outer side's is where it sent
the request.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

_SECOND = 1_000_000
_SHIFTS_S = (0, 1, -1, 2, -2)
"""Logs that tell only the second, and clocks that differ a little, put one end in neighbouring seconds."""
_ROUNDING_US = 5_000
"""nginx keeps its time in ticks of up to 4 ms, so an action can seem that much longer than its request."""
_WRONG_CLOCK_US = 2 * _SECOND
"""Past this, a log's clock or zone is wrong, and it is set by the outer log's."""
_FEWEST_FOR_CLOCK = 5
"""Fewer pairs can lie the same way apart by chance."""
_UNANSWERED = (499, 502, 503, 504)
"""The proxy's own statuses, which the application never logs for that request."""
_ROUNDS_BY_START = 3
"""Each round pairs one of the requests for a path that were lost at the same moment."""
_SURE_SHARE = 0.9
"""Of a place's pairs, for one host to be taken as the one behind it. A few pairs by path are wrong."""
_STRAY_SHARE = 0.2
"""A place with so few pairs, beside another place of the same host, was paired by chance."""
_IDS_AT_ONCE = 200_000
_PAIR = ("outer", "inner")


@dataclass(frozen=True)
class Matches:
    pairs: pl.DataFrame
    """The rows `outer` and `inner`, each at most once."""
    repeats: pl.Series
    """Inner rows that tell again of a paired request, as an error page does."""
    hosts: pl.DataFrame
    """The `host` behind each outer `place`, where the pairs show it."""
    clocks: pl.DataFrame
    """The `offset` to add to the times of each inner `log` whose clock is wrong."""


def match_records(outer: pl.DataFrame, inner: pl.DataFrame) -> Matches:
    outer, inner = outer.rename({"row": "outer"}), inner.rename({"row": "inner", "place": "host"})
    # A client may send one id with all its requests.
    has_id = outer["id"].is_not_null() & ~outer["id"].is_in(find_repeated_values(outer["id"]).implode())
    by_id = candidates = pl.concat(_pair_by_id(outer, has_id, inner))
    repeats = candidates["inner"].clear()
    if (shared := find_repeated_values(candidates["outer"])).len():
        fit = ("finished", pl.col("status") == pl.col("status_outer"), "took")
        is_shared = candidates["outer"].is_in(shared.implode())
        ranked = candidates.filter(is_shared).sort(*fit, "inner", descending=True, nulls_last=True)
        is_best = ranked["outer"].is_first_distinct()
        by_id = pl.concat([candidates.filter(~is_shared), ranked.filter(is_best)])
        repeats = ranked.filter(~is_best, "finished")["inner"]
    inner = inner.filter(~pl.col("inner").is_in(candidates["inner"].implode()))
    # Where the logs share their ids, a record whose id found no partner has none.
    is_settled = (
        has_id if by_id.height and not inner["id"].has_nulls() else pl.col("outer").is_in(by_id["outer"].implode())
    )
    outer = outer.filter(~is_settled)
    outer, inner = outer.drop_nulls(["path", "end"]), inner.drop_nulls(["path", "end"])
    alone = inner.unique("path", keep="none").join(outer.unique("path", keep="none"), on="path", suffix="_outer")
    clocks = _find_wrong_clocks(by_id if by_id.height else alone)
    inner = _correct_clocks(inner, clocks)
    hosts = _find_hosts(by_id if by_id.height else _pair_by_rank(outer, inner, ["path", "status"], 0, only_alone=True))
    placed, keys = (outer.join(hosts, on="place"), ["path", "host"]) if hosts.height else (outer, ["path"])
    found = [by_id.select(_PAIR)]
    # What the proxy gave up on may have been tried on any host, whichever place it logged last.
    given_up = outer.filter(pl.col("status").is_in(_UNANSWERED))
    steps = [
        (placed, partial(_pair_by_rank, keys=[*keys, "status"], shift_s=0)),
        *((placed, partial(_pair_by_rank, keys=[*keys, "status"], shift_s=each, order="took")) for each in _SHIFTS_S),
        *[(placed, partial(_pair_by_start, keys=keys))] * _ROUNDS_BY_START,
        *[(given_up, partial(_pair_by_start, keys=["path"]))] * _ROUNDS_BY_START,
    ]
    for side, pairs_of in steps:
        free = side.join(pl.concat(found), on="outer", how="anti") if inner.height else side.clear()
        if free.height:
            found.append(pairs_of(free, inner).select(_PAIR))
            inner = inner.join(found[-1], on="inner", how="anti")
    return Matches(pl.concat(found), repeats, hosts, clocks)


def _pair_by_id(outer: pl.DataFrame, has_id: pl.Series, inner: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """A share of the ids at a time, since the join is the peak of memory for a whole day."""
    shares = outer.height // _IDS_AT_ONCE + 1
    for share in range(shares):
        is_due = pl.col("id") % shares == share
        logged = outer.select("id", "outer", "place", "status", "end").filter(has_id, is_due)
        yield inner.drop("path").filter(is_due).join(logged, on="id", suffix="_outer").drop("id")


def find_repeated_values(values: pl.Series) -> pl.Series:
    """By sorting, which takes less memory than a hash table does."""
    ordered = values.drop_nulls().sort()
    return ordered.filter(ordered == ordered.shift())


def _correct_clocks(keys: pl.DataFrame, clocks: pl.DataFrame) -> pl.DataFrame:
    offset = pl.col("log").replace_strict(clocks["log"], clocks["offset"], default=0, return_dtype=pl.Int64)
    return keys.with_columns(pl.col("end") + offset) if clocks.height else keys


def _find_wrong_clocks(pairs: pl.DataFrame) -> pl.DataFrame:
    """Where most pairs of a log lie the same long way apart."""
    gap = pl.col("end_outer") - pl.col("end")
    agreeing = ((gap - gap.median()).abs() < _WRONG_CLOCK_US).sum()
    pairs = pairs.gather_every(pairs.height // _IDS_AT_ONCE + 1)
    logs = pairs.filter("finished").group_by("log").agg(offset=gap.median(), agreeing=agreeing, pairs=gap.count())
    is_sure = (pl.col("agreeing") >= _FEWEST_FOR_CLOCK) & (2 * pl.col("agreeing") > pl.col("pairs"))
    whole_seconds = (pl.col("offset") / _SECOND).round().cast(pl.Int64) * _SECOND
    return logs.filter(is_sure, pl.col("offset").abs() >= _WRONG_CLOCK_US).select("log", whole_seconds)


def _find_hosts(pairs: pl.DataFrame) -> pl.DataFrame:
    counts, count = pairs.group_by("place", "host").len().drop_nulls(), pl.col("len")
    is_sure = (count >= _SURE_SHARE * count.sum().over("place")) & (count >= _STRAY_SHARE * count.max().over("host"))
    return counts.filter(is_sure).select("place", "host")


def _pair_by_start(outer: pl.DataFrame, inner: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """What the proxy gave up on, or sent slowly, ends at another time. It began within the proxy's request."""
    start = (pl.col("end") - pl.col("took").fill_null(0)).alias("start")
    near = (
        inner.with_columns(start)
        .sort("start", "inner")
        .join_asof(
            outer.with_columns(start - _SECOND).sort("start", "outer"),
            on="start",
            by=keys,
            suffix="_outer",
            check_sortedness=False,
        )
    )
    status = pl.col("status_outer")
    fits = (
        (pl.col("status") == status) & _is_within() | status.is_in(_UNANSWERED) | ~pl.col("finished") & (status >= 400)
    )
    near = near.filter(fits, pl.col("start") <= pl.col("end_outer") + _SECOND)
    return near.unique("outer", keep="first")


def _is_within() -> pl.Expr:
    return (pl.col("took") <= pl.col("took_outer") + _ROUNDING_US).fill_null(True)


def _pair_by_rank(
    outer: pl.DataFrame,
    inner: pl.DataFrame,
    keys: list[str],
    shift_s: int,
    *,
    order: str = "end",
    only_alone: bool = False,
) -> pl.DataFrame:
    """Among equal requests that ended in one second, the first goes with the first, or the longest with the longest."""

    def ranked(side: pl.DataFrame, row: str, shift_s: int) -> pl.DataFrame:
        side = side.with_columns(group=pl.struct(*keys, pl.col("end") // _SECOND + shift_s).hash())
        side = side.unique("group", keep="none") if only_alone else side
        side, at = side.sort("group", order, row, descending=order == "took"), pl.int_range(pl.len())
        return side.with_columns(rank=at - (at * pl.col("group").ne_missing(pl.col("group").shift())).cum_max())

    pairs = ranked(inner, "inner", shift_s).join(ranked(outer, "outer", 0), on=["group", "rank"], suffix="_outer")
    return pairs.filter(_is_within())
