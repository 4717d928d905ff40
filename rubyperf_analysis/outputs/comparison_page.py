"""The blocks of a comparison: the verdict, the rows that moved, and what became of the findings."""

from dataclasses import replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.text import make_printable, shorten_text
from rubyperf_analysis.comparing.results import HAS_MOVED, Change, format_interval, format_ratio, name_metric
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.outputs.blocks import Block, Grid, Heading, Paragraph, label_column

_NAMES_LISTED, _METHODS_LISTED = 6, 6
_FATES_OF_UNSEEN = {"gone": "Findings gone", "unverified": "Not seen again, but the later capture could not show it"}
_WHOLE = "(all)"
_UNCHANGED_ROWS = 3


def build_page(incident: Incident, top: int | None) -> list[Block]:
    """The verdict, the rows that moved, and what became of the findings."""
    assert incident.comparison
    fates = incident.fates.findings()
    result = incident.comparison
    blocks: list[Block] = [Paragraph(result.sentence, result.verdict)]
    for change in result.changes:
        blocks += build_section(change, top, with_sentence=len(result.changes) > 1)
    for fate, words in _FATES_OF_UNSEEN.items():
        if fates[fate]:
            blocks.append(Paragraph(f"{words}: {'; '.join(f'{each.id} ({each.title})' for each in fates[fate])}."))
    for fate in ("new", "remaining"):
        blocks += [Heading(f"{fate.capitalize()} findings"), *fates[fate]] if fates[fate] else []
    return blocks


def build_section(change: Change, top: int | None, *, with_sentence: bool, is_brief: bool = True) -> list[Block]:
    blocks: list[Block] = [Heading(f"{change.before.name} -> {change.after.name}", change.after.title)]
    if with_sentence:
        blocks.append(Paragraph(change.sentence, change.verdict))
    if change.rows.height or change.overall.height:
        shown = change.rows if top is None else (_select_rows(change) if is_brief else change.rows).head(top)
        blocks.append(_make_ratio_grid(change, change.overall, change.rows, shown))
    if (own := change.app_rows.filter(HAS_MOVED)).height:
        rows = own.head(own.height if top is None else min(top, _METHODS_LISTED))
        title = "The application's methods that changed, with all that they call"
        blocks.append(replace(_make_ratio_grid(change, change.overall.clear(), rows, rows), title=title))
    for word, keys in (("Appeared", change.appeared), ("Vanished", change.vanished)):
        if keys.height:
            names = ", ".join(shorten_text(" ".join(map(str, key)), 60) for key in keys.head(_NAMES_LISTED).rows())
            more = f" and {keys.height - _NAMES_LISTED:,} more" if keys.height > _NAMES_LISTED else ""
            blocks.append(Paragraph(f"{word}: {names}{more}."))
    groupings = (f"{name.capitalize()}: {side.grouping}" for name, side in change.sides.items() if side.grouping)
    return blocks + [Paragraph(note, "quiet") for note in (*groupings, *change.notes)]


def _select_rows(change: Change) -> pl.DataFrame:
    """The rows that changed, and the leading metric of their keys and of the few largest keys that did not."""
    is_leading, has_moved = pl.struct(change.key).is_first_distinct(), HAS_MOVED.any().over(change.key)
    is_among_largest = (is_leading & ~has_moved).cum_sum() <= _UNCHANGED_ROWS
    return change.rows.filter(HAS_MOVED | (is_leading & (has_moved | is_among_largest)))


def _make_ratio_grid(change: Change, overall: pl.DataFrame, rows: pl.DataFrame, shown: pl.DataFrame) -> Grid:
    whole = overall.with_columns(pl.lit(_WHOLE if name == change.key[-1] else "").alias(name) for name in change.key)
    shares = [name for name in ("before_share", "after_share", "change_share") if name in shown.columns]
    cells, values = [], []
    for row in pl.concat([whole.head(overall.height), shown], how="diagonal_relaxed").iter_rows(named=True):
        names = [make_printable(str(row[name])) for name in change.key]
        amounts = [units.human(row["metric"], row[side]) for side in ("before", "after")]
        parts = [units.percent(row[name]) for name in shares]
        words = name_metric(row["metric"])
        verdict = "too small to matter" if row["negligible"] else row["verdict"]
        cells.append([*names, words, *amounts, format_ratio(row["ratio"]), format_interval(row), *parts, verdict])
        figures = (row[name] for name in ("before", "after", "ratio", "ratio_low", *shares, "verdict"))
        values.append((*names, words, *figures))
    labels = ["before", "after", "ratio", "95% interval"]
    labels += ["share of change" if each == "change_share" else label_column(each) for each in shares]
    hidden = rows.height - shown.height
    what = (
        "not shown" if shown.filter(HAS_MOVED).height < rows.filter(HAS_MOVED).height else "with no change beyond noise"
    )
    return Grid(
        "",
        labels=[*map(label_column, change.key), "metric", *labels, "verdict"],
        numeric=[False] * (len(change.key) + 1) + [True] * len(labels) + [False],
        cells=cells,
        values=values,
        footer=f"{units.counted(hidden, 'more row')} {what}" if hidden else "",
        pinned=overall.height,
        measures=[units.unit_of(metric) for metric in (*overall["metric"], *shown["metric"])],
    )
