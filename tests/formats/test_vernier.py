"""Vernier's profiles and timelines. The seconds are sums of the markers, from the answers in data/."""

import json

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA, findings, refusal, row, summarize

HERE = DATA / "vernier"
CONTENDING = HERE / "threads-contending.json"


def test_timeline_has_the_markers_times_and_their_findings():
    got = summarize("--timeline", CONTENDING)
    io = row(got, thread_name="io")
    assert got["format"] == "vernier-timeline"
    assert (io["running_s"], io["wants_gvl_s"], io["waiting_s"]) == pytest.approx(
        (0.000175, 0.962761, 0.043494), abs=1e-6
    )
    assert len({each["tid"] for each in got["rows"]}) == 4
    assert "gvl-starvation" in findings("--timeline", CONTENDING)


def test_gc_counts_once_and_is_cut_out_of_running():
    got = summarize("--timeline", HERE / "gc-heavy.json.gz")
    churn = row(got, thread_name="churn")
    assert got["totals"]["gc_s"] == churn["gc_s"] == pytest.approx(0.061631, abs=1e-6)
    assert churn["running_s"] + churn["gc_s"] == pytest.approx(0.178475, abs=1e-6)


def test_a_thread_that_never_let_go_was_running():
    got = summarize("--timeline", HERE / "single-thread-japanese.json")
    assert got["totals"]["running_s"] == pytest.approx(0.144, abs=0.003)


def test_retained_mode_counts_bytes_and_has_no_timeline():
    got = summarize(HERE / "retained-bytes.json")
    assert (got["totals"]["bytes"], row(got, name="String#*")["self_weight"]) == (61440, 59520)
    assert "no thread markers" in refusal("summarize", "--timeline", HERE / "retained-bytes.json")


def test_events_keep_threads_and_states():
    events = rp.load(CONTENDING).events
    assert events["samples"].sum() == 4402
    assert events[events["thread_name"] == "io"].groupby("state")["samples"].sum().idxmax() == "wants_gvl"


@pytest.mark.parametrize(("column", "value", "cause"), [("prefix", 0, "deeper"), ("frame", 999, "do not agree")])
def test_a_cycle_or_a_bad_index_is_refused(column, value, cause):
    profile = json.loads(CONTENDING.read_text())
    profile["threads"][0]["stackTable"][column][0] = value
    assert cause in refusal("summarize", "-", stdin=json.dumps(profile))


def test_a_cut_file_is_refused():
    assert "cut short" in refusal("summarize", "-", stdin=CONTENDING.read_bytes()[:9000])


def test_a_long_last_run_of_samples_lengthens_the_timeline():
    profile = json.loads((HERE / "single-thread-japanese.json").read_text())
    profile["threads"][0]["samples"]["weight"][-1] += 1000
    got = summarize("--timeline", "-", stdin=json.dumps(profile))
    assert got["totals"]["running_s"] == pytest.approx(1.144, abs=0.003)
