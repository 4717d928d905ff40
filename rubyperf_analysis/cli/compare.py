"""`rubyperf compare`."""

import sys
from dataclasses import replace
from functools import partial

import click

from rubyperf_analysis.cli.incident import policy_options, read_incident
from rubyperf_analysis.cli.reading import locate_inputs, read, read_options, scheduler_option, show_spinner, warn
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.diagnosis.incident import build_incident
from rubyperf_analysis.loading import narrowing
from rubyperf_analysis.outputs import comparison_page, json_documents, summary_page, terminal
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions


@click.command("compare")
@click.argument("before")
@click.argument("after", required=False)
@click.option("--split-at", metavar="TIME", help="Compare the two halves of one log, given as BEFORE alone.")
@policy_options
@click.option("--top", type=click.IntRange(0), default=15, show_default=True, help="Rows to show; 0 shows all.")
@click.option("--json", "json_line", is_flag=True, help="One JSON object, with all rows.")
@click.option("--markdown", is_flag=True, help="Markdown, for a postmortem or a pull request.")
@read_options
@scheduler_option
def command(
    before: str,
    after: str | None,
    split_at: str | None,
    policy: Policy,
    top: int,
    json_line: bool,
    markdown: bool,
    options: ReadOptions,
    scheduler: str | None,
) -> None:
    """Say what changed between two captures, and how sure that is.

    Each side is a file, a folder, a quoted glob or a saved summary. Logs that cover one stretch of time are one run,
    and other files of one format are repeated runs. BEFORE alone may be a benchmark's paste that holds both sides.
    The formats of mixed folders are paired up. The verdict is better, worse, mixed, same or inconclusive, and the
    exit status is 0 for all five: to fail a build, use `rubyperf check`.

    \b
    Examples:
      rubyperf compare before/ after/
      rubyperf compare old.strace new.strace --per 100000 --operation Time.new
      rubyperf compare access.log --split-at 2026-01-31T09:30+09:00
      rubyperf compare 'runs/main-*.log' 'runs/fix-*.log' --min-effect 5% --markdown
    """
    if json_line and markdown:
        raise UsageError("--json and --markdown exclude each other. Choose one.")
    options = replace(options, keeps_sample=False)
    if after is not None and split_at is not None:
        raise UsageError("Give BEFORE and AFTER, or one log and --split-at.")
    if after is not None:
        incident = read_incident(locate(after), locate(before), policy, options, scheduler, keeps_requests=False)
    else:
        files = locate_inputs([before])
        read_files = partial(read, files, scheduler=scheduler)
        old, new = (
            narrowing.split_paste(read_files(options))
            if split_at is None
            else narrowing.split_at_time(read_files, options, split_at)
        )
        incident = build_incident(new, old, policy)
    shown = incident.shareable() if json_line or markdown else incident
    with show_spinner("Comparing"):
        warnings = shown.warnings(quoting=True)  # which makes the comparison
    if json_line:
        click.echo(json_documents.format_line(json_documents.build_comparison(shown)))
    elif markdown:
        blocks = comparison_page.build_page(shown, top or None)
        click.echo(as_markdown(blocks + summary_page.list_warnings(shown.warnings(quoting=False))), nl=False)
    else:
        terminal.show(comparison_page.build_page(incident, top or None), sys.stdout)
    warn(warnings)
