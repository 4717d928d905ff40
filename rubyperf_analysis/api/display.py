"""What shows itself in a terminal and in Jupyter: findings, and the base of every object that has a page."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rubyperf_analysis.common import findings as base
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph


def _render_html(blocks: Sequence[Block]) -> str:
    from rubyperf_analysis.outputs.html import as_html  # Jinja and Rich are slow to import.

    return as_html(blocks)


class Displayed(ABC):
    @abstractmethod
    def _build_page(self) -> list[Block]: ...

    def __repr__(self) -> str:
        from rubyperf_analysis.outputs.terminal import as_text

        return as_text(self._build_page())

    def _repr_html_(self) -> str:
        return _render_html(self._build_page())


@dataclass(frozen=True)
class Finding(base.Finding):
    """A named cause. Its texts are plain sentences; commands in them stand between backticks."""

    def _repr_html_(self) -> str:
        return _render_html([self])


class Findings(list[Finding]):
    """A list that shows itself in Jupyter."""

    def __init__(self, findings: Iterable[base.Finding] = ()) -> None:
        super().__init__(Finding(**vars(each)) for each in findings)

    def _repr_html_(self) -> str:
        return _render_html(self or [Paragraph("No findings.")])


class FindingsByFate(dict[str, list[Finding]]):
    """A dict that shows itself in Jupyter."""

    def _repr_html_(self) -> str:
        blocks: list[Block] = []
        for fate, findings in self.items():
            blocks += [Heading(fate.capitalize()), *findings] if findings else []
        return _render_html(blocks or [Paragraph("No findings on either side.")])
