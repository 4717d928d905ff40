"""How much a process's memory grew, by a measure that garbage collection does not disturb.

Memory rises between collections and falls at each, so its ends and its peaks say little. A leak lifts the level that it
falls back to. So each process's readings are cut into quarters, and the least of each quarter is its floor. This fails
where one rise and fall lasts longer than a quarter.
"""

import polars as pl

_QUARTERS = 4


def find_floors(steps: pl.DataFrame) -> pl.DataFrame:
    """For each pid of one capture with enough readings of memory: its `floors`, as a list, and its `range`."""
    memory = steps.filter(metric="rss_bytes").filter(pl.len().over("pid") >= _QUARTERS)
    quarter = pl.int_range(pl.len()).over("pid") * _QUARTERS // pl.len().over("pid")
    return (
        memory.group_by("pid", quarter.alias("quarter"), maintain_order=True)
        .agg(pl.col("low").min(), pl.col("high").max())
        .group_by("pid", maintain_order=True)
        .agg(floors="low", range=pl.col("high").max() - pl.col("low").min())
    )


def measure_growth(steps: pl.DataFrame) -> pl.DataFrame:
    """The first floor and the last lie three quarters apart, so their difference is scaled up to the whole."""
    rise = (pl.col("floors").list.last() - pl.col("floors").list.first()) * _QUARTERS / (_QUARTERS - 1)
    return find_floors(steps).select(
        "pid", rss_growth_bytes=rise.clip(-pl.col("range"), "range").round().cast(pl.Int64)
    )
