"""The kinds of capture. Every format maps onto one."""

import importlib
from collections.abc import Sequence
from typing import cast

from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.kind import Kind
from rubyperf_analysis.source.meta import Meta

_MODULES = ("requests", "calls", "timeline", "profile", "timings", "series", "queries", "messages")


class _Kinds(dict[str, Kind]):
    """Imports a kind on first use, since most commands need one or two. Each is its module's `KIND`."""

    def __missing__(self, name: str) -> Kind:
        if name not in _MODULES:
            raise KeyError(name)
        return self.setdefault(name, importlib.import_module(f"{__name__}.{name}").KIND)


KINDS = _Kinds()


def merge(summaries: Sequence[Summary]) -> Summary:
    """Add up summaries of one format and basis. Facts on which they disagree become unknown."""
    first = summaries[0]
    if len(summaries) == 1:
        return first
    kind = KINDS[first.kind]
    tables = kind.merge(summaries)
    return Summary(
        kind=first.kind,
        format=first.format,
        tables=tables,
        basis=first.basis,
        meta=_shared_meta(summaries) | kind.facts(tables),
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
