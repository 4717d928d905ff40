"""Keeps text from a capture from acting on whatever shows it."""

from rubyperf_analysis.common.regex import Regex

# Control characters, line separators, direction overrides, and the surrogates of undecodable file names.
_UNPRINTABLE = Regex("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out each character that could move a cursor, break a line or reorder text."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int) -> str:
    """Drop the middle of a long name, whose two ends tell the most."""
    if len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{text[: width - 1 - tail]}…{text[len(text) - tail :]}"
