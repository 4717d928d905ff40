"""Where a test's snapshots are kept, and which are unused. Light, because pytest imports it in every run."""

import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

FOLDER = "__rubyperf__"
_LONGEST = 80


def folder_of(test_file: Path) -> Path:
    return test_file.parent / FOLDER / test_file.stem


def stem_of(name: str) -> str:
    """A file name without dots. A checksum tells apart names that differ only in case or in what is left out."""
    if re.fullmatch(rf"[a-z0-9_-]{{1,{_LONGEST}}}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:_LONGEST].strip("-")
    return f"{readable}~{zlib.crc32(name.encode(errors='backslashreplace')):08x}"


def path_of(test_file: Path, test: str, name: str | None) -> Path:
    stems = [stem_of(test), *([stem_of(name)] if name else [])]
    return folder_of(test_file) / f"{'.'.join(stems)}.json"


def unused(test_file: Path, unfinished: Iterable[str], used: set[str]) -> Iterator[Path]:
    """Of a file whose tests all had their turn. One that did not pass may have stopped before its snapshot."""
    spared = set(map(stem_of, unfinished))
    for path in folder_of(test_file).glob("*.json"):
        if str(path) not in used and path.name.partition(".")[0] not in spared:
            yield path


def orphans(tests: Path) -> Iterator[Path]:
    """The snapshots in a folder of tests whose test file is gone."""
    return (path for path in (tests / FOLDER).glob("*/*.json") if not (tests / f"{path.parent.name}.py").exists())
