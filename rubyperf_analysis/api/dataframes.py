"""The one place where Polars tables become the pandas DataFrames that users get."""

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.kinds.requests.records import RequestTable

if TYPE_CHECKING:
    import pandas as pd


def to_pandas(frame: pl.DataFrame) -> "pd.DataFrame":
    return batches_to_pandas([frame])


def requests_to_pandas(table: RequestTable) -> "pd.DataFrame":
    """The request table as `incident.requests` shows it."""
    repeated = pl.selectors.string() - pl.selectors.by_name("request_id")
    rows = table.rows.drop("row").with_columns(repeated.cast(pl.Categorical))
    return batches_to_pandas(chain([rows.clear().collect()], rows.collect_batches()))


def batches_to_pandas(batches: Iterable[pl.DataFrame]) -> "pd.DataFrame":
    """Integers and booleans are nullable, repeated text is categorical, and a stack is a tuple of names.

    Each batch is converted as it comes, so that the whole is never held twice.
    """
    import pandas as pd  # It is slow to import, and a gate or a chart does without it.
    import pyarrow as pa

    order: dict[str, None] = {}
    tables, lists = [], []
    for batch in batches:
        order |= dict.fromkeys(batch.columns)
        repeated = pl.selectors.categorical() | pl.selectors.enum()
        table = batch.select(
            # Through text, because Polars shares one set of categories among all its columns.
            repeated.cast(pl.String),
            pl.selectors.integer().cast(pl.Int64),
            pl.selectors.float().cast(pl.Float64),
            ~(repeated | pl.selectors.numeric() | pl.selectors.list()),
        ).to_arrow()
        for index, name in enumerate(batch.select(repeated).columns):
            table = table.set_column(index, name, table[name].dictionary_encode())
        tables.append(table)
        lists.append(batch.select(pl.selectors.list(), pl.repeat(None, pl.len()).alias("")))
    whole = pa.concat_tables(tables, promote_options="permissive")
    columns = {name: whole.select([name]) for name in whole.column_names}
    del tables, whole
    nullable = {pa.int64(): pd.Int64Dtype(), pa.float64(): pd.Float64Dtype(), pa.bool_(): pd.BooleanDtype()}
    stacks, converted = pl.concat(lists, how="diagonal_relaxed"), {}
    for name in order:
        if name not in columns:
            converted[name] = pd.Series(
                [None if each is None else tuple(each) for each in stacks[name].to_list()], dtype=object
            )
            continue
        column = converted[name] = columns.pop(name).to_pandas(types_mapper=nullable.get)[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            converted[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return pd.DataFrame(converted, copy=False)
