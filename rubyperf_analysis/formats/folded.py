"""Reads folded stacks: frames from the root to the leaf, and a count.

rbspy record --format collapsed --file stacks.folded --pid PID
perf script | stackcollapse-perf.pl > stacks.folded

<main> - app.rb:9;block in render - app.rb:5;sleep [c function] - (unknown) 12
puma_srv_tp_001;__xstat64;entry_SYSCALL_64_[k];do_syscall_64_[k] 3
"""

import re
from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.source.reading import FRAMING, Reading
from rubyperf_analysis.source.stream import HEAD_BYTES, Head

_COUNT = r"[0-9]{1,15}(?:\.[0-9]+)?"
# Editors and blogs turn the hyphen into a dash.
_WITH_PLACE = r"^(?P<name>.+?) [-\u2013\u2014] (?P<file>.+?)(?::(?:line )?(?P<line>[0-9]{1,9}))?$"
_NO_FILE = ["(unknown)", "unknown", ""]
# No sampler takes this many samples of the average stack, but a period is usually longer.
_LIKELY_PERIODS = 100_000
_PART_BYTES = 2 * limits.MIB
_LEAST_COUNTED_SHARE, _LEAST_STACKS_SHARE = 0.6, 0.2
"""Most lines end in a count, and some of those have several frames. Other text often ends in a number too."""


def _find_stack_lines(head: Head) -> tuple[list[str], int]:
    """The lines that end in a count, and how many lines there are."""
    lines = head.text.split("\n")[: -1 if len(head.data) == HEAD_BYTES else None][:500]
    lines = [line.strip() for line in lines if not re.match(FRAMING, line[:200]) and not line.startswith("# ")]
    split = ((line, line.rsplit(None, 1)) for line in lines)
    return [line for line, words in split if len(words) == 2 and re.fullmatch(_COUNT, words[1])], len(lines)


def _sniff(head: Head) -> Match:
    if ";" not in head.text and " - " not in head.text:
        return Match.NO
    lines, count = _find_stack_lines(head)
    # A user agent has semicolons too, but with a space after each.
    stacks = [line for line in lines if re.search(r"\S;\S|\.rb:\d+\s+\d+$", line) and " HTTP/" not in line]
    # Most lines end in a count, but for a prompt or two. Many stacks may be of one frame, and have no semicolon.
    if not stacks or len(stacks) < _LEAST_STACKS_SHARE * len(lines) or len(lines) < _LEAST_COUNTED_SHARE * (count - 2):
        return Match.NO
    # Real stacks share their roots.
    roots = {line.partition(";")[0] for line in stacks}
    return Match.SURE if len(roots) <= len(stacks) / 2 else Match.PLAUSIBLE


def _read(reading: Reading) -> Iterator[pl.DataFrame]:
    start, _ = _find_stack_lines(reading.source.head())
    if len(start) > 1 and all(re.search(r" \d+ \d+$", line[-40:]) for line in start):
        raise reading.error("has two counts on a line, as difffolded writes", "Compare the two original files.")
    known = pl.DataFrame(schema={"text": pl.String, "id": pl.UInt32, "line": pl.Int32})
    stacks, samples = 0, 0
    for part in _read_parts(reading):
        lines = _parse_counts(part, reading)
        if lines.is_empty():
            continue
        long = lines.select("number", text=pl.col("stack").str.split(";")).explode("text")
        new = long.select("text").unique(maintain_order=True).join(known, on="text", how="anti", maintain_order="left")
        frames = _parse_frames(new).with_row_index("id", known.height)
        yield frames.select("name", "file")
        known = pl.concat([known, frames.select(known.columns)], rechunk=True)
        long = long.join(known, on="text", maintain_order="left")
        grouped = long.group_by("number", maintain_order=True).agg(stack="id", lines="line")
        has_lines = pl.col("lines").list.max().is_not_null()
        yield grouped.select("stack", pl.when(has_lines).then("lines"), samples=lines["samples"])
        stacks, samples = stacks + lines.height, samples + sum(lines["samples"])
        if samples >= 2**62:
            raise reading.error("has counts too large to add up", "The file is damaged: make it again.")
    if not stacks:
        raise NoEventsError(reading.source.name, "holds no stacks", "Each line must read like `main;work 12`.")
    if samples / stacks > _LIKELY_PERIODS:
        reading.warn(
            "The counts look like summed periods, as stackcollapse-perf writes them, not like samples. "
            "The shares are right; for counts and times, name the output of `perf script` itself."
        )


def _read_parts(reading: Reading) -> Iterator[pl.DataFrame]:
    """Split into frames, a batch takes many times its size."""
    for batch in reading.lines():
        parts = int(batch.frame["line"].str.len_bytes().sum()) // _PART_BYTES + 1
        yield from batch.frame.iter_slices(batch.frame.height // parts + 1)


def _parse_counts(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    text = pl.col("line").str.strip_chars()
    count = text.str.extract(rf"\s({_COUNT})$")
    is_framing = text.str.contains(FRAMING) | text.str.starts_with("# ")
    lines = lines.with_columns(
        stack=text.str.strip_suffix(count).str.strip_chars(), count=pl.when(~is_framing).then(count.cast(pl.Float64))
    )
    reading.skip(lines.filter(pl.col("count").is_null()))
    lines = lines.drop_nulls("count").with_columns(samples=pl.col("count").round().cast(pl.Int64))
    if (lines["count"] != lines["samples"]).any():
        reading.warn("Some counts have fractions and were rounded. To keep them, scale the counts to whole numbers.")
    if (lines["stack"].str.count_matches(";", literal=True) >= limits.STACK_FRAMES).any():
        raise too_deep_error(reading)
    return lines


def _parse_frames(texts: pl.DataFrame) -> pl.DataFrame:
    """Take rbspy's file and line, and stackcollapse's marks for kernel, JIT, inlined and waker, out of names."""
    text = pl.col("text").str.strip_chars()
    place = text.str.extract_groups(_WITH_PLACE).struct
    name, file, line = (place.field(field) for field in ("name", "file", "line"))
    # `operator - (int)` is no place.
    has_place = line.is_not_null() | file.is_in(_NO_FILE) | file.str.contains(r"\.\w+$|^<.*>$")
    plain = text.str.replace(r"_\[[kjiw]\]$", "")
    return texts.with_columns(
        name=pl.when(has_place).then(name).when(plain != "").then(plain).otherwise(pl.lit("[unknown]")),
        file=pl.when(has_place & ~file.is_in(_NO_FILE))
        .then(file)
        .when(text.str.ends_with("_[k]"))
        .then(pl.lit("[kernel]")),
        line=line.cast(pl.Int32),
    )


_CAPTURE = "rbspy record --format collapsed --file stacks.folded --pid PID"
FORMAT = Format("folded", "profile", "folded stacks", _CAPTURE, _sniff, _read)
