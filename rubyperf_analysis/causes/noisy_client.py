"""One client, or one user agent, adds a load that the service was not built for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    commonest,
    list_names,
    slowest_endpoints,
)
from rubyperf_analysis.common import units

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "noisy-client"
SURGE = 5.0
"""Its share of the requests is this many times what it was."""
WORK_SHARE, REQUEST_SHARE = 0.35, 0.1
"""And it has this much of the time spent in the application, and of the requests."""
SURE_REQUEST_SHARE = 0.2
FEWEST_REQUESTS = 20
OTHERS_STAY = 0.3
"""The other clients keep this much of their traffic. Otherwise it is just another load test, or a proxy in front."""
REMEDY = (
    "Limit its rate, with `limit_req` in nginx or with Rack::Attack, or block it. If it is a crawler, keep it off "
    "costly pages with robots.txt. If it is a customer's program, tell them, and cache or page what it asks for."
)
_FIELDS = {"client": "the client", "user_agent": "the user agent"}


def _surge(case: "Case", field: str) -> Claim | None:
    work = pl.col("inside_s").fill_null(0)
    usual = case.reference.group_by(field).len("usual")
    values = case.rows.drop_nulls(field).group_by(field).agg(work=work.sum(), count=pl.len())
    values = values.join(usual, on=field, how="left").with_columns(pl.col("usual").fill_null(0))
    # Its share is of the others' traffic, which a flood does not change.
    odds, usual_odds = (
        pl.col(name) / (rows.height - pl.col(name) + 1)
        for name, rows in (("count", case.rows), ("usual", case.reference))
    )
    surging = values.filter(
        odds >= SURGE * usual_odds,
        pl.col("count") >= max(FEWEST_REQUESTS, REQUEST_SHARE * case.rows.height),
        (pl.col("work") >= WORK_SHARE * case.inside_s) | (pl.col("count") >= case.rows.height / 2),
    )
    if surging.is_empty():
        return None
    value, work_s, count, before = surging.sort("work").row(-1)
    is_own = (pl.col(field) == value).fill_null(False)
    others_share = 1 - count / case.rows.height
    if (case.traffic and case.traffic * others_share < OTHERS_STAY) or others_share == 0:
        return None
    own, label = case.rows.filter(is_own), case.label(field, value)
    other = "user_agent" if field == "client" else "client"
    beside = [case.label(other, each) for each in own[other].drop_nulls().unique().cast(pl.String).sort().head(2)]
    rate = f", {count / case.now.seconds:,.1f} a second" if case.now.seconds else ""
    was = (
        f"Before, it had {units.percent(before / case.reference.height)} of them." if before else "It sent none before."
    )
    targets = list_names(slowest_endpoints(case, is_own) or [commonest(own, "endpoint")])
    is_flood = count >= SURE_REQUEST_SHARE * case.rows.height
    return Claim(
        Subject("value", case.name_value(field, value)),
        Stage.ORIGIN if is_flood else Stage.WORK,
        f"{f'{_FIELDS[field].capitalize()} {label}' if label == value else label} floods {targets}",
        [
            f"It sent {count:,} requests{rate}: {units.percent(1 - others_share)} of all, with "
            f"{units.percent(work_s / case.inside_s)} of the time in the application.",
            was,
            f"{_FIELDS[other].capitalize()} was {beside[0]}." if len(beside) == 1 else "",
        ],
        case.sources(),
        rows=is_own,
        is_shown=True,
        load_s=float(own["expected_s"].sum()),
        doubt=None
        if is_flood
        else Doubt(
            "It may be a customer whose ordinary requests are costly.",
            "Tag the Rails log with the account, through `config.log_tags`.",
        ),
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    claims = [claim for field in _FIELDS if case.rows[field].count() and (claim := _surge(case, field))]
    # A crawler on many addresses shows by its agent. One address is the plainer name, unless it is only a part.
    yield from sorted(claims, key=lambda claim: -claim.load_s * (1.3 if claim is claims[0] else 1))[:1]
    if not claims and case.rows["client"].drop_nulls().n_unique() > 1:
        share = case.rows["client"].drop_nulls().unique_counts().max() / case.rows.height  # type: ignore[operator]
        yield Dismissal(f"No client surged. The busiest sent {share:.0%} of the requests.")


CAUSE = Cause(
    ID,
    {},
    _explain,
    remedy=REMEDY,
    alert="one address or user agent sends over a fifth of all requests for five minutes",
)
