"""An incident as Python users hold it."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.api.comparison import Comparison
from rubyperf_analysis.api.dataframes import requests_to_pandas, to_pandas
from rubyperf_analysis.api.display import Displayed, Finding, Findings
from rubyperf_analysis.api.trace import Trace
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.results import Verdict
from rubyperf_analysis.diagnosis import incident, sentences, story, timeline
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.loading.gathering import narrow_captures
from rubyperf_analysis.loading.request_table import build_request_table
from rubyperf_analysis.outputs import explanation_page, summary_page
from rubyperf_analysis.outputs.blocks import Block
from rubyperf_analysis.source.selection import Moment, parse_selection

if TYPE_CHECKING:
    import pandas as pd

_EPISODES = pl.Schema(
    {
        **dict.fromkeys(("start", "end"), pl.Datetime("us", "UTC")),
        **dict.fromkeys(("stream", "signal"), pl.String()),
        **dict.fromkeys(("requests", "hit", "failed"), pl.Int64()),
        "excess_s": pl.Float64(),
        **dict.fromkeys(("slices", "causes"), pl.List(pl.String)),
    }
)


class Incident(Displayed):
    """The captures of one service at one time, and what they show together. Made by `incident`."""

    def __init__(self, captures: incident.Incident, *, show_private: bool = False) -> None:
        self._incident, self._show_private = captures, show_private

    @cached_property
    def _explanation(self) -> Explanation:
        """A notebook gets handed round, so secrets stay out."""
        return Explanation(self._incident if self._show_private else self._incident.shareable(), self._show_private)

    @property
    def verdict(self) -> Verdict | None:
        """None without a before."""
        return self.comparison.verdict if self.comparison else None

    @property
    def sentence(self) -> str:
        return sentences.write_headline(self._explanation).text

    @property
    def summary(self) -> str:
        """What happened and when, to whom, and why."""
        return story.write_summary(self._explanation)

    @property
    def causes(self) -> list[Finding]:
        """Likeliest first: those of the episodes, or of the change since `before`, or else what was wrong all along."""
        return Findings(self._explanation.causes)

    @property
    def standing(self) -> list[Finding]:
        """Problems that were there outside the episodes too, or that both sides have."""
        return Findings(self._explanation.standing)

    @property
    def episodes(self) -> "pd.DataFrame":
        """The stretches of time in which the service was not itself, the costliest first. It is empty in health.

        start, end   `end` is missing if the episode lasts to the end of the logs.
        stream       web or job.
        signal       How it showed: latency, tail, errors, throughput or job delay.
        requests     Those that began in it. `hit` counts the slow or failed among them, and `failed` the failed.
        excess_s     The waiting that it added, over all requests.
        slices       Who was hit, as a list of `field=value`. It is empty if that was everyone.
        causes       A list of ids.
        """
        rows = [
            {
                **dict(zip(("start", "end"), each.times, strict=True)),
                **each.figures,
                "slices": [f"{part.field}={part.value}" for part in each.case.slices],
                "causes": [cause.id for cause in each.causes],
            }
            for each in self._explanation.episodes
        ]
        return to_pandas(pl.DataFrame(rows, _EPISODES))

    @property
    def impact(self) -> "pd.DataFrame":
        """What each episode cost. It is empty in health, and for saved summaries.

        start, end, duration_s   `end` is missing if the episode lasts to the end of the logs.
        stream, requests         web or job, and how many began in the episode.
        slow, failed             A slow one took over twice its action's usual time, and did not fail. Where one
                                 slice has nearly all the harm, the slow and the hit are counted within it.
        usual_slow_share, usual_failed_share   The same shares in the quiet time, or on the earlier side.
        added_s                  The waiting that it added, over all requests.
        clients, clients_hit     How many sent a request, and how many met a slow or failed one.
        accounts, accounts_hit   The same for the values of `account_field`, a tag such as account or user_id.
        """
        return to_pandas(story.measure_impact(self._explanation))

    @property
    def timeline(self) -> "pd.DataFrame":
        """What happened when, from the evidence.

        time, until   In UTC. `until` is the last of several like events that share a row.
        event         onset, first error, deploy, restart, lock taken, lock wait, lock freed, new message, recovery
                      or end of the logs.
        host, text    Where it happened, if that is known, and what.
        count         How often it happened, or how often the message came.
        """
        return to_pandas(timeline.build_timeline(self._explanation))

    @property
    def slices(self) -> "pd.DataFrame":
        """Those who were hit in the costliest episode, beside the rest. It is empty if that was everyone.

        slice, field     A client or a tag's value is a label unless `show_private`. `where` takes either.
        requests         Its requests in the episode, which are `traffic_share` of all.
        harm_share       Its share of the added time and the failures.
        p95_s, slow_share, failed_share, delay_s   `delay_s` is the mean wait of a job in its queue.
        usual_...        The same in the quiet time, or on the earlier side.
        """
        return to_pandas(story.compare_slices(self._explanation))

    @property
    def ruled_out(self) -> "pd.DataFrame":
        """The rivals of the cause: each one's `id`, and the `reason` that rules it out."""
        return to_pandas(story.list_ruled_out(self._explanation))

    @property
    def examples(self) -> "pd.DataFrame":
        """A few requests of the leading cause, to look up in the logs by `request_id`, or by `file` and `line`.

        example   first failure, last failure, slowest, typical, or usual: one of the same action in the quiet time.

        The other columns are those of `requests`.
        """
        return to_pandas(story.pick_examples(self._explanation))

    @property
    def requests(self) -> "pd.DataFrame":
        """One row for each request or job, joined across the logs of every host.

        time         When it began, in UTC.
        request_id, host, pid, endpoint, status, client, error
        latency_s    As the outermost log saw it.
        client_s, queue_s, db_s, view_s, app_s and the other parts add up to `latency_s`. A missing one is unknown.
        file, line   Where it stands in the log.

        Each tag of the log, such as `account`, is a column too.
        """
        return self._requests

    @cached_property
    def _requests(self) -> "pd.DataFrame":
        recording = self._explanation.recording
        is_whole = len(recording.captures) == len(self._incident.captures)
        if any(each.is_saved for each in recording.of_kind("requests")):
            raise UsageError("A saved summary keeps no single requests. Name the logs themselves.")
        return requests_to_pandas(recording.table if is_whole else build_request_table(self._incident.captures))

    @property
    def breakdown(self) -> "pd.DataFrame":
        """The mean request of each action, in parts that add up to its time in the log.

        endpoint   The action. What changed most comes first, or else the costliest.
        part       client, outside, queue, body, db, view, gc, wait or app.
        mean_s     In the costliest episode, or on the later side.
        before_s   In the quiet time around that episode, or on the earlier side. Absent if there is neither.
        """
        return to_pandas(self._explanation.breakdown)

    @cached_property
    def traces(self) -> list[Trace]:
        """One for each format."""
        return list(map(Trace, self._incident.captures))

    @cached_property
    def before(self) -> "Incident | None":
        return Incident(self._incident.before, show_private=self._show_private) if self._incident.before else None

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
        **fields: str | int,
    ) -> "Incident":
        """As `Trace.where`, for every capture that allows it. The others stay whole, with a warning.

        Any field of `requests` selects too, as in `where(host="web2", status=500, account="7")`.
        A time narrows only the later side, since the earlier one is of another time.
        """
        whole = self._incident
        now = parse_selection(since, until, endpoint, thread, pid, fields)
        was = parse_selection(None, None, endpoint, thread, None, fields)
        earlier = whole.before.captures if whole.before else ()
        later = narrow_captures(whole.captures, now) if now.aspects else whole.captures
        before = narrow_captures(earlier, was) if earlier and was.aspects else earlier
        return Incident(incident.build_incident(later, before, whole.policy), show_private=self._show_private)

    def plot(
        self, chart: str | None = None, *, interactive: bool = False, top: int | None = None, **others: Any
    ) -> Any:
        """Return a matplotlib Figure, or with `interactive` a plotly one.

        overview   The whole period: a heatmap of latency, with traffic, failures, CPU and memory. Also named clock.
        who        Those who were hit, beside the rest.
        breakdown  Where the time of each action goes.
        methods    The application's own methods in the profile.
        change     The ratios between the two sides, in the capture that gave the verdict.
        cause      The chart that shows the leading cause best.

        The default is the overview where the logs hold an episode, and otherwise the cause.
        """
        from rubyperf_analysis.charts.catalog import parse_view
        from rubyperf_analysis.charts.story import draw_chart
        from rubyperf_analysis.outputs.figures import make_figure

        return make_figure(draw_chart(self._explanation, chart, parse_view(top, **others)), interactive=interactive)

    def _build_page(self) -> list[Block]:
        warnings = summary_page.list_warnings(self._explanation.warnings(quoting=False))
        return [*explanation_page.build_page(self._explanation), *warnings]
