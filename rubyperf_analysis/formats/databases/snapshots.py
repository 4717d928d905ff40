"""Snapshots of a database's own views: its counters for each statement, and what its sessions are doing.

People choose their own columns, so each figure is looked for under its usual names, and is unknown without them.
"""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.databases import sql
from rubyperf_analysis.formats.databases.grids import STATEMENT_COLUMNS, IsWanted, parse_grids
from rubyperf_analysis.formats.databases.records import ZONE_OFFSETS_S, ZONED_TIME, parse_times
from rubyperf_analysis.source.reading import Reading

_CALLS = ("calls", "ncalls")
_TOTALS_MS = ("total_exec_time", "total_time", "total_ms", "total_time_ms", "total_exec_time_ms")
_MEANS_MS = ("mean_exec_time", "mean_time", "mean_ms", "avg_ms", "mean_time_ms", "mean_exec_time_ms")
_CLOCKS = ("now", "clock_timestamp", "current_timestamp", "statement_timestamp", "sampled_at", "sample_time", "ts")
_AGES = ("duration", "age", "runtime", "query_age", "query_duration", "running_for", "elapsed")
_GROUPED_DIGITS = r"^[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?$"
_PICOSECONDS = 1e12
_OWN_STATEMENT = r"(?i)pg_stat_activity|processlist"


def is_statements(names: Collection[str]) -> bool:
    return all(any(name in names for name in each) for each in (STATEMENT_COLUMNS, _CALLS, _TOTALS_MS + _MEANS_MS))


def is_digests(names: Collection[str]) -> bool:
    return {"digest_text", "count_star"} <= {*names} and bool({"sum_timer_wait", "avg_timer_wait"} & {*names})


def is_activity(names: Collection[str]) -> bool:
    signs = ("state", "query_start", "xact_start", "wait_event", *_AGES)
    return all(any(name in names for name in each) for each in (("pid",), STATEMENT_COLUMNS, signs))


def is_process_list(names: Collection[str]) -> bool:
    return {"id", "command", "time", "state", "info"} <= {*names}


class _Cells:
    """The rows of all of a file's snapshots, with the `snapshot`, `printed` time and `described` statement of each.

    Each method reads the first of the named columns that the file has, as that type.
    """

    def __init__(self, reading: Reading, is_wanted: IsWanted, *, is_mysql: bool = False) -> None:
        # Not by `reading.lines`: snapshots share many lines, which must not be taken for an overlap of two logs.
        data = reading.source.document()
        reading.lines_read = data.count(b"\n")
        frames = []
        for number, grid in enumerate(parse_grids(data, is_wanted)):
            printed = pl.lit(_parse_printed_time(grid.clock), pl.Datetime("us", "UTC"))
            if grid.rows:  # the columns of a pasted query can look like a header
                reading.skip(grid.lost)
                frame = pl.DataFrame(grid.rows, infer_schema_length=None)
                frames.append(frame.with_columns(snapshot=number, printed=printed))
        if not frames:
            raise NoEventsError(reading.source.name, "the result has no rows", "Run the query again under load.")
        self.frame = pl.concat(frames, how="diagonal").with_columns(missing=pl.lit(None, pl.String))
        described = sql.describe_statements(self.series(self.text(*STATEMENT_COLUMNS)), is_mysql=is_mysql)
        self.frame = self.frame.with_columns(described=described.to_struct())

    def text(self, *names: str) -> pl.Expr:
        present = [pl.col(name).replace(["", "NULL"], None) for name in names if name in self.frame.columns]
        return pl.coalesce(*present, "missing")

    def number(self, *names: str) -> pl.Expr:
        text = self.text(*names)
        ungrouped = pl.when(text.str.contains(_GROUPED_DIGITS)).then(text.str.replace_all(",", "")).otherwise(text)
        value = ungrouped.cast(pl.Float64, strict=False)
        return pl.when(value.is_finite() & (value >= 0)).then(value)

    def integer(self, *names: str) -> pl.Expr:
        return self.number(*names).cast(pl.Int64, strict=False)

    def interval_s(self, *names: str) -> pl.Expr:
        """From `1 day 02:03:04.5`."""
        parts = self.text(*names).str.extract_groups(r"^(?:([0-9]+) days? )?([0-9]+):([0-9]+):([0-9.]+)$").struct
        days, hours, minutes, seconds = (parts[index].cast(pl.Float64, strict=False) for index in range(4))
        return (days.fill_null(0) * 24 + hours) * 3600 + minutes * 60 + seconds

    def series(self, value: pl.Expr) -> pl.Series:
        return self.frame.with_columns(value=value)["value"]


