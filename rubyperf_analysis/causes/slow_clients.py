"""Request time goes on the client's link, not in the application."""

from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.request_counts import FEWEST_REQUESTS, TOO_FEW, lacking, leading, sums
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "slow-clients"
_FEWEST = 5
_SHARE = 0.2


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
        remedy=(
            "Faster Ruby will not help: judge the application by upstream time. Send less (compression, paging, "
            "a CDN, direct uploads), and leave `proxy_buffering` and `proxy_request_buffering` on, so that nginx "
            "waits for the client and no Ruby thread does."
        ),
        share=share,
    )


DETECTOR = Detector(ID, {"requests": _check})
