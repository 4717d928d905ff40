"""A capture as Python users hold it."""

from functools import cached_property
from typing import TYPE_CHECKING

from rubyperf_analysis.captures import Capture
from rubyperf_analysis.errors import UsageError
from rubyperf_analysis.findings.base import Finding
from rubyperf_analysis.outputs import summary_page

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


def _to_pandas(frame: "pl.DataFrame") -> "pd.DataFrame":
    from rubyperf_analysis.frames import to_pandas

    return to_pandas(frame)


class Trace:
    """One or more files of one format, added up. Made by `load`."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def kind(self) -> str:
        """`calls`, `profile`, `timeline`, `requests` or `timings`."""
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
        return list(self._capture.diagnosis.findings)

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
        return _to_pandas(self._capture.events())

    @property
    def blame(self) -> "pd.DataFrame":
        """Of a timeline: who held the lock while each thread wanted it."""
        return self._extra("blame", "timeline")

    @property
    def paths(self) -> "pd.DataFrame":
        """Of a raw strace or ltrace: the paths behind the busiest calls."""
        return self._extra("paths", "calls")

    def _extra(self, name: str, kind: str) -> "pd.DataFrame":
        rows = next((extra.rows for extra in self._capture.extras if extra.name == name), None)
        if rows is None:
            why = " ".join(self._capture.notes) if self.kind == kind else f"That takes a capture of the kind {kind}."
            raise UsageError(f"{self._capture.name}: this {self._capture.title} gives no {name}. {why}")
        return _to_pandas(rows)

    def __repr__(self) -> str:
        from rubyperf_analysis.outputs.terminal import as_text

        page = summary_page.page(self._capture, self._capture.rows, top=10)
        return as_text([*page, *summary_page.warnings(self.warnings)])
