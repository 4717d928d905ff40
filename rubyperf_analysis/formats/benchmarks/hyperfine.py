"""hyperfine, as it prints and as `--export-json` writes.

hyperfine --warmup 1 --export-json runs.json 'ruby work.rb'

Benchmark 1: ruby work.rb                                     "Benchmark #1:" in old versions
  Time (mean ± σ):      29.8 ms ±   5.3 ms    [User: 4.6 ms, System: 4.1 ms]
  Range (min … max):    23.6 ms …  39.5 ms    10 runs
  Time (abs ≡):         1.102 s               [User: 0.001 s, System: 0.000 s]          a single run
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import COUNT, NUMBER, UNLABELLED, Measurement, ReportLines
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_TIME = rf"({NUMBER})\s++(ns|[uµμ]s|ms|s)"
_SIGN = r"[^\d\s]{1,8}"
"""± and …, in whatever a wrong encoding has made of them."""
_NAME = Regex(r"Benchmark #?(\d+): (.*)")
_MEAN = Regex(
    rf"Time \((?:mean|abs) [^()]{{1,16}}\):\s++{_TIME}(?:\s++{_SIGN}\s++{_TIME})?"
    rf"\s++\[User: {_TIME}, System: {_TIME}[^\]]*\]"
)
_RANGE = Regex(rf"Range \(min {_SIGN} max\):\s++{_TIME}\s++{_SIGN}\s++{_TIME}(?:\s++({COUNT}) runs)?")
_RANKING = Regex(rf"Summary|.* ran|{NUMBER}(?:\s++{_SIGN}\s++{NUMBER})? times (?:faster|slower) than .*")
_JSON_OPENING = Regex(r'"results"\s*+:\s*+\[\s*+')
_FAILED = "Some runs exited with an error, so their times may not be those of the whole work."
_WARNINGS = {
    "Warning: Ignoring non-zero exit code": _FAILED,
    "Warning: Statistical outliers": "hyperfine saw outliers: something else may have been running.",
    "Warning: The first benchmarking run": "hyperfine saw a slow first run: use --warmup.",
    "Warning: Command took less than": "hyperfine cannot time so short a command through a shell: use --shell=none.",
}
_NO_RESULT = ("this holds no hyperfine result", "Fix what hyperfine reports, let it finish, and save all it writes.")


def _parse_mean(name: str, mean: re.Match[str]) -> Measurement:
    measurement = shared.time_once(name, shared.parse_seconds(mean[1], mean[2]), shared.find_grain(mean[1], mean[2]))
    measurement.user_s, measurement.system_s = (
        shared.parse_seconds(mean[5], mean[6]),
        shared.parse_seconds(mean[7], mean[8]),
    )
    if mean[3]:
        measurement.stddev_s = shared.parse_seconds(mean[3], mean[4])
        measurement.iterations = measurement.total_s = None  # until the next line gives the runs
    return measurement


def _read_text(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    name = ""
    named: set[str] = set()
    text = ReportLines(reading)
    for line in text:
        if heading := _NAME.fullmatch(line):
            # One sitting can hold a command twice, with a parameter or a --prepare that is not printed.
            named = set() if heading[1] == "1" else named
            name = f"{heading[2]} #{heading[1]}" if heading[2] in named else heading[2]
            named.add(name)
        elif mean := _MEAN.fullmatch(line):
            found.append(_parse_mean(name or UNLABELLED, mean))
            name = ""
        elif found and not name and found[-1].iterations is None and (extremes := _RANGE.fullmatch(line)):
            last = found[-1]
            last.max_s = shared.parse_seconds(extremes[3], extremes[4])
            if runs := int(extremes[5] or 0):
                last.iterations, last.samples, last.total_s = runs, runs, round((last.mean_s or 0) * runs, 9)
        elif warning := next((ours for theirs, ours in _WARNINGS.items() if line.startswith(theirs)), None):
            reading.warn(warning)
        elif not _RANKING.fullmatch(line):
            continue
        text.use()
    if name:
        reading.warn("The last command has no result: it failed, or the output is cut.", partial=True)
    yield shared.build_batch(found, reading, *_NO_RESULT)


def _parse_entry(entry: dict[str, Any]) -> Measurement:
    number = {key: shared.check_number(value) for key, value in entry.items()}
    times, codes = (value if isinstance(value := entry.get(key), list) else [] for key in ("times", "exit_codes"))
    known = [time for time in map(shared.check_number, times) if time is not None]
    return Measurement(
        shared.clean_name(entry.get("command")),
        mean_s=number.get("mean"),
        stddev_s=number.get("stddev"),
        samples=len(times) or None,
        iterations=len(times) or None,
        total_s=math.fsum(known) if times and len(known) == len(times) else None,
        p50_s=number.get("median"),
        max_s=number.get("max"),
        errors=sum(code != 0 for code in codes) if codes else None,
        user_s=number.get("user"),
        system_s=number.get("system"),
    )


def _read_json(reading: Reading) -> Iterator[pl.DataFrame]:
    by_command: dict[str, list[tuple[Measurement, str]]] = defaultdict(list)
    for entry in shared.read_json_entries(reading, _JSON_OPENING):
        measurement = _parse_entry(entry)
        if measurement.mean_s is None:
            reading.warn("A result has no mean, and is left out.", partial=True)
            continue
        if measurement.errors:
            reading.warn(_FAILED)
        given = entry.get("parameters")
        pairs = sorted(given.items()) if isinstance(given, dict) else []
        by_command[measurement.name].append((measurement, ", ".join(f"{key} = {value}" for key, value in pairs)))
    for results in by_command.values():
        # A parameter that only --prepare uses leaves different benchmarks with one command.
        if len({parameters for _, parameters in results}) > 1:
            for measurement, parameters in results:
                measurement.name = shared.clean_name(f"{measurement.name} ({parameters})")
    yield shared.build_batch([each for results in by_command.values() for each, _ in results], reading, *_NO_RESULT)


def _sniff_text(head: Head) -> Match:
    return Match.SURE if any(map(_MEAN.fullmatch, shared.find_head_lines(head, "[User: "))) else Match.NO


def _sniff_json(head: Head) -> Match:
    return shared.sniff_json(head.text[:16384], _JSON_OPENING, "command", "mean")


_WRITE_JSON = "hyperfine --warmup 1 --export-json runs.json 'ruby work.rb'"
FORMATS = (
    Format("hyperfine", "timings", "hyperfine", "hyperfine 'ruby work.rb' > runs.txt", _sniff_text, _read_text),
    Format("hyperfine-json", "timings", "hyperfine JSON", _WRITE_JSON, _sniff_json, _read_json),
)
