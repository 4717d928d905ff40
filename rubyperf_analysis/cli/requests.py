"""`rubyperf requests`."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import click
import polars as pl

from rubyperf_analysis.cli.reading import locate_inputs, read, read_options, scheduler_option, show_spinner, warn
from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.secrets import make_private_label
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.kinds.requests import PERCENTILES
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.files import keeps_records
from rubyperf_analysis.loading.request_table import (
    PARTS,
    PRIVATE,
    RequestTable,
    build_request_table,
    list_group_columns,
)
from rubyperf_analysis.outputs import json_documents, summary_page
from rubyperf_analysis.outputs.blocks import Block, Paragraph, make_grid
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.options import ReadOptions

_TOP = 10
_LATENCY = pl.col("latency_s")
_STREAMS = {"web": "request", "job": "job", "cable": "Action Cable message"}
_LEAST_PART_SHARE = 0.01
"""A part that is smaller in every row is not worth its column."""


@click.command("requests")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--by", metavar="FIELD", multiple=True, help="Group by a field, such as host or account. Repeatable.")
@click.option("--top", type=click.IntRange(0), help=f"Rows to show; 0 shows all.  [default: {_TOP}]")
@click.option("--json", "json", is_flag=True, help="JSON, for programs. With --by it has all groups.")
@click.option("--markdown", is_flag=True, help="Markdown, for a ticket or a postmortem.")
@click.option("--show-private", is_flag=True, help="In JSON and Markdown, show clients and fields' values, not labels.")
@read_options
@scheduler_option
def command(
    paths: tuple[str, ...],
    by: tuple[str, ...],
    top: int | None,
    json: bool,
    markdown: bool,
    show_private: bool,
    options: ReadOptions,
    scheduler: str | None,
) -> None:
    """List the slowest requests, or group them by any field.

    A request is one row across the proxy's and the application's logs, on all hosts. A field is its host, endpoint,
    status or client, a tag such as [account=7], a key of a JSON log, or an id in its path.

    \b
    Examples:
      rubyperf requests logs/ --top 20
      rubyperf requests logs/ --by account --where host=web2
      rubyperf requests logs/ --by error --where status=5xx --since 14:05 --until 14:20
    """
    if json and markdown:
        raise UsageError("--json and --markdown exclude each other. Choose one.")
    options = replace(options, keeps_requests=True, keeps_sample=False, keeps_trend=False)
    captures = read(locate_inputs(paths), options, scheduler, keep_runs=False)
    with show_spinner("Joining the logs"):
        table, by = build_request_table(captures), tuple(dict.fromkeys(by))
    counts = dict(table.rows.group_by("stream").len().collect(engine="streaming").rows())
    if not counts:
        what = "a saved summary keeps no single requests" if captures[0].is_saved else f"this is {captures[0].title}"
        raise UsageError(f"{captures[0].name}: {what}. Name an access log, a Rails log or a log of jobs.")
    if unknown := [name for name in by if name not in list_group_columns(table)]:
        raise UsageError(
            f"The requests have no field {unknown[0]!r}.{list_choices(unknown[0], list_group_columns(table))}"
        )
    # A job's time and a request's are not added up or ranked together.
    stream, *others = (name for name in _STREAMS if name in counts)
    rows = table.rows if "stream" in by else table.rows.filter(stream=stream)
    notes = [
        f"Left out: {units.counted(counts[other], _STREAMS[other])}. To see those, pass --where stream={other}."
        for other in (() if "stream" in by else others)
    ]
    top = (0 if json and by else _TOP) if top is None else top
    count = sum(counts.values()) if "stream" in by else counts[stream]
    found = _group_requests(rows, by) if by else _find_slowest(rows, top or count)
    if (json or markdown) and not show_private:
        found = _label_private_values(found, (*PRIVATE, *table.fields))
    found = found.with_columns(_format_local_time(name, table) for name in found.columns if name == "time")
    shared = _list_warnings(captures, quoting=False)
    if json:
        document = {"schema": json_documents.SCHEMA, "requests": count, "by": by, "fields": table.fields}
        listed = json_documents.list_records(found.head(top) if top else found)
        click.echo(json_documents.format_line({**document, "rows": listed, "notes": notes, "warnings": shared}))
    else:
        counted = units.counted(count, _STREAMS[stream])
        blocks = _show_groups(found, by, counted, top) if by else _show_slowest(found, table.fields, counted)
        notes += (
            [f"--by and --where also take these fields: {', '.join(table.fields)}."] if table.fields and not by else []
        )
        blocks += [Paragraph(note, "quiet") for note in notes]
        if markdown:
            click.echo(as_markdown([*blocks, *summary_page.list_warnings(shared)]), nl=False)
        else:
            from rubyperf_analysis.outputs import terminal

            terminal.show(blocks, sys.stdout)
    warn(_list_warnings(captures, quoting=True))


def _list_warnings(captures: Sequence[Capture], *, quoting: bool) -> list[str]:
    """Less those about the folder's profiles and metrics, which this command does not show."""
    unused = {name for each in captures if not keeps_records(each.summary) for name in (each.name, *each.summary.files)}
    unused -= {name for each in captures if keeps_records(each.summary) for name in each.summary.files}
    caveats = (caveat for capture in captures for caveat in capture.summary.caveats if caveat.file not in unused)
    return list(dict.fromkeys(caveat.text(quoting=quoting) for caveat in caveats))