def _parse_printed_time(clock: str | None) -> datetime | None:
    from dateutil import parser  # slow to import, and only snapshots need it

    if clock is None or re.fullmatch(r"[\d.]+", clock):
        return datetime.fromtimestamp(float(clock), UTC) if clock else None
    try:
        moment = parser.parse(clock, default=datetime.min, tzinfos=ZONE_OFFSETS_S.get)
    except (ValueError, OverflowError):
        return None
    return moment.astimezone(UTC) if moment.tzinfo and moment.year > datetime.min.year else None


def _select_counters(cells: _Cells, reading: Reading, ids: tuple[str, ...], **figures: pl.Expr) -> pl.DataFrame:
    """The text is that of a statement's first call, so its comment does not tell which action makes the others."""
    described = pl.col("described").struct
    own_id = pl.coalesce(cells.text(ids[-1]), cells.text(*STATEMENT_COLUMNS))
    counters = cells.frame.select(
        "snapshot",
        event=pl.lit("counter"),
        time="printed",
        counter=pl.concat_str(*map(cells.text, ids[:-1]), own_id, separator=" ", ignore_nulls=True),
        query=described["query"].fill_null(sql.UNKNOWN),
        table=described["table"],
        **figures,
    )
    whole = counters.drop_nulls(["count", "duration_s"])
    if whole.is_empty():
        raise reading.error("no row has numbers for both its calls and its time", "Save the result as it was printed.")
    if whole.height < counters.height:
        reading.warn("Some rows lack their calls or their time, and were left out.", partial=True)
    # A spreadsheet's last row may be the sum of the others.
    is_total = (pl.col("query") == sql.UNKNOWN) & (2 * pl.col("count") == pl.col("count").sum().over("snapshot"))
    return whole.filter(~is_total)


def read_statements(reading: Reading) -> Iterator[pl.DataFrame]:
    cells = _Cells(reading, is_statements)
    total_ms = pl.coalesce(cells.number(*_TOTALS_MS), cells.number(*_MEANS_MS) * cells.number(*_CALLS))
    counters = _select_counters(
        cells,
        reading,
        ("userid", "dbid", "toplevel", "queryid"),
        count=cells.integer(*_CALLS),
        # `heroku pg:outliers` prints an interval.
        duration_s=pl.coalesce(cells.interval_s(*_TOTALS_MS), total_ms / 1000),
        max_s=cells.number("max_exec_time", "max_time") / 1000,
        rows_sent=cells.integer("rows"),
        user=cells.text("usename", "rolname"),
        database=cells.text("datname"),
        is_nested=cells.text("toplevel").is_in(["f", "false"]).fill_null(False),
    )
    # The statement that called a function has the time of those nested in it too.
    yield counters.filter(~pl.col("is_nested")).drop("is_nested")


def read_digests(reading: Reading) -> Iterator[pl.DataFrame]:
    cells = _Cells(reading, is_digests, is_mysql=True)
    calls, described = cells.integer("count_star"), pl.col("described").struct
    yield _select_counters(
        cells,
        reading,
        ("schema_name", "digest"),
        count=calls,
        duration_s=pl.coalesce(cells.number("sum_timer_wait"), cells.number("avg_timer_wait") * calls) / _PICOSECONDS,
        max_s=cells.number("max_timer_wait") / _PICOSECONDS,
        lock_s=cells.number("sum_lock_time") / _PICOSECONDS,
        rows_sent=cells.integer("sum_rows_sent"),
        rows_examined=cells.integer("sum_rows_examined"),
        database=cells.text("schema_name"),
        scan=pl.when(2 * cells.integer("sum_no_index_used") > calls).then(
            sql.name_full_scan(described["query"], described["table"])
        ),
    )


