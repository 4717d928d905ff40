"""CPU and memory over time."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import from_zero
from rubyperf_analysis.charts.drawing import (
    Axis,
    Drawing,
    Label,
    Line,
    Mark,
    Unavailable,
    View,
    describe_top,
    fit_name,
    highest,
    hover_column,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.series.views import name_sources
from rubyperf_analysis.loading.captures import Capture

Curves = dict[str, pl.DataFrame]
"""By name, the main one first. Each has the clocks of `series.over_time`, and `y`."""

_CLOCKS = ("capture", "time", "zone_known", "second", "clock_s", "sample")
_BUSY = 1 - pl.col("idle_share") - pl.col("iowait_share").fill_null(0) - pl.col("steal_share").fill_null(0)
_OF_HOST = {
    "busy": _BUSY,
    "system": pl.col("system_share"),
    "I/O wait": pl.col("iowait_share"),
    "steal": pl.col("steal_share"),
}
_STEADY_SHARE = 0.1
"""A host's memory moves by this much with its page cache alone."""
_HOST_MEMORY_LABEL = "memory of the host (MB)"
_HOST_MEMORY = {
    "used memory": "used_bytes",
    "available memory": "free_bytes",
    "used swap": "swap_used_bytes",
    "memory limit": "memory_limit_bytes",
}
_COLOURS = (palette.BLUE, palette.ORANGE, palette.PURPLE, palette.VERMILION, palette.SKY, palette.GREY)
_MB = 1e6


def _process_curves(capture: Capture, y: pl.Expr, order: str) -> Curves:
    rows, steps = series.application(capture.summary), series.over_time(capture.summary)
    rows = rows.drop_nulls(order).sort(order, descending=True, maintain_order=True)
    return {
        f"{fit_name((command or 'pid').split()[0].rstrip(':'), 10)} {pid}": steps.filter(pid=pid)
        .select(*_CLOCKS, y=y)
        .drop_nulls("y")
        for pid, command in rows.select("pid", "command").rows()
    }


def _list_cpu_curves(capture: Capture) -> tuple[Curves, str]:
    """Also return what 100 stands for."""
    host = series.over_time(capture.summary).filter(pl.col("pid").is_null())
    if host["idle_share"].count():
        curves = {name: host.select(*_CLOCKS, y=100 * share).drop_nulls("y") for name, share in _OF_HOST.items()}
        return {name: curve for name, curve in curves.items() if name == "busy" or highest(curve["y"]) >= 1}, "all CPUs"
    return _process_curves(capture, 100 * pl.col("cpu_cores"), "cpu_cores"), "one CPU"


def _list_memory_curves(capture: Capture) -> Curves:
    return _process_curves(capture, pl.col("rss_bytes") / _MB, "rss_max_bytes")


def _read_cpu(capture: Capture) -> tuple[Curves, str, str]:
    curves, whole = _list_cpu_curves(capture)
    if not curves:
        raise Unavailable("it has no readings of CPU. Run `vmstat 1` or `pidstat -u 1`")
    name, curve = next(iter(curves.items()))
    mean = curve.select(pl.col("y").mean()).item()
    return curves, f"CPU (% of {whole})", f"{'the host' if name == 'busy' else name} used {mean:.0f}% of {whole}"


def _read_memory(capture: Capture) -> tuple[Curves, str, str]:
    if not (curves := _list_memory_curves(capture)):
        return _read_host_memory(capture)
    name, curve = max(curves.items(), key=lambda pair: pair[1]["y"][-1] - pair[1]["y"][0])
    first, last = (units.size(curve["y"][end] * _MB) for end in (0, -1))
    return {name: curve} | curves, "resident memory (MB)", f"{name} went from {first} to {last}"


def _read_host_memory(capture: Capture) -> tuple[Curves, str, str]:
    host = series.over_time(capture.summary).filter(pl.col("pid").is_null())
    curves = {
        name: host.select(*_CLOCKS, y=pl.col(column) / _MB).drop_nulls("y")
        for name, column in _HOST_MEMORY.items()
        if highest(host[column])
    }
    if not curves:
        raise Unavailable("it has no readings of memory. Run `pidstat -r 1`")
    name, curve = next(iter(curves.items()))
    first, last = (units.size(curve["y"][end] * _MB) for end in (0, -1))
    return curves, _HOST_MEMORY_LABEL, f"the host's {name} went from {first} to {last}"


