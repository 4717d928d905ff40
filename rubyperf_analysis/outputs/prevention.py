"""What would catch the incident next time: the rules of a gate, drawn from the healthy time, or an alert.

Nothing here reads a capture again, so a report can afford it. `gate.suggestion` runs the rules.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property

import polars as pl

from rubyperf_analysis.causes import CAUSES, error_wave, memory_growth
from rubyperf_analysis.causes.base import Stage
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import END
from rubyperf_analysis.incidents.period import Period
from rubyperf_analysis.incidents.recording import Recording
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs.arguments import as_toml, drop_zero_fraction
from rubyperf_analysis.outputs.blocks import Block, Grid, Paragraph

HEADROOM = 1.5
"""Room above a healthy count, or above a figure with no incident to go by. It still fails a doubling."""
_TIME_HEADROOM = 2.0
"""Room above a healthy time of requests, which also follows the machine."""
_LEAST_RISE = 1.25
"""A figure that rose less leaves no room for noise on either side of a limit."""
_FEWEST_REQUESTS, _FEWEST_FOR_P95 = 5, 20
"""On each side. Among fewer than twenty, the p95 is the one slowest request."""
NO_HEALTHY_TIME = "There is no healthy time to draw a budget from, or to show that the gate can pass."
_ACTIONS_TRIED = 3
_ALERTS_ALSO_GATED = (error_wave.ID, memory_growth.ID)
"""These causes have an alert, but a build may bring them about too."""
_FLOORS = {"seconds": 0.0025, "share": 0.005, "count": 1.0}
"""A healthy figure counts as at least this, since a limit of zero, or of a log's rounding, would fail by chance."""

_SECONDS = pl.col("seconds")
_FIGURES = {
    "queries_per_request": pl.mean("queries"),
    "allocations_per_request": pl.mean("allocations"),
    "db_mean_s": pl.col("db_logged_s").sum() / pl.len(),
    "mean_s": _SECONDS.mean(),
    "p50_s": _SECONDS.median(),
    "p95_s": pl.when(pl.len() >= _FEWEST_FOR_P95).then(_SECONDS.quantile(0.95, "equiprobable")),
    "error_rate": pl.col("failed").mean(),
}


@dataclass(frozen=True, eq=False)
class Side:
    """What a gate is to pass, or to fail."""

    name: str
    incident: Incident
    recording: Recording
    operations: float | None
    operation: str
    """How many operations a run has, and what one is called."""
    window: dict[str, datetime] = field(default_factory=dict)
    """`since` and `until`, where it is only a part of its captures."""

    def find_twin(self, capture: Capture) -> Capture | None:
        """Its capture of the same format."""
        return next((each for each in self.incident.captures if each.summary.format == capture.summary.format), None)

    def select_requests(self, stream: str) -> pl.LazyFrame:
        """Those that end within the window, as `since` and `until` cut a log."""
        end = pl.col("time").dt.epoch("us") / 1e6 + pl.col("latency_s")
        rows = self.recording.table.rows.filter("finished", stream=stream)
        for bound, moment in self.window.items():
            rows = rows.filter(end >= moment.timestamp() if bound == "since" else end < moment.timestamp())
        return rows


@dataclass(frozen=True)
class Budget:
    capture: Capture
    key: str
    limit: float
    healthy: float
    faulty: float | None

    @property
    def written(self) -> float | str:
        limit = drop_zero_fraction(self.limit)
        if not self.key.endswith("_s"):
            return limit
        return f"{limit}s" if limit >= 1 else f"{Decimal(str(limit)).scaleb(3):f}ms"


