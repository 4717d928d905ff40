"""An option that changed nothing would let the user believe that it had."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.formats import list_formats
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat
from rubyperf_analysis.source.selection import Selection


def keep_usable(options: ReadOptions, capture: Capture) -> ReadOptions:
    """Less those that would be refused for this capture alone."""
    return replace(
        options,
        group=options.group if capture.kind.unused_groups else (),
        event=options.event if "event" in capture.summary.meta else None,
        timeline=options.timeline
        and any(each.timeline and each.timeline.kind == capture.kind.name for each in list_formats()),
        selection=Selection() if capture.ignores_selection else options.selection,
    )


def refuse(options: ReadOptions, captures: Sequence[Capture]) -> None:
    applied = [keep_usable(options, capture) for capture in captures]
    for name, needs in (
        ("group", "request logs"),
        ("timeline", "Vernier profiles"),
        ("event", "perf output that names its events"),
    ):
        if getattr(options, name) and not any(getattr(each, name) for each in applied):
            raise UsageError(
                f"{captures[0].name}: --{name} applies to {needs}, and this is {captures[0].title}. Leave it out."
            )
    for capture in captures:
        if (
            options.event
            and capture.is_saved
            and not capture.summary.meta.get("event", options.event).startswith(options.event)
        ):
            raise UsageError(
                f"{capture.name}: this summary keeps only {capture.summary.basis}. Name the capture itself."
            )


def warn_of_unmatched_groups(options: ReadOptions, captures: Sequence[Capture]) -> Iterator[Caveat]:
    unused = [set(find(each.summary, options.group)) for each in captures if (find := each.kind.unused_groups)]
    for group in options.group:
        if all(group in each for each in unused):
            yield Caveat(
                "", f"--group {group} matches no path. It is set against the path alone, with no method or query."
            )
