"""One row for each file, to show which host is the odd one out."""

from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.findings import diagnose
from rubyperf_analysis.kinds.base import Extra
from rubyperf_analysis.kinds.kind import FileView
from rubyperf_analysis.loading.captures import Capture

_FEWEST_FILES = 3
"""Of two files, neither is the odd one."""
_ODD_RATIO = 1.5
"""A file is odd if a figure is this many times the median of the others."""


def compare_files(capture: Capture) -> Extra:
    """Each run's totals and findings. `odd` says where it lies far above the median of the other files."""
    view = capture.kind.by_file
    totals = [capture.kind.totals(run) for run in capture.pieces]
    ids = (", ".join(each.id for each in diagnose(run).findings) or None for run in capture.pieces)
    lines = zip(_name_files(capture), totals, ids, strict=True)
    table = pl.DataFrame(
        [{"file": name, **own, "findings": found} for name, own, found in lines], infer_schema_length=None
    )
    oddities = [
        _find_oddity(table, index, view) if capture.kind.size(piece) >= view.fewest_events else (0.0, None)
        for index, piece in enumerate(capture.pieces)
    ]
    table = table.with_columns(
        odd=pl.Series([text for _, text in oddities], dtype=pl.String), rank=pl.Series([ratio for ratio, _ in oddities])
    )
    rows = table.sort(["rank", *view.judged], descending=True, nulls_last=True, maintain_order=True).drop("rank")
    return Extra("by_file", "By file", rows, ("file", *view.shown, "odd", "findings"))


def _name_files(capture: Capture) -> list[str]:
    """Rotated files are one run, and the runs of a saved summary share its name."""
    names = [replace(capture, summary=run).name for run in capture.pieces]
    return names if len(set(names)) == len(names) else [f"{name} #{number}" for number, name in enumerate(names, 1)]


def _find_oddity(table: pl.DataFrame, index: int, view: FileView) -> tuple[float, str | None]:
    """The ratio of the file's oddest figure to that of the others, and words for it. It is 0 if none is odd."""
    found: list[tuple[float, str | None]] = [(0.0, None)]
    if table.height < _FEWEST_FILES:
        return found[0]
    for column, least in view.judged.items():
        value, values = table[column][index], table[column].cast(pl.Float64)
        usual = pl.concat([values[:index], values[index + 1 :]]).median()
        if value is not None and isinstance(usual, float) and value - usual >= least and value >= _ODD_RATIO * usual:
            words = column.removesuffix("_s").replace("_", " ")
            text = f"{words} {units.human(column, value)}, others {units.human(column, usual)}"
            found.append((value / max(usual, least), text))
    return max(found, key=lambda pair: pair[0])
