"""A profile's stacks as the application's author sees them: their own frames, and the layer beneath those."""

from collections import defaultdict

import polars as pl

from rubyperf_analysis.kinds.base import Summary, Tables, cache_weakly, conform
from rubyperf_analysis.kinds.profile import roles
from rubyperf_analysis.kinds.profile.frames import UNNAMED_C_FUNCTIONS, format_place, place_frames
from rubyperf_analysis.kinds.profile.tables import AMOUNTS, APP, STACKS, flatten_lines, split_at

SCRIPT, WORKER = "(script)", "(worker)"
"""Idle threads that are no server's main one: a script's that waits for its other threads, and any other."""
_COUNTS_WAITING = ("wall", "")
"""Folded stacks do not say what they measure, and rbspy's count waiting."""
_IS_APP = pl.col("is_app")
_IS_NAMED = ~pl.col("label").is_in(UNNAMED_C_FUNCTIONS)

_SOLE_CALLER_SHARE = 0.9
"""Without stacks, a caller that makes this share of a frame's calls is taken to make them all."""
_LONGEST_INFERRED_STACK = 40

Callers = dict[int, dict[int, int]]
"""For each frame, the weight of its calls from each caller."""

_LABEL = pl.col("label")
_MAKES_QUERY = _LABEL.str.contains(
    r"^(?:ActiveRecord|Arel|Sequel)\b.*[#.](?:exec_queries|select_all|find_by_sql|load_target|find_target|calculate"
    r"|pluck|exists\?|build_arel|arel|where|find_by|find|count|scope|reader|fetch_rows)$"
)
_BUILDS_RECORDS = _LABEL.str.contains(r"[#.](?:instantiate\w*|init_with_attributes|_load_from_sql)$")


class _FlatStacks:
    """The stacks laid end to end. A position counts through all of them, and each answer has one row for a stack.

    A binary search among the positions of matching frames needs no grouping of the unrolled stacks.
    """

    def __init__(self, stacks: pl.Series, frames: pl.DataFrame) -> None:
        depths = stacks.list.len().cast(pl.Int64)
        self.frames, self.ids = frames, stacks.explode(empty_as_null=False).rechunk()
        self.ends = depths.cum_sum()
        self.starts, self._nowhere = self.ends - depths, depths.clear(len(depths))

    def find_all(self, test: pl.Expr) -> pl.Series:
        """The positions of the frames that pass the test."""
        return self._locate(self._test_frames(test))

    def first(self, test: pl.Expr, after: pl.Series | None = None) -> pl.Series:
        """The position of the outermost frame that passes the test, or null. A null in `after` sets no bound."""
        return self._search(test, after, deepest=False)

    def last(self, test: pl.Expr, after: pl.Series | None = None) -> pl.Series:
        """The position of the deepest frame that passes the test, or null."""
        return self._search(test, after, deepest=True)

    def get(self, column: str, positions: pl.Series) -> pl.Expr:
        """That column of the frame at each position."""
        return pl.lit(self.frames[column]).gather(pl.lit(self.ids).gather(pl.lit(positions)))

    def _test_frames(self, test: pl.Expr) -> pl.Series:
        return self.frames.select(test.fill_null(False)).to_series()

    def _locate(self, passes: pl.Series) -> pl.Series:
        return (passes.gather(self.ids) if passes.any() else passes).arg_true().cast(pl.Int64)

    def _search(self, test: pl.Expr, after: pl.Series | None, *, deepest: bool) -> pl.Series:
        if not (passes := self._test_frames(test)).any():
            return self._nowhere
        start = pl.lit(self.starts) if after is None else pl.lit(after + 1).fill_null(pl.lit(self.starts))
        end = pl.lit(self.ends)
        if passes.all():  # needs no search, which saves 10 ms for each million positions
            at = end - 1 if deepest else start
        else:
            # With a position before and after all the stacks, every search finds one.
            found = pl.lit(pl.concat([pl.Series([-1]), self._locate(passes), pl.Series([len(self.ids)])], rechunk=True))
            at = found.gather(found.search_sorted(end) - 1 if deepest else found.search_sorted(start))
        return pl.select(pl.when(at.is_between(start, end, closed="left")).then(at)).to_series()


