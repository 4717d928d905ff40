"""A process whose memory keeps rising, and does not level off."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Detection, Doubt, Stage, Subject, add_doubt
from rubyperf_analysis.causes.gc_pressure import describe_gc_rise
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.causes.shared.claims import OWN_RATIO
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import INSIDE, MORE_ALLOCATIONS
from rubyperf_analysis.kinds.base import Summary, cache_weakly

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case
    from rubyperf_analysis.incidents.period import Period
    from rubyperf_analysis.incidents.slowdowns import Slowdown

ID = "memory-growth"
LEAST_BYTES, LEAST_SHARE = 32_000_000, 0.15
"""It gains this much, and this share of its memory at the start. Healthy Redmine gained up to 9% in a capture."""
STEADY = 0.3
"""The last two quarters must each add this part of the mean rise. Warming up ends, one large request is a single step,
and a leak may first fill the free slots of Ruby's heap, which shows no growth."""
SURE_S = 600
"""A new process may warm up for some minutes, so a shorter capture confirms only a process that doubled."""
_FEWEST_READINGS = 8
_PIDS_NAMED = 4
REMEDY = (
    "Find what is kept. On a copy of the service, run the suspect action under memory_profiler, which is far too slow "
    "for production, and read its retained memory by location: look for a constant, a class variable or a cache that "
    "only grows. If nothing is retained, suspect a C extension or fragmentation, and try `MALLOC_ARENA_MAX=2`. Until "
    "then, restarting one worker at a time at a limit keeps the host out of swap."
)
ALERT = "a worker's memory is still rising an hour after it started"
_WARMING_UP = Doubt(
    "A process that is still warming up does that too.",
    f"Run `pidstat -r 10` for at least {SURE_S // 60} minutes under steady load.",
)
OWN_DB_SHARE = 0.25
"""An action with this much of its added time in the database does more work, which a leak does not explain."""
FEWEST_COMPARED = 5
"""Requests of an action on each side. Allocations are the whole process's, so single requests mislead."""


def _detect_in_readings(summary: Summary) -> Detection:
    found = _find_growth(summary)
    if isinstance(found, Finding) and found.confidence == "suspected":
        return add_doubt(found, *_WARMING_UP)
    return found


@cache_weakly
def _find_growth(summary: Summary) -> Detection:
    steps = summary.tables["steps"].filter(pl.col("pid").is_not_null(), metric="rss_bytes")
    steps = steps.filter(pl.col("readings").sum().over("capture", "pid") >= _FEWEST_READINGS)
    if steps.is_empty():
        return CannotTell(f"this needs {_FEWEST_READINGS} readings of a process's memory, as `pidstat -r 1` takes")
    # A process gains no more than the range of its readings, which is far quicker to work out.
    if steps.select((pl.max("high") - pl.min("low")).over("pid").max()).item() < LEAST_BYTES:
        return None
    floors = pl.concat(kinds.series.growth.find_floors(part) for part in steps.partition_by("capture"))
    rises = pl.col("floors").list.diff(null_behavior="drop")
    steady = floors.filter(rises.list.tail(2).list.min() >= STEADY * rises.list.mean())
    gained = pl.col("rss_growth_bytes")
    growing = kinds.series.list_app_processes(summary).join(steady, on="pid", how="semi")
    growing = growing.filter(gained >= pl.max_horizontal(LEAST_BYTES, LEAST_SHARE * pl.col("rss_first_bytes")))
    if growing.is_empty():
        return None
    growing = growing.sort(-gained, "pid")
    row, pids = growing.row(0, named=True), ", ".join(map(str, growing["pid"].head(_PIDS_NAMED)))
    pids += f" and {growing.height - _PIDS_NAMED:,} more" if growing.height > _PIDS_NAMED else ""
    seconds, rise = row["observed_s"], row["rss_growth_bytes"]
    return Finding(
        id=ID,
        confidence="confirmed" if (seconds or 0) >= SURE_S or rise >= row["rss_first_bytes"] else "suspected",
        title=f"The memory of {'pids' if growing.height > 1 else 'pid'} {pids} keeps growing",
        evidence=f"Pid {row['pid']} ({row['command']}) went from {units.size(row['rss_first_bytes'])} to "
        f"{units.size(row['rss_last_bytes'])}{f' in {units.duration(seconds)}' if seconds else ''}, and was still "
        "rising at the end.",
        cost=f"{units.size(rise * 60 / seconds) + ' a minute' if seconds else units.size(rise)}, until the process is "
        "restarted or killed.",
        remedy=REMEDY,
        share=min(rise / row["rss_max_bytes"], 1.0),
        subject=f"pid {pids}",
    )


