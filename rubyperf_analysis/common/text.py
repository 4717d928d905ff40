"""Names and other text from a capture, as messages show them: harmless, short, and with the nearest one suggested."""

import difflib
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from rubyperf_analysis.common.regex import Regex

# Control characters, line separators, direction overrides, and the surrogates of undecodable file names.
_UNPRINTABLE = Regex("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_CHOICES = 30


def make_printable(text: str) -> str:
    """Spell out each character that could move a cursor, break a line or reorder text."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten_text(text: str, width: int) -> str:
    """Drop the middle of a long name, whose two ends tell the most."""
    if len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{text[: width - 1 - tail]}…{text[len(text) - tail :]}"


def suggest_name(given: str, names: Iterable[str]) -> str:
    """Return a sentence with a space before it, or nothing. Ties go to the earlier name."""
    known = list(dict.fromkeys(names))
    close = difflib.get_close_matches(given, known, 1, 0.6)
    containing = [name for name in known if given.lower() in name.lower()] if len(given) > 2 else []
    nearest = close or containing or difflib.get_close_matches(given, known, 1, 0.45)
    return f" Did you mean {shorten_text(nearest[0], 200)!r}?" if nearest else ""


def list_choices(given: str, names: Iterable[str]) -> str:
    known = list(dict.fromkeys(names))
    listed = ", ".join(known[:_MOST_CHOICES]) + (", ..." if len(known) > _MOST_CHOICES else "")
    return suggest_name(given, known) + (f" Choose from {listed}." if known else "")


def find_shared_ends(texts: Sequence[str]) -> tuple[str, str]:
    """The start and the end that all the texts share, by character. The two do not overlap."""
    start = commonprefix(list(texts))  # noqa: RUF071
    return start, commonprefix([text.removeprefix(start)[::-1] for text in texts])[::-1]  # noqa: RUF071
