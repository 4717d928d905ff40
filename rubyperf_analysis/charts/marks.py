"""What is drawn between a chart's axes. A `hover` column holds a list of plain lines for each row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.common.text import make_printable

SPAN_OPACITY = 0.14
Shape = Literal["circle", "diamond", "square", "ring"]
Dash = Literal["solid", "dash", "dot"]


@dataclass(frozen=True, eq=False)
class Boxes:
    table: pl.DataFrame
    """`x0`, `x1`, `y0`, `y1`, `hover`, and optionally a `label` to print inside."""
    colour: str
    name: str = ""
    """For the legend, where marks of one name share an entry."""
    outlined: bool = False


@dataclass(frozen=True, eq=False)
class Line:
    table: pl.DataFrame
    """`x` and `y`, where a null lifts the pen. With `hover`, the points are marked unless `marks_points` is off."""
    colour: str
    name: str = ""
    dash: Dash = "solid"
    width: float = 1.5
    marks_points: bool = True


@dataclass(frozen=True, eq=False)
class Dots:
    table: pl.DataFrame
    """`x`, `y` and `hover`."""
    colour: str
    name: str = ""
    shape: Shape = "circle"


@dataclass(frozen=True, eq=False)
class Heatmap:
    """Counts in cells between edges. The colour's strength follows their logarithm, so that a lone one still shows."""

    x: Sequence[float | datetime]
    y: Sequence[float]
    counts: NDArray[np.float64]
    """A row for each step of `y`."""
    row_names: Sequence[str]
    colour: str
    name: str = ""
    faintest: float = 0.3
    """The opacity of a cell that counts one."""

    @property
    def fullest(self) -> float:
        """The count that has the full colour."""
        return max(float(self.counts.max()), 2.0)


@dataclass(frozen=True, eq=False)
class Span:
    """A stretch of the horizontal axis, shaded behind the other marks."""

    x0: float | datetime
    x1: float | datetime
    colour: str
    name: str = ""


@dataclass(frozen=True)
class Label:
    x: float | datetime
    y: float
    text: str
    colour: str
    leftwards: bool = False


Mark = Boxes | Line | Dots | Heatmap | Span | Label


def make_vertical_line(x: float | datetime, low: float, high: float, colour: str) -> Line:
    return Line(pl.DataFrame({"x": [x, x], "y": [float(low), float(high)]}), colour, dash="dash", width=1.1)


def make_hover(lines: Iterable[Iterable[str]]) -> pl.Series:
    """The lines are joined and split again, since Polars takes five times as long to convert Python's lists."""
    return pl.Series("hover", ["\n".join(map(make_printable, each)) for each in lines], pl.String).str.split("\n")
