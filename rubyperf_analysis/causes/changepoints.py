"""Finds where a series of latencies steps up.

Binary segmentation on the logarithm of latency, so that one outlier cannot make a step. Requests close in time are
not independent, so a step must also hold block by block: every quarter of what follows is slower than every quarter
of what precedes. It misses a slow creep, and a step within the first or last few bins.
"""

import itertools
import math
from dataclasses import dataclass

import polars as pl

FEWEST_EACH_SIDE = 20
_BLOCKS = 4
_DEPTH = 3
_SPLIT_Z = 5.0
_SPLIT_STEP = 1000 * math.log(1.15)
_STEP = 1000 * math.log(1.4)


@dataclass(frozen=True)
class Step:
    before: pl.DataFrame
    after: pl.DataFrame

    @property
    def second(self) -> int:
        return int(self.after["second"][0])

    @property
    def extra_us(self) -> float:
        """The time spent beyond the earlier pace."""
        return (mean(self.after, "us") - mean(self.before, "us")) * float(self.after["count"].sum())


def mean(bins: pl.DataFrame, column: str) -> float:
    return float(bins[column].sum()) / float(bins["count"].sum())


def costliest_step_up(bins: pl.DataFrame) -> Step | None:
    """`bins` has `second`, `count`, `us`, `level` and `level2` (see the requests' `trend`), in order of time."""
    steps = [
        Step(before, after)
        for before, after in itertools.pairwise(_segments(bins, _DEPTH))
        if mean(after, "level") - mean(before, "level") >= _STEP and min(_blocks(after)) > max(_blocks(before))
    ]
    return max(steps, key=lambda step: step.extra_us, default=None)


def _blocks(bins: pl.DataFrame) -> list[float]:
    edges = [bins.height * index // _BLOCKS for index in range(_BLOCKS + 1)]
    return [mean(bins[start:end], "level") for start, end in itertools.pairwise(edges)]


def _segments(bins: pl.DataFrame, depth: int) -> list[pl.DataFrame]:
    if not depth or bins.height < 2 * _BLOCKS:
        return [bins]
    count, level = float(bins["count"].sum()), float(bins["level"].sum())
    variance = max(float(bins["level2"].sum()) / count - (level / count) ** 2, 1.0)
    left, left_level = bins["count"].cum_sum(), bins["level"].cum_sum()
    step = ((level - left_level) / (count - left) - left_level / left).abs()
    z = step * (left * (count - left) / count / variance).sqrt()
    allowed = (left >= FEWEST_EACH_SIDE) & (count - left >= FEWEST_EACH_SIDE)
    best = (z * allowed)[_BLOCKS - 1 : bins.height - _BLOCKS].arg_max()
    last = _BLOCKS - 1 + (best or 0)
    if not allowed[last] or z[last] < _SPLIT_Z or step[last] < _SPLIT_STEP:
        return [bins]
    return _segments(bins[: last + 1], depth - 1) + _segments(bins[last + 1 :], depth - 1)
