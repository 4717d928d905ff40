"""What each kind's module draws from the two sides for `effects.judge_rows` to weigh, and the parts that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.comparing.policy import Policy
from rubyperf_analysis.comparing.results import CHANGED
from rubyperf_analysis.kinds.base import Schema, Summary
from rubyperf_analysis.loading.captures import Capture

Sides = tuple[Capture, Capture]
SIDE_NAMES = ("before", "after")
EVERY_VERDICT = frozenset({*CHANGED, "same"})
"""To bar these leaves only `inconclusive`."""

MISSED = "(missed samples)"
"""A profile's row for the samples that were not taken. It is cost, but no code."""
DRIFT = 0.15
"""The standard deviation of a machine's speed between runs: 0.05 on a quiet host, and 0.2 on a busy one."""

_SHOWN_SHARE = 0.1
"""A row's change is negligible below this share of the smallest change of the total that matters."""
_VOTING_SHARE = 0.5
"""A row counts towards the verdict if its change is at least this share of the smallest that matters in the total."""

_RATE_NOISE = 0.25
"""Failures come in bursts, so a rate varies more between runs than a time does."""
_RATE_FLOOR = 0.005
"""Every service has a few stray errors, so a rate must move by over half a percentage point."""


RUNS: Schema = {
    "metric": pl.String,
    "overall": pl.Boolean,
    "side": pl.Int8,  # 0 before, 1 after
    "run": pl.Int32,  # numbered through both sides
    "value": pl.Float64,
    "variance": pl.Float64,  # of the value's logarithm, from sampling within the run
    "freedom": pl.Float64,  # the degrees of freedom of that variance, if they are few
    "events": pl.Float64,  # for a value that is a count of random events, in place of `variance`
    "per_event": pl.Float64,  # and what one event adds to the value
    # The rest are the same in all runs of a row.
    "offset": pl.Float64,  # added before the logarithm, so that zero has one
    "floor": pl.Float64,  # no difference up to this matters
    "noise": pl.Float64,  # the row's own, from run to run
    "drift": pl.Float64,  # the machine's, which all rows share; null for what no machine changes
    "peer": pl.Boolean,  # whether the row is steady enough to tell how the machine moved
    "cost": pl.Float64,  # the row's part of the whole, from 0 to 1
    "priority": pl.Float64,  # its weight in sharing out the chance of a false alarm; 1 if null
    "delta": pl.Float64,  # what the row adds to the whole change
    "bursty": pl.Boolean,  # it comes in bursts, as failures do, so only the lower side's scatter is noise
    "votes": pl.Boolean,  # whether its verdict counts towards the comparison's
}
"""The columns of `Evidence.runs`, which has a line for each key, metric and run."""


@dataclass(frozen=True)
class Evidence:
    key: tuple[str, ...]
    runs: pl.DataFrame
    """See `RUNS`. The overall figures are the rows whose `overall` is true."""
    subject: str
    """What the overall figure is, for a sentence."""
    total_decides: bool = False
    """The rows are parts of one total, so work that moves between them is no change in itself."""
    members: str = "row"
    """What the rows are, for a sentence."""
    all_vote_alone: bool = False
    """Where no other format is compared, every row counts towards the verdict, whatever its `votes`."""
    unmatched: tuple[pl.DataFrame, pl.DataFrame] = (pl.DataFrame(), pl.DataFrame())
    """The keys that appeared, and those that vanished."""
    more_columns: pl.DataFrame | None = None
    """To show beside the rows, by key."""
    remark: str = ""
    """It ends the comparison's sentence."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    incomplete: bool = False
    """Much of the cost is in rows that only one side has, so `same` cannot be said of the whole."""
    barred: frozenset[str] = frozenset()
    """Verdicts that these captures cannot support, for the reason in the first of `warnings`."""
    regression: str = ""
    """Why the later side is worse whatever its figures say, as a clause."""


def stack_runs(sides: Sides, table_of: Callable[[Summary], pl.DataFrame]) -> pl.DataFrame:
    """Every run's table, with its `side` and `run`."""
    tables = [(side, table_of(run)) for side, capture in enumerate(sides) for run in capture.runs]
    numbered = (table.with_columns(side=side, run=number) for number, (side, table) in enumerate(tables))
    return pl.concat(numbered, how="diagonal_relaxed")


