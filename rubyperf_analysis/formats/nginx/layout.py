"""A log's layout, and how it cuts lines into fields. A `log_format` and a guess from one line both become one.

Lines are cut without a regular expression, by splitting on the delimiters in turn.
A line fits only if it has exactly the layout's delimiters and literals, so a field never slides into its neighbour.
The first split is left to Polars' CSV reader, and fields of a fixed width are sliced. Lines that do not fit go to the
layout's regular expression. With that alone, a million lines take 4.7 s of CPU time in all, and with this 2.3 s.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rubyperf_analysis.source.reading import Lines

QUOTED = r'(?:[^"\\]|\\.)*'
BARE = r'[^ "\t]*(?:(?:, | : )[^ "\t]+)*'
"""One word, or the list that an upstream variable becomes after a retry or an internal redirect."""

_DELIMITERS = ("\t", '"', "|", " [", "] ", " ")
_JSON_DELIMITERS = (',"', ', "')
_WIDTHS = {"status": 3, "time_local": 26}


@dataclass(frozen=True)
class Field:
    name: str
    """An nginx variable where the meaning is known; otherwise the log's own label, or `field_N`."""
    pattern: str
    """A regular expression with no groups of its own."""
    unlabelled: bool = False


@dataclass(frozen=True)
class Layout:
    literals: tuple[str, ...]
    """The text before, between and after the fields."""
    fields: tuple[Field, ...]
    json: bool = False
    guesses: tuple[str, ...] = ()
    """What was assumed of a vague label, to be told to the user."""

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def split(self, lines: Lines, wanted: Collection[str]) -> pl.LazyFrame:
        """`number`, the wanted fields as text, and `fits`."""
        whole = Piece(self.literals, tuple(self.names))
        delimiter = whole.delimiter(json=self.json)
        data = lines.data if delimiter in ("\t", '"', "|") else None
        needs_text = not data or self.literals[-1].endswith(delimiter)
        splitter = _Splitter((lines.split() if needs_text else lines).frame.lazy(), self.json)
        if data:
            splitter.start_as_csv(data, whole, delimiter)
        else:
            splitter.take(pl.col("line"), whole)
        fits = pl.all_horizontal(pl.col("number").is_not_null(), *splitter.checks).fill_null(False)
        values = {name: splitter.values[name] for name in self.names if name in wanted}
        # In two steps, or Polars would slice each field twice.
        fields = splitter.plan.select("number", **values, fits=fits)
        return fields.with_columns(fits=pl.all_horizontal("fits", *(pl.col(name).is_not_null() for name in values)))

    def cut(self, batch: Lines, wanted: Collection[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return `number` and the wanted fields, as text, of the lines that fit; and the lines that do not."""
        names = [name for name in self.names if name in wanted]
        lines, split = batch.frame, self.split(batch, wanted).collect()
        if split["fits"].all():
            return split.drop("fits"), lines.clear()
        # Splitting is three times as fast, but fails on a field that holds a delimiter.
        odd = lines.filter(~split["fits"])
        fits = odd["line"].str.contains(self._build_regex(()))
        matched = odd.filter(fits).select(
            "number", pl.col("line").str.extract_groups(self._build_regex(names)).struct.unnest()
        )
        return pl.concat([split.filter("fits").drop("fits"), matched]), odd.filter(~fits)

    def fit(self, lines: pl.Series) -> pl.Series:
        return lines.str.contains(self._build_regex(()))

    def _build_regex(self, names: Collection[str]) -> str:
        pieces = [
            (f"(?P<{field.name}>{field.pattern})" if field.name in names else f"(?:{field.pattern})")
            + pl.escape_regex(after)
            for field, after in zip(self.fields, self.literals[1:], strict=True)
        ]
        return f"^{pl.escape_regex(self.literals[0])}{''.join(pieces)}$"


def build_layout(parts: list[str | Field], *, json: bool = False, guesses: tuple[str, ...] = ()) -> Layout:
    """Join adjacent literals, and number the names that recur."""
    literals, taken = [""], {"number", "line", "fits"}
    fields: list[Field] = []
    for part in parts:
        if isinstance(part, str):
            literals[-1] += part
            continue
        name = part.name if part.name not in taken else f"{part.name}_{len(fields) + 1}"
        taken.add(name)
        fields.append(Field(name, part.pattern, part.unlabelled))
        literals.append("")
    return Layout(tuple(literals), tuple(fields), json, guesses)


@dataclass(frozen=True)
class Piece:
    """A layout, or the part of one between two delimiters."""

    literals: tuple[str, ...]
    fields: tuple[str, ...]

    def delimiter(self, *, json: bool) -> str:
        between = self.literals[1:-1]
        candidates = (*_JSON_DELIMITERS, *_DELIMITERS) if json else _DELIMITERS
        found = (each for each in candidates if any(each in literal for literal in between))
        return next(found, max(between, key=len, default=""))

    def split(self, delimiter: str) -> list["Piece"]:
        pieces: list[tuple[list[str], list[str]]] = [([], [])]
        for index, literal in enumerate(self.literals):
            first, *others = literal.split(delimiter)
            pieces[-1][0].append(first)
            pieces += [([other], []) for other in others]
            pieces[-1][1].extend(self.fields[index : index + 1])
        return [Piece(tuple(literals), tuple(fields)) for literals, fields in pieces]


class _Splitter:
    def __init__(self, plan: pl.LazyFrame, json: bool) -> None:
        self.plan, self._json = plan, json
        self.checks: list[pl.Expr] = []
        self.values: dict[str, pl.Expr] = {}
        self._splits = 0

    def _name_columns(self, pieces: list[Piece]) -> list[str]:
        """One for each piece, and one more that must stay empty."""
        self._splits += 1
        return [f"{self._splits}.{index}" for index in range(len(pieces) + 1)]

    def start_as_csv(self, data: bytes, whole: Piece, delimiter: str) -> None:
        """The CSV reader splits twice as fast, and skips the columns that nothing uses. To it, empty is null."""
        pieces = whole.split(delimiter)
        columns = self._name_columns(pieces)
        table = pl.scan_csv(
            data,
            has_header=False,
            separator=delimiter,
            quote_char=None,
            schema=dict.fromkeys(columns, pl.String),
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        self.plan = pl.concat([self.plan, table], how="horizontal")
        ends_empty = pieces[-1] == Piece(("",), ())
        self.checks.append(pl.col("line").str.ends_with(delimiter) if ends_empty else pl.col(columns[-2]).is_not_null())
        self.checks.append(pl.col(columns[-1]).is_null())
        for column, piece in zip(columns, pieces, strict=False):
            self.take(pl.col(column).fill_null("") if piece == Piece(("",), ()) else pl.col(column), piece)

    def take(self, text: pl.Expr, piece: Piece) -> None:
        if not piece.fields:
            self.checks.append(text == piece.literals[0])
        elif len(piece.fields) == 1:
            self._take_one(text, piece)
        elif len(piece.fields) == 2 and _WIDTHS.keys() & piece.fields:
            self._take_by_width(text, piece)
        elif delimiter := piece.delimiter(json=self._json):
            pieces = piece.split(delimiter)
            columns = self._name_columns(pieces)
            parts = text.str.splitn(delimiter, len(columns)).struct.rename_fields(columns)
            self.plan = self.plan.with_columns(parts.alias("0")).unnest("0")
            self.checks += [pl.col(columns[-2]).is_not_null(), pl.col(columns[-1]).is_null()]
            for column, part in zip(columns, pieces, strict=False):
                self.take(pl.col(column), part)
        else:  # nothing but their patterns divides the fields
            self.checks.append(pl.lit(False))
            self.values |= dict.fromkeys(piece.fields, text)

    def _take_one(self, text: pl.Expr, piece: Piece) -> None:
        before, after = piece.literals
        if before:
            self.checks.append(text.str.starts_with(before))
        if after:
            self.checks.append(text.str.ends_with(after))
        if before and after and (before[-1] in after or after[0] in before):  # the two could overlap
            self.checks.append(text.str.len_bytes() >= len((before + after).encode()))
        text = text.str.tail(-len(before)) if before else text
        self.values[piece.fields[0]] = text.str.head(-len(after)) if after else text

    def _take_by_width(self, text: pl.Expr, piece: Piece) -> None:
        """Slicing copies nothing."""
        (before, between, after), (first, second) = piece.literals, piece.fields
        if first in _WIDTHS:
            at = len(before) + _WIDTHS[first] + len(between)
            self._take_one(text.str.head(at), Piece((before, between), (first,)))
            self._take_one(text.str.tail(-at), Piece(("", after), (second,)))
        else:
            at = len(between) + _WIDTHS[second] + len(after)
            self._take_one(text.str.head(-at), Piece((before, ""), (first,)))
            self._take_one(text.str.tail(at), Piece((between, after), (second,)))
