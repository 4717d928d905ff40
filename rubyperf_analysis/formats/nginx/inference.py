"""Guesses a layout from one line, by its labels and by the shapes of its values. Besides JSON and LTSV, it takes:

rt=0.500s urt="0.300, 0.008"                    labels with =, and a list after a retry
request_time: 0.500, upstream_time: 0.490       with colons and commas
request_time 0.500 upstream_response_time 0.490 with nothing but a space
1709287200.123"/a"200"0.000"-"-                 one character, here a quote, between all values
"""

import re
from dataclasses import dataclass, replace
from functools import cache

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.nginx.layout import BARE, QUOTED, Field, Layout, build_layout
from rubyperf_analysis.formats.nginx.variables import (
    is_known_label,
    is_vague_duration,
    make_identifier,
    name_by_shape,
    name_variable,
    recognise_clock,
)

_LABEL = Regex(r"([A-Za-z_@][\w.@-]*)(=|: ?| = | )")
_UNIT = r"(?P<unit> ?(?:sec|[mu]?s))?"
_ITEM = r'(?:[\d\[-]|unix:)[^ "\t,;]*'
_TIMES = r"(?:\d+\.\d+|-)(?:(?:, | : )(?:\d+\.\d+|-))*|\d+(?= ?[mu]s)"
_CLOCK = r"\d\d/\w{3}/\d{4}:[\d:]{8} [+-]\d{4}|\d{4}-\d\d-\d\d \d\d:[\d:.]+"
_FEWEST_DELIMITERS = 3

CANDIDATE = r'\] "|\t[^\t:]+:|^\{.*\}$|status\w*=|code=|(?:^|[\s"|=:])/.*\d{3}|\d{3}.*[\s"|=:]/'
"""What every line that `infer_layout` accepts holds; it spares Python the rest."""

_COMBINED = Regex(
    rf'(?P<head>[^"\t]*?) \[(?P<time>\d[^\[\]"]{{18,34}})\] "{QUOTED}" \d{{3}} (?:\d+|-)(?= |$)'
    rf'(?P<agent> "{QUOTED}" "{QUOTED}")?'
)
_REQUEST_LINE = Regex(r'"[A-Z]+ [^ "]+ HTTP/')
_JSON_BARE = r'\[[^\]]*\]|(?:[^"{}\[,]|, *[^" ])*'
_JSON_TOKEN = Regex(
    rf'\s*(?:(?P<close>\}})|,?\s*"(?P<key>{QUOTED})"\s*:\s*(?:(?P<open>\{{)|"(?P<quoted>{QUOTED})"|(?P<bare>{_JSON_BARE})))'
)
_LTSV_FIELD = Regex(r"([\w.@-]+):(.*)")
_INGRESS = Regex(rf" \d+ \d+\.\d{{3}} \[[^\]]*\]( \[[^\]]*\])?(?: {BARE}){{4}}")
_INGRESS_TAIL = "request_length request_time proxy_upstream_name proxy_alternative_upstream_name upstream_addr upstream_response_length upstream_response_time upstream_status req_id"  # noqa: E501


@dataclass(frozen=True)
class Token:
    before: str
    value: str
    after: str
    pattern: str
    """What any value in this place matches."""
    label: str | None
    unit: str


def _find_delimiter(line: str) -> str:
    """The one character that stands between all values, or a space."""
    outside = re.sub(f'"{QUOTED}"', "", line)
    if '"' in outside and line.count('"') >= _FEWEST_DELIMITERS and '" ' not in line:
        return '"'
    return next((each for each in "\t|" if outside.count(each) >= _FEWEST_DELIMITERS), " ")


