"""Where: how far each part of each request exceeds what its endpoint usually takes."""

import re
from statistics import median

import polars as pl

from rubyperf_analysis.incidents.parts import (
    AT,
    ENTERED,
    EVERY_PART,
    FAILURES,
    INSIDE,
    IS_FAILURE,
    IS_TIMED,
    LEFT,
    TIMES,
    WAITED,
    WAITING,
    mean_of,
)

HIT_RATIO, HIT_MARGIN_S = 2.0, 0.02
"""A request was hit if it took this much longer than its endpoint's median, and longer than nine in ten used to."""
_FEWEST_FOR_DRIFT, _SHORTEST_PART_S = 5, 0.001
"""A part tells of drift if its endpoint has this many requests on each side, and it is longer than logs round to."""
_FEWEST_RATIOS = 6
"""Among fewer ratios, 1.0 is added before taking the median, so that one slow part of two is not taken for drift."""
_FEWEST_RENAMED, _MOST_RENAMED = 10, 50
"""An endpoint with fewer requests may be absent from one side by chance. Only so many of the busiest are matched."""


def find_renamings(was: pl.DataFrame, now: pl.DataFrame) -> dict[str, str]:
    """The new name of each endpoint that only one new endpoint continues, as `V2::Search#index` does `Search#index`."""
    before, after = (dict(rows["endpoint"].drop_nulls().value_counts(sort=True).rows()) for rows in (was, now))

    def list_words(counts: dict[str, int], other: dict[str, int]) -> list[tuple[str, set[str]]]:
        names = [name for name, count in counts.items() if count >= _FEWEST_RENAMED and name not in other]
        return [(name, set(re.findall(r"\w+", name))) for name in names[:_MOST_RENAMED]]

    new, gone = list_words(after, before), list_words(before, after)
    heirs = {old: [name for name, its in new if words <= its or its <= words] for old, words in gone}
    return {old: names[0] for old, names in heirs.items() if len(names) == 1}


def measure_drift(was: pl.DataFrame, now: pl.DataFrame) -> float:
    """The ratio by which the usual part of the usual action moved. A slower machine moves every part of every one.

    It goes by the lower quartiles of these successful requests, because threads that collide only ever add time.
    """
    parts = ("db_s", "view_s", "app_s")
    quartiles = pl.col(parts).quantile(0.25, "linear")
    earlier, later = (rows.group_by("endpoint").agg(quartiles, pl.len()) for rows in (was, now))
    both = earlier.join(later, on="endpoint").filter(pl.min_horizontal("len", "len_right") >= _FEWEST_FOR_DRIFT)
    ratios = [
        max(after or 0, _SHORTEST_PART_S / 2) / before
        for part in parts
        for before, after in zip(both[part], both[f"{part}_right"], strict=True)
        if (before or 0) >= _SHORTEST_PART_S
    ]
    return float(median(ratios) if len(ratios) >= _FEWEST_RATIOS else sorted([1.0, *ratios])[len(ratios) // 2])


def add_usual(rows: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    """Add each endpoint's usual times in the reference, `is_slow`, `is_hit` and `is_alone`.

    A request is alone if no other of its process ran at the same time.
    """
    figures = {
        "usual_s": WAITED.median(),
        "usual_high_s": WAITED.quantile(0.9),
        "usual_inside_s": pl.median("inside_s"),
    }
    is_slow = ((WAITED > HIT_RATIO * pl.col("usual_s") + HIT_MARGIN_S) & (WAITED > pl.col("usual_high_s"))).fill_null(
        False
    )
    is_alone = pl.lit(False)
    if rows["action_s"].count():
        is_alone = (ENTERED >= LEFT.cum_max().shift()).fill_null(True) & (LEFT <= ENTERED.shift(-1)).fill_null(True)
        is_alone = is_alone.over("host", "pid", order_by=ENTERED) & AT.is_not_null()
    rows = _look_up(rows, _aggregate_endpoints(rows, reference, figures))
    return rows.with_columns(is_alone=is_alone, is_slow=is_slow, is_hit=is_slow | IS_FAILURE)


def add_excess(now: pl.DataFrame, was: pl.DataFrame, scale: float) -> pl.DataFrame:
    """Add `excess_s`, a column `excess <part>` for each part, and `expected_s`, the usual time in the application.

    With an empty reference all time is excess. `scale` is the drift that is taken for noise.
    """
    known = {part: pl.col(part).fill_null(0) for part in TIMES if now[part].count()}
    expected = zero = pl.lit(0.0, pl.Float32)
    excess = dict.fromkeys(EVERY_PART, zero) | known | {FAILURES: IS_FAILURE.cast(pl.Float32)}
    if was.height:
        means = _aggregate_endpoints(now, was, {f"mean {part}": value.mean() for part, value in known.items()})
        # Even a new endpoint has no reason to queue longer than the others did.
        is_new = ~pl.col("endpoint").is_in(was["endpoint"].unique().implode())
        means = means.with_columns(
            pl.when(is_new).then(mean_of(was[part].fill_null(0))).otherwise(f"mean {part}").alias(f"mean {part}")
            for part in WAITING
            if part in known
        )
        now = _look_up(now, means)
        expected = scale * pl.sum_horizontal(zero, *(pl.col(f"mean {part}") for part in INSIDE if part in known))
        for part, value in known.items():
            usual = (scale if part in INSIDE else 1) * pl.col(f"mean {part}")
            excess[part] = IS_TIMED.cast(pl.Float32) * (value - usual)
        excess[FAILURES] -= mean_of(was["is_failure"])
    columns = {f"excess {part}": value.fill_null(0).cast(pl.Float32) for part, value in excess.items()}
    now = now.with_columns(expected_s=expected, **columns).drop((f"mean {part}" for part in known), strict=False)
    return now.with_columns(excess_s=pl.sum_horizontal(f"excess {part}" for part in TIMES))


def _aggregate_endpoints(rows: pl.DataFrame, reference: pl.DataFrame, figures: dict[str, pl.Expr]) -> pl.DataFrame:
    """Of the reference's successful requests. An endpoint that has none there is its own reference."""
    columns = {"endpoint", "is_failure", *(name for each in figures.values() for name in each.meta.root_names())}
    if reference.is_empty():
        return rows.group_by("endpoint").agg(**figures)
    known = reference.select(columns).filter(~IS_FAILURE).group_by("endpoint").agg(**figures)
    new = rows.select(columns).join(known, on="endpoint", how="anti")
    return pl.concat([known, new.group_by("endpoint").agg(**figures)]) if new.height else known


def _look_up(rows: pl.DataFrame, figures: pl.DataFrame) -> pl.DataFrame:
    """A join of the whole rows would copy every column."""
    found = rows.select("endpoint").join(figures, on="endpoint", how="left", maintain_order="left")
    return rows.hstack(found.get_columns()[1:])
