"""Folds paths into endpoints: `/users/42?tab=1` is `/users/:id`.

Endpoints are handed round, so a segment is kept only if it is spelt as programmers spell routes and files. Any other is
a user's value. A value that is spelt like a route, as in `/users/ann`, is left to `slugs.py`.
"""

import re
from collections.abc import Sequence

import polars as pl

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.kinds.requests.tables import NAMES

MALFORMED = "(malformed)"
NO_PATH = "(no path)"
NO_METHOD = "-"

_HTTP = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY", "PURGE")
_WEBDAV = ("PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH")
_METHODS = pl.Enum([NO_METHOD, *_HTTP, *_WEBDAV])
_STATIC = r"\.(?:css|m?js|map|png|jpe?g|gif|svg|webp|avif|ico|woff2?|ttf|otf|eot|wasm|mp4|webm|gem|gz|rz|tgz)$"
_DISGUISED_QUERY = r"(?:[#;]|%3[Ff]|&[^/]*=).*"
_LONGEST = 200
_REMEMBERED_PATHS = 50_000

# A word of a route is in one of the usual cases: `issues`, `getUserById`, `OAuth` or `API`.
_HUMPS = r"(?:[A-Z][a-z]{2,}|By|Id|In|Me|Of|On|Or|To|Up)+"
_LETTERS = rf"(?:[a-z]+|(?:[a-z]{{2,}}|[A-Z]{{0,3}}){_HUMPS}|(?:[a-z]{{2,}}(?:{_HUMPS})?)?[A-Z]{{2,4}})"
# It may have a few digits: `oauth2`, `i18n`, `v1beta1`, `office365`, `2fa`.
_WORD = rf"(?:{_LETTERS}(?:[0-9]{{1,2}}[a-z]+[0-9]?|[0-9]{{1,4}})?|V[0-9]|[0-9]{{1,2}}[a-z]+)"
_ROUTE = rf"^(?:[-.:*{{]|_+)?(?:{_WORD}(?:(?:[-_.:]+{_WORD})|[-_.][0-9]{{1,4}})*)?[_}}]?$"
# The name of a static file may also have versions and sizes: `rack-3.0.10.gem`, `icon-152x152@2x.png`.
_FILE = rf"^_?{_WORD}(?:[-_.~]+(?:{_WORD}|[A-Z]|[0-9]{{1,4}}(?:x[0-9]{{1,4}})?)|@[0-9]x)*{_STATIC}"
# Random text may happen to be spelt so. It has many digits, is hex or IPv6, or is long and unlike a language.
_FIVE_DIGITS = r"(?:[0-9][^0-9]*){5}"
_HEX = r"^(?:[0-9a-f]{8,}(?:\.|$)|[a-f]{2,}[0-9]+[a-f]{3,}[0-9]?$|[0-9a-f]*:[0-9a-f]*:)"
_LONG = r"[0-9A-Za-z]{15}"
_UNLIKE_LANGUAGE = r"[a-z]{25}|[b-df-hj-np-tv-xz]{5}|[jqxz][a-z]*[jqxz]|[0-9][A-Za-z]"
_PLAIN_PATH = r"^(?:/(?:[a-z]{1,11}(?:[-_.][a-z]{1,11})*)?)+$"
_ENCODED_LETTER = r"(?:%|\\+x)[89A-Fa-f][0-9A-Fa-f]|[^\x00-\x7f]"
_TRANSLATED_ROUTE = rf"^/(?:[a-z_-]|{_ENCODED_LETTER})*(?:{_ENCODED_LETTER})[a-z_-]*(?:/|$)"
_TITLE = rf"^[^0-9@]*(?:[ +(',!]|%2[0789Cc]|{_ENCODED_LETTER})[^@]*$"
_FORMAT = r"\.(?:json|html?|xml|csv|pdf|txt|js|css|png|jpe?g|gif|svg|webp|zip|gz|rss|atom)$"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_KEY_OF_VALUE = rf"^([a-z_]{{1,12}}=)[^=]|^([a-z_]{{1,12}}[-_]){_UUID}"
_DIGEST = r"^(.+[-.])([0-9a-f]{8,64}|[\w-]{8})((?:\.digested|\.chunk)?\.(?:m?js|css|png|jpe?g|gif|svg|webp|avif|ico|woff2?|ttf|otf|eot|wasm)(?:\.map|\.gz|\.br)?)$"  # noqa: E501
_UPLOADED_FILE = r"^(.*/(?:active_storage|attachments|uploads|system)/(?:.*/)?:id/(?:.*/)?)[^/]+(\.[a-z0-9]{2,4})$"


class Endpoints:
    """Names the endpoints of batch after batch. Only paths that are new pay for the folding."""

    def __init__(self, groups: Sequence[str]) -> None:
        self._groups = groups
        self._forget_paths()

    def _forget_paths(self) -> None:
        self._paths = pl.Categories.random()
        self._holder = pl.Series(dtype=pl.Categorical(self._paths))
        """Polars empties categories that no column has."""
        self._named = pl.DataFrame(schema={"endpoint": pl.Categorical(pl.Categories.random()), "static": pl.Boolean})
        """A row for each of `_paths`."""

    def add_columns(self, requests: pl.DataFrame) -> pl.DataFrame:
        """Add `endpoint` and `static`, and make `method` one of a bounded set."""
        has_method = "method" in requests.columns
        method = pl.col("method").cast(_METHODS, strict=False) if has_method else pl.lit(None, _METHODS)
        plan = requests.lazy().with_columns(method=method.fill_null(NO_METHOD))
        if "uri" not in requests.columns:
            return plan.with_columns(endpoint=pl.lit(NO_PATH), static=False).collect()
        if self._named.height > _REMEMBERED_PATHS:
            self._forget_paths()
        path = pl.col("uri").str.split_exact("?", 0).struct.field("field_0")
        if not self._groups:
            # The commonest ids go first, which leaves few distinct paths.
            path = path.str.replace_all(r"/[0-9]+(?-u:\b)", "/0")
        keyed = plan.with_columns(_path=path.fill_null("").cast(pl.Categorical(self._paths))).collect()
        if (new := self._paths.to_series().slice(self._named.height)).len():
            named = {
                "endpoint": _fold_paths(new, self._groups, labels=not has_method),
                "static": new.str.contains(_STATIC) & ~new.str.starts_with("/rails/active_storage/"),
            }
            self._named = pl.concat([self._named, pl.DataFrame(named).cast(self._named.schema)])
        places = keyed.drop_in_place("_path").to_physical()
        return keyed.hstack(self._named[places])


