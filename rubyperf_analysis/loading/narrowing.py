"""Settles a selection against a whole incident, before its files are read again for that part.

One file cannot tell which of its lines are of an action or an account: that takes the request table. Nor can it tell
when the incident began, or on which day 14:05 was.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, timezone

import polars as pl

from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.secrets import make_private_label
from rubyperf_analysis.common.text import list_choices
from rubyperf_analysis.kinds.base import Span
from rubyperf_analysis.kinds.requests import routes, slugs
from rubyperf_analysis.kinds.requests.records import RequestTable
from rubyperf_analysis.loading.captures import Capture, choose_one_capture
from rubyperf_analysis.loading.files import keeps_records
from rubyperf_analysis.loading.hosts import name_hosts
from rubyperf_analysis.loading.request_table import build_request_table, list_group_columns, name_log
from rubyperf_analysis.source.locate import Choice, Location
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Caveat
from rubyperf_analysis.source.selection import (
    Aspect,
    Condition,
    Moment,
    Selection,
    format_moment,
    get_aspect,
    parse_selection,
)

Halves = tuple[list[Capture], list[Capture]]
"""Two sides that were made of one set of files."""

_MOST_SUGGESTED = 2000
"""The commonest values among which a near one is looked for."""
_SHARED_KINDS = ("queries",)
"""A database serves every host, so its log stays when one host is chosen."""


class NothingSelected(UsageError):
    """No event of any capture falls in the selection."""


@dataclass(frozen=True)
class Part:
    selection: Selection
    locations: list[Location]
    table: RequestTable | None
    hint: str
    """Why no request is chosen, if none is."""

    def options(self, given: ReadOptions) -> ReadOptions:
        """To read the part with. Where the table is at hand, the records need not be kept again."""
        if not self.table:
            return replace(given, selection=self.selection)
        shown = self.table.rows.select(pl.col("route").unique()).collect(engine="streaming")["route"].drop_nulls()
        paths = shown.filter(shown.str.contains(slugs.SLUG, literal=True)).str.replace(r"^\S+ ", "")
        places = frozenset(place for path in paths for place in slugs.read_places(path))
        return replace(given, selection=self.selection, keeps_requests=False, slug_places=places)


def list_open_conditions(selection: Selection) -> list[Condition]:
    return [condition for condition in selection.conditions if condition not in selection.settled]


def needs_whole(selection: Selection, files: int) -> bool:
    counts_seconds = any(not isinstance(moment, datetime) for moment in selection.moments)
    needs_origin = counts_seconds and files > 1 and selection.origin_us is None
    return bool(list_open_conditions(selection) or any(selection.of_day) or needs_origin)


def resolve_selection(captures: Sequence[Capture], selection: Selection) -> Part:
    selection, hosts = _resolve_times(selection, captures), name_hosts(captures)
    logs = [capture for capture in captures if keeps_records(capture.summary)]
    conditions, table, hint, lines = list_open_conditions(selection), logs[0].table if logs else None, "", {}
    if logs and (conditions or logs[0].records):
        table = build_request_table(captures)
        if not table.rows.select(pl.col("pid").count()).collect().item():  # pidstat may have the process all the same
            conditions = [condition for condition in conditions if condition[0] != "pid"]
    if table and conditions:
        table, hint = _filter_table(table, conditions)
        lines = _find_lines(table)
    aspects = frozenset(get_aspect(name) for name, _ in conditions)
    wanted = [set(values) for name, values in selection.fields if name == "host"]
    if wanted and not logs and (known := sorted(set(filter(None, hosts.values())))):
        hint = f" No file is of that host.{list_choices(min(wanted[0]), known)}"
    locations = []
    for capture in captures:
        own = [replace(location, host=hosts[location.name]) for location in capture.locations]
        if capture in logs:
            locations += _choose_lines(own, capture.summary.format, lines, aspects) if aspects else own
        elif wanted and not capture.is_saved and capture.summary.kind not in _SHARED_KINDS:
            chosen = (each for each in own if each.host is None or all(each.host in names for names in wanted))
            locations += [_mark_choice(each, frozenset(["host"])) if each.host else each for each in chosen]
        else:
            locations += own
    selection = replace(selection, settled=frozenset(selection.conditions))
    return Part(selection, list(dict.fromkeys(locations)), _cut_to_time(table, selection) if table else None, hint)


def _mark_choice(location: Location, aspects: frozenset[Aspect], numbers: pl.Series | None = None) -> Location:
    return replace(
        location, chosen=Choice(aspects | (location.chosen.aspects if location.chosen else aspects), numbers)
    )


def _choose_lines(
    locations: list[Location], format: str, lines: dict[str, pl.Series], aspects: frozenset[Aspect]
) -> list[Location]:
    """A file with no chosen request need not be read. One is, if there is no other, so that the capture stays."""
    found = [(each, lines.get(name_log(format, each.name))) for each in locations]
    chosen = [_mark_choice(each, aspects, numbers) for each, numbers in found if numbers is not None]
    return chosen or [_mark_choice(locations[0], aspects, pl.Series(dtype=pl.Int64))]


def _find_lines(table: RequestTable) -> dict[str, pl.Series]:
    origins = table.origins.join(table.rows.select("row"), on="row", how="semi")
    sides = [origins.select(log=f"{side}_log", number=f"{side}_number") for side in ("outer", "inner")]
    by_log = pl.concat(sides).drop_nulls().collect(engine="streaming").partition_by("log", as_dict=True)
    return {log: numbers["number"] for (log,), numbers in by_log.items()}


def _filter_table(table: RequestTable, conditions: Sequence[Condition]) -> tuple[RequestTable, str]:
    rows, columns = table.rows, list_group_columns(table)
    for name, values in conditions:
        if name not in columns:
            raise UsageError(f"The requests have no field {name!r}.{list_choices(name, columns)}")
        found = [_is_endpoint(table, each) if name == "endpoint" else _has_value(table, name, each) for each in values]
        # One misspelt value among several is refused too.
        if missing := [value for value, test in zip(values, found, strict=True) if test is None]:
            known = _list_common_values(table, name) + (
                _list_common_values(table, "route") if name == "endpoint" else []
            )
            hint = f" No request has {name}={missing[0]}.{list_choices(missing[0], known)}"
            return replace(table, rows=rows.clear()), hint
        rows = rows.filter(pl.any_horizontal(test for test in found if test is not None))
    is_empty = rows.select("row").head(1).collect().is_empty()
    return replace(table, rows=rows), " No request meets all of those conditions at once." if is_empty else ""


def _list_common_values(table: RequestTable, name: str) -> list[str]:
    counts = table.rows.group_by(pl.col(name).cast(pl.String)).len().drop_nulls().collect(engine="streaming")
    return counts.sort("len", name, descending=[True, False]).head(_MOST_SUGGESTED)[name].to_list()


def _has_value(table: RequestTable, name: str, value: str) -> pl.Expr | None:
    """None if no request has it. A status may be `5xx`, and a private value the label that a report gave it."""
    column = pl.col(name).cast(pl.String)
    known = table.rows.select(column.unique().drop_nulls()).collect(engine="streaming")[name]
    if name == "status" and value.lower().endswith("xx"):
        known = known.filter(known.str.starts_with(value[:-2]))
    elif value not in known and value.startswith(f"{name}-"):
        known = known.filter([make_private_label(name, each) == value for each in known])
    else:
        known = known.filter(known == value)
    return column.is_in(known.implode()) if known.len() else None


def _is_endpoint(table: RequestTable, wanted: str) -> pl.Expr | None:
    """A request answers to its action and to its path, each with or without the method."""
    names = ["method", "endpoint", "route", "logged_route"]
    named = table.rows.select("row", "endpoint", "route").join(
        table.origins.cast({pl.Categorical: pl.String}), on="row"
    )
    distinct = named.select(names).unique().collect(engine="streaming")
    is_wanted = pl.col("route").eq_missing(wanted) | (pl.col("route").str.replace(r"^\S+ ", "") == wanted)
    for name in ("endpoint", "logged_route"):
        is_wanted |= routes.match_endpoint(wanted, distinct.select("method", endpoint=name))
    chosen = named.join(distinct.filter(is_wanted).lazy(), on=names, how="semi", nulls_equal=True)
    rows = chosen.select("row").collect(engine="streaming")["row"]
    return pl.col("row").is_in(rows.implode()) if rows.len() else None


def _cut_to_time(table: RequestTable, selection: Selection) -> RequestTable:
    """By a request's end, as each log is cut."""
    end_us = pl.col("time").cast(pl.Int64) + (pl.col("latency_s").fill_null(0) * 1e6).round().cast(pl.Int64)
    rows = table.rows

    def instant_us(moment: Moment) -> int:
        if not isinstance(moment, datetime):
            return (selection.origin_us or 0) + round(moment * 1e6)
        return round(moment.replace(tzinfo=moment.tzinfo or _make_zone(table.utc_offset_s)).timestamp() * 1e6)

    if selection.origin_us is not None:  # otherwise the logs have no clock
        rows = rows if selection.since is None else rows.filter(end_us >= instant_us(selection.since))
        rows = rows if selection.until is None else rows.filter(end_us < instant_us(selection.until))
    return replace(table, rows=rows)


