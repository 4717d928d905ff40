"""The sentences around an explanation's causes: when, who, what cannot be told, and what to capture next."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

import polars as pl

from rubyperf_analysis.causes.shared.wording import (
    DATABASE_LOG,
    HOST_METRICS,
    PUMA_STATS,
    RAILS_LOG,
    WALL_PROFILE,
    list_names,
    quote_statement,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.accounts import Account
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import INSIDE, IS_FAILURE, PART_WORDS, TIMES, WIDESPREAD, share_of_excess
from rubyperf_analysis.incidents.slices import Slice, rows_of
from rubyperf_analysis.kinds.requests.tables import ACTION

_MOST_REMARKS = 3
"""Of unexplained actions, and of new messages."""
_VISIBLE_RISE = 1.3
"""A figure of the whole service leads the headline only if it rose this far. Otherwise that of the slice does."""
_GLARING_FAILURES = 0.25
"""Where this many more of the requests fail, that leads the headline, however slow the others are."""
_MINUTES_FROM_S = 1800
"""In a recording this long, times are told to the minute, unless the episode is very short."""
_NOUNS = {"endpoint": "action", "user_agent": "user agent", "job_queue": "queue"}
_DATES_FROM_S = 25 * 3600
"""Past a day's rotation, a time of day could be of either day."""
_SHORT_EPISODE_S = 180
"""Whole minutes would misplace a shorter episode by much of its length."""
_SURGE_RATIO, _SURGE_SHARE = 3, 0.05
"""A slice's traffic is worth comparing with its usual share if it grew this many times, to this much."""
_NAMED_SHARE = 0.1
"""A part, query or template with less of the time is no place to look first."""
_STEADY_DRIFT = 0.15
"""Healthy runs of one machine differ by up to this much."""
_NEARLY_ALL = 0.95
"""A part this large would only repeat the request's own figure."""


class Headline(NamedTuple):
    """The first sentence, and what a chart must know in order to show the same figures."""

    text: str
    actions: tuple[str, ...] = ()
    """Those that it names."""
    is_of_inside: bool = False
    """Its figures for the action are of the time inside the application."""
    is_verdict: bool = False
    """It is the comparison's own sentence."""


def write_headline(explanation: Explanation) -> Headline:
    lead, comparison = explanation.lead, explanation.incident.comparison
    if lead.case.now.within and lead.episode:
        worse = "Worse. " if explanation.verdict == "worse" else ""
        return _add_who(worse + describe_when(lead), lead.case)
    if comparison is None:
        return _describe_one_side(explanation)
    has_errors = any(each.rows.filter(metric="error_rate", verdict="worse").height for each in comparison.changes)
    if comparison.verdict == "worse" and not has_errors and (change := _describe_change(explanation)):
        return change._replace(text=f"Worse: {change.text}")
    if is_led_by_cause(explanation):
        cause = explanation.causes[0]
        times = "Requests got faster" if comparison.verdict == "better" else "The times prove no change"
        return Headline(
            f"{cause.title}{'' if cause.confidence == 'confirmed' else ', it seems'}. {times}.", (cause.subject,)
        )
    of_actions = (each.rows for each in comparison.changes[:1] if "endpoint" in each.key)
    moved = (
        rows.filter(pl.col("verdict").is_in(["better", "worse"])).select(ACTION).to_series() for rows in of_actions
    )
    return Headline(comparison.sentence, tuple(name for names in moved for name in names[:1]), is_verdict=True)


def _add_who(text: str, case: Case) -> Headline:
    return Headline(
        f"{text} {describe_who(case)}", tuple(each.value for each in case.slices if each.field == "endpoint")
    )


def is_led_by_cause(explanation: Explanation) -> bool:
    """Whether the headline is the first cause's title, as it is where the times show no change for the worse."""
    is_compared = explanation.verdict is not None and not explanation.lead.case.now.within
    return is_compared and not explanation.is_worse and bool(explanation.causes)


def write_standing_title(explanation: Explanation) -> str:
    if explanation.incident.before:
        return "On both sides, and so no cause of the change"
    return "There all along, and so no cause of the episode"


def name_sides(explanation: Explanation) -> dict[str, str]:
    """What the columns of the breakdown are called."""
    was, now = ("usual", "during") if explanation.lead.case.now.within else ("before", "after")
    return {"before_s": was, "mean_s": now}


