"""A capture: the files of one format, added up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.findings import Diagnosis
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.kinds import KINDS, merge
from rubyperf_analysis.kinds.base import Extra, Summary, Totals
from rubyperf_analysis.kinds.kind import Kind
from rubyperf_analysis.kinds.requests.records import Records, RequestTable
from rubyperf_analysis.loading.files import keeps_records, read_event_batches, read_records
from rubyperf_analysis.loading.runs import Layout
from rubyperf_analysis.loading.saved import Stored
from rubyperf_analysis.source.locate import Location
from rubyperf_analysis.source.meta import Meta
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat


@dataclass(eq=False)
class OnDemand(Sequence[Summary]):
    """Summaries that are made on first use. Most work on a thousand small dumps needs only their sum."""

    length: int
    make: Callable[[], Iterable[Summary]]

    @cached_property
    def _made(self) -> tuple[Summary, ...]:
        return tuple(self.make())

    def __reduce__(self) -> tuple[Any, ...]:
        """A failed gate's captures are pickled for its report, and a function cannot be."""
        return tuple, (self._made,)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return self._made[index]


@dataclass(frozen=True, eq=False)
class Capture:
    """The files of one format and basis, and everything that outputs show of them."""

    summary: Summary
    runs: Sequence[Summary]
    """Its repeated runs. Empty if they were not kept."""
    locations: tuple[Location, ...]
    options: ReadOptions
    pieces: Sequence[Summary] = ()
    """One for each file, or set of files that one writer made. Empty if runs were not kept."""
    layout: Layout = ()
    grouping: str = ""
    """A sentence on how several files were put together into runs."""
    dismissed: frozenset[str] = frozenset()
    """Findings that this capture only suspects, and that another of the incident rules out."""
    file_facts: Mapping[str, Meta] = field(default_factory=dict)
    has_logs_side_by_side: bool = False
    records: tuple[Records, ...] = ()
    """Of each log of requests, if `options.keeps_requests`."""
    table: RequestTable | None = None
    """Of a narrowed incident: its part of the whole table, which knows more than the chosen requests alone tell."""

    @cached_property
    def parts(self) -> tuple[tuple[Summary, ...], ...]:
        """For each run, the logs that were written side by side in it, such as one for each host."""
        return tuple(tuple(merge([self.pieces[index] for index in part]) for part in run) for run in self.layout)

    def request_records(self) -> Sequence[Records]:
        """The files are read again if their records were not kept."""
        if self.records or not keeps_records(self.summary):
            return self.records
        return [read_records(location, self.summary.format, self.options) for location in self.locations]

    @property
    def kind(self) -> Kind:
        return KINDS[self.summary.kind]

    @property
    def title(self) -> str:
        basis = self.summary.basis
        return get_format(self.summary.format).title + (f" ({basis})" if basis else "")

    @property
    def name(self) -> str:
        first, *others = dict.fromkeys(self.summary.files)
        return f"{first} and {len(others)} more" if others else first

    @property
    def is_saved(self) -> bool:
        return bool(self.summary.stored_diagnoses)

    @property
    def ignores_selection(self) -> bool:
        """Every file was read whole, though only a part was asked for."""
        return {each.file for each in self.summary.caveats if each.code == "unselected"} >= set(self.summary.files)

    @cached_property
    def totals(self) -> Totals:
        return self.kind.totals(self.summary)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.kind.rows(self.summary)

    @cached_property
    def extras(self) -> list[Extra]:
        return self.kind.extras(self.summary)

    @cached_property
    def notes(self) -> list[str]:
        return [*self.kind.notes(self.summary), *filter(None, [self.grouping])]

    def shareable(self) -> "Capture":
        """Less any secret, for whatever is handed round."""
        if self.kind.for_sharing(self.summary) is self.summary.tables:
            return self

        def shared(summary: Summary) -> Summary:
            return replace(summary, tables=self.kind.for_sharing(summary))

        runs, pieces = (OnDemand(len(each), partial(map, shared, each)) for each in (self.runs, self.pieces))
        return replace(self, summary=shared(self.summary), runs=runs, pieces=pieces)

    def stored(self, diagnosis: Diagnosis, meta: Meta | None = None) -> Stored:
        """With more facts for each file."""
        files = [replace(piece, meta={**piece.meta, **(meta or Meta())}) for piece in self.pieces]
        runs = [[files[number] for part in run for number in sorted(part)] for run in self.layout]
        return Stored(self.summary, runs, diagnosis)

    def with_caveats(self, caveats: Sequence[Caveat]) -> "Capture":
        return replace(self, summary=replace(self.summary, caveats=(*self.summary.caveats, *caveats)))

    def as_one_run(self, summary: Summary) -> "Capture":
        return replace(self, summary=summary, runs=(summary,), pieces=(summary,), layout=(((0,),),), grouping="")

    def warnings(self, *, quoting: bool = False) -> list[str]:
        return list(dict.fromkeys(caveat.text(quoting=quoting) for caveat in self.summary.caveats))

    def events(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return pl.concat(self.event_batches(columns), how="diagonal_relaxed")

    def event_batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """Read the files again for their events. With several files, `source` tells them apart."""
        rename = self.kind.name_like_rows(self.summary)
        for location in self.locations:
            source = {"source": pl.lit(location.name, pl.Categorical)} if self.locations[1:] else {}
            for batch in map(rename, read_event_batches(location, self.summary.format, self.options)):
                chosen = batch.select(name for name in columns if name in batch.columns) if columns else batch
                yield chosen.with_columns(**source)


def choose_one_capture(captures: Sequence[Capture], way_out: str) -> Capture:
    """Of files with several streams it is the first, and an error log beside a capture is passed over."""
    captures = [capture for capture in captures if capture.kind.is_compared] or captures
    first, files = captures[0], set(captures[0].summary.files)
    streams = [each for each in captures[1:] if all(place.stream and place.name in files for place in each.locations)]
    if streams and len(streams) == len(captures) - 1:
        way_in = "To read those lines, pass --format"
        return first.with_caveats(
            [Caveat(each.name, f"It is also a {each.title}. {way_in} {each.summary.format}.") for each in streams]
        )
    if len(captures) > 1:
        found = "; ".join(f"{capture.title} in {capture.name}" for capture in captures)
        raise UsageError(f"These captures cannot be added up: {found}. {way_out}")
    return captures[0]
