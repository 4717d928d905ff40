"""Queries: what a database records of its own work. `COLUMNS` says what an event is.

A reader's batches have `event`, and those of the other columns that its capture has. Counters also have `counter`, the
id under which the database adds them up.
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.kinds.base import (
    Extra,
    Reader,
    Schema,
    Span,
    Summary,
    Table,
    Tables,
    Totals,
    cache_weakly,
    combine_tables,
    conform,
    integers,
    sum_known,
)
from rubyperf_analysis.kinds.kind import Doubt, FileView, Headline, Kind, choose_first_known
from rubyperf_analysis.kinds.queries.counters import AMOUNTS, SNAPSHOTS, build_snapshots, subtract_snapshots
from rubyperf_analysis.kinds.selecting import Window, select_process
from rubyperf_analysis.source.meta import Meta
from rubyperf_analysis.source.reading import Reading

COLUMNS: Schema = {
    "event": pl.String,  # statement, lock_wait, lock_acquired, deadlock, error, session or counter
    "time": pl.Datetime("us", "UTC"),  # a statement's end, or a snapshot's moment
    "duration_s": pl.Float64,  # of a wait, so far; of a session, its statement's age; of a counter, all its calls'
    **dict.fromkeys(("query", "table"), pl.String),
    "pid": pl.Int64,
    **dict.fromkeys(("user", "application", "database", "action", "caller", "scan"), pl.String),
    "lock_s": pl.Float64,
    **integers("rows_sent", "rows_examined"),
    "lock": pl.String,  # such as "ShareLock on transaction"
    "holder_pid": pl.Int64,
    "holder_query": pl.String,
    "first_waiter_pid": pl.Int64,  # in a queue behind DDL, it is this one that blocks the others
    "error": pl.String,
    "snapshot": pl.Int64,
    "state": pl.String,
    "waits_for_lock": pl.Boolean,
    "wait_event": pl.String,
    "transaction_s": pl.Float64,
    "count": pl.Int64,  # of a counter: its calls since the last reset
    "max_s": pl.Float64,
}

_TRAITS = ("table", "user", "application", "action", "caller", "scan")
_PERCENTILES = (50, 95, 99)


def _texts(*names: str) -> Schema:
    return dict.fromkeys(names, pl.String)


TABLES = {
    "statements": Table(
        _texts("query", *_TRAITS), integers(*AMOUNTS), highs=integers("max_us"), required=("query", "count", "us")
    ),
    # One row for each distinct time, so that percentiles stay exact through any merge.
    "latencies": Table(
        {"query": pl.String, "us": pl.Int64}, integers("count"), packed_by=("query",), required=("query", "us", "count")
    ),
    "snapshots": SNAPSHOTS,
    "locks": Table(
        _texts("query", "table", "holder_query"), integers("waits", "us"), integers("max_us"), required=("waits", "us")
    ),
    "errors": Table(_texts("error", "query"), integers("count"), required=("error", "count")),
    "sessions": Table(
        {**_texts("state", "query", "user", "application"), "waits_for_lock": pl.Boolean},
        integers("count"),
        highs=integers("max_us", "transaction_us"),
        required=("count",),
    ),
    "span": Table(
        {},
        highs={"last_us": pl.Int64, "is_log": pl.Boolean},
        lows={"first_us": pl.Int64},
        signed=("first_us", "last_us"),
    ),
}

_LOWEST_THRESHOLD_S = 0.001
"""PostgreSQL takes no threshold between this and zero, and a log of every statement has many that are faster."""
_SAME_WAIT_US = 1_500_000
"""Two records of one wait give the same start, to within a clock of whole seconds."""


def _to_us(seconds: str) -> pl.Expr:
    return (pl.col(seconds) * 1e6).round().cast(pl.Int64)


def _to_seconds(microseconds: pl.Expr) -> pl.Expr:
    """Rounded, because Polars divides by multiplying and can miss the nearest float."""
    return (microseconds / 1e6).round(9)


def _reduce(batches: Iterator[pl.DataFrame], reading: Reading) -> Tables:
    parts: dict[str, list[pl.DataFrame]] = {name: [] for name in TABLES}
    waits, is_log = [], True
    for batch in batches:
        is_log &= "snapshot" not in batch.columns
        events = conform(batch, {**COLUMNS, "counter": pl.String}).with_columns(
            us=_to_us("duration_s"), lock_us=_to_us("lock_s"), transaction_us=_to_us("transaction_s")
        )
        waits.append(events.filter(pl.col("event").is_in(["lock_wait", "lock_acquired"])))
        for name, part in _split_events(events).items():
            parts[name] = [TABLES[name].combine([*parts[name], part], ordered=False) if parts[name] else part]
    parts["locks"] = [_count_waits(pl.concat(waits, how="diagonal_relaxed"))] if waits else []
    tables = {name: spec.combine(parts[name]) for name, spec in TABLES.items()}
    tables["span"] = tables["span"].with_columns(is_log=is_log)
    reading.meta.update(_find_facts(tables))
    return tables


def _split_events(events: pl.DataFrame) -> Tables:
    one, instant = pl.lit(1, pl.Int64), pl.col("time").dt.epoch("us")
    statements = events.filter(event="statement").drop_nulls("us").with_columns(count=one, max_us="us")
    return {
        # A wait that PostgreSQL did not log was short or none. In the rows, a sum of zero is unknown again.
        "statements": statements.with_columns(pl.col("lock_us").fill_null(0)),
        "latencies": statements,
        "snapshots": build_snapshots(events.filter(event="counter").with_columns(max_us=_to_us("max_s"))),
        "errors": events.drop_nulls("error").with_columns(count=one),
        "sessions": events.filter(event="session").with_columns(count=one, max_us="us"),
        "span": events.select(first_us=instant.min(), last_us=instant.max()),
    }


def _count_waits(records: pl.DataFrame) -> pl.DataFrame:
    """A wait is logged once or more while it lasts, and again if it ends with the lock."""
    start_us = pl.col("time").dt.epoch("us") - pl.col("us")
    goes_on = (
        (pl.col("event").shift() == "lock_wait")
        & (pl.col("us") >= pl.col("us").shift())
        & (start_us.diff().abs() <= _SAME_WAIT_US).fill_null(True)
    )
    numbered = records.with_columns(wait=(~goes_on.fill_null(False)).cum_sum().over("pid"))
    waits = numbered.group_by("pid", "wait").agg(
        pl.col("query", "table", "holder_query").drop_nulls().first(), pl.col("us").max().fill_null(0)
    )
    return waits.with_columns(waits=1, max_us="us")


def _find_facts(tables: Tables) -> Meta:
    """What the numbers cover. It follows from the tables, and so holds for merged files too."""
    if not tables["span"]["is_log"].item():
        return Meta(is_thresholded=False, is_cumulative=subtract_snapshots(tables["snapshots"]).alone > 0)
    lowest_s = tables["latencies"].select(_to_seconds(pl.col("us").min())).item()
    facts = Meta(is_thresholded=lowest_s is None or lowest_s >= _LOWEST_THRESHOLD_S, is_cumulative=False)
    return facts if lowest_s is None else facts | Meta(threshold_s=lowest_s)


@cache_weakly
def list_statements(summary: Summary) -> pl.DataFrame:
    """A log's statements, or the growth of counters, by query and by who sent it."""
    if summary.tables["snapshots"].is_empty():
        return summary.tables["statements"]
    return conform(subtract_snapshots(summary.tables["snapshots"]).statements, TABLES["statements"].schema)


