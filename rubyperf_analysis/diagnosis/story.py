"""What a postmortem says beyond the causes: the summary, the impact, who was hit, the rivals, and some examples.

A private value stands as its label in every table here, unless the explanation shows private values.
"""

import polars as pl

from rubyperf_analysis.causes import latency_shift
from rubyperf_analysis.causes.shared.wording import list_names
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.accounts import Account
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import IS_FAILURE, IS_HIT, WAITED
from rubyperf_analysis.incidents.slices import rows_of

REST = "the rest"
UNSEEN = "The captures could show it, and do not."
FEWEST_USUAL = 5
"""A slice with fewer requests in the reference is new, and has no usual figures."""

_TIME = pl.Datetime("us", "UTC")
_IMPACT = pl.Schema(
    {
        **dict.fromkeys(("start", "end"), _TIME),
        "duration_s": pl.Float64(),
        "stream": pl.String(),
        **dict.fromkeys(("requests", "slow", "failed"), pl.Int64()),
        **dict.fromkeys(("usual_slow_share", "usual_failed_share", "added_s"), pl.Float64()),
        **dict.fromkeys(("clients", "clients_hit", "accounts", "accounts_hit"), pl.Int64()),
        "account_field": pl.String(),
    }
)
_SLICE_FIGURES = {
    "p95_s": sentences.take_percentile(pl.col("latency_s"), 0.95),
    "delay_s": pl.mean("delay_s"),
    "slow_share": (IS_HIT & ~IS_FAILURE).mean(),
    "failed_share": IS_FAILURE.mean(),
}
_SLICES = pl.Schema(
    {
        **dict.fromkeys(("slice", "field"), pl.String()),
        "requests": pl.Int64(),
        "harm_share": pl.Float64(),
        **{side + name: pl.Float64() for name in ("traffic_share", *_SLICE_FIGURES) for side in ("usual_", "")},
    }
)
_EXAMPLES = pl.Schema(
    {
        "example": pl.String(),
        "time": _TIME,
        **dict.fromkeys(("request_id", "endpoint", "host"), pl.String()),
        "status": pl.Int64(),
        "error": pl.String(),
        **dict.fromkeys(("latency_s", "delay_s", "queue_s", "db_s"), pl.Float64()),
        "file": pl.String(),
        "line": pl.Int64(),
    }
)
_ACCOUNT_FIELD = Regex(r"(?i)account|tenant|customer|company|org|workspace|team|shop|user")
_FAILURE_DEVIATIONS, _LEAST_RISE_SHARE = 3, 0.1
"""So that a stray failure is not told as the first of a wave: failures must exceed their usual count by this many
standard deviations, and a sort must have risen by this share of the largest rise."""


def write_summary(explanation: Explanation) -> str:
    """What happened and when, to whom, and why. It begins with the headline, and so has that one's figures."""
    lead, headline = explanation.lead, sentences.write_headline(explanation).text
    has_who = lead.case.now.within or lead not in list_harmed(explanation)
    # The headline of a comparison names the actions itself.
    has_who = has_who or all(each.field == "endpoint" for each in lead.case.slices)
    who = "" if has_who else sentences.describe_who(lead.case)
    return " ".join(filter(None, (headline, who, _describe_why(explanation))))


def _describe_why(explanation: Explanation) -> str:
    causes = explanation.causes
    if explanation.fixed and not causes:
        return f"Fixed: {explanation.fixed[0].title}."
    if not causes:
        return "These captures do not show the cause." if list_harmed(explanation) else ""
    if sentences.is_led_by_cause(explanation):
        return ""
    is_sure = causes[0].confidence == "confirmed"
    if explanation.accounts or explanation.verdict:
        return f"The {'cause' if is_sure else 'likely cause'}: {causes[0].title}."
    return f"The {'main ' * (len(causes) > 1)}{'problem' if is_sure else 'suspect'}: {causes[0].title}."


def list_harmed(explanation: Explanation) -> list[Account]:
    """The episodes. Logs without a clock have none, and their later side stands for one if it is worse."""
    lead = explanation.lead
    return explanation.episodes or ([lead] if explanation.is_worse and lead.case.was and lead.case.rows.height else [])


def has_single_requests(explanation: Explanation) -> bool:
    """The rows that are made from a saved summary add up rightly, but none of them is a real request."""
    return not any(each.is_saved for each in explanation.recording.of_kind("requests"))


def measure_impact(explanation: Explanation) -> pl.DataFrame:
    """One row for each episode."""
    accounts = list_harmed(explanation) if has_single_requests(explanation) else []
    return pl.DataFrame(list(map(_measure_episode, accounts)), _IMPACT)


def _measure_episode(account: Account) -> dict[str, object]:
    case, episode = account.case, account.episode
    field = next(filter(_ACCOUNT_FIELD.search, case.fields), None)
    is_slow = case.hit & ~IS_FAILURE
    counts = {"requests": pl.len(), "slow": is_slow.sum(), "failed": IS_FAILURE.sum()}
    for name, column in (("clients", "client"), ("accounts", field)):
        if column and case.rows[column].count():
            counts[name] = pl.col(column).drop_nulls().n_unique()
            counts[f"{name}_hit"] = pl.col(column).filter(case.hit).drop_nulls().n_unique()
    usual = case.reference.select(usual_slow_share=is_slow.mean(), usual_failed_share=IS_FAILURE.mean())
    return {
        **(dict(zip(("start", "end"), account.times, strict=True)) if episode else {}),
        "duration_s": (episode.seconds if case.now.within else case.now.seconds) if episode else None,
        "stream": case.now.stream,
        **case.rows.select(**counts).row(0, named=True),
        **usual.row(0, named=True),
        "added_s": round(case.excess_s, 3),
        "account_field": field,
        **dict.fromkeys(() if case.rows["latency_s"].count() else ("slow", "usual_slow_share", "added_s")),
    }


