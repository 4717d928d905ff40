"""A log's layout, and how it cuts lines into fields. A `log_format` and a guess from one line both become one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

QUOTED = r'(?:[^"\\]|\\.)*'
BARE = r'[^ "\t]*(?:(?:, | : )[^ "\t]+)*'
"""One word, or the list that an upstream variable becomes after a retry or an internal redirect."""

_DELIMITERS = ("\t", '"', "|", " [", "] ", " ")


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

    def cut(self, lines: pl.DataFrame, wanted: Collection[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return `number` and the wanted fields, as text, of the lines that fit; and the lines that do not."""
        names = [name for name in self.names if name in wanted]
        split = self._split(lines, names)
        if split["fits"].all():
            return split.drop("fits"), lines.clear()
        # Splitting is three times as fast, but fails on a field that holds a delimiter.
        odd = lines.filter(~split["fits"])
        fits = odd["line"].str.contains(self._regex(()))
        matched = odd.filter(fits).select(
            "number", pl.col("line").str.extract_groups(self._regex(names)).struct.unnest()
        )
        return pl.concat([split.filter("fits").drop("fits"), matched]), odd.filter(~fits)

    def _regex(self, names: Collection[str]) -> str:
        pieces = [
            (f"(?P<{field.name}>{field.pattern})" if field.name in names else f"(?:{field.pattern})")
            + pl.escape_regex(after)
            for field, after in zip(self.fields, self.literals[1:], strict=True)
        ]
        return f"^{pl.escape_regex(self.literals[0])}{''.join(pieces)}$"

    def _split(self, lines: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        plan = lines.lazy()
        checks: list[pl.Expr] = []
        values: dict[str, pl.Expr] = {}
        pending = [("line", list(self.literals), self.names)]
        while pending:
            column, literals, fields = pending.pop()
            text = pl.col(column)
            if not fields:
                checks.append(text == literals[0])
            elif len(fields) == 1:
                before, after = literals
                checks += [text.str.starts_with(before)] if before else []
                text = text.str.strip_prefix(before) if before else text
                checks += [text.str.ends_with(after)] if after else []
                values[fields[0]] = text.str.strip_suffix(after) if after else text
            elif delimiter := self._delimiter(literals[1:-1]):
                pieces = _pieces(literals, fields, delimiter)
                parts = [f"{column}.{index}" for index in range(len(pieces) + 1)]
                cut = text.str.splitn(delimiter, len(parts)).struct.rename_fields(parts)
                plan = plan.with_columns(cut.alias("parts")).unnest("parts")
                checks += [pl.col(parts[-2]).is_not_null(), pl.col(parts[-1]).is_null()]
                pending += [(part, *piece) for part, piece in zip(parts, pieces, strict=False)]
            else:
                checks.append(pl.lit(False))
                values |= dict.fromkeys(fields, text)
        fits = pl.all_horizontal(pl.col("number").is_not_null(), *checks).fill_null(False)
        return plan.select("number", *(values[name].alias(name) for name in names), fits=fits).collect()

    def _delimiter(self, between: list[str]) -> str:
        candidates = (',"', ', "', *_DELIMITERS) if self.json else _DELIMITERS
        return next((each for each in candidates if any(each in literal for literal in between)), max(between, key=len))


def _pieces(literals: list[str], fields: list[str], delimiter: str) -> list[tuple[list[str], list[str]]]:
    """The smaller layouts between a layout's delimiters."""
    pieces: list[tuple[list[str], list[str]]] = [([], [])]
    for index, literal in enumerate(literals):
        first, *others = literal.split(delimiter)
        pieces[-1][0].append(first)
        pieces += [([other], []) for other in others]
        pieces[-1][1].extend(fields[index : index + 1])
    return pieces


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
