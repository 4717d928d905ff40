"""Drafts a `rubyperf.toml` for an incident, and runs it, so that what the notebook says of it is true."""

import json
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.secrets import masked
from rubyperf_analysis.comparing.model import Change, Policy
from rubyperf_analysis.diagnosis.findings import diagnosis_of
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.gate import engine
from rubyperf_analysis.gate.check import check_of
from rubyperf_analysis.gate.outcome import Status
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import arguments
from rubyperf_analysis.outputs.arguments import Home, plain

_HEADROOM = 1.5
"""Room for noise above a healthy figure, which still fails a doubling."""

Keys = dict[str, object]


@dataclass(frozen=True)
class Tried:
    lines: list[str]
    """One `[[check]]`."""
    status: Status
    why: str
    """Of an error."""


@dataclass(frozen=True)
class Suggestion:
    now: list[Tried]
    earlier: list[Tried]
    """The same checks on the earlier captures, but for those that have them as their baseline."""
    left_out: list[str]


def suggest(incident: Incident, home: Home) -> Suggestion:
    found, policy = Suggestion([], [], []), incident.policy
    changes = incident.comparison.changes if incident.comparison else ()
    for capture in incident.captures:
        change = next((each for each in changes if each.after is capture), None)
        why = (
            f"{capture.name}: it gives no figure or finding to hold it to, or only rows whose names hold query strings."
        )
        for rules in _drafts(capture, change, policy, home):
            tried = _tried(capture, rules, home)
            if tried.status == "error":
                why = tried.why
                continue
            found.now.append(tried)
            if change and "baseline" not in rules:
                per = {"per": plain(policy.per[0])} if policy.per and "per" in rules else {}
                earlier = _tried(change.before, rules | per, home)
                found.earlier.extend([] if earlier.status == "error" else [earlier])
            break
        else:
            found.left_out.append(why)
    return found


def _drafts(capture: Capture, change: Change | None, policy: Policy, home: Home) -> Iterator[Keys]:
    """The fullest first. A capture may be unable to bear one part of it."""
    present = [each.id for each in diagnosis_of(capture).findings]
    is_worse = change is not None and change.verdict in ("worse", "mixed")
    if change:
        # Only what the healthy side is free of can be forbidden, or the gate would never pass.
        healthy, other = (change.before, capture) if is_worse else (capture, change.before)
        free = diagnosis_of(healthy).ruled_out
        ids = sorted(free & {each.id for each in diagnosis_of(other).findings} or free & diagnosis_of(other).ruled_out)
    else:
        ids = sorted(present or diagnosis_of(capture).ruled_out)
    forbid: Keys = {"forbid": ids} if ids else {}
    if change and is_worse:
        limits = {"baseline": _one_or_all(home.paths(change.before)), **arguments.tolerances(policy)}
        limits |= arguments.operations(policy, capture)
    else:
        # A budget drawn from a capture of the problem would allow the problem.
        limits = {} if present and not change else _budgets(capture, change, policy)
    drafts = [forbid | limits, forbid, limits] if forbid and limits else [forbid | limits]
    yield from filter(None, drafts)


def _budgets(capture: Capture, change: Change | None, policy: Policy) -> Keys:
    per = policy.per if capture.kind.takes_per else None
    now = _headlines(capture, per[1] if per else 1)
    was = _headlines(change.before, per[0] if per else 1) if change and change.verdict == "better" else {}
    limits = {key: _limit(key, value, was.get(key, 0), capture, bool(per)) for key, value in now.items() if value}
    if not limits:
        return {}
    if per:
        return {"max": limits} | arguments.operations(policy, capture) | {"per": plain(per[1])}
    is_summed = any(capture.kind.metric(key.rpartition(".")[2]).over_runs == "sum" for key in limits)
    is_repeated = len(capture.runs) > 1 or (change and len(change.before.runs) > 1)
    return {"max": limits} | ({"per": 1, "operation": "run"} if is_summed and is_repeated else {})


def _headlines(capture: Capture, operations: float) -> dict[str, float]:
    """The figures to budget, for each operation of one run. A budget must not have to name a secret."""
    divisors = {"sum": operations * len(capture.runs), "mean": operations, None: 1}
    return {
        key: value / divisors[capture.kind.metric(key.rpartition(".")[2]).over_runs]
        for key, value in capture.kind.headline.figures(capture.summary).items()
        if masked(key) == key
    }


def _limit(key: str, now: float, was: float, capture: Capture, per_operation: bool) -> float | str:
    """After a fix, midway between the two on a log scale, so that noise passes and a relapse fails."""
    limit = math.sqrt(now * was) if was > now else now * _HEADROOM
    if capture.kind.headline.is_steady:
        limit = min(limit, now * _HEADROOM)
    if key.endswith("_s") and not per_operation and was <= now:
        limit = max(limit, capture.kind.headline.shortest_limit_s)
    limit = float(f"{limit:.3g}")
    if not key.endswith("_s"):
        return plain(limit)
    return f"{plain(limit)}s" if limit >= 1 else f"{Decimal(str(limit)).scaleb(3):f}ms"


def _tried(capture: Capture, rules: Keys, home: Home) -> Tried:
    keys = {"trace": _one_or_all(home.paths(capture)), **arguments.reading(capture), **rules}
    lines = ["[[check]]", *(f"{name} = {_toml(value)}" for name, value in keys.items())]
    try:
        # What is judged is the text that the user gets.
        (table,) = tomllib.loads("\n".join(lines).encode().decode())["check"]
        outcome = engine.run(check_of(table, home.folder))
    except UnicodeEncodeError:
        return Tried(lines, "error", f"{capture.name}: its name is not UTF-8, so TOML cannot hold it.")
    except RubyperfError as error:
        return Tried(lines, "error", str(error))
    return Tried(lines, outcome.status, " ".join(outcome.sentences("error")))


def _one_or_all(paths: list[str]) -> str | list[str]:
    return paths if paths[1:] else paths[0]


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{key if key.isascii() and key.isidentifier() else _toml(key)} = {_toml(each)}"
            for key, each in value.items()
        )
        return f"{{ {', '.join(pairs)} }}"
    # JSON's strings, numbers and lists are TOML's too, but TOML forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