def read_activity(reading: Reading) -> Iterator[pl.DataFrame]:
    cells = _Cells(reading, is_activity)
    for name, columns in (("stated", _CLOCKS), ("query_start", ("query_start",)), ("xact_start", ("xact_start",))):
        texts = cells.series(cells.text(*columns)).str.extract(ZONED_TIME, 0)
        cells.frame = cells.frame.with_columns(parse_times(texts, reading).alias(name))

    def measure_age_s(start: pl.Expr) -> pl.Expr:
        return ((now - start).dt.total_microseconds() / 1e6).clip(0).round(6)

    is_own = cells.text(*STATEMENT_COLUMNS).str.contains(_OWN_STATEMENT).fill_null(False)
    state, wait_type = cells.text("state"), cells.text("wait_event_type")
    # The statement that took the snapshot began at its moment.
    own_start = pl.when(is_own & (state == "active")).then("query_start").max().over("snapshot")
    now = pl.coalesce("stated", own_start, "printed")
    blockers = cells.text("blocked_by", "pg_blocking_pids", "blocking_pids", "blockers")
    holder = blockers.str.extract("[0-9]+", 0).cast(pl.Int64, strict=False)
    shows_waits = "wait_event_type" in cells.frame.columns or bool(cells.series(blockers).count())
    sessions = cells.frame.select(
        "snapshot",
        pl.col("described").struct.unnest(),
        time=now,
        pid=cells.integer("pid"),
        user=cells.text("usename", "user", "username"),
        application=cells.text("application_name", "application", "source"),
        database=cells.text("datname"),
        state=state.str.extract(r"^(?:active|idle in transaction|idle)", 0),
        duration_s=pl.coalesce(measure_age_s(pl.col("query_start")), cells.interval_s(*_AGES)),
        transaction_s=pl.coalesce(measure_age_s(pl.col("xact_start")), cells.interval_s("xact_age", "transaction_age")),
        waits_for_lock=pl.when(shows_waits).then(wait_type.eq_missing("Lock") | holder.is_not_null()),
        wait_event=pl.concat_str(wait_type, cells.text("wait_event"), separator=": ").str.extract(r"^[\w: ]+$", 0),
        holder_pid=holder,
        is_client=~is_own
        & (cells.text("backend_type") == "client backend").fill_null(True)
        & (state.is_not_null() | ("state" not in cells.frame.columns)),
    )
    # CSV that is appended to has one header, and only the clock parts its snapshots.
    sessions = sessions.with_columns(snapshot=pl.struct("snapshot", pl.col("time").dt.truncate("1s")).rle_id())
    holders = sessions.select("snapshot", holder_pid="pid", holder_query="query").unique(["snapshot", "holder_pid"])
    sessions = sessions.join(holders, on=["snapshot", "holder_pid"], how="left", maintain_order="left")
    yield sessions.filter("is_client").drop("is_client").with_columns(event=pl.lit("session"))


def read_process_list(reading: Reading) -> Iterator[pl.DataFrame]:
    cells = _Cells(reading, is_process_list, is_mysql=True)
    command, state = cells.text("command"), cells.text("state")
    is_own = cells.text("info").str.contains(_OWN_STATEMENT).fill_null(False)
    is_client = command.is_in(["Sleep", "Query", "Execute", "Prepare", "Fetch", "Killed"]) & ~is_own
    # A wait for a row's lock looks like the work itself, so it is unknown.
    may_wait = state.str.contains(r"(?i)^(?:updat|statistics|searching rows)") | cells.text("info").str.contains(
        r"(?i)^\s*(?:UPDATE|DELETE|INSERT|REPLACE)\b|FOR UPDATE"
    )
    waits = state.str.contains(r"^(?:Waiting for .*(?:lock|flush)|User lock|Locked)")
    yield cells.frame.filter(is_client).select(
        "snapshot",
        pl.col("described").struct.unnest(),
        event=pl.lit("session"),
        time="printed",
        pid=cells.integer("id"),
        user=cells.text("user"),
        database=cells.text("db"),
        state=pl.when(command == "Sleep").then(pl.lit("idle")).otherwise(pl.lit("active")),
        duration_s=pl.coalesce(cells.number("time_ms") / 1000, cells.number("time")),
        waits_for_lock=pl.when(waits).then(True).when(~may_wait.fill_null(False)).then(False),
        wait_event=state.str.extract(r"^[A-Za-z ]+$", 0),
    )
