"""Reduces a list of files on this machine: two at a time, and many small ones as one.

Planning a file's queries costs far more than running them on a few lines. If anything is amiss, the files
are read singly after all, which names the file and the line.
"""

import io
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, islice
from pathlib import PurePath

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.formats import list_formats
from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.detect import detect, find_other_streams, get_format
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.requests import reducing
from rubyperf_analysis.kinds.requests.records import Records
from rubyperf_analysis.loading import request_logs, saved
from rubyperf_analysis.loading.files import build_summary, reduce_file, reduce_joined, report_damage
from rubyperf_analysis.source.ahead import map_in_threads, run_ahead
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Lines, Reading
from rubyperf_analysis.source.stream import Progress, Source, open_source
from rubyperf_analysis.source.text import is_packed

FileResult = list[Summary] | CaptureError
"""An empty list says that the last summary before it holds this file too."""
Reducer = Callable[[Sequence[Location], ReadOptions], Iterable[FileResult]]
"""Reduces files, here or on a cluster, and yields their results in order."""

_LARGEST_SHARING_FILE = 32 * limits.MIB
"""A larger file keeps two cores busy by itself, and two of them would take twice the memory."""
FEWEST_FILES = 32
_LARGEST_FILE, _LARGEST_BUNDLE = 2 * limits.MIB, 32 * limits.MIB
_LARGEST_LOG = 64 * limits.MIB
"""A larger log gains little, and would cost much to read again if its bundle failed."""
_ACCESS_LOG = get_format("nginx")
_MAGIC_BYTES = 16
_BATCH_LINES = 30_000
_NUMBER = pl.col("number")


def try_file(location: Location, options: ReadOptions, progress: Progress | None = None) -> FileResult:
    try:
        return reduce_file(location, options, progress)
    except CaptureError as error:
        return error


def make_local_reducer(progress: Progress | None = None, *, keep_runs: bool = True) -> Reducer:
    def results(locations: Sequence[Location], options: ReadOptions) -> Iterator[FileResult]:
        for files, summary in bundle_small_files(locations, options):
            if summary is None:
                yield from _reduce_files(files, options, progress, keep_runs=keep_runs)
            else:
                yield [summary]
                yield from ([] for _ in files[1:])

    return results


def _reduce_files(
    files: list[Location], options: ReadOptions, progress: Progress | None, *, keep_runs: bool
) -> Iterator[FileResult]:
    """One file is too short to keep two cores busy, so small ones are read two at a time."""
    joined = {logs[0]: logs for logs in find_access_logs(files, options, across_runs=not keep_runs)}
    followers = {log for logs in joined.values() for log in logs[1:]}

    def reduce_from(file: Location) -> dict[Location, FileResult]:
        done = reduce_access_logs(joined[file], options, progress) if file in joined else {}
        logs = joined.get(file, [file])
        return {log: [done[log]] if log in done else try_file(log, options, progress) for log in logs}

    leaders = [file for file in files if file not in followers]
    if are_small := len(leaders) > 1 and all((file.size() or math.inf) <= _LARGEST_SHARING_FILE for file in leaders):
        list_formats()  # two threads that import one package can deadlock
    coming = (map_in_threads if are_small else map)(reduce_from, iter(leaders))
    results: dict[Location, FileResult] = {}
    for file in files:
        results |= {} if file in results else next(coming)
        yield results.pop(file)


def bundle_small_files(
    locations: Sequence[Location], options: ReadOptions
) -> Iterator[tuple[list[Location], Summary | None]]:
    """Yield all the files in order and in groups, each with its summary, or None if its files must be read singly."""
    if len(locations) < FEWEST_FILES or options.selection.aspects or options.runs != "auto":
        yield list(locations), None
        return

    def belonging(location: Location) -> tuple[Format, object] | None:
        format = _find_joinable_format(location, options)
        return (format, format.run_of(location.name) if location.alone else None) if format else None

    for key, stretch in groupby(locations, belonging):
        files = list(stretch)
        if key is None or len(files) < FEWEST_FILES:
            yield files, None
            continue
        each = math.ceil(len(files) / math.ceil(sum(file.size() or 1 for file in files) / _LARGEST_BUNDLE))
        for start in range(0, len(files), each):
            yield files[start : start + each], _reduce_bundle(files[start : start + each], key[0], options)


def _read_joinable(location: Location, format: Format) -> bytes | None:
    with location.open() as file:
        return (
            format.joinable(location.name, file.read(location.pinned[0] if location.pinned else -1))
            if format.joinable
            else None
        )


def _find_joinable_format(location: Location, options: ReadOptions) -> Format | None:
    if not location.pinned or location.pinned[0] > _LARGEST_FILE:
        return None
    try:
        return next(
            (
                each
                for each in list_formats()
                if each.joinable and options.format in (None, each.name) and _read_joinable(location, each)
            ),
            None,
        )
    except CaptureError:
        return None


def _reduce_bundle(files: list[Location], format: Format, options: ReadOptions) -> Summary | None:
    try:
        data = b"".join(_read_joinable(file, format) or b"" for file in files)
        source = Source(files[0].name, io.BytesIO(data), size=len(data))
        summary = reduce_joined(source, files[0], replace(options, format=format.name))
    except CaptureError:
        return None
    if summary.skipped_lines or summary.partial:
        return None
    name = f"{files[0].name} and {len(files) - 1:,} more"
    caveats = tuple(replace(caveat, file=name) for caveat in summary.caveats)
    return replace(summary, files=tuple(file.name for file in files), caveats=caveats)


