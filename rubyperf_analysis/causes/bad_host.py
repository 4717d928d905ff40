"""One host is slower than the others, or fails where they do not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import find_commonest, measure_slowness
from rubyperf_analysis.causes.shared.wording import HOST_METRICS, PUMA_STATS, RAILS_LOG, format_ratio, list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import FAILURES, IS_FAILURE, IS_TROUBLED, median_of

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "bad-host"
LEAST_RATIO, ACTIONS_SHARE = 1.5, 0.6
"""In this share of the actions, even the host's quicker requests take this many times as long as the other hosts'."""
SLOWER_ACTION_RATIO = 0.8 * LEAST_RATIO
"""One action has few requests, so it counts toward that share from a lower ratio."""
FAILING_RATIO, FEWEST_FAILURES, FEWEST_FAILING_ACTIONS = 10.0, 5, 3
"""A host's requests fail this many times as often as the others'. In fewer actions, the fault is those actions'."""
FEWEST_REQUESTS, STANDING_REQUESTS = 15, 50
"""A host must have served this many in an episode, and this many where there is no healthy time."""
BUSIER_RATIO = 1.6
"""A host with this many times another's traffic may be slow for that alone."""
FEWEST_TROUBLED, RESTART_S = 3, 120.0
"""A host is down if this many requests failed or were sent again. If it is away for less, it may be restarting."""
REMEDY = (
    "Take the host out of the balancer, if the others have room. Then compare it with them: its release, its settings, "
    "its instance type, its disk, and what else runs on it."
)
ALERT = "one host's median request time, or its error rate, is twice that of the others for five minutes"
_SERVER_OUTPUT = "Add nginx's error log, and what the server printed on that host."
_HOST = pl.col("host")
EARLIER_SLACK = 0.9
"""The host's earlier ratio to the others is itself measured with noise."""
FEWEST_SURE_ACTIONS = 3
"""With fewer, one slow request can pass for a slow host."""
USUAL_FAILURE_RATE = 0.005
"""Assumed where the other hosts never fail, so that one failure is no infinite ratio."""
SILENT_SHARE = 0.2
"""A host that serves under this share of its usual part has stopped. It may still finish a few requests."""


def _compare_host(rows: pl.DataFrame, host: str, part: str) -> pl.DataFrame:
    """For each endpoint, the host's lower quartile (`low`) and median (`usual`) over those of the other hosts."""
    value = pl.col(part) + 0.002
    sound = rows.select("endpoint", "is_failure", value, is_own=_HOST == host).filter(~IS_FAILURE, value.is_not_null())
    figures = {"low": pl.col(part).quantile(0.25, "linear"), "usual": pl.median(part), "count": pl.len()}
    sides = sound.group_by("endpoint", "is_own").agg(**figures)
    both = sides.filter("is_own").join(sides.filter(is_own=False), on="endpoint", nulls_equal=True)
    ratios = (pl.col(name) / pl.col(f"{name}_right") for name in ("low", "usual"))
    return both.select(*ratios, pl.min_horizontal("count", "count_right")).filter(pl.col("count") >= 2)


def _is_slower(ratios: pl.DataFrame) -> bool:
    low = ratios["low"]
    is_large = ratios["count"].sum() >= FEWEST_REQUESTS and (median_of(low) or 0) >= LEAST_RATIO
    return is_large and (low >= SLOWER_ACTION_RATIO).sum() / low.len() >= ACTIONS_SHARE


def _claim_slow(case: "Case", host: str, inside: pl.DataFrame) -> Claim | None:
    is_inside = _is_slower(inside)
    ratios = inside if is_inside else _compare_host(case.rows, host, "latency_s")
    if not _is_slower(ratios):
        return None
    ratio = median_of(ratios["usual"]) or 0
    earlier = median_of(_compare_host(case.reference, host, "inside_s" if is_inside else "latency_s")["usual"])
    if ratio < LEAST_RATIO * EARLIER_SLACK * (earlier or 1):
        return None
    slower = int((ratios["low"] >= SLOWER_ACTION_RATIO).sum())
    others = list_names(sorted(set(case.rows["host"].drop_nulls().unique()) - {host}))
    rows = case.rows.select("host", "latency_s", "inside_s", "usual_inside_s")
    own, rest = (rows.filter(test) for test in (_HOST == host, _HOST != host))
    share = own.height / max(rest.height / rest["host"].n_unique(), 1)
    which, doubt = "Every action" if slower == ratios.height else "Most actions", None
    if share >= BUSIER_RATIO:
        rival = f"It also gets {format_ratio(share)} the traffic of another, which may be all that is wrong."
        doubt = Doubt(rival, HOST_METRICS)
    elif not is_inside:
        doubt = Doubt("The time is added before the action, as by too few threads there or by its network.", PUMA_STATS)
    elif measure_slowness(rest) >= LEAST_RATIO and case.was:
        doubt = Doubt("The other hosts are slower too, so it may only be hit hardest.", HOST_METRICS)
    elif not case.knows_queue and ratio < 2 * LEAST_RATIO:
        doubt = Doubt("A queue that happened to build there would look the same.", RAILS_LOG)
    elif ratios.height < FEWEST_SURE_ACTIONS or ratios["count"].sum() < 2 * FEWEST_REQUESTS:
        doubt = Doubt("So few requests may have been slowed by one of them.", HOST_METRICS)
    parts = ", ".join(
        f"{words} {format_ratio(usual)}"
        for part, words in (("db_s", "database time"), ("view_s", "view time"), ("app_s", "the rest"))
        if case.knows_database and (usual := median_of(_compare_host(case.rows, host, part)["usual"]))
    )
    count = f"That holds for {slower} of {units.counted(ratios.height, 'action')}, at the same time."
    return Claim(
        Subject("host", host),
        Stage.SLICE,
        f"{which} on {host} ran {format_ratio(ratio)} as long as on {others}",
        [count, f"By part: {parts}." if parts else ""],
        rows=_HOST == host,
        at_most_s=None if case.was else float(own["latency_s"].sum()) * (1 - 1 / ratio),
        is_shown=is_inside,
        follows_load=True,
        doubt=doubt,
        next_capture="" if any(each.host == host for each in case.now.readings.machines) else HOST_METRICS,
    )


