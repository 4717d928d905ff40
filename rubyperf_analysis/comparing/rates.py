"""Error rates, which requests and load tests share."""

import polars as pl

_NOISE = 0.25
"""Failures come in bursts."""
_FLOOR = 0.005


def rate(metric: str, events: pl.Expr, among: pl.Expr) -> dict[str, pl.Expr]:
    """The columns of `effects.RUNS` for a rate."""
    return {
        "metric": pl.lit(metric),
        "value": events / among,
        "events": events,
        "per_event": 1 / among,
        "bursty": pl.lit(True),
        "noise": pl.lit(_NOISE),
        "floor": pl.lit(_FLOOR),
    }
