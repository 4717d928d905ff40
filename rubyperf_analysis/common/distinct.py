"""Works on each distinct text of a column once. Logs repeat their paths, templates and tags a great many times."""

from collections.abc import Callable

import polars as pl


def map_distinct(texts: pl.Series, work: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """The same as `work(texts)`, for work that gives a row for each text, and nulls for a null."""
    categories = pl.Categories.random()
    numbered = texts.cast(pl.Categorical(categories))
    return work(categories.to_series().alias(texts.name))[numbered.to_physical()]
