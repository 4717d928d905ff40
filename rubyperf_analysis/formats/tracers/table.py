"""The table that `strace -c` and `ltrace -c` print.

    % time     seconds  usecs/call     calls    errors syscall
    ------ ----------- ----------- --------- --------- ----------------
     69,45    0,000666          11        58           mmap            a decimal comma; no errors is a blank
    0.03   0.001304   3   458   319 openat                             pasted, and so out of line
    100.00    0.000959                   516       319 total           before 5.6, a blank under usecs/call

Cells are told by their order and shape, never by their position, which pasting loses.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

import polars as pl

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.pastes import split_remark
from rubyperf_analysis.formats.tracers.syntax import NAMELESS, Dialect
from rubyperf_analysis.source.reading import Reading

_NAME_TITLES = ("syscall", "function")
_DECIMAL_TITLES = ("%time", "seconds", "shortest", "longest", "wall-total", "wall-min", "wall-max")
_AVERAGE_TITLES = ("usecs/call", "wall-avg")
_TITLES = frozenset((*_NAME_TITLES, *_DECIMAL_TITLES, *_AVERAGE_TITLES, "calls", "errors"))

_INTEGER = Regex(r"[0-9]{1,15}")
_DECIMAL = Regex(r"[0-9]{1,9}[.,][0-9]{1,9}")
_FILLER = Regex(r"[-\s]+|[\s.…:]+|[(\[](?:snip|\.+|略)[)\]]")
_OTHER_MODE = "System call usage summary for"
DEFAULT_ROW = r"[ \t]*[0-9]{1,3}[.,][0-9]{2}[ \t]+[0-9]+[.,][0-9]{6}(?:[ \t]+[0-9]+){2,3}[ \t]+([A-Za-z_]\S*)[ \t]*"


def parse_titles(line: str) -> tuple[str, ...] | None:
    """Return the columns if the line is a table's header. Ctrl-C leaves its echo in front of one."""
    # A prompt's percent sign is also easily lost in pasting.
    words = ["%time" if word == "time" else word for word in line.replace("^C", "").split() if word != "%"]
    is_header = len(words) > 1 and _TITLES.issuperset(words) and sum(word in _NAME_TITLES for word in words) == 1
    return tuple(words) if is_header else None


@dataclass
class _Table:
    titles: tuple[str, ...]
    rows: list[tuple[str, int, int | None, int | None]] = field(default_factory=list)
    closed: bool = False
    total_calls: int | None = None

    @property
    def calls(self) -> int:
        return sum(calls for _, calls, _, _ in self.rows)


class Tables:
    """Picks the tables out of lines offered in order."""

    def __init__(self, dialect: Dialect, reading: Reading) -> None:
        self._dialect, self._reading = dialect, reading
        self._tables: list[_Table] = []
        self._other_modes = 0

    def take(self, line: str, *, may_be_cut: bool) -> bool:
        """Return whether the line is part of a table."""
        line, _ = split_remark(line)
        if titles := parse_titles(line):
            self._open(titles)
            return True
        if line.startswith(_OTHER_MODE):
            self._other_modes += 1
            return True
        if _FILLER.fullmatch(line):
            return True
        if not self._tables and re.fullmatch(DEFAULT_ROW, line):
            self._open(self._dialect.columns)
        return bool(self._tables) and not self._tables[-1].closed and _add_row(self._tables[-1], line, may_be_cut)

    def _open(self, titles: tuple[str, ...]) -> None:
        if "calls" not in titles:
            raise self._reading.error("this table has no calls column", "Capture again without -U, or add calls to it.")
        if self._dialect.columns[-1] not in titles:
            cause = f"holds a table that {self._dialect.tool} did not write"
            raise self._reading.error(cause, "Keep the output of strace and of ltrace in separate files.")
        self._tables.append(_Table(titles))

    @property
    def found(self) -> bool:
        return any(table.rows or table.closed for table in self._tables)

    @property
    def calls(self) -> int:
        return sum(table.calls for table in self._tables)

    @property
    def whole(self) -> bool:
        return self.found and all(table.total_calls == table.calls for table in self._tables)

    def rows(self) -> pl.DataFrame:
        schema = {"name": pl.String, "calls": pl.Int64, "errors": pl.Int64, "ns": pl.Int64}
        return pl.DataFrame([row for table in self._tables for row in table.rows], schema=schema, orient="row")

    def warn(self) -> None:
        warn = self._reading.warn
        for table in self._tables:
            if table.total_calls is None:
                warn("The table has no total row, so rows may be missing and its sums are lower bounds.", partial=True)
            elif table.total_calls != table.calls:
                warn(
                    f"The rows add up to {table.calls:,} calls, but the table's total says {table.total_calls:,}: "
                    "rows were left out or edited. Totals and shares here are those of the rows.",
                    partial=True,
                )
        if (runs := len(self._tables) - self._other_modes) > 1:
            warn(f"The file holds {runs} tables, which were added up. To compare them, give each its own file.")


def _add_row(table: _Table, line: str, may_be_cut: bool) -> bool:
    words = line.split()
    before = next(index for index, title in enumerate(table.titles) if title in _NAME_TITLES)
    titles = table.titles[:before] + table.titles[before + 1 :]
    named = [index for index, word in enumerate(words) if not (_INTEGER.fullmatch(word) or _DECIMAL.fullmatch(word))]
    start, end = (named[0], named[-1] + 1) if named else (len(words), len(words))
    name, numbers = " ".join(words[start:end]), words[:start] + words[end:]
    if name == "total":
        counts = [int(cells["calls"]) for cells in _fit_cells(titles, numbers, blank=("errors", *_AVERAGE_TITLES))]
        table.closed = bool(counts)
        # Of the ways to read a total row, the nearest that holds all the rows.
        table.total_calls = min(counts, key=lambda count: (count < table.calls, abs(count - table.calls)), default=None)
        return table.closed
    # Only ltrace has names with spaces (demangled C++), or none at all.
    well_named = len(named) == 1 or ("function" in table.titles and not (may_be_cut and not name))
    cells = next(_fit_cells(titles, numbers, blank=("errors",)), None)
    if cells is None or not well_named or start not in (before, before - 1):
        return False
    seconds = cells.get("seconds") or cells.get("wall-total")
    ns = int(Decimal(seconds.replace(",", ".")) * 10**9) if seconds else None
    errors = int(cells.get("errors", 0)) if "errors" in titles else None
    table.rows.append((name or NAMELESS, int(cells["calls"]), errors, ns))
    return True


def _fit_cells(titles: tuple[str, ...], numbers: list[str], blank: tuple[str, ...]) -> Iterator[dict[str, str]]:
    """Yield each way to put the numbers under the titles, where some may be blank."""
    layouts = [titles]
    for optional in blank:
        layouts += [tuple(title for title in layout if title != optional) for layout in layouts]
    for layout in dict.fromkeys(layouts):
        if len(layout) == len(numbers):
            cells = dict(zip(layout, numbers, strict=True))
            shaped = all((title in _DECIMAL_TITLES) != cell.isdigit() for title, cell in cells.items())
            if shaped and int(cells.get("errors", 0)) <= int(cells["calls"]):
                yield cells