def _judge_readings(period: "Period") -> list[tuple[Detection, str]]:
    return [(_find_growth(each.summary), each.name) for each in period.recording.of_time("series")]


def _explain(case: "Case") -> Iterator[Claim]:
    assert case.was
    growing = [(found, source) for found, source in _judge_readings(case.now) if isinstance(found, Finding)]
    earlier = [found for found, _ in _judge_readings(case.was)] if growing and case.is_across_recordings else []
    if not growing or any(isinstance(found, Finding) for found in earlier):
        return
    # Every new worker grows, so growth means nothing where workers were replaced.
    pids = [period.requests.select("host", "pid").drop_nulls("pid").n_unique() for period in (case.was, case.now)]
    for finding, source in growing[:1] if pids[1] <= 2 * pids[0] else ():
        (suspect, hint), gc = _find_suspect(case), describe_gc_rise(case)
        # The heap also grows to hold one large page, and stays so. Only a busy stretch of GC is laid to a leak.
        are_slight = all(map(_is_slight, case.slowdowns))
        is_new = None in earlier and suspect is not None and are_slight
        # Keeping data costs the action a little time too, which needs no second cause.
        own = [each for each in case.slowdowns if is_new and each.name == suspect]
        yield Claim(
            Subject("process", finding.subject, suspect),
            Stage.ORIGIN,
            finding.title,
            [finding.evidence, "It did not grow before." if is_new else "", hint, gc],
            [source],
            rows=own[0].rows if own and not gc else pl.lit(True),
            parts=INSIDE if gc or own else (),
            is_shown=True,
            doubt=None if is_new or (finding.confidence == "confirmed" and are_slight) else _WARMING_UP,
            share=finding.share,
            cost=finding.cost,
        )


def _is_slight(slowdown: "Slowdown") -> bool:
    """An action that does much more also makes the heap grow, until it fits."""
    return slowdown.ratio < OWN_RATIO and not slowdown.growth and slowdown.share("db_s") < OWN_DB_SHARE


def _find_suspect(case: "Case") -> tuple[str | None, str]:
    """The action that allocates more than it did is the likeliest to keep what a growing process keeps."""
    rises = [
        (now.count * (now.allocations - was.allocations), name, was.allocations, now.allocations)
        for name, now in case.actions_now.items()
        if (was := case.actions_before.get(name)) and min(was.count, now.count) >= FEWEST_COMPARED
        if now.allocations >= MORE_ALLOCATIONS * was.allocations > 0
    ]
    if not rises:
        names = [each.name for each in case.slowdowns]
        return (names[0], f"Look first at {names[0]}, which alone got slower.") if len(names) == 1 else (None, "")
    _, name, before, after = max(rises)
    code = case.profiles.find_growth([name, None]) if case.profiles and case.profiles.was else None
    where = f", and the added work is in {code.located}" if code else ""
    return name, f"Look first at {name}: its allocations a request went from {before:,.0f} to {after:,.0f}{where}."


CAUSE = Cause(ID, {"series": _detect_in_readings}, explain=_explain, remedy=REMEDY, names_pids=True, alert=ALERT)
