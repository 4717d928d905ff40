"""Reads many small files as one, since planning a file's queries costs far more than running them on a few lines."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.formats import FORMATS
from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.loading.files import reduce_joined
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.stream import Source

FEWEST_FILES = 32
_LARGEST_FILE, _LARGEST_BUNDLE = 2 * limits.MIB, 32 * limits.MIB


def bundled(
    locations: Sequence[Location], options: ReadOptions, *, across_runs: bool
) -> Iterator[tuple[list[Location], Summary | None]]:
    """Yield all the files in order and in groups, each with its summary, or None if its files must be read singly."""
    if len(locations) < FEWEST_FILES or options.selection.aspects or options.runs != "auto":
        yield list(locations), None
        return

    def belonging(location: Location) -> tuple[Format, object] | None:
        format = _joining_format(location, options)
        return (format, None if across_runs else format.run_of(location.name)) if format else None

    for key, stretch in groupby(locations, belonging):
        files = list(stretch)
        if key is None or len(files) < FEWEST_FILES:
            yield files, None
            continue
        each = math.ceil(len(files) / math.ceil(sum(file.size() or 1 for file in files) / _LARGEST_BUNDLE))
        for start in range(0, len(files), each):
            yield files[start : start + each], _summary(files[start : start + each], key[0], options)


def _joinable(location: Location, format: Format) -> bytes | None:
    with location.open() as file:
        return (
            format.joinable(location.name, file.read(location.pinned[0] if location.pinned else -1))
            if format.joinable
            else None
        )


def _joining_format(location: Location, options: ReadOptions) -> Format | None:
    if not location.pinned or location.pinned[0] > _LARGEST_FILE:
        return None
    try:
        return next(
            (
                each
                for each in FORMATS
                if each.joinable and options.format in (None, each.name) and _joinable(location, each)
            ),
            None,
        )
    except CaptureError:
        return None


def _summary(files: list[Location], format: Format, options: ReadOptions) -> Summary | None:
    """Where anything is amiss, reading the files singly names the file and the line."""
    try:
        data = b"".join(_joinable(file, format) or b"" for file in files)
        source = Source(files[0].name, io.BytesIO(data), size=len(data))
        summary = reduce_joined(source, files[0], replace(options, format=format.name))
    except CaptureError:
        return None
    if summary.skipped_lines or summary.partial:
        return None
    name = f"{files[0].name} and {len(files) - 1:,} more"
    caveats = tuple(replace(caveat, file=name) for caveat in summary.caveats)
    return replace(summary, files=tuple(file.name for file in files), caveats=caveats)
