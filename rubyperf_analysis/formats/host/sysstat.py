"""pidstat, mpstat and sar. The banner has the date, and a row has the time at which its interval ended.

pidstat -h -u -r -t -p PID 1 60

Linux 6.1.0 (web1) 	12/25/26 	_x86_64_	(2 CPU)
# Time        UID      TGID       TID    %usr %system  %guest   %wait    %CPU   CPU ...  RSS   %MEM  Command
15:42:24        0     12360         -    2.00    0.00    0.00    0.00    2.00     0 ... 70276   0.28  puma
15:42:24        0         -     12371    2.00    0.00    0.00    1.00    2.00     0 ... 70276   0.28  |__puma srv tp 001
03:42:57 PM     all     44,72     41,21     14,07      0,00      0,00      0,00
Durchschn.:     all     41,87     39,68     17,53      0,17      0,06      0,69
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.host.clock import EPOCH, TIME, Clock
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

_STAMP = rf"(?:{TIME}|{EPOCH})"
PIDSTAT_HEADER = rf"(?:# +Time|{_STAMP}) +(?:(?:UID|USER) +)?(?:PID|TGID) .* Command"
MPSTAT_HEADER = rf"{_STAMP} +CPU +%(?:usr|user) +%nice +%sys +%iowait +%irq "
SAR_HEADER = (
    rf"{_STAMP} +(?:CPU +%(?:usr|user) +%nice +%sys(?:tem)? +%iowait +%steal"
    r"|runq-sz|pswpin/s|pgpgin/s|kb(?:mem|swp)free) "
)

_BANNER = r"^Linux \S+ \((\S*)\)\s+(.+?)\s+_\S+_\s+\(([0-9]+) CPU\)"
# After its time, a header has words alone.
_HEADER = rf"^(?:# +Time|{_STAMP})((?:\s+[%A-Za-z][^\s.,]*){{2,}})$"
_AVERAGE = r"^[^\s0-9#:]+ ?:\s+[0-9A-Za-z%-]"
_USED_WORDS = r"%idle|%CPU|\bRSS\b|runq-sz|pswpin/s|majflt/s|kbmemfree|kbswpused"
_PAGE_BYTES = 4096
"""sar counts swapping in pages, and does not say their size. This is that of x86-64 and most ARM hosts."""
_SHARES = {
    "user_share": ("%usr", "%user"),
    "nice_share": ("%nice",),
    "system_share": ("%sys", "%system"),
    "iowait_share": ("%iowait",),
    "steal_share": ("%steal",),
    "idle_share": ("%idle",),
}


def _choose_pattern(word: str) -> str | None:
    if word.startswith("%") or word.endswith(("/s", "-sz")):
        return f"-?{NUMBER}[%kMG]?"  # With -d, another user's process has -1.00 for its I/O.
    return {"Command": TEXT, "RSS": SIZE, "PID": "[0-9]{1,9}"}.get(word)


def _read_rows(reading: Reading) -> Iterator[pl.DataFrame]:
    is_header = LINE.str.contains(_HEADER) & ~LINE.str.contains(rf"^{_STAMP}\s+LINUX RESTART")
    time = LINE.str.extract(rf"^({_STAMP})\s")
    context = {
        "header": pl.when(is_header).then(LINE.str.extract(_HEADER).str.replace_all(r"\s+", " ")),
        "header_time": pl.when(is_header).then(time.fill_null("")),
        "host": keep_if("^Linux ", LINE.str.extract(_BANNER, 1)),
        "date": keep_if("^Linux ", LINE.str.extract(_BANNER, 2)),
        "cpus": keep_if("^Linux ", LINE.str.extract(_BANNER, 3).cast(pl.Int64, strict=False)),
        "time": pl.when(~is_header).then(time),
        "report": keep_if(_AVERAGE, pl.col("number")),
    }
    for lines in read_samples(reading, context, pl.col("time").ne_missing(pl.col("time").shift())):
        lines = lines.filter(~is_header & ~LINE.str.contains(f"{_BANNER}|{_AVERAGE}|LINUX RESTART"))
        is_used = pl.col("header").str.contains(_USED_WORDS).fill_null(True)
        if lines.filter(~is_used).height:
            reading.warn("Only CPU, memory, the run queue and swapping are read. Other reports were left out.")
        rows = split_rows(lines.filter(is_used), reading, _choose_pattern, prefix=rf"{_STAMP}[ \t]+")
        yield rows.with_columns(
            stamp=pl.concat_str("date", "time", separator=" ", ignore_nulls=True),
            # Without an interval, the one report is of the time since boot, and ends when it begins.
            is_interval=pl.col("time") != pl.col("header_time"),
        )


def _merge_reports(events: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Each report prints a block of its own."""
    return events.group_by("sample", *keys, maintain_order=True).agg(pl.all().drop_nulls().first())


