"""Findings as Python users hold them: they show themselves in Jupyter."""

from collections.abc import Iterable
from dataclasses import dataclass

from rubyperf_analysis.common import findings as base
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph
from rubyperf_analysis.outputs.html import as_html


@dataclass(frozen=True)
class Finding(base.Finding):
    """A named cause. Its texts are plain sentences; commands in them stand between backticks."""

    def _repr_html_(self) -> str:
        return as_html([self])


class Findings(list[Finding]):
    """A list that shows itself in Jupyter."""

    def _repr_html_(self) -> str:
        return as_html(self or [Paragraph("No findings.")])


class FindingsByFate(dict[str, list[Finding]]):
    """A dict that shows itself in Jupyter."""

    def _repr_html_(self) -> str:
        blocks: list[Block] = []
        for fate, findings in self.items():
            blocks += [Heading(fate.capitalize()), *findings] if findings else []
        return as_html(blocks or [Paragraph("No findings on either side.")])


def shown(findings: Iterable[base.Finding]) -> list[Finding]:
    return Findings(Finding(**vars(each)) for each in findings)
