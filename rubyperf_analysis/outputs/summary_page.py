"""The blocks of a summary: what the file is, its totals, what is wrong, and the costliest rows."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.diagnosis.findings import diagnosis_of
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs.blocks import Block, Facts, Heading, Paragraph, label_column, make_grid

_EXTRA_ROWS = 8


def heading(capture: Capture) -> list[Block]:
    summary = capture.summary
    details = [f"{capture.title}, saved summary" if capture.is_saved else capture.title]
    if summary.lines_read:
        details.append(f"{units.counted(summary.lines_read, 'line')} read, {summary.skipped_lines:,} skipped")
    if summary.partial:
        details.append("incomplete, so totals are lower bounds")
    known = {name: value for name, value in capture.totals.items() if value is not None and name != "skipped_lines"}
    facts = [(label_column(name), units.human(name, value)) for name, value in known.items()]
    return [Heading(capture.name, "; ".join(details)), *([Facts(facts)] if facts else [])]


def findings(capture: Capture) -> list[Block]:
    diagnosis = diagnosis_of(capture)
    if diagnosis.findings:
        return list(diagnosis.findings)
    if diagnosis.ruled_out:
        return [Paragraph("No findings.")]
    return (
        [Paragraph("No findings, but this capture holds too little to rule any problem out.")]
        if diagnosis.not_checked
        else []
    )


def tables(
    capture: Capture, rows: pl.DataFrame, top: int | None, also: str | None = None, extra_rows: int = _EXTRA_ROWS
) -> list[Block]:
    shown = dict.fromkeys((*capture.kind.shown, *([also] if also else [])))
    extras = [each for each in capture.extras if each.rows is not None and each.rows.height and each.shown]
    leading, trailing = (
        [
            make_grid(each.title, each.rows, each.shown, top and min(top, extra_rows))
            for each in extras
            if each.rows is not None and each.leads == leads
        ]
        for leads in (True, False)
    )
    main = (
        make_grid("", capture.kind.for_text(capture.summary, rows), list(shown), top)
        if rows.height
        else Paragraph("No rows.")
    )
    return [*leading, main, *trailing]


def notes(capture: Capture) -> list[Block]:
    hints = [
        f"{name} was not checked: {why.reason}."
        for name, why in diagnosis_of(capture).not_checked.items()
        if why.tell_user
    ]
    return [Paragraph(text, "quiet") for text in (*capture.notes, *hints)]


def build_page(capture: Capture, rows: pl.DataFrame, top: int | None, also: str | None = None) -> list[Block]:
    return [*heading(capture), *findings(capture), *tables(capture, rows, top, also), *notes(capture)]


def list_warnings(texts: list[str]) -> list[Block]:
    return [Paragraph(f"Warning: {text}", "warning") for text in texts]
