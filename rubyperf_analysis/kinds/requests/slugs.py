"""Finds the names in paths: `/projects/billing` and `/projects/infra` are both `/projects/:slug`.

One path cannot show that a word is a name, so this takes two steps. The traffic shows in which *places* names stand,
such as after `/projects`. In such a place every word is then a name, but for those that `_is_name` rules out. That
second step looks at one path alone, so a folded endpoint means the same in a table, a selection and a budget.

It errs towards keeping rows apart. It fails on an action with an unusual name in a place where names stand.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache

from rubyperf_analysis.common.regex import Regex

SLUG = ":slug"
Segments = tuple[str, ...]

# Points of evidence that one word gives: any word, one spelt like `mobile-app`, and one that no route would be.
_PLAIN_POINTS, _UNUSUAL_POINTS, _TITLE_POINTS = 1, 2, 3
_NEEDED_IN_COLLECTION = 8
"""Few resources have eight pages of their own beside the usual actions, or three that share a sub-page."""
_NEEDED_ELSEWHERE = 30
_NEEDED_AMONG_ROUTES = 60
"""At the root and after an id, where an application's own pages stand: twenty titles."""

_ACTION = Regex(
    r"(?:new|edit|index|show|create|update|destroy|delete|search|filter|list|all|count|export|import|download|upload"
    r"|preview|autocomplete|auto_complete|suggest|suggestions|lookup|check|validate|verify|confirm|confirmation|cancel"
    r"|sort|reorder|sync|bulk|batch|me|my|mine|current|recent|latest|popular|trending|featured|top|random|archive"
    r"|archived|drafts|pending|feed|rss|atom|sitemap|stats|summary|report|status|settings|profile|account|dashboard"
    r"|admin|api|auth|log[-_]?(?:in|out)|sign[-_]?(?:in|out|up)|register|password|unlock|invitation|callback|page"
    r"|date_index|context_menu|v\d+)(?:_\w+)?|(?:bulk|batch)-\w+"
)
_NAMESPACE = Regex(r"api|admin\w*|v\d+|internal|rails|rpc|graphql|settings|account|my|me|auth|oauth|\.well-known")
_COLLECTION = Regex(r"[a-z_-]+[^su]s|wiki|blog|people|user|tag|category|product|project|post|article|author|[a-z]")
_SECTIONS = ("reports", "stats", "statistics", "analytics", "metrics", "charts", "exports", "tools", "services", "ops")
"""Plurals that hold pages of their own more often than records."""
_TITLE = Regex(r"^[A-Z]|%[0-9A-Fa-f]{2}|[^\x00-\x7f]|-.+-")
_PROPER_NAME = Regex(r"^[A-Z]|^[a-z]+\.[a-z]{5,}$")
"""No action of a collection is spelt `Ann` or `ann.smith`, so one such word is evidence enough."""
_FORMAT = Regex(r"\.(?:json|html?|xml|csv|pdf|txt|rss|atom|ics|md|turbo_stream|gem|gemspec\.rz)$")
_FILE = Regex(r"\.(?:css|m?js|map|png|jpe?g|gif|svg|webp|avif|ico|woff2?|ttf|otf|eot|wasm|php)$")


@lru_cache(maxsize=8)
def find_places(endpoints: frozenset[tuple[str, str]]) -> frozenset[Segments]:
    """The folded beginnings of paths after which names stand, from the methods and endpoints that were answered."""
    paths = {_split_path(endpoint) for method, endpoint in endpoints if endpoint.startswith("/") and method != "POST"}
    return frozenset(_find_places((), paths))


@lru_cache(maxsize=2)
def fold_endpoints(keys: tuple[tuple[str, ...], ...], places: frozenset[Segments]) -> list[str]:
    return [fold_endpoint(key, places) for key in keys]


def fold_endpoint(key: tuple[str, ...], places: Collection[Segments]) -> str:
    method, endpoint = key
    if not endpoint.startswith("/"):
        return endpoint
    segments = _split_path(endpoint)
    shown: Segments = ()
    for index, word in enumerate(segments):
        rest = segments[index + 1 :]
        # Rails posts to an action, never to a record.
        is_name = shown in places and _is_name(shown, word, rest) and (method != "POST" or any(rest))
        shown += (SLUG if is_name else word,)
    return "/" + "/".join(shown) + endpoint[len("/".join(segments)) + 1 :]


def read_places(endpoint: str) -> set[Segments]:
    """The places that a folded endpoint spells out."""
    segments = _split_path(endpoint)
    return {segments[:index] for index, word in enumerate(segments) if word == SLUG}


def _split_path(endpoint: str) -> Segments:
    return tuple(_FORMAT.sub("", endpoint).split("/")[1:])


def _find_places(place: Segments, paths: set[Segments]) -> Iterator[Segments]:
    """`paths` are what follows `place`. Names are merged before going down, so that their sub-pages add up."""
    names = {path for path in paths if path and _is_name(place, path[0], path[1:])}
    words = {path[0] for path in paths if path}
    holds_names = (
        SLUG in words
        or (_is_collection(place) and any(_PROPER_NAME.search(path[0]) for path in names))
        or (bool(names) and _count_points(place, names) >= _choose_needed_points(place, words))
    )
    if holds_names:
        yield place
    below = defaultdict(set)
    for path in filter(None, paths):
        if len(path) > 1:
            below[SLUG if holds_names and path in names else path[0]].add(path[1:])
    for word, rests in below.items():
        if len(rests) > 1 or any(each == SLUG or _PROPER_NAME.search(each) for rest in rests for each in rest):
            yield from _find_places((*place, word), rests)


def _is_name(place: Segments, word: str, rest: Segments) -> bool:
    if not word or word[0] in ":*" or ":digest" in word or _ACTION.fullmatch(word) or _FILE.search(word):
        return False
    if _is_among_routes(place):
        return bool(_TITLE.search(word))
    # A word before an id is a resource, as in /shop/orders/:id.
    return not _NAMESPACE.fullmatch(place[-1]) and rest[:1] != (":id",)


def _is_among_routes(place: Segments) -> bool:
    return not place or place[-1].startswith(":")


def _is_collection(place: Segments) -> bool:
    return bool(place and _COLLECTION.fullmatch(place[-1])) and place[-1] not in _SECTIONS


def _choose_needed_points(place: Segments, words: set[str]) -> int:
    if _is_among_routes(place):
        return _NEEDED_AMONG_ROUTES
    # Where records go by number, the words beside them are more likely actions.
    return _NEEDED_IN_COLLECTION if _is_collection(place) and ":id" not in words else _NEEDED_ELSEWHERE


def _count_points(place: Segments, paths: set[Segments]) -> int:
    pages = {path[:2] for path in paths if any(path[1:2]) and not _ACTION.fullmatch(path[1])}
    owners = Counter(page for _, page in pages)
    alike = {word for word, page in pages if owners[page] > 1}
    words = {path[0] for path in paths}
    if not _is_collection(place) and not _is_among_routes(place):  # plurals are then the resources of a namespace
        words = {word for word in words if not word.endswith("s")}
    return sum(
        _TITLE_POINTS
        if word in alike or _TITLE.search(word)
        else _PLAIN_POINTS
        if re.fullmatch("[a-z_]+", word)
        else _UNUSUAL_POINTS
        for word in words
    )
