"""Finds the lines that two files share, as a log does with its copy or with a rotation that overlaps it.

Each file leaves the hashes of its first and last lines, and of a sample of the others that is chosen by hash. Shared
lines then show as equal hashes at one distance in line numbers. Logs of two hosts have equal lines too, by chance, so
a stretch counts only if every sampled line in it agrees.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import polars as pl

Stretch = tuple[int, int]
"""The first and the last of some line numbers."""

_EDGE_LINES = 4000
_ONE_IN = 256
"""An overlap too long for the edges to show holds about 15 sampled lines."""
_FEWEST_SHARED = 3
_NUMBER, _IS_SAMPLED = pl.col("number"), pl.col("hash") % _ONE_IN == 0


def add_marks(marks: pl.DataFrame | None, lines: pl.LazyFrame) -> pl.DataFrame:
    """Add the next batch of a file's lines to its marks."""
    new = lines.select(_NUMBER.cast(pl.Int64), hash=pl.col("line").hash()).collect()
    whole = new if marks is None else pl.concat([marks, new])
    return whole.filter(_is_kept(_NUMBER, whole["number"][-1]))


def _is_kept(number: pl.Expr, last: int) -> pl.Expr:
    return _IS_SAMPLED | (number <= _EDGE_LINES) | (number > last - _EDGE_LINES)


def find_shared_stretches(earlier: Mapping[str, pl.DataFrame], later: pl.DataFrame) -> dict[str, Stretch]:
    """The lines of the later file that each earlier one holds too, by its name."""
    # One look at all the earlier files, since most share nothing and a join for each pair of 48 takes seconds.
    is_shared = pl.concat([marks["hash"] for marks in earlier.values()]).is_in(later["hash"].implode())
    starts = accumulate((marks.height for marks in earlier.values()), initial=0)
    return {
        name: stretch
        for (name, marks), start in zip(earlier.items(), starts, strict=False)
        if is_shared.slice(start, marks.height).sum() >= _FEWEST_SHARED and (stretch := _find_stretch(marks, later))
    }


def _find_stretch(earlier: pl.DataFrame, later: pl.DataFrame) -> Stretch | None:
    pairs = later.unique("hash", keep="none").join(earlier.unique("hash", keep="none"), on="hash")
    if pairs.height < _FEWEST_SHARED:
        return None
    shift = (pairs["number_right"] - pairs["number"]).mode().sort()[0]
    last_earlier, last_later = earlier["number"][-1], later["number"][-1]
    first, last = max(1, 1 - shift), min(last_later, last_earlier - shift)
    # A copy of a growing log may end in half a line.
    expected = later.filter(_NUMBER.is_between(first, last - 1), _is_kept(_NUMBER + shift, last_earlier))
    found = expected.join(earlier.with_columns(_NUMBER - shift), on=["number", "hash"], how="semi")
    return (first, last) if found.height == expected.height >= _FEWEST_SHARED - 1 else None


def merge_stretches(stretches: Sequence[Stretch]) -> Iterator[Stretch]:
    ordered = sorted(stretches)
    first, last = ordered[0]
    for start, end in ordered[1:]:
        if start > last + 1:
            yield first, last
            first = start
        last = max(last, end)
    yield first, last
