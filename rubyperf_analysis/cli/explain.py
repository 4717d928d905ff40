"""`rubyperf explain`."""

import sys
from dataclasses import replace

import click

from rubyperf_analysis.cli.incident import policy_options, read_incident
from rubyperf_analysis.cli.reading import before_option, locate_inputs, read_options, show_spinner, warn
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.outputs import json_documents, terminal
from rubyperf_analysis.outputs.markdown import as_markdown
from rubyperf_analysis.source.options import ReadOptions


@click.command("explain")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@before_option
@click.option("--json", "json", is_flag=True, help="JSON, for programs.")
@click.option("--markdown", is_flag=True, help="Markdown, for a ticket or a postmortem.")
@click.option(
    "--show-private", is_flag=True, help="Keep clients' addresses, user agents and fields' values in JSON and Markdown."
)
@policy_options
@read_options
def command(
    paths: tuple[str, ...],
    before: tuple[str, ...],
    json: bool,
    markdown: bool,
    show_private: bool,
    policy: Policy,
    options: ReadOptions,
) -> None:
    """Say when the service was slow, for whom, where the time went, and why.

    All the PATHs are captures of one service: access logs, Rails and job logs, the database's logs, host metrics,
    profiles and traces, from any number of hosts. Any of them will do, and more tell more. With --before, the causes
    are those of the change between the two sides.

    \b
    Examples:
      rubyperf explain logs/
      rubyperf explain logs/ --since 14:05 --until 14:20
      rubyperf explain after/ --before before/
    """
    from rubyperf_analysis.diagnosis.explanation import Explanation  # SciPy is too slow for --help.
    from rubyperf_analysis.outputs import explanation_page

    if json and markdown:
        raise UsageError("--json and --markdown exclude each other. Choose one.")
    incident = read_incident(
        locate_inputs(paths),
        locate_inputs(before) if before else [],
        policy,
        replace(options, keeps_sample=False, keeps_trend=False),
    )
    # On a terminal, people look at their own logs.
    is_private = show_private or not (json or markdown)
    explanation = Explanation(incident if is_private else incident.shareable(), is_private)
    with show_spinner("Explaining"):
        if json:
            text = json_documents.format_line(json_documents.build_explanation(explanation)) + "\n"
        elif markdown:
            from rubyperf_analysis.outputs import story_page

            text = as_markdown(story_page.build_page(explanation))
        else:
            blocks = explanation_page.build_page(explanation)
    if json or markdown:
        click.echo(text, nl=False)
    else:
        terminal.show(blocks, sys.stdout)
    warn(explanation.warnings(quoting=True))
