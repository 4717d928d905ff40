"""ApacheBench: its report, the percentiles of `-e`, and the requests of `-g`.

ab -n 1000 -c 4 -l -e percentiles.csv -g requests.tsv http://127.0.0.1:3000/items > ab.txt

Failed requests:        10                              counts bodies that differ in length from the first
   (Connect: 0, Receive: 0, Length: 10, Exceptions: 0)
Time per request:       10.956 [ms] (mean)              the latency
Time per request:       2.739 [ms] (mean, across all concurrent requests)          1 / throughput

starttime	seconds	ctime	dtime	ttime	wait          -g has a line for each request, quickest first
Fri Dec 25 05:29:18 2026	1798176558	0	5	5	5
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import COUNT, NUMBER, UNLABELLED, Measurement, ReportLines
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

_UNNAMED_URL = "(ab)"
"""Stands for the URL, which the file does not name."""
_GAP = r'[\s,;"]+'
_REQUESTS_HEADER = rf'^[\s"]*{_GAP.join(("starttime", "seconds", "ctime", "dtime", "ttime", "wait"))}[\s"]*$'
_MS = r"-?[0-9]{1,9}"
_REQUEST = (
    rf"\b(?P<start>[0-9]{{9,10}}){_GAP}(?P<connect>{_MS}){_GAP}{_MS}"
    rf'{_GAP}(?P<total>[0-9]{{1,9}}){_GAP}(?P<wait>{_MS})"?\s*$'
)


@dataclass
class _Report:
    figures: dict[str, str] = field(default_factory=dict)
    percentiles: dict[int, str] = field(default_factory=dict)
    max_ms: str = ""


def _build_measurement(report: _Report, reading: Reading) -> Measurement:
    figures = report.figures
    count = {name: int(figures.get(name, 0)) for name in ("complete", "failed", "length", "non_2xx")}
    measurement = Measurement(
        figures.get("path", UNLABELLED),
        mean_s=shared.parse_seconds(figures["mean"], "ms"),
        stddev_s=shared.parse_seconds(figures.get("stddev", "0"), "ms"),
        grain_s=shared.find_grain(figures["mean"], "ms"),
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
        measurement.max_s = shared.parse_seconds(report.max_ms, "ms")
    if 100 in report.percentiles:
        for percent, value in report.percentiles.items():
            measurement.set_percentile(percent, shared.parse_seconds(value, "ms"))
    elif report.percentiles:
        reading.warn("The table of percentiles is cut, and is left out.")
    return measurement


def _read_report(reading: Reading) -> Iterator[pl.DataFrame]:
    reports = [_Report()]
    text = ReportLines(reading)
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
    found = [_build_measurement(report, reading) for report in reports if "mean" in report.figures]
    if len(found) < len(reports):
        reading.warn("A run of ab has no result: it failed, or the output is cut.", partial=True)
    way_out = "ab gives up at the first refused or reset connection: check the URL and the server, and run it again."
    yield shared.build_batch(found, reading, "this holds no result of ab", way_out)


def _read_percentiles(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    text = ReportLines(reading)
    for line in text:
        if _CSV_HEADER.fullmatch(line):
            found.append(Measurement(UNLABELLED))
        elif found and (row := _CSV_ROW.fullmatch(line)) and (not text.may_be_cut or shared.find_grain(row[2]) <= 1e-3):
            found[-1].set_percentile(int(row[1]), shared.parse_seconds(row[2], "ms"))
        else:
            continue
        text.use()
    if any(each.p99_s is None for each in found):
        reading.warn("The highest percentiles are missing, so the file is cut.", partial=True)
    with_median = [each for each in found if each.p50_s is not None]
    yield shared.build_batch(with_median, reading, "this lacks most of ab's percentiles", "Run `ab -e FILE` again.")


def _read_requests(reading: Reading) -> Iterator[pl.DataFrame]:
    requests = 0
    for lines in reading.lines():
        rows = lines.frame.with_columns(pl.col("line").str.extract_groups(_REQUEST).struct.unnest().cast(pl.Int64))
        skipped_before = reading.skipped_lines
        reading.skip(rows.filter(pl.col("total").is_null() & ~pl.col("line").str.contains(_REQUESTS_HEADER)))
        if lines.unterminated and reading.skipped_lines > skipped_before:
            reading.warn("The file is cut. ab sorts it by latency, so the slowest requests are lost.", partial=True)
        further = {f"{name}_s": shared.convert_milliseconds(name) for name in ("connect", "wait") if reading.full}
        batch = rows.drop_nulls("total").select(
            time=((pl.col("start") * 1000 + pl.col("total")) * 1000).cast(pl.Datetime("us", "UTC")),
            uri=pl.lit(_UNNAMED_URL),
            status=pl.lit(None, pl.Int16),
            bytes=pl.lit(None, pl.Int64),
            request_s=shared.convert_milliseconds("total"),
            **further,
        )
        if batch.height:
            requests += batch.height
            yield batch
    if not requests:
        way_out = "Name the file as `ab -g FILE` wrote it, at the end of a run that finished."
        raise NoEventsError(reading.source.name, "this holds no line of a request's times", way_out)


def _sniff_report(head: Head) -> Match:
    lines = shared.find_head_lines(head, _BANNER, "Time per request:")
    found = any(line.startswith(_BANNER) or _FIGURES["mean"].fullmatch(line) for line in lines)
    return Match.SURE if found else Match.NO


def _sniff_percentiles(head: Head) -> Match:
    return (
        Match.SURE if any(map(_CSV_HEADER.fullmatch, shared.find_head_lines(head, "Percentage served"))) else Match.NO
    )


def _sniff_requests(head: Head) -> Match:
    return (
        Match.SURE
        if any(re.match(_REQUESTS_HEADER, line) for line in shared.find_head_lines(head, "starttime"))
        else Match.NO
    )


_RUN = "ab -n 1000 -c 4"
FORMATS = (
    Format("ab", "timings", "ApacheBench", f"{_RUN} -l URL > ab.txt", _sniff_report, _read_report),
    Format(
        "ab-percentiles",
        "timings",
        "ApacheBench percentiles",
        f"{_RUN} -e percentiles.csv URL",
        _sniff_percentiles,
        _read_percentiles,
    ),
    Format(
        "ab-gnuplot", "requests", "ApacheBench requests", f"{_RUN} -g requests.tsv URL", _sniff_requests, _read_requests
    ),
)
