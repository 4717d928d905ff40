"""The kinds of capture. Every format maps onto one."""

from collections.abc import Sequence
from typing import cast

from rubyperf_analysis.kinds import calls, messages, queries, requests, series, timings
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.kind import Kind
from rubyperf_analysis.kinds.profile import PROFILE
from rubyperf_analysis.kinds.timeline import TIMELINE
from rubyperf_analysis.source.meta import Meta

KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        requests.KIND,
        calls.KIND,
        TIMELINE,
        PROFILE,
        timings.KIND,
        series.KIND,
        queries.KIND,
        messages.KIND,
    )
}


def merge(summaries: Sequence[Summary]) -> Summary:
    """Add up summaries of one format and basis. Facts on which they disagree become unknown."""
    first = summaries[0]
    if len(summaries) == 1:
        return first
    tables, meta = KINDS[first.kind].merge(summaries), _shared_meta(summaries)
    return Summary(
        kind=first.kind,
        format=first.format,
        tables=tables,
        basis=first.basis,
        meta=meta | queries.facts_of(tables) if first.kind == queries.KIND.name else meta,
        files=tuple(file for part in summaries for file in part.files),
        lines_read=sum(part.lines_read for part in summaries),
        skipped_lines=sum(part.skipped_lines for part in summaries),
        partial=any(part.partial for part in summaries),
        caveats=tuple(caveat for part in summaries for caveat in part.caveats),
        stored_diagnoses=tuple(stored for part in summaries for stored in part.stored_diagnoses),
    )


def _shared_meta(summaries: Sequence[Summary]) -> Meta:
    first = summaries[0].meta
    return cast(Meta, {key: value for key, value in first.items() if all(s.meta.get(key) == value for s in summaries)})
