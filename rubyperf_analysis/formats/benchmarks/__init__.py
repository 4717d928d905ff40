"""What benchmarks and load tools print. Most give timings; ab's -g file and JMeter's results list single requests."""

from rubyperf_analysis.formats.benchmarks import (
    ab,
    benchmark_ips,
    hyperfine,
    jmeter,
    rack_lineprof,
    ruby_benchmark,
    shell_time,
    wrk,
)

FORMATS = (
    *benchmark_ips.FORMATS,
    ruby_benchmark.FORMAT,
    shell_time.FORMAT,
    *hyperfine.FORMATS,
    rack_lineprof.FORMAT,
    wrk.FORMAT,
    *ab.FORMATS,
    jmeter.FORMAT,
)
