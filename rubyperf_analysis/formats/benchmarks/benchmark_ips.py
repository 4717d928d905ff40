"""benchmark-ips, as it prints and as `x.json!` writes.

    ruby bench.rb > ips.txt

              sort 200     48.334k (± 7.9%) i/s -     51.230k in   1.066248s
    A label of over twenty characters
                          665.951k (±26.7%) i/s    (1.50 μs/i) -    611.048k in   1.013540s
           mysql_sleep      0.9370.0%) i/s -     19.000  in  20.626488s          a paste lost the "(± "

The rate is the mean of the batches' rates. The mean time is 1 / rate, as the tool itself has it.
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.benchmarks import measurements as shared
from rubyperf_analysis.formats.benchmarks.measurements import NUMBER, UNLABELLED, Measurement, ReportLines
from rubyperf_analysis.source.reading import FRAMING, Reading
from rubyperf_analysis.source.stream import Head

_SCALES = {"k": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "Q": 1e15}
_SCALED = rf"{NUMBER}[kMBTQ]?"
_RESULT = Regex(
    r"(?<!\S)(?P<rate>\d{1,12}\.\d{3}[kMBTQ]?|\d{1,12}\.\d(?=\s))\s*+"
    rf"(?:\([^\d\s)]{{0,4}}\s*+)?(?P<percent>{NUMBER}|NaN|Inf)%\)\s*+i/s\s*+(?:\([^()]{{1,30}}/i\)\s*+)?"
    rf"-\s*+(?P<iterations>{_SCALED})(?:\s++in\s++(?P<total>{NUMBER})s?)?$"
)
_WARM_UP = Regex(rf"(?<!\S)(?P<cycles>{_SCALED})\s++i/100ms$")
_CONFIDENCE = Regex(rf"with {NUMBER}% confidence")
_HEADING = Regex(r"(?:Warming up|Calculating) -+|-{20,}|Comparison:|(?:j|truffle)?ruby \d+\.\d.*\]")
_COMPARED = Regex(rf":\s*+{NUMBER} i/s(?:$|\s++- )")
_JSON_OPENING = Regex(r'\[\s*+(?=\{\s*+")')
_UNEVEN_RATIO = 1.25
"""With even batches, total / iterations and 1 / rate agree to a few percent."""


def _parse_scaled(text: str) -> float:
    return float(f"{float(text.rstrip('kMBTQ')) * _SCALES.get(text[-1], 1):.14g}")


def _build_measurement(name: str, rate: float, rate_stddev: float | None, iterations: float | None) -> Measurement:
    return Measurement(
        name,
        mean_s=1 / rate,
        # To first order a time has the same relative spread as its rate.
        stddev_s=rate_stddev / rate / rate if rate_stddev else None,
        iterations=round(iterations) if iterations and 1 <= iterations < 2**62 else None,
        per_second=rate,
    )


def _count_batches(measurement: Measurement, cycles: float | None) -> None:
    """`cycles` is the size of a batch. One batch alone gives no spread."""
    if measurement.iterations and cycles and 1 <= cycles <= measurement.iterations / 1.5:
        measurement.samples = round(measurement.iterations / cycles)


def _finish_batch(found: list[Measurement], reading: Reading) -> pl.DataFrame:
    by_clock = ((each.total_s / each.iterations, each.mean_s) for each in found if each.total_s and each.iterations)
    if any(mean_s and clock_s > _UNEVEN_RATIO * mean_s for clock_s, mean_s in by_clock):
        reading.warn(
            "Some batches were far slower than others. The mean is 1 / rate, as benchmark-ips has it, which plays "
            "slow batches down: total / iterations is over a quarter longer."
        )
    return shared.build_batch(found, reading, "this holds no benchmark-ips result", shared.LET_IT_FINISH)


def _parse_result(name: str, result: re.Match[str]) -> Measurement | None:
    rate, iterations, total_s = (
        _parse_scaled(result["rate"]),
        _parse_scaled(result["iterations"]),
        float(result["total"] or 0),
    )
    if rate:
        percent = float(result["percent"]) if result["percent"][0].isdigit() else 0
        measurement = _build_measurement(name, rate, rate * percent / 100, iterations)
        step = shared.find_grain(result["rate"].rstrip("kMBTQ")) * _SCALES.get(result["rate"][-1], 1)
        measurement.grain_s = step / rate**2
    elif total_s and iterations:  # so slow that the rate was printed as zero
        measurement = _build_measurement(name, iterations / total_s, None, iterations)
    else:
        return None
    measurement.total_s = total_s or None
    return measurement


def _read_text(reading: Reading) -> Iterator[pl.DataFrame]:
    found: list[Measurement] = []
    cycles: dict[str, float] = {}
    section_start = 0
    above: tuple[int, str] | None = None
    text = ReportLines(reading)

    def take_label(figures: re.Match[str]) -> str:
        if label := figures.string[: figures.start()].strip():
            return label
        if above:
            text.use(above[0])
        return above[1] if above else UNLABELLED

    for line in text:
        if (result := _RESULT.search(line)) and (measurement := _parse_result(take_label(result), result)):
            if text.may_be_cut and result["total"] and not line.endswith("s"):
                measurement.total_s = None
            if text.may_be_cut and not result["total"] and _is_cut(measurement, found):
                reading.warn("The last line seems cut, so its iterations are left out.")
                measurement.iterations = None
            _count_batches(measurement, cycles.pop(measurement.name, None))
            found.append(text.note(measurement))
        elif warm_up := _WARM_UP.search(line):
            cycles[take_label(warm_up)] = _parse_scaled(warm_up["cycles"])
        elif _CONFIDENCE.fullmatch(line):
            # With `stats: :bootstrap`, the ± is a confidence interval and no standard deviation.
            for each in found[section_start:]:
                each.stddev_s = None
        elif _HEADING.fullmatch(line):
            section_start = len(found)
        elif not _COMPARED.search(line):
            above = None if re.match(FRAMING, line) else (text.number, line)
            continue
        text.use()
        above = None
    if found and cycles.keys() - {UNLABELLED}:
        reading.warn("A benchmark was warmed up but has no result, so the output is cut or damaged.", partial=True)
    yield _finish_batch(found, reading)


def _is_cut(last: Measurement, earlier: list[Measurement]) -> bool:
    """Old versions end a line with the iterations. A count short of a second's worth has lost digits or its suffix."""
    return any(each.total_s for each in earlier[-1:]) or (last.iterations or 0) < 0.9 * (last.per_second or 0)