def describe_span(account: Account) -> str:
    """Such as `from 14:02 to 14:41 UTC`."""
    episode, recording = account.episode, account.case.now.recording
    assert episode
    start, end = recording.moment(episode.start), recording.moment(episode.end)
    first, last = recording.span or (episode.start, episode.end)

    def clock(moment: datetime) -> str:
        day = "%b %d " if last - first > _DATES_FROM_S else ""
        if last - first >= _MINUTES_FROM_S and episode.seconds >= _SHORT_EPISODE_S:
            return (moment + timedelta(seconds=30)).strftime(f"{day}%H:%M")
        return moment.strftime(f"{day}%H:%M:%S")

    if episode.goes_on:
        return f"from {clock(start)} {start:%Z} to the end of the logs"
    return f"from {clock(start)} to {clock(end)} {end:%Z}"


def choose_lead_figure(account: Account) -> tuple[str, str, str]:
    """The figure that shows an episode best: what it is, and its value in the reference and in the episode."""
    case = account.case
    assert account.episode

    def measure(value: pl.Expr) -> list[float]:
        return [side.select(value).item() or 0.0 for side in (case.reference, case.rows)]

    failing = measure(IS_FAILURE.mean())
    more_failing = failing[1] - failing[0]
    if more_failing >= _GLARING_FAILURES or more_failing * case.failure_s * case.rows.height > case.excess_s:
        return f"the share of {case.noun}s that fail", units.percent(failing[0]), units.percent(failing[1])
    if case.is_queued:
        was, now = map(units.duration, measure(pl.mean("delay_s")))
        return "the mean wait of a job in its queue", was, now
    if account.episode.signal == "throughput" and case.rates and case.rates[1] < case.rates[0] / 2:
        return f"the {case.noun}s a second", units.number(case.rates[0]), units.number(case.rates[1])
    latency, jobs = pl.col("latency_s"), " of jobs" * (case.noun == "job")
    choices = [(f"the p95{jobs}", measure(take_percentile(latency, 0.95)))]
    if outer := case.outer_slices:
        choices.append(
            (f"the p95 of {_name_values(case, outer)}", measure(take_percentile(latency.filter(rows_of(outer)), 0.95)))
        )
    choices += [
        (f"the mean {case.noun}", measure(latency.mean())),
        (f"the longest {case.noun}", measure(latency.max())),
    ]
    visible = (each for each in choices if each[1][1] >= _VISIBLE_RISE * each[1][0] > 0)
    what, (before, during) = next(visible, choices[-2])
    return what, units.duration(before), units.duration(during)


def take_percentile(values: pl.Expr, quantile: float) -> pl.Expr:
    """The percentile as summaries give it."""
    return values.quantile(quantile, "equiprobable")


def describe_when(account: Account) -> str:
    case, span = account.case, describe_span(account)
    what, was, now = choose_lead_figure(account)
    hit = case.hit_count
    were = f"{units.counted(hit, case.noun)} {'was' if hit == 1 else 'were'} hit"
    share = f" {were}, {hit / case.rows.height:.0%} of all in that time." if hit else ""
    return f"{span[0].upper()}{span[1:]}, {what} went from {was} to {now}.{share}"


def name_slice(case: Case, part: Slice) -> str:
    is_plain = part.field in ("endpoint", "host", "client", "user_agent")
    return (case.label if is_plain else case.name_value)(part.field, part.value)


def _name_values(case: Case, slices: list[Slice]) -> str:
    return list_names([name_slice(case, each) for each in slices])


def describe_who(case: Case) -> str:
    what = "failures" if case.is_failing else "added time"
    if not case.slices:
        nobody = "job class, queue or host" if case.noun == "job" else "action, host or client"
        return f"It was everywhere: no {nobody} has most of the {what}."
    said: list[str] = []
    for field, group in groupby(case.slices, key=lambda each: each.field):
        slices = list(group)
        noun = "job class" if (field, case.noun) == ("endpoint", "job") else _NOUNS.get(field, field)
        held, traffic, usual = (
            sum(getattr(each, f"{name}_share") for each in slices) for name in ("excess", "traffic", "usual")
        )
        has = f"{_name_values(case, slices)} {'have' if slices[1:] else 'has'} {min(held, 1):.0%} of the {what}"
        surge = f", up from {usual:.0%}" if traffic >= max(_SURGE_RATIO * usual, _SURGE_SHARE) else ""
        count = units.counted(len(slices), noun) if slices[1:] else f"one {noun}"
        first = f"It was {count}: {has}, and {traffic:.0%} of the traffic{surge}."
        said.append(f"Within that, {has}." if said else first)
    return " ".join(said)


