"""A host or a dyno is short of memory: it swaps, is over its limit, or kills processes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    list_names,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import (
    IS_FAILURE,
)
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period

ID = "memory-pressure"
SWAP_IN_BYTES = 200_000
"""Each second, on average. Pages that only go out cost nobody a wait. It is reading them back that does."""
MAJOR_FAULTS = 50
"""Each second, by Ruby's processes. Under a container's limit they lose their pages with no swap in use."""
FEWEST_MESSAGES = 2
REMEDY = (
    "Run fewer workers or threads on it, or give it more memory. Then find what takes the room: a worker that keeps "
    "growing, an action that loads too many rows, or another program. `MALLOC_ARENA_MAX=2` often saves a fifth."
)
_COST = "A process stands still whenever it touches a page that is on disk."


def _describe(
    swap_in: float | None, swap_out: float | None, iowait: float | None, used: float | None, limit: float | None
) -> str:
    """Empty if memory is not short."""
    if (swap_in or 0) >= SWAP_IN_BYTES:
        waiting = f" The CPUs waited for the disk {units.percent(iowait)} of the time." if iowait else ""
        return f"It swapped {units.size(swap_in)} in and {units.size(swap_out)} out each second.{waiting}"
    return (
        f"It used {units.size(used)}, and its limit is {units.size(limit)}." if used and limit and used > limit else ""
    )


def _title(host: str | None) -> str:
    return f"{host or 'The host'} is short of memory"


def _in_readings(summary: Summary) -> Detection:
    hosts = [host for part in series.each_capture(summary) if (host := series.host(part))]
    hosts = [host for host in hosts if host.swap_in_bytes is not None or host.used_bytes is not None]
    if not hosts:
        return CannotTell("this needs the host's swapping, as `vmstat 1` gives it")
    for host in hosts:
        if said := _describe(
            host.swap_in_bytes, host.swap_out_bytes, host.iowait_share, host.used_bytes, host.memory_limit_bytes
        ):
            return Finding(ID, "confirmed", _title(None), said, _COST, REMEDY, max(host.iowait_share or 0, 0.5))
    return None


def _signs(period: "Period") -> dict[str | None, list[str]]:
    """For each host, sentences on what shows that it is short of memory."""
    found: dict[str | None, list[str]] = {}
    for host, own in period.readings.by_host():
        used, limit = own.table.select(pl.max("used_bytes", "memory_limit_bytes")).row(0)
        said = _describe(own.mean("swap_in_bytes"), own.mean("swap_out_bytes"), own.mean("iowait_share"), used, limit)
        faults = own.cores("web", "jobs", "ruby", column="major_faults") or 0
        if said or faults >= MAJOR_FAULTS:
            found[host] = [said or f"Ruby's processes read {faults:,.0f} pages back from disk each second."]
    told = (
        period.messages_on(Topic.memory_quota, Topic.out_of_memory)
        .group_by("host", "pattern")
        .len()
        .sort("host", "pattern")
    )
    for host, pattern, count in told.filter(pl.col("len") >= FEWEST_MESSAGES).rows():
        found.setdefault(host, []).append(f"The log says {count:,} times: {pattern}.")
    return found


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    earlier = _signs(case.was) if case.was else {}
    signs = {host: said for host, said in _signs(case.now).items() if host not in earlier}
    for host, said in list(signs.items())[:1]:
        served = [name for name in signs if name is not None and name in case.rows["host"]]
        others = [name for name in signs if name and name != host]
        claim = Claim(
            Subject("host", ", ".join(filter(None, signs))),
            Stage.ORIGIN,
            _title(host),
            [*said, f"The same is true of {list_names(others)}." if others else ""],
            case.sources("series", "messages"),
            rows=pl.col("host").is_in(served) | IS_FAILURE if served else pl.lit(True),
            is_shown=True,
        )
        yield claim if case.was and case.rows.height else replace(claim, parts=(), share=0.9, cost=_COST)
    if not signs and not earlier and (swapped := case.now.readings.mean("swap_in_bytes")) is not None:
        yield Dismissal(f"The hosts swapped in {units.size(swapped)} a second.")


CAUSE = Cause(
    ID,
    {"series": _in_readings},
    _explain,
    _explain,
    ("series",),
    REMEDY,
    alert="a host swaps in for a minute, or uses over 90% of its memory limit",
)
