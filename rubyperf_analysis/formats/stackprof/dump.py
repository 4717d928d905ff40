"""stackprof's dumps: the hash that `StackProf.results` returns, as Marshal or JSON.

stackprof-remote saves an array of those. In JSON, the keys that are ids or lines have become strings.
"""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, groupby, islice
from typing import Any, NamedTuple, TypeGuard

import orjson
import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.json_document import json_text, parsed
from rubyperf_analysis.formats.marshal import MAGIC, CutShort, Integers, MarshalError, Runs, load_all
from rubyperf_analysis.formats.stackprof import modes
from rubyperf_analysis.kinds.profile.tables import split_at
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_WAY_OUT = "Copy it again in binary mode, or capture again and let the process finish writing it."

_RUN_KEYS = ("raw", "raw_lines")
_JSON_RUNS = Regex(rb'"(?:raw|raw_lines)"\s*+:\s*+(\[[\d,\s-]*+\])')
_JSON_MODE = Regex(r'"mode"\s*+:\s*+"(?:cpu|wall|object|custom)"')
_JSON_COUNTS = Regex(r'"(?:gc|missed)_samples"\s*+:')
_JSON_FRAMES = Regex(r'"frames"\s*+:\s*+\{\s*+"\w++"\s*+:\s*+\{')
_SLICE_BYTES = 256 * 1024

_NAMELESS = "(unnamed)"
_LARGEST_COUNT = 1 << 36
_LARGEST_LINE = 1 << 31

_GC_FRAME = 0
_BATCH_STACKS = 4000
_DEEPEST_KEPT = 2048
_MOST_MISSED_FOR_TIME = 0.05
"""With a larger share of missed samples, samples times the interval would understate the time."""
_NO_SUCH_FRAME = "a stack names a frame or a line that does not exist"

_Numbered = tuple["_Results", dict[Any, int]]
"""A profile, and the id that each of its frames has in the batches."""


def sniff(head: Head) -> Match:
    if head.data.startswith(MAGIC):
        return Match.SURE if b"mode" in head.data or b"frames" in head.data else Match.PLAUSIBLE
    has_mode = _JSON_MODE.search(head.text)
    # With its keys sorted, the mode can lie beyond the head.
    if (has_mode and _JSON_COUNTS.search(head.text)) or (_JSON_FRAMES.search(head.text) and '_samples"' in head.text):
        return Match.SURE
    return Match.PLAUSIBLE if has_mode and len(head.text) < 200 else Match.NO


def _damage_error(reading: Reading, cause: str) -> CaptureError:
    return reading.error(f"the stackprof dump is damaged: {cause}", _WAY_OUT)


def _load_results(reading: Reading) -> list[Any]:
    is_marshal = reading.source.head_bytes(2) == MAGIC
    documents = _load_marshal(reading) if is_marshal else [_load_json(reading)]
    return [each for document in documents for each in (document if isinstance(document, list) else [document])]


def _load_marshal(reading: Reading) -> list[Any]:
    documents: list[Any] = []
    try:
        for document in load_all(reading.source.blocks(), _RUN_KEYS):
            documents.append(document)
    except MarshalError as error:
        if documents:
            reading.warn("What follows the last whole dump is cut or is no dump, and was not read.", partial=True)
        elif isinstance(error, CutShort):
            raise reading.error("the Marshal data is cut short", _WAY_OUT) from None
        else:
            raise reading.error(f"the Marshal data cannot be read: {error}", _WAY_OUT) from None
    return documents


def _load_json(reading: Reading) -> Any:
    """The raw stacks are cut out and read apart: as one list they would take several times the file's size."""
    text = json_text(reading)
    spans = [found.span(1) for found in _JSON_RUNS.finditer(text)]
    ends = [0, *(end for _, end in spans)]
    pieces = [b'%b{"span":%d}' % (text[ends[index] : start], index) for index, (start, _) in enumerate(spans)]
    document = parsed(b"".join([*pieces, text[ends[-1] :]]), reading, _WAY_OUT)
    for results in document if isinstance(document, list) else [document]:
        for key in _RUN_KEYS if isinstance(results, dict) else ():
            match results.get(key):
                case {"span": int(index)} if 0 <= index < len(spans):
                    results[key] = _json_runs(chain.from_iterable(_numbers(text, *spans[index])), reading)
    return document


