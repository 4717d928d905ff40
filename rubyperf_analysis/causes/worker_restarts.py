"""Workers die, or are killed, and boot again and again."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import find_commonest
from rubyperf_analysis.causes.shared.wording import list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import AT, IS_TROUBLED, max_of, mean_of, min_of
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
FEWEST_LOST, ACTION_SHARE = 3, 0.7
"""An action is named if this many requests were lost, and this share of them were its own."""
REMEDY = (
    "Find who ends them. `dmesg` shows the kernel's OOM killer, and the server's own output shows a timeout or a "
    "worker killer. If it is memory, run fewer workers or raise the limit, and then find what grows. If it is a "
    "timeout, find the request that hangs."
)
ALERT = "a host's workers boot three times in five minutes, outside a deploy"
_DEATHS = (Topic.worker_exit, Topic.worker_timeout, Topic.out_of_memory)


def _count_new_pids(period: "Period") -> pl.DataFrame:
    """For each host, the `count` of workers that began in this period, if that is more than one deploy would bring."""
    # Without a log of requests, the host's tools still list the web server's workers.
    recording, stream = period.recording, "job" if period.stream == "job" else "web"
    lives = pl.concat([recording.processes, recording.readings.processes]).filter(stream=stream)
    lives = lives.group_by("host", "pid").agg(AT.min(), pl.max("last"))
    if (max_of(lives["at"]) or 0) <= (min_of(lives["last"]) or 0):  # All ran side by side.
        return pl.DataFrame()
    began, ended = lives.select("host", "at", step=1), lives.select("host", at=pl.col("last") + 1e-3, step=-1)
    workers = pl.concat([began, ended]).sort("at").group_by("host").agg(workers=pl.col("step").cum_sum().max())
    # A pid is a successor only if as many workers were seen before it as ever run at once.
    is_successor = AT.rank("ordinal").over("host") > pl.col("workers")
    successors = lives.join(workers, on="host", nulls_equal=True).filter(is_successor, period.touches(AT, AT))
    counts = successors.group_by("host").agg(pl.first("workers"), count=pl.len())
    return counts.filter(pl.col("count") > pl.col("workers")).select("host", "count")


def _count_restarts(period: "Period") -> dict[str | None, int]:
    """For each host with more than one, by whichever capture saw most. Several programs may tell of one death."""
    deaths, boots, stats = period.messages_on(*_DEATHS), period.messages_on(Topic.server_boot), period.readings.table
    seen = Counter(zip(deaths["host"], deaths["writer"], deaths["topic"], strict=True))
    booted = Counter(zip(boots["host"], boots["writer"], boots["at"].is_not_null(), strict=True))
    counts = [
        *_count_new_pids(period).rows(),
        *((host, count) for (host, _, _), count in seen.items()),
        *((host, count - 1) for (host, _, is_timed), count in booted.items() if is_timed),
        *Counter(stats["host"].filter(stats["worker_boots"] > 0)).items(),
    ]
    return {host: count for host, count in sorted(counts, key=lambda each: each[1]) if count >= 2}


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    restarts = _count_restarts(case.now)
    count = sum(restarts.values())
    usual = sum(_count_restarts(case.was).values()) * case.length_ratio if case.was and count else 0
    closed = case.now.messages_on(Topic.upstream_closed).drop_nulls("at").sort("at")
    broken = (closed["at"].diff() > APART_S).fill_null(True).sum()
    harmed = case.rows.select(IS_TROUBLED.sum()).item()
    if count >= max(FEWEST_RESTARTS, RISE * usual):
        within = f" in {units.duration(case.now.seconds)}" if case.now.seconds else ""
        claim = _claim(case, restarts, harmed, f"They were replaced {count:,} times{within}.")
        yield claim if case.rows.height else claim.stand_alone(1.0, "Each ends the work in progress.")
    elif broken >= FEWEST_RESTARTS and harmed and closed["pattern"][0] in case.new_messages["pattern"]:
        sign = f"nginx lost its connection to the application at {broken} separate moments."
        doubt = Doubt("The logs do not show the workers themselves.", "Add what Puma or Unicorn printed, and `dmesg`.")
        yield replace(_claim(case, restarts, harmed, sign), doubt=doubt)
    elif processes := case.rows.select("host", "pid").drop_nulls("pid").n_unique():
        yield Dismissal(f"{units.counted(processes, 'process')} did the work, and none was replaced again and again.")


def _claim(case: "Case", restarts: dict[str | None, int], harmed: int, sign: str) -> Claim:
    hosts = sorted(host for host in restarts if host is not None and host in case.rows["host"])
    evidence = [sign, f"{units.counted(harmed, case.noun)} failed or had to be sent again." if harmed else ""]
    if pattern := find_commonest(case.now.messages_on(*_DEATHS), "pattern"):
        evidence.append(f"The log says: {pattern}.")
    lost = case.rows.filter(~pl.col("finished") | (pl.col("status") == 502))
    name = find_commonest(lost, "endpoint") if lost.height >= FEWEST_LOST else None
    if name and (mean_of(lost["endpoint"] == name) or 0) >= ACTION_SHARE:
        evidence.append(f"Most that died were in {name}.")
    on = f" on {list_names(hosts)}" if hosts else ""
    subject, title = Subject("host", ", ".join(hosts)), f"Workers die and boot again and again{on}"
    rows = (pl.col("host").is_in(hosts) | IS_TROUBLED if hosts else pl.lit(True)) if case.was else IS_TROUBLED
    sources = case.sources("messages")
    return Claim(subject, Stage.PROCESS, title, evidence, sources, rows=rows, is_shown=True, follows_load=True)


CAUSE = Cause(ID, explain=_explain, inspect=_explain, remedy=REMEDY, alert=ALERT)
