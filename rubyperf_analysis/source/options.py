"""What the user can say about how captures are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict, get_args

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.source.selection import Moment, Selection, Where, parse_selection

Grouping = Literal["auto", "files", "folders", "one"]
"""What makes one run: whatever the files' names and times suggest, each file, each folder, or all files together."""


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    log_format: str | None = None
    log_keys: str | None = None
    event: str | None = None
    timeline: bool = False
    group: tuple[str, ...] = ()
    selection: Selection = field(default_factory=Selection)
    runs: Grouping = "auto"
    skip_unreadable: bool = False
    keeps_requests: bool = False
    """The request table will be asked for, so each log's records are kept as it is read."""
    slug_places: frozenset[tuple[str, ...]] = frozenset()
    """Where names stand in the paths of the whole incident. One customer's requests alone would not show it."""
    keeps_sample: bool = True
    """A sample of single requests is kept, which only charts use."""
    keeps_trend: bool = True
    """Times are added up by the second, to find a latency shift. Episodes, where they are sought, say more."""

    def narrowed(self, selection: Selection) -> "ReadOptions":
        return replace(self, selection=self.selection.narrowed(selection))


class Options(TypedDict, total=False):
    """The keyword arguments of every function that reads captures. Each is the command line flag of its name."""

    format: str | None
    log_format: str | None
    log_keys: str | None
    group: str | Sequence[str] | None
    since: Moment | str | None
    until: Moment | str | None
    where: Where | None
    event: str | None
    timeline: bool
    runs: Grouping | None
    skip_unreadable: bool


def read_options(given: Options) -> ReadOptions:
    if unknown := sorted(given.keys() - Options.__annotations__.keys()):
        raise UsageError(f"There is no option {unknown[0]!r}.{list_choices(unknown[0], Options.__annotations__)}")
    group, runs = given.get("group") or (), given.get("runs") or "auto"
    if runs not in get_args(Grouping):
        raise UsageError(f"runs is {runs!r}.{list_choices(str(runs), get_args(Grouping))}")
    return ReadOptions(
        format=given.get("format"),
        log_format=given.get("log_format"),
        log_keys=given.get("log_keys"),
        group=(group,) if isinstance(group, str) else tuple(group),
        selection=parse_selection(given.get("since"), given.get("until"), where=given.get("where")),
        event=given.get("event"),
        timeline=given.get("timeline", False),
        runs=runs,
        skip_unreadable=given.get("skip_unreadable", False),
    )
