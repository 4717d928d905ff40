"""Request time goes on the client's link, not in the application."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Stage, Subject
from rubyperf_analysis.causes.request_counts import FEWEST_REQUESTS, TOO_FEW, lacking, leading, sums
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.incidents.parts import NETWORK, share_of_excess
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "slow-clients"
_FEWEST = 5
_SHARE = 0.2
REMEDY = (
    "Faster Ruby will not help: judge the application by upstream time. Send less (compression, paging, "
    "a CDN, direct uploads), and leave `proxy_buffering` and `proxy_request_buffering` on, so that nginx "
    "waits for the client and no Ruby thread does."
)


def _check(summary: Summary) -> Detection:
    seen = sums(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if not seen["paired"]:
        return lacking(summary, "both `$request_time` and `$upstream_response_time`")
    share = seen["slow_client_us"] / max(seen["paired_us"], 1)
    if seen["slow_clients"] < _FEWEST or share < _SHARE:
        return None
    return Finding(
        id=ID,
        confidence="confirmed",
        title="Much of the request time is spent outside the application, as with slow clients",
        evidence=(
            f"{seen['slow_clients']:,} of {seen['paired']:,} requests took at least twice their upstream "
            f"time, and 100 ms more: {leading(summary, 'slow_client_us')}."
        ),
        cost=f"{units.duration(seen['slow_client_us'] / 1e6)}, {units.percent(share)} of the time of served requests.",
        remedy=REMEDY,
        share=share,
    )


def _explain(case: "Case") -> Iterator[Claim]:
    is_long = case.rows.select(pl.sum("excess client_s") > _SHARE * pl.sum("latency_s")).item()
    if is_long and share_of_excess(case.rows, ("client_s",)) >= 0.5:
        was, now = (units.duration(rows.select(pl.mean("client_s")).item()) for rows in (case.reference, case.rows))
        yield Claim(
            Subject("service"),
            Stage.ORIGIN,
            "More of the request time is spent outside the application, as with slow clients",
            [f"The time beyond the upstream's went from {was} to {now} a request."],
            case.sources(),
            parts=NETWORK,
            is_shown=True,
        )


CAUSE = Cause(
    ID,
    {"requests": _check},
    _explain,
    remedy=REMEDY,
    alert="nginx's request time is twice its upstream time for five minutes",
)
