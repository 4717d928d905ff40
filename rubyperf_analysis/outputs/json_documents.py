"""The JSON of `summarize`, `compare` and `explain`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from rubyperf_analysis.diagnosis.findings import diagnose_capture
from rubyperf_analysis.diagnosis.incident import Incident
from rubyperf_analysis.kinds.base import Extra
from rubyperf_analysis.loading.captures import Capture

if TYPE_CHECKING:
    from rubyperf_analysis.diagnosis.accounts import Account
    from rubyperf_analysis.diagnosis.explanation import Explanation

SCHEMA = 1


def list_records(table: pl.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity, so those become null."""
    floats = pl.selectors.float()
    return table.with_columns(pl.when(floats.is_finite()).then(floats).name.keep()).to_dicts()


def format_line(document: dict[str, Any]) -> str:
    # ASCII only, so that no control character from a capture reaches a terminal.
    return json.dumps(document, allow_nan=False)


def build_summary(capture: Capture, rows: pl.DataFrame, more: Sequence[Extra] = ()) -> dict[str, Any]:
    whole, diagnosis = capture.summary, diagnose_capture(capture)
    return {
        "schema": SCHEMA,
        "kind": whole.kind,
        "format": whole.format,
        "basis": whole.basis or None,
        "files": list(dict.fromkeys(whole.files)),
        "lines_read": whole.lines_read or None,
        "skipped_lines": whole.skipped_lines,
        "partial": whole.partial,
        "totals": capture.totals,
        "rows": list_records(rows),
        **{extra.name: None if extra.rows is None else list_records(extra.rows) for extra in (*capture.extras, *more)},
        "findings": [finding.to_dict() for finding in diagnosis.findings],
        "not_checked": {name: why.reason for name, why in diagnosis.not_checked.items()},
        "notes": capture.notes,
        "warnings": capture.warnings(),
    }


def build_comparison(incident: Incident) -> dict[str, Any]:
    result, groups = incident.comparison, incident.fates.findings()
    assert result
    return {
        "schema": SCHEMA,
        "verdict": result.verdict,
        "sentence": result.sentence,
        "comparisons": [
            {
                "kind": change.kind,
                "format": change.after.summary.format,
                "verdict": change.verdict,
                "sentence": change.sentence,
                "runs": {"before": len(change.before.runs), "after": len(change.after.runs)},
                "overall": list_records(change.overall),
                "rows": list_records(change.rows),
                "app_rows": list_records(change.app_rows),
                "shift": change.shift,
                "appeared": list_records(change.appeared),
                "vanished": list_records(change.vanished),
                "notes": list(change.notes),
            }
            for change in result.changes
        ],
        "findings": {name: [finding.to_dict() for finding in found] for name, found in groups.items()},
        "warnings": incident.warnings(),
    }


def build_explanation(explanation: "Explanation") -> dict[str, Any]:
    from rubyperf_analysis.diagnosis import sentences

    return {
        "schema": SCHEMA,
        "verdict": explanation.verdict,
        "sentence": sentences.write_headline(explanation).text,
        "episodes": [_build_episode(each) for each in explanation.episodes],
        "causes": [{"added_s": None, "until": None, "effects": []} | each.to_dict() for each in explanation.causes],
        **{name: [each.to_dict() for each in getattr(explanation, name)] for name in ("standing", "fixed")},
        "breakdown": list_records(explanation.breakdown),
        "remarks": list(sentences.list_remarks(explanation)),
        "next_capture": sentences.suggest_capture(explanation) or None,
        "warnings": explanation.warnings(quoting=False),
    }


def _build_episode(account: "Account") -> dict[str, Any]:
    case, (start, end) = account.case, account.times
    return {
        "start": start.isoformat(),
        "end": end and end.isoformat(),
        **account.figures,
        "slices": [
            {
                "field": each.field,
                "value": case.label(each.field, each.value),
                "excess_share": round(each.excess_share, 4),
                "traffic_share": round(each.traffic_share, 4),
            }
            for each in case.slices
        ],
        "causes": [each.id for each in account.causes],
        "ruled_out": account.dismissals,
    }
