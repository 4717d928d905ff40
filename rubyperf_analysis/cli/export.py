"""`rubyperf export`."""

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import click

from rubyperf_analysis.cli.reading import force_option, read, read_options, warn
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.loading.captures import Capture, choose_one_capture
from rubyperf_analysis.outputs import writing
from rubyperf_analysis.outputs.exports import TABLES, VIEWERS, make_output_type
from rubyperf_analysis.source.locate import locate, make_rereadable
from rubyperf_analysis.source.options import ReadOptions

_STDOUT = "-"
_ONE_AT_A_TIME = "Export them one at a time."


@click.command("export")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--to", "target", type=click.Choice([*TABLES, *VIEWERS]), required=True, help="The format to write.")
@click.option("-o", "--output", metavar="FILE", required=True, help="The file to write, or - for standard output.")
@click.option("--events", is_flag=True, help="csv and parquet: every event, not the summary's table.")
@force_option
@read_options
def command(paths: tuple[str, ...], target: str, output: str, events: bool, force: bool, options: ReadOptions) -> None:
    """Write captures in a format that other tools open.

    csv and parquet take any capture, folded and speedscope a profile, and perfetto a timeline.

    \b
    Examples:
      rubyperf export access.log --to csv -o endpoints.csv
      rubyperf export access.log --to parquet --events -o requests.parquet
      rubyperf export tmp/stackprof/ --to speedscope -o profile.json
      rubyperf export perf.txt --to folded -o - | inferno-flamegraph > flame.svg
      rubyperf export killed-trace.json --to perfetto -o repaired.json
    """
    if events and target not in TABLES:
        raise UsageError(f"--events applies to csv and parquet; {target} always holds every sample. Leave it out.")
    locations = locate(paths)
    if output == _STDOUT and target == "parquet":
        raise UsageError("Parquet is binary, and is not written to standard output. Name a file with -o.")
    if events or target == "perfetto":
        locations = [make_rereadable(location) for location in locations]
    captures = read(locations, replace(options, keeps_sample=False), keep_runs=target == "perfetto")
    caveats = []
    if target in TABLES:
        capture = choose_one_capture(captures, _ONE_AT_A_TIME)
        pieces = TABLES[target](capture.event_batches() if events else [capture.rows])
    else:
        capture = _choose_capture(captures, target)
        pieces = VIEWERS[target].write(capture)
        caveats = VIEWERS[target].caveats(capture)
    # An export refuses before its first piece, by when not even a folder may have been made.
    rest = iter(pieces)
    first = next(rest, b"")
    if output != _STDOUT:
        writing.check_writable(
            Path(output), make_output_type(target, first), (each.address for each in locations), force=force
        )
    _write(itertools.chain([first], rest), output)
    warn([*capture.warnings(quoting=True), *caveats])


def _choose_capture(captures: Sequence[Capture], target: str) -> Capture:
    kind = VIEWERS[target].kind
    capture = choose_one_capture(captures, _ONE_AT_A_TIME)
    if (timeline := get_format(capture.summary.format).timeline) and timeline.kind == kind:
        capture = choose_one_capture(read(capture.locations, replace(capture.options, timeline=True)), _ONE_AT_A_TIME)
    if capture.summary.kind != kind:
        fitting = [*(name for name, viewer in VIEWERS.items() if viewer.kind == capture.summary.kind), *TABLES]
        raise UsageError(
            f"{capture.name}: {target} takes a {kind}, and this is {capture.title}. Choose from {', '.join(fitting)}."
        )
    return capture


def _write(pieces: Iterable[bytes], output: str) -> None:
    if output != _STDOUT:
        with writing.open_replacement(Path(output)) as file:
            file.writelines(pieces)
    elif sys.stdout.isatty():
        for piece in pieces:
            click.echo(re.sub(r"[^\n]+", lambda line: make_printable(line[0]), piece.decode()), nl=False)
    else:
        sys.stdout.buffer.writelines(pieces)
