"""The claims, and the questions to a case, that several causes share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.causes.base import Claim, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.wording import (
    RAILS_LOG,
    STATEMENT_COUNTS,
    describe_growth,
    quote_statement,
    write_growth_title,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import INSIDE, IS_HIT, median_of, share_of_excess, sum_excess

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.frames import Growth
    from rubyperf_analysis.incidents.slowdowns import Slowdown

FEWEST_FOR_SURE = 5
"""Requests of the action, on each side."""
OWN_RATIO = 2.0
"""A smaller rise, with nothing else to show for it, may be time that other threads of the process took."""
LEAST_GROWTH, GROWN_SHARE_RATIO = 0.1, 1.5
"""Without a slower action, a frame must have grown by this share of the profile, and its own share by this ratio."""
_MOST_ACTIONS = 3
"""Without a log, the profile is searched in this many actions."""
LOCKLIKE_SHARE = 0.4
"""Waits look like those behind a lock if `share_ending_together` reaches this. A slow query takes its own time."""
_FEWEST_WIDESPREAD = 3
"""Two slower actions may well have two causes."""
_FEWEST_OF_BUSY_ACTION = 5
"""An action with fewer requests could not have been found slower, and so does not count."""
_LEAST_EXPLAINED = 1 / 3
"""Of the logs' added time, what a profile's added work must cover to be its cause."""
_FEWEST_FOR_MEDIAN, _SHORTEST_S = 10, 0.002
"""With fewer or shorter requests, a median moves by chance or by the log's rounding."""
_LEAST_SPREAD = 1.5
"""Among endpoints that are more alike than this, adding and multiplying look the same."""
_NAMED_HARM_SHARE = 0.1
"""Naming actions with less of the harm would bury those that matter."""


def find_commonest(rows: pl.DataFrame, column: str, weight: pl.Expr | None = None) -> Any:
    """The value of a column with the most rows or weight. None if none is known."""
    if not rows[column].count():
        return None
    counts = rows.group_by(column).agg(weight=pl.len() if weight is None else weight.sum())
    return max((count, str(value), value) for value, count in counts.rows() if value is not None)[2]


def claim_action(
    slowdown: "Slowdown",
    title: str,
    evidence: Sequence[str],
    *,
    is_shown: bool,
    subject: Subject | None = None,
    doubt: Doubt | None = None,
    next_capture: str = "",
    kinds: Sequence[str] = (),
) -> Claim:
    """A claim on all that one action spends longer inside the application."""
    growth = slowdown.growth
    if slowdown.is_new and not doubt:
        doubt = Doubt("There is no earlier time of this action to compare with.", STATEMENT_COUNTS)
    if growth and growth.was is None and not (doubt or slowdown.case.knows_actions):
        doubt = Doubt("Nothing shows that the profile is of these requests, or of that time.", RAILS_LOG)
    if min(slowdown.was.count, slowdown.now.count) < FEWEST_FOR_SURE and not (doubt or growth):
        doubt = Doubt("So few requests may just have asked for more.", "Capture for longer.")
    usual = Subject("frame", growth.frame, slowdown.name) if growth else Subject("action", slowdown.name)
    return Claim(
        subject or usual,
        Stage.WORK,
        title,
        evidence,
        (*slowdown.case.sources(*kinds), *(growth.sources if growth else ())),
        rows=slowdown.rows,
        parts=INSIDE,
        is_shown=is_shown,
        follows_load=not is_shown and slowdown.ratio < OWN_RATIO,
        doubt=doubt,
        load_s=slowdown.total_s * slowdown.is_new,
        next_capture=next_capture,
    )


