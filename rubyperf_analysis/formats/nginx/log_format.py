"""Compiles the user's own `log_format`, given as its string or as the whole directive."""

import re
from functools import lru_cache

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.nginx.layout import BARE, QUOTED, Field, Layout, build_layout
from rubyperf_analysis.formats.nginx.variables import TARGETS, make_identifier

COMBINED = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"'
)

_VARIABLE = Regex(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
_CONFIG_TOKEN = Regex(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|(#[^\n]*)|(;)|([^\s;]+)""", re.DOTALL)
_CONFIG_ESCAPE = Regex(r"""\\([tnr"'\\])""")
_TIMES = r"(?:\d+\.\d+|-)?(?:(?:, | : )(?:\d+\.\d+|-))*"
_PATTERNS = {
    "status": r"\d{3}",
    "body_bytes_sent": r"\d+|-",
    "bytes_sent": r"\d+",
    "request_length": r"\d+",
    "connection": r"\d+",
    "connection_requests": r"\d+",
    "request_time": r"\d+\.\d+",
    "msec": r"\d+\.\d{3}",
    "time_local": r"\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}",
    "time_iso8601": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d",
    "upstream_response_time": _TIMES,
    "upstream_connect_time": _TIMES,
    "upstream_header_time": _TIMES,
    "request_method": r"[^ \t]*?",
}
# For where nothing but their shape divides two variables, as in `$host$uri$is_args$args`.
_ADJACENT = {
    **dict.fromkeys(("host", "http_host", "server_name", "server_port"), r'[^/ "\t]*'),
    **dict.fromkeys(("uri", "document_uri"), r'[^? "\t]*'),
    "is_args": r"\??",
}


@lru_cache
def compile_log_format(text: str) -> Layout:
    template = _extract_template(text.strip("\r\n "))
    pieces = _VARIABLE.split(template)
    literals = pieces[0::3]
    names = [(braced or plain).lower() for braced, plain in zip(pieces[1::3], pieces[2::3], strict=True)]
    if not names:
        raise UsageError(
            "--log-format holds no $variable. Pass the format itself, not its name, "
            "in single quotes so that the shell leaves the variables alone."
        )
    if len(names) > limits.LOG_FIELDS or len(template) > limits.LOG_FIELDS * 100:
        raise UsageError(
            f"--log-format is longer than the limit of {limits.LOG_FIELDS} variables. Pass one format only."
        )
    if "\n" in template:
        raise UsageError("--log-format holds a line break, but a request must be one line. Pass the whole directive.")
    names = _rename_mapped_path(names)
    if not {*TARGETS, "request_time", "status"} & set(names):
        raise UsageError(
            "--log-format has none of $request, $request_uri, $status and $request_time. Check the quoting."
        )
    parts: list[str | Field] = [literals[0]]
    for name, before, after in zip(names, literals, literals[1:], strict=False):
        parts += [Field(make_identifier(name), _choose_pattern(name, before, after)), after]
    return build_layout(parts, json=template.startswith("{"))


def _rename_mapped_path(names: list[str]) -> list[str]:
    """A `map` that hides tokens gives the path a name of its own, such as $filtered_request_uri."""
    mapped = next(
        (name for name in names if re.search(r"_(?:uri|url|path|request)$|^(?:request|uri)_(?:path|no|with)", name)),
        None,
    )
    if not mapped or set(TARGETS) & set(names) or mapped.startswith(("http_", "sent_http_", "upstream_")):
        return names
    return [name if name != mapped else "request" if mapped.endswith("request") else "request_uri" for name in names]


def _choose_pattern(name: str, before: str, after: str) -> str:
    if name in _PATTERNS:
        return _PATTERNS[name]
    if name in _ADJACENT and not after:
        return _ADJACENT[name]
    if before.endswith('"') and after.startswith('"'):
        return QUOTED
    return BARE if name.startswith("upstream_") and "_http_" not in name and after.startswith(" ") else r"[^\t]*?"


def _extract_template(text: str) -> str:
    if text == "combined":
        return COMBINED
    if directive := re.match(r"(?:\s*#[^\n]*\n)*\s*log_format\s+\S+\s+(?:escape=\w+\s+)?", text):
        return _join_strings(text[directive.end() :])
    if re.fullmatch(r"(?:escape=\w+\s+)?'.*'\s*;?", text, re.DOTALL):
        return _join_strings(text[text.index("'") :])
    return text.replace("\\t", "\t")


def _join_strings(arguments: str) -> str:
    strings = []
    for single, double, _, end, word in _CONFIG_TOKEN.findall(arguments):
        if end:
            break
        strings.append(single or double or word)
    return _CONFIG_ESCAPE.sub(lambda found: {"t": "\t", "n": "\n", "r": "\r"}.get(found[1], found[1]), "".join(strings))
