"""Reads the text of `perf report --stdio` or of a `perf top` screen, which holds shares and no stacks.

There is one table for each event or screen:

# Samples: 980  of event 'cpu-clock:ppp'
# Children      Self  Command          Shared Object     Symbol
    80.71%    11.12%  puma srv tp 001  libc.so.6         [.] __GI___fstatat64

Samples: 30K of event 'cycles', Event count (approx.): 32976632083
-   95.21%     0.02%  libc-2.24.so        [.] __xstat64

The call graph under a row of `perf report` or `perf top`, as either draws it:

    ---__GI___fstatat64                    - __xstat64
       |                                      - 95.04% entry_SYSCALL_64
        --69.59%--entry_SYSCALL_64               - do_syscall_64
                  do_syscall_64                     + 94.14% __do_sys_newstat

A name without a percentage has that of the line above. Small branches are cut off, so all sums are lower bounds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import NoEventsError
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.base import Match
from rubyperf_analysis.formats.pastes import split_remark
from rubyperf_analysis.formats.perf import events
from rubyperf_analysis.formats.perf.events import UNKNOWN
from rubyperf_analysis.source.reading import FRAMING, Reading
from rubyperf_analysis.source.stream import Head

_NODE = Regex(r"(?:[-+] |-{2,3})?(?:(?P<percent>\d{1,3}[.,]\d+)%(?:--| |$))? *(?P<name>.*)")
_ROUNDING = 0.011
"""Percentages are printed to two decimals."""
_TITLE = Regex(r"Samples: +(\d{1,15})([KMG]?) +of events? '(.*?)'|PerfTop: .*?\[\w+ ([^\]]*)\]")
_COLUMNS = Regex(r"(?:# *)?((?:Children +Self|Overhead) +[A-Zs].*)")
_ROW = Regex(r"(?:[-+] +)?((?:\d{1,4}[.,]\d\d% +)+)(.*)")
_SYMBOL = Regex(r"(?:^| )\[[.kguH]\] ")

_COLUMN = Regex(r"(?:Source |Target )?(?:Shared Object|Symbol)|guest \w+|\S+")
_PERCENTS = {"Children", "Self", "Overhead", "sys", "usr", "guest sys", "guest usr", "Latency"}
_OBJECT_AT_END = Regex(r"(?:^| )(\[JIT\] tid \d+|\S+(?: \(deleted\))?)$")
_PID_IN_FILE = Regex(r"(?<=^\[JIT\]) tid \d+|(?<=^perf)-\d+(?=\.map$)")
_ADDRESS = Regex(r"0x[0-9a-f]+|0+")

_Key = tuple[str, str | None]
_PARTS = 1_000_000
"""The whole, where the text gives no count of events."""


@dataclass
class _Node:
    names: list[str]
    percent: float
    column: int = -1
    children: list["_Node"] = field(default_factory=list)


class _Graph:
    def __init__(self, name: str, percent: float) -> None:
        self.root = _Node([name], percent)
        self.is_indented = False
        self._open = [self.root]

    def add(self, line: str) -> bool:
        """Return whether the line can be part of a graph."""
        line = line.expandtabs()
        text = line.lstrip(" |")
        self.is_indented |= "   " in line or ";" in line  # `-g folded` needs none
        found = _NODE.fullmatch(text.rstrip())
        if not text or not found:
            return True
        if found["percent"]:
            column = len(line) - len(text) + found.start("percent")
            while self._open[-1].column >= column:
                self._open.pop()
            node = _Node([], float(found["percent"].replace(",", ".")), column)
            self._open[-1].children.append(node)
            self._open.append(node)
        elif not line.startswith((" ", "|", "-", "+")) and " " in text:
            return False
        self._open[-1].names += filter(None, found["name"].split(";"))
        return True

    def _walk(self) -> Iterator[_Node]:
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            waiting += node.children
            yield node

    def is_consistent(self, *, relative: bool) -> bool:
        """Whether no node's children exceed it. With `-g fractal`, percentages are relative to the parent."""
        return all(
            sum(child.percent - _ROUNDING for child in node.children) <= (100 if relative else node.percent)
            for node in self._walk()
        )

    def list_branches(self, *, relative: bool) -> Iterator[tuple[frozenset[str], float]]:
        """The names on the way to each node, and the percentage that ends there. No two share a sample."""
        waiting = [(self.root, frozenset[str](), self.root.percent)]
        while waiting:
            node, above, percent = waiting.pop()
            names = above.union(node.names)
            scale = percent / 100 if relative else 1
            below = sum(child.percent for child in node.children) * scale
            scale *= min(1, percent / below) if below else 1  # rounding must not add up to more than the whole
            waiting += [(child, names, child.percent * scale) for child in node.children]
            if percent > below:
                yield names, percent - below