def _find_slowest(rows: pl.LazyFrame, count: int) -> pl.DataFrame:
    """A WebSocket's time is its lifetime, so those come last."""
    order = [pl.col("status").ne_missing(101), _LATENCY.fill_null(-1), -pl.col("row").cast(pl.Int64)]
    chosen = rows.top_k(count, by=order).collect(engine="streaming")
    return chosen.sort(order, descending=True).drop("row")


def _group_requests(rows: pl.LazyFrame, by: Sequence[str]) -> pl.DataFrame:
    """Percentiles are nearest-rank, as in a summary. A part's mean is over all timed requests, so the parts add up."""
    timed = _LATENCY.count()
    ranked = _LATENCY.sort(nulls_last=True)
    groups = rows.group_by(by).agg(
        count=pl.len(),
        total_s=pl.when(timed > 0).then(_LATENCY.sum()),
        mean_s=_LATENCY.mean(),
        **{f"p{p}_s": ranked.get(((timed * pl.lit(p, pl.Int64) + 99) // 100 - 1).clip(0)) for p in PERCENTILES},
        max_s=_LATENCY.max(),
        errors=pl.col("failed").sum(),
        unfinished=(~pl.col("finished")).sum(),
        **{_name_mean(part): pl.when(pl.col(part).count() > 0).then(pl.col(part).sum() / timed) for part in PARTS},
        delay_mean_s=pl.col("delay_s").mean(),
    )
    total = pl.col("total_s")
    shared = groups.collect().with_columns(
        pl.selectors.float().round(9), time_share=(total / total.sum()).fill_nan(None)
    )
    return shared.sort("total_s", "count", *by, descending=[True, True, *[False] * len(by)], nulls_last=True)


def _name_mean(part: str) -> str:
    return f"{part.removesuffix('_s')}_mean_s"


def _label_private_values(rows: pl.DataFrame, private: Sequence[str]) -> pl.DataFrame:
    return rows.with_columns(
        column.replace({value: make_private_label(column.name, value) for value in column.drop_nulls().unique()})
        for column in rows
        if column.name in private
    )


def _format_local_time(name: str, table: RequestTable) -> pl.Expr:
    """ISO 8601 in the logs' own zone, so that it can be searched for there. Many logs tell only the second."""
    hours, minutes = divmod(abs(table.utc_offset_s) // 60, 60)
    zone = f"{'-' if table.utc_offset_s < 0 else '+'}{hours:02}:{minutes:02}"
    return (pl.col(name) + pl.duration(seconds=table.utc_offset_s)).dt.to_string(f"%Y-%m-%dT%H:%M:%S{zone}")


def _choose_parts(rows: pl.DataFrame, names: Sequence[str]) -> list[str]:
    whole = rows["latency_s" if "latency_s" in rows.columns else "mean_s"]
    return [name for name in names if (rows[name] >= _LEAST_PART_SHARE * whole).any()]


def _show_groups(groups: pl.DataFrame, by: Sequence[str], counted: str, top: int) -> list[Block]:
    means = {_name_mean(part): part for part in (*PARTS, "delay_s")}
    rows = groups.rename(means).with_columns(pl.col(by).cast(pl.String).fill_null("(none)"))
    counts = ["errors", *(["unfinished"] if rows["unfinished"].sum() else [])]
    parts = _choose_parts(rows.head(top) if top else rows, list(means.values()))
    shown = (*by, "count", "total_s", "time_share", "p95_s", *counts, "mean_s", *parts)
    return [make_grid(f"{counted} by {' and '.join(by)}, with the parts of the mean", rows, shown, top or None)]


def _show_slowest(slowest: pl.DataFrame, fields: Sequence[str], counted: str) -> list[Block]:
    pairs = (pl.lit(f"{name}=") + pl.col(name) for name in ("error", "client", *fields))
    rows = slowest.with_row_index("#", 1).with_columns(
        began=pl.col("time").str.slice(0, len("2026-01-31T14:05:00")),
        place=pl.concat_str("file", "line", separator=":", ignore_nulls=True),
        fields=pl.concat_str(pairs, separator=" ", ignore_nulls=True).replace("", None),
    )
    parts = _choose_parts(rows, (*PARTS, "delay_s"))
    return [
        make_grid(f"The slowest of {counted}", rows, ("#", "began", "host", "endpoint", "status", "latency_s", *parts)),
        make_grid("Where to find them", rows, ("#", "request_id", "place", "fields")),
    ]
