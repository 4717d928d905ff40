"""Gathers the files that a user names into one capture for each format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import PurePath

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import (
    BinaryFileError,
    CaptureError,
    EmptyFileError,
    NoEventsError,
    UnknownFormatError,
    UsageError,
)
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.kinds import KINDS, merge
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.loading import narrowing, request_logs, runs, unused_options
from rubyperf_analysis.loading.bundles import Reducer, make_local_reducer
from rubyperf_analysis.loading.captures import Capture, OnDemand
from rubyperf_analysis.loading.files import read_ids, reduce_requests
from rubyperf_analysis.source import overlap
from rubyperf_analysis.source.locate import Edit, Location, make_rereadable
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat
from rubyperf_analysis.source.selection import Selection

_MERGE_BATCH = 16
_SMALL_RUNS_NAMED = 3


def gather(
    locations: Sequence[Location], options: ReadOptions, reducer: Reducer | None = None, *, keep_runs: bool = True
) -> list[Capture]:
    """Return one capture for each format and basis found, in the order of their first files. Error logs come last."""
    reducer, selection = reducer or make_local_reducer(keep_runs=keep_runs), options.selection
    if not narrowing.needs_whole(selection, len(locations)):
        captures = _add_up(locations, options, reducer, keep_runs=keep_runs)
        unused_options.refuse(options, captures)
        try:
            narrowing.refuse_if_nothing(captures)
        except narrowing.NothingSelected:  # the files are read whole, to say what they do hold
            if not any(location.is_stream for location in locations):
                whole = _add_up(locations, replace(options, selection=Selection()), reducer, keep_runs=keep_runs)
                narrowing.refuse_if_nothing(captures, whole)
            raise
        return _add_warnings(captures, options)
    first = replace(
        options,
        selection=Selection(),
        keeps_requests=options.keeps_requests or bool(narrowing.list_open_conditions(selection)),
        keeps_sample=False,
    )
    whole = _add_up(list(map(make_rereadable, locations)), first, reducer, keep_runs=keep_runs)
    unused_options.refuse(options, whole)
    return _add_warnings(_read_part(whole, options, reducer, keep_runs=keep_runs), options)


def narrow_captures(captures: Sequence[Capture], selection: Selection) -> list[Capture]:
    """Read captures again, for a part of each. One that cannot be narrowed so stays whole, and says so."""
    options = captures[0].options
    if all(capture.ignores_selection for capture in captures):
        options = replace(options, selection=Selection())
    return _read_part(captures, options.narrowed(selection), make_local_reducer(), keep_runs=True)


def _read_part(whole: Sequence[Capture], options: ReadOptions, reducer: Reducer, *, keep_runs: bool) -> list[Capture]:
    part = narrowing.resolve_selection(whole, options.selection)
    found = _add_up(part.locations, part.options(options), reducer, keep_runs=keep_runs) if part.locations else []
    captures = [replace(capture, table=part.table) for capture in found]
    narrowing.refuse_if_nothing(captures, whole, part.hint)
    unread = [caveat for capture in whole for caveat in capture.summary.caveats if caveat.code == "unread"]
    return [captures[0].with_caveats([*unread, *narrowing.warn_of_empty(captures)]), *captures[1:]]


def _add_warnings(captures: list[Capture], options: ReadOptions) -> list[Capture]:
    remarks = [
        *_warn_of_unlike(captures),
        *narrowing.warn_of_empty(captures),
        *unused_options.warn_of_unmatched_groups(options, captures),
    ]
    return [captures[0].with_caveats(remarks), *captures[1:]]


class _BundleOverlaps(Exception):
    """A file that was read as one with others shares requests with another, and cannot be taken out again."""


def _add_up(locations: Sequence[Location], options: ReadOptions, reducer: Reducer, *, keep_runs: bool) -> list[Capture]:
    try:
        return _add_up_once(locations, options, reducer, keep_runs=keep_runs)
    except _BundleOverlaps:
        return _add_up_once([replace(each, alone=True) for each in locations], options, reducer, keep_runs=keep_runs)


def _add_up_once(
    locations: Sequence[Location], options: ReadOptions, reducer: Reducer, *, keep_runs: bool
) -> list[Capture]:
    groups: dict[tuple[str, str, bool], _Group] = {}
    group: _Group | None = None
    passed_over: list[tuple[Location, CaptureError]] = []
    caveats: list[Caveat] = []
    locations = [replace(each, left_out=(), repeated=None, has_siblings=len(locations) > 1) for each in locations]
    for location, result in zip(locations, reducer(locations, options), strict=True):
        if isinstance(result, CaptureError):
            if not (options.skip_unreadable or _may_be_no_capture(location, result)):
                raise _suggest_skipping(result, len(locations))
            passed_over.append((location, result))
            continue
        if not result and group:
            group.add_bundled(location)
        for number, summary in enumerate(result):
            key = (summary.format, summary.basis, bool(summary.stored_diagnoses))
            group = groups.setdefault(key, _Group(options, reducer, keep_runs))
            is_one_stream = len(result) > 1 and not summary.stored_diagnoses
            caveats += group.add(
                replace(location, stream=summary.format) if is_one_stream else location, summary, number
            )
    if not groups:
        error = passed_over[0][1]
        others = f" None of the {len(passed_over) - 1} other files is a capture either." if passed_over[1:] else ""
        raise type(error)(error.name, error.cause, error.way_out + others)
    captures = sorted((group.capture() for group in groups.values()), key=lambda each: not each.kind.is_compared)
    if not options.skip_unreadable:
        _refuse_lost_siblings(passed_over, [location for capture in captures for location in capture.locations])
    caveats += [
        Caveat(error.name, f"Not read: {error.cause}.", code="unread")
        for location, error in passed_over
        if not _is_quiet_error_log(location, error)
    ]
    return [captures[0].with_caveats(caveats), *captures[1:]]


@dataclass
class _File:
    location: Location
    piece: runs.Piece
    summary: Summary
    """Without its tables, unless runs are kept."""


@dataclass
class _Group:
    """The files of one format and basis, as they are read."""

    options: ReadOptions
    reducer: Reducer
    keeps_runs: bool
    pending: list[Summary] = field(default_factory=list)
    """Merged every so often, so that a thousand files need the memory of a few."""
    files: list[_File] = field(default_factory=list)
    bundled: list[tuple[int, Location]] = field(default_factory=list)
    """Files that were read as one with the file of this number."""

    def add(self, location: Location, summary: Summary, number_in_file: int) -> Iterator[Caveat]:
        """What an earlier file holds too is left out, by reading this one again."""
        piece = runs.Piece.of(summary, number_in_file)
        near = [] if summary.marks is None or self.options.runs == "files" else self._find_concurrent_files(piece)
        shared, twins = self._find_shared_lines(near, summary), self._find_files_sharing_ids(near, summary)
        if (shared or twins) and summary.kept and summary.kept.extent:
            raise _BundleOverlaps
        if shared:
            stretches = tuple(overlap.merge_stretches(list(shared.values())))
            count, others = sum(last - first + 1 for first, last in stretches), " and ".join(shared)
            if count == summary.lines_read:
                yield Caveat(location.name, f"It only repeats {others}, so it was not counted again.")
                return
            summary = self._read_again(location := replace(location, left_out=stretches), summary)
            yield Caveat(
                location.name, f"It shares {units.counted(count, 'line')} with {others}, which were counted once."
            )
        elif twins:
            earlier = pl.concat(read_ids(each.location, summary.format, self.options) for each in twins)
            numbers = request_logs.find_repeats(earlier, read_ids(location, summary.format, self.options))[
                "number"
            ].unique()
            records, location = summary.kept.records, replace(location, repeated=Edit(numbers))
            summary = self._read_again(location, summary)
            summary.kept.records = records
            count, others = numbers.len(), " and ".join(each.location.name for each in twins)
            yield Caveat(
                location.name, f"It shares {units.counted(count, 'request')} with {others}, which were counted once."
            )
        self._count(summary)
        piece = runs.Piece.of(summary, number_in_file)
        self.files.append(_File(location, piece, summary if self.keeps_runs else replace(summary, tables={})))

    def add_bundled(self, location: Location) -> None:
        self.bundled.append((len(self.files) - 1, location))

    def _count(self, summary: Summary) -> None:
        self.pending.append(replace(summary, marks=None, kept=None))
        if len(self.pending) > _MERGE_BATCH:
            self.pending = [merge(self.pending)]

    def _find_concurrent_files(self, piece: runs.Piece) -> list[_File]:
        span = piece.span
        return [
            file
            for file in self.files
            if not (span and file.piece.span) or (span[0] <= file.piece.span[1] and file.piece.span[0] <= span[1])
        ]

    def _find_shared_lines(self, near: list[_File], summary: Summary) -> dict[str, overlap.Stretch]:
        marks = {file.location.name: file.summary.marks for file in near if file.summary.marks is not None}
        return overlap.find_shared_stretches(marks, summary.marks) if marks and summary.marks is not None else {}

    def _find_files_sharing_ids(self, near: list[_File], summary: Summary) -> list[_File]:
        if not near or not summary.kept or summary.kept.ids.is_empty():
            return []
        if request_logs.find_repeats(pl.concat(file.summary.kept.ids for file in near), summary.kept.ids).is_empty():
            return []
        return [file for file in near if request_logs.find_repeats(file.summary.kept.ids, summary.kept.ids).height]

    def _read_again(self, location: Location, summary: Summary) -> Summary:
        stream = summary.format if get_format(summary.format).stream else None
        (result,) = self.reducer([replace(location, stream=stream)], self.options)
        if isinstance(result, CaptureError):
            raise result
        return result[0]

    def _mend_rotations(self) -> None:
        """Count the requests that each file held back, now that their other halves are known."""
        if not any(file.summary.kept and file.summary.kept.halves for file in self.files):
            return
        rotations = [request_logs.Rotation(file.piece.label, file.piece.span, file.summary.kept) for file in self.files]
        for file, edit in zip(self.files, request_logs.mend_rotations(rotations), strict=True):
            if not file.summary.kept.halves:
                continue
            file.location = replace(file.location, mended=edit)
            if edit.added is not None and edit.added.height:
                rest = reduce_requests(edit.added, file.summary, file.location, self.options)
                self._count(rest)
                if file.summary.kept.records:
                    file.summary.kept.records.extend(rest.kept.records)
                if self.keeps_runs:
                    file.summary = replace(merge([file.summary, rest]), kept=file.summary.kept)

    def capture(self) -> Capture:
        self._mend_rotations()
        options, files = self.options, [file.piece for file in self.files]
        places = [*enumerate(file.location for file in self.files), *self.bundled]
        locations = tuple(dict.fromkeys(location for _, location in sorted(places, key=lambda pair: pair[0])))
        format = get_format(self.pending[0].format)
        labels = [(at, each.name, format.run_of(each.name)) for at, each in self.bundled]
        other_runs = [
            replace(files[at], name=name, label=label) for at, name, label in labels if label != files[at].label
        ]
        files += other_runs
        sets = runs.group_by_writer(files, options.runs)
        facts = [runs.join_pieces([files[number] for number in numbers]) for numbers in sets]
        layout, whole = runs.arrange_runs(facts, options.runs), merge(self.pending)
        is_part = bool(whole.stored_diagnoses or options.selection.conditions)
        small = [Caveat(*each) for each in runs.find_small_runs(facts, layout)[:_SMALL_RUNS_NAMED] if not is_part]
        capture = Capture(
            whole, (), locations, options, grouping=runs.describe_layout(layout, len(locations), options.runs)
        )
        lacks = [Caveat(capture.name, text) for text in KINDS[whole.kind].warnings(whole)]
        kept = (file.summary.kept for file in self.files)
        capture = replace(
            capture.with_caveats([*small, *lacks]),
            records=tuple(each.records for each in kept if each and each.records),
            file_facts={name: file.summary.meta for file in self.files for name in file.summary.files},
            has_logs_side_by_side=any(len(run) > 1 for run in layout),
        )
        if not self.keeps_runs:
            return capture
        if other_runs:
            apart = [replace(each, alone=True, stream=format.name) for each in locations]
            singly = cache(lambda: _add_up(apart, options, make_local_reducer(), keep_runs=True)[0])
            lazy_runs, lazy_pieces = (
                OnDemand(len(layout), lambda: singly().runs),
                OnDemand(len(sets), lambda: singly().pieces),
            )
            return replace(capture, runs=lazy_runs, pieces=lazy_pieces, layout=layout)
        own = [replace(file.summary, marks=None, kept=None) for file in self.files]
        pieces = OnDemand(
            len(sets), lambda: (whole if len(sets) == 1 else merge([own[n] for n in each]) for each in sets)
        )
        merged = OnDemand(
            len(layout),
            lambda: (whole if len(layout) == 1 else merge([pieces[n] for part in run for n in part]) for run in layout),
        )
        return replace(capture, runs=merged, pieces=pieces, layout=layout)


def _may_be_no_capture(location: Location, error: CaptureError) -> bool:
    """A folder also holds notes and scripts, and log rotation leaves empty files."""
    if location.in_folder:
        return isinstance(error, NoEventsError | UnknownFormatError)
    return isinstance(error, EmptyFileError)


def _is_quiet_error_log(location: Location, error: CaptureError) -> bool:
    """An empty error.log is good news, while an empty access log or profile is a capture that failed."""
    return isinstance(error, EmptyFileError) and bool(re.search("error|stderr", PurePath(location.name).name))


def _suggest_skipping(error: CaptureError, files: int) -> CaptureError:
    if files == 1:
        return error
    return type(error)(error.name, error.cause, f"{error.way_out} To go on without it, pass --skip-unreadable.")


def _refuse_lost_siblings(passed_over: list[tuple[Location, CaptureError]], read: list[Location]) -> None:
    """An unrecognised web3.log beside web1.log is a damaged capture, not a stray file."""

    def shape(location: Location) -> str:
        return re.sub(r"\d+|(?<=[-_])[a-z](?=\.)", "0", PurePath(location.name).name)

    shapes, suffixes = set(map(shape, read)), {PurePath(location.name).suffix for location in read}
    for location, error in passed_over:
        like_in_type = isinstance(error, BinaryFileError) and PurePath(location.name).suffix in suffixes
        if like_in_type or (isinstance(error, UnknownFormatError) and shape(location) in shapes):
            raise _suggest_skipping(error, len(read) + 1)


def separate_sides(before: Sequence[Location], after: Sequence[Location]) -> tuple[list[Location], list[Location]]:
    """Where one side's folder lies within the other's, its files belong to the inner side alone."""
    old, new = ({location.identity for location in side} for side in (before, after))
    if old == new or not old & new:
        return list(before), list(after)
    if not (old < new or new < old):
        shared = next(location for location in before if location.identity in new)
        raise UsageError(f"{shared.name}: this file is on both sides. Name each file on one side only.")
    return (
        [location for location in before if old < new or location.identity not in new],
        [location for location in after if new < old or location.identity not in old],
    )


def _warn_of_unlike(captures: list[Capture]) -> Iterator[Caveat]:
    for format in dict.fromkeys(capture.summary.format for capture in captures):
        alike = (capture for capture in captures if capture.summary.format == format)
        titles = [f"{capture.title}, saved" if capture.is_saved else capture.title for capture in alike]
        if len(titles) > 1:
            yield Caveat("", f"Kept apart, because they cannot be added up: {'; '.join(titles)}.")
