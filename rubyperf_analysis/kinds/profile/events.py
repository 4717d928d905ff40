"""From a reader's batches to the events that users get."""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.kinds.base import Schema
from rubyperf_analysis.kinds.profile.batches import shaped
from rubyperf_analysis.kinds.profile.tables import FRAMES, looked_up
from rubyperf_analysis.source.reading import Reading

COLUMNS: Schema = {
    "time_s": pl.Float64,
    "tid": pl.Int64,
    "thread_name": pl.Categorical,
    "name": pl.Categorical,
    "file": pl.Categorical,
    "stack": pl.List(pl.String),
    "samples": pl.Int64,
    "weight": pl.Int64,
}


def events(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    """One row for each sample or run of samples. Without stacks, one for each frame with samples of its own."""
    names = pl.DataFrame(schema=FRAMES.keys)
    for shape, batch in shaped(batches, reading):
        if shape == "names":
            names = pl.concat([names, batch.select(*FRAMES.keys)], rechunk=True)
        elif shape == "stacks":
            leaves = names.select(pl.all().gather(batch["stack"].list.last()))
            unused = ["lines", *(["state"] if batch["state"].is_null().all() else [])]
            yield batch.drop(unused).with_columns(*leaves, looked_up(batch["stack"], names["name"]))
        elif shape == "counts":
            own = batch.filter(pl.col("self_weight") > 0)
            yield names[own["frame"]].hstack(own.select(samples="self_samples", weight="self_weight"))
