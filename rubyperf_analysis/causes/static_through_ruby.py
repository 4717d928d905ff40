"""Files that nginx could send itself go through the application."""

from rubyperf_analysis.causes.base import Cause, Detection, add_doubt
from rubyperf_analysis.causes.shared.requests import (
    FEWEST_REQUESTS,
    TOO_FEW,
    ask_for_fields,
    name_leading,
    sum_counters,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "static-through-ruby"
FEWEST_STATIC, LEAST_SHARE = 20, 0.05
"""Of the upstream's requests, or of all the time. A favicon or a robots.txt now and then costs nothing."""


def _detect(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if seen["static"] < FEWEST_STATIC:
        return None
    if not seen["proxied"]:
        return ask_for_fields(summary, "`$upstream_response_time`")
    of_requests, of_time = seen["static_proxied"] / seen["proxied"], seen["static_us"] / max(seen["total_us"], 1)
    if seen["static_proxied"] < FEWEST_STATIC or max(of_requests, of_time) < LEAST_SHARE:
        return None
    timed = f" and {units.duration(seen['static_us'] / 1e6)} ({units.percent(of_time)} of all request time)"
    found = Finding(
        id=ID,
        confidence="confirmed",
        title="Static files are served by the application, not by nginx",
        evidence=(
            f"{seen['static_proxied']:,} of {seen['static']:,} requests for static files went to the upstream: "
            f"{name_leading(summary, 'static_proxied')}."
        ),
        cost=(
            f"{units.percent(of_requests)} of the upstream's requests{timed if seen['total_us'] else ''}, "
            "each holding a Ruby thread."
        ),
        remedy=(
            "Set nginx's `root` to the application's public/ folder, and use `try_files $uri @app;` with the "
            "`proxy_pass` in `location @app`. Or put a CDN in front. For files behind a permission check, have the "
            "application answer with `X-Accel-Redirect`."
        ),
        share=max(of_requests, of_time),
    )
    if of_time >= LEAST_SHARE:
        return found
    why = "They take little of the time, so this may not matter." if seen["total_us"] else "The log has no times."
    return add_doubt(found, why, "Log `$request_time` at the busiest hour, when a request may wait for a free thread.")


CAUSE = Cause(ID, {"requests": _detect})