def name_parts(case: Case) -> dict[str, str]:
    if case.knows_database:
        return PART_WORDS
    return PART_WORDS | {"app": "the application" if case.knows_queue else "the application or its queue"}


def describe_where(case: Case) -> str:
    """Empty where the captures split no time."""
    known = [part for part in TIMES if case.rows[part].count()]
    if len(known) < 2 or case.excess_s <= 0:
        return ""
    words = name_parts(case) | {"delay": "the job's queue"}
    outer = case.outer_slices
    rows = case.rows.filter(rows_of(outer)) if outer else case.rows
    shares = sorted(((share_of_excess(rows, (part,), TIMES), words[part[:-2]]) for part in known), reverse=True)
    largest = " and ".join(f"{share:.0%} is in {name}" for share, name in shares[:2] if share >= _NAMED_SHARE)
    return f"Of the added time, {largest}."


def _describe_action(explanation: Explanation, name: str) -> str:
    """By the breakdown, so that the headline and the table agree."""
    own = explanation.breakdown.filter(pl.col("part").is_in([part[:-2] for part in INSIDE]), endpoint=name)
    was, now = (units.duration(float(own[side].sum())) for side in ("before_s", "mean_s"))
    return f"{name} went from {was} to {now}" if own["before_s"].count() else f"{name} is new, and takes {now}"


def _describe_change(explanation: Explanation) -> Headline | None:
    case = explanation.lead.case
    if not (case.rows.height and case.reference.height):
        return None
    slower, what = case.slowdowns, "action" if case.knows_actions else "job" if case.noun == "job" else "endpoint"
    means = [each or 0 for each in case.means("latency_s")]
    mean = f"the mean {case.noun} went from {units.duration(means[0])} to {units.duration(means[1])}"
    is_glaring = bool(slower and slower[0].ratio >= 2)
    if means[1] > means[0] and case.drift >= WIDESPREAD:
        widespread = f"nearly every {what} is slower, and {mean}."
        if not is_glaring:
            return Headline(widespread)
        went = _describe_action(explanation, slower[0].name)
        return Headline(f"{widespread} Beyond that, {went}.", (slower[0].name,), is_of_inside=True)
    if means[1] > means[0] and share_of_excess(case.rows, ("queue_s", "outside_s")) > 0.5 and not is_glaring:
        return Headline(f"{mean}, and most of that is added before it reaches its action.")
    awards = explanation.lead.ranking.awards
    if means[1] > means[0] and awards and awards[0].claim.subject.kind in ("service", "host", "table", "value"):
        return _add_who(f"{mean}.", case)
    if not slower:
        return _add_who(f"{mean}.", case) if means[1] >= _VISIBLE_RISE * means[0] else None
    went = _describe_action(explanation, slower[0].name)
    if slower[1:]:
        went += f", and {units.counted(len(slower) - 1, f'other {what}')} got slower too"
    elif len(case.actions_now) > 1:
        rest = "did not move" if abs(case.drift - 1) < _STEADY_DRIFT else f"moved together, by about {case.drift:.1f}x"
        went += f". The other {what}s {rest}"
    return Headline(f"{went}.", (slower[0].name,), is_of_inside=True)


def _describe_one_side(explanation: Explanation) -> Headline:
    case, causes = explanation.lead.case, explanation.causes
    sure = sum(each.confidence == "confirmed" for each in causes)
    counts = [
        f"{units.counted(count, 'problem')} {'is' if count == 1 else 'are'} {word}"
        for count, word in ((sure, "confirmed"), (len(causes) - sure, "suspected"))
        if count
    ]
    found = f"{' and '.join(counts)}." if causes else "No cause stands out."
    if explanation.breakdown.is_empty() or not (whole_s := float(case.rows["latency_s"].sum())):
        return Headline(found)
    name = explanation.breakdown["endpoint"][0]
    parts = explanation.breakdown.filter(endpoint=name).sort("mean_s", "part")
    share = float(case.rows.filter(endpoint=name)["latency_s"].sum()) / whole_s
    largest = f", of which {units.duration(parts['mean_s'][-1])} is in {name_parts(case)[parts['part'][-1]]}"
    if parts["mean_s"][-1] >= _NEARLY_ALL * float(parts["mean_s"].sum()):
        largest = f", nearly all of it in {name_parts(case)[parts['part'][-1]]}"
    each = f"{units.duration(float(parts['mean_s'].sum()))} a {case.noun}{largest if parts.height > 1 else ''}"
    takes = f"{share:.0%} of the time, at {each}" if share else each
    return Headline(f"{found} {name} takes {takes}.", (name,))


