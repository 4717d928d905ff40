"""The options that every command reads captures by, and the progress and warnings of a read."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast, get_args

import click

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.text import make_printable
from rubyperf_analysis.loading.bundles import Reducer, make_local_reducer
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.gathering import gather
from rubyperf_analysis.outputs.writing import OutputType, is_replaceable
from rubyperf_analysis.source import options as reading_options
from rubyperf_analysis.source.locate import Location, locate, make_rereadable
from rubyperf_analysis.source.options import Grouping, Options, ReadOptions
from rubyperf_analysis.source.stream import Progress

_PATIENCE_S = 0.5
_MOST_WARNINGS = 20

_READ_OPTIONS = (
    click.option("--format", metavar="NAME", help="Read as this format, not by content (see `rubyperf formats`)."),
    click.option("--log-format", metavar="FORMAT", help="nginx: your log_format string, or the whole directive."),
    click.option(
        "--log-keys",
        metavar="KEYS",
        help="The keys of a JSON or key=value log of your own, such as 'duration=took:ms path=req.url status=code'.",
    ),
    click.option(
        "--group",
        metavar="PATTERN",
        multiple=True,
        help="Requests: make one endpoint of a route (/users/:name, /files/*) or a regular expression. Repeatable.",
    ),
    click.option(
        "--since", metavar="TIME", help="From this time on: 14:05, 2026-01-31T14:05+09:00, or 90s after the start."
    ),
    click.option("--until", metavar="TIME", help="Before this time."),
    click.option(
        "--where",
        metavar="FIELD=VALUE",
        multiple=True,
        help="Only these requests, such as host=web2, status=5xx or account=7. Repeatable.",
    ),
    click.option("--event", metavar="NAME", help="perf: the event to show, when several were recorded."),
    click.option("--timeline", is_flag=True, help="Vernier: read the thread timeline, not the profile."),
    click.option(
        "--runs",
        type=click.Choice(get_args(Grouping)),
        help="What makes one run: each file, each folder, or all as one.  [default: auto, by names and times]",
    ),
    click.option("--skip-unreadable", is_flag=True, help="Warn about a file that cannot be read, and go on."),
)

before_option = click.option(
    "--before", metavar="PATH", multiple=True, help="Earlier captures to compare with. Repeatable."
)
force_option = click.option("--force", is_flag=True, help="Overwrite a file that is no earlier output of this command.")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster.")


def read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the reading flags to a command, which receives them as one `options`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        values = cast(Options, {name: given.pop(name) for name in Options.__annotations__})
        command(options=reading_options.read_options(values), **given)

    for option in reversed(_READ_OPTIONS):
        option(with_options)
    return with_options


def read(
    locations: Sequence[Location], options: ReadOptions, scheduler: str | None = None, *, keep_runs: bool = True
) -> list[Capture]:
    with _open_reducer(locations, scheduler, keep_runs=keep_runs) as reducer:
        return gather(locations, options, reducer, keep_runs=keep_runs)


def locate_inputs(paths: Sequence[str], output: Path | None = None, sort: OutputType | None = None) -> list[Location]:
    """The files to read, perhaps twice. An earlier output in the incident's folder is none of them."""
    found = locate(paths) if paths else []
    if output and sort and output.is_file() and is_replaceable(output, sort):
        found = [each for each in found if not (each.in_folder and each.identity == str(output.resolve()))]
        if paths and not found:
            raise UsageError(f"{paths[0]}: it holds nothing but {sort.name}. Name the captures.")
    return list(map(make_rereadable, found))


@contextlib.contextmanager
def _open_reducer(locations: Sequence[Location], scheduler: str | None, *, keep_runs: bool) -> Iterator[Reducer]:
    with _show_progress(locations) as progress:
        if scheduler:
            from rubyperf_analysis.loading import fleet

            with fleet.connect_to_scheduler(scheduler) as client:
                yield fleet.make_cluster_reducer(client, progress)
        else:
            yield make_local_reducer(progress, keep_runs=keep_runs)


@contextlib.contextmanager
def _show_progress(locations: Sequence[Location]) -> Iterator[Progress | None]:
    """Show a bar on a terminal, once the read has proved to be long."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as rich
    from rich.console import Console

    sizes = [location.size() for location in locations]
    columns = (rich.TextColumn("Reading"), rich.BarColumn(), rich.DownloadColumn(), rich.TimeRemainingColumn())
    bar = rich.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None if None in sizes else sum(filter(None, sizes)))
    due = time.monotonic() + _PATIENCE_S

    def advance(count: int) -> None:
        bar.advance(task, count)
        if time.monotonic() > due:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()


@contextlib.contextmanager
def show_spinner(doing: str) -> Iterator[None]:
    """Show a spinner on a terminal while work that prints nothing goes on, once it has proved to be long."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    spinner = Console(stderr=True).status(doing)
    timer = threading.Timer(_PATIENCE_S, spinner.start)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        spinner.stop()


def warn(warnings: Iterable[str]) -> None:
    texts = list(warnings)
    if len(texts) > _MOST_WARNINGS:
        texts[_MOST_WARNINGS - 1 :] = [f"{len(texts) - _MOST_WARNINGS + 1} more warnings; --json lists them all."]
    sys.stdout.flush()
    for text in texts:
        click.echo(click.style("warning: ", fg="yellow") + make_printable(text), err=True)
