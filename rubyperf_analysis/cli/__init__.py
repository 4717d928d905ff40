"""The `rubyperf` command. Only this package prints."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys

import click

from rubyperf_analysis import __version__
from rubyperf_analysis.common import allocator
from rubyperf_analysis.common.errors import RubyperfError
from rubyperf_analysis.common.text import make_printable

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141

COMMANDS = (
    "explain",
    "requests",
    "summarize",
    "compare",
    "report",
    "notebook",
    "check",
    "export",
    "formats",
)
"""Each is a module here with a `command`, imported only when it is needed."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = {"summarise": "summarize"}.get(cmd_name, cmd_name)
        if name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{name}").command
        _take_back_ctrl_c()
        return command

    def invoke(self, ctx: click.Context) -> None:
        # Caught here, because click would turn both into status 1, which means that a gate failed.
        try:
            try:
                super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            _complain("interrupted")
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            _abandon_stdout()
            ctx.exit(CLOSED_PIPE)
        except RubyperfError as error:
            _complain(str(error))
            ctx.exit(BAD_INPUT)
        except MemoryError:
            _complain("out of memory. Read a smaller part of the capture, or use a larger machine.")
            ctx.exit(BAD_INPUT)
        except OSError as error:
            _abandon_stdout()
            _complain(
                f"{error.filename or 'output'}: {error.strerror or error}. Check the disk's space and permissions."
            )
            ctx.exit(BAD_INPUT)


def _take_back_ctrl_c() -> None:
    """On import Polars adds a handler that restarts a blocked read, and interrupts a query twice."""
    with contextlib.suppress(TypeError, ValueError):  # an embedding program's handler, or not the main thread
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))


def _complain(message: str) -> None:
    click.echo("rubyperf: " + "\n".join(map(make_printable, message.split("\n"))), err=True)


def _abandon_stdout() -> None:
    """Keep Python from failing again when it flushes at exit."""
    with contextlib.suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="rubyperf")
def cli() -> None:
    """Ruby performance postmortems: what a capture holds, what is wrong, and whether the fix worked.

    \b
    Examples:
      rubyperf explain incident/
      rubyperf requests incident/ --by host
      rubyperf summarize trace.json
      rubyperf compare before/ after/
      rubyperf report incident/ -o report.html

    Exit status: 0 done, 1 a gate failed, 2 bad input or usage.
    """


def main() -> None:
    allocator.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):
        if isinstance(sys.stdout.buffer, io.RawIOBase):
            # With PYTHONUNBUFFERED, Python ignores a write that took only a part of its bytes.
            sys.stdout = io.TextIOWrapper(io.BufferedWriter(sys.stdout.buffer), sys.stdout.encoding)
        sys.stdout.reconfigure(errors="backslashreplace")
    # The data lives in Polars, so collections would only walk the imported modules, again and again.
    gc.set_threshold(200_000)
    # A thread that returns from Polars would wait 5 ms for the interpreter. This takes 3% off reading an access log.
    sys.setswitchinterval(0.0002)
    try:
        cli(prog_name="rubyperf")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            # A usual exit would wait for a reading thread, which may be blocked on a pipe for good.
            atexit._run_exitfuncs()
            os._exit(INTERRUPTED)
        atexit.register(gc.freeze)  # and once more at exit
        raise
