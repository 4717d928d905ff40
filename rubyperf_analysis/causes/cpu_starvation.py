"""The application is ready to run, but other work or the hypervisor has the CPUs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Doubt, Stage, Subject, add_doubt
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import is_additive, measure_slowness, share_in_database
from rubyperf_analysis.causes.shared.wording import HOST_METRICS, format_ratio
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding, rank_finding
from rubyperf_analysis.incidents.parts import MORE_TRAFFIC, WIDESPREAD
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.hosts import Machine

ID = "cpu-starvation"
MIN_STEAL, MIN_BUSY = 0.10, 0.90
"""Of the CPU time: taken by the hypervisor, and in use. Below these, a task that is ready finds a CPU."""
QUEUE_PER_CPU = 2.0
"""vmstat counts itself and the tasks that are running, so a queue as long as the CPUs are many is no wait."""
MOST_OWN = 0.60
"""If the application and its database use more of the busy time than this, it is their own load that fills the host."""
WAIT_RATIO, OTHER_CORES = 0.5, 0.5
"""From pidstat alone: Ruby waits this long for each second that it runs, while other programs gain this many cores."""
LEAST_SLOWDOWN, WORSE_SHARE = 1.2, 0.15
"""In an episode, the host's requests are this much slower, and its starvation this much worse than before."""
DB_SHARE, DB_SHARE_BESIDE_RUBY = 0.6, 0.85
"""With this much of the added time, the database keeps the host busy. It takes more if Ruby is much slower too."""
ACTION_RATIO, ACTION_SHARE = 3, 0.3
"""So does one action that is this much slower, and adds this share of all the time."""
_FEWEST_SAMPLES = 5
TITLE = "The application waits for a CPU"
REMEDY = (
    "Find the other work with `top` or `pidstat -u 1`, and move it or lower its priority. For steal time, move to an "
    "instance with dedicated CPUs, or check its CPU credits. In a container, check `nr_throttled` in cpu.stat."
)
ALERT = "a host has over 10% steal time, or more than two tasks ready for each CPU, for five minutes"
_COST = "Everything takes longer, by the time that it spends waiting to run."
_WHO_WAITED = Doubt("This does not show who was kept waiting.", HOST_METRICS)
SLOWER_RUBY = 1.5
"""Where time in Ruby rose this much too, more of the added time must be the database's to blame it."""
NEARLY_FULL_SHARE = 0.8
"""On a host with more idle time than this leaves, other programs need not have kept Ruby waiting."""
FILLING_TRAFFIC = 1.5
"""This many times the usual traffic may fill the host by itself."""


class _Starvation(NamedTuple):
    evidence: str
    share: float
    doubt: Doubt | None = None


def _judge(host: "kinds.series.Host | Machine", own_cores: float | None) -> _Starvation | None:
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
    evidence += f". Only {units.percent(own)} of that work was the application's."
    return _Starvation(evidence, 1 - (cpus or 1) / queue)


def _detect_in_readings(summary: Summary) -> Detection:
    parts = [
        (part, host) for part in kinds.series.split_captures(summary) if (host := kinds.series.describe_host(part))
    ]
    parts = [(part, host) for part, host in parts if host.busy_share is not None or host.steal_share is not None]
    if not parts:
        return CannotTell("this needs the host's CPU time, as `vmstat 1` gives it")
    parts = [(part, host) for part, host in parts if part.tables["captures"]["samples"].sum() >= _FEWEST_SAMPLES]
    if not parts:
        return CannotTell(f"this needs at least {_FEWEST_SAMPLES} readings")
    findings = []
    for part, host in parts:
        # Summing up the processes is costly, and can only clear a host.
        if _judge(host, None) and (
            starved := _judge(host, kinds.series.sum_cores(kinds.series.list_app_processes(part)))
        ):
            where = f"In {part.files[0]}: " if parts[1:] and part.files else ""
            found = Finding(ID, "confirmed", TITLE, where + starved.evidence, _COST, REMEDY, starved.share)
            findings.append(add_doubt(found, *starved.doubt) if starved.doubt else found)
    return min(findings, key=rank_finding, default=None)


def _judge_machine(machine: "Machine") -> _Starvation | None:
    own = None if machine.ruby_cores is None else machine.ruby_cores + (machine.database_cores or 0)
    found = _judge(machine, own) if machine.samples >= _FEWEST_SAMPLES / 2 else None
    if found and (machine.other_cores or 0) >= OTHER_CORES:
        return found._replace(evidence=f"{found.evidence} The busiest other program was {machine.busiest_other}.")
    return found