@cache_weakly
def list_app_stacks(summary: Summary) -> pl.DataFrame | None:
    """One row for each row of the `stacks` table, or of a saved summary's `app`. None for a profile without stacks.

    action      The `Controller#action` or the job's class that the stack serves, or null.
    frames      The labels of the application's frames, root first. A frame that follows itself counts once.
    places      `path:line` for each: the line that was running if the capture has it, else where the frame begins.
    wrappers    How many of the frames stand above the action or job.
    layer       What lies beneath the deepest of them, with C functions charged to their callers. One of `app`,
                `database`, `orm`, `http`, `cache`, `mail`, `views`, `json`, `logging`, `gc`, `framework`, `gems`,
                `stdlib`, `sleep`, `lock`, `thread`, `process`, `io`, `gvl`, `idle`, and where no Ruby
                caller is known, `native`, `kernel` and `other`.
    beneath     The label of the frame that the deepest of them calls.
    is_waiting  Blocked on IO, a lock or a sleep, idle threads included. Never so in a profile of CPU time or memory.
    samples, weight
    """
    if not has_callers(summary):
        return None
    table = cut_stacks(summary)
    long = table.select("stack", running="lines").explode("stack", "running", empty_as_null=False)
    long = long.hstack(place_frames(summary).select("label", "path", "line")[long["stack"]])
    named = long.select(frames="label", places=format_place(line=pl.coalesce("running", "line")))
    return table.hstack([split_at(values, table["stack"].list.len().cum_sum()) for values in named]).select(
        "action", "frames", "places", "wrappers", "layer", "beneath", "is_waiting", *AMOUNTS
    )


def has_callers(summary: Summary) -> bool:
    """Every sample has its stack, or had it before it was saved."""
    return "stacks" in summary.tables or ("app" in summary.tables and summary.tables["app"]["is_whole"].all())


def cut_for_saving(summary: Summary) -> Tables:
    """Whole stacks are too bulky to keep, and the application's part of them is a small fraction."""
    kept = {name: summary.tables[name] for name in ("totals", "frames", "sections") if name in summary.tables}
    return kept | {"app": cut_stacks(summary)}


@cache_weakly
def describe_frames(summary: Summary) -> pl.DataFrame:
    return roles.add_roles(place_frames(summary))


@cache_weakly
def cut_stacks(summary: Summary) -> pl.DataFrame:
    """As `list_app_stacks`, but with ids. Without stacks it gives what can be inferred, and `is_whole` is false.

    gem        Whose Ruby code was running, or had called the C function that was.
    blocks_in  The function that blocks, where `beneath` does not name a call.
    idler      For a thread with nothing to do: the server's gem if it is the main thread, SCRIPT or WORKER.
    """
    if "app" in summary.tables:
        return summary.tables["app"]
    frames, is_whole = describe_frames(summary), "stacks" in summary.tables
    table = summary.tables["stacks"] if is_whole else _infer_stacks(summary, frames)
    stacks = _FlatStacks(table["stack"], frames)
    deepest, leaf = stacks.last(_IS_APP), stacks.last(_IS_NAMED)
    in_ruby = stacks.last(~pl.col("is_builtin")).fill_null(leaf)
    # The standard library counts as a layer only where the application itself calls it.
    in_gem = stacks.last(pl.col("owner").is_in(["framework", "gems"]) & ~pl.col("is_builtin"), after=deepest)
    facts = table.select(
        "state",
        *AMOUNTS,
        action=_find_actions(stacks),
        beneath=pl.when(deepest.is_not_null()).then(stacks.get("label", stacks.first(_IS_NAMED, after=deepest))),
        leaf=stacks.get("label", leaf),
        gem=pl.when(stacks.get("is_app", in_ruby)).then(pl.lit("(app)")).otherwise(stacks.get("gem", in_ruby)),
        frame_layer=stacks.get("layer", stacks.last(pl.col("layer").is_not_null(), after=deepest)),
        owner=stacks.get("owner", in_gem.fill_null(in_ruby)),
        blocks_on=stacks.get("blocks_on", leaf),
        is_at_rest=_is_at_rest(stacks, deepest),
        is_in_loop=(stacks.last(roles.IS_WAITING_LOOP) == in_ruby).fill_null(False),
        server=stacks.get("gem", stacks.last(roles.IS_MAIN_LOOP)),
    ).with_columns(**_choose_layer(counts_waiting=summary.basis in _COUNTS_WAITING))
    facts = facts.with_columns(
        blocks_in=pl.when(pl.col("is_waiting") & pl.col("beneath").is_null()).then("leaf"),
        idler=_name_idler(),
        is_whole=pl.lit(is_whole),
    )
    return conform(facts.hstack(_keep_app_frames(stacks, table)), APP.schema).select(*APP.schema)


