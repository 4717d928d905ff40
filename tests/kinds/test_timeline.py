import json
import math
import random
from collections import Counter
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rubyperf_analysis as rp
from rubyperf_analysis.kinds import merge
from rubyperf_analysis.kinds.timeline import STATES, add_main_holders, contention, measure_gc
from rubyperf_analysis.loading.files import read_event_batches, reduce_file
from rubyperf_analysis.source.locate import locate
from rubyperf_analysis.source.options import ReadOptions
from tests.helpers import DATA, row, run, summarize, unsourced
from tests.synthetic.gvl import scheduled, trace_text

GVL = DATA / "gvl"
CASE3 = GVL / "story/case3-cpu-and-io.json"


def summary_of(path):
    return reduce_file(locate(path)[0], ReadOptions())[0]


def events_of(path):
    return pl.concat(read_event_batches(locate(path)[0], "gvl-tracing", ReadOptions()), how="diagonal_relaxed")


def slices_by_hand(changes):
    end = max(at for at, _, _ in changes)
    for tid in {tid for _, tid, _ in changes}:
        own = sorted((change for change in changes if change[1] == tid), key=lambda change: change[0])
        for (start, _, state), (stop, _, _) in pairwise([*own, (end, tid, None)]):
            yield tid, state, start, stop


def blame_by_brute_force(changes):
    slices, blame = list(slices_by_hand(changes)), Counter()
    for victim, wanted, start, end in slices:
        for holder, state, held_from, held_to in slices:
            if wanted == "wants_gvl" and state in ("running", "gc"):
                blame[victim, holder] += max(min(end, held_to) - max(start, held_from), 0)
    return +blame


def blame_us(summary):
    return {(pair["victim_tid"], pair["holder_tid"]): round(pair["seconds"] * 1e6) for pair in summary["blame"]}


def random_changes(seed):
    rng = random.Random(seed)
    programs = [[(rng.randint(1, 900), rng.randint(1, 3000)) for _ in range(8)] for _ in range(rng.randint(2, 12))]
    changes = scheduled(programs, timeslice=300)
    return [(at, tid, "gc" if state == "running" and rng.random() < 0.2 else state) for at, tid, state in changes]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("long_queue", [False, True], ids=["paired", "running totals"])
def test_blame_equals_brute_force(seed, long_queue, monkeypatch):
    if long_queue:
        monkeypatch.setattr(contention, "_PAIRS_IN_ANY_CASE", -math.inf)
    monkeypatch.setattr(contention, "_PAIRS_AT_ONCE", 50)
    changes = random_changes(seed)
    assert blame_us(summarize("-", stdin=trace_text(changes))) == blame_by_brute_force(changes)


@pytest.mark.parametrize("turns", [1, 5], ids=["paired", "running totals"])
def test_blame_among_a_thousand_threads_is_bounded_and_loses_no_time(turns, tmp_path):
    (tmp_path / "t").write_text(trace_text(scheduled([[(100, 1)] * turns] * 1000)))
    tables = summary_of(tmp_path / "t").tables
    blamed = tables["blame"].group_by(tid="victim_tid").agg(pl.col("held_ns").sum(), holders=pl.len())
    assert blamed["holders"].max() == contention.NAMED_HOLDERS + 1
    wanted = tables["threads"].filter(pl.col("wants_gvl_ns") > 0)
    assert dict(blamed.select("tid", "held_ns").rows()) == dict(wanted.select("tid", "wants_gvl_ns").rows())


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 10**10), st.integers(0, 3), st.sampled_from(STATES)), min_size=1, max_size=30))
def test_a_threads_states_add_up_to_its_lifetime(changes):
    end = max(at for at, _, _ in changes)
    rows = summarize("-", stdin=trace_text(changes))["rows"]
    lifetimes = {tid: end - at for at, tid, _ in sorted(changes, reverse=True)}
    assert {each["tid"]: round(1e6 * sum(each[f"{state}_s"] for state in STATES)) for each in rows} == lifetimes


def test_wait_percentiles_are_exact_nearest_ranks():
    begins = [event for event in json.loads(CASE3.read_text()) if event["ph"] == "B" and event["tid"] == 15479]
    waits = sorted((b["ts"] - a["ts"]) / 1e6 for a, b in pairwise(begins) if a["name"] == "wants_gvl")
    got = row(summarize(CASE3), tid=15479)
    assert got["waits"] == len(waits) == 90
    assert [got["wait_p50_s"], got["wait_p99_s"], got["wait_max_s"]] == pytest.approx([waits[44], waits[89], waits[89]])


