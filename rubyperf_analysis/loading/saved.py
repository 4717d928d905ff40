"""Saved summaries: versioned JSON that stands in for a capture."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError, UsageError
from rubyperf_analysis.common.findings import Diagnosis
from rubyperf_analysis.common.regex import Regex
from rubyperf_analysis.formats.detect import get_format
from rubyperf_analysis.kinds import KINDS, merge
from rubyperf_analysis.kinds.base import Summary, Table
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import SIGNS_OF_DAMAGE, Caveat
from rubyperf_analysis.source.stream import Head, Source

VERSION = 1
_MARK = "rubyperf_summary"
# After a code fence or a prompt, if it was pasted, and with its keys in whatever order a formatter left them.
_OPENING = Regex(
    r"(?:[^{\n]{0,200}\n){0,9}+\s*+(\{)\s*"
    rf'(?:"{_MARK}"\s*:|"captures"\s*:\s*\[\s*\{{\s*"(?:kind|format|basis|totals|diagnosis|runs)")'
)
_UNREAD_IN_FIRST_RELEASE = "Not read: "
_HOT_FRAME_IN_FIRST_RELEASE = " dominates the profile"
"""The first release kept no `unread` and no `subject`, so these tell them."""


@dataclass(frozen=True)
class Stored:
    """What is saved of one capture."""

    whole: Summary
    runs: Sequence[Sequence[Summary]]
    """The files of each run."""
    diagnosis: Diagnosis


def is_saved(head: Head) -> bool:
    return bool(_OPENING.match(head.text))


def is_saved_file(path: Path) -> bool:
    with path.open("rb") as file:
        return is_saved(Source(str(path), file).head())


def dumps(captures: Sequence[Stored]) -> str:
    """No path or host is kept, so equal data gives equal text."""
    document = {
        _MARK: VERSION,
        "captures": [
            {
                "kind": each.whole.kind,
                "format": each.whole.format,
                "basis": each.whole.basis,
                "totals": KINDS[each.whole.kind].totals(each.whole),  # for whoever reads a diff, and to notice edits
                "diagnosis": each.diagnosis.to_dict(),
                "runs": list(map(_run_to_dict, _number_runs(each))),
            }
            for each in captures
        ],
    }
    return _format_json(document, 0) + "\n"


def _number_runs(capture: Stored) -> list[Summary]:
    """A warning that a file was not read belongs to no run, and must outlive saving."""
    first, *others = (
        replace(file, meta={**file.meta, "run": number}) for number, files in enumerate(capture.runs) for file in files
    )
    lost = (caveat for caveat in capture.whole.caveats if caveat.code == "unread")
    return [replace(first, caveats=(*first.caveats, *lost)), *others]


def _run_to_dict(run: Summary) -> dict[str, Any]:
    kind = KINDS[run.kind]
    tables = kind.for_saving(replace(run, tables=kind.for_sharing(run)))
    return {
        "meta": dict(sorted(run.meta.items())),
        "lines_read": run.lines_read,
        "skipped_lines": run.skipped_lines,
        "partial": run.partial,
        "warnings": list(dict.fromkeys(caveat.message for caveat in run.caveats if caveat.code != "unselected")),
        "unread": list(dict.fromkeys(caveat.message for caveat in run.caveats if caveat.code == "unread")),
        "tables": {
            name: _table_to_dict(tables[name], spec)
            for name, spec in kind.tables.items()
            if spec.saved and name in tables
        },
    }


def _table_to_dict(table: pl.DataFrame, spec: Table) -> dict[str, Any]:
    table = spec.combine([table])
    if spec.packed_by:
        table = table.group_by(spec.packed_by, maintain_order=True).agg(pl.all())
    return {"columns": tuple(table.columns), "rows": table.rows()}


def _format_json(value: Any, depth: int) -> str:
    """Indented JSON in which a tuple, and so a table's row, stays on one line."""
    if not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, dict):
        items, brackets = [f"{json.dumps(key)}: {_format_json(item, depth + 1)}" for key, item in value.items()], "{}"
    else:
        items, brackets = [_format_json(item, depth + 1) for item in value], "[]"
    indent = "\n" + " " * depth
    return f"{brackets[0]}{indent} {f',{indent} '.join(items)}{indent}{brackets[1]}"


