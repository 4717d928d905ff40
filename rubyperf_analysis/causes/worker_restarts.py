"""Workers die, or are killed, and boot again and again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    commonest,
    list_names,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    AT,
    END,
    IS_TROUBLED,
)
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

ID = "worker-restarts"
FEWEST_RESTARTS = 3
"""One deploy replaces each worker once, and one crash is one crash."""
RISE = 3.0
"""Workers that are recycled on purpose restart all along, so an episode must have this many times the usual."""
APART_S = 2.0
"""Connections that break this far apart are of separate deaths."""
REMEDY = (
    "Find who ends them. `dmesg` shows the kernel's OOM killer, and the server's own output shows a timeout or a "
    "worker killer. If it is memory, run fewer workers or raise the limit, and then find what grows. If it is a "
    "timeout, find the request that hangs."
)
_DEATHS = (Topic.worker_exit, Topic.worker_timeout, Topic.out_of_memory)


def _count_new_pids(period: "Period") -> pl.DataFrame:
    """For each host, the workers that began in this period, beyond those that one deploy would bring."""
    recording, role = period.recording, "jobs" if period.stream == "job" else "web"
    listed = recording.readings.table.filter(role=role).select("host", "pid", "at")
    seen = pl.concat(
        [
            recording.served(period.stream).select(pl.col("host").cast(pl.String), pl.col("pid").cast(pl.Int64), "at"),
            listed,
        ]
    )
    lives = seen.drop_nulls(["pid", "at"]).group_by("host", "pid").agg(AT.min(), end=AT.max())
    changes = pl.concat([lives.select("host", "at", step=1), lives.select("host", at=END + 1e-3, step=-1)]).sort("at")
    workers = changes.group_by("host").agg(workers=pl.col("step").cum_sum().max())
    # A pid is a successor only if as many workers were seen before it as ever run at once.
    successors = lives.join(workers, on="host", nulls_equal=True).filter(
        AT.rank("ordinal").over("host") > pl.col("workers")
    )
    counts = successors.filter(period.touches(AT, AT)).group_by("host").agg(pl.first("workers"), count=pl.len())
    return counts.filter(pl.col("count") > pl.col("workers")).select("host", "count")


def _count_restarts(period: "Period") -> pl.DataFrame:
    """`host` and `count`, by whichever capture saw most. Several programs may tell of one death."""
    deaths = period.messages_on(*_DEATHS).group_by("host", "writer", "topic").len("count")
    boots = (
        period.messages_on(Topic.server_boot)
        .drop_nulls("at")
        .group_by("host", "writer")
        .agg(count=pl.len().cast(pl.Int64) - 1)
    )
    stats = (
        period.readings.table.drop_nulls("worker_boots")
        .filter(pl.col("worker_boots") > 0)
        .group_by("host")
        .len("count")
    )
    counts = (
        each.select("host", pl.col("count").cast(pl.Int64)) for each in (_count_new_pids(period), deaths, boots, stats)
    )
    return (
        pl.concat(counts)
        .group_by("host")
        .agg(pl.max("count"))
        .filter(pl.col("count") >= 2)
        .sort(-pl.col("count"), "host")
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    restarts = _count_restarts(case.now)
    count = int(restarts["count"].sum())
    usual = (
        int(_count_restarts(case.was)["count"].sum()) * (case.now.seconds or 1) / (case.was.seconds or 1)
        if case.was
        else 0
    )
    closed = case.now.messages_on(Topic.upstream_closed).drop_nulls("at").sort("at")
    broken = closed.select((AT.diff() > APART_S).fill_null(True).sum()).item()
    harmed = case.rows.filter(IS_TROUBLED)
    hosts = [host for host in restarts["host"] if host in case.rows["host"]] if restarts["host"].count() else []
    on = f" on {list_names(sorted(hosts))}" if hosts else ""
    lost = case.rows.filter(~pl.col("finished") | (pl.col("status") == 502))
    evidence = [
        f"{units.counted(harmed.height, case.noun)} failed or had to be sent again." if harmed.height else "",
        f"The log says: {pattern}." if (pattern := commonest(case.now.messages_on(*_DEATHS), "pattern")) else "",
        f"Most that died were in {name}."
        if lost.height >= 3 and (lost["endpoint"] == (name := commonest(lost, "endpoint"))).mean() >= 0.7
        else "",
    ]
    within = f" in {units.duration(case.now.seconds)}" if case.now.seconds else ""
    claim = Claim(
        Subject("host", ", ".join(sorted(hosts))),
        Stage.PROCESS,
        f"Workers die and boot again and again{on}",
        [
            f"They were replaced {count:,} times{within}.",
            *evidence,
        ],
        case.sources("messages"),
        rows=(pl.col("host").is_in(hosts) | IS_TROUBLED if hosts else pl.lit(True)) if case.was else IS_TROUBLED,
        is_shown=True,
        follows_load=True,
    )
    if count >= max(FEWEST_RESTARTS, RISE * usual):
        yield claim if case.rows.height else replace(claim, parts=(), share=1.0, cost="Each ends the work in progress.")
    elif broken >= FEWEST_RESTARTS and harmed.height and closed["pattern"][0] in case.new_messages["pattern"]:
        seen = f"nginx lost its connection to the application at {broken} separate moments."
        doubt = Doubt("The logs do not show the workers themselves.", "Add what Puma or Unicorn printed, and `dmesg`.")
        yield replace(claim, evidence=[seen, *evidence], doubt=doubt)
    elif processes := case.rows.drop_nulls("pid").select("host", "pid").n_unique():
        yield Dismissal(f"{units.counted(processes, 'process')} did the work, and none was replaced again and again.")


CAUSE = Cause(
    ID,
    {},
    _explain,
    _explain,
    remedy=REMEDY,
    alert="a host's workers boot three times in five minutes, outside a deploy",
)
