"""`rubyperf formats`."""

import click

from rubyperf_analysis.formats import list_formats


@click.command("formats")
def command() -> None:
    """List the formats that are read, and how to capture each."""
    width = max(len(format.name) for format in list_formats()) + 2
    for format in list_formats():
        kinds = format.kind + (", or timeline with --timeline" if format.timeline else "")
        click.echo(f"{click.style(format.name.ljust(width), bold=True)}{format.title} [{kinds}]")
        click.echo(f"{'':{width}}{format.capture}\n")
