"""What size of change matters to the user, and what they know of their runs."""

from dataclasses import dataclass

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError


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


def parse_policy(
    min_effect: str | float | None = None,
    min_delta: str | float | None = None,
    noise: str | float | None = None,
    per: float | tuple[float, float] | None = None,
    operation: str | None = None,
) -> Policy:
    """From values as users write them: `10%` or 0.1, `2ms` or 0.002."""
    counts = None if per is None else tuple(per) if isinstance(per, tuple | list) else (per, per)
    are_valid = counts and len(counts) == 2 and all(isinstance(n, int | float) and 0 < n < 1e18 for n in counts)
    if per is not None and not are_valid:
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
