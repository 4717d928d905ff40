"""Keeps secrets and personal data out of the outputs that are handed round."""

import hmac
import os
import re
import zlib
from functools import cache
from pathlib import Path

from rubyperf_analysis.common.regex import Regex

_CREDENTIALS = Regex(r"(?<=://)[^/\s]*@")
_QUERY = Regex(r"""((?:(?<![^\s'"=])[\w.:-]{0,260}/|https?://)[^\s?]{0,2000}\?)([^\s'"]+)""")
_PAGING = Regex(r"[a-z_]+=\d{1,3}(?:&[a-z_]+=\d{1,3})*")
_PATH = Regex(r"""(https?://[^\s/]{1,260}/|:\d{2,5}/|^/(?=\S*$))([^\s'"?]*)""")
_WORD_OF_ROUTE = Regex(r"[a-z]{0,20}(?:[A-Z][a-z]{2,20}){0,5}\d{0,6}|[A-Z]{1,4}|[a-z]{0,6}\d{1,2}[a-z]{1,6}")
_CREDENTIAL_ARGUMENT = Regex(
    r"((?i:(?:key|token|secret|password|pwd)=|--(?:password|token) |(?:authorization|cookie|api-key): )"
    r"""|\s-u (?=\S+:))((?:Bearer |Basic )?[^\s'"]+)"""
)


def make_private_label(field: str, value: str) -> str:
    """A stand-in such as `client-3fa91c` for a client's address, a user agent or a field's value.

    The hash has a key, because a plain hash of an IPv4 address or an account's number is undone by trying every value.
    """
    key = os.environ.get("RUBYPERF_LABEL_KEY") or _read_installation_key()
    digest = hmac.digest(os.fsencode(key), f"{field}={value}".encode(errors="replace"), "sha256")
    return f"{field}-{digest.hex()[:6]}"


@cache
def _read_installation_key() -> str:
    """This file's inode and the nanosecond of its installation: the same in every run, and in no output.

    Unlike a key in a file of its own, it needs no folder that can be written.
    """
    installed = Path(__file__).stat()
    return f"{installed.st_ino}:{installed.st_ctime_ns}"


def drop_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def mask_secrets(text: str, *, keep_paging: bool = False) -> str:
    """Drop each URL's user and password, and replace any other secret by a checksum that still tells names apart.

    The text is a benchmark's name or command. Those secrets are a URL's query, a token in its path, and a credential
    among the arguments. The checksum has no key, because a saved baseline must match on another machine.
    With `keep_paging`, a query of small numbers alone, such as `page=2&per=50`, stays readable.
    """

    def mask_query(found: re.Match[str]) -> str:
        return found[0] if keep_paging and _PAGING.fullmatch(found[2]) else found[1] + _mask_secret(found[2])

    text = _QUERY.sub(mask_query, drop_credentials(text))
    text = _PATH.sub(lambda found: found[1] + "/".join(map(_mask_segment, found[2].split("/"))), text)
    return _CREDENTIAL_ARGUMENT.sub(lambda found: found[1] + _mask_secret(found[2]), text)


def _mask_segment(segment: str) -> str:
    is_route = all(_WORD_OF_ROUTE.fullmatch(word) for word in re.split("[-_.:,;*)]", segment))
    return segment if is_route else _mask_secret(segment)


def _mask_secret(secret: str) -> str:
    is_masked = re.fullmatch("~[0-9a-f]{8}[.,:;)]?", secret)
    return secret if is_masked else f"~{zlib.crc32(secret.encode(errors='replace')):08x}"
