"""The charts of a series: CPU and memory over time."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.axes import choose_clock_unit, make_linear_axis
from rubyperf_analysis.charts.drawing import Axis, Drawing, Unavailable, View, find_highest, fit_name
from rubyperf_analysis.charts.marks import Label, Line, Mark, make_hover
from rubyperf_analysis.charts.rows import describe_top
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import Change
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.series import name_sources
from rubyperf_analysis.loading.captures import Capture

_CLOCKS = ("capture", "second", "sample")
_BUSY = 1 - pl.col("idle_share") - pl.col("iowait_share").fill_null(0) - pl.col("steal_share").fill_null(0)
_HOST_CPU = {
    "busy": _BUSY,
    "system": pl.col("system_share"),
    "I/O wait": pl.col("iowait_share"),
    "steal": pl.col("steal_share"),
}
_STEADY_SHARE = 0.1
"""A host's memory moves by this much with its page cache alone."""
_HOST_MEMORY = {
    "used memory": "used_bytes",
    "available memory": "free_bytes",
    "used swap": "swap_used_bytes",
    "memory limit": "memory_limit_bytes",
}
_COLOURS = (palette.BLUE, palette.ORANGE, palette.PURPLE, palette.VERMILION, palette.SKY, palette.GREY)
_MB = 1e6


@dataclass(frozen=True)
class _Curves:
    by_name: dict[str, pl.DataFrame]
    """The main one first. Each has the columns in `_CLOCKS`, and `y`."""
    label: str
    clause: str
    """What the main one shows, for a title."""
    is_of_host: bool = False
    is_cpu: bool = False

    @property
    def main(self) -> pl.DataFrame:
        return next(iter(self.by_name.values()))


def _read_cpu(capture: Capture) -> _Curves:
    """The host's CPU if the capture has that, and otherwise each process's."""
    if curves := _read_host(capture, {name: 100 * share for name, share in _HOST_CPU.items()}, needs="idle_share"):
        curves = {name: curve for name, curve in curves.items() if name == "busy" or find_highest(curve["y"]) >= 1}
        who, whole = "the host", "all CPUs"
    elif curves := _read_processes(capture, 100 * pl.col("cpu_cores"), "cpu_cores"):
        who, whole = next(iter(curves)), "one CPU"
    else:
        raise Unavailable("it has no readings of CPU. Run `vmstat 1` or `pidstat -u 1`")
    mean = next(iter(curves.values())).select(pl.mean("y")).item()
    return _Curves(curves, f"CPU (% of {whole})", f"{who} used {mean:.0f}% of {whole}", "busy" in curves, is_cpu=True)


def _read_memory(capture: Capture) -> _Curves:
    """Each process's memory, with the one that grew most first, and otherwise the host's."""
    if curves := _read_processes(capture, pl.col("rss_bytes") / _MB, "rss_max_bytes"):
        name, curve = max(curves.items(), key=lambda pair: pair[1]["y"][-1] - pair[1]["y"][0])
        return _Curves({name: curve} | curves, "resident memory (MB)", f"{name} {_describe_growth(curve)}")
    curves = _read_host(capture, {name: pl.col(column) / _MB for name, column in _HOST_MEMORY.items()})
    if not (curves := {name: curve for name, curve in curves.items() if find_highest(curve["y"])}):
        raise Unavailable("it has no readings of memory. Run `pidstat -r 1`")
    name, curve = next(iter(curves.items()))
    return _Curves(curves, "memory of the host (MB)", f"the host's {name} {_describe_growth(curve)}", is_of_host=True)


def _describe_growth(curve: pl.DataFrame) -> str:
    return f"went from {units.size(curve['y'][0] * _MB)} to {units.size(curve['y'][-1] * _MB)}"


def _read_host(capture: Capture, values: dict[str, pl.Expr], needs: str | None = None) -> dict[str, pl.DataFrame]:
    host = series.list_steps(capture.summary).filter(pl.col("pid").is_null())
    if needs and not host[needs].count():
        return {}
    return {name: host.select(*_CLOCKS, y=y).drop_nulls("y") for name, y in values.items()}