def _numbers(text: bytes, start: int, end: int) -> Iterator[list[int]]:
    while start < end - 1:
        cut = text.find(b",", start + _SLICE_BYTES, end)
        cut = end - 1 if cut < 0 else cut
        yield orjson.loads(b"[%b]" % text[start + 1 : cut])
        start = cut


def _json_runs(numbers: Iterator[int], reading: Reading) -> Runs:
    runs = Runs(lambda translate: lambda packed: array("q", map(translate, array("q", packed))))
    try:
        for depth in numbers:
            if depth > limits.STACK_FRAMES:
                raise _damage_error(reading, f"a stack is deeper than the limit of {limits.STACK_FRAMES:,} frames")
            packed, count = array("q", islice(numbers, depth)).tobytes(), next(numbers, -1)
            if not 0 <= count < 1 << 31:
                raise _damage_error(reading, "a stack lacks its count")
            runs.add(packed, count)
    except (ValueError, OverflowError, TypeError):
        raise _damage_error(reading, "a stack holds something other than frame ids") from None
    return runs


@dataclass(frozen=True)
class _Frame:
    name: str
    file: str | None
    self_samples: int
    total_samples: int
    edges: dict[Any, Any]
    lines: dict[Any, Any]


@dataclass(frozen=True)
class _Results:
    mode: str
    interval: int | None
    is_old: bool
    """Format 1.1 and before, where GC has no frame, and a total counts each appearance in a stack."""
    samples: int
    gc_samples: int | None
    missed_samples: int | None
    frames: dict[Any, _Frame]
    raw: Runs | None
    raw_lines: Runs | None
    deltas_us: Iterable[int]
    timestamps_us: Iterable[int]


def _is_count(value: Any) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < _LARGEST_COUNT


def _is_line(value: Any) -> TypeGuard[int]:
    return type(value) is int and abs(value) < _LARGEST_LINE


def _as_id(key: Any) -> Any:
    return int(key) if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) <= 20 else key


def _check_results(stored: Any, reading: Reading) -> _Results:
    if not isinstance(stored, dict) or not {"mode", "frames"} & stored.keys():
        raise reading.error("this data is no stackprof profile", "Name the file that StackProf.run wrote to `out:`.")
    if not _is_count(stored.get("samples")) or not isinstance(stored.get("frames"), dict):
        way_out = "Save all of `StackProf.results`, or pass `out:` to StackProf.run."
        raise reading.error("this stackprof profile lacks its samples or its frames", way_out)
    if stored.get("mode") not in modes.MODES:
        raise _damage_error(reading, f"its mode is none of {', '.join(modes.MODES)}")
    for key in ("interval", "gc_samples", "missed_samples"):
        if stored.get(key) is not None and not _is_count(stored[key]):
            raise _damage_error(reading, f"its {key} is no count")
    frames = {_as_id(key): _check_frame(frame, reading) for key, frame in stored["frames"].items()}
    if max(sum(frame.self_samples for frame in frames.values()), stored.get("gc_samples") or 0) > stored["samples"]:
        raise _damage_error(reading, "its parts hold more samples than its total")
    if stored["samples"] * (stored.get("interval") or 1) >= 1 << 52:
        raise _damage_error(reading, "its samples span over a century")
    if stored.get("raw") is not None and not isinstance(stored["raw"], Runs):
        raise _damage_error(reading, "its raw stacks are no list of integers")
    return _Results(
        mode=stored["mode"],
        interval=stored.get("interval") or None,
        is_old=not isinstance(version := stored.get("version"), int | float) or version < 1.2,
        samples=stored["samples"],
        gc_samples=stored.get("gc_samples"),
        missed_samples=stored.get("missed_samples"),
        frames=frames,
        raw=stored.get("raw"),
        raw_lines=stored["raw_lines"] if isinstance(stored.get("raw_lines"), Runs) else None,
        deltas_us=_times(stored.get("raw_timestamp_deltas")),
        timestamps_us=_times(stored.get("raw_sample_timestamps")),
    )


def _check_frame(stored: Any, reading: Reading) -> _Frame:
    if (
        not isinstance(stored, dict)
        or not _is_count(stored.get("samples"))
        or not _is_count(stored.get("total_samples"))
    ):
        raise _damage_error(reading, "a frame lacks its counts")
    name, file, edges, lines = (stored.get(key) for key in ("name", "file", "edges", "lines"))
    return _Frame(
        name=name if name and isinstance(name, str) else _NAMELESS,
        file=file if file and isinstance(file, str) else None,
        self_samples=stored["samples"],
        total_samples=stored["total_samples"],
        edges=edges if isinstance(edges, dict) else {},
        lines=lines if isinstance(lines, dict) else {},
    )


