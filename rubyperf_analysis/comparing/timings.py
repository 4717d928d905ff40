"""Timings are judged by their means, with the spread that the tool reports."""

import polars as pl

from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.comparing.evidence import (
    Evidence,
    Sides,
    count_operations,
    find_unmatched_keys,
    make_noise_columns,
    make_rate_columns,
    stack_runs,
)
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.kinds.timings import list_measurements

_NOISE = 0.07
_DEPENDENT_SAMPLES = 10
"""What a load test's requests are worth as independent samples, at most."""
_FEWEST_FOR_P99 = 500


def gather_evidence(sides: Sides, policy: Policy) -> Evidence:
    runs = stack_runs(sides, list_measurements)
    runs = runs.with_columns(name=pl.Series(map(mask_secrets, runs["name"]), dtype=pl.String))
    notes = []
    names = [runs.filter(side=side)["name"].unique().to_list() for side in (0, 1)]
    if len(names[0]) == len(names[1]) == 1 and names[0] != names[1]:
        runs = runs.with_columns(name=pl.lit(f"{names[0][0]} -> {names[1][0]}"))
        notes.append("Each side has one measurement, so the two are compared although their names differ.")
    unmatched = find_unmatched_keys(runs.with_columns(seen=1), ["name"], "seen")
    runs = runs.filter(pl.col("side").n_unique().over("name") == 2).with_columns(overall=False, cost=1.0)
    operations = count_operations(policy)
    mean, grain = pl.col("mean_s") / operations, pl.col("grain_s").fill_null(0) / operations
    samples = pl.coalesce("samples", pl.col("iterations").clip(1, _DEPENDENT_SAMPLES), 1)
    means = runs.drop_nulls("mean_s").with_columns(
        metric=pl.lit("mean_s"),
        value=mean,
        variance=((pl.col("stddev_s") / pl.col("mean_s")) ** 2 / samples).fill_nan(None).fill_null(0),
        freedom=(pl.col("samples") - 1).clip(1),
        **make_noise_columns(policy, _NOISE),
        peer=True,
        floor=grain.max().over("name"),
        offset=(grain.max().over("name") / 2).clip(1e-15),
    )
    value, side = pl.col("value"), pl.col("side")
    means = means.with_columns(delta=(value.filter(side == 1).mean() - value.filter(side == 0).mean()).over("name"))
    # A percentile comes with no spread of its own, and ab rounds it to milliseconds.
    coarse = make_noise_columns(policy, _NOISE, 2) | {"floor": pl.lit(policy.min_delta_s), "offset": pl.lit(0.0005)}
    many = runs.filter(pl.col("iterations") >= _FEWEST_FOR_P99)
    failing = runs.filter(pl.col("errors").sum().over("name") > 0, pl.col("iterations") > 0)
    parts = [
        means,
        runs.filter(pl.col("mean_s").is_null()).with_columns(metric=pl.lit("p50_s"), value="p50_s", **coarse),
        many.with_columns(metric=pl.lit("p99_s"), value="p99_s", **coarse),
        failing.with_columns(**make_rate_columns("error_rate", pl.col("errors"), pl.col("iterations"))),
    ]
    if runs.filter(pl.col("stddev_s").is_null() & (pl.len().over("name", "side") == 1)).height:
        notes.append(
            "The tool reports no spread for some measurements, so their intervals rest on the assumed noise alone."
        )
    if policy.per:
        notes.append(f"Means are per {policy.operation}.")
    figures = pl.concat(parts, how="diagonal_relaxed").drop_nulls("value")
    return Evidence(("name",), figures, subject="", members="measurement", unmatched=unmatched, notes=tuple(notes))
