"""From an incident's captures to its causes, by four questions: when, who, where and why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import polars as pl

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.causes.base import Claim, Dismissal, Doubt, Stage, doubted
from rubyperf_analysis.causes.ranking import LEAST_SHARE, Award, Ranking, rank
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding, worst_first
from rubyperf_analysis.diagnosis.findings import is_same
from rubyperf_analysis.diagnosis.incident import Incident, incident_of
from rubyperf_analysis.formats.detect import format_named
from rubyperf_analysis.incidents.breakdown import break_down
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.episodes import find_episodes
from rubyperf_analysis.incidents.period import Episode, Period
from rubyperf_analysis.incidents.recording import Recording
from rubyperf_analysis.loading.captures import Capture

EPISODE_SHARE = 0.8
"""With a before, episodes within the later side stand for it if they hold this much of its harm."""
GLARING_SHARE = 0.3
"""With a before, times that the verdict takes for noise still give a suspect if they added this much."""
LEADING_SHARE = 0.25
CAPACITY_SHARE = 0.4
"""A standing problem that takes this much of the time is the suspect of an episode that has no cause of its own."""
_NOISE = Doubt(
    "The times alone are within the noise of one run.",
    "Capture both builds again, in turn on one machine, and compare the folders of runs.",
)


@dataclass(frozen=True, eq=False)
class Account:
    """All that is known of one case. The headline, the causes and the figures come from it, and so agree."""

    case: Case
    episode: Episode | None
    """None without a clock, and for what was wrong all along."""
    ranking: Ranking
    dismissals: dict[str, str]
    """For each cause that was ruled out, the figure that rules it out."""
    overruled: frozenset[str] = frozenset()
    """The causes that had anything to say of this case."""

    @cached_property
    def causes(self) -> list[Finding]:
        return [self._word(award) for award in self.ranking.awards]

    @cached_property
    def harm(self) -> float:
        return float(self.case.rows.select(self.case.harm.sum()).item() or 0)

    @property
    def times(self) -> tuple[datetime, datetime | None]:
        """Of an episode: its start, and its end unless it goes on."""
        assert self.episode
        start, end = (self.case.now.recording.moment(at) for at in (self.episode.start, self.episode.end))
        return start, None if self.episode.goes_on else end

    @property
    def figures(self) -> dict[str, str | int | float]:
        """Of an episode: how it showed, and how many requests it held, hit and failed."""
        assert self.episode
        rows = self.case.rows
        counts = {
            "requests": rows.height,
            "hit": rows.filter(self.case.hit).height,
            "failed": int(rows["is_failure"].sum()),
        }
        added_s = round(self.case.excess_s, 3)
        return {"stream": self.episode.stream, "signal": self.episode.signal, **counts, "excess_s": added_s}

    @property
    def has_own_cause(self) -> bool:
        """More than a queue, or a guess about the whole service."""
        claims = (award.claim for award in self.ranking.awards)
        return any(
            claim.stage < Stage.CAPACITY or (claim.stage == Stage.CAPACITY and not claim.doubt) for claim in claims
        )

    def _word(self, award: Award) -> Finding:
        claim, case, episode = award.claim, self.case, self.episode
        added_s = award.seconds / case.rows.height if award.harm else None
        finding = Finding(
            award.cause.id,
            "confirmed",
            claim.title,
            " ".join(filter(None, claim.evidence)),
            claim.cost if added_s is None else self._price(award, added_s),
            claim.remedy or award.cause.remedy,
            min(award.share, 1.0),
            subject=str(claim.subject),
            sources=tuple(dict.fromkeys(claim.sources)),
            added_s=None if added_s is None else round(added_s, 6),
            effects=tuple(award.effects),
        )
        if episode:
            start, end = self.times
            finding = replace(
                finding, at=start.isoformat() if case.now.within else None, until=end.isoformat() if end else None
            )
        return doubted(finding, claim.doubt.rival, claim.doubt.confirm) if claim.doubt else finding

    def _price(self, award: Award, added_s: float) -> str:
        noun, share = self.case.noun, min(award.share, 1)
        failed = units.counted(round(award.failures), noun)
        if award.seconds < award.harm / 5 and award.failures >= 1:
            return f"{failed} failed."
        more = f" {failed} failed." if award.failures >= 1 else ""
        if self.case.was is None:
            return f"It has {share:.0%} of the time, or {units.duration(added_s)} of the mean {noun}.{more}"
        return f"It explains {share:.0%} of the slowdown, and adds {units.duration(added_s)} to the mean {noun}.{more}"


def _account_for(case: Case, episode: Episode | None = None) -> Account:
    said = {
        name: list(check(case))
        for name, cause in CAUSES.items()
        if (check := cause.explain if case.was else cause.inspect)
    }
    claims = [(CAUSES[name], each) for name, found in said.items() for each in found if isinstance(each, Claim)]
    claimed = {cause.id for cause, _ in claims}
    dismissals = {
        name: each.reason
        for name, found in said.items()
        for each in found[:1]
        if isinstance(each, Dismissal) and name not in claimed
    }
    return Account(case, episode, rank(case, claims), dismissals, frozenset(name for name in said if said[name]))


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
        shared = {_stream(each) for each in now} & {_stream(each) for each in was} - {None}
        if shared & {"application", "proxy", "jobs"}:
            was, now = (tuple(each for each in side if _stream(each) in (*shared, None)) for side in (was, now))
        return Recording(was) if was else None, Recording(now)

    @property
    def recording(self) -> Recording:
        return self.recordings[1]

    def _case(self, now: Period, was: Period | None = None) -> Case:
        return Case(now, was, self.show_private)

    @cached_property
    def _found(self) -> list[Episode]:
        return find_episodes(self.recording)

    @cached_property
    def accounts(self) -> list[Account]:
        """One for each episode, or with a before for each stream. The web's come first, the costliest first."""
        was, now = self.recordings
        if was is None:
            accounts = self._within_recording()
        else:
            streams = [stream for stream in now.streams if stream in was.streams] or ["neither"]
            accounts = [self._beside_verdict(each) for stream in streams for each in self._across(was, stream)]
        return sorted(
            accounts, key=lambda each: (not each.causes and bool(was), each.case.now.stream != "web", -each.harm)
        )

    def _within_recording(self) -> list[Account]:
        def account_of(episode: Episode, episodes: list[Episode]) -> Account:
            others = [each for each in episodes if each is not episode and each.stream == episode.stream]
            outer = next((each for each in others if each.holds(episode)), None)
            # Where two overlap, each is judged by the time that it had to itself.
            within = tuple(each for each in others if each is not outer and each.overlap(episode) > 0)
            now = Period(self.recording, episode.stream, episode, within)
            now = now if now.requests.height else replace(now, without=())
            quiet = Period(
                self.recording, episode.stream, outer, tuple(e for e in (episode, *others) if e is not outer)
            )
            return _account_for(self._case(now, quiet), episode)

        accounts = [account_of(each, self._found) for each in self._found]
        kept = [each for each in accounts if not any(_is_peak_of(each, outer) for outer in accounts)]
        if len(kept) < len(accounts):
            episodes = [each.episode for each in kept if each.episode]
            kept = [account_of(each, episodes) for each in episodes]
        return kept

    def _across(self, was: Recording, stream: str) -> list[Account]:
        earlier, later = Period(was, stream), Period(self.recording, stream)
        span = later.span
        whole = _account_for(self._case(later, earlier), Episode(stream, *span, "latency", True) if span else None)
        episodes = [each for each in self._found if each.stream == stream]
        if not episodes or whole.case.share_of_harm(pl.any_horizontal(each.rows for each in episodes)) < EPISODE_SHARE:
            return [whole]
        parts = [_account_for(self._case(replace(later, within=each), earlier), each) for each in episodes]
        # A short recording is not worth cutting: its profile and its database's totals are of all of it.
        is_short = sum(each.seconds for each in episodes) >= (later.seconds or 0) / 4
        tells_more = any(each.has_own_cause for each in parts) and not whole.has_own_cause
        return (
            [whole]
            if (is_short and whole.causes and not tells_more) or not any(each.causes for each in parts)
            else parts
        )

    def _beside_verdict(self, account: Account) -> Account:
        """Unless the verdict is `worse`, only what a count, a profile or a glaring rise shows is a cause."""
        if self.is_worse or account.case.now.within:
            return account
        kept = [
            award if not award.harm or award.claim.doubt else replace(award, claim=replace(award.claim, doubt=_NOISE))
            for award in account.ranking.awards
            if award.claim.stage < Stage.OUTCOME
            and (account.case.rows.height or award.claim.stage < Stage.WORK)
            and (
                award.claim.is_shown
                or (award.claim.stage < Stage.CAPACITY and award.harm >= GLARING_SHARE * account.case.inside_s)
            )
        ]
        return replace(account, ranking=Ranking(kept, [], []))

    @property
    def episodes(self) -> list[Account]:
        """Empty in health."""
        has_change = (each for each in self.accounts if each.episode and (each.case.now.within or each.harm > 0))
        return [
            each
            for each in has_change
            if each.case.now.within
            or (self.is_worse and (each.causes or each is self.accounts[0]))
            or any(a.harm for a in each.ranking.awards)
        ]

    @cached_property
    def all_along(self) -> list[Account]:
        """For each stream, what is wrong outside its episodes."""
        episodes = [each.episode for each in self.accounts if each.episode and each.case.now.within]
        periods = (
            Period(self.recording, stream, without=tuple(each for each in episodes if each.stream == stream))
            for stream in self.recording.streams or ["neither"]
        )
        return [_account_for(self._case(period)) for period in periods]

    @property
    def lead(self) -> Account:
        """The account that the headline tells."""
        return (self.accounts or self.all_along)[0]

    @cached_property
    def findings(self) -> list[Finding]:
        """What the later side shows with no reference: each capture by itself, and all of them together."""
        together = _once_each([finding for account in self.all_along for finding in account.causes])
        overruled = {name for account in self.all_along for name in account.overruled}
        strays = set(self.recording.readings.of_other_times)
        kinds = {
            each.name: each.summary.kind for each in self.incident.captures if not strays.issuperset(each.summary.files)
        }

        def stands(finding: Finding) -> bool:
            seen_in = {kinds[name] for name in finding.sources if name in kinds}
            cause = CAUSES.get(finding.id)
            return bool(seen_in - set(cause.overrules if cause and finding.id in overruled else ()))

        alone = [each for each in self.incident.diagnosis.findings if stands(each)]
        together = [each for each in together if each.confidence == "confirmed" or not _is_told(each, alone)]
        alone = [each for each in alone if not _is_told(each, together)]
        kept = (each for each in (*together, *alone) if each.confidence == "confirmed" or each.share >= LEAST_SHARE)
        # What was priced on the requests themselves leads, since a share of one capture may be of calls or bytes.
        return sorted(
            kept,
            key=lambda each: (
                not (each.added_s and each.share >= LEADING_SHARE and each.confidence == "confirmed"),
                each.share < LEAST_SHARE,
                *worst_first(each),
            ),
        )

    @cached_property
    def _earlier(self) -> list[Finding]:
        before, was = self.incident.before, self.recordings[0]
        if before is None:
            return []
        earlier = Explanation(before, self.show_private)
        if was and was.captures == before.captures:
            vars(earlier).update(recordings=(None, was), accounts=[])  # Its table is built already.
        return earlier.findings

    def _is_old(self, finding: Finding) -> bool:
        """Pids change between the sides."""
        return any(
            was.id == finding.id and (was.subject.startswith("pid") or is_same(was, finding)) for was in self._earlier
        )

    @cached_property
    def causes(self) -> list[Finding]:
        """Likeliest first: those of the episodes or of the change, or with neither, what was wrong all along."""
        named = _once_each([finding for account in self.accounts for finding in account.causes])
        if self.incident.before is None:
            if not self.accounts:
                return self.findings
            if any(each.has_own_cause for each in self.accounts):
                return named
            return sorted([*self._lack_of_room(), *named], key=lambda each: each.confidence != "confirmed")
        has_requests = any(each.case.rows.height for each in self.accounts)
        if not self.is_worse or (named and has_requests):
            return named
        # With requests at hand, a cause that can judge them has had its say.
        new = [each for each in self.findings if not self._is_old(each) and not _is_told(each, named)]
        new = [each for each in new if each.id in CAUSES and not (has_requests and CAUSES[each.id].explain)]
        # A signature, such as a time zone's stat calls, says more than the frame that grew.
        sure = [each for each in new if each.confidence == "confirmed" and not CAUSES[each.id].names_only_a_frame]
        return [*sure, *named, *(each for each in new if each not in sure and not named)]

    def _lack_of_room(self) -> list[Finding]:
        large = [each for each in self.findings if each.share >= CAPACITY_SHARE and not CAUSES[each.id].alert]
        why = "It was there all along, but leaves so little room that any burst of traffic makes requests wait."
        return [
            doubted(each, why, "Capture again once it is fixed.")
            for each in large[:1]
            if self.lead.episode and self.lead.episode.signal != "errors"
        ]

    @cached_property
    def standing(self) -> list[Finding]:
        """What was wrong outside the episodes too, or on both sides."""
        if self.incident.before is None and not self.accounts:
            return []
        old = self.findings if self.incident.before is None else [each for each in self.findings if self._is_old(each)]
        effects = {name for each in self.causes for name in each.effects or ()}
        return [each for each in old if not _is_told(each, self.causes) and (each.added_s or each.id not in effects)]

    @cached_property
    def fixed(self) -> list[Finding]:
        """Where the later side is better, what would have been the causes had the sides come in the other order."""
        if self.verdict != "better" or self.incident.before is None:
            return []
        policy = self.incident.policy
        backwards = replace(policy, per=(policy.per[1], policy.per[0]) if policy.per else None)
        swapped = incident_of(self.incident.before.captures, self.incident.captures, backwards)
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


def _stream(capture: Capture) -> str | None:
    return (format_named(capture.summary.format).stream or "load") if capture.summary.kind == "requests" else None


def _is_peak_of(inner: Account, outer: Account) -> bool:
    """A worse stretch within an episode is one of its own only if it has a cause that the episode lacks."""
    if not (inner.episode and outer.episode and outer.episode.holds(inner.episode)):
        return False
    told = {(each.id, each.subject) for each in outer.causes}
    own = (
        each
        for each, award in zip(inner.causes, inner.ranking.awards, strict=True)
        if award.claim.is_shown or not award.claim.doubt
    )
    is_new = inner.has_own_cause and any((each.id, each.subject) not in told for each in own)
    return inner.episode.stream == outer.episode.stream and not is_new


def _once_each(findings: Sequence[Finding]) -> list[Finding]:
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        first.setdefault((finding.id, finding.subject), finding)
    return list(first.values())


def _is_told(finding: Finding, told: Sequence[Finding]) -> bool:
    names = set(finding.subject.split(", ")) - {""}
    return any(
        each.id == finding.id and (not names or not each.subject or names & set(each.subject.split(", ")))
        for each in told
    )