def _find_actions(stacks: _FlatStacks) -> pl.Expr:
    """Null for a filter that runs before the action, and for a layout that renders after it: both could be anyone's."""
    is_dispatch, is_action = pl.col("method") == "send_action", pl.col("as_action").is_not_null()
    dispatch, rendering = stacks.first(is_dispatch), stacks.first(pl.col("method") == "default_render")
    view = stacks.first(pl.col("as_view").is_not_null(), after=rendering)
    if stacks.frames.filter(is_dispatch).is_empty():
        # Rails' own frames were left out of the capture, so the outermost method of a controller has to do.
        method = stacks.first(is_action & ~_LABEL.str.starts_with("ApplicationController#"))
        by_method = by_view = pl.lit(True)
    else:
        method = stacks.first(is_action, after=dispatch)
        by_method = pl.lit(dispatch.is_not_null() & (rendering.is_null() | (method < rendering)))
        by_view = pl.lit(rendering.is_not_null())
    return pl.coalesce(
        pl.when(by_method).then(stacks.get("as_action", method)),
        pl.when(by_view).then(stacks.get("as_view", view)),
        stacks.get("as_job", stacks.first(pl.col("as_job").is_not_null())),
    )


def is_in_action(stacks: pl.Series, frames: pl.DataFrame, action: str) -> pl.Series:
    """For each stack, whether it serves this action or job. `frames` are placed, and have their roles."""
    flat = _FlatStacks(stacks, frames)
    return pl.select((_find_actions(flat) == action) | flat.first(_LABEL == action).is_not_null()).to_series()


def _name_idler() -> pl.Expr:
    """A profiler that records states samples every thread, so there the main thread is only one of the idle ones."""
    server, follows_one = pl.col("server"), pl.col("state").is_null()
    joins = (pl.col("blocks_on") == "thread") & pl.col("action").is_null() & server.is_null() & follows_one
    main = pl.when(follows_one).then(server).fill_null(WORKER)
    return pl.when(joins).then(pl.lit(SCRIPT)).when(pl.col("layer") == "idle").then(main)


def _is_at_rest(stacks: _FlatStacks, deepest: pl.Series) -> pl.Series:
    """A thread of the server or of a library, with no request, job or code of the application beneath it."""
    housekeeping = stacks.first(roles.IS_HOUSEKEEPING)
    return housekeeping.is_not_null() & stacks.last(roles.IS_WORK).is_null() & (deepest < housekeeping).fill_null(True)


