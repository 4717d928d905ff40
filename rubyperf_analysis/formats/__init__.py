"""Every format that is read. Only this package knows formats; later code knows kinds."""

from rubyperf_analysis.formats import (
    ab,
    ab_gnuplot,
    benchmark_ips,
    folded,
    gvl_tracing,
    hyperfine,
    jmeter,
    ltrace,
    nginx,
    perf,
    rack_lineprof,
    ruby_benchmark,
    shell_time,
    strace,
    wrk,
)
from rubyperf_analysis.formats.base import Format

FORMATS: tuple[Format, ...] = (
    gvl_tracing.FORMAT,
    ltrace.FORMAT,
    strace.FORMAT,
    nginx.FORMAT,
    perf.PERF,
    perf.PERF_REPORT,
    folded.FOLDED,
    benchmark_ips.TEXT,
    benchmark_ips.JSON,
    ruby_benchmark.FORMAT,
    shell_time.FORMAT,
    hyperfine.TEXT,
    hyperfine.JSON,
    rack_lineprof.FORMAT,
    wrk.FORMAT,
    ab.REPORT,
    ab.PERCENTILES,
    ab_gnuplot.FORMAT,
    jmeter.FORMAT,
)
