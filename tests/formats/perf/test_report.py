"""`perf report` and `perf top` text. The reports in data/ are real; text written here is synthetic."""

import re

import pytest

import rubyperf_analysis as rp
from rubyperf_analysis.common.errors import ReaderFault
from rubyperf_analysis.kinds.profile import measure_share
from tests.helpers import DATA, refusal, row, summarize

STORY = DATA / "perf/story"
REPORT = STORY / "ruby-2.4.1-tz-unset-report.txt"
SCRIPT = STORY / "ruby-2.4.1-tz-unset-script.txt.gz"
TOP = """\
Samples: 12K of event 'cycles', 4000 Hz, Event count (approx.): 123456789 lost: 0/0 drop: 0/0
  Children      Self  Shared Object  Symbol
-   80.00%     1.00%  libc.so.6      [.] write
   - write
      - 70.00% ksys_write
         - 40.00% pipe_write
            + copy
         + 25.00% copy
        9.00% signal
"""
TWO_EVENTS = """\
# Samples: 10  of event 'page-faults'
# Overhead  Samples  Command  Shared Object  Symbol
   100.00%       10  ruby     ruby           [.] grow
# Samples: 4  of event 'cpu-clock'
# Event count (approx.): 4000
# Overhead  Samples  Command          Shared Object  Symbol
    50.00%        2  puma srv tp 001  [JIT] tid 12   [.] block in a@b.rb:1
    25.00%        1  puma srv tp 002  [JIT] tid 13   [.] block in a@b.rb:1
    25.00%        1  puma srv tp 002  ruby           [.] 0x000000000024fe30
"""


def summary_of(path):
    return rp.load(path)._capture.summary


def test_shares_agree_with_the_samples_of_the_same_recording():
    report, script = summarize(REPORT), summarize(SCRIPT)
    assert (report["totals"]["samples"], report["warnings"]) == (None, [])
    assert report["totals"]["total_s"] == script["totals"]["total_s"]
    for want in [each for each in script["rows"] if each["name"] != "[unknown]"][:30]:
        got = row(report, name=want["name"])
        assert got["self_samples"] is None
        assert (got["self_share"], got["total_share"]) == pytest.approx(
            (want["self_share"], want["total_share"]), abs=6e-5
        )


def test_graphs_give_a_close_lower_bound():
    patterns = ("^path_lookupat$", "^lookup_fast$")
    bound, truth = (measure_share(summary_of(path), *patterns).share for path in (REPORT, SCRIPT))
    assert 0.9 * truth < bound <= truth + 1e-4


def test_pasting_keeps_the_rows():
    text = REPORT.read_text()
    want = summarize(REPORT)["rows"]
    assert summarize("-", stdin="```\n" + re.sub(r"(?m)^", "  ", text) + "\n```")["rows"] == want
    assert summarize("-", stdin=re.sub(" +", " ", text))["rows"] == want


def test_an_excerpt_of_perf_top_names_the_frames_of_its_graph():
    summary = summarize("-", stdin=TOP)
    assert (row(summary, name="write")["self_share"], row(summary, name="write")["file"]) == (0.01, "libc.so.6")
    assert (row(summary, name="copy")["self_share"], row(summary, name="copy")["total_share"]) == (None, 0.65)
    assert "lower bound" in summary["warnings"][0]


def test_a_fractal_graph_is_relative_to_its_parent():
    fractal = TOP.replace("70.00%", "90.00%").replace("40.00%", "50.00%")
    assert row(summarize("-", stdin=fractal), name="copy")["total_share"] == pytest.approx(0.8 * 0.9 * 0.75)


def test_one_event_is_shown_and_commands_add_up():
    summary = summarize("-", stdin=TWO_EVENTS)
    assert [(each["name"], each["file"], each["self_samples"], each["total_share"]) for each in summary["rows"]] == [
        ("block in a@b.rb:1", "[JIT]", 3, None),
        ("[unknown]", "ruby", 1, None),
    ]
    assert "--event: page-faults" in summary["warnings"][0]
    assert summarize("-", "--event", "page-faults", stdin=TWO_EVENTS)["totals"]["samples"] == 10


def test_a_group_of_events_is_not_taken_for_children_and_self():
    group = "# Overhead  Command  Shared Object  Symbol\n  50.00%  10.00%  ruby  ruby  [.] work\n"
    assert "--no-group" in refusal("summarize", "-", stdin=group)


def test_reports_merge_by_their_counts_of_events():
    reports = summarize(REPORT, STORY / "ruby-2.4.1-tz-utc-report.txt")
    scripts = summarize(SCRIPT, STORY / "ruby-2.4.1-tz-utc-script.txt")
    got, want = (row(each, name="link_path_walk")["self_share"] for each in (reports, scripts))
    assert got == pytest.approx(want, abs=6e-5)


def test_a_cut_report_is_read_or_refused(tmp_path):
    for end in range(1, len(TOP), 5):
        (tmp_path / "cut").write_text(TOP[:end])
        try:
            assert rp.load(tmp_path / "cut").table.total_share.max() == 0.8
        except rp.RubyperfError as error:
            assert not isinstance(error, ReaderFault), end
