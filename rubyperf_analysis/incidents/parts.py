"""Where: the parts of a request's time, and how far each exceeds what its endpoint usually takes."""

import re
from statistics import median

import polars as pl

AT, END = pl.col("at"), pl.col("end")
"""When a request began and ended, in seconds since 1970."""
IS_HIT, IS_FAILURE, EXCESS = pl.col("is_hit"), pl.col("is_failure"), pl.col("excess_s")
IS_TROUBLED = IS_FAILURE | (pl.col("retries") > 0).fill_null(False)
"""It failed, or the proxy had to send it again."""

NETWORK = ("client_s", "body_s")
WAITING = ("queue_s", "outside_s", "delay_s")
INSIDE = ("db_s", "view_s", "wait_s", "gc_s", "app_s")
"""The parts during which a request holds a thread of the application."""
LEFT = END - pl.sum_horizontal(NETWORK)
ENTERED = LEFT - pl.col("inside_s").fill_null(0)
"""When a request left the application, and when it entered it."""
TIMES = (*NETWORK, *WAITING, *INSIDE)
FAILURES = "failures"
EVERY_PART = (*TIMES, FAILURES)

PART_WORDS = {
    "client": "sending to the client",
    "outside": "the queue or the client's link",
    "queue": "the queue and middleware",
    "body": "streaming the body",
    "db": "the database",
    "view": "views",
    "gc": "GC",
    "wait": "waiting",
    "app": "the rest of the application",
}
"""The parts of a breakdown, from the outside in."""

WIDESPREAD = 1.4
"""Two recordings of one machine differ by up to this ratio. Beyond it, a shift of everything is a problem itself."""
MORE_TRAFFIC = 1.3
HIT_RATIO, HIT_MARGIN_S = 2.0, 0.02
"""A request was hit if it took this much longer than its endpoint's median, and longer than nine in ten used to."""
_FEWEST_FOR_DRIFT, _SHORTEST_PART_S, _FEWEST_RATIOS = 5, 0.001, 6
_FEWEST_RENAMED, _MOST_RENAMED = 10, 50
_WAITED = pl.col("latency_s") + pl.col("delay_s").fill_null(0)


def excess_of(*parts: str) -> pl.Expr:
    return pl.sum_horizontal(pl.col(f"excess {part}") for part in parts)


def slice_runs(rows: pl.DataFrame, test: pl.Expr) -> pl.DataFrame:
    """As `filter`, for a test that long runs of rows pass. The result shares their memory."""
    runs = rows.select(test.fill_null(False).rle().alias("run")).unnest("run")
    kept = runs.select("value", first=pl.col("len").cum_sum() - pl.col("len"), count="len").filter("value")
    return pl.concat([rows.clear(), *(rows.slice(first, count) for _, first, count in kept.rows())], rechunk=False)


def follow_renamings(was: pl.DataFrame, now: pl.DataFrame) -> dict[str, str]:
    """The new name of each endpoint that only one new endpoint continues, as `V2::Search#index` does `Search#index`."""

    def lone(rows: pl.DataFrame, other: pl.DataFrame) -> list[tuple[str, set[str]]]:
        counts = rows.group_by("endpoint").len().join(other.select("endpoint").unique(), on="endpoint", how="anti")
        names = counts.filter(pl.col("len") >= _FEWEST_RENAMED).top_k(_MOST_RENAMED, by="len")["endpoint"].drop_nulls()
        return [(name, set(re.findall(r"\w+", name))) for name in names]

    new = lone(now, was)
    heirs = {old: [name for name, its in new if words <= its or its <= words] for old, words in lone(was, now)}
    return {old: names[0] for old, names in heirs.items() if len(names) == 1}


