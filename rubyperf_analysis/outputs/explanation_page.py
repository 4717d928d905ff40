"""The blocks of an explanation: the verdict, the causes, where the time went, and what to capture next."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.incidents.breakdown import PARTS
from rubyperf_analysis.kinds.profile import rank_costs
from rubyperf_analysis.outputs.blocks import Block, Grid, Paragraph, make_grid

_CAUSES_IN_FULL, _ACTIONS_SHOWN, _FRAMES_SHOWN = 2, 4, 5
_LEAST_SHOWN_S = 5e-5
"""A part that takes less in every row would only widen the table."""


def build_page(explanation: Explanation) -> list[Block]:
    causes = explanation.causes
    blocks: list[Block] = [Paragraph(sentences.write_headline(explanation).text, explanation.verdict or "plain")]
    blocks += causes[:_CAUSES_IN_FULL]
    blocks += list_findings("Less likely" if explanation.verdict else "Also found", causes[_CAUSES_IN_FULL:])
    blocks += list_findings("Fixed", explanation.fixed)
    blocks += map(Paragraph, sentences.list_remarks(explanation))
    blocks += list_findings(sentences.write_standing_title(explanation), explanation.standing)
    blocks += build_breakdown(explanation)
    return [*blocks, Paragraph(f"Next: {step}")] if (step := sentences.suggest_capture(explanation)) else blocks


def list_findings(heading: str, findings: list[Finding]) -> list[Block]:
    listed = "; ".join(f"{each.title} ({each.id}, {each.confidence})" for each in findings)
    return [Paragraph(f"{heading}: {listed}.")] if findings else []


def build_breakdown(explanation: Explanation, top: int = _ACTIONS_SHOWN) -> list[Block]:
    """Where the time of each action goes, or without a log of requests, the profile's costliest methods."""
    table, case = explanation.breakdown, explanation.lead.case
    if table.is_empty():
        if not case.profiles:
            return []
        own = rank_costs(case.profiles.now.summary, "app").filter(~pl.col("is_wrapper"))
        title = "The application's costliest methods, with all that they call"
        return (
            [make_grid(title, own, ("name", "path", "line", "total_share", "layer"), _FRAMES_SHOWN)]
            if own.height
            else []
        )
    names = table["endpoint"].unique(maintain_order=True).to_list()
    shown = table.filter(pl.col("endpoint").is_in(names[:top]))
    parts = [
        part for part in PARTS if any(shown.filter(part=part).select(pl.col("^.*_s$").sum() >= _LEAST_SHOWN_S).row(0))
    ]
    cells, values = [], []
    for name in names[:top]:
        rows = table.filter(endpoint=name)
        for column, side in sentences.name_sides(explanation).items():
            if column in rows.columns and rows[column].count():
                known = dict(rows.select("part", column).rows())
                figures = [rows[column].sum(), *(known.get(part) for part in parts)]
                labels = [make_printable(name), *([side] if "before_s" in rows.columns else [])]
                cells.append([*labels, *(units.human("mean_s", each) for each in figures)])
                values.append((*labels, *figures))
    heads = ["action" if case.knows_actions else "endpoint", *(["side"] if "before_s" in table.columns else [])]
    hides_queue = not case.knows_queue
    labels = [*heads, "total", *("app or queue" if part == "app" and hides_queue else part for part in parts)]
    footer = f"{len(names) - top:,} more not shown" if len(names) > top else ""
    numeric = [False] * len(heads) + [True] * (len(parts) + 1)
    return [Grid(f"Where the time of the mean {case.noun} goes", labels, numeric, cells, values, footer)]
