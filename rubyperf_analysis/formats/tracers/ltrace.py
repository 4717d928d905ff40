"""ltrace: `ltrace -f -c -o FILE ruby app.rb` for a table, `ltrace -f -tt -T -o FILE ruby app.rb` for a raw trace.

    libruby-3.1.so.3.1->getenv("TZ")                 = nil          -e: the caller comes first
    mktime@libc.so.6(0x7fff8b94b510, 0 <unfinished ...>             -x: the owner comes last
    SYS_access("/etc/ld.so.preload", 04)             = -2           -S: a system call
    access@SYS("/etc/ld.so.preload", 04)             = -2           the same from 0.7.9 on, and named alike here
    <... mktime resumed> )                           = 0x5c2aad80   nesting splits a call even in one thread

A result does not tell whether a function failed, so errors are unknown.
"""

from functools import partial

import polars as pl

from rubyperf_analysis.formats.base import Format
from rubyperf_analysis.formats.tracers.detection import sniff_tracer
from rubyperf_analysis.formats.tracers.reader import read_tracer
from rubyperf_analysis.formats.tracers.syntax import LINE, PREFIX, STRING, Dialect, extract_first_string

_LIBRARY = r"[A-Za-z0-9_.+-]+"
_NAME = r"[A-Za-z_](?:[A-Za-z0-9_.$]|::~?)*"
# ltrace does not escape the quotes within a string.
_RESULT = r"""-?[0-9][0-9a-fx.+-]*|-?(?:nan|inf)|<void>|".*"(?:\.\.\.)?|'.+'|\{.*\}|\[.*\]|<[^ ]*>|[A-Za-z_]+"""
_TAKES_A_PATH = (
    r"^(?:SYS_|__)?(?:(?:f|fre|dl)?open(?:at|dir)?(?:64)?(?:_2)?|l?x?stat(?:64|x|fs)?|(?:new)?fx?statat(?:64)?"
    r"|[ef]?access(?:at)?|readlink(?:at)?|realpath|unlink|mkdir|rmdir|chdir|rename|exec[lv]p?e?)$"
)


def _extract_callee(_: pl.Series) -> pl.Expr:
    called = LINE.str.extract(rf"{PREFIX}(?:{_LIBRARY}->)?((?:{_NAME})?)(?:@{_LIBRARY})?\(") + "("
    return pl.coalesce(LINE.str.extract(rf"{PREFIX}<\.\.\. ((?:{_NAME})? resumed>)"), called)


def _add_details(lines: pl.DataFrame) -> pl.DataFrame:
    # Only the first two arguments: a path shown as an address must not give way to a later string.
    takes_path = ~pl.col("resumed") & pl.col("name").str.contains(_TAKES_A_PATH)
    second = pl.when(pl.col("name").str.contains("at(?:64)?$") & ~pl.col("name").str.contains("(?:^|_)l?stat"))
    arguments = pl.when(takes_path).then(LINE.str.extract(rf'^[^("]*\(((?:[^,"]*, )?{STRING}(?:\.\.\.)?)'))
    argument = second.then(arguments).otherwise(pl.when(arguments.str.starts_with('"')).then(arguments))
    quoted = lines.select(argument).to_series()
    shortened = pl.when(quoted.str.ends_with("...")).then(pl.lit("...")).otherwise(pl.lit(""))
    is_system = pl.when(LINE.str.contains(rf"{PREFIX}{_NAME}@SYS\(")).then(True)
    return lines.with_columns(path=pl.lit(extract_first_string(quoted)) + shortened, is_system=is_system)


_DIALECT = Dialect(
    tool="ltrace",
    level="library",
    columns=("%time", "seconds", "usecs/call", "calls", "function"),
    opening=rf"(?:{_LIBRARY}->(?:{_NAME})?|{_NAME})(?:@{_LIBRARY})?\(|<\.\.\. (?:{_NAME})? resumed>",
    result=_RESULT,
    callee=_extract_callee,
    details=_add_details,
    nests=True,
)


_CAPTURE = "ltrace -f -c -L -x 'tzset+mktime+localtime_r' -o calls.txt ruby app.rb"
FORMAT = Format("ltrace", "calls", "ltrace", _CAPTURE, partial(sniff_tracer, "ltrace"), partial(read_tracer, _DIALECT))
