"""Ranks the causes of a change by the part of it that each explains."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rubyperf_analysis.causes import cpu_starvation, memory_growth, request_queueing
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.explaining import service
from rubyperf_analysis.explaining.actions import Named, Slowdown, from_growth
from rubyperf_analysis.explaining.code import Profiles
from rubyperf_analysis.explaining.movement import WIDESPREAD, Move, Movement

LEAST_SHARE = 0.05
_MORE_DEMAND = 1.2
_LEAST_GROWTH = 0.1
_ACTIONS_NAMED = 3
_MOST_MOVES = 20
_MORE_RUNS = "Capture both builds again, in turn on one machine, and compare the folders of runs."


@dataclass(frozen=True)
class Ranking:
    causes: list[Finding] = field(default_factory=list)
    unexplained: list[Move] = field(default_factory=list)
    following: list[Move] = field(default_factory=list)
    """Actions that got slower with nothing of their own to show for it, beside one that has a cause."""
    queued_s: float = 0.0
    """Queueing that the causes brought about."""


def ranked(movement: Movement, profiles: Profiles | None, *, is_worse: bool) -> Ranking:
    """Unless the comparison says `is_worse`, only what counts or a profile show is a cause, and only suspected."""
    if not movement.moves:
        return Ranking(_of_profiles(profiles) if is_worse else [])
    starved = _newly_starved(movement)
    is_widespread = movement.drift >= WIDESPREAD
    found = [(move, Slowdown(move, movement, profiles).named()) for move in movement.slower[:_MOST_MOVES]]
    outside_s = service.added_outside(movement) if is_worse else 0.0
    has_own = any(named and named.is_own for _, named in found)
    # A starved host, or a crowd of threads, stretches some parts more than others.
    needs_proof = not is_worse or is_widespread or bool(starved)
    kept, following, unexplained = [], [], []
    for move, named in found:
        is_lead = (
            move is found[0][0]
            and not needs_proof
            and not (outside_s and move.total_s < outside_s * movement.now.count / 3)
        )
        # Without a CPU, even a profile's shares move. Only a count holds.
        has_proof = named and (move.has_more_queries if starved else named.culprit)
        if named and (is_lead or (named.is_own and (has_proof or not needs_proof))):
            kept.append((move, named))
        elif is_worse and (named or has_own) and not is_lead:
            following.append(move)
        elif is_worse:
            unexplained.append(move)
    if not kept and not (is_widespread or starved or outside_s):
        following, unexplained = [], [*unexplained, *following]
    own_s = sum(move.total_s for move, _ in kept)
    before_s = sum(move.was.time.value * move.now.count for move in movement.moves)
    is_knock_on = bool(starved) or (own_s + sum(each.total_s for each in unexplained) >= (_MORE_DEMAND - 1) * before_s)
    seconds: list[tuple[Finding, float]] = _merged(kept)
    shared_s = max(movement.drift - 1, 0) * before_s + sum(move.total_s for move in following)
    if starved and is_worse:
        seconds.append((starved, max(shared_s + outside_s * movement.now.count, 1e-9)))
    elif outside_s and not is_knock_on:
        seconds.append((service.outside_cause(movement, profiles), outside_s * movement.now.count))
    elif is_widespread and is_worse and own_s < shared_s / 2:
        seconds += [(each, shared_s) for each in service.widespread(movement, profiles)]
    whole = sum(each for _, each in seconds) + sum(move.total_s for move in unexplained)
    causes = [
        _priced(finding, each / whole, each / movement.now.count)
        for finding, each in seconds
        if each >= LEAST_SHARE * whole
    ]
    if not is_worse:
        causes = [doubted(each, "The times alone are within the noise of one run.", _MORE_RUNS) for each in causes]
    causes.sort(key=lambda each: -each.share)
    return Ranking(causes, unexplained, following, outside_s if is_knock_on else 0.0)


def _priced(finding: Finding, share: float, each_s: float) -> Finding:
    cost = f"It explains {share:.0%} of the slowdown, and adds {units.duration(each_s)} to the mean request."
    return replace(finding, share=share, cost=cost, sources=tuple(dict.fromkeys(finding.sources)))


def _merged(kept: Sequence[tuple[Move, Named]]) -> list[tuple[Finding, float]]:
    groups: dict[tuple[str, str], list[tuple[Move, Named]]] = {}
    for move, named in kept:
        groups.setdefault((named.finding.id, named.culprit), []).append((move, named))
    merged = []
    for (_, lead), *others in groups.values():
        names = [move.name for move, _ in others]
        more = f" and {len(names) - _ACTIONS_NAMED} more" if len(names) > _ACTIONS_NAMED else ""
        also = f" The same is true of {', '.join(names[:_ACTIONS_NAMED])}{more}." if names else ""
        merged.append(replace(lead.finding, evidence=lead.finding.evidence + also))
    return [(each, sum(move.total_s for move, _ in group)) for each, group in zip(merged, groups.values(), strict=True)]


def _newly_starved(movement: Movement) -> Finding | None:
    was, now = (service.starvation(side.roles) for side in (movement.was, movement.now))
    if not isinstance(now, Finding) or movement.drift < _MORE_DEMAND:
        return None
    if isinstance(was, Finding) and (movement.drift < WIDESPREAD or now.share < was.share + 0.15):
        return None
    return replace(now, evidence=f"{now.evidence} Nearly every action is slower, by about {movement.drift:.1f}x.")


def _of_profiles(profiles: Profiles | None) -> list[Finding]:
    """With no log, the growth in the profile is all the account there is."""
    if profiles is None or profiles.was is None:
        return []
    growths = {
        growth.frame: growth
        for action in reversed(profiles.actions()[:_ACTIONS_NAMED])
        if (growth := profiles.growth([action]))
    }
    kept = sorted((each for each in growths.values() if each.added >= _LEAST_GROWTH), key=lambda each: -each.added)
    return [
        replace(
            from_growth(each, each.action, []).finding,
            share=each.added,
            cost=f"The added work is {each.added:.0%} of the later profile.",
        )
        for each in kept
    ]


def with_keeper(growth: Finding, movement: Movement, profiles: Profiles | None) -> Finding:
    """Name the action that allocates more than it did, as the likeliest to keep what a growing process keeps."""
    assert growth.id == memory_growth.ID
    moves = [move for move in movement.moves if move.has_more_allocations]
    rises = [
        (move.now.count * (now.value - was.value), move.name, was, now)
        for move in moves
        if (was := move.was.allocations) and (now := move.now.allocations)
    ]
    if not rises:
        slower = [move.name for move in movement.slower]
        if len(slower) != 1:
            return growth
        return replace(growth, evidence=f"{growth.evidence} Look first at {slower[0]}, which alone got slower.")
    _, name, was, now = max(rises, key=lambda rise: rise[:2])
    code = profiles.growth([name, None]) if profiles and profiles.was else None
    evidence = (
        f"{growth.evidence} Look first at {name}: its allocations a request went from {was.value:,.0f} to "
        f"{now.value:,.0f}{f', and the added work is in {code.located}' if code else ''}."
    )
    return replace(growth, evidence=evidence, subject=f"{growth.subject}, {name}")


OF_THE_ACCOUNT = frozenset({request_queueing.ID, cpu_starvation.ID})
"""Findings that follow from any slowdown, so that with a before only the account can call them a cause."""
