"""Keeps secrets and personal data out of the outputs that are handed round."""

import hmac
import os
import re
import zlib
from functools import cache
from pathlib import Path

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(
    r"""((?:(?<![^\s'"=])[\w.:-]{0,260}/|https?://)[^\s?]{0,2000}\?)(?!~[0-9a-f]{8}(?![^\s'"]))([^\s'"]+)"""
)


def private_label(field: str, value: str) -> str:
    """A stand-in such as `client-3fa91c` for a client's address, a user agent or a field's value.

    The hash has a key, because a plain hash of an IPv4 address or an account's number is undone by trying every value.
    """
    key = os.environ.get("RUBYPERF_LABEL_KEY") or _installation_key()
    digest = hmac.digest(os.fsencode(key), f"{field}={value}".encode(errors="replace"), "sha256")
    return f"{field}-{digest.hex()[:6]}"


@cache
def _installation_key() -> str:
    """This file's inode and the nanosecond of its installation: the same in every run, and in no output.

    Unlike a key in a file of its own, it needs no folder that can be written.
    """
    installed = Path(__file__).stat()
    return f"{installed.st_ino}:{installed.st_ctime_ns}"


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def masked(text: str) -> str:
    """Drop each URL's user and password, and replace its query by a checksum that still tells URLs apart."""
    return _QUERY.sub(lambda found: f"{found[1]}~{zlib.crc32(found[2].encode()):08x}", without_credentials(text))
