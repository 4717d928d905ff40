"""`rubyperf notebook`."""

from collections.abc import Sequence
from pathlib import Path

import click

from rubyperf_analysis.cli.incident import policy_options, read_incident
from rubyperf_analysis.cli.reading import before_option, force_option, read_options, show_spinner, warn
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.outputs import writing
from rubyperf_analysis.outputs.arguments import OutputPlace, refuse_unrepeatable
from rubyperf_analysis.source.locate import Location, locate
from rubyperf_analysis.source.options import ReadOptions

_SUFFIX = ".ipynb"


@click.command("notebook")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@before_option
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    default=f"postmortem{_SUFFIX}",
    show_default=True,
    help="Where to write.",
)
@click.option("--execute", is_flag=True, help="Run the cells, so that the file holds their tables and charts.")
@click.option(
    "--show-private", is_flag=True, help="Show client addresses, user agents and fields' values, and not their labels."
)
@force_option
@policy_options
@read_options
def command(
    paths: tuple[str, ...],
    before: tuple[str, ...],
    output: Path,
    execute: bool,
    show_private: bool,
    force: bool,
    policy: Policy,
    options: ReadOptions,
) -> None:
    """Write a Jupyter notebook to finish as the postmortem of your own captures.

    It tells when, who, where and why, with the impact and a timeline. Its gate is drawn from the healthy time, and is
    run on both. All the PATHs are one incident.

    \b
    Examples:
      rubyperf notebook incident/ -o postmortem.ipynb
      rubyperf notebook after/ --before before/ -o postmortem.ipynb --execute
    """
    if output.suffix != _SUFFIX:
        raise UsageError(f"{output}: Jupyter opens only a file whose name ends in {_SUFFIX}. Choose such a name.")
    old, new = _locate_files(before) if before else [], _locate_files(paths)

    # Jupyter is too slow for --help.
    import nbformat

    from rubyperf_analysis.notebook import execution, postmortem

    sort = writing.OutputType("a generated notebook that nobody has edited", postmortem.is_as_generated)
    writing.check_writable(output, sort, (each.address for each in (*new, *old)), force=force)
    incident = read_incident(new, old, policy, options)
    home = OutputPlace(output)
    home.folder.mkdir(parents=True, exist_ok=True)
    with show_spinner("Choosing the charts and trying the gate"):
        notebook = postmortem.build_postmortem(incident, home, show_private=show_private)
    if execute:
        try:
            with show_spinner("Running the notebook"):
                execution.execute(notebook, home.folder)
        except execution.ExecutionError as error:
            way_out = "Leave out --execute, and run the notebook in Jupyter to see more."
            raise UsageError(f"{output}: not written, because {error}. {way_out}") from error
    writing.write_text(output, nbformat.writes(notebook) + "\n")  # type: ignore[no-untyped-call]
    click.echo(f"Wrote {make_printable(str(output))}", err=True)
    warn(incident.warnings(quoting=True))


def _locate_files(paths: Sequence[str]) -> list[Location]:
    """An earlier notebook in the incident's folder is no capture."""
    locations = [each for each in locate(paths) if not each.address.endswith(_SUFFIX)]
    if not locations:
        raise UsageError(f"{paths[0]}: there is nothing here but notebooks. Name the captures.")
    for location in locations:
        refuse_unrepeatable(location)
    return locations
