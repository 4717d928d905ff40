"""Who: the fewest values of a field that hold most of the excess, and far less of the traffic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

MOST_VALUES = 5
HELD_SHARE = 0.6
"""A slice holds at least this much of the excess."""
TRAFFIC_RATIO = 0.6
"""Its share of the traffic is at most this part of its share of the excess."""
_FEWEST_HITS = 3
_WORTH_ADDING = 0.08
"""Each further value must hold this much of the excess."""
_PLAINER_MARGIN = 0.1
"""A field that comes earlier is kept unless a later one beats it by this. One client may be all of an action's users."""


@dataclass(frozen=True)
class Slice:
    field: str
    value: str
    excess_share: float
    traffic_share: float
    """Of the requests during the episode."""
    usual_share: float
    """Of the requests in the reference. Where it is far lower, the slice sent more requests, and did not only suffer."""
    requests: int

    @property
    def rows(self) -> pl.Expr:
        return (pl.col(self.field) == self.value).fill_null(False)


def rows_of(slices: Sequence[Slice]) -> pl.Expr:
    return pl.any_horizontal(each.rows for each in slices)


def find_slices(
    now: pl.DataFrame, was: pl.DataFrame, fields: Sequence[str], harm: pl.Expr, hit: pl.Expr
) -> list[Slice]:
    """The values of the one field that tells most, and then of one more within those. Empty if it is everywhere."""
    whole = _Whole(float(now.select(harm.sum()).item()), now.height, was.height)
    outer = _best(now, was, fields, harm, hit, whole)
    if not outer:
        return []
    others = [field for field in fields if field != outer[0].field]
    return [*outer, *_best(now.filter(rows_of(outer)), was.filter(rows_of(outer)), others, harm, hit, whole)[:1]]


def slice_by(field: str, now: pl.DataFrame, was: pl.DataFrame, harm: pl.Expr, hit: pl.Expr) -> list[Slice]:
    return _best(now, was, [field], harm, hit, _Whole(float(now.select(harm.sum()).item()), now.height, was.height))


@dataclass(frozen=True)
class _Whole:
    harm: float
    requests: int
    usual_requests: int


def _best(
    now: pl.DataFrame, was: pl.DataFrame, fields: Sequence[str], harm: pl.Expr, hit: pl.Expr, whole: _Whole
) -> list[Slice]:
    total, hits = now.select(harm.sum(), hits=hit.sum()).row(0)
    best: list[Slice] = []
    lead = 0.0
    for field in fields if total > 0 and whole.harm > 0 else ():
        usual = was.group_by(field).len("usual")
        values = now.group_by(field).agg(harm=harm.sum(), hits=hit.sum(), count=pl.len()).drop_nulls(field)
        values = values.join(usual, on=field, how="left").with_columns(pl.col("usual").fill_null(0))
        share = pl.col("count") / now.height
        # Only a client's own surge is a reason to judge it by its usual traffic.
        if field in ("client", "user_agent") and was.height:
            share = pl.min_horizontal(share, pl.col("usual") / was.height).replace(0, 1 / was.height)
        values = values.with_columns(held=pl.col("harm") / total, share=share).filter(
            pl.col("held") >= _WORTH_ADDING,
            pl.col("share") <= TRAFFIC_RATIO * pl.col("held"),
            pl.col("hits") >= _FEWEST_HITS,
        )
        chosen = values.sort("held", pl.col(field).cast(pl.String), descending=True).head(MOST_VALUES)
        held, traffic, own_hits = chosen.select(pl.sum("held", "share", "hits")).row(0)
        if held < HELD_SHARE:
            continue
        # Among many values, some hold several slow requests by chance.
        chance = chosen.height * math.log(max(now[field].n_unique(), 2)) + 1
        if surprise(own_hits, hits, traffic) >= chance and min(held, 1) - traffic > lead + _PLAINER_MARGIN * bool(best):
            lead = min(held, 1) - traffic
            best = [
                Slice(
                    field,
                    str(row[field]),
                    min(row["harm"] / whole.harm, 1.0),
                    row["count"] / whole.requests,
                    row["usual"] / max(whole.usual_requests, 1),
                    row["count"],
                )
                for row in chosen.to_dicts()
            ]
    return best


def surprise(hits: float, trials: float, chance: float) -> float:
    """The log-likelihood ratio of so many hits, where each trial had this chance. Zero if they are no more than due."""
    chance = min(max(chance, 1e-9), 1 - 1e-9)
    if hits <= chance * trials:
        return 0.0
    pairs = ((hits, chance), (trials - hits, 1 - chance))
    return sum(count * math.log(count / trials / due) for count, due in pairs if count > 0)
