"""stackprof's dumps: the hash that `StackProf.results` returns, as Marshal or JSON.

stackprof-remote saves an array of those. In JSON, the keys that are ids or lines have become strings.
"""

import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any, TypeGuard

import orjson
import polars as pl

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.json_document import parse_json, read_json_text
from rubyperf_analysis.formats.stackprof import marshal
from rubyperf_analysis.formats.stackprof.marshal import MarshalError, Runs
from rubyperf_analysis.kinds.profile.tables import split_at
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

MODES = ("cpu", "wall", "object", "custom")
_WEIGHT_UNITS = {"cpu": "nominal_us", "wall": "nominal_us", "object": "allocations"}
_NOTES = {
    "wall": "Wall mode counts waiting too, and from stackprof 0.2.23 follows only the thread that started it.",
    "object": "Samples are allocations, not time or bytes. Missed samples only reflect the interval.",
    "custom": "Each sample is one call of StackProf.sample, not a length of time.",
}
_WAY_OUT = "Copy it again in binary mode, or capture again and let the process finish writing it."

_RUN_KEYS = ("raw", "raw_lines")
_JSON_RUNS = Regex(rb'"(?:raw|raw_lines)"\s*+:\s*+(\[[\d,\s-]*+\])')
_JSON_MODE = Regex(r'"mode"\s*+:\s*+"(?:cpu|wall|object|custom)"')
_JSON_COUNTS = Regex(r'"(?:gc|missed)_samples"\s*+:')
_JSON_FRAMES = Regex(r'"frames"\s*+:\s*+\{\s*+"\w++"\s*+:\s*+\{')
_SLICE_BYTES = 256 * 1024

_LARGEST_COUNT, _LARGEST_LINE = 1 << 36, 1 << 31
"""Past these, a sum or a column would overflow."""

_GC_FRAME = 0
_RUN_COLUMNS = {"stack": pl.UInt32, "lines": pl.UInt32, "samples": pl.Int64, "time_s": pl.Float64}
_BATCH_STACKS = 4000
_DEEPEST_KEPT = 2048
"""stackprof cuts stacks here."""
_MOST_MISSED_FOR_TIME = 0.05
"""With a larger share of missed samples, samples times the interval would understate the time."""
_LOST_SHARE = 0.01
"""Raw stacks that lack a smaller share of the samples change no row that matters."""
_WARNED_MISSED_SHARE = 0.2
"""From this share on, what the missed samples hid could be the largest cost."""
_KERNEL_TICKS_US = (1000, 3333, 4000, 10_000)
_TICK_TOLERANCE, _INTERVAL_TOLERANCE = 0.1, 0.25
"""The kernel's ticks are exact and lie close together. A timer's signals come late under load."""
_FEWEST_GAPS, _MOST_GAPS = 10, 1000
"""Between samples, for the median that tells the real interval."""
_NO_SUCH_FRAME = "a stack names a frame or a line that does not exist"

_Numbered = tuple["_Results", dict[Any, int]]
"""A profile, and the id that each of its frames has in the batches."""


def sniff(head: Head) -> Match:
    if head.data.startswith(marshal.MAGIC):
        return Match.SURE if b"mode" in head.data or b"frames" in head.data else Match.PLAUSIBLE
    has_mode = _JSON_MODE.search(head.text)
    # With its keys sorted, the mode can lie beyond the head.
    if (has_mode and _JSON_COUNTS.search(head.text)) or (_JSON_FRAMES.search(head.text) and '_samples"' in head.text):
        return Match.SURE
    # A profile without samples is very short, and may lack those keys.
    return Match.PLAUSIBLE if has_mode and len(head.text) < 200 else Match.NO


def note_mode(reading: Reading, mode: str, interval: int | None) -> None:
    reading.basis = mode
    if interval and mode in _WEIGHT_UNITS:
        reading.meta |= {"weight_per_sample": interval, "weight_unit": _WEIGHT_UNITS[mode]}
    if mode in _NOTES:
        reading.meta["notes"] = [_NOTES[mode]]


def warn_of_missed(reading: Reading, rate: float) -> None:
    if reading.basis in ("cpu", "wall") and rate >= _WARNED_MISSED_SHARE:
        reading.warn(
            f"stackprof missed {units.percent(rate)} of its samples, so blocked time and long C calls are "
            "under-counted. The shares are of the samples that it took."
        )


