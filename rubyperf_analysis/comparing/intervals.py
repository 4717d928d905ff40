"""How far a row's ratio may be from the truth.

The run is the unit, because requests or samples within one run share its luck. On the scale of logarithms a run
varies by sampling error plus run-to-run noise, so a side's figure is the geometric mean of its runs. One run a side
cannot show that noise, so it is assumed. With more, their scatter is blended with the assumption, which counts as two
runs at most and fades when the scatter exceeds it. Intervals are Welch's.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

MOST_RUNS = 50
"""Advice never asks for more runs a side."""
_ROW_COLUMNS = ("offset", "floor", "noise", "cost", "priority", "delta", "bursty", "votes")
"""The columns that are the same in all runs of a row."""
_SIDE_COLUMNS = ("runs", "value", "mean", "scatter", "sampling", "freedom", "events", "per_event")
_PRIOR_RUNS = 2.0
"""The assumed noise weighs as this many runs: enough to steady two or three real ones, which then outweigh it."""
_MANY_DEGREES = 1e4
"""Degrees of freedom at which Student's distribution is the normal one."""

Array = NDArray[np.float64]
Columns = dict[str, Array]


def summarize_sides(runs: pl.DataFrame) -> pl.DataFrame:
    """One line for each `row` that both sides have. Columns that end in 0 are of before, and in 1 of after."""
    sides = _accumulate_runs(runs, pl.col("value")).filter(pl.col("runs") == pl.len().over("row", "side"))
    calm = pl.when(pl.col("value0") <= pl.col("value1")).then("scatter0").otherwise("scatter1")
    return _pair_sides(sides).with_columns(
        pl.when("bursty").then(calm).otherwise(name).alias(name) for name in ("scatter0", "scatter1")
    )


