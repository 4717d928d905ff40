"""Turns whole lines of a raw trace into calls. A call counts when it returns, as the tracers' own tables have it."""

import re

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.tracers import syntax
from rubyperf_analysis.formats.tracers.syntax import LINE, SUSPENDED, Dialect
from rubyperf_analysis.kinds.base import conform, sum_known
from rubyperf_analysis.kinds.calls import MARKS

_ESCAPE = Regex(rb"\\(?:([0-3]?[0-7]{1,2})|x([0-9a-f]{2})|(.))")
_CONTROLS = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"v": b"\v", b"f": b"\f"}
_FROM_FIRST_HALF = ("path", *MARKS, "is_system", "time", "clock_s")

_SECOND_NS = 10**9
_DAY_NS = 86_400 * _SECOND_NS
_EPOCH_DIGITS = (9, 10)


class Parser:
    def __init__(self, dialect: Dialect, *, full: bool) -> None:
        self._dialect, self._full = dialect, full
        self._waiting: list[pl.DataFrame] = []
        """First halves whose call had not resumed by the end of the last batch."""

    def parse(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each call, or for each set of like calls if the events themselves are not wanted.

        A line that stands for several calls has their number in `calls`, and their time in `total_ns`.
        """
        lines = lines.with_columns(suspended=LINE.str.ends_with(SUSPENDED))
        if not self._full and lines["suspended"].any():
            lines = lines.filter(~pl.col("suspended") | LINE.str.contains(syntax.HAS_DETAILS))
        callee = lines.select(self._dialect.callee(lines["line"])).to_series()
        name = callee.str.strip_suffix("(").str.strip_suffix(" resumed>")
        lines = self._dialect.details(lines.with_columns(name=name, resumed=callee.str.ends_with(">")))
        returned = self._add_first_halves(
            lines.filter(~pl.col("suspended")), lines.filter("suspended", ~pl.col("resumed"))
        )
        if "is_system" in returned.columns:
            marked = pl.when("is_system").then("SYS_" + pl.col("name")).otherwise("name")
            returned = returned.with_columns(name=marked).drop("is_system")
        returned = returned.with_columns(ns=_parse_duration_ns(returned["line"]))
        errno = self._dialect.errno(returned["line"]) if self._dialect.errno else pl.lit(None, pl.String)
        returned = returned.with_columns(errno=errno)
        calls = self._list_events(returned) if self._full else _count_like_calls(returned)
        failed = pl.col("errno").is_not_null()
        if self._dialect.errno:
            calls = calls.with_columns(errors=pl.col("calls") * failed)
        if "threads" in calls.columns:
            calls = calls.with_columns(pl.col("threads") * ~failed)
        return _unescape_paths(calls).with_columns(pl.col("name").replace("", syntax.NAMELESS))

    def _list_events(self, returned: pl.DataFrame) -> pl.DataFrame:
        # Arguments can hold `) = `, so the last one counts.
        result = LINE.str.replace(syntax.DURATION + "$", "").str.extract(rf"^.*\) += ({self._dialect.result})$")
        result = result.replace(syntax.CUT, None)
        thread = LINE.str.extract(rf"^[ \t]*({syntax.THREAD})").str.extract("[0-9]+", 0).cast(pl.Int64)
        return returned.with_columns(calls=pl.lit(1, pl.Int64), tid=thread, result=result).drop("line")

    def _add_first_halves(self, returned: pl.DataFrame, entries: pl.DataFrame) -> pl.DataFrame:
        """Give the second half of each split call what only its first half shows."""
        carried = [name for name in _FROM_FIRST_HALF if name in returned.columns]
        if not self._full:
            entries = entries.filter(pl.any_horizontal(pl.col(carried).is_not_null()))
        entries = pl.concat([*self._waiting, _select_halves(entries, carried)], how="diagonal")
        if entries.is_empty():
            return returned
        awaited = pl.col("name").is_in(entries["name"].unique().implode())
        resumed = _select_halves(returned.with_row_index("row").filter("resumed", awaited), [*carried, "row"])
        by_name = pl.col("name").hash()
        by_thread = by_name ^ pl.col("thread").fill_null(0)
        paired, left = _pair_halves(pl.concat([entries, resumed], how="diagonal"), carried, by_thread)
        # On standard error a lone thread has no prefix, so a call can gain or lose one midway.
        late, left = _pair_halves(
            left, carried, by_name, pl.col("thread").is_null() | pl.col("thread").shift().is_null()
        )
        waiting = left.filter("suspended").drop("row").sort("number")
        self._waiting = [waiting.unique(["thread", "name"], keep="last", maintain_order=True).tail(limits.OPEN_CALLS)]
        paired = pl.concat([paired, late])
        source = pl.repeat(None, returned.height, dtype=pl.UInt32, eager=True)
        source = source.scatter(paired["row"], pl.int_range(paired.height, dtype=pl.UInt32, eager=True))
        return returned.with_columns(pl.coalesce(paired[name].gather(source), name) for name in carried)


def _select_halves(lines: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    prefix = lines["line"].str.extract(syntax.THREAD_ID, 0)
    thread = pl.when(prefix.is_not_null()).then(prefix.hash())
    return lines.select("number", "name", "suspended", *columns, thread=thread)


def _pair_halves(
    halves: pl.DataFrame, carried: list[str], key: pl.Expr, *conditions: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Pair each second half with the first half just before it under the same key. Also return the unpaired."""
    ordered = halves.with_columns(key=key).sort("key", "number")
    follows = pl.col("suspended").shift() & ~pl.col("suspended") & (pl.col("key") == pl.col("key").shift())
    closes = ordered.select(pl.all_horizontal(follows, *conditions).fill_null(False)).to_series()
    opens = closes.shift(-1, fill_value=False)
    paired = ordered.select(carried).filter(opens).with_columns(ordered["row"].filter(closes))
    return paired, ordered.filter(~(opens | closes)).drop("key")


def _parse_duration_ns(lines: pl.Series) -> pl.Series:
    # Nearly every duration has one width, and slicing is several times faster than matching.
    usual = lines.str.tail(10).str.strip_prefix("<").str.strip_suffix(">")
    seconds = usual.cast(pl.Float64, strict=False).set((usual.str.len_bytes() != 8), None)
    if seconds.has_nulls():
        others = (seconds.is_null() & lines.str.ends_with(">")).arg_true()
        text = lines.gather(others).str.extract(syntax.DURATION + "$", 0).str.strip_chars(" <>")
        seconds = seconds.scatter(others, text.cast(pl.Float64, strict=False))
    return (seconds * 1e9).round().cast(pl.Int64, strict=False)


def _count_like_calls(returned: pl.DataFrame) -> pl.DataFrame:
    lines = conform(returned, {"calls": pl.Int64, "total_ns": pl.Int64})
    calls, ns = pl.col("calls").fill_null(1), pl.when(pl.col("ns").is_not_null()).then(pl.coalesce("total_ns", "ns"))
    marks = [pl.col(name) * calls for name in MARKS if name in lines.columns]
    keys = ["name", "errno", "path"]
    if "peer" in lines.columns:
        # Each long wait keeps its own row, so that the longest can be told.
        lines = lines.with_columns(wait=pl.when(pl.col("peer").is_not_null()).then("number"))
        keys += ["peer", "wait"]
    weighed = lines.select(*keys, *marks, calls=calls, ns=ns)
    return weighed.group_by(keys).agg(pl.exclude("ns").sum(), sum_known("ns"))


def _unescape_paths(calls: pl.DataFrame) -> pl.DataFrame:
    """Undo C's escapes, in which the tracers write every byte outside ASCII."""
    escaped = calls["path"].filter(calls["path"].str.contains("\\", literal=True)).unique()
    if escaped.is_empty():
        return calls
    plain = [_ESCAPE.sub(_unescape_byte, path.encode()).decode(errors="backslashreplace") for path in escaped]
    return calls.with_columns(pl.col("path").replace(escaped, plain))


def _unescape_byte(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = escape.groups()
    if letter:
        return _CONTROLS.get(letter, letter)
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])


