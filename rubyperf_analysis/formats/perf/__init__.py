"""Linux perf: the samples of `perf script`, and the shares of `perf report` and `perf top`."""

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.perf import layout, report, script

_RECORD = "perf record -F 999 -g -p PID -- sleep 30; perf script > perf.txt"
FORMATS = (
    Format("perf", "profile", "perf script", _RECORD, layout.sniff, script.read),
    Format("perf-report", "profile", "perf report", "perf report --stdio -g > report.txt", report.sniff, report.read),
)
