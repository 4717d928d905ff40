"""What a chart shows, apart from the library that draws it. Every text here is plain, never markup."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from rich.cells import cell_len

from rubyperf_analysis.charts.marks import Label, Mark
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import make_printable, shorten_text


class Unavailable(UsageError):
    """This capture lacks what the chart needs, though it may give another."""


@dataclass(frozen=True)
class View:
    """What the user asked to see."""

    top: int | None = None
    window: tuple[float, float] | None = None
    endpoint: str | None = None
    focus: str | None = None
    """The frame that a flame graph begins at."""
    limit: float | None = None
    """A limit on memory to mark, in bytes."""

    @property
    def asked(self) -> set[str]:
        return {option for option, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Axis:
    label: str
    low: float | datetime
    high: float | datetime
    log: bool = False
    ticks: Sequence[tuple[float, str]] | None = None
    """None leaves them to the library."""
    unit: str | None = None
    """What follows a number, on an axis whose ticks must be made anew for each zoom."""


@dataclass(frozen=True)
class Rows:
    """A vertical axis of names. The first is at y = 0, on top."""

    names: Sequence[str]
    figures: Sequence[str] = ()
    """Printed to the right of the plot, where they cannot hide a mark."""


@dataclass(frozen=True, eq=False)
class Tree:
    table: pl.DataFrame
    """A frame and then its callees: `level`, `label`, `share`, `colour`, `figures`, `is_app` and `is_folded`."""
    narrowest: float
    """Frames below this share are left out. Zero if none is."""


@dataclass(frozen=True)
class Drawing:
    title: str
    """The point, in a sentence."""
    notes: Sequence[str]
    """How to read it, and whatever was binned or left out. Empty ones are dropped."""
    x: Axis
    y: Axis | Rows
    marks: Sequence[Mark]
    plot_height: int = 300
    """In pixels of a figure 1,000 wide."""
    is_dull: bool = False
    """It tells nothing, so a page leaves it out."""
    finer: Callable[[], Sequence[Mark]] | None = None
    """The same marks in more detail, for zooming in."""
    tree: Callable[[], Tree] | None = None
    """Of a flame graph, all that a reader can explore."""
    left_out: str = ""
    """Of a flame graph, what its marks lack and its `tree` has."""

    @property
    def key(self) -> Hashable:
        """The same for two drawings of one chart."""
        return self.title, self.x.label

    @property
    def note(self) -> str:
        return " ".join(filter(None, (*self.notes, self.left_out)))

    @property
    def legend(self) -> dict[str, Mark]:
        """The first mark of each name."""
        entries: dict[str, Mark] = {}
        for mark in self.marks:
            if not isinstance(mark, Label) and mark.name:
                entries.setdefault(mark.name, mark)
        return entries

    @property
    def height(self) -> int:
        return max(26 * len(self.y.names), 70) if isinstance(self.y, Rows) else self.plot_height


def find_highest(values: pl.Series) -> float:
    return float(max(values.drop_nulls(), default=0))


def fit_name(name: str, columns: int = 46) -> str:
    """Drop the middle of a long name. A Japanese character takes two columns."""
    whole, length = make_printable(name), columns
    while cell_len(short := shorten_text(whole, length)) > columns and length > 1:
        length -= 1
    return short


def wrap_text(text: str, columns: int) -> list[str]:
    from rich.console import Console  # A report wraps nothing, and saves 20 ms without it.
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(make_printable(text)).wrap(Console(), columns)]
