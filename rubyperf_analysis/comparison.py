"""A comparison as Python users hold it."""

from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.comparing.model import Result, Verdict
from rubyperf_analysis.findings.base import Finding
from rubyperf_analysis.outputs import comparison_page, summary_page

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """What changed between two sides. Made by `compare`."""

    def __init__(self, result: Result) -> None:
        self._result = result

    @property
    def verdict(self) -> Verdict:
        return self._result.verdict

    @property
    def sentence(self) -> str:
        """The verdict with its figures, for a postmortem."""
        return self._result.sentence

    @cached_property
    def table(self) -> "pd.DataFrame":
        """One row for each key and metric, ranked by its part in the change."""
        return self._stacked([change.rows for change in self._result.changes])

    @cached_property
    def overall(self) -> "pd.DataFrame":
        """The same for the capture as a whole."""
        return self._stacked([change.overall for change in self._result.changes])

    @property
    def findings(self) -> dict[str, list[Finding]]:
        """Under `gone`, `new`, `remaining`, and `unverified` for those that the later capture could not show."""
        return {name: list(getattr(self._result, name)) for name in ("gone", "new", "remaining", "unverified")}

    @property
    def warnings(self) -> list[str]:
        return self._result.warnings()

    def _stacked(self, tables: list[pl.DataFrame]) -> "pd.DataFrame":
        from rubyperf_analysis.frames import to_pandas

        if len(tables) > 1:
            formats = (pl.lit(change.after.summary.format).alias("format") for change in self._result.changes)
            tables = [
                table.with_columns(name).select("format", pl.exclude("format"))
                for table, name in zip(tables, formats, strict=True)
            ]
        return to_pandas(pl.concat(tables, how="diagonal_relaxed"))

    def __repr__(self) -> str:
        from rubyperf_analysis.outputs.terminal import as_text

        return as_text([*comparison_page.page(self._result, top=10), *summary_page.warnings(self.warnings)])