def _read_json(reading: Reading) -> Iterator[pl.DataFrame]:
    found = []
    for entry in shared.read_json_entries(reading, _JSON_OPENING):
        number = {key: shared.check_number(value) for key, value in entry.items()}
        if not (rate := number.get("ips") or number.get("central_tendency")):
            reading.warn("A result has no rate, and is left out.", partial=True)
            continue
        name = shared.clean_name(entry.get("name"))
        measurement = _build_measurement(
            name, rate, number.get("stddev") or number.get("error"), number.get("iterations")
        )
        measurement.total_s = (number.get("microseconds") or 0) / 1e6 or None
        _count_batches(measurement, number.get("cycles"))
        found.append(measurement)
    yield _finish_batch(found, reading)


def sniff_text(head: Head) -> Match:
    """Never sure, because this is a program's own output, which a tracer's table may follow."""
    lines = shared.find_head_lines(head, "i/s", "i/100ms")
    return Match.PLAUSIBLE if any(_RESULT.search(line) or _WARM_UP.search(line) for line in lines) else Match.NO


def _sniff_json(head: Head) -> Match:
    return shared.sniff_json(head.text[:4096], _JSON_OPENING, "name", "ips", "stddev")


_WRITE_JSON = 'Benchmark.ips { |x| x.report("name") { work }; x.json!("ips.json") }'
FORMATS = (
    Format("benchmark-ips", "timings", "benchmark-ips", "ruby bench.rb > ips.txt", sniff_text, _read_text),
    Format("benchmark-ips-json", "timings", "benchmark-ips JSON", _WRITE_JSON, _sniff_json, _read_json),
)
