"""A profile's stacks as the application's author sees them: their own frames, and the layer beneath those."""

from collections import defaultdict

import polars as pl

from rubyperf_analysis.kinds.base import Summary, Tables, conform
from rubyperf_analysis.kinds.profile import roles
from rubyperf_analysis.kinds.profile.frames import once_per_summary, place, placed_frames
from rubyperf_analysis.kinds.profile.roles import stack_actions, with_actions
from rubyperf_analysis.kinds.profile.stacks import Positions
from rubyperf_analysis.kinds.profile.tables import AMOUNTS, APP, STACKS, split_at

SCRIPT, WORKER = "(script)", "(worker)"
_COUNTS_WAITING = ("wall", "")
"""Folded stacks do not say what they measure, and rbspy's count waiting."""
_IS_APP = pl.col("is_app")
_IS_NAMED = ~pl.col("label").is_in(["(unknown) [c function]", "<c function>"])

_SOLE_CALLER_SHARE = 0.9
"""Without stacks, a caller that makes this share of a frame's calls is taken to make them all."""
_LONGEST_INFERRED_STACK = 40

Callers = dict[int, dict[int, int]]

_LABEL = pl.col("label")
_MAKES_QUERY = _LABEL.str.contains(
    r"^(?:ActiveRecord|Arel|Sequel)\b.*[#.](?:exec_queries|select_all|find_by_sql|load_target|find_target|calculate"
    r"|pluck|exists\?|build_arel|arel|where|find_by|find|count|scope|reader|fetch_rows)$"
)
_BUILDS_RECORDS = _LABEL.str.contains(r"[#.](?:instantiate\w*|init_with_attributes|_load_from_sql)$")


@once_per_summary
def app_stacks(summary: Summary) -> pl.DataFrame | None:
    """One row for each row of the `stacks` table, or of a saved summary's `app`. None for a profile without stacks.

    action      The `Controller#action` or the job's class that the stack serves, or null.
    frames      The labels of the application's frames, root first. A frame that follows itself counts once.
    places      `path:line` for each: the line that was running if the capture has it, else where the frame begins.
    layer       What lies beneath the deepest of them, with C functions charged to their callers. One of `app`,
                `database`, `orm`, `http`, `cache`, `mail`, `views`, `json`, `logging`, `gc`, `framework`, `gems`,
                `stdlib`, `sleep`, `lock`, `thread`, `process`, `io`, `gvl`, `idle`, and where no Ruby
                caller is known, `native`, `kernel` and `other`.
    beneath     The label of the frame that the deepest of them calls.
    is_waiting  Blocked on IO, a lock or a sleep, idle threads included. Never so in a profile of CPU time or memory.
    samples, weight
    """
    if not knows_callers(summary):
        return None
    table = cut_stacks(summary)
    long = table.select("stack", running="lines").with_row_index("row").explode("stack", "running").drop_nulls("stack")
    long = long.hstack(placed_frames(summary).select("label", "path", "line")[long["stack"]])
    lists = _lists_by_row(long, table.height, frames=pl.col("label"), places=place(line=pl.coalesce("running", "line")))
    return table.hstack(lists).select(
        "action", "frames", "places", "wrappers", "layer", "beneath", "is_waiting", *AMOUNTS
    )


def knows_callers(summary: Summary) -> bool:
    """Every sample has its stack, or had it before it was saved."""
    return "stacks" in summary.tables or ("app" in summary.tables and summary.tables["app"]["is_whole"].all())


def for_saving(summary: Summary) -> Tables:
    """Whole stacks are too bulky to keep, and the application's part of them is a small fraction."""
    kept = {name: summary.tables[name] for name in ("totals", "frames", "sections") if name in summary.tables}
    return kept | {"app": cut_stacks(summary)}


@once_per_summary
def described_frames(summary: Summary) -> pl.DataFrame:
    return with_actions(roles.with_roles(placed_frames(summary)))


