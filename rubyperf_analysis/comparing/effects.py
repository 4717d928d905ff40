"""Ratios, intervals and verdicts for rows of any kind.

The run is the unit, because requests or samples within one run share its luck. On the scale of logarithms a run
varies by sampling error plus run-to-run noise. One run a side cannot show that noise, so it is assumed. With more,
their scatter is blended with the assumption, which counts as two runs at most and fades when the scatter exceeds it.
Intervals are Welch's, with the error rate shared out among rows (Bonferroni, a quarter equally, the rest by cost).

It fails where the two sides differ in more than the change: drift between sittings looks just like an effect.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from rubyperf_analysis.kinds.base import Schema, conform

ALPHA = 0.05
_OVERALL_ALPHA = 0.25
"""The part of ALPHA that the overall figures get."""
_PRIOR_RUNS = 2.0
_MANY = 1e4
_MOST_RUNS = 50

Array = NDArray[np.float64]

RUNS: Schema = {
    "metric": pl.String,
    "overall": pl.Boolean,
    "side": pl.Int8,  # 0 before, 1 after
    "value": pl.Float64,
    "variance": pl.Float64,  # of the value's logarithm, from sampling within the run
    "freedom": pl.Float64,  # behind that variance, if few
    "events": pl.Float64,  # for a value that is a count of random events, in place of `variance`
    "per_event": pl.Float64,  # and what one event adds to the value
    # The rest are the same in all runs of a row.
    "offset": pl.Float64,  # added before the logarithm, so that zero has one
    "floor": pl.Float64,  # no difference up to this matters
    "noise": pl.Float64,
    "cost": pl.Float64,  # the row's part of the whole, from 0 to 1
    "priority": pl.Float64,  # its claim on the error rate, beside other metrics of the same cost; 1 if null
    "delta": pl.Float64,  # what the row adds to the whole change
    "bursty": pl.Boolean,  # one bad run is a fault, so only the scatter of the lower side is noise
    "votes": pl.Boolean,  # whether its verdict counts towards the comparison's
}
_OF_ROW = ("offset", "floor", "noise", "cost", "priority", "delta", "bursty", "votes")


def judge(runs: pl.DataFrame, key: tuple[str, ...], min_effect: float) -> pl.DataFrame:
    """Return one row for each key and metric that both sides have."""
    rows = _by_side(conform(runs, RUNS), [*key, "metric", "overall"])
    column = {name: rows[name].cast(pl.Float64).to_numpy() for name in rows.columns[len(key) + 1 :]}
    before, after, offset = column["value0"], column["value1"], column["offset"]
    effect = np.log((after + offset) / (before + offset))
    below, above, spread = _half_widths(column, effect, _alphas(rows))
    low, high = (
        (before + offset) * np.exp(np.minimum(bound, 200)) - offset for bound in (effect - below, effect + above)
    )
    # What matters lies beyond these, in the metric's own unit.
    ceiling = np.maximum(before * (1 + min_effect), before + column["floor"]) * (1 + 1e-9)
    ground = np.minimum(before / (1 + min_effect), before - column["floor"]) * (1 - 1e-9)
    verdict = np.select(
        [
            (low > before) & (after > ceiling),
            (high < before) & (after < ground),
            (np.maximum(low, 0) >= ground) & (high <= ceiling),
        ],
        ["worse", "better", "same"],
        "inconclusive",
    )
    matters = (after > ceiling) | (after < ground)
    gap = np.where(matters, np.abs(effect), np.log((ceiling + offset) / (before + offset)) - np.abs(effect))
    fewest = np.minimum(column["runs0"], column["runs1"])
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.maximum(np.ceil(fewest * (spread / np.maximum(gap, 0)) ** 2), np.maximum(fewest + 1, 3))
        ratios = {
            "ratio": after / before,
            "ratio_low": np.maximum(low, 0) / before,
            "ratio_high": np.maximum(high, 0) / before,
        }
    return rows.select(
        *key,
        "metric",
        before="value0",
        after="value1",
        **{name: pl.Series(np.where(values < 1e12, values, np.nan)).fill_nan(None) for name, values in ratios.items()},
        verdict=pl.Series(verdict, dtype=pl.String),
        matters=pl.Series(matters, dtype=pl.Boolean),
        runs_needed=pl.Series(np.where(needed <= _MOST_RUNS, needed, np.nan)).fill_nan(None).cast(pl.Int64),
        **{name: name for name in ("overall", "cost", "delta", "votes")},
    )


def _by_side(runs: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    offset = pl.coalesce("offset", (pl.col("per_event") / 2).min().over(keys), 1e-12)
    logarithm = (pl.col("value") + pl.col("offset")).log()
    variance = pl.coalesce("variance", 1 / (pl.col("events") + 0.5), 0.0)
    # Sorted, so that sums of floats do not depend on the order of files.
    sides = (
        runs.with_columns(offset=offset)
        .sort(*keys, "side", "value")
        .group_by(*keys, "side", maintain_order=True)
        .agg(
            pl.col(_OF_ROW).first(),
            runs=pl.len(),
            value=pl.col("value").mean(),
            scatter=logarithm.var().fill_null(0),
            sampling=variance.mean(),
            freedom=pl.col("freedom").fill_null(_MANY).sum(),
            events=pl.when(pl.col("events").null_count() == 0).then(pl.col("events").sum()),
            per_event=pl.col("per_event").mean() / pl.len(),
        )
    )
    own = ("runs", "value", "scatter", "sampling", "freedom", "events", "per_event")
    before, after = (
        sides.filter(side=side).select(*keys, *_OF_ROW * (not side), pl.col(own).name.suffix(str(side)))
        for side in (0, 1)
    )
    calm = pl.when(pl.col("value0") <= pl.col("value1")).then("scatter0").otherwise("scatter1")
    return before.join(after, on=keys, nulls_equal=True, maintain_order="left").with_columns(
        *(pl.when("bursty").then(calm).otherwise(name).alias(name) for name in ("scatter0", "scatter1")),
        pl.col("floor", "cost", "delta").fill_null(0),
        pl.col("votes").fill_null(True),
    )


def _alphas(rows: pl.DataFrame) -> Array:
    """Costly rows get more of the error rate, so that ten thousand small endpoints do not blind the large ones."""
    priority = pl.col("priority").fill_null(1)
    equal, by_cost = ((claim / claim.sum().over("overall")) for claim in (priority, priority * pl.col("cost")))
    weight = (0.25 * equal + 0.75 * by_cost).fill_nan(equal)
    part = pl.when("overall").then(_OVERALL_ALPHA).otherwise(1 - _OVERALL_ALPHA)
    part = pl.when(pl.col("overall").n_unique() == 1).then(1.0).otherwise(part)
    return rows.select(ALPHA * part * weight).to_series().to_numpy()


def _half_widths(column: dict[str, Any], effect: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Return how far the interval of the logarithm of the ratio reaches below and above, and its plain half width."""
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
        freedoms.append(np.minimum(np.where(runs == 1, _MANY, prior_runs + runs - 1), from_few))
    freedom = (parts[0] + parts[1]) ** 2 / (parts[0] ** 2 / freedoms[0] + parts[1] ** 2 / freedoms[1])
    quantile = -special.stdtrit(freedom, alpha / 2)
    plain = quantile * np.sqrt(parts[0] + parts[1])
    from_noise = quantile * np.sqrt(noise[0] + noise[1])
    low, high = _exact_bounds(column, alpha)
    counted = ~np.isnan(column["events0"] + column["events1"])
    below = np.where(counted, np.hypot(np.maximum(effect - low, 0), from_noise), plain)
    above = np.where(counted, np.hypot(np.maximum(high - effect, 0), from_noise), plain)
    return below, above, plain


def _exact_bounds(column: dict[str, Any], alpha: Array) -> tuple[Array, Array]:
    """Clopper and Pearson's bounds on the logarithm of a ratio of counts, which hold for few events and for none."""
    first, second = column["events0"], column["events1"]
    lowest = np.where(second > 0, special.betaincinv(np.maximum(second, 1e-9), first + 1, alpha / 2), 0)
    highest = np.where(first > 0, special.betaincinv(second + 1, np.maximum(first, 1e-9), 1 - alpha / 2), 1)
    scale = column["per_event1"] / column["per_event0"]
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (np.log(scale * share / (1 - share)) for share in (lowest, highest))
        # No ratio to zero has an upper bound, but the later value has one, and `same` needs it.
        most = special.gammaincinv(second + 1, 1 - alpha / 2) * column["per_event1"]
        return low, np.where(first > 0, high, np.log(most / column["offset"] + 1))
