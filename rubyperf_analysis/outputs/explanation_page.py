"""The blocks of an explanation: the verdict, the causes, where the time went, and what to capture next."""

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import Finding
from rubyperf_analysis.common.printable import printable
from rubyperf_analysis.diagnosis import sentences
from rubyperf_analysis.diagnosis.explanation import Explanation
from rubyperf_analysis.incidents.breakdown import PARTS
from rubyperf_analysis.kinds.profile import cost_by
from rubyperf_analysis.outputs.blocks import Block, Grid, Paragraph, make_grid

_IN_FULL, _ACTIONS, _FRAMES = 2, 4, 5


def build_page(explanation: Explanation) -> list[Block]:
    causes = explanation.causes
    blocks: list[Block] = [
        Paragraph(sentences.headline(explanation), explanation.verdict or "plain"),
        *causes[:_IN_FULL],
    ]
    blocks += list_findings("Less likely" if explanation.verdict else "Also found", causes[_IN_FULL:])
    blocks += list_findings("Fixed", explanation.fixed)
    blocks += map(Paragraph, sentences.remarks(explanation))
    blocks += list_findings(sentences.standing_title(explanation), explanation.standing)
    return [
        *blocks,
        *where_time_went(explanation),
        *([Paragraph(f"Next: {step}")] if (step := sentences.next_capture(explanation)) else []),
    ]


def list_findings(heading: str, findings: list[Finding]) -> list[Block]:
    told = "; ".join(f"{each.title} ({each.id}, {each.confidence})" for each in findings)
    return [Paragraph(f"{heading}: {told}.")] if findings else []


def where_time_went(explanation: Explanation, top: int = _ACTIONS) -> list[Block]:
    table = explanation.breakdown
    if table.is_empty():
        if not explanation.lead.case.profiles:
            return []
        own = cost_by(explanation.lead.case.profiles.now.summary, "app").filter(~pl.col("is_wrapper"))
        title = "The application's costliest methods, with all that they call"
        return [make_grid(title, own, ("name", "path", "line", "total_share", "layer"), _FRAMES)] if own.height else []
    names = table["endpoint"].unique(maintain_order=True).to_list()
    shown = table.filter(pl.col("endpoint").is_in(names[:top]))
    # A part that is nothing in every row would only widen the table.
    parts = [part for part in PARTS if any(shown.filter(part=part).select(pl.col("^.*_s$").sum() >= 5e-5).row(0))]
    cells, values = [], []
    for name in names[:top]:
        rows = table.filter(endpoint=name)
        for column, side in sentences.side_names(explanation).items():
            if column in rows.columns and rows[column].count():
                known = dict(rows.select("part", column).rows())
                figures = [rows[column].sum(), *(known.get(part) for part in parts)]
                labels = [printable(name), *([side] if "before_s" in rows.columns else [])]
                cells.append([*labels, *(units.human("mean_s", each) for each in figures)])
                values.append((*labels, *figures))
    heads = [
        "action" if explanation.lead.case.knows_actions else "endpoint",
        *(["side"] if "before_s" in table.columns else []),
    ]
    is_blind = not explanation.lead.case.knows_queue
    labels = [*heads, "total", *("app or queue" if part == "app" and is_blind else part for part in parts)]
    footer = f"{len(names) - top:,} more not shown" if len(names) > top else ""
    numeric = [False] * len(heads) + [True] * (len(parts) + 1)
    return [
        Grid(f"Where the time of the mean {explanation.lead.case.noun} goes", labels, numeric, cells, values, footer)
    ]
