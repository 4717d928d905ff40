"""Requests that spend their time waiting for another service, a lock or a sleep."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.n_plus_one import may_query_more
from rubyperf_analysis.causes.shared import kinds, profiles
from rubyperf_analysis.causes.shared.claims import (
    claim_action,
    claim_growths,
    find_commonest,
    is_additive,
    join_widespread,
    list_worst_endpoints,
)
from rubyperf_analysis.causes.shared.wording import (
    DATABASE_LOG,
    RAILS_LOG,
    WALL_PROFILE,
    describe_growth,
    describe_part,
    list_names,
    write_growth_title,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import (
    INSIDE,
    INSIDE_AND_FAILURES,
    WIDESPREAD,
    max_of,
    mean_of,
    min_of,
    share_of_excess,
)
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.frames import Growth
    from rubyperf_analysis.incidents.slowdowns import Slowdown

ID = "external-wait"
MIN_SHARE = 0.40
"""Of the time outside idleness. Healthy applications that call a service on some pages reach 0.2."""
AWAITED = {
    "http": "an HTTP service",
    "cache": "Redis or Memcached",
    "mail": "a mail server",
    "lock": "a lock",
    "sleep": "a sleep to end",
    "process": "a child process",
    "io": "a socket or a file",
}
"""By layer. The database has findings of its own."""
LOGGED_SHARE = 0.30
"""Of an action's time, or of its added time, that the log itself gives to another service."""
FEWEST_TIMEOUTS = 3
"""Any service times out now and then."""
RULED_OUT_SHARE, APP_SHARE = 0.25, 0.6
"""Of the added time, outside queries and views: with less there is no wait, and with more one may be guessed."""
SURE_RATIO, SHORTEST_S = 1.5, 0.05
"""A smaller rise is only suspected. With no healthy time, a shorter wait is that of a healthy call."""
_REMOTE = ("http", "cache", "mail")
REMEDY = (
    "Faster Ruby will not help. Find out why the other side is slow. Then take the call off the request, with a job or "
    "a cached answer, and give it a short timeout, so that a slow dependency cannot hold every thread."
)
_NOT_IN_PROFILE = "The wall profile at hand has too few samples of this action. Take it again, from inside the request."


def _detect_in_profile(summary: Summary, *, is_serving: bool = False) -> Detection:
    if blind := profiles.check_timed(summary):
        return blind
    if summary.basis not in ("wall", ""):
        return CannotTell("a profile of CPU time leaves waiting out, and `mode: :wall` does not")
    working = 1 - float(kinds.profile.rank_costs(summary, "layer").filter(layer="idle")["share"].sum())
    # A script or a thread may sleep or read by design, so those waits count only within a request or a job.
    runs_child = pl.col("name").is_not_null() & (pl.col("layer") == "process")
    is_at_work = pl.col("action").is_not_null() | (runs_child & is_serving)
    counts = pl.col("layer").is_in(_REMOTE) | (pl.col("layer").is_in(AWAITED) & is_at_work)
    counts |= pl.col("call").str.starts_with("Net::")
    waiters = kinds.profile.rank_waits(summary).filter(counts).group_by("name", "layer", maintain_order=True)
    ranked = waiters.agg(pl.col("place", "call").first(), pl.col("share").sum()).sort("share", maintain_order=True)
    if ranked.is_empty() or ranked["share"][-1] < MIN_SHARE * working:
        is_hidden = profiles.unlisted_share(summary) >= MIN_SHARE
        return profiles.ABRIDGED if is_hidden else None
    name, layer, place, call, share = ranked.row(-1)
    share = min(share / working, 1.0)
    where = f", called by {name}{f' ({place})' if place else ''}" if name else ""
    title = f"{name or 'The application'} waits for {AWAITED[layer]}"
    evidence = f"{units.percent(share)} of the sampled time is spent waiting in {call or 'the client'}{where}."
    cost = f"Without the wait the work would take up to {units.percent(share)} less time."
    return Finding(ID, "confirmed", title, evidence, cost, REMEDY, share, subject=name or "")


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    claims = [claim for each in case.slowdowns if (claim := _claim_slowdown(each))]
    yield from join_widespread(case, claims, "Most actions wait for something other than the database")
    yield from _claim_timeouts(case)
    for growth, claim in claim_growths(case, "waiting", "waits"):
        yield replace(
            claim, title=_write_title(growth, growth.action), evidence=[*claim.evidence, _describe_call(growth)]
        )
    if case.knows_queue and case.drift >= WIDESPREAD and not case.knows_database and is_additive(case):
        title = f"Every {case.noun} waits for something"
        evidence = ["Quick and slow ones take longer by about the same time."]
        doubt = Doubt("A slower database would look the same.", WALL_PROFILE)
        yield Claim(Subject("service"), Stage.CAPACITY, title, evidence, parts=INSIDE, follows_load=True, doubt=doubt)
    if (
        case.knows_database
        and not claims
        and (share := share_of_excess(case.rows, ("app_s", "wait_s"))) < RULED_OUT_SHARE
    ):
        yield Dismissal(f"The application outside its queries and views has {share:.0%} of the added time.")


def _write_title(growth: "Growth", action: str | None) -> str:
    return write_growth_title(growth, action, f"waits for {AWAITED.get(growth.layer, 'something outside Ruby')}")


def _describe_call(growth: "Growth") -> str:
    return f"The wait is in {growth.beneath}." if growth.beneath else ""