@dataclass
class _Row:
    name: str
    file: str | None
    owner: str
    """The other columns, such as the command. Rows that differ in them share no sample."""
    self_percent: float
    total_percent: float | None
    samples: int | None
    graph: _Graph


@dataclass
class _Section:
    event: str = ""
    samples: int | None = None
    """Rounded down to thousands or millions from 1,000 on."""
    event_count: int | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[_Row] = field(default_factory=list)


def _read_sections(reading: Reading) -> list[_Section]:
    found = [_Section()]
    skipped, graph = [], None
    for number, line in reading.numbered_lines():
        text, section = line.strip().replace("\t", "  "), found[-1]
        text = text if text.startswith("#") else split_remark(text)[0]
        if not text.strip("-| "):
            continue
        if title := _TITLE.search(text[:500]):
            samples = int(title[1]) * 1000 ** " KMG".index(title[2] or " ") if title[1] else None
            found.append(_Section(title[3] or title[4] or "", samples))
            graph = None
        elif columns := _COLUMNS.fullmatch(text):
            if section.rows:
                found.append(section := _Section())
            section.columns, graph = _COLUMN.findall(columns[1]), None
        elif text.startswith("#"):
            _read_comment(text, section, reading)
        elif row := _parse_row(text, section, reading):
            section.rows.append(row)
            graph = row.graph
        elif re.match(FRAMING, text) or _is_cut_row(text) or not (graph and graph.add(line)):
            skipped.append((number, line))
    reading.skip(skipped)
    return [section for section in found if section.rows]


def _read_comment(text: str, section: _Section, reading: Reading) -> None:
    # Only --stdio's count is of a whole run: that on a screen of `perf top` decays.
    if count := re.match(r"# *Event count \(approx\.\): (\d{1,18})$", text):
        section.event_count = int(count[1])
    elif re.match(r"# *Total Lost Samples: [1-9]", text):
        reading.warn(events.LOST_SAMPLES, partial=True)


def _is_cut_row(text: str) -> bool:
    return bool(re.match(r"(?:[-+] +)?\d+[.,]\d\d%(?: +\d+[.,]\d\d%|  )", text))


def _parse_row(text: str, section: _Section, reading: Reading) -> _Row | None:
    if not (found := _ROW.fullmatch(text)):
        return None
    percents = [float(each.replace(",", ".")) for each in found[1].replace("%", " ").split()]
    rest, has_symbol = found[2], bool(_SYMBOL.search(found[2]))
    columns = section.columns or _guess_columns(len(percents), rest)
    if "/" in columns or "Source Symbol" in columns:
        raise reading.error("is a hierarchy or a branch report", "Run `perf report --stdio` with neither option.")
    percent_columns = [column for column in columns if column in _PERCENTS]
    if has_symbol and len(percents) > len(percent_columns):
        raise reading.error("shows a group of events side by side", "Run `perf report --stdio --no-group`.")
    if len(percents) != len(percent_columns) or has_symbol != ("Symbol" in columns):
        return None
    shares = dict(zip(percent_columns, percents, strict=True))
    counts = {}
    for column in (column for column in columns if column in ("Samples", "Period")):
        count, _, rest = rest.lstrip().partition(" ")
        if not re.fullmatch(r"[0-9]{1,18}", count):
            return None
        counts[column] = int(count)
    labels = [column for column in columns if column not in _PERCENTS and column not in counts]
    name, file, owner = _parse_symbol(rest, labels) if has_symbol else (" ".join(rest.split()), None, "")
    own, total = shares.get("Self", shares.get("Overhead", 0.0)), shares.get("Children")
    if not name or own > 100:
        return None
    return _Row(name, file, owner, own, total, counts.get("Samples"), _Graph(name, own if total is None else total))


