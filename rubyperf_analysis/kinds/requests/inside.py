"""What an application's log tells of the inside of its requests: database and view time, counts, templates, queries."""

from collections.abc import Sequence

import polars as pl

from rubyperf_analysis.kinds.base import Extra, Summary, Tables, sum_known
from rubyperf_analysis.kinds.requests.tables import KEY, LOGGED, TABLES

MOST_DETAILS = 20_000
"""Rows of templates, queries or routes. An application has far fewer, unless their names hold ids."""
OF_APPLICATION = ("db_us", "view_us", "gc_us", "allocations", "queries")
_REST = "(other)"
_DETAILS = {"templates": ("template",), "queries": ("shape", "caller"), "routes": ("route",)}
_TEMPLATES_OF_ACTION = 10
_PER_REQUEST = ("db_mean_s", "view_mean_s", "gc_mean_s", "queries_per_request", "allocations_per_request")


def reduce_details(requests: pl.DataFrame) -> Tables:
    """One batch's part of the tables of details."""
    numbered = requests.lazy().with_row_index("request")
    plans = {}
    if "route" in requests.columns:
        plans["routes"] = numbered.drop_nulls("route").group_by(*KEY, "route").len("count")
    if "templates" in requests.columns:
        plans["templates"] = (
            _explode_details(numbered, "templates")
            .group_by(*KEY, "template")
            .agg(pl.col("renders", "us").sum(), requests=pl.col("request").n_unique())
        )
    if "statements" in requests.columns:
        plans["queries"] = (
            _explode_details(numbered, "statements")
            .group_by("request", *KEY, "shape", "caller")
            .agg(pl.col("cached", "us").sum(), count=pl.len())
            .group_by(*KEY, "shape", "caller")
            .agg(pl.col("count", "cached", "us").sum(), requests=pl.len(), most_in_request=pl.col("count").max())
        )
    return dict(zip(plans, pl.collect_all(plans.values()), strict=True))


def _explode_details(requests: pl.LazyFrame, column: str) -> pl.LazyFrame:
    return requests.select("request", *KEY, column).drop_nulls(column).explode(column).unnest(column)


def bound_details(tables: Tables) -> Tables:
    """Put the rarest rows of an overlong table of details together, so that its sums still hold."""
    result = dict(tables)
    for name, columns in _DETAILS.items():
        if name in tables and tables[name].height > MOST_DETAILS:
            spec = TABLES[name]
            ranked = tables[name].sort(*spec.sums, *spec.keys, descending=True)
            kept, rare = ranked.head(MOST_DETAILS // 2), ranked.slice(MOST_DETAILS // 2)
            # One request may stand in several of the rare rows, so what counts requests is unknown.
            rest = rare.drop(*columns, "requests", *spec.highs, strict=False).with_columns(
                pl.lit(_REST).alias(columns[0])
            )
            result[name] = spec.combine([kept, rest])
    return result


def compute_figures(endpoints: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The sums and means of what the application logged. One that no request logged is unknown."""
    sums = [sum_known(name) for name in ("count", *LOGGED, *(f"{name}_known" for name in LOGGED))]

    def total(name: str) -> pl.Expr:
        return pl.when(pl.col(f"{name}_known") > 0).then(name)

    def seconds(us: pl.Expr) -> pl.Expr:
        return (us / 1e6).round(9)

    return (endpoints if by else endpoints.select(*sums, pl.col("max_queries").max())).select(
        *by,
        **{f"{part}_s": seconds(total(f"{part}_us")) for part in ("runtime", "db", "view", "gc")},
        **{name: total(name) for name in ("allocations", "queries", "cached_queries")},
        # Rails leaves out the time of a database or a view that the request did not use.
        **{f"{part}_mean_s": seconds(total(f"{part}_us") / pl.col("count")) for part in ("db", "view")},
        gc_mean_s=seconds(total("gc_us") / pl.col("gc_us_known")),
        **{
            f"{name}_per_request": (total(name) / pl.col(f"{name}_known")).round(9)
            for name in ("allocations", "queries")
        },
        max_queries="max_queries",
    )


def list_queries(tables: Tables) -> pl.DataFrame:
    """Costliest first. `repeats_per_request` is the mean among the requests that ran the statement."""
    rows = tables["queries"].sort("us", "count", descending=True, maintain_order=True)
    return rows.select(
        *KEY,
        "shape",
        "caller",
        "count",
        "cached",
        total_s=(pl.col("us") / 1e6).round(9),
        mean_s=(pl.col("us") / pl.col("count") / 1e6).round(9),
        requests="requests",
        repeats_per_request=pl.col("count") / pl.col("requests"),
        most_in_request="most_in_request",
    )


def list_templates(tables: Tables) -> pl.DataFrame:
    """The slowest of each action. `mean_s` is for one request that rendered it, however many times."""
    rows = tables["templates"].sort("us", descending=True, maintain_order=True)
    return rows.filter(pl.int_range(pl.len()).over(KEY) < _TEMPLATES_OF_ACTION).select(
        *KEY,
        "template",
        "renders",
        "requests",
        total_s=(pl.col("us") / 1e6).round(9),
        mean_s=(pl.col("us") / pl.col("requests") / 1e6).round(9),
    )


def has_rows(tables: Tables, name: str) -> bool:
    return name in tables and not tables[name].is_empty()


def is_logged(tables: Tables, *names: str) -> bool:
    return any(tables["endpoints"][f"{name}_known"].sum() for name in names)


def build_extras(summary: Summary, rows: pl.DataFrame) -> list[Extra]:
    found = []
    shown: tuple[str, ...] = (*KEY, "mean_s", *_PER_REQUEST)
    if is_logged(summary.tables, *OF_APPLICATION):
        found.append(Extra("per_request", "The mean request of each action", rows.select(shown), shown))
    if has_rows(summary.tables, "templates"):
        title = "The slowest templates (each includes its queries and the templates within it)"
        shown = ("endpoint", "template", "renders", "total_s", "mean_s")
        found.append(Extra("templates", title, list_templates(summary.tables), shown))
    if has_rows(summary.tables, "queries"):
        shown = ("endpoint", "shape", "count", "total_s", "most_in_request", "caller")
        found.append(Extra("queries", "The costliest queries", list_queries(summary.tables), shown))
    return found
