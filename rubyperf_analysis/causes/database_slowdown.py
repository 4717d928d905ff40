"""The database answers every statement more slowly."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import LOCKLIKE_SHARE, share_in_database
from rubyperf_analysis.causes.shared.wording import (
    DATABASE_LOG,
    RAILS_LOG,
    STATEMENT_COUNTS,
    format_ratio,
    quote_statement,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import INSIDE, max_of, mean_of, median_of, share_ending_together

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "database-slowdown"
LEAST_RATIO, SURE_RATIO = 1.5, 2.0
"""Of the quicker requests' database time, beyond the ratio of their time in Ruby."""
ACTIONS_SHARE, FEWEST_ACTIONS = 0.7, 3
"""It holds for so many actions. A rise in fewer is a slow query."""
FOREIGN_LOAD = 0.3
"""Statements of another program count if they run for this share of the episode."""
FOREIGN_DB_SHARE = 0.2
"""And if this much of the time that requests added is the database's. Where it shares their host, Ruby slows too."""
STEADY_RUBY = 1.3
"""If time in Ruby rose further than this, threads may be waiting for the GVL."""
SHORTEST_S, LOADED_RATIO = 0.0005, 1.2
"""Logs round off less database time. Beside a foreign load, the usual action is this much slower."""
FEWEST_RUNS, FEWEST_STATEMENTS, STEADY_DATABASE = 10, 5, 1.3
"""The database's own count needs so many runs of so many statements, and below this ratio shows no rise."""
REMEDY = (
    "Look at the database's host and at what else runs on it: reports, backups, a vacuum, a batch job. Move those to a "
    "replica or to the night. If the database's own times did not rise, look at the network and at any proxy between."
)
ALERT = "the median database time of a request is twice its usual for five minutes"
_TITLE = "The database answers every action more slowly"
_DATABASE = Subject("service", "the database")
UNEVEN_RATIO = 1.5
"""Of the time added to the heaviest third of the actions, over that added to the lightest third."""
LEAST_EXCESS_SHARE = 0.2
"""Slower statements that make less of the requests' added time than this do not explain it."""
FEW_ACTIONS_SHARE = 1 / 3
"""A slow database slows most actions, so this few rule it out."""


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    if not case.rows.height:
        return
    db = case.ratios("db_s").filter(pl.col("was") >= SHORTEST_S)
    ruby = max(case.usual_ratio("ruby_s") or 1, 1)
    slower = db.filter(pl.col("ratio") >= LEAST_RATIO * ruby)
    is_general = slower.height >= max(ACTIONS_SHARE * db.height, min(FEWEST_ACTIONS, max(db.height, 2)))
    if claim := _claim_foreign_load(case):
        yield claim
    elif is_general and (case.usual_ratio("queries", 0.5) or 1) < LEAST_RATIO:
        yield _claim_actions(case, db, slower.height, ruby)
    elif claim := _claim_totals(case):
        yield claim
    elif db.height >= FEWEST_ACTIONS and slower.height <= FEW_ACTIONS_SHARE * db.height:
        steady = db.height - slower.height
        yield Dismissal(f"In {steady} of {db.height} actions, database time rose no more than the rest.")


def _describe_rise(case: "Case") -> str:
    if not case.knows_database:
        return ""
    was, now = (units.duration(mean_of(rows["db_s"].fill_null(0))) for rows in (case.reference, case.rows))
    return f"Database time went from {was} to {now} a {case.noun}."