def _times(stored: Any) -> Iterable[int]:
    is_sound = isinstance(stored, Integers) or (isinstance(stored, list) and all(type(each) is int for each in stored))
    return stored if is_sound else ()


class _Run(NamedTuple):
    stack: "array[int]"
    lines: "array[int] | None"
    samples: int
    time_s: float | None


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    profiles = [_check_results(stored, reading) for stored in _load_results(reading) or [None]]
    if len({(profile.mode, profile.interval) for profile in profiles}) > 1:
        raise reading.error("holds profiles of unlike modes or intervals", "Save each in a file of its own.")
    modes.describe(reading, profiles[0].mode, profiles[0].interval)
    with_stacks = any(profile.raw for profile in profiles) and all(each.raw or not each.samples for each in profiles)
    numbers: dict[tuple[str, str | None], int] = {("(garbage collection)", None): _GC_FRAME}
    numbered = [
        (each, {key: numbers.setdefault((frame.name, frame.file), len(numbers)) for key, frame in each.frames.items()})
        for each in profiles
    ]
    yield _table(list(numbers), name=pl.String, file=pl.String)
    yield _totals(profiles, reading)
    # One table for all profiles, since a table costs more than a small profile does.
    if with_stacks:
        runs = (run for profile, ids in numbered for run in _runs(profile, ids, reading))
        for _, alike in groupby(runs, lambda run: run.lines is None):
            while batch := list(islice(alike, _BATCH_STACKS)):
                yield _stacks(batch, reading)
    else:
        yield from _aggregates(numbered, reading)
    yield from _lines([(each, ids) for each, ids in numbered if not (with_stacks and each.raw_lines)])
    if gc := sum(each.gc_samples or 0 for each in profiles if each.is_old):
        # Given the frame that later versions have, so that self samples add up and versions compare.
        own = {"frame": [_GC_FRAME], "self_samples": gc, "total_samples": gc}
        yield pl.DataFrame({"stack": [[_GC_FRAME]], "samples": gc} if with_stacks else own)


def joinable(_: str, data: bytes) -> bytes | None:
    """Dumps may simply follow one another."""
    return data if data.startswith(b"\x04\x08{") else None


def _table(rows: Sequence[Sequence[Any]], **schema: Any) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=schema, orient="row")


def _sum_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


def _totals(profiles: list[_Results], reading: Reading) -> pl.DataFrame:
    samples = sum(profile.samples for profile in profiles)
    missed = _sum_known([profile.missed_samples for profile in profiles])
    miss_rate = missed / (missed + samples) if missed else 0.0
    modes.warn_of_missed(reading, miss_rate)
    time_ns = _sum_known([_time_ns(each) for each in profiles]) if miss_rate < _MOST_MISSED_FOR_TIME else None
    gc = _sum_known([profile.gc_samples for profile in profiles])
    counts = dict.fromkeys(("samples", "gc_samples", "missed_samples", "time_ns"), pl.Int64)
    return _table([(samples, gc, missed, time_ns)], **counts)


def _time_ns(profile: _Results) -> int | None:
    each_us = modes.sample_us(profile.mode, profile.interval, profile.deltas_us)
    return each_us and each_us * profile.samples * 1000


def _aggregates(numbered: list[_Numbered], reading: Reading) -> Iterator[pl.DataFrame]:
    """Totals are unknown where two frames share a row, as a method and its block do: one may call the other."""
    if any(profile.is_old and profile.frames for profile, _ in numbered):
        reading.warn(
            "stackprof before 0.2.11 overcounts totals, so they are left out. Capture with `raw: true` to get them."
        )
    counts, edges = [], []
    for profile, ids in numbered:
        sharing = Counter(ids.values())
        for key, frame in profile.frames.items():
            is_sound = not profile.is_old and sharing[ids[key]] == 1
            counts.append((ids[key], frame.self_samples, frame.total_samples if is_sound else None))
            for callee, samples in frame.edges.items():
                if _as_id(callee) not in ids or not _is_count(samples):
                    raise _damage_error(reading, "a call leads to no frame")
                edges.append((ids[key], ids[_as_id(callee)], samples))
    yield _table(counts, frame=pl.UInt32, self_samples=pl.Int64, total_samples=pl.Int64)
    if edges:
        yield _table(edges, caller=pl.UInt32, callee=pl.UInt32, samples=pl.Int64)


