"""Timelines: one event is a thread in one state, from a start to an end.

A reader yields batches with these columns, in any order and of any size (`tables.SLICES`):

    tid       Int64   tells threads apart within the file
    state     one of `STATES`, as text or as `STATE`
    start_ns  Int64   since the capture began
    end_ns    Int64

One thread's slices must not overlap, so GC is cut out of the running time around it. Each `wants_gvl` slice is one
wait, and each `gc` slice one pause. Time in no known state is simply left out.

A batch without a `state` column lists threads instead: `tid`, `thread_name`, and optionally `start_ns` and `end_ns`
for when each was first and last seen. A thread needs no slice to be listed, and no listing to have slices. The
capture lasts from the earliest to the latest time in any batch.

`source.meta` lists what else a reader may say of a timeline. Several locks are detected here.

Tids mean nothing outside their process, so merging keeps every trace's threads apart: each table of a summary has
a `trace` number, and the rows of a merged one say their `source`.
"""

import polars as pl

from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, first_known
from rubyperf_analysis.kinds.timeline import reducing, views
from rubyperf_analysis.kinds.timeline.contention import main_holders
from rubyperf_analysis.kinds.timeline.tables import STATE, STATES, TABLES, for_saving, merge
from rubyperf_analysis.kinds.timeline.views import GcTime, gc_time

__all__ = ["KIND", "STATE", "STATES", "GcTime", "gc_time", "main_holders"]

KIND = Kind(
    name="timeline",
    columns={
        "tid": pl.Int64,
        "thread_name": pl.Categorical,
        "state": STATE,
        "start_s": pl.Float64,
        "end_s": pl.Float64,
        "duration_s": pl.Float64,
    },
    key=("tid",),
    shown=(
        "source",
        "tid",
        "thread_name",
        *(f"{state}_s" for state in STATES),
        "waits",
        "wait_p50_s",
        "wait_p99_s",
        "wait_max_s",
    ),
    tables=TABLES,
    reduce=reducing.reduce,
    merge=merge,
    totals=views.totals,
    rows=views.rows,
    events=reducing.events,
    extras=views.extras,
    notes=views.notes,
    for_saving=for_saving,
    size=lambda summary: summary.tables["threads"].height,
    select=reducing.select,
    by_file=FileView(("threads", "duration_s", "running_s", "wants_gvl_s", "gc_s"), {"wants_gvl_s": 0.1, "gc_s": 0.1}),
    headline=Headline(first_known(views.totals, "wants_gvl_s"), shortest_limit_s=0.1),
    names=views.NAMES,
    budget_totals=lambda summary: {"gc_share": gc.share if (gc := gc_time(summary)) else None},
    drivers={"gc_share": "gc_s"},
    behind=views.behind,
    doubt=views.doubt,
)