class Clock:
    """Reads the time before a line: of day (-t, -tt), since the epoch (-ttt), or since the line before (-r).

    It follows the lines in order, since gaps add up and a time of day starts again at midnight.
    """

    def __init__(self) -> None:
        self._gaps_ns = 0
        self._days = 0
        self._last_ns: int | None = None

    def read_stamps(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Return `number`, `time`, `clock_s` and `is_of_day` for each line that has a time."""
        text = LINE.str.extract(rf"^[ \t]*(?:{syntax.THREAD}[ \t]*)?({syntax.TIME})[ \t]")
        parts = text.str.extract_groups(r"^(?:(?<h>\d+):(?<m>\d+):)?(?<s>\d{1,10})(?:\.(?<fraction>\d{1,9})\d*)?$")
        stamps = lines.select("number", parts).unnest("line").drop_nulls("s")
        hours, minutes, seconds = (pl.col(name).cast(pl.Int64).fill_null(0) for name in "hms")
        fraction = pl.col("fraction").fill_null("").str.pad_end(9, "0").cast(pl.Int64)
        ns = (hours * 3600 + minutes * 60 + seconds) * _SECOND_NS + fraction
        is_epoch = pl.col("s").str.len_bytes().is_in(_EPOCH_DIGITS)
        stamps = stamps.select(
            "number",
            epoch=pl.when(is_epoch).then(ns),
            of_day=pl.when(is_epoch | pl.col("h").is_not_null()).then(ns % _DAY_NS),
            gap=pl.when(~is_epoch & pl.col("h").is_null()).then(ns),
        )
        of_day = pl.col("of_day")
        before = of_day.forward_fill().shift().fill_null(pl.lit(self._last_ns, pl.Int64))
        days = (before - of_day > _DAY_NS // 2).fill_null(False).cum_sum().cast(pl.Int64) + self._days
        stamps = stamps.with_columns(days=days, gaps=pl.col("gap").cum_sum() + self._gaps_ns)
        self._gaps_ns += int(stamps["gap"].sum())
        if stamps["of_day"].count():
            self._days, self._last_ns = stamps["days"][-1], stamps["of_day"].drop_nulls()[-1]
        return stamps.select(
            "number",
            time=pl.col("epoch").cast(pl.Datetime("ns", "UTC")),
            clock_s=(pl.coalesce(of_day + pl.col("days") * _DAY_NS, "gaps") / 1e9).round(9),
            is_of_day=of_day.is_not_null(),
        )
