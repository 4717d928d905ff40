"""One host is slower than the others, or fails where they do not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    HOST_METRICS,
    PUMA_STATS,
    RAILS_LOG,
    commonest,
    list_names,
    times,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    FAILURES,
    IS_FAILURE,
    IS_TROUBLED,
    ratio_to_usual,
)

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "bad-host"
LEAST_RATIO, ACTIONS_SHARE = 1.5, 0.6
"""In this share of the actions, even the host's quicker requests take this many times as long as the other hosts'."""
FAILING_RATIO, FEWEST_FAILURES = 10.0, 5
FEWEST_REQUESTS = 15
STANDING_REQUESTS = 50
"""With no healthy time, a host must have served this many."""
REMEDY = (
    "Take the host out of the balancer, if the others have room. Then compare it with them: its release, its settings, "
    "its instance type, its disk, and what else runs on it."
)
RESTART_S = 120.0
"""A host that is away for less than this may only be restarting."""
_SERVER_OUTPUT = "Add nginx's error log, and what the server printed on that host."
_HOST = pl.col("host")


def _ratios(rows: pl.DataFrame, host: str, part: str) -> pl.DataFrame:
    """For each endpoint, the host's lower quartile and median over those of the other hosts at the same time."""
    value, is_own = pl.col(part) + 0.002, (_HOST == host)

    def ratio(quantile: float) -> pl.Expr:
        return value.filter(is_own).quantile(quantile, "linear") / value.filter(~is_own).quantile(quantile, "linear")

    sound = rows.select("endpoint", "host", "is_failure", part).filter(~IS_FAILURE).drop_nulls([part, "host"])
    found = sound.group_by("endpoint").agg(
        low=ratio(0.25), usual=ratio(0.5), count=pl.min_horizontal(is_own.sum(), (~is_own).sum())
    )
    return found.filter(pl.col("count") >= 2)


def _slow_host(case: "Case", host: str) -> Claim | None:
    inside, whole = (_ratios(case.rows, host, part) for part in ("inside_s", "latency_s"))
    is_inside = _holds(inside)
    if not is_inside and not _holds(whole):
        return None
    ratios = inside if is_inside else whole
    ratio = float(ratios.select(pl.median("usual")).item())
    earlier = _ratios(case.reference, host, "inside_s" if is_inside else "latency_s").select(pl.median("usual")).item()
    if ratio < LEAST_RATIO * 0.9 * (earlier or 1):
        return None
    slower = ratios.filter(pl.col("low") >= LEAST_RATIO * 0.8).height
    others = list_names(sorted(set(case.rows["host"].drop_nulls()) - {host}))
    rows = case.rows.select("host", "latency_s", "inside_s", "usual_inside_s")
    own, rest = (rows.filter(test) for test in (_HOST == host, _HOST != host))
    share = own.height / max(rest.height / rest["host"].n_unique(), 1)
    which, doubt = "Every action" if slower == ratios.height else "Most actions", None
    if share >= 1.6:
        doubt = Doubt(
            f"It also gets {times(share)} the traffic of another, which may be all that is wrong.", HOST_METRICS
        )
    elif not is_inside:
        doubt = Doubt("The time is added before the action, as by too few threads there or by its network.", PUMA_STATS)
    elif (rest.select(ratio_to_usual("inside").median()).item() or 1) >= LEAST_RATIO and case.was:
        doubt = Doubt("The other hosts are slower too, so it may only be hit hardest.", HOST_METRICS)
    elif not case.knows_queue and ratio < 2 * LEAST_RATIO:
        doubt = Doubt("A queue that happened to build there would look the same.", RAILS_LOG)
    elif ratios.height < 3 or ratios["count"].sum() < 2 * FEWEST_REQUESTS:
        doubt = Doubt("So few requests may have been slowed by one of them.", HOST_METRICS)
    parts = ", ".join(
        f"{words} {times(found.select(pl.median('usual')).item())}"
        for part, words in (("db_s", "database time"), ("view_s", "view time"), ("app_s", "the rest"))
        if case.knows_database and (found := _ratios(case.rows, host, part)).height
    )
    return Claim(
        Subject("host", host),
        Stage.SLICE,
        f"{which} on {host} ran {times(ratio)} as long as on {others}",
        [
            f"That holds for {slower} of {units.counted(ratios.height, 'action')}, at the same time.",
            f"By part: {parts}." if parts else "",
        ],
        case.sources(),
        rows=_HOST == host,
        at_most_s=None if case.was else float(own["latency_s"].sum()) * (1 - 1 / ratio),
        is_shown=is_inside,
        follows_load=True,
        doubt=doubt,
        next_capture="" if case.now.readings.where(_HOST == host).machines() else HOST_METRICS,
    )


