"""Requests that spend their time waiting for another service, a lock or a sleep."""

import polars as pl

from rubyperf_analysis.causes import profiles
from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import cost_by, waits

ID = "external-wait"
MIN_SHARE = 0.40
"""Of the time outside idleness. Healthy applications that call a service on some pages reach 0.2."""
AWAITED = {
    "http": "an HTTP service",
    "cache": "Redis or Memcached",
    "mail": "a mail server",
    "lock": "a lock",
    "sleep": "a sleep to end",
    "process": "a child process",
    "io": "a socket or a file",
}
"""By layer. The database has findings of its own."""
_REMOTE = ("http", "cache", "mail")
REMEDY = (
    "Faster Ruby will not help. Find out why the other side is slow. Then take the call off the request, with a job or "
    "a cached answer, and give it a short timeout, so that a slow dependency cannot hold every thread."
)


def _check(summary: Summary) -> Detection:
    if blind := profiles.cannot_time(summary):
        return blind
    if summary.basis not in ("wall", ""):
        return CannotTell("a profile of CPU time leaves waiting out, and `mode: :wall` does not")
    working = 1 - float(cost_by(summary, "layer").filter(layer="idle")["share"].sum())
    # A script or a thread may sleep or read by design, so those waits count only within a request or a job.
    counts = pl.col("layer").is_in(_REMOTE) | (pl.col("layer").is_in(AWAITED) & pl.col("action").is_not_null())
    counts |= pl.col("call").str.starts_with("Net::")
    waiters = waits(summary).filter(counts).group_by("name", "layer", maintain_order=True)
    ranked = waiters.agg(pl.col("place", "call").first(), pl.col("share").sum()).sort("share", maintain_order=True)
    if ranked.is_empty() or ranked["share"][-1] < MIN_SHARE * working:
        is_hidden = profiles.unlisted_share(summary) >= MIN_SHARE
        return CannotTell("the text lists too few of the frames") if is_hidden else None
    name, layer, place, call, share = ranked.row(-1)
    share = min(share / working, 1.0)
    where = f", called by {name}{f' ({place})' if place else ''}" if name else ""
    return Finding(
        id=ID,
        confidence="confirmed",
        title=f"{name or 'The application'} waits for {AWAITED[layer]}",
        evidence=f"{units.percent(share)} of the sampled time is spent waiting in {call or 'the client'}{where}.",
        cost=f"Without the wait the work would take up to {units.percent(share)} less time.",
        remedy=REMEDY,
        share=share,
        subject=name or "",
    )


DETECTOR = Detector(ID, {"profile": _check})