def _damage_error(reading: Reading, cause: str) -> CaptureError:
    return reading.error(f"the stackprof dump is damaged: {cause}", _WAY_OUT)


def _load_results(reading: Reading) -> list[Any]:
    is_marshal = reading.source.head_bytes(2) == marshal.MAGIC
    documents = _load_marshal(reading) if is_marshal else [_load_json(reading)]
    return [each for document in documents for each in (document if isinstance(document, list) else [document])]


def _load_marshal(reading: Reading) -> list[Any]:
    documents: list[Any] = []
    try:
        for document in marshal.load_all(reading.source.blocks(), _RUN_KEYS):
            documents.append(document)
    except MarshalError as error:
        if documents:
            reading.warn("What follows the last whole dump is cut or is no dump, and was not read.", partial=True)
        elif isinstance(error, marshal.CutShort):
            raise reading.error("the Marshal data is cut short", _WAY_OUT) from None
        else:
            raise reading.error(f"the Marshal data cannot be read: {error}", _WAY_OUT) from None
    return documents


def _load_json(reading: Reading) -> Any:
    """The raw stacks are cut out and read on their own: as one list they would take several times the file's size."""
    text = read_json_text(reading)
    spans = [found.span(1) for found in _JSON_RUNS.finditer(text)]
    ends = [0, *(end for _, end in spans)]
    pieces = [b'%b{"span":%d}' % (text[ends[index] : start], index) for index, (start, _) in enumerate(spans)]
    document = parse_json(b"".join([*pieces, text[ends[-1] :]]), reading, _WAY_OUT)
    for results in document if isinstance(document, list) else [document]:
        for key in _RUN_KEYS if isinstance(results, dict) else ():
            match results.get(key):
                case {"span": int(index)} if 0 <= index < len(spans):
                    results[key] = _collect_json_runs(chain.from_iterable(_parse_numbers(text, *spans[index])), reading)
    return document


def _parse_numbers(text: bytes, start: int, end: int) -> Iterator[list[int]]:
    while start < end - 1:
        cut = text.find(b",", start + _SLICE_BYTES, end)
        cut = end - 1 if cut < 0 else cut
        yield orjson.loads(b"[%b]" % text[start + 1 : cut])
        start = cut


def _collect_json_runs(numbers: Iterator[int], reading: Reading) -> Runs:
    def decode(runs: Iterable[bytes], translate: marshal.Translate) -> list[bytes]:
        return [array("i", map(translate, array("q", packed))).tobytes() for packed in runs]

    runs = Runs(decode)
    try:
        for depth in numbers:
            if depth > limits.STACK_FRAMES:
                raise _damage_error(reading, f"a stack is deeper than the limit of {limits.STACK_FRAMES:,} frames")
            packed, count = array("q", islice(numbers, depth)).tobytes(), next(numbers, -1)
            if not 0 <= count < 1 << 31:
                raise _damage_error(reading, "a stack lacks its count")
            runs.order.append(runs.distinct.setdefault(packed, len(runs.distinct)))
            runs.counts.append(count)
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


def _parse_id(key: Any) -> Any:
    return int(key) if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) <= 20 else key


def _check_results(stored: Any, reading: Reading) -> _Results:
    if not isinstance(stored, dict) or not {"mode", "frames"} & stored.keys():
        raise reading.error("this data is no stackprof profile", "Name the file that StackProf.run wrote to `out:`.")
    if not _is_count(stored.get("samples")) or not isinstance(stored.get("frames"), dict):
        way_out = "Save all of `StackProf.results`, or pass `out:` to StackProf.run."
        raise reading.error("this stackprof profile lacks its samples or its frames", way_out)
    if stored.get("mode") not in MODES:
        raise _damage_error(reading, f"its mode is none of {', '.join(MODES)}")
    for key in ("interval", "gc_samples", "missed_samples"):
        if stored.get(key) is not None and not _is_count(stored[key]):
            raise _damage_error(reading, f"its {key} is no count")
    frames = {_parse_id(key): _check_frame(frame, reading) for key, frame in stored["frames"].items()}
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
        deltas_us=_check_times(stored.get("raw_timestamp_deltas")),
        timestamps_us=_check_times(stored.get("raw_sample_timestamps")),
    )


