"""What happened when, from the evidence: onsets, first errors, restarts, deploys, locks, new messages, recoveries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import polars as pl

from rubyperf_analysis.causes.shared.wording import list_names
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.accounts import Account
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.story import list_harmed, list_new_failures
from rubyperf_analysis.incidents.hosts import Readings
from rubyperf_analysis.incidents.parts import AT
from rubyperf_analysis.incidents.recording import Recording
from rubyperf_analysis.kinds.base import cache_weakly
from rubyperf_analysis.kinds.messages import Topic

_OF_PROCESSES = {
    Topic.deploy: ("deploy", "A deploy is logged."),
    Topic.server_stop: ("restart", "The server stops."),
    Topic.server_boot: ("restart", "The server boots."),
    Topic.worker_exit: ("restart", "A process dies."),
    Topic.worker_timeout: ("restart", "A worker is killed for taking too long."),
    Topic.out_of_memory: ("restart", "A process runs out of memory."),
    Topic.worker_boot: ("restart", "A worker boots."),
}
_SAME_RESTART_S = 30.0
"""A worker's boot and its first request follow the restart that caused them within this time."""
_SAME_ROW_S = 2.0
"""Like events this close together share a row, as the lines of one boot do."""
_MOST_LIKE_ROWS = 5
"""Like events that would take more rows than this share one, with their count."""
_FEWEST_OF_PROCESS = 20
"""Two workers that each served this many requests, and never in turn, did not run side by side."""
_FEWEST_READINGS = 3
"""pidstat leaves an idle process out, so a reading or two do not tell when it began."""
_MOST_NEW_MESSAGES, _FEWEST_MESSAGES = 4, 3
"""A message of no known topic that comes fewer times may be chance."""
_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("time", "until"), pl.Datetime("us", "UTC")),
        **dict.fromkeys(("event", "host", "text"), pl.String()),
        "count": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Event:
    at: float
    """In seconds since 1970."""
    name: str
    text: str
    host: str | None = None
    count: int = 1
    until: float | None = None
    """Of several, the last."""


@cache_weakly
def list_events(explanation: Explanation) -> list[Event]:
    """Every event of the later side by itself, in order of time."""
    recording = explanation.recording
    if recording.span is None:
        return []
    of_episodes = (event for each in list_harmed(explanation) if each.episode for event in _list_episode_events(each))
    return sorted(dict.fromkeys((*of_episodes, *_find_restarts(recording))), key=lambda each: each.at)


def build_timeline(explanation: Explanation) -> pl.DataFrame:
    """The events, with those that repeat in one row."""

    def likeness(event: Event) -> tuple[str, str]:
        return event.name, event.text

    events = sorted(list_events(explanation), key=likeness)
    merged = [row for _, like in groupby(events, likeness) for row in _merge_repeats(list(like))]
    moment = explanation.recording.moment
    rows = [
        (moment(each.at), each.until and moment(each.until), each.name, each.host, each.text, each.count)
        for each in sorted(merged, key=lambda each: each.at)
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _merge_repeats(like: list[Event]) -> Iterator[Event]:
    bursts = [like[:1]]
    for event in like[1:]:
        if event.at - bursts[-1][-1].at > _SAME_ROW_S:
            bursts.append([])
        bursts[-1].append(event)
    for burst in bursts if len(bursts) <= _MOST_LIKE_ROWS else [like]:
        first, last = burst[0], burst[-1]
        yield replace(
            first,
            host=list_names(sorted({each.host for each in burst if each.host})) or None,
            count=sum(each.count for each in burst),
            until=last.at if last.at - first.at > _SAME_ROW_S else None,
        )


def _list_episode_events(account: Account) -> Iterator[Event]:
    case, episode = account.case, account.episode
    assert episode
    if case.now.within:
        what, was, now = sentences.choose_lead_figure(account)
        yield Event(episode.start, "onset", f"{what[0].upper()}{what[1:]} goes from {was} to {now}.")
        lasted = sentences.describe_length(episode.seconds)
        if episode.goes_on:
            yield Event(episode.end, "end of the logs", f"It still goes on, after {lasted}.")
        else:
            yield Event(episode.end, "recovery", f"The episode ends, after {lasted}.")
    for row in list_new_failures(case).drop_nulls("end").sort("end").head(1).to_dicts():
        error = row["error"] or row["status"]
        how = f"fails with {error}" if error else "fails" if row["finished"] else "is lost"
        yield Event(row["end"], "first error", f"{row['endpoint'] or 'A request'} {how}.", row["host"])
    yield from (Event(*moment) for award in account.ranking.awards for moment in award.claim.moments)
    is_of_process = pl.col("topic").is_in(list(_OF_PROCESSES)).fill_null(False)
    is_notable = pl.col("topic").is_not_null() | (pl.col("count") >= _FEWEST_MESSAGES)
    messages = case.new_messages.filter(~is_of_process, is_notable).drop_nulls("first")
    for row in messages.head(_MOST_NEW_MESSAGES).to_dicts():
        yield Event(row["first"], "new message", f"{row['writer']}: {row['pattern']}", count=row["count"])


def _find_restarts(recording: Recording) -> list[Event]:
    """A worker's boot, or a new pid, is told only where nothing else tells of that restart."""
    assert recording.span
    logged = recording.messages.filter(pl.col("topic").is_in(list(_OF_PROCESSES)), AT.is_between(*recording.span))
    boots = pl.col("topic") == Topic.worker_boot
    listed = Readings(recording.readings.table.filter(AT.is_between(*recording.span)))
    events: list[Event] = []
    for found in (
        _list_logged(logged.filter(~boots)),
        _list_logged(logged.filter(boots)),
        _find_successors(listed.processes, _FEWEST_READINGS),
        _find_successors(recording.processes, _FEWEST_OF_PROCESS),
    ):
        # Each restart covers the stretch of time around it, on its own host or on one that is not known.
        covered = {(each.host, int(each.at // _SAME_RESTART_S) + step) for each in events for step in (-1, 0, 1)}
        slots = ((each, int(each.at // _SAME_RESTART_S)) for each in found)
        events += [each for each, slot in slots if not {(each.host, slot), (None, slot)} & covered]
    return events


def _list_logged(messages: pl.DataFrame) -> list[Event]:
    """One boot or death writes several lines."""
    once = messages.sort("at").filter(pl.struct("topic", "host", AT.round()).is_first_distinct())
    return [Event(at, *_OF_PROCESSES[topic], host) for at, topic, host in once.select("at", "topic", "host").rows()]


def _find_successors(processes: pl.DataFrame, fewest: int) -> list[Event]:
    """The processes that were first seen only after another of their host and stream was last seen."""
    known = processes.filter(pl.col("count") >= fewest)
    successors = known.filter(pl.min("last").over("stream", "host") < AT).sort("at").select("at", "host")
    return [Event(at, "restart", "A new process takes over.", host) for at, host in successors.rows()]
