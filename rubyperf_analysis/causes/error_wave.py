"""Many requests or jobs fail that used to succeed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl

from rubyperf_analysis.causes.base import Cause, Claim, Dismissal, Doubt, Stage, Subject
from rubyperf_analysis.causes.shared.claims import find_commonest, list_worst_endpoints
from rubyperf_analysis.causes.shared.wording import RAILS_LOG, list_names
from rubyperf_analysis.common import units
from rubyperf_analysis.incidents.parts import FAILURES, INSIDE_AND_FAILURES, IS_FAILURE, median_of, min_of
from rubyperf_analysis.incidents.slices import measure_surprise
from rubyperf_analysis.kinds.messages import Topic

if TYPE_CHECKING:
    from rubyperf_analysis.incidents.case import Case

ID = "error-wave"
FEWEST_FAILURES, LEAST_SURPRISE, RISE = 4, 5.0, 3.0
"""In an episode: so many fail in one way, with this log-likelihood ratio, at this many times the usual rate."""
STANDING_RATE, STANDING_FAILURES = 0.1, 10
"""With no healthy time, this share of an action's requests fail with one error."""
MOST_ACTIONS, ACTIONS_SHARE = 3, 0.8
"""A wave is of some actions, and not of the service, if so few have this share of its failures."""
REMEDY = (
    "Read the exception's first backtrace in the log, and see what changed when it began: a deploy, a setting, or a "
    "service that the action calls. If it was a deploy, roll it back first. Failed jobs are retried, so pause their "
    "queue if the retries would flood a service that is down."
)
ALERT = "over 5% of one action's requests fail for two minutes"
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
_IS_FROM_PROXY = pl.col("status").is_in([499, 502, 503, 504]).fill_null(False) & pl.col("error").is_null()
_FOLLOWS = Doubt(
    "Such failures usually follow from something that is slow, full or restarting.",
    "Add nginx's error log, and what the application's server printed.",
)


def _claim_wave(case: "Case", error: str | None, status: int | None) -> Claim | None:
    is_own = IS_FAILURE & pl.col("error").cast(pl.String).eq_missing(error) & pl.col("status").eq_missing(status)
    failed = case.rows.filter(is_own)
    names = list_worst_endpoints(case, is_own)
    is_narrow = (
        0 < len(names) <= MOST_ACTIONS and failed["endpoint"].is_in(names).sum() >= ACTIONS_SHARE * failed.height
    )
    is_among = pl.col("endpoint").is_in(names) if is_narrow else pl.repeat(True, pl.len())
    (total, count), (usual_total, usual_count) = (
        rows.select(total=is_among.sum(), count=(is_among & is_own).sum()).row(0)
        for rows in (case.rows, case.reference)
    )
    usual = (usual_count + 0.5) / (usual_total + 1)
    if case.was and (count < RISE * usual * total or measure_surprise(count, total, usual) < LEAST_SURPRISE):
        return None
    if not case.was and count < max(STANDING_FAILURES, STANDING_RATE * total):
        return None
    messages = case.now.messages.filter(pl.col("exception") == error) if error else case.now.messages.clear()
    is_cut_off = _IS_FROM_PROXY | ~pl.col("finished") | (pl.col("is_slow") & (error is None))
    gave_up = find_commonest(messages, "topic") in _GAVE_UP or failed.select(is_cut_off.mean()).item() >= 0.5
    how = " and ".join(filter(None, (f"status {status}" if status else None, error))) or "no end in the log"
    who = f"{list_names(names)} {'fail' if names[1:] else 'fails'}" if is_narrow else f"{case.noun.capitalize()}s fail"
    before = f" Before, {units.percent(usual_count / usual_total)} did." if usual_total else ""
    rate = units.percent(count / total)
    took, peer = median_of(failed["latency_s"]), find_commonest(messages, "peer")
    return Claim(
        Subject("value", ", ".join(filter(None, (*(names if is_narrow else ()), str(status or ""), error)))),
        Stage.OUTCOME if gave_up else Stage.WORK,
        f"{who} with {how}",
        [
            f"{count:,} of {units.counted(total, case.noun)} failed that way, or {rate}.{before}",
            f"A failure took {units.duration(took)}." if took is not None else "",
            f"The error names {peer}." if peer else "",
        ],
        rows=is_own,
        parts=(FAILURES,) if gave_up else INSIDE_AND_FAILURES,
        is_shown=True,
        follows_load=gave_up,
        doubt=_FOLLOWS if gave_up else None,
        since=min_of(failed["at"]),
        next_capture="" if error else RAILS_LOG,
    )


def _explain(case: "Case") -> Iterator[Claim | Dismissal]:
    groups = case.rows.filter(IS_FAILURE).group_by(pl.col("error").cast(pl.String), "status").len()
    largest = groups.filter(pl.col("len") >= FEWEST_FAILURES).sort("len", "error", "status", descending=True)
    claims = [claim for error, status, _ in largest.rows()[:_MOST_WAVES] if (claim := _claim_wave(case, error, status))]
    yield from claims
    was, now = map(units.percent, case.means("is_failure"))
    if not case.was and not claims and case.rows.height and (case.rows["status"].count() or case.noun == "job"):
        yield Dismissal(f"{now} of the {case.noun}s failed.")
    elif not claims and case.rows.height and case.reference.height:
        yield Dismissal(f"{now} of the {case.noun}s failed, and {was} before.")


CAUSE = Cause(ID, explain=_explain, inspect=_explain, remedy=REMEDY, alert=ALERT)
