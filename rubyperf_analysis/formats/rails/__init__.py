"""Rails' own log: requests, and the jobs that Active Job ran. Lines handled, each after its head (see `prefix`):

    Started GET "/orders/1457" for 127.0.0.1 at 2026-12-25 15:26:25 +0000
    Processing by OrdersController#show as HTML
    Completed 200 OK in 222ms (Views: 17.5ms | ActiveRecord: 90.5ms | Allocations: 19967)
    Completed 200 OK in 8ms (Views: 3.8ms | ActiveRecord: 1.2ms (1 query, 0 cached) | GC: 0.0ms)
    Completed   in 0ms
    ActiveRecord::ConnectionTimeoutError (could not obtain a connection from the pool within 5.000 seconds):
    Performed ReceiptJob (Job ID: f535e843-3d27-426a-b59b-3cfb3b171943) from Async(mailers) in 21.5ms
    Error performing ReceiptJob (Job ID: f535e843-3d27-426a-b59b-3cfb3b171943) from Async(mailers) in 2.1ms: IOError

Every other line is the application's own business, and is not counted as skipped.
"""

from functools import partial
from typing import Any

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.distinct import map_distinct
from rubyperf_analysis.formats.logs import Producer, columns, prefix
from rubyperf_analysis.formats.logs.attempts import GAVE_UP
from rubyperf_analysis.formats.logs.columns import (
    EXCEPTION,
    FROM_WRAPPER,
    add_time,
    choose_clock,
    parse_count,
    parse_seconds,
)
from rubyperf_analysis.formats.logs.prefix import HEAD
from rubyperf_analysis.formats.rails import details
from rubyperf_analysis.formats.rails.details import MESSAGE
from rubyperf_analysis.formats.rails.pairing import ROLE, Pairing, Role
from rubyperf_analysis.kinds.requests.tables import JOB, ROUTED_REDIRECT, UNKNOWN_ACTION
from rubyperf_analysis.source.reading import Lines, Reading

STARTED = r'Started [A-Z]+ "[^"]*" for '
PROCESSING = r"Processing by [^ #]+#[^ ]+ as "
COMPLETED = r"Completed (?:[0-9]{3} [A-Za-z' -]*| *)in [0-9.]+ms"
_JOB = r"[^ ]+ \(Job ID: [^)]*\) from "
PERFORMED = rf"(?:Performed|Error performing) {_JOB}[^ ]+ in [0-9.]+ms"

_LANDMARK = f"{STARTED}|{PROCESSING}|{COMPLETED}|{PERFORMED}"
_SAMPLED_LANDMARKS = 50
_CUT = r"Completed (?:[0-9]{1,3}(?: .*(?:[^s)]|\(.*s|cached\)))?)?$|\(Job ID: .* in [0-9.]*m?$"
_RAISED = (
    rf"(?:{EXCEPTION}::{EXCEPTION}|{EXCEPTION}(?:Error|Exception|Timeout)) \((?:[^0-9]|.*\):$)|{EXCEPTION} \(.*\):$"
)
_STARTED_CLOCK_WIDTH = len("2026-12-25 15:26:25 +0000")
_LOCAL_CLOCK_WIDTH = len("2026-12-25 15:26:25")
_WEBSOCKET = '" [WebSocket] for '
_NO_ROUTE = "ActionController::RoutingError"
_STARTED, _OPENED = pl.col("started"), pl.col("opened")


def _begins(pattern: str, message: pl.Expr) -> pl.Expr:
    return message.str.contains(f"^(?:{pattern})")


def _add_roles(lines: pl.DataFrame, *, of_jobs: bool, full: bool) -> pl.DataFrame:
    """A pattern is tried only on the lines that begin as it does, or that have no role yet."""
    role: Any = pl.when(MESSAGE.str.starts_with("Rendered ")).then(Role.RENDERED)
    if of_jobs:
        rare = {Role.OPENS: f"Performing {_JOB}", Role.CLOSES: PERFORMED, Role.GAVE_UP: GAVE_UP}
    else:
        rare = {Role.RAISED: _RAISED}
        role = role.when(MESSAGE.str.starts_with("Processing by ")).then(Role.OPENS)
        for each, word, pattern in (
            (Role.STARTED, "Started ", 'Started [A-Z]+ "'),
            (Role.CLOSES, "Completed ", COMPLETED),
        ):
            role = role.when(_begins(pattern, pl.when(MESSAGE.str.starts_with(word)).then(MESSAGE))).then(each)
    rare |= {Role.CALLER: "↳"} | ({Role.WAITED: details.WAITED} if full else {})
    lines = lines.with_columns(role=role.cast(pl.Int8))
    is_rare = lines.select(_begins("|".join(rare.values()), pl.when(ROLE.is_null()).then(MESSAGE))).to_series()
    if not is_rare.any():
        return lines
    message = pl.when(is_rare).then(MESSAGE)
    roles = (pl.when(_begins(pattern, message)).then(each) for each, pattern in rare.items())
    return lines.with_columns(pl.coalesce(ROLE, *roles).cast(pl.Int8))


