"""The one ranking. It knows no cause by name, and gives out each part of the excess once.

Claims take their turn: what is shown before what is inferred, a cause before its effects, narrow before wide. Each
takes what is left of the cells that it covers, a cell being one part of one request. A claim that finds its cells
taken is an effect, and so is one that the load added by earlier claims would bring about anyway.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rubyperf_analysis.causes.base import Cause, Claim, Doubt, Stage
from rubyperf_analysis.causes.shared.wording import WALL_PROFILE, list_names
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import EVERY_PART, FAILURES, INSIDE, NETWORK, WAITING
from rubyperf_analysis.incidents.slowdowns import Slowdown

LEAST_SHARE = 0.10
"""Of the excess, or of the usual work of the application. A smaller claim is not told."""
KNOCK_ON_LOAD = 0.25
"""Causes that add this much to the application's work may well fill its queues, and slow its other threads."""
STANDING_KNOCK_ON_LOAD = 1.0
"""With no healthy time, a problem must take as long as all other work before the queue is laid to it."""
LATE_SHARE, LATE_S = 0.2, 10.0
"""What is first seen this far into an episode did not begin it."""
LATER_S = 5.0
"""What load can bring about, and is first seen this long after a fault that load cannot, follows from that fault."""
_SECOND_CAUSE = Doubt("It may also follow from the cause above.", WALL_PROFILE)


@dataclass
class Award:
    """A claim that stands, and what it was given."""

    cause: Cause
    claim: Claim
    harm: float
    """In seconds, with failures at their weight, and with the harm of its effects."""
    seconds: float
    failures: float
    share: float = 0.0
    effects: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Ranking:
    awards: list[Award]
    """The likeliest first."""
    unexplained: list[Slowdown]
    following: list[Slowdown]
    """Actions that are slower with nothing of their own to show for it, beside a cause that adds load."""


@dataclass(frozen=True)
class _Harm:
    inside_s: float
    outside_s: float
    failures: float
    failure_s: float

    @property
    def total(self) -> float:
        return self.inside_s + self.outside_s + self.failures * self.failure_s


