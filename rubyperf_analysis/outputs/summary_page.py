"""The blocks of a summary: what the file is, its totals, what is wrong, and the costliest rows."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs.blocks import Block, Facts, Heading, Paragraph, label_column, make_grid

_EXTRA_ROWS = 8


def build_heading(capture: Capture) -> list[Block]:
    summary = capture.summary
    details = [f"{capture.title}, saved summary" if capture.is_saved else capture.title]
    if summary.lines_read:
        details.append(f"{units.counted(summary.lines_read, 'line')} read, {summary.skipped_lines:,} skipped")
    if summary.partial:
        details.append("incomplete, so totals are lower bounds")
    known = {name: value for name, value in capture.totals.items() if value is not None and name != "skipped_lines"}
    facts = [(label_column(name), units.human(name, value)) for name, value in known.items()]
    return [Heading(capture.name, "; ".join(details)), *([Facts(facts)] if facts else [])]


def _list_findings(capture: Capture) -> list[Block]:
    diagnosis = diagnose_capture(capture)
    if diagnosis.findings:
        return list(diagnosis.findings)
    if diagnosis.ruled_out:
        return [Paragraph("No findings.")]
    too_little = Paragraph("No findings, but this capture holds too little to rule any problem out.")
    return [too_little] if diagnosis.not_checked else []


def build_tables(
    capture: Capture, rows: pl.DataFrame, top: int | None, also: str | None = None, extra_rows: int = _EXTRA_ROWS
) -> list[Block]:
    """The main table, with the column `also` beside the usual ones, and the capture's further tables around it."""
    shown = dict.fromkeys((*capture.kind.shown, *([also] if also else [])))
    leading: list[Block] = []
    trailing: list[Block] = []
    for each in capture.extras:
        if each.rows is not None and each.rows.height and each.shown:
            grid = make_grid(each.title, each.rows, each.shown, top and min(top, extra_rows))
            (leading if each.leads else trailing).append(grid)
    if rows.is_empty():
        return [*leading, Paragraph("No rows."), *trailing]
    return [*leading, make_grid("", capture.kind.for_text(capture.summary, rows), list(shown), top), *trailing]


def list_notes(capture: Capture) -> list[Block]:
    unchecked = diagnose_capture(capture).not_checked.items()
    hints = [f"{name} was not checked: {why.reason}." for name, why in unchecked if why.tell_user]
    return [Paragraph(text, "quiet") for text in (*capture.notes, *hints)]


def build_page(capture: Capture, rows: pl.DataFrame, top: int | None, also: str | None = None) -> list[Block]:
    return [
        *build_heading(capture),
        *_list_findings(capture),
        *build_tables(capture, rows, top, also),
        *list_notes(capture),
    ]


def list_warnings(texts: list[str]) -> list[Block]:
    return [Paragraph(f"Warning: {text}", "warning") for text in texts]
