"""One pass over one file: what a reader is given, and where it notes what it saw and skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import polars as pl

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.common.text import shorten_text
from rubyperf_analysis.source.ahead import run_ahead
from rubyperf_analysis.source.meta import Meta
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.overlap import Stretch, add_marks
from rubyperf_analysis.source.selection import Aspect
from rubyperf_analysis.source.stream import Source
from rubyperf_analysis.source.wrappers import Unwrapper, are_wrapped, sample_lines

FRAMING = (
    r"^\s*(?:$|```|~~~"
    r"|[$%❯➜](?:\s|$)"
    r"|(?:\(\S+\) )?\[?[\w.-]+@[\w.-]+[: ][^$#%\n]*[$#%](?:\s|$)"
    r"|PS [^>\n]*>|Script (?:started|done) )"
)
"""Blank lines, code fences and shell prompts: what surrounds a pasted capture, and loses nothing when passed over."""
SIGNS_OF_DAMAGE = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)
"""What a reader raises on damage that it has no message of its own for."""
_LEAST_UNSPLIT_BYTES = limits.MIB
"""Splitting less than this costs too little to be put off."""


@dataclass(frozen=True)
class Lines:
    frame: pl.DataFrame
    """`number`, counted from 1 through the whole file, and `line`: see `Reading.lines` for when that is missing."""
    unterminated: bool
    """This is the file's last line alone, and it has no line end, so it may be cut."""
    data: bytes | None = None
    """The same lines as one text, for a reader that can cut that faster. None where Polars might take it for zlib."""
    prepared: Any = None
    """What the reader of these lines has worked out in advance: see `formats.logs.Preparer`."""

    def split(self) -> "Lines":
        """With the column `line`."""
        if "line" in self.frame.columns or self.data is None:
            return self
        return replace(self, frame=self.frame.hstack(pl.read_lines(self.data)))

    def sample(self) -> Sequence[str] | pl.Series:
        if "line" in self.frame.columns or self.data is None:
            return self.frame["line"]
        return sample_lines(self.data)


