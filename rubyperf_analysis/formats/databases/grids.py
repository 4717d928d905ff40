"""A query's result as psql and mysql print it, once or again and again.

 pid | query          +-----+----------+     pid,query        -[ RECORD 1 ]---     ******* 1. row *******
-----+----------      | Id  | Info     |     7,"SELECT 1      pid   | 7              Id: 7
   7 | SELECT 1+      +-----+----------+      FROM users"     query | SELECT 1     Info: SELECT 1
     |  FROM users    |   7 | SELECT 1 |
(1 row)               +-----+----------+     and with tabs, semicolons or bare bars between the cells

The statement may hold the separator and line ends, so the other cells are counted from each end of its row.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.source.text import clean_lines

Row = dict[str, str]
"""By column name, in lower case."""
IsWanted = Callable[[Collection[str]], bool]

STATEMENT_COLUMNS = ("query", "digest_text", "info", "short_query", "query_text", "current_query", "left", "substring")
_HEADER = Regex(r'[\s|]*"?[A-Za-z_?][\w ?%()"]*(?:[|,;\t][\w ?%()"]*)+')
_RULER = Regex(r"\s*[+|]?[-=]{2,}[-=+|]*\s*")
_FOOTER = Regex(r"\s*(?:\(\d+ rows?\)|\d+ rows? in set.*|Time: [\d.]+ ms.*|Empty set.*)\s*")
_RECORD = Regex(r"\s*(?:-\[ RECORD (\d+) \][-+]*|\*+ (\d+)\. row \*+)\s*")
_PAIR = Regex(r"\s*(?:(\w*) *\||([A-Z]\w*|db):)(?: (.*)|$)")
_CLOCK = Regex(
    r"\s*(?:[#=-]+ *)?((?:[\w,:./+-]+ +){0,4}[\w-]*\d\d:\d\d:\d\d[\w:.,+-]*(?: +[\w+-]+){0,3}|1\d{9}(?:\.\d+)?)"
    r"(?: \(every .*\))?[\s=-]*"
)
_PLAIN_BORDERS = str.maketrans("│─┼┌┬┐├┤└┴┘↵", "|-++++++++++")
_OPENING_LINES, _OPENING_BYTES = 60, 32_000
"""Where a header is looked for. The query that made the result may be pasted above it."""


@dataclass
class Grid:
    clock: str | None
    """The line that `date` or psql's \\watch printed before it."""
    rows: list[Row] = field(default_factory=list)
    lost: list[tuple[int, str]] = field(default_factory=list)
    """Numbered lines within it that are no whole row."""


def parse_grids(data: bytes, is_wanted: IsWanted) -> Iterator[Grid]:
    """Wrappers are not taken off, since a first cell and its bar look like Docker Compose's prefix."""
    lines = clean_lines(data).decode().translate(_PLAIN_BORDERS).split("\n")
    starts = [index for index, line in enumerate(lines) if _is_grid_start(line, is_wanted)]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        clocks = (_CLOCK.fullmatch(line[:100]) for line in reversed(lines[max(start - 3, 0) : start]))
        grid = Grid(next((clock[1] for clock in clocks if clock), None))
        body = list(enumerate(lines[start:end], start + 1))
        (_read_records if _RECORD.fullmatch(lines[start]) else _read_rows)(body, grid)
        if not grid.rows or is_wanted(grid.rows[0]):
            yield grid


def has_grid(data: bytes, is_wanted: IsWanted) -> bool:
    text = clean_lines(data[:_OPENING_BYTES]).decode()
    for line in text.split("\n", _OPENING_LINES)[:_OPENING_LINES]:
        if _is_grid_start(line.translate(_PLAIN_BORDERS), is_wanted):
            return not _RECORD.fullmatch(line) or any(grid.rows for grid in parse_grids(data, is_wanted))
    return False


def _is_grid_start(line: str, is_wanted: IsWanted) -> bool:
    if record := _RECORD.fullmatch(line):
        return "1" in record.groups()
    return bool(_HEADER.fullmatch(line)) and is_wanted(_parse_names(line))


