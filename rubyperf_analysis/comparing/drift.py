"""Tells what moves together from what moves alone.

A machine that gets slower or faster moves every time that is measured on it, while the rows barely move against each
other. So the median row says how the machine may have moved, and a row that stands out from it has changed.

It fails where rows do not share the machine alike. If most endpoints only wait for another service, a busy host looks
like a change in the few that compute.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rubyperf_analysis.comparing import intervals

LASTING = float(np.log(1.25))
"""How far a machine's speed may stay off for hours. More runs average that out only if the sides take turns."""

_FEWEST_PEERS, _FEWEST_FOR_SCATTER = 2, 4
"""Two rows give a shift, but their scatter around it needs four."""
_UNEVEN_SHARE = 0.2
"""The part of a shift by which one row may follow it more or less than the others."""
_EXPOSURES = (0.2, 3.0)
"""A row of few samples scatters more than the median row, and one of many less, but only within these ratios."""
_SHARED_BY, _FOLLOWING_SHARE = 0.75, 1 / 3
"""Rows moved together if three in four went at least a third of the way of the median row."""
_MAD_TO_SD, _MEDIAN_VARIANCE = 1.4826, np.pi / 2


@dataclass(frozen=True)
class Shift:
    """How the median row moved."""

    effect: float
    """The logarithm of the ratio."""
    peers: int
    scatter: float
    """The noise of one run that would spread the rows around the shift as widely as they are."""
    is_certain: bool
    """It is more than a machine's drift explains."""
    is_shared: bool
    """Nearly all rows moved this way."""
    without_one: tuple[float, float]
    """The `effect` without one row above it, and without one below it."""

    @property
    def ratio(self) -> float:
        return float(np.exp(self.effect))


def widen_for_lasting_drift(rows: pl.DataFrame, lasting: float) -> pl.DataFrame:
    """Let the interval of a time reach to no change, where the machine alone could have made the difference."""
    is_doubtful = pl.col("drift").is_not_null() & (pl.col("effect").abs() < lasting)
    low, high = pl.col("low"), pl.col("high")
    return rows.with_columns(
        low=pl.when(is_doubtful).then(low.clip(upper_bound=0)).otherwise(low),
        high=pl.when(is_doubtful).then(high.clip(0)).otherwise(high),
    )


def estimate_shift(rows: pl.DataFrame) -> Shift | None:
    peers = rows.filter("peer", pl.col("drift").is_not_null())
    if peers.height < _FEWEST_PEERS:
        return None
    effects = peers["effect"].to_numpy()
    # An effect of zero joins the median. Otherwise, of two rows, one that got slower would pass for drift.
    with_zero = np.sort([0, *effects])
    effect = float(np.median(with_zero))
    # The row that lies farthest out may be the one that changed.
    spread = (_MAD_TO_SD * np.median(np.sort(np.abs(effects - np.median(effects)))[:-1])) ** 2
    sampling = peers.select(pl.col("sampling0") / pl.col("runs0") + pl.col("sampling1") / pl.col("runs1")).to_numpy()
    bound = peers["low"] > 0 if effect > 0 else peers["high"] < 0
    return Shift(
        effect,
        peers.height,
        scatter=float(np.sqrt(max(spread - np.median(sampling), 0) / 2)) if peers.height >= _FEWEST_FOR_SCATTER else 0,
        is_certain=2 * int(bound.sum()) >= peers.height,
        is_shared=bool(np.mean(effects * np.sign(effect) > abs(effect) * _FOLLOWING_SHARE) >= _SHARED_BY),
        without_one=(float(np.median(with_zero[:-1])), float(np.median(with_zero[1:]))),
    )


def narrow_beside_peers(rows: pl.DataFrame, runs: pl.DataFrame, shift: Shift | None) -> pl.DataFrame:
    """Narrow the intervals of the rows that stand out.

    Adds `peer_ratio`, and `unseen`: the largest rise of this row alone, as a share, that could have gone unnoticed.
    """
    effect, low, high = pl.col("effect"), pl.col("low"), pl.col("high")
    unseen = pl.max_horizontal(high, effect - low).clip(upper_bound=20)
    if shift is None:
        return rows.with_columns(peer_ratio=pl.lit(None, pl.Float64), unseen=unseen.exp() - 1)
    rows = rows.with_columns(of_others=_estimate_shift_of_others(shift))
    steady = _remove_machine_drift(rows, runs, shift)
    sides = intervals.summarize_sides(steady).join(rows.select("row", "alpha", "matters"), on="row")
    relative = intervals.compute_bounds(steady, sides)
    rows = rows.join(relative, on="row", how="left", suffix="_beside", maintain_order="left")
    least, most, beside = pl.col("low_beside"), pl.col("high_beside"), effect - pl.col("of_others")
    # Where the code changed most rows, one that stayed behind is no change the other way.
    may_rise, may_fall = (not shift.is_certain or sign * shift.effect > 0 for sign in (1, -1))
    unseen_alone = pl.max_horizontal(most, beside - least, -shift.effect)
    unseen = (
        pl.when(least.is_null() | pl.col("overall")).then(unseen).otherwise(pl.min_horizontal(unseen, unseen_alone))
    )
    raised = pl.max_horizontal(low, least.clip(upper_bound=effect))
    return rows.with_columns(
        low=pl.when(least > 0, pl.lit(may_rise)).then(raised).otherwise(low),
        high=pl.when(most < 0, pl.lit(may_fall)).then(pl.min_horizontal(high, most.clip(effect))).otherwise(high),
        peer_ratio=pl.when(least.is_not_null(), pl.col("value0") > 0).then(beside.exp()),
        unseen=unseen.exp() - 1,
    )


def _estimate_shift_of_others(shift: Shift) -> pl.Expr:
    """A row that changed pulls the median after it, and so is judged against the median of the rest."""
    if shift.peers < _FEWEST_FOR_SCATTER:
        return pl.lit(shift.effect)
    above, below = shift.without_one
    own = pl.when(pl.col("effect") > shift.effect).then(above).otherwise(below)
    return pl.when("peer").then(own).otherwise(shift.effect)


def _remove_machine_drift(rows: pl.DataFrame, runs: pl.DataFrame, shift: Shift) -> pl.DataFrame:
    """The times as they would have been, had the machine kept one speed."""
    times = runs.filter(pl.col("drift").is_not_null()).join(rows.select("row", "of_others"), on="row")
    level = (pl.col("value") + pl.col("offset")).log()
    peers = times.filter("peer").with_columns(off=level - level.mean().over("row", "side"))
    speeds = peers.group_by("side", "run").agg(pl.col("off").median())
    speeds = speeds.with_columns(pl.col("off") - pl.col("off").mean().over("side"))
    factor = (pl.col("off").fill_null(0) + pl.col("side") * pl.col("of_others")).exp()
    # A slow stretch within a run hits a row of few samples hardest.
    sampling = pl.coalesce("variance", 1 / (pl.col("events") + 0.5)).mean().over("row")
    exposure = (sampling / sampling.filter("peer").median()).fill_nan(1).fill_null(1).clip(*_EXPOSURES)
    own = pl.max_horizontal(pl.col("noise") ** 2, shift.scatter**2 * exposure) * (1 + _MEDIAN_VARIANCE / shift.peers)
    return times.join(speeds, on=["side", "run"], how="left").with_columns(
        value=(pl.col("value") + pl.col("offset")) / factor - pl.col("offset"),
        per_event=pl.col("per_event") / factor,
        noise=(own + (_UNEVEN_SHARE * shift.effect) ** 2 / 2).sqrt(),
    )
