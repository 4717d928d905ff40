"""Keeps the number of endpoints bounded, by folding rare ones into `/prefix/*` or `(other)`."""

from collections.abc import Collection, Iterator

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Tables
from rubyperf_analysis.kinds.requests import slugs
from rubyperf_analysis.kinds.requests.tables import KEY, REFUSED, SERVED, TABLES

OTHER = "(other)"
MOST_ENDPOINTS = 20_000

_RARE_BELOW = 3
_TOLERATED_RARE, _KEPT_RARE = 200, 20
_TOLERATED_REFUSED, _KEPT_REFUSED = 30, 10
_FAMILY, _MOST_FAMILIES = 20, 20
_PREFIX = pl.col("endpoint").str.extract(r"^(/[^/]+/)")
IS_FOLD = (pl.col("endpoint") == OTHER) | pl.col("endpoint").str.ends_with("/*")


def find_busiest(endpoints: pl.DataFrame, count: int) -> pl.DataFrame:
    return endpoints.top_k(count, by=["count", "total_us", *KEY]).select(KEY)


def find_common_prefixes(endpoints: pl.DataFrame) -> list[str]:
    """The first segments that many of these endpoints share."""
    sizes = endpoints.group_by(prefix=_PREFIX).len().drop_nulls().filter(pl.col("len") >= _FAMILY)
    return sizes.top_k(_MOST_FAMILIES, by=["len", "prefix"])["prefix"].to_list()


def fold_table(table: pl.DataFrame, kept: pl.DataFrame, prefixes: list[str]) -> pl.DataFrame:
    """Rename every endpoint but the kept ones. The rows are not yet added up."""
    name = pl.lit(OTHER)
    for prefix in prefixes:
        name = pl.when(pl.col("endpoint").str.starts_with(prefix)).then(pl.lit(f"{prefix}*")).otherwise(name)
    name = pl.when(IS_FOLD).then("endpoint").otherwise(name)
    return pl.concat(
        [table.join(kept, on=KEY, how="semi"), table.join(kept, on=KEY, how="anti").with_columns(endpoint=name)]
    )


def fold_all_but(tables: Tables, kept: pl.DataFrame) -> Tables:
    prefixes = find_common_prefixes(tables["endpoints"].join(kept, on=KEY, how="anti"))
    return {
        name: table.with_columns(folded=True)
        if name == "span"
        else TABLES[name].combine([fold_table(table, kept, prefixes)])
        for name, table in tables.items()
    }


def fold_noise(tables: Tables) -> Tables:
    """Fold what scanners and one-off pages leave, once there is much of it. A few of each sort stay named."""
    endpoints = tables["endpoints"]
    if endpoints.height <= _TOLERATED_REFUSED:
        return tables
    answered = tables["latencies"].filter(pl.col("outcome") != REFUSED).select(KEY)
    named = endpoints.filter(~IS_FOLD)
    refused = named.join(answered, on=KEY, how="anti")
    rare = named.join(answered, on=KEY, how="semi").filter(pl.col("count") < _RARE_BELOW)
    noise = []
    if refused.height > _TOLERATED_REFUSED:
        noise.append(refused.join(find_busiest(refused, _KEPT_REFUSED), on=KEY, how="anti"))
    if rare.height > _TOLERATED_RARE:
        noise.append(rare.join(rare.top_k(_KEPT_RARE, by=["total_us", *KEY]), on=KEY, how="anti"))
    return fold_all_but(tables, endpoints.select(KEY).join(pl.concat(noise), on=KEY, how="anti")) if noise else tables


def find_slug_places(*all_tables: Tables) -> frozenset[slugs.Segments]:
    """Only answered requests count, since a scanner's guesses are no names."""
    answered = (each["latencies"].filter(pl.col("outcome") == SERVED).select(KEY).unique() for each in all_tables)
    return slugs.find_places(frozenset(pl.concat(answered).rows()))


def name_slugs(tables: Tables, places: Collection[slugs.Segments]) -> pl.DataFrame:
    """The endpoints that hold a name, each with the `shown` one that it is folded into. --group keeps its own."""
    keys = tables["endpoints"].filter(pl.col("grouped").fill_null(0) == 0).select(KEY)
    shown = slugs.fold_endpoints(tuple(keys.rows()), frozenset(places)) if places else keys["endpoint"]
    return keys.with_columns(shown=pl.Series(shown, dtype=pl.String)).filter(pl.col("shown") != pl.col("endpoint"))


def rename_endpoints(table: pl.DataFrame, names: pl.DataFrame) -> pl.DataFrame:
    """Apply `name_slugs`. The rows are not yet added up."""
    keys = table.select(pl.col(KEY).cast(pl.String)).join(names, on=KEY, how="left", maintain_order="left")
    return table.with_columns(
        keys.select(pl.coalesce("shown", "endpoint").alias("endpoint").cast(table["endpoint"].dtype))
    )


def fold_for_display(tables: Tables, places: Collection[slugs.Segments] | None = None) -> Tables:
    """The tables under the names that users see. Two sides are compared with the `find_slug_places` of both."""
    names = name_slugs(tables, find_slug_places(tables) if places is None else places)
    if names.height:
        tables = {
            name: TABLES[name].combine([rename_endpoints(table, names)]) if "endpoint" in table.columns else table
            for name, table in tables.items()
        }
    return fold_noise(tables)


def write_notes(tables: Tables) -> Iterator[str]:
    names = name_slugs(tables, find_slug_places(tables))
    if names.height:
        yield (
            f"Names in {units.counted(names.height, 'path')} are folded into {slugs.SLUG}, as in "
            f"{names['shown'][0]}. To keep a path apart, name it with --group."
        )
    if fold_for_display(tables)["span"]["folded"][0]:
        yield f"Rare and never-served paths are folded into `/prefix/*` and `{OTHER}`. Name them with --group."
