"""The samples of every series of an incident in one table, and the clock that files without a zone or date are on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import polars as pl

from rubyperf_analysis.formats.host import HEROKU_METRICS
from rubyperf_analysis.kinds import series
from rubyperf_analysis.kinds.base import conform
from rubyperf_analysis.kinds.series.tables import COLUMNS, DAY_S
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.loading.hosts import name_hosts


def read_host_metrics(captures: Sequence[Capture]) -> pl.DataFrame:
    """The events of the kind `series`, with `file`, `format`, `role` and `is_ruby`, and with `time` in UTC.

    `host` is the dyno, else what the path tells, else the name in sysstat's banner. A saved summary has no events.
    """
    hosts, offsets, middle_s = name_hosts(captures), find_utc_offsets(captures), _find_middle_s(captures)
    parts = [pl.DataFrame(schema={"file": pl.String, "format": pl.String, **COLUMNS})]
    for capture in captures:
        if capture.kind is not series.KIND or capture.is_saved:
            continue
        events = conform(capture.events(), {"source": pl.String})
        events = events.with_columns(pl.col("source").fill_null(capture.locations[0].name))
        for (file,), rows in events.group_by("source", maintain_order=True):
            by_path = pl.lit(hosts.get(file), pl.String)
            rows = rows.with_columns(
                file="source",
                format=pl.lit(capture.summary.format),
                host=pl.coalesce("host" if capture.summary.format == HEROKU_METRICS.name else by_path, "host"),
                time=_convert_to_utc(offsets.get(file, 0), middle_s),
            )
            parts.append(rows.select(parts[0].columns))
    command = pl.col("command")
    role = pl.when(pl.col("pid").is_not_null()).then(series.find_role(command))
    return pl.concat(parts).with_columns(role=role, is_ruby=series.is_ruby(command))


def find_utc_offsets(captures: Sequence[Capture]) -> dict[str, int]:
    """For each file: the zone of its own requests, else of the logs in its folder, else the commonest in any log.

    Sidekiq writes UTC on any host, so its log says nothing of the host's zone.
    """
    known = {
        file: facts["utc_offset_s"]
        for capture in captures
        if capture.summary.kind == "requests" and "sidekiq" not in capture.summary.format
        for file, facts in capture.file_facts.items()
        if "utc_offset_s" in facts
    }
    by_folder = {PurePath(file).parent: offset for file, offset in known.items()}
    commonest = Counter(list(known.values()) or [0]).most_common(1)[0][0]
    files = (location.name for capture in captures for location in capture.locations)
    return {file: known.get(file, by_folder.get(PurePath(file).parent, commonest)) for file in files}


def _find_middle_s(captures: Sequence[Capture]) -> float | None:
    """The middle of the time that the logs cover, in seconds since 1970."""
    spans = [span for each in captures if each.kind.span and (span := each.kind.span(each.summary))]
    return (min(start for start, _ in spans) + max(end for _, end in spans)) / 2e6 if spans else None


def _convert_to_utc(offset_s: int, middle_s: float | None) -> pl.Expr:
    """top prints only the time of day, so its capture is put on the day that brings it nearest to the logs."""
    dated = pl.when("zone_known").then("time").otherwise(pl.col("time") - pl.duration(seconds=offset_s))
    if middle_s is None:
        return dated
    clock_s = pl.col("clock_s") - offset_s
    days = ((middle_s - (clock_s.min() + clock_s.max()) / 2) / DAY_S).round()
    return pl.coalesce(dated, ((clock_s + days * DAY_S) * 1e6).round().cast(pl.Int64).cast(COLUMNS["time"]))
