"""The HTML report: the story of the incident, then each comparison and capture, folded. It is allowed no network."""

import base64
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from rubyperf_analysis import __version__
from rubyperf_analysis.charts import story
from rubyperf_analysis.charts.catalog import Subject, draw_all
from rubyperf_analysis.charts.drawing import Drawing
from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import comparison_page, explanation_page, html, story_page, summary_page
from rubyperf_analysis.outputs.blocks import Block, Heading, Paragraph, make_grid, promote_extremes

_MOST_ROWS = 300
"""Of each table. More would swell the page."""
_APPENDIX = "Each capture by itself and over all of its time, so its figures may differ from those above."


@dataclass(frozen=True)
class Section:
    """One incident, or one failed check."""

    title: str
    incident: Incident | None
    lead: Sequence[Block] = ()
    """Shown before everything else."""


@dataclass(frozen=True)
class Folded:
    """A part of the page that opens on a click."""

    label: str
    detail: str
    items: "Sequence[Item]"
    role: str = "part"
    is_open: bool = False


Item = Block | Drawing | Folded


def render_report(title: str, sections: Sequence[Section], *, show_private: bool = False) -> str:
    """Return the whole page. It holds no client address, query string or quoted line, unless `show_private`."""
    scripts = [Markup(get_plotlyjs().replace("\r\n", "\n")), *map(html.read_script, ("report.js", "flame.js"))]
    return html.render(
        "report.html",
        title=title,
        version=__version__,
        show_private=show_private,
        sections=[(section.title, _list_items(section, show_private=show_private)) for section in sections],
        scripts=scripts,
        script_hashes=[base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts],
    )


def _list_items(section: Section, *, show_private: bool) -> list[Item]:
    if not section.incident:
        return list(section.lead)
    incident = section.incident if show_private else section.incident.shareable()
    explanation = Explanation(incident, show_private)
    charts = story.choose_charts(explanation)
    items: list[Item] = list(section.lead)
    for chapter in story_page.write_chapters(explanation, list(charts)):
        items += [Heading(chapter.title)] if chapter.name != "summary" else []
        items += [each for each in chapter.blocks if each not in section.lead]
        items += [*(charts[name] for name in chapter.charts), *chapter.tables]
    _, slight = story_page.split_warnings(explanation, show_private=show_private)
    slight = [each for each in slight if each not in section.lead]
    if slight:
        items.append(Folded(f"{units.counted(len(slight), 'warning')} about the captures", "", slight, "warnings"))
    items.append(Heading("Appendix", _APPENDIX if incident.captures[1:] else ""))
    return [*items, *_fold_appendix(explanation, charts)]


def _fold_appendix(explanation: Explanation, story_charts: dict[str, Drawing]) -> list[Folded]:
    """It holds figures and no verdicts, since what one capture suggests alone may be overruled by the others."""
    incident, drawn = explanation.incident, {each.key for each in story_charts.values()}
    changes = incident.comparison.changes if incident.comparison else ()

    def draw(subject: Subject) -> list[Item]:
        # The overview shows the same more exactly. Not reading the logs again saves a quarter of a day's report.
        drawings, missing = draw_all(subject, without=["over-time"] if "overview" in story_charts else [])
        return [*(each for each in drawings if each.key not in drawn), *(Paragraph(text, "quiet") for text in missing)]

    parts = []
    for change in changes:
        _, *blocks = comparison_page.build_section(change, _MOST_ROWS, with_sentence=False, is_brief=False)
        parts.append(Folded(f"Change: {change.after.title}", "", [*draw(change), *blocks]))
    for capture in incident.captures:
        items = _list_capture(capture, draw(capture), explanation.show_private)
        parts.append(Folded(f"After: {capture.title}" if changes else capture.title, _name_file(capture), items))
    for capture in (each.before for each in changes):
        # The charts of a comparison already show the earlier side.
        items = _list_capture(capture, [], explanation.show_private)
        parts.append(Folded(f"Before: {capture.title}", _name_file(capture), items))
    # One capture of no requests has a short story, and there is nothing else to choose from.
    parts[0] = replace(parts[0], is_open=len(incident.captures) == 1 and explanation.breakdown.is_empty())
    if explanation.breakdown.height:
        every = explanation_page.build_breakdown(explanation, _MOST_ROWS // 2)
        parts.insert(0, Folded("Where the time goes, as a table", "", every))
    return parts


def _name_file(capture: Capture) -> str:
    return os.path.basename(capture.name)  # noqa: PTH119 - it may be a URL, or end in "and 3 more"


def _list_capture(capture: Capture, charts: list[Item], show_private: bool) -> list[Item]:
    heading, *facts = summary_page.build_heading(capture)
    assert isinstance(heading, Heading)
    rows = promote_extremes(capture.rows, capture.kind.shown, _MOST_ROWS)
    items: list[Item] = [Paragraph(heading.detail, "quiet"), *facts, *charts]
    items += summary_page.build_tables(capture, rows, _MOST_ROWS, extra_rows=_MOST_ROWS)
    if show_private and capture.kind.private_events and not capture.is_saved:
        private = capture.kind.private_events(capture.events)
        if private.rows is not None and private.rows.height:
            items.append(make_grid(private.title, private.rows, private.shown))
    return [*items, *summary_page.list_notes(capture)]
