"""The sentences around an explanation's causes: what moved, what cannot be told, and what to capture next."""

from collections.abc import Iterator

from rubyperf_analysis.causes import cpu_starvation, request_queueing
from rubyperf_analysis.common import units
from rubyperf_analysis.explaining.account import Account
from rubyperf_analysis.explaining.actions import SQL_LOG, WALL_PROFILE
from rubyperf_analysis.explaining.explanation import Explanation
from rubyperf_analysis.explaining.movement import WIDESPREAD, Move, Movement
from rubyperf_analysis.explaining.service import added_outside, has_host

PART_WORDS = {
    "client": "sending to the client",
    "queue": "the queue and middleware",
    "db": "the database",
    "view": "views",
    "gc": "GC",
    "wait": "waiting",
    "app": "the rest of the application",
}
_NAMED = 3
_RAILS_LOG = (
    "Add the Rails log of the same minutes. It tells database time from views, and the application from the queue."
)


def sentence(explanation: Explanation) -> str:
    comparison, movement = explanation.incident.comparison, explanation.movement
    if split := explanation.split:
        at = next(each.at for each in explanation.findings if each.at)
        told = _on_movement(split.movement) if split.movement else ""
        return f"Requests got slower at {at}" + (f": {told}" if told else ".")
    if comparison is None or movement is None:
        return _on_one_side(explanation)
    told = _on_movement(movement) if comparison.verdict == "worse" else ""
    errors = any(each.rows.filter(metric="error_rate", verdict="worse").height for each in comparison.changes)
    return f"Worse: {told}" if told and not errors else comparison.sentence


def _went(move: Move) -> str:
    return f"{move.name} went from {units.duration(move.was.time.value)} to {units.duration(move.now.time.value)}"


def _on_movement(movement: Movement) -> str:
    slower, what = movement.slower, "action" if movement.now.roles.logs else "endpoint"
    outer = [side.outside.upstream_s for side in (movement.was, movement.now)]
    count = movement.now.count
    inside_s = max((movement.now.mean_s - movement.was.mean_s) * count, sum(move.total_s for move in slower))
    if (
        added_outside(movement) * count > inside_s
        and movement.drift < WIDESPREAD
        and not (slower and slower[0].ratio >= 2)
    ):
        was, now = (units.duration(each or 0) for each in outer)
        return f"the mean request went from {was} to {now}, and most of that is added before it reaches its action."
    if movement.drift >= WIDESPREAD:
        was, now = (units.duration(side.mean_s) for side in (movement.was, movement.now))
        most = f" Beyond that, {_went(slower[0])}." if slower and slower[0].ratio >= 2 else ""
        return f"nearly every {what} is slower, and the mean request went from {was} to {now}.{most}"
    if not slower:
        return ""
    if len(movement.moves) == 1:
        return f"{_went(slower[0])}."
    if slower[1:]:
        return f"{_went(slower[0])}, and {units.counted(len(slower) - 1, f'other {what}')} got slower too."
    rest = "did not move" if abs(movement.drift - 1) < 0.15 else f"moved together, by about {movement.drift:.1f}x"
    return f"{_went(slower[0])}. The other {what}s {rest}."


def _on_one_side(explanation: Explanation) -> str:
    account, causes = explanation.account, explanation.causes
    sure = sum(each.confidence == "confirmed" for each in causes)
    counts = [
        f"{units.counted(count, 'problem')} {'is' if count == 1 else 'are'} {word}"
        for count, word in ((sure, "confirmed"), (len(causes) - sure, "suspected"))
        if count
    ]
    found = f"{' and '.join(counts)}." if causes else "No cause stands out."
    if not account.actions or not account.mean_s:
        return found
    lead = next(iter(account.actions.values()))
    parts = explanation.breakdown.filter(endpoint=lead.name).sort("mean_s", "part")
    share = lead.count * lead.time.value / (account.count * account.mean_s)
    whole = float(parts["mean_s"].sum())
    largest = (
        f", of which {units.duration(parts['mean_s'][-1])} is in {part_words(account)[parts['part'][-1]]}"
        if parts.height > 1
        else ""
    )
    return f"{found} {lead.name} takes {share:.0%} of the time, at {units.duration(whole)} a request{largest}."


def part_words(account: Account) -> dict[str, str]:
    if account.roles.logs:
        return PART_WORDS
    return PART_WORDS | {
        "app": "the application" if account.outside.queue_s is not None else "the application or its queue"
    }


def remarks(explanation: Explanation) -> Iterator[str]:
    """What follows from the causes, and what they leave open."""
    explanation = explanation.split or explanation
    ranking, words = explanation.ranking, part_words(explanation.account)
    if ranking.following and ranking.causes:
        names = ", ".join(move.name for move in ranking.following[:_NAMED])
        yield f"Also slower, with no sign of a cause of their own: {names}. They share the process and the host."
    if ranking.queued_s:
        yield f"Requests also queue {units.duration(ranking.queued_s)} longer, as they do when threads are held longer."
    for move in ranking.unexplained[:_NAMED]:
        part = max(move.now.parts, key=move.part)
        yield f"Not explained: {_went(move)}, mostly in {words[part]}. These captures cannot tell why."
    if explanation.verdict in ("worse", "mixed") and not explanation.causes and not ranking.unexplained:
        yield "These captures show the change, but not its cause."


def next_capture(explanation: Explanation) -> str:
    """The one capture that would tell most. Empty if nothing is left open."""
    causes, roles = explanation.causes, explanation.account.roles
    if causes and causes[0].confirm:  # the cause says so itself
        return ""
    if explanation.verdict not in (None, "worse", "mixed"):
        return ""
    if causes and not explanation.ranking.unexplained:
        if causes[0].id == "slow-query" and "`" not in causes[0].evidence:
            return f"{SQL_LOG} That names the query."
        return (
            WALL_PROFILE
            if causes[0].id in ("slower-code", "external-wait")
            and "," not in causes[0].subject
            and not (explanation.profiles and explanation.profiles.sees_waiting)
            and explanation.movement
            and explanation.movement.moves
            else ""
        )
    if not roles.logs:
        return _RAILS_LOG
    if explanation.movement is None:
        return "Take the same captures of a time when all was well, and give them with --before."
    if explanation.movement.drift >= WIDESPREAD and not has_host(roles):
        return cpu_starvation.CONFIRM
    if explanation.movement.slower or explanation.account.outside.queue_s is not None:
        return WALL_PROFILE
    return request_queueing.CONFIRM
