"""An incident as Python users hold it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from rubyperf_analysis.api.comparison import Comparison
from rubyperf_analysis.api.findings import Finding, shown
from rubyperf_analysis.api.trace import Trace
from rubyperf_analysis.comparing.model import Verdict
from rubyperf_analysis.diagnosis import incident
from rubyperf_analysis.explaining import telling
from rubyperf_analysis.explaining.explanation import Explanation
from rubyperf_analysis.loading.gathering import narrowed
from rubyperf_analysis.outputs import explanation_page, summary_page
from rubyperf_analysis.outputs.blocks import Block
from rubyperf_analysis.outputs.html import as_html
from rubyperf_analysis.source.selection import Moment, selection_of

if TYPE_CHECKING:
    import pandas as pd


class Incident:
    """The captures of one service at one time, and what they show together. Made by `incident`."""

    def __init__(self, captures: incident.Incident) -> None:
        self._incident = captures

    @cached_property
    def _explanation(self) -> Explanation:
        """A notebook gets handed round, so secrets stay out."""
        return Explanation(self._incident.shareable())

    @property
    def verdict(self) -> Verdict | None:
        """None without a before."""
        return self.comparison.verdict if self.comparison else None

    @property
    def sentence(self) -> str:
        return telling.sentence(self._explanation)

    @property
    def causes(self) -> list[Finding]:
        """Likeliest first. With a before, only what accounts for the change."""
        return shown(self._explanation.causes)

    @property
    def standing(self) -> list[Finding]:
        """Problems that both sides have."""
        return shown(self._explanation.standing)

    @cached_property
    def breakdown(self) -> "pd.DataFrame":
        """The mean request of each action in parts that add up: `endpoint`, `part`, `mean_s`, and any `before_s`."""
        from rubyperf_analysis.api.dataframes import to_pandas

        return to_pandas(self._explanation.breakdown)

    @cached_property
    def traces(self) -> list[Trace]:
        """One for each format."""
        return list(map(Trace, self._incident.captures))

    @cached_property
    def before(self) -> "Incident | None":
        return Incident(self._incident.before) if self._incident.before else None

    @cached_property
    def comparison(self) -> Comparison | None:
        return Comparison(self._incident) if self._incident.before else None

    @property
    def warnings(self) -> list[str]:
        return self._explanation.warnings()

    def where(
        self,
        *,
        since: Moment | str | None = None,
        until: Moment | str | None = None,
        endpoint: str | None = None,
        thread: str | int | None = None,
        pid: int | None = None,
    ) -> "Incident":
        """As `Trace.where`, for every capture that allows it. The others stay whole, with a warning.

        A time narrows only the later side, since the earlier one is of another time.
        """
        whole = self._incident
        now, was = selection_of(since, until, endpoint, thread, pid), selection_of(None, None, endpoint, thread, None)
        earlier = whole.before.captures if whole.before else ()
        return Incident(
            incident.incident_of(
                narrowed(whole.captures, now) if now.aspects else whole.captures,
                narrowed(earlier, was) if earlier and was.aspects else earlier,
                whole.policy,
            )
        )

    def plot(
        self, chart: str | None = None, *, interactive: bool = False, top: int | None = None, **others: Any
    ) -> Any:
        """Return a matplotlib Figure, or with `interactive` a plotly one.

        cause      The chart that shows the leading cause best. This is the default.
        breakdown  Where the time of each action goes.
        clock      Latency, throughput, CPU and memory on one clock.
        methods    The application's own methods in the profile.
        """
        from rubyperf_analysis.charts import story
        from rubyperf_analysis.charts.catalog import parse_view
        from rubyperf_analysis.outputs.figures import make_figure

        return make_figure(story.named(self._explanation, chart, parse_view(top, **others)), interactive=interactive)

    def _page(self) -> list[Block]:
        warnings = summary_page.warnings(self._explanation.warnings(quoting=False))
        return [*explanation_page.page(self._explanation), *warnings]

    def __repr__(self) -> str:
        from rubyperf_analysis.outputs.terminal import as_text

        return as_text(self._page())

    def _repr_html_(self) -> str:
        return as_html(self._page())