def _guess_columns(percents: int, rest: str) -> list[str]:
    """For rows pasted without their heading."""
    samples = ["Samples"] if re.match(r"\d+ ", rest) else []
    return [*(["Overhead"] if percents == 1 else ["Children", "Self"]), *samples, "Shared Object", "Symbol"]


def _parse_symbol(text: str, labels: list[str]) -> tuple[str, str | None, str]:
    before, after = _SYMBOL.split(text, maxsplit=1)
    before = re.sub(r"(?:^| )(?:0x[0-9a-f]+|0) \S$", "", " ".join(before.split()))  # what -v adds
    name, *later = re.split(r" {2,}", after.strip())
    place = labels.index("Symbol")
    file = None
    if "Shared Object" in labels[:place]:
        # Any columns between the object and the symbol are one word each.
        words = before.rsplit(" ", place - 1 - labels.index("Shared Object"))
        if found := _OBJECT_AT_END.search(words[0]):
            file, before = found[1], " ".join([words[0][: found.start()], *words[1:]])
    elif "Shared Object" in labels:
        if not later and " " in name:  # the spaces were collapsed
            name, *later = name.rsplit(" ", len(labels) - place - 1)
        file = later.pop(index) if (index := labels.index("Shared Object") - place - 1) < len(later) else None
    file = _PID_IN_FILE.sub("", file) if file and file != UNKNOWN else None
    return _name_symbol(name), file, " ".join([before, *later])


def _name_symbol(name: str) -> str:
    """A bare address is named as `perf script` names it."""
    return UNKNOWN if _ADDRESS.fullmatch(name) else name


def sniff(head: Head) -> Match:
    if "%" not in head.text:
        return Match.NO
    lines = [line.strip()[:500] for line in head.text.split("\n", 2000)[:2000]]
    rows = [found[2] for line in lines if (found := _ROW.fullmatch(line))]
    is_titled = any(_TITLE.search(line) for line in lines if "Samples:" in line or "PerfTop:" in line)
    if any(map(_SYMBOL.search, rows)) or is_titled:
        return Match.SURE
    return Match.PLAUSIBLE if rows and any(map(_COLUMNS.fullmatch, lines)) else Match.NO


def read(reading: Reading) -> Iterator[pl.DataFrame]:
    section = _choose_section(_read_sections(reading), reading)
    whole = section.event_count or _PARTS
    reading.basis = events.find_basis(section.event)
    reading.meta |= {"event": section.event} if section.event else {}
    if section.event_count:
        reading.meta["weight_unit"] = events.find_weight_unit(section.event)
    else:  # keeps it from being added to a report that has one
        reading.basis = ", ".join(filter(None, (reading.basis, "no event count")))

    def weigh(percent: float | None) -> int | None:
        return None if percent is None else round(min(percent, 100) * whole / 100)

    by_key: defaultdict[_Key, list[_Row]] = defaultdict(list)
    for row in section.rows:
        by_key[row.name, row.file].append(row)
    counts = {key: _add_rows(rows) for key, rows in by_key.items()}
    is_abridged = _is_abridged(section)
    branches = _list_branches(by_key, reading)
    if is_abridged:
        counts |= _estimate_unlisted_frames(branches, {name for name, _ in by_key}, reading)

    ids = {key: index for index, key in enumerate(counts)}
    # A graph names no files, so a name that several files have cannot be placed.
    files = Counter(name for name, _ in ids)
    by_name = {name: index for (name, _), index in ids.items() if files[name] == 1}
    yield pl.DataFrame(list(ids), schema={"name": pl.String, "file": pl.String}, orient="row")
    yield pl.DataFrame(
        [(ids[key], samples, weigh(own), weigh(total)) for key, (samples, own, total) in counts.items()],
        schema=dict.fromkeys(("frame", "self_samples", "self_weight", "total_weight"), pl.Int64),
        orient="row",
    )
    yield pl.DataFrame(
        [
            (group and ids[group], sorted(by_name[name] for name in names if name in by_name), weigh(percent))
            for group, names, percent in branches
        ],
        schema={"frame": pl.Int64, "branch": pl.List(pl.Int64), "weight": pl.Int64},
        orient="row",
    )
    yield pl.DataFrame(
        [(_count_samples(section), section.samples, whole, int(is_abridged))],
        schema=dict.fromkeys(("samples", "rough_samples", "weight", "abridged"), pl.Int64),
        orient="row",
    )


