"""Runs a whole process, and takes its wall time, CPU time and peak memory."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

RUBYPERF = Path(sys.executable).with_name("rubyperf")


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


# A child's peak memory starts at its parent's, so a small process stands between.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


def run(*command: object) -> Run:
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        stopwatch = [sys.executable, "-S", "-c", _STOPWATCH, *map(str, command)]
        result = subprocess.run(stopwatch, stdout=output, stderr=subprocess.PIPE, text=True)
        if result.returncode:
            sys.exit(f"failed: {' '.join(map(str, command))}")
        wall_s, cpu_s, peak = map(float, result.stderr.split())
        output.seek(0)
        return Run(wall_s, cpu_s, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, output.read())


def median(runs: list[Run]) -> Run:
    return sorted(runs, key=lambda each: each.wall_s)[len(runs) // 2]
