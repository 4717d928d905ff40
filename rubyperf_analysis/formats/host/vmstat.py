"""vmstat. Its first row holds averages since boot, and is no sample.

vmstat -t 1 60

procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu----- -----timestamp-----
 r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st                 UTC
 2  0      0 22906024  29432 1220540    0    0     0     4  865 1132 52  7 41  0  0 2026-12-25 15:53:33
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.lines import (
    LINE,
    keep_if,
    parse_number,
    parse_percent,
    pick,
    read_samples,
    split_rows,
)
from rubyperf_analysis.source.reading import Reading

HEADER = r"r +b +swpd +free +\w+ +\w+ +si +so +bi +bo +in +cs +us +sy +id\b"
_ZONE = r" +([A-Z]+|[+-][0-9]+)$"
_SHARES = {"user_share": "us", "system_share": "sy", "idle_share": "id", "iowait_share": "wa", "steal_share": "st"}
_FEWEST_LINES_A_PAGE = 20
"""vmstat repeats its header after a page of 23 lines. One that comes sooner is of a new run, as in a shell loop."""
_MEMORY = ("swpd", "free", "buff", "cache", "inact", "active")
_MOST_MIB = 500_000
"""-S M changes the unit, and nothing says so. Counts of KiB are of whole pages, and seldom all under this."""


def _choose_pattern(word: str) -> str:
    return r"[0-9-]{10} [0-9:]{8}" if word == "time" else "[0-9]{1,15}"


def _guess_unit_bytes(rows: pl.DataFrame) -> int:
    amounts = rows.select(parse_number(pick(rows, word)).alias(word) for word in _MEMORY).unpivot()["value"]
    return 2**20 if (amounts % 4 != 0).any() and (amounts < _MOST_MIB).all() else 2**10


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    is_header = f"^{HEADER}"
    header_number = keep_if(is_header, pl.col("number").cast(pl.Int64))
    context = {
        "header": keep_if(is_header, LINE.str.replace_all(r"\s+", " ").str.replace(_ZONE, " time")),
        "zone": keep_if(is_header, LINE.str.extract(_ZONE)),
        "header_number": header_number,
    }
    latest, unit_bytes = -1, 0
    for lines in read_samples(reading, context, pl.lit(True)):
        figures = lines.filter(~LINE.str.contains(rf"{is_header}|^-*\w+[ -]+-\w+-+ +-+\w+-"))
        rows = split_rows(figures, reading, _choose_pattern)
        if rows.is_empty():
            continue
        before = pl.col("header_number").shift(fill_value=latest)
        begins_run = (before < 0) | (pl.col("header_number") - before).is_between(1, _FEWEST_LINES_A_PAGE - 1)
        latest = rows["header_number"][-1]
        unit_bytes = unit_bytes or _guess_unit_bytes(rows)
        amounts = {word: parse_number(pick(rows, word)) * unit_bytes for word in (*_MEMORY, "si", "so")}
        yield rows.filter(~begins_run).select(
            "sample",
            stamp=pick(rows, "time") + " " + pl.col("zone"),
            run_queue=parse_number(pick(rows, "r")),
            swapping=parse_number(pick(rows, "si")) + parse_number(pick(rows, "so")),
            swap_in_bytes=amounts["si"],
            swap_out_bytes=amounts["so"],
            swap_used_bytes=amounts["swpd"],
            free_bytes=amounts["free"] + pl.coalesce(amounts["buff"] + amounts["cache"], amounts["inact"]),
            **{name: parse_percent(pick(rows, word)) for name, word in _SHARES.items()},
        )
