"""Holds captures to a budget: finds the figure that its key names, and judges it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rubyperf_analysis.common import units
from rubyperf_analysis.common.errors import UsageError
from rubyperf_analysis.common.secrets import drop_credentials, mask_secrets
from rubyperf_analysis.common.text import list_choices, suggest_name
from rubyperf_analysis.gate.check import Budget, Check
from rubyperf_analysis.gate.outcome import Ruling
from rubyperf_analysis.gate.sources import is_side_stream
from rubyperf_analysis.kinds.base import Extra, Totals
from rubyperf_analysis.kinds.kind import Metric
from rubyperf_analysis.loading.captures import Capture
from rubyperf_analysis.outputs.blocks import Block, make_grid

_EVIDENCE_ROWS = 8
_IMPLAUSIBLE_HEADROOM = 100
"""A bare time that is this many times the measured figure was meant in milliseconds, and could never fail."""


@dataclass(frozen=True, eq=False)
class _Figure:
    """What a budget's key names in one capture."""

    capture: Capture
    column: str
    rows: pl.DataFrame | None
    """None for a total."""

    @property
    def metric(self) -> Metric:
        return self.capture.kind.metric(self.column)

    @property
    def values(self) -> list[float | None]:
        values = [_gather_totals(self.capture)[self.column]] if self.rows is None else self.rows[self.column]
        return [None if value is None or math.isnan(value) else value for value in values]


def judge_budget(budget: Budget, captures: Sequence[Capture], check: Check) -> list[Ruling]:
    """Of a mixed folder, every capture that records the figure must keep the budget."""
    named = _find_figures(budget, captures)
    limit = _parse_limit(budget, named[0].column)
    present = [figure for figure in named if figure.values]
    if not present:
        return [_judge_absence(budget, named)]
    known = [figure for figure in present if None not in figure.values]
    if not known:
        raise _make_unrecorded_error(budget, present[0])
    return [_judge_figure(budget, limit, figure, check, names_capture=len(captures) > 1) for figure in known]


def is_per_operation(budget: Budget, captures: Sequence[Capture]) -> bool:
    return any(figure.metric.over_runs for figure in _find_figures(budget, captures))


def _find_figures(budget: Budget, captures: Sequence[Capture]) -> list[_Figure]:
    if not budget.row:
        captures = [each for each in captures if not is_side_stream(each, captures)] or captures
    found = [
        _Figure(capture, column, _match_rows(capture, budget.row) if budget.row else None)
        for capture in captures
        if (column := _find_full_name(budget.column, _list_names(budget, capture)))
    ]
    if found:
        return found
    capture = captures[0]
    for each in captures:
        if _match_rows(each, budget.key).height:
            keys = ", ".join(_list_columns(each))
            raise UsageError(f"{each.name}: {budget.key!r} is a row. Add a dot and one of its columns: {keys}.")
    known = [name for each in captures for name in _list_names(budget, each)]
    what = f"column {budget.column!r}, which {budget.key!r} names" if budget.row else f"total {budget.key!r}"
    rows = "" if budget.row else " A budget on a row is written ROW.column."
    raise UsageError(f"{capture.name}: this {capture.title} has no {what}.{list_choices(budget.column, known)}{rows}")


def _list_names(budget: Budget, capture: Capture) -> list[str]:
    return _list_columns(capture) if budget.row else list(_gather_totals(capture))


def _parse_limit(budget: Budget, column: str) -> float:
    unit, written = units.unit_of(column), f"{budget.bound} {budget.key} = {budget.limit}"
    try:
        limit = units.parse_quantity(budget.limit, unit)
    except (UsageError, OverflowError) as error:
        raise UsageError(f"{budget.bound} {budget.key}: {error}") from error
    if unit == "share" and (limit > 1 or (limit == 1 and budget.bound == "max")):
        never = "fail" if budget.bound == "max" else "pass"
        meant = "" if "%" in str(budget.limit) else f' Write "{limit:g}%" or {limit / 100:g}.'
        raise UsageError(f"{written} could never {never}, because a share is at most 100%.{meant}")
    if (budget.bound, limit) in (("min", 0), ("max", float("inf"))):
        raise UsageError(f"{written} could never fail. Give the limit that a healthy run keeps.")
    return limit


