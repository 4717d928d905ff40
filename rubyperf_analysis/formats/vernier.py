"""Vernier's profiles, in the Firefox Profiler's processed format: samples by default, thread markers as a timeline.

Vernier.profile(out: "profile.json.gz") { work }

Its tables are columns, and belong to each thread: indexes mean nothing across threads. Equal samples in a row are one
entry, with their count as its weight.

A marker is written when its state ends, so each live thread's last state is missing, and is worked out here. GC
markers belong to the process: they stand on the main thread or are copied to all, inside some thread's running time.
"""

import contextlib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Format, Match
from rubyperf_analysis.formats.json_document import parse_json, read_json_text
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.kinds.profile.tables import look_up
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

Thread = dict[str, Any]

_PRODUCT = Regex(r'"product"\s*+:\s*+"Ruby\\?/Vernier"')
_WAY_OUT = "Copy it again, or capture again and let Vernier finish writing it."

_STATES = {"Idle": "waiting", "Stalled": "wants_gvl"}
"""By the category of a stack's leaf. Any other is running."""

_NOTES = {
    "wall": "Every thread is sampled, running or not, and is charged to where it stopped. GC takes no samples. "
    "`--timeline` shows each thread's states, and GC.",
    "custom": "Each sample is one call of the collector's `sample`, not a length of time.",
    "retained": "Weights are bytes still alive when the profile ended, and each sample is one entry of the file.",
}
_BATCH_FRAMES = 200_000

_MARKER_STATES = {
    "Thread Running": "running",
    "Thread Stalled": "wants_gvl",
    "Thread Suspended": "waiting",
    "GC pause": "gc",
}
# Vernier's own states go round in this order.
_NEXT_STATE = {"wants_gvl": "running", "running": "waiting", "waiting": "wants_gvl"}

_CAPTURE = 'Vernier.profile(out: "profile.json.gz") { work }'


def _sniff(head: Head) -> Match:
    return Match.SURE if _PRODUCT.search(head.text) else Match.NO


@contextlib.contextmanager
def _open_profile(reading: Reading) -> Iterator[dict[str, Any]]:
    """Every value is an index into another table, so a failed look-up in the body means that the file is damaged."""
    profile = parse_json(read_json_text(reading), reading, _WAY_OUT)
    try:
        for thread in profile["threads"]:
            if "stringArray" not in thread:
                thread["stringArray"] = profile["shared"]["stringArray"]
        yield profile
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, pl.exceptions.PolarsError):
        raise reading.error("this Vernier profile lacks a table, or its tables do not agree", _WAY_OUT) from None


def _assign_tids(threads: list[Thread]) -> list[int]:
    """Vernier gives 0 for any thread that was not running at the end, so those get the lowest unused numbers."""
    stored = [thread.get("tid") if type(thread.get("tid")) is int else 0 for thread in threads]
    taken = set(stored)
    unused = (number for number in range(1, 2 * len(threads) + 2) if number not in taken)
    found: dict[Any, None] = {}
    for tid in stored:
        found[tid if tid and tid not in found else next(unused)] = None
    return list(found)


def _find_start_ms(threads: list[Thread]) -> float:
    return float(min((thread["registerTime"] for thread in threads), default=0))


def _read_samples(reading: Reading) -> Iterator[pl.DataFrame]:
    with _open_profile(reading) as profile:
        threads = profile["threads"]
        is_memory = any(thread["samples"].get("weightType") == "bytes" for thread in threads)
        reading.basis = "retained" if is_memory else "custom" if _is_custom(threads) else "wall"
        reading.meta["notes"] = [_NOTES[reading.basis]]
        if is_memory:
            reading.meta["weight_unit"] = "bytes"
        elif reading.basis == "wall" and (interval_us := _measure_interval_us(threads)):
            # Threads that wait are sampled too, so the sum is no time that anyone would recognise.
            reading.meta |= {"weight_unit": "nominal_us", "weight_per_sample": interval_us}
        states = [_STATES.get(category["name"], "running") for category in profile["meta"]["categories"]]
        yield pl.DataFrame(schema={"stack": pl.List(pl.UInt32), "samples": pl.Int64})
        first_id, origin_ms = 0, _find_start_ms(threads)
        for thread, tid in zip(threads, _assign_tids(threads), strict=True):
            names = _list_names(thread)
            yield names
            samples = _list_samples(thread, origin_ms, is_memory=is_memory, full=reading.full)
            for batch in _add_stacks(samples, thread, first_id, states, reading):
                named = batch.with_columns(tid=pl.lit(tid, pl.Int64), thread_name=pl.lit(thread.get("name"), pl.String))
                yield named.drop("state") if is_memory else named
            first_id += names.height


