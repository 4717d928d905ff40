"""Drafts a `rubyperf.toml` for an incident, and runs it on both sides, so that what the notebook says of it is true."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.gate import engine
from rubyperf_analysis.gate.check import parse_check
from rubyperf_analysis.gate.outcome import Status
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import arguments
from rubyperf_analysis.outputs.arguments import OutputPlace, as_toml, drop_zero_fraction
from rubyperf_analysis.outputs.prevention import Prevention, Side


@dataclass(frozen=True)
class _Draft:
    name: str
    captures: Sequence[Capture]
    """Of either side. They stand for their formats."""
    rules: dict[str, object]


@dataclass(frozen=True)
class _Trial:
    toml: str
    status: Status
    why: str


@dataclass
class Gate:
    """Each check is there twice, with the same rules and the captures of one side."""

    passing: list[str] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """On each rule that was tried, and does not tell the sides apart."""


def suggest_gate(plan: Prevention, place: OutputPlace) -> Gate:
    gate = Gate()
    for alternatives in (*([each] for each in _draft_budgets(plan)), *_draft_forbids(plan)) if plan.needs_gate else ():
        _add_first_that_holds(gate, alternatives, plan, place)
    if plan.healthy and plan.faulty and plan.needs_gate and not gate.failing:
        for draft in _draft_baselines(plan.faulty, place):
            _add_first_that_holds(gate, [draft], replace(plan, healthy=None), place)
    return gate


def _add_first_that_holds(gate: Gate, drafts: Sequence[_Draft], plan: Prevention, place: OutputPlace) -> None:
    """A check holds if it fails on the incident and passes in health. Another gets a remark on why not."""

    def explain(trial: _Trial) -> str:
        """Beside a check that catches the incident, the way to make this one work is of no interest."""
        return "" if gate.failing else trial.why

    remarks = []
    for draft in drafts:
        rules = ", ".join(f"{name} = {as_toml(value)}" for name, value in draft.rules.items())
        bad = _try_on(plan.faulty, draft, place) if plan.faulty else None
        if plan.faulty and bad and bad.status != "failed":
            remarks.append(f"`{rules}` is left out, since it does not fail on {plan.faulty.name}. {explain(bad)}")
            break
        good = _try_on(plan.healthy, draft, place) if plan.healthy else None
        if plan.healthy and good and good.status == "error":
            remarks.append(f"`{rules}` is left out, since it cannot be judged on {plan.healthy.name}. {explain(good)}")
            break
        if plan.healthy and good and good.status != "passed":
            remarks.append(f"`{rules}` does not pass on {plan.healthy.name}, so add it once it does. {good.why}")
            continue
        gate.failing += [bad.toml] if bad else []
        gate.passing += [good.toml] if good else []
        return
    gate.remarks += remarks[:1]


def _draft_forbids(plan: Prevention) -> Iterator[list[_Draft]]:
    if plan.faulty:
        # A cause that only a comparison shows is held by a budget.
        visible = (each for each in plan.causes if CAUSES[each.id].checks or CAUSES[each.id].inspect)
        yield from (list(_draft_ways_to_forbid(each, plan.faulty, plan)) for each in visible)
    elif plan.healthy:
        for capture in dict.fromkeys(each.capture for each in plan.budgets) or plan.healthy.incident.captures:
            if ids := sorted(diagnose_capture(capture).ruled_out):
                yield [_Draft(f"{capture.title}: no known problem", [capture], {"forbid": ids})]


def _draft_ways_to_forbid(cause: Finding, faulty: Side, plan: Prevention) -> Iterator[_Draft]:
    """Everywhere, or else in the one action, since others may have had the same problem all along."""
    captures = faulty.incident.captures
    showing = [each for each in captures if cause.id in (seen.id for seen in diagnose_capture(each).findings)]
    sources = showing or captures
    yield _Draft(f"no {cause.id}", sources, {"forbid": [cause.id]})
    if plan.case and (action := cause.subject.partition(", ")[0]) in plan.case.actions_now:
        yield _Draft(f"no {cause.id} in {action}", sources, {"forbid": [cause.id], "where": {"endpoint": action}})


def _draft_budgets(plan: Prevention) -> Iterator[_Draft]:
    for capture, budgets in groupby(plan.budgets, lambda budget: budget.capture):
        yield _Draft(f"{capture.title}: budget", [capture], {"max": {each.key: each.written for each in budgets}})


def _draft_baselines(faulty: Side, place: OutputPlace) -> Iterator[_Draft]:
    """The last resort, for a change that no single figure holds."""
    comparison, policy = faulty.incident.comparison, faulty.incident.policy
    for change in comparison.changes if comparison else ():
        if change.verdict in ("worse", "mixed"):
            rules = {"baseline": place.name_captures([change.before]), **arguments.list_tolerances(policy)}
            rules |= arguments.list_operations(policy, change.after)
            yield _Draft(f"{change.after.title}: baseline", [change.after], rules)


def _choose_operations(side: Side, draft: _Draft, capture: Capture) -> dict[str, object]:
    """A sum is budgeted for one operation or for one run, so that a longer capture does not break the limit."""
    limits = draft.rules.get("max")
    columns = [key.rpartition(".")[2] for key in limits] if isinstance(limits, dict) else []
    over_runs = {capture.kind.metric(column).over_runs for column in columns} - {None}
    if over_runs and side.operations and capture.kind.takes_per:
        named = {} if side.operation == Policy.operation else {"operation": side.operation}
        return {"per": drop_zero_fraction(side.operations), **named}
    return {"per": 1, "operation": "run"} if "sum" in over_runs and len(capture.runs) > 1 else {}


def _try_on(side: Side, draft: _Draft, place: OutputPlace) -> _Trial:
    captures = list(filter(None, map(side.find_twin, draft.captures)))
    if not captures:
        return _Trial("", "error", f"There is no {draft.captures[0].title} of that time.")
    keys: dict[str, object] = {"name": draft.name, "trace": place.name_captures(captures)}
    for capture in captures:
        keys |= arguments.list_reading_options(capture)
    keys |= {name: moment.isoformat() for name, moment in side.window.items()}
    keys |= draft.rules | _choose_operations(side, draft, captures[0])
    toml = "[[check]]\n" + "".join(f"{name} = {as_toml(value)}\n" for name, value in keys.items())
    try:
        # What is judged is the text that the user gets.
        (table,) = tomllib.loads(toml.encode().decode())["check"]
        outcome = engine.run_check(parse_check(table, place.folder))
    except UnicodeEncodeError:
        return _Trial(toml, "error", f"{captures[0].name}: its name is not UTF-8, so TOML cannot hold it.")
    except RubyperfError as error:
        return _Trial(toml, "error", str(error))
    return _Trial(toml, outcome.status, " ".join(outcome.sentences(outcome.status)))
