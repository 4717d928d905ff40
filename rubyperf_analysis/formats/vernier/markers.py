"""Vernier's thread markers as a timeline.

A marker is written when its state ends, so each live thread's last state is missing, and is worked out here. GC
markers belong to the process: they stand on the main thread or are copied to all, inside some thread's running time.
"""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from rubyperf_analysis.formats.vernier.document import Thread, opened, start_ms, tids_of
from rubyperf_analysis.formats.vernier.samples import STATES, measured_interval_us
from rubyperf_analysis.source.reading import Reading

_MARKED = {"Thread Running": "running", "Thread Stalled": "wants_gvl", "Thread Suspended": "waiting", "GC pause": "gc"}
# Vernier's own states go round in this order.
_NEXT = {"wants_gvl": "running", "running": "waiting", "waiting": "wants_gvl"}


class Slice(NamedTuple):
    start_ns: int
    end_ns: int
    tid: int
    state: str


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    with opened(reading) as profile:
        threads = profile["threads"]
        tids, origin_ms = tids_of(threads), start_ms(threads)
        marked = [sorted(_marked(thread, tid, origin_ms)) for thread, tid in zip(threads, tids, strict=True)]
        if not any(each.state != "gc" for own in marked for each in own):
            way_out = "Leave out --timeline, or capture in wall mode, on Ruby 3.2 or later."
            raise reading.error("this Vernier profile has no thread markers", way_out)
        end_ns = max(*(each.end_ns for own in marked for each in own), _ns(_last_sample_ms(threads), origin_ms))
        categories = [category["name"] for category in profile["meta"]["categories"]]
        slices = []
        for thread, tid, own in zip(threads, tids, marked, strict=True):
            states = _without_overlaps([each for each in own if each.state != "gc"])
            slices += states
            if thread.get("unregisterTime") is None:
                start_ns = states[-1].end_ns if states else _ns(thread["registerTime"], origin_ms)
                state = _sampled_state(thread, categories, origin_ms + start_ns / 1e6)
                state = state or (_NEXT[states[-1].state] if states else None)
                if state and start_ns < end_ns:
                    slices.append(Slice(start_ns, end_ns, tid, state))
        pauses = sorted({(each.start_ns, each.end_ns) for own in marked for each in own if each.state == "gc"})
        reading.meta["unrecorded"] = ["sleeping"]
        names = pl.Series([thread.get("name") for thread in threads], dtype=pl.String)
        yield pl.DataFrame({"tid": tids, "thread_name": names})
        schema = {"start_ns": pl.Int64, "end_ns": pl.Int64, "tid": pl.Int64, "state": pl.String}
        yield pl.DataFrame(_with_gc(slices, pauses, reading), schema=schema, orient="row")


def _ns(time_ms: float, origin_ms: float) -> int:
    return round((time_ms - origin_ms) * 1e6)


def _marked(thread: Thread, tid: int, origin_ms: float) -> Iterator[Slice]:
    markers, strings = thread["markers"], thread["stringArray"]
    for name, start, end in zip(markers["name"], markers["startTime"], markers["endTime"], strict=True):
        if (state := _MARKED.get(strings[name])) and end is not None and end >= start:
            yield Slice(_ns(start, origin_ms), _ns(end, origin_ms), tid, state)


def _without_overlaps(in_order: list[Slice]) -> list[Slice]:
    found: list[Slice] = []
    for each in in_order:
        start_ns = max(each.start_ns, found[-1].end_ns) if found else each.start_ns
        if start_ns <= each.end_ns:
            found.append(each._replace(start_ns=start_ns))
    return found


def _last_sample_ms(threads: list[Thread]) -> float:
    """An entry has the time of its first sample, and a live thread's last can stand for many."""
    interval_ms = (measured_interval_us(threads) or 0) / 1000
    live = [thread["samples"] for thread in threads if thread.get("unregisterTime") is None]
    ends = [each["time"][-1] + ((each.get("weight") or [1])[-1] - 1) * interval_ms for each in live if each.get("time")]
    return float(max(ends, default=0))


def _sampled_state(thread: Thread, categories: list[str], since_ms: float) -> str | None:
    """The state of the thread's last sample, if it was taken since then."""
    samples, of_stacks = thread["samples"], thread["stackTable"].get("category")
    if not samples.get("time") or samples["time"][-1] < since_ms or samples["stack"][-1] is None or not of_stacks:
        return None
    return STATES.get(categories[of_stacks[samples["stack"][-1]]], "running")


def _with_gc(slices: list[Slice], pauses: list[tuple[int, int]], reading: Reading) -> list[Slice]:
    """Cut each pause out of the running time that it began in."""
    running = sorted(each for each in slices if each.state == "running")
    found = [each for each in slices if each.state != "running"]
    starts = [each.start_ns for each in running]
    for start_ns, end_ns in pauses:
        index = bisect_right(starts, start_ns) - 1
        if index >= 0 and (around := running[index]).start_ns <= start_ns < around.end_ns:
            end_ns = min(end_ns, around.end_ns)
            found += [around._replace(end_ns=start_ns), Slice(start_ns, end_ns, around.tid, "gc")]
            running[index] = around._replace(start_ns=end_ns)
        elif end_ns > start_ns:
            reading.warn("Some GC pauses fall in no thread's running time, and are left out.")
    return [each for each in found + running if each.state != "running" or each.end_ns > each.start_ns]
