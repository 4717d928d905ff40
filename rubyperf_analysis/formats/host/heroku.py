"""Heroku's runtime metrics, which stand among the other lines of `heroku logs`. Each dyno is a host.

heroku labs:enable log-runtime-metrics

source=web.1 dyno=heroku.4917.b313 sample#memory_total=590.29MB ... sample#memory_quota=512.00MB
"""

from collections.abc import Iterator

import polars as pl

from rubyperf_analysis.formats.base import HEROKU_METRICS_SIGN, Match
from rubyperf_analysis.formats.host.lines import LINE, NUMBER, parse_number
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Head

_DYNO = r"^source=([a-z][\w-]*\.[0-9]+) "


def sniff(head: Head) -> Match:
    """A log that also has requests is first of all a log of requests."""
    has_requests = "method=" in head.text or 'Started GET "' in head.text
    return Match.PLAUSIBLE if HEROKU_METRICS_SIGN in head.text and not has_requests else Match.NO


def _extract_bytes(name: str) -> pl.Expr:
    """Heroku's MB are MiB."""
    return (parse_number(LINE.str.extract(f"sample#memory_{name}=({NUMBER})MB")) * 2**20).round()


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    total, quota = _extract_bytes("total"), _extract_bytes("quota")
    for batch in reading.lines(origins=True):
        lines = conform(
            batch.frame.filter(LINE.str.contains(f"{_DYNO}.*{HEROKU_METRICS_SIGN}")),
            {"stamp": pl.String, "guessed_stamp": pl.String},
        )
        yield lines.select(
            stamp=pl.coalesce("stamp", "guessed_stamp"),
            sample="number",
            host=LINE.str.extract(_DYNO),
            used_bytes=total,
            free_bytes=(quota - total).clip(0),
            swap_used_bytes=_extract_bytes("swap"),
            memory_limit_bytes=quota,
        )
