"""Reads any log that a table describes (see `tables`). A head (see `prefix`) may come before each record.

{"method":"GET","path":"/feed","status":200,"duration":150.25,"request":{"headers":{"User-Agent":["curl/8"]}}}
method=GET path="/feed" status=200 service=50ms time=2026-12-25 15:26:25 +0000 user_id=7
method=GET path=/a controller=A action=b status=500 error='IOError: any text, and line ends' duration=46.51
"""

import operator
import re
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import Any

import orjson
import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.logs import Producer, columns, have_words, prefix
from rubyperf_analysis.formats.logs.attempts import Attempts
from rubyperf_analysis.formats.logs.columns import EXCEPTION, FROM_WRAPPER
from rubyperf_analysis.formats.logs.keys import COUNTS, PER_SECOND, TEXTS, TIMES, Key, parse_keys
from rubyperf_analysis.formats.logs.tables import TABLES, Table
from rubyperf_analysis.kinds.requests.records import FIELD
from rubyperf_analysis.kinds.requests.tables import JOB
from rubyperf_analysis.source import wrappers
from rubyperf_analysis.source.reading import Lines, Reading

_LINE = pl.col("line")
_JSON = rf'{prefix.ANY_HEAD} *\{{ *"'
_PAIR = r"[[:word:].@-]+="
_RECORD = rf'{prefix.ANY_HEAD} *(?:\{{ *"|{_PAIR})'
_TORN_JSON = r'^[^"{]*\{ *"(?:.*[^} ,])?[ ,]*$'
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_AFTER_ERROR = r"' (?:allocations|duration)="
_ABSENT = ["", "-", "null", "nil"]
_UNITS_S = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "[uµ]s": 1e-6, "ns": 1e-9}
_NO_FIELD = Regex(r"[{\[].*|[0-9]+\.[0-9]+|[0-9.]+m?s")
"""A hash, a list or a measurement."""
_ONLY_IN_FULL = ("server", "upstream", "client", "user_agent")
_SAMPLED_RECORDS = 100
_DEEPEST_KEY = 5
_HOLDS_FIELDS = r"^(?:payload|named_tags|meta|ctx|context|custom|extra|fields)\."
"""Objects in which loggers put the application's own keys."""


def build_producer(table: Table) -> Producer:
    first_keys = [key.rpartition(".")[2] for key in next(iter(table.when), "").split("|")]
    return Producer(
        table.name,
        table.title,
        table.capture,
        table.stream,
        words=table.words or tuple(word for key in first_keys for word in (f'{key}":', f'{key}" :', f"{key}=")),
        recognises=partial(_are_ends, table),
        reader=partial(_Reader, table),
        cut="|".join(filter(None, (table.cut, None if table.line else _TORN_JSON))) or None,
        damaged=None if table.line else _TORN_JSON,
    )


def are_records(lines: pl.Series) -> pl.Series:
    """Which lines some table describes."""
    tables = (table for table, producer in zip(TABLES, PRODUCERS, strict=True) if producer.may_be_in(lines))
    return reduce(operator.or_, (_are_own(table, lines) for table in tables), lines.is_null())


def _has_key(keys: str, value: str) -> str:
    names = "|".join(re.escape(key) for key in keys.split("|"))
    leaves = "|".join(re.escape(key.rpartition(".")[2]) for key in keys.split("|"))
    return rf'"(?:{names}|{leaves})" ?: ?"?(?:{value})|(?:^| )(?:{names})="?(?:{value})'


def _are_own(table: Table, lines: pl.Series) -> pl.Series:
    """Each test sees only the lines that passed those before it, so another program's lines cost one test."""
    if table.line:
        return lines.str.contains(f'^[^"]*?(?:{table.line})')
    at = pl.int_range(lines.len(), eager=True, dtype=pl.UInt32)
    tests = [(_has_key(*each), True) for each in table.when.items()] + [(_RECORD, True)]
    for pattern, wanted in tests + [(_has_key(*each), False) for each in table.unless.items()]:
        if at.len():
            at = at.filter(lines.gather(at).str.contains(pattern) == wanted)
    return pl.repeat(False, lines.len(), eager=True).scatter(at, True)


