import html

import pytest

import rubyperf_analysis as rp
from tests.helpers import DATA
from tests.synthetic import awkward_names

STORM = [DATA / f"strace/story/ruby-2.4.1-tz-{tz}-summary.txt" for tz in ("unset", "utc")]


def test_callers_and_callees_of_a_frame(tmp_path):
    (tmp_path / "synthetic.folded").write_text("a;b;c 30\na;b 20\na;d;c 10\ne 40\n")
    trace = rp.load(tmp_path / "synthetic.folded")
    assert trace.callers("c")[["name", "samples", "share"]].to_numpy().tolist() == [["b", 30, 0.3], ["d", 10, 0.1]]
    assert trace.callees("a")[["name", "samples"]].to_numpy().tolist() == [["b", 50], ["d", 10]]


def test_hot_lines_of_a_frame_are_led_by_its_costliest():
    lines = rp.load(DATA / "stackprof/story/merge-before.dump").hot_lines("Catalog::Merger#group")
    assert lines.total_share.iloc[0] == lines.total_share.max() > 0.9


def test_only_a_profile_has_frames():
    with pytest.raises(rp.UsageError, match="has no frames"):
        rp.load(STORM[0]).callers("read")


def test_names_stay_text_in_jupyter(tmp_path):
    shown = rp.load(awkward_names.timeline(tmp_path))._repr_html_()
    assert "<img" not in shown
    assert "<script" not in shown
    assert all(name in html.unescape(shown) for name in awkward_names.NAMES)


def test_a_comparison_and_its_findings_show_themselves():
    comparison = rp.compare(*STORM)
    assert "Better: " in comparison._repr_html_()
    assert "<code>TZ=UTC</code>" in comparison.findings._repr_html_()
    assert comparison.findings["new"] == []
    assert "No findings" in comparison.findings["new"]._repr_html_()
