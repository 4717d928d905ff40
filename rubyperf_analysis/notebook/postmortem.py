"""The cells of a postmortem. Text from a capture enters code through `repr`, and Markdown through `as_markdown`."""

import contextlib
import itertools
import json
import re
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from nbformat import NotebookNode, v4

from rubyperf_analysis.causes import hot_frame
from rubyperf_analysis.charts import story
from rubyperf_analysis.charts.catalog import CHARTS, choose_drawing
from rubyperf_analysis.charts.drawing import View
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.secrets import mask_secrets
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.gate import suggestion
from rubyperf_analysis.kinds import profile
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import narrow_captures
from rubyperf_analysis.outputs import arguments, prevention, story_page
from rubyperf_analysis.outputs.arguments import OutputPlace, write_call
from rubyperf_analysis.outputs.blocks import Paragraph
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.selection import parse_selection

_QUESTIONS = {
    "overview": "What did the whole period look like?",
    "who": "How did they fare beside the rest?",
    "breakdown": "Which part of a request took the time?",
    "cause": "What shows it best?",
    "change": "What changed between the sides, and how surely?",
}
_TABLES = {"impact": "impact", "timeline": "timeline", "who": "slices", "where": "breakdown", "examples": "examples"}
"""The DataFrame that holds each chapter's figures."""
_MOST_CHARTS = 3
_FIX = """## The fix

*What was changed, and why that and not another remedy?*"""
_NO_FIX_YET = """*To verify it, capture the same work in the same way. Then write this notebook again, with the new \
captures as PATH and these as `--before`.*"""
_FOR_CI = """For CI, save that text as `rubyperf.toml`, with a `trace` of each build and no `since` or `until`, \
and run `rubyperf check`. A time follows the machine, so set its limit again from a healthy build there."""
_FOLLOW_UP = """## Follow-up

- [ ] *How was it noticed, and what would have shown it sooner?*
- [ ] *Put the gate in CI, or set up the alert.*
- [ ] *Look for the same cause in other services.*"""
_TRACES = "Which captures are there? Each is a trace, with its own `table`, `events`, `findings` and charts."


@dataclass(frozen=True)
class _Code:
    source: str


_Piece = str | _Code
"""Text is Markdown."""


def build_postmortem(incident: Incident, place: OutputPlace, *, show_private: bool = False) -> NotebookNode:
    explanation = Explanation(incident if show_private else incident.shareable(), show_private)
    charts, plan = story.choose_charts(explanation), prevention.plan_prevention(explanation)
    summary, *chapters = story_page.write_chapters(explanation, list(charts), prevention.list_alerts(plan))
    pieces: list[_Piece] = [
        "# Performance postmortem",
        as_markdown(summary.blocks),
        "Where are the captures? These paths start from this notebook's folder.",
        _Code(f"import rubyperf_analysis as rp\n\nincident = {_write_loading(incident, place, show_private)}"),
        *_write_plots(summary.charts),
    ]
    for chapter in chapters:
        pieces += [f"## {chapter.title}", as_markdown(chapter.blocks), *_write_plots(chapter.charts)]
        pieces.append(as_markdown(chapter.tables))
    pieces += _write_gate(plan, place) if plan.needs_gate else ()
    if plan.faulty:
        pieces += [_FIX, "" if explanation.verdict == "better" else _NO_FIX_YET, _FOLLOW_UP]
    tables = [_TABLES[each.name] for each in chapters if each.name in _TABLES]
    pieces += _write_appendix(explanation, tables, {each.key for each in charts.values()})
    return assemble_notebook(list(_make_cells(pieces)))


def _make_cells(pieces: Sequence[_Piece]) -> Iterator[NotebookNode]:
    """All the text between two calls is one cell."""
    for is_code, run in itertools.groupby(pieces, lambda piece: isinstance(piece, _Code)):
        sources = [piece.source if isinstance(piece, _Code) else piece.strip() for piece in run]
        yield from map(v4.new_code_cell, sources) if is_code else [_make_text_cell("\n\n".join(filter(None, sources)))]


