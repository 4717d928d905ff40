"""Where a test's snapshots are kept, and which a run left unused. Light, because pytest imports it in every run."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = "__rubyperf__"
_LONGEST_STEM = 80


def _folder_of(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def _stem_of(name: str) -> str:
    """A file name without dots. A checksum tells apart names that differ only in case or in what is left out."""
    if re.fullmatch(rf"[a-z0-9_-]{{1,{_LONGEST_STEM}}}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:_LONGEST_STEM].strip("-")
    return f"{readable}~{zlib.crc32(name.encode(errors='backslashreplace')):08x}"


def path_of(test_file: Path, test: str, name: str | None) -> Path:
    stems = [_stem_of(test), *([_stem_of(name)] if name else [])]
    return _folder_of(test_file) / f"{'.'.join(stems)}.json"


def _unused_of_file(test_file: Path, unfinished: Iterable[str], used: set[str]) -> Iterator[Path]:
    """Of a file whose tests all had their turn. One that did not pass may have stopped before its snapshot."""
    spared = set(map(_stem_of, unfinished))
    for path in _folder_of(test_file).glob("*.json"):
        if str(path) not in used and path.name.partition(".")[0] not in spared:
            yield path


def _orphans(tests: Path) -> Iterator[Path]:
    """The snapshots in a folder of tests whose test file is gone."""
    return (path for path in (tests / FOLDER).glob("*/*.json") if not (tests / f"{path.parent.name}.py").exists())


@dataclass
class Ledger:
    """What a pytest run remembers until its summary. Each xdist worker keeps one, and the controller adds them up."""

    notes: list[tuple[str, str]] = field(default_factory=list)
    """Each test's id, and a sentence on it."""
    failures: list[tuple[str, bytes]] = field(default_factory=list)
    """Each test's id and its pickled outcome, if a report is wanted."""
    used: set[str] = field(default_factory=set)
    collected: set[tuple[str, str]] = field(default_factory=set)
    """The file and the name of each test in a folder that has snapshots."""
    ran: set[tuple[str, str]] = field(default_factory=set)
    unfinished: set[tuple[str, str]] = field(default_factory=set)
    """Those that ran, and did not pass."""
    uncollected: set[str] = field(default_factory=set)
    """Files in which some tests could not be collected."""

    def add(self, other: "Ledger") -> None:
        self.notes += other.notes
        self.failures += other.failures
        self.used |= other.used
        self.collected |= other.collected
        self.ran |= other.ran
        self.unfinished |= other.unfinished
        self.uncollected |= other.uncollected

    def unused(self) -> list[Path]:
        return sorted(self._unused())

    def _unused(self) -> Iterator[Path]:
        narrowed = {file for file, _ in self.collected - self.ran} | self.uncollected
        whole = {file for file, _ in self.collected} - narrowed
        for file in whole:
            unfinished = (name for each, name in self.unfinished if each == file)
            yield from _unused_of_file(Path(file), unfinished, self.used)
        for folder in {Path(file).parent for file in whole} - {Path(file).parent for file in narrowed}:
            yield from _orphans(folder)
