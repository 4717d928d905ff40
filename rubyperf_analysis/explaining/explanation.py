"""From an incident's captures to its causes: account for the time first, and name a cause second."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import polars as pl

from rubyperf_analysis.causes import (
    cpu_starvation,
    external_wait,
    latency_shift,
    memory_growth,
    n_plus_one,
    slow_query,
)
from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.findings import Finding, worst_first
from rubyperf_analysis.diagnosis.findings import is_same
from rubyperf_analysis.diagnosis.incident import Incident, incident_of
from rubyperf_analysis.explaining import causes, service
from rubyperf_analysis.explaining.account import PARTS, Account, Action, account_of
from rubyperf_analysis.explaining.code import Profiles, profiles_of
from rubyperf_analysis.explaining.movement import Movement, movement_of
from rubyperf_analysis.explaining.roles import roles_of
from rubyperf_analysis.kinds.requests.folding import slug_places
from rubyperf_analysis.loading.gathering import narrowed
from rubyperf_analysis.source.selection import Selection, parse_time

_BREAKDOWN = pl.Schema({"endpoint": pl.String, "part": pl.String, "mean_s": pl.Float64, "before_s": pl.Float64})
_NAMED_BY_ACCOUNT = frozenset(
    {n_plus_one.ID, slow_query.ID, external_wait.ID, latency_shift.ID, *causes.OF_THE_ACCOUNT}
)


@dataclass(frozen=True, eq=False)
class Explanation:
    incident: Incident

    @property
    def verdict(self) -> str | None:
        return self.incident.comparison.verdict if self.incident.comparison else None

    @cached_property
    def _accounts(self) -> tuple[Account | None, Account]:
        now, was = self.incident.captures, self.incident.before.captures if self.incident.before else ()
        shared = {each.summary.format for each in now} & {each.summary.format for each in was}
        roles = [roles_of(side, shared) for side in (was, now)]
        if not was or not roles[1].timed:
            roles[1] = roles_of(now)
        places = (
            slug_places(*(log.summary.tables for each in roles for log in each.timed))
            if roles[1].timed
            else frozenset()
        )
        return account_of(roles[0], places) if was else None, account_of(roles[1], places)

    @property
    def account(self) -> Account:
        return self._accounts[1]

    @cached_property
    def movement(self) -> Movement | None:
        was, now = self._accounts
        return movement_of(was, now) if was else None

    @cached_property
    def profiles(self) -> Profiles | None:
        was, now = self._accounts
        moves = self.movement.moves if self.movement else ()
        traffic = {move.name: move.now.count / now.count * was.count / move.was.count for move in moves if was}
        return profiles_of(was.roles if was else None, now.roles, traffic)

    @cached_property
    def ranking(self) -> causes.Ranking:
        if self.movement is None:
            return causes.Ranking()
        return causes.ranked(self.movement, self.profiles, is_worse=self.verdict in ("worse", "mixed"))

    @cached_property
    def findings(self) -> list[Finding]:
        """What the later side shows by itself, with what only several of its captures together can."""
        together = [
            each
            for each in (service.queueing(self.account), service.starvation(self.account.roles))
            if isinstance(each, Finding)
        ]
        # With the application's own CPU time at hand, a host that only looked starved is settled.
        settled = {each.id for each in together} | (
            {cpu_starvation.ID} if service.has_host(self.account.roles) else set()
        )
        alone = [each for each in self.incident.diagnosis.findings if each.id not in settled]
        kept = (
            each for each in (*together, *alone) if each.confidence == "confirmed" or each.share >= causes.LEAST_SHARE
        )
        return sorted(kept, key=worst_first)

    @cached_property
    def _earlier(self) -> list[Finding]:
        return Explanation(self.incident.before).findings if self.incident.before else []

    def _is_old(self, finding: Finding) -> bool:
        """Pids change between sides."""
        return any(
            was.id == finding.id and (finding.id == memory_growth.ID or is_same(was, finding)) for was in self._earlier
        )

    @cached_property
    def split(self) -> "Explanation | None":
        """Without a before, the logs on either side of a latency shift within them."""
        shift = next((each for each in self.findings if each.id == latency_shift.ID and each.at), None)
        if self.incident.before or shift is None or shift.at is None:
            return None
        at = parse_time(datetime.fromisoformat(shift.at))
        try:
            was, now = (
                narrowed(self.incident.captures, window) for window in (Selection(until=at), Selection(since=at))
            )
        except RubyperfError:
            return None
        was = [each for each in was if not each.ignores_selection and each.kind.size(each.summary)]
        return Explanation(incident_of(now, was, self.incident.policy)) if was else None

    @cached_property
    def causes(self) -> list[Finding]:
        """Likeliest first. With a before, only what accounts for the change."""
        if self.movement is None:
            shift = next((each for each in self.findings if each.id == latency_shift.ID), None)
            named = [replace(each, at=shift.at) for each in self.split.ranking.causes] if self.split and shift else []
            return [*named, *(each for each in self.findings if not _is_told(each, named))]
        named = self.ranking.causes
        new = [each for each in self.findings if not self._is_old(each) and not _is_told(each, named)]
        growing = [self._sure_growth(each, self.movement) for each in new if each.id == memory_growth.ID]
        if self.verdict not in ("worse", "mixed"):
            return [*growing, *named]
        has_account = bool(self.movement.moves)
        others = [
            each for each in new if each.id != memory_growth.ID and not (has_account and each.id in _NAMED_BY_ACCOUNT)
        ]
        if named and has_account:
            return [*named[:1], *growing, *named[1:]]
        # A signature, such as a time zone's stat calls, says more than the frame that grew.
        sure = [each for each in others if each.confidence == "confirmed" and each.id != "hot-frame"]
        return [*sure, *growing, *named, *(each for each in others if each not in sure and not named)]

    def _sure_growth(self, finding: Finding, movement: Movement) -> Finding:
        found = causes.with_keeper(finding, movement, self.profiles)
        before = self.incident.before
        if found is finding or not before or memory_growth.ID not in before.diagnosis.ruled_out:
            return found
        evidence = found.evidence.replace(memory_growth.WARMING_UP, "It did not grow before.")
        return replace(found, confidence="confirmed", evidence=evidence, confirm=None)

    @cached_property
    def standing(self) -> list[Finding]:
        """Problems that both sides have."""
        return [each for each in self.findings if self._is_old(each) and not _is_told(each, self.causes)]

    @cached_property
    def fixed(self) -> list[Finding]:
        """Where the later side is better, what would have been the causes had the sides come in the other order."""
        if self.verdict != "better" or self.incident.before is None:
            return []
        policy = self.incident.policy
        backwards = replace(policy, per=(policy.per[1], policy.per[0]) if policy.per else None)
        return Explanation(incident_of(self.incident.before.captures, self.incident.captures, backwards)).causes

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        """One row for each action and part. The actions that added most time come first, or else the costliest."""
        if self.split:
            return self.split.breakdown
        was, now = self._accounts
        sides = [_parts(side) if side else {} for side in (was, now)]
        # A part that only one side can tell would seem to have appeared.
        if (
            was
            and sides[0]
            and any(("wait" in parts) != ("wait" in sides[0].get(name, parts)) for name, parts in sides[1].items())
        ):
            sides = [_parts(side, with_waits=False) for side in (was, now)]
        moved = [move.name for move in self.movement.slower] if self.movement else []
        rows = [
            (
                name,
                part,
                round(sides[1][name][part], 9),
                None if (before := sides[0].get(name, {}).get(part)) is None else round(before, 9),
            )
            for name in dict.fromkeys((*moved, *now.actions))
            for part in PARTS
            if part in sides[1][name]
        ]
        table = pl.DataFrame(rows, _BREAKDOWN, orient="row")
        return table if was else table.drop("before_s")

    def warnings(self, *, quoting: bool = True) -> list[str]:
        unmatched = (side.outside.warning for side in self._accounts if side)
        return [*self.incident.warnings(quoting=quoting), *filter(None, unmatched)]


def _is_told(finding: Finding, named: Sequence[Finding]) -> bool:
    return any(
        each.id == finding.id and (finding.subject in each.subject or finding.subject in each.evidence)
        for each in named
    )


def _parts(account: Account, *, with_waits: bool = True) -> dict[str, dict[str, float]]:
    profiles = profiles_of(None, account.roles, {}) if with_waits else None
    waits = profiles.waits() if profiles and profiles.sees_waiting else {}
    return {name: _parts_of(action, account, waits.get(name)) for name, action in account.actions.items()}


def _parts_of(action: Action, account: Account, waiting: float | None) -> dict[str, float]:
    parts, outside = dict(action.parts), account.outside
    if waiting is not None:
        parts["wait"] = min(waiting * (parts["app"] + parts.get("view", 0)), parts["app"] + parts.get("view", 0))
        # A helper may wait in the middle of a template.
        if parts["wait"] > parts["app"]:
            parts["view"] -= parts["wait"] - parts["app"]
        parts["app"] = max(parts["app"] - parts["wait"], 0)
    if action.is_job:
        return parts
    if not account.roles.logs:
        return parts | action.before_it
    known = {"client": outside.client_s, "queue": outside.by_action.get(action.name, outside.queue_s)}
    return parts | {name: seconds for name, seconds in known.items() if seconds is not None}
