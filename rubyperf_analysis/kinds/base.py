"""A summary, and the tables that it is made of."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import polars as pl

from rubyperf_analysis.source.meta import Meta
from rubyperf_analysis.source.reading import Caveat, Reading

_K = TypeVar("_K")
_T = TypeVar("_T")
Schema = Mapping[str, pl.DataType | type[pl.DataType]]
Tables = dict[str, pl.DataFrame]
Totals = dict[str, int | float | None]
Reader = Callable[[Reading], Iterator[pl.DataFrame]]
Span = tuple[int, int]
"""The first and the last event, in microseconds since 1970."""
_MANY_ROWS, _SAMPLED_ROWS = 10_000, 2_000


@dataclass(frozen=True, eq=False)
class Summary:
    """All that later stages know of one or more captures: small, exact and mergeable."""

    kind: str
    format: str
    tables: Tables
    basis: str = ""
    """What the numbers measure, such as a profile's mode. Unlike bases are never merged."""
    meta: Meta = field(default_factory=Meta)
    files: tuple[str, ...] = ()
    lines_read: int = 0
    skipped_lines: int = 0
    partial: bool = False
    """Part of a capture is missing, so the totals are lower bounds."""
    caveats: tuple[Caveat, ...] = ()
    stored_diagnoses: tuple[Mapping[str, Any], ...] = ()
    """One for each saved summary in this one, since those lack the bulky tables that findings come from."""
    marks: pl.DataFrame | None = None
    """Of one log among several: see `source.overlap`."""
    kept: Any = None
    """Of one log of requests, until it is gathered with the others: see `loading.request_logs.Leftovers`."""


def cache_weakly(function: Callable[[_K], _T]) -> Callable[[_K], _T]:
    """As `functools.cache`, but it keeps no argument alive. Findings and outputs ask the same of one summary."""
    results: WeakKeyDictionary[_K, _T] = WeakKeyDictionary()

    @functools.wraps(function)
    def look_up(key: _K) -> _T:
        if key not in results:
            results[key] = function(key)
        return results[key]

    return look_up


def integers(*names: str) -> Schema:
    return dict.fromkeys(names, pl.Int64)


def sum_known(column: str) -> pl.Expr:
    """A sum that is unknown if any part is. Polars would count the unknown parts as zero."""
    return pl.when(pl.col(column).null_count() == 0).then(pl.col(column).sum()).alias(column)


@dataclass(frozen=True)
class Table:
    """One table of a summary, and how parts of it add up. Keep times in integers, whose sums do not depend on order."""

    keys: Schema
    sums: Schema = field(default_factory=dict)
    highs: Schema = field(default_factory=dict)
    lows: Schema = field(default_factory=dict)
    saved: bool = True
    """Whether a saved summary keeps it. If not, it is absent from `Summary.tables` after loading."""
    packed_by: tuple[str, ...] = ()
    """For a long table: saved with one line for each value of these keys, and lists for the other columns."""
    required: tuple[str, ...] = ()
    """Columns that are never unknown. A saved table may lack any other but a key, and it is then unknown."""
    optional: bool = False
    """A summary may lack the whole table, as those do that were saved before it was added."""
    signed: tuple[str, ...] = ()
    """Integer columns that may be negative."""

    @property
    def schema(self) -> Schema:
        return {**self.keys, **self.sums, **self.highs, **self.lows}

    def combine(self, parts: Iterable[pl.DataFrame], *, ordered: bool = True) -> pl.DataFrame:
        """Add up rows of equal keys, in sorted order. Columns that a part lacks are unknown."""
        frames = [conform(part, self.schema)[list(self.schema)] for part in parts]
        whole = pl.concat(frames) if frames else pl.DataFrame(schema=self.schema)
        if whole.height == 1 or (self.keys and whole.is_empty()):
            return whole
        values = [
            *(sum_known(name) if whole[name].has_nulls() else pl.col(name).sum() for name in self.sums),
            *(pl.col(name).max() for name in self.highs),
            *(pl.col(name).min() for name in self.lows),
        ]
        if not self.keys:
            return whole.select(values)
        if whole.height < _MANY_ROWS:
            combined = whole.group_by(*self.keys).agg(values)
            return combined.sort(*self.keys) if ordered else combined
        combined = _number_texts(whole, self.keys).lazy().group_by(*self.keys).agg(values).collect()
        return conform(combined.sort(*self.keys) if ordered else combined, self.schema)


def _number_texts(table: pl.DataFrame, columns: Iterable[str]) -> pl.DataFrame:
    """As Enums in the order of the alphabet, texts that recur are grouped and sorted in a third of the time."""
    sample = table.gather_every(table.height // _SAMPLED_ROWS + 1)
    texts = [
        name for name in columns if table.schema[name] == pl.String and 2 * sample[name].n_unique() < sample.height
    ]
    return table.cast({name: pl.Enum(table[name].unique().drop_nulls().sort()) for name in texts})


def conform(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Give a frame the schema's columns and types, null where it has none. Its other columns follow."""
    present = {column.name: column for column in frame}
    if lacking := [pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in present]:
        present |= pl.DataFrame(height=frame.height).with_columns(lacking).to_dict()
    # Series by series, since planning a query costs more than most of these casts.
    typed = [_cast_column(present.pop(name), dtype) for name, dtype in schema.items()]
    return pl.DataFrame([*typed, *present.values()])


def _cast_column(column: pl.Series, dtype: pl.DataType | type[pl.DataType]) -> pl.Series:
    return column if column.dtype == dtype and not column.dtype.is_temporal() else column.cast(dtype)


def combine_tables(specs: Mapping[str, Table], summaries: Sequence[Summary]) -> Tables:
    """The usual merge. A table that any part lacks is left out, not passed off as whole."""
    return {
        name: spec.combine(summary.tables[name] for summary in summaries)
        for name, spec in specs.items()
        if all(name in summary.tables for summary in summaries)
    }


@dataclass(frozen=True)
class Extra:
    """A table that outputs show beside the rows, such as blame."""

    name: str
    """Its key in JSON."""
    title: str
    rows: pl.DataFrame | None
    """None where it is withheld."""
    shown: tuple[str, ...]
    leads: bool = False
    """It is shown before the rows."""
