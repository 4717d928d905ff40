"""Every request pays for a new connection, from the client or to the upstream."""

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared.requests import FEWEST_REQUESTS, TOO_FEW, ask_for_fields, sum_counters
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.kinds.base import Summary

ID = "no-keepalive"
_FIRST_ON_CONNECTION = 0.95
"""Of the requests. Where clients reuse connections at all, far fewer are the first on theirs."""
_SLOW_CONNECTS, _CONNECTING_SHARE = 0.5, 0.01
"""This share of the requests took time to connect to the upstream, and that is this share of all request time."""
_NEEDS_PUMA_7 = "needs Puma 7 or later: earlier versions get a much worse p99 from it, and Unicorn ignores it."


def _detect(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    known, first = seen["connection_known"], seen["first_on_connection"]
    if known >= FEWEST_REQUESTS and first >= _FIRST_ON_CONNECTION * known:
        return _describe_clients(first, known)
    connects, slow = seen["connect_known"], seen["slow_connects"]
    is_costly = seen["connect_us"] >= _CONNECTING_SHARE * seen["total_us"]
    if connects >= FEWEST_REQUESTS and slow >= _SLOW_CONNECTS * connects and is_costly:
        return _describe_upstream(slow, connects, seen["connect_us"], seen["total_us"])
    if not known:
        return ask_for_fields(summary, "`$connection_requests`" + ("" if connects else " and `$upstream_connect_time`"))
    return None if known >= FEWEST_REQUESTS else TOO_FEW


def _describe_clients(first: int, known: int) -> Finding:
    return Finding(
        id=ID,
        confidence="confirmed",
        title="Clients open a new connection for each request",
        evidence=f"{first:,} of {known:,} requests were the first on their connection (`$connection_requests` is 1).",
        cost=(
            f"{first:,} TCP handshakes, and TLS ones over HTTPS: one to three round trips each, "
            "which `$request_time` does not include."
        ),
        remedy=(
            "Keep `keepalive_timeout` above 0, and have clients and load balancers reuse connections. "
            f"Keepalive from nginx to the application is another setting, which {_NEEDS_PUMA_7}"
        ),
        # The log cannot weigh the handshakes, so this ranks below what it can weigh.
        share=0.1 * first / known,
    )


def _describe_upstream(slow: int, connects: int, connect_us: int, total_us: int) -> Finding:
    share = min(connect_us / max(total_us, 1), 1.0)
    return Finding(
        id=ID,
        confidence="suspected",
        title="nginx seems to connect to the upstream anew for each request",
        evidence=f"{slow:,} of {connects:,} requests spent 1 ms or more connecting; a reused connection logs 0.000.",
        cost=f"{units.duration(connect_us / 1e6)} connecting, {units.percent(share)} of all request time.",
        remedy=(
            f"Keepalive to the upstream {_NEEDS_PUMA_7} Put `keepalive 32;` in the `upstream` block. Put "
            '`proxy_http_version 1.1;` and `proxy_set_header Connection "";` beside your other `proxy_set_header` '
            "lines, in the same `server` or `location` block: a block that sets one header inherits no others."
        ),
        share=share,
        confirm="Run `timeout -s INT 10 strace -f -c -e trace=accept,accept4 -p APP_PID`: one accept for each request.",
    )


CAUSE = Cause(ID, {"requests": _detect})
