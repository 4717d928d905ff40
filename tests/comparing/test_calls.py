import gzip

import rubyperf_analysis as rp
from tests.helpers import capture_named, run_json, text_of

STORM, CALM = (capture_named(f"strace/story/ruby-2.4.1-tz-{tz}-summary") for tz in ("unset", "utc"))


def test_per_gives_calls_for_each_operation_and_the_finding_is_gone():
    found = run_json("compare", STORM, CALM, "--per", "100000", "--operation", "Time.new")
    assert "newfstatat calls per Time.new went from 4 to 0.0003" in found["sentence"]
    assert [each["id"] for each in found["findings"]["gone"]] == ["timezone-stat-storm"]
    assert run_json("compare", CALM, STORM)["findings"]["new"] == found["findings"]["gone"]


def test_per_allows_for_unequal_work():
    assert run_json("compare", STORM, STORM)["verdict"] == "same"
    assert run_json("compare", STORM, STORM, "--per", "100:200")["verdict"] == "better"


def test_a_cut_capture_is_no_improvement(tmp_path):
    whole = capture_named("strace/story/ruby-2.4.1-tz-unset-raw")
    packed = gzip.compress(text_of(whole).encode())
    (cut := tmp_path / "cut.gz").write_bytes(packed[: len(packed) // 2])
    change = rp.compare(whole, cut)
    assert change.verdict == "inconclusive"
    assert "incomplete" in change.sentence