def _make_zone(offset_s: int) -> timezone:
    return timezone(timedelta(seconds=offset_s))


def _find_span(captures: Sequence[Capture]) -> Span | None:
    """Of the logs of requests, or else of any other logs."""
    spans = [
        (each.kind.is_user_facing, span)
        for each in captures
        if each.kind.span and (span := each.kind.span(each.summary))
    ]
    best = [span for is_user_facing, span in spans if is_user_facing] or [span for _, span in spans]
    return (min(first for first, _ in best), max(last for _, last in best)) if best else None


def _find_span_of_events(captures: Sequence[Capture]) -> Span | None:
    dated = (each for each in captures if "time" in each.kind.columns and not each.is_saved)
    times = pl.concat([pl.Series(dtype=pl.Int64), *(each.events(["time"])["time"].cast(pl.Int64) for each in dated)])
    first, last = times.to_frame("time").select(first=pl.col("time").min(), last=pl.col("time").max()).row(0)
    return None if first is None else (first, last)


def _find_zone(captures: Sequence[Capture]) -> timezone:
    offsets = Counter(each.summary.meta["utc_offset_s"] for each in captures if "utc_offset_s" in each.summary.meta)
    return _make_zone(max(offsets, key=offsets.__getitem__, default=0))


def _resolve_times(selection: Selection, captures: Sequence[Capture]) -> Selection:
    span = _find_span(captures)
    if span and selection.origin_us is None:
        selection = replace(selection, origin_us=span[0])
    if not any(selection.of_day):
        return selection
    # A capture that tells only the time of day is cut by that, whatever the date.
    first, last = (datetime.fromtimestamp(us / 1e6, UTC) for us in span or _find_span_of_events(captures) or (0, 0))
    zone, (start, end) = _find_zone(captures), selection.of_day
    since = _add_date(start, first, last, zone) if start else None
    until = _add_date(end, first, last, zone, after=since) if end else None
    return replace(selection, of_day=(None, None)).narrowed(Selection(since, until))


