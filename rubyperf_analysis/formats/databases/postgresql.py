"""PostgreSQL's server log: stderr with any log_line_prefix, syslog, csvlog and jsonlog.

2026-12-29 11:58:18.152 UTC [25392] app@shop LOG:  duration: 86.040 ms  execute <unnamed>: SELECT ...
2026-12-29 12:39:59 UTC:127.0.0.1(53628):app@shop:[4399]:LOG:  duration: 426.940 ms  statement: UPDATE ...     RDS
<tab>the next line of a statement, or of auto_explain's plan
[7-2] #011the same through syslog, which also cuts long lines
... LOG:  process 25392 still waiting for ShareLock on transaction 4312 after 200.268 ms
... DETAIL:  Process holding the lock: 26683. Wait queue: 25392.
... CONTEXT:  while updating tuple (6014,1) in relation "issues"
... STATEMENT:  UPDATE "issues" SET ...

Each layout is first read into records with csvlog's fields, and the records then into events. Rows that belong
together, as the lines of a record or the steps of a statement do, share an `owner`: the first one's line number.
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.databases import sql
from rubyperf_analysis.formats.databases.records import TIME, ZONED_TIME, keep_records_whole, parse_times
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_PARTS = {"DETAIL": "detail", "CONTEXT": "context", "STATEMENT": "statement"}
_PART_LEVELS = (*_PARTS, "HINT", "QUERY", "LOCATION")
_LEVELS = "|".join(("LOG", "ERROR", "FATAL", "PANIC", "WARNING", "NOTICE", "INFO", "DEBUG", *_PART_LEVELS))
_OPENING = rf"^(?:[^\t].*?)??(?-u:\b)(?:{_LEVELS}): "
# Heroku puts the database's name before it.
_SYSLOG_PART = r"^(?:\[[A-Z_]+\] )?\[[0-9]+-(?:[2-9]|[1-9][0-9]+)\] ?"
_TYPICAL_LINE = Regex(
    r"^[^\"{\n]{0,300}?\b(?:LOG: +(?:duration: [\d.]+ ms|process \d+ (?:still waiting|acquired)|statement: |execute "
    r"|checkpoint |database system |connection (?:received|authorized)|automatic (?:vacuum|analyze))|STATEMENT:  )"
    rf"|^[ \t]*{TIME}[^\"\n]{{0,200}}?\b(?:LOG|ERROR|FATAL):  \S",
    re.MULTILINE,
)
_OWN_LINE = Regex(rf"\s|{_SYSLOG_PART}|.{{0,300}}?\b(?:{_LEVELS}): ")
_SNIFFED_LINES, _OWN_SHARE = 500, 0.8
"""With fewer of its own lines, the file may be a platform's log, in which the application's lines matter more."""

_CSV_FIELDS = (
    *("time", "user", "database", "pid", "client", "session", "session_line", "command", "session_start", "vxid"),
    *("txid", "level", "code", "message", "detail", "hint", "inner", "inner_at", "context", "statement"),
    *("statement_at", "location", "application"),
)
_CSV_OPENING = rf'^\s*"?{TIME}[^,]*,[^,]*,[^,]*,"?[0-9]+"?,[^,]*,"?[0-9a-f]+\.[0-9a-f]+"?,'
_CSV_RECORD = Regex(_CSV_OPENING.replace("[^,]", "[^,\n]"), re.MULTILINE)
# Each field's key in jsonlog, and under `record` in the log of the CloudNativePG operator.
_JSON_KEYS = {
    "time": ("timestamp", "log_time"),
    "user": ("user", "user_name"),
    "database": ("dbname", "database_name"),
    "pid": ("pid", "process_id"),
    "application": ("application_name", "application_name"),
    "level": ("error_severity", "error_severity"),
    "message": ("message", "message"),
    "detail": ("detail", "detail"),
    "context": ("context", "context"),
    "statement": ("statement", "query"),
}
_FIELDS = ("number", *_JSON_KEYS)

_ERRORS = {
    "statement_timeout": "due to statement timeout",
    "lock_timeout": "due to lock timeout|^could not obtain lock",
    "deadlock": "^deadlock detected",
    "too_many_connections": "too many clients|^remaining connection slots|^too many connections",
    "idle_transaction_timeout": "due to idle-in-transaction timeout",
    "recovery_conflict": "due to conflict with recovery",
    "canceled": "^canceling ",
    "connection_lost": "^connection to client lost",
    "out_of_memory": "^out of (?:shared )?memory",
    "disk_full": "No space left on device",
    "database_down": "^the database system is |due to administrator command|because of crash",
    "serialization_failure": "^could not serialize",
    "constraint_violation": "violates [a-z -]+ constraint",
    "authentication_failure": "authentication failed|^no pg_hba.conf entry",
    "syntax_error": "^syntax error|^unterminated |^column .* does not exist",
}
"""An error's text can quote values, so only its sort is kept."""

