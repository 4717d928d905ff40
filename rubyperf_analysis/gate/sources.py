"""Reads a check's captures, and refuses those on which a pass would mean nothing."""

import glob
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.gate.check import Check, spell_flags_as_keys
from rubyperf_analysis.kinds import KINDS
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.loading import saved
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.loading.narrowing import NothingSelected
from rubyperf_analysis.source.locate import STDIN, Location, locate
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.selection import Selection

_SKIPPED_SHARE = 0.01
"""A few torn lines are usual in a log, and too few to move a percentile."""
_SKIPPED_SHARE_OF_REPORT = 0.5
"""A table of calls or a benchmark's result is printed amid the program's own output, whose lines are skipped. If the
table itself is cut, its reader notices.
"""


def read_trace(check: Check) -> list[Capture]:
    return _read_usable(locate_from(check.trace, check.folder), check.options, check)


def read_baseline(check: Check) -> list[Capture]:
    try:
        locations = locate_from(check.baseline, check.folder)
    except CaptureError as error:
        way_out = "Check the path, or make it with `rubyperf summarize CAPTURE --save FILE`."
        raise CaptureError(error.name, f"the baseline is missing ({error.cause})", way_out) from error
    # A saved summary was cut to its time when it was saved.
    timeless = replace(check.options, selection=Selection())
    return _read_usable(locations, timeless if all(map(_is_saved, locations)) else check.options, check)


def _is_saved(location: Location) -> bool:
    path = Path(location.address)
    is_file = location.address != STDIN and not location.is_url and path.is_file()
    return is_file and os.access(path, os.R_OK) and saved.is_saved_file(path)


def locate_from(paths: Sequence[str], folder: Path) -> list[Location]:
    """Files keep the names that the check knows them by."""
    found = locate(_anchor(path, folder) for path in paths)
    return [replace(location, name=location.name.removeprefix(f"{folder}{os.sep}")) for location in found]


def _anchor(path: str, folder: Path) -> str:
    if path == STDIN or path.startswith("~") or Location(path, path).is_url:
        return path
    is_pattern = glob.escape(path) != path and not (folder / path).exists()
    return str(Path(glob.escape(str(folder)) if is_pattern else folder, path))


def _read_usable(locations: Sequence[Location], options: ReadOptions, check: Check) -> list[Capture]:
    try:
        captures = gather(locations, options)
    except CaptureError as error:
        raise type(error)(error.name, error.cause, spell_flags_as_keys(error.way_out)) from error
    except NothingSelected as error:
        # The error's own hint lists the values that do exist, which may be private, and a CI log is handed round.
        cause = "the selection matches nothing"
        way_out = "Run `rubyperf summarize` with the same --where, --since and --until to see what the capture holds."
        raise CaptureError(locations[0].name, cause, way_out) from error
    for capture in captures:
        for caveat in capture.summary.caveats:
            if caveat.code == "unread" and not options.skip_unreadable:
                cause = f"a file is missing from the check. {caveat.message.rstrip('.')}"
                way_out = "Name only the captures, as with a glob, or set skip_unreadable if it is not one."
                raise CaptureError(caveat.file, cause, way_out)
        if not capture.kind.is_compared or is_side_stream(capture, captures):
            continue
        _refuse_empty(capture)
        for run in capture.pieces:
            _refuse_skipped(run, check.max_skipped)
    return captures


def is_side_stream(capture: Capture, captures: Sequence[Capture]) -> bool:
    """Jobs or Action Cable messages that stand in a log of requests. A check on that log means its requests."""
    others = {location.address for each in captures if each is not capture for location in each.locations}
    is_within = not capture.is_saved and all(location.address in others for location in capture.locations)
    return is_within and get_format(capture.summary.format).stream in ("jobs", "cable")


def _refuse_empty(capture: Capture) -> None:
    """An empty run lowers a mean. But a window of time may well miss some of a rotated log's files."""
    is_window = capture.options.selection.aspects
    for run in [capture.summary] if is_window else capture.runs:
        if not capture.kind.size(run):
            cause = "the capture is empty in the chosen time" if is_window else "the capture is empty"
            raise CaptureError(run.files[0], cause, "Check that the workload ran, and capture it again.")


def _refuse_skipped(run: Summary, limit: int | float | None) -> None:
    if limit is None:
        limit = _SKIPPED_SHARE_OF_REPORT if KINDS[run.kind].is_printed_amid_output(run) else _SKIPPED_SHARE
    allowed = limit if isinstance(limit, int) else limit * max(run.lines_read, run.skipped_lines)
    if run.skipped_lines > allowed:
        most = units.number(limit) if isinstance(limit, int) else f"{limit * 100:g}%"
        cause = f"{run.skipped_lines:,} of {units.counted(run.lines_read, 'line')} skipped, and the limit is {most}"
        way_out = "`rubyperf summarize` shows the first. If they hold nothing that counts, raise max_skipped."
        raise CaptureError(run.files[0], cause, way_out)