def measure_drift(was: pl.DataFrame, now: pl.DataFrame) -> float:
    """The ratio by which the usual part of the usual action moved. A slower machine moves every part of every one.

    It goes by the lower quartiles, because threads that collide only ever add time.
    """
    parts = ("db_s", "view_s", "app_s")
    earlier, later = (
        rows.lazy()
        .filter(~IS_FAILURE)
        .group_by("endpoint")
        .agg(pl.col(parts).quantile(0.25, "linear"), pl.len())
        .collect()
        for rows in (was, now)
    )
    both = earlier.join(later, on="endpoint").filter(pl.min_horizontal("len", "len_right") >= _FEWEST_FOR_DRIFT)
    ratios = [
        max(after or 0, _SHORTEST_PART_S / 2) / before
        for part in parts
        for before, after in both.select(part, f"{part}_right").rows()
        if (before or 0) >= _SHORTEST_PART_S
    ]
    # The median ratio. Among few, 1.0 is added, so that one slow part of two is not taken for drift.
    return float(median(ratios) if len(ratios) >= _FEWEST_RATIOS else sorted([1.0, *ratios])[len(ratios) // 2])


def with_usual(rows: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    """Add each endpoint's medians in the reference, and `is_hit`. An endpoint that it lacks is its own reference."""
    usual = _by_endpoint(
        rows,
        reference,
        usual_s=_WAITED.median(),
        usual_high_s=_WAITED.quantile(0.9),
        usual_inside_s=pl.median("inside_s"),
        usual_db_s=pl.median("db_s"),
    )
    is_slow = (_WAITED > HIT_RATIO * pl.col("usual_s") + HIT_MARGIN_S) & (_WAITED > pl.col("usual_high_s"))
    joined = _look_up(rows, usual)
    return joined.with_columns(is_slow=is_slow.fill_null(False)).with_columns(is_hit=pl.col("is_slow") | IS_FAILURE)


def _look_up(rows: pl.DataFrame, figures: pl.DataFrame) -> pl.DataFrame:
    """A join of the whole rows would copy every column."""
    found = rows.select("endpoint").join(figures, on="endpoint", how="left", maintain_order="left")
    return rows.with_columns(found.drop("endpoint").get_columns())


def _by_endpoint(rows: pl.DataFrame, reference: pl.DataFrame, **figures: pl.Expr) -> pl.DataFrame:
    known = reference.lazy().filter(~IS_FAILURE).group_by("endpoint").agg(**figures).collect()
    new = rows.lazy().join(known.lazy(), on="endpoint", how="anti").group_by("endpoint").agg(**figures)
    return pl.concat([known, new.collect()])


def with_excess(now: pl.DataFrame, was: pl.DataFrame | None, scale: float) -> pl.DataFrame:
    """Add `excess_s`, a column `excess <part>` for each part, and `expected_s`, the usual time in the application.

    Without a reference all time is excess. `scale` is the drift that is taken for noise.
    """
    own = {part: pl.col(part).fill_null(0) for part in TIMES if now[part].count()}
    nothing = pl.lit(0.0, pl.Float32)
    excess = dict.fromkeys(EVERY_PART, nothing) | own | {FAILURES: IS_FAILURE.cast(pl.Float32)}
    if was is None:
        return _with_parts(now, excess, nothing)
    means = _by_endpoint(now, was, **{f"mean {part}": value.mean() for part, value in own.items()})
    # Even a new endpoint has no reason to queue longer than the others did.
    is_new = ~pl.col("endpoint").is_in(was["endpoint"].unique().implode())
    queues = (part for part in WAITING if part in own)
    means = means.with_columns(
        pl.when(is_new).then(was.select(own[part].mean()).item()).otherwise(f"mean {part}").alias(f"mean {part}")
        for part in queues
    )
    now = _look_up(now, means)
    # A request that fails at once saves nobody time.
    counts = (~IS_FAILURE | pl.col("is_slow")).cast(pl.Float32)
    expected = pl.sum_horizontal(nothing, *(pl.col(f"mean {part}") for part in INSIDE if part in own))
    excess |= {
        part: counts * (value - (scale if part in INSIDE else 1) * pl.col(f"mean {part}"))
        for part, value in own.items()
    }
    excess[FAILURES] -= was.select(IS_FAILURE.mean()).item()
    return _with_parts(now, excess, expected * scale).drop(means.columns[1:])


def _with_parts(rows: pl.DataFrame, excess: dict[str, pl.Expr], expected: pl.Expr) -> pl.DataFrame:
    columns = {f"excess {part}": value.fill_null(0).cast(pl.Float32) for part, value in excess.items()}
    return rows.with_columns(expected_s=expected, **columns).with_columns(excess_s=excess_of(*TIMES))


def ratio_to_usual(name: str) -> pl.Expr:
    """Of `inside` or `db` time. A millisecond on both sides keeps the logs' rounding from making large ratios."""
    return (pl.col(f"{name}_s") + 0.001) / (pl.col(f"usual_{name}_s") + 0.001)


def share_of_excess(rows: pl.DataFrame, parts: tuple[str, ...], among: tuple[str, ...] = TIMES) -> float:
    """A part that fell does not count against the others."""
    sums = {part: max(float(rows[f"excess {part}"].sum()), 0.0) for part in among}
    return sum(sums[part] for part in parts) / (sum(sums.values()) or 1)


def share_ending_together(waits: pl.DataFrame, slack_s: float = 0.5) -> float:
    """The share of these waits' `seconds` in groups that began one by one and ended together, as behind a lock."""
    seconds = pl.col("seconds")
    timed = waits.drop_nulls("end").sort("end")
    if timed.is_empty():
        return 0.0
    if timed.select((END - END.round()).abs().max() < 1e-4).item() or timed.select((AT % 1).max() < 1e-4).item():
        slack_s += 1.0  # The log tells only whole seconds.
    groups = timed.group_by((END.diff() > slack_s).fill_null(False).cum_sum().alias("group")).agg(
        total=seconds.sum(),
        together=(pl.len() >= 3)
        & (END.max() - END.min() <= slack_s + 0.15 * seconds.max())
        & (seconds.max() - seconds.min() >= pl.max_horizontal(0.4 * seconds.max(), 2 * slack_s)),
    )
    return float(groups.filter("together")["total"].sum()) / float(groups["total"].sum() or 1)
