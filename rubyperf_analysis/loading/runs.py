"""Tells which files are parts of one run.

A run is the unit of a comparison, so hosts or hourly files that pass for repeated runs give a wrong verdict.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from rubyperf_analysis.common import units
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.kinds import KINDS
from rubyperf_analysis.kinds.base import Span, Summary
from rubyperf_analysis.source.options import Grouping

Layout = tuple[tuple[tuple[int, ...], ...], ...]
"""Runs, each of parts that were written side by side, each of the numbers of pieces that follow one another."""

_CLOCK_US = 1_000_000
"""Many logs tell only the second."""
_USUAL_GAPS = 10
"""With random arrivals, one pause in 20,000 is longer than this many times the mean."""
_SMALL_RUN_SHARE = 0.05
"""Runs of one workload do not differ twentyfold in their events, unless one was cut short."""


@dataclass(frozen=True)
class Piece:
    """What grouping needs to know of one file, or of the files that one writer made."""

    name: str
    label: object
    span: Span | None
    size: float
    is_whole: bool
    saved_run: int | None

    @classmethod
    def of(cls, summary: Summary, number_in_file: int) -> "Piece":
        kind, name, run = KINDS[summary.kind], summary.files[0], summary.meta.get("run")
        label = (name, number_in_file) if summary.stored_diagnoses else get_format(summary.format).run_of(name)
        own = summary.kept and summary.kept.extent
        span, size = own or (kind.span(summary) if kind.span else None, kind.size(summary))
        return cls(name, label, span, size, summary.meta.get("whole_trace", False), run)


def group_by_writer(files: Sequence[Piece], grouping: Grouping) -> list[list[int]]:
    """The numbers of the files that belong together by their names, such as a log and its rotations."""
    sets: defaultdict[object, list[int]] = defaultdict(list)
    for number, file in enumerate(files):
        sets[number if grouping == "files" else file.label].append(number)
    return [
        together
        for numbers in sets.values()
        for together in ([[n] for n in numbers] if all(files[n].is_whole for n in numbers) else [numbers])
    ]


def join_pieces(files: Sequence[Piece]) -> Piece:
    first, spans = files[0], [file.span for file in files if file.span]
    span = (min(start for start, _ in spans), max(end for _, end in spans)) if spans else None
    return Piece(first.name, first.label, span, sum(file.size for file in files), first.is_whole, first.saved_run)


def arrange_runs(pieces: Sequence[Piece], grouping: Grouping) -> Layout:
    runs: defaultdict[object, list[int]] = defaultdict(list)
    periods = _find_periods(pieces)
    for number, piece in enumerate(pieces):
        usual = periods.get(number, number) if piece.saved_run is None else (piece.name, piece.saved_run)
        keys = {"auto": usual, "files": number, "folders": PurePath(piece.name).parent, "one": None}
        runs[keys[grouping]].append(number)
    return tuple(_chain_pieces(numbers, pieces) for numbers in runs.values())


def _sort_by_time(numbers: Sequence[int], pieces: Sequence[Piece]) -> list[tuple[Span, int]]:
    return sorted((span, number) for number in numbers if (span := pieces[number].span))


def _find_periods(pieces: Sequence[Piece]) -> dict[int, int]:
    """For each piece with times, the first piece of the unbroken stretch of time that it lies in."""
    first_of: dict[int, int] = {}
    leader = reach_us = None
    for (start, end), number in _sort_by_time(range(len(pieces)), pieces):
        pause_us = _USUAL_GAPS * (end - start) / max(pieces[number].size, _USUAL_GAPS) / 2
        if leader is None or reach_us is None or start - pause_us > reach_us:
            leader, reach_us = number, 0.0
        first_of[number], reach_us = leader, max(reach_us, end + _CLOCK_US + pause_us)
    # A rotated file that lies outside the chosen time is no run.
    empty = [number for number, piece in enumerate(pieces) if not piece.size]
    return first_of if leader is None else first_of | dict.fromkeys(empty, leader)


def _chain_pieces(numbers: Sequence[int], pieces: Sequence[Piece]) -> tuple[tuple[int, ...], ...]:
    """Chain each piece to one that has ended, from its own folder if possible."""
    chains: list[list[int]] = []
    ends: list[int] = []
    for (start, end), number in _sort_by_time(numbers, pieces):
        free = [index for index, last in enumerate(ends) if last <= start + min(_CLOCK_US, (end - start) // 2)]
        free.sort(
            key=lambda index: PurePath(pieces[chains[index][0]].name).parent != PurePath(pieces[number].name).parent
        )
        if free:
            chains[free[0]].append(number)
            ends[free[0]] = end
        else:
            chains.append([number])
            ends.append(end)
    untimed = [number for number in numbers if not pieces[number].span]
    first, *others = sorted(chains) or [[]]
    return tuple(map(tuple, ([*first, *untimed], *others)))


def describe_layout(layout: Layout, files: int, grouping: Grouping) -> str:
    if files == 1:
        return ""
    runs = "one run" if len(layout) == 1 else f"{len(layout):,} repeated runs"
    if grouping != "auto":
        return f"The {files:,} files count as {runs}, as --runs {grouping} asks."
    if len(layout) >= files:
        return f"The {files:,} files count as {runs}. If they are parts of one, pass --runs one."
    hosts = max(map(len, layout))
    why = f"{hosts:,} logs cover the same time" if hosts > 1 else "they continue one another, or one process wrote them"
    return f"The {files:,} files count as {runs}, because {why}. To change that, pass --runs files or --runs folders."


def find_small_runs(pieces: Sequence[Piece], layout: Layout) -> list[tuple[str, str]]:
    """The name of each run that is far smaller than the others, and a sentence on it."""
    sizes = [sum(pieces[number].size for part in run for number in part) for run in layout]
    usual = sorted(sizes)[len(sizes) // 2]
    advice = "If it was cut short or did other work, leave it out."
    return [
        (
            pieces[run[0][0]].name,
            f"It holds {units.counted(int(size), 'event')}, and a usual run {usual:,.0f}. {advice}",
        )
        for run, size in zip(layout, sizes, strict=True)
        if size < _SMALL_RUN_SHARE * usual
    ]
