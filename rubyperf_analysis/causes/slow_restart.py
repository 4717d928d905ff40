"""A deploy or a restart slows the service for a moment: fewer processes serve, and the new ones are not yet warm."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rubyperf_analysis.causes.base import Cause, Claim, Doubt, Stage, Subject
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import AT, END

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "slow-restart"
LONGEST_S = 300.0
"""An episode that outlasts this, or has not ended, is more likely the new code's fault than the restart's."""
LEAD_S = 15.0
"""A new process may answer its first request this long before the episode is seen."""
REMEDY = (
    "Restart fewer processes at a time, and warm each before it gets traffic: set `config.eager_load = true`, and let "
    "the health check pass only after a few requests to the main pages. Compile assets on another machine."
)
ALERT = "the p95 doubles in the five minutes around a restart"


def _explain(case: "Case") -> Iterator[Claim]:
    episode = case.now.within
    if episode is None or episode.goes_on or episode.seconds > LONGEST_S or case.is_across_recordings:
        return
    lives = case.now.recording.processes.filter(stream=case.now.stream)
    near = (episode.start - LEAD_S, episode.end)
    ended, began = (lives.filter(moment.is_between(*near)) for moment in (END, AT))
    # A process that came and went within the episode was rolled back, or died.
    if began.is_empty() or set(began["host"]) != set(ended["host"]) or not began.join(ended, on="pid").is_empty():
        return
    evidence = [
        f"{units.counted(began.height, 'process')} took the place of others in the episode.",
        f"It was over after {units.duration(episode.seconds)}, with the new ones still running.",
    ]
    rival = "A migration may have run with it, or someone may have restarted the service because it was slow."
    doubt = Doubt(rival, "Restart one host with no new code, and run `pidstat -u 1 60` on it.")
    title = "The service was slow while it restarted"
    yield Claim(Subject("service"), Stage.CAPACITY, title, evidence, follows_load=True, doubt=doubt)


CAUSE = Cause(ID, explain=_explain, remedy=REMEDY, alert=ALERT)
