"""memory_profiler's report. Its rows are the lines of code that allocated, weighed in bytes.

    MemoryProfiler.report { work }.pretty_print(to_file: "memory.txt")

    Total allocated: 15.92 MB (50707 objects)
    allocated memory by location
    -----------------------------------
      12.83 MB  /app/lib/orders.rb:29

The string reports at its end quote the application's data, and are never read.
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.pastes import split_remark
from rubyperf_analysis.kinds.profile.reducing import second_report_error
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_AMOUNT = r"(\d{1,15}(?:\.\d+)?)(?: (bytes|[kMGT]?B))?"
_TOTAL = Regex(rf"Total (allocated|retained): +{_AMOUNT} \((\d{{1,15}}) objects\)")
_SECTION = Regex(r"(?:allocated|retained) (?:memory|objects) by (?:gem|file|location|class)")
_ROW = Regex(rf"{_AMOUNT} +(\S.*)")
_STRINGS = Regex(r"(?:Allocated|Retained) String Report")
_SCALES = {"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
_ROWS_FROM = [f"allocated memory by {what}" for what in ("location", "file", "gem", "class")]
_WHOLE_LIST_SHARE = 0.99
"""The report rounds its sizes, so rows that add up to this share of the total are all there."""


def _sniff(head: Head) -> Match:
    is_likely = "allocated" in head.text or "retained" in head.text
    lines = [line.strip()[:200] for line in head.text.split("\n")[:200]] if is_likely else []
    return Match.SURE if any(_TOTAL.fullmatch(line) or _SECTION.fullmatch(line) for line in lines) else Match.NO


def _parse_amount(number: str, unit: str | None) -> int:
    return round(float(number) * _SCALES.get(unit or "", 1))


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    totals, sections = _parse_report(reading)
    chosen = next((title for title in _ROWS_FROM if title in sections["section"]), "")
    rows = sections.filter(section=chosen)
    listed = int(rows["amount"].sum())
    if "weight" not in totals:
        if not chosen:
            cause = "this part of a memory_profiler report has neither its totals nor any allocated memory"
            raise NoEventsError(reading.source.name, cause, "Save the whole report.")
        reading.warn("The report's totals are missing, so shares are of the listed rows alone.", partial=True)
    reading.basis, reading.meta["weight_unit"] = "memory", "bytes"
    reading.meta["notes"] = ["Rows are the bytes that each place allocated, whether or not they were freed again."]
    place = pl.col("entry").str.extract_groups(r"^(.*?)(?::([0-9]{1,9}))?$").struct
    has_files = chosen in _ROWS_FROM[:2]
    yield rows.select(
        name=pl.col("entry").str.replace(r"^.*/([^/]+/)", "$1"),
        file=pl.when(has_files).then(place.field("1")),
        first_line=pl.when(has_files).then(place.field("2")).cast(pl.Int32),
    )
    yield rows.select(self_weight="amount", total_weight="amount").with_row_index("frame")
    yield sections
    weight = max(totals.get("weight", 0), listed)
    yield pl.DataFrame([totals | {"weight": weight, "abridged": int(listed < _WHOLE_LIST_SHARE * weight)}])


def _parse_report(reading: Reading) -> tuple[dict[str, int], pl.DataFrame]:
    totals: dict[str, int] = {}
    seen: list[str] = []
    rows, unused = [], []
    for number, line in reading.numbered_lines():
        text, _ = split_remark(line.strip())
        total = _TOTAL.fullmatch(text)
        if total or _SECTION.fullmatch(text) or _STRINGS.fullmatch(text):
            if (title := total[1] if total else text) in seen:
                raise second_report_error(reading, "memory_profiler", number)
            seen.append(title)
        if total:
            names = ("weight", "objects") if total[1] == "allocated" else ("retained_bytes", "retained_objects")
            totals |= dict(zip(names, (_parse_amount(total[2], total[3]), int(total[4])), strict=True))
        elif seen and (text == seen[-1] or _STRINGS.fullmatch(seen[-1])):
            continue
        elif seen and _SECTION.fullmatch(seen[-1]) and (row := _ROW.fullmatch(text)):
            rows.append((seen[-1], row[3], _parse_amount(row[1], row[2])))
        elif text.strip("-") not in ("", "NO DATA"):
            unused.append((number, line))
    reading.skip(unused)
    return totals, pl.DataFrame(rows, {"section": pl.String, "entry": pl.String, "amount": pl.Int64}, orient="row")


_CAPTURE = 'MemoryProfiler.report { work }.pretty_print(to_file: "memory.txt")'
FORMAT = Format("memory-profiler", "profile", "memory_profiler", _CAPTURE, _sniff, _read)