def _check_frame(stored: Any, reading: Reading) -> _Frame:
    if not isinstance(stored, dict) or not all(_is_count(stored.get(key)) for key in ("samples", "total_samples")):
        raise _damage_error(reading, "a frame lacks its counts")

    def get(key: str, kind: type) -> Any:
        return value if isinstance(value := stored.get(key), kind) else kind()

    name, file = get("name", str) or "(unnamed)", get("file", str) or None
    return _Frame(name, file, stored["samples"], stored["total_samples"], get("edges", dict), get("lines", dict))


def _check_times(stored: Any) -> Iterable[int]:
    is_sound = isinstance(stored, marshal.Integers) or (
        isinstance(stored, list) and all(type(each) is int for each in stored)
    )
    return stored if is_sound else ()


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    profiles = [_check_results(stored, reading) for stored in _load_results(reading) or [None]]
    if len({(profile.mode, profile.interval) for profile in profiles}) > 1:
        raise reading.error("holds profiles of unlike modes or intervals", "Save each in a file of its own.")
    note_mode(reading, profiles[0].mode, profiles[0].interval)
    with_stacks = any(profile.raw for profile in profiles) and all(each.raw or not each.samples for each in profiles)
    numbers: dict[tuple[str, str | None], int] = {("(garbage collection)", None): _GC_FRAME}
    numbered = [
        (each, {key: numbers.setdefault((frame.name, frame.file), len(numbers)) for key, frame in each.frames.items()})
        for each in profiles
    ]
    yield _build_table(list(numbers), name=pl.String, file=pl.String)
    yield _sum_totals(profiles, reading)
    # One table for all profiles, since a table costs more than a small profile does.
    yield from (_decode_stacks if with_stacks else _list_counts)(numbered, reading)
    yield from _list_lines([(each, ids) for each, ids in numbered if not (with_stacks and each.raw_lines)])
    if gc := sum(each.gc_samples or 0 for each in profiles if each.is_old):
        # Given the frame that later versions have, so that self samples add up and versions compare.
        own = {"frame": [_GC_FRAME], "self_samples": gc, "total_samples": gc}
        yield pl.DataFrame({"stack": [[_GC_FRAME]], "samples": gc} if with_stacks else own)


def prepare_joining(_: str, data: bytes) -> bytes | None:
    """Dumps may simply follow one another."""
    return data if data.startswith(b"\x04\x08{") else None


def _build_table(rows: Sequence[Sequence[Any]], **schema: Any) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=schema, orient="row")


def _sum_known(values: list[int | None]) -> int | None:
    return None if None in values else sum(filter(None, values))


def _sum_totals(profiles: list[_Results], reading: Reading) -> pl.DataFrame:
    samples = sum(profile.samples for profile in profiles)
    missed = _sum_known([profile.missed_samples for profile in profiles])
    miss_rate = missed / (missed + samples) if missed else 0.0
    warn_of_missed(reading, miss_rate)
    time_ns = _sum_known(list(map(_measure_time_ns, profiles))) if miss_rate < _MOST_MISSED_FOR_TIME else None
    gc = _sum_known([profile.gc_samples for profile in profiles])
    counts = dict.fromkeys(("samples", "gc_samples", "missed_samples", "time_ns"), pl.Int64)
    return _build_table([(samples, gc, missed, time_ns)], **counts)


