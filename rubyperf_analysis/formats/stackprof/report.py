"""The table that the `stackprof` command prints. Pasting loses its column widths:

Mode: cpu(1000)
Samples: 325 (11.68% miss rate)
GC: 72 (22.15%)
TOTAL (pct) SAMPLES (pct) FRAME
114 (35.1%) 97 (29.8%) block in Geminabox::GemListMerge#hash
"""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.pastes import split_remark
from rubyperf_analysis.formats.stackprof.dump import MODES, note_mode, warn_of_missed
from rubyperf_analysis.kinds.profile.reducing import second_report_error
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_PERCENT = r"\( ?(\d{1,9}(?:\.\d+)?|NaN|Inf)%"
_FIELDS = {
    "mode": Regex(rf"Mode: ({'|'.join(MODES)})\((\d{{0,9}})\)"),
    "samples": Regex(rf"Samples: (\d{{1,9}}) {_PERCENT} miss rate\)"),
    "gc": Regex(rf"GC: (\d{{1,9}}) {_PERCENT}\)"),
    "heading": Regex(r"TOTAL \(pct\) SAMPLES \(pct\) FRAME"),
}
_ROW = Regex(rf"(\d{{1,12}}) {_PERCENT}\) (\d{{1,9}}) {_PERCENT}\) (.+)")
_HEADING = Regex(r"TOTAL\s++\(pct\)\s++SAMPLES\s++\(pct\)\s++FRAME")
_SAMPLES = Regex(r"Samples:\s++\d++\s++\([\w.]++%\s++miss\s++rate\)")
_GC_FRAMES = {"(garbage collection)", "(marking)", "(sweeping)"}
_DEFAULT_LIMIT = 30
"""A table of just this many rows was probably cut by the command."""
_WAY_OUT = "Save the whole output of `stackprof FILE.dump`, or name the dump itself."


def sniff(head: Head) -> Match:
    is_text = b"\x04\x08" not in head.data[:2]
    return Match.SURE if is_text and (_HEADING.search(head.text) or _SAMPLES.search(head.text)) else Match.NO


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    fields, rows = _parse(reading)
    if "heading" not in fields and not rows:
        raise reading.error("this stackprof report ends before its table", _WAY_OUT)
    if mode := fields.get("mode"):
        note_mode(reading, mode[1], int(mode[2] or 0) if "samples" in fields else None)
    names = [row[5] for row in rows]
    own = [int(row[3]) for row in rows]
    samples = int(fields["samples"][1]) if "samples" in fields else None
    gc = int(fields["gc"][1]) if "gc" in fields else None
    if samples is not None and max(sum(own), gc or 0) > samples:
        raise reading.error("the rows of this stackprof report hold more samples than its total", _WAY_OUT)
    # A total past 100% betrays the old format, in which any of them may be overcounted.
    is_overcounted = any(float(row[2]) > 100 for row in rows)
    if is_overcounted:
        reading.warn("stackprof before 0.2.11 overcounts totals, and some here pass 100%, so they are left out.")
    sharing = Counter(names)
    totals = [None if is_overcounted or sharing[row[5]] > 1 else int(row[1]) for row in rows]
    counts = {"frame": range(len(rows)), "self_samples": own, "total_samples": totals}
    whole = {"samples": samples, "gc_samples": gc, "abridged": 1}
    if samples is None:
        if not rows or not all(row[index][0].isdigit() for row in rows for index in (2, 4)):
            raise reading.error("this stackprof report has neither its header nor any shares", _WAY_OUT)
        reading.warn("The report's header is missing, so its shares are only as exact as they were printed.")
        whole["weight"] = 1000
        counts["self_weight"] = [round(float(row[4]) * 10) for row in rows]
        counts["total_weight"] = [total and round(float(row[2]) * 10) for row, total in zip(rows, totals, strict=True)]
    else:
        warn_of_missed(reading, float(fields["samples"][2]) / 100)
        frameless_gc = 0 if _GC_FRAMES & set(names) else gc or 0
        whole["abridged"] = int(sum(own) + frameless_gc < samples or len(rows) == _DEFAULT_LIMIT)
    yield pl.DataFrame({"name": names, "file": [None] * len(names)}, schema={"name": pl.String, "file": pl.String})
    yield pl.DataFrame([whole])
    yield pl.DataFrame(counts, schema=dict.fromkeys(counts, pl.Int64))


def _parse(reading: Reading) -> tuple[dict[str, re.Match[str]], list[re.Match[str]]]:
    fields: dict[str, re.Match[str]] = {}
    rows, unused = [], []
    for number, line in reading.numbered_lines():
        text, _ = split_remark(" ".join(line.split()).lstrip("> "))
        if row := _ROW.fullmatch(text):
            rows.append(row)
        elif found := {name: match for name, field in _FIELDS.items() if (match := field.fullmatch(text))}:
            if found.keys() & fields.keys():
                raise second_report_error(reading, "stackprof", number)
            fields |= found
        elif text.strip("="):
            unused.append((number, line))
    reading.skip(unused)
    return fields, rows