_STEPS = {"parse": 0, "bind": 1, "execute": 2, "statement": 2, "fastpath": 2, "fetch": 3}
_STEP = r"^(?:duration: [0-9.]+ ms +)?(?:statement|plan|(?:parse|bind|execute|fastpath) [^:\n]*):\s*"
_LONGEST_PAUSE_S = 1.1
"""Between two steps of one statement. Many prefixes give whole seconds."""
_PLAN_SLACK_SHARE, _PLAN_SLACK_S = 0.1, 0.001
"""auto_explain's time leaves out little of the execute step's."""
_HOLDER_REACH_S = 60
"""A holder's statement that ended longer before a wait may well belong to an earlier transaction."""

_LINE, _MESSAGE, _PID = pl.col("line"), pl.col("message"), pl.col("pid")
_END_S = pl.col("time").dt.epoch("us") / 1e6


def sniff_text(head: Head) -> Match:
    has_level = any(level in head.text for level in ("LOG: ", "ERROR:  ", "FATAL:  ", "STATEMENT:  "))
    if not has_level or not _TYPICAL_LINE.search(head.text):
        return Match.NO
    lines = [line for line in head.text.splitlines()[:_SNIFFED_LINES] if line.strip()]
    own = sum(bool(_OWN_LINE.match(line)) for line in lines)
    return Match.SURE if own >= _OWN_SHARE * len(lines) else Match.PLAUSIBLE


def sniff_csv(head: Head) -> Match:
    return Match.SURE if "," in head.text and _CSV_RECORD.search(head.text) else Match.NO


def sniff_json(head: Head) -> Match:
    return Match.SURE if re.search(r'"error_severity": ?"[A-Z]+\d?"', head.text) else Match.NO


def read_text(reading: Reading) -> Iterator[pl.DataFrame]:
    entries = (
        _join_entries(lines, reading) for lines in keep_records_whole(_read_text_lines(reading), _add_line_owners)
    )
    return _convert_records(map(_join_parts, keep_records_whole(entries, _add_part_owners)), reading)


def _read_text_lines(reading: Reading) -> Iterator[pl.DataFrame]:
    for batch in reading.lines(origins=True):
        lines = conform(batch.frame, dict.fromkeys(("stamp", "guessed_stamp", "origin"), pl.String))
        goes_on = _LINE.str.contains(_SYSLOG_PART)
        line = pl.when(goes_on).then(_LINE.str.replace(_SYSLOG_PART, "")).otherwise(_LINE)
        lines = lines.with_columns(line=line, goes_on=goes_on)
        yield lines.with_columns(opening=_LINE.str.extract(_OPENING, 0))


def _add_line_owners(lines: pl.DataFrame) -> pl.DataFrame:
    continues = pl.col("opening").is_null() & (pl.col("goes_on") | _LINE.str.contains(r"^(?:\s|$)"))
    return lines.with_columns(owner=pl.when(~continues).then("number").forward_fill().over("origin"))