def assemble_notebook(cells: Sequence[NotebookNode]) -> NotebookNode:
    """Numbered cells, where nbformat would draw ids at random, make the same input give the same file."""
    for number, cell in enumerate(cells, 1):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    made: NotebookNode = v4.new_notebook(
        cells=cells, metadata={"kernelspec": kernel, "rubyperf": _compute_checksum(cells)}
    )  # type: ignore[no-untyped-call]
    return made


def _compute_checksum(cells: Sequence[Mapping[str, Any]]) -> int:
    return zlib.crc32("".join("".join(cell["source"]) for cell in cells).encode(errors="backslashreplace"))


def is_as_generated(path: Path) -> bool:
    """Once somebody has written in a notebook, it is their work, and no longer our output."""
    try:
        stored = json.loads(path.read_bytes())
        return bool(stored["metadata"]["rubyperf"] == _compute_checksum(stored["cells"]))
    except (ValueError, LookupError, TypeError):
        return False


def _make_text_cell(markdown: str) -> NotebookNode:
    if re.search(r"\\[\\$]", markdown):
        # MathJax reads the page once Markdown's escapes are undone, and would take these for TeX.
        markdown = f'<div class="tex2jax_ignore mathjax_ignore">\n\n{markdown}\n\n</div>'
    cell: NotebookNode = v4.new_markdown_cell(markdown)  # type: ignore[no-untyped-call]
    return cell


def _write_plots(names: Sequence[str]) -> Iterator[_Piece]:
    for name in names:
        yield from (_QUESTIONS[name], _Code(f"incident.plot({name!r})"))


def _write_loading(incident: Incident, place: OutputPlace, show_private: bool) -> str:
    keys: dict[str, object] = {"before": place.name_captures(incident.before.captures)} if incident.before else {}
    for capture in incident.captures:
        keys |= arguments.list_reading_options(capture) | arguments.list_operations(incident.policy, capture)
    keys |= arguments.list_tolerances(incident.policy) | ({"show_private": True} if show_private else {})
    return write_call("rp.incident", place.name_captures(incident.captures), keys=keys)


def _write_gate(plan: prevention.Prevention, place: OutputPlace) -> Iterator[_Piece]:
    gate = suggestion.suggest_gate(plan, place)
    yield "## The gate"
    if not (gate.passing or gate.failing):
        yield "No gate can be suggested from these captures."
    elif not plan.faulty:
        yield (
            "Nothing went wrong here, so this gate is not shown to catch anything. It forbids what the captures rule "
            f"out, and allows {prevention.HEADROOM} times their main figure."
        )
    elif not plan.healthy:
        yield prevention.NO_HEALTHY_TIME
    elif gate.passing:
        yield f"Would a gate have caught it? These rules are drawn from {plan.healthy.name}, and are run on both sides."
        yield as_markdown(prevention.list_budgets(plan))
    else:
        yield f"No one figure tells the sides apart, so the gate has {plan.healthy.name} as its baseline."
    for side, checks, fate in ((plan.healthy, gate.passing, "passes"), (plan.faulty, gate.failing, "fails")):
        if side and checks:
            yield f"On {side.name}, the gate **{fate}**."
            yield _Code(write_call("rp.try_gate", "\n".join(checks), keys={}))
    yield as_markdown([Paragraph(mask_secrets(text)) for text in gate.remarks])
    yield _FOR_CI if gate.passing or gate.failing else ""