def _fold_paths(paths: pl.Series, groups: Sequence[str], *, labels: bool) -> pl.Series:
    """With `labels`, text that is no path is a load test's name for a request, not a scanner's garbage."""
    path = pl.col("path")
    frame = paths.to_frame("path").with_columns(
        path.str.replace(r"^https?://[^/]*/?", "/").str.replace(_DISGUISED_QUERY, "")
    )
    folded = frame["path"].clone()
    # Most paths are a few short words, and need not be looked at segment by segment.
    is_suspect = ~folded.str.contains(_PLAIN_PATH)
    if labels:
        is_suspect &= ~folded.str.contains(r"^[^/].*/.*\s")
    if (suspects := is_suspect.arg_true()).len():
        folded = folded.scatter(suspects, _fold_values(folded[suspects]))
    endpoint = pl.col("folded")
    endpoint = pl.when(endpoint.str.len_bytes() > _LONGEST).then(endpoint.str.head(_LONGEST) + "…").otherwise(endpoint)
    is_path = ~path.is_in(["", "-"]) if labels else path.str.starts_with("/") | (path == "*")
    endpoint = pl.when(is_path).then(endpoint).otherwise(pl.lit(MALFORMED))
    for group in reversed(groups):
        endpoint = pl.when(path.str.contains(_compile_group(group))).then(pl.lit(group)).otherwise(endpoint)
    return frame.with_columns(folded=folded).select(endpoint).to_series()


def _fold_values(paths: pl.Series) -> pl.Series:
    """What stands before the first slash is a load test's label, and a translated route may follow that slash."""
    heads = paths.str.extract(rf"{_TRANSLATED_ROUTE}|^[^/]*", 0).str.strip_suffix("/")
    segments = paths.str.strip_prefix(heads).str.split("/")
    distinct = segments.explode().unique()
    values = distinct.filter(~_is_structure(distinct) | distinct.str.contains(_DIGEST))
    folded = heads + segments.list.eval(pl.element().replace(values, _choose_placeholders(values))).list.join("/")
    # One title among an application's own pages must not make `slugs.py` take their names for titles too.
    return folded.str.replace_all("(^|:id)/:slug", "${1}/:id").str.replace(_UPLOADED_FILE, "${1}:id${2}")


def _is_structure(segments: pl.Series) -> pl.Series:
    is_route = segments.str.contains(_ROUTE) & ~segments.str.contains(_FIVE_DIGITS)
    is_random = segments.str.contains(_HEX) | (segments.str.contains(_LONG) & segments.str.contains(_UNLIKE_LANGUAGE))
    return (is_route | segments.str.contains(_FILE)) & ~is_random


def _choose_placeholders(segments: pl.Series) -> pl.Series:
    """An asset keeps its name without its digest, and a value keeps its key and its format: `ip=:id`, `:id.json`."""
    segment = pl.col("segment")
    is_digest = segment.str.extract(_DIGEST, 2).str.contains(r"^[0-9a-f]+$|[0-9][A-Za-z]|.[A-Z]")
    key = segment.str.extract_groups(_KEY_OF_VALUE).struct.unnest()
    is_title = segment.str.contains(_TITLE) & ~segment.str.contains(r"%40|^\+|=")
    value = pl.when(is_title).then(pl.lit(":slug")).otherwise(pl.coalesce(key, pl.lit("")) + ":id")
    return (
        pl.DataFrame({"segment": segments})
        .select(
            pl.when(is_digest & _is_structure(segments.str.replace(_DIGEST, "${1}0${3}")))
            .then(segment.str.replace(_DIGEST, "${1}:digest${3}"))
            .when(_is_structure(segments))
            .then(segment)
            .otherwise(value + segment.str.extract(_FORMAT, 0).fill_null(""))
        )
        .to_series()
    )


def _compile_group(group: str) -> str:
    """A route as Rails writes it matches the whole path; a regular expression matches anywhere, as in alp."""
    route = group.removesuffix("(.:format)")
    if route.startswith("/") and not re.search(r"[\\^$+?()\[\]{}|]|\.\*$|\.\*/", route):
        pieces = re.split(r"(:\w+|\*\w*)", route)
        wild = {":": "[^/]+", "*": ".*"}
        body = "".join(wild[each[0]] if index % 2 else pl.escape_regex(each) for index, each in enumerate(pieces))
        return f"^{body}$" if route == group else rf"^{body}(?:\.\w+)?$"
    try:
        pl.Series([""]).str.contains(group)
    except pl.exceptions.PolarsError:
        raise UsageError(f"--group {group!r} is neither a route like /users/:name nor a regular expression.") from None
    return group


def is_named(wanted: str) -> pl.Expr:
    return pl.any_horizontal(name == wanted for name in NAMES)