def _read_processes(capture: Capture, y: pl.Expr, order: str) -> dict[str, pl.DataFrame]:
    rows, steps, curves = series.list_app_processes(capture.summary), series.list_steps(capture.summary), {}
    for row in rows.drop_nulls(order).sort(order, descending=True, maintain_order=True).to_dicts():
        program = fit_name((row["command"] or "pid").split()[0].rstrip(":"), 10)
        curves[f"{program} {row['pid']}"] = steps.filter(pid=row["pid"]).select(*_CLOCKS, y=y).drop_nulls("y")
    return curves


def _read_each_source(read: Callable[[Capture], _Curves], capture: Capture) -> _Curves:
    """Files may be of different hosts, which are never averaged: each gives its main curve.

    The first is the busiest in CPU, or the one whose memory moved most.
    """
    parts = series.split_captures(capture.summary)
    found: dict[str, _Curves] = {}
    for name, part in zip(name_sources(parts), parts, strict=True) if parts[1:] else ():
        with contextlib.suppress(Unavailable):
            found[fit_name(name, 24)] = read(replace(capture, summary=part))
    if len(found) < 2:
        whole = read(capture)
        # A host's clause opens a title with a capital. A process's name stays as it is.
        return replace(whole, clause=whole.clause[0].upper() + whole.clause[1:]) if whole.is_of_host else whole
    standing_out = pl.mean("y") if read is _read_cpu else (pl.last("y") - pl.first("y")).abs()
    ranked = sorted(found, key=lambda name: -found[name].main.select(standing_out).item())
    lead = found[ranked[0]]
    mains = {name: found[name].main for name in ranked if found[name].label == lead.label}
    return replace(lead, by_name=mains, clause=f"In {ranked[0]}, {lead.clause}")


def _draw_usage(read: Callable[[Capture], _Curves], capture: Capture, view: View) -> Drawing:
    curves = _read_each_source(read, capture)
    shown = list(curves.by_name.items())[: view.top or len(_COLOURS)]
    lines = [(name, curve, _COLOURS[index % len(_COLOURS)]) for index, (name, curve) in enumerate(shown)]
    return _draw_lines(curves.clause, [describe_top(len(shown), len(curves.by_name), "line")], lines, curves, view)


def _draw_usage_change(read: Callable[[Capture], _Curves], change: Change, view: View) -> Drawing:
    old, new = read(change.before), read(change.after)
    if old.label != new.label:
        raise Unavailable("one side measures the host, and the other a process")
    lines = [(side, curves.main, palette.SIDES[side]) for side, curves in (("before", old), ("after", new))]
    return _draw_lines(f"Before, {old.clause}. After, {new.clause}", [], lines, new, view)


def _draw_lines(
    title: str, notes: list[str], lines: list[tuple[str, pl.DataFrame, str]], like: _Curves, view: View
) -> Drawing:
    """Each line is a name, a curve and a colour. They all measure what `like` does."""
    every = pl.concat(curve for _, curve, _ in lines)
    clock = "sample" if every["second"].has_nulls() else "second"
    longest = find_highest(every[clock]) or 1
    unit, factor = choose_clock_unit(longest) if clock == "second" else ("readings", 1)
    marks: list[Mark] = []
    for name, curve, colour in lines:
        for part in curve.partition_by("capture"):
            hover = make_hover([name, f"{y:,.0f} {like.label}"] for y in part["y"])
            marks.append(Line(part.select("y", hover, x=pl.col(clock) * factor), colour, name))
    top = max(find_highest(every["y"]), 100 if like.is_cpu else 0)
    if view.limit:
        at = view.limit / _MB
        top = max(top, at) * 1.05
        marks.append(Line(pl.DataFrame({"x": [0.0, longest * factor], "y": [at, at]}), palette.VERMILION, dash="dash"))
        marks.append(Label(0, at, f"limit: {units.size(view.limit)}", palette.VERMILION))
    x = Axis(f"time since the capture began ({unit})", 0, longest * factor)
    is_dull = like.is_of_host and not like.is_cpu and min(every["y"]) > (1 - _STEADY_SHARE) * top
    return Drawing(title, notes, x, make_linear_axis(like.label, top), marks, 240, is_dull)


draw_cpu, draw_cpu_change = partial(_draw_usage, _read_cpu), partial(_draw_usage_change, _read_cpu)
draw_memory, draw_memory_change = partial(_draw_usage, _read_memory), partial(_draw_usage_change, _read_memory)