def _classify_lines(lines: pl.DataFrame, *, usual: bool, of_jobs: bool, full: bool) -> tuple[pl.DataFrame, pl.Series]:
    """Return the lines that tell of a request, with their `role` and `writer`; and which lines those are."""
    lines = _add_roles(prefix.split_heads(lines, usual=usual), of_jobs=of_jobs, full=full)
    if lines["message"].str.contains("ms)  ", literal=True).any():
        is_query = ROLE.is_null() & MESSAGE.str.contains(details.QUERY)
        lines = details.join_statements(
            lines.with_columns(role=pl.when(is_query).then(Role.QUERY).otherwise(ROLE).cast(pl.Int8))
        )
    if Role.RAISED in lines["role"]:
        # An exception's message begins with a blank line, and only that has the logger's prefix.
        follows_blank = (ROLE == Role.RAISED) & (MESSAGE.shift() == "") & ~HEAD.str.contains(r"[0-9]:[0-9]{2}:")
        lines = lines.with_columns(head=pl.when(follows_blank).then(HEAD.shift()).otherwise(HEAD))
    own = lines.drop("line").drop_nulls("role")
    if not of_jobs and own["head"].str.contains("] [ActiveJob] ", literal=True).any():
        # A job that is performed inline has its request's tags before its own, and is a part of that request.
        own = own.with_columns(HEAD.str.replace(r"(\] )\[ActiveJob\] .*", "$1"))
    return own.with_columns(writer=prefix.hash_writers(own, usual=usual)), lines["role"].is_not_null()


