"""The slow log of MySQL, MariaDB and Percona Server.

/usr/sbin/mariadbd, Version: 10.11.19-MariaDB (Debian 12). started with:       a banner, again after each reopening
# Time: 261229 11:50:44                                 MariaDB leaves this out while the second is the same
# User@Host: app[app] @ localhost [127.0.0.1]
# Thread_id: 766  Schema: shop  QC_hit: No
# Query_time: 2.200580  Lock_time: 0.000000  Rows_sent: 1  Rows_examined: 0
use `shop`;                                             only where the database differs from the last entry's
SET timestamp=1798545044;
select sleep(2.2);                                      it may span lines, which may begin with # or hold raw bytes
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.databases import sql
from rubyperf_analysis.formats.databases.records import ZONED_TIME, keep_records_whole, parse_times
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_BANNER = r"^\s*(?:\S.*, Version: .* started with:|Tcp port: [0-9]+ .*|Time\s+Id\s+Command\s+Argument)\s*$"
_QUERY_TIME = r"# Query_time: [0-9.]+\s+Lock_time: "
_LANDMARKS = (r"# Time: *(?:[0-9]{4}|$)", "# User@Host:", _QUERY_TIME)
"""In the order in which an entry has them."""
_HEADER = r"^(?:[ \t]*(?:#[^\n]*)?\n)*"
_PREAMBLE = r"^\s*(?i:use [^\n]*;[ \t]*\n)?\s*(?:SET [a-z_=0-9,]*timestamp=[0-9.]+;)?"
_LINE = pl.col("line")


def sniff(head: Head) -> Match:
    if "# Query_time: " in head.text and re.search(rf"^\s*{_QUERY_TIME}", head.text, re.MULTILINE):
        return Match.SURE
    # The general log has the same banner, but never stays empty.
    is_banner = (re.match(_BANNER, line) for line in head.text.splitlines() if re.match(r"\s*[\w/]", line))
    return Match.SURE if next(is_banner, None) and all(is_banner) else Match.NO


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    database = None
    batches = (batch.frame.filter(~_LINE.str.contains(_BANNER)) for batch in reading.lines())
    for lines in keep_records_whole(batches, _add_owners):
        entries = lines.drop_nulls("owner").group_by(number="owner", maintain_order=True).agg(_LINE.str.join("\n"))
        is_timed = _LINE.str.contains(_QUERY_TIME)
        reading.skip(lines.filter(pl.col("owner").is_null()))
        reading.skip(entries.filter(~is_timed).with_columns(_LINE.str.extract(r"^.*", 0)))
        events = _parse_statements(entries.filter(is_timed), database, reading)
        database = events["database"].last() if events.height else database
        yield events


def _add_owners(lines: pl.DataFrame) -> pl.DataFrame:
    rank = pl.coalesce(pl.when(_LINE.str.contains(rf"^\s*{mark}")).then(rank) for rank, mark in enumerate(_LANDMARKS))
    opens = pl.col("rank") <= pl.col("rank").forward_fill().shift().fill_null(len(_LANDMARKS))
    return lines.with_columns(rank=rank).with_columns(owner=pl.when(opens).then("number").forward_fill())


def _parse_statements(entries: pl.DataFrame, database: object, reading: Reading) -> pl.DataFrame:
    header, preamble = pl.col("header"), pl.col("preamble")

    def extract(label: str, value: str = "[0-9.]+") -> pl.Expr:
        return header.str.extract(f"{label}: +{value}", 0).str.replace(r"^\S+ +", "")

    parts = (
        entries.with_columns(header=(_LINE + "\n").str.extract(_HEADER, 0))
        .with_columns(_LINE.str.slice(header.str.len_chars()))
        .with_columns(preamble=_LINE.str.extract(_PREAMBLE, 0))
        .with_columns(_LINE.str.strip_prefix(preamble))
    )
    used = preamble.str.extract(r"(?i)use [^;]+", 0).str.slice(4).str.strip_chars("` ")
    stamp_s = preamble.str.extract(r"timestamp=[0-9.]+", 0).str.slice(10).cast(pl.Float64, strict=False)
    duration = extract("Query_time").cast(pl.Float64, strict=False)
    # MySQL's ISO time is the end. Without it, `timestamp` is the start in MariaDB, and the end in older MySQL.
    end_s = pl.when(header.str.contains("QC_hit:", literal=True)).then(stamp_s + duration).otherwise(stamp_s)
    stated = parse_times(parts.select(extract("Time", ZONED_TIME)).to_series(), reading)
    command = header.str.extract(r"# administrator command: [A-Za-z ]+", 0).str.strip_prefix("# ")
    scan = sql.name_full_scan(pl.col("query"), pl.col("table"))
    return parts.hstack(sql.describe_statements(parts["line"], is_mysql=True)).select(
        "number",
        "table",
        "action",
        "caller",
        event=pl.lit("statement"),
        query=pl.coalesce(command, "query"),
        time=pl.coalesce(stated, (end_s * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us", "UTC"))),
        duration_s=duration,
        lock_s=extract("Lock_time").cast(pl.Float64, strict=False),
        rows_sent=extract("Rows_sent").cast(pl.Int64, strict=False),
        rows_examined=extract("Rows_examined").cast(pl.Int64, strict=False),
        pid=extract("(?:Thread_id|Id)").cast(pl.Int64, strict=False),
        user=extract("User@Host", r"[\w.-]+"),
        database=pl.coalesce(
            extract("Schema", r"[\w$-]+:?").str.extract("^[^:]+$", 0), used.forward_fill(), pl.lit(database, pl.String)
        ),
        scan=pl.when(header.str.contains("Full_scan: Yes", literal=True)).then(scan),
    )
