"""Causes that belong to the service as a whole, and that take several captures to see."""

from collections.abc import Iterator
from dataclasses import replace

from rubyperf_analysis.causes import cpu_starvation, request_queueing
from rubyperf_analysis.causes.base import Detection
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.explaining.account import Account
from rubyperf_analysis.explaining.actions import SLOWER_CODE, WALL_PROFILE, cpu_per_request, from_growth
from rubyperf_analysis.explaining.code import Profiles
from rubyperf_analysis.explaining.movement import WIDESPREAD, Movement
from rubyperf_analysis.explaining.roles import Roles
from rubyperf_analysis.kinds import series

MORE_TRAFFIC = 1.3
_LEAST_RISE_S, _LEAST_RISE = 0.01, 0.2
_IDLE_POOL, _LIGHT_LOAD = 0.1, 0.3
_MIDDLEWARE_REMEDY = (
    "Compare `bin/rails middleware` between the two builds, and read what changed in those that are yours."
)


def starvation(roles: Roles) -> Detection:
    """One tool may give the host's figures, and another the application's CPU time and the number of CPUs."""
    summaries = [each.summary for each in roles.series]
    cpus = next(filter(None, map(series.cpus, summaries)), None)
    own = next(
        (cores for each in summaries if (cores := series.cores_used(series.application(each))) is not None), None
    )
    hosts = [host for each in summaries if (host := series.host(each))]
    if not hosts:
        return None
    host = max(hosts, key=lambda each: (each.busy_share is not None, each.run_queue is not None))
    found = cpu_starvation.judge(host, host.cpus or cpus, own)
    return replace(found, sources=tuple(each.name for each in roles.series)) if isinstance(found, Finding) else found


def has_host(roles: Roles) -> bool:
    return any(series.host(each.summary) for each in roles.series)


def _pool(account: Account) -> series.Pool | None:
    return next(filter(None, (series.pool(each.summary) for each in account.roles.series)), None)


def _waited_s(account: Account) -> float:
    return (account.outside.queue_s or 0) - (account.outside.middleware_s or 0)


def _has_room(account: Account) -> bool:
    """No request can have waited for a thread."""
    if pool := _pool(account):
        return pool.saturated_share < _IDLE_POOL
    in_progress = (account.rate or 1e9) * (account.outside.upstream_s or 0)
    return account.outside.middleware_s is None and in_progress < _LIGHT_LOAD


def _sources(account: Account) -> tuple[str, ...]:
    pools = (each for each in account.roles.series if series.pool(each.summary))
    return tuple(each.name for each in (account.roles.front, *account.roles.logs[:1], *pools) if each)


def _weighed(finding: Finding, account: Account) -> Finding:
    """Time before the action is only surely a queue where something tells it from middleware."""
    outside, pool = account.outside, _pool(account)
    finding = replace(finding, sources=_sources(account))
    if pool:
        threads = units.counted(pool.max_threads, "thread")
        full = f"Puma has {threads}, and none was free in {units.percent(pool.saturated_share)} of the readings."
        return replace(finding, evidence=f"{finding.evidence} {full}")
    is_uneven = outside.least_s is not None and outside.least_s < 0.5 * (outside.queue_s or 0)
    if outside.middleware_s is not None or is_uneven:
        return finding
    return doubted(finding, "Slow middleware would look the same.", request_queueing.CONFIRM)


def queueing(account: Account) -> Finding | None:
    upstream_s = account.outside.upstream_s
    if not upstream_s or not request_queueing.is_long(_waited_s(account), upstream_s) or _has_room(account):
        return None
    return _weighed(request_queueing.from_times(_waited_s(account), upstream_s), account)


def added_outside(movement: Movement) -> float:
    """What a request now spends more between the proxy and the action. Zero if that is within the noise."""
    was, now = movement.was.outside, movement.now.outside
    if was.queue_s is None or now.queue_s is None:
        return 0.0
    added = now.queue_s - was.queue_s
    is_more = added >= max(_LEAST_RISE_S, _LEAST_RISE * (was.upstream_s or 0), was.queue_s)
    return added if is_more else 0.0