def _lines(numbered: list[_Numbered]) -> Iterator[pl.DataFrame]:
    """stackprof's own counts by line, which are all that there is before 0.2.26. Format 1.0 has only self counts."""
    rows = []
    for profile, ids in numbered:
        for key, frame in profile.frames.items():
            for line, pair in frame.lines.items():
                total, own = pair if isinstance(pair, list) and len(pair) == 2 else (None, pair)
                if _is_line(number := _as_id(line)) and number > 0 and _is_count(own):
                    rows.append((ids[key], number, own, total if _is_count(total) else None))
    if rows:
        yield _table(rows, frame=pl.UInt32, line=pl.Int32, self_samples=pl.Int64, total_samples=pl.Int64)


def _runs(profile: _Results, ids: dict[Any, int], reading: Reading) -> Iterator[_Run]:
    raw, raw_lines = profile.raw, profile.raw_lines
    if not raw:
        return
    if sum(raw.counts) > profile.samples:
        raise _damage_error(reading, "its stacks hold more samples than its total")
    if (lost := sum(frame.self_samples for frame in profile.frames.values()) - sum(raw.counts)) > profile.samples / 100:
        reading.warn(f"The raw stacks lack {lost:,} of the samples, so the rows are too low.", partial=True)
    if raw_lines and raw_lines.counts != raw.counts:
        raw_lines = None
    stacks, lines = list(raw.distinct), list(raw_lines.distinct if raw_lines else ())
    places = zip(raw.order, raw_lines.order if raw_lines else raw.order, strict=True)
    runs: Iterator[tuple[tuple[int, int], int, float | None]]
    if reading.full:
        runs = zip(places, raw.counts, _start_times(profile, raw.counts), strict=True)
    else:
        added: defaultdict[tuple[int, int], int] = defaultdict(int)
        for place, count in zip(places, raw.counts, strict=True):
            added[place] += count
        runs = ((place, added[place], None) for place in sorted(added))

    decode_stack = lru_cache(_BATCH_STACKS)(raw.decoder(ids.__getitem__))
    decode_lines = raw_lines.decoder(int) if raw_lines else None
    try:
        for (stack, of_lines), count, time_s in runs:
            yield _Run(
                decode_stack(stacks[stack]), decode_lines(lines[of_lines]) if decode_lines else None, count, time_s
            )
    except (KeyError, MarshalError):
        raise _damage_error(reading, _NO_SUCH_FRAME) from None


def _stacks(runs: list[_Run], reading: Reading) -> pl.DataFrame:
    lines = [run.lines for run in runs if run.lines is not None]
    if any(len(run.stack) != len(each) for run, each in zip(runs, lines, strict=False)):
        raise _damage_error(reading, "its lines do not match its stacks")
    if any(len(run.stack) == _DEEPEST_KEPT for run in runs):
        reading.warn(f"stackprof cut some stacks at {_DEEPEST_KEPT:,} frames, so the outermost callers are missing.")
    try:
        return pl.DataFrame(
            [
                _lists("stack", [run.stack for run in runs], pl.UInt32()),
                pl.Series("samples", [run.samples for run in runs], pl.Int64),
                pl.Series("time_s", [run.time_s for run in runs], pl.Float64),
                *([_lists("lines", lines, pl.Int32())] if lines else []),
            ]
        )
    except pl.exceptions.InvalidOperationError:
        raise _damage_error(reading, _NO_SUCH_FRAME) from None


def _lists(name: str, lists: "list[array[int]]", dtype: pl.DataType) -> pl.Series:
    """By way of bytes, which Polars takes far faster than nested lists."""
    ends = pl.Series("end", accumulate(map(len, lists)), pl.Int64)
    values = pl.Series(dtype=pl.Int64)
    if ends[-1]:
        flat = pl.Series([b"".join(lists)])
        values = flat.bin.reinterpret(dtype=pl.Array(pl.Int64, ends[-1]), endianness=sys.byteorder).explode()
    return split_at(values.cast(dtype), ends).alias(name)


def _start_times(profile: _Results, counts: Sequence[int]) -> list[float | None]:
    """Seconds from the first sample to each run's first. Deltas omit gaps, so they are not used."""
    stamps = list(profile.timestamps_us)
    if len(stamps) != sum(counts) or 0 in counts:
        return [None] * len(counts)
    return [(stamps[end - count] - stamps[0]) / 1e6 for count, end in zip(counts, accumulate(counts), strict=True)]