def read(source: Source, options: ReadOptions) -> list[Summary]:
    """Return a summary for each run. All that later stages take on trust is checked here."""
    text = source.text()
    try:
        document = _parse_document(text)
        if (version := _get_count(document, _MARK, least=1)) > VERSION:
            cause = f"this summary has format version {version}, and this rubyperf reads up to {VERSION}"
            raise CaptureError(source.name, cause, "It was saved by a newer rubyperf: upgrade.")
        summaries = [run for each in _get_field(document, "captures", list) for run in _read_runs(source.name, each)]
        _require(summaries, "it holds no capture")
    except (*SIGNS_OF_DAMAGE, UsageError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        cause = f"this saved summary is damaged ({detail.rstrip('.')})"
        raise CaptureError(source.name, cause, "Restore it from version control, or save it again.") from error
    return [_warn_of_unused_options(options, summary) for summary in summaries]


def _parse_document(text: str) -> Any:
    opening = _OPENING.match(text)
    decoder = json.JSONDecoder(
        object_pairs_hook=_refuse_repeated_keys, parse_float=_parse_finite, parse_constant=_parse_finite
    )
    document, end = decoder.raw_decode(text, opening.start(1) if opening else 0)
    _require(not re.search(r'[{}"]', text[end:]), "more follows its end")
    return document


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A merge that kept both sides leaves a key twice, and JSON would silently take the second."""
    values = dict(pairs)
    _require(len(values) == len(pairs), "a key occurs twice")
    return values


def _parse_finite(text: str) -> float:
    _require(math.isfinite(value := float(text)), f"{text} is not a number")
    return value


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _get_field(stored: Mapping[str, Any], key: str, wanted: type) -> Any:
    _require(type(stored[key]) is wanted, f"{key!r} is not of the type {wanted.__name__}")
    return stored[key]


def _get_count(stored: Mapping[str, Any], key: str, least: int = 0) -> int:
    _require(least <= _get_field(stored, key, int) < 1 << 63, f"{key!r} is out of range")
    return int(stored[key])


def _read_runs(name: str, capture: Mapping[str, Any]) -> list[Summary]:
    kind = KINDS[get_format(_get_field(capture, "format", str)).kind]
    _require(capture["kind"] == kind.name, "its kind does not fit its format")
    diagnosis = _check_diagnosis(capture["diagnosis"])
    runs = [_run_from_dict(name, capture, run, diagnosis) for run in _get_field(capture, "runs", list)]
    _require(runs, "it holds no run")
    whole = merge(runs)
    totals = kind.totals(whole)
    # A total that a later release adds is not in the file, and is no sign of damage.
    for total, stated in _get_field(capture, "totals", dict).items():
        given = totals[total]
        # The first release stated 0 for some unknown totals.
        agree = (
            stated == (given or 0)
            or stated == given
            or (type(stated) is float and given and math.isclose(stated, given))
        )
        _require(agree, f"its total of {total} is {stated}, and its tables give {given}")
    # Damage that only shows in use must show here, where the file can be named.
    for view in (kind.rows, kind.extras, kind.notes):
        view(whole)
    return runs


def _check_diagnosis(stored: Mapping[str, Any]) -> dict[str, Any]:
    diagnosis = Diagnosis.from_dict(stored)
    texts: list[object] = [
        *_get_field(stored, "ruled_out", list),
        *(why.reason for why in diagnosis.not_checked.values()),
    ]
    for each in diagnosis.findings:
        _require(each.confidence in ("confirmed", "suspected"), "a finding is neither confirmed nor suspected")
        texts += [
            each.id,
            each.title,
            each.evidence,
            each.cost,
            each.remedy,
            each.confirm or "",
            each.at or "",
            each.subject,
        ]
    _require(all(isinstance(text, str) for text in texts), "a finding's text is not text")
    findings = (
        replace(each, subject=each.title.removesuffix(_HOT_FRAME_IN_FIRST_RELEASE))
        if each.id == "hot-frame" and not each.subject
        else each
        for each in diagnosis.findings
    )
    return replace(diagnosis, findings=tuple(findings)).to_dict()


def _run_from_dict(name: str, capture: Mapping[str, Any], run: Mapping[str, Any], diagnosis: dict[str, Any]) -> Summary:
    specs = {table: spec for table, spec in KINDS[capture["kind"]].tables.items() if spec.saved}
    meta, warnings = _get_field(run, "meta", dict), _get_field(run, "warnings", list)
    _require(all(isinstance(each, str) for each in warnings), "a warning is not text")
    _require(type(meta.get("run", 0)) is int, "a run's number is no number")
    unread = run.get("unread", [each for each in warnings if each.startswith(_UNREAD_IN_FIRST_RELEASE)])
    stored = _get_field(run, "tables", dict)
    present = {table: spec for table, spec in specs.items() if table in stored or not spec.optional}
    return Summary(
        kind=capture["kind"],
        format=capture["format"],
        tables={table: _table_from_dict(table, stored[table], spec) for table, spec in present.items()},
        basis=_get_field(capture, "basis", str),
        meta=meta,
        files=(name,),
        lines_read=_get_count(run, "lines_read"),
        skipped_lines=_get_count(run, "skipped_lines"),
        partial=_get_field(run, "partial", bool),
        caveats=tuple(Caveat(name, each, code="unread" if each in unread else "") for each in warnings),
        stored_diagnoses=(diagnosis,),
    )


def _table_from_dict(name: str, stored: Mapping[str, Any], spec: Table) -> pl.DataFrame:
    columns, rows = _get_field(stored, "columns", list), _get_field(stored, "rows", list)
    _require(len(set(columns)) == len(columns), f"a column of {name} occurs twice")
    _require(set(columns) >= {*spec.keys, *spec.required}, f"{name} lacks a column that tells its rows apart")
    _require(all(type(row) is list and len(row) == len(columns) for row in rows), f"a row of {name} is cut")
    _require(spec.keys or len(rows) == 1, f"{name} must have one row")
    cells = {column: [row[index] for row in rows] for index, column in enumerate(columns)}
    if spec.packed_by:
        lengths = {tuple(map(len, values)) for column, values in cells.items() if column not in spec.packed_by}
        _require(len(lengths) == 1, f"the lists in a row of {name} differ in length")
        (repeats,) = lengths
        for column, values in cells.items():
            lists = [[key] * n for key, n in zip(values, repeats, strict=True)] if column in spec.packed_by else values
            cells[column] = [value for each in lists for value in each]
    table = pl.DataFrame(
        [_build_column(f"{name}.{column}", cells[column], spec) for column in spec.schema if column in cells]
    )
    _require("repeats" not in columns or table["repeats"].sum() <= limits.SAVED_REPEATS, "too many repeats")
    combined = spec.combine([table])
    _require(combined.height == table.height, f"a row of {name} occurs twice")
    return combined


def _build_column(path: str, values: list[Any], spec: Table) -> pl.Series:
    """Polars would turn 1.5 into 1, true into 1 and 5 into "5"."""
    name = path.partition(".")[2]
    wanted = pl.Series(dtype=spec.schema[name]).dtype.to_python()
    allowed = {wanted, type(None), *([int] if wanted is float else [])}
    _require(set(map(type, values)) <= allowed, f"{path} holds a value that is not of the type {wanted.__name__}")
    _require(name not in spec.required or None not in values, f"a row has no {name}")
    column = pl.Series(name, values, dtype=spec.schema[name])
    _require(not (wanted is int and name not in spec.signed and (column < 0).any()), f"{path} is negative")
    return column


def _warn_of_unused_options(options: ReadOptions, summary: Summary) -> Summary:
    """Its events and endpoints were settled when it was saved, and no option must seem to change them."""
    name, unused = summary.files[0], KINDS[summary.kind].unused_groups
    caveats = []
    if options.selection.aspects:
        caveats.append(Caveat(name, "A saved summary keeps no events, so it cannot be narrowed.", code="unselected"))
    if options.group and unused and len(unused(summary, options.group)) == len(options.group):
        caveats.append(Caveat(name, "A saved summary cannot be grouped anew. Save it again with --group."))
    return replace(summary, caveats=(*summary.caveats, *caveats))
