"""One client, or one user agent, adds a load that the service was not built for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import find_commonest, list_worst_endpoints
from rubyperf_analysis.causes.shared.wording import list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import count_distinct, max_of

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "noisy-client"
SURGE = 5.0
"""Its share of the requests is this many times what it was."""
WORK_SHARE, REQUEST_SHARE = 0.35, 0.1
"""And it has this much of the time spent in the application, and of the requests."""
FEWEST_REQUESTS, SURE_REQUEST_SHARE = 20, 0.2
"""It sent at least this many. Below this share of all, it may be a customer whose requests are costly."""
OTHERS_STAY = 0.3
"""The other clients keep this much of their traffic. Otherwise it is just another load test, or a proxy in front."""
REMEDY = (
    "Limit its rate, with `limit_req` in nginx or with Rack::Attack, or block it. If it is a crawler, keep it off "
    "costly pages with robots.txt. If it is a customer's program, tell them, and cache or page what it asks for."
)
ALERT = "one address or user agent sends over a fifth of all requests for five minutes"
_FIELDS = {"client": "the client", "user_agent": "the user agent"}
_CUSTOMER = Doubt(
    "It may be a customer whose ordinary requests are costly.",
    "Tag the Rails log with the account, through `config.log_tags`.",
)


def _claim_surge(case: "Case", field: str) -> Claim | None:
    values = case.rows.group_by(field).agg(pl.sum("inside_s"), pl.len()).drop_nulls(field)
    surging = []
    for value, work_s, count in values.filter(
        pl.col("len") >= max(FEWEST_REQUESTS, REQUEST_SHARE * case.rows.height)
    ).rows():
        before = int((case.reference[field] == value).sum())
        # Its share is of the others' traffic, which a flood does not change.
        has_surged = count / (case.rows.height - count + 1) >= SURGE * before / (case.reference.height - before + 1)
        if has_surged and (work_s >= WORK_SHARE * case.inside_s or count >= case.rows.height / 2):
            surging.append((work_s, value, count, before))
    if not surging:
        return None
    work_s, value, count, before = max(surging)
    is_own = (pl.col(field) == value).fill_null(False)
    others_share = 1 - count / case.rows.height
    if (case.traffic and case.traffic * others_share < OTHERS_STAY) or others_share == 0:
        return None
    own, label = case.rows.filter(is_own), case.label(field, value)
    other = "user_agent" if field == "client" else "client"
    beside = [case.label(other, each) for each in own[other].drop_nulls().unique().cast(pl.String).sort().head(2)]
    rate = f", {count / case.now.seconds:,.1f} a second" if case.now.seconds else ""
    was = f"Before, it had {units.percent(before / case.reference.height)} of them." if before else ""
    targets = list_names(list_worst_endpoints(case, is_own) or [find_commonest(own, "endpoint")])
    is_flood = count >= SURE_REQUEST_SHARE * case.rows.height
    return Claim(
        Subject("value", case.name_value(field, value)),
        Stage.ORIGIN if is_flood else Stage.WORK,
        f"{f'{_FIELDS[field].capitalize()} {label}' if label == value else label} floods {targets}",
        [
            f"It sent {count:,} requests{rate}: {units.percent(1 - others_share)} of all, with "
            f"{units.percent(work_s / case.inside_s)} of the time in the application.",
            was or "It sent none before.",
            f"{_FIELDS[other].capitalize()} was {beside[0]}." if len(beside) == 1 else "",
        ],
        rows=is_own,
        is_shown=True,
        load_s=float(own["expected_s"].sum()),
        doubt=None if is_flood else _CUSTOMER,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    claims = [claim for field in _FIELDS if case.rows[field].count() and (claim := _claim_surge(case, field))]
    # A crawler on many addresses shows by its agent. One address is the plainer name, unless it is only a part.
    yield from sorted(claims, key=lambda claim: -claim.load_s * (1.3 if claim is claims[0] else 1))[:1]
    if not claims and count_distinct(case.rows["client"]) > 1:
        share = (max_of(case.rows["client"].drop_nulls().unique_counts()) or 0) / case.rows.height
        yield Dismissal(f"No client surged. The busiest sent {share:.0%} of the requests.")


CAUSE = Cause(ID, explain=_explain, remedy=REMEDY, alert=ALERT)
