"""The one rule for every file that rubyperf writes.

It may replace an earlier output of its own type, anything else only with --force, and an input never. It is written
whole or not at all.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from rubyperf_analysis.common.errors import UsageError

_END_BYTES = 1 << 16


@dataclass(frozen=True)
class OutputType:
    name: str
    is_own: Callable[[Path], bool]
    """Whether a file is an output of this type."""


def make_mark_test(pattern: bytes) -> Callable[[Path], bool]:
    """A test for files that have this mark near their start or their end."""

    def is_marked(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_END_BYTES)
            file.seek(max(path.stat().st_size - _END_BYTES, len(start)))
            return bool(re.search(pattern, start + file.read(), re.DOTALL))

    return is_marked


REPORT = OutputType("a rubyperf report", make_mark_test(rb'\A<!doctype html>.*<body class="rubyperf">'))
JUNIT = OutputType(
    "rubyperf's JUnit report", make_mark_test(rb'\A<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="rubyperf"')
)


def check_writable(
    path: Path, output_type: OutputType, inputs: Iterable[str | Path] = (), *, force: bool | None = False
) -> None:
    """Raise unless the file may be written. `force` is None where there is no such flag."""
    if path.is_dir():
        raise UsageError(f"{path}: this is a folder. Name a file.")
    if not path.is_file():
        return
    if any(Path(each).is_file() and path.samefile(each) for each in inputs):
        raise UsageError(f"{path}: this is one of the files being read, so it is left alone. Choose another name.")
    if not (force or is_replaceable(path, output_type)):
        way_out = "delete it" if force is None else "overwrite it with --force"
        raise UsageError(f"{path}: the file exists, and is not {output_type.name}. Choose another name, or {way_out}.")


def is_replaceable(path: Path, output_type: OutputType) -> bool:
    return not path.stat().st_size or (os.access(path, os.R_OK) and output_type.is_own(path))


@contextlib.contextmanager
def open_replacement(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes `path`'s place once the block ends without an error."""
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe must be written to, never replaced.
            with path.open("wb") as device:
                yield device
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".rubyperf-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(
            f"{path}: cannot be written ({error.strerror or error}). Free some space, or choose another place."
        ) from error


def write_text(path: Path, text: str) -> None:
    with open_replacement(path) as file:
        file.write(text.encode(errors="backslashreplace"))
