"""What the file of a cause provides: checks of one capture, and claims on a case."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, NamedTuple

import polars as pl

from rubyperf_analysis.common.findings import CannotTell, Finding
from rubyperf_analysis.incidents.parts import EVERY_PART
from rubyperf_analysis.kinds.base import Summary

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

Detection = Finding | list[Finding] | CannotTell | None
"""Nothing means that the capture could have shown the problem, and does not."""


class Stage(IntEnum):
    """The place of a claim in the chain from a cause to its effects."""

    ORIGIN = 0
    """Something outside the application acts on it: a lock's holder, a flood, other work, a hung service."""
    PROCESS = 1
    """A process dies, freezes or is held by one thread."""
    SLICE = 2
    """One host or one customer is slow, while the others are well."""
    WORK = 3
    """An action does more, waits longer or fails."""
    CAPACITY = 4
    """Something that all actions share runs short."""
    OUTCOME = 5
    """What users see of any of these: queues, and errors from the proxy."""


class Subject(NamedTuple):
    kind: Literal["service", "action", "frame", "statement", "template", "table", "host", "process", "value", "peer"]
    name: str = ""
    action: str | None = None
    """Where it was seen. Claims that differ only in this are one cause."""

    def __str__(self) -> str:
        # A statement or a template is too long for a name, and stands in the evidence.
        shown = self.name if self.kind not in ("statement", "template") or not self.action else None
        return ", ".join(dict.fromkeys(filter(None, (self.action, shown))))


class Doubt(NamedTuple):
    """Why a claim is only suspected."""

    rival: str
    """A sentence on what else would give the same figures."""
    confirm: str
    """The one capture that would decide."""


@dataclass(frozen=True, eq=False)
class Claim:
    """That a cause accounts for these `parts` of the excess of these `rows`."""

    subject: Subject
    stage: Stage
    title: str
    evidence: Sequence[str]
    """Sentences. Empty ones are left out."""
    sources: Sequence[str] = ()
    """The captures that show it, unless those are just the logs of requests."""
    rows: pl.Expr = field(default_factory=lambda: pl.lit(True))
    parts: tuple[str, ...] = EVERY_PART
    is_shown: bool = False
    """It rests on more than the times of requests: on a count, a message, a profile, a reading or a control group."""
    follows_load: bool = False
    """Any cause that holds threads longer would bring it about."""
    doubt: Doubt | None = None
    at_most_s: float | None = None
    """With no healthy time: the seconds that it accounts for, if that is only a part of what it covers."""
    load_s: float = 0.0
    """Work that it adds by sending more requests, which is in no request's excess."""
    since: float | None = None
    """When it was first seen, if that may be after the episode began."""
    share: float | None = None
    """For a claim that holds whether or not requests were slow, such as a leak: its share of its own capture."""
    cost: str = ""
    """With `share`, what it costs."""
    remedy: str = ""
    """If not the cause's usual one."""
    moments: Sequence[tuple[float, str, str]] = ()
    """For the timeline: when, the event's name, and a sentence."""
    next_capture: str = ""
    """What would tell more, though the cause is sure."""

    def stand_alone(self, share: float, cost: str) -> "Claim":
        """The same claim on no request's time, but on a share of its own capture."""
        return replace(self, parts=(), share=share, cost=cost)


class Dismissal(NamedTuple):
    """The captures rule the cause out."""

    reason: str
    """A sentence with the figure that does."""


Check = Callable[["Case"], Iterable[Claim | Dismissal]]


@dataclass(frozen=True, eq=False)
class Cause:
    id: str
    checks: Mapping[str, Callable[[Summary], Detection]] = field(default_factory=dict)
    """Of one capture, by its kind."""
    _: KW_ONLY
    explain: Check | None = None
    """Of an episode beside its reference."""
    inspect: Check | None = None
    """Of what was wrong all along. Whatever it yields overrules the `checks` of the kinds in `overrules`."""
    overrules: tuple[str, ...] = ()
    remedy: str = ""
    names_only_a_frame: bool = False
    """It says where the time is and not why, so the frame that grew between two profiles says more."""
    names_pids: bool = False
    """Its subject is a process, which is another one in each recording."""
    alert: str = ""
    """For a cause that is no regression of code, and that no gate in CI can catch: the condition to alert on."""


def add_doubt(finding: Finding, why: str, confirm: str) -> Finding:
    """The same finding, only suspected. `why` is a sentence to follow its evidence."""
    evidence = f"{finding.evidence} {why}"
    return replace(finding, confidence="suspected", evidence=evidence, confirm=finding.confirm or confirm)
