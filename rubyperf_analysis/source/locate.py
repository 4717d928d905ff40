"""Turns files, folders, globs, URLs and `-` into a list of files."""

import atexit
import contextlib
import glob
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from rubyperf_analysis.common.errors import CaptureError, RubyperfError, UsageError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.source.overlap import Stretch
from rubyperf_analysis.source.selection import Aspect

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

STDIN = "-"
_URL = Regex(r"[a-z][a-z0-9+]+(://|::)")
_CHECKED_BYTES = 16_384
_COPIED_BYTES = 1 << 20
_WILDCARD = Regex(r"[*?\[]")


@dataclass(frozen=True, eq=False)
class Edit:
    """What becomes of a log's events, which go by the `number` of their line."""

    dropped: pl.Series
    added: pl.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Choice:
    """The part of a file that a selection comes to, where it took other files to tell."""

    aspects: frozenset[Aspect]
    numbers: pl.Series | None = None
    """The lines of the chosen events. None for the whole file."""


@dataclass(frozen=True)
class Location:
    name: str
    """As shown to the user."""
    address: str
    """An absolute path, a URL or `-`."""
    in_folder: bool = False
    """Found by walking a folder, so perhaps no capture at all."""
    copied: bool = False
    """The address is this process's temporary copy of a pipe."""
    pinned: tuple[int, int] | None = None
    """A file's size and checksum when it was found. Every read stops at that size, so a growing log gives one count."""
    has_siblings: bool = False
    """Other files are read with it, which may hold some of its lines too."""
    alone: bool = False
    """It must not be read as one with the files of other runs, or with other logs."""
    left_out: tuple[Stretch, ...] = ()
    """Lines that another file holds too."""
    stream: str | None = None
    """In a file of several streams, the format of the one that is meant."""
    host: str | None = None
    """Noted when files are narrowed, since it shows only beside the paths of all the others."""
    repeated: Edit | None = None
    """Drops the requests whose ids another file has too."""
    mended: Edit | None = None
    """Makes whole the requests that a rotation cut."""
    chosen: "Choice | None" = None

    @property
    def is_url(self) -> bool:
        return bool(_URL.match(self.address))

    @property
    def identity(self) -> str:
        """The same for every path to one file."""
        return self.address if self.is_url else os.path.realpath(self.address)

    @property
    def is_stream(self) -> bool:
        return self.address == STDIN or (not self.is_url and Path(self.address).exists() and self.size() is None)

    @property
    def is_private(self) -> bool:
        """No other process can read it."""
        return self.copied or self.is_stream

    def size(self) -> int | None:
        path = Path(self.address)
        return path.stat().st_size if self.address != STDIN and not self.is_url and path.is_file() else None

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with contextlib.ExitStack() as stack:
            try:
                if self.address == STDIN:
                    file = sys.stdin.buffer
                elif self.is_url:
                    with _report_fetch_errors(self.name):
                        file = stack.enter_context(_import_fsspec(self.address).open(self.address, "rb"))
                else:
                    file = stack.enter_context(Path(self.address).open("rb"))
                    if self.pinned and _checksum_ends(file, self.pinned[0]) != self.pinned[1]:
                        way_out = "Let the capture end, or copy the file, and read it again."
                        raise CaptureError(self.name, "the file was rewritten after it was first read", way_out)
            except OSError as error:
                raise explain_os_error(self.name, error) from error
            yield file


def _checksum_ends(file: BinaryIO, size: int) -> int:
    """Of both ends of the first `size` bytes."""
    file.seek(max(size - _CHECKED_BYTES, 0))
    end = file.read(min(size, _CHECKED_BYTES))
    file.seek(0)
    start = file.read(min(size, _CHECKED_BYTES))
    file.seek(0)
    return zlib.crc32(start + end)


def _pin_size(location: Location) -> Location:
    # A file that cannot be opened is reported when it is read.
    with contextlib.suppress(OSError):
        if size := location.size():
            with Path(location.address).open("rb") as file:
                return replace(location, pinned=(size, _checksum_ends(file, size)))
    return location


def explain_os_error(name: str, error: OSError) -> CaptureError:
    return CaptureError(name, f"cannot be read ({error.strerror or error})", "Check the path and its permissions.")


