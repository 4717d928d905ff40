"""Numbers as people read and write them."""

import math
from decimal import Decimal

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.regex import Regex

UNKNOWN = "-"
_SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_BYTES_PER = {"B": 1.0, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30}
_ROUNDING_ERROR_S = 1e-12
"""Nothing is timed to a picosecond, so less than this is what a subtraction of floats left of zero."""
_QUANTITY = Regex(r"\s*(\d[\d_]*\.?\d*|\.\d+)\s*(\S*)\s*")


def _round_to_three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{value:,.0f}" if abs(rounded) >= 100 else format(Decimal(f"{rounded:g}"), "f")


def duration(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return UNKNOWN
    if abs(seconds) < _ROUNDING_ERROR_S:
        return "0 ms"
    for unit in ("ns", "µs", "ms"):
        if abs(seconds) < 999.5 * _SECONDS_PER[unit]:
            return f"{_round_to_three_digits(seconds / _SECONDS_PER[unit])} {unit}"
    return (
        f"{_round_to_three_digits(seconds)} s" if abs(seconds) < 7200 else f"{_round_to_three_digits(seconds / 3600)} h"
    )


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    for unit in ("B", "kB", "MB"):
        if abs(count) < 999.5 * _BYTES_PER[unit]:
            return f"{_round_to_three_digits(count / _BYTES_PER[unit])} {unit}"
    return f"{_round_to_three_digits(count / 1e9)} GB"


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return UNKNOWN
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return UNKNOWN
    return f"{value:,.0f}" if value == round(value, 0) else _round_to_three_digits(value)


def counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def unit_of(column: str) -> str:
    """Tell `seconds`, `share`, `bytes` or `count` from a column's name, which always carries its unit."""
    if column.endswith(("_s", "seconds")):
        return "seconds"
    if column.endswith(("share", "_rate")):
        return "share"
    return "bytes" if column.endswith("bytes") else "count"


def human(column: str, value: object) -> str:
    """Show one cell of a table in the unit that its column's name implies."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool) or not isinstance(value, int | float) or column.endswith(("tid", "pid", "line")):
        return str(value)
    return {"seconds": duration, "share": percent, "bytes": size, "count": number}[unit_of(column)](value)


def parse_quantity(text: str | float, unit: str) -> float:
    """Read `250ms`, `10%`, `2MB` or a bare number as a value in `unit` (see `unit_of`)."""
    if isinstance(text, int | float) and not isinstance(text, bool) and math.isfinite(text) and text >= 0:
        return float(text)
    factors = {"seconds": _SECONDS_PER, "share": {"%": 0.01}, "bytes": _BYTES_PER, "count": {}}[unit]
    found = _QUANTITY.fullmatch(text) if isinstance(text, str) else None
    if not found or (found[2] and found[2] not in factors):
        example = {"seconds": "0.25 or 250ms", "share": "0.1 or 10%", "bytes": "2000 or 2kB", "count": "5000"}[unit]
        raise UsageError(f"{text!r} is not a value in {unit}. Write it like {example}.")
    # Rounded so that 7ms is the same float as 0.007.
    return float(f"{float(found[1].replace('_', '')) * factors.get(found[2], 1.0):.12g}")
