"""A process whose memory keeps rising, and does not level off."""

import polars as pl

from rubyperf_analysis.causes.base import Detection, Detector
from rubyperf_analysis.causes.doubts import doubted
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.series import application, growth

ID = "memory-growth"
LEAST_BYTES = 32_000_000
LEAST_SHARE = 0.15
"""Of the memory at the start. Healthy Redmine gained up to 9% within a capture."""
STEADY = 0.3
"""The last two quarters must each add this part of the mean rise. Warming up ends, one large request is a single step,
and a leak may first fill the free slots of Ruby's heap, which shows no growth."""
SURE_S = 600
"""A new process may warm up for some minutes, so a shorter capture confirms only a process that doubled."""
WARMING_UP = "A process that is still warming up does that too."
_FEWEST_READINGS = 8
_PIDS_NAMED = 4
REMEDY = (
    "Find what is kept. Run the suspect action under memory_profiler, and read its retained memory by location: look "
    "for a constant, a class variable or a cache that only grows. If nothing is retained, it is fragmentation: set "
    "`MALLOC_ARENA_MAX=2`, or use jemalloc. Restarting workers at a limit only buys time."
)


def _check(summary: Summary) -> Detection:
    steps = summary.tables["steps"].filter(pl.col("pid").is_not_null(), metric="rss_bytes")
    steps = steps.filter(pl.col("readings").sum().over("capture", "pid") >= _FEWEST_READINGS)
    if steps.is_empty():
        return CannotTell(f"this needs {_FEWEST_READINGS} readings of a process's memory, as `pidstat -r 1` takes")
    floors = pl.concat(growth.floors(part) for part in steps.partition_by("capture"))
    rises = pl.col("floors").list.diff(null_behavior="drop")
    steady = floors.filter(rises.list.tail(2).list.min() >= STEADY * rises.list.mean())
    gained = pl.col("rss_growth_bytes")
    growing = application(summary).join(steady, on="pid", how="semi")
    growing = growing.filter(gained >= pl.max_horizontal(LEAST_BYTES, LEAST_SHARE * pl.col("rss_first_bytes")))
    if growing.is_empty():
        return None
    growing = growing.sort(-gained, "pid")
    row, pids = growing.row(0, named=True), ", ".join(map(str, growing["pid"].head(_PIDS_NAMED)))
    pids += f" and {growing.height - _PIDS_NAMED:,} more" if growing.height > _PIDS_NAMED else ""
    seconds, rise = row["observed_s"], row["rss_growth_bytes"]
    found = Finding(
        id=ID,
        confidence="confirmed",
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
    if (seconds or 0) >= SURE_S or rise >= row["rss_first_bytes"]:
        return found
    confirm = f"Run `pidstat -r 10` for at least {SURE_S // 60} minutes under steady load."
    return doubted(found, WARMING_UP, confirm)


DETECTOR = Detector(ID, {"series": _check})
