"""Splits the lines of a CSV file into fields, in bounded batches, where a quoted field may span lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.formats.measurements import head_lines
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
        field = rf'("(?:[^"]|"")*"|[^"{self.delimiter}]*)'
        return "^" + re.escape(self.delimiter).replace("\\\t", "\t").join([field] * len(self.names)) + "$"


def header_of(line: str) -> Header | None:
    for delimiter in _DELIMITERS:
        names = tuple(name.strip('" ') for name in line.split(delimiter))
        distinct = len(set(names)) == len(names) <= _MOST_COLUMNS
        if distinct and "elapsed" in names and len(_COMPANIONS.intersection(names)) >= 2:
            return Header(delimiter, names)
    return None


def has_header(head: Head) -> bool:
    return any(map(header_of, head_lines(head, "elapsed")))


def records(reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield `number`, `line` and `fields`, a struct of text with the header's names."""
    header: Header | None = None
    unfinished: list[tuple[int, str]] = []
    for batch in reading.lines():
        lines = batch.frame.select(pl.col("number").cast(pl.Int64), pl.col("line").str.strip_chars(" "))
        candidates = lines.filter(pl.col("line").str.contains("elapsed", literal=True))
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
        yield pl.concat([whole, mended]).sort("number")
    reading.skip(unfinished)


def _split(lines: pl.DataFrame, header: Header) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the lines that are whole records, with their fields, and the others."""
    line, count = pl.col("line"), len(header.names)
    quoted = line.str.contains('"', literal=True)
    plain = lines.filter(~quoted, line.str.count_matches(header.delimiter, literal=True) == count - 1).with_columns(
        fields=line.str.split_exact(header.delimiter, count - 1).struct.rename_fields(header.names)
    )
    groups = lines.filter(quoted, line.str.contains(header.pattern)).with_columns(
        fields=line.str.extract_groups(header.pattern)
    )
    texts = (pl.col("fields").struct[index].alias(name) for index, name in enumerate(header.names))
    unquoted = (text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"') for text in texts)
    whole = pl.concat([plain, groups.with_columns(fields=pl.struct(unquoted))])
    return whole, lines.join(whole, on="number", how="anti", maintain_order="left")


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