def _judge_processes(now: "Machine", was: "Machine | None") -> _Starvation | None:
    """pidstat has no figures of the whole host, but may list the program that took its CPUs."""
    if was is None or not now.ruby_cores or (now.other_cores or 0) < (was.other_cores or 0) + OTHER_CORES:
        return None
    cores = f"{now.other_cores:.1f} cores, up from {was.other_cores or 0:.1f}"
    others = f"Other programs, mainly {now.busiest_other}, used {cores}."
    waited = now.ruby_wait_cores or 0
    if waited >= WAIT_RATIO * now.ruby_cores:
        return _Starvation(f"{others} Ruby waited {waited / now.ruby_cores:.1f} s for each second that it ran.", 0.5)
    return _Starvation(others, 0.5, _WHO_WAITED) if (now.busy_share or 1) >= NEARLY_FULL_SHARE else None


def _claim(machine: "Machine", starved: _Starvation) -> Claim:
    subject, title = Subject("host", machine.host or ""), TITLE + (f" on {machine.host}" if machine.host else "")
    evidence, doubt = [starved.evidence], starved.doubt
    return Claim(subject, Stage.ORIGIN, title, evidence, machine.files, is_shown=True, follows_load=True, doubt=doubt)


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    assert case.was
    earlier = {machine.host: machine for machine in case.was.readings.machines}
    for machine in case.now.readings.machines:
        was = earlier.get(machine.host)
        starved = _judge_machine(machine) or _judge_processes(machine, was)
        before = _judge_machine(was) if was else None
        if not starved or (before and starved.share < before.share + WORSE_SHARE):
            continue
        if not case.rows.height:
            yield _claim(machine, starved).stand_alone(starved.share, _COST)
        elif machine.ruby_cores or not machine.database_cores:
            yield from _claim_requests(case, machine, starved)
    busy = [machine.busy_share for machine in case.now.readings.machines if machine.busy_share is not None]
    if busy and max(busy) < MIN_BUSY:
        yield Dismissal(f"The CPUs of the busiest host were {max(busy):.0%} busy.")
    elif not busy and case.drift >= WIDESPREAD and (case.traffic or 0) < MORE_TRAFFIC and _is_even(case):
        evidence = [f"Nearly every action is slower, by about {format_ratio(case.drift)}."]
        doubt = Doubt("A busy host does that, but no capture shows the host as a whole.", HOST_METRICS)
        yield Claim(Subject("service"), Stage.CAPACITY, TITLE, evidence, follows_load=True, doubt=doubt)


def _is_even(case: "Case") -> bool:
    """A starved host multiplies every part of every action."""
    return not is_additive(case) and share_in_database(case.rows) < DB_SHARE


def _claim_requests(case: "Case", machine: "Machine", starved: _Starvation) -> Iterator[Claim]:
    on_host = pl.col("host").cast(pl.String).eq_missing(machine.host)
    has_requests = machine.host is not None and machine.host in case.rows["host"]
    own = case.rows.filter(on_host) if has_requests else case.rows
    if (ratio := measure_slowness(own)) < LEAST_SLOWDOWN:
        return
    is_local = has_requests and measure_slowness(case.rows.filter(~on_host)) < ratio**0.5
    evidence = [starved.evidence, f"The median request there takes {format_ratio(ratio)} as long."]
    claim = replace(_claim(machine, starved), evidence=evidence, rows=on_host if is_local else pl.lit(True))
    # A host is also busy when one action, or the database, keeps it so. Starving slows everything alike.
    lead = next(iter(case.slowdowns), None)
    in_ruby = case.usual_ratio("ruby_s") or 1
    is_in_database = share_in_database(own) >= (DB_SHARE_BESIDE_RUBY if in_ruby >= SLOWER_RUBY else DB_SHARE)
    is_uneven = bool(lead and lead.ratio >= ACTION_RATIO and lead.total_s >= ACTION_SHARE * case.inside_s)
    if is_uneven or is_in_database or ((case.traffic or 0) >= FILLING_TRAFFIC and starved.doubt):
        doubt = Doubt("The service's own added work may be what fills the host.", HOST_METRICS)
        claim = replace(claim, stage=Stage.CAPACITY, is_shown=False, doubt=doubt)
    yield claim


def _inspect(case: "Case") -> Iterator[Claim | Dismissal]:
    for machine in case.now.readings.machines:
        if (starved := _judge_machine(machine)) and machine.samples >= _FEWEST_SAMPLES:
            yield _claim(machine, starved).stand_alone(starved.share, _COST)
        elif machine.busy_share is not None:
            yield Dismissal(f"The CPUs were {machine.busy_share:.0%} busy.")


CAUSE = Cause(
    ID,
    {"series": _detect_in_readings},
    explain=_explain,
    inspect=_inspect,
    overrules=("series",),
    remedy=REMEDY,
    alert=ALERT,
)
