"""The grammar of a raw trace. Patterns here are valid for both Polars and `re`.

9564  05:31:20.784955 brk(NULL)         = 0x55e3e98fe000 <0.000009>
[pid  9582<ruby>]      0.000323 [ 257] [00007f51] openat(AT_FDCWD, "a.rb",  <unfinished ...>
[pid  9582] <... openat resumed>O_RDONLY) = -1 ENOENT (No such file or directory)
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

LINE = pl.col("line")
Numbered = tuple[int, str]
NAMELESS = "(no name)"
"""ltrace can lose the name of a function."""

_COMM = r"(?:<[^<>\n]{0,64}>)?"
THREAD = rf"(?:\[pid +[0-9]{{1,7}}{_COMM}\]|[0-9]{{1,7}}{_COMM})[ \t]"
THREAD_ID = r"^[ \t]*(?:\[pid +)?([0-9]{1,7})[\] \t<]"
TIME = r"(?:[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?|[0-9]+\.[0-9]+|[0-9]{10})"
# Thread, time, the gap that -r adds to -t, then the call's number and address.
PREFIX = rf"^[ \t]*(?:{THREAD}[ \t]*)?(?:{TIME}[ \t]+)?(?:\(\+ *[0-9.]+\) +)?(?:\[ *[0-9a-fx?]+\] +){{0,2}}"

RESULT_COLUMN = 39
"""Both tracers pad a short call so that its `=` stands here or further right."""
DURATION = r" <[0-9]+(?:\.[0-9]+)?>"
STRING = r'"(?:[^"\\]|\\.)*"'
SUSPENDED = " ...>"
"""How a line ends whose call has not returned: `<unfinished ...>`, `<detached ...>` or `<no return ...>`."""
UNFINISHED = " <unfinished ...>"
HAS_DETAILS = '"|</|CLONE_|_CPUTIME|@SYS'
"""A first half adds nothing to a summary without a string, a descriptor's path, clone's flags or ltrace's mark."""
CUT = "<cut>"
"""Put in place of a result that was lost at the edge of a screen."""
NEVER_RETURNS = rf"\) += \?(?: <unavailable>|{DURATION})?$|<unfinished \.\.\. exit status [0-9]+>$"
_STACK_OR_DUMP = r"> .*(?:\[0x[0-9a-f]+\].*|_error)|\| [0-9a-f]{5} .*\|"
NOTICE = rf"{PREFIX}(?:--- .* ---|\+\+\+ .* \+\+\+|\[ Process PID=.*\]|{_STACK_OR_DUMP})\s*$"
"""Signals, exits, changes of mode, the frames of a stack and dumps of data."""
MESSAGE = (
    r"^\s*(?:(?:\S*strace: )?(?:Process [0-9]+ (?:attached|detached|suspended|resumed)|\[ Process PID=)"
    r"|error: maximum array length seems negative$|\^C$)"
)
"""What a tracer says of its own work, when nothing is wrong."""


@dataclass(frozen=True)
class Dialect:
    """How one tracer writes its calls."""

    tool: str
    level: Literal["system", "library"]
    columns: tuple[str, ...]
    """Of its default table."""
    opening: str
    """The pattern of what follows the prefix, up to the arguments."""
    result: str
    """The pattern of what follows `= `, up to the duration."""
    callee: Callable[[pl.Series], pl.Expr]
    """Given the lines, the expression for the name of each, followed by `(` or ` resumed>`."""
    details: Callable[[pl.DataFrame], pl.DataFrame]
    """Given `line` and `name`, adds `path`, and if the tracer shows them `threads` and `is_system`."""
    errno: Callable[[pl.Series], pl.Series] | None = None
    nests: bool = False
    """A traced call can begin inside another of the same thread."""

    @property
    def start_pattern(self) -> str:
        return f"{PREFIX}(?:{self.opening})"

    def build_end_pattern(self, *, is_timed: bool) -> str:
        return rf"\) += (?:{self.result})(?:{DURATION}){'' if is_timed else '?'}$"


def find_thread(line: str) -> int | None:
    return int(found[1]) if (found := re.match(THREAD_ID, line)) else None


def extract_first_string(lines: pl.Series) -> pl.Series:
    """Each call's first string argument, still escaped, or null if it has none or an empty one."""
    strings = lines.str.split_exact('"', 1).struct[1]
    # Splitting is several times faster than matching, and right unless the quote is escaped.
    escaped = strings.str.ends_with("\\").arg_true()
    if escaped.len():
        whole = lines.gather(escaped).str.extract(STRING, 0).str.strip_prefix('"').str.strip_suffix('"')
        strings = strings.scatter(escaped, whole)
    return pl.select(pl.when(strings != "").then(strings)).to_series()


def map_where(chosen: pl.Series, values: pl.Series, work: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Work on the chosen values alone, and give null for the others. `when` would work on them all."""
    places = pl.select(pl.when(chosen).then(chosen.cum_sum() - 1)).to_series()
    return work(values.filter(chosen)).gather(places)
