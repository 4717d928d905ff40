"""What a kind declares. Code outside this package asks these fields, and never tests a kind's name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.kinds.base import Extra, Reader, Schema, Span, Summary, Table, Tables, Totals
from rubyperf_analysis.source.meta import Meta
from rubyperf_analysis.source.reading import Reading

_NOT_AMOUNTS = Regex(r"max_queries|(?:.*_)?(?:p\d+_s|(?:max|mean|first|last)_(?:s|bytes)|rate)|stddev_s|.*per_[a-z]+")


@dataclass(frozen=True)
class Metric:
    """How a total, or a column of the rows, behaves. Its name gives its unit (`units.unit_of`)."""

    adds_up: bool
    """Several rows make a sum. Otherwise each stands alone."""
    over_runs: Literal["sum", "mean"] | None = None
    """If it grows with the work done, and so can be given per operation: how several runs were put together."""
    overlaps: bool = False
    """One event may count in several rows, so their sum is only an upper bound."""


def infer_metric(column: str) -> Metric:
    if _NOT_AMOUNTS.fullmatch(column):
        return Metric(adds_up=False)
    grows = not column.endswith("share") and column not in ("threads", "skipped_lines")
    return Metric(adds_up=True, over_runs="sum" if grows else None)


@dataclass(frozen=True)
class Headline:
    """The figure that stands for a capture, from which a first budget is drawn."""

    figures: Callable[[Summary], Mapping[str, float]] = lambda _: {}
    """By the key that a budget names them with."""
    shortest_limit_s: float = 0.0
    """Below this, a clock's grain or the scheduler's jitter would break a budget."""
    is_steady: bool = False
    """It hardly varies between runs, so a budget can hold it closely."""


def choose_first_known(totals: Callable[[Summary], Totals], *names: str) -> Callable[[Summary], Mapping[str, float]]:
    """For a headline that is one of the totals."""
    return lambda summary: dict([(n, value) for n in names if (value := totals(summary).get(n)) is not None][:1])


@dataclass(frozen=True)
class FileView:
    """How files are set side by side, to find the odd host."""

    shown: tuple[str, ...] = ()
    judged: Mapping[str, float] = field(default_factory=dict)
    """The totals by which a file can stand out, each with the least difference that counts."""
    fewest_events: int = 0


@dataclass(frozen=True)
class Doubt:
    """Why a figure that keeps its upper limit proves nothing."""

    sentence: str
    is_partial: bool = False
    """The figure is right for a part of the events, which a user may accept."""


@dataclass(frozen=True)
class Kind:
    name: str
    columns: Schema
    """Of the events that users get."""
    key: tuple[str, ...]
    """The columns that tell rows apart."""
    shown: tuple[str, ...]
    """The rows' columns that text shows, names first. One that is wholly unknown is left out."""
    tables: Mapping[str, Table]
    reduce: Callable[[Iterator[pl.DataFrame], Reading], Tables]
    """From a reader's batches, in bounded memory."""
    merge: Callable[[Sequence[Summary]], Tables]
    totals: Callable[[Summary], Totals]
    rows: Callable[[Summary], pl.DataFrame]
    """Costliest first, ties in a fixed order. Names end in their unit (see `units.unit_of`)."""
    size: Callable[[Summary], float]
    """How many events it holds."""

    # Reading.
    facts: Callable[[Tables], Meta] = lambda _: Meta()
    """Those that follow from the tables, and so must be found again after a merge."""
    events: Callable[[Iterator[pl.DataFrame], Reading], Iterator[pl.DataFrame]] = lambda batches, _: batches
    """From a reader's batches to the events that users get."""
    name_like_rows: Callable[[Summary], Callable[[pl.DataFrame], pl.DataFrame]] = lambda _: lambda events: events
    """Events under the names of the rows, where those depend on the whole capture."""
    select: Callable[[Reader, Reading], Iterator[pl.DataFrame]] = lambda read, reading: read(reading)
    """Reads only what `reading.options.selection` asks for. Called only if it asks for anything."""
    span: Callable[[Summary], Span | None] | None = None
    """For logs, whose files are joined into runs by their times, and checked for shared lines."""
    unused_groups: Callable[[Summary, Sequence[str]], list[str]] | None = None
    """For a kind that takes --group: the patterns that named no row."""
    is_printed_amid_output: Callable[[Summary], bool] = lambda _: False
    """It is a report among a program's own lines, so that skipping many of them is normal."""
    halves: Callable[[Summary], tuple[Tables, Tables] | None] = lambda _: None
    """The earlier and the later part of one file that holds both, as a pasted benchmark often does."""

    # Showing.
    for_text: Callable[[Summary, pl.DataFrame], pl.DataFrame] = lambda _, rows: rows
    """Some of the rows, as text shows them."""
    extras: Callable[[Summary], list[Extra]] = lambda _: []
    notes: Callable[[Summary], list[str]] = lambda _: []
    """Sentences on what these numbers mean, and do not."""
    warnings: Callable[[Summary], list[str]] = lambda _: []
    """Sentences on what the numbers lack, where that shows only once all files are added up."""
    for_sharing: Callable[[Summary], Tables] = lambda summary: summary.tables
    """The tables less any secret, for whatever is handed round."""
    for_saving: Callable[[Summary], Tables] = lambda summary: summary.tables
    """Shareable tables cut down to what a saved summary needs."""
    private_events: Callable[[Callable[[], pl.DataFrame]], Extra] | None = None
    """Given a way to read the events, those that a report shows with --show-private."""
    by_file: FileView = FileView()

    # Budgets.
    metric: Callable[[str], Metric] = infer_metric
    takes_per: bool = True
    """False if its figures are for one operation already."""
    is_user_facing: bool = False
    """Its rows are what users wait for, so it leads a comparison, and a row that vanishes is news."""
    is_compared: bool = True
    """False if its counts are evidence only, and never decide a verdict."""
    basis_divides: bool = False
    """Two captures with different bases measure different things."""
    headline: Headline = Headline()
    names: tuple[pl.Expr, ...] = ()
    """What each row answers to. The first is the one to show, and the default is the key."""
    budget_totals: Callable[[Summary], Totals] = lambda _: {}
    """More totals that a budget may name."""
    finer_rows: Callable[[Summary], pl.DataFrame | None] = lambda _: None
    """Rows that `rows` puts together, and that a budget may name all the same."""
    hides_rows: Callable[[Summary], str | None] = lambda _: None
    """Why a row that is not listed may be in the capture all the same."""
    doubt: Callable[[Summary, str, pl.DataFrame | None, float], Doubt | None] = lambda *_: None
    """About a column of these rows, or about a total if there are none."""
    drivers: Mapping[str, str] = field(default_factory=dict)
    """The column of the rows that makes up a total, where their names differ."""
    behind: Callable[[Summary, str, pl.DataFrame], list[Extra]] = lambda *_: []
    """What else explains why this column of these rows is high."""

    @property
    def row_names(self) -> tuple[pl.Expr, ...]:
        return self.names or (pl.concat_str(self.key, separator=" "),)