class _Ledger:
    """The excess that nobody has been given yet."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.cells = [case.rows[f"excess {part}"].to_numpy() for part in EVERY_PART]
        self.is_free = np.ones((len(EVERY_PART), case.rows.height), dtype=bool)

    def select(self, rows: pl.Expr) -> NDArray[np.bool_]:
        chosen: NDArray[np.bool_] = self.case.rows.with_columns(own=rows.fill_null(False))["own"].to_numpy()
        return chosen

    def harm(self, rows: NDArray[np.bool_], parts: Sequence[str]) -> _Harm:
        sums = {
            part: float(cells.sum(where=rows & is_free, dtype=np.float64))
            for part, cells, is_free in zip(EVERY_PART, self.cells, self.is_free, strict=True)
            if part in parts
        }
        # Time moves between the parts inside the application, so those are netted. None counts against a queue.
        inside, waiting, network, failures = (
            max(sum(sums.get(part, 0.0) for part in group), 0.0) for group in (INSIDE, WAITING, NETWORK, [FAILURES])
        )
        return _Harm(inside, waiting + network, failures, self.case.failure_s)

    def take(self, rows: NDArray[np.bool_], parts: Sequence[str]) -> None:
        for part in parts:
            self.is_free[EVERY_PART.index(part)] &= ~rows


def rank(case: Case, claims: Sequence[tuple[Cause, Claim]]) -> Ranking:
    if not claims and not case.slowdowns:
        return Ranking([], [], [])
    claims = _join_alike(claims)
    ledger, everyone = _Ledger(case), np.ones(case.rows.height, dtype=bool)
    whole, usual_s = ledger.harm(everyone, EVERY_PART), float(case.rows["expected_s"].sum())
    awards: list[Award] = []
    load_s, late = 0.0, _find_late(case, [claim for _, claim in claims])

    def is_large(harm: float, inside_s: float) -> bool:
        return harm > 0 and (harm >= LEAST_SHARE * whole.total or inside_s >= LEAST_SHARE * usual_s > 0)

    def is_loaded() -> bool:
        if case.was is None:
            return load_s >= STANDING_KNOCK_ON_LOAD * (case.inside_s - load_s)
        # Threads share the GVL, so what a cause adds to one action shows in the others too. More traffic does the same.
        is_spread = load_s >= LEAST_SHARE * usual_s and (case.traffic or 1) < 1 + KNOCK_ON_LOAD
        return max(load_s, whole.inside_s * is_spread) >= KNOCK_ON_LOAD * usual_s

    for cause, claim, rows, covered in _put_in_turn(ledger, claims, late):
        left = ledger.harm(rows, claim.parts)
        is_taken = left.total < covered / 2
        if claim.at_most_s is not None:
            left, is_taken = _Harm(min(claim.at_most_s, left.inside_s + left.outside_s), 0, 0, 0), False
        award = Award(cause, claim, left.total + claim.load_s, left.inside_s + left.outside_s, left.failures)
        is_victim = claim.follows_load or (not claim.is_shown and bool(case.was) and left.total < load_s / 2)
        leaders = [each for each in awards if each.harm]
        if not claim.parts:
            awards.append(award)
        elif leaders and (is_taken or claim in late or (is_victim and is_loaded())):
            _add_effect(max(leaders, key=lambda each: each.harm), award, is_large=covered >= LEAST_SHARE * whole.total)
            ledger.take(rows, claim.parts)
        elif is_large(award.harm, left.inside_s + claim.load_s):
            awards.append(award)
            ledger.take(rows, claim.parts if claim.at_most_s is None else ())
            load_s += left.inside_s + claim.load_s

    given = sum(each.harm for each in awards)
    total = given + ledger.harm(everyone, EVERY_PART).total if case.was else max(whole.total, given)
    for award in awards:
        award.share = award.harm / total if award.harm else award.claim.share or 0.0
    left_over = {each: ledger.harm(ledger.select(each.rows), INSIDE).total for each in case.slowdowns}
    unclaimed = [each for each, left_s in left_over.items() if left_s >= each.total_s / 2 and is_large(left_s, left_s)]
    following = [each for each in unclaimed if is_loaded() and each.total_s < load_s]
    unexplained = [each for each in unclaimed if each not in following]
    has_unexplained_load = sum(each.total_s for each in unexplained) >= KNOCK_ON_LOAD * usual_s > 0
    return Ranking(_order_awards(awards, has_unexplained_load), unexplained, following)


def _join_alike(claims: Sequence[tuple[Cause, Claim]]) -> list[tuple[Cause, Claim]]:
    """Actions that share a frame, a statement or a template have one cause."""
    groups: dict[object, list[tuple[Cause, Claim]]] = {}
    for cause, claim in claims:
        groups.setdefault((cause.id, claim.subject.kind, claim.subject.name, claim.stage), []).append((cause, claim))
    joined = []
    for (cause, lead), *others in groups.values():
        names = [claim.subject.action for _, claim in others if claim.subject.action]
        evidence = [*lead.evidence, f"The same is true of {list_names(names)}." if names else ""]
        rows = pl.any_horizontal(lead.rows, *(claim.rows for _, claim in others))
        joined.append((cause, replace(lead, evidence=evidence, rows=rows)))
    return joined


def _put_in_turn(
    ledger: _Ledger, claims: Sequence[tuple[Cause, Claim]], late: set[Claim]
) -> list[tuple[Cause, Claim, NDArray[np.bool_], float]]:
    """Each claim with its rows and the harm that it covers. A narrow claim is one with much harm in each row."""
    sized = [(cause, claim, ledger.select(claim.rows)) for cause, claim in claims]
    covering = [(*each, ledger.harm(each[2], each[1].parts).total) for each in sized]

    def turn(entry: tuple[Cause, Claim, NDArray[np.bool_], float]) -> tuple[object, ...]:
        _, claim, rows, covered = entry
        is_last = claim.stage == Stage.OUTCOME or claim in late
        return is_last, not claim.is_shown, claim.stage, -round(covered / max(rows.sum(), 1), 6), bool(claim.doubt)

    return sorted(covering, key=turn)


def _find_late(case: Case, claims: Sequence[Claim]) -> set[Claim]:
    if (episode := case.now.within) is None:
        return set()
    too_late = episode.start + max(LATE_SHARE * episode.seconds, LATE_S)
    faults = [each.since + LATER_S for each in claims if each.since and each.is_shown and not each.follows_load]
    limits = {False: too_late, True: min([too_late, *faults])}
    return {each for each in claims if each.since and each.since > limits[each.follows_load]}


def _add_effect(leader: Award, effect: Award, *, is_large: bool) -> None:
    leader.harm += effect.harm - effect.claim.load_s
    leader.seconds += effect.seconds
    leader.failures += effect.failures
    # A guess that was left with nothing is just dropped, and so is a second account of the same requests.
    is_fact = effect.claim.is_shown and effect.claim.stage >= Stage.CAPACITY
    if is_large and is_fact and effect.cause.id not in (leader.cause.id, *leader.effects):
        leader.effects.append(effect.cause.id)


def _order_awards(awards: list[Award], has_unexplained_load: bool) -> list[Award]:
    """By harm, but a guess about the whole service comes last. Only the first may be sure on times alone."""
    lone = [each for each in awards if not each.harm]
    others = sorted((each for each in awards if each.harm), key=lambda each: (_is_guess(each.claim), -each.harm))
    for place, award in enumerate(others):
        claim = award.claim
        if not claim.doubt and claim.follows_load and has_unexplained_load and claim.stage >= Stage.CAPACITY:
            award.claim = replace(claim, doubt=Doubt("It may follow from an action that got slower.", WALL_PROFILE))
        elif not claim.doubt and place and (not claim.is_shown or claim.follows_load):
            award.claim = replace(claim, doubt=_SECOND_CAUSE)
    return [*others[:1], *sorted(lone, key=lambda each: -each.share), *others[1:]]


def _is_guess(claim: Claim) -> bool:
    return claim.stage >= Stage.CAPACITY and not claim.is_shown and bool(claim.doubt)
