"""One incident on one clock: latency, throughput, CPU and memory, in bands above each other."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from rubyperf_analysis.charts import over_time, palette, resources
from rubyperf_analysis.charts.axes import round_down
from rubyperf_analysis.charts.drawing import (
    Axis,
    Drawing,
    Label,
    Line,
    Mark,
    Unavailable,
    View,
    highest,
    hover_column,
    vertical_line,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.incidents.recording import Recording
from rubyperf_analysis.loading.captures import Capture

_FILLED, _GAP, _BAND_PIXELS = 0.7, 0.04, 95
_DAY_S = 86400
_BANDS: dict[str, Callable[[float], str]] = {
    "request time": units.duration,
    "requests a second": units.number,
    "CPU": lambda percent: f"{percent:.0f}%",
    "memory": lambda mb: units.size(mb * 1e6),
}


@dataclass(frozen=True)
class _Curve:
    band: str
    about: str
    points: pl.DataFrame
    """`at`, in seconds since the epoch, and `y`."""


def incident(explanation: Explanation, _: View) -> Drawing:
    now, was = explanation.incident, explanation.incident.before
    sides = {"before": was.captures, "after": now.captures} if was else {"": now.captures}
    roles = {side: Recording(captures) for side, captures in sides.items()}
    curves = {side: list(_curves(each)) for side, each in roles.items()}
    bands = [band for band in _BANDS if any(each.band == band for side in curves.values() for each in side)]
    spans = {side: pl.concat(each.points["at"] for each in found) for side, found in curves.items()}
    lengths = {side: highest(at) - min(at) for side, at in spans.items()}
    tops = {
        band: max(highest(each.points["y"]) for side in curves.values() for each in side if each.band == band) or 1
        for band in bands
    }
    whole, left = sum(lengths.values()) or 1, 0.0
    marks: list[Mark] = []
    ticks = []
    for side, found in curves.items():
        start, zone = min(spans[side]), over_time.zone_of(_log(roles[side]))
        for curve in found:
            floor = len(bands) - 1 - bands.index(curve.band)
            hover = hover_column(
                [
                    f"{curve.about}: {'none' if y is None else _BANDS[curve.band](y)}",
                    f"{datetime.fromtimestamp(at, zone):%F %T}",
                ]
                for at, y in curve.points.rows()
            )
            placed = {"x": pl.col("at") - start + left, "y": floor + pl.col("y") / tops[curve.band] * _FILLED}
            marks.append(Line(curve.points.select(hover, **placed), palette.SIDES.get(side, palette.BLUE), side))
        for part in (0.15, 0.85) if was else (0.1, 0.5, 0.9):
            moment = datetime.fromtimestamp(round(start + part * lengths[side]), zone)
            ticks.append(
                (
                    left + moment.timestamp() - start,
                    f"{moment:%T}" if lengths[side] < _DAY_S else f"{moment:%b %d %H:%M}",
                )
            )
        marks += [vertical_line(left - whole * _GAP / 2, 0, len(bands), palette.GREY)] if left else []
        left += lengths[side] + whole * _GAP
    y_ticks = []
    for floor, band in enumerate(reversed(bands)):
        step = round_down(tops[band])
        y_ticks += [(float(floor), "0"), (floor + step / tops[band] * _FILLED, _BANDS[band](step))]
        about = next(each.about for side in curves.values() for each in side if each.band == band)
        marks.append(Label(0, floor + _FILLED + 0.13, about, palette.INK))
    return Drawing(
        "The incident on one clock",
        ["The time between the two sides is left out." if was else "", *_left_out(list(roles.values()), bands)],
        Axis(f"time of day ({zone})", 0, left - whole * _GAP * 0.8, ticks=ticks),
        Axis("", -0.05, len(bands), ticks=y_ticks),
        marks,
        _BAND_PIXELS * len(bands),
    )


def _left_out(roles: Sequence[Recording], bands: list[str]) -> Iterator[str]:
    if any(each.of_kind("series") for each in roles) and not {"CPU", "memory"} & set(bands):
        yield "The host's readings have no clock, or are not of the log's minutes."


def _log(roles: Recording) -> Capture:
    if not (log := next(iter(roles.of_kind("requests")), None)):
        raise Unavailable("it takes a log of requests")
    return log


def _curves(roles: Recording) -> Iterator[_Curve]:
    log = _log(roles)
    requests = over_time.requests_of(log, View())
    steps, width = over_time.stepped(requests)
    at = pl.col("second").alias("at")
    yield _Curve("request time", "mean request time", steps.select(at, y="mean"))
    # The log covers only a part of its first and last steps.
    whole = steps[1:-1] if steps.height > 3 else steps
    yield _Curve("requests a second", "requests a second", whole.select(at, y=pl.col("count").fill_null(0) / width))
    first, last = steps["second"][0] - width, steps["second"][-1] + width
    offset = over_time.zone_of(log).utcoffset(None).total_seconds()
    found: dict[str, _Curve] = {}
    for capture in roles.of_kind("series"):
        cpu, of_what = resources.cpu_curves(capture)
        for band, curves in (("CPU", cpu), ("memory", resources.memory_curves(capture))):
            for name, curve in list(curves.items())[:1]:
                points = curve.select(_epoch_s(first, offset).alias("at"), "y").filter(
                    pl.col("at").is_between(first, last)
                )
                is_host = name == "busy"
                about = (
                    "memory of the largest process"
                    if band == "memory"
                    else f"CPU of the {'host' if is_host else 'busiest process'}, in % of {of_what}"
                )
                if points.height > 1 and (is_host or band not in found):
                    found[band] = _Curve(band, about, points.sort("at"))
    yield from found.values()


def _epoch_s(first: float, offset: float) -> pl.Expr:
    """A reading without a zone or a date is taken to have those of the log."""
    dated = pl.col("time").dt.epoch("ms") / 1000 - pl.when("zone_known").then(0).otherwise(offset)
    return pl.coalesce(dated, (first + offset) // _DAY_S * _DAY_S - offset + pl.col("clock_s"))
