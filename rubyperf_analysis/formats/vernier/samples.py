"""Vernier's samples as a profile. Equal samples in a row are one entry, with their count as its weight."""

from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.formats.vernier.document import Thread, opened, start_ms, tids_of
from rubyperf_analysis.kinds.profile.reducing import too_deep_error
from rubyperf_analysis.kinds.profile.tables import look_up
from rubyperf_analysis.source.reading import Reading

STATES = {"Idle": "waiting", "Stalled": "wants_gvl"}
"""By the category of a stack's leaf. Any other is running."""

_NOTES = {
    "wall": "Every thread is sampled, running or not, and is charged to where it stopped. GC takes no samples. "
    "`--timeline` shows each thread's states, and GC.",
    "custom": "Each sample is one call of the collector's `sample`, not a length of time.",
    "retained": "Weights are bytes still alive when the profile ended, and each sample is one entry of the file.",
}
_BATCH_FRAMES = 200_000


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    with opened(reading) as profile:
        threads = profile["threads"]
        is_memory = any(thread["samples"].get("weightType") == "bytes" for thread in threads)
        reading.basis = "retained" if is_memory else "custom" if _is_custom(threads) else "wall"
        reading.meta["notes"] = [_NOTES[reading.basis]]
        if is_memory:
            reading.meta["weight_unit"] = "bytes"
        elif reading.basis == "wall" and (interval_us := measured_interval_us(threads)):
            # Threads that wait are sampled too, so the sum is no time that anyone would recognise.
            reading.meta |= {"weight_unit": "nominal_us", "weight_per_sample": interval_us}
        states = [STATES.get(category["name"], "running") for category in profile["meta"]["categories"]]
        yield pl.DataFrame(schema={"stack": pl.List(pl.UInt32), "samples": pl.Int64})
        first_id, origin_ms = 0, start_ms(threads)
        for thread, tid in zip(threads, tids_of(threads), strict=True):
            names = _names(thread)
            yield names
            samples = _samples(thread, origin_ms, is_memory=is_memory, full=reading.full)
            for batch in _with_stacks(samples, thread, first_id, states, reading):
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


def measured_interval_us(threads: list[Thread]) -> int | None:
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


def _names(thread: Thread) -> pl.DataFrame:
    strings, functions = pl.Series(thread["stringArray"], dtype=pl.String), thread["funcTable"]
    name, file = (strings.gather(pl.Series(functions[key], dtype=pl.UInt32)) for key in ("name", "fileName"))
    return pl.DataFrame({"name": name.fill_null("(unnamed)"), "file": file.replace("", None)})


def _samples(thread: Thread, origin_ms: float, *, is_memory: bool, full: bool) -> pl.DataFrame:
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


def _with_stacks(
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
        paths.append([node for node in _path(leaf, prefixes, reading) if functions[node] is not None])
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


def _path(node: int | None, prefixes: list[int | None], reading: Reading) -> list[int]:
    """Root first. The limit also ends a cycle."""
    path = []
    while node is not None:
        path.append(node)
        node = prefixes[node]
        if len(path) > limits.STACK_FRAMES:
            raise too_deep_error(reading)
    return path[::-1]
