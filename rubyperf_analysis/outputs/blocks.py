"""What a page says, apart from how it looks: the terminal, Markdown and HTML all render these blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.text import make_printable

_EXTREME_ROWS = 10


@dataclass(frozen=True)
class Heading:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: str = "plain"
    """`plain`, `quiet`, `warning`, or a verdict."""


@dataclass(frozen=True)
class Facts:
    pairs: list[tuple[str, str]]


@dataclass(frozen=True)
class Grid:
    title: str
    labels: list[str]
    numeric: list[bool]
    cells: list[list[str]]
    values: list[tuple[object, ...]]
    """What each cell sorts by."""
    footer: str = ""
    pinned: int = 0
    """This many first rows stay on top when the others are sorted."""
    measures: Sequence[str] = ()
    """What each row's figures measure, where rows differ in that. Only like rows are sorted together."""

    def group_rows(self, sortable: bool) -> list[tuple[bool, list[int]]]:
        """The numbers of the rows in groups, each with whether it is pinned."""
        groups: dict[tuple[bool, str], list[int]] = {}
        for index in range(len(self.cells)):
            measure = self.measures[index] if self.measures and sortable and index >= self.pinned else ""
            groups.setdefault((index < self.pinned, measure), []).append(index)
        return [(is_pinned, rows) for (is_pinned, _), rows in groups.items()]


Block = Heading | Paragraph | Facts | Grid | Finding


def label_column(column: str) -> str:
    """A column's name for people. Its unit is in the cells."""
    if special := {"seconds": "time", "client_error_rate": "4xx rate"}.get(column):
        return special
    words = column.removesuffix("_s").replace("_share", " %").split("_")
    return " ".join(word.upper() if word in ("gc", "gvl", "cpu") else word for word in words)


def make_grid(title: str, table: pl.DataFrame, columns: Sequence[str], top: int | None = None) -> Grid:
    """The first `top` rows of these columns, without any column that is wholly unknown."""
    known = [name for name in columns if name in table.columns and table[name].null_count() < table.height]
    values = table.select(known).head(table.height if top is None else top).rows()
    hidden = table.height - len(values)
    return Grid(
        title,
        labels=[label_column(name) for name in known],
        numeric=[table.schema[name].is_numeric() for name in known],
        cells=[
            [make_printable(units.human(name, value)) for name, value in zip(known, row, strict=True)] for row in values
        ],
        values=values,
        footer=f"{units.counted(hidden, 'more row')} not shown" if hidden else "",
    )


def promote_extremes(table: pl.DataFrame, columns: Sequence[str], top: int) -> pl.DataFrame:
    """Move the rows with each column's largest values into the first `top`, so that a reader who sorts finds them."""
    numeric = [name for name in columns if name in table.columns and table.schema[name].is_numeric()]
    if table.height <= top or not numeric:
        return table
    is_extreme = pl.any_horizontal(pl.col(numeric).rank("ordinal", descending=True) <= _EXTREME_ROWS).fill_null(False)
    is_shown = is_extreme | ((~is_extreme).cum_sum() <= top - is_extreme.sum())
    return table.sort(~is_shown, maintain_order=True)


def list_parts(finding: Finding) -> list[tuple[str, str]]:
    parts = {"Evidence": finding.evidence, "Cost": finding.cost, "Remedy": finding.remedy, "Confirm": finding.confirm}
    return [(name, make_printable(text)) for name, text in parts.items() if text]