def locate(paths: Paths) -> list[Location]:
    """List each file once, folders and globs in natural order, so that results do not depend on the disk."""
    named = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not named:
        raise UsageError("No capture was named. Give a file, a folder or a glob.")
    found: dict[str, Location] = {}
    for path in named:
        for location in _expand_path(path):
            found.setdefault(location.identity, location)
    return list(map(_pin_size, found.values()))


def make_rereadable(location: Location) -> Location:
    """Copy a pipe to a temporary file, for work that reads a capture twice."""
    if not location.is_stream:
        return location
    with location.open() as stream:
        return copy_stream(location, iter(lambda: stream.read(_COPIED_BYTES), b""))


def copy_stream(location: Location, blocks: Iterable[bytes]) -> Location:
    try:
        with tempfile.NamedTemporaryFile(prefix="rubyperf-", delete=False) as copy:
            atexit.register(Path(copy.name).unlink, missing_ok=True)
            copy.writelines(blocks)
    except OSError as error:
        cause = f"cannot be copied to a temporary file ({error.strerror})"
        raise CaptureError(location.name, cause, "Free some space, or point TMPDIR elsewhere.") from error
    return replace(location, address=copy.name, copied=True)


def _expand_path(path: str) -> list[Location]:
    if path == STDIN:
        return [Location("standard input", STDIN)]
    try:
        found = _expand_url(path) if _URL.match(path) else _expand_local(path)
    except OSError as error:
        raise explain_os_error(_hide_secrets(path), error) from error
    if not found:
        cause = "no file matches" if _WILDCARD.search(path) else "no such file, or an empty folder"
        raise CaptureError(path, cause, "Check the path.")
    return found


def _expand_local(path: str) -> list[Location]:
    expanded = os.path.expanduser(path)  # noqa: PTH111 - Path would turn "" into the current folder
    literal = os.path.lexists(expanded)
    matches = [expanded] if literal else sorted(glob.glob(expanded, recursive=True), key=_key_by_numbers)  # noqa: PTH207
    found = []
    for match in map(Path, matches):
        if match.is_dir():
            found += [Location(str(file), str(file.absolute()), in_folder=True) for file in _walk_folder(match, set())]
        else:
            found.append(Location(str(match), str(match.absolute())))
    return found


def _walk_folder(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, and a folder is entered once, which ends a loop."""
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir(), key=lambda entry: _key_by_numbers(entry.name)):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            # A link to a folder above is a loop too, and would bring in all that lies beside this one.
            if (real := entry.resolve()) not in seen and not folder.resolve().is_relative_to(real):
                yield from _walk_folder(entry, seen)
        elif entry.is_file() or not entry.exists():  # A broken link is a lost capture, and must be reported.
            yield entry


def _expand_url(url: str) -> list[Location]:
    with _report_fetch_errors(_hide_secrets(url)):
        system, path = _import_fsspec(url).core.url_to_fs(url)
        if system.isfile(path):
            return [Location(_hide_secrets(url), url)]
        matches = sorted(system.glob(path) if _WILDCARD.search(path) else [path], key=_key_by_numbers)
        files = [(file, file != match) for match in matches for file in sorted(system.find(match), key=_key_by_numbers)]
    # In a chain such as zip://*.log::s3://bucket/logs.zip, only the first link is a pattern.
    chain = "".join(url.partition("::")[1:])
    return [
        Location(_hide_secrets(address), address, in_folder)
        for file, in_folder in files
        if not file.rpartition("/")[2].startswith(".")
        for address in [system.unstrip_protocol(file) + chain]
    ]


@contextlib.contextmanager
def _report_fetch_errors(name: str) -> Iterator[None]:
    """Each of fsspec's backends has errors of its own."""
    try:
        yield
    except RubyperfError:
        raise
    except Exception as error:
        cause = f"cannot be fetched ({type(error).__name__}: {_hide_secrets(str(error))})"
        raise CaptureError(
            name, cause, "Check the URL, your credentials, and that its fsspec package is installed."
        ) from error


def _hide_secrets(url: str) -> str:
    """A URL's name is shown in reports, and its password or signature must not be."""
    return re.sub(r"(?<=://)[^/@]*@|\?.*=.*", "", url)


def _import_fsspec(url: str) -> Any:
    try:
        import fsspec
    except ImportError as error:
        raise CaptureError(url, "reading a URL needs fsspec", "Install rubyperf with the extra [dask].") from error
    return fsspec


def _key_by_numbers(name: str) -> list[tuple[int, str]]:
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]