def _holds(ratios: pl.DataFrame) -> bool:
    if ratios["count"].sum() < FEWEST_REQUESTS:
        return False
    low, share = ratios.select(pl.median("low"), share=(pl.col("low") >= LEAST_RATIO * 0.8).mean()).row(0)
    return bool(low >= LEAST_RATIO and share >= ACTIONS_SHARE)


def _failing_host(case: "Case", host: str) -> Claim | None:
    own, rest = (case.rows.filter(test) for test in (_HOST == host, _HOST != host))
    failed, rate = own.filter(IS_FAILURE), rest.select(IS_FAILURE.mean()).item() or 0
    usual = case.reference.select(IS_FAILURE.filter(_HOST == host).mean()).item() or 0
    if failed.height < FEWEST_FAILURES or failed.height / own.height < FAILING_RATIO * max(rate, usual, 0.005):
        return None
    if failed["endpoint"].n_unique() < 3:
        return None
    error = commonest(failed, "error")
    return Claim(
        Subject("host", host),
        Stage.SLICE,
        f"Requests fail on {host}, and not on the other hosts",
        [
            f"{failed.height:,} of its {own.height:,} requests failed, most with status {commonest(failed, 'status')}"
            f"{f' and {error}' if error else ''}. On the others {units.percent(rate)} did."
        ],
        case.sources(),
        rows=_HOST == host,
        parts=(FAILURES,),
        is_shown=True,
        doubt=None if error else Doubt("A restart there would look the same.", _SERVER_OUTPUT),
    )


def _absent_hosts(case: "Case") -> Iterator[Claim]:
    """A host that is drained for a deploy loses no request. One that is down has them fail, or sent to another."""
    was, now = (
        rows.select(_HOST.filter(~IS_TROUBLED)).drop_nulls().group_by("host").len()
        for rows in (case.reference, case.rows)
    )
    harmed = case.rows.filter(IS_TROUBLED).height
    if was.height < 2 or now.is_empty() or harmed < FEWEST_FAILURES - 2:
        return
    served = dict(now.rows())
    for host, count in was.sort(_HOST.cast(pl.String)).rows():
        due = count / case.reference.height * case.rows.height
        if due >= FEWEST_REQUESTS and served.get(host, 0) <= due / 5:
            is_long = (case.now.seconds or 0) >= RESTART_S
            yield Claim(
                Subject("host", host),
                Stage.SLICE,
                f"{host} stopped answering",
                [
                    f"It served {served.get(host, 0):,} requests, where {due:,.0f} were due.",
                    f"{harmed:,} failed or were sent again.",
                ],
                case.sources(),
                is_shown=True,
                follows_load=True,
                doubt=None if is_long else Doubt("A restart would look the same.", _SERVER_OUTPUT),
            )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    hosts = case.rows.group_by("host").agg(pl.len(), harm=case.harm.mean()).drop_nulls("host")
    hosts = hosts.filter(pl.col("len") >= (FEWEST_REQUESTS if case.was else STANDING_REQUESTS))
    yield from _absent_hosts(case)
    if hosts.height < 2:
        return
    worst = hosts.sort("harm", _HOST.cast(pl.String), descending=True)["host"].head(min(max(hosts.height // 2, 1), 3))
    claims = [claim for host in worst if (claim := _slow_host(case, host) or _failing_host(case, host))]
    yield from claims
    if not claims and (ratio := _ratios(case.rows, worst[0], "inside_s").select(pl.median("low")).item()):
        yield Dismissal(
            f"On {worst[0]}, which was hit most, the usual action took {times(ratio)} as long as elsewhere."
        )


CAUSE = Cause(
    ID,
    {},
    _explain,
    _explain,
    remedy=REMEDY,
    alert="one host's median request time, or its error rate, is twice that of the others for five minutes",
)