def has_statements(summary: Summary) -> bool:
    """A list of sessions does not."""
    return bool(summary.tables["span"]["is_log"].item() or summary.tables["snapshots"].height)


_MAX_S = _to_seconds(pl.when(pl.col("max_us").null_count() == 0).then(pl.col("max_us").max()))


def _compute_totals(summary: Summary) -> Totals:
    if not has_statements(summary):
        sessions = summary.tables["sessions"]
        seen, blocked = (int(rows["count"].sum()) for rows in (sessions, sessions.filter("waits_for_lock")))
        return {"queries": None, "total_s": None, "max_s": None, "sessions": seen, "blocked_sessions": blocked}
    sums = list_statements(summary).select(
        queries=pl.col("count").sum(), total_s=_to_seconds(pl.col("us").sum()), max_s=_MAX_S
    )
    # A log that has none may not record them at all.
    troubles = {"lock_waits": summary.tables["locks"]["waits"].sum(), "errors": summary.tables["errors"]["count"].sum()}
    return {**sums.row(0, named=True), **{name: int(count) for name, count in troubles.items() if count}}


@cache_weakly
def _rank_queries(summary: Summary) -> pl.DataFrame:
    statements, us = list_statements(summary), pl.col("us")
    rows = statements.group_by("query").agg(*map(sum_known, AMOUNTS), max_s=_MAX_S)
    for trait in (trait for trait in _TRAITS if statements[trait].count()):
        # Where several send a statement, the one that takes most of its time stands for them.
        shares = statements.drop_nulls(trait).group_by("query", trait).agg(us.sum())
        leading = shares.sort("us", trait, descending=[True, False]).unique("query", keep="first")
        rows = rows.join(leading.drop("us"), on="query", how="left")
    rows = conform(rows, _texts(*_TRAITS))
    reached = 100 * pl.col("count").cum_sum()
    ranks = {f"p{p}_s": _to_seconds(us.filter(reached >= p * pl.col("count").sum()).first()) for p in _PERCENTILES}
    rows = rows.join(summary.tables["latencies"].sort("us").group_by("query").agg(**ranks), on="query", how="left")
    return rows.sort("us", "query", descending=[True, False]).select(
        "query",
        "count",
        _to_seconds(us).alias("total_s"),
        pl.when(us.sum() > 0).then(us / us.sum()).alias("time_share"),
        _to_seconds(us / pl.col("count")).alias("mean_s"),
        *ranks,
        "max_s",
        pl.when(pl.col("lock_us").sum() > 0).then(_to_seconds(pl.col("lock_us"))).alias("lock_s"),
        *("rows_sent", "rows_examined", *_TRAITS),
    )


