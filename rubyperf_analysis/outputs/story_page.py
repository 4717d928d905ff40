"""The story of an incident, chapter by chapter, as the report, the notebook and Markdown tell it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.diagnosis import sentences, story
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.timeline import build_timeline
from rubyperf_analysis.incidents.parts import IS_HIT
from rubyperf_analysis.outputs import explanation_page, prevention, summary_page
from rubyperf_analysis.outputs.blocks import Block, Facts, Grid, Heading, Paragraph, make_grid

_GRAVE_SKIPPED_SHARE = 0.02
"""With more of its lines skipped, a capture's warning stands beside the summary."""
_CAUSES_IN_FULL = 3
"""Further causes are only listed."""
_SLICE_FIGURES = {
    "traffic_share": "of the traffic",
    "p95_s": "p95",
    "delay_s": "wait in the queue",
    "slow_share": "slow",
    "failed_share": "failed",
}
_FATES_OF_UNSEEN = {"gone": "No longer seen", "unverified": "Seen before, and the later captures could not show it"}


@dataclass(frozen=True)
class Chapter:
    name: str
    """summary, impact, timeline, who, where, why, examples or remedy."""
    title: str
    blocks: Sequence[Block]
    charts: Sequence[str] = ()
    """By their names in `incident.plot`. They stand between `blocks` and `tables`."""
    tables: Sequence[Block] = ()


def write_chapters(
    explanation: Explanation, charts: Sequence[str] = (), gate: Sequence[Block] | None = None
) -> list[Chapter]:
    """The chapters that have something to say.

    `charts` are the keys of `charts.story.choose_charts`. `gate` takes the place of the gate's rules in words.
    """
    grave, _ = split_warnings(explanation, show_private=explanation.show_private)
    summary = _write_summary(explanation)

    def pick_chart(name: str) -> list[str]:
        """The first chart stands in the summary, and is not repeated."""
        return [name] if name in charts[1:] else []

    lead, others = _write_causes(explanation, summary.text)
    events = list(_write_timeline(explanation))
    # With no requests to picture, the chart is the cause's evidence, and follows its words.
    is_proof_first = "cause" in charts[:1] and bool(lead) and explanation.breakdown.is_empty()
    table = () if "breakdown" in charts else explanation_page.build_breakdown(explanation)
    why = "Why" if lead or story.list_harmed(explanation) else "What was checked"
    proof = ["cause"] if is_proof_first else pick_chart("cause")
    rules = prevention.list_rules(explanation) if gate is None else gate
    chapters = [
        Chapter("summary", "Summary", [summary, *grave], () if is_proof_first else charts[:1]),
        Chapter("impact", "Impact", list(_write_impact(explanation))),
        Chapter("timeline", "Timeline" if events else "Over time", (), pick_chart("overview"), events),
        Chapter("who", "Who was hit", _write_who(explanation), pick_chart("who"), list(_write_slices(explanation))),
        Chapter("where", "Where the time went", _write_where(explanation), pick_chart("breakdown"), table),
        Chapter("why", why, lead, proof, [*others, *_write_rivals(explanation)]),
        Chapter("examples", "Examples", (), (), list(_write_examples(explanation))),
        Chapter("remedy", "What to do", [*_write_remedies(explanation), *rules]),
    ]
    if not explanation.lead.case.now.within:
        # With no onset to tell, when matters less than why.
        chapters.insert(-2, chapters.pop(2))
    return [each for each in chapters if each.blocks or each.charts or each.tables]


def build_page(explanation: Explanation) -> list[Block]:
    """The whole story without charts, for Markdown."""
    chapters = write_chapters(explanation)
    _, slight = split_warnings(explanation, show_private=explanation.show_private)
    return [*(block for each in chapters for block in (Heading(each.title), *each.blocks, *each.tables)), *slight]


def _write_summary(explanation: Explanation) -> Paragraph:
    causes, text = explanation.causes, story.write_summary(explanation)
    if explanation.verdict or causes:
        return Paragraph(text, explanation.verdict or causes[0].confidence)
    if explanation.episodes:
        return Paragraph(text, "suspected")
    if story.list_ruled_out(explanation).height:
        return Paragraph(text, "same")
    return Paragraph(f"{text} No known problem could be ruled out either.", "inconclusive")


