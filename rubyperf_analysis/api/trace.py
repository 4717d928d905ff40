"""A capture as Python users hold it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from rubyperf_analysis.api.dataframes import batches_to_pandas, to_pandas
from rubyperf_analysis.api.display import Displayed, Finding, Findings
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.kinds import profile
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import narrow_captures
from rubyperf_analysis.outputs import summary_page
from rubyperf_analysis.outputs.blocks import Block
from rubyperf_analysis.source.selection import Moment, parse_selection

if TYPE_CHECKING:
    import pandas as pd


def read_events(captures: Sequence[Capture], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    capture = captures[0]
    events = batches_to_pandas(batch for each in captures for batch in each.event_batches(columns))
    if unknown := [name for name in columns or () if name not in events]:
        raise UsageError(
            f"{capture.name}: its events have no column {unknown[0]!r}.{list_choices(unknown[0], capture.kind.columns)}"
        )
    return events


class Trace(Displayed):
    """One or more files of one format, added up. Made by `load`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def kind(self) -> str:
        """`calls`, `profile`, `timeline`, `requests`, `queries`, `timings`, `series` or `messages`."""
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
        return Findings(diagnose_capture(self._capture).findings)

    @property
    def warnings(self) -> list[str]:
        return self._capture.warnings()

    # IPython shows the docstring of a plain property, but that of the value of a cached one.
    @property
    def table(self) -> "pd.DataFrame":
        """The summary's rows, costliest first. `_s` is seconds, a share or rate runs from 0 to 1, and NA is unknown.

        requests  method, endpoint, count, total_s, mean_s, p50_s, p95_s, p99_s, max_s, errors, error_rate, bytes,
                  time_share; sums of upstream_s, runtime_s, db_s, view_s, gc_s, allocations, queries and
                  cached_queries; db_mean_s, view_mean_s, gc_mean_s, allocations_per_request, queries_per_request,
                  max_queries
        queries   query, count, total_s, mean_s, percentiles, max_s, lock_s, rows_sent, rows_examined, table, action,
                  caller
        calls     name, calls, errors, seconds, calls_share, time_share
        profile   name, file; self_samples, self_share and self_weight in the frame itself; total_* with all it calls
        timeline  tid, thread_name, running_s, wants_gvl_s, waiting_s, sleeping_s, gc_s; waits (for the GVL),
                  wait_p50_s, wait_p99_s, wait_max_s
        timings   name, mean_s, stddev_s, iterations, per_second, total_s, percentiles, max_s, errors
        series    pid, command, role, cpu_cores, system_cores, wait_cores, rss_first_bytes, rss_last_bytes,
                  rss_max_bytes, rss_growth_bytes
        """
        return self._table

    @cached_property
    def _table(self) -> "pd.DataFrame":
        return to_pandas(self._capture.rows)

    @property
    def events(self) -> "pd.DataFrame":
        """Every event, with those of these columns that the capture has. The files are read again on first use.

        requests  time (the end), method, endpoint, uri, status, bytes, latency_s, upstream_s, db_s, view_s, gc_s,
                  allocations, queries, client, request_id, pid
        queries   event, time, duration_s, query, table, pid, lock_s, holder_pid
        calls     name, calls, errors, seconds, tid, time, errno, path, result
        profile   time_s, tid, thread_name, name and file (the running frame), stack (root first), samples, weight
        timeline  tid, thread_name, state, start_s, end_s, duration_s
        timings   as `table`
        series    time, pid (NA for the host), command, the CPU's user_share, system_share and idle_share, cpu_cores,
                  rss_bytes, and whatever else the tool reports
        """
        return self._events

    @cached_property
    def _events(self) -> "pd.DataFrame":
        return read_events([self._capture])

    @property
    def blame(self) -> "pd.DataFrame":
        """Of a timeline: who held the lock while each thread wanted it.

        Columns: victim_tid, victim_name, holder_tid, holder_name, seconds.
        """
        return self._find_extra("blame", "a timeline")

    @property
    def paths(self) -> "pd.DataFrame":
        """Of a raw strace or ltrace: the paths behind the busiest calls. Columns: name, path, errno, calls."""
        return self._find_extra("paths", "a raw strace or ltrace")

    @property
    def queries(self) -> "pd.DataFrame":
        """Of a Rails log with SQL: each statement without its values, for each action and calling line.

        Columns: method, endpoint, shape, caller, count, cached, total_s, mean_s, requests, repeats_per_request,
        most_in_request.
        """
        return self._find_extra("queries", "a Rails log at the level debug")

    @property
    def templates(self) -> "pd.DataFrame":
        """Of a Rails log: the slowest templates of each action.

        Columns: method, endpoint, template, renders, requests, total_s, mean_s.
        """
        return self._find_extra("templates", "a Rails log with its `Rendered` lines")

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
        selection = parse_selection(since, until, endpoint, thread, pid, fields)
        return Trace(narrow_captures([self._capture], selection)[0]) if selection.aspects else self

    def by(self, what: Literal["app", "gem", "layer"]) -> "pd.DataFrame":
        """Of a profile: its cost by the application's own frames, by gem, or by layer.

        app         name, path, line, layer, total_share (with all that it calls), own_share (less your other
                    methods), is_wrapper
        gem, layer  that name, share, samples, weight
        """
        return to_pandas(profile.rank_costs(self._require_profile(), what))

    def callers(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: the frames that call this one, costliest first. `file` tells apart frames of one name.

        Columns: name, file, samples, weight, share (of the whole profile).
        """
        return to_pandas(profile.rank_callers(self._require_profile(), frame, file))

    def callees(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: the frames that this one calls, costliest first. The columns are those of `callers`."""
        return to_pandas(profile.rank_callees(self._require_profile(), frame, file))

    def hot_lines(self, frame: str, *, file: str | None = None) -> "pd.DataFrame":
        """Of a profile: this frame's lines, costliest first.

        Columns: file, line, self_samples, total_samples, self_share, total_share.
        """
        return to_pandas(profile.rank_lines(self._require_profile(), frame, file))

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

    def _require_profile(self) -> Summary:
        if "frames" not in self._capture.summary.tables:
            raise UsageError(f"{self._capture.name}: this {self._capture.title} has no frames. Load a profile.")
        return self._capture.summary

    def _find_extra(self, name: str, needs: str) -> "pd.DataFrame":
        extra = next((each for each in self._capture.extras if each.name == name), None)
        if extra is None or extra.rows is None:
            why = " ".join([f"That takes {needs}.", *(self._capture.notes if extra else ())])
            raise UsageError(f"{self._capture.name}: this {self._capture.title} gives no {name}. {why}")
        return to_pandas(extra.rows)

    def _build_page(self) -> list[Block]:
        """A notebook keeps what it shows and gets handed round, so query strings and skipped lines stay out."""
        capture = self._capture.shareable()
        page = summary_page.build_page(capture, capture.rows, top=10)
        return [*page, *summary_page.list_warnings(self._capture.warnings())]
