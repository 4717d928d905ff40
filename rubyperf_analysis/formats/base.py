"""What a format module provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, get_args

import polars as pl

from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

Stream = Literal["application", "proxy", "jobs", "cable", "metrics"]
STREAMS: tuple[Stream, ...] = get_args(Stream)
"""What one log may hold side by side, in the order in which they are shown."""
HEROKU_METRICS_SIGN = "sample#memory_total="


class Match(IntEnum):
    NO = 0
    PLAUSIBLE = 1
    """The shape fits, but other text could have it too."""
    SURE = 2


@dataclass(frozen=True)
class Format:
    name: str
    """As `--format` takes it and JSON shows it."""
    kind: str
    title: str
    capture: str
    """The command that makes such a file."""
    sniff: Callable[[Head], Match]
    read: Callable[[Reading], Iterator[pl.DataFrame]]
    """Yields batches of events, with those of the kind's columns that the capture has."""
    timeline: "Format | None" = None
    """The same file read as a timeline, for `--timeline`."""
    run_of: Callable[[str], str] = str
    """Gives the files that one run writes side by side the same label, from their paths."""
    joinable: Callable[[str, bytes], bytes | None] | None = None
    """From a small file's name and bytes to bytes that can be read after others'. None if it must be read alone."""
    stream: Stream | None = None
    """Of a format whose lines may stand among those of others."""
