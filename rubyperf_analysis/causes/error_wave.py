"""Many requests or jobs fail that used to succeed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.evidence import (
    HELD,
    RAILS_LOG,
    commonest,
    list_names,
    slowest_endpoints,
)
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import (
    AT,
    FAILURES,
    IS_FAILURE,
)
from rubyperf_analysis.incidents.slices import surprise
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "error-wave"
FEWEST_FAILURES, LEAST_SURPRISE, RISE = 4, 5.0, 3.0
STANDING_RATE, STANDING_FAILURES = 0.1, 10
"""With no healthy time, this share of an action's requests fail with one error."""
REMEDY = (
    "Read the exception's first backtrace in the log, and see what changed when it began: a deploy, a setting, or a "
    "service that the action calls. If it was a deploy, roll it back first. Failed jobs are retried, so pause their "
    "queue if the retries would flood a service that is down."
)
_GAVE_UP = (
    Topic.pool_timeout,
    Topic.too_many_connections,
    Topic.lock_timeout,
    Topic.deadlock,
    Topic.statement_timeout,
    Topic.request_timeout,
)
"""Errors that say that something else was slow or full."""
_MOST_WAVES = 3
_KEY = ("error", "status")
_OF_PROXY = pl.col("status").is_in([499, 502, 503, 504]).fill_null(False) & pl.col("error").is_null() | ~pl.col(
    "finished"
)


def _wave(case: "Case", error: str | None, status: int | None) -> Claim | None:
    is_own = IS_FAILURE & pl.col("error").cast(pl.String).eq_missing(error) & pl.col("status").eq_missing(status)
    failed = case.rows.filter(is_own)
    names = slowest_endpoints(case, is_own)
    is_narrow = 0 < len(names) <= 3 and failed.filter(pl.col("endpoint").is_in(names)).height >= 0.8 * failed.height
    now, was = (rows.filter(pl.col("endpoint").is_in(names) | (not is_narrow)) for rows in (case.rows, case.reference))
    count, usual = now.filter(is_own).height, (was.filter(is_own).height + 0.5) / (was.height + 1)
    if case.was and (count < RISE * usual * now.height or surprise(count, now.height, usual) < LEAST_SURPRISE):
        return None
    if not case.was and count < max(STANDING_FAILURES, STANDING_RATE * now.height):
        return None
    told = case.now.messages.filter(pl.col("exception") == error) if error else case.now.messages.clear()
    gave_up = (
        commonest(told, "topic") in _GAVE_UP
        or failed.select((_OF_PROXY | pl.col("is_slow") & (error is None)).mean()).item() >= 0.5
    )
    how = " and ".join(filter(None, (f"status {status}" if status else None, error))) or "no end in the log"
    who = f"{list_names(names)} {'fail' if names[1:] else 'fails'}" if is_narrow else f"{case.noun.capitalize()}s fail"
    before = f" Before, {units.percent(was.filter(is_own).height / was.height)} did." if was.height else ""
    rate = units.percent(count / now.height)
    took = failed.select(pl.median("latency_s")).item()
    peer = commonest(told, "peer")
    return Claim(
        Subject("value", ", ".join(filter(None, (*names[: 3 * is_narrow], str(status or ""), error)))),
        Stage.OUTCOME if gave_up else Stage.WORK,
        f"{who} with {how}",
        [
            f"{count:,} of {units.counted(now.height, case.noun)} failed that way, or {rate}.{before}",
            f"A failure took {units.duration(took)}." if took is not None else "",
            f"The error names {peer}." if peer else "",
        ],
        case.sources(),
        rows=is_own,
        parts=(FAILURES,) if gave_up else HELD,
        is_shown=True,
        follows_load=gave_up,
        doubt=Doubt(
            "Such failures usually follow from something that is slow, full or restarting.",
            "Add nginx's error log, and what the application's server printed.",
        )
        if gave_up
        else None,
        since=failed.select(AT.min()).item(),
        next_capture="" if error else RAILS_LOG,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    groups = case.rows.filter(IS_FAILURE).group_by(pl.col("error").cast(pl.String), "status").len()
    largest = groups.filter(pl.col("len") >= FEWEST_FAILURES).sort("len", *_KEY, descending=True).head(_MOST_WAVES)
    claims = [claim for error, status, _ in largest.rows() if (claim := _wave(case, error, status))]
    yield from claims
    if not case.was and not claims and case.rows.height and (case.rows["status"].count() or case.noun == "job"):
        yield Dismissal(f"{units.percent(case.rows.select(IS_FAILURE.mean()).item())} of the {case.noun}s failed.")
    elif not claims and case.rows.height and case.reference.height:
        now, was = (units.percent(rows.select(IS_FAILURE.mean()).item()) for rows in (case.rows, case.reference))
        yield Dismissal(f"{now} of the {case.noun}s failed, and {was} before.")


CAUSE = Cause(ID, {}, _explain, _explain, remedy=REMEDY, alert="over 5% of one action's requests fail for two minutes")
