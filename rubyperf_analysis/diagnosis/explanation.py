"""From an incident's captures to its causes, by four questions: when, who, where and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.causes.base import add_doubt
from rubyperf_analysis.common.findings import Finding, rank_finding
from rubyperf_analysis.diagnosis.accounts import Account, account_all_along, account_change, account_episodes
from rubyperf_analysis.diagnosis.findings import is_same
from rubyperf_analysis.diagnosis.incident import Incident, build_incident
from rubyperf_analysis.diagnosis.ranking import LEAST_SHARE
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.incidents.breakdown import break_down
from rubyperf_analysis.incidents.recording import Recording
from rubyperf_analysis.loading.captures import Capture

LEADING_SHARE = 0.25
"""A sure problem with this much of the requests' time leads, since one capture's share may be of calls or of bytes."""
CAPACITY_SHARE = 0.4
"""A standing problem that takes this much of the time is the suspect of an episode that has no cause of its own."""


@dataclass(frozen=True, eq=False)
class Explanation:
    incident: Incident
    show_private: bool = False
    """Clients, user agents and fields' values stand as they are, and not as labels."""

    @property
    def verdict(self) -> str | None:
        return self.incident.comparison.verdict if self.incident.comparison else None

    @property
    def is_worse(self) -> bool:
        return self.verdict in ("worse", "mixed")

    @cached_property
    def recordings(self) -> tuple[Recording | None, Recording]:
        """The earlier side, if any, and the later. A request must be measured by the same sort of log on both."""
        now, was = self.incident.captures, self.incident.before.captures if self.incident.before else ()
        shared = {_get_stream(each) for each in now} & {_get_stream(each) for each in was} - {None}
        if shared & {"application", "proxy", "jobs"}:
            was, now = (tuple(each for each in side if _get_stream(each) in (*shared, None)) for side in (was, now))
        return Recording(was) if was else None, Recording(now)

    @property
    def recording(self) -> Recording:
        return self.recordings[1]

    @cached_property
    def accounts(self) -> list[Account]:
        """One for each episode, or with a before for each stream. The web's come first, the costliest first."""
        was, now = self.recordings
        if was is None:
            found = account_episodes(now, self.show_private)
            return sorted(found, key=lambda each: (each.case.now.stream != "web", -each.harm))
        found = account_change(was, now, self.show_private, is_worse=self.is_worse)
        return sorted(found, key=lambda each: (not each.causes, each.case.now.stream != "web", -each.harm))

    @property
    def episodes(self) -> list[Account]:
        """Empty in health. With a before, all of the later side may be one."""

        def is_change(account: Account) -> bool:
            has_cause = any(award.harm for award in account.ranking.awards)
            return account.harm > 0 and (has_cause or (self.is_worse and account is self.lead))

        return [each for each in self.accounts if each.episode and (each.case.now.within or is_change(each))]

    @cached_property
    def all_along(self) -> list[Account]:
        episodes = [each.case.now.within for each in self.accounts if each.case.now.within]
        return account_all_along(self.recording, episodes, self.show_private)

    @property
    def lead(self) -> Account:
        """The account that the headline tells."""
        return (self.accounts or self.all_along)[0]

    @cached_property
    def findings(self) -> list[Finding]:
        """What the later side shows with no reference."""
        return _find_problems(self.incident, self.all_along)

    @cached_property
    def _earlier_findings(self) -> list[Finding]:
        before, was = self.incident.before, self.recordings[0]
        return _find_problems(before, account_all_along(was, [], self.show_private)) if before and was else []

    def _is_old(self, finding: Finding) -> bool:
        is_about_pids = finding.id in CAUSES and CAUSES[finding.id].names_pids
        return any(was.id == finding.id and (is_about_pids or is_same(was, finding)) for was in self._earlier_findings)

    @cached_property
    def causes(self) -> list[Finding]:
        """Likeliest first: those of the episodes or of the change, or with neither, what was wrong all along."""
        own = _list_causes(self.accounts)
        if self.incident.before:
            return self._add_new_findings(own) if self.is_worse else own
        if not self.accounts:
            return self.findings
        if any(each.has_own_cause for each in self.accounts):
            return own
        return sorted([*self._suspect_standing(), *own], key=lambda each: each.confidence != "confirmed")

    def _add_new_findings(self, own: list[Finding]) -> list[Finding]:
        has_requests = any(each.case.rows.height for each in self.accounts)
        if own and has_requests:
            return own
        new = [each for each in self.findings if not self._is_old(each) and not self._is_repeat(each, own)]
        # With requests at hand, a cause that can judge them has had its say.
        new = [each for each in new if each.id in CAUSES and not (has_requests and CAUSES[each.id].explain)]
        # A signature, such as a time zone's stat calls, says more than the frame that grew.
        sure = [each for each in new if each.confidence == "confirmed" and not CAUSES[each.id].names_only_a_frame]
        return [*sure, *own, *(each for each in new if each not in sure and not own)]

    def _suspect_standing(self) -> list[Finding]:
        if self.lead.episode is None or self.lead.episode.signal == "errors":
            return []
        large = [each for each in self.findings if each.share >= CAPACITY_SHARE and each.id in CAUSES]
        # Of the causes that are not code, only one that slows requests leaves less room.
        large = [each for each in large if each.added_s or not CAUSES[each.id].alert]
        why = "It was there all along, but leaves so little room that any burst of traffic makes requests wait."
        return [add_doubt(each, why, "Capture again once it is fixed.") for each in large[:1]]

    @cached_property
    def standing(self) -> list[Finding]:
        """What was wrong outside the episodes too, or on both sides."""
        if not self.accounts:
            return []
        old = [each for each in self.findings if self.incident.before is None or self._is_old(each)]
        # A finding of a whole capture may come from the episode's part of it.
        effects = {name for each in self.causes for name in each.effects or ()}
        old = [each for each in old if each.added_s or each.id not in effects]
        return [each for each in old if not self._is_repeat(each, self.causes)]

    def _is_repeat(self, finding: Finding, others: Iterable[Finding]) -> bool:
        return _is_among(finding, others, [*self.accounts, *self.all_along])

    @cached_property
    def fixed(self) -> list[Finding]:
        """Where the later side is better, what would have been the causes had the sides come in the other order."""
        if self.verdict != "better" or self.incident.before is None:
            return []
        policy = self.incident.policy
        backwards = replace(policy, per=(policy.per[1], policy.per[0]) if policy.per else None)
        swapped = build_incident(self.incident.before.captures, self.incident.captures, backwards)
        return Explanation(swapped, self.show_private).causes

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        if self.incident.before is None and self.accounts:
            return break_down([self.lead.case])
        cases = [each.case for each in self.accounts if each.case.rows.height]
        table = break_down(cases or [each.case for each in self.all_along])
        return table if cases or not self.incident.before else table.with_columns(before_s=pl.lit(None, pl.Float64))

    def warnings(self, *, quoting: bool = False) -> list[str]:
        strays = (
            f"{name}: It is of another time than the logs, so it is no evidence. Take it while the service is slow."
            for side in self.recordings
            if side
            for name in side.readings.of_other_times
        )
        return [*self.incident.warnings(quoting=quoting), *strays]


