"""The hash that `StackProf.results` returns, checked. In JSON the keys that are ids or lines have become strings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeGuard

from rubyperf_analysis.formats.marshal import Integers, Runs
from rubyperf_analysis.formats.stackprof.containers import damaged
from rubyperf_analysis.formats.stackprof.modes import MODES
from rubyperf_analysis.source.reading import Reading

_NAMELESS = "(unnamed)"
_LARGEST_COUNT = 1 << 36
_LARGEST_LINE = 1 << 31


@dataclass(frozen=True)
class Frame:
    name: str
    file: str | None
    self_samples: int
    total_samples: int
    edges: dict[Any, Any]
    lines: dict[Any, Any]


@dataclass(frozen=True)
class Results:
    mode: str
    interval: int | None
    is_old: bool
    """Format 1.1 and before, where GC has no frame, and a total counts each appearance in a stack."""
    samples: int
    gc_samples: int | None
    missed_samples: int | None
    frames: dict[Any, Frame]
    raw: Runs | None
    raw_lines: Runs | None
    deltas_us: Iterable[int]
    timestamps_us: Iterable[int]


def is_count(value: Any) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < _LARGEST_COUNT


def is_line(value: Any) -> TypeGuard[int]:
    return type(value) is int and abs(value) < _LARGEST_LINE


def as_id(key: Any) -> Any:
    return int(key) if isinstance(key, str) and key.isascii() and key.isdigit() and len(key) <= 20 else key


def checked(stored: Any, reading: Reading) -> Results:
    if not isinstance(stored, dict) or not {"mode", "frames"} & stored.keys():
        raise reading.error("this data is no stackprof profile", "Name the file that StackProf.run wrote to `out:`.")
    if not is_count(stored.get("samples")) or not isinstance(stored.get("frames"), dict):
        way_out = "Save all of `StackProf.results`, or pass `out:` to StackProf.run."
        raise reading.error("this stackprof profile lacks its samples or its frames", way_out)
    if stored.get("mode") not in MODES:
        raise damaged(reading, f"its mode is none of {', '.join(MODES)}")
    for key in ("interval", "gc_samples", "missed_samples"):
        if stored.get(key) is not None and not is_count(stored[key]):
            raise damaged(reading, f"its {key} is no count")
    frames = {as_id(key): _frame(frame, reading) for key, frame in stored["frames"].items()}
    if max(sum(frame.self_samples for frame in frames.values()), stored.get("gc_samples") or 0) > stored["samples"]:
        raise damaged(reading, "its parts hold more samples than its total")
    if stored["samples"] * (stored.get("interval") or 1) >= 1 << 52:
        raise damaged(reading, "its samples span over a century")
    if stored.get("raw") is not None and not isinstance(stored["raw"], Runs):
        raise damaged(reading, "its raw stacks are no list of integers")
    return Results(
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


def _frame(stored: Any, reading: Reading) -> Frame:
    if not isinstance(stored, dict) or not is_count(stored.get("samples")) or not is_count(stored.get("total_samples")):
        raise damaged(reading, "a frame lacks its counts")
    name, file, edges, lines = (stored.get(key) for key in ("name", "file", "edges", "lines"))
    return Frame(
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
