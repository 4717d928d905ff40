"""`time`, of bash, zsh, GNU, BSD and BusyBox.

{ time ruby work.rb; } 2> time.txt

real	1m1,209s                                                    bash, in a locale with decimal commas
real 0.07                                                       time -p
ruby work.rb  0.00s user 0.01s system 0% cpu 1:02.30 total      zsh; a post may keep only "3.195 total"
0.00user 0.00system 1:01.50elapsed 0%CPU (0avgtext+0avgdata 1560maxresident)k
Elapsed (wall clock) time (h:mm:ss or m:ss): 0:01.12            GNU time -v
0.07 real         0.00 user         0.00 sys                    BSD and macOS
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import benchmark_ips, ruby_benchmark
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import UNLABELLED, Measurement, ReportLines
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head

_LINES_PER_RESULT = 30
"""At most, in a long file that holds nothing else: `time -v` prints 23."""
_SECONDS = r"\d{1,9}[.,]\d{2,6}"
_WITH_UNITS = r"(?:\d{1,6}h ?)?\d{1,6}m ?\d{1,2}(?:[.,]\d{1,6})?s"
_CLOCK = r"\d{1,6}:\d\d(?:[.,]\d\d|:\d\d(?:[.,]\d\d)?)"
_ZSH_TOTAL = rf"(?P<real>{_CLOCK}|\d{{1,2}}[.,]\d{{3}}) total$"
_RESULTS = [
    Regex(pattern)
    for pattern in (
        rf"^real\s++(?P<real>{_WITH_UNITS}|{_SECONDS})$",
        rf"(?<!\S)(?P<user>{_SECONDS})s user\s++(?P<system>{_SECONDS})s system\s++\d++% cpu\s++{_ZSH_TOTAL}",
        rf"^{_ZSH_TOTAL}",
        # The program's last output may lack its line end, and so stand in front.
        rf"(?P<user>{_SECONDS})user (?P<system>{_SECONDS})system (?P<real>{_CLOCK})elapsed",
        rf"^Elapsed \(wall clock\) time \(h:mm:ss or m:ss\): (?P<real>{_CLOCK}|{_WITH_UNITS})$",
        rf"^(?P<real>{_SECONDS}) real\s++(?P<user>{_SECONDS}) user\s++(?P<system>{_SECONDS}) sys$",
    )
]
_ZSH = _RESULTS[1]
_CPU = Regex(rf"(user|sys)\s++({_WITH_UNITS}|{_SECONDS})")
_VERBOSE_CPU = Regex(rf"(User|System) time \(seconds\): ({_SECONDS})")
_VERBOSE_COMMAND = Regex(r'Command being timed: "(.*)"')
_FAILURE = Regex(r"Command (?:exited with non-zero status (\d+)|terminated by signal (\d+))")
_OTHER_FIGURES = Regex(
    r"\d++inputs\+\d++outputs .*|(?:Percent of CPU|Average|Maximum resident|Major|Minor|Voluntary|Involuntary|Swaps"
    r"|File system|Socket messages|Signals delivered|Page size|Exit status)[^:]*: [\d?]+%?"
)


def _parse_clock(text: str) -> float:
    parts = re.findall(r"[\d.,]+", text)
    return round(sum(shared.parse_seconds(part) * 60**place for place, part in enumerate(reversed(parts))), 6)


def _build_measurement(name: str, result: re.Match[str], cpu: dict[str, float]) -> Measurement:
    times = cpu | {key: _parse_clock(value) for key, value in result.groupdict().items()}
    grain_s = shared.find_grain(result["real"].rstrip("s"))
    return shared.time_once(name, times["real"], grain_s, user_s=times.get("user"), system_s=times.get("system"))


def _find_result(line: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(line) for pattern in _RESULTS)), None)


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    name = ""
    cpu: dict[str, float] = {}
    text = ReportLines(reading)
    for line in text:
        if result := _find_result(line):
            name = line[: result.start()].strip() if result.re is _ZSH.compiled else name
            found.append(text.note(_build_measurement(name or UNLABELLED, result, cpu)))
            name, cpu = "", {}
        elif found and (figure := _CPU.fullmatch(line)):
            setattr(found[-1], "user_s" if figure[1] == "user" else "system_s", _parse_clock(figure[2]))
        elif figure := _VERBOSE_CPU.fullmatch(line):
            cpu[figure[1].lower()] = _parse_clock(figure[2])
        elif command := _VERBOSE_COMMAND.fullmatch(line):
            name = command[1]
        elif failure := _FAILURE.fullmatch(line):
            reading.meta["died"] = f"exited with {failure[1]}" if failure[1] else f"was killed by signal {failure[2]}"
            reading.warn("A timed command failed or was killed, so its time may not be that of the whole work.")
        elif not _OTHER_FIGURES.fullmatch(line):
            continue
        text.use()
    way_out = "`time` writes to standard error: capture it with `{ time COMMAND; } 2> time.txt`."
    yield shared.build_batch(found, reading, "this holds no result of `time`", way_out)


def _sniff(head: Head) -> Match:
    """Anything can be timed, so this yields to whatever else the file holds, or may hold beyond a long head."""
    results = sum(1 for line in shared.find_head_lines(head, "real", " total", "lapsed") if _find_result(line[-200:]))
    enough = head.text.count("\n") // _LINES_PER_RESULT if len(head.data) == HEAD_BYTES else 0
    if results <= enough or benchmark_ips.sniff_text(head) or ruby_benchmark.FORMAT.sniff(head):
        return Match.NO
    return Match.PLAUSIBLE


FORMAT = Format("time", "timings", "time", "{ time ruby work.rb; } 2> time.txt", _sniff, _read)
