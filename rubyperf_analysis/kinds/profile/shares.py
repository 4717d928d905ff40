"""A profile's cost by the application's frames, by gem and by layer, what it waits on, and whether it only idles."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.kinds.base import Summary, cache_weakly, sum_known
from rubyperf_analysis.kinds.profile import roles
from rubyperf_analysis.kinds.profile.application import SCRIPT, WORKER, cut_stacks, describe_frames, has_callers
from rubyperf_analysis.kinds.profile.frames import format_place, place_frames
from rubyperf_analysis.kinds.profile.tables import AMOUNTS, ID, count_samples, divide_by_total, find_ids

_GROUPINGS = ("app", "gem", "layer")
_COSTLY_WRAPPER_SHARE = 0.05
"""Middleware that spends this share on work of its own is listed like any other frame."""
_ROUNDING_SHARE = 0.005
"""Dividing C functions among their callers leaves a remainder of up to this, which is no unlisted cost."""
_IS_TOP_LEVEL = pl.col("label").str.contains(r"^<(?:main|top \(required\))>|^block.* in <main>")
_WEIGHT = pl.col("weight")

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


def rank_costs(summary: Summary, what: str) -> pl.DataFrame:
    """Costliest first. Shares are of the whole profile.

    app    One row for each method or template of the application: `name`, `path`, `line`, `total_share` (with all
           that it calls), `own_share` (with the gems that it calls, but not the application's other frames), `layer`
           (where most of its total goes), `total_samples`, `total_weight` and `is_wrapper`. Wrappers are middleware,
           filters around actions and a script's top level, which hold nearly everything and so come last. Without
           stacks, `own_share` and `layer` are unknown.
    gem    `gem`, `share`, `samples` and `weight`, with C functions charged to their callers.
    layer  `layer`, `share`, `samples` and `weight`. See `list_app_stacks`.
    """
    if what not in _GROUPINGS:
        raise UsageError(f"A profile cannot be grouped by {what!r}.{list_choices(str(what), _GROUPINGS)}")
    if what == "app":
        return _rank_app_methods(summary)
    gem = pl.when(pl.col("layer") == "gc").then(pl.lit("(gc)")).otherwise(pl.col("gem").fill_null("(unknown)"))
    stacks, totals = cut_stacks(summary).with_columns(gem=gem), summary.tables["totals"]
    rest = totals.select(pl.lit("(not listed)").alias(what), *(pl.col(name) - stacks[name].sum() for name in AMOUNTS))
    rest = rest.filter(totals["weight"] * _ROUNDING_SHARE < _WEIGHT)
    return _rank_by_weight(summary, pl.concat([stacks.select(rest.columns), rest]), what)


def rank_waits(summary: Summary) -> pl.DataFrame:
    """Who waits on what, costliest first. Idle threads are left out.

    Columns: `name` and `place` of the application's deepest frame, `action`, `layer`, `call` (what that frame calls,
    or else the function that blocks), `share`, `samples` and `weight`.
    """
    waiting = cut_stacks(summary).filter(pl.col("is_waiting") & (pl.col("layer") != "idle"))
    named = _name_deepest(summary, waiting).with_columns(call=pl.coalesce("beneath", "blocks_in"))
    return _rank_by_weight(summary, named, "name", "place", "action", "layer", "call")


def find_app_callers(summary: Summary, frames: pl.DataFrame) -> pl.DataFrame:
    """`name`, `place` and `share` of the application's deepest frame in the stacks that hold one of these frames."""
    ids = find_ids(summary.tables["frames"], frames.select("name", "file")).drop_nulls().to_list()
    holds = summary.tables["stacks"]["stack"].list.eval(pl.element().is_in(ids)).list.any()
    named = _name_deepest(summary, cut_stacks(summary).filter(holds))
    return _rank_by_weight(summary, named.drop_nulls("name"), "name", "place")


def _name_deepest(summary: Summary, stacks: pl.DataFrame) -> pl.DataFrame:
    """Add the `name` and `place` of the application's deepest frame to some of the `cut_stacks`."""
    frames = place_frames(summary).select(pl.col("label", "path", "line").gather(stacks["stack"].list.last()))
    line = pl.coalesce(stacks["lines"].list.last(), "line")
    return stacks.hstack(frames.select(name="label", place=format_place(line=line)))


def _rank_by_weight(summary: Summary, stacks: pl.DataFrame, *keys: str) -> pl.DataFrame:
    sums = stacks.group_by(keys).agg(map(sum_known, AMOUNTS)).sort(-_WEIGHT, *keys, nulls_last=True)
    return sums.select(*keys, divide_by_total(summary, "weight").alias("share"), *AMOUNTS)


