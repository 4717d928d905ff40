"""Reads `rubyperf.toml`, and runs every check in it."""

import contextlib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rubyperf_analysis.common.errors import RubyperfError, UsageError
from rubyperf_analysis.common.text import suggest_name
from rubyperf_analysis.gate import engine
from rubyperf_analysis.gate.check import parse_check
from rubyperf_analysis.gate.outcome import Outcome, Ruling
from rubyperf_analysis.gate.sources import locate_from
from rubyperf_analysis.source.stream import Source

_EXAMPLE = 'Begin each check with a line [[check]], then give trace = "PATH" and max, min, forbid or baseline.'


def read_tables(path: Path) -> list[dict[str, Any]]:
    try:
        with path.open("rb") as file:
            return parse_tables(Source(str(path), file).text(), path)
    except OSError as error:
        way_out = f"Name the file with --config. {_EXAMPLE}"
        raise UsageError(f"{path}: cannot be read ({error.strerror}). {way_out}") from error


def parse_tables(text: str, path: Path) -> list[dict[str, Any]]:
    """The checks in a config's text. `path` is what errors call it."""
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        way_out = "Put quotes around units, and keys with spaces."
        raise UsageError(f"{path}: this is not TOML ({error}). {way_out}") from error
    if stray := [key for key in document if key != "check"]:
        hint = suggest_name(stray[0], ["check"])
        raise UsageError(f"{path}: there is no top-level key {stray[0]!r}.{hint} {_EXAMPLE}")
    tables = document.get("check")
    if not (tables and isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise UsageError(f"{path}: it holds no checks, so it could never fail. {_EXAMPLE}")
    return tables


def list_inputs(path: Path) -> Iterator[Path]:
    """The config and the files that it names, so that no output overwrites them. Running it reports its faults."""
    yield path
    with contextlib.suppress(RubyperfError):
        for table in read_tables(path):
            for named in (table.get("trace", []), table.get("baseline", [])):
                for each in named if isinstance(named, list) else [named]:
                    with contextlib.suppress(RubyperfError):
                        yield from (Path(file.address) for file in locate_from([str(each)], path.absolute().parent))


def run_checks(tables: list[dict[str, Any]], path: Path) -> Iterator[Outcome]:
    """Names are made distinct, because CI servers merge test cases of one name."""
    names = [_name_check(table, number) for number, table in enumerate(tables, 1)]
    for number, (table, name) in enumerate(zip(tables, names, strict=True), 1):
        distinct = f"{name} (check {number})" if names.count(name) > 1 else name
        try:
            yield replace(engine.run_check(parse_check(table, path.absolute().parent)), name=distinct)
        except RubyperfError as error:
            yield Outcome(distinct, (Ruling("error", str(error)),))


def _name_check(table: Mapping[str, Any], number: int) -> str:
    name = table.get("name") or table.get("trace") or f"check {number}"
    return ", ".join(map(str, name)) if isinstance(name, list) else str(name)