@dataclass(frozen=True, eq=False)
class Prevention:
    healthy: Side | None
    faulty: Side | None
    causes: Sequence[Finding]
    """Those that a gate is to catch."""
    alerts: Sequence[Finding]
    """Those that come of how the service is run or used."""
    case: Case | None = None
    """The faulty side's requests beside the healthy side's."""

    @property
    def needs_gate(self) -> bool:
        return bool(self.causes) or not self.alerts

    @cached_property
    def budgets(self) -> list[Budget]:
        """On the figures that moved, for the action that was hit. In health, on each capture's main figure."""
        if not self.healthy:
            return []
        if self.case and self.faulty:
            by_action = (
                _budget_requests(self.case, action, log, self.healthy, self.faulty)
                for action in _list_hit_actions(self.case, [*self.causes, *self.alerts])
                for log in _list_logs(self.case, self.healthy, self.faulty)
            )
            if (found := next(filter(None, by_action), [])) or self.healthy.window:
                return found
        captures = self.healthy.incident.captures
        main = [each for each in captures if each.kind.is_user_facing and not self.faulty]
        return [budget for each in main or captures for budget in _budget_headline(each, self.healthy, self.faulty)]


def plan_prevention(explanation: Explanation) -> Prevention:
    incident, (was, now), lead = explanation.incident, explanation.recordings, explanation.lead
    per, operation = incident.policy.per or (None, None), incident.policy.operation
    later = Side("these captures", incident, now, per[1], operation)
    if incident.before and was and explanation.verdict == "better":
        faulty = Side("the captures before the fix", incident.before, was, per[0], operation)
        case = Case(Period(was, lead.case.now.stream), Period(now, lead.case.now.stream))
        healthy = replace(later, name="the captures after the fix")
        return _plan_for_causes(
            explanation, healthy, faulty, explanation.fixed or incident.fates.findings()["gone"], case
        )
    faulty = replace(later, name="the incident")
    if episode := lead.case.now.within:
        bounds = {"since": math.floor(episode.start), "until": math.ceil(episode.end) + 1}
        window = {name: now.moment(at) for name, at in bounds.items() if name == "since" or not episode.goes_on}
        faulty = replace(faulty, window=window)
    if incident.before and was and (explanation.is_worse or explanation.causes):
        healthy = Side("the earlier captures", incident.before, was, per[0], operation)
        return _plan_for_causes(explanation, healthy, faulty, explanation.causes, lead.case)
    if episode and not incident.before:
        quiet = replace(later, name="the quiet time", window=_find_quiet_window(explanation))
        return _plan_for_causes(explanation, quiet if quiet.window else None, faulty, explanation.causes, lead.case)
    if explanation.causes:
        return _plan_for_causes(explanation, None, later, explanation.causes, None)
    return Prevention(later, None, (), ())


def _plan_for_causes(
    explanation: Explanation, healthy: Side | None, faulty: Side, causes: Sequence[Finding], case: Case | None
) -> Prevention:
    """Sort the confirmed causes, and the first even if it is only suspected, into those for a gate and for an alert."""
    first: dict[str, Finding] = {}
    for cause in (*causes[:1], *(each for each in causes if each.confidence == "confirmed")):
        first.setdefault(cause.id, cause)
    outside = {each.cause.id for each in explanation.lead.ranking.awards if each.claim.stage == Stage.ORIGIN}
    alerts = [each for name, each in first.items() if CAUSES[name].alert or name in outside]
    has_requests = case and case.rows.height and not any(each.is_saved for each in faulty.incident.captures)
    # With --before, the sides may be two builds, so even a setting such as a pool's size is one for a gate.
    are_builds = healthy and explanation.incident.before
    gated = [each for each in first.values() if each not in alerts or are_builds or each.id in _ALERTS_ALSO_GATED]
    return Prevention(healthy, faulty, gated, alerts, case if has_requests else None)