def compute_bounds(runs: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    """Return `low` and `high` for the logarithm of each ratio. `sides` is `summarize_sides` of `runs`, with `alpha`
    and `matters`.

    One very slow run widens the scatter, and could hide a regression that the other runs show. So the lower bound is
    also worked out without the most extreme runs, one by one, and the highest is kept. The upper bound likewise.
    """
    found, rows = [_compute_interval(sides)], sides.select("row", "alpha", "matters")
    repeated = runs.filter(~pl.col("bursty"), pl.len().over("row") > 2)
    repeated = repeated.join(rows.filter("matters"), on="row", how="semi")
    if repeated.is_empty():
        return found[0]
    closest_first = pl.col("value") * (2 * pl.col("side") - 1)
    for name, order in (("low", closest_first), ("high", -closest_first)):
        found.append(
            _compute_interval(_pair_sides(_accumulate_runs(repeated, order)).join(rows, on="row")).select("row", name)
        )
    return pl.concat(found, how="diagonal").group_by("row").agg(pl.col("low").max(), pl.col("high").min())


def count_runs_needed(sides: pl.DataFrame, gap: Array) -> pl.Series:
    """For each line of `summarize_sides`, the fewest runs a side that would narrow its interval to `gap`."""
    now, runs = _as_arrays(sides), np.arange(3.0, MOST_RUNS + 1)[:, np.newaxis]
    then = dict(now)
    for side in "01":
        had, assumed = now["runs" + side], now["noise"] ** 2 + now["sampling" + side]
        then["scatter" + side] = np.where(had == 1, assumed, now["scatter" + side])
        then["runs" + side], then["freedom" + side] = runs, now["freedom" + side] * (runs / had)
    suffices = (_compute_half_widths(then)[0] < gap) & (runs > np.minimum(now["runs0"], now["runs1"]))
    return pl.Series(np.where(suffices, runs, np.inf).min(axis=0)).cast(pl.Int64, strict=False)


def _accumulate_runs(runs: pl.DataFrame, order: pl.Expr) -> pl.DataFrame:
    """Each line sums up the runs of its row and side so far. Sorted, so that no sum depends on the order of files."""
    group, count, first, offset = ("row", "side"), pl.col("runs"), pl.col("first"), pl.col("offset")
    step = (pl.col("value") + offset).log() - (first + offset).log()
    terms = {
        "runs": pl.lit(1),
        "mean": pl.col("value"),
        "step": step,
        "square": step**2,
        "sampling": pl.coalesce("variance", 1 / (pl.col("events") + 0.5), 0.0),
        "freedom": pl.col("freedom").fill_null(_MANY_DEGREES),
        "events": pl.col("events").fill_null(np.nan),
        "per_event": pl.col("per_event"),
    }
    # The earlier runs of hosts that were brought to one level are equal, so their numbers settle the order.
    lines = runs.sort(*group, order, "run")
    lines = lines.with_columns(first=pl.col("value").first().over(group)).with_columns(**terms)
    sums = lines.with_columns(pl.col(list(terms)).cum_sum().over(group))
    return sums.with_columns(pl.col("mean", "step", "square", "sampling", "per_event") / count).with_columns(
        value=pl.when("bursty").then("mean").otherwise(first + (first + offset) * (pl.col("step").exp() - 1)),
        scatter=(pl.col("square") - pl.col("step") ** 2).clip(0) * count / (count - 1).clip(1),
        per_event=pl.col("per_event") / count,
    )


def _pair_sides(sides: pl.DataFrame) -> pl.DataFrame:
    before = sides.filter(side=0).select("row", *_ROW_COLUMNS, pl.col(_SIDE_COLUMNS).name.suffix("0"))
    after = sides.filter(side=1).select("row", pl.col(_SIDE_COLUMNS).name.suffix("1"))
    effect = ((pl.col("value1") + pl.col("offset")) / (pl.col("value0") + pl.col("offset"))).log()
    return before.join(after, on="row", maintain_order="left").with_columns(effect=effect)


def _as_arrays(sides: pl.DataFrame) -> Columns:
    names = (*(name + side for name in _SIDE_COLUMNS for side in "01"), "offset", "noise", "alpha")
    return {name: sides[name].cast(pl.Float64).to_numpy() for name in names}


def _compute_interval(sides: pl.DataFrame) -> pl.DataFrame:
    """For a count of events, exact bounds take the place of the sampling error."""
    column = _as_arrays(sides)
    plain, from_noise = _compute_half_widths(column)
    low, high = _compute_exact_bounds(column)
    effect = np.log((column["mean1"] + column["offset"]) / (column["mean0"] + column["offset"]))
    counted = ~np.isnan(column["events0"] + column["events1"])
    below = np.where(counted, np.hypot(np.maximum(effect - low, 0), from_noise), plain)
    above = np.where(counted, np.hypot(np.maximum(high - effect, 0), from_noise), plain)
    return sides.select("row", low=pl.col("effect") - pl.Series(below), high=pl.col("effect") + pl.Series(above))


def _compute_half_widths(column: Columns) -> tuple[Array, Array]:
    """Half the interval of the logarithm of the ratio, and what it would be from the noise between runs alone."""
    noise, parts, freedoms = [], [], []
    seen = np.maximum(*(np.maximum(column[f"scatter{side}"] - column[f"sampling{side}"], 0) for side in "01"))
    for side in "01":
        runs, scatter, sampling = (column[name + side] for name in ("runs", "scatter", "sampling"))
        # A lone run is taken to be as noisy as the other side proved to be.
        prior = np.where(runs == 1, np.maximum(column["noise"] ** 2, seen), column["noise"] ** 2) + sampling + 1e-18
        prior_runs = _PRIOR_RUNS * prior / np.maximum(prior, scatter)
        variance = np.maximum((prior_runs * prior + (runs - 1) * scatter) / (prior_runs + runs - 1), sampling)
        from_few = column["freedom" + side] * (variance / np.maximum(sampling, 1e-18)) ** 2
        noise.append((variance - sampling) / runs)
        parts.append(variance / runs)
        freedoms.append(np.minimum(np.where(runs == 1, _MANY_DEGREES, prior_runs + runs - 1), from_few))
    freedom = (parts[0] + parts[1]) ** 2 / (parts[0] ** 2 / freedoms[0] + parts[1] ** 2 / freedoms[1])
    quantile = -special.stdtrit(freedom, column["alpha"] / 2)
    return quantile * np.sqrt(parts[0] + parts[1]), quantile * np.sqrt(noise[0] + noise[1])


def _compute_exact_bounds(column: Columns) -> tuple[Array, Array]:
    """Clopper and Pearson's bounds on the logarithm of a ratio of counts, which hold for few events and for none."""
    first, second, alpha = column["events0"], column["events1"], column["alpha"]
    lowest = np.where(second > 0, special.betaincinv(np.maximum(second, 1e-9), first + 1, alpha / 2), 0)
    highest = np.where(first > 0, special.betaincinv(second + 1, np.maximum(first, 1e-9), 1 - alpha / 2), 1)
    scale = column["per_event1"] / column["per_event0"]
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (np.log(scale * share / (1 - share)) for share in (lowest, highest))
        # No ratio to zero has an upper bound, but the later value has one, and `same` needs it.
        most = special.gammaincinv(second + 1, 1 - alpha / 2) * column["per_event1"]
        return low, np.where(first > 0, high, np.log(most / column["offset"] + 1))