@cache
def _compile_grammar(delimiter: str) -> tuple[re.Pattern[str], re.Pattern[str], dict[str, str]]:
    """The gap between values, a value, and the pattern of each shape of value."""
    if delimiter == " ":
        gap, end, bare = r"[ \t,;|]*", r'(?=[ \t,;|"]|$)', rf'[^ "\t]*[^ "\t,;](?:(?:, | : ){_ITEM})*|'
        word = BARE
    else:
        mark = re.escape(delimiter)
        gap, end, bare = f" *{mark} *|", f"(?= *{mark}|$)", f"[^{mark}]*?(?= *{mark}|$)"
        word = '[^"]*' if delimiter == '"' else r"[^\t]*" if delimiter == "\t" else r"[^|]*?"
    quoted = "" if delimiter == '"' else f'"(?P<quoted>{QUOTED})"|'
    value = (
        rf'{quoted}\[(?P<boxed>[^\]"]*)\](?!:\d)|(?P<clock>{_CLOCK}){end}|(?P<times>{_TIMES}){_UNIT}{end}'
        rf"|(?P<bare>{bare})"
    )
    patterns = {"quoted": QUOTED, "boxed": r'[^\]"]*', "clock": _CLOCK, "times": word, "bare": word}
    return re.compile(gap), re.compile(value), patterns


def _split_tokens(line: str, start: int, delimiter: str) -> list[Token] | None:
    gaps, values, patterns = _compile_grammar(delimiter)
    tokens: list[Token] = []
    position = start
    while position < len(line):
        at = gap.end() if (gap := gaps.match(line, position)) else position
        if at == len(line) and tokens and delimiter == " ":
            return [*tokens[:-1], replace(tokens[-1], after=tokens[-1].after + line[position:])]
        label = _match_label(line, at)
        found = values.match(line, label.end() if label else at)
        if not found or found.end() == position or len(tokens) > limits.LOG_FIELDS:
            return None
        shape = next(name for name in patterns if found.groupdict().get(name) is not None)
        before, after = line[position : found.start(shape)], line[found.end(shape) : found.end()]
        unit = (found["unit"] or "").strip()
        tokens.append(Token(before, found[shape], after, patterns[shape], label[1] if label else None, unit))
        position = found.end()
    return tokens


def _match_label(line: str, at: int) -> re.Match[str] | None:
    """Only `=` is sure. A colon is also in `unix:/run/puma.sock`, and a space after any word."""
    found = _LABEL.match(line, at)
    if not found or "=" in found[2]:
        return found
    is_timing = "time" in found[1].lower() or found[1] in ("rt", "urt")
    if found[2] == " ":
        is_label = is_known_label(found[1]) and (is_timing or found[1] == "status")
        return found if is_label and re.match(r'"?[\d-]', line[found.end() :]) else None
    return found if is_timing or found[2] == ": " or is_known_label(found[1]) else None


@dataclass(frozen=True)
class _Seen:
    field: Field
    value: str


_Parts = list[str | _Seen]


def infer_layout(line: str) -> Layout | None:
    """Return the layout of a line that records a request."""
    parts = (
        _parse_json(line)
        if line.startswith("{")
        else _parse_combined(line) or _parse_ltsv(line) or _parse_by_shape(line)
    )
    if not parts or len(parts) > 3 * limits.LOG_FIELDS:
        return None
    seen = {part.field.name: part.value for part in reversed(parts) if isinstance(part, _Seen)}
    timed = seen.keys() & {"request_time", "request_time_ms", "request_time_us"}
    if not seen.keys() & {"request", "request_uri", "uri"}:
        return None
    if not (
        re.fullmatch(r"\d{1,3}", seen["status"]) if "status" in seen else timed or "upstream_response_time" in seen
    ):
        return None
    vague = None if timed else next((name for name, value in seen.items() if is_vague_duration(name, value)), None)
    fields = [
        part
        if isinstance(part, str)
        else Field("request_time", part.field.pattern)
        if part.field.name == vague
        else part.field
        for part in parts
    ]
    guesses = (
        (f"Took the field `{vague}` for $request_time, in seconds. If it is not, pass --log-format.",) if vague else ()
    )
    return build_layout(fields, json=line.startswith("{"), guesses=guesses)