def _list_extras(summary: Summary) -> list[Extra]:
    longest = _to_seconds(pl.col("max_us")).alias("max_s")
    locks = summary.tables["locks"].sort("us", descending=True, maintain_order=True)
    locks = locks.select("query", "table", "waits", _to_seconds(pl.col("us")).alias("total_s"), longest, "holder_query")
    errors = summary.tables["errors"].sort("count", descending=True, maintain_order=True)
    sessions = summary.tables["sessions"].filter(pl.col("state").ne_missing("idle"))
    sessions = sessions.sort("transaction_us", "max_us", descending=True, nulls_last=True, maintain_order=True).select(
        "query",
        pl.when("waits_for_lock").then(pl.lit("waits for a lock")).otherwise("state").alias("state"),
        "user",
        "application",
        pl.col("count").alias("seen"),
        longest,
        _to_seconds(pl.col("transaction_us")).alias("max_transaction_s"),
    )
    known = list_statements(summary).drop_nulls("action").group_by("query", "action", "caller")
    senders = known.agg(pl.col("count").sum(), total_s=_to_seconds(pl.col("us").sum()))
    senders = senders.sort("total_s", "query", "action", "caller", descending=[True, False, False, False])
    extras = (
        ("senders", "Who sent them, by Rails' query comments", senders),
        ("locks", "Waits for locks", locks),
        ("errors", "Errors", errors),
        ("sessions", "Sessions that were not idle, the oldest first", sessions),
    )
    return [Extra(name, title, rows, tuple(rows.columns)) for name, title, rows in extras if rows.height]


def _describe_threshold(summary: Summary) -> str | None:
    if not summary.meta.get("is_thresholded"):
        return None
    if (lowest_s := summary.meta.get("threshold_s")) is None:
        return "No statement is logged: none was over the log's threshold, or the log does not record slow statements."
    return (
        f"No statement under {units.duration(lowest_s)} is logged, so the log seems to have a threshold. "
        "Counts and totals are lower bounds, and means and percentiles are those of the slow calls alone."
    )


def _describe_counters(summary: Summary) -> Iterator[str]:
    growth = subtract_snapshots(summary.tables["snapshots"])
    if growth.subtracted:
        yield "The figures are the growth from the first snapshot to the last. Unfinished statements are not counted."
    if growth.alone == 1 and not growth.subtracted:
        yield "One snapshot counts from the last reset. For the figures of one period, add a snapshot from its start."
    elif growth.alone:
        yield (
            "Some snapshots continue no other, as after a reset or on another server. "
            "Each of those counts from its last reset, and they are added up."
        )
    if growth.left_out:
        yield (
            f"The snapshots list only some statements, so the growth of {units.counted(growth.left_out, 'row')} "
            "is unknown and left out. Capture the view without a LIMIT."
        )


def _write_notes(summary: Summary) -> list[str]:
    if not has_statements(summary):
        return ["Snapshots show what ran at their moments, and count no queries. A session counts once in each."]
    return [*filter(None, [_describe_threshold(summary)]), *_describe_counters(summary)]


def _find_doubt(summary: Summary, column: str, rows: pl.DataFrame | None, limit: float) -> Doubt | None:
    """Calls under a log's threshold are missing, which only a limit on single calls above that threshold can bear."""
    if not (note := _describe_threshold(summary)) or column in ("errors", "lock_waits"):
        return None
    is_of_one_call = column in ("max_s", "mean_s", *(f"p{p}_s" for p in _PERCENTILES))
    return None if is_of_one_call and summary.meta.get("threshold_s") else Doubt(note, is_partial=True)


def _find_span(summary: Summary) -> Span | None:
    first, last = summary.tables["span"].select("first_us", "last_us").row(0)
    return None if first is None or summary.tables["snapshots"].height else (first, last)


def _select(read: Reader, reading: Reading) -> Iterator[pl.DataFrame]:
    window = Window(reading)
    for batch in read(reading):
        if "counter" in batch.columns:
            yield batch
        else:
            yield select_process(window.within(batch, pl.col("time").dt.epoch("us"), dated=True), reading)


KIND = Kind(
    name="queries",
    facts=_find_facts,
    columns=COLUMNS,
    key=("query",),
    shown=("query", "count", "total_s", "time_share", "mean_s", "p95_s", "max_s", "rows_sent", "rows_examined", "scan"),
    tables=TABLES,
    reduce=_reduce,
    merge=lambda summaries: combine_tables(TABLES, summaries),
    totals=_compute_totals,
    rows=_rank_queries,
    size=lambda summary: int(list_statements(summary)["count"].sum()) + int(summary.tables["sessions"]["count"].sum()),
    events=lambda batches, _: (conform(batch, COLUMNS).select(*COLUMNS) for batch in batches),
    select=_select,
    span=_find_span,
    extras=_list_extras,
    notes=_write_notes,
    by_file=FileView(("queries", "total_s", "max_s")),
    headline=Headline(choose_first_known(_compute_totals, "total_s"), shortest_limit_s=0.05),
    hides_rows=_describe_threshold,
    doubt=_find_doubt,
    drivers={"queries": "count"},
)
