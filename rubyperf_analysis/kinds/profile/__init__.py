"""The `profile` kind: stacks with weights.

A reader yields batches of the shapes below, told apart by their columns. Integer types are cast for it.

names   `name`, `file` (may be null), and optionally `first_line`. A frame's id is its position among all the names
        yielded, from 0. Yield a name before its id is used. Ids with equal name and file become one frame.
stacks  `stack` (ids, root first; may be empty), `samples`. Optional: `weight`; `lines` (one for each id; null or 0
        is unknown); `state` (`running`, `waiting` or `wants_gvl`, where idle threads are sampled too). For events
        only, so needed only if `reading.full`: `tid`, `thread_name`, `time_s`, and any other column.
totals  One row, with any of: `samples`, `weight` (both default to the sums over the stacks), `gc_samples`,
        `missed_samples`, `time_ns` (what `weight` stands for, only if really measured), `other_samples` (of events
        that are not shown, and not in `samples`), `rough_samples` (a rounded count), `abridged` (1 if only the top
        frames are listed).

A capture without stacks yields totals, and these in place of stacks:

counts  `frame`, `self_samples`, `total_samples`. Shares-only text gives `self_weight` and `total_weight` instead,
        as parts of the totals' `weight`. Rows of one name and file are added, so pass null for a total that may
        not be.
edges   `caller`, `callee`, `samples` or `weight`. Optional.
lines   `frame`, `line`, `self_samples`, `total_samples`. Optional.
branches  What a pruned call graph shows: `branch` (ids that occur together, in any order), `weight`, and `frame`
        (may be null), which names a group of branches that share no sample. Optional.

Shares go by weight. Where a batch has none, it is samples times `reading.meta["weight_per_sample"]` (default 1).
Leave `reading.meta["weight_unit"]` out if weight is just samples. `reading.basis` is the perf event or
the profile's mode. Sentences in `reading.meta["notes"]` are shown under the table. Set these by the first batch
that is not names. The kind enforces `limits.STACK_FRAMES`.

Later code reads a summary through the functions exported here, and the tables in `tables.py`.
"""

from rubyperf_analysis.kinds.kind import FileView, Headline, Kind, first_known
from rubyperf_analysis.kinds.profile import reducing, views
from rubyperf_analysis.kinds.profile.application import app_stacks, for_saving, is_querying, knows_callers
from rubyperf_analysis.kinds.profile.frames import placed_frames
from rubyperf_analysis.kinds.profile.idle import idle_warning
from rubyperf_analysis.kinds.profile.shares import cost_by, waits
from rubyperf_analysis.kinds.profile.stacks import (
    NO_STACK,
    Portion,
    callees,
    callers,
    hot_lines,
    named_stacks,
    share_under,
    stack_frames,
)
from rubyperf_analysis.kinds.profile.tables import TABLES, UnitCost, sample_count, unit_cost

__all__ = [
    "KIND",
    "NO_STACK",
    "Portion",
    "UnitCost",
    "app_stacks",
    "callees",
    "callers",
    "cost_by",
    "hot_lines",
    "idle_warning",
    "is_querying",
    "knows_callers",
    "named_stacks",
    "placed_frames",
    "sample_count",
    "share_under",
    "stack_frames",
    "unit_cost",
    "waits",
]

KIND = Kind(
    name="profile",
    basis_divides=True,
    columns=reducing.COLUMNS,
    key=("name", "file"),
    shown=("name", "file", "self_samples", "self_share", "total_samples", "total_share"),
    tables=TABLES,
    reduce=reducing.reduce,
    merge=reducing.merge,
    totals=views.totals,
    rows=views.rows,
    events=reducing.events,
    notes=views.notes,
    extras=views.extras,
    for_text=views.for_text,
    for_saving=for_saving,
    doubt=views.doubt,
    behind=views.behind,
    size=lambda summary: sample_count(summary) or summary.tables["totals"]["weight"].item() or 0,
    select=reducing.select,
    by_file=FileView(("samples", "total_s", "gc_share"), {"samples": 100, "gc_share": 0.05}),
    metric=views.metric,
    headline=Headline(first_known(views.totals, "total_s", "samples")),
    names=views.NAMES,
    hides_rows=lambda summary: "it lists only its top frames" if summary.tables["totals"]["abridged"].item() else None,
)
