"""A finding, and the diagnosis of one capture."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Confidence = Literal["confirmed", "suspected"]


@dataclass(frozen=True)
class Finding:
    """A named cause. Its texts are plain sentences; commands in them stand between backticks."""

    id: str
    confidence: Confidence
    title: str
    evidence: str
    """What was seen, in the capture's own numbers."""
    cost: str
    remedy: str
    share: float
    """The part of the capture's cost (calls, samples, time or requests) that it touches, from 0 to 1."""
    confirm: str | None = None
    """When only suspected: the exact capture that would settle it."""
    at: str | None = None
    """Its onset, in ISO 8601 with an offset."""
    subject: str = ""
    """The frame, action, query or pids that it is about. Empty if it is about the whole service."""
    sources: tuple[str, ...] = ()
    """The captures that show it. They are filled in when captures are put together."""
    added_s: float | None = None
    """Of a cause of an episode: the time that it adds to the mean request while it lasts."""
    until: str | None = None
    """The end of its episode, or None if that goes on."""
    effects: tuple[str, ...] | None = None
    """Of a cause of an episode: the ids of the problems that follow from it."""

    def to_dict(self) -> dict[str, Any]:
        values = {**vars(self), "share": round(self.share, 6), "sources": list(self.sources)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class CannotTell:
    """This capture could not show the problem even if it were there, so a gate must not take silence for health."""

    reason: str
    """Lower case, without a full stop."""
    tell_user: bool = False
    """The reason names something to add to the capture, and is worth a line in every summary."""


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()
    """Worst first."""
    ruled_out: frozenset[str] = frozenset()
    not_checked: Mapping[str, CannotTell] = field(default_factory=dict)
    """Only of the findings that apply to the capture's kind."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "findings": [finding.to_dict() for finding in self.findings],
            "ruled_out": sorted(self.ruled_out),
            "not_checked": {name: vars(why) for name, why in sorted(self.not_checked.items())},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Diagnosis":
        return cls(
            tuple(Finding(**{**finding, "sources": ()}) for finding in stored["findings"]),
            frozenset(stored["ruled_out"]),
            {name: CannotTell(**why) for name, why in stored["not_checked"].items()},
        )


def rank_finding(finding: Finding) -> tuple[bool, float, str]:
    return finding.confidence != "confirmed", -finding.share, finding.id