def find_access_logs(locations: Sequence[Location], options: ReadOptions, *, across_runs: bool) -> list[list[Location]]:
    """The sets of access logs whose names differ only in numbers, as those of hosts, hours and rotations do."""
    if options.selection.aspects or options.runs != "auto" or options.format or options.log_format:
        return []
    sets = defaultdict(list)
    for location in locations:
        is_plain = not (location.left_out or location.repeated or location.chosen or location.stream or location.alone)
        if is_plain and location.pinned and location.pinned[0] <= _LARGEST_LOG:
            log = _ACCESS_LOG.run_of(location.name)
            sets[re.sub(r"\d+", "0", PurePath(log).name) if across_runs else log].append(location)
    return [files for files in sets.values() if len(files) > 1 and _is_access_log(files[0], options)]


def _is_access_log(location: Location, options: ReadOptions) -> bool:
    try:
        with open_source(location) as source:
            return not saved.is_saved(source.head()) and detect(source, options).name == _ACCESS_LOG.name
    except CaptureError:
        return False


def reduce_access_logs(
    files: list[Location], options: ReadOptions, progress: Progress | None
) -> dict[Location, Summary]:
    """Of those files that could be read as one. Each keeps its own counts and warnings, and the last has all tables.

    An access log has no state from line to line, so it is the one sort of log that can be read so. A million lines in
    48 files take 3 CPU seconds in place of 12.
    """
    try:
        with open_source(files[0]) as source:
            # A log that is still being written may end in half a line, which takes a warning of its own.
            joined = _JoinedLogs(source, options, full=options.keeps_requests, progress=progress)
            joined.files = [file for file in files if _ends_whole(file)]
            with report_damage(joined, _ACCESS_LOG):
                return joined.summaries() if joined.files[1:] else {}
    except CaptureError:
        return {}


def _ends_whole(location: Location) -> bool:
    with location.open() as file:
        if is_packed(file.read(_MAGIC_BYTES)):
            return True
        file.seek(location.pinned[0] - 1 if location.pinned else 0)
        return file.read(1) == b"\n"


@dataclass
class _JoinedLogs(Reading):
    """Hands a reader the lines of several files, numbered through. Each file has a `Reading` of its own too."""

    progress: Progress | None = None
    files: list[Location] = field(default_factory=list)
    own: list[Reading] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    """How many lines come before each file."""

    def summaries(self) -> dict[Location, Summary]:
        kept = [
            request_logs.Leftovers(Records(file.name) if self.full else None, extent=(None, 0)) for file in self.files
        ]
        batches = _ACCESS_LOG.read(self)
        first = next(batches)
        of_the_layout = list(self.warnings)  # a later warning may be of one file alone
        prepared = reducing.prepare_batches(chain([first], batches), self)
        tables = reducing.reduce((self._note_by_file(batch, kept) for batch in prepared), self)
        is_alike = self.warnings == of_the_layout and len(self.producers) == 1 and not find_other_streams(self)
        if not is_alike or not all(each.extent and each.extent[1] for each in kept):
            return {}
        empty = {name: table.clear() if name != "span" else table for name, table in tables.items()}
        return {
            file: build_summary(
                _ACCESS_LOG,
                replace(own, warnings=self.warnings, meta=self.meta),
                tables if own is self.own[-1] else empty,
                left,
            )
            for file, own, left in zip(self.files, self.own, kept, strict=True)
        }

    def lines(self, *, unwrap: bool = True, origins: bool = False, split: bool = True) -> Iterator[Lines]:
        return run_ahead(_enlarge_batches(self._read_files(unwrap=unwrap, origins=origins, split=split)))

    def _read_files(self, *, unwrap: bool, origins: bool, split: bool) -> Iterator[Lines]:
        for file in self.files:
            with open_source(file, self.progress) as source:
                source.largest_chunk = self.source.largest_chunk
                self.own.append(own := Reading(source, self.options, marking=True))
                self.starts.append(self.lines_read)
                for batch in own.lines(unwrap=unwrap, origins=origins, split=split):
                    yield replace(batch, frame=batch.frame.with_columns(batch.frame["number"] + self.lines_read))
                self.lines_read += own.lines_read

    def _split_by_file(self, frame: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        """With the numbers that the lines have in their own files."""
        ordered = frame if frame["number"].is_sorted() else frame.sort("number")
        while ordered.height:
            at = bisect_left(self.starts, ordered["number"][0]) - 1
            is_last = at + 1 == len(self.starts)
            count = ordered.height if is_last else ordered["number"].search_sorted(self.starts[at + 1], "right")
            part, ordered = ordered.head(count), ordered.slice(count)
            yield at, part.with_columns(part["number"] - self.starts[at])

    def skip(self, lines: pl.DataFrame | list[tuple[int, str]]) -> None:
        assert isinstance(lines, pl.DataFrame)
        for at, part in self._split_by_file(lines):
            self.own[at].skip(part)

    def _note_by_file(self, batch: pl.DataFrame, kept: list[request_logs.Leftovers]) -> pl.DataFrame:
        for at, part in self._split_by_file(batch):
            kept[at].note(part)
        return batch


def _enlarge_batches(batches: Iterator[Lines]) -> Iterator[Lines]:
    """The first comes alone, since what it warns of is taken to hold for every file."""
    yield from islice(batches, 1)
    held: list[Lines] = []
    for batch in batches:
        is_due = held and sum(each.frame.height for each in held) >= _BATCH_LINES
        if is_due or (
            held and (batch.unterminated or held[0].unterminated or batch.frame.columns != held[0].frame.columns)
        ):
            yield _join_batches(held)
            held = []
        held.append(batch)
    if held:
        yield _join_batches(held)


def _join_batches(batches: list[Lines]) -> Lines:
    texts = [each.data for each in batches if each.data is not None]
    data = b"".join(texts) if len(texts) == len(batches) else None
    return Lines(pl.concat(each.frame for each in batches), batches[0].unterminated, data)