def _is_custom(threads: list[Thread]) -> bool:
    """The file does not name its mode. Wall mode marks each thread's states, and joins equal samples in a row."""
    if any(thread["markers"]["name"] for thread in threads):
        return False
    stacks = [pair for thread in threads for pair in pairwise(thread["samples"]["stack"])]
    weights = {weight for thread in threads for weight in thread["samples"].get("weight") or ()}
    return weights == {1} and any(one == other for one, other in stacks)


def _measure_interval_us(threads: list[Thread]) -> int | None:
    """`meta.interval` is always 1, whatever was asked for, so measure it."""
    gaps = [
        (later - time) / weight
        for samples in (thread["samples"] for thread in threads)
        if samples.get("time") and samples.get("weight")
        for time, later, weight in zip(samples["time"], samples["time"][1:], samples["weight"], strict=False)
        if weight > 0
    ]
    usual_us = sorted(gaps)[len(gaps) // 2] * 1000 if gaps else 0
    return round(float(f"{usual_us:.2g}")) if 1 <= usual_us < 1e8 else None


def _list_names(thread: Thread) -> pl.DataFrame:
    strings, functions = pl.Series(thread["stringArray"], dtype=pl.String), thread["funcTable"]
    name, file = (strings.gather(pl.Series(functions[key], dtype=pl.UInt32)) for key in ("name", "fileName"))
    return pl.DataFrame({"name": name.fill_null("(unnamed)"), "file": file.replace("", None)})


def _list_samples(thread: Thread, origin_ms: float, *, is_memory: bool, full: bool) -> pl.DataFrame:
    stored = thread["samples"]
    leaves = pl.Series("leaf", stored["stack"], pl.UInt32)
    weights = pl.Series(stored.get("weight") or [1] * len(leaves), dtype=pl.UInt64).cast(pl.Int64)
    if weights.has_nulls():
        raise ValueError
    table = pl.DataFrame({"leaf": leaves, "weight" if is_memory else "samples": weights})
    if is_memory:
        table = table.with_columns(samples=pl.lit(1, pl.Int64))
    if not full:
        return table.group_by("leaf", maintain_order=True).sum()
    if is_memory or not stored.get("time"):
        return table
    return table.with_columns(time_s=((pl.Series(stored["time"], dtype=pl.Float64) - origin_ms) / 1000).round(9))


def _add_stacks(
    samples: pl.DataFrame, thread: Thread, first_id: int, states: list[str], reading: Reading
) -> Iterator[pl.DataFrame]:
    table, frames = thread["stackTable"], thread["frameTable"]
    ids = range(first_id, first_id + len(thread["funcTable"]["name"]))
    # Vernier writes a null frame for a thread that was sampled with an empty stack.
    functions = [None if frame is None else ids[frames["func"][frame]] for frame in table["frame"]]
    lines = [0 if frame is None else frames["line"][frame] or 0 for frame in table["frame"]]
    categories = table.get("category") or [frames["category"][frame or 0] for frame in table["frame"]]
    leaves, prefixes = samples["leaf"].to_list(), table["prefix"]
    paths: list[list[int]] = []
    start = held = 0
    for end, leaf in enumerate(leaves, 1):
        paths.append([node for node in _walk_to_root(leaf, prefixes, reading) if functions[node] is not None])
        held += len(paths[-1])
        if held >= _BATCH_FRAMES or end == len(leaves):
            nodes = pl.Series(paths, dtype=pl.List(pl.UInt32))
            yield samples[start:end].select(
                pl.exclude("leaf"),
                stack=look_up(nodes, pl.Series(functions, dtype=pl.UInt32)),
                lines=look_up(nodes, pl.Series(lines, dtype=pl.Int32)),
                state=pl.Series([states[categories[path[-1]]] if path else None for path in paths], dtype=pl.String),
            )
            paths, start, held = [], end, 0


def _walk_to_root(node: int | None, prefixes: list[int | None], reading: Reading) -> list[int]:
    """Root first. The limit also ends a cycle."""
    path = []
    while node is not None:
        path.append(node)
        node = prefixes[node]
        if len(path) > limits.STACK_FRAMES:
            raise too_deep_error(reading)
    return path[::-1]


class _Slice(NamedTuple):
    start_ns: int
    end_ns: int
    tid: int
    state: str


def _read_markers(reading: Reading) -> Iterator[pl.DataFrame]:
    with _open_profile(reading) as profile:
        threads = profile["threads"]
        tids, origin_ms = _assign_tids(threads), _find_start_ms(threads)
        marked = [
            sorted(_list_marked_slices(thread, tid, origin_ms)) for thread, tid in zip(threads, tids, strict=True)
        ]
        if not any(each.state != "gc" for own in marked for each in own):
            way_out = "Leave out --timeline, or capture in wall mode, on Ruby 3.2 or later."
            raise reading.error("this Vernier profile has no thread markers", way_out)
        end_ns = max(
            *(each.end_ns for own in marked for each in own), _convert_to_ns(_find_last_sample_ms(threads), origin_ms)
        )
        categories = [category["name"] for category in profile["meta"]["categories"]]
        slices = []
        for thread, tid, own in zip(threads, tids, marked, strict=True):
            states = _trim_overlaps([each for each in own if each.state != "gc"])
            slices += states
            if thread.get("unregisterTime") is None:
                start_ns = states[-1].end_ns if states else _convert_to_ns(thread["registerTime"], origin_ms)
                state = _find_sampled_state(thread, categories, origin_ms + start_ns / 1e6)
                state = state or (_NEXT_STATE[states[-1].state] if states else None)
                if state and start_ns < end_ns:
                    slices.append(_Slice(start_ns, end_ns, tid, state))
        pauses = sorted({(each.start_ns, each.end_ns) for own in marked for each in own if each.state == "gc"})
        reading.meta["unrecorded"] = ["sleeping"]
        names = pl.Series([thread.get("name") for thread in threads], dtype=pl.String)
        yield pl.DataFrame({"tid": tids, "thread_name": names})
        schema = {"start_ns": pl.Int64, "end_ns": pl.Int64, "tid": pl.Int64, "state": pl.String}
        yield pl.DataFrame(_cut_out_gc(slices, pauses, reading), schema=schema, orient="row")


def _convert_to_ns(time_ms: float, origin_ms: float) -> int:
    return round((time_ms - origin_ms) * 1e6)


def _list_marked_slices(thread: Thread, tid: int, origin_ms: float) -> Iterator[_Slice]:
    markers, strings = thread["markers"], thread["stringArray"]
    for name, start, end in zip(markers["name"], markers["startTime"], markers["endTime"], strict=True):
        if (state := _MARKER_STATES.get(strings[name])) and end is not None and end >= start:
            yield _Slice(_convert_to_ns(start, origin_ms), _convert_to_ns(end, origin_ms), tid, state)


def _trim_overlaps(in_order: list[_Slice]) -> list[_Slice]:
    found: list[_Slice] = []
    for each in in_order:
        start_ns = max(each.start_ns, found[-1].end_ns) if found else each.start_ns
        if start_ns <= each.end_ns:
            found.append(each._replace(start_ns=start_ns))
    return found


def _find_last_sample_ms(threads: list[Thread]) -> float:
    """An entry has the time of its first sample, and a live thread's last can stand for many."""
    interval_ms = (_measure_interval_us(threads) or 0) / 1000
    live = [thread["samples"] for thread in threads if thread.get("unregisterTime") is None]
    ends = [each["time"][-1] + ((each.get("weight") or [1])[-1] - 1) * interval_ms for each in live if each.get("time")]
    return float(max(ends, default=0))


def _find_sampled_state(thread: Thread, categories: list[str], since_ms: float) -> str | None:
    """The state of the thread's last sample, if it was taken since then."""
    samples, of_stacks = thread["samples"], thread["stackTable"].get("category")
    if not samples.get("time") or samples["time"][-1] < since_ms or samples["stack"][-1] is None or not of_stacks:
        return None
    return _STATES.get(categories[of_stacks[samples["stack"][-1]]], "running")


def _cut_out_gc(slices: list[_Slice], pauses: list[tuple[int, int]], reading: Reading) -> list[_Slice]:
    """Cut each pause out of the running time that it began in."""
    running = sorted(each for each in slices if each.state == "running")
    found = [each for each in slices if each.state != "running"]
    starts = [each.start_ns for each in running]
    for start_ns, end_ns in pauses:
        index = bisect_right(starts, start_ns) - 1
        if index >= 0 and (around := running[index]).start_ns <= start_ns < around.end_ns:
            end_ns = min(end_ns, around.end_ns)
            found += [around._replace(end_ns=start_ns), _Slice(start_ns, end_ns, around.tid, "gc")]
            running[index] = around._replace(start_ns=end_ns)
        elif end_ns > start_ns:
            reading.warn("Some GC pauses fall in no thread's running time, and are left out.")
    return [each for each in found + running if each.state != "running" or each.end_ns > each.start_ns]


_TIMELINE = Format("vernier-timeline", "timeline", "Vernier thread markers", _CAPTURE, _sniff, _read_markers)
FORMAT = Format("vernier", "profile", "Vernier", _CAPTURE, _sniff, _read_samples, timeline=_TIMELINE)