def _write_appendix(explanation: Explanation, tables: Sequence[str], drawn: set[Hashable]) -> Iterator[_Piece]:
    """The captures that show the causes come first."""
    captures = explanation.incident.captures
    sources = {name for cause in explanation.causes for name in cause.sources}
    formats = [re.sub(r"\W", "_", capture.summary.format) for capture in captures]
    # Two captures of one format get numbered variables.
    names = [
        f"{name}_{formats[: at + 1].count(name)}" if formats.count(name) > 1 else name
        for at, name in enumerate(formats)
    ]
    ranked = list(zip(names, captures, strict=True))
    ranked.sort(key=lambda pair: (pair[1].rows.is_empty(), pair[1].name not in sources))
    if explanation.lead.case.knows_actions:
        # The application's log has the same requests, by the names that the story uses.
        ranked = [pair for pair in ranked if get_format(pair[1].summary.format).stream != "proxy"] or ranked
    name, capture = ranked[0]
    yield "## Appendix"
    if tables:
        yield f"The figures above are DataFrames too: {', '.join(f'`incident.{each}`' for each in tables)}."
    if slight := story_page.split_warnings(explanation, show_private=False)[1]:
        yield f"`incident.warnings` lists {units.counted(len(slight), 'warning')} about the captures."
    yield from (_TRACES, _Code(f"[{', '.join(names)}] = incident.traces"))
    if explanation.verdict and not explanation.lead.case.rows.height:
        yield from ("What else differs between the sides?", _Code("incident.comparison"))
    yield from (f"What are the largest rows of `{name}`?", _Code(f"{name}.table.iloc[:5, :8]"))
    if any(finding.id == hot_frame.ID for finding in diagnose_capture(capture).findings):
        yield from _write_hot_frame_calls(capture, name)
    charts_each = max(_MOST_CHARTS // len(ranked), 1)
    charts = (
        (name, chart)
        for name, capture in ranked
        for chart in itertools.islice(_list_charts(capture, drawn), charts_each)
    )
    for name, chart in itertools.islice(charts, _MOST_CHARTS):
        search = " With `interactive=True`, you can click and search it." if chart == "flame" else ""
        yield from (f"What does the `{chart}` chart of `{name}` show?{search}", _Code(f"{name}.plot({chart!r})"))
    if example := _write_narrowing(ranked, explanation):
        yield (
            "How does one part look by itself? `where` narrows a trace, or the whole incident, to an `endpoint`, a "
            "`host`, a `thread`, a `pid`, any field of the log, or a time with `since` and `until`."
        )
        yield _Code(example)


def _write_narrowing(traces: Sequence[tuple[str, Capture]], explanation: Explanation) -> str:
    """An example of `where`: the action that moved most, or else a thread or a process."""
    moved = explanation.breakdown["endpoint"].head(1).to_list()
    for column, key in (("endpoint", "endpoint"), ("thread_name", "thread"), ("pid", "pid")):
        for name, capture in (each for each in traces if not each[1].is_saved):
            values = capture.rows.get_column(column, default=pl.Series()).drop_nulls().to_list()
            if values:
                value = next((each for each in moved if each in values), values[0])
                with contextlib.suppress(RubyperfError):
                    narrow_captures([capture], parse_selection(**{key: value}))
                    # One endpoint's paths are too few to fold, so its rows may name customers.
                    shown = ".totals['p95_s']" if key == "endpoint" else ".table.iloc[:5, :8]"
                    return write_call(f"{name}.where", keys={key: value}) + shown
    return ""


def _write_hot_frame_calls(capture: Capture, name: str) -> Iterator[_Piece]:
    frame, file = capture.rows.select("name", "file").row(0)
    keys = {"file": file} if file and (capture.rows["name"] == frame).sum() > 1 else {}
    for method, ask, question in (
        ("callers", profile.rank_callers, "Who calls the costliest frame?"),
        ("hot_lines", profile.rank_lines, "Which of its lines cost most?"),
    ):
        try:
            answer = ask(capture.summary, frame, keys.get("file"))
        except RubyperfError:
            continue
        if answer.height:
            yield from (question, _Code(f"{write_call(f'{name}.{method}', frame, keys=keys)}.head()"))


def _list_charts(capture: Capture, drawn: set[Hashable]) -> Iterator[str]:
    for name in dict.fromkeys(chart.name for chart in CHARTS if chart.kind == capture.summary.kind):
        with contextlib.suppress(RubyperfError):
            found = choose_drawing([capture], name, View())
            if not found.is_dull and found.key not in drawn:
                yield name