def _are_ends(table: Table, lines: pl.Series) -> pl.Series:
    """A job runner that only starts up or waits is no log of jobs."""
    are_own = _are_own(table, lines)
    if not table.outcomes:
        return are_own
    names = "|".join(key.name for key in parse_keys(table.keys)["duration"])
    return are_own & lines.str.contains(r"elapsed=|[0-9] sec|COMPLETED|FAILED" if table.line else _has_key(names, ""))


class _Reader:
    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.reading = table, reading
        self.keys = parse_keys(table.keys)
        self.named = {key.name for keys in self.keys.values() for key in keys}
        self.has_extras = reading.full and (table.stream != "proxy" or table.name == "keys")
        self.extras: dict[str, str] = {}
        """From a key that the table does not name to its field."""
        self.attempts = Attempts(table.outcomes, echoes=table.echoes) if table.outcomes else None
        self.broken = pl.DataFrame()

    def take(self, lines: Lines, *, is_last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
        frame = self._join_broken_errors(lines.frame, is_last=is_last) if self.table.when else lines.frame
        is_own = _are_own(self.table, frame["line"])
        own = frame.filter(is_own)
        events = self._type_columns(self._read_texts(own))
        if self.attempts:
            return self.attempts.add_batch(events, is_last=is_last), frame.filter(~is_own)
        # A proxy may give no time where it answered by itself, as Heroku's router does with no dyno running.
        is_sound = pl.col("request_s").is_not_null() | (pl.col("status").is_not_null() & (self.table.stream == "proxy"))
        sound = events.filter(is_sound, pl.coalesce(pl.selectors.by_name("uri", "action", require_all=False)) != "")
        if sound.height < own.height:
            self.reading.skip(own.join(sound, on="number", how="anti"))
        return sound, frame.filter(~is_own)

    def _join_broken_errors(self, lines: pl.DataFrame, *, is_last: bool) -> pl.DataFrame:
        """lograge escapes nothing, so an error's line ends push the keys after it to a later line."""
        if self.broken.is_empty() and not lines["line"].str.contains(" error='", literal=True).any():
            return lines
        lines = pl.concat([self.broken, lines], how="diagonal")
        opens = _LINE.str.contains(r" action=.* error='") & ~_LINE.str.contains(r" duration=[0-9]")
        closes = _LINE.str.contains(_AFTER_ERROR) & ~_LINE.str.contains(" action=", literal=True)
        halves = lines.filter(opens | closes)
        self.broken = halves.tail(0 if is_last else 1).filter(opens)
        mended = halves.with_columns(line=pl.when(opens & closes.shift(-1)).then(_LINE + _LINE.shift(-1)))
        self.reading.skip(halves.filter(opens, ~closes.shift(-1).fill_null(not is_last)))
        return pl.concat([lines.filter(~opens, ~closes), mended.drop_nulls("line")]).sort("number")

    def _read_texts(self, lines: pl.DataFrame) -> pl.DataFrame:
        """`number`, `head`, what the wrapper says, and a column `key.NAME` for each key that the lines may have."""
        kept = ("number", FROM_WRAPPER)
        if self.table.line:
            groups = _LINE.str.extract_groups(f'^(?P<head>[^"]*?)(?:{self.table.line})')
            found = lines.select(*kept, groups.struct.unnest().name.prefix("key."))
            return found.rename({"key.head": "head"})
        in_json = lines["line"].str.contains(_JSON)
        parts = []
        if in_json.any():
            halves = _LINE.str.splitn('{"' if lines["line"].str.contains('{"', literal=True).all() else "{", 2).struct
            records = lines.filter(in_json).select(*kept, "line", head=halves[0])
            texts = records.select(_LINE.str.strip_prefix(prefix.HEAD).str.strip_chars_end(" ,"))["line"]
            parts.append(records.drop("line").hstack(self._read_json(texts)))
        if not in_json.all() or not parts:
            records = lines.filter(~in_json)
            head = _LINE.str.extract(rf"^(?:{prefix.TAG}|[^=\[])*", 0)
            parts.append(records.select(*kept, head=head).hstack(self._read_pairs(records["line"])))
        return pl.concat(parts, how="diagonal").sort("number")

    def _choose_keys(self, seen: Iterable[str]) -> list[str]:
        for key in seen if self.has_extras else ():
            own_name = re.sub(_HOLDS_FIELDS, "", key)
            is_free = key not in self.named and "." not in own_name and len(self.extras) < columns.MOST_FIELDS
            if is_free and (name := columns.name_field(own_name)):
                self.extras[key] = name
        named = (key.name for column, keys in self.keys.items() if self._uses(column) for key in keys)
        return list(dict.fromkeys((*named, *self.extras)))

    def _uses(self, column: str) -> bool:
        is_costly = column in _ONLY_IN_FULL or column.startswith(FIELD)
        return column not in ("ignore", "stream") and (self.reading.full or not is_costly)

    def _read_pairs(self, lines: pl.Series) -> list[pl.Series]:
        plain = " " + lines
        # An error's text may hold quotes and pairs. Only its class is kept.
        for rest in (r".*'( (?:allocations|duration)=)", rf".*?(?:'( {_PAIR})|$)"):
            plain = plain.str.replace(rf" error='({EXCEPTION})?{rest}", " error=$1$2")
        sample = _sample_lines(plain, "=").str.extract_all(rf" {_PAIR}(?:{_QUOTED}|[^ ]*)").explode().drop_nulls()
        pairs = (pair[1:].partition("=") for pair in sample.unique(maintain_order=True))
        seen = {key: value for key, _, value in pairs}
        wanted = self._choose_keys(key for key, value in seen.items() if not _NO_FIELD.fullmatch(value))
        rare = _find_rare_keys(plain, {key: f" {key}=" for key in wanted if key not in seen})
        present = [key for key in wanted if key in seen or key in rare]
        spaced = {key.name for column in ("time", "start", "user_agent") for key in self.keys.get(column, ())}
        values = (_extract_value(key, has_spaces=key in spaced or key in self.extras) for key in present)
        return plain.to_frame("line").select(values).get_columns()

    def _read_json(self, texts: pl.Series) -> list[pl.Series]:
        sampled = [leaf for text in _sample_lines(texts, '":') for leaf in _list_leaves(_parse_json(text))]
        found = {".".join(path): (path, value) for path, value in sampled if value is not None}
        wanted = self._choose_keys({".".join(path): None for path, value in sampled if isinstance(value, str | int)})
        # A key that the sample lacks may still be in a few records, as an error's is.
        absent = (key for key in wanted if key not in found and not any(each.startswith(f"{key}.") for each in found))
        rare = _find_rare_keys(texts, {key: f'{key.rpartition(".")[2]}":' for key in absent})
        found |= {key: (tuple(key.split(".")), "") for key in rare if key.partition(".")[0] not in found}
        leaves = {key: found[key] for key in wanted if key in found}
        try:
            decoded = texts.str.json_decode(_build_struct(leaves.values())).to_frame("record")
        except pl.exceptions.ComputeError:
            # One damaged line, or one value of another type, fails the whole batch. Python is five times slower.
            records = [{".".join(path): value for path, value in _list_leaves(_parse_json(text))} for text in texts]
            return [
                pl.Series(f"key.{key}", [_format_leaf(each.get(key)) for each in records], pl.String) for key in wanted
            ]
        return decoded.select(_select_leaf(*leaf).alias(f"key.{key}") for key, leaf in leaves.items()).get_columns()

    def _type_columns(self, texts: pl.DataFrame) -> pl.DataFrame:
        def present(column: str) -> list[Key]:
            keys = self.keys.get(column, ()) if self._uses(column) else ()
            return [key for key in keys if f"key.{key.name}" in texts.columns]

        def text(*keys: Key) -> pl.Expr:
            values = (pl.col(f"key.{key.name}").replace(_ABSENT, None) for key in keys)
            return pl.coalesce(*values, pl.lit(None, pl.String))

        always = ("duration", "status", "path", "pid", "request_id", *(TEXTS if self.attempts else ()))
        used = [column for column in dict.fromkeys((*self.keys, *always)) if present(column) or column in always]
        values: dict[str, pl.Expr] = {}
        for column in used:
            keys = present(column)
            if column in TIMES:
                times = (pl.lit(_parse_seconds(texts[f"key.{key.name}"], key.unit)) for key in keys)
                values[TIMES[column]] = pl.coalesce(*times, pl.lit(None, pl.Float64))
            elif column in COUNTS:
                values[column] = columns.parse_count(text(*keys))
            elif column not in ("time", "start"):
                values[TEXTS.get(column, column)] = text(*keys)
        values |= {name: text(Key(key)) for key, name in self.extras.items() if f"key.{key}" in texts.columns}
        starts = present("start")
        clocks = (_convert_to_iso(text(key), texts[f"key.{key.name}"]) for key in starts or present("time"))
        events = texts.select("number", "head", FROM_WRAPPER, **values, clock=columns.choose_clock(texts, *clocks))
        stamp = pl.col("stamp")
        near_us = prefix.parse_local_us(stamp) - prefix.parse_offset_us(stamp) if "stamp" in events.columns else None
        events = columns.add_time(events, self.reading, near_us)
        if starts:
            events = events.with_columns(pl.col("time") + pl.duration(microseconds=pl.col("request_s") * 1e6))
        return self._name_events(self._tidy_events(events))

    def _tidy_events(self, events: pl.DataFrame) -> pl.DataFrame:
        status = pl.col("status")
        tidy = {
            # lograge gives 0 for a `throw` out of the controller, and HAProxy -1 where the client left.
            "status": pl.when(status.is_between(100, 999)).then(status).cast(pl.Int16),
            **{each.name: pl.col(each.name).fill_null(each) for each in prefix.read_identities(events["head"])},
            "error": pl.col("error").str.extract(rf'^[\["#<]*({EXCEPTION})(?:[:",>]| \(|$)'),
            # The first of X-Forwarded-For, without a port.
            "client": pl.col("client").str.replace(r",.*", "").str.replace(r"^(?:([0-9.]+)|\[(.*)\]):[0-9]+$", "$1$2"),
            "retries": pl.when(pl.col("upstream").is_not_null() if "upstream" in events.columns else True)
            .then(pl.col("retries"))
            .cast(pl.Int16, strict=False),
            "bytes": pl.col("bytes").fill_null(0),
        }
        events = events.with_columns(value.alias(name) for name, value in tidy.items() if name in events.columns)
        if self.has_extras and not self.table.line:
            events = columns.fill_columns(
                events, {each.name: pl.lit(each) for each in columns.read_tags(events["head"])}
            )
        return columns.split_host_field(events.drop("head"))

    def _name_events(self, events: pl.DataFrame) -> pl.DataFrame:
        if self.table.stream == "jobs":
            events = columns.fill_columns(events, {"job": pl.lit(None, pl.String)})
            failed = pl.col("error").is_not_null() if "error" in events.columns else pl.lit(None, pl.Boolean)
            named = events.with_columns(method=pl.lit(JOB), action="job", failed=failed)
            return named.drop("job", "controller", "uri", "request_id", strict=False)
        if {"controller", "action"} <= {*events.columns}:
            events = events.with_columns(action=pl.col("controller") + "#" + pl.col("action").fill_null(""))
        if "action" in events.columns:
            # The status that a `throw` leaves out is no reason to doubt the count of errors.
            events = columns.fill_columns(
                events, {"method": pl.lit(None, pl.String), "failed": pl.lit(None, pl.Boolean)}
            )
        return events.drop("controller", "outcome", "job_id", strict=False)


def _sample_lines(lines: pl.Series, mark_of_key: str) -> pl.Series:
    """Lines from all over the batch, and one with each number of keys."""
    counts = lines.str.count_matches(mark_of_key, literal=True)
    spread = lines.gather_every(lines.len() // _SAMPLED_RECORDS + 1)
    return pl.concat([spread, lines.filter(counts.is_first_distinct()).head(_SAMPLED_RECORDS)])


def _find_rare_keys(lines: pl.Series, words_by_key: dict[str, str]) -> list[str]:
    """Those that any line has, found in one pass."""
    found = lines.filter(have_words(lines, words_by_key.values())) if words_by_key else lines
    return [key for key, word in words_by_key.items() if found.str.contains(word, literal=True).any()]


def _extract_value(key: str, *, has_spaces: bool) -> pl.Expr:
    """A value without quotes may still hold spaces, and then ends before the next key."""
    bare = r"[^ ]*(?: [^ =]*)*(?: [^ =]*=|$)" if has_spaces else "[^ ]*"
    value = _LINE.str.extract(rf" {re.escape(key)}=(?:{_QUOTED}|{bare})", 0).str.slice(len(key) + 2)
    return (value.str.replace(r" [^ =]*=$", "") if has_spaces else value).str.strip_chars('"').alias(f"key.{key}")


def _parse_json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}


def _list_leaves(record: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield (*path, key), value
        elif len(path) < _DEEPEST_KEY:
            yield from _list_leaves(value, (*path, key))


def _format_leaf(value: Any) -> str | None:
    """Of a list, such as a header's values or an exception's class and message, the first stands for it."""
    value = next(iter(value), None) if isinstance(value, list) else value
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _build_struct(leaves: Iterable[tuple[tuple[str, ...], Any]]) -> pl.Struct:
    fields: dict[str, Any] = {}
    inner: dict[str, list[tuple[tuple[str, ...], Any]]] = {}
    for (name, *below), value in leaves:
        if below:
            inner.setdefault(name, []).append((tuple(below), value))
        else:
            fields[name] = pl.List(pl.String) if isinstance(value, list) else pl.String
    return pl.Struct(fields | {name: _build_struct(below) for name, below in inner.items()})


def _select_leaf(path: tuple[str, ...], value: Any) -> pl.Expr:
    leaf = pl.col("record")
    for name in path:
        leaf = leaf.struct.field(name)
    return leaf.list.first() if isinstance(value, list) else leaf


def _parse_seconds(texts: pl.Series, unit: str) -> pl.Series:
    """A value may name its own unit, as `50ms`, `1.2s` and `1m 5s` do."""
    text = pl.first()
    plain = texts.str.strip_suffix(unit).to_frame().select(columns.parse_seconds(text, PER_SECOND[unit])).to_series()
    if plain.count() == texts.count():
        return plain
    parts = (
        text.str.extract(rf"([0-9.]+){name}(?:[^a-z]|$)").cast(pl.Float64, strict=False) * s
        for name, s in _UNITS_S.items()
    )
    is_spelt = text.str.contains(rf"^(?:[0-9.]+(?:{'|'.join(_UNITS_S)}) ?)+$")
    return plain.fill_null(
        texts.to_frame().select(pl.when(is_spelt).then(columns.parse_seconds(pl.sum_horizontal(parts), 1))).to_series()
    )


def _convert_to_iso(text: pl.Expr, values: pl.Series) -> pl.Expr:
    """A clock in ISO 8601, from one that counts from 1970 or is written as in an access log."""
    sample = values.drop_nulls().head(1).str.join("")[0]
    if counted := re.fullmatch(r"([0-9]{10}(?:[0-9]{3})*)(?:\.[0-9]+)?", sample):
        microseconds = text.cast(pl.Float64, strict=False) * 10.0 ** (16 - len(counted[1]))
        instant = pl.when(microseconds.is_between(0, 1e16)).then(microseconds.round()).cast(pl.Int64)
        return instant.cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ")
    if re.match(r"[0-9]{2}/[A-Z]", sample):
        return wrappers.number_months(text).str.replace(r"^([0-9]+)/([0-9]+)/([0-9]+):", "$3-$2-${1}T")
    return text


PRODUCERS = tuple(map(build_producer, TABLES))