def test_a_thread_that_never_waited_has_unknown_percentiles():
    (only,) = summarize(GVL / "single-thread-all-in-started-tracing.json")["rows"]
    assert (only["waits"], only["wait_p50_s"], only["wait_max_s"]) == (0, None, None)


def test_busy_threads_come_first():
    assert [each["tid"] for each in summarize(CASE3)["rows"][:3]] == [15478, 15479, 15483]


def test_events_agree_with_the_rows():
    events = rp.read_gvl(CASE3)
    assert list(events.columns) == ["tid", "thread_name", "state", "start_s", "end_s", "duration_s"]
    assert events["start_s"].is_monotonic_increasing
    waits = events[(events["thread_name"] == "puma srv tp 002 from puma") & (events["state"] == "wants_gvl")]
    assert waits["duration_s"].sum() == pytest.approx(5.885988, abs=1e-6)


@pytest.mark.parametrize("name", ["story/case4-cpu-in-ractor.json.gz", "two-ractors-two-threads-each-ruby32.json"])
def test_ractors_withhold_blame_and_say_why(name):
    summary = summarize(GVL / name)
    assert summary["blame"] is None
    assert "several locks" in summary["notes"][-1]
    events = events_of(GVL / name)
    assert add_main_holders(events, events)["holder_tid"].is_null().all()


def test_a_preemption_logged_36_ms_late_is_not_a_second_lock():
    assert summarize(GVL / "v0-1-ready-resumed-suspended.json")["blame"]


def test_ractors_with_short_turns_are_noticed():
    one_lock = scheduled([[(2000, 500)] * 50] * 2)
    other_lock = [(at + 700, tid + 2, state) for at, tid, state in one_lock]
    assert summarize("-", stdin=trace_text(one_lock))["blame"]
    assert summarize("-", stdin=trace_text(one_lock + other_lock))["blame"] is None


def test_equal_tids_of_two_processes_stay_apart():
    paths = [GVL / "v1-7-ruby34.json", GVL / "story/case3-ruby34-default-timeslice.json.gz"]
    both, alone = summarize(*paths), [summarize(path) for path in paths]
    assert both["totals"]["threads"] == 12
    for path, part in zip(paths, alone, strict=True):
        for table in ("rows", "blame"):
            source = {"source": str(path)}
            assert [each for each in both[table] if each["source"] == str(path)] == [source | x for x in part[table]]


def test_blame_is_withheld_only_for_the_trace_with_ractors():
    both = summarize(CASE3, GVL / "two-ractors-two-threads-each-ruby32.json")
    assert {pair["source"] for pair in both["blame"]} == {str(CASE3)}
    assert any("two-ractors" in note for note in both["notes"])


def test_merging_is_associative():
    a, b, c = (summary_of(GVL / name) for name in ("v1-7-ruby34.json", "gc-heavy.json.gz", "v1-7-ruby40.json"))
    left, right = merge([merge([a, b]), c]), merge([a, merge([b, c])])
    assert all(table.equals(right.tables[name]) for name, table in left.tables.items())


def test_a_saved_summary_gives_the_same_numbers(tmp_path):
    assert run("summarize", CASE3, "--save", tmp_path / "saved.json").exit_code == 0
    saved, direct = summarize(tmp_path / "saved.json"), summarize(CASE3)
    for part in ("totals", "rows", "blame"):
        assert saved[part] == direct[part]
    assert unsourced(saved["findings"]) == unsourced(direct["findings"])


def test_gc_time():
    events = events_of(GVL / "gc-heavy.json.gz")
    pauses = events.filter(state="gc")["duration_s"].sort(descending=True)
    gc = measure_gc(summary_of(GVL / "gc-heavy.json.gz"))
    assert (gc.pauses, gc.longest_s) == (len(pauses), tuple(pauses.head(10)))
    assert gc.share == pytest.approx(pauses.sum() / (pauses.sum() + events.filter(state="running")["duration_s"].sum()))
    assert measure_gc(summary_of(GVL / "v0-1-ready-resumed-suspended.json")) is None


def test_main_holders_of_waits_and_bins():
    events = events_of(CASE3)
    long_waits = events.filter(pl.col("duration_s") > 0.05, tid=15479, state="wants_gvl")
    assert set(add_main_holders(events, long_waits)["holder_name"]) == {"puma srv tp 001 from puma"}
    bins = add_main_holders(events, pl.DataFrame({"start_s": [99.0, 2.0], "end_s": [100.0, 3.0]}))
    assert bins["holder_tid"].to_list() == [None, 15478]
    assert bins["held_s"][1] == pytest.approx(1, abs=0.01)
