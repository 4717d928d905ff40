"""Timings: named measurements, as a benchmark or a load tool reports them.

The one table, `measurements`, keeps every measurement as it was reported. Equal ones share a row, and `repeats`
counts them; `list_measurements` gives one row for each. A name has several when it was measured several times,
in one file or many. Each is then a run of its own, and the scatter of their `mean_s` is the best guide to noise.

Within one measurement, `stddev_s` and `samples` read together:

    stddev_s  samples  Meaning
    known     known    The spread of that many independent samples (hyperfine's runs, benchmark-ips' batches). The
                       mean's standard error is stddev_s / sqrt(samples), on samples - 1 degrees of freedom. It
                       leaves out whatever changes between one sitting and the next.
    known     null     A spread, but no standard error: the requests of one load test are not independent, or the
                       number of batches was not printed. Never divide it by `iterations`.
    null      null     No spread: a single reading, or one that the tool rounded to zero.

`grain_s` is the step to which the tool rounded `mean_s`; no smaller difference means anything. `mean_s` is null
where the tool gives percentiles alone, or every request timed out. Saved summaries mask query strings, so pair
names by `masked(name)`.
"""

from collections.abc import Callable, Iterator

import polars as pl

from rubyperf_analysis.common.secrets import drop_credentials, mask_secrets
from rubyperf_analysis.kinds.base import (
    Schema,
    Summary,
    Table,
    Tables,
    cache_weakly,
    combine_tables,
    conform,
    sum_known,
)
from rubyperf_analysis.kinds.kind import Headline, Kind, Metric
from rubyperf_analysis.source.reading import Reading

PERCENTILES = ("p50_s", "p90_s", "p95_s", "p99_s")

COLUMNS: Schema = {
    "name": pl.String,
    "mean_s": pl.Float64,
    "stddev_s": pl.Float64,
    "samples": pl.Int64,
    "grain_s": pl.Float64,
    "iterations": pl.Int64,
    "total_s": pl.Float64,
    "per_second": pl.Float64,
    **dict.fromkeys((*PERCENTILES, "max_s"), pl.Float64),
    "errors": pl.Int64,
    "user_s": pl.Float64,
    "system_s": pl.Float64,
    "calls": pl.Int64,
    # The rows call it `source`, which among events names the file that each came from.
    "code": pl.String,
}

SIDES: Schema = {"side": pl.Int64, "paired_name": pl.String}
"""Where one paste holds before (0) and after (1): the name under which a result is set against the other side's."""

# Every figure is a key, so that merging only counts, and no sum of floats depends on the order of files.
_MEASUREMENTS = Table(keys=COLUMNS, sums={"repeats": pl.Int64}, required=("name", "repeats"))
_HALVES = Table(keys={**COLUMNS, "side": pl.Int64}, sums=_MEASUREMENTS.sums, saved=False)
_TABLES = {"measurements": _MEASUREMENTS, "halves": _HALVES}
_HEADLINE_ROWS = 3


@cache_weakly
def list_measurements(summary: Summary) -> pl.DataFrame:
    """One row for each measurement, in sorted order, with the columns of `COLUMNS`."""
    table = summary.tables["measurements"]
    rows = pl.int_range(pl.len()).repeat_by("repeats").explode(empty_as_null=False)
    return table.select(pl.exclude("repeats").gather(rows))


def _rename(table: pl.DataFrame, change: Callable[[str], str]) -> pl.DataFrame:
    return table.with_columns(name=pl.Series(map(change, table["name"]), dtype=pl.String))


def _reduce(batches: Iterator[pl.DataFrame], _: Reading) -> Tables:
    parts = [conform(batch, {**COLUMNS, **SIDES}).with_columns(repeats=1) for batch in batches]
    paired = (part.drop_nulls("side").with_columns(name="paired_name") for part in parts)
    return {
        "measurements": _MEASUREMENTS.combine(_rename(part, drop_credentials) for part in parts),
        "halves": _HALVES.combine(_rename(part, drop_credentials) for part in paired),
    }


def _split_halves(summary: Summary) -> tuple[Tables, Tables] | None:
    both = summary.tables.get("halves")
    if both is None or both["side"].n_unique() < 2:
        return None
    before, after = ({"measurements": _MEASUREMENTS.combine([both.filter(side=side)])} for side in (0, 1))
    return before, after


def _if_all_known(value: pl.Expr, *inputs: pl.Expr) -> pl.Expr:
    return pl.when(pl.all_horizontal(each.null_count() == 0 for each in inputs)).then(value)


def _average(values: pl.Expr) -> pl.Expr:
    """Over all iterations, so that a long measurement counts for more than a short one."""
    weights = pl.when(pl.col("iterations").null_count() == 0).then("iterations").otherwise(1).cast(pl.Float64)
    return _if_all_known((values * weights).sum() / weights.sum(), values)


