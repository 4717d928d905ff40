"""Tells a file's format from its content."""

import re

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import (
    BinaryFileError,
    CaptureError,
    EmptyFileError,
    NoEventsError,
    UnknownFormatError,
    UsageError,
)
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.common.text import suggest_name
from rubyperf_analysis.formats import list_formats, streams
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.lookalikes import recognise_lookalike
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head, Source

_CONTROL_BYTE = Regex(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_OVERLAP_BYTES = 16 * 1024
_BINARY_SHARE = 0.02
"""Text has next to no control bytes, and random data has about a tenth."""


def get_format(name: str) -> Format:
    if name in streams.FORMATS:
        return streams.FORMATS[name]
    by_name = {each.name: each for format in list_formats() for each in (format, format.timeline) if each}
    if name not in by_name:
        raise UsageError(f"There is no format {name!r}.{suggest_name(name, by_name)} `rubyperf formats` lists them.")
    return by_name[name]


def detect(source: Source, options: ReadOptions) -> Format:
    head = source.head()
    if len(head.data) < HEAD_BYTES and not head.text.strip():
        way_out = "Capture again, and let the tool stop cleanly so that it flushes its output."
        raise EmptyFileError(source.name, "the file is empty", way_out)
    if known := recognise_lookalike(head, binary=True):
        raise NoEventsError(source.name, *known)
    is_named = options.format and not (options.format == "keys" and options.log_keys)
    found = get_format(options.format or "") if is_named else _sniff(source, head, options)
    return found.timeline if options.timeline and found.timeline else found


def find_other_streams(reading: Reading) -> list[Format]:
    """After one stream of a file has been read, the others that it holds."""
    return [] if reading.options.format else streams.find_other_formats(reading)


def _sniff(source: Source, head: Head, options: ReadOptions) -> Format:
    if (options.log_format or options.log_keys) and (described := streams.find_formats_in_head(head, options)):
        return described[0]
    match, candidates = _find_best_matches(head)
    if options.log_format and match < Match.SURE and not _is_binary(head):
        return get_format("nginx")
    if not candidates and _is_binary(head):
        way_out = "`rubyperf formats` lists what is read, and how to capture it."
        raise BinaryFileError(source.name, "this is binary data of no known format", way_out)
    if not candidates and len(head.data) == HEAD_BYTES:
        candidates = _search_further(source)
    if match == Match.SURE and len(candidates) == 1:
        return candidates[0]
    from rubyperf_analysis.formats import messages

    if match < Match.SURE and [each.name for each in candidates] == ["nginx"] and messages.are_messages(head):
        return messages.FORMAT
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        names = " or ".join(candidate.name for candidate in candidates)
        raise CaptureError(source.name, f"this could be {names}", "Say which with --format.")
    if known := recognise_lookalike(head, binary=False):
        raise NoEventsError(source.name, *known)
    if messages.are_messages(head):
        return messages.FORMAT
    way_out = "`rubyperf formats` lists what is read and how to capture it, and --format forces one."
    if re.search(r"\b(?:GET|POST)\b|HTTP/\d", head.text):
        way_out += " For an nginx log in a layout of your own, pass its log_format with --log-format."
    if re.search(r'(?m)^\{".*\}$|(?: \w+=\S+){4}', head.text):
        way_out += " For a JSON or key=value log of your own, name its keys with --log-keys."
    raise UnknownFormatError(source.name, "the format is not recognised", way_out)


def _find_best_matches(head: Head) -> tuple[Match, list[Format]]:
    # A log of requests or jobs is that first of all, whoever else writes to it.
    if log := next((each for each in streams.FORMATS.values() if each.sniff(head) == Match.SURE), None):
        return Match.SURE, [log]
    matches = [(format.sniff(head), format) for format in list_formats()]
    best = max(match for match, _ in matches)
    return best, [format for match, format in matches if match and match == best]


def _search_further(source: Source) -> list[Format]:
    """Look further on, because a tracer's table can follow much output from the program itself."""
    data = source.head_bytes(limits.SEARCH_BYTES)
    # The end first, where tables are; then a few places between.
    last = max(len(data) - HEAD_BYTES, 0)
    for offset in (last, *range(HEAD_BYTES - _OVERLAP_BYTES, last, max(last // 8, HEAD_BYTES - _OVERLAP_BYTES))):
        match, candidates = _find_best_matches(Head.of(data[offset : offset + HEAD_BYTES]))
        if match == Match.SURE:
            return candidates
    return []


def _is_binary(head: Head) -> bool:
    start = head.data[:4096]
    return len(_CONTROL_BYTE.findall(start)) > _BINARY_SHARE * len(start)
