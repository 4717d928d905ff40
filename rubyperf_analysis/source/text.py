"""Turns stored bytes into plain UTF-8 with LF.

It undoes gzip, zstd, xz and bzip2 as a stream, keeping what precedes a cut, and then what editors, terminals and web
pages do to text.
"""

import bz2
import codecs
import io
import itertools
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError
from rubyperf_analysis.common.regex import Regex

_BLOCK_BYTES = 1 << 20
_GZIP = b"\x1f\x8b"
_GZIP_READ_BYTES = 1 << 16
_Unpacker = Callable[[Iterator[bytes]], Iterator[bytes]]

# Colours and cursor moves, window titles, and character set switches.
ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z]|[=>])"
_ESCAPES = Regex(ESCAPES.encode())
_CARRIAGE_RETURNS = Regex(rb"\r+\n?")
_ASCII_SHARE = 0.8
"""In UTF-16, every other byte of an ASCII letter is zero, and a capture is mostly such letters."""


class _Blocks(io.RawIOBase):
    """An iterator of blocks, as the file that the decompressors want."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


class _TrailingBytesError(Exception):
    """What follows the compressed data is not more of it."""


def _read_with(opener: Callable[..., Any], blocks: Iterator[bytes]) -> Iterator[bytes]:
    with opener(io.BufferedReader(_Blocks(blocks), _BLOCK_BYTES), "rb") as file:
        # read1, because read drops what it had gathered when the stream ends early.
        while block := file.read1(_BLOCK_BYTES):
            yield block


def _gunzip(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The gzip module raises one exception both for a wrong checksum and for plain text after the last member."""
    file, data = io.BufferedReader(_Blocks(blocks)), b""
    while data := (data + file.read(max(_GZIP_READ_BYTES - len(data), 0))):
        if not (data := data.lstrip(b"\x00")):  # tapes and tar pad with zeros
            continue
        if not _GZIP.startswith(data[:2]):
            raise _TrailingBytesError
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        while not member.eof:
            data = data or file.read(_GZIP_READ_BYTES)
            if block := member.decompress(data, _BLOCK_BYTES):
                yield block
            elif not data:
                raise EOFError
            data = member.unconsumed_tail
        data = member.unused_data


def _find_codec(start: bytes) -> tuple[str, _Unpacker, type[Exception]] | None:
    if start.startswith(_GZIP):
        return "gzip", _gunzip, zlib.error
    if start.startswith(b"\xfd7zXZ\x00"):
        return "xz", partial(_read_with, lzma.open), lzma.LZMAError
    if start.startswith(b"BZh") and start[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2", partial(_read_with, bz2.open), OSError
    # pzstd opens with a skippable frame.
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return "zstd", partial(_read_with, zstd.open), zstd.ZstdError
    return None


def is_packed(start: bytes) -> bool:
    return _find_codec(start) is not None


def peek(blocks: Iterator[bytes], count: int) -> tuple[bytes, Iterator[bytes]]:
    """Return the first `count` bytes, and the blocks with nothing consumed."""
    seen: list[bytes] = []
    held = 0
    while held < count and (block := next(blocks, b"")):
        seen.append(block)
        held += len(block)
    seen[:] = [b"".join(seen)] if seen else []
    # Popped, so that the block is freed once it has been used.
    return seen[0][:count] if seen else b"", itertools.chain((seen.pop() for _ in range(len(seen))), blocks)


def unpack_blocks(blocks: Iterator[bytes], name: str, on_cut: Callable[[str], None]) -> Iterator[bytes]:
    for _ in range(limits.COMPRESSION_LAYERS):
        start, blocks = peek(blocks, 10)
        if not (codec := _find_codec(start)):
            break
        blocks = _decompress(blocks, name, on_cut, *codec)
    return blocks


def _decompress(
    blocks: Iterator[bytes],
    name: str,
    on_cut: Callable[[str], None],
    codec: str,
    unpack: _Unpacker,
    failure: type[Exception],
) -> Iterator[bytes]:
    produced = False
    try:
        for block in unpack(blocks):
            produced = True
            yield block
    except _TrailingBytesError:
        on_cut(f"Bytes that are not {codec} follow the compressed data, and were not read.")
    except EOFError as error:
        if not produced:
            raise CaptureError(name, f"the {codec} data is cut before any content", "Copy the file again.") from error
        on_cut(f"The {codec} data is cut short: only what precedes the cut was read.")
    except (OSError, failure) as error:
        # After a failed checksum, nothing already unpacked can be trusted.
        raise CaptureError(name, f"the {codec} data is damaged ({error})", "Copy the file again.") from error


def convert_to_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Transcode UTF-16 and UTF-32, with or without a byte order mark. Other bytes pass untouched."""
    start, blocks = peek(blocks, 256)
    if encoding := _find_wide_encoding(start):
        return (text.encode() for text in codecs.iterdecode(blocks, encoding, errors="replace"))
    return blocks


def _find_wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0::2], start[1::2]
    for encoding, letters, zeros in (("utf-16-le", even, odd), ("utf-16-be", odd, even)):
        if len(zeros) >= 4 and 0 not in letters and zeros.count(0) >= _ASCII_SHARE * len(zeros):
            return encoding
    return None


def clean_lines(data: bytes) -> bytes:
    """Clean whole lines. Each test is a fast scan, so that clean data is never copied."""
    if b"\x00" in data:  # logrotate's copytruncate and crashes leave holes
        data = data.replace(b"\x00", b"")
    if b"\x1b" in data:
        data = _ESCAPES.sub(b"", data)
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
        if b"\r" in data:
            data = _CARRIAGE_RETURNS.sub(b"\n", data)
    if not data.isascii():
        # A byte order mark can also stand mid-file, where files were joined.
        data = data.decode(errors="replace").replace("\ufeff", "").replace("\xa0", " ").encode()
    return data
