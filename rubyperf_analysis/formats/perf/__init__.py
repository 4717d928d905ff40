"""Linux perf: the samples of `perf script`, and the shares of `perf report` and `perf top`."""

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.perf import lines, report, script

PERF = Format(
    name="perf",
    kind="profile",
    title="perf script",
    capture="perf record -F 999 -g -p PID -- sleep 30; perf script > perf.txt",
    sniff=lines.sniff,
    read=script.read,
)

PERF_REPORT = Format(
    name="perf-report",
    kind="profile",
    title="perf report",
    capture="perf report --stdio -g > report.txt",
    sniff=report.sniff,
    read=report.read,
)
