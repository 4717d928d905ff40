"""Who was hit, where the time of each action goes, and which of the application's methods grew."""

from dataclasses import replace
from typing import Any

import polars as pl

from rubyperf_analysis.charts import palette
from rubyperf_analysis.charts.drawing import Drawing, Unavailable, View, fit_name
from rubyperf_analysis.charts.rows import Unit, describe_top, draw_bar_groups, draw_bars, take_top_rows
from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.results import CHANGED
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.sentences import Headline, name_parts, name_sides, write_headline
from rubyperf_analysis.diagnosis.story import compare_slices
from rubyperf_analysis.incidents.breakdown import PARTS
from rubyperf_analysis.incidents.case import Case
from rubyperf_analysis.incidents.parts import INSIDE, WAITED

_DEFAULT_ACTIONS, _DEFAULT_METHODS = 5, 6
_PARTS = ("delay", *PARTS)
_INSIDE = tuple(part.removesuffix("_s") for part in INSIDE)
_WHOLE_SHARE = 0.97
"""Naming a part that has this much of the time would only repeat the total."""
_NAMED_PART_SHARE = 0.3
"""A title names a part that has this much of a change. A smaller move may be noise."""
_STANDARD_ERRORS, _LEAST_MOVE = 3, 0.2
"""A title names a mean that moved by this many standard errors, and by more than two healthy runs differ."""


def draw_slices(explanation: Explanation, view: View) -> Drawing:
    """By the figure that did the harm: failures, a job's wait in its queue, or else the p95."""
    lead, table = explanation.lead, compare_slices(explanation).rename({"slice": "name"})
    rows = take_top_rows(table, view, "no action, host, client or tag was hit more than the rest")
    unit: Unit = "seconds"
    if lead.case.is_failing:
        column, measure, unit = "failed_share", f"share of {lead.case.noun}s that fail", "share"
    else:
        column, measure = ("delay_s", "mean wait in the queue") if lead.case.is_queued else ("p95_s", "p95")
    name, was, now = rows.select("name", f"usual_{column}", column).row(0)
    moved = "is" if was is None else f"went from {units.human(column, was)} to"
    title = f"For {fit_name(name, 70)}, the {measure} {moved} {units.human(column, now)}"
    sides = zip((f"usual_{column}", column), palette.SIDES.values(), name_sides(explanation).values(), strict=True)
    return draw_bar_groups(title, [], measure, rows, list(sides), "{side}: {figure}", unit)


def draw_parts(explanation: Explanation, view: View) -> Drawing:
    case, table = explanation.lead.case, explanation.breakdown
    words, names = _name_parts(case), table.select("endpoint").unique(maintain_order=True)
    # The action that the headline names comes first, so that the title has the headline's figures.
    headline = write_headline(explanation)
    names = names.sort(~pl.col("endpoint").is_in(headline.actions), maintain_order=True)
    shown = take_top_rows(names, view, "it takes a log of requests with their times", top=_DEFAULT_ACTIONS)["endpoint"]
    sides = name_sides(explanation) if "before_s" in table.columns else {"mean_s": ""}
    bars = _measure_bars(explanation, shown, sides)
    known = [part for part in _PARTS if any(bar.get(part) for bar in bars)]
    rows = pl.DataFrame(bars, dict.fromkeys(("action", "side"), pl.String) | dict.fromkeys(_PARTS, pl.Float64))
    labels = [fit_name(bar["action"], 38) + (f": {bar['side']}" if bar["side"] else "") for bar in bars]
    hover = [
        [label, *(f"{words[part]}: {units.duration(row[part])}" for part in known)]
        for label, row in zip(labels, rows.to_dicts(), strict=True)
    ]
    sums = {"total": pl.sum_horizontal(_PARTS), "inside": pl.sum_horizontal(_INSIDE)}
    rows = rows.fill_null(0).with_columns(name=pl.Series(labels), **sums)
    title, is_of_inside = _write_title(explanation, rows, headline)
    figures = (
        units.duration(total) + (f" ({units.duration(inside)} inside)" if is_of_inside else "")
        for total, inside in rows.select("total", "inside").rows()
    )
    notes = [describe_top(shown.len(), names.height, _name_rows(case))]
    parts = [(part, palette.PARTS[part], words[part]) for part in known]
    drawn = draw_bars(title, notes, _name_time(case), rows, parts, figures, hover)
    return replace(drawn, is_dull=not known or (len(known) < 2 and len(sides) < 2 and names.height < 2))


def _measure_bars(explanation: Explanation, actions: pl.Series, sides: dict[str, str]) -> list[dict[str, Any]]:
    """The `action`, `side` and seconds in each part of a bar for each action and side, and then for all requests."""
    case, table = explanation.lead.case, explanation.breakdown
    bars = [
        {"action": name, "side": side, **dict(own.select("part", column).rows())}
        for name in actions
        for column, side in sides.items()
        if (own := table.filter(endpoint=name))[column].count()
    ]
    if case.reference.height and len(case.actions_now) > 1:
        means = {part: pl.col(f"{part}_s").cast(pl.Float64).sum() / pl.count("latency_s") for part in _PARTS}
        bars += [
            {"action": f"all {case.noun}s", "side": side, **rows.select(**means).fill_nan(0).row(0, named=True)}
            for side, rows in zip(sides.values(), (case.reference, case.rows), strict=True)
        ]
    for bar in bars:
        own = case.rows if bar["side"] == sides["mean_s"] else case.reference
        own = own.filter(endpoint=bar["action"]) if bar["action"] in actions else own
        # Where the wait in the queue is not the harm, it would only dwarf the other parts.
        bar["delay"] = own["delay_s"].mean() if case.is_queued else None
    return bars