def _measure_time_ns(profile: _Results) -> int | None:
    """The time that the samples really stand for, if the gaps between them bear one out.

    The gaps are wall time and include idling, so they are not added up. Their median tells whether the timer kept
    its interval, or could only fire on the kernel's tick, as the CPU timer does.
    """
    gaps, interval = sorted(islice(profile.deltas_us, _MOST_GAPS)), profile.interval
    if profile.mode not in ("cpu", "wall") or not interval or len(gaps) < _FEWEST_GAPS:
        return None
    usual = gaps[len(gaps) // 2]
    for tick in _KERNEL_TICKS_US if profile.mode == "cpu" else ():
        if tick > interval and abs(usual - tick) < _TICK_TOLERANCE * tick:
            return tick * profile.samples * 1000
    return interval * profile.samples * 1000 if abs(usual - interval) < _INTERVAL_TOLERANCE * interval else None


def _list_counts(numbered: list[_Numbered], reading: Reading) -> Iterator[pl.DataFrame]:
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
                if _parse_id(callee) not in ids or not _is_count(samples):
                    raise _damage_error(reading, "a call leads to no frame")
                edges.append((ids[key], ids[_parse_id(callee)], samples))
    yield _build_table(counts, frame=pl.UInt32, self_samples=pl.Int64, total_samples=pl.Int64)
    if edges:
        yield _build_table(edges, caller=pl.UInt32, callee=pl.UInt32, samples=pl.Int64)


def _list_lines(numbered: list[_Numbered]) -> Iterator[pl.DataFrame]:
    """stackprof's own counts by line, which are all that there is before 0.2.26. Format 1.0 has only self counts."""
    rows = []
    for profile, ids in numbered:
        for key, frame in profile.frames.items():
            for line, pair in frame.lines.items():
                total, own = pair if isinstance(pair, list) and len(pair) == 2 else (None, pair)
                if _is_line(number := _parse_id(line)) and number > 0 and _is_count(own):
                    rows.append((ids[key], number, own, total if _is_count(total) else None))
    if rows:
        yield _build_table(rows, frame=pl.UInt32, line=pl.Int32, self_samples=pl.Int64, total_samples=pl.Int64)


def _decode_stacks(numbered: list[_Numbered], reading: Reading) -> Iterator[pl.DataFrame]:
    """Each distinct stack, and each distinct list of lines, is decoded once. A run of samples names one of each."""
    stacks: list[bytes] = []
    lines: list[bytes] = []
    runs: dict[str, list[Any]] = {name: [] for name in _RUN_COLUMNS}
    for profile, ids in numbered:
        if not (raw := profile.raw):
            continue
        _check_raw_counts(profile, sum(raw.counts), reading)
        raw_lines = profile.raw_lines if profile.raw_lines and profile.raw_lines.counts == raw.counts else None
        unknown = [None] * len(raw.counts)
        runs["stack"] += [len(stacks) + each for each in raw.order]
        runs["lines"] += [len(lines) + each for each in raw_lines.order] if raw_lines else unknown
        runs["samples"] += raw.counts
        runs["time_s"] += _find_start_times(profile, raw.counts) if reading.full else unknown
        try:
            stacks += raw.decode(raw.distinct, ids.__getitem__)
            lines += raw_lines.decode(raw_lines.distinct, int) if raw_lines else ()
        except (KeyError, OverflowError, MarshalError):
            raise _damage_error(reading, _NO_SUCH_FRAME) from None
    table = pl.DataFrame(runs, schema=_RUN_COLUMNS)
    if not reading.full:
        table = table.group_by("stack", "lines").agg(pl.col("samples").sum())
    stack_lists, line_lists = _build_lists(stacks), _build_lists(lines)
    if _DEEPEST_KEPT in stack_lists.list.len():
        reading.warn(f"stackprof cut some stacks at {_DEEPEST_KEPT:,} frames, so the outermost callers are missing.")
    for part in table.iter_slices(_BATCH_STACKS):
        batch = part.with_columns(stack=stack_lists.gather(part["stack"]), lines=line_lists.gather(part["lines"]))
        if (batch["stack"].list.len() != batch["lines"].list.len()).any():
            raise _damage_error(reading, "its lines do not match its stacks")
        yield batch


def _check_raw_counts(profile: _Results, in_stacks: int, reading: Reading) -> None:
    if in_stacks > profile.samples:
        raise _damage_error(reading, "its stacks hold more samples than its total")
    if (
        lost := sum(frame.self_samples for frame in profile.frames.values()) - in_stacks
    ) > _LOST_SHARE * profile.samples:
        reading.warn(f"The raw stacks lack {lost:,} of the samples, so the rows are too low.", partial=True)


def _build_lists(packed: list[bytes]) -> pl.Series:
    """From 32-bit machine integers, which Polars takes far faster than nested lists."""
    flat, ends = b"".join(packed), pl.Series(accumulate(map(len, packed)), dtype=pl.Int64) // 4
    values = pl.Series(dtype=pl.Int32)
    if flat:
        values = (
            pl.Series([flat]).bin.reinterpret(dtype=pl.Array(pl.Int32, ends[-1]), endianness=sys.byteorder).explode()
        )
    return split_at(values, ends)


def _find_start_times(profile: _Results, counts: Sequence[int]) -> list[float | None]:
    """Seconds from the first sample to each run's first. Deltas omit gaps, so they are not used."""
    stamps = list(profile.timestamps_us)
    if len(stamps) != sum(counts) or 0 in counts:
        return [None] * len(counts)
    return [(stamps[end - count] - stamps[0]) / 1e6 for count, end in zip(counts, accumulate(counts), strict=True)]
