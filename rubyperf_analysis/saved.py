"""Saved summaries: versioned JSON that stands in for a capture."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rubyperf_analysis.errors import CaptureError, UsageError
from rubyperf_analysis.findings.base import Diagnosis
from rubyperf_analysis.kinds import KINDS
from rubyperf_analysis.kinds.base import Summary, Table
from rubyperf_analysis.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat
from rubyperf_analysis.source.stream import Head, Source

VERSION = 1
_MARK = "rubyperf_summary"
_OPENING = re.compile(rf'\s*\{{\s*(?:"{_MARK}"\s*:|"captures"\s*:\s*\[\s*\{{\s*"basis")')


def is_saved(head: Head) -> bool:
    """The second opening is that of a file whose keys a formatter has sorted."""
    return bool(_OPENING.match(head.text))


def is_saved_file(path: Path) -> bool:
    with path.open("rb") as file:
        return is_saved(Source(str(path), file).head())


def dumps(captures: Sequence[tuple[Summary, Sequence[Summary], Diagnosis]]) -> str:
    """Write each capture's whole, runs and diagnosis. No path, date or host is kept, so equal data gives equal text."""
    document = {
        _MARK: VERSION,
        "captures": [
            {
                "kind": whole.kind,
                "format": whole.format,
                "basis": whole.basis,
                "totals": KINDS[whole.kind].totals(whole),  # for whoever reads a diff; never read back
                "diagnosis": diagnosis.to_dict(),
                "runs": [_run_to_dict(run) for run in runs],
            }
            for whole, runs, diagnosis in captures
        ],
    }
    return _laid_out(document, 0) + "\n"


def _run_to_dict(run: Summary) -> dict[str, Any]:
    kind = KINDS[run.kind]
    tables = kind.for_saving(run)
    return {
        "meta": dict(sorted(run.meta.items())),
        "lines_read": run.lines_read,
        "skipped_lines": run.skipped_lines,
        "partial": run.partial,
        "warnings": list(dict.fromkeys(caveat.message for caveat in run.caveats)),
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


def _laid_out(value: Any, depth: int) -> str:
    """Indented JSON in which a tuple, and so a table's row, stays on one line."""
    if not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if isinstance(value, dict):
        items, brackets = [f"{json.dumps(key)}: {_laid_out(item, depth + 1)}" for key, item in value.items()], "{}"
    else:
        items, brackets = [_laid_out(item, depth + 1) for item in value], "[]"
    indent = "\n" + " " * depth
    return f"{brackets[0]}{indent} {f',{indent} '.join(items)}{indent}{brackets[1]}"


def read(source: Source, options: ReadOptions) -> list[Summary]:
    if options.since or options.until:
        raise UsageError(f"{source.name}: a saved summary keeps no times to select by. Name the log itself.")
    try:
        document = json.loads(source.text())
        if document[_MARK] > VERSION:
            cause = f"this summary has format version {document[_MARK]}, and this rubyperf reads up to {VERSION}"
            raise CaptureError(source.name, cause, "It was saved by a newer rubyperf: upgrade.")
        summaries = [_run_from_dict(source.name, each, run) for each in document["captures"] for run in each["runs"]]
        if not summaries:
            raise ValueError("it holds no run")
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = f"this saved summary is damaged ({type(error).__name__}: {str(error).partition(chr(10))[0]})"
        raise CaptureError(source.name, cause, "Restore it from version control, or save it again.") from error
    return summaries


def _run_from_dict(name: str, capture: Mapping[str, Any], run: Mapping[str, Any]) -> Summary:
    specs = KINDS[capture["kind"]].tables
    return Summary(
        kind=capture["kind"],
        format=str(capture["format"]),
        tables={table: _table_from_dict(run["tables"][table], spec) for table, spec in specs.items() if spec.saved},
        basis=str(capture["basis"]),
        meta=dict(run["meta"]),
        files=(name,),
        lines_read=int(run["lines_read"]),
        skipped_lines=int(run["skipped_lines"]),
        partial=bool(run["partial"]),
        caveats=tuple(Caveat(name, str(message)) for message in run["warnings"]),
        stored_diagnoses=(Diagnosis.from_dict(capture["diagnosis"]).to_dict(),),
    )


def _table_from_dict(stored: Mapping[str, Any], spec: Table) -> pl.DataFrame:
    packed = [name for name in stored["columns"] if spec.packed_by and name not in spec.packed_by]
    schema = {name: pl.List(spec.schema[name]) if name in packed else spec.schema[name] for name in stored["columns"]}
    table = pl.DataFrame(stored["rows"], schema=schema, orient="row")
    return spec.combine([table.explode(packed) if packed else table])
