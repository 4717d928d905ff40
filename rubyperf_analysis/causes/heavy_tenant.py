"""The requests of one customer, or of one value of any field, are slow where the others' are not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import LOCKLIKE_SHARE
from rubyperf_analysis.causes.shared.wording import DATABASE_LOG, WALL_PROFILE, describe_growth, list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    INSIDE,
    INSIDE_AND_FAILURES,
    PART_WORDS,
    count_distinct,
    share_ending_together,
    sum_excess,
)
from rubyperf_analysis.incidents.slices import add_peer_times, find_costly_value, find_slices, measure_surprise, rows_of

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "heavy-tenant"
SLOW_RATIO, SLOW_MARGIN_S = 2.5, 0.02
"""A request is slow if it takes this much longer inside the application than its endpoint usually does."""
SLOW_SHARE, FEWEST_SLOW = 0.3, 4
"""This share of the tenant's requests are slow, and at least this many."""
BEYOND_OTHERS, LEAST_SURPRISE = 3.0, 6.0
"""That is this many times the share among the other requests to the same endpoints, and no chance."""
STANDING_SHARE = 0.25
"""With no healthy time, its excess over the others is this share of all the time."""
REMEDY = (
    "This customer has more data than the code expects. Run one of its slow requests on a copy of its data, and look "
    "for a list without a limit, a count over all its rows, or an index that does not begin with its key. Until that "
    "is fixed, limit its rate, so that it cannot hold every thread."
)
ALERT = "one account's p95 is five times the service's for ten minutes"


def _find_slow_values(case: "Case", field: str) -> tuple[list[str], float] | None:
    """The values that hold most of the slow requests' time, and how sure it is that chance did not choose them."""
    is_slow = _is_slow(case)
    harm = pl.when(is_slow).then(pl.col("inside_s") - pl.col("usual_inside_s")).otherwise(0)
    if not (slices := find_slices(case.rows, case.reference, [field], harm, is_slow)):
        return None
    rows = case.rows.select(field, "endpoint", "inside_s", "usual_inside_s")
    own, others = rows.filter(rows_of(slices)), rows.filter(~rows_of(slices))
    # An endpoint that nobody else asks for cannot tell a slow customer from a slow action.
    rates = others.group_by("endpoint").agg(rate=(is_slow.sum() + 0.25) / (pl.len() + 0.5), count=pl.len())
    matched = own.join(rates.filter(pl.col("count") >= 2), on="endpoint")
    slow, due = matched.select(is_slow.sum(), pl.sum("rate")).row(0)
    if slow < max(FEWEST_SLOW, SLOW_SHARE * own.height, BEYOND_OTHERS * due):
        return None
    certainty = measure_surprise(slow, matched.height, due / matched.height)
    return ([each.value for each in slices], certainty) if certainty >= LEAST_SURPRISE else None


def _is_slow(case: "Case") -> pl.Expr:
    usual = max(case.drift, 1) * pl.col("usual_inside_s")
    return (pl.col("inside_s") > SLOW_RATIO * usual + SLOW_MARGIN_S).fill_null(False)


def _claim_field(case: "Case", field: str) -> tuple[float, Claim] | None:
    """A claim, after a weight by which the best of several fields is chosen."""
    found = _find_slow_values(case, field)
    if found is None and (costly := find_costly_value(field, case.rows, case.reference, case.drift)):
        found = [costly.value], 0.0
    if found is None:
        return None
    (values, certainty), is_slow = found, _is_slow(case)
    is_own, harm = pl.col(field).is_in(values).fill_null(False), (pl.col("inside_s") - pl.col("usual_inside_s")).clip(0)
    own, matched = case.rows.filter(is_own), add_peer_times(is_own, case.rows, case.reference)
    extra_s = float(own.select(harm.sum()).item())
    if not case.was and extra_s < STANDING_SHARE * case.inside_s:
        return None
    names = [case.name_value(field, value) for value in values]
    gaps = matched.group_by("endpoint").agg(pl.median("inside_s"), pl.first("peer_s"), pl.len())
    endpoint, theirs, rest, _ = gaps.sort((pl.col("inside_s") - pl.col("peer_s")) * pl.col("len")).row(-1)
    part = max(INSIDE, key=lambda name: sum_excess(own, name))
    is_blocked = share_ending_together(own.filter(is_slow), "inside_s") >= LOCKLIKE_SHARE
    doubt = None
    if is_blocked:
        doubt = Doubt("They end together, as they would behind a lock on that customer's rows.", DATABASE_LOG)
    elif field == "client" or not case.was or not certainty:
        doubt = Doubt("It may just ask for larger pages than the others do.", WALL_PROFILE)
    growth = next((each.growth for each in case.slowdowns if each.growth), None)
    return (certainty + 1) * (0.5 if field == "client" else 1), Claim(
        Subject("value", ", ".join(names)),
        Stage.SLICE,
        f"The {case.noun}s of {list_names(names)} are slow, and the others' are not",
        [
            f"They are {units.percent(own.height / case.rows.height)} of the traffic, and have "
            f"{units.percent(float(own['inside_s'].sum()) / case.inside_s)} of the time in the application.",
            f"{endpoint} takes {units.duration(theirs)} for them, and {units.duration(rest)} for the others.",
            f"Most of their added time is in {PART_WORDS[part[:-2]]}." if case.knows_database and case.was else "",
            describe_growth(growth),
        ],
        rows=is_own,
        parts=INSIDE_AND_FAILURES if case.was else INSIDE,
        at_most_s=None if case.was else extra_s,
        load_s=float(own["expected_s"].sum()) * (not certainty),
        is_shown=not is_blocked and field != "client",
        doubt=doubt,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    fields = [field for field in (*case.fields, "client") if count_distinct(case.rows[field]) > 1]
    found = [each for field in fields if (each := _claim_field(case, field))]
    if found:
        yield max(found, key=lambda each: each[0])[1]
    elif tags := [field for field in fields if field != "client"]:
        yield Dismissal(f"No value of {list_names(tags)} has most of the slow {case.noun}s.")


CAUSE = Cause(ID, explain=_explain, inspect=_explain, remedy=REMEDY, alert=ALERT)
