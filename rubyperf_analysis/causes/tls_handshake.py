"""Outbound calls that each open a connection, and pay for a TLS handshake."""

import polars as pl

from rubyperf_analysis.causes.base import Cause, Detection
from rubyperf_analysis.causes.shared import kinds, profiles
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary

ID = "tls-handshake"
MIN_SHARE = 0.10
"""Of the profile. Connections that are kept need one handshake each, which hardly shows."""
SURE_SAMPLES = 100
"""In the handshake's own code. Waiting could be one slow peer, but this much computing takes many handshakes."""
_CONFIRM = (
    "`timeout -s INT 10 strace -f -c -e trace=connect -p PID` beside a count of the outbound calls: one connect for "
    "each"
)
_IS_HANDSHAKE = profiles.NAME.str.contains(
    r"SSLSocket#connect(?:_nonblock)?$|#ssl_socket_connect$|^(?:SSL_connect|ossl_statem_connect|ossl_ssl_connect)"
)
_IS_IN_OPENSSL = pl.col("file").str.contains(r"lib(?:ssl|crypto)")


def _detect(summary: Summary) -> Detection:
    if blind := profiles.check_timed(summary):
        return blind
    shaking = kinds.profile.measure_share(summary, _IS_HANDSHAKE)
    if shaking.share < MIN_SHARE:
        if profiles.self_share(summary, _IS_IN_OPENSSL) >= MIN_SHARE:
            return CannotTell("its stacks do not show what OpenSSL was called for")
        is_hidden = shaking.share + profiles.unlisted_share(summary) >= MIN_SHARE
        return profiles.ABRIDGED if is_hidden else None
    computing = profiles.list_running_frames(summary).filter(_IS_HANDSHAKE)["self_samples"].sum()
    if summary.basis != "wall":
        computing = shaking.samples or 0
    is_sure = computing >= SURE_SAMPLES
    return Finding(
        id=ID,
        confidence="confirmed" if is_sure else "suspected",
        title="Outbound calls keep paying for TLS handshakes",
        evidence=f"{profiles.describe_portion(shaking)} is in the client's side of TLS handshakes."
        + profiles.describe_own_caller(summary, _IS_HANDSHAKE, leaf=False),
        cost=f"{units.percent(shaking.share)} of the time goes before any request is sent, and setting up the socket "
        "and checking the certificate add to it.",
        remedy="Keep connections open. `Net::HTTP.get` and its like connect for every call: make the calls inside one "
        "`Net::HTTP.start`, or keep a connection for each thread with net-http-persistent or a pool. Net::HTTP "
        "reconnects after 2 s of idleness unless `keep_alive_timeout` is raised.",
        share=shaking.share,
        confirm=None if is_sure else _CONFIRM,
    )


CAUSE = Cause(ID, {"profile": _detect})