@once_per_summary
def cut_stacks(summary: Summary) -> pl.DataFrame:
    """As `app_stacks`, but with ids. Without stacks it gives what `infer_stacks` can tell, and `is_whole` is false.

    wrappers   How many of the frames stand above the action or job.
    gem        Whose Ruby code was running, or had called the C function that was.
    blocks_in  The function that blocks, where `beneath` does not name a call.
    idler      For a thread with nothing to do: the server's gem if it is the main thread, SCRIPT or WORKER.
    """
    if "app" in summary.tables:
        return summary.tables["app"]
    frames, is_whole = described_frames(summary), "stacks" in summary.tables
    table = summary.tables["stacks"] if is_whole else infer_stacks(summary, frames)
    stacks = Positions.of(table["stack"], frames)
    deepest, leaf = stacks.last(_IS_APP), stacks.last(_IS_NAMED)
    in_ruby = stacks.last(~pl.col("is_builtin")).fill_null(leaf)
    facts = table.select(
        "state",
        *AMOUNTS,
        action=stack_actions(stacks),
        beneath=pl.when(deepest.is_not_null()).then(stacks.value("label", stacks.first(_IS_NAMED, after=deepest))),
        leaf=stacks.value("label", leaf),
        gem=pl.when(stacks.value("is_app", in_ruby)).then(pl.lit("(app)")).otherwise(stacks.value("gem", in_ruby)),
        marked=stacks.value("layer", stacks.last(pl.col("layer").is_not_null(), after=deepest)),
        owner=stacks.value("owner", _deepest_owner(stacks, deepest).fill_null(in_ruby)),
        blocks_on=stacks.value("blocks_on", leaf),
        is_at_rest=_is_at_rest(stacks, deepest),
        is_in_loop=stacks.last(roles.IS_WAITING_LOOP).eq_missing(in_ruby) & in_ruby.is_not_null(),
        server=stacks.value("gem", stacks.last(roles.IS_MAIN_LOOP)),
    ).with_columns(**_layer(counts_waiting=summary.basis in _COUNTS_WAITING))
    facts = facts.with_columns(
        blocks_in=pl.when(pl.col("is_waiting") & pl.col("beneath").is_null()).then("leaf"),
        idler=_idler(),
        is_whole=pl.lit(is_whole),
    )
    return conform(facts.hstack(_own_frames(stacks, table)), APP.schema).select(*APP.schema)


def _idler() -> pl.Expr:
    """A profiler that records states samples every thread, so there the main thread is only one of the idle ones."""
    server, follows_one = pl.col("server"), pl.col("state").is_null()
    joins = (pl.col("blocks_on") == "thread") & pl.col("action").is_null() & server.is_null() & follows_one
    main = pl.when(follows_one).then(server).fill_null(WORKER)
    return pl.when(joins).then(pl.lit(SCRIPT)).when(pl.col("layer") == "idle").then(main)


def _deepest_owner(stacks: Positions, deepest: pl.Series) -> pl.Series:
    """The standard library counts as a layer only where the application itself calls it."""
    return stacks.last(pl.col("owner").is_in(["framework", "gems"]) & ~pl.col("is_builtin"), after=deepest)


def _is_at_rest(stacks: Positions, deepest: pl.Series) -> pl.Series:
    """A thread of the server or of a library, with no request, job or code of the application beneath it."""
    housekeeping = stacks.first(roles.IS_HOUSEKEEPING)
    return housekeeping.is_not_null() & stacks.last(roles.IS_WORK).is_null() & (deepest < housekeeping).fill_null(True)


def _layer(*, counts_waiting: bool) -> dict[str, pl.Expr]:
    state, marked, blocks_on = pl.col("state"), pl.col("marked"), pl.col("blocks_on")
    is_blocked = pl.coalesce(state == "waiting", blocks_on.is_not_null() | pl.col("is_in_loop"))
    is_waiting = is_blocked & counts_waiting
    layer = pl.coalesce(
        pl.when(marked == "gc").then(marked),
        pl.when(state == "wants_gvl").then(pl.lit("gvl")),
        pl.when(is_blocked & pl.col("is_at_rest")).then(pl.lit("idle")),
        # A client's own locks and pauses between retries belong to the service that it calls.
        pl.when(marked.is_in(["database", "http", "cache", "mail", "logging"])).then(marked),
        pl.when(is_waiting).then(blocks_on.fill_null("io")),
        marked,
        "owner",
        pl.lit("other"),
    )
    return {"layer": layer, "is_waiting": is_waiting & (layer != "gc")}