def _parse_names(header: str) -> list[str]:
    return [name.strip(' "').lower() for name in header.strip().strip("|").split(_find_separator(header))]


def _find_separator(header: str) -> str:
    return next((sign for sign in "|\t;" if sign in header.strip()), ",")


def _read_rows(lines: list[tuple[int, str]], grid: Grid) -> None:
    header = lines[0][1].strip()
    names, separator = _parse_names(header), _find_separator(header)
    if separator != "|":
        _read_delimited(lines[1:], names, separator, grid)
        return
    is_boxed = header.startswith("|")
    free = next((names.index(name) for name in STATEMENT_COLUMNS if name in names), len(names) - 1)
    pending: tuple[int, str] | None = None
    for number, line in lines[1:]:
        if _FOOTER.fullmatch(line) or (_RULER.fullmatch(line) and grid.rows):
            break
        if not pending and (not line.strip() or _RULER.fullmatch(line) or _CLOCK.fullmatch(line[:100])):
            continue
        # mysql prints a cell's line ends as they are.
        pending = (pending[0], f"{pending[1]}\n{line}") if pending else (number, line)
        text = pending[1].strip() if is_boxed else pending[1]
        cells = (text[1:-1] if is_boxed else text).split(separator)
        if len(cells) < len(names) or (is_boxed and not text.endswith("|")):
            if not is_boxed:
                grid.lost.append(pending)
                pending = None
            continue
        pending, after = None, len(cells) - (len(names) - free - 1)
        statement, others = separator.join(cells[free:after]), [cell.strip() for cell in cells[:free] + cells[after:]]
        if grid.rows and not any(others):
            _continue_cell(grid.rows[-1], names[free], statement)
        else:
            grid.rows.append(dict(zip(names, [*others[:free], statement.strip(), *others[free:]], strict=True)))
    grid.lost += [pending] if pending else []


def _continue_cell(row: Row, name: str, more: str) -> None:
    row[name] = f"{row[name].removesuffix('+').rstrip()}\n{more.strip()}"


def _read_delimited(lines: list[tuple[int, str]], names: list[str], separator: str, grid: Grid) -> None:
    csv.field_size_limit(max(csv.field_size_limit(), sum(len(line) + 1 for _, line in lines)))
    reader, done = csv.reader((f"{line}\n" for _, line in lines), delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        if len(cells) >= len(names) and not any(cells[len(names) :]):
            grid.rows.append({name: _unescape_cell(cell, separator) for name, cell in zip(names, cells, strict=False)})
        elif not (_FOOTER.fullmatch(lines[done][1]) or _CLOCK.fullmatch(lines[done][1][:100])):
            grid.lost.append(lines[done])
        done = reader.line_num


def _unescape_cell(cell: str, separator: str) -> str:
    if separator == "\t":  # mysql escapes line ends and tabs
        return re.sub(r"\\([nt\\])", lambda found: {"n": "\n", "t": "\t"}.get(found[1], "\\"), cell).strip()
    # A spreadsheet that writes semicolons also writes decimal commas.
    return re.sub(r"^(\d+),(\d+)$", r"\1.\2", cell.strip()) if separator == ";" else cell.strip()


def _read_records(lines: list[tuple[int, str]], grid: Grid) -> None:
    name = ""
    for _, line in lines:
        pair = _PAIR.fullmatch(line)
        if _RECORD.fullmatch(line):
            grid.rows.append({})
            name = ""
        elif _FOOTER.fullmatch(line):
            break
        elif pair and (pair[1] or pair[2]):
            name = (pair[1] or pair[2]).lower()
            grid.rows[-1][name] = (pair[3] or "").strip()
        elif name in STATEMENT_COLUMNS and not _CLOCK.fullmatch(line[:100]):
            _continue_cell(grid.rows[-1], name, (pair[3] or "") if pair else line)