def read_pidstat(reading: Reading) -> Iterator[pl.DataFrame]:
    for rows in _read_rows(reading):
        if ".%CPU" in rows.columns and not rows["is_interval"].all():
            reading.warn("Without an interval, pidstat's CPU figures are averages since boot. They were left out.")
        own_pid = pick(rows, "PID", "TGID").cast(pl.Int64, strict=False).replace(0, None)
        user, system, guest, wait = (
            pl.when("is_interval").then(parse_percent(pick(rows, word)))
            for word in ("%usr", "%system", "%guest", "%wait")
        )
        events = rows.select(
            *("sample", "stamp", "host", "cpus"),
            pid=own_pid.forward_fill(),
            is_thread=own_pid.is_null(),
            command=pick(rows, "Command"),
            # Not %CPU, which -I divides by the number of CPUs and some versions cap at 100.
            cpu_cores=(user + system + guest.fill_null(0)).round(6),
            system_cores=system,
            wait_cores=wait,
            rss_bytes=parse_rss(pick(rows, "RSS")),
            major_faults=pl.when("is_interval").then(parse_number(pick(rows, "majflt/s"))),
        ).drop_nulls("pid")
        # A process's own row has the wait of its main thread alone.
        threads = events.filter("is_thread").drop_nulls("wait_cores")
        waits = threads.group_by("sample", "pid").agg(pl.col("wait_cores").sum())
        processes = _merge_reports(events.filter(~pl.col("is_thread")).drop("is_thread"), "pid")
        yield processes.update(waits, on=["sample", "pid"])


def _read_host(reading: Reading) -> Iterator[pl.DataFrame]:
    for rows in _read_rows(reading):
        rows = rows.filter("is_interval")
        # "all" may be translated. Rows of single CPUs count only where a sample has no other.
        is_one_cpu = pick(rows, "CPU").str.contains("^[0-9]+$").fill_null(False)
        rows = rows.filter(~is_one_cpu | is_one_cpu.all().over("sample", "header"))
        free, buffers, cached = (parse_size(pick(rows, word)) for word in ("kbmemfree", "kbbuffers", "kbcached"))
        figures = {
            **{name: parse_percent(pick(rows, *words)) for name, words in _SHARES.items()},
            "run_queue": parse_number(pick(rows, "runq-sz")),
            "swapping": parse_number(pick(rows, "pswpin/s")) + parse_number(pick(rows, "pswpout/s")),
            "swap_in_bytes": parse_number(pick(rows, "pswpin/s")) * _PAGE_BYTES,
            "swap_out_bytes": parse_number(pick(rows, "pswpout/s")) * _PAGE_BYTES,
            "major_faults": parse_number(pick(rows, "majflt/s")),
            "swap_used_bytes": parse_size(pick(rows, "kbswpused")),
            "free_bytes": pl.coalesce(parse_size(pick(rows, "kbavail")), free + buffers + cached),
        }
        samples = rows.with_columns(**figures).group_by("sample", "report", maintain_order=True)
        yield samples.agg(pl.col("stamp", "host", "cpus").first(), pl.col(*figures).mean())


def read_mpstat(reading: Reading) -> Iterator[pl.DataFrame]:
    return (events.drop("report") for events in _read_host(reading))


def read_sar(reading: Reading) -> Iterator[pl.DataFrame]:
    """From its daily file, sar prints one report after another, and each goes through the same times."""
    if (batches := list(_read_host(reading))) and (events := pl.concat(batches)).height:
        reports = [Clock(reading).place(report) for report in events.partition_by("report", include_key=False)]
        instant = pl.coalesce(pl.col("time").dt.epoch("s"), "clock_s")
        placed = pl.concat(reports).with_columns(
            sample=instant.rank("dense"), clock_s=instant - instant.first() + pl.col("clock_s").first()
        )
        yield _merge_reports(placed)
