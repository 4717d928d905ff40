"""Names the routes of a whole incident, and the field that each folded id or slug is: `project` in /projects/:slug."""

import re
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from rubyperf_analysis.kinds.requests import folding, slugs
from rubyperf_analysis.kinds.requests.endpoints import is_named
from rubyperf_analysis.kinds.requests.folding import MOST_ENDPOINTS
from rubyperf_analysis.kinds.requests.tables import ROUTED_REDIRECT, UNKNOWN_ACTION

SLOTS = range(3)
"""A path's first three ids or slugs are fields. Routes are seldom nested deeper."""
_MOST_FIELDS = 30
"""A scanner's guesses would each make a field."""
_SURE_SHARE = 0.9
"""Of a route's requests, for one action to be taken as its own. A few end in an error page's action."""
_FORMAT = r"\.[a-z_]{2,12}$"
_COUNT = pl.col("count")


def build_route_table(seen: pl.DataFrame) -> pl.DataFrame:
    """From each `method`, `route` and `action` with its `count` and `answered`, to a row for each method and route.

    It has `shown` (with slugs folded), `usual_action`, and for each slot the field's `name` and its segment, `at`.
    """
    seen = seen.drop_nulls("route").with_columns(pl.col("action").replace([UNKNOWN_ACTION, ROUTED_REDIRECT], None))
    answered = seen.filter(pl.col("answered") > 0).top_k(MOST_ENDPOINTS, by=["answered", "route", "method"])
    places = _add_places_of_actions(slugs.find_places(frozenset(answered.select("method", "route").rows())), answered)
    routes = seen.group_by("method", "route").agg(pl.col("count", "answered").sum())
    shown = slugs.fold_endpoints(tuple(routes.select("method", "route").rows()), places) if places else routes["route"]
    routes = routes.with_columns(shown=pl.Series(shown, dtype=pl.String))
    actions = seen.drop_nulls("action").join(routes.select("method", "route", "shown"), on=["method", "route"])
    actions = actions.group_by("method", "shown", usual_action="action").agg(_COUNT.sum())
    actions = actions.filter(_SURE_SHARE * _COUNT.sum().over("method", "shown") <= _COUNT).drop("count")
    routes = routes.join(actions, on=["method", "shown"], how="left")
    return routes.join(_name_slots(routes), on="shown", how="left").drop("count", "answered")


def _add_places_of_actions(places: frozenset[slugs.Segments], seen: pl.DataFrame) -> frozenset[slugs.Segments]:
    """Where paths of one action differ in one word, that word is a name, however few such words there are."""
    paths = seen.drop_nulls("action").filter(pl.len().over("action") > 1).select("action", "method", "route").rows()
    while (
        found := _find_differing_words((action, slugs.fold_endpoint((*key,), places)) for action, *key in paths)
        - places
    ):
        places |= found
    return places


def _find_differing_words(paths: Iterable[tuple[str, str]]) -> set[slugs.Segments]:
    words = defaultdict(set)
    for action, path in paths:
        segments = tuple(re.sub(_FORMAT, "", path).split("/")[1:])
        for at, word in enumerate(segments):
            if not word.startswith(":"):
                words[action, segments[:at], len(segments)].add(word)
    return {place for (_, place, _), differing in words.items() if len(differing) > 1}


def _name_slots(routes: pl.DataFrame) -> pl.DataFrame:
    word = pl.col("word")
    before = word.shift()
    singular = before.str.replace("ies$", "y").str.replace("(ss|x|ch|sh|tus)es$", "$1").str.replace("([^su])s$", "$1")
    own = word.str.extract(r"^:(\w+)")
    is_collection = own.is_in(["id", "slug"]) & before.str.contains(r"^[a-z][a-z_-]*$")
    name = pl.when(is_collection).then(singular.replace("new", "news").str.replace_all("-", "_")).otherwise(own)
    folded = (
        routes.group_by("shown")
        .agg(pl.col("answered").sum())
        .with_columns(word=pl.col("shown").str.split("/"))
        .explode("word")
        .with_columns(name=name, at=pl.int_range(pl.len()).over("shown"))
        .filter(pl.col("name") != "digest")
    )
    common = folded.group_by("name").agg(pl.col("answered").sum()).filter(pl.col("answered") > 0)
    folded = folded.join(common.top_k(_MOST_FIELDS, by=["answered", "name"]), on="name", how="semi")
    return (
        folded.sort("at")
        .group_by("shown")
        .agg(
            pl.col(column).get(slot, null_on_oob=True).alias(f"{column}{slot}")
            for slot in SLOTS
            for column in ("name", "at")
        )
    )


def extract_slot(slot: int) -> pl.Expr:
    """Of a `path` that has been joined to its row of `build_route_table`."""
    word = pl.col("path").str.split("/").list.get(pl.col(f"at{slot}"), null_on_oob=True)
    return word.str.replace(r"\.(?:json|html?|xml|csv|pdf|txt|rss|atom|ics|js|png|jpe?g|gif|turbo_stream)$", "")


def match_endpoint(wanted: str, keys: pl.DataFrame) -> pl.Series:
    """Which of these methods and endpoints a user means. A `:slug` that they spell out folds any name in its place."""
    if places := slugs.read_places(wanted):
        distinct = keys.unique().drop_nulls()
        shown = pl.Series([slugs.fold_endpoint(key, places) for key in distinct.rows()], dtype=pl.String)
        keys = folding.rename_endpoints(keys, distinct.with_columns(shown=shown))
    return keys.select(is_named(wanted).fill_null(False)).to_series()
