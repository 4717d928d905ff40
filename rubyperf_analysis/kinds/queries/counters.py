"""Subtracts snapshots of pg_stat_statements or of MySQL's digests, whose counters only grow.

A summary keeps each snapshot whole, so that files merge in any order. The counters themselves tell which snapshots are
of one server, and which is the later, since names and folders may not.
"""

import hashlib
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.kinds.base import Table, integers

AMOUNTS = ("count", "us", "lock_us", "rows_sent", "rows_examined")
SNAPSHOTS = Table(
    keys=dict.fromkeys(("snapshot", "counter", "query", "table", "user", "scan"), pl.String),
    # Highs, so that a snapshot that was given twice counts once.
    highs=integers(*AMOUNTS, "max_us"),
    required=("snapshot", "counter", "query", "count", "us"),
)

_RESTARTED_SHARE = 0.05
"""A full table evicts rare statements, which then count from zero again. More is another server or a reset."""
_UNLISTED_SHARE = 0.1
"""A row that an earlier top-N list lacks is kept only if its time then was at most this share of its time now."""


@dataclass(frozen=True)
class Growth:
    statements: pl.DataFrame
    subtracted: int
    """How many servers have two snapshots or more."""
    alone: int
    """How many snapshots continue no other, and so count from their server's last reset."""
    left_out: int
    """Rows of top-N lists whose growth is unknown."""


def build_snapshots(counters: pl.DataFrame) -> pl.DataFrame:
    """Name each snapshot by its content, and each counter by a hash, since its id may be a statement's raw text."""
    parts = []
    for rows in counters.partition_by("snapshot"):
        hashed = rows.with_columns(counter=pl.Series([_hash_text(each) for each in rows["counter"]]))
        whole = hashed.group_by("counter").agg(
            pl.col("query", "table", "user", "scan").first(),
            *(pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()) for name in AMOUNTS),
            pl.col("max_us").max(),
        )
        parts.append(
            whole.with_columns(snapshot=pl.lit(_hash_text(whole["counter", "count", "us"].sort("counter").write_csv())))
        )
    return SNAPSHOTS.combine(parts)


def _hash_text(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def subtract_snapshots(snapshots: pl.DataFrame) -> Growth:
    servers: list[list[pl.DataFrame]] = []
    for snapshot in sorted(snapshots.partition_by("snapshot"), key=lambda rows: rows["us"].sum()):
        if server := next((each for each in servers if _is_continued(each[-1], snapshot)), None):
            server.append(snapshot)
        else:
            servers.append([snapshot])
    parts = [_subtract(server[0], server[-1]) if server[1:] else (server[0], 0) for server in servers]
    statements = pl.concat([snapshots.clear(), *(rows for rows, _ in parts)]).filter(pl.col("count") > 0)
    alone = sum(len(server) == 1 for server in servers)
    return Growth(statements, len(servers) - alone, alone, sum(left_out for _, left_out in parts))


def _pair_counters(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    pairs = later.join(earlier.select("counter", *AMOUNTS, "max_us"), on="counter", how="left", suffix="_then")
    grown = {name: pl.col(name) - pl.col(f"{name}_then") for name in ("count", "us", "max_us")}
    fell = pl.any_horizontal(each < 0 for each in grown.values()) | ((grown["count"] == 0) & (grown["us"] != 0))
    return pairs.with_columns(restarted=fell.fill_null(False))


def _is_continued(earlier: pl.DataFrame, later: pl.DataFrame) -> bool:
    shared = _pair_counters(earlier, later).drop_nulls("count_then")
    return bool(shared.height) and shared["restarted"].sum() <= _RESTARTED_SHARE * shared.height


def _subtract(earlier: pl.DataFrame, later: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    pairs = _pair_counters(earlier, later)
    is_new = pl.col("count_then").is_null() | pl.col("restarted")
    # Rows vanish from a top-N list. One that enters it may have had up to the time of the earlier list's last row.
    vanished = earlier.join(later, on="counter", how="anti").height
    floor_us = earlier["us"].min() if vanished else 0
    known = pairs.filter(pl.col("count_then").is_not_null() | (_UNLISTED_SHARE * pl.col("us") >= pl.lit(floor_us)))
    grown = known.with_columns(
        *((pl.col(name) - pl.when(is_new).then(0).otherwise(f"{name}_then")).clip(0) for name in AMOUNTS),
        # A maximum that did not rise was set before the first snapshot.
        max_us=pl.when(is_new | (pl.col("max_us") > pl.col("max_us_then"))).then("max_us"),
    )
    return grown.select(later.columns), pairs.height - known.height + vanished
