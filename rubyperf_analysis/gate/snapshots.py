"""Where a test's snapshots are kept, and which a run left unused. Light, because pytest imports it in every run."""

import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = "__rubyperf__"
_LONGEST_STEM = 80


def _locate_folder(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def _make_stem(name: str) -> str:
    """A file name without dots. A checksum tells apart names that differ only in case or in what is left out."""
    if re.fullmatch(rf"[a-z0-9_-]{{1,{_LONGEST_STEM}}}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:_LONGEST_STEM].strip("-")
    return f"{readable}~{zlib.crc32(name.encode(errors='backslashreplace')):08x}"


def locate_snapshot(test_file: Path, test: str, name: str | None) -> Path:
    stems = [_make_stem(test), *([_make_stem(name)] if name else [])]
    return _locate_folder(test_file) / f"{'.'.join(stems)}.json"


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

    def list_unused(self) -> list[Path]:
        """The snapshots that no test used, of files whose tests all ran, and those whose test file is gone."""
        narrowed = {file for file, _ in self.collected - self.ran} | self.uncollected
        whole, unused = {file for file, _ in self.collected} - narrowed, list[Path]()
        for file in whole:
            # A test that did not pass may have stopped before its snapshot.
            spared = {_make_stem(name) for each, name in self.unfinished if each == file}
            stored = _locate_folder(Path(file)).glob("*.json")
            unused += [
                path for path in stored if str(path) not in self.used and path.name.partition(".")[0] not in spared
            ]
        for tests in {Path(file).parent for file in whole} - {Path(file).parent for file in narrowed}:
            stored = (tests / FOLDER).glob("*/*.json")
            unused += [path for path in stored if not (tests / f"{path.parent.name}.py").exists()]
        return sorted(unused)
