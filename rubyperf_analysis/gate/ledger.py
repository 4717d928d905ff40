"""What a pytest run remembers until its summary. Each xdist worker keeps one, and the controller adds them up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rubyperf_analysis.gate import snapshots


@dataclass
class Ledger:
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
            yield from snapshots.unused(Path(file), unfinished, self.used)
        for folder in {Path(file).parent for file in whole} - {Path(file).parent for file in narrowed}:
            yield from snapshots.orphans(folder)
