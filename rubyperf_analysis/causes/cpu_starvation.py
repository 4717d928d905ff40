"""The application is ready to run, but other work or the hypervisor has the CPUs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject, doubted
from rubyperf_analysis.causes.evidence import (
    HOST_METRICS,
    is_additive,
    times,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding, worst_first
from rubyperf_analysis.incidents.parts import (
    INSIDE,
    MORE_TRAFFIC,
    WIDESPREAD,
    ratio_to_usual,
    share_of_excess,
)
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.hosts import Machine

ID = "cpu-starvation"
MIN_STEAL = 0.10
MIN_BUSY = 0.90
QUEUE_PER_CPU = 2.0
"""vmstat counts itself and the tasks that are running, so a queue as long as the CPUs are many is no wait."""
MOST_OWN = 0.60
"""If the application and its database use more of the busy time than this, it is their own load that fills the host."""
WAIT_RATIO, OTHER_CORES = 0.5, 0.5
"""From pidstat alone: Ruby waits this long for each second that it runs, while other programs gain this many cores."""
LEAST_SLOWDOWN = 1.2
_FEWEST_SAMPLES = 5
TITLE = "The application waits for a CPU"
REMEDY = (
    "Find the other work with `top` or `pidstat -u 1`, and move it or lower its priority. For steal time, move to an "
    "instance with dedicated CPUs, or check its CPU credits. In a container, check `nr_throttled` in cpu.stat."
)
_COST = "Everything takes longer, by the time that it spends waiting to run."
_WHO_WAITED = Doubt("This does not show who was kept waiting.", HOST_METRICS)


@dataclass(frozen=True)
class _Starvation:
    evidence: str
    share: float
    doubt: Doubt | None = None


def _judge(host: "series.Host | Machine", own_cores: float | None) -> _Starvation | None:
    cpus, busy, queue = host.cpus, host.busy_share, host.run_queue
    if (steal := host.steal_share or 0) >= MIN_STEAL:
        return _Starvation(f"The hypervisor took {units.percent(steal)} of the CPU time for other guests.", steal)
    own = own_cores / cpus / busy if own_cores is not None and cpus and busy else None
    if (busy or 0) < MIN_BUSY or (queue is not None and queue < QUEUE_PER_CPU * (cpus or 2)) or (own or 0) > MOST_OWN:
        return None
    evidence = f"The CPUs were {units.percent(busy)} busy"
    if queue is not None:
        evidence += f", with {queue:.1f} tasks ready to run{f' on {cpus}' if cpus else ''}"
    if own is None or queue is None:
        return _Starvation(f"{evidence}.", 0.5, _WHO_WAITED)
    return _Starvation(
        f"{evidence}. Only {units.percent(own)} of that work was the application's.", 1 - (cpus or 1) / queue
    )


def _in_readings(summary: Summary) -> Detection:
    parts = [(part, host) for part in series.each_capture(summary) if (host := series.host(part))]
    parts = [(part, host) for part, host in parts if host.busy_share is not None or host.steal_share is not None]
    if not parts:
        return CannotTell("this needs the host's CPU time, as `vmstat 1` gives it")
    parts = [(part, host) for part, host in parts if part.tables["captures"]["samples"].sum() >= _FEWEST_SAMPLES]
    findings = []
    for part, host in parts:
        if starved := _judge(host, series.cores_used(series.application(part))):
            where = f"In {part.files[0]}: " if parts[1:] and part.files else ""
            found = Finding(ID, "confirmed", TITLE, where + starved.evidence, _COST, REMEDY, starved.share)
            findings.append(doubted(found, starved.doubt.rival, starved.doubt.confirm) if starved.doubt else found)
    if not parts:
        return CannotTell(f"this needs at least {_FEWEST_SAMPLES} readings")
    return min(findings, key=worst_first, default=None)


def _judge_machine(machine: "Machine") -> _Starvation | None:
    own = None if machine.ruby_cores is None else machine.ruby_cores + (machine.database_cores or 0)
    found = _judge(machine, own) if machine.samples >= _FEWEST_SAMPLES / 2 else None
    if found and (machine.other_cores or 0) >= OTHER_CORES:
        return replace(found, evidence=f"{found.evidence} The busiest other program was {machine.busiest_other}.")
    return found


def _kept_waiting(now: "Machine", was: "Machine | None") -> _Starvation | None:
    """pidstat has no figures of the whole host, but may list the program that took its CPUs."""
    if was is None or not now.ruby_cores or (now.other_cores or 0) < (was.other_cores or 0) + OTHER_CORES:
        return None
    cores = f"{now.other_cores:.1f} cores, up from {was.other_cores or 0:.1f}"
    others = f"Other programs, above all {now.busiest_other}, used {cores}."
    waited = now.ruby_wait_cores or 0
    if waited >= WAIT_RATIO * now.ruby_cores:
        return _Starvation(f"{others} Ruby waited {waited / now.ruby_cores:.1f} s for each second that it ran.", 0.5)
    return _Starvation(others, 0.5, _WHO_WAITED) if (now.busy_share or 1) >= 0.8 else None


def _claim(case: "Case", machine: "Machine", starved: _Starvation, rows: pl.Expr) -> Claim:
    return Claim(
        Subject("host", machine.host or ""),
        Stage.ORIGIN,
        TITLE + (f" on {machine.host}" if machine.host else ""),
        [starved.evidence],
        machine.files,
        rows=rows,
        is_shown=True,
        follows_load=True,
        doubt=starved.doubt,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    assert case.was
    earlier = {machine.host: machine for machine in case.was.readings.machines()}
    machines, hosts = case.now.readings.machines(), case.rows["host"].drop_nulls().unique().to_list()
    for machine in machines:
        was = earlier.get(machine.host)
        starved = _judge_machine(machine) or _kept_waiting(machine, was)
        before = _judge_machine(was) if was else None
        if not starved or (before and starved.share < before.share + 0.15):
            continue
        if not case.rows.height:
            yield replace(_claim(case, machine, starved, pl.lit(True)), parts=(), share=starved.share, cost=_COST)
        elif machine.ruby_cores or not machine.database_cores:
            yield from _with_requests(case, machine, starved, hosts)
    idle = [machine for machine in machines if machine.busy_share is not None]
    if idle and (busiest := max(machine.busy_share or 0 for machine in idle)) < MIN_BUSY:
        yield Dismissal(f"The CPUs of the busiest host were {busiest:.0%} busy.")
    elif not idle and case.drift >= WIDESPREAD and (case.traffic or 0) < MORE_TRAFFIC and _is_even(case):
        evidence = [f"Nearly every action is slower, by about {times(case.drift)}."]
        doubt = Doubt("A busy host does that, but no capture shows the host as a whole.", HOST_METRICS)
        yield Claim(Subject("service"), Stage.CAPACITY, TITLE, evidence, case.sources(), follows_load=True, doubt=doubt)


def _is_even(case: "Case") -> bool:
    """A starved host multiplies every part of every action."""
    return not is_additive(case) and share_of_excess(case.rows, ("db_s",), INSIDE) < 0.6


def _with_requests(case: "Case", machine: "Machine", starved: _Starvation, hosts: list[str]) -> Iterator[Claim]:
    on_host = pl.col("host").cast(pl.String).eq_missing(machine.host)
    own = case.rows.filter(on_host) if machine.host in hosts else case.rows
    ratio, elsewhere = (
        rows.select(ratio_to_usual("inside").median()).item() or 1 for rows in (own, case.rows.filter(~on_host))
    )
    if ratio < LEAST_SLOWDOWN:
        return
    claim = _claim(
        case, machine, starved, on_host if machine.host in hosts and elsewhere < ratio**0.5 else pl.lit(True)
    )
    claim = replace(claim, evidence=[*claim.evidence, f"The usual request there takes {times(ratio)} as long."])
    # A host is also busy when one action, or the database, keeps it so. Starving slows everything alike.
    lead = next(iter(case.slowdowns), None)
    in_ruby = case.usual_ratio(pl.col("inside_s") - pl.col("db_s")) or 1
    is_in_database = share_of_excess(own, ("db_s",), INSIDE) >= (0.85 if in_ruby >= 1.5 else 0.6)
    is_uneven = bool(lead and lead.ratio >= 3 and lead.total_s >= 0.3 * case.inside_s)
    if is_uneven or is_in_database or ((case.traffic or 0) >= 1.5 and starved.doubt):
        doubt = Doubt("The service's own added work may be what fills the host.", HOST_METRICS)
        claim = replace(claim, stage=Stage.CAPACITY, is_shown=False, doubt=doubt)
    yield claim


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    for machine in case.now.readings.machines():
        if (starved := _judge_machine(machine)) and machine.samples >= _FEWEST_SAMPLES:
            yield replace(_claim(case, machine, starved, pl.lit(True)), parts=(), share=starved.share, cost=_COST)
        elif machine.busy_share is not None:
            yield Dismissal(f"The CPUs were {machine.busy_share:.0%} busy.")


CAUSE = Cause(
    ID,
    {"series": _in_readings},
    _explain,
    _inspect,
    ("series",),
    REMEDY,
    alert="a host has over 10% steal time, or more than two tasks ready for each CPU, for five minutes",
)
