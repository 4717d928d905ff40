"""Puts every cause's claims on a case through the ranking, and chooses the cases: episodes, two sides, or all along."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property

import polars as pl

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.causes.base import Claim, Dismissal, Doubt, Stage, add_doubt
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.diagnosis.ranking import Award, Ranking, rank
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.episodes import find_episodes
from rubyperf_analysis.incidents.period import Episode, Period, get_period
from rubyperf_analysis.incidents.recording import Recording

EPISODE_SHARE = 0.8
"""With a before, episodes within the later side stand for it if they hold this much of its harm."""
BRIEF_SHARE = 0.25
"""Episodes that fill more of the later side are not cut out of it, since its profile and totals are of all of it."""
FEWEST_HIT = 20
"""Outside the service's main stream, as among jobs beside the web, a smaller episode needs a cause to count."""
GLARING_SHARE = 0.3
"""With a before, times that the verdict takes for noise still give a suspect if they added this much."""
_LEAST_TIME_SHARE = 0.2
"""Where added time is less of the harm than this, the cost is told in failures alone."""
_NO_STREAM = "none"
"""A case without requests, in which only profiles and readings can show a cause."""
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
        return [self._make_finding(award) for award in self.ranking.awards]

    @property
    def names(self) -> dict[Finding, set[str]]:
        """For each cause, the action and the frame, statement or value that it is about."""
        subjects = (award.claim.subject for award in self.ranking.awards)
        return {cause: {each.name, each.action or ""} - {""} for cause, each in zip(self.causes, subjects, strict=True)}

    @property
    def harm(self) -> float:
        return self.case.total_harm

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
        case, episode = self.case, self.episode
        counts = {"requests": case.rows.height, "hit": case.hit_count, "failed": int(case.rows["is_failure"].sum())}
        return {"stream": episode.stream, "signal": episode.signal, **counts, "excess_s": round(case.excess_s, 3)}

    @property
    def has_own_cause(self) -> bool:
        """More than a queue, or a guess about the whole service."""
        claims = (award.claim for award in self.ranking.awards)
        return any(claim.stage <= (Stage.WORK if claim.doubt else Stage.CAPACITY) for claim in claims)

    def _make_finding(self, award: Award) -> Finding:
        claim, case, episode = award.claim, self.case, self.episode
        added_s = award.seconds / case.rows.height if award.harm else None
        finding = Finding(
            award.cause.id,
            "confirmed",
            claim.title,
            " ".join(filter(None, claim.evidence)),
            claim.cost if added_s is None else self._describe_cost(award, added_s),
            claim.remedy or award.cause.remedy,
            min(award.share, 1.0),
            subject=str(claim.subject),
            sources=tuple(dict.fromkeys(claim.sources or case.sources())),
            added_s=None if added_s is None else round(added_s, 6),
            effects=tuple(award.effects),
        )
        if episode:
            start, end = (time.isoformat() if time else None for time in self.times)
            finding = replace(finding, at=start if case.now.within else None, until=end)
        return add_doubt(finding, *claim.doubt) if claim.doubt else finding

    def _describe_cost(self, award: Award, added_s: float) -> str:
        noun, share = self.case.noun, min(award.share, 1)
        failed = units.counted(round(award.failures), noun)
        if award.seconds < _LEAST_TIME_SHARE * award.harm and award.failures >= 1:
            return f"{failed} failed."
        more = f" {failed} failed." if award.failures >= 1 else ""
        if self.case.was is None:
            return f"It has {share:.0%} of the time, or {units.duration(added_s)} of the mean {noun}.{more}"
        return f"It explains {share:.0%} of the slowdown, and adds {units.duration(added_s)} to the mean {noun}.{more}"


def _account_for(case: Case, episode: Episode | None = None) -> Account:
    checks = {name: cause.explain if case.was else cause.inspect for name, cause in CAUSES.items()}
    said = [(name, each) for name, check in checks.items() if check for each in check(case)]
    claims = [(CAUSES[name], each) for name, each in said if isinstance(each, Claim)]
    claimed = {cause.id for cause, _ in claims}
    dismissals = {name: each.reason for name, each in said if isinstance(each, Dismissal) and name not in claimed}
    return Account(case, episode, rank(case, claims), dismissals, frozenset(name for name, _ in said))


def account_all_along(recording: Recording, episodes: Sequence[Episode], show_private: bool) -> list[Account]:
    """For each stream, what is wrong outside its episodes."""
    periods = (
        get_period(recording, stream, without=[each for each in episodes if each.stream == stream])
        for stream in recording.streams or [_NO_STREAM]
    )
    return [_account_for(Case(period, None, show_private)) for period in periods]


