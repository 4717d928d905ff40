"""Request time goes on the client's link, not in the application."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Stage, Subject
from rubyperf_analysis.causes.shared.requests import (
    FEWEST_REQUESTS,
    TOO_FEW,
    ask_for_fields,
    name_leading,
    sum_counters,
)
from rubyperf_analysis.causes.shared.wording import format_means
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.incidents.parts import NETWORK, share_of_excess, sum_excess
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "slow-clients"
FEWEST_SLOW, LEAST_SHARE = 5, 0.2
"""Any site has a few clients on a poor link. They matter once they are this many, with this share of the time."""
REMEDY = (
    "Faster Ruby will not help: judge the application by upstream time. Send less (compression, paging, "
    "a CDN, direct uploads), and leave `proxy_buffering` and `proxy_request_buffering` on, so that nginx "
    "waits for the client and no Ruby thread does."
)
ALERT = "nginx's request time is twice its upstream time for five minutes"


def _detect(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if not seen["paired"]:
        return ask_for_fields(summary, "both `$request_time` and `$upstream_response_time`")
    share = seen["slow_client_us"] / max(seen["paired_us"], 1)
    if seen["slow_clients"] < FEWEST_SLOW or share < LEAST_SHARE:
        return None
    return Finding(
        id=ID,
        confidence="confirmed",
        title="Much of the request time is spent outside the application, as with slow clients",
        evidence=(
            f"{seen['slow_clients']:,} of {seen['paired']:,} requests took at least twice their upstream "
            f"time, and 100 ms more: {name_leading(summary, 'slow_client_us')}."
        ),
        cost=f"{units.duration(seen['slow_client_us'] / 1e6)}, {units.percent(share)} of the time of served requests.",
        remedy=REMEDY,
        share=share,
    )


def _explain(case: "Case") -> Iterator[Claim]:
    is_long = sum_excess(case.rows, "client_s") > LEAST_SHARE * float(case.rows["latency_s"].sum())
    if is_long and share_of_excess(case.rows, ("client_s",)) >= 0.5:
        title = "More of the request time is spent outside the application, as with slow clients"
        evidence = [f"The time beyond the upstream's went {format_means(case, 'client_s')} a request."]
        yield Claim(Subject("service"), Stage.ORIGIN, title, evidence, parts=NETWORK, is_shown=True)


CAUSE = Cause(ID, {"requests": _detect}, explain=_explain, remedy=REMEDY, alert=ALERT)