class _Reader:
    def __init__(self, reading: Reading, *, of_jobs: bool) -> None:
        self.reading, self.of_jobs = reading, of_jobs
        self.pairing = Pairing()
        self.has_usual_heads = True
        self.logs_sql = False
        self.last_number = self.unfinished = self.overlapping = 0

    def prepare(self, lines: Lines) -> tuple[pl.DataFrame, pl.DataFrame]:
        usual = self._are_usual(lines.frame["line"])
        own, is_own = _classify_lines(lines.frame, usual=usual, of_jobs=self.of_jobs, full=self.reading.full)
        return own, lines.frame.filter(~is_own)

    def take(self, lines: Lines, *, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        own, rest = lines.prepared or self.prepare(lines)
        self.last_number = lines.frame["number"][-1] if lines.frame.height else self.last_number
        # Action Cable logs two such lines for a connection, and never completes them.
        starts = own["message"].filter(own["role"] == Role.STARTED)
        self.unfinished += starts.len() - 2 * int(starts.str.contains(_WEBSOCKET, literal=True).sum())
        if self.of_jobs and "utc_offset_s" not in self.reading.meta:
            self._note_zone(lines.frame["line"])
        self.logs_sql |= Role.QUERY in own["role"]
        paired = self.pairing.add_batch(own, self.last_number, is_last=is_last)
        ended = paired.requests if self.of_jobs else self._count_ends(_drop_error_pages(paired.requests))
        events = self._add_details(self._add_time(self._build_events(ended)), ended, paired.details)
        if paired.unfinished.height:
            events = pl.concat([events, self._build_unfinished(paired.unfinished)], how="diagonal_relaxed")
        if is_last:
            self._warn()
        return self._add_tags(events.sort("number")), rest

    def _note_zone(self, lines: pl.Series) -> None:
        """A job's lines name no zone, but the `Started` line of a request beside them does."""
        started = lines.filter(lines.str.contains(STARTED)).head(1).to_frame("line")
        began = prefix.extract_clock(pl.col("line").str.strip_chars_end(" ").str.tail(_STARTED_CLOCK_WIDTH))
        if (zones := started.select(prefix.parse_offset_us(began)).to_series().drop_nulls()).len():
            self.reading.meta["utc_offset_s"] = zones[0] // 1_000_000

    def _are_usual(self, lines: pl.Series) -> bool:
        sample = lines.gather_every(len(lines) // 2000 * 2 + 1)
        for line in sample.filter(sample.str.contains(_LANDMARK)).head(_SAMPLED_LANDMARKS):
            if prefix.has_unusual_head(_LANDMARK, line):
                self.has_usual_heads = False
        return self.has_usual_heads

    def _build_events(self, ends: pl.DataFrame) -> pl.DataFrame:
        kept = ends.select("at", "overlaps", "has_opening")
        if self.of_jobs:
            logged = ends.select(
                request_s=parse_seconds(MESSAGE.str.extract(r" in ([0-9.]+)ms")),
                failed=MESSAGE.str.starts_with("Error"),
                error=MESSAGE.str.extract(rf"^Error [^\n]*? in [0-9.]+ms: ({EXCEPTION}) \("),
                **_read_job(MESSAGE, pl.when("paired").then(_OPENED)),
            )
            return pl.concat([kept, self._read_writers(ends), logged], how="horizontal")
        is_own, is_named = pl.col("paired") | pl.col("is_routed"), pl.col("paired") | pl.col("is_alike")
        logged = pl.concat(
            [ends.select("paired", "is_alike", "is_routed"), self._read_requests(ends)], how="horizontal"
        )
        action = pl.when("is_routed").then(pl.lit(ROUTED_REDIRECT)).when(is_named).then("action")
        logged = logged.with_columns(
            pl.when(is_own).then(pl.selectors.by_name("uri", "client", require_all=False)),
            method=pl.when(is_own | is_named).then("method"),
            action=action.otherwise(pl.lit(UNKNOWN_ACTION)),
        )
        parts = [kept, self._read_writers(ends), logged.drop("paired", "is_alike", "is_routed"), _read_figures(ends)]
        events = pl.concat(parts, how="horizontal")
        has_failed = pl.col("status").fill_null(500) >= 400
        return events.with_columns(error=pl.when(has_failed).then("error")) if self.reading.full else events

    def _read_writers(self, lines: pl.DataFrame) -> pl.DataFrame:
        identities = prefix.read_identities(lines["head"])
        logged = lines.select("number", "head", FROM_WRAPPER, clock=choose_clock(lines))
        return logged.hstack(identities.drop("request_id") if self.of_jobs else identities)

    def _read_requests(self, lines: pl.DataFrame) -> pl.DataFrame:
        """What the lines before and after `Completed` say."""
        split = lines.select(
            "raised",
            words=_STARTED.str.split_exact(" ", 4 if self.reading.full else 2),
            action=_OPENED.str.split_exact(" ", 2).struct[2],
            began=_STARTED.str.strip_chars_end(" ").str.tail(_STARTED_CLOCK_WIDTH),
        )
        words = pl.col("words").struct
        # The status that a `throw` leaves out is no reason to doubt the count of errors.
        logged = {"method": words[1], "uri": words[2].str.strip_chars('"'), "failed": pl.lit(None, pl.Boolean)}
        if self.reading.full:
            logged |= {"client": words[4].replace("", None), "error": pl.col("raised").str.extract("^[^ ]+", 0)}
        return split.select("action", "began", **logged)

    def _build_unfinished(self, lines: pl.DataFrame) -> pl.DataFrame:
        # A routing error and a WebSocket's handshake were answered, though Rails logs no end for them.
        is_answered = pl.col("raised").str.starts_with(_NO_ROUTE) | _STARTED.str.contains(_WEBSOCKET, literal=True)
        lines = lines.filter(~is_answered.fill_null(False))
        self.unfinished -= lines["started"].count()
        logged = lines.select(**_read_job(_OPENED, _OPENED)) if self.of_jobs else self._read_requests(lines)
        events = self._add_time(self._read_writers(lines).hstack(logged).with_columns(request_s=0.0, finished=False))
        return events.with_columns(pl.col("action").fill_null(UNKNOWN_ACTION), request_s=pl.lit(None, pl.Float64))

    def _add_tags(self, events: pl.DataFrame) -> pl.DataFrame:
        if self.reading.full:
            heads = events["head"]
            if self.of_jobs:  # Active Job's own tags, and those of the thread that runs it, are no fields
                heads = heads.str.replace(r"\[GoodJob.*?\[ActiveJob\]", "[ActiveJob]")
                heads = heads.str.replace_all(rf"\[ActiveJob\] |\[[\w:]+\] \[(?:{prefix.ID})\] ", "")
            events = columns.split_host_field(events.with_columns(columns.read_tags(heads)))
        return events.drop("head")

    def _add_time(self, requests: pl.DataFrame) -> pl.DataFrame:
        """The logger's clock is exact and names no zone. That of `Started` names one, and has whole seconds."""
        if self.of_jobs:
            timed = add_time(requests, self.reading)
            began = pl.col("time") - pl.duration(microseconds=pl.col("request_s") * 1e6)
            waited_s = columns.measure_job_wait_s(began, pl.col("enqueued"))
            # Where the log names no zone, a wait of hours may be its offset, unless some job began at once.
            is_comparable = (waited_s.min().abs() * 1e6 < columns.ZONE_STEP_US) | ("utc_offset_s" in self.reading.meta)
            return timed.with_columns(waited_s=pl.when(is_comparable).then(waited_s.clip(0))).drop("enqueued")
        starts = _parse_starts(requests["began"])
        if (zones := starts["zone_us"].drop_nulls()).len():
            self.reading.meta.setdefault("utc_offset_s", zones[0] // 1_000_000)
        ended_us = starts["began_us"] + (requests["request_s"] * 1e6).cast(pl.Int64)
        requests = requests.with_columns(ended_us=ended_us)
        timed = add_time(requests.sort("number"), self.reading, near_us=pl.col("ended_us"))
        if timed.height and not timed["time"].count():
            self.reading.meta["clock_grain_s"] = 1
        time = pl.col("time").fill_null(pl.col("ended_us").cast(pl.Datetime("us", "UTC")))
        return timed.with_columns(time).drop("began", "ended_us")

    def _add_details(self, requests: pl.DataFrame, ends: pl.DataFrame, inner: pl.DataFrame) -> pl.DataFrame:
        if Role.RENDERED in inner["role"] and (not self.reading.full or self.reading.options.keeps_requests):
            requests = requests.join(details.read_templates(inner), on="at", how="left")
        if self.reading.full and (waits := details.read_waits(ends.clear() if self.of_jobs else ends, inner)).height:
            requests = requests.join(waits, on="at", how="left")
        if Role.GAVE_UP in inner["role"]:
            handled = inner.filter(ROLE == Role.GAVE_UP).unique("closed_at")
            handled = handled.select(at="closed_at", handled=MESSAGE.str.extract(f"^{GAVE_UP}({EXCEPTION})"))
            requests = requests.join(handled, on="at", how="left").with_columns(
                pl.col("failed") | pl.col("handled").is_not_null(), pl.col("error").fill_null(pl.col("handled"))
            )
        requests = self._add_statements(requests, inner) if self.logs_sql else requests
        return requests.drop("at", "overlaps", "has_opening", "handled", strict=False)

    def _add_statements(self, requests: pl.DataFrame, inner: pl.DataFrame) -> pl.DataFrame:
        unknown = pl.lit(None, pl.Int64)
        requests = columns.fill_columns(
            requests, {"db_s": unknown.cast(pl.Float64), "queries": unknown, "cached_queries": unknown}
        )
        each = pl.col("statements")
        requests = requests.join(details.read_statements(inner), on="at", how="left")
        # Time in the database without a line of SQL means that the level was higher then.
        had_none = pl.when(pl.col("overlaps") | (pl.col("db_s").fill_null(0) == 0)).then(0)
        counts = {
            "queries": each.list.len(),
            "cached_queries": each.list.eval(pl.element().struct["cached"]).list.sum(),
        }
        is_whole = pl.col("has_opening") | pl.col("overlaps")
        return requests.with_columns(
            pl.col(name).fill_null(pl.when(is_whole).then(count.cast(pl.Int64).fill_null(had_none)))
            for name, count in counts.items()
        )

    def _count_ends(self, ends: pl.DataFrame) -> pl.DataFrame:
        is_routed = ~pl.col("has_opening") & _STARTED.is_not_null() & MESSAGE.str.contains(r"^Completed 3.*ms$")
        ends = ends.with_columns(is_routed=is_routed)
        self.unfinished -= ends["started"].count()
        self.overlapping += int((ends["overlaps"] & ~ends["is_alike"]).sum())
        return ends

    def _warn(self) -> None:
        if self.overlapping:
            self.reading.warn(
                f"The action of {units.counted(self.overlapping, 'request')} is unknown, because threads wrote "
                f"at once and no tag tells their lines apart. They are in the totals and the row {UNKNOWN_ACTION}. "
                "Set config.log_tags = [:request_id]."
            )
        if self.unfinished > 0:
            self.reading.warn(
                f"Not counted: {units.counted(self.unfinished, 'request')} with a Started line and no Completed line. "
                "A routing error and a mounted Rack application leave those."
            )


def _parse_starts(texts: pl.Series) -> pl.DataFrame:
    """The zone and the time of `Started` lines, from their last characters."""

    def parse_any(texts: pl.Series) -> pl.DataFrame:
        clock = prefix.extract_clock(pl.first())
        zone_us = prefix.parse_offset_us(clock)
        return texts.to_frame().select(zone_us=zone_us, began_us=prefix.parse_local_us(clock) - zone_us)

    # With Ruby's own layout only the zones need patterns, which takes a tenth of the time.
    local = texts.str.head(_LOCAL_CLOCK_WIDTH).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
    if local.count() < texts.count():
        return map_distinct(texts, parse_any)
    epochs = map_distinct(texts.str.slice(_LOCAL_CLOCK_WIDTH), lambda zones: parse_any("1970-01-01 00:00:00" + zones))
    return epochs.with_columns(pl.col("began_us") + local.cast(pl.Int64))


def _drop_error_pages(ends: pl.DataFrame) -> pl.DataFrame:
    """With `exceptions_app`, a request that failed completes once more, as the page that says so."""
    earlier = pl.col("earlier")
    is_alike = earlier.str.head(len("Completed 500")) == MESSAGE.str.head(len("Completed 500"))
    is_same = HEAD.str.contains(prefix.ID) | (is_alike & _STARTED.is_not_null() & ~pl.col("overlaps"))
    pages = ends.filter(earlier.str.contains("^Completed [45]")).filter(is_same)
    return ends.join(pages, on="at", how="anti", maintain_order="left") if pages.height else ends


def _read_job(message: pl.Expr, opened: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "method": pl.lit(JOB),
        "action": message.str.extract(r"([^ ]+) \(Job ID"),
        "job_queue": message.str.extract(r"\) from \w+\(([^)]*)\)"),
        "adapter": message.str.extract(r"\) from (\w+)\("),
        "enqueued": prefix.extract_clock(opened.str.extract(r"^[^)]*\) from [^ ]+ enqueued at (.{19,36})")),
    }


def _read_figures(ends: pl.DataFrame) -> pl.DataFrame:
    """Gems add fields of their own to `Completed`, and any of Rails' may be absent."""

    def after(label: str) -> pl.Expr:
        return MESSAGE.str.extract(rf"{label}[0-9.]+", 0).str.slice(len(label))

    # In two steps, or Polars would search twice for each time.
    texts = ends.select(
        status=MESSAGE.str.slice(len("Completed "), 3).cast(pl.Int16, strict=False),
        request_s=after(" in "),
        db_s=MESSAGE.str.extract(rf"{details.DATABASE}[0-9.]+", 0).str.splitn(" ", 2).struct[1],
        view_s=after("Views: "),
        gc_s=after("GC: "),
        allocations=parse_count(after("Allocations: ")),
        queries=parse_count(MESSAGE.str.extract(r"[0-9]+ quer", 0).str.strip_suffix(" quer")),
        cached_queries=parse_count(MESSAGE.str.extract(r"[0-9]+ cached", 0).str.strip_suffix(" cached")),
    )
    return texts.with_columns(parse_seconds(pl.col(name)) for name in ("request_s", "db_s", "view_s", "gc_s"))


def _have_message(pattern: str, lines: pl.Series) -> pl.Series:
    return lines.str.contains(f"{prefix.ANY_HEAD} *(?:{pattern})")


_IF_EMPTY = ("no request or job in this log was completed", "Set config.log_level to :info, and capture again.")
REQUESTS = Producer(
    "rails",
    "Rails log",
    "copy log/production.log, written with config.log_tags = [:request_id]",
    "application",
    words=("Processing by ", "Completed "),
    recognises=partial(_have_message, f"{PROCESSING}|{COMPLETED}"),
    reader=partial(_Reader, of_jobs=False),
    cut=_CUT,
    if_empty=_IF_EMPTY,
)
JOBS = Producer(
    "active-job",
    "Active Job log",
    "copy the log of the process that runs the jobs",
    "jobs",
    words=("(Job ID: ",),
    recognises=partial(_have_message, PERFORMED),
    reader=partial(_Reader, of_jobs=True),
    cut=_CUT,
    if_empty=_IF_EMPTY,
)
