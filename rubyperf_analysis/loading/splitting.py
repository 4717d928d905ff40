"""Makes two sides of one set of files."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.loading.captures import Capture, only
from rubyperf_analysis.loading.narrowing import NothingSelected
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.selection import Moment, selection_of, written

Halves = tuple[list[Capture], list[Capture]]


def at_time(read: Callable[[ReadOptions], list[Capture]], options: ReadOptions, at: Moment | str) -> Halves:
    """Read the files twice, before and from a time. Each half is one run, and captures without a clock are left out."""
    sides = []
    for word, window in (("before", selection_of(until=at)), ("from", selection_of(since=at))):
        when = written(window.moments[0]) if window.moments else at
        try:
            timed = [each for each in read(replace(options.narrowed(window), runs="one")) if not each.ignores_selection]
        except NothingSelected as error:
            raise UsageError(f"Nothing is logged {word} {when}. Split at a time within the log. {error}") from error
        sides.append(
            [
                replace(each, summary=replace(each.summary, files=(f"{each.name} {word} {when}",)), grouping="")
                for each in timed
            ]
        )
    return sides[0], sides[1]


def as_pasted(captures: Sequence[Capture]) -> Halves:
    """Of one file that holds the results of before and of after."""
    capture = only(captures, "Give two sides to compare.")
    if not (halves := capture.kind.halves(capture.summary)):
        raise UsageError(
            f"{capture.name}: this is one side only. Give a before and an after, a log and a time to split it at "
            "(--split-at), or a benchmark's paste that holds both sides."
        )
    before, after = (
        capture.as_one_run(replace(capture.summary, tables=tables, files=(f"{capture.name} ({word})",)))
        for word, tables in zip(("before", "after"), halves, strict=True)
    )
    return [before], [after]