def _format_time(explanation: Explanation, moment: datetime | None) -> str:
    """In the zone of the logs, with the day if they span more than one."""
    recording = explanation.recording
    if moment is None:
        return ""
    local = recording.moment(moment.timestamp())
    days = {recording.moment(at).date() for at in (*(recording.span or ()), moment.timestamp())}
    return f"{local:%b %d %T}" if len(days) > 1 else f"{local:%T}"


def _write_impact(explanation: Explanation) -> Iterator[Block]:
    table = story.measure_impact(explanation)
    for row in table.to_dicts():
        noun, whole = "jobs" if row["stream"] == "job" else "requests", row["requests"]
        facts = [("from", _format_time(explanation, row["start"]))] if table.height > 1 and row["start"] else []
        if row["duration_s"] is not None:
            length = sentences.describe_length(row["duration_s"])
            lasted = ("lasted", f"at least {length}" if row["end"] is None else length)
            facts.append(lasted if explanation.lead.case.now.within else ("logged for", length))
        facts.append((noun, f"{whole:,}"))
        for name in (each for each in ("slow", "failed") if row[each] is not None):
            usual = row[f"usual_{name}_share"]
            shares = f" ({units.percent(row[name] / whole)}, usually {units.percent(usual)})" if row[name] else ""
            facts.append((name, f"{row[name]:,}{shares}"))
        # Behind a proxy that hides them, all clients have one address.
        met = (("clients", "clients"), ("accounts", f"{row['account_field']} values"))
        facts += [
            (f"{words} hit", f"{row[f'{name}_hit']:,} of {row[name]:,}") for name, words in met if (row[name] or 0) > 1
        ]
        facts += [] if row["added_s"] is None else [("waiting added in all", units.duration(row["added_s"]))]
        yield Facts(facts)
    if table.height:
        lead = explanation.lead.case
        is_confined = lead.rows.select((lead.hit != IS_HIT).any()).item()
        within = " The slow and the hit are counted only among those named under “Who was hit”." if is_confined else ""
        meaning = "Slow means over twice the usual time of the same action, and hit means slow or failed."
        yield Paragraph(meaning + within, "quiet")


def _write_timeline(explanation: Explanation) -> Iterator[Block]:
    table = build_timeline(explanation)
    if table.is_empty():
        return
    rows = []
    for row in table.to_dicts():
        until = f", until {_format_time(explanation, row['until'])}" if row["until"] else ""
        what = row["text"] + (f" ({row['count']:,} times{until})" if row["count"] > 1 else until)
        rows.append(
            {"time": _format_time(explanation, row["time"]), "event": row["event"], "host": row["host"], "what": what}
        )
    first = explanation.recording.moment(table["time"][0].timestamp())
    yield make_grid(f"From {first:%F}, in {first:%Z}", pl.DataFrame(rows, infer_schema_length=None), list(rows[0]))


def _write_who(explanation: Explanation) -> list[Block]:
    lead = explanation.lead
    return (
        [Paragraph(sentences.describe_who(lead.case))]
        if lead in story.list_harmed(explanation) and lead.harm > 0
        else []
    )


def _write_slices(explanation: Explanation) -> Iterator[Block]:
    table = story.compare_slices(explanation)
    shown = [name for name in _SLICE_FIGURES if table[name].sum() or table[f"usual_{name}"].sum()]
    cells = []
    for row in table.to_dicts():
        moves = (f"{units.human(name, row[f'usual_{name}'])} → {units.human(name, row[name])}" for name in shown)
        cells.append([make_printable(row["slice"]), f"{row['requests']:,}", *moves])
    if cells:
        labels = ["who", f"{explanation.lead.case.noun}s", *(_SLICE_FIGURES[name] for name in shown)]
        title = " → ".join(sentences.name_sides(explanation).values()).capitalize()
        values = table.select("slice", "requests", *shown).rows()
        yield Grid(title, labels, [False] + [True] * (len(labels) - 1), cells, values)


def _write_where(explanation: Explanation) -> list[Block]:
    lead = explanation.lead
    is_slower = lead in story.list_harmed(explanation) and not lead.case.is_failing
    return [Paragraph(text)] if is_slower and (text := sentences.describe_where(lead.case)) else []