def _choose_section(found: list[_Section], reading: Reading) -> _Section:
    if not found:
        way_out = "Run `perf report --stdio` without -t or -F, or better `perf script`."
        raise NoEventsError(reading.source.name, "holds no rows of a perf report", way_out)
    latest = {section.event: section for section in found}
    shown = events.choose_event({event: section.samples or 0 for event, section in latest.items()}, reading)
    if shown is None:
        raise events.absent_event_error(latest, reading)
    if (tables := sum(section.event == shown for section in found)) > 1:
        reading.warn(f"Holds {tables} tables of one event, and only the last is shown. Save each in a file of its own.")
    events.warn_of_others(shown, {event: None for event in latest if event != shown}, reading)
    return latest[shown]


def _add_rows(rows: list[_Row]) -> tuple[int | None, float | None, float | None]:
    """Self figures always add up. Totals do only across commands: two symbols of one name may share a stack."""
    samples = [row.samples for row in rows if row.samples is not None]
    totals = [row.total_percent for row in rows if row.total_percent is not None]
    own = sum(row.self_percent for row in rows)
    are_disjoint = len({row.owner for row in rows}) == len(rows) or totals == [row.self_percent for row in rows]
    return sum(samples) if samples else None, own, sum(totals) if totals and are_disjoint else None


def _is_abridged(section: _Section) -> bool:
    """Whether rows are missing. Each may have been rounded down by 0.005%, but no long table loses a tenth so."""
    rounding = min(0.005 * len(section.rows), 10)
    return sum(row.self_percent for row in section.rows) < 99.9 - rounding


def _count_samples(section: _Section) -> int | None:
    """Known from `-n`, if the rows are all there."""
    counts = [row.samples for row in section.rows if row.samples is not None]
    return sum(counts) if counts and not _is_abridged(section) else None


def _list_branches(by_key: dict[_Key, list[_Row]], reading: Reading) -> list[tuple[_Key | None, frozenset[str], float]]:
    """Each with its group, within which no two share a sample."""
    graphs: list[tuple[_Key | None, _Row]] = []
    for key, rows in by_key.items():
        drawn = [row for row in rows if row.graph.root.children or row.graph.root.names[1:]]
        if rows[0].total_percent is None:  # self shares never overlap
            graphs += [(None, row) for row in drawn]
        else:
            graphs += [(key, row) for row in {row.owner: row for row in reversed(drawn)}.values()]
    if graphs and not any(row.graph.is_indented for _, row in graphs):
        reading.warn("The call graphs have lost their indentation and were not used. Copy the text with its spaces.")
        return []
    relative = not all(row.graph.is_consistent(relative=False) for _, row in graphs)
    return [
        (group, frozenset(map(_name_symbol, names)), percent)
        for group, row in graphs
        if row.graph.is_consistent(relative=relative)
        for names, percent in row.graph.list_branches(relative=relative)
    ]


def _estimate_unlisted_frames(
    branches: list[tuple[_Key | None, frozenset[str], float]], listed: set[str], reading: Reading
) -> dict[_Key, tuple[None, None, float]]:
    """In a pasted excerpt, most frames have no row of their own."""
    sums: defaultdict[str, defaultdict[_Key | None, float]] = defaultdict(lambda: defaultdict(float))
    for group, names, percent in branches:
        for name in names - listed - {"[...]"}:
            sums[name][group] += percent
    if sums:
        reading.warn(
            f"The call graphs name {units.counted(len(sums), 'frame')} without a row. "
            "For those, the self share is unknown and the total share is a lower bound."
        )
    return {(name, None): (None, None, max(sums[name].values())) for name in sorted(sums)}
