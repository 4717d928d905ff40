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
WORK_SHARE, COSTLY_RATIO = 0.35, 2.0
"""Or one value has this much of the added work, and its requests cost this many times what others' do."""
_FEWEST_HITS, _FEWEST_COSTLY = 3, 8
_WORTH_ADDING = 0.08
"""Each further value must hold this much of the excess."""
_PLAINER_MARGIN = 0.1
"""An earlier field is kept unless a later one beats it by this. One client may be all of an action's users."""


@dataclass(frozen=True)
class Slice:
    field: str
    value: str
    excess_share: float
    traffic_share: float
    """Of the requests during the episode."""
    usual_share: float
    """Of the requests in the reference. If that is far lower, the slice sent more, and did not only suffer."""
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
    others = [field for field in fields if field not in (outer[0].field, "user_agent")]
    return [*outer, *_best(now.filter(rows_of(outer)), was.filter(rows_of(outer)), others, harm, hit, whole)[:1]]


def slice_by(field: str, now: pl.DataFrame, was: pl.DataFrame, harm: pl.Expr, hit: pl.Expr) -> list[Slice]:
    return _best(now, was, [field], harm, hit, _Whole(float(now.select(harm.sum()).item()), now.height, was.height))


def find_costly_value(field: str, now: pl.DataFrame, was: pl.DataFrame, drift: float) -> Slice | None:
    """The value that added most work, if its requests cost far more than others' to the same endpoints.

    In a threaded server its victims are slow too, and may hide it from `find_slices`.
    """
    if was.is_empty() or not now[field].count():
        return None
    inside, scale = pl.col("inside_s"), drift * now.height / was.height
    usual = was.group_by(field).agg(usual_s=inside.sum() * scale, usual=pl.len())
    values = now.drop_nulls(field).group_by(field).agg(work_s=inside.sum(), count=pl.len())
    values = (
        values.join(usual, on=field, how="left").fill_null(0).with_columns(added_s=pl.col("work_s") - pl.col("usual_s"))
    )
    value, count, added_s, before = values.sort("added_s").select(field, "count", "added_s", "usual").row(-1)
    whole_s = float(now["inside_s"].sum())
    share = min(added_s / max(whole_s - float(usual["usual_s"].sum()), 0.1 * whole_s, 1e-9), 1)
    found = Slice(field, value, share, count / now.height, before / was.height, count)
    if share < max(WORK_SHARE, 2 * found.traffic_share) or count < _FEWEST_COSTLY:
        return None
    matched = with_peers(found.rows, now, was)
    own_s, peer_s, slower = matched.select(
        inside.sum(), pl.sum("peer_s"), slower=(inside > pl.col("peer_s")).sum()
    ).row(0)
    return found if own_s >= COSTLY_RATIO * peer_s and slower >= 0.7 * count else None


def with_peers(chosen: pl.Expr, now: pl.DataFrame, was: pl.DataFrame) -> pl.DataFrame:
    """The chosen requests, with `peer_s`: the others' median at their endpoint, from the reference if they are few."""
    later, earlier = (
        rows.filter(~chosen).group_by("endpoint").agg(pl.len(), peer_s=pl.median("inside_s")) for rows in (now, was)
    )
    peers = pl.concat([later.filter(pl.col("len") >= 2), earlier]).unique("endpoint", keep="first")
    return now.filter(chosen).join(peers.drop("len"), on="endpoint")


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
        # Several user agents together only tell the pages from the API.
        most = 1 if field == "user_agent" else MOST_VALUES
        chosen = values.sort("held", pl.col(field).cast(pl.String), descending=True).head(most)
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
