"""Axes in human units, and the bins and labelled lines of a histogram on a log axis."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.charts.drawing import Axis
from rubyperf_analysis.charts.marks import Label, Mark, make_vertical_line
from rubyperf_analysis.common import units

STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
"""The lengths of time that a clock is binned by."""
_MOST_SECONDS = 600
"""A longer capture is easier to read in minutes."""
_MOST_TICKS = 9
_LABEL_COLUMNS = 50
"""The characters that fit across a chart on a phone."""
_FLAG_LEVEL_SHARE = 0.13
"""The height of one level of labels, as a share of the tallest bar."""
_TICK_STEPS = ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,))
"""The ticks within a power of ten, from the finest choice to the coarsest."""


def choose_time_unit(seconds: float) -> tuple[str, float]:
    """The unit for a linear axis that reaches this far, and how many of it make a second."""
    fitting = (each for each in (("s", 1.0), ("ms", 1e3), ("µs", 1e6)) if seconds * each[1] >= 2)
    return next(fitting, ("ns", 1e9) if seconds else ("ms", 1e3))


def choose_clock_unit(seconds: float) -> tuple[str, float]:
    """The unit for an axis of time since a capture began, and how many of it make a second."""
    return ("min", 1 / 60) if seconds > _MOST_SECONDS else ("s", 1.0)


def round_down(value: float) -> float:
    """To one significant digit."""
    power = 10.0 ** math.floor(math.log10(value))
    return value // power * power


def make_linear_axis(label: str, highest: float) -> Axis:
    return Axis(label, 0, highest * 1.03 or 1)


@dataclass(frozen=True)
class LogScale:
    axis: Axis
    zero: float
    """Where zero is drawn, which has no logarithm: apart from the rest, under a tick of its own."""

    def place(self, column: str) -> pl.Expr:
        return pl.when(pl.col(column) <= 0).then(self.zero).otherwise(column).cast(pl.Float64)


def make_log_scale(label: str, values: Iterable[float | None], show: Callable[[float], str]) -> LogScale:
    known = [value for value in values if value is not None]
    positive = [value for value in known if value > 0] or [1.0]
    least, most = min(positive), max(positive)
    margin = max((most / least) ** 0.04, 1.25)
    low, high = least / margin, most * margin
    ticks = _choose_log_ticks(low, high, show)
    zero = low / margin**1.5
    if min(known, default=1) <= 0:
        low, ticks = zero / margin, [(zero, "0"), *ticks]
    return LogScale(Axis(f"{label} (log scale)", low, high, True, ticks, show(1.0).lstrip("0123456789. ")), zero)


def _choose_log_ticks(low: float, high: float, show: Callable[[float], str]) -> list[tuple[float, str]]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for ladder in _TICK_STEPS:
        values = [value for power in powers for step in ladder if low <= (value := float(f"{step}e{power}")) <= high]
        if len(values) <= _MOST_TICKS:
            break
    return [(value, show(value)) for value in values[:: math.ceil(len(values) / _MOST_TICKS) or 1]]


def count_in_bins(table: pl.DataFrame, edges_us: Sequence[float]) -> pl.DataFrame:
    """Add up a table's `count` by its `us`. A bin gets its edges `x0` and `x1` in seconds, its `count`, its total
    `seconds`, and its `least` and `most` microseconds.
    """
    edges = pl.Series(edges_us, dtype=pl.Float64)
    index = (edges.search_sorted(table["us"].cast(pl.Float64), side="right").cast(pl.Int64) - 1).clip(0, len(edges) - 2)
    spent = (pl.col("us") * pl.col("count")).sum() / 1e6
    bins = table.group_by(index.alias("bin")).agg(
        pl.col("count").sum(), seconds=spent, least=pl.col("us").min(), most=pl.col("us").max()
    )
    bins = bins.sort("bin")
    return bins.with_columns(x0=edges.gather(bins["bin"]) / 1e6, x1=edges.gather(bins["bin"] + 1) / 1e6)


def describe_span(least_us: int, most_us: int) -> str:
    return " to ".join(dict.fromkeys(units.duration(us / 1e6) for us in (least_us, most_us)))


def choose_log_bins(least_us: float, most_us: float, per_decade: int, grain_us: int = 1) -> list[float]:
    """The edges of bins, in microseconds. `grain_us` is what the times are rounded to.

    Bins are centred on powers of ten, and end halfway between two possible readings, or some would hold more by
    chance.
    """
    first, last = (round(math.log10(max(us, grain_us)) * per_decade) for us in (least_us, most_us))
    ideal = (10 ** ((step - 0.5) / per_decade) for step in range(first - 1, last + 3))
    edges = {(math.floor(us / grain_us) + 0.5) * grain_us for us in ideal}
    if least_us <= grain_us:
        edges |= {grain_us / 2, grain_us / 4} if least_us < grain_us / 2 else {grain_us / 2}
    return sorted(edges)


def make_time_axis(label: str, low_s: float, high_s: float) -> Axis:
    low, high = low_s / 1.15, high_s * 1.15
    return Axis(
        f"{label} (log scale)", low, high, log=True, ticks=_choose_log_ticks(low, high, units.duration), unit="s"
    )


def place_flags(
    lines: Sequence[tuple[float, str, str]], x: Axis, tallest: float, floor: float = 0.0
) -> tuple[list[Mark], float]:
    """Return an upright line with a label for each place, text and colour, and how high they reach."""
    assert isinstance(x.low, float) and isinstance(x.high, float)
    marks: list[Mark] = []
    taken: list[list[tuple[float, float]]] = []
    spans = [
        (math.log(at / x.low) / math.log(x.high / x.low), (len(text) + 2) / _LABEL_COLUMNS, at, text, colour)
        for at, text, colour in lines
    ]
    all_leftwards = all(place > width for place, width, *_ in spans) and any(sum(span[:2]) > 1 for span in spans)
    # Each label stands above the lines that it reaches over, so that no line runs through it.
    for place, width, at, text, colour in sorted(spans, reverse=not all_leftwards):
        leftwards = all_leftwards or place + width > 1
        start, end = (place - width, place) if leftwards else (place, place + width)
        crossed = [level for level, row in enumerate(taken) if any(start <= b and a <= end for a, b in row)]
        level = max(crossed, default=-1) + 1
        taken += [[] for _ in range(level + 1 - len(taken))]
        taken[level].append((start, end))
        height = floor + tallest * (1 + _FLAG_LEVEL_SHARE * (level + 0.7))
        marks.append(make_vertical_line(at, floor, height + tallest * _FLAG_LEVEL_SHARE / 3, colour))
        marks.append(Label(at, height, text, colour, leftwards))
    return marks, floor + tallest * (1 + _FLAG_LEVEL_SHARE * (len(taken) + 0.5))