def _claim_failing(case: "Case", host: str) -> Claim | None:
    is_own = _HOST == host
    failed = case.rows.filter(is_own, IS_FAILURE)
    if failed.height < FEWEST_FAILURES or failed["endpoint"].n_unique() < FEWEST_FAILING_ACTIONS:
        return None
    count, rate = case.rows.select(is_own.sum(), IS_FAILURE.filter(~is_own).mean().fill_null(0)).row(0)
    usual = case.reference.select(IS_FAILURE.filter(is_own).mean()).item() or 0
    if failed.height / count < FAILING_RATIO * max(rate, usual, USUAL_FAILURE_RATE):
        return None
    status, error = (find_commonest(failed, column) for column in ("status", "error"))
    how = f"most with status {status}{f' and {error}' if error else ''}"
    evidence = [f"{failed.height:,} of its {count:,} requests failed, {how}. On the others {units.percent(rate)} did."]
    subject, title = Subject("host", host), f"Requests fail on {host}, and not on the other hosts"
    doubt = None if error else Doubt("A restart there would look the same.", _SERVER_OUTPUT)
    return Claim(subject, Stage.SLICE, title, evidence, rows=is_own, parts=(FAILURES,), is_shown=True, doubt=doubt)


def _claim_absent(case: "Case") -> Iterator[Claim]:
    """A host that is drained for a deploy loses no request. One that is down has them fail, or sent to another."""
    if case.was is None or (harmed := case.rows.select(IS_TROUBLED.sum()).item()) < FEWEST_TROUBLED:
        return
    served = (rows.select(_HOST.filter(~IS_TROUBLED).drop_nulls())["host"] for rows in (case.reference, case.rows))
    was, now = (dict(hosts.value_counts().rows()) for hosts in served)
    is_long = (case.now.seconds or 0) >= RESTART_S
    doubt = None if is_long else Doubt("A restart would look the same.", _SERVER_OUTPUT)
    for host in sorted(was) if len(was) >= 2 and now else ():
        count, due = now.get(host, 0), was[host] / case.reference.height * case.rows.height
        if due >= FEWEST_REQUESTS and count <= SILENT_SHARE * due:
            subject, title = Subject("host", host), f"{host} stopped answering"
            evidence = [
                f"It served {count:,} requests, where about {due:,.0f} were expected.",
                f"{harmed:,} failed or were sent again.",
            ]
            yield Claim(subject, Stage.SLICE, title, evidence, is_shown=True, follows_load=True, doubt=doubt)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    yield from _claim_absent(case)
    fewest = FEWEST_REQUESTS if case.was else STANDING_REQUESTS
    hosts = case.rows.group_by("host").agg(pl.len(), harm=case.harm.mean()).rows()
    ranked = sorted(((harm, host) for host, count, harm in hosts if host is not None and count >= fewest), reverse=True)
    worst = {host: _compare_host(case.rows, host, "inside_s") for _, host in ranked[: min(len(ranked) // 2, 3)]}
    found = (_claim_slow(case, host, inside) or _claim_failing(case, host) for host, inside in worst.items())
    yield from (claims := list(filter(None, found)))
    for host, inside in list(worst.items())[:1]:
        if not claims and (ratio := median_of(inside["low"])):
            yield Dismissal(
                f"On {host}, which was hit most, the usual action took {format_ratio(ratio)} as long as elsewhere."
            )


CAUSE = Cause(ID, explain=_explain, inspect=_explain, remedy=REMEDY, alert=ALERT)
