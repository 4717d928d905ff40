"""The cells of a postmortem. Text from a capture enters code through `repr`, and Markdown through `as_markdown`."""

import contextlib
import itertools
import json
import re
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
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
from rubyperf_analysis.common.secrets import masked
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.diagnosis.findings import Cause, diagnosis_of
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.gate import suggestion
from rubyperf_analysis.kinds import profile
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import narrowed
from rubyperf_analysis.outputs import arguments, story_page
from rubyperf_analysis.outputs.arguments import Home, call
from rubyperf_analysis.outputs.blocks import Block, Paragraph
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.selection import selection_of

_QUESTIONS = {
    "cause": "What shows it best?",
    "breakdown": "Where does the time of a request go?",
    "clock": "What happened when?",
}
_MOST_CHARTS = 4
_CLOSER = """## A closer look

Each capture is a trace, with its own `table`, `events`, `findings` and charts. `where` narrows a trace, or the whole \
incident, to an `endpoint`, a `thread`, a `pid`, or a time with `since` and `until`."""
_IMPACT = """## Impact

*Who was affected, from when to when, and how badly? How was it noticed? A capture does not record this.*"""
_NO_FIX_YET = """## Verified result

*Once there is a fix, capture the same work in the same way. Then write this notebook again, with the new captures \
as PATH and these as `--before`.*"""
_GATE = """## The gate

The lines given to `check` are a first `rubyperf.toml`, for `rubyperf check` in CI. Any limit in them is what was \
measured, with some room: set it to what the service needs."""
_FOLLOW_UP = """## Follow-up

- [ ] *Put the gate in CI, on captures that each build takes.*
- [ ] *Look for the same cause in other services.*
- [ ] *What would have shown this sooner?*"""
_CHECK = '''import os
import subprocess
import sys
from pathlib import Path
from uuid import uuid4


def check(*lines):
    """Run `rubyperf check` on these lines of a rubyperf.toml."""
    config = Path(f".{uuid4()}.toml")
    config.write_text("\\n".join(lines), encoding="utf-8")
    try:
        command = [sys.executable, "-P", "-X", "utf8", "-m", "rubyperf_analysis", "check", "--config", config]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"COLUMNS": "110"})
    finally:
        config.unlink()
    print(f"{done.stdout}{done.stderr}Exit status {done.returncode}")'''


def postmortem(incident: Incident, home: Home) -> NotebookNode:
    explanation = Explanation(incident.shareable())
    charts = story.telling(explanation)
    cells = [
        _text("# Performance postmortem\n\n## Summary\n\n" + as_markdown(list(_opening(explanation)))),
        _text("## Evidence\n\nThe paths below start from this notebook's folder."),
        _code(f"import rubyperf_analysis as rp\n\nincident = {_loading(incident, home)}"),
        *(_code(f"# {_QUESTIONS[name]}\nincident.plot({name!r})") for name in charts),
        *(
            [_code("# The same figures, as a DataFrame.\nincident.breakdown.head(12)")]
            if explanation.lead.case.knows_actions
            else []
        ),
        _text(_CLOSER),
        *_closer(explanation, {each.key for each in charts.values()}),
        _text(_IMPACT),
    ]
    if incident.before:
        cells.append(_text("## What changed\n\n*Say here what was done between the two sets of captures.*"))
    else:
        cells.append(_text(f"## Fix\n\n*What was changed, and why that and not another remedy?*\n\n{_NO_FIX_YET}"))
    return notebook_of([*cells, *_gate(suggestion.suggest(incident, home)), _text(_FOLLOW_UP)])


def notebook_of(cells: Sequence[NotebookNode]) -> NotebookNode:
    """Numbered cells, where nbformat would draw ids at random, make the same input give the same file."""
    for number, cell in enumerate(cells, 1):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    made: NotebookNode = v4.new_notebook(cells=cells, metadata={"kernelspec": kernel, "rubyperf": _checksum(cells)})  # type: ignore[no-untyped-call]
    return made


def _checksum(cells: Sequence[Mapping[str, Any]]) -> int:
    return zlib.crc32("".join("".join(cell["source"]) for cell in cells).encode(errors="backslashreplace"))


def is_as_generated(path: Path) -> bool:
    """Once somebody has written in a notebook, it is their work, and no longer our output."""
    try:
        stored = json.loads(path.read_bytes())
        return bool(stored["metadata"]["rubyperf"] == _checksum(stored["cells"]))
    except (ValueError, LookupError, TypeError):
        return False


def _text(markdown: str) -> NotebookNode:
    markdown = markdown.strip()
    if re.search(r"\\[\\$]", markdown):
        # MathJax reads the page once Markdown's escapes are undone, and would take these for TeX.
        markdown = f'<div class="tex2jax_ignore mathjax_ignore">\n\n{markdown}\n\n</div>'
    cell: NotebookNode = v4.new_markdown_cell(markdown)  # type: ignore[no-untyped-call]
    return cell


def _code(source: str) -> NotebookNode:
    cell: NotebookNode = v4.new_code_cell(source)  # type: ignore[no-untyped-call]
    return cell


def _opening(explanation: Explanation) -> Iterator[Block]:
    (verdict, *first), rest = story_page.opening(explanation)
    grave, slight = story_page.warnings(explanation, show_private=False)
    for item in (verdict, *grave, *first, *rest):
        yield from _on_cause(item) if isinstance(item, Cause) else [item]
    if slight:
        yield Paragraph(f"`incident.warnings` lists {units.counted(len(slight), 'warning')} about the captures.")


