"""Text goes out without compression."""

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

ID = "uncompressed-responses"
FEWEST_UNCOMPRESSED, LEAST_SHARE = 20, 0.5
"""Of the responses that could be compressed. Fewer may be of clients that did not ask for it."""
SURE_BYTES_SHARE = 0.05
"""Of all bytes sent. Below this, compression would save little."""
_LOG_ENCODING = (
    "Log `$sent_http_content_encoding`, `$sent_http_content_type` and `$http_accept_encoding`: "
    "`$gzip_ratio` is also empty where the application compressed the response itself."
)


def _detect(summary: Summary) -> Detection:
    seen = sum_counters(summary)
    if seen["count"] < FEWEST_REQUESTS:
        return TOO_FEW
    if not seen["encoding_known"]:
        return ask_for_fields(
            summary, "`$sent_http_content_encoding`, `$sent_http_content_type` and `$http_accept_encoding`"
        )
    if seen["uncompressed"] < max(FEWEST_UNCOMPRESSED, LEAST_SHARE * seen["compressible"]):
        return None
    certain = seen["uncompressed_certain"] == seen["uncompressed"]
    share = min(seen["uncompressed_bytes"] / (seen["bytes"] or seen["uncompressed_bytes"]), 1.0)
    found = Finding(
        id=ID,
        confidence="confirmed" if certain else "suspected",
        title="Text responses are sent uncompressed" if certain else "Text responses seem to be sent uncompressed",
        evidence=(
            f"{seen['uncompressed']:,} of {seen['compressible']:,} text responses of 1 kB or more show no "
            f"compression: {name_leading(summary, 'uncompressed_bytes')}."
        ),
        cost=f"{units.size(seen['uncompressed_bytes'])} sent, {units.percent(share)} of all bytes.",
        remedy=(
            "Set `gzip on;` and list the types in `gzip_types`, which by default holds only text/html. "
            "That costs nginx some CPU. "
            "Behind a CDN or another proxy, add `gzip_proxied any;` and `gzip_vary on;`."
        ),
        share=share,
        confirm=None if certain else _LOG_ENCODING,
    )
    if share >= SURE_BYTES_SHARE:
        return found
    confirm = "Time the largest of them from a distant client, with and without `curl --compressed`."
    return add_doubt(found, "They are a small part of what is sent, so this may not matter.", confirm)


CAUSE = Cause(ID, {"requests": _detect})
