"""From stackprof's results to the batches of the profile kind."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, islice
from typing import Any, NamedTuple

import polars as pl

from rubyperf_analysis.formats.marshal import MarshalError
from rubyperf_analysis.formats.stackprof import modes
from rubyperf_analysis.formats.stackprof.containers import damaged, results_in
from rubyperf_analysis.formats.stackprof.results import Results, as_id, checked, is_count, is_line
from rubyperf_analysis.kinds.profile.tables import look_up
from rubyperf_analysis.source.reading import Reading

_GC_FRAME = 0
_BATCH_STACKS = 1000
_DEEPEST_KEPT = 2048
_MOST_MISSED_FOR_TIME = 0.05
_NO_SUCH_FRAME = "a stack names a frame or a line that does not exist"

_Numbered = tuple[Results, dict[Any, int]]
"""A profile, and the id that each of its frames has in the batches."""


class _Run(NamedTuple):
    stack: "array[int]"
    lines: "array[int] | None"
    samples: int
    time_s: float | None


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    profiles = [checked(stored, reading) for stored in results_in(reading) or [None]]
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


def _totals(profiles: list[Results], reading: Reading) -> pl.DataFrame:
    samples = sum(profile.samples for profile in profiles)
    missed = _sum_known([profile.missed_samples for profile in profiles])
    miss_rate = missed / (missed + samples) if missed else 0.0
    modes.warn_of_missed(reading, miss_rate)
    time_ns = _sum_known([_time_ns(each) for each in profiles]) if miss_rate < _MOST_MISSED_FOR_TIME else None
    gc = _sum_known([profile.gc_samples for profile in profiles])
    counts = dict.fromkeys(("samples", "gc_samples", "missed_samples", "time_ns"), pl.Int64)
    return _table([(samples, gc, missed, time_ns)], **counts)


def _time_ns(profile: Results) -> int | None:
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
                if as_id(callee) not in ids or not is_count(samples):
                    raise damaged(reading, "a call leads to no frame")
                edges.append((ids[key], ids[as_id(callee)], samples))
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
                if is_line(number := as_id(line)) and number > 0 and is_count(own):
                    rows.append((ids[key], number, own, total if is_count(total) else None))
    if rows:
        yield _table(rows, frame=pl.UInt32, line=pl.Int32, self_samples=pl.Int64, total_samples=pl.Int64)


def _runs(profile: Results, ids: dict[Any, int], reading: Reading) -> Iterator[_Run]:
    raw, raw_lines = profile.raw, profile.raw_lines
    if not raw:
        return
    if sum(raw.counts) > profile.samples:
        raise damaged(reading, "its stacks hold more samples than its total")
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

    @lru_cache(_BATCH_STACKS)
    def stack_at(index: int) -> "array[int]":
        return array("q", map(ids.__getitem__, raw.decode(stacks[index])))

    try:
        for (stack, of_lines), count, time_s in runs:
            yield _Run(stack_at(stack), raw_lines.decode(lines[of_lines]) if raw_lines else None, count, time_s)
    except (KeyError, MarshalError):
        raise damaged(reading, _NO_SUCH_FRAME) from None


def _stacks(runs: list[_Run], reading: Reading) -> pl.DataFrame:
    lines = [run.lines for run in runs if run.lines is not None]
    if any(len(run.stack) != len(each) for run, each in zip(runs, lines, strict=False)):
        raise damaged(reading, "its lines do not match its stacks")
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
        raise damaged(reading, _NO_SUCH_FRAME) from None


def _lists(name: str, lists: "list[array[int]]", dtype: pl.DataType) -> pl.Series:
    """By way of bytes, which Polars takes far faster than nested lists."""
    ends = pl.Series("end", accumulate(map(len, lists)), pl.Int64)
    values = pl.Series(dtype=pl.Int64)
    if ends[-1]:
        flat = pl.Series([b"".join(lists)])
        values = flat.bin.reinterpret(dtype=pl.Array(pl.Int64, ends[-1]), endianness=sys.byteorder).explode()
    places = pl.int_ranges(pl.col("end").shift(fill_value=0), "end")
    return look_up(ends.to_frame().select(places).to_series(), values.cast(dtype)).alias(name)


def _start_times(profile: Results, counts: Sequence[int]) -> list[float | None]:
    """Seconds from the first sample to each run's first. Deltas omit gaps, so they are not used."""
    stamps = list(profile.timestamps_us)
    if len(stamps) != sum(counts) or 0 in counts:
        return [None] * len(counts)
    return [(stamps[end - count] - stamps[0]) / 1e6 for count, end in zip(counts, accumulate(counts), strict=True)]