def _claim_foreign_load(case: "Case") -> Claim | None:
    """The statements of another program, which the database logged or was seen running."""
    if not case.now.recording.database.captures:
        return None
    is_running = (pl.col("duration_s") >= 1) & ~pl.col("waits_for_lock").fill_null(False)
    running = case.now.database_events.filter(
        case.now.recording.database.is_foreign, is_running, event="session", state="active"
    )
    logged = case.statements.filter("is_foreign", pl.col("added_s") >= pl.col("total_s") / 2)
    logged = logged.filter(~(pl.col("lock_s") >= pl.col("total_s") / 2).fill_null(False))
    load_s = float(logged["added_s"].sum())
    if load_s < FOREIGN_LOAD * (case.now.seconds or 1e9) and running.is_empty():
        return None
    if case.knows_database and share_in_database(case.rows) < FOREIGN_DB_SHARE:
        return None
    row = (logged if logged.height else running).row(0, named=True)
    who = " as ".join(filter(None, (row["application"], row["user"] and f"user {row['user']}"))) or "another program"
    longest = units.duration(max_of(running["duration_s"]))
    ran = (
        f"{units.counted(round(logged['count'].sum()), 'statement')} ran for {units.duration(load_s)} in all"
        if logged.height
        else f"{units.counted(running['pid'].n_unique(), 'session')} had run for up to {longest}"
    )
    is_general = (case.usual_ratio("db_s" if case.knows_database else "inside_s", 0.5) or 1) >= LOADED_RATIO
    long = case.rows.filter("is_slow", pl.col("inside_s") >= 0.5)
    is_sure = is_general and share_ending_together(long, "inside_s") < LOCKLIKE_SHARE
    return Claim(
        Subject("statement", row["query"]),
        Stage.ORIGIN,
        f"The database is loaded by {who}",
        [f"Its {ran}, mainly {quote_statement(row['query'])}.", _describe_rise(case)],
        case.sources("queries"),
        parts=INSIDE,
        is_shown=is_sure,
        follows_load=True,
        doubt=None if is_sure else Doubt("It may hold a lock, or be a bystander.", DATABASE_LOG),
    )


def _claim_actions(case: "Case", db: pl.DataFrame, slower: int, ruby: float) -> Claim:
    ratio = float(db["ratio"][db.height // 2])
    third = max(db.height // 3, 1)
    added = db.sort("was").select(pl.col("now") - pl.col("was")).to_series()
    # One slow statement that every request runs adds the same to each. Load and distance cost the heavy ones more.
    is_uneven = float(added.tail(third).sum()) >= UNEVEN_RATIO * float(added.head(third).sum())
    doubt = None
    if not is_uneven:
        doubt = Doubt("One slow statement that every request runs would look the same.", STATEMENT_COUNTS)
    elif ratio < SURE_RATIO * ruby or ruby > STEADY_RUBY or ((case.traffic or 1) >= 2 and case.is_across_recordings):
        doubt = Doubt("Rails also counts a thread's wait for the GVL as database time.", STATEMENT_COUNTS)
    evidence = [
        _describe_rise(case),
        f"It rose in {slower} of {db.height} actions, to about {format_ratio(ratio)} what it was.",
        f"Their time in Ruby is {format_ratio(ruby)} what it was.",
    ]
    if (own := _compare_totals(case)) is not None:
        lost = ", so the time is lost on the way to it" if own < STEADY_DATABASE else ""
        evidence.append(f"By the database's own count the usual statement takes {format_ratio(own)} as long{lost}.")
    step = "" if case.now.recording.database.captures else f"{DATABASE_LOG} That shows what loads it."
    return Claim(
        _DATABASE, Stage.CAPACITY, _TITLE, evidence, parts=("db_s",), follows_load=True, doubt=doubt, next_capture=step
    )


def _compare_totals(case: "Case") -> float | None:
    """The median ratio of the common statements' mean times. None unless the database counts every statement."""
    if not case.counts_statements:
        return None
    common = case.statements.filter(pl.col("count") >= FEWEST_RUNS, pl.col("was_count") >= FEWEST_RUNS)
    return median_of(common["mean_s"] / common["was_mean_s"]) if common.height >= FEWEST_STATEMENTS else None


def _claim_totals(case: "Case") -> Claim | None:
    ratio = 0 if case.knows_database else _compare_totals(case) or 0
    if ratio < SURE_RATIO or case.statements["added_s"].sum() < LEAST_EXCESS_SHARE * case.excess_s:
        return None
    evidence = [f"By the database's own count, the usual statement takes {format_ratio(ratio)} as long as it did."]
    sources, doubt = case.sources("queries"), Doubt("A host that is slower as a whole would look the same.", RAILS_LOG)
    return Claim(_DATABASE, Stage.CAPACITY, _TITLE, evidence, sources, parts=INSIDE, follows_load=True, doubt=doubt)


CAUSE = Cause(ID, explain=_explain, remedy=REMEDY, alert=ALERT)
