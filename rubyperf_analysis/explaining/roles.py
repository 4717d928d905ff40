"""Which capture of an incident tells which part of the story."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rubyperf_analysis.causes import profiles
from rubyperf_analysis.kinds.profile import knows_callers
from rubyperf_analysis.kinds.requests import inside
from rubyperf_analysis.kinds.requests.tables import JOB
from rubyperf_analysis.loading.captures import Capture


@dataclass(frozen=True)
class Roles:
    front: Capture | None
    """The log of a proxy or a load tool, which sees a request from outside."""
    logs: tuple[Capture, ...]
    """The application's own logs of requests and jobs, largest first."""
    profiles: tuple[Capture, ...]
    """Those of time that have stacks and saw the application work. Wall profiles come first."""
    series: tuple[Capture, ...]

    @property
    def timed(self) -> tuple[Capture, ...]:
        """The logs whose rows are broken into parts."""
        return self.logs or ((self.front,) if self.front else ())


def roles_of(captures: Sequence[Capture], formats: Collection[str] | None = None) -> Roles:
    """Logs of other `formats` are left out, since a figure must be measured alike on both sides."""
    by_kind: dict[str, list[Capture]] = {"requests": [], "profile": [], "series": []}
    for capture in sorted(captures, key=lambda each: -each.kind.size(each.summary)):
        if capture.kind.size(capture.summary):
            by_kind.get(capture.summary.kind, []).append(capture)
    logs = [each for each in by_kind["requests"] if formats is None or each.summary.format in formats]
    fronts = sorted(
        (each for each in logs if not _is_own(each)), key=lambda each: not each.summary.meta.get("from_server")
    )
    usable = (
        each for each in by_kind["profile"] if knows_callers(each.summary) and not profiles.cannot_time(each.summary)
    )
    return Roles(
        front=fronts[0] if fronts else None,
        logs=tuple(filter(_is_own, logs)),
        profiles=tuple(sorted(usable, key=lambda each: not sees_waiting(each))),
        series=tuple(by_kind["series"]),
    )


def sees_waiting(profile: Capture) -> bool:
    return profile.summary.basis in ("wall", "")


def _is_own(log: Capture) -> bool:
    tables = log.summary.tables
    return inside.is_logged(tables, *inside.OF_APPLICATION) or bool((tables["endpoints"]["method"] == JOB).all())