Reading = Callable[[Capture], tuple[Curves, str, str]]
"""Gives the curves, the label of their axis, and a clause about the main one."""


def _read_each_source(read: Reading, capture: Capture) -> tuple[Curves, str, str]:
    """Files may be of different hosts, which are never averaged: each gives its main curve.

    The first is the busiest in CPU, or the one whose memory moved most.
    """
    parts = series.each_capture(capture.summary)
    found: dict[str, tuple[pl.DataFrame, str, str]] = {}
    for name, part in zip(name_sources(parts), parts, strict=True) if parts[1:] else ():
        with contextlib.suppress(Unavailable):
            curves, label, clause = read(replace(capture, summary=part))
            found[fit_name(name, 24)] = next(iter(curves.values())), label, clause
    if len(found) < 2:
        return read(capture)
    standing_out = pl.mean("y") if read is _read_cpu else (pl.last("y") - pl.first("y")).abs()
    ranked = sorted(found, key=lambda name: -found[name][0].select(standing_out).item())
    _, label, clause = found[ranked[0]]
    return {name: found[name][0] for name in ranked if found[name][1] == label}, label, f"In {ranked[0]}, {clause}"


def _draw_capture(read: Reading, capture: Capture, view: View) -> Drawing:
    curves, label, clause = _read_each_source(read, capture)
    shown = list(curves.items())[: view.top or len(_COLOURS)]
    lines = [(name, curve, _COLOURS[index % len(_COLOURS)]) for index, (name, curve) in enumerate(shown)]
    return _draw_curves(
        re.sub("^the host", "The host", clause), [describe_top(len(shown), len(curves), "line")], lines, label, view
    )


def _draw_change(read: Reading, change: Change, view: View) -> Drawing:
    (old, was_label, was), (new, label, now) = read(change.before), read(change.after)
    if was_label != label:
        raise Unavailable("one side measures the host, and the other a process")
    lines = [
        (side, next(iter(curves.values())), palette.SIDES[side]) for side, curves in (("before", old), ("after", new))
    ]
    return _draw_curves(f"Before, {was}. After, {now}", [], lines, label, view)


def draw_cpu(capture: Capture, view: View) -> Drawing:
    return _draw_capture(_read_cpu, capture, view)


def draw_memory(capture: Capture, view: View) -> Drawing:
    return _draw_capture(_read_memory, capture, view)


def draw_cpu_change(change: Change, view: View) -> Drawing:
    return _draw_change(_read_cpu, change, view)


def draw_memory_change(change: Change, view: View) -> Drawing:
    return _draw_change(_read_memory, change, view)


def _draw_curves(
    title: str, notes: list[str], lines: list[tuple[str, pl.DataFrame, str]], label: str, view: View
) -> Drawing:
    every = pl.concat(curve for _, curve, _ in lines)
    clock, unit = ("sample", "readings") if every["second"].has_nulls() else ("second", "s")
    longest = highest(every[clock]) or 1
    unit, factor = ("min", 1 / 60) if unit == "s" and longest > 600 else (unit, 1)
    marks: list[Mark] = []
    for name, curve, colour in lines:
        for part in curve.partition_by("capture"):
            hover = hover_column([name, f"{y:,.0f} {label}"] for y in part["y"])
            marks.append(Line(part.select("y", hover, x=pl.col(clock) * factor), colour, name))
    top = max(highest(every["y"]), 100 if "%" in label else 0)
    if view.limit:
        at = view.limit / _MB
        top = max(top, at) * 1.05
        marks.append(Line(pl.DataFrame({"x": [0.0, longest * factor], "y": [at, at]}), palette.VERMILION, dash="dash"))
        marks.append(Label(0, at, f"limit: {units.size(view.limit)}", palette.VERMILION))
    x = Axis(f"time since the capture began ({unit})", 0, longest * factor)
    is_dull = label == _HOST_MEMORY_LABEL and min(every["y"]) > (1 - _STEADY_SHARE) * top
    return Drawing(title, notes, x, from_zero(label, top), marks, 240, is_dull)