def _pool_stddev() -> pl.Expr:
    """The spread of all samples together: that within each measurement, and that between their means."""
    counts, means = pl.coalesce("samples", "iterations").cast(pl.Float64), pl.col("mean_s")
    within = pl.when(counts == 1).then(0.0).otherwise((counts - 1) * pl.col("stddev_s") ** 2)
    between = counts * (means - (counts * means).sum() / counts.sum()) ** 2
    # Equal readings differ by less than the tool can show, which is not a spread of zero.
    differ = (within.sum() > 0) | (means.n_unique() > 1)
    return _if_all_known(pl.when(differ).then(((within + between).sum() / (counts.sum() - 1)).sqrt()), within, between)


def _rank_measurements(summary: Summary) -> pl.DataFrame:
    unknown = pl.lit(None, pl.Float64)
    merged = {
        "mean_s": _average(pl.col("mean_s")),
        "iterations": sum_known("iterations"),
        "total_s": sum_known("total_s"),
        "stddev_s": _pool_stddev(),
        "per_second": 1 / _average(1 / pl.col("per_second")),
        **dict.fromkeys(PERCENTILES, unknown),
        "max_s": _if_all_known(pl.col("max_s").max(), pl.col("max_s")),
        "errors": sum_known("errors"),
        "user_s": _average(pl.col("user_s")),
        "system_s": _average(pl.col("system_s")),
        "calls": sum_known("calls"),
    }
    figures = {name: pl.when(pl.len() == 1).then(pl.col(name).first()).otherwise(each) for name, each in merged.items()}
    by_name = list_measurements(summary).group_by("name")
    rows = by_name.agg(**figures, measurements=pl.len().cast(pl.Int64), source=pl.col("code").min())
    cost = pl.when(pl.col("source").is_not_null()).then("total_s").otherwise(pl.coalesce("mean_s", "p50_s"))
    return rows.sort(cost, "name", descending=[True, False], nulls_last=True)


def _write_notes(summary: Summary) -> Iterator[str]:
    each = list_measurements(summary)
    repeated = each.filter(pl.col("name").is_duplicated())
    if each["code"].count():
        yield (
            "A line's time includes what it calls, so rows overlap and must not be added up. Its iterations are the "
            "requests that showed it, and its calls are those made from it."
        )
    if each.filter(pl.col("mean_s").is_null())["p50_s"].count():
        yield "This gives percentiles alone, with no count or mean."
    if repeated.height:
        yield "A name measured several times shows the mean and the spread over all its iterations."
    if _split_halves(summary):
        yield "This seems to hold a before and an after. To compare them, run `rubyperf compare` on this file alone."
    if repeated["p50_s"].count():
        yield "Percentiles of separate measurements cannot be merged, and are left out."
    if not repeated.height and each.filter(pl.col("iterations") > 1, pl.col("mean_s") > 0)["stddev_s"].has_nulls():
        yield "Where no spread is shown, the tool gave none, or rounded it to zero."


def _mask_for_sharing(summary: Summary) -> Tables:
    return {"measurements": _rename(summary.tables["measurements"], lambda name: mask_secrets(name, keep_paging=True))}


def _mask_for_saving(summary: Summary) -> Tables:
    return {"measurements": _rename(summary.tables["measurements"], mask_secrets)}


def _describe_metric(column: str) -> Metric:
    """Each row is a benchmark of its own, so rows are never added up."""
    if column in ("mean_s", "user_s", "system_s"):
        return Metric(adds_up=False, over_runs="mean")
    return Metric(adds_up=False, over_runs="sum" if column in ("total_s", "calls", "errors") else None)


def _list_headline_means(summary: Summary) -> dict[str, float]:
    rows = _rank_measurements(summary).drop_nulls("mean_s").head(_HEADLINE_ROWS)
    return {f"{name}.mean_s": mean for name, mean in rows.select("name", "mean_s").rows()}


KIND = Kind(
    name="timings",
    columns=COLUMNS,
    is_user_facing=True,
    key=("name",),
    shown=(
        *("name", "mean_s", "stddev_s", "iterations", "total_s", "per_second", *PERCENTILES, "max_s"),
        *("errors", "user_s", "system_s", "calls", "source"),
    ),
    tables=_TABLES,
    reduce=_reduce,
    merge=lambda summaries: combine_tables(_TABLES, summaries),
    # Measurements of different things add up to nothing.
    totals=lambda _: {},
    rows=_rank_measurements,
    notes=lambda summary: list(_write_notes(summary)),
    size=lambda summary: int(summary.tables["measurements"]["repeats"].sum()),
    is_printed_amid_output=lambda _: True,
    events=lambda batches, _: (batch.drop(*SIDES, strict=False) for batch in batches),
    halves=_split_halves,
    for_sharing=_mask_for_sharing,
    for_saving=_mask_for_saving,
    metric=_describe_metric,
    headline=Headline(_list_headline_means),
)
