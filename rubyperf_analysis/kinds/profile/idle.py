"""Recognises a profile of the wrong thread, or of a server with nothing to do."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import roles
from rubyperf_analysis.kinds.profile.application import SCRIPT, WORKER, cut_stacks, described_frames, knows_callers
from rubyperf_analysis.kinds.profile.frames import once_per_summary
from rubyperf_analysis.kinds.profile.tables import sample_count

_MOSTLY_IDLE_SHARE = 0.75
"""Of the samples outside GC, which stackprof counts whichever thread it follows."""
_ENOUGH_WORK_SAMPLES = 100
"""With this many samples of work, a quiet server's profile still tells where that work goes."""

_IN_MIDDLEWARE = (
    "Start the profiler in the thread that serves the request, as `StackProf::Middleware` does, "
    "or use Vernier, which samples every thread."
)
_IN_THREAD = "Start the profiler in the thread that does the work, or use Vernier, which samples every thread."
_MAIN_THREADS = {
    "puma": ("Puma's main thread, which only waits while other threads serve the requests", _IN_MIDDLEWARE),
    "sidekiq": (
        "Sidekiq's main thread, which only waits while other threads run the jobs",
        "Start the profiler inside the job's `perform`, or use Vernier, which samples every thread.",
    ),
    SCRIPT: ("the main thread waiting for other threads, whose work it does not show", _IN_THREAD),
}
_MASTER = ("the main thread of the server's master process, which serves no requests", "Profile one of its workers.")
_QUIET = ("a server waiting for work", "Capture again while it is under load, or profile only the requests or jobs.")
_WEIGHT = pl.col("weight")


@once_per_summary
def idle_warning(summary: Summary) -> str | None:
    """Two sentences on what was profiled by mistake and how to capture the right thing, or None if all is well."""
    stacks, whole = cut_stacks(summary), summary.tables["totals"]["weight"].item()
    outside_gc = (whole or 0) - int(stacks.filter(layer="gc")["weight"].sum())
    if outside_gc <= 0:
        return None
    idle = stacks.drop_nulls("idler") if knows_callers(summary) else _idle_weight_from_frames(described_frames(summary))
    if (weight := int(idle["weight"].sum())) < _MOSTLY_IDLE_SHARE * outside_gc:
        return None
    idler = idle.group_by("idler").agg(_WEIGHT.sum()).sort(-_WEIGHT, "idler")["idler"][0]
    if idler == WORKER:
        if (sample_count(summary) or 0) * (outside_gc - weight) / whole >= _ENOUGH_WORK_SAMPLES:
            return None
        what, way_out = _QUIET
    else:
        what, way_out = _MAIN_THREADS.get(idler, _MASTER)
    return (
        f"{units.percent(weight / whole)} of this profile is {what}, so it says little about the application. {way_out}"
    )


def _idle_weight_from_frames(frames: pl.DataFrame) -> pl.DataFrame:
    """A blocking call is idleness as far as a server's loop holds it, and no request or job can."""
    total, own = pl.col("total_weight").fill_null(pl.col("self_weight")), pl.col("self_weight")
    is_busy = roles.IS_WORK | pl.col("as_action").is_not_null() | (pl.col("layer") != "gc")
    in_loop, busy, blocked, joining = frames.select(
        in_loop=total.filter(roles.IS_WAITING_LOOP).max().fill_null(0),
        busy=total.filter(is_busy).max().fill_null(0),
        blocked=own.filter(roles.IS_WAITING_LOOP | pl.col("blocks_on").is_not_null()).sum(),
        joining=own.filter(pl.col("blocks_on") == "thread").sum(),
    ).row(0)
    main = frames.filter(roles.IS_MAIN_LOOP & (total > in_loop / 2))["gem"]
    if in_loop > joining / 2:
        return pl.DataFrame({"weight": min(blocked, in_loop - busy), "idler": main.first() or WORKER})
    return pl.DataFrame({"weight": joining - busy, "idler": SCRIPT})
