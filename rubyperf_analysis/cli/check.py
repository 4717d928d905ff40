"""`rubyperf check`."""

import sys
from pathlib import Path

import click

from rubyperf_analysis.cli import BAD_INPUT
from rubyperf_analysis.cli.reading import force_option, warn
from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.gate import config
from rubyperf_analysis.gate.outcome import (
    WORST_FIRST,
    Outcome,
    Ruling,
    as_junit,
    build_section,
    list_warnings,
    tally_outcomes,
)
from rubyperf_analysis.outputs import terminal, writing
from rubyperf_analysis.outputs.markdown import as_markdown

_EXIT_STATUS = {"passed": 0, "inconclusive": 0, "failed": 1, "error": BAD_INPUT}


@click.command("check")
@click.option(
    "--config",
    "path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    default="rubyperf.toml",
    show_default=True,
    help="The checks. Paths in it are relative to it.",
)
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Also write JUnit XML here.")
@click.option("--markdown", is_flag=True, help="Markdown, for a pull request or a job summary.")
@force_option
def command(path: Path, junit: Path | None, markdown: bool, force: bool) -> None:
    """Fail a build if a capture breaks a budget, shows a forbidden finding, or is worse than its baseline.

    Every check runs. The exit status is 2 if any could not be judged, else 1 if any failed, else 0.

    \b
    A rubyperf.toml:
      [[check]]
      trace = "traces/boot.strace"
      baseline = "baselines/boot.json"
      forbid = ["timezone-stat-storm"]
      max = { calls = 5000, "openat.errors" = 400 }

    \b
    Examples:
      rubyperf check
      rubyperf check --config perf/rubyperf.toml --junit perf.xml --markdown >> "$GITHUB_STEP_SUMMARY"
    """
    if junit:
        writing.check_writable(junit, writing.JUNIT, config.list_inputs(path), force=force)
    try:
        outcomes = list(config.run_checks(config.read_tables(path), path))
    except RubyperfError as error:
        # Reported like any check, so that no report of an earlier, passing run is left to be published.
        outcomes = [Outcome(str(path), (Ruling("error", str(error)),))]
    if junit:
        writing.write_text(junit, as_junit(outcomes))
    worst_first = sorted(outcomes, key=lambda outcome: WORST_FIRST.index(outcome.status))
    if markdown:
        sections = (block for each in worst_first for block in (*build_section(each), *list_warnings(each)))
        click.echo(as_markdown([tally_outcomes(outcomes), *sections]), nl=False)
    else:
        # A log is read from its end.
        worst_last = sorted(outcomes, key=lambda outcome: -WORST_FIRST.index(outcome.status))
        blocks = [block for outcome in worst_last for block in build_section(outcome)]
        terminal.show([*blocks, tally_outcomes(outcomes)], sys.stdout)
    warn(dict.fromkeys(text for outcome in outcomes for text in outcome.warnings()))
    for outcome in outcomes:
        for sentence in outcome.sentences("error"):
            where = "" if sentence.startswith(f"{outcome.name}:") else f"{path}: {outcome.name}: "
            click.echo(f"rubyperf: {make_printable(where + sentence)}", err=True)
    click.get_current_context().exit(_EXIT_STATUS[worst_first[0].status])
