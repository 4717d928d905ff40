"""Who: the fewest values of a field that hold most of the excess, and far less of the traffic."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

MOST_VALUES = 5
"""More values than this are no slice that a person can act on."""
HELD_SHARE = 0.6
"""A slice holds at least this much of the excess."""
TRAFFIC_RATIO = 0.6
"""Its share of the traffic is at most this part of its share of the excess."""
WORK_SHARE, COSTLY_RATIO = 0.35, 2.0
"""Or one value has this much of the added work, and its requests cost this many times what others' do."""
_FEWEST_HITS, _FEWEST_COSTLY, _COSTLY_SHARE = 3, 8, 0.7
"""One or two slow requests make no slice. A costly value has this many, and this share are slower than others'."""
_WORTH_ADDING = 0.08
"""Each further value must hold this much of the excess."""
_PLAINER_MARGIN = 0.1
"""An earlier field is kept unless a later one beats it by this. One client may be all of an action's users."""


class Slice(NamedTuple):
    field: str
    value: str
    excess_share: float
    traffic_share: float
    """Of the requests during the episode."""
    usual_share: float
    """Of the requests in the reference. If that is far lower, the slice sent more, and did not only suffer."""

    @property
    def rows(self) -> pl.Expr:
        return (pl.col(self.field) == self.value).fill_null(False)


def rows_of(slices: Sequence[Slice]) -> pl.Expr:
    return pl.any_horizontal(each.rows for each in slices)


def find_slices(
    now: pl.DataFrame, was: pl.DataFrame, fields: Sequence[str], harm: pl.Expr, hit: pl.Expr
) -> list[Slice]:
    """The values of the one field that tells most, and then of one more within those. Empty if it is everywhere."""
    now, was = now.select(*dict.fromkeys(fields), harm=harm, hits=hit), was.select(*dict.fromkeys(fields))
    outer = _find_best_field(now, was, fields)
    found = list(outer)
    if outer and (others := [field for field in fields if field not in (outer[0].field, "user_agent")]):
        own, usual = now.filter(rows_of(outer)), was.filter(rows_of(outer))
        for field, value, excess, traffic, before in _find_best_field(own, usual, others)[:1]:
            # These are shares of the outer slice, and are told as shares of the whole.
            excess *= float(own["harm"].sum()) / float(now["harm"].sum())
            traffic, before = traffic * own.height / now.height, before * usual.height / max(was.height, 1)
            found.append(Slice(field, value, excess, traffic, before))
    return [each._replace(excess_share=min(each.excess_share, 1.0)) for each in found]


def find_costly_value(field: str, now: pl.DataFrame, was: pl.DataFrame, drift: float) -> Slice | None:
    """The value that added most work, if its requests cost far more than others' to the same endpoints.

    In a threaded server its victims are slow too, and may hide it from `find_slices`.
    """
    if was.is_empty() or not now[field].count():
        return None
    inside, scale = pl.col("inside_s"), drift * now.height / was.height
    usual = was.group_by(field).agg(usual_s=inside.sum() * scale, usual=pl.len())
    values = now.group_by(field).agg(work_s=inside.sum(), count=pl.len()).drop_nulls(field)
    added = pl.col("work_s") - pl.col("usual_s").fill_null(0)
    values = values.join(usual, on=field, how="left").select(field, "count", pl.col("usual").fill_null(0), added=added)
    value, count, before, added_s = values.row(values["added"].arg_max() or 0)
    whole_s = float(now["inside_s"].sum())
    share = min(added_s / max(whole_s - float(usual["usual_s"].sum()), 0.1 * whole_s, 1e-9), 1)
    found = Slice(field, value, share, count / now.height, before / was.height)
    if share < max(WORK_SHARE, 2 * found.traffic_share) or count < _FEWEST_COSTLY:
        return None
    matched = add_peer_times(found.rows, now, was)
    own_s, peer_s, slower = matched.select(
        inside.sum(), pl.sum("peer_s"), slower=(inside > pl.col("peer_s")).sum()
    ).row(0)
    return found if own_s >= COSTLY_RATIO * peer_s and slower >= _COSTLY_SHARE * count else None


def add_peer_times(chosen: pl.Expr, now: pl.DataFrame, was: pl.DataFrame) -> pl.DataFrame:
    """The chosen requests, with `peer_s`: the others' median at their endpoint, from the reference if they are few."""
    others = (rows.select(pl.col("endpoint", "inside_s").filter(~chosen)) for rows in (now, was))
    later, earlier = (rows.group_by("endpoint").agg(pl.len(), peer_s=pl.median("inside_s")) for rows in others)
    peers = pl.concat([later.filter(pl.col("len") >= 2), earlier]).unique("endpoint", keep="first")
    return now.filter(chosen).join(peers.drop("len"), on="endpoint")


def _find_best_field(now: pl.DataFrame, was: pl.DataFrame, fields: Sequence[str]) -> list[Slice]:
    """`now` has the columns `harm` and `hits`."""
    total, all_hits = float(now["harm"].sum()), int(now["hits"].sum())
    best: list[Slice] = []
    lead = 0.0
    for field in fields if total > 0 and all_hits >= _FEWEST_HITS else ():
        if not now[field].count():
            continue
        values = now.group_by(field).agg(pl.sum("harm", "hits"), pl.len()).select("harm", field, "hits", "len")
        large = values.filter(pl.col("harm") >= _WORTH_ADDING * total, pl.col("hits") >= _FEWEST_HITS)
        chosen: list[Slice] = []
        held = traffic = own_hits = 0.0
        # Several user agents together only tell the pages from the API.
        most = 1 if field == "user_agent" else MOST_VALUES
        for harm, value, hits, count in sorted((row for row in large.rows() if row[1] is not None), reverse=True):
            usual = int((was[field] == value).sum()) / max(was.height, 1)
            share = count / now.height
            # Only a client's own surge is a reason to judge it by its usual traffic.
            if field in ("client", "user_agent") and was.height:
                share = min(share, usual) or 1 / was.height
            if share <= TRAFFIC_RATIO * harm / total and len(chosen) < most:
                chosen.append(Slice(field, value, harm / total, count / now.height, usual))
                held, traffic, own_hits = held + harm / total, traffic + share, own_hits + hits
        # Among many values, some hold several slow requests by chance.
        chance = len(chosen) * math.log(max(values.height, 2)) + 1
        is_slice = held >= HELD_SHARE and measure_surprise(own_hits, all_hits, traffic) >= chance
        if is_slice and min(held, 1) - traffic > lead + _PLAINER_MARGIN * bool(best):
            best, lead = chosen, min(held, 1) - traffic
    return best


def measure_surprise(hits: float, trials: float, chance: float) -> float:
    """The log-likelihood ratio of so many hits, where each trial had this chance. Zero if they are no more than due."""
    chance = min(max(chance, 1e-9), 1 - 1e-9)
    if hits <= chance * trials:
        return 0.0
    pairs = ((hits, chance), (trials - hits, 1 - chance))
    return sum(count * math.log(count / trials / due) for count, due in pairs if count > 0)