def _make_unrecorded_error(budget: Budget, figure: _Figure) -> UsageError:
    capture = figure.capture
    cause = f"this {capture.title} does not record {budget.key}, so its budget cannot be checked"
    return UsageError(f"{capture.name}: {cause}. Capture it so that it does (see `rubyperf summarize`), or drop it.")


def _judge_absence(budget: Budget, named: Sequence[_Figure]) -> Ruling:
    capture = named[0].capture
    names = (figure.capture.rows.select(figure.capture.kind.row_names[0]) for figure in named)
    hint = suggest_name(budget.row, (name for each in names for name in each.to_series()))
    missing = f"{capture.name}: there is no row {budget.row!r}"
    if all(figure.capture.rows[figure.column].count() == 0 for figure in named):
        raise _make_unrecorded_error(budget, named[0])
    if not budget.may_be_absent:
        raise UsageError(f"{missing}.{hint} If its absence is fine, name it in allow_absent.")
    for figure in named:
        if why := figure.capture.kind.hides_rows(figure.capture.summary):
            raise UsageError(f"{missing}, but {why}, so the row may be there unseen. Use a capture that lists it.")
    return Ruling("passed", f"{budget.row} is absent, which is allowed.")


def _judge_figure(budget: Budget, limit: float, figure: _Figure, check: Check, *, names_capture: bool) -> Ruling:
    capture, column, is_max = figure.capture, figure.column, budget.bound == "max"
    per = check.policy.per[1] if check.policy.per and figure.metric.over_runs else None
    runs = len(capture.runs) if figure.metric.over_runs == "sum" else 1
    operations = per * runs if per else 1
    lowest, highest = (float(f"{each / operations:.12g}") for each in _bound_figure(figure, is_max=is_max))
    kept, broken = (highest <= limit, lowest > limit) if is_max else (lowest >= limit, highest < limit)
    if not (kept or broken):
        raise _make_ambiguous_error(budget, figure, lowest, highest)
    value = highest if kept == is_max else lowest
    shown, bound = _format_distinctly(column, value, limit)
    shown = shown if lowest == highest else f"{'at most' if value == highest else 'at least'} {shown}"
    where = f" in {capture.name}" if names_capture else ""
    subject = f"{budget.key}{f' per {check.policy.operation}' if per else ''}{where}"
    if runs > 1 and not per:
        subject += f", added over {runs} runs,"
    side = ("within" if kept else "over") if is_max else ("not under" if kept else "under")
    sentence = (
        f"{subject} is {shown}, {side} the {'limit' if is_max else 'minimum'} of {bound}{_describe_pooling(figure)}."
    )
    if per:
        each = f": {runs:,} runs of {units.number(per)} each" if runs > 1 else ""
        sentence += f" The total was divided by {units.number(operations)}{each}."
    if broken:
        return Ruling("failed", sentence, _list_evidence(capture, column, figure.rows))
    doubt = capture.kind.doubt(capture.summary, column, figure.rows, limit * operations) if is_max else None
    if doubt and not (doubt.is_partial and check.allow_partial):
        way_out = " To judge the rest, set allow_partial." if doubt.is_partial else ""
        raise UsageError(f"{capture.name}: {budget.key} cannot be judged: {doubt.sentence}{way_out}")
    _refuse_mistaken_unit(budget, column, value, limit)
    return Ruling("passed", sentence)


def _list_evidence(capture: Capture, column: str, rows: pl.DataFrame | None) -> tuple[Block, ...]:
    """The rows that broke a budget, and what the capture knows of why. `rows` is None for a total."""
    kind = capture.kind
    # A pattern may match paths that the rows fold together, and the names in those are private.
    table = capture.rows if rows is None else kind.name_like_rows(capture.summary)(rows)
    order = kind.drivers.get(column, column)
    if order in table.columns:
        table = table.sort(order, descending=True, nulls_last=True, maintain_order=True)
    title = "Largest rows" if rows is None else "The rows that these limits apply to"
    own = Extra("rows", title, kind.for_text(capture.summary, table), tuple(dict.fromkeys((*kind.shown, order))))
    tables = sorted([own, *kind.behind(capture.summary, column, table)], key=lambda extra: not extra.leads)
    grids = (
        make_grid(each.title, each.rows, each.shown, _EVIDENCE_ROWS)
        for each in tables
        if each.rows is not None and each.rows.height
    )
    # Secrets are masked, because a CI log is handed round.
    return tuple(replace(each, cells=[list(map(mask_secrets, row)) for row in each.cells]) for each in grids)


