"""The findings of each capture, joined so that each problem of an incident is told once, with all its evidence."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from rubyperf_analysis.causes import CAUSES
from rubyperf_analysis.common.findings import CannotTell, Diagnosis, Finding, rank_finding
from rubyperf_analysis.kinds.base import Summary, cache_weakly
from rubyperf_analysis.loading.captures import Capture

_SAME_ONSET = timedelta(minutes=5)
"""Two captures that date one problem this close together show the same."""


@cache_weakly
def diagnose(summary: Summary) -> Diagnosis:
    """What one capture shows, whatever the others do."""
    if summary.stored_diagnoses:
        return _join_runs([Diagnosis.from_dict(stored) for stored in summary.stored_diagnoses])
    checks = {name: cause.checks[summary.kind] for name, cause in CAUSES.items() if summary.kind in cause.checks}
    outcomes = {name: check(summary) for name, check in checks.items()}
    found = (each for outcome in outcomes.values() for each in (outcome if isinstance(outcome, list) else [outcome]))
    return Diagnosis(
        tuple(sorted((each for each in found if isinstance(each, Finding)), key=rank_finding)),
        frozenset(name for name, outcome in outcomes.items() if not outcome),
        {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, CannotTell)},
    )


def diagnose_capture(capture: Capture) -> Diagnosis:
    """Less the suspicions that another capture of its incident rules out."""
    own = diagnose(capture.summary)
    kept = (replace(each, sources=(capture.name,)) for each in own.findings if each.id not in capture.dismissed)
    return replace(own, findings=tuple(kept))


def _join_runs(parts: Sequence[Diagnosis]) -> Diagnosis:
    """Of several runs: the worst case of each finding. A finding is ruled out only if every run rules it out."""
    worst: dict[tuple[str, str], Finding] = {}
    for finding in sorted((finding for part in parts for finding in part.findings), key=rank_finding):
        worst.setdefault((finding.id, finding.subject), finding)
    return Diagnosis(
        tuple(worst.values()),
        frozenset.intersection(*(part.ruled_out for part in parts)),
        {name: why for part in parts for name, why in part.not_checked.items() if name not in dict(worst.keys())},
    )


class Sighting(NamedTuple):
    capture: str
    finding: Finding


class Problem(NamedTuple):
    sightings: tuple[Sighting, ...]
    """Surest and worst first."""
    absent_from: tuple[str, ...]
    """The captures that could have shown it, and do not."""

    @property
    def lead(self) -> Finding:
        """The surest sighting, with every capture that shows it as a source."""
        return replace(self.sightings[0].finding, sources=tuple(each.capture for each in self.sightings))

    @property
    def is_doubtful(self) -> bool:
        """Only suspected, and another capture rules it out."""
        return self.lead.confidence == "suspected" and bool(self.absent_from)

    @property
    def agreement(self) -> str:
        """Sentences on how the captures bear each other out. Empty where there is nothing to say."""
        sure, unsure = (
            ", ".join(each.capture for each in self.sightings if each.finding.confidence == confidence)
            for confidence in ("confirmed", "suspected")
        )
        said = []
        if sure and unsure:
            said.append(f"Suspected from {unsure}, and confirmed by {sure}.")
        elif len(self.sightings) > 1:
            said.append(f"{len(self.sightings)} captures {'show it' if sure else 'suggest it, but none confirms it'}.")
        if self.absent_from:
            said.append(f"Not seen in {', '.join(self.absent_from)}, which could have shown it.")
        return " ".join(said)


def join_diagnoses(diagnoses: Sequence[tuple[str, Diagnosis]]) -> list[Problem]:
    """Worst first, from each capture's name and diagnosis. The captures are taken to be of one service at one time."""
    sightings = [Sighting(name, finding) for name, diagnosis in diagnoses for finding in diagnosis.findings]
    groups: list[list[Sighting]] = []
    for sighting in sorted(sightings, key=lambda each: rank_finding(each.finding)):
        if group := next((group for group in groups if is_same(group[0].finding, sighting.finding)), None):
            group.append(sighting)
        else:
            groups.append([sighting])
    found = [
        Problem(tuple(group), tuple(name for name, each in diagnoses if group[0].finding.id in each.ruled_out))
        for group in groups
    ]
    return sorted(found, key=lambda cause: cause.is_doubtful)


def is_same(one: Finding, other: Finding) -> bool:
    if one.id != other.id:
        return False
    if one.at and other.at:
        return abs(datetime.fromisoformat(one.at) - datetime.fromisoformat(other.at)) <= _SAME_ONSET
    # A capture that is too coarse to name a subject may still show the same problem.
    return one.subject == other.subject or not (one.subject and other.subject)
