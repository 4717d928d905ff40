"""Opens a Vernier profile. Its tables are columns, and belong to each thread: indexes mean nothing across threads."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.json_document import json_text, parsed
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

Thread = dict[str, Any]

_PRODUCT = re.compile(r'"product"\s*+:\s*+"Ruby\\?/Vernier"')
_WAY_OUT = "Copy it again, or capture again and let Vernier finish writing it."


def sniff(head: Head) -> Match:
    return Match.SURE if _PRODUCT.search(head.text) else Match.NO


@contextlib.contextmanager
def opened(reading: Reading) -> Iterator[dict[str, Any]]:
    """Every value is an index into another table, so a failed look-up in the body means that the file is damaged."""
    profile = parsed(json_text(reading), reading, _WAY_OUT)
    try:
        for thread in profile["threads"]:
            if "stringArray" not in thread:
                thread["stringArray"] = profile["shared"]["stringArray"]
        yield profile
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, pl.exceptions.PolarsError):
        raise reading.error("this Vernier profile lacks a table, or its tables do not agree", _WAY_OUT) from None


def tids_of(threads: list[Thread]) -> list[int]:
    """Vernier gives 0 for any thread that was not running at the end, so those get the lowest unused numbers."""
    stored = [thread.get("tid") if type(thread.get("tid")) is int else 0 for thread in threads]
    taken = set(stored)
    unused = (number for number in range(1, 2 * len(threads) + 2) if number not in taken)
    found: dict[Any, None] = {}
    for tid in stored:
        found[tid if tid and tid not in found else next(unused)] = None
    return list(found)


def start_ms(threads: list[Thread]) -> float:
    return float(min((thread["registerTime"] for thread in threads), default=0))
