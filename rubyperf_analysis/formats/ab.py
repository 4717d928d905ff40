"""ApacheBench: its report, and the percentiles of `-e`.

ab -n 1000 -c 4 -l -e percentiles.csv http://127.0.0.1:3000/items > ab.txt

Failed requests:        10                              counts bodies that differ in length from the first
   (Connect: 0, Receive: 0, Length: 10, Exceptions: 0)
Time per request:       10.956 [ms] (mean)              the latency
Time per request:       2.739 [ms] (mean, across all concurrent requests)          1 / throughput
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats import measurements as shared
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.measurements import COUNT, NUMBER, UNLABELLED, Measurement, Text
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_BANNER = "This is ApacheBench"
_FIGURES = {
    name: Regex(pattern)
    for name, pattern in {
        "path": r"Document Path:\s++(.+)",
        "complete": rf"Complete requests:\s++({COUNT})",
        "failed": rf"Failed requests:\s++({COUNT})",
        "length": rf"\(Connect: \d+, (?:Receive: \d+, )?Length: ({COUNT}), Exceptions: \d+\)",
        "non_2xx": rf"Non-2xx responses:\s++({COUNT})",
        "rate": rf"Requests per second:\s++({NUMBER}) \[#/sec\] \(mean\)",
        "mean": rf"Time per request:\s++({NUMBER}) \[ms\] \(mean\)",
        "stddev": rf"Total:\s++\d++\s++\d++\s++({NUMBER})\s++\d++\s++\d++",
    }.items()
}
_PERCENTILE = Regex(rf"(\d\d)%\s++({COUNT})|(100)%\s++({COUNT}) \(longest request\)")
_TOTAL_MAX = Regex(rf"Total:(?:\s++{NUMBER}){{2}}(?:\s++{NUMBER}\s++{NUMBER})?\s++({COUNT})")
_OTHER_LINES = Regex(
    rf"{_BANNER}|Copyright \d|Licensed to |Benchmarking \S+ |(?:Completed|Finished) \d+ requests|\.*done$"
    r"|(?:Server \w+|Server Temp Key|SSL/TLS Protocol|TLS Server Name|Document Length|Concurrency Level|Write errors"
    r"|Time taken for tests|Keep-Alive requests|Total transferred|Total body sent|Total PUT|Total POSTed"
    r"|HTML transferred|Transfer rate|Connect|Processing|Waiting|Total):"
    r"|Time per request:.*across all|Connection Times|min\s+(?:mean|avg)|Percentage of the requests|\S+ kb/s "
    r"|(?:WARNING|ERROR): The median and mean|These results are|deviation apart\."
)
_CSV_HEADER = Regex(r'"?Percentage served"?[,;\t]"?Time in ms"?')
_CSV_ROW = Regex(r'"?(\d{1,3})"?[,;\t]"?(\d{1,12}(?:[.,]\d{1,6})?)"?')


@dataclass
class _Report:
    figures: dict[str, str] = field(default_factory=dict)
    percentiles: dict[int, str] = field(default_factory=dict)
    max_ms: str = ""


def _measurement(report: _Report, reading: Reading) -> Measurement:
    figures = report.figures
    count = {name: int(figures.get(name, 0)) for name in ("complete", "failed", "length", "non_2xx")}
    measurement = Measurement(
        figures.get("path", UNLABELLED),
        mean_s=shared.seconds(figures["mean"], "ms"),
        stddev_s=shared.seconds(figures.get("stddev", "0"), "ms"),
        grain_s=shared.grain(figures["mean"], "ms"),
        iterations=count["complete"] or None,
        per_second=float(figures.get("rate", 0)) or None,
    )
    if "failed" in figures:
        # The counts overlap, and one broken connection can fail in several ways.
        errors = max(count["failed"] - count["length"], count["non_2xx"])
        measurement.errors = min(errors, count["complete"] or errors)
    if count["length"] > count["non_2xx"]:
        reading.warn(
            f"ab failed {units.counted(count['length'], 'response')} for differing in length from the first. Dynamic "
            "pages do, so these are not counted as errors; but so do responses that were cut off."
        )
    # No maximum is below the mean, unless the end of the file took its last digits.
    if report.max_ms and float(report.max_ms) + 1 >= float(figures["mean"]):
        measurement.max_s = shared.seconds(report.max_ms, "ms")
    if 100 in report.percentiles:
        for percent, value in report.percentiles.items():
            measurement.set_percentile(percent, shared.seconds(value, "ms"))
    elif report.percentiles:
        reading.warn("The table of percentiles is cut, and is left out.")
    return measurement


def _read_report(reading: Reading) -> Iterator[pl.DataFrame]:
    reports = [_Report()]
    text = Text(reading)
    for line in text:
        figure = next(((name, hit[1]) for name, each in _FIGURES.items() if (hit := each.fullmatch(line))), None)
        if line.startswith(_BANNER) or (figure and figure[0] in reports[-1].figures):
            reports.append(_Report())
        if longest := _TOTAL_MAX.fullmatch(line):
            reports[-1].max_ms = longest[1]
        if figure:
            reports[-1].figures[figure[0]] = figure[1]
        elif percentile := _PERCENTILE.fullmatch(line):
            reports[-1].percentiles[int(percentile[1] or percentile[3])] = percentile[2] or percentile[4]
        elif not _OTHER_LINES.match(line):
            continue
        text.use()
    if reports[0] == _Report():
        del reports[0]
    found = [_measurement(report, reading) for report in reports if "mean" in report.figures]
    if len(found) < len(reports):
        reading.warn("A run of ab has no result: it failed, or the output is cut.", partial=True)
    way_out = "ab gives up at the first refused or reset connection: check the URL and the server, and run it again."
    yield shared.as_batch(found, reading, "this holds no result of ab", way_out)


def _read_percentiles(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    text = Text(reading)
    for line in text:
        if _CSV_HEADER.fullmatch(line):
            found.append(Measurement(UNLABELLED))
        elif found and (row := _CSV_ROW.fullmatch(line)) and (not text.may_be_cut or shared.grain(row[2]) <= 1e-3):
            found[-1].set_percentile(int(row[1]), shared.seconds(row[2], "ms"))
        else:
            continue
        text.use()
    if any(each.p99_s is None for each in found):
        reading.warn("The highest percentiles are missing, so the file is cut.", partial=True)
    with_median = [each for each in found if each.p50_s is not None]
    yield shared.as_batch(with_median, reading, "this lacks most of ab's percentiles", "Run `ab -e FILE` again.")


def _sniff_report(head: Head) -> Match:
    lines = shared.head_lines(head, _BANNER, "Time per request:")
    found = any(line.startswith(_BANNER) or _FIGURES["mean"].fullmatch(line) for line in lines)
    return Match.SURE if found else Match.NO


def _sniff_percentiles(head: Head) -> Match:
    return Match.SURE if any(map(_CSV_HEADER.fullmatch, shared.head_lines(head, "Percentage served"))) else Match.NO


REPORT = Format("ab", "timings", "ApacheBench", "ab -n 1000 -c 4 -l URL > ab.txt", _sniff_report, _read_report)
PERCENTILES = Format(
    "ab-percentiles",
    "timings",
    "ApacheBench percentiles",
    "ab -n 1000 -c 4 -e percentiles.csv URL",
    _sniff_percentiles,
    _read_percentiles,
)
