"""The application's own code does more work."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Doubt, Stage, Subject
from rubyperf_analysis.causes.gc_pressure import describe_gc_rise
from rubyperf_analysis.causes.n_plus_one import may_query_more
from rubyperf_analysis.causes.request_queueing import describe_queue_rise, has_free_threads
from rubyperf_analysis.causes.shared.claims import claim_action, claim_growths, join_widespread
from rubyperf_analysis.causes.shared.wording import (
    RAILS_LOG,
    STATEMENT_COUNTS,
    WALL_PROFILE,
    describe_counts,
    describe_growth,
    describe_part,
    write_growth_title,
)
from rubyperf_analysis.common import units

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.slowdowns import Slowdown

ID = "slower-code"
MORE_RENDERS = 1.5
"""From this ratio, the evidence says that a template is rendered more often."""
MANY_RENDERS, TEMPLATE_SHARE = 20, 0.3
"""With no healthy time: one template, rendered this often in a request, takes this share of its action."""
LONG_VIEW_S, VIEW_SHARE = 0.5, 0.6
"""Or the usual request of an action spends this long, and this share of its time, in views."""
REMEDY = (
    "Read what changed in that code and in its callers, and in the data that it gets. Look for a cache that no longer "
    "hits, a list that lost its limit, or work that moved inside a loop."
)
_VIEW_REMEDY = (
    "Render fewer rows on a page. Render a list with `render partial:, collection:`, which sets the partial up once, "
    "and add `cached: true` if its rows seldom change."
)
_MIDDLEWARE_REMEDY = (
    "Compare `bin/rails middleware` between the two builds, and read what changed in those that are yours."
)
VIEW_SHARE = 0.6
"""With this much of the added time in views, the work is rendering, even if the log has no allocations."""
LEAST_ACTION_SHARE = 0.1
"""A slow template is not worth naming in an action with less of the service's time."""


def _explain(case: "Case") -> Iterator[Claim]:
    claims = [claim for each in case.slowdowns if (claim := _claim_slowdown(each))]
    yield from join_widespread(case, claims, "Most actions do more work")
    yield from (claim for _, claim in claim_growths(case, "computing", "does more work"))
    if (rise := describe_queue_rise(case)) and has_free_threads(case):
        is_timed = case.rows["middleware_s"].count()
        evidence = [rise, "X-Runtime puts it in middleware." if is_timed else "Threads were free, so it was no queue."]
        doubt = Doubt("The logs do not show which middleware, or whether it waits or computes.", WALL_PROFILE)
        claim = Claim(Subject("frame", "middleware"), Stage.CAPACITY, "Middleware takes longer", evidence, doubt=doubt)
        yield replace(claim, parts=("queue_s",), follows_load=True, remedy=_MIDDLEWARE_REMEDY)


def _describe_template(slowdown: "Slowdown") -> str:
    if (template := slowdown.slower_template) is None:
        return ""
    was = "" if template.was_s is None else f", up from {units.duration(template.was_s)}"
    said = f"{template.name} takes {units.duration(template.now_s)} a request{was}."
    if template.was_count and template.now_count >= MORE_RENDERS * template.was_count:
        said += f" It is rendered {template.now_count:,.0f} times, up from {template.was_count:,.0f}."
    return said


def _claim_slowdown(slowdown: "Slowdown") -> Claim | None:
    case, name, growth, template = slowdown.case, slowdown.name, slowdown.growth, slowdown.slower_template
    if slowdown.share("db_s") >= 0.5 or slowdown.share("wait_s") >= 0.5:
        return None
    evidence = [_describe_template(slowdown), describe_counts(slowdown)]
    if growth:
        if slowdown.nature != "computing":
            return None
        # A profile of CPU time cannot vouch for a slowdown that is far larger than its own growth.
        is_whole = case.knows_actions or growth.added >= slowdown.total_s / case.inside_s / 2
        rival = "That is too little for all of the added time, which may be waiting."
        doubt = None if is_whole else Doubt(rival, RAILS_LOG)
        title = write_growth_title(growth, name, "does more work")
        return claim_action(slowdown, title, [describe_growth(growth), *evidence], is_shown=True, doubt=doubt)
    is_viewing = slowdown.share("view_s") >= VIEW_SHARE and slowdown.allocates_more is None
    if slowdown.sign_of_waiting or slowdown.share("gc_s") >= 0.5 or may_query_more(slowdown):
        return None
    is_busy = (slowdown.is_computing or slowdown.holds_gvl) and not describe_gc_rise(case)
    is_likely = (slowdown.allocates_more or is_viewing) and slowdown.holds_gvl is not False
    if not (slowdown.surely_allocates_more or is_busy or is_likely):
        return None
    doubt = None
    if not case.knows_database or (not slowdown.counts_queries and slowdown.has_more_database_time):
        doubt = Doubt("A query for each row would look the same, and this log does not count them.", STATEMENT_COUNTS)
    elif not slowdown.allocates_more and not slowdown.is_computing:
        doubt = Doubt("A wait for a cache, a service or a lock could look the same.", WALL_PROFILE)
    elif slowdown.allocates_more and not slowdown.is_computing and not slowdown.surely_allocates_more:
        doubt = Doubt("Rails charges a waiting request with what other threads allocate.", WALL_PROFILE)
    if slowdown.is_computing:
        evidence.append("The process uses that much more CPU time.")
    elif slowdown.holds_gvl:
        evidence.append("Other threads are slower beside it, as when it holds the GVL.")
    return claim_action(
        slowdown,
        f"{template.name} does more work in {name}" if template else f"{name} does more work",
        [describe_part(slowdown, slowdown.largest_part), *evidence],
        is_shown=slowdown.surely_allocates_more and not slowdown.added_queries,
        subject=Subject("template", template.name, name) if template else None,
        doubt=doubt,
        next_capture="" if template else WALL_PROFILE,
    )


def _inspect(case: "Case") -> Iterator[Claim]:
    for name, now in case.actions_now.items():
        if (
            now.means.get("view_s", 0) < TEMPLATE_SHARE * now.mean_s
            or now.count * now.mean_s < LEAST_ACTION_SHARE * case.inside_s
        ):
            continue
        own = case.now.templates.filter(endpoint=name)
        own = own.with_columns(pl.col("count", "seconds") / now.count).sort("seconds", "name")
        repeated = own.filter(pl.col("count") >= MANY_RENDERS, pl.col("seconds") >= TEMPLATE_SHARE * now.mean_s)
        if repeated.is_empty() and now.medians["view_s"] < max(LONG_VIEW_S, VIEW_SHARE * now.median_s):
            continue
        views = f"A request spends {units.duration(now.means['view_s'])} of its {units.duration(now.mean_s)} in views."
        subject, title, detail = Subject("action", name), f"{name} spends most of its time in views", ""
        for row in (repeated if repeated.height else own).tail(1).to_dicts():
            subject = Subject("template", row["name"], name)
            title = f"{name} renders {row['name']} {row['count']:,.0f} times" if repeated.height else title
            detail = f"{row['name']} takes {units.duration(row['seconds'])}, with its queries."
        doubt = Doubt("The log does not show what the template does in that time.", WALL_PROFILE)
        claim = Claim(subject, Stage.WORK, title, [views, detail], doubt=doubt, remedy=_VIEW_REMEDY)
        yield replace(claim, rows=pl.col("endpoint") == name, parts=("view_s",))


CAUSE = Cause(ID, explain=_explain, inspect=_inspect, remedy=REMEDY)
