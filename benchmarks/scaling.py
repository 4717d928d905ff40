"""How time and memory grow with synthetic input. Usage: python benchmarks/scaling.py [WORD]

WORD keeps to the rows whose name holds it. It needs 3 GB of temporary space.
"""

import gzip
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import inputs
from measure import RUBYPERF, run

MILLION = 1_000_000

CASES: dict[str, Callable[[int], Iterator[str]]] = {
    "nginx, 1M lines": lambda scale: inputs.access_log("combined", MILLION * scale),
    "nginx, 1M lines, gzip": lambda scale: inputs.access_log("combined", MILLION * scale),
    "nginx, 1M lines, every path different": lambda scale: inputs.access_log(
        "combined", MILLION * scale, distinct=True
    ),
    "nginx, 1M lines, one odd line in 100": lambda scale: inputs.access_log("combined", MILLION * scale, odd=True),
    "nginx, 1M lines, LTSV": lambda scale: inputs.access_log("ltsv", MILLION * scale),
    "nginx, 1M lines, JSON": lambda scale: inputs.access_log("json", MILLION * scale),
    "gvl-tracing, 3.6M events": lambda scale: inputs.gvl_trace(600_000 * scale),
    "gvl-tracing, 100 threads": lambda scale: inputs.gvl_trace(300_000, threads=100 * scale),
    "perf script, 286 MB": lambda scale: inputs.repeated(
        "perf/story/ruby-2.4.1-tz-unset-dwarf-script.txt.gz", 286 * scale
    ),
    "strace, 208 MB": lambda scale: inputs.repeated("strace/raw-follow-tt-durations.txt.gz", 208 * scale),
    "compare, 1,000 endpoints": lambda scale: inputs.access_log("combined", 50_000 * scale, endpoints=1000 * scale),
}


def measured(name: str, scale: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "input")
        if name.endswith("gzip"):
            with gzip.open(path, "wt", compresslevel=1) as file:
                file.writelines(CASES[name](scale))
        else:
            inputs.written(path, CASES[name](scale))
        if name.startswith("compare"):
            other = inputs.written(
                Path(scratch, "other"), (line for line in CASES[name](scale) if "page=7" not in line)
            )
            result = run(RUBYPERF, "compare", path, other)
        else:
            result = run(RUBYPERF, "summarize", path)
    return f"{result.wall_s:.1f} | {result.peak_mb:.0f}"


def main() -> None:
    print("| Input | Wall s | Peak MB | Ten times that: wall s | Peak MB |\n|---|--:|--:|--:|--:|")
    for name in (each for each in CASES if "".join(sys.argv[1:]) in each):
        print(f"| {name} | {measured(name, 1)} | {measured(name, 10)} |", flush=True)


if __name__ == "__main__":
    main()