def _find_quiet_window(explanation: Explanation) -> dict[str, datetime]:
    """The stretch between episodes that has the most requests, since a check takes only one."""
    recording, stream = explanation.recording, explanation.lead.case.now.stream
    rows = recording.served(stream)
    episodes = [each.episode for each in explanation.accounts if each.episode and each.episode.stream == stream]
    # An episode's last requests end after it does.
    spans = [(each.start, max(each.end, rows.select(END.filter(each.rows).max()).item() or 0)) for each in episodes]
    gaps = [
        (since, min((math.floor(start) for start, end in spans if end > since), default=math.inf))
        for since in (-math.inf, *(math.ceil(end) + 1 for _, end in spans))
    ]
    count, (since, until) = max((rows.select(END.is_between(*gap).sum()).item(), gap) for gap in gaps)
    bounds = {"since": since, "until": until} if count >= _FEWEST_REQUESTS else {}
    return {name: recording.moment(at) for name, at in bounds.items() if math.isfinite(at)}


def _list_hit_actions(case: Case, causes: Sequence[Finding]) -> list[str]:
    """The rows to try a budget on, with "" for all requests. A bystander's row may have moved by chance."""
    named = [name for each in causes for name in each.subject.split(", ")]
    named += [each.value for each in case.slices if each.field == "endpoint"]
    if hit := [name for name in dict.fromkeys(named) if name in case.actions_before]:
        names = [*hit[:_ACTIONS_TRIED], ""]
    else:
        names = ["", *(each.name for each in case.slowdowns[:_ACTIONS_TRIED])]
    return [name for name in names if mask_secrets(name) == name]


def _find_stream(log: Capture) -> str | None:
    return get_format(log.summary.format).stream


def _list_logs(case: Case, healthy: Side, faulty: Side) -> list[Capture]:
    """The application's own log comes first, since that is the one that a test run writes."""
    streams = ("jobs",) if case.now.stream == "job" else ("application", "proxy", None)
    logs = [each for each in healthy.recording.of_kind("requests") if faulty.find_twin(each) and not each.is_saved]
    return [each for stream in streams for each in logs if _find_stream(each) == stream]


def _budget_requests(case: Case, action: str, log: Capture, healthy: Side, faulty: Side) -> list[Budget]:
    """A count if one rose, because counts are steady, and the time or the error rate that rose most."""
    if action and log.rows.filter(pl.any_horizontal(name == action for name in log.kind.row_names)).is_empty():
        return []
    stream, prefix = _find_stream(log), f"{action}." if action else ""
    seconds = "action_s" if stream == "application" else "latency_s"
    is_own = pl.col("route" if stream == "proxy" else "endpoint") == action if action else pl.lit(True)
    was, now = (
        side.select_requests(case.now.stream)
        .filter(is_own, pl.col(seconds).is_not_null())
        .with_columns(seconds=seconds)
        .select(pl.len(), **_FIGURES)
        .collect()
        .row(0, named=True)
        for side in (healthy, faulty)
    )
    if min(was["len"], now["len"]) < _FEWEST_REQUESTS:
        return []

    def measure_rise(name: str) -> float:
        if was[name] is None or now[name] is None or not log.rows[name].count():
            return 0.0
        return float(now[name] / max(was[name], _FLOORS[units.unit_of(name)]))

    # Ruby counts allocations for the whole process, so a request that only waits gains those of other threads.
    allocates = any(each.name == action and each.surely_allocates_more for each in case.slowdowns)
    counts = ["queries_per_request", *(["allocations_per_request"] if allocates else [])]
    is_in_database = 2 * (now["db_mean_s"] - was["db_mean_s"]) > now["mean_s"] - was["mean_s"]
    times = ["p50_s", "mean_s", "p95_s", "error_rate", *(["db_mean_s"] if is_in_database else [])]
    chosen = {next((name for name in counts if measure_rise(name) >= _LEAST_RISE), counts[0]): HEADROOM}
    chosen[max(times, key=measure_rise)] = _TIME_HEADROOM
    budgets = []
    for name, room in chosen.items():
        if (ratio := measure_rise(name)) >= _LEAST_RISE:
            # The limit is at most midway between the sides on a log scale, so that a relapse fails.
            limit = _round_limit(now[name] / ratio * min(room, math.sqrt(ratio)))
            budgets.append(Budget(log, prefix + name, limit, was[name], now[name]))
    return budgets


