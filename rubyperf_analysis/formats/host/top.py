"""Screens of procps' top, from batch mode or pasted.

top -b -c -w 200 -d 1 -n 60

top - 15:42:24 up 41 min,  0 user,  load average: 4.97, 7.87, 10.55
%Cpu(s):  0.0 us,  0.0 sy,  0.0 ni,100.0 id,  0.0 wa,  0.0 hi,  0.0 si,  0.0 st
%CPU(s): 48,5 us, 16,9 sy, 33,8 ni,  0,9 id,  0,0 wa,  0,0 hi,  0,0 si,  0,0 st
Cpu(s):  0.3%us,  0.3%sy,  0.0%ni, 99.0%id,  0.0%wa,  0.0%hi,  0.3%si,  0.0%st
13243 root      20   0 2138528   1.2g  17044 S   0.0   5.0   0:04.86 puma
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.lines import (
    LINE,
    NUMBER,
    SIZE,
    TEXT,
    keep_if,
    parse_number,
    parse_percent,
    parse_rss,
    parse_size,
    pick,
    read_samples,
    split_rows,
)
from rubyperf_analysis.source.reading import Reading

SCREEN = r"top - ([0-9]{1,2}:[0-9]{2}:[0-9]{2}) up "
HEADER = r"PID +\S+ +PR +NI +VIRT +RES "
# Translations change the labels of the states, but not their order.
_STATES = rf"\s*({NUMBER})[ %]\w\w,?" * 5 + rf"(?:(?:\s*{NUMBER}[ %]\w\w,?){{2}}\s*({NUMBER})[ %]\w\w)?"
CPU = rf"%?(?:Cpu|CPU)(\(s\)|[0-9]+) *:{_STATES}"

_SHARES = ("user_share", "system_share", "nice_share", "idle_share", "iowait_share", "steal_share")
_IS_HEADER = r"^(?:[A-Z%]\S*\s+)*PID(?:\s+[^\s0-9]+)+$"
_TASKS = r"^[^\s:]+ ?: +[0-9]+ \w+, +([0-9]+) \w+,"
_MEMORY = r"^(?:[KMGTPE]iB [^:]{1,12}|Mem|Swap) ?:"
_COMMANDS = ("COMMAND", "BEFEHL", "COM.", "ORDEN", "COMANDO")
_OF_THREADS = "top -H does not say whose a thread is. Threads that show the same memory count as one process."


def _choose_pattern(word: str) -> str | None:
    return TEXT if word in _COMMANDS else {"PID": "[0-9]{1,9}", "RES": SIZE, "%CPU": NUMBER}.get(word)


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    is_screen, is_header = LINE.str.contains(f"^{SCREEN}"), LINE.str.contains(_IS_HEADER)
    context = {
        "header": pl.when(is_header).then(LINE),
        "stamp": pl.when(is_screen).then(LINE.str.extract(SCREEN)),
        "of_threads": keep_if(_TASKS, LINE.str.starts_with("Threads")),
    }
    owners = pl.DataFrame(schema={"tid": pl.Int64, "pid": pl.Int64})
    is_first = True
    # What is left of `top -b | grep Cpu` has no line to begin a screen.
    begins = is_screen | (pl.col("stamp").is_null() & LINE.str.contains(r"^%?(?:Cpu|CPU)\(s\)"))
    for lines in read_samples(reading, context, begins):
        is_summary = is_screen | is_header | LINE.str.contains(f"^{CPU}|{_TASKS}|{_MEMORY}")
        rows = split_rows(lines.filter(~is_summary), reading, _choose_pattern)
        if rows["of_threads"].any():
            reading.warn(_OF_THREADS)
            owners = pl.concat([owners, _guess_owners(rows)]).unique("tid", keep="first")
        events = pl.concat([_parse_host(lines, reading), _parse_processes(rows, owners)], how="diagonal")
        if is_first and events.height and not lines["is_last"][0]:
            # The first screen covers no full interval.
            is_later = pl.col("sample") > pl.col("sample").min()
            events = events.with_columns(pl.when(is_later).then(pl.col(*_SHARES, "cpu_cores")).name.keep())
        is_first &= events.is_empty()
        yield events


def _parse_host(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    parts = pl.col("cpu").str.extract_groups(CPU).struct.rename_fields(["cpu", *_SHARES]).struct.unnest()
    cpus = lines.select("sample", cpu=LINE.str.extract_all(CPU)).explode("cpu").drop_nulls().with_columns(parts)
    index = pl.col("cpu").cast(pl.Int64, strict=False)
    shares = cpus.group_by("sample").agg(
        parse_percent(pl.col(*_SHARES)).mean(),
        cpus=pl.when((index.max() + 1 == pl.len()) & (pl.len() > 1)).then(pl.len()),
    )
    if (cpus["cpu"] != "(s)").any() and not shares["cpus"].count():
        reading.warn("top -1 drops every second CPU from a narrow screen, so some may be missing. Add -w 200.")
    load = keep_if(f"^{SCREEN}", parse_number(LINE.str.extract(rf": +({NUMBER}),? +{NUMBER},? +{NUMBER}$")))
    screens = lines.group_by("sample").agg(
        pl.col("stamp").last(), run_queue=pl.max_horizontal(load, parse_number(LINE.str.extract(_TASKS))).max()
    )
    events = screens.join(shares, on="sample", how="left").join(_parse_memory(lines), on="sample", how="left")
    return events.filter(pl.any_horizontal(pl.col("stamp", "idle_share").is_not_null()))


def _parse_memory(lines: pl.DataFrame) -> pl.DataFrame:
    """By the English labels. A figure that was too wide ends in `+` in place of its last digits, and is unknown."""

    def parse_amount(row: str, label: str) -> pl.Expr:
        text = keep_if(rf"^(?:.iB )?{row} ?:", LINE.str.extract(rf"({SIZE}) {label}"))
        return parse_size(text + LINE.str.extract("^(.)iB ").fill_null("")).max()

    reclaimable = parse_amount("Mem", "free") + parse_amount("Mem", "buffers") + parse_amount("Swap", "cached")
    figures = {
        "memory_limit_bytes": parse_amount("Mem", "total"),
        "free_bytes": pl.coalesce(parse_amount("Swap", "avail"), reclaimable),
        "swap_used_bytes": parse_amount("Swap", "used"),
    }
    return lines.filter(LINE.str.contains(_MEMORY)).group_by("sample").agg(**figures)


def _guess_owners(threads: pl.DataFrame) -> pl.DataFrame:
    """Memory can change while top reads it, so each thread goes to the process that it matches most often."""
    tid = pick(threads, "PID").cast(pl.Int64)
    memory = [pick(threads, word).alias(word) for word in ("USER", "VIRT", "RES", "SHR")]
    matches = threads.select(tid=tid, pid=tid.min().over("sample", *memory))
    return matches.group_by("tid").agg(pl.col("pid").mode().min())


def _parse_processes(rows: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    events = rows.select(
        *("sample", "stamp"),
        tid=pick(rows, "PID").cast(pl.Int64),
        command=pick(rows, *_COMMANDS),
        cpu_cores=parse_percent(pick(rows, "%CPU")),
        rss_bytes=parse_rss(pick(rows, "RES")),
    )
    if owners.is_empty():
        return events.rename({"tid": "pid"})
    processes = events.join(owners, on="tid").sort("tid").group_by("sample", "pid")
    return processes.agg(pl.col("stamp", "command", "rss_bytes").first(), pl.col("cpu_cores").sum())
