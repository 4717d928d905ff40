"""One opened file: unpacked, decoded, and handed out in pieces of bounded size."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from rubyperf_analysis.common import limits, units
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.source.locate import Location, explain_os_error
from rubyperf_analysis.source.text import clean_lines, convert_to_utf8, is_packed, peek, unpack_blocks
from rubyperf_analysis.source.wrappers import unwrap_text

CHUNK_BYTES = 24 * limits.MIB
_SMALLEST_CHUNK = 8 * limits.MIB
_CHUNKS_PER_FILE = 12
"""A chunk in flight takes about twelve times its size, and each costs a fixed time to plan: 40 ms in a Rails log."""
HEAD_BYTES = 256 * 1024

Progress = Callable[[int], None]
"""Told how many more bytes were taken from the disk."""


@dataclass(frozen=True)
class Head:
    """The start of a file, from which its format is told."""

    data: bytes
    """Unpacked, but otherwise as stored."""
    text: str
    """Cleaned and unwrapped. Its last line may be cut."""

    @classmethod
    def of(cls, data: bytes) -> "Head":
        return cls(data, unwrap_text(clean_lines(data)).decode())


class Source:
    """Readable once, by one of `chunks`, `blocks`, `document`, `plain` and `text`. `head` consumes nothing."""

    def __init__(self, name: str, file: BinaryIO, progress: Progress | None = None, size: int = 0) -> None:
        """With a `size`, no more than that is read."""
        self.name = name
        self._size = size
        self._head: Head | None = None
        self.largest_chunk = CHUNK_BYTES
        """A reader may lower it, to trade speed for memory."""
        self.cuts: list[str] = []
        """Why the content is incomplete, as far as its compression shows."""
        self._blocks = convert_to_utf8(unpack_blocks(self._read(file, progress), name, self.cuts.append))

    def _read(self, file: BinaryIO, progress: Progress | None) -> Iterator[bytes]:
        left = self._size or sys.maxsize
        try:
            block = file.read(min(left, _reach_line_end(file, self._choose_chunk_bytes(0))))
            size = 0 if is_packed(block) else self._size
            while block:
                if progress:
                    progress(len(block))
                left -= len(block)
                yield block
                block = file.read(min(left, _reach_line_end(file, self._choose_chunk_bytes(size))))
        except OSError as error:
            raise explain_os_error(self.name, error) from error

    def _choose_chunk_bytes(self, size: int) -> int:
        return min(self.largest_chunk, max(_SMALLEST_CHUNK, size // _CHUNKS_PER_FILE))

    def head(self) -> Head:
        self._head = self._head or Head.of(self.head_bytes(HEAD_BYTES))
        return self._head

    def head_bytes(self, count: int) -> bytes:
        start, self._blocks = peek(self._blocks, count)
        return start

    def blocks(self) -> Iterator[bytes]:
        """Yield the content uncleaned, in pieces of up to about CHUNK_BYTES that are cut anywhere."""
        held: list[bytes] = []
        held_bytes = done_bytes = 0
        for block in self._blocks:
            if not held and len(block) >= _SMALLEST_CHUNK:  # as it came from a plain file, so it needs no copy
                done_bytes += len(block)
                yield block
                continue
            held_bytes += len(block)
            # The size of a pipe or an archive shows only as it is read, so take it to be half done.
            if held_bytes < self._choose_chunk_bytes(self._size if done_bytes < self._size else 2 * done_bytes):
                held.append(block)
                continue
            # At a line end if there is one, which spares `chunks` a copy.
            end = block.rfind(b"\n") + 1 or len(block)
            whole, held = b"".join([*held, block[:end]]), [rest] if (rest := block[end:]) else []
            held_bytes, done_bytes = len(rest), done_bytes + len(whole)
            yield whole
        if held:
            yield b"".join(held)

    def chunks(self) -> Iterator[bytes]:
        """Yield cleaned whole lines. A last line that lacks its line end comes alone, as the last chunk."""
        rest = b""
        for block in self.blocks():
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end:
                yield clean_lines(b"".join((rest, memoryview(block)[:end])) if rest else block[:end])
                rest = b""
            # A hole of NUL bytes is no long line.
            rest += block[end:].strip(b"\x00")
            if len(rest) > limits.LINE_BYTES:
                raise self.line_too_long()
        if rest := clean_lines(rest):
            yield rest

    def line_too_long(self) -> CaptureError:
        cause = f"has a line longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB"
        return CaptureError(self.name, cause, "The file is damaged or lost its line ends: copy it again.")

    def document(self) -> bytes:
        """Return the whole content uncleaned, for a format that cannot be streamed."""
        held = io.BytesIO()  # grows in place, where joining blocks would need twice the room
        for block in self._blocks:
            held.write(block)
            if held.tell() > limits.DOCUMENT_BYTES:
                cause = f"unpacks to over {units.size(limits.DOCUMENT_BYTES)}, the limit for a format read whole"
                raise CaptureError(self.name, cause, "Capture a shorter run, or several.")
        return held.getvalue()

    def plain(self) -> bytes:
        """Return the whole content, cleaned and unwrapped."""
        return unwrap_text(clean_lines(self.document()))

    def text(self) -> str:
        return self.plain().decode()


def _reach_line_end(file: BinaryIO, count: int) -> int:
    """How much to read for a block that ends with a line, which then needs no copying."""
    try:
        beyond = os.pread(file.fileno(), 4096, file.tell() + count) if isinstance(file, io.BufferedReader) else b""
    except (AttributeError, OSError):  # Windows, or a pipe
        return count
    return count + beyond.find(b"\n") + 1


@contextlib.contextmanager
def open_source(location: Location, progress: Progress | None = None) -> Iterator[Source]:
    with location.open() as file:
        yield Source(location.name, file, progress, location.pinned[0] if location.pinned else location.size() or 0)