def outside_cause(movement: Movement, profiles: Profiles | None) -> Finding:
    was, now = movement.was, movement.now
    times = " to ".join(units.duration(side.outside.queue_s or 0) for side in (was, now))
    evidence = f"The time between the proxy and the action went from {times} a request."
    in_middleware = (now.outside.middleware_s or 0) - (was.outside.middleware_s or 0)
    is_measured = in_middleware > 0.5 * added_outside(movement)
    growth = profiles.growth([None]) if profiles and profiles.was else None
    if growth and (is_measured or _has_room(now) or growth.added >= 0.2):
        return from_growth(growth, None, [evidence], _sources(now)).finding
    if is_measured or _has_room(now):
        evidence += " X-Runtime puts it in middleware." if is_measured else " Threads were free, so it was no queue."
        found = Finding(
            SLOWER_CODE,
            "confirmed",
            "Middleware takes longer",
            evidence,
            "",
            _MIDDLEWARE_REMEDY,
            0,
            subject="middleware",
            sources=_sources(now),
        )
        return doubted(found, "The logs do not show which middleware, or whether it waits or computes.", WALL_PROFILE)
    inside = " to ".join(units.duration(side.mean_s) for side in (was, now))
    evidence += f" Inside the application it went from {inside}. {_on_capacity(movement)}".rstrip()
    # Middleware takes no longer for there being more requests.
    is_overloaded = (movement.traffic or 0) >= MORE_TRAFFIC and (now.outside.queue_s or 0) > 2 * now.mean_s
    return replace(_queueing(evidence), sources=_sources(now)) if is_overloaded else _weighed(_queueing(evidence), now)


def _queueing(evidence: str) -> Finding:
    return Finding(request_queueing.ID, "confirmed", request_queueing.TITLE, evidence, "", request_queueing.REMEDY, 0)


def _on_capacity(movement: Movement) -> str:
    was, now = _pool(movement.was), _pool(movement.now)
    said = []
    if was and now and now.max_threads < was.max_threads:
        said.append(f"Puma had {was.max_threads} threads before.")
    if movement.traffic:
        rates = " to ".join(f"{side.rate:,.1f}" for side in (movement.was, movement.now))
        said.append(f"Traffic went from {rates} requests a second.")
    return " ".join(said)


def widespread(movement: Movement, profiles: Profiles | None) -> Iterator[Finding]:
    """What may have slowed every action, where no capture shows a starved host."""
    now = movement.now
    evidence = f"Nearly every action is slower, by about {movement.drift:.1f}x."
    sources = tuple(each.name for each in now.roles.timed)
    cpu = [cpu_per_request(side) for side in (movement.was, now)]
    growth = profiles.growth(None) if profiles and profiles.was else None
    if growth and growth.added >= 0.15:
        yield from_growth(growth, growth.action, [evidence], sources).finding
    elif (movement.traffic or 0) >= MORE_TRAFFIC:
        found = replace(_queueing(f"{evidence} {_on_capacity(movement)}"), sources=sources)
        yield doubted(
            found,
            "Threads that share a process also wait for each other's turn with the GVL.",
            request_queueing.CONFIRM,
        )
    elif _is_additive(movement):
        found = replace(_queueing("Quick and slow endpoints take longer by about the same time."), sources=sources)
        yield doubted(found, "A slow call that every request makes would look the same.", request_queueing.CONFIRM)
    elif not has_host(now.roles) and not (cpu[0] and cpu[1] and cpu[1] > WIDESPREAD * cpu[0]):
        found = Finding(
            cpu_starvation.ID,
            "confirmed",
            cpu_starvation.TITLE,
            evidence,
            "",
            cpu_starvation.REMEDY,
            0,
            sources=sources,
        )
        yield doubted(found, "A busy host does that, but no capture shows the host.", cpu_starvation.CONFIRM)


def _is_additive(movement: Movement) -> bool:
    """A queue adds the same wait to every request, where a slow machine multiplies. Only a proxy's log can see it."""
    moves = sorted((move for move in movement.moves if move.now.count >= 10), key=lambda move: move.was.time.value)
    moves = [move for move in moves if move.was.time.value >= 0.002]
    if movement.now.roles.logs or len(moves) < 2 or moves[-1].was.time.value < 1.5 * moves[0].was.time.value:
        return False
    added = [move.now.time.value - move.was.time.value for move in moves]
    return min(added) > 0 and added[-1] / added[0] < (moves[-1].was.time.value / moves[0].was.time.value) ** 0.5