def _join_entries(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """One row for each line with a prefix, with the lines that continue it."""
    is_first = pl.col("owner") == pl.col("number")
    firsts = lines.filter(pl.col("opening").is_not_null())
    reading.skip(lines.filter(~pl.col("owner").is_in(firsts["number"].implode()).fill_null(False)))
    is_cut_line = pl.col("goes_on") & ~_LINE.str.starts_with("\t")
    rest = pl.when(is_cut_line).then(_LINE).otherwise("\n" + _LINE)
    rests = lines.filter(~is_first).group_by(number="owner").agg(rest=rest.str.join(""))
    opening, origin = pl.col("opening"), pl.col("origin")
    entries = firsts.join(rests, on="number", how="left", maintain_order="left").select(
        "number",
        time=pl.coalesce(opening.str.extract(ZONED_TIME, 0), "stamp"),
        guessed=pl.col("guessed_stamp") + "Z",
        epoch=opening.str.extract(r"^\s*1[0-9]{9}\.[0-9]{3}", 0).str.strip_chars().cast(pl.Float64),
        # What is left repeats, so its fields are found once for each session.
        prefix=opening.str.replace_all(rf"{ZONED_TIME}|^\s*1[0-9]{{9}}\.[0-9]{{3}}|\[[0-9]+-[0-9]+\]", ""),
        wrapper_pid=origin.str.extract(r"[\[.][0-9]+\]", 0).str.strip_chars("[.]").cast(pl.Int64, strict=False),
        # With log_error_verbosity = verbose, a code comes first.
        message=(_LINE.str.strip_prefix(opening) + pl.col("rest").fill_null("")).str.replace(
            r"^ *(?:[0-9][0-9A-Z]{4}: )?", ""
        ),
    )
    if entries.select((pl.col("time").is_null() & pl.col("guessed").is_not_null()).any()).item():
        reading.warn("Syslog's times have no year or zone, and were taken as UTC. Put %m in log_line_prefix.")
    times = parse_times(entries["time"].fill_null(entries["guessed"]), reading)
    sessions = entries.select(pl.col("prefix").unique()).with_columns(**_parse_prefix(pl.col("prefix")))
    from_epoch = (pl.col("epoch") * 1e3).round().cast(pl.Int64).cast(pl.Datetime("ms", "UTC")).dt.cast_time_unit("us")
    return entries.join(sessions, on="prefix", how="left", maintain_order="left").with_columns(
        time=pl.coalesce(from_epoch, times), pid=pl.coalesce("pid", "wrapper_pid")
    )


def _parse_prefix(prefix: pl.Expr) -> dict[str, pl.Expr]:
    def extract_labelled(labels: str) -> pl.Expr:
        return prefix.str.extract(rf"\b(?:{labels}) ?= ?\x22?(.*?)\x22?(?:,| +\w+ ?=|\]? *(?:{_LEVELS}): $)")

    def keep_known(*values: pl.Expr) -> pl.Expr:
        value = pl.coalesce(values)
        return pl.when(~value.is_in(["", "[unknown]", "[unknown"])).then(value)

    session_id = prefix.str.extract(r"\b[0-9a-f]{8}\.([0-9a-f]{1,6})\b").str.to_integer(base=16, strict=False)
    pid = pl.coalesce(prefix.str.extract(r"\bpid[=:] ?([0-9]+)"), prefix.str.extract(r"\[([0-9]+)\]"))
    bare_pid = prefix.str.extract(r"^[\s:|-]*([0-9]{2,7})[\s:|]")
    return {
        "level": prefix.str.extract(r"([A-Z]+): $"),
        "pid": pl.coalesce(pid.cast(pl.Int64, strict=False), session_id, bare_pid.cast(pl.Int64)),
        "user": keep_known(extract_labelled("user|usr|user_name|u"), prefix.str.extract(r"([\w.-]+)@[\w\[]")),
        "database": keep_known(extract_labelled("db|database|dbname|d"), prefix.str.extract(r"[\w\]]@([\w.-]+)")),
        "application": keep_known(extract_labelled("app|appli|application|application_name|a")),
    }


def _add_part_owners(entries: pl.DataFrame) -> pl.DataFrame:
    return entries.with_columns(
        owner=pl.when(~pl.col("level").is_in(_PART_LEVELS)).then("number").forward_fill().over("pid")
    )


def _join_parts(entries: pl.DataFrame) -> pl.DataFrame:
    records = entries.filter(pl.col("owner") == pl.col("number"))
    for level, name in _PARTS.items():
        parts = entries.filter(level=level).select(_MESSAGE.alias(name), number="owner").unique("number", keep="first")
        records = records.join(parts, on="number", how="left", maintain_order="left")
    return records.select(_FIELDS)


def read_csv(reading: Reading) -> Iterator[pl.DataFrame]:
    def add_owners(lines: pl.DataFrame) -> pl.DataFrame:
        return lines.with_columns(owner=pl.when(_LINE.str.contains(_CSV_OPENING)).then("number").forward_fill())

    batches = keep_records_whole((batch.frame for batch in reading.lines()), add_owners)
    return _convert_records((_parse_csv(lines, reading) for lines in batches), reading)


def _parse_csv(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    # A line after the one that closes a record's last quote is no part of it.
    quotes = _LINE.str.count_matches('"', literal=True)
    closes = quotes.cum_sum().over("owner") % 2 == 0
    lines = lines.with_columns(closes=closes).with_columns(
        is_inside=pl.col("owner").is_not_null()
        & (pl.col("closes").any() & (pl.col("closes").cum_sum() == pl.col("closes"))).over("owner")
    )
    reading.skip(lines.filter(~pl.col("is_inside")))
    texts = lines.filter("is_inside").group_by(number="owner", maintain_order=True).agg(_LINE.str.join("\n"))
    text = "\n".join([",".join(_CSV_FIELDS), *texts["line"].str.strip_chars()])
    records = pl.read_csv(text.encode(), infer_schema=False, truncate_ragged_lines=True)
    return _cast_fields(records.with_columns(texts["number"]), reading)


def read_json(reading: Reading) -> Iterator[pl.DataFrame]:
    return _convert_records((_parse_json(batch.frame, reading) for batch in reading.lines()), reading)


def _parse_json(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    # Decoding fails on a line that is cut, where this gives null.
    lines = lines.with_columns(is_json=_LINE.str.contains(r"^\s*\{") & _LINE.str.json_path_match("$").is_not_null())
    reading.skip(lines.filter(~pl.col("is_json")))
    own, nested = (dict.fromkeys(keys, pl.String) for keys in zip(*_JSON_KEYS.values(), strict=True))
    found = _LINE.str.json_decode(pl.Struct({**own, "record": pl.Struct(nested)}))
    fields = pl.col("line").struct
    named = {
        name: pl.coalesce(fields[key], fields["record"].struct[inner]) for name, (key, inner) in _JSON_KEYS.items()
    }
    records = lines.filter("is_json").with_columns(found).select("number", **named)
    return _cast_fields(records.drop_nulls("level"), reading)


def _cast_fields(records: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    return records.select(_FIELDS).with_columns(
        pl.col("user", "database", "application").replace(["", "[unknown]"], None),
        _PID.cast(pl.Int64, strict=False),
        time=parse_times(records["time"].str.extract(ZONED_TIME, 0), reading),
    )


def _convert_records(batches: Iterator[pl.DataFrame], reading: Reading) -> Iterator[pl.DataFrame]:
    for records in keep_records_whole(map(_add_steps, batches), _add_statement_owners):
        statements = _parse_statements(records.filter(pl.col("step").is_not_null()), reading)
        waits = _parse_lock_waits(records, statements)
        events = [_add_lock_times(statements, waits), waits, _parse_errors(records)]
        yield pl.concat(events, how="diagonal_relaxed").sort("number")


def _add_steps(records: pl.DataFrame) -> pl.DataFrame:
    """Add the `step`, `duration_s` and `sql` of the records that tell of a statement."""
    opening = pl.when(level="LOG").then(_MESSAGE.str.extract(rf"{_STEP}|^duration: [0-9.]+ ms\s*$", 0))
    label = pl.col("opening")
    step = label.str.extract("fetch from |statement:|plan:|parse |bind |execute |fastpath ", 0)
    is_fetch = label.str.contains("execute fetch from ")
    step = pl.when(is_fetch).then(pl.lit("fetch")).otherwise(step.str.strip_chars(": "))
    records = records.with_columns(opening=opening).with_columns(
        step=pl.when(label.is_not_null()).then(step.fill_null("bare")),
        duration_s=label.str.extract(r"^duration: [0-9.]+", 0).str.slice(10).cast(pl.Float64, strict=False) / 1000,
        sql=_MESSAGE.str.strip_prefix(label),
    )
    return records.drop("opening")


def _add_statement_owners(records: pl.DataFrame) -> pl.DataFrame:
    """The parse, bind and execute records of one statement follow one another in their session."""

    def get_earlier(value: pl.Expr) -> pl.Expr:
        return value.shift().over("pid")

    step, rank = pl.col("step"), pl.col("step").replace_strict(_STEPS, default=None)
    is_timed = pl.col("duration_s").is_not_null()
    pause_s = _END_S - pl.col("duration_s").fill_null(0) - get_earlier(_END_S)
    follows = (rank > get_earlier(rank)) & (pl.col("sql") == get_earlier(pl.col("sql"))) & (step != "statement")
    # With log_statement, the text is logged at the start and the duration alone at the end.
    joins = (follows & (pause_s.fill_null(0) <= _LONGEST_PAUSE_S)) | ((step == "bare") & ~get_earlier(is_timed))
    joins |= (step == "fetch") & (pl.col("sql") == get_earlier(pl.col("sql")))
    owners = (
        records.filter(step != "plan")
        .with_columns(joins=joins.fill_null(False))
        .select("number", owner=pl.when(~pl.col("joins")).then("number").forward_fill().over("pid"))
    )
    owned = records.join(owners, on="number", how="left", maintain_order="left")
    return owned.with_columns(owner=pl.coalesce("owner", "number"))


def _parse_statements(steps: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    step, duration = pl.col("step"), pl.col("duration_s")
    is_plan = step == "plan"
    # A plan with a context is of a statement within a function, whose time the outer statement has.
    steps = steps.filter(~is_plan | pl.col("context").is_null() | (pl.col("context") == ""))
    steps = steps.with_columns(scan=pl.lit(None, pl.String))
    has_plans = bool(steps.select(is_plan.any()).item())
    if has_plans:
        steps = pl.concat([steps.filter(~is_plan), _read_plans(steps.filter(is_plan))]).sort("number")
    steps = steps.hstack(sql.describe_statements(steps.select(pl.when(step != "bare").then("sql")).to_series()))
    if has_plans:
        steps = _add_plan_owners(steps)
    statements = steps.group_by("owner").agg(
        pl.col("number", "time").max(),
        pl.col("pid", "user", "application", "database", "query", "table", "action", "caller").first(),
        pl.col("scan").drop_nulls().first(),
        duration.sum().round(9),
        is_timed=duration.count() > 0,
    )
    if statements["query"].has_nulls():
        reading.warn("Some durations are logged without their statement, as log_duration does, and were left out.")
    if statements.height and not statements["is_timed"].any():
        reading.warn("Its statements have no durations, and were left out. Set log_min_duration_statement.")
    timed = statements.filter("is_timed").drop_nulls("query").drop("owner", "is_timed")
    return timed.with_columns(event=pl.lit("statement")).sort("number")


def _read_plans(plans: pl.DataFrame) -> pl.DataFrame:
    """Part auto_explain's record, in its text or JSON format, into the statement and its costliest scan."""
    text = pl.col("sql")
    after_statement = r"(?s)\n\s*Query Parameters: .*|\n[^\n]*  \((?:cost=|actual ).*"
    in_text = text.str.extract(r"(?s)^Query Text: (.*)").str.replace(after_statement, "")
    in_json = pl.when(text.str.starts_with("{")).then(text).str.json_path_match("$['Query Text']")
    scans = pl.Series([_find_costliest_scan(plan) for plan in plans["sql"]], dtype=pl.String)
    return plans.with_columns(sql=pl.coalesce(in_text, in_json, pl.lit("")), scan=scans)


def _find_costliest_scan(plan: str) -> str | None:
    in_text = (
        r'^\s*(?:->  )?(?:Parallel )?([A-Za-z ]+ Scan)(?: Backward)?(?: using \S+)? on (?:\w+\.)?"?(\w+)(.*  \(.*)'
    )
    in_json = r'"Node Type": "([A-Za-z ]+ Scan)",[^{}]*?"Relation Name": "(\w+)"([^{}]*)'
    scans = []
    for name, table, figures in re.findall(in_json if plan.startswith("{") else in_text, plan, re.MULTILINE):
        measured = re.search(r'(?s)(?:actual time=[\d.]+\.\.|Actual Total Time": )(\d+\.\d+).*?oops\W+(\d+)', figures)
        estimated = re.search(r'(?:cost=[\d.]+\.\.|Total Cost": )(\d+\.\d+)', figures)
        if name not in ("Bitmap Index Scan", "CTE Scan", "Subquery Scan") and "never executed" not in figures:
            cost = float(measured[1]) * int(measured[2]) if measured else float(estimated[1]) if estimated else 0
            scans.append((cost, f"{name} on {table}"))
    return max(scans)[1] if scans else None


def _add_plan_owners(steps: pl.DataFrame) -> pl.DataFrame:
    """A plan repeats the call of its statement that is logged before or after it. Otherwise it is a call itself."""
    is_plan, duration = pl.col("step") == "plan", pl.col("duration_s")

    def get_neighbour(value: pl.Expr, *, later: bool) -> pl.Expr:
        own = pl.when(~is_plan).then(value)
        return (own.backward_fill() if later else own.forward_fill()).over("pid", "query")

    steps = steps.with_columns(
        query=pl.col("query").first().over("owner"), end_s=_END_S, is_run=~pl.col("step").is_in(["parse", "bind"])
    )
    gaps = [
        (get_neighbour(pl.col("end_s"), later=later) - pl.col("end_s")).abs().fill_null(0) for later in (False, True)
    ]
    misfits = [(get_neighbour(duration, later=later) - duration).abs() for later in (False, True)]
    fits_later = (gaps[1] <= _LONGEST_PAUSE_S) & get_neighbour(pl.col("is_run"), later=True)
    ends_step = ~get_neighbour(pl.col("is_run"), later=False) & (gaps[0] - duration <= _LONGEST_PAUSE_S)
    # Within a transaction, a SELECT's plan is logged only when the session binds its next statement.
    fits_earlier = ends_step | (misfits[0] <= _PLAN_SLACK_SHARE * duration + _PLAN_SLACK_S)
    is_later = fits_later & ~(fits_earlier & (misfits[0] < misfits[1])).fill_null(False)
    owner = (
        pl.when(is_plan & is_later)
        .then(get_neighbour(pl.col("owner"), later=True))
        .when(is_plan & fits_earlier)
        .then(get_neighbour(pl.col("owner"), later=False))
        .otherwise("owner")
    )
    is_repeat = is_plan & (pl.col("is_run") & ~is_plan).any().over("owner")
    return steps.with_columns(owner=owner).with_columns(
        pl.when(~is_repeat).then(pl.col(name)).alias(name) for name in ("duration_s", "time")
    )


def _add_queries(records: pl.DataFrame) -> pl.DataFrame:
    described = sql.describe_statements(records["statement"].replace("", None))
    return records.drop("message", "detail", "context", "statement", "level", "step", "sql", "owner").hstack(described)


def _parse_lock_waits(records: pl.DataFrame, statements: pl.DataFrame) -> pl.DataFrame:
    waits = records.filter(_MESSAGE.str.contains(r"^process [0-9]+ (?:still waiting for|acquired) "))
    detail = pl.col("detail")
    is_over = _MESSAGE.str.contains(r"^process [0-9]+ acquired ")
    waits = waits.with_columns(
        event=pl.when(is_over).then(pl.lit("lock_acquired")).otherwise(pl.lit("lock_wait")),
        pid=_MESSAGE.str.extract("[0-9]+", 0).cast(pl.Int64, strict=False),
        duration_s=(_MESSAGE.str.extract(r"after ([0-9.]+) ms").cast(pl.Float64, strict=False) / 1000).round(9),
        lock=_MESSAGE.str.extract(r"[A-Za-z]+Lock on [a-z]+", 0),
        relation=pl.col("context").str.extract(r'in relation "([\w$]+)"'),
        holder_pid=detail.str.extract(r"holding the lock: ([0-9]+)").cast(pl.Int64, strict=False),
        first_waiter_pid=detail.str.extract(r"Wait queue: ([0-9]+)").cast(pl.Int64, strict=False),
    ).with_columns(pl.col("holder_pid", "first_waiter_pid").forward_fill().over("pid"))
    waits = _add_queries(waits).with_columns(table=pl.coalesce("relation", "table")).drop("relation")
    # The holder's statement is logged only if it was slow too. A plain SELECT holds no row.
    held = statements.select(holder_pid="pid", holder_query="query", held_s=_END_S, held_for_s="duration_s")
    pairs = waits.select("number", "holder_pid", "lock", "time", "duration_s").join(held, on="holder_pid")
    holds = ~pl.col("lock").str.contains("transaction|tuple") | pl.col("holder_query").str.contains(
        r"\b(?:UPDATE|DELETE|INSERT|MERGE|FOR share)\b"
    )
    began_before = pl.col("held_s") - pl.col("held_for_s") <= _END_S
    is_recent = pl.col("held_s") >= _END_S - pl.col("duration_s") - _HOLDER_REACH_S
    holders = pairs.filter(holds, began_before, is_recent).sort("held_s").unique("number", keep="last")
    return waits.join(holders.select("number", "holder_query"), on="number", how="left", maintain_order="left")


def _add_lock_times(statements: pl.DataFrame, waits: pl.DataFrame) -> pl.DataFrame:
    """A wait is a part of its session's next statement, if that is the one that waited."""
    ended = waits.filter(event="lock_acquired").select("number", "pid", waiter="query", lock_s="duration_s")
    later = statements.select("number", "pid", "query", "duration_s", statement="number")
    found = ended.join_asof(later, on="number", by="pid", strategy="forward", check_sortedness=False)
    own = found.filter(pl.col("waiter") == pl.col("query"), pl.col("lock_s") <= pl.col("duration_s"))
    sums = own.group_by(number="statement").agg(pl.col("lock_s").sum())
    return statements.join(sums, on="number", how="left", maintain_order="left")


def _parse_errors(records: pl.DataFrame) -> pl.DataFrame:
    sorts = (pl.when(_MESSAGE.str.contains(pattern)).then(pl.lit(name)) for name, pattern in _ERRORS.items())
    errors = records.filter(pl.col("level").is_in(["ERROR", "FATAL", "PANIC"])).with_columns(
        error=pl.coalesce(*sorts, pl.lit("other"))
    )
    is_deadlock = pl.col("error") == "deadlock"
    blocker = pl.col("detail").str.extract(r"blocked by process ([0-9]+)").cast(pl.Int64, strict=False)
    errors = errors.with_columns(
        event=pl.when(is_deadlock).then(pl.lit("deadlock")).otherwise(pl.lit("error")),
        holder_pid=pl.when(is_deadlock).then(blocker),
        # A statement that could not be parsed may hold a value outside any quotes.
        statement=pl.when(pl.col("error") != "syntax_error").then("statement"),
    )
    # A deadlock lists each process's statement, the victim's first and then its blocker's.
    listed = pl.when(is_deadlock).then(pl.col("detail").str.extract(r"(?s)Process \d+: .*?\n\s*Process \d+: (.*)"))
    blocking = errors.select(listed.str.replace(r"(?s)\n\s*Process \d+: .*", "")).to_series()
    return _add_queries(errors).with_columns(holder_query=sql.make_fingerprints(blocking))