def _on_cause(cause: Cause) -> Iterator[Block]:
    evidence = " ".join(f"In {each.capture}: {each.finding.evidence}" for each in cause.sightings)
    yield replace(cause.lead, evidence=evidence)
    if cause.agreement:
        yield Paragraph(cause.agreement)


def _loading(incident: Incident, home: Home) -> str:
    def paths(side: Incident) -> object:
        found = list(dict.fromkeys(path for capture in side.captures for path in home.paths(capture)))
        return found if found[1:] else found[0]

    keys = {"before": paths(incident.before)} if incident.before else {}
    for capture in incident.captures:
        keys |= arguments.reading(capture) | arguments.operations(incident.policy, capture)
    return call("rp.incident", repr(paths(incident)), keys=keys | arguments.tolerances(incident.policy))


def _closer(explanation: Explanation, drawn: set[Hashable]) -> Iterator[NotebookNode]:
    """The captures that show the causes come first."""
    captures = explanation.incident.captures
    sources = {name for cause in explanation.causes for name in cause.sources}
    formats = [re.sub(r"\W", "_", capture.summary.format) for capture in captures]
    names = [
        name + (f"_{formats[: at + 1].count(name)}" if formats.count(name) > 1 else "")
        for at, name in enumerate(formats)
    ]
    ranked = sorted(zip(names, captures, strict=True), key=lambda pair: pair[1].name not in sources)
    yield _code(
        f"[{', '.join(names)}] = incident.traces\n{'incident.comparison' if explanation.verdict else ranked[0][0]}"
    )
    for name, capture in ranked[:_MOST_CHARTS]:
        if any(finding.id == hot_frame.ID for finding in diagnosis_of(capture).findings) and name == ranked[0][0]:
            yield from _around_hottest(capture, name)
        for chart in _charts(capture, drawn)[: max(_MOST_CHARTS // len(ranked), 1)]:
            yield _code(
                f"{name}.plot({chart!r})"
                + ("  # With interactive=True, you can click and search it." if chart == "flame" else "")
            )
    yield _code(f"# Every table is a pandas DataFrame.\n{ranked[0][0]}.table.head()")
    examples = (_narrowing(name, capture, explanation) for name, capture in ranked)
    yield from map(_code, itertools.islice(filter(None, examples), 1))


def _narrowing(name: str, capture: Capture, explanation: Explanation) -> str:
    """An example of `where` that works on this capture."""
    moved = explanation.breakdown["endpoint"].head(1)
    wanted: list[dict[str, Any]] = [{"endpoint": each} for each in moved]
    for column, key in (("endpoint", "endpoint"), ("thread_name", "thread"), ("pid", "pid")):
        wanted += [{key: each} for each in capture.rows.get_column(column, default=pl.Series()).drop_nulls().head(1)]
    for keys in (*wanted, {"until": 1}):
        try:
            [part] = narrowed(
                [capture], selection_of(**dict.fromkeys(("since", "until", "endpoint", "thread", "pid")) | keys)
            )
        except (RubyperfError, ValueError):
            continue
        if part.rows.height:
            return f"# Try since=5, until=10 too, which are seconds from the start.\n{call(f'{name}.where', keys=keys)}"
    return ""


def _around_hottest(capture: Capture, name: str) -> Iterator[NotebookNode]:
    frame, file = capture.rows.select("name", "file").row(0)
    keys = {"file": file} if file and (capture.rows["name"] == frame).sum() > 1 else {}
    for ask, question in (
        (profile.callers, "Who calls the costliest frame?"),
        (profile.hot_lines, "Which of its lines cost most?"),
    ):
        try:
            answer = ask(capture.summary, frame, keys.get("file"))
        except RubyperfError:
            continue
        if answer.height:
            yield _code(f"# {question}\n{call(f'{name}.{ask.__name__}', repr(frame), keys=keys)}.head()")


def _charts(capture: Capture, drawn: set[Hashable]) -> list[str]:
    names = []
    for name in dict.fromkeys(chart.name for chart in CHARTS if chart.kind == capture.summary.kind):
        with contextlib.suppress(RubyperfError):
            found = choose_drawing([capture], name, View())
            names += [name] if not found.is_dull and found.key not in drawn else []
    return names


def _gate(gate: suggestion.Suggestion) -> Iterator[NotebookNode]:
    left_out = as_markdown([Paragraph(f"No check for {masked(why)}") for why in gate.left_out])
    if not gate.now:
        yield _text(f"## The gate\n\nNo gate can be suggested from these captures.\n\n{left_out}")
        return
    yield from (_text(f"{_GATE}\n\n{left_out}"), _code(_CHECK))
    for where, checks in (("these captures", gate.now), ("the earlier captures", gate.earlier)):
        if checks:
            lines = "".join(f"    {line!r},\n" for check in checks for line in check.lines)
            yield from (_text(f"On {where} {_fate(checks)}"), _code(f"check(\n{lines})"))


def _fate(checks: Sequence[suggestion.Tried]) -> str:
    if not (failed := sum(check.status == "failed" for check in checks)):
        return "the gate **passes**."
    return (
        "the gate **fails**"
        + (f", in {failed} of {units.counted(len(checks), 'check')}" if len(checks) > 1 else "")
        + "."
    )
