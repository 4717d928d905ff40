"""A log's layout, and how it cuts lines into fields. A `log_format` and a guess from one line both become one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rubyperf_analysis.formats.nginx.splitting import Piece, split_lines

QUOTED = r'(?:[^"\\]|\\.)*'
BARE = r'[^ "\t]*(?:(?:, | : )[^ "\t]+)*'
"""One word, or the list that an upstream variable becomes after a retry or an internal redirect."""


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

    def cut(
        self, lines: pl.DataFrame, wanted: Collection[str], data: bytes | None = None
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return `number` and the wanted fields, as text, of the lines that fit; and the lines that do not."""
        names = [name for name in self.names if name in wanted]
        split = split_lines(lines, data, Piece(self.literals, tuple(self.names)), names, json=self.json)
        if split["fits"].all():
            return split.drop("fits"), lines.clear()
        # Splitting is three times as fast, but fails on a field that holds a delimiter.
        odd = lines.filter(~split["fits"])
        fits = odd["line"].str.contains(self._regex(()))
        matched = odd.filter(fits).select(
            "number", pl.col("line").str.extract_groups(self._regex(names)).struct.unnest()
        )
        return pl.concat([split.filter("fits").drop("fits"), matched]), odd.filter(~fits)

    def fit(self, lines: pl.Series) -> pl.Series:
        return lines.str.contains(self._regex(()))

    def _regex(self, names: Collection[str]) -> str:
        pieces = [
            (f"(?P<{field.name}>{field.pattern})" if field.name in names else f"(?:{field.pattern})")
            + pl.escape_regex(after)
            for field, after in zip(self.fields, self.literals[1:], strict=True)
        ]
        return f"^{pl.escape_regex(self.literals[0])}{''.join(pieces)}$"


def layout_of(parts: list[str | Field], *, json: bool = False, guesses: tuple[str, ...] = ()) -> Layout:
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
