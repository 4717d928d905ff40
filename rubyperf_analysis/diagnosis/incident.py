"""The captures of one service at one time, and what they show together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from rubyperf_analysis.common.findings import Diagnosis, Finding
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.diagnosis.findings import Problem, diagnose, diagnose_capture, is_same, join_diagnoses
from rubyperf_analysis.loading.captures import Capture

if TYPE_CHECKING:
    from rubyperf_analysis.comparing.results import Result


class Fates(NamedTuple):
    """What became of each finding between two sides."""

    gone: tuple[Problem, ...]
    new: tuple[Problem, ...]
    remaining: tuple[Problem, ...]
    unverified: tuple[Problem, ...]
    """Found before, and the later captures could not have shown them."""

    def findings(self) -> dict[str, list[Finding]]:
        return {fate: [cause.lead for cause in causes] for fate, causes in self._asdict().items()}


@dataclass(frozen=True, eq=False)
class Incident:
    """Made by `build_incident`, which settles what its captures disagree on."""

    captures: tuple[Capture, ...]
    before: "Incident | None" = None
    policy: Policy = field(default_factory=Policy)

    @cached_property
    def findings(self) -> list[Problem]:
        """Each problem once, worst first."""
        return join_diagnoses([(capture.name, diagnose_capture(capture)) for capture in self.captures])

    @cached_property
    def diagnosis(self) -> Diagnosis:
        parts, found = (
            [diagnose_capture(capture) for capture in self.captures],
            {cause.lead.id for cause in self.findings},
        )
        ruled_out = frozenset(name for part in parts for name in part.ruled_out) - found
        unsettled = {name: why for part in parts for name, why in part.not_checked.items()}
        not_checked = {name: why for name, why in unsettled.items() if name not in found | ruled_out}
        return Diagnosis(tuple(cause.lead for cause in self.findings), ruled_out, not_checked)

    @cached_property
    def comparison(self) -> "Result | None":
        if self.before is None:
            return None
        from rubyperf_analysis.comparing.pairing import compare_sides  # SciPy is slow to import.

        return compare_sides(self.before.captures, self.captures, self.policy)

    @cached_property
    def fates(self) -> Fates:
        earlier = self.before.findings if self.before else []
        remaining = [now for now in self.findings if any(_is_persisting(was.lead, now.lead) for was in earlier)]
        absent = [was for was in earlier if not any(_is_persisting(was.lead, now.lead) for now in self.findings)]
        return Fates(
            gone=tuple(was for was in absent if self._could_show(was)),
            new=tuple(now for now in self.findings if now not in remaining),
            remaining=tuple(remaining),
            unverified=tuple(was for was in absent if not self._could_show(was)),
        )

    def _could_show(self, earlier: Problem) -> bool:
        """Only a capture like one that showed a finding can clear it."""
        name, shown_by = earlier.lead.id, self.before.captures if self.before else ()
        kinds = {each.summary.kind for each in shown_by if each.name in earlier.lead.sources}
        later = (diagnose_capture(each) for each in self.captures if each.summary.kind in kinds)
        return any(name in each.ruled_out or name in (found.id for found in each.findings) for each in later)

    def warnings(self, *, quoting: bool = False) -> list[str]:
        read = (text for capture in self.captures for text in capture.warnings(quoting=quoting))
        return list(dict.fromkeys((*read, *(self.comparison.warnings(quoting=quoting) if self.comparison else ()))))

    def shareable(self) -> "Incident":
        """Less any secret, for whatever is handed round."""
        captures = tuple(capture.shareable() for capture in self.captures)
        before = self.before.shareable() if self.before else None
        return self if captures == self.captures and before is self.before else Incident(captures, before, self.policy)


def build_incident(
    captures: Sequence[Capture], before: Sequence[Capture] = (), policy: Policy | None = None
) -> Incident:
    """The one rule for captures that disagree: a mere suspicion falls where another capture rules it out."""
    causes = join_diagnoses([(capture.name, diagnose(capture.summary)) for capture in captures]) if captures[1:] else []
    dismissed = frozenset(cause.lead.id for cause in causes if cause.is_doubtful)
    dismissed -= {cause.lead.id for cause in causes if not cause.is_doubtful}
    settled = (
        replace(capture, dismissed=dismissed)
        if dismissed and any(each.id in dismissed for each in diagnose(capture.summary).findings)
        else capture
        for capture in captures
    )
    return Incident(tuple(settled), build_incident(before) if before else None, policy or Policy())


def _is_persisting(was: Finding, now: Finding) -> bool:
    return is_same(replace(was, at=None), now)