def _own_frames(stacks: Positions, table: pl.DataFrame) -> pl.DataFrame:
    at = stacks.every(_IS_APP)
    if at.is_empty():  # as in every profile of perf
        return table.with_columns(stack=[], lines=[], wrappers=0).select("stack", "lines", "wrappers")
    row = stacks.row_of(at)
    running = stacks.aligned(table["lines"], at)
    long = pl.DataFrame({"row": row, "id": stacks.ids.gather(at), "running": running})
    label = stacks.frames["label"].rank("dense").gather(long["id"])
    long = long.with_columns(wraps=at < stacks.first(roles.IS_DISPATCH).gather(row))
    repeats = (label == label.shift(-1)) & (row == row.shift(-1))
    lists = _lists_by_row(
        long.filter(~repeats.fill_null(False)),
        table.height,
        stack=pl.col("id"),
        lines=pl.when(pl.col("running") > 0).then("running"),
        wrappers=pl.col("wraps"),
    )
    return lists.with_columns(pl.col("wrappers").list.sum())


def _lists_by_row(long: pl.DataFrame, height: int, **columns: pl.Expr) -> pl.DataFrame:
    """Undo an `explode`. `long` is in the order of its `row`."""
    ends = long["row"].search_sorted(pl.int_range(height, eager=True).cast(long["row"].dtype), side="right")
    return pl.DataFrame([split_at(values, ends) for values in long.select(**columns)])


def infer_stacks(summary: Summary, frames: pl.DataFrame) -> pl.DataFrame:
    """Stand in for the stacks that a profile lacks, with as many of each frame's callers as are nearly certain.

    A C function's own cost is divided among its callers, as its calls are.
    """
    callers: Callers = defaultdict(dict)
    if (edges := summary.tables.get("edges")) is not None:
        for caller, callee, weight in edges.filter(pl.col("weight") > 0)["caller", "callee", "weight"].rows():
            callers[callee][caller] = weight
    is_app, rows = frames["is_app"].to_list(), []
    costly = frames.with_row_index("id").filter(pl.col("self_weight") > 0)
    for frame, is_builtin, samples, weight in costly["id", "is_builtin", "self_samples", "self_weight"].rows():
        parts = _caller_shares(callers, [frame]) if is_builtin else {}
        for start, part in [([frame, caller], part) for caller, part in parts.items()] or [([frame], 1.0)]:
            amounts = (None if samples is None else round(samples * part), round(weight * part))
            rows.append((_extend_to_app(start, callers, is_app)[::-1], *amounts))
    schema = {name: STACKS.schema[name] for name in ("stack", "samples", "weight")}
    return conform(pl.DataFrame(rows, schema=schema, orient="row"), STACKS.schema)


def _caller_shares(callers: Callers, chain: list[int]) -> dict[int, float]:
    """Who calls the chain's last frame. Recursion is left out, and so is a method's call of its own block."""
    outside = {caller: weight for caller, weight in callers[chain[-1]].items() if caller not in chain}
    whole = sum(outside.values())
    return {caller: weight / whole for caller, weight in outside.items()}


def _extend_to_app(chain: list[int], callers: Callers, is_app: list[bool]) -> list[int]:
    while len(chain) < _LONGEST_INFERRED_STACK and not is_app[chain[-1]]:
        usual = [caller for caller, part in _caller_shares(callers, chain).items() if part >= _SOLE_CALLER_SHARE]
        if not usual:
            break
        chain = [*chain, *usual]
    return chain


def is_querying(summary: Summary) -> pl.Series | None:
    """For each row of `app_stacks`, whether it builds or sends a query. None if the whole stacks were not kept."""
    if "stacks" not in summary.tables:
        return None
    stacks = Positions.of(summary.tables["stacks"]["stack"], described_frames(summary))
    own = stacks.last(pl.col("is_app"))
    return stacks.last(_MAKES_QUERY, after=own).is_not_null() & stacks.last(_BUILDS_RECORDS, after=own).is_null()