def account_episodes(recording: Recording, show_private: bool) -> list[Account]:
    @cache
    def account_for(now: Period, was: Period) -> Account:
        return _account_for(Case(now, was, show_private), now.within)

    def account_each(episodes: Sequence[Episode]) -> list[Account]:
        return [account_for(*_choose_periods(recording, each, episodes)) for each in episodes]

    # The search keeps one CPU busy, and every account will ask for the messages.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: recording.messages)
        episodes = find_episodes(recording)
    accounts = account_each(episodes)
    kept = [
        each for each in accounts if not _is_minor(each) and not any(_is_peak_of(each, outer) for outer in accounts)
    ]
    # The time of a dropped episode goes back to others. Only an account whose periods change is worked out again.
    return account_each([each.episode for each in kept if each.episode])


def _choose_periods(recording: Recording, episode: Episode, episodes: Sequence[Episode]) -> tuple[Period, Period]:
    """An episode and its reference, which is the quiet time, or else the rest of an episode that holds this one."""
    others = [each for each in episodes if each is not episode and each.stream == episode.stream]
    outer = next((each for each in others if each.holds(episode)), None)
    others = [each for each in others if each is not outer]
    # Where two overlap, each is judged by the time that it had to itself.
    now = get_period(recording, episode.stream, episode, [each for each in others if each.overlap(episode) > 0])
    now = now if now.requests.height else get_period(recording, episode.stream, episode)
    return now, get_period(recording, episode.stream, outer, [episode, *others])


def _is_minor(account: Account) -> bool:
    case = account.case
    is_secondary = case.now.stream != case.now.recording.streams[0]
    return is_secondary and not account.has_own_cause and case.rows["is_hit"].sum() < FEWEST_HIT


def _is_peak_of(inner: Account, outer: Account) -> bool:
    """A worse stretch within an episode is one of its own only if it has a cause that the episode lacks."""
    if not (inner.episode and outer.episode and inner.episode.stream == outer.episode.stream):
        return False
    known = {(award.cause.id, award.claim.subject) for award in outer.ranking.awards}
    sure = (award for award in inner.ranking.awards if award.claim.is_shown or not award.claim.doubt)
    own = {(award.cause.id, award.claim.subject) for award in sure}
    return outer.episode.holds(inner.episode) and not (inner.has_own_cause and own - known)


def account_change(was: Recording, now: Recording, show_private: bool, *, is_worse: bool) -> list[Account]:
    """The earlier side is the reference, of all of the later side or of its episodes."""
    episodes, accounts = find_episodes(now), []
    for stream in [each for each in now.streams if each in was.streams] or [_NO_STREAM]:
        earlier, later = get_period(was, stream), get_period(now, stream)
        throughout = Episode(stream, *later.span, "latency", goes_on=True) if later.span else None
        whole = _account_for(Case(later, earlier, show_private), throughout)
        parts = _account_within(whole, [each for each in episodes if each.stream == stream])
        accounts += parts or [whole if is_worse else _drop_noise(whole)]
    return accounts


def _account_within(whole: Account, episodes: Sequence[Episode]) -> list[Account]:
    """Empty unless the episodes of the later side tell more than all of it does."""
    case = whole.case
    if not episodes or case.share_of_harm(pl.any_horizontal(each.rows for each in episodes)) < EPISODE_SHARE:
        return []
    periods = (get_period(case.now.recording, case.now.stream, each) for each in episodes)
    parts = [_account_for(replace(case, now=period), period.within) for period in periods]
    is_brief = sum(each.seconds for each in episodes) < BRIEF_SHARE * (case.now.seconds or 0)
    tells_more = not whole.causes or (any(each.has_own_cause for each in parts) and not whole.has_own_cause)
    return parts if any(each.causes for each in parts) and (is_brief or tells_more) else []


def _drop_noise(account: Account) -> Account:
    """Where the verdict is not `worse`, only what a count, a profile or a glaring rise shows is a suspect."""

    def stands(award: Award) -> bool:
        claim, case = award.claim, account.case
        if claim.is_shown:
            return claim.stage < (Stage.OUTCOME if case.rows.height else Stage.WORK)
        return claim.stage < Stage.CAPACITY and award.harm >= GLARING_SHARE * case.inside_s

    kept = [
        replace(award, claim=replace(award.claim, doubt=award.claim.doubt or _NOISE)) if award.harm else award
        for award in filter(stands, account.ranking.awards)
    ]
    return replace(account, ranking=Ranking(kept, [], []))