def _add_date(of_day: time, first: datetime, last: datetime, zone: timezone, after: datetime | None = None) -> datetime:
    """The one such moment within the logs, or else the nearest."""
    days = (first.date() + timedelta(days=count) for count in range(-1, (last - first).days + 3))
    moments = [datetime.combine(day, of_day, of_day.tzinfo or zone) for day in days]
    if after:
        return min(moment for moment in moments if moment > after)
    within = [moment for moment in moments if first <= moment < last]
    if len(within) > 1:
        raise UsageError(
            f"The logs pass {of_day} on {len(within)} days. Give the date too, such as {format_moment(within[-1])}."
        )
    return min(moments, key=lambda moment: max(first - moment, moment - last))


def refuse_if_nothing(captures: Sequence[Capture], whole: Sequence[Capture] = (), hint: str = "") -> None:
    """An empty answer would read as if all were well."""
    if captures and not captures[0].options.selection.aspects:
        return
    narrowed = [capture for capture in captures if not capture.ignores_selection]
    if captures and not narrowed and not hint:
        caveat = next(each for each in captures[0].summary.caveats if each.code == "unselected")
        raise UsageError(f"{caveat.text()} Leave the selection out, or name a capture that can be narrowed so.")
    if any(capture.kind.size(capture.summary) for capture in narrowed):
        return
    named = [*whole, *captures]
    first = next((each for each in named if each.kind.is_user_facing), named[0])
    selection = captures[0].options.selection if captures else Selection()
    if not hint and selection.moments and (span := _find_span(whole)):
        start, end = (format_moment(datetime.fromtimestamp(us // 1_000_000, _find_zone(whole))) for us in span)
        hint = f" The logs run from {start} to {end}, which is {(span[1] - span[0]) / 1e6:,.0f} s."
    for column, wanted in (("thread_name", selection.thread), ("pid", selection.pid)):
        known = (str(name) for each in whole for name in each.rows.get_column(column, default=pl.Series()).drop_nulls())
        hint = hint or ("" if wanted is None else list_choices(str(wanted), known))
    raise NothingSelected(f"{first.name}: the selection matches nothing.{hint or ' Choose another part.'}")


def warn_of_empty(captures: Sequence[Capture]) -> Iterator[Caveat]:
    for capture in captures:
        if (aspects := capture.options.selection.aspects) and not capture.kind.size(capture.summary):
            yield Caveat(capture.name, f"Nothing in it falls in the chosen {' and '.join(sorted(aspects))}.")


def split_at_time(read: Callable[[ReadOptions], list[Capture]], options: ReadOptions, at: Moment | str) -> Halves:
    """Read the files twice, before and from a time. Each half is one run, and captures without a clock are left out."""
    sides = []
    for word, window in (("before", parse_selection(until=at)), ("from", parse_selection(since=at))):
        when = format_moment(window.moments[0]) if window.moments else at
        try:
            timed = [each for each in read(replace(options.narrowed(window), runs="one")) if not each.ignores_selection]
        except NothingSelected as error:
            raise UsageError(f"Nothing is logged {word} {when}. Split at a time within the log. {error}") from error
        sides.append(
            [
                replace(each, summary=replace(each.summary, files=(f"{each.name} {word} {when}",)), grouping="")
                for each in timed
            ]
        )
    return sides[0], sides[1]


def split_paste(captures: Sequence[Capture]) -> Halves:
    """Of one file that holds the results of before and of after."""
    capture = choose_one_capture(captures, "Give two sides to compare.")
    if not (halves := capture.kind.halves(capture.summary)):
        raise UsageError(
            f"{capture.name}: this is one side only. Give a before and an after, a log and a time to split it at "
            "(--split-at), or a benchmark's paste that holds both sides."
        )
    before, after = (
        capture.as_one_run(replace(capture.summary, tables=tables, files=(f"{capture.name} ({word})",)))
        for word, tables in zip(("before", "after"), halves, strict=True)
    )
    return [before], [after]