def _claim_slowdown(slowdown: "Slowdown") -> Claim | None:
    case, name, growth = slowdown.case, slowdown.name, slowdown.growth
    if growth:
        evidence = [describe_growth(growth), _describe_call(growth)]
        is_waiting = slowdown.nature == "waiting"
        return claim_action(slowdown, _write_title(growth, name), evidence, is_shown=True) if is_waiting else None
    if slowdown.share("wait_s") >= LOGGED_SHARE:
        service = find_commonest(case.rows.filter(slowdown.rows), "wait_on") or "another service"
        subject, evidence = Subject("peer", service, name), [describe_part(slowdown, "wait_s")]
        return claim_action(slowdown, f"{name} waits for {service}", evidence, is_shown=True, subject=subject)
    has_other_cause = slowdown.share("db_s", "gc_s") >= 0.5 or slowdown.added_queries or may_query_more(slowdown)
    if has_other_cause or slowdown.is_computing:
        return None
    sign, is_spared = slowdown.sign_of_waiting, slowdown.holds_gvl is False
    is_outside = case.knows_database and (slowdown.allocates_more is False or slowdown.share("app_s") >= APP_SHARE)
    does_no_more = is_outside and not slowdown.allocates_more and not slowdown.holds_gvl
    if not (sign or does_no_more or (is_spared and not slowdown.surely_allocates_more)):
        return None
    doubt = None
    if not case.knows_database:
        confirm = RAILS_LOG if case.noun == "request" else DATABASE_LOG
        doubt = Doubt("A wait for the database would look the same.", confirm)
    elif not sign or slowdown.ratio < SURE_RATIO:
        clue = "It allocates no more than before. " if slowdown.allocates_more is False else ""
        doubt = Doubt(f"{clue}Work in C, such as a regexp, would look the same.", WALL_PROFILE)
    elif slowdown.is_tail or slowdown.now.is_uneven:
        doubt = Doubt("Only some requests wait, as they would for a connection from the pool.", WALL_PROFILE)
    has_profile = bool(case.profiles and case.profiles.sees_waiting)
    return claim_action(
        slowdown,
        f"{name} waits for something" + " other than the database" * case.knows_database,
        [describe_part(slowdown, slowdown.largest_part), sign, "Other threads are no slower beside it." * is_spared],
        is_shown=False,
        doubt=Doubt(doubt.rival, _NOT_IN_PROFILE) if doubt and has_profile else doubt,
        next_capture="" if has_profile else WALL_PROFILE,
        kinds=("profile", "series") if sign else (),
    )


def _claim_timeouts(case: "Case") -> Iterator[Claim]:
    """A client's own warnings, or its exceptions, say which service did not answer."""
    found = case.now.messages_on(Topic.service_timeout)
    if found.height < FEWEST_TIMEOUTS:
        return
    found, slow = found.join(case.new_messages, on="pattern", how="semi"), case.rows.filter("is_slow")
    if found.height < FEWEST_TIMEOUTS or share_of_excess(slow, ("app_s", "wait_s", "view_s"), INSIDE) < 0.5:
        return
    peer, pattern, writer = (find_commonest(found, column) for column in ("peer", "pattern", "writer"))
    names, mean, first = list_worst_endpoints(case), units.duration(mean_of(slow["latency_s"])), min_of(found["at"])
    yield Claim(
        Subject("peer", peer) if peer else Subject("action", names[0]) if names else Subject("service"),
        Stage.ORIGIN,
        f"The application waits for {peer or 'a service'}, which does not answer in time",
        [
            f"The log has {units.counted(found.height, 'timeout')} from {writer.capitalize()}: {pattern}.",
            f"{units.counted(slow.height, f'slow {case.noun}')} took {mean} on average"
            + (f", most of all in {list_names(names)}." if names else "."),
        ],
        case.sources("messages"),
        rows=pl.col("is_slow"),
        parts=INSIDE_AND_FAILURES,
        is_shown=True,
        follows_load=True,
        since=first and first - (max_of(slow["latency_s"]) or 0),
    )


def _inspect(case: "Case") -> Iterator[Claim]:
    # Beside a log of requests, a profile is of a server even if its framework's actions are not known.
    for profile in case.now.recording.of_kind("profile") if case.rows.height else ():
        found = _detect_in_profile(profile.summary, is_serving=True)
        if isinstance(found, Finding) and _detect_in_profile(profile.summary) is None:
            claim = Claim(Subject("frame", found.subject), Stage.WORK, found.title, [found.evidence], [profile.name])
            yield replace(claim, parts=INSIDE, at_most_s=found.share * case.inside_s, is_shown=True)
    for name, now in case.actions_now.items():
        if (wait_s := now.means.get("wait_s", 0)) >= max(LOGGED_SHARE * now.mean_s, SHORTEST_S):
            rows = pl.col("endpoint") == name
            service = find_commonest(case.rows.filter(rows), "wait_on") or "another service"
            subject, title = Subject("peer", service, name), f"{name} waits for {service}"
            said = f"The log gives it {units.duration(wait_s)} of the {units.duration(now.mean_s)} of a {case.noun}."
            yield Claim(subject, Stage.WORK, title, [said], rows=rows, parts=("wait_s",), is_shown=True)
    yield from _claim_timeouts(case)


CAUSE = Cause(ID, {"profile": _detect_in_profile}, explain=_explain, inspect=_inspect, remedy=REMEDY)
