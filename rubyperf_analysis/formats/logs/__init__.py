"""What the logs of requests and jobs share, and the reading of those that a table of keys describes.

A producer is a program that logs requests or jobs. Several may write to one file, so each is handed lines and takes
its own.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import polars as pl

from rubyperf_analysis.formats.base import Stream
from rubyperf_analysis.source.reading import Lines, Reading


@runtime_checkable
class Preparer(Protocol):
    def prepare(self, lines: Lines) -> Any:
        """Do the part of `take` that needs no earlier line. The result comes back as `lines.prepared`.

        It runs in another thread while the batch before is taken, which saves a fifth of the time on two cores.
        """


class Reader(Protocol):
    def take(self, lines: Lines, *, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the events that are complete by now, each with its `number`, and the lines that are not its own.

        The batch may be empty. With the last one, all that was held back is returned.
        """


@dataclass(frozen=True)
class Producer:
    name: str
    title: str
    capture: str
    stream: Stream
    words: tuple[str, ...]
    """One of these is in most lines that `recognises` accepts. They are looked for first, since that is cheap."""
    recognises: Callable[[pl.Series], pl.Series]
    """Which lines show that this program writes to the file."""
    reader: Callable[[Reading], Reader]
    cut: str | None = None
    """What a last line matches if it is cut short. Pasted text lacks the last line end too, and is whole."""
    damaged: str | None = None
    """What is counted as skipped among the lines that nobody took. The others are the application's own business."""
    if_empty: tuple[str, str] = ("no line is a whole request or job", "Copy a longer part of the log.")
    """The cause and the way out."""

    def may_be_in(self, lines: pl.Series) -> bool:
        return bool(have_words(lines, self.words).any())


def have_words(lines: pl.Series, words: Iterable[str]) -> pl.Series:
    # Four times as fast as `contains_any`.
    return lines.str.contains("|".join(map(pl.escape_regex, words)))
