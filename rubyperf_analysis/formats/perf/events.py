"""perf's events: which of several to show, and what its periods count."""

import re
from collections.abc import Collection, Mapping

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.common.text import shorten_text
from rubyperf_analysis.source.reading import Reading

UNKNOWN = "[unknown]"
LOST_SAMPLES = "perf lost samples while recording. Record again with a lower -F or a larger -m."

_CLOCKS = ("cpu-clock", "task-clock")
_KIND_OF_CORE = Regex(r"^(?:cpu_(?:core|atom|lowpower)|apple_\w+_pmu|armv\d+_\w+)/([\w-]+)/$")
"""On a CPU with two kinds of core, perf opens one event for each. Together they are the one that was asked for."""
_NAMES_LISTED = 8


def find_basis(event: str) -> str:
    """Drop what only says how an event was sampled: `cpu-clock/freq=499/` and `cpu-clock:ppp` are `cpu-clock`."""
    name, modifiers = event, ""
    if found := re.fullmatch(r"(.+?)(?::|(?<=/))([ukhpPGHISDWeb]+)", event):
        name, modifiers = found.groups()
    name = re.sub(r"(?<=[/,])(?:freq|period|call-graph|stack-size|max-stack)=\w+,?", "", name)
    name = name.replace(",/", "/").removesuffix("//")
    name = _KIND_OF_CORE.sub(r"\1", name)
    rings = "".join(ring for ring in "uk" if ring in modifiers)
    return f"{name}:{rings}" if len(rings) == 1 else name


def merge_kinds_of_core(event: str) -> str:
    """One name for `cpu_atom/cycles/P` and `cpu_core/cycles/P`."""
    return find_basis(event) if _KIND_OF_CORE.match(event.rpartition("/")[0] + "/") else event


def _strip_rings(event: str) -> str:
    return re.sub(r":[uk]$", "", find_basis(event))


def find_weight_unit(event: str) -> str:
    return "ns" if _strip_rings(event) in _CLOCKS else "events" if event else "periods"


def choose_event(samples: Mapping[str, int], reading: Reading) -> str | None:
    """The event asked for, if it is among these. Unasked, one that measures time, or else the most sampled."""
    if (wanted := reading.options.event) is None:
        ranked = sorted(samples, key=lambda event: (not _is_time(event), -samples[event], event))
        return next(iter(ranked), None)
    for same in (str, find_basis, _strip_rings):
        found = sorted(event for event in samples if same(event) == wanted)
        if len(found) > 1:
            raise reading.error(f"--event {wanted} could be {' or '.join(found)}", "Give the whole name.")
        if found:
            return found[0]
    return None


def _is_time(event: str) -> bool:
    return _strip_rings(event) in _CLOCKS or bool(re.fullmatch(r"(?:\w+/)?(?:cpu-)?cycles/?", _strip_rings(event)))


def absent_event_error(events: Collection[str], reading: Reading) -> Exception:
    cause = f"holds no event {reading.options.event}"
    if not any(events):
        return reading.error(cause, "It names no events: leave out --event.")
    return reading.error(cause, f"Choose from: {_list_events(dict.fromkeys(events))}.")


def warn_of_others(shown: str, others: Mapping[str, int | None], reading: Reading) -> None:
    if others and reading.options.event is None:
        reading.warn(
            f"Holds several events, and only {_list_events({shown: None})} is shown. "
            f"Choose another with --event: {_list_events(others)}."
        )


def _list_events(samples: Mapping[str, int | None]) -> str:
    names = [
        (shorten_text(event, 80) or "one with no name") + (f" ({count:,} samples)" if count else "")
        for event, count in sorted(samples.items())
    ]
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")