def claim_growths(case: "Case", nature: str, does: str) -> Iterator[tuple["Growth", Claim]]:
    """The frames that grew where no action's slowdown accounts for it: with no log, in middleware, or everywhere."""
    profiles = case.profiles
    if profiles is None or profiles.was is None:
        return
    if case.rows.height:
        found = [] if any(each.growth for each in case.slowdowns) else [profiles.find_growth(None)]
        # With no slower action to bear it out, a frame that only kept its share grew with the machine.
        found = [each for each in found if each and each.now >= GROWN_SHARE_RATIO * (each.was or 0)]
    else:
        found = [profiles.find_growth([action]) for action in profiles.rank_actions()[:_MOST_ACTIONS]]
    for growth in {each.frame: each for each in found if each and each.added >= LEAST_GROWTH}.values():
        if case.classify_growth(growth) != nature:
            continue
        subject, title = Subject("frame", growth.frame, growth.action), write_growth_title(growth, growth.action, does)
        claim = Claim(
            subject, Stage.WORK, title, [describe_growth(growth)], growth.sources, is_shown=True, follows_load=True
        )
        if not case.rows.height:
            yield growth, claim.stand_alone(growth.added, f"The added work is {growth.added:.0%} of the later profile.")
        elif growth.action not in case.actions_now or not case.slowdowns:
            added_s = sum_excess(case.rows, *INSIDE, "queue_s")
            if growth.added >= _LEAST_EXPLAINED * added_s / max(float(case.rows["latency_s"].sum()), 1e-9):
                yield growth, replace(claim, parts=INSIDE if growth.action else (*INSIDE, "queue_s"))


def join_widespread(case: "Case", claims: list[Claim], title: str) -> list[Claim]:
    """One claim in place of many that name only their actions, where most actions have one."""
    vague = [each for each in claims if each.subject.kind == "action"]
    busy = sum(now.count >= _FEWEST_OF_BUSY_ACTION for now in case.actions_now.values())
    if len(vague) < max(_FEWEST_WIDESPREAD, busy / 2):
        return claims
    lead = vague[0]
    evidence = [f"It holds for {len(vague)} of them, such as {lead.subject}.", *lead.evidence]
    rows = pl.any_horizontal(each.rows for each in vague)
    wide = replace(lead, subject=Subject("service"), title=title, evidence=evidence, rows=rows)
    return [wide, *(each for each in claims if each not in vague)]


def describe_totals(case: "Case", column: str, least: float) -> str:
    """The statement with most `count` or `total_s`, or that gained most, by the database's totals.

    Totals have no clock, so without an earlier side they are of the whole recording, and only a hint.
    """
    gain = pl.col("count") - pl.col("was_count") if column == "count" else pl.col("added_s")
    totals = case.now.recording.database.totals
    rows = case.statements.with_columns(gain=gain) if case.counts_statements else totals.with_columns(gain=column)
    for row in rows.filter(pl.col("gain") >= least).sort("gain", "query").tail(1).to_dicts():
        most = "ran most often" if column == "count" else "spent most time on"
        figures = f"{row['count']:,.0f} times, for {units.duration(row['total_s'])} in all"
        return f"The database {most} {quote_statement(row['query'])}: {figures}."
    return ""


def is_additive(case: "Case") -> bool:
    """A wait adds the same time to quick and slow endpoints, where a slow machine multiplies."""
    moves = (
        case.ratios("inside_s", 0.5)
        .filter(pl.col("count") >= _FEWEST_FOR_MEDIAN, pl.col("was") >= _SHORTEST_S)
        .sort("was")
    )
    if moves.height < 2 or moves["was"][-1] < _LEAST_SPREAD * moves["was"][0]:
        return False
    added = moves["now"] - moves["was"]
    return bool((added > 0).all() and added[-1] / added[0] < (moves["was"][-1] / moves["was"][0]) ** 0.5)


def list_worst_endpoints(case: "Case", rows: pl.Expr = IS_HIT) -> list[str]:
    """The actions with much of these rows' harm, worst first."""
    harm = pl.col("harm")
    sums = case.rows.filter(rows).group_by("endpoint").agg(harm=case.harm.sum()).drop_nulls("endpoint")
    return (
        sums.filter(harm >= _NAMED_HARM_SHARE * harm.sum())
        .sort(-harm, pl.col("endpoint").cast(pl.String))["endpoint"]
        .to_list()
    )


def sum_database_excess(case: "Case", rows: pl.DataFrame) -> float:
    """The time that these requests added in the database. Where no log tells that part, all inside the application."""
    return sum_excess(rows, *(("db_s",) if case.knows_database else INSIDE))


def share_in_database(rows: pl.DataFrame) -> float:
    """Of the time that these requests added inside the application."""
    return share_of_excess(rows, ("db_s",), INSIDE)


def measure_slowness(rows: pl.DataFrame) -> float:
    """The median ratio of a request's time in the application to the usual. A millisecond evens out logs' rounding."""
    return median_of((rows["inside_s"] + 0.001) / (rows["usual_inside_s"] + 0.001)) or 1