def list_remarks(explanation: Explanation) -> Iterator[str]:
    """What follows from the causes, what they leave open, and the other episodes."""
    lead = explanation.lead
    if lead.case.was and (lead in explanation.episodes or explanation.is_worse):
        yield from _remark_on_account(lead, explanation)
    for account in (each for each in explanation.episodes if each is not lead and each.case.now.within):
        causes = list_names([each.id for each in account.causes])
        why = f"The {'causes are' if account.causes[1:] else 'cause is'} {causes}." if causes else ""
        episode = f"{describe_when(account)} {describe_who(account.case)}"
        yield f"Another episode: {episode} {why or 'Its cause is not known.'}"
    if lead.case.was is None:
        yield from _remark_on_costs(lead.case)
    if explanation.incident.before is None and (span := explanation.recording.span):
        length = describe_length(span[1] - span[0])
        if explanation.episodes:
            yield f"Nothing else stands out in the {length} that the logs cover."
        else:
            yield f"No stretch of the {length} is worse than the rest."


def describe_length(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return units.counted(round(seconds / length), unit)
    return units.counted(round(seconds), "second")


def _remark_on_account(account: Account, explanation: Explanation) -> Iterator[str]:
    case, ranking = account.case, account.ranking
    if not account.causes and case.now.within and (where := describe_where(case)):
        yield where
    if ranking.following and account.causes:
        names = list_names([each.name for each in ranking.following])
        yield f"Also slower, with no sign of a cause of their own: {names}. They share the process and the host."
    for each in ranking.unexplained[:_MOST_REMARKS]:
        where = name_parts(case)[each.largest_part[:-2]]
        change = _describe_action(explanation, each.name)
        yield f"Not explained: {change}, mostly in {where}. These captures cannot tell why."
    if not explanation.causes and not ranking.unexplained:
        yield "These captures show the change, but not its cause."
    if new := case.new_messages.head(_MOST_REMARKS).select("pattern", "writer", "count").rows():
        yield f"New in the logs: {'; '.join(f'{pattern} ({writer}, {count:,}x)' for pattern, writer, count in new)}."


def _remark_on_costs(case: Case) -> Iterator[str]:
    """With no healthy time: what a tuner would look at next."""
    for table, word in ((case.now.statements, "query"), (case.now.templates, "template")):
        rows = table.group_by("name").agg(pl.sum("seconds")).sort("seconds", "name").tail(1)
        for name, seconds in rows.filter(pl.col("seconds") >= _NAMED_SHARE * case.inside_s).rows():
            shown = quote_statement(name) if word == "query" else name
            yield f"The costliest {word} is {shown}, with {min(seconds / case.inside_s, 1):.0%} of the time."
    for stream in case.now.recording.streams:
        lost = case.now.recording.requests.filter(~pl.col("finished"), stream=stream)["endpoint"].drop_nulls()
        if lost.len():
            names = list_names(lost.cast(pl.String).value_counts(sort=True)["endpoint"].to_list())
            count = units.counted(lost.len(), "job" if stream == "job" else "request")
            yield f"{count} began and never ended, in {names}."


def suggest_capture(explanation: Explanation) -> str:
    """The one capture that would tell most. Empty if nothing is left open."""
    causes, lead = explanation.causes, explanation.lead
    case = lead.case
    if (causes and causes[0].confirm) or explanation.verdict not in (None, "worse", "mixed"):
        return ""
    if causes and not lead.ranking.unexplained:
        return next((award.claim.next_capture for award in lead.ranking.awards[:1]), "")
    if not case.knows_actions and case.noun == "request":
        return RAILS_LOG
    if case.was is None:
        return "Take the same captures of a time when all was well, and give them with --before."
    if share_of_excess(case.rows, ("db_s",)) >= 0.5 and not case.now.recording.database.captures:
        return DATABASE_LOG
    if case.drift >= WIDESPREAD and not case.now.readings.machines:
        return HOST_METRICS
    return WALL_PROFILE if case.slowdowns or case.rows["queue_s"].count() else PUMA_STATS