def _write_causes(explanation: Explanation, summary: str) -> tuple[list[Block], list[Block]]:
    """Return the leading cause, and what comes after the chart that shows it."""
    fixed: list[list[Block]] = [
        [Paragraph(f"Fixed: {each.title} ({each.id}). {_describe_before_fix(each, explanation)}".strip(), "fixed")]
        for each in explanation.fixed
    ]
    sections = [*fixed, *(list(_write_finding(each, explanation)) for each in explanation.causes[:_CAUSES_IN_FULL])]
    rest = [block for each in sections[1:] for block in each]
    rest += explanation_page.list_findings("Also found", explanation.causes[_CAUSES_IN_FULL:])
    where = sentences.describe_where(explanation.lead.case)
    rest += [Paragraph(text) for text in sentences.list_remarks(explanation) if text != where and text not in summary]
    if explanation.standing:
        rest.append(Paragraph(f"{sentences.write_standing_title(explanation)}:"))
        rest += [
            block for each in explanation.standing for block in _write_finding(each, explanation, with_remedy=True)
        ]
    fates = explanation.incident.fates.findings()
    named = {each.id for each in (*explanation.fixed, *explanation.causes, *explanation.standing)}
    for fate, words in _FATES_OF_UNSEEN.items():
        if others := [each for each in fates[fate] if each.id not in named]:
            rest.append(Paragraph(f"{words}: {'; '.join(f'{each.title} ({each.id})' for each in others)}."))
    return sections[0] if sections else [], rest


def _write_finding(finding: Finding, explanation: Explanation, *, with_remedy: bool = False) -> Iterator[Block]:
    """A problem that several captures show is told once, with the evidence of each."""
    cause = next((each for each in explanation.incident.findings if each.lead == finding and each.sightings[1:]), None)
    if cause:
        seen = (f"In {each.capture}: {each.finding.evidence}" for each in cause.sightings)
        finding = replace(finding, evidence=" ".join(filter(None, (cause.agreement, *seen))))
    yield finding if with_remedy else replace(finding, remedy="")


def _write_rivals(explanation: Explanation) -> Iterator[Block]:
    table = story.list_ruled_out(explanation)
    if story.UNSEEN in table["reason"]:
        if not (explanation.causes or explanation.fixed):
            yield Paragraph(f"Ruled out: {', '.join(table['id'])}.")
    elif table.height and (explanation.causes or story.list_harmed(explanation) or not explanation.verdict):
        yield make_grid("Ruled out", table.rename({"id": "rival", "reason": "because"}), ("rival", "because"))


def _write_examples(explanation: Explanation) -> Iterator[Block]:
    table = story.pick_examples(explanation)
    if table.height:
        times = pl.Series("time", [_format_time(explanation, each) or None for each in table["time"]], pl.String)
        # The file's own folder stays, since it often names the host or the side.
        place = pl.format("{}:{}", pl.col("file").str.extract(r"((?:[^/]+/)?[^/]+)$"), "line")
        outcome = pl.concat_str("status", "error", separator=" ", ignore_nulls=True).replace("", None)
        shown = table.with_columns(times, status=outcome, logged_at=place)
        columns = ["example", "time", "endpoint", "status", "latency_s", "delay_s", "db_s", "request_id"]
        columns += ["logged_at"] if table["request_id"].has_nulls() else []
        yield make_grid("", shown, columns)


def _write_remedies(explanation: Explanation) -> Iterator[Block]:
    remedies = {each.remedy: each.title for each in reversed(explanation.causes[:_CAUSES_IN_FULL])}
    for remedy, title in reversed(remedies.items()):
        yield Paragraph(f"{title}. {remedy}" if len(remedies) > 1 else remedy)
    if step := sentences.suggest_capture(explanation):
        yield Paragraph(f"Next: {step}")


def _describe_before_fix(finding: Finding, explanation: Explanation) -> str:
    """Only what the earlier side shows alone. Evidence from both sides reads from good to bad, which is backwards
    here.
    """
    before = explanation.incident.before
    return f"Before the fix: {finding.evidence}" if before and finding in before.diagnosis.findings else ""


def split_warnings(explanation: Explanation, *, show_private: bool) -> tuple[list[Block], list[Block]]:
    """Return those that undermine the verdict, because a capture is not whole, and the others."""
    sides = (side for side in (explanation.incident, explanation.incident.before) if side)
    grave = {
        text
        for side in sides
        for capture in side.captures
        if capture.summary.partial or capture.summary.skipped_lines > _GRAVE_SKIPPED_SHARE * capture.summary.lines_read
        for text in capture.warnings(quoting=show_private)
    }
    texts = sorted(explanation.warnings(quoting=show_private), key=lambda text: text not in grave)
    blocks = summary_page.list_warnings(texts if show_private else list(map(mask_secrets, texts)))
    count = len(grave.intersection(texts))
    return blocks[:count], blocks[count:]
