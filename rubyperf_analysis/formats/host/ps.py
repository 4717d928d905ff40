"""ps, run once or in a loop. Its %CPU is an average over the process's whole life, so only memory is read.

while sleep 1; do date +%s; ps -o pid,rss,args -C ruby,puma; done

Fri Dec 25 15:42:23 UTC 2026
  PID  PPID   RSS    VSZ %CPU     ELAPSED COMMAND
12360 12278 68536 853416  3.0       00:02 puma: cluster worker 0: 12278 [shop]

`ps aux | grep unicorn` leaves no header:

root     19880  0.3  0.2 316428 66728 ?        Sl   15:31   0:00 unicorn worker[0] -E none -c config/unicorn.rb
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.clock import DATE_LINE
from rubyperf_analysis.formats.host.lines import LINE, NUMBER, SIZE, TEXT, parse_rss, pick, read_samples, split_rows
from rubyperf_analysis.source.reading import Reading

_WORDS = r"(?:[A-Z%][A-Z+]*[ \t]+)*"
HEADER = rf"{_WORDS}(?:PID[ \t]+{_WORDS}RS[SZ]|RS[SZ][ \t]+{_WORDS}PID)(?:[ \t]+[A-Z%][A-Z+]*)*"
AUX_ROW = rf"\S+ +([0-9]+) +{NUMBER} +{NUMBER} +[0-9]+ +[0-9]+ +\S+ +[DIRSTZUt][\w<+]* +\S+ +[0-9]+:[0-9.]+ +\S"
_AUX_HEADER = "USER PID %CPU %MEM VSZ RSS TTY STAT START TIME COMMAND"
_COMMANDS = ("COMMAND", "CMD", "ARGS", "COMM")


def _choose_pattern(word: str) -> str | None:
    if word in ("START", "STARTED"):
        return r"\w{3} \w{3} +[0-9]+ [0-9:]{8} [0-9]{4}|[A-Za-z]{3} +[0-9]{1,2}|\S+"
    return TEXT if word in _COMMANDS else {"PID": "[0-9]{1,9}", "RSS": SIZE, "RSZ": SIZE}.get(word)


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    is_header, is_date = LINE.str.contains(f"^{HEADER}$"), LINE.str.contains(DATE_LINE)
    context = {"header": pl.when(is_header).then(LINE), "stamp": pl.when(is_date).then(LINE)}
    # With neither dates nor headers, a sample begins where the pids begin again.
    is_bare = pl.col("stamp").is_null() & pl.col("header").is_null()
    pid = pl.when(is_bare).then(LINE).str.extract(f"^{AUX_ROW}").cast(pl.Int64, strict=False)
    begins = is_date | (is_header & pl.col("stamp").is_null()) | (pid <= pid.forward_fill().shift())
    for lines in read_samples(reading, context, begins):
        figures = lines.filter(~is_header & ~is_date).with_columns(pl.col("header").fill_null(_AUX_HEADER))
        rows = split_rows(figures, reading, _choose_pattern)
        events = rows.select(
            *("sample", "stamp"),
            pid=pick(rows, "PID").cast(pl.Int64),
            command=pick(rows, *_COMMANDS),
            rss_bytes=parse_rss(pick(rows, "RSS", "RSZ")),
        )
        # With -L, each thread repeats its process.
        yield events.drop_nulls("rss_bytes").unique(["sample", "pid"], keep="first", maintain_order=True)
