"""Readings of a host and its processes, from the tools that print one every so often."""

import re
from collections.abc import Callable

from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.host import free, heroku, job_queues, ps, stats, sysstat, top, vmstat
from rubyperf_analysis.formats.host.clock import reader
from rubyperf_analysis.kinds.base import Reader
from rubyperf_analysis.source.stream import Head

_MOST_LEADING_LINES = 60
"""Further down, such a line is more likely a quotation in some log than the start of a capture."""


def _format(
    name: str,
    title: str,
    capture: str,
    read: Reader,
    sure: str,
    plausible: str = "",
) -> Format:
    """`sure` and `plausible` are patterns of how one of the first lines begins."""

    def sniff(head: Head) -> Match:
        lines = [line[:2000].strip() for line in head.text.split("\n", _MOST_LEADING_LINES)[:_MOST_LEADING_LINES]]
        signs = ((Match.SURE, sure), (Match.PLAUSIBLE, plausible))
        return next((match for match, sign in signs if sign and any(re.match(sign, line) for line in lines)), Match.NO)

    return _log_format(name, title, capture, read, sniff)


def _log_format(name: str, title: str, capture: str, read: Reader, sniff: Callable[[Head], Match]) -> Format:
    return Format(name, "series", title, capture, sniff, reader(read, capture))


HEROKU_METRICS = _log_format(
    "heroku-metrics",
    "Heroku's runtime metrics",
    "heroku labs:enable log-runtime-metrics; heroku logs --tail > heroku.log",
    heroku.read,
    heroku.sniff,
)
FORMATS: tuple[Format, ...] = (
    _format("top", "top", "top -b -c -w 200 -d 1 -n 60 > top.txt", top.read, top.SCREEN, f"{top.CPU}|{top.HEADER}"),
    _format("vmstat", "vmstat", "vmstat -t 1 60 > vmstat.txt", vmstat.read, vmstat.HEADER),
    _format(
        "pidstat", "pidstat", "pidstat -h -H -u -r 1 60 > pidstat.txt", sysstat.read_pidstat, sysstat.PIDSTAT_HEADER
    ),
    _format("mpstat", "mpstat", "mpstat 1 60 > mpstat.txt", sysstat.read_mpstat, sysstat.MPSTAT_HEADER),
    _format("sar", "sar", "sar -u -q -r -S -W 1 60 > sar.txt", sysstat.read_sar, sysstat.SAR_HEADER),
    _format("free", "free", "for i in $(seq 60); do date +%s; free; sleep 1; done > free.txt", free.read, free.HEADER),
    _format(
        "ps",
        "ps",
        "for i in $(seq 60); do date +%s; ps -e -o pid,rss,args; sleep 1; done > ps.txt",
        ps.read,
        f"{ps.HEADER}$",
        ps.AUX_ROW,
    ),
    _format(
        "puma-stats",
        "Puma's stats",
        "for i in $(seq 60); do date +%s; pumactl -S tmp/puma.state stats; sleep 1; done > puma-stats.txt",
        stats.read_puma,
        *stats.signs("pool_capacity"),
    ),
    _format(
        "gc-stat",
        "GC.stat",
        "Thread.new { loop { file.puts({time: Time.now.to_f, pid: $$, gc: GC.stat}.to_json); sleep 1 } }",
        stats.read_gc,
        *stats.signs("heap_live_slots"),
    ),
    _log_format(
        "queue-stats",
        "job queue statistics",
        'loop { Sidekiq::Queue.all.each { |q| puts "#{Time.now.to_i} queue=#{q.name} size=#{q.size} '
        'latency=#{q.latency}" }; sleep 5 }',
        job_queues.read,
        job_queues.sniff,
    ),
    HEROKU_METRICS,
)
