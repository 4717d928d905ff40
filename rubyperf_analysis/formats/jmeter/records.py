"""Splits the lines of a CSV file into fields, in bounded batches, where a quoted field may span lines."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.formats.measurements import head_lines
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_DELIMITERS = ",\t;|"
_COMPANIONS = {"timeStamp", "label", "responseCode", "success", "threadName"}
_MOST_COLUMNS = 200
_MOST_LINES_IN_A_RECORD = 10_000
_NUMBERED = {"number": pl.Int64, "line": pl.String}


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: tuple[str, ...]

    @property
    def pattern(self) -> str:
        field = rf'(?:"(?:[^"]|"")*"|[^"{self.delimiter}]*)'
        return "^" + re.escape(self.delimiter).replace("\\\t", "\t").join([field] * len(self.names)) + "$"


def header_of(line: str) -> Header | None:
    for delimiter in _DELIMITERS:
        names = tuple(name.strip('" ') for name in line.split(delimiter))
        distinct = len(set(names)) == len(names) <= _MOST_COLUMNS
        if distinct and '"' not in "".join(names) and "elapsed" in names and len(_COMPANIONS.intersection(names)) >= 2:
            return Header(delimiter, names)
    return None


def has_header(head: Head) -> bool:
    return any(map(header_of, head_lines(head, "elapsed")))


def records(reading: Reading, wanted: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and the wanted fields as text, null where the file lacks them."""
    header: Header | None = None
    unfinished: list[tuple[int, str]] = []
    for batch in reading.lines():
        lines = batch.frame.select(pl.col("number").cast(pl.Int64), pl.col("line").str.strip_chars(" "))
        candidates = lines.filter(pl.col("line").str.contains(r'(?:^|[,\t;|])[" ]*elapsed[" ]*(?:[,\t;|]|$)'))
        for number, line in candidates.iter_rows():
            if not (found := header_of(line)):
                continue
            if header is None:
                header = found
                reading.skip(lines.filter(pl.col("number") < number))
                lines = lines.filter(pl.col("number") > number)
            elif found != header:
                cause = f"the columns change at line {number}"
                raise reading.error(cause, "Split the file there, and name both parts.")
            lines = lines.filter(pl.col("number") != number)
        if header is None:
            reading.skip(lines)
            continue
        whole, odd = _split(pl.concat([pl.DataFrame(unfinished, _NUMBERED, orient="row"), lines]), header)
        joined, unfinished = _joined(odd, reading)
        mended, lost = _split(joined, header)
        reading.skip(lost)
        yield _with_fields(whole.merge_sorted(mended, "number") if mended.height else whole, header, wanted)
    reading.skip(unfinished)


def _split(lines: pl.DataFrame, header: Header) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the lines that are whole records, and the others."""
    is_whole = lines["line"].str.contains(header.pattern)
    return (lines if is_whole.all() else lines.filter(is_whole)), lines.filter(~is_whole)


def _with_fields(whole: pl.DataFrame, header: Header, wanted: Sequence[str]) -> pl.DataFrame:
    """Polars' own parser is by far the quickest, but one torn quote would derail it, so it sees only sound records."""
    present = [name for name in wanted if name in header.names]
    text = io.BytesIO()
    text.write(header.delimiter.join(header.names).encode() + b"\n")
    whole.select("line").write_csv(text, include_header=False, quote_style="never")
    fields = pl.read_csv(text.getvalue(), separator=header.delimiter, columns=present, infer_schema=False)
    stripped = fields.select(pl.all().str.strip_chars(" "))
    return conform(stripped, dict.fromkeys(wanted, pl.String)).hstack(whole)


def _joined(odd: pl.DataFrame, reading: Reading) -> tuple[pl.DataFrame, list[tuple[int, str]]]:
    """Join neighbouring lines that a quote holds together. Also return the lines of a quote that is still open."""
    joined: list[tuple[int, str]] = []
    held: list[tuple[int, str]] = []
    lost: list[tuple[int, str]] = []
    for number, line in odd.iter_rows():
        if held and (number != held[-1][0] + 1 or len(held) > _MOST_LINES_IN_A_RECORD):
            lost += held
            held = []
        toggles = line.count('"') % 2
        if held and toggles:
            joined.append((held[0][0], "\n".join([*(text for _, text in held), line])))
            held = []
        else:
            (held if held or toggles else lost).append((number, line))
    reading.skip(lost)
    return pl.DataFrame(joined, _NUMBERED, orient="row"), held