@dataclass
class Reading:
    source: Source
    options: ReadOptions
    full: bool = False
    """The user wants the events themselves. Otherwise columns that no summary uses may be left out."""
    basis: str = ""
    """What the numbers measure, where one format has several answers. Unlike bases are never added up."""
    meta: Meta = field(default_factory=Meta)
    partial: bool = False
    """Part of the capture is missing, so its totals are lower bounds."""
    warnings: list[str] = field(default_factory=list)
    lines_read: int = 0
    skipped_lines: int = 0
    first_skipped: tuple[int, str] | None = None
    honoured: set[Aspect] = field(default_factory=set)
    """The aspects of the selection that were applied."""
    left_out: tuple[Stretch, ...] = ()
    """Lines that another file holds too."""
    is_joined: bool = False
    """The source is many small files, read as one."""
    marking: bool = False
    marks: pl.DataFrame | None = None
    """If `marking`, what tells whether another file holds these lines too."""
    producers: list[str] = field(default_factory=list)
    """The formats whose lines have shown so far, in a log of several programs. The first is the one being read."""

    def lines(self, *, unwrap: bool = True, origins: bool = False, split: bool = True) -> Iterator[Lines]:
        """Yield every line, blank ones too, in batches of bounded size, without Docker's or syslog's prefixes.

        With `origins`, a batch that had such prefixes also has the columns that `Unwrapper` adds. Without `split`, a
        batch that has `data` may lack `line`, which saves the reader of an access log a tenth of its time.
        """
        columns = ("number", "line", "stamp", "guessed_stamp", "origin") if origins else ("number", "line")
        batches = self._lines(split=split or bool(self.left_out))
        return run_ahead(_unwrap_batches(batches, columns) if unwrap else batches)

    def _lines(self, *, split: bool) -> Iterator[Lines]:
        for chunk in filter(None, self.source.chunks()):
            # Polars would unpack a chunk that happens to begin like zlib data, as "x^" does.
            guard = b"\n" if chunk.startswith(b"x") else b""
            lines = pl.scan_lines(guard + chunk).slice(len(guard))
            is_split = split or guard or not _LEAST_UNSPLIT_BYTES <= len(chunk) <= limits.LINE_BYTES
            if is_split:
                lines = (frame := lines.collect()).lazy()
                if len(chunk) > limits.LINE_BYTES and (frame["line"].str.len_bytes() > limits.LINE_BYTES).any():
                    raise self.source.line_too_long()
            if self.marking:
                self.marks = add_marks(self.marks, lines.with_row_index("number", self.lines_read + 1))
            if not is_split:
                count = _count_lines(chunk) if self.marks is None else self.marks["number"][-1] - self.lines_read
                frame = pl.DataFrame(height=count)
            frame = frame.with_row_index("number", self.lines_read + 1)
            self.lines_read += frame.height
            for first, last in self.left_out:
                frame = frame.filter(~pl.col("number").is_between(first, last))
            if frame.height:
                yield Lines(frame, not chunk.endswith(b"\n"), None if guard or self.left_out else chunk)

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yield lines one by one, for formats that are always short."""
        for batch in self.lines():
            yield from batch.frame.iter_rows()

    def skip(self, lines: pl.DataFrame | list[tuple[int, str]]) -> None:
        """Count lines, given by `number` and `line`, that the reader could not use."""
        if isinstance(lines, list):
            lines = pl.DataFrame(lines, schema={"number": pl.Int64, "line": pl.String}, orient="row")
        if lines.is_empty() or (lost := lines.filter(~pl.col("line").str.contains(FRAMING))).is_empty():
            return
        self.skipped_lines += lost.height
        first = lost.select("number", "line").sort("number").row(0)
        self.first_skipped = min(self.first_skipped or first, first)

    def warn(self, message: str, *, partial: bool = False) -> None:
        """Note a caveat in whole sentences. It may be saved and handed round, so quote no line of the capture."""
        self.partial |= partial
        if message not in self.warnings:
            self.warnings.append(message)

    def error(self, cause: str, way_out: str) -> CaptureError:
        return CaptureError(self.source.name, cause, way_out)


def _count_lines(chunk: bytes) -> int:
    """The CSV reader counts five times as fast as `bytes.count`."""
    table = pl.scan_csv(chunk, has_header=False, quote_char=None, schema={"line": pl.String})
    return int(table.select(pl.len()).collect().item())


def _unwrap_batches(batches: Iterator[Lines], columns: tuple[str, ...]) -> Iterator[Lines]:
    unwrapper: Unwrapper | None = None
    for index, batch in enumerate(batches):
        # A last line comes alone, and is too little to judge a file by.
        if not unwrapper and not (index and batch.unterminated) and are_wrapped(batch.sample()):
            unwrapper = Unwrapper()
        if not unwrapper:
            yield batch
        elif (frame := unwrapper.unwrap_lines(batch.split().frame)).height:
            yield Lines(frame.select(columns), batch.unterminated)
    for line in unwrapper.rest().iter_slices(1) if unwrapper else ():
        yield Lines(line.select(columns), unterminated=True)


@dataclass(frozen=True)
class Caveat:
    """A warning about one file."""

    file: str
    message: str
    quote: str = field(default="", repr=False)
    """Text from the capture. It may hold addresses and query strings, so only a terminal shows it."""
    code: Literal["", "unread", "unselected"] = ""
    """`unread`: the file was passed over. `unselected`: it was read whole, though only a part was asked for."""

    def text(self, *, quoting: bool = False) -> str:
        """Only a terminal may ask for `quoting`."""
        quote = f" It reads: {self.quote}" if quoting and self.quote else ""
        return f"{self.file + ': ' if self.file else ''}{self.message}{quote}"


def list_caveats(reading: Reading) -> tuple[Caveat, ...]:
    name = reading.source.name
    caveats = [Caveat(name, message) for message in (*reading.source.cuts, *reading.warnings)]
    if reading.first_skipped:
        number, line = reading.first_skipped
        message = f"Skipped {units.counted(reading.skipped_lines, 'line')}; the first is line {number}."
        caveats.append(Caveat(name, message, shorten_text(line.strip(), 160)))
    return tuple(caveats)
