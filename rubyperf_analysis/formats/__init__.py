"""Every format that is read. Only this package knows formats; later code knows kinds."""

from functools import cache

from rubyperf_analysis.formats.base import Format


@cache
def list_formats() -> tuple[Format, ...]:
    """They are imported here because a log of requests is recognised without them, which saves it 0.05 s."""
    from rubyperf_analysis.formats import (
        benchmarks,
        databases,
        folded,
        gvl_tracing,
        host,
        memory_profiler,
        messages,
        perf,
        ruby_prof,
        stackprof,
        streams,
        tracers,
        vernier,
    )

    return (
        gvl_tracing.FORMAT,
        *tracers.FORMATS,
        *perf.FORMATS,
        folded.FORMAT,
        *stackprof.FORMATS,
        vernier.FORMAT,
        *benchmarks.FORMATS,
        *streams.FORMATS.values(),
        *host.FORMATS,
        *databases.FORMATS,
        *ruby_prof.FORMATS,
        memory_profiler.FORMAT,
        messages.FORMAT,
    )
