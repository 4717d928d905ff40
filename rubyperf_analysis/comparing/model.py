"""What a comparison is asked, and what it answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.loading.captures import Capture

Verdict = Literal["better", "worse", "mixed", "same", "inconclusive"]
COUNTS = {"queries": 1.0, "allocations": 1000.0}
"""What a Rails log counts for each request, each with the least difference that matters."""


@dataclass(frozen=True)
class Policy:
    min_effect: float = 0.10
    """The smallest ratio, less one, that matters."""
    min_delta_s: float = 0.001
    """A request time must also move by more than this."""
    noise: float | None = None
    """The standard deviation between runs to assume, as a share. None assumes a machine that drifts."""
    per: tuple[float, float] | None = None
    """The operations in one run of each side."""
    operation: str = "operation"


def policy_of(
    min_effect: str | float | None = None,
    min_delta: str | float | None = None,
    noise: str | float | None = None,
    per: float | tuple[float, float] | None = None,
    operation: str | None = None,
) -> Policy:
    """From values as users write them: `10%` or 0.1, `2ms` or 0.002."""
    counts = None if per is None else tuple(per) if isinstance(per, tuple | list) else (per, per)
    if counts is not None and not (
        len(counts) == 2 and all(isinstance(n, int | float) and 0 < n < 1e18 for n in counts)
    ):
        raise UsageError(f"per is {per!r}. Give the operations in one run: one count above 0, or one for each side.")
    return Policy(
        min_effect=Policy.min_effect if min_effect is None else _parse_share("The smallest effect", min_effect),
        min_delta_s=Policy.min_delta_s if min_delta is None else units.parse_quantity(min_delta, "seconds"),
        noise=None if noise is None else _parse_share("The noise", noise),
        per=(counts[0], counts[1]) if counts else None,
        operation=operation or Policy.operation,
    )


def _parse_share(what: str, given: str | float) -> float:
    share = units.parse_quantity(given, "share")
    if share > 1 and "%" not in str(given):
        raise UsageError(f"{what} is {given}, which would be {share:.0%}. Write {given}% or {share / 100:g}.")
    return share


@dataclass(frozen=True)
class Evidence:
    """What a kind's module draws from the two sides, for `effects.judge` to weigh."""

    key: tuple[str, ...]
    runs: pl.DataFrame
    """See `effects.RUNS`. The overall figures are the rows whose `overall` is true."""
    subject: str
    """What the overall figure is, for a sentence."""
    total_decides: bool = False
    """The rows are parts of one total, so work that moves between them is no change in itself."""
    members: str = "row"
    """What the rows are, for a sentence."""
    all_vote_alone: bool = False
    """Where no other format is compared, the rows that do not vote do."""
    appeared: pl.DataFrame = field(default_factory=pl.DataFrame)
    vanished: pl.DataFrame = field(default_factory=pl.DataFrame)
    beside: pl.DataFrame | None = None
    """More columns for the rows, by key."""
    remark: str = ""
    """Belongs in the leading sentence."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    incomplete: bool = False
    """Much of the cost is in rows that only one side has, so `same` cannot be said of the whole."""
    barred: frozenset[str] = frozenset()
    """Verdicts that these captures cannot support, for the reason in the first of `warnings`."""
    regression: str = ""
    """Why the later side is worse whatever its figures say, as a clause."""


@dataclass(frozen=True, eq=False)
class Change:
    """The comparison of one format."""

    before: Capture
    after: Capture
    key: tuple[str, ...]
    verdict: Verdict
    sentence: str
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
    told: str
    """The sentence without its verdict."""
    is_quiet: bool
    """It is inconclusive, and nothing in it even hints at a change."""
    weight: float
    """How large the leading change is, to tell which format matters most."""
    shift: float | None
    """The ratio of the median row, where there are enough rows that follow the machine."""
    app_rows: pl.DataFrame
    """Like `rows`, for the application's own methods with all that they call. They overlap, and so stand apart."""
    has_say: bool
    """Its verdict counts beside those of other formats."""
    is_blind: bool
    """No regression could have shown."""
    subject: str
    members: str
    total_decides: bool
    """`subject`, `members` and `total_decides` are as in `Evidence`."""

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
        sides = (capture for change in self.changes for capture in (change.before, change.after))
        read = (text for capture in sides for text in capture.warnings(quoting=quoting))
        return list(dict.fromkeys((*read, *self.unpaired, *(text for each in self.changes for text in each.warnings))))


def combine_verdicts(verdicts: Iterable[str]) -> Verdict:
    """A change outweighs doubt elsewhere; `same` needs all."""
    found = set(verdicts)
    if "mixed" in found or {"better", "worse"} <= found:
        return "mixed"
    if "worse" in found:
        return "worse"
    if "better" in found:
        return "better"
    return "same" if found == {"same"} else "inconclusive"
