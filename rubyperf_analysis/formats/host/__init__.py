"""Readings of a host and its processes, from the tools that print one every so often."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.host import free, heroku, job_queues, ps, ruby_stats, sysstat, top, vmstat
from rubyperf_analysis.formats.host.clock import Clock
from rubyperf_analysis.kinds.base import Reader, conform
from rubyperf_analysis.kinds.series.tables import METRICS
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_MOST_LEADING_LINES = 60
"""Further down, such a line is more likely a quotation in some log than the start of a capture."""


def _sniff_lines(sure: str, plausible: str = "") -> Callable[[Head], Match]:
    """By patterns of how one of the first lines begins."""

    def sniff(head: Head) -> Match:
        lines = [line[:2000].strip() for line in head.text.split("\n", _MOST_LEADING_LINES)[:_MOST_LEADING_LINES]]
        signs = ((Match.SURE, sure), (Match.PLAUSIBLE, plausible))
        return next((match for match, sign in signs if sign and any(map(re.compile(sign).match, lines))), Match.NO)

    return sniff


def _read_samples(read: Reader, capture: str, reading: Reading) -> Iterator[pl.DataFrame]:
    """Complete a reader whose events have a rising `sample`, and a `stamp` unless it has placed them itself."""
    clock, samples = Clock(reading), 0
    for batch in read(reading):
        if any(batch[name].count() for name in METRICS if name in batch.columns):
            batch = conform(batch, {"sample": pl.Int64, "pid": pl.Int64}).sort("sample", "pid", maintain_order=True)
            batch = batch.with_columns(sample=pl.col("sample").rle_id().cast(pl.Int64) + samples)
            samples = batch["sample"][-1] + 1
            yield clock.place(batch) if "stamp" in batch.columns else batch
    if not samples:
        cause = "this holds no sample, apart from any averages since boot"
        raise NoEventsError(reading.source.name, cause, f"Capture with `{capture}`.")


_LOOP = "for i in $(seq 60); do date +%s; {}; sleep 1; done > {}.txt"
_CAPTURES = {
    "top": "top -b -c -w 200 -d 1 -n 60 > top.txt",
    "vmstat": "vmstat -t 1 60 > vmstat.txt",
    "pidstat": "pidstat -h -H -u -r 1 60 > pidstat.txt",
    "mpstat": "mpstat 1 60 > mpstat.txt",
    "sar": "sar -u -q -r -S -W 1 60 > sar.txt",
    "free": _LOOP.format("free", "free"),
    "ps": _LOOP.format("ps -e -o pid,rss,args", "ps"),
    "puma-stats": _LOOP.format("pumactl -S tmp/puma.state stats", "puma-stats"),
    "gc-stat": "Thread.new { loop { file.puts({time: Time.now.to_f, pid: $$, gc: GC.stat}.to_json); sleep 1 } }",
    "queue-stats": 'loop { Sidekiq::Queue.all.each { |q| puts "#{Time.now.to_i} queue=#{q.name} size=#{q.size} '
    'latency=#{q.latency}" }; sleep 5 }',
    "heroku-metrics": "heroku labs:enable log-runtime-metrics; heroku logs --tail > heroku.log",
}


def _declare(name: str, read: Reader, sniff: Callable[[Head], Match], title: str = "") -> Format:
    return Format(name, "series", title or name, _CAPTURES[name], sniff, partial(_read_samples, read, _CAPTURES[name]))


HEROKU_METRICS = _declare("heroku-metrics", heroku.read, heroku.sniff, "Heroku's runtime metrics")
FORMATS = (
    _declare("top", top.read, _sniff_lines(top.SCREEN, f"{top.CPU}|{top.HEADER}")),
    _declare("vmstat", vmstat.read, _sniff_lines(vmstat.HEADER)),
    _declare("pidstat", sysstat.read_pidstat, _sniff_lines(sysstat.PIDSTAT_HEADER)),
    _declare("mpstat", sysstat.read_mpstat, _sniff_lines(sysstat.MPSTAT_HEADER)),
    _declare("sar", sysstat.read_sar, _sniff_lines(sysstat.SAR_HEADER)),
    _declare("free", free.read, _sniff_lines(free.HEADER)),
    _declare("ps", ps.read, _sniff_lines(f"{ps.HEADER}$", ps.AUX_ROW)),
    _declare("puma-stats", ruby_stats.read_puma, _sniff_lines(*ruby_stats.PUMA_SIGNS), "Puma's stats"),
    _declare("gc-stat", ruby_stats.read_gc, _sniff_lines(*ruby_stats.GC_SIGNS), "GC.stat"),
    _declare("queue-stats", job_queues.read, job_queues.sniff, "job queue statistics"),
    HEROKU_METRICS,
)
