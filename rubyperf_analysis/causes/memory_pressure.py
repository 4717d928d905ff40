"""A host or a dyno is short of memory: it swaps, is over its limit, or kills processes."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Dismissal, Stage, Subject
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.wording import list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import IS_FAILURE, RUBY_ROLES, max_of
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
"""One process that is killed may only have grown by itself."""
REMEDY = (
    "Run fewer workers or threads on it, or give it more memory. Then find what takes the room: a worker that keeps "
    "growing, an action that loads too many rows, or another program. `MALLOC_ARENA_MAX=2` often saves a fifth."
)
ALERT = "a host swaps in for a minute, or uses over 90% of its memory limit"
_COST = "A process stands still whenever it touches a page that is on disk."


def _describe_shortage(
    swap_in: float | None, swap_out: float | None, iowait: float | None, used: float | None, limit: float | None
) -> str:
    """Empty if memory is not short."""
    if (swap_in or 0) >= SWAP_IN_BYTES:
        waiting = f" The CPUs waited for the disk {units.percent(iowait)} of the time." if iowait else ""
        return f"It swapped {units.size(swap_in)} in and {units.size(swap_out)} out each second.{waiting}"
    is_over = used and limit and used > limit
    return f"It used {units.size(used)}, and its limit is {units.size(limit)}." if is_over else ""


def _write_title(host: str | None) -> str:
    return f"{host or 'The host'} is short of memory"


def _detect_in_readings(summary: Summary) -> Detection:
    hosts = [host for part in kinds.series.split_captures(summary) if (host := kinds.series.describe_host(part))]
    hosts = [host for host in hosts if host.swap_in_bytes is not None or host.used_bytes is not None]
    if not hosts:
        return CannotTell("this needs the host's swapping, as `vmstat 1` gives it")
    for host in hosts:
        swapping = host.swap_in_bytes, host.swap_out_bytes, host.iowait_share
        if said := _describe_shortage(*swapping, host.used_bytes, host.memory_limit_bytes):
            return Finding(ID, "confirmed", _write_title(None), said, _COST, REMEDY, max(host.iowait_share or 0, 0.5))
    return None


def _list_signs(period: "Period") -> dict[str | None, list[str]]:
    """For each host, sentences on what shows that it is short of memory."""
    found: dict[str | None, list[str]] = {}
    for host, own in period.readings.by_host.items():
        used, limit = max_of(own.table["used_bytes"]), max_of(own.table["memory_limit_bytes"])
        swap_in, swap_out, iowait = map(own.mean, ("swap_in_bytes", "swap_out_bytes", "iowait_share"))
        said = _describe_shortage(swap_in, swap_out, iowait, used, limit)
        faults = own.sum_processes(*RUBY_ROLES, column="major_faults") or 0
        if said or faults >= MAJOR_FAULTS:
            found[host] = [said or f"Ruby's processes read {faults:,.0f} pages back from disk each second."]
    messages = period.messages_on(Topic.memory_quota, Topic.out_of_memory)
    counts = Counter(zip(messages["host"], messages["pattern"], strict=True))
    for host, pattern in sorted(counts, key=lambda each: (each[0] or "", each[1])):
        if (count := counts[host, pattern]) >= FEWEST_MESSAGES:
            found.setdefault(host, []).append(f"The log says {count:,} times: {pattern}.")
    return found


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    earlier = _list_signs(case.was) if case.was else {}
    signs = {host: said for host, said in _list_signs(case.now).items() if host not in earlier}
    for host, said in list(signs.items())[:1]:
        served = [name for name in signs if name is not None and name in case.rows["host"]]
        others = [name for name in signs if name and name != host]
        claim = Claim(
            Subject("host", ", ".join(filter(None, signs))),
            Stage.ORIGIN,
            _write_title(host),
            [*said, f"The same is true of {list_names(others)}." if others else ""],
            case.sources("series", "messages"),
            rows=pl.col("host").is_in(served) | IS_FAILURE if served else pl.lit(True),
            is_shown=True,
        )
        yield claim if case.was and case.rows.height else claim.stand_alone(0.9, _COST)
    if not signs and not earlier and (swapped := case.now.readings.mean("swap_in_bytes")) is not None:
        yield Dismissal(f"The hosts swapped in {units.size(swapped)} a second.")


CAUSE = Cause(
    ID,
    {"series": _detect_in_readings},
    explain=_explain,
    inspect=_explain,
    overrules=("series",),
    remedy=REMEDY,
    alert=ALERT,
)