@cache_weakly
def _rank_app_methods(summary: Summary) -> pl.DataFrame:
    frames = describe_frames(summary).with_row_index("id").filter("is_app")
    frames = frames.with_columns(pl.col("id", "line").min().over("label", "path").name.prefix("method_"))
    costs = _sum_method_costs(summary, frames) if has_callers(summary) else _estimate_method_costs(frames)
    rows = frames.join(costs, left_on="id", right_on="method_id", suffix="_costs")
    only_passes_on = pl.coalesce("own", "self_weight") < _COSTLY_WRAPPER_SHARE * _WEIGHT
    rows = rows.with_columns(pl.col("is_wrapper") | (_IS_TOP_LEVEL & only_passes_on).fill_null(False))
    return rows.sort("is_wrapper", -_WEIGHT, -pl.col("own"), "label", "path", nulls_last=True).select(
        name="label",
        path="path",
        line="method_line",
        total_share=divide_by_total(summary, "weight"),
        own_share=divide_by_total(summary, "own"),
        layer="beneath",
        total_samples="samples",
        total_weight="weight",
        is_wrapper="is_wrapper",
    )


def _sum_method_costs(summary: Summary, frames: pl.DataFrame) -> pl.DataFrame:
    # What middleware leaves to the next middleware is not its own work.
    calls_next = pl.col("beneath").str.ends_with("#call").fill_null(False)
    stacks = cut_stacks(summary).select("wrappers", "layer", *AMOUNTS, ids="stack", calls_next=calls_next)
    stacks = stacks.with_row_index("row")
    method_ids = pl.zeros(summary.tables["frames"].height, ID, eager=True).scatter(frames["id"], frames["method_id"])
    # A method counts once in a stack, at its deepest call.
    calls = stacks.select("row", "ids", depth=pl.int_ranges(pl.col("ids").list.len(), dtype=pl.Int32))
    calls = calls.explode("ids", "depth", empty_as_null=False)
    calls = calls.with_columns(method_id=method_ids.gather(calls["ids"]))
    calls = calls.filter((pl.col("row").cast(pl.Int64) * len(method_ids) + pl.col("method_id")).is_last_distinct())
    long = calls.hstack(stacks.drop("row", "ids")[calls["row"]]).with_columns(
        is_deepest=pl.col("row").ne_missing(pl.col("row").shift(-1)), wraps=pl.col("depth") < pl.col("wrappers")
    )
    own_work = pl.col("is_deepest") & ~pl.col("wraps") & ~pl.col("calls_next") & (pl.col("layer") != "framework")
    parts = long.group_by("method_id", "layer").agg(
        *map(sum_known, AMOUNTS),
        own=_WEIGHT.filter("is_deepest").sum(),
        passed_on=_WEIGHT.filter("wraps").sum(),
        own_work=_WEIGHT.filter(own_work).sum(),
    )
    is_cheap = pl.col("own_work").sum() < _COSTLY_WRAPPER_SHARE * (summary.tables["totals"]["weight"].item() or 0)
    return parts.group_by("method_id").agg(
        *map(sum_known, (*AMOUNTS, "own")),
        beneath=pl.col("layer").sort_by(-_WEIGHT, "layer").first(),
        is_wrapper=(pl.col("passed_on").sum() > _WEIGHT.sum() / 2) & is_cheap,
    )


def _estimate_method_costs(frames: pl.DataFrame) -> pl.DataFrame:
    """A method's total holds those of its blocks."""
    is_middleware = pl.col("method").is_in(["call", "process_action"]) & ~pl.col("path").str.starts_with("app/")
    return frames.group_by("method_id").agg(
        samples=pl.col("total_samples").max(),
        weight=pl.col("total_weight").max(),
        own=pl.lit(None, pl.Int64),
        beneath=pl.lit(None, pl.String),
        is_wrapper=is_middleware.any(),
    )


@cache_weakly
def describe_idling(summary: Summary) -> str | None:
    """Two sentences on what was profiled by mistake and how to capture the right thing, or None if all is well."""
    stacks, whole = cut_stacks(summary), summary.tables["totals"]["weight"].item()
    outside_gc = (whole or 0) - int(stacks.filter(layer="gc")["weight"].sum())
    if outside_gc <= 0:
        return None
    idle = stacks.drop_nulls("idler") if has_callers(summary) else _estimate_idle_weight(describe_frames(summary))
    if (weight := int(idle["weight"].sum())) < _MOSTLY_IDLE_SHARE * outside_gc:
        return None
    idler = idle.group_by("idler").agg(_WEIGHT.sum()).sort(-_WEIGHT, "idler")["idler"][0]
    if idler == WORKER:
        if (count_samples(summary) or 0) * (outside_gc - weight) / whole >= _ENOUGH_WORK_SAMPLES:
            return None
        what, way_out = _QUIET
    else:
        what, way_out = _MAIN_THREADS.get(idler, _MASTER)
    return (
        f"{units.percent(weight / whole)} of this profile is {what}, so it says little about the application. {way_out}"
    )


def _estimate_idle_weight(frames: pl.DataFrame) -> pl.DataFrame:
    """Without stacks: time in blocking calls is idle as far as it fits in a server's loop, outside any work."""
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
