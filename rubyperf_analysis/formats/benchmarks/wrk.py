"""wrk's report.

wrk -t2 -c8 -d30s --latency http://127.0.0.1:3000/items > wrk.txt

Latency   503.52us    0.91ms   5.48ms   87.30%          each figure has its own unit
Latency     0.00us    0.00us   0.00us    -nan%          every request timed out
Socket errors: connect 0, read 0, write 0, timeout 4    only when there were some
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import COUNT, NUMBER, UNLABELLED, Measurement, ReportLines
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_TIME = rf"({NUMBER})(us|ms|s|m|h)"
_TARGET = Regex(r"Running \S+ test @ (\S+)")
_LATENCY = Regex(rf"Latency\s++{_TIME}\s++{_TIME}\s++{_TIME}\s++\S+%")
_PERCENTILE = Regex(rf"({NUMBER})%\s++{_TIME}")
_REQUESTS = Regex(rf"({COUNT}) requests in \S+, \S+ read")
_SOCKET_ERRORS = Regex(rf"Socket errors: connect ({COUNT}), read ({COUNT}), write ({COUNT}), timeout ({COUNT})")
_BAD_STATUS = Regex(rf"Non-2xx or 3xx responses: ({COUNT})")
_RATE = Regex(r"Requests/sec:\s++(\d{1,12}\.\d\d)")
_OTHER_FIGURES = Regex(r"\d+ threads and \d+ conn|Thread Stats\s|Req/Sec\s|Latency Distribution|Transfer/sec:")
_TIMED_OUT = "Requests timed out, and wrk leaves those out of its latencies. Raise its --timeout."


def _parse_latency(name: str, latency: re.Match[str]) -> Measurement:
    mean_s, stddev_s, max_s = (shared.parse_seconds(latency[group], latency[group + 1]) for group in (1, 3, 5))
    if not max_s:
        return Measurement(name)
    return Measurement(name, mean_s, stddev_s, grain_s=shared.find_grain(latency[1], latency[2]), max_s=max_s)


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    name, errors = UNLABELLED, 0
    test: Measurement | None = None
    text = ReportLines(reading)
    for line in text:
        if target := _TARGET.fullmatch(line):
            name, test = target[1], None
        elif latency := _LATENCY.fullmatch(line):
            test, errors = _parse_latency(name, latency), 0
            found.append(test)
        elif test and (percentile := _PERCENTILE.fullmatch(line)):
            # Cut short, "ms" reads as minutes.
            if test.max_s and not (text.may_be_cut and percentile[3] == "m"):
                test.set_percentile(float(percentile[1]), shared.parse_seconds(percentile[2], percentile[3]))
        elif test and (requests := _REQUESTS.fullmatch(line)):
            test.iterations = int(requests[1])
        elif test and (failures := _SOCKET_ERRORS.fullmatch(line) or _BAD_STATUS.fullmatch(line)):
            errors += sum(map(int, failures.groups()))
            if failures.re is _SOCKET_ERRORS.compiled and int(failures[4]):
                reading.warn(_TIMED_OUT, partial=True)
        elif test and (rate := _RATE.fullmatch(line)):
            # Only now is it certain that no line of errors is missing.
            test.per_second, test.errors = float(rate[1]) or None, errors
        elif not _OTHER_FIGURES.match(line):
            continue
        text.use()
    answered = [each for each in found if each.iterations != 0]
    if test is None or len(answered) < len(found) or any(each.errors is None for each in found):
        reading.warn("A test's report is cut, or no request of it was answered.", partial=True)
    way_out = "Check that the server answers, let wrk finish, and save all of its output."
    yield shared.build_batch(answered, reading, "this holds no wrk test with an answered request", way_out)


def _sniff(head: Head) -> Match:
    lines = shared.find_head_lines(head, " test @ ", "Latency")
    return Match.SURE if any(_TARGET.fullmatch(line) or _LATENCY.fullmatch(line) for line in lines) else Match.NO


FORMAT = Format("wrk", "timings", "wrk", "wrk -t2 -c8 -d30s --latency URL > wrk.txt", _sniff, _read)