def _write_title(explanation: Explanation, bars: pl.DataFrame, headline: Headline) -> tuple[str, bool]:
    """Also return whether its figures are of the time inside the application, as the headline's may be."""
    case, words = explanation.lead.case, _name_parts(explanation.lead.case)
    name, every = bars["action"][0], f"all {case.noun}s"
    is_singled_out = name in headline.actions or any(each.field == "endpoint" for each in case.slices)
    if every in bars["action"] and not is_singled_out and _has_moved(explanation, None):
        name = every
    *earlier, now = bars.filter(action=name).to_dicts()
    if not earlier:
        part = max(_PARTS, key=lambda each: now[each])
        largest = f", with {units.duration(now[part])} in {words[part]}" if _is_split(now) else ""
        return f"{fit_name(name)} takes {units.duration(now['total'])} a {case.noun}{largest}", False
    if name != every and not _has_moved(explanation, name):
        return f"Where the time of the mean {case.noun} goes, in each {_name_rows(case)}", False
    was = earlier[0]
    inside, total = ([units.duration(side[each]) for side in (was, now)] for each in ("inside", "total"))
    is_of_inside = inside != total and headline.is_of_inside and name in headline.actions
    change = now["inside"] - was["inside"] if is_of_inside else now["total"] - was["total"]
    moves = [(now[part] - was[part], part) for part in (_INSIDE if is_of_inside else _PARTS)]
    moves.sort(key=lambda each: -abs(each[0]))
    clauses = [
        f"{units.duration(abs(move))} {'more' if move > 0 else 'less'} in {words[part]}"
        for move, part in moves[:2]
        if move * change >= _NAMED_PART_SHARE * change**2 and (_is_split(was) or _is_split(now))
    ]
    went = f"{' to '.join(inside)} inside the application" if is_of_inside else " to ".join(total)
    subject = f"The {_name_time(case)}" if name == every else fit_name(name)
    return f"{subject} went from {went}" + (f", with {' and '.join(clauses)}" if clauses else ""), is_of_inside


def _is_split(bar: dict[str, Any]) -> bool:
    """Whether no one part has nearly all of the bar's time."""
    return bool(max(bar[part] for part in _PARTS) < _WHOLE_SHARE * bar["total"])


def _name_time(case: Case) -> str:
    return "mean run time of a job" if case.noun == "job" and not case.is_queued else f"mean time of a {case.noun}"


def _name_parts(case: Case) -> dict[str, str]:
    return name_parts(case) | {"delay": "the job's queue"}


def _name_rows(case: Case) -> str:
    return "job class" if case.noun == "job" else "action" if case.knows_actions else "endpoint"


def _has_moved(explanation: Explanation, name: str | None) -> bool:
    """Whether the headline tells of a change, and the mean of this action, or of all, moved beyond its noise."""
    case = explanation.lead.case
    if not (case.now.within or explanation.causes or explanation.verdict in CHANGED):
        return False
    seconds = WAITED if case.is_queued else pl.col("latency_s")
    seconds = seconds.filter(pl.col("endpoint") == name) if name else seconds
    (was, was_error), (now, error) = (
        rows.select(seconds.mean(), error=seconds.var() / seconds.count()).fill_null(0).row(0)
        for rows in (case.reference, case.rows)
    )
    is_clear = abs(now - was) > max(_STANDARD_ERRORS * (was_error + error) ** 0.5, _LEAST_MOVE * min(was, now))
    return is_clear or any(each.name == name for each in case.slowdowns)


def draw_methods(explanation: Explanation, view: View) -> Drawing:
    """The method that a cause names, its callers, and others that moved."""
    profiles = explanation.lead.case.profiles
    if profiles is None:
        raise Unavailable("it takes a profile with stacks. Record stackprof with `raw: true`")
    subjects = [name for cause in (*explanation.causes, *explanation.fixed) for name in cause.subject.split(", ")[::-1]]
    is_named = pl.col("name").is_in(pl.Series(subjects[:1], dtype=pl.String).implode())
    move = (pl.col("after") - pl.col("before").fill_null(0)).abs()
    table = profiles.shares().sort(is_named, move, "name", descending=True)
    rows = take_top_rows(table, view, "the profile has none of the application's own frames", top=_DEFAULT_METHODS)
    name, was, now = rows.select("name", "before", "after").row(0)
    moved = f"went from {units.percent(was)} to" if profiles.was else "has"
    title = f"{fit_name(name, 60)} {moved} {units.percent(now)} of the profile"
    notes = ["The application's own methods and templates, each with all that it calls. Idle threads are left out."]
    both = [(side, colour, side) for side, colour in palette.SIDES.items()]
    sides = both if profiles.was else [("after", palette.SIDES["after"], "")]
    return draw_bar_groups(title, notes, "share of the profile", rows, sides, "{figure} of the profile", "share")