def group_slices(case: Case) -> dict[str, tuple[str, pl.Expr]]:
    """By name, the field and the rows of: the slice, each of its values, a narrower slice within it, and the rest."""
    outer = case.outer_slices
    if not outer:
        return {}
    field, rows = outer[0].field, rows_of(outer)
    groups = {list_names([sentences.name_slice(case, each) for each in outer]): (field, rows)}
    for each in case.slices:
        name = sentences.name_slice(case, each)
        groups[name if each in outer else f"of those, {name}"] = each.field, rows & each.rows
    return groups | {REST: (field, ~rows)}


def compare_slices(explanation: Explanation) -> pl.DataFrame:
    """Those who were hit beside the rest, in the leading episode and in its reference. Empty if all were hit."""
    case = explanation.lead.case
    groups = group_slices(case) if explanation.lead in list_harmed(explanation) else {}
    table = []
    for name, (field, rows) in groups.items():
        figures = {"traffic_share": rows.mean()}
        was, now = (
            side.select(**figures).hstack(side.filter(rows).select(**_SLICE_FIGURES, requests=pl.len()))
            for side in (case.reference, case.rows)
        )
        known = pl.when(pl.col("requests") >= FEWEST_USUAL).then(pl.col(*_SLICE_FIGURES))
        usual = was.with_columns(known).select(pl.all().name.prefix("usual_"))
        own = {"slice": name, "field": field, "harm_share": case.share_of_harm(rows)}
        table.append(own | now.hstack(usual).row(0, named=True))
    return pl.DataFrame(table, _SLICES).filter(pl.col("requests") > 0)


def list_ruled_out(explanation: Explanation) -> pl.DataFrame:
    """The rivals of the cause, each with the figure that rules it out. Without requests there are no such figures."""
    lead = explanation.lead
    found = (*explanation.causes, *explanation.standing, *explanation.fixed)
    # A shift of latency is no rival: the episodes take its place.
    named = {latency_shift.ID, *(name for each in found for name in (each.id, *(each.effects or ())))}
    unseen = dict.fromkeys(explanation.incident.diagnosis.ruled_out, UNSEEN)
    reasons = lead.dismissals if lead.case.rows.height else unseen
    rows = sorted(each for each in reasons.items() if each[0] not in named)
    return pl.DataFrame(rows, {"id": pl.String, "reason": pl.String}, orient="row")


def pick_examples(explanation: Explanation) -> pl.DataFrame:
    """A few requests of the leading cause to look up in the logs, and a usual one of the same action beside them."""
    lead, case = explanation.lead, explanation.lead.case
    is_harmed = lead in list_harmed(explanation)
    if not (has_single_requests(explanation) and case.rows.height and (is_harmed or lead.causes)):
        return pl.DataFrame(schema=_EXAMPLES)
    rows = case.rows.filter(IS_HIT) if is_harmed else case.rows
    outer = next((rows for _, rows in group_slices(case).values() if is_harmed), pl.lit(True))
    for narrower in (*(each.claim.rows for each in lead.ranking.awards[:1]), outer):
        rows = narrowed if (narrowed := rows.filter(narrower)).height else rows
    slow, failed = rows.filter(~IS_FAILURE).sort(WAITED, "row"), list_new_failures(case)
    if failed.height and lead.case.is_failing:
        slow = slow.clear()
    chosen = {"first failure": failed.head(1), "last failure": failed.tail(1), "slowest": slow.tail(1)}
    chosen["typical"] = slow.slice(slow.height // 2, 1)
    found = _look_up(chosen, case.now.recording.table.rows)
    if case.was and found.height:
        healthy = case.reference.filter(~IS_FAILURE, endpoint=found["endpoint"][-1]).sort(WAITED, "row")
        usual = _look_up({"usual": healthy.slice(healthy.height // 2, 1)}, case.was.recording.table.rows)
        found = pl.concat([found, usual.filter(pl.col("line").is_not_null())])
    return found


def list_new_failures(case: Case) -> pl.DataFrame:
    """In order, the failures of the sorts that rose. Those that come at the usual rate are no part of the case."""
    key, scale = ["endpoint", "status", "error"], case.rows.height / max(case.reference.height, 1)
    now, was = (side.filter(IS_FAILURE) for side in (case.rows, case.reference))
    if now.height <= was.height * scale + _FAILURE_DEVIATIONS * (was.height * scale) ** 0.5:
        return now.clear()
    counts = now.group_by(key).len().join(was.group_by(key).len("usual"), on=key, how="left", nulls_equal=True)
    rise = pl.col("len") - scale * pl.col("usual").fill_null(0)
    risen = counts.filter(rise >= _LEAST_RISE_SHARE * rise.max()).select(key)
    return now.join(risen, on=key, nulls_equal=True, maintain_order="left")


def _look_up(chosen: dict[str, pl.DataFrame], table: pl.LazyFrame) -> pl.DataFrame:
    """The recording's narrow table has no ids or lines."""
    rows = pl.concat(each.select("row", "delay_s", example=pl.lit(name)) for name, each in chosen.items())
    rows = rows.unique("row", keep="first", maintain_order=True)
    whole = table.filter(pl.col("row").is_in(rows["row"].to_list())).drop("delay_s").collect(engine="streaming")
    joined = rows.join(whole, on="row", maintain_order="left").with_columns(host=pl.coalesce("host", "upstream"))
    return joined.select(*_EXAMPLES).cast(_EXAMPLES).with_columns(pl.col("^.*_s$").round(6))
