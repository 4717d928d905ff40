"""`rubyperf summarize`."""

import sys
from dataclasses import replace
from pathlib import Path

import click
import polars as pl

from rubyperf_analysis.cli.reading import force_option, read, read_options, scheduler_option, warn
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.diagnosis.findings import diagnose
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.loading import saved
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs import json_documents, summary_page, writing
from rubyperf_analysis.outputs.blocks import Block, label_column, make_grid
from rubyperf_analysis.outputs.by_file import compare_files
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions

_SAVED = writing.OutputType("a saved summary", saved.is_saved_file)


@click.command("summarize")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(0), default=15, show_default=True, help="Rows to show; 0 shows all.")
@click.option("--sort", metavar="COLUMN", help="Order rows by this column, largest first, such as p99 or calls.")
@click.option("--by", type=click.Choice(["file"]), help="Add a row for each file, to find the odd host.")
@click.option("--json", "json_lines", is_flag=True, help="One JSON object on one line for each format, with all rows.")
@click.option("--markdown", is_flag=True, help="Markdown, for a ticket or a pull request.")
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Also write a saved summary here.")
@force_option
@read_options
@scheduler_option
def command(
    paths: tuple[str, ...],
    top: int,
    sort: str | None,
    by: str | None,
    json_lines: bool,
    markdown: bool,
    save: Path | None,
    force: bool,
    options: ReadOptions,
    scheduler: str | None,
) -> None:
    """Say what captures hold, and what is wrong.

    A PATH is a file, a folder, a glob, or - for standard input; plain, gzip, zstd, xz or bzip2. The format is told
    from the content, and files of one format are added up.

    \b
    Examples:
      rubyperf summarize trace.json
      rubyperf summarize '/var/log/nginx/access.log*' --sort p99 --top 30
      rubyperf summarize access.log --since 2026-01-31T09:30+09:00 --group '/wiki/:title'
      perf script | rubyperf summarize -
      rubyperf summarize boot.strace --save baselines/boot.json
    """
    if json_lines and markdown:
        raise UsageError("--json and --markdown exclude each other. Choose one.")
    locations = locate(paths)
    if save:
        writing.check_writable(save, _SAVED, (each.address for each in locations), force=force)
    options = replace(options, keeps_sample=False)
    incident = build_incident(read(locations, options, scheduler, keep_runs=bool(save or by)))
    if not options.format and not any(capture.kind.is_compared for capture in incident.captures):
        raise UsageError(
            f"{incident.captures[0].name}: this is an error log, or other messages, and times no requests. Name the "
            "access log or the Rails log beside it, or count its messages with --format messages."
        )
    captures = list((incident.shareable() if markdown or json_lines else incident).captures)
    columns = _find_sort_columns(captures, sort)
    if save:
        writing.write_text(save, saved.dumps([capture.stored(diagnose(capture.summary)) for capture in captures]))
    blocks: list[Block] = []
    for capture, column in zip(captures, columns, strict=True):
        rows = _sort_rows(capture.rows, column)
        more = [compare_files(capture)] if by else []
        if json_lines:
            click.echo(json_documents.format_line(json_documents.build_summary(capture, rows, more)))
            continue
        blocks += summary_page.build_page(capture, rows, top or None, also=column)
        blocks += [make_grid(each.title, each.rows, each.shown, top or None) for each in more if each.rows is not None]
        if markdown:
            blocks += summary_page.list_warnings(capture.warnings())
    if markdown:
        click.echo(as_markdown(blocks), nl=False)
    elif blocks:
        from rubyperf_analysis.outputs import terminal

        terminal.show(blocks, sys.stdout)
    warn(incident.warnings(quoting=True))


def _find_sort_columns(captures: list[Capture], wanted: str | None) -> list[str | None]:
    """Each capture's column of that name, as JSON spells it or as the table heads it."""

    def column_of(capture: Capture) -> str | None:
        names = capture.rows.columns
        spellings = [names, [label_column(name).lower() for name in names], [name.split("_")[0] for name in names]]
        return next(
            (names[each.index(wanted.lower())] for each in spellings if wanted and wanted.lower() in each), None
        )

    columns = list(map(column_of, captures))
    if wanted and not any(columns):
        choices = ", ".join(dict.fromkeys(name for capture in captures for name in capture.rows.columns))
        raise UsageError(f"{captures[0].name}: there is no column {wanted!r} to sort by. Choose from {choices}.")
    return columns


def _sort_rows(rows: pl.DataFrame, column: str | None) -> pl.DataFrame:
    if not column:
        return rows
    return rows.sort(column, descending=rows.schema[column].is_numeric(), nulls_last=True, maintain_order=True)
