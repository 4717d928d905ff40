"""Judges a timeline trace by trace, since each process has a lock of its own."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from rubyperf_analysis.causes.base import Detection
from rubyperf_analysis.causes.shared import kinds
from rubyperf_analysis.common import units
from rubyperf_analysis.common.findings import CannotTell, Finding, rank_finding
from rubyperf_analysis.common.text import shorten_text
from rubyperf_analysis.kinds.base import Summary, Tables

SHORTEST_NS = 500_000_000
"""Five default timeslices. Less than this, of a trace or of a symptom, may be chance."""

TOO_BRIEF = CannotTell("threads do wait for the GVL, but so briefly that it may be chance; trace for longer")

HELD_NS = pl.sum_horizontal("running_ns", "gc_ns")


def format_ns(ns: float) -> str:
    return units.duration(ns / 1e9)


def name_thread(tables: Tables, tid: int) -> str:
    name = tables["threads"].filter(tid=tid)["thread_name"].item()
    return f"thread {tid}" if name is None else f'"{shorten_text(name, 60)}" (tid {tid})'


def judge_traces(summary: Summary, judge: Callable[[Tables], Detection]) -> Detection:
    """One bad trace is a finding. The problem is ruled out only if every trace rules it out."""
    count = summary.tables["traces"].height
    parts = {name: table.partition_by("trace", as_dict=True) for name, table in summary.tables.items()}
    outcomes = [
        _judge_if_fit({name: parts[name].get((trace,), table.clear()) for name, table in summary.tables.items()}, judge)
        for trace in range(count)
    ]
    found = [outcome for outcome in outcomes if isinstance(outcome, Finding)]
    if not found:
        return next(filter(None, outcomes), None)
    worst = min(found, key=rank_finding)
    if count == 1:
        return worst
    # By number, because findings are saved, and paths are not.
    which = f"Seen in {len(found)} of {count} traces, worst in number {outcomes.index(worst) + 1}."
    return replace(worst, evidence=f"{which} {worst.evidence}")


def _judge_if_fit(tables: Tables, judge: Callable[[Tables], Detection]) -> Detection:
    no_blame, duration_ns = tables["traces"].select("no_blame", "duration_ns").row(0)
    if no_blame not in (None, kinds.timeline.reducing.SEVERAL_LOCKS):
        return CannotTell(no_blame[0].lower() + no_blame[1:].rstrip("."))
    if duration_ns < SHORTEST_NS:
        return CannotTell(f"the trace lasts under {format_ns(SHORTEST_NS)}")
    outcome = judge(tables)
    # Where nobody waits, it does not matter how many locks there are.
    if outcome and no_blame:
        return CannotTell("threads wait, but there are several locks, and the trace does not say who shares one", True)
    return outcome
