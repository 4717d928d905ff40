"""Requests wait for a free thread or worker before the application sees them."""

from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.causes.request_counts import FEWEST_REQUESTS, TOO_FEW, sums
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.series import pool

ID = "request-queueing"
MIN_SHARE = 0.40
"""Of the upstream time. A healthy threaded server reaches 0.2, since a new request must wait for the GVL."""
SHORTEST_S = 0.02
MIN_SATURATED = 0.30
_FEWEST_SAMPLES = 10
TITLE = "Requests wait for a free thread or worker"
REMEDY = (
    "Give the service more capacity: more workers (`WEB_CONCURRENCY`) if the host has cores and memory to spare, or "
    "more threads (`RAILS_MAX_THREADS`, with a database pool as large) if requests mostly wait on other services. "
    "Check first whether a setting or the number of hosts has changed."
)
CONFIRM = "Log `$upstream_response_time` and `$upstream_http_x_runtime` in nginx, and save Puma's stats each second."


def is_long(waited_s: float, upstream_s: float) -> bool:
    """Both are means for one request."""
    return waited_s >= max(SHORTEST_S, MIN_SHARE * upstream_s)


def from_times(waited_s: float, upstream_s: float) -> Finding:
    share = waited_s / upstream_s
    return Finding(
        id=ID,
        confidence="confirmed",
        title=TITLE,
        evidence=f"The mean request took {units.duration(upstream_s)} as nginx saw it, and only "
        f"{units.duration(upstream_s - waited_s)} inside the application.",
        cost=f"{units.duration(waited_s)} a request, {units.percent(share)} of the time.",
        remedy=REMEDY,
        share=share,
    )


def _in_log(summary: Summary) -> Detection:
    seen = sums(summary)
    if not seen["runtime_upstream_us"]:
        return CannotTell("this needs X-Runtime in nginx's log, or that log and Rails' together in `rubyperf explain`")
    if (count := seen["runtime_us_known"]) < FEWEST_REQUESTS:
        return TOO_FEW
    upstream_s, inside_s = (seen[name] / count / 1e6 for name in ("runtime_upstream_us", "runtime_us"))
    return from_times(upstream_s - inside_s, upstream_s) if is_long(upstream_s - inside_s, upstream_s) else None


def _in_stats(summary: Summary) -> Detection:
    if (threads := pool(summary)) is None:
        return CannotTell("this needs Puma's stats")
    if summary.tables["captures"]["samples"].sum() < _FEWEST_SAMPLES:
        return CannotTell(f"this needs at least {_FEWEST_SAMPLES} readings of Puma's stats")
    if threads.saturated_share < MIN_SATURATED:
        return None
    found = Finding(
        id=ID,
        confidence="confirmed",
        title=TITLE,
        evidence=f"Puma has {units.counted(threads.max_threads, 'thread')}, and none was free in "
        f"{units.percent(threads.saturated_share)} of the readings.",
        cost="Every request that arrives at such a time waits for another to end.",
        remedy=REMEDY,
        share=threads.saturated_share,
    )
    return found if threads.backlog_max else doubted(found, "The stats do not show how long requests waited.", CONFIRM)


DETECTOR = Detector(ID, {"requests": _in_log, "series": _in_stats})