def _get_stream(capture: Capture) -> str | None:
    return (get_format(capture.summary.format).stream or "load") if capture.summary.kind == "requests" else None


def _find_problems(incident: Incident, accounts: Sequence[Account]) -> list[Finding]:
    """What each capture shows by itself, and what all of them show together. The worst is first."""
    overruled = {name for account in accounts for name in account.overruled}
    strays = set(accounts[0].case.now.recording.readings.of_other_times)
    kinds = {each.name: each.summary.kind for each in incident.captures if not strays.issuperset(each.summary.files)}

    def stands(finding: Finding) -> bool:
        seen_in = {kinds[name] for name in finding.sources if name in kinds}
        return bool(seen_in - set(CAUSES[finding.id].overrules if finding.id in overruled else ()))

    def place(finding: Finding) -> tuple[object, ...]:
        leads = bool(finding.added_s) and finding.share >= LEADING_SHARE and finding.confidence == "confirmed"
        return not leads, finding.share < LEAST_SHARE, *rank_finding(finding)

    alone = list(filter(stands, incident.diagnosis.findings))
    together = _list_causes(accounts)
    together = [each for each in together if each.confidence == "confirmed" or not _is_among(each, alone, accounts)]
    found = [*together, *(each for each in alone if not _is_among(each, together, accounts))]
    return sorted((each for each in found if each.confidence == "confirmed" or each.share >= LEAST_SHARE), key=place)


def _list_causes(accounts: Sequence[Account]) -> list[Finding]:
    first: dict[tuple[str, str], Finding] = {}
    for finding in (finding for account in accounts for finding in account.causes):
        first.setdefault((finding.id, finding.subject), finding)
    return list(first.values())


def _is_among(finding: Finding, others: Iterable[Finding], accounts: Sequence[Account]) -> bool:
    """Whether another has its id, and its action or frame. One that names neither may be about any."""
    known = {cause: names for account in accounts for cause, names in account.names.items()}

    def names(each: Finding) -> set[str]:
        return known.get(each, {each.subject} - {""})

    alike = (names(each) for each in others if each.id == finding.id)
    return any(not theirs or not names(finding) or theirs & names(finding) for theirs in alike)