def find_unmatched_keys(runs: pl.DataFrame, key: Sequence[str], amount: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the keys that appeared and those that vanished, the largest first."""
    totals = runs.filter(pl.col(amount) > 0).group_by(*key, "side").agg(pl.col(amount).sum())
    lone = totals.filter(pl.len().over(key) == 1).sort(amount, *key, descending=[True, *(False for _ in key)])
    return lone.filter(side=1).select(key), lone.filter(side=0).select(key)


def fill_zeros(rows: pl.DataFrame, totals: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Give every run a row for every name. `totals` has a row for each run, and `complete` if it lists all names."""
    grid = rows.select("name").unique().join(totals.select("side", "run", "complete"), how="cross")
    filled = grid.join(rows, on=["name", "side", "run"], how="left")
    is_known = pl.col("complete") | pl.col(columns[0]).is_not_null()
    return filled.filter(is_known).with_columns(pl.col(columns).fill_null(0))


def join_total_and_rows(rows: pl.DataFrame, totals: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Join a total and its rows, per operation if asked. A row matters by its size beside the whole."""
    both = pl.concat([totals.with_columns(overall=True), rows.with_columns(overall=False)], how="diagonal_relaxed")
    if policy.per:
        amounts = pl.selectors.by_name("value", "per_event", "floor", "offset", require_all=False)
        both = both.with_columns(amounts / count_operations(policy))
    value, side = pl.col("value"), pl.col("side")
    before, after = (value.filter(side == each).mean().over("name", "metric", "overall") for each in (0, 1))
    means = both.filter("overall").drop_nulls("value").group_by("side").agg(value.mean())
    whole = max(means["value"], default=0) or 1.0
    both = both.with_columns(delta=after - before, cost=(after + before) / 2 / whole)
    smallest = pl.when("overall").then(0).otherwise(_SHOWN_SHARE * policy.min_effect * whole)
    return both.with_columns(
        floor=pl.max_horizontal(smallest, pl.col("floor").max() if "floor" in both.columns else 0),
        votes=pl.col("overall") | (pl.col("delta").abs() >= _VOTING_SHARE * policy.min_effect * whole),
        **({"offset": pl.col("offset").min()} if "offset" in both.columns else {}),
    )


def count_operations(policy: Policy) -> pl.Expr:
    """The operations in each line's run, or 1 if the user gave none."""
    return pl.when(side=0).then(policy.per[0]).otherwise(policy.per[1]) if policy.per else pl.lit(1.0)


def describe_operations(policy: Policy) -> str:
    if policy.per:
        return f"Figures are per {policy.operation}: {' and '.join(map(units.number, policy.per))} in each run."
    return "Both sides are assumed to have done equal work. If they did not, give their operation counts with --per."


def bar_incomplete(cut: Sequence[bool]) -> tuple[frozenset[str], tuple[str, ...]]:
    """Return the verdicts that an incomplete capture could fake, and a warning. `cut` says which sides are so."""
    if not any(cut):
        return frozenset(), ()
    names = " and ".join(name for name, is_cut in zip(SIDE_NAMES, cut, strict=True) if is_cut)
    barred = {"same", "mixed", *(verdict for verdict, is_cut in zip(("worse", "better"), cut, strict=True) if is_cut)}
    warning = f"The capture {names} is incomplete, so its totals are too low. Capture it again, whole."
    return frozenset(barred), (warning,)


def make_rate_columns(metric: str, events: pl.Expr, among: pl.Expr) -> dict[str, pl.Expr]:
    """The columns of `RUNS` for a rate."""
    return {
        "metric": pl.lit(metric),
        "value": events / among,
        "events": events,
        "per_event": 1 / among,
        "bursty": pl.lit(True),
        "noise": pl.lit(_RATE_NOISE),
        "floor": pl.lit(_RATE_FLOOR),
    }


def make_noise_columns(policy: Policy, own: float, noisier: float = 1.0) -> dict[str, pl.Expr]:
    """The `noise` and `drift` of a time. --noise is all the noise there is, from a user who knows the machine."""
    noise, shared = (own, DRIFT) if policy.noise is None else (policy.noise, None)
    return {"noise": pl.lit(noise * noisier), "drift": pl.lit(shared, pl.Float64)}
