"""Files that nginx could send itself go through the application."""

from rubyperf_analysis.causes.base import Cause, Detection, doubted
from rubyperf_analysis.causes.request_counts import FEWEST_REQUESTS, TOO_FEW, lacking, leading, sums
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "static-through-ruby"
_FEWEST = 20
_SHARE = 0.05


def _check(summary: Summary) -> Detection:
    seen = sums(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if seen["static"] < _FEWEST:
        return None
    if not seen["proxied"]:
        return lacking(summary, "`$upstream_response_time`")
    of_requests, of_time = seen["static_proxied"] / seen["proxied"], seen["static_us"] / max(seen["total_us"], 1)
    if seen["static_proxied"] < _FEWEST or max(of_requests, of_time) < _SHARE:
        return None
    timed = f" and {units.duration(seen['static_us'] / 1e6)} ({units.percent(of_time)} of all request time)"
    found = Finding(
        id=ID,
        confidence="confirmed",
        title="Static files are served by the application, not by nginx",
        evidence=(
            f"{seen['static_proxied']:,} of {seen['static']:,} requests for static files went to the upstream: "
            f"{leading(summary, 'static_proxied')}."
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
    if of_time >= _SHARE:
        return found
    why = "They take little of the time, so this may not matter." if seen["total_us"] else "The log has no times."
    return doubted(found, why, "Log `$request_time` at the busiest hour, when a request may wait for a free thread.")


CAUSE = Cause(ID, {"requests": _check})
