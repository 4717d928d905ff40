"""The profile kind on small synthetic batches, whose answers can be counted by eye."""

import io

import polars as pl
import pytest

from rubyperf_analysis.common import limits
from rubyperf_analysis.common.errors import CaptureError, UsageError
from rubyperf_analysis.kinds import merge, profile
from rubyperf_analysis.kinds.base import Summary
from rubyperf_analysis.kinds.profile import KIND, Portion, UnitCost
from rubyperf_analysis.source.options import ReadOptions
from rubyperf_analysis.source.reading import Reading
from rubyperf_analysis.source.stream import Source

NAMES = {"name": ["main", "walk", "leaf", "walk", "unused"], "file": ["a.rb", "a.rb", None, "a.rb", None]}
STACKS = {
    "stack": [[0, 1, 3, 1, 2], [0, 1], [0, 2], []],
    "lines": [[1, 5, 5, 6, 0], [1, 7], None, []],
    "samples": [4, 3, 2, 1],
}
COUNTED = (
    {"name": ["main", "other"], "file": ["a.rb", "b.rb"]},
    {"frame": [0, 1], "self_samples": [1, 9], "total_samples": [10, 9]},
    {"caller": [0], "callee": [1], "samples": [9]},
    {"frame": [0], "line": [1], "self_samples": [1], "total_samples": [10]},
    {"samples": [10], "gc_samples": [0]},
)


def reading_with(**meta):
    return Reading(Source("synthetic", io.BytesIO()), ReadOptions(), meta=meta)


def summary_of(*batches, **meta):
    tables = KIND.reduce(map(pl.DataFrame, batches), reading_with(**meta))
    return Summary("profile", "synthetic", tables, meta=meta, files=("synthetic",))


def counts(summary):
    return KIND.rows(summary).select("name", "self_samples", "total_samples").rows()


def test_recursion_counts_once_and_equal_names_are_one_frame():
    summary = summary_of(NAMES, STACKS)
    assert counts(summary) == [("leaf", 6, 6), ("walk", 3, 7), ("main", 0, 9)]
    assert KIND.totals(summary)["samples"] == 10


def test_shares_go_by_weight():
    summary = summary_of(NAMES, {"stack": [[0], [1]], "samples": [3, 1], "weight": [10, 90]}, weight_unit="events")
    assert KIND.rows(summary).select("name", "self_share").rows() == [("walk", 0.9), ("main", 0.1)]
    assert "by weight" in KIND.notes(summary)[0]


def test_callers_callees_and_lines():
    summary = summary_of(NAMES, STACKS)
    assert profile.rank_callers(summary, "walk").select("name", "samples").rows() == [("main", 7), ("walk", 4)]
    assert profile.rank_callees(summary, "main", "a.rb").select("name", "share").rows() == [
        ("walk", 0.7),
        ("leaf", 0.2),
    ]
    lines = profile.rank_lines(summary, "walk").select("line", "self_samples", "total_samples")
    assert lines.rows() == [(5, 0, 4), (6, 0, 4), (7, 3, 3)]
    assert profile.rank_callers(summary, "main").is_empty()
    assert profile.rank_lines(summary, "leaf").is_empty()


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'walk'"):
        profile.rank_callers(summary_of(NAMES, STACKS), "walks")
    with pytest.raises(UsageError, match=r"is in 'a\.rb'"):
        profile.rank_callers(summary_of(NAMES, STACKS), "walk", "b.rb")


def test_named_stacks_keep_every_sample():
    stacks = profile.name_stacks(summary_of(NAMES, STACKS, {"samples": [12]}))
    assert stacks.select("stack", "samples").rows() == [
        (["main", "leaf"], 2),
        (["main", "walk"], 3),
        (["main", "walk", "walk", "walk", "leaf"], 4),
        (["[no stack]"], 3),
    ]
    with pytest.raises(UsageError, match="raw: true"):
        profile.name_stacks(summary_of(*COUNTED))


def test_share_under_is_exact_with_stacks_and_a_lower_bound_without():
    summary = summary_of(NAMES, STACKS)
    assert profile.measure_share(summary, "walk|leaf") == Portion(0.9, 9, exact=True)
    assert profile.measure_share(summary, "walk", "leaf") == Portion(0.4, 4, exact=True)
    assert profile.measure_share(summary, "walk", leaf=True) == Portion(0.3, 3, exact=True)
    assert profile.measure_share(summary_of(*COUNTED), "other") == Portion(0.9, 9, exact=False)
    assert profile.measure_share(summary_of(*COUNTED), "absent") == Portion(0, 0, exact=False)


def test_stack_frames_keep_to_the_stacks_asked_for():
    long = profile.unroll_stacks(summary_of(NAMES, STACKS), pl.col("name") == "leaf")
    assert sorted(long.filter("is_leaf").select("name", "samples").rows()) == [("leaf", 2), ("leaf", 4)]
    assert sorted(long.group_by("row").agg("line")["line"].to_list(), key=len) == [[None, None], [1, 5, 5, 6, None]]


def test_merging_with_a_capture_without_stacks_keeps_samples_callers_and_lines():
    whole = merge([summary_of(NAMES, STACKS), summary_of(*COUNTED)])
    assert counts(whole) == [("other", 9, 9), ("leaf", 6, 6), ("walk", 3, 7), ("main", 1, 19)]
    assert profile.rank_callees(whole, "main")["samples"].to_list() == [9, 7, 2]
    assert profile.rank_lines(whole, "main")["total_samples"].to_list() == [17]
    assert "stacks" not in whole.tables
    assert KIND.totals(whole)["gc_samples"] is None


def test_weights_in_unlike_units_are_not_added():
    timed = summary_of(NAMES, STACKS, weight_unit="ns", weight_per_sample=1000)
    whole = merge([timed, summary_of(NAMES, STACKS)])
    assert whole.tables["totals"]["weight"].item() == 20
    assert profile.find_unit_cost(whole).unit == "unknown"


def test_measured_time_outranks_the_interval_asked_for():
    meta = {"weight_unit": "nominal_us", "weight_per_sample": 1000}
    nominal, measured = (summary_of(NAMES, STACKS, *more, **meta) for more in ((), ({"time_ns": [40_000_000]},)))
    assert profile.find_unit_cost(nominal) == UnitCost("seconds", 1e-6, nominal=True)
    assert KIND.totals(nominal)["total_s"] is None
    assert KIND.totals(measured)["total_s"] == 0.04


@pytest.mark.parametrize("batches", [({"samples": [0]},), ({"stack": [[]], "samples": [1]},)])
def test_a_profile_without_frames(batches):
    summary = merge([summary_of(*batches)] * 2)
    assert counts(summary) == []
    assert KIND.notes(summary) == []
    assert profile.measure_share(summary, "x").share == 0


def test_events_name_their_stacks():
    (events,) = KIND.events(map(pl.DataFrame, (NAMES, STACKS)), reading_with())
    assert events.select("name", "file", "stack").rows()[1:] == [
        ("walk", "a.rb", ["main", "walk"]),
        ("leaf", None, ["main", "leaf"]),
        (None, None, []),
    ]
    (events,) = KIND.events(map(pl.DataFrame, COUNTED), reading_with())
    assert events.select("name", "samples").rows() == [("main", 1), ("other", 9)]


def test_a_stack_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "STACK_FRAMES", 4)
    with pytest.raises(CaptureError, match="deeper than the limit"):
        summary_of(NAMES, STACKS)
