"""`rubyperf report`."""

from pathlib import Path

import click

from rubyperf_analysis.cli.incident import policy_options, read_incident
from rubyperf_analysis.cli.reading import (
    before_option,
    force_option,
    locate_inputs,
    read_options,
    show_spinner,
    warn,
)
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.outputs import writing
from rubyperf_analysis.source.options import ReadOptions


@click.command("report")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@before_option
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="report.html",
    show_default=True,
    help="Where to write; - is standard output.",
)
@force_option
@click.option("--title", metavar="TEXT", help="The page's heading.")
@click.option(
    "--show-private",
    is_flag=True,
    help="Include client addresses, tags' values, query strings, the slowest requests and skipped lines.",
)
@policy_options
@read_options
def command(
    paths: tuple[str, ...],
    before: tuple[str, ...],
    output: str,
    force: bool,
    title: str | None,
    show_private: bool,
    policy: Policy,
    options: ReadOptions,
) -> None:
    """Write one HTML file to hand round, which works offline.

    It tells what happened and when, the impact, who was hit, where the time went and why. Each capture's charts and
    tables follow in an appendix. All the PATHs are one incident.

    \b
    Examples:
      rubyperf report incident/ -o report.html
      rubyperf report after/ --before before/ -o fix.html --title "TZ set in production"
    """
    from rubyperf_analysis.outputs.report import Section, render_report  # Plotly is too slow for --help.

    target = None if output == "-" else Path(output)
    new, old = (locate_inputs(side, target, writing.REPORT) for side in (paths, before))
    if target:
        writing.check_writable(target, writing.REPORT, (each.address for each in (*new, *old)), force=force)
    incident = read_incident(new, old, policy, options)
    with show_spinner("Drawing"):
        page = render_report(title or "Performance report", [Section("", incident)], show_private=show_private)
    if target:
        writing.write_text(target, page)
        click.echo(f"Wrote {make_printable(output)}", err=True)
    else:
        click.echo(page.encode(errors="backslashreplace"))
    warn(incident.warnings(quoting=True))
