"""What a comparison answers, and how its figures are written."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.loading.captures import Capture

Verdict = Literal["better", "worse", "mixed", "same", "inconclusive"]
CHANGED = ("better", "worse", "mixed")
"""The verdicts that tell of a change."""
HAS_MOVED = pl.col("verdict").is_in(CHANGED)
IS_RATE = pl.col("metric").str.ends_with("_rate")
COUNTS = {"queries": 1.0, "allocations": 1000.0}
"""What a Rails log counts for each request, each with the least difference that matters."""


Row = dict[str, Any]
_METRIC_WORDS = {
    "self_s": "self time",
    "total_s": "total time",
    "rss_max_bytes": "memory",
    "mean_s": "mean",
    "typical_s": "typical time",
    "error_rate": "error rate",
    "client_error_rate": "4xx rate",
    "wants_gvl_s": "wait",
}


@dataclass(frozen=True, eq=False)
class Change:
    """The comparison of one format."""

    before: Capture
    after: Capture
    key: tuple[str, ...]
    verdict: Verdict
    overall: pl.DataFrame
    """Like `rows`, without a key."""
    rows: pl.DataFrame
    """The key, metric, before, after, ratio, ratio_low, ratio_high, verdict, change_share, peer_ratio (the ratio
    over that of the median row) and negligible (it moved, but by too little to matter); largest change first.
    A ratio or bound is null where it is unknown or infinite. A metric's name gives its unit (`units.unit_of`)."""
    appeared: pl.DataFrame
    vanished: pl.DataFrame
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    detail: str
    """What follows the verdict in `sentence`."""
    is_quiet: bool
    """It is inconclusive, and nothing in it even hints at a change."""
    weight: float
    """How large the leading change is, to tell which format matters most."""
    shift: float | None
    """The ratio of the median row, where there are enough rows that follow the machine."""
    app_rows: pl.DataFrame
    """Like `rows`, for the application's own methods with all that they call. They overlap, unlike `rows`."""
    has_vote: bool
    """Its verdict counts beside those of other formats."""
    is_blind: bool
    """The captures could not have shown a regression, so the gate must not pass them."""
    subject: str
    members: str
    total_decides: bool
    """`subject`, `members` and `total_decides` are as in `Evidence`."""

    @property
    def sentence(self) -> str:
        return ("No change beyond noise; " if self.is_quiet else f"{self.verdict.capitalize()}: ") + self.detail

    @property
    def sides(self) -> dict[str, Capture]:
        return {"before": self.before, "after": self.after}

    @property
    def kind(self) -> str:
        return self.after.summary.kind


@dataclass(frozen=True, eq=False)
class Result:
    verdict: Verdict
    sentence: str
    changes: tuple[Change, ...]
    unpaired: tuple[str, ...]
    """Warnings about captures with no partner on the other side."""

    def warnings(self, *, quoting: bool = False) -> list[str]:
        sides = (capture for change in self.changes for capture in change.sides.values())
        read = (text for capture in sides for text in capture.warnings(quoting=quoting))
        return list(dict.fromkeys((*read, *self.unpaired, *(text for each in self.changes for text in each.warnings))))


def combine_verdicts(verdicts: Iterable[str]) -> Verdict:
    """A change in one part outweighs doubt about another, and the whole is `same` only if every part is."""
    found = set(verdicts)
    if "mixed" in found or {"better", "worse"} <= found:
        return "mixed"
    if "worse" in found:
        return "worse"
    if "better" in found:
        return "better"
    return "same" if found == {"same"} else "inconclusive"


def format_ratio(ratio: float | None) -> str:
    return units.UNKNOWN if ratio is None else units.number(float(f"{ratio:.{3 if ratio >= 1 else 2}g}")) + "x"


def format_interval(row: Row) -> str:
    if row["ratio_low"] is None:
        return units.UNKNOWN
    low, high = format_ratio(row["ratio_low"]), format_ratio(row["ratio_high"])
    return f"{low} or more" if row["ratio_high"] is None else f"{low} to {high}"


def name_metric(metric: str) -> str:
    return _METRIC_WORDS.get(metric) or metric.removesuffix("_s").replace("_", " ")


def sort_by_verdict(changes: Iterable[Change], verdict: str | None) -> list[Change]:
    """Those that bear the verdict out come first."""
    return sorted(changes, key=lambda change: change.verdict != verdict)
