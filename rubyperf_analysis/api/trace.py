"""A capture as Python users hold it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rubyperf_analysis.api.findings import Finding, shown
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.nearest import choices
from rubyperf_analysis.diagnosis.findings import diagnosis_of
from rubyperf_analysis.kinds import profile
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import narrowed
from rubyperf_analysis.outputs import summary_page
from rubyperf_analysis.outputs.blocks import Block
from rubyperf_analysis.outputs.html import as_html
from rubyperf_analysis.source.selection import Moment, selection_of

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def _to_pandas(frame: "pl.DataFrame") -> "pd.DataFrame":
    from rubyperf_analysis.api.dataframes import to_pandas

    return to_pandas(frame)


def events_of(capture: Capture, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    from rubyperf_analysis.api.dataframes import joined_in_pandas

    events = joined_in_pandas(capture.event_batches(columns))
    if unknown := [name for name in columns or () if name not in events]:
        raise UsageError(
            f"{capture.name}: its events have no column {unknown[0]!r}.{choices(unknown[0], capture.kind.columns)}"
        )
    return events


class Trace:
    """One or more files of one format, added up. Made by `load`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def kind(self) -> str:
        """`calls`, `profile`, `timeline`, `requests`, `timings` or `series`."""
        return self._capture.summary.kind

    @property
    def format(self) -> str:
        return self._capture.summary.format

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(self._capture.summary.files))

    @property
    def totals(self) -> dict[str, int | float | None]:
        """As in `summarize --json`. None is unknown."""
        return dict(self._capture.totals)

    @property
    def findings(self) -> list[Finding]:
        """Worst first."""
        return shown(diagnosis_of(self._capture).findings)

    @property
    def warnings(self) -> list[str]:
        return self._capture.warnings()

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The summary's rows, costliest first."""
        return _to_pandas(self._capture.rows)

    @cached_property
    def events(self) -> "pd.DataFrame":
        """Every event. The files are read again on first use, so that loading stays light."""
        return events_of(self._capture)

    @property
    def blame(self) -> "pd.DataFrame":
        """Of a timeline: who held the lock while each thread wanted it."""
        return self._extra("blame", "a timeline")

    @property
    def paths(self) -> "pd.DataFrame":
        """Of a raw strace or ltrace: the paths behind the busiest calls."""
        return self._extra("paths", "a raw strace or ltrace")

    @property
    def queries(self) -> "pd.DataFrame":
        """Of a Rails log with SQL: each statement's shape, its count and time, its repeats, and its calling line."""
        return self._extra("queries", "a Rails log at the level debug")

    @cached_property
    def templates(self) -> "pd.DataFrame":
        """Of a Rails log: the slowest templates of each action."""
        return self._extra("templates", "a Rails log with its `Rendered` lines")

    def where(
        self,
        *,
        since: Moment | str | None = None,
        until: Moment | str | None = None,
        endpoint: str | None = None,
        thread: str | int | None = None,
        pid: int | None = None,
        **fields: object,
    ) -> "Trace":
        """A part of this trace, read again from its files.

        A time is a date, a time of day, or seconds since the capture began. Requests can be chosen by any field, such
        as `host="web2"`, `status="5xx"` or `account=[7, 9]`.
        """
        selection = selection_of(since, until, endpoint, thread, pid, fields)
        return Trace(narrowed([self._capture], selection)[0]) if selection.aspects else self

    def by(self, what: Literal["app", "gem", "layer"]) -> "pd.DataFrame":
        """Of a profile: its cost by the application's own frames, by gem, or by layer."""
        return _to_pandas(profile.cost_by(self._profile(), what))

    def callers(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: the frames that call this one, costliest first. `file` tells apart frames of one name."""
        return _to_pandas(profile.callers(self._profile(), frame, file))

    def callees(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: the frames that this one calls, costliest first."""
        return _to_pandas(profile.callees(self._profile(), frame, file))

    def hot_lines(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: this frame's lines, costliest first."""
        return _to_pandas(profile.hot_lines(self._profile(), frame, file))

    def plot(
        self,
        chart: str | None = None,
        *,
        interactive: bool = False,
        top: int | None = None,
        window: tuple[float | str, float | str] | None = None,
        endpoint: str | None = None,
        focus: str | None = None,
        limit: str | float | None = None,
        **others: object,
    ) -> Any:
        """Return a matplotlib Figure, or with `interactive` a plotly one. The default is the first that can be drawn.

        requests  latency, endpoints, over-time, app-time
        calls     calls
        timeline  timeline, states, waits, blame
        profile   flame, frames
        timings   timings
        series    cpu, memory

        `top` is the number of rows or lanes, `window` a timeline's start and end in seconds, and `endpoint` keeps
        to the requests of one, such as "GET /search". `focus` is the frame that a flame graph begins at, and `limit` a
        limit on memory to mark, such as "400MB".
        """
        from rubyperf_analysis.charts.catalog import choose_drawing, parse_view
        from rubyperf_analysis.outputs.figures import make_figure

        view = parse_view(top, window, endpoint, focus, limit, **others)
        return make_figure(choose_drawing([self._capture.shareable()], chart, view), interactive=interactive)

    def _profile(self) -> Summary:
        if "frames" not in self._capture.summary.tables:
            raise UsageError(f"{self._capture.name}: this {self._capture.title} has no frames. Load a profile.")
        return self._capture.summary

    def _extra(self, name: str, needs: str) -> "pd.DataFrame":
        extra = next((each for each in self._capture.extras if each.name == name), None)
        if extra is None or extra.rows is None:
            why = " ".join([f"That takes {needs}.", *(self._capture.notes if extra else ())])
            raise UsageError(f"{self._capture.name}: this {self._capture.title} gives no {name}. {why}")
        return _to_pandas(extra.rows)

    def _page(self) -> list[Block]:
        """A notebook keeps what it shows and gets handed round, so query strings and skipped lines stay out."""
        capture = self._capture.shareable()
        page = summary_page.page(capture, capture.rows, top=10)
        return [*page, *summary_page.warnings(self._capture.warnings(quoting=False))]

    def __repr__(self) -> str:
        from rubyperf_analysis.outputs.terminal import as_text

        return as_text(self._page())

    def _repr_html_(self) -> str:
        return as_html(self._page())