def _budget_headline(capture: Capture, healthy: Side, faulty: Side | None) -> Iterator[Budget]:
    """Midway between the sides on a log scale, so that noise passes and a relapse fails."""
    twin, headline = faulty.find_twin(capture) if faulty else None, capture.kind.headline
    worse = _measure_headline(twin, faulty) if twin and faulty else {}
    for key, value in _measure_headline(capture, healthy).items():
        if not value or (faulty and worse.get(key, 0) < _LEAST_RISE * value):
            continue
        limit = math.sqrt(value * worse[key]) if faulty else value * HEADROOM
        if headline.is_steady:
            limit = min(limit, value * HEADROOM)
        if key.endswith("_s") and not faulty and not (healthy.operations and capture.kind.takes_per):
            limit = max(limit, headline.shortest_limit_s)
        yield Budget(capture, key, _round_limit(limit), value, worse.get(key))


def _round_limit(limit: float) -> float:
    return float(f"{limit:.3g}")


def _measure_headline(capture: Capture, side: Side) -> dict[str, float]:
    """For each operation of one run. A budget must not have to name a secret."""
    operations = side.operations if side.operations and capture.kind.takes_per else 1
    divisors = {"sum": operations * len(capture.runs), "mean": operations, None: 1}
    return {
        key: value / divisors[capture.kind.metric(key.rpartition(".")[2]).over_runs]
        for key, value in capture.kind.headline.figures(capture.summary).items()
        if mask_secrets(key) == key
    }


def list_alerts(plan: Prevention) -> list[Block]:
    def describe_condition(cause: Finding) -> str:
        limits = (f"`{each.key}` is above {units.human(each.key, each.limit)}" for each in plan.budgets)
        return CAUSES[cause.id].alert or " or ".join(limits) or "the action's median time is twice its usual"

    def describe_limit_of_gates(cause: Finding) -> str:
        if cause in plan.causes:
            return "may need production's load, data or settings to show, and CI may lack those"
        return "is no regression of code that a test run would show, so no gate in CI would catch it"

    return [
        Paragraph(f"`{each.id}` {describe_limit_of_gates(each)}. Alert when {describe_condition(each)}.")
        for each in plan.alerts
    ]


def list_budgets(plan: Prevention) -> list[Block]:
    """Each limit, between the two figures that it comes from."""
    if not (plan.healthy and plan.faulty and plan.budgets):
        return []
    values: list[tuple[object, ...]] = [(each.key, each.healthy, each.limit, each.faulty) for each in plan.budgets]
    cells = [[make_printable(units.human(str(row[0]), value)) for value in row] for row in values]
    labels = ["budget", f"in {plan.healthy.name}", "max", f"in {plan.faulty.name}"]
    return [Grid("", labels, [False, True, True, True], cells, values)]


def list_rules(explanation: Explanation) -> list[Block]:
    """For a page that cannot run the gate, and so names only rules that the figures at hand bear out."""
    plan = plan_prevention(explanation)
    if not (plan.faulty and plan.needs_gate):
        return list_alerts(plan)
    rules, seen = list_budgets(plan), {each.id for each in plan.faulty.incident.diagnosis.findings}
    free = plan.healthy.incident.diagnosis.ruled_out if plan.healthy else seen
    if ids := [each.id for each in plan.causes if each.id in seen & free]:
        health = f"It passes on {plan.healthy.name}." if plan.healthy else NO_HEALTHY_TIME
        rules.append(Paragraph(f"`forbid = {as_toml(ids)}` fails on {plan.faulty.name}. {health}"))
    lead = Paragraph("These rules catch it in a gate. `rubyperf notebook` writes its `rubyperf.toml`, and runs it.")
    return [lead, *rules, *list_alerts(plan)] if rules else list_alerts(plan)
