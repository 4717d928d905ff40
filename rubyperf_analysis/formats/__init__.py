"""Every format that is read. Only this package knows formats; later code knows kinds."""

from functools import cache

from rubyperf_analysis.formats.base import Format


@cache
def list_formats() -> tuple[Format, ...]:
    """They are imported here because a log of requests is recognised without them, which saves it 0.05 s."""
    from rubyperf_analysis.formats import (
        ab,
        ab_gnuplot,
        benchmark_ips,
        databases,
        folded,
        gvl_tracing,
        host,
        hyperfine,
        jmeter,
        ltrace,
        memory_profiler,
        messages,
        perf,
        rack_lineprof,
        ruby_benchmark,
        ruby_prof,
        shell_time,
        stackprof,
        strace,
        streams,
        vernier,
        wrk,
    )

    return (
        gvl_tracing.FORMAT,
        ltrace.FORMAT,
        strace.FORMAT,
        perf.PERF,
        perf.PERF_REPORT,
        folded.FOLDED,
        stackprof.DUMP,
        stackprof.REPORT,
        vernier.FORMAT,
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
        *streams.FORMATS.values(),
        *host.FORMATS,
        *databases.FORMATS,
        *ruby_prof.FORMATS,
        memory_profiler.FORMAT,
        messages.FORMAT,
    )
