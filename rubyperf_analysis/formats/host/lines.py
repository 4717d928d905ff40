"""What the tools' texts share: samples that span lines, and rows under a header that names their columns."""

from collections.abc import Callable, Iterator, Mapping

import polars as pl

from rubyperf_analysis.source.reading import Reading

LINE = pl.col("line")
NUMBER = r"[0-9]{1,15}(?:[.,][0-9]+)?"
SIZE = rf"{NUMBER}(?:[BkKmMgGtTpP]i?)?"
TEXT = ".+?"
"""The pattern of a last column that may hold spaces."""
_WORD = r"[^ \t]+"


def read_samples(reading: Reading, context: Mapping[str, pl.Expr], starts: pl.Expr) -> Iterator[pl.DataFrame]:
    """Yield the lines that are not blank, stripped, in batches of whole samples.

    Each line gets a `sample`, which rises where `starts` is true, and the latest value of each expression in `context`.
    `is_last` marks the file's last sample, and `may_be_cut` its last line if that has no line end.
    """
    held = pl.DataFrame()
    for lines in reading.lines():
        new = lines.frame.with_columns(LINE.str.strip_chars(), width=LINE.str.len_chars()).filter(LINE != "")
        new = new.with_columns(may_be_cut=lines.unterminated, **context)
        frame = pl.concat([held, new], how="diagonal").with_columns(pl.col(*context).forward_fill())
        is_start = starts.fill_null(False) | (pl.int_range(pl.len()) == 0)
        frame = frame.with_columns(sample=pl.when(is_start).then("number").forward_fill())
        is_open = pl.col("sample") == pl.col("sample").max()
        held = frame.filter(is_open)
        if (whole := frame.filter(~is_open)).height:
            yield whole.with_columns(is_last=False)
    if held.height:
        yield held.with_columns(is_last=True)


def keep_if(pattern: str, value: pl.Expr = LINE) -> pl.Expr:
    """Null on the lines that do not match."""
    return pl.when(LINE.str.contains(pattern)).then(value)


def split_rows(
    lines: pl.DataFrame, reading: Reading, cell: Callable[[str], str | None], *, prefix: str = ""
) -> pl.DataFrame:
    """Give each line a column for each word of its `header`, named `.WORD`. Lines that do not fit are skipped.

    `cell` gives the pattern of a column, or None for any one word.
    """
    tables = [lines.clear()]
    for (header,), rows in lines.group_by("header", maintain_order=True):
        words = str(header).split() if header else []
        groups = r"[ \t]+".join(f"({cell(word) or _WORD})" for word in words or ["^"])
        cells = rows["line"].str.extract_groups(f"^{prefix}{groups}$").struct.unnest()
        fits = cells.to_series().is_not_null() & bool(words)
        if words and cell(words[-1]) != TEXT and rows["may_be_cut"].any():
            # Numbers stand flush right, so a line that is shorter than the others has lost digits.
            fits &= ~(rows["may_be_cut"] & (rows["width"] < len(str(header))))
        reading.skip(rows.filter(~fits))
        named = {f".{word}": column for word, column in zip(words, cells, strict=False)}
        tables.append(rows.with_columns(**named).filter(fits))
    return pl.concat(tables, how="diagonal").sort("number")


def pick(table: pl.DataFrame, *words: str) -> pl.Expr:
    """The first of these columns that a row has."""
    return pl.coalesce(*(pl.col(f".{word}") for word in words if f".{word}" in table.columns), pl.lit(None, pl.String))


def parse_number(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars_end("%").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def parse_percent(text: pl.Expr) -> pl.Expr:
    return (parse_number(text) / 100).round(6)


def parse_size(text: pl.Expr) -> pl.Expr:
    """KiB, unless a letter says otherwise."""
    lower = text.str.to_lowercase().str.strip_suffix("i")
    factor = lower.str.tail(1).replace_strict({unit: 1024.0**n for n, unit in enumerate("bkmgtp")}, default=1024.0)
    return (parse_number(lower.str.strip_chars_end("bkmgtp")) * factor).round().cast(pl.Int64, strict=False)


def parse_rss(text: pl.Expr) -> pl.Expr:
    """Null for 0, which kernel threads and processes that are ending show."""
    return parse_size(text).replace(0, None)
