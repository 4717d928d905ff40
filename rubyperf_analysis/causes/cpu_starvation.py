"""The application is ready to run, but other work or the hypervisor has the CPUs."""

from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.base import Summary

ID = "cpu-starvation"
MIN_STEAL = 0.10
MIN_BUSY = 0.90
QUEUE_PER_CPU = 2.0
"""vmstat counts itself and the tasks that are running, so a queue as long as the CPUs are many is no wait."""
MOST_OWN = 0.60
"""If the application uses more of the busy time than this, it is its own load that fills the host."""
_FEWEST_SAMPLES = 5
TITLE = "The application waits for a CPU"
REMEDY = (
    "Your code is not the cause. Find the other work with `top` or `pidstat -u 1`, and move it or lower its priority. "
    "For steal time, move to an instance with dedicated CPUs, or check its CPU credits. In a container, check "
    "`nr_throttled` in cpu.stat."
)
CONFIRM = "Run `vmstat 1` and `pidstat -u 1` side by side for a minute, while the service is slow."


def judge(host: series.Host, cpus: int | None, own_cores: float | None) -> Detection:
    """`cpus`, and the cores that the application used, may come from another capture of the same host."""
    if (host.steal_share or 0) >= MIN_STEAL:
        steal = host.steal_share or 0
        return _finding(f"The hypervisor took {units.percent(steal)} of the CPU time for other guests.", steal)
    if host.busy_share is None:
        return CannotTell("this needs the host's CPU time, as `vmstat 1` gives it")
    is_short = host.run_queue is not None and host.run_queue < QUEUE_PER_CPU * (cpus or 2)
    own = own_cores / cpus / host.busy_share if own_cores is not None and cpus and host.busy_share else None
    if host.busy_share < MIN_BUSY or is_short or (own or 0) > MOST_OWN:
        return None
    evidence = f"The CPUs were {units.percent(host.busy_share)} busy"
    if host.run_queue is not None:
        evidence += f", with {host.run_queue:.1f} tasks ready to run{f' on {cpus}' if cpus else ''}"
    if own is None or host.run_queue is None:
        return doubted(_finding(f"{evidence}.", 0.5), "This does not show who was kept waiting.", CONFIRM)
    waiting = 1 - (cpus or 1) / host.run_queue
    return _finding(f"{evidence}. Only {units.percent(own)} of that work was the application's.", waiting)


def _finding(evidence: str, share: float) -> Finding:
    cost = "Everything takes longer, by the time that it spends waiting to run."
    return Finding(ID, "confirmed", TITLE, evidence, cost, REMEDY, share)


def _check(summary: Summary) -> Detection:
    if (host := series.host(summary)) is None:
        return CannotTell("this needs the host's CPU time, as `vmstat 1` gives it")
    if summary.tables["captures"]["samples"].sum() < _FEWEST_SAMPLES:
        return CannotTell(f"this needs at least {_FEWEST_SAMPLES} readings")
    return judge(host, host.cpus, series.cores_used(series.application(summary)))


DETECTOR = Detector(ID, {"series": _check})
