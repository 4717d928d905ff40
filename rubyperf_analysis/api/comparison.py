"""A comparison as Python users hold it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.api.dataframes import to_pandas
from rubyperf_analysis.api.display import Displayed, Finding, Findings, FindingsByFate
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.results import Verdict, sort_by_verdict
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.outputs import comparison_page, summary_page
from rubyperf_analysis.outputs.blocks import Block

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Displayed):
    """What changed between two sides. Made by `compare`."""

    def __init__(self, incident: Incident) -> None:
        assert incident.comparison
        self._incident, self._result = incident, incident.comparison

    @property
    def verdict(self) -> Verdict:
        return self._result.verdict

    @property
    def sentence(self) -> str:
        """The verdict with its figures, for a postmortem."""
        return self._result.sentence

    @property
    def table(self) -> "pd.DataFrame":
        """One row for each key and metric, ranked by its part in the change.

        Columns: the kind's key (such as method and endpoint), metric, before, after, ratio (after / before), ratio_low
        and ratio_high (its 95% interval), verdict, negligible, change_share (its part in the whole change).
        """
        return self._table

    @cached_property
    def _table(self) -> "pd.DataFrame":
        return self._stack_tables([change.rows for change in self._result.changes])

    @property
    def overall(self) -> "pd.DataFrame":
        """The columns of `table`, for the capture as a whole."""
        return self._stack_tables([change.overall for change in self._result.changes])

    @property
    def findings(self) -> dict[str, list[Finding]]:
        """Under `gone`, `new`, `remaining`, and `unverified` for those that the later capture could not show."""
        return FindingsByFate({fate: Findings(found) for fate, found in self._incident.fates.findings().items()})

    @property
    def warnings(self) -> list[str]:
        return self._result.warnings()

    def plot(
        self,
        chart: str | None = None,
        *,
        interactive: bool = False,
        top: int | None = None,
        window: tuple[float | str, float | str] | None = None,
        endpoint: str | None = None,
        format: str | None = None,
        focus: str | None = None,
        limit: str | float | None = None,
        **others: object,
    ) -> Any:
        """As `Trace.plot`, before and after. Every kind also has `change`: each row's ratio with its interval.

        Of mixed folders, `format` picks the pair to draw. The default is one that bears the verdict out.
        """
        from rubyperf_analysis.charts.catalog import choose_drawing, parse_view
        from rubyperf_analysis.outputs.figures import make_figure

        changes = sort_by_verdict(self._result.changes, self.verdict)
        formats = [change.after.summary.format for change in changes]
        if format not in (None, *formats):
            raise UsageError(f"No captures of the format {format!r} were compared. Choose from {', '.join(formats)}.")
        chosen = [change for change in changes if format in (None, change.after.summary.format)]
        view = parse_view(top, window, endpoint, focus, limit, **others)
        return make_figure(choose_drawing(chosen, chart, view), interactive=interactive)

    def _stack_tables(self, tables: list[pl.DataFrame]) -> "pd.DataFrame":
        if len(tables) > 1:
            pairs = zip(tables, self._result.changes, strict=True)
            tables = [
                table.select(pl.lit(each.after.summary.format).alias("format"), pl.all()) for table, each in pairs
            ]
        return to_pandas(pl.concat(tables, how="diagonal_relaxed"))

    def _build_page(self) -> list[Block]:
        warnings = summary_page.list_warnings(self._result.warnings())
        return [*comparison_page.build_page(self._incident, top=10), *warnings]