def _choose_layer(*, counts_waiting: bool) -> dict[str, pl.Expr]:
    state, frame_layer, blocks_on = pl.col("state"), pl.col("frame_layer"), pl.col("blocks_on")
    is_blocked = pl.coalesce(state == "waiting", blocks_on.is_not_null() | pl.col("is_in_loop"))
    is_waiting = is_blocked & counts_waiting
    layer = pl.coalesce(
        pl.when(frame_layer == "gc").then(frame_layer),
        pl.when(state == "wants_gvl").then(pl.lit("gvl")),
        pl.when(is_blocked & pl.col("is_at_rest")).then(pl.lit("idle")),
        # A client's own locks and pauses between retries belong to the service that it calls.
        pl.when(frame_layer.is_in(["database", "http", "cache", "mail", "logging"])).then(frame_layer),
        pl.when(is_waiting).then(blocks_on.fill_null("io")),
        frame_layer,
        "owner",
        pl.lit("other"),
    )
    return {"layer": layer, "is_waiting": is_waiting & (layer != "gc")}


def _keep_app_frames(stacks: _FlatStacks, table: pl.DataFrame) -> pl.DataFrame:
    """`stack`, `lines` and `wrappers` of `cut_stacks`."""
    at = stacks.find_all(_IS_APP)
    if at.is_empty():  # as in every profile of perf
        return table.with_columns(stack=[], lines=[], wrappers=0).select("stack", "lines", "wrappers")
    # Of a frame that calls itself only the deepest call is kept, unless the next one belongs to the next stack.
    label = stacks.frames["label"].rank("dense").gather(stacks.ids.gather(at))
    ends = at.search_sorted(stacks.ends)
    at = at.filter(label.ne_missing(label.shift(-1)).scatter(ends.filter(ends > 0) - 1, True))
    ends, lines = at.search_sorted(stacks.ends), flatten_lines(table).gather(at)
    dispatch = stacks.first(roles.IS_DISPATCH).fill_null(stacks.starts)
    return pl.DataFrame(
        {
            "stack": split_at(stacks.ids.gather(at), ends),
            "lines": split_at(lines.set(lines <= 0, None), ends),
            "wrappers": at.search_sorted(dispatch) - at.search_sorted(stacks.starts),
        }
    )


def _infer_stacks(summary: Summary, frames: pl.DataFrame) -> pl.DataFrame:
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
        parts = _share_among_callers(callers, [frame]) if is_builtin else {}
        for start, part in [([frame, caller], part) for caller, part in parts.items()] or [([frame], 1.0)]:
            amounts = (None if samples is None else round(samples * part), round(weight * part))
            rows.append((_extend_to_app(start, callers, is_app)[::-1], *amounts))
    schema = {name: STACKS.schema[name] for name in ("stack", "samples", "weight")}
    return conform(pl.DataFrame(rows, schema=schema, orient="row"), STACKS.schema)


def _share_among_callers(callers: Callers, chain: list[int]) -> dict[int, float]:
    """Who calls the chain's last frame. Recursion is left out, and so is a method's call of its own block."""
    outside = {caller: weight for caller, weight in callers[chain[-1]].items() if caller not in chain}
    whole = sum(outside.values())
    return {caller: weight / whole for caller, weight in outside.items()}


def _extend_to_app(chain: list[int], callers: Callers, is_app: list[bool]) -> list[int]:
    while len(chain) < _LONGEST_INFERRED_STACK and not is_app[chain[-1]]:
        usual = [caller for caller, part in _share_among_callers(callers, chain).items() if part >= _SOLE_CALLER_SHARE]
        if not usual:
            break
        chain = [*chain, *usual]
    return chain


def is_querying(summary: Summary) -> pl.Series | None:
    """For each row of `list_app_stacks`, whether it builds or sends a query. None if the whole stacks were not kept."""
    if "stacks" not in summary.tables:
        return None
    stacks = _FlatStacks(summary.tables["stacks"]["stack"], describe_frames(summary))
    own = stacks.last(_IS_APP)
    return stacks.last(_MAKES_QUERY, after=own).is_not_null() & stacks.last(_BUILDS_RECORDS, after=own).is_null()
