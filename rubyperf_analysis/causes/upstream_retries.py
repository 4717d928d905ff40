"""nginx fails on one upstream and tries the next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection, Dismissal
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

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "upstream-retries"
FEWEST_RETRIES, LEAST_SHARE = 3, 0.005
"""Of the proxied requests. One restart of a worker brings a retry or two."""


def _detect(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if not seen["proxied"]:
        return ask_for_fields(summary, "`$upstream_response_time`")
    share = seen["retried"] / seen["proxied"]
    if seen["retried"] < FEWEST_RETRIES or share < LEAST_SHARE:
        return None
    took = f"Those requests took {units.duration(seen['retried_us'] / 1e6)} in all. " if seen["total_us"] else ""
    return Finding(
        id=ID,
        confidence="confirmed",
        title="nginx retries requests on another upstream",
        evidence=(
            f"{seen['retried']:,} of {seen['proxied']:,} proxied requests ({units.percent(share)}) needed more "
            f"than one attempt: {name_leading(summary, 'retried')}."
        ),
        cost=f"{took}A retry that succeeds hides the failure from the status code, and can repeat the work.",
        remedy=(
            "Find the failing server in nginx's error log or in `$upstream_addr` and `$upstream_status`. Usual "
            "causes are a worker that was killed or restarted, a timeout, and an application that closes idle "
            "connections sooner than nginx does. Limit the attempts with `proxy_next_upstream_tries 2;`."
        ),
        share=max(share, seen["retried_us"] / max(seen["total_us"], 1)),
    )


def _inspect(case: "Case") -> Iterator[Dismissal]:
    """Retries within an episode are its effect, and were not there all along."""
    if not case.now.is_whole and (share := case.rows.select((pl.col("retries") > 0).mean()).item() or 0) < LEAST_SHARE:
        yield Dismissal(f"Outside the episodes, {units.percent(share)} of the requests were tried again.")


CAUSE = Cause(ID, {"requests": _detect}, inspect=_inspect, overrules=("requests",))