def _bound_figure(figure: _Figure, *, is_max: bool) -> tuple[float, float]:
    """The least and the most that the figure can be. They differ only for frames that may share samples."""
    values = [value for value in figure.values if value is not None]
    if figure.metric.overlaps and figure.rows is not None:
        return max(values), min(sum(values), 1) if figure.column.endswith("share") else sum(values)
    value = sum(values) if figure.metric.adds_up else max(values) if is_max else min(values)
    return value, value


def _describe_pooling(figure: _Figure) -> str:
    if (count := len(figure.values)) == 1:
        return ""
    return f" ({count:,} rows together)" if figure.metric.adds_up else f" (worst of {count:,} rows)"


def _make_ambiguous_error(budget: Budget, figure: _Figure, lowest: float, highest: float) -> UsageError:
    assert figure.rows is not None
    name, file = figure.rows.sort(figure.column, descending=True, maintain_order=True).select("name", "file").row(0)
    span = " and ".join(units.human(figure.column, value) for value in (lowest, highest))
    return UsageError(
        f"{figure.capture.name}: {budget.row!r} names {figure.rows.height} frames that may share samples, so "
        f"{budget.column} lies between {span}. Name one, as in {f'{name} ({file})' if file else name!r}."
    )


def _format_distinctly(column: str, value: float, limit: float) -> tuple[str, str]:
    """With as many digits as tell the two apart, so as never to say that 250 ms is over 250 ms."""
    shown = units.human(column, value), units.human(column, limit)
    if shown[0] != shown[1] or value == limit:
        return shown
    scale, suffix = {"seconds": (1, " s"), "share": (100, "%"), "bytes": (1, " B")}.get(units.unit_of(column), (1, ""))
    return f"{value * scale:,.10g}{suffix}", f"{limit * scale:,.10g}{suffix}"


def _refuse_mistaken_unit(budget: Budget, column: str, value: float, limit: float) -> None:
    """Refuse a bare time that was surely meant in milliseconds. A limit below 1, such as 0.25, is plainly in
    seconds.
    """
    is_bare_time = units.unit_of(column) == "seconds" and str(budget.limit).strip()[-1].isdigit()
    if is_bare_time and budget.bound == "max" and limit >= max(1, _IMPLAUSIBLE_HEADROOM * value):
        raise UsageError(
            f"max {budget.key} = {budget.limit} is in seconds, and could hardly fail, because the capture has "
            f'{units.duration(value)}. Write "{limit:g}ms", or "{limit:g}s" if you mean that.'
        )


def _gather_totals(capture: Capture) -> Totals:
    return capture.totals | capture.kind.budget_totals(capture.summary)


def _list_columns(capture: Capture) -> list[str]:
    return [name for name, dtype in capture.rows.schema.items() if dtype.is_numeric() and name not in capture.kind.key]


def _find_full_name(given: str, names: Iterable[str]) -> str | None:
    """`p95` stands for `p95_s`."""
    return next((name for name in names if name in (given, f"{given}_s")), None)


def _match_rows(capture: Capture, row: str) -> pl.DataFrame:
    """The rows of exactly that name. If there is none, `*` stands for any text."""
    names = capture.kind.row_names
    # A saved summary masks the query strings of URLs.
    tests = [pl.any_horizontal(name.is_in([row, drop_credentials(row), mask_secrets(row)]) for name in names)]
    if "*" in row:
        pattern = f"(?s)^{'.*'.join(map(pl.escape_regex, drop_credentials(row).split('*')))}$"
        tests.append(pl.any_horizontal(name.str.contains(pattern) for name in names))
    tables = [table for table in (capture.kind.finer_rows(capture.summary), capture.rows) if table is not None]
    found = (table.filter(test) for test in tests for table in tables)
    return next((rows for rows in found if rows.height), capture.rows.clear())
