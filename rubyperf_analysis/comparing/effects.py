"""Ratios, intervals and verdicts for rows of any kind.

A row is judged twice: by itself, against its own noise and the machine's drift together, and beside its peers, where
the drift cancels. All rows together get one chance in twenty of a false alarm (a weighted Bonferroni correction), and
costly rows get most of it.
"""

import polars as pl

from rubyperf_analysis.comparing import drift, intervals
from rubyperf_analysis.comparing.evidence import RUNS
from rubyperf_analysis.kinds.base import conform

_ALPHA = 0.05
"""The chance of a false alarm in a whole comparison."""
_OVERALL_ALPHA = 0.25
"""The part of that chance that the overall figures get. The rows get the rest."""
_EQUAL_ALPHA = 0.05
"""The part of the rows' chance that they share equally. The rest goes by the square of their cost."""
_ADVISED_ROWS = 50
"""Only a leading row can be named in advice, and working out the runs needed is slow."""


def judge_rows(
    runs: pl.DataFrame, key: tuple[str, ...], min_effect: float, lasting: float
) -> tuple[pl.DataFrame, drift.Shift | None]:
    """Return a row for each key and metric that both sides have, and how the median row moved.

    `lasting` is the shift, as a logarithm, that a machine may keep up through all the runs of one side.
    """
    names = [*key, "metric", "overall"]
    runs = _number_rows(runs, names)
    alone = runs.with_columns(noise=(pl.col("noise") ** 2 + pl.col("drift").fill_null(0) ** 2).sqrt())
    labels = runs.group_by("row").agg(pl.col(*names, "drift", "peer").first())
    rows = intervals.summarize_sides(alone).join(labels, on="row", maintain_order="left")
    before, after, offset = pl.col("value0"), pl.col("value1"), pl.col("offset")
    # A later value matters if it is above `ceiling` or below `ground`.
    ceiling = pl.max_horizontal(before * (1 + min_effect), before + pl.col("floor")) * (1 + 1e-9)
    ground = pl.min_horizontal(before / (1 + min_effect), before - pl.col("floor")) * (1 - 1e-9)
    rows = rows.with_columns(alpha=_share_out_alpha(), matters=(after > ceiling) | (after < ground))
    rows = rows.join(intervals.compute_bounds(alone, rows), on="row", maintain_order="left")
    rows = drift.widen_for_lasting_drift(rows, lasting)
    shift = drift.estimate_shift(rows)
    rows = drift.narrow_beside_peers(rows, runs, shift)

    low, high = ((before + offset) * pl.col(name).clip(upper_bound=200).exp() - offset for name in ("low", "high"))
    verdict = (
        pl.when(pl.col("low") > 0, after > ceiling)
        .then(pl.lit("worse"))
        .when(pl.col("high") < 0, after < ground)
        .then(pl.lit("better"))
        .when(low.clip(0) >= ground, high <= ceiling)
        .then(pl.lit("same"))
        .otherwise(pl.lit("inconclusive"))
    )
    size = pl.col("effect").abs()
    gap = pl.when("matters").then(size).otherwise(((ceiling + offset) / (before + offset)).log() - size)
    rows = rows.with_columns(verdict=verdict, gap=gap)
    open_rows = rows.filter(verdict="inconclusive").top_k(_ADVISED_ROWS, by=["overall", "cost", "row"])
    advice = open_rows.select("row", runs_needed=intervals.count_runs_needed(open_rows, open_rows["gap"].to_numpy()))
    ratios = {"ratio": after / before, "ratio_low": low.clip(0) / before, "ratio_high": high.clip(0) / before}
    judged = rows.join(advice, on="row", how="left", maintain_order="left").select(
        *names,
        *("verdict", "matters", "runs_needed", "cost", "delta", "votes", "floor", "peer_ratio", "unseen"),
        before=before.clip(0),
        after=after.clip(0),
        **{name: pl.when(ratio < 1e12).then(ratio) for name, ratio in ratios.items()},
        follows_machine=pl.col("drift").is_not_null(),
        negligible=~pl.col("matters") & ((after > before * (1 + min_effect)) | (after < before / (1 + min_effect))),
    )
    return judged, shift


def _number_rows(runs: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Number the rows, and fill in what a kind left out."""
    runs = conform(runs, RUNS)
    numbered = runs.join(runs.select(names).unique().sort(names).with_row_index("row"), on=names, nulls_equal=True)
    return numbered.with_columns(
        pl.col("floor", "cost", "delta").fill_null(0),
        pl.col("bursty", "peer").fill_null(False),
        pl.col("votes").fill_null(True),
        offset=pl.coalesce("offset", (pl.col("per_event") / 2).min().over("row"), 1e-12),
    )


def _share_out_alpha() -> pl.Expr:
    """Each row's chance of a false alarm. Costly rows get more, so that ten thousand small ones do not hide them."""
    priority = pl.col("priority").fill_null(1)
    equal, by_cost = ((claim / claim.sum().over("overall")) for claim in (priority, priority * pl.col("cost") ** 2))
    weight = (_EQUAL_ALPHA * equal + (1 - _EQUAL_ALPHA) * by_cost).fill_nan(equal)
    part = pl.when("overall").then(_OVERALL_ALPHA).otherwise(1 - _OVERALL_ALPHA)
    part = pl.when(pl.col("overall").n_unique() == 1).then(1.0).otherwise(part)
    return _ALPHA * part * weight