def _parse_combined(line: str) -> _Parts | None:
    found = _COMBINED.match(line)
    if not found or not (clock := recognise_clock(found["time"])) or '] "' in line[found.end() :].partition("=")[0]:
        return None
    parts: _Parts = [
        *(_Seen(Field("client_and_user", r'[^"\t]*?'), ""), " [", _Seen(Field(clock, r'[^\[\]"]+'), ""), '] "'),
        *(_Seen(Field("request", QUOTED), ""), '" ', _Seen(Field("status", r"\d{3}"), "200"), " "),
        _Seen(Field("body_bytes_sent", r"\d+|-"), ""),
    ]
    if found["agent"]:
        parts += [
            ' "',
            _Seen(Field("http_referer", QUOTED), ""),
            '" "',
            _Seen(Field("http_user_agent", QUOTED), ""),
            '"',
        ]
    names = []
    if ingress := _INGRESS.match(line, found.end()):
        names = [name for name in _INGRESS_TAIL.split() if ingress[1] or "alternative" not in name]
    tail = _split_tokens(line, found.end(), " ")
    return None if tail is None else parts + _name_tokens(tail, dict(enumerate(names)), has_agent=True)


def _parse_by_shape(line: str) -> _Parts | None:
    if len(_REQUEST_LINE.findall(line)) > 1:  # two lines, torn into one
        return None
    tokens = _split_tokens(line, 0, _find_delimiter(line)) or []
    labelled = {name_variable([token.label], token.value) for token in tokens if token.label}
    names = name_by_shape([None if token.label else token.value for token in tokens], labelled)
    # A path and a number could be in any text, such as a traced call. A log has a time too, and no parentheses.
    if "request_uri" in names.values() and (
        not any(recognise_clock(token.value) for token in tokens)
        or any("(" in token.value for token in tokens if token.pattern == BARE and "/" not in token.value)
    ):
        return None
    return _name_tokens(tokens, names, has_agent=False)


def _name_tokens(tokens: list[Token], names: dict[int, str], *, has_agent: bool) -> _Parts:
    """`names` are for the tokens without a label, by position."""
    parts: _Parts = []
    for place, token in enumerate(tokens):
        if token.label == "ua" and has_agent:
            field = Field("upstream_addr", token.pattern)
        elif token.label:
            unit = f"_{token.unit}" if token.unit in ("ms", "us") else ""
            field = Field(name_variable([token.label + unit], token.value), token.pattern)
        elif name := names.get(place) or recognise_clock(token.value):
            field = Field(name, token.pattern)
        else:
            field = Field(f"field_{place + 1}", token.pattern, unlabelled=token.unit not in ("ms", "us"))
        parts += [token.before, _Seen(field, token.value), token.after]
    return parts


def _parse_ltsv(line: str) -> _Parts | None:
    fields = [_LTSV_FIELD.fullmatch(field) for field in line.split("\t")]
    if len(fields) < 2 or not all(fields) or len({field[1] for field in fields if field}) < len(fields):
        return None
    parts: _Parts = []
    for label, value in (field.groups() for field in fields if field):
        boxed = value.startswith("[") and bool(recognise_clock(value[1:-1]))
        value = value[1:-1] if boxed else value
        field = Field(name_variable([label], value), r"[^\t]*")
        opening, closing = ("[", "]") if boxed else ("", "")
        parts += [("\t" if parts else "") + f"{label}:{opening}", _Seen(field, value), closing]
    return parts


def _parse_json(line: str) -> _Parts | None:
    """Not a JSON parser, because nginx writes `\\x22`, `:,` and bare lists, which no parser takes."""
    parts: _Parts = []
    path: list[str] = []
    position, done = 1, 0
    while token := _JSON_TOKEN.match(line, position):
        position = token.end()
        if token["open"]:
            path.append(make_identifier(token["key"]))
        elif token["close"] and path:
            path.pop()
        elif token["close"]:
            return [*parts, line[done:]] if line[position:] in ("", ",") else None
        else:
            shape = token.lastgroup or "bare"
            field = Field(
                name_variable([*path, token["key"]], token[shape]), QUOTED if shape == "quoted" else _JSON_BARE
            )
            parts += [line[done : token.start(shape)], _Seen(field, token[shape])]
            done = token.end(shape)
        if len(path) > limits.NESTING or len(parts) > 2 * limits.LOG_FIELDS:
            break
    return None
